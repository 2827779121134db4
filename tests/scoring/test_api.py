import datetime as dt
import multiprocessing
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import taxi_eta
from helpers import REQUEST, ROOT, make_random_requests, run_successfully
from predict import predict
from taxi_eta.domain.requests import RequestBatch
from taxi_eta.io.frames import parse_frame_requests
from taxi_eta.io.options import ReadOptions
from taxi_eta.io.request import parse_request_inputs
from taxi_eta.system.cpu import count_usable_cores

zones = st.integers(1, 265)


@pytest.mark.parametrize("zone", [1, 132, 265])
@pytest.mark.parametrize("passengers", [0, 1, 6, None])
def test_challenge_smoke_requests_return_floats(zone, passengers):
    ends = {"pickup_zone": zone, "dropoff_zone": zone, "passenger_count": passengers}
    seconds = predict(REQUEST | ends)
    assert type(seconds) is float
    assert seconds >= 30


def test_prediction_depends_on_hour_and_holiday():
    def predict_at(time):
        return predict({"pickup_zone": 100, "dropoff_zone": 200, "requested_at": time})

    assert predict_at("2024-02-14T08:00:00") != predict_at("2024-02-14T23:00:00")
    assert predict_at("2024-12-25T15:00:00") < 0.85 * predict_at("2024-12-11T15:00:00")


@given(zones, zones, st.datetimes(dt.datetime(1990, 1, 1), dt.datetime(2199, 12, 31)))
def test_any_valid_request_gets_ordered_interval_within_bounds(scorer, pickup, dropoff, time):
    request = {"pickup_zone": pickup, "dropoff_zone": dropoff, "requested_at": time.isoformat()}
    result = scorer.estimate(request)
    assert 30 <= result.p10 <= result.prediction <= result.p90 <= 10_800
    row = scorer.predict_frame(pl.DataFrame([request]), intervals=True).row(0)
    assert row == pytest.approx((result.prediction, result.p10, result.p90), abs=0.011)


def test_every_pair_has_plausible_speed(scorer):
    pickup, dropoff = np.indices((263, 263)).reshape(2, -1) + 1
    frame = pl.DataFrame(REQUEST | {"pickup_zone": pickup, "dropoff_zone": dropoff})
    hours = scorer.predict_frame(frame)["prediction"].to_numpy() / 3600
    miles = scorer.pairs["miles"][pickup, dropoff]
    mph = (miles / hours)[miles > 3]
    assert mph.min() > 4
    assert mph.max() < 65


def test_predictions_do_not_drift_in_far_years(scorer):
    same_layout = (f"{year}-03-13T09:00:00" for year in (2030, 2086, 2126, 2182))
    seconds = [scorer.predict(REQUEST | {"requested_at": time}) for time in same_layout]
    assert max(seconds) < 1.02 * min(seconds)


@given(st.integers(0, 1_000), st.integers(1, 1_500), st.integers(1, 4))
def test_predictions_are_independent_of_order_batch_size_and_threads(scorer, seed, size, threads):
    requests = make_random_requests(1_500)
    rows = np.random.default_rng(seed).integers(len(requests), size=size)
    batch = parse_frame_requests(requests[rows], scorer.zones).to_requests()
    part = scorer.predictor.predict_batch(batch, ("prediction",), threads)[0]
    whole = scorer.predict_frame(requests)["prediction"].to_numpy()
    np.testing.assert_allclose(part, whole[rows], rtol=0, atol=0.011)  # a last digit's rounding


@pytest.mark.parametrize(
    ("field", "value"),
    [
        *(("pickup_zone", value) for value in (0, 266, None, 1.5, True, float("nan"), 10**400)),
        *(("dropoff_zone", value) for value in ("Corona", "N/A", "", [1])),
        *(("requested_at", value) for value in (None, "soon", "2024-02-14", 1707899400, pd.NaT)),
        ("requested_at", "03/04/2024 08:30"),
        ("requested_at", "1970-01-01T00:00:00"),
        ("fleet", "purple"),
        ("requested_at", dt.date(2024, 2, 14)),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_invalid_field_is_named_in_error(field, value):
    with pytest.raises(ValueError, match=field):
        predict(REQUEST | {field: value})


def test_numpy_values_and_zone_names_are_accepted():
    request = {
        "pickup_zone": " jfk airport",
        "dropoff_zone": np.float32(230),
        "requested_at": np.datetime64("2024-02-14T08:30:00", "ns"),
    }
    assert predict(request) == predict(REQUEST)


def test_polars_arrow_and_pandas_frames_agree():
    frame = make_random_requests(50)
    expected = taxi_eta.predict_frame(frame)
    mixed = frame.to_pandas().astype({"pickup_zone": object, "dropoff_zone": "category"})
    mixed.loc[0, "pickup_zone"] = str(mixed.loc[0, "pickup_zone"])
    for other in (frame.to_arrow(), frame.to_arrow().to_batches()[0], frame.to_pandas(), mixed):
        assert taxi_eta.predict_frame(other).equals(expected)


def test_pandas_column_may_mix_naive_and_zoned_times(scorer):
    times = [dt.datetime(2024, 2, 14, 13, 30, tzinfo=dt.UTC), dt.datetime(2024, 2, 14, 8, 30)]
    frame = pd.DataFrame(REQUEST | {"requested_at": pd.Series(times, dtype=object)})
    assert scorer.predict_frame(frame)["prediction"].to_list() == [predict(REQUEST)] * 2


def test_invalid_frame_rows_are_null_or_filled(scorer):
    frame = pl.DataFrame([REQUEST | {"requested_at": None}, REQUEST | {"dropoff_zone": 0}, REQUEST])
    assert scorer.predict_frame(frame)["prediction"].is_null().to_list() == [True, True, False]
    filled = scorer.predict_frame(frame, fill_invalid=True)["prediction"].to_list()
    assert filled[0] == pytest.approx(scorer.pairs["median"][132, 230], rel=0.2)
    assert filled[1:] == pytest.approx([scorer.pairs["median"][132, 0], predict(REQUEST)], abs=0.01)


def test_fill_invalid_uses_model_for_rare_pairs(scorer):
    pickup, dropoff = np.nonzero(np.isin(scorer.pairs["trips"], [1, 2])[1:264, 1:264])
    rare = pl.DataFrame(REQUEST | {"pickup_zone": pickup + 1, "dropoff_zone": dropoff + 1})
    filled = scorer.predict_frame(rare.with_columns(requested_at=None), fill_invalid=True)
    assert (filled / scorer.predict_frame(rare))["prediction"].is_between(0.5, 2).all()


def parse_in_all_interfaces(scorer, request, **options):
    """Return the model inputs for `request`, asserting that frames and single requests agree."""
    frames = pl.DataFrame([request]), pd.DataFrame([request]), pd.DataFrame([request], dtype=object)
    rows = (parse_frame_requests(frame, scorer.zones, ReadOptions(**options)) for frame in frames)
    results = {RequestBatch(*(field.item() for field in row.to_requests()[:-1])) for row in rows}
    assert results == {parse_request_inputs(request, scorer.zones, **options)}
    return results.pop()


@pytest.mark.parametrize(
    ("value", "expected"),
    [(0, 0), (2, 2), (2.0, 2), (" 3 ", 3), ("2,0", 2), (208, 6)]
    + [(v, 1) for v in (None, -1, 1.5, "two", "", float("nan"), float("inf"), True, [2])],
)
def test_invalid_passenger_count_defaults_to_one(scorer, value, expected):
    assert (
        parse_in_all_interfaces(scorer, REQUEST | {"passenger_count": value}).passengers == expected
    )


def test_fleet_argument_overrides_fleet_field(scorer):
    assert parse_in_all_interfaces(scorer, REQUEST).fleet == 0
    assert parse_in_all_interfaces(scorer, REQUEST | {"fleet": "Green"}).fleet == 1
    assert parse_in_all_interfaces(scorer, REQUEST | {"fleet": "green"}, fleet="fhvhv").fleet == 2


def test_first_filled_fleet_column_wins(scorer):
    fleet_names = [("green", "HV0003"), (None, "HV0003"), (None, None)]
    requests = [REQUEST | {"hvfhs_license_num": b, "service_type": a} for a, b in fleet_names]
    assert [parse_in_all_interfaces(scorer, request).fleet for request in requests] == [1, 2, 0]
    predictions = scorer.predict_frame(pl.DataFrame(requests))["prediction"]
    assert predictions.to_list() == [*map(scorer.predict, requests)]


@pytest.mark.parametrize("column", ["fleet", "service_type", "cab_type"])
def test_fleet_names_parse_alike_in_frames_and_requests(scorer, column):
    names = {"Yellow Taxi": 0, " green": 1, "Uber": 2, "lyft": 2, "HV0003": 2, "": 0, "NA": 0}
    for name, fleet in (names | {None: 0, float("nan"): 0}).items():
        assert parse_in_all_interfaces(scorer, REQUEST | {column: name}).fleet == fleet
    for name in ("limo", "fhv", 2):
        request = REQUEST | {column: name}
        with pytest.raises(ValueError, match=f"fleet '{name}' is not one of.*fleet=.*{column}"):
            scorer.predict(request)
        with pytest.raises(
            taxi_eta.BadFile, match=f"fleet '{name}' is not one of.*{column}.*--fleet"
        ):
            scorer.predict_frame(pl.DataFrame([request]))
        assert parse_in_all_interfaces(scorer, request, fleet="green").fleet == 1


AT_JFK = {"pickup_latitude": 40.646, "pickup_longitude": -73.785}


@pytest.mark.parametrize("empty", [None, "", " ", float("nan"), "NA", "\\N"])
def test_missing_zone_falls_back_to_point(scorer, empty):
    zones = [161, 0, empty] if empty is None else [type(empty)(161), type(empty)(0), empty]
    requests = [REQUEST | AT_JFK | {"pickup_zone": zone} for zone in zones]
    for frame in (pl.DataFrame(requests), pd.DataFrame(requests, dtype=object)):
        rows = parse_frame_requests(frame, scorer.zones)
        assert rows.pickup_zone.tolist() == [161, 0, 132]
        assert np.isnan(rows.points[:, :2]).all()
        np.testing.assert_equal(rows.points[:, 2], [*AT_JFK.values(), np.nan, np.nan])
    assert parse_request_inputs(requests[0], scorer.zones).points is None
    np.testing.assert_equal(
        parse_request_inputs(requests[2], scorer.zones).points, rows.points[:, 2]
    )
    with pytest.raises(ValueError, match="pickup_zone"):
        parse_request_inputs(requests[1], scorer.zones)


def test_assigned_coordinate_overrides_zone(scorer):
    frame = pl.DataFrame([REQUEST | {"pickup_zone": 1, "y": 40.646, "pickup_lon": -73.785}])
    options = ReadOptions(columns={"pickup_latitude": "y"})
    assert parse_frame_requests(frame, scorer.zones, options).pickup_zone.tolist() == [132]
    with pytest.raises(taxi_eta.BadFile, match="no column named pickup_longitude"):
        parse_frame_requests(frame.drop("pickup_lon"), scorer.zones, options)


def test_arrow_stream_with_unused_interval_column_is_read(scorer):
    class Result:  # as DuckDB's
        def __arrow_c_stream__(self, requested_schema=None):
            return table.__arrow_c_stream__(requested_schema)

    frame = make_random_requests(50)
    intervals = pa.array([(0, 0, 1)] * 50, pa.month_day_nano_interval())
    table = frame.to_arrow().append_column("wait", intervals)
    for stream in (Result(), table.to_reader(max_chunksize=7), frame.lazy()):
        assert scorer.predict_frame(stream).equals(scorer.predict_frame(frame))
    with pytest.raises(TypeError, match="a list is no"):
        scorer.predict_frame([REQUEST])


def test_api_accepts_read_options(scorer):
    in_utc = REQUEST | {"requested_at": "2024-02-14T13:30:00"}
    assert parse_in_all_interfaces(scorer, in_utc, times="utc") == parse_in_all_interfaces(
        scorer, REQUEST
    )
    frame = pd.DataFrame([list(in_utc.values())])  # its columns are named 0, 1 and 2
    columns = dict(zip(REQUEST, "012", strict=True))
    result = taxi_eta.predict_frame(frame, columns=columns, times="utc").item()
    assert result == taxi_eta.predict(in_utc, times="utc") == predict(REQUEST)
    with pytest.raises(ValueError, match="times 'local'"):
        scorer.predict_frame(frame, times="local")


def test_training_trips_match_between_frame_and_estimate(scorer):
    frame = pl.DataFrame([REQUEST, REQUEST | {"pickup_zone": 0}])
    counts = scorer.predict_frame(frame, training_trips=True)["training_trips"].to_list()
    assert counts == [scorer.estimate(REQUEST).training_trips, None]


def test_scorer_is_thread_safe(scorer):
    requests = make_random_requests(400).to_dicts()
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(scorer.predict, requests)) == list(map(scorer.predict, requests))


def predict_in_all_interfaces(frame):
    new_scorer = taxi_eta.Scorer()
    single = new_scorer.predict(REQUEST | {"requested_at": "2024-02-14T13:30:00Z"})
    frames = (frame, pd.DataFrame(frame.to_dict(as_series=False)))
    bookings = pd.DataFrame({"pickup_address": ["Grand Central", "?"], "dropoff_zone": 132})
    bookings["arrive_by"] = "2024-02-14 6pm"
    plan = new_scorer.predict_frame(bookings).to_dict(as_series=False)
    return single, plan, [taxi_eta.predict_frame(f)["prediction"].to_list() for f in frames]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_worker_predicts_after_parent():
    frame = make_random_requests(2_000)
    expected = predict_in_all_interfaces(frame)
    context = multiprocessing.get_context("fork")
    results = context.Queue()
    child = context.Process(
        target=lambda: results.put(predict_in_all_interfaces(frame)), daemon=True
    )
    child.start()
    assert results.get(timeout=60) == expected


def test_scoring_imports_no_training_library_and_disables_telemetry(tmp_path):
    script = f"""
import os, sys
seen = []
sys.addaudithook(lambda event, args: event == "import" and args[0].startswith("onnxruntime")
                 and seen.append(os.environ["ORT_DISABLE_TELEMETRY"]))
os.environ["ORT_DISABLE_TELEMETRY"] = "0"
from taxi_eta.commands.cli import cli
cli(["score", {str(ROOT / "examples/requests.csv")!r}, "out.csv"], standalone_mode=False)
forbidden = "torch lightgbm pyarrow pandas holidays taxi_eta.evaluation".split()
print(set(seen), [name for name in forbidden if name in sys.modules])
"""
    assert run_successfully([sys.executable, "-c", script], cwd=tmp_path).stdout == "{'1'} []\n"


@pytest.mark.parametrize(
    "files",
    [
        {"cpu.max": "50000 100000"},
        {"cpu/cpu.cfs_quota_us": "100000", "cpu/cpu.cfs_period_us": "100000"},
    ],
)
def test_thread_count_follows_cpu_quota(tmp_path, files):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text + "\n")
    assert count_usable_cores(tmp_path) == 1


def test_pickled_scorer_needs_no_bundle_directory(scorer, monkeypatch):
    frame = make_random_requests(50).with_columns(**AT_JFK, pickup_zone=None)
    expected = scorer.predict_frame(frame, intervals=True)
    pickled = pickle.dumps(scorer.predict_frame)  # a bound method, as Dask and joblib send it
    monkeypatch.setenv("TAXI_ETA_ARTIFACTS", "absent")
    assert pickle.loads(pickled)(frame, intervals=True).equals(expected)


def test_fleet_argument_accepts_brand_names(scorer):
    expected = scorer.predict(REQUEST, fleet="fhvhv")
    assert scorer.predict(REQUEST, fleet="uber") == expected
    assert scorer.predict_frame(pl.DataFrame([REQUEST]), fleet="Lyft").item() == expected


def test_distance_matches_between_frame_and_estimate(scorer):
    requests = [REQUEST, REQUEST | AT_JFK | {"pickup_zone": None}, REQUEST | {"pickup_zone": 0}]
    results = scorer.predict_frame(pl.DataFrame(requests), distance=True, fill_invalid=True)
    assert results.columns == ["prediction", "distance_miles"]
    expected = [scorer.estimate(each, distance=True).distance_miles for each in requests[:2]]
    assert results["distance_miles"].to_list() == pytest.approx([*expected, None], abs=0.011)
    assert all(15 < miles < 21 for miles in expected)  # JFK to Times Square


def test_unknown_keyword_is_rejected(scorer):
    with pytest.raises(TypeError, match="interval"):
        scorer.predict_frame(pl.DataFrame([REQUEST]), interval=True)
