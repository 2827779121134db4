"""Effects of exact points are injected into synthetic trips, and recovered through the scorer."""

import datetime as dt

import numpy as np
import polars as pl
import pytest

from helpers import make_random_requests, make_tlc_trips
from taxi_eta import Scorer
from taxi_eta.bundle.format import serialize_arrays
from taxi_eta.bundle.publishing import publish_bundle
from taxi_eta.domain.days import to_minute_number
from taxi_eta.domain.points import project_to_miles
from taxi_eta.domain.requests import POINT_FIELDS, RequestBatch, to_pair_index
from taxi_eta_train.coordinates import stage
from taxi_eta_train.coordinates.settings import CoordinateConfig
from training.street_grid import CANAL_DISTRICT, CANAL_LONGITUDE, MIDTOWN, write_street_grid

CONFIG = CoordinateConfig(
    least_trips=1_000,
    synthetic_trips=30_000,
    min_mph=0.5,  # the injected durations are slower than walking over a block
    d_grid=8,
    d_hidden=48,
    teacher_epochs=5,
    student_epochs=8,
    batch_size=1024,
)
MORNING, EVENING = dt.datetime(2024, 3, 5, 8, 30), dt.datetime(2024, 3, 5, 18, 30)

START, END = (project_to_miles(*map(pl.col, POINT_FIELDS[i : i + 2])) for i in (0, 2))
EAST, NORTH = END[0] - START[0], END[1] - START[1]
MILES = (EAST**2 + NORTH**2).sqrt()
LOG_SECONDS_BY_DISTANCE = (120 + 500 * MILES**0.8).log()
# Bands of about 300 m, which cut through the zones.
SLOW_IN_2016, SLOW_IN_2013 = (END[1] * 2.5 % 1 < 0.5) * 1.0, (START[0] * 2.5 % 1 < 0.5) * 1.0
NORTHWARD = NORTH / (MILES + 1e-9)
METERED_MILES = 1.5 * MILES + 0.1
SAME_SPOT_SECONDS = 400


def sample_points(count, seed=0, corners=MIDTOWN):
    points = np.random.default_rng(seed).uniform(*corners, (count, 2, 2)).reshape(count, 4)
    return pl.DataFrame(points, POINT_FIELDS)


def simulate_trips(count=60_000):
    """Short trips have twice the noise. One in 30 ends where it starts, and one in 30 far north."""
    rng = np.random.default_rng(1)
    kind, year = rng.integers(30, size=count), rng.choice(["2013-03-04", "2016-03-07"], count)
    trips = sample_points(count, seed=1).with_columns(
        requested_at=year.astype("M8[ms]") + rng.integers(7 * 86_400, size=count).astype("m8[s]"),
        dropoff_latitude=pl.when(pl.lit(kind == 0))
        .then("pickup_latitude")
        .otherwise(pl.col("dropoff_latitude") + (kind == 1) * rng.uniform(0.2, 0.4, count)),
        dropoff_longitude=pl.when(pl.lit(kind == 0))
        .then("pickup_longitude")
        .otherwise("dropoff_longitude"),
    )
    time = pl.col("requested_at").dt
    is_slow = pl.when(time.year() == 2016).then(SLOW_IN_2016).otherwise(SLOW_IN_2013)
    log_seconds = LOG_SECONDS_BY_DISTANCE + 0.3 * is_slow + 0.2 * NORTHWARD * (time.hour() >= 12)
    seconds = pl.when(MILES > 0).then(log_seconds.exp()).otherwise(SAME_SPOT_SECONDS)
    noise = (pl.lit(rng.normal(size=count)) * pl.when(MILES < 0.4).then(0.2).otherwise(0.1)).exp()
    return trips.with_columns(
        duration_seconds=(seconds * noise).round(), trip_distance=METERED_MILES
    )


@pytest.fixture(scope="module")
def dataset(make_dataset):
    return make_dataset(simulate_trips())


@pytest.fixture(scope="module")
def streets(tmp_path_factory):
    return write_street_grid(tmp_path_factory.mktemp("streets"))


@pytest.fixture(scope="module")
def fitted(scorer, dataset, cache_directory, streets):
    return Scorer(
        stage.attach_coordinate_model(scorer.bundle, dataset, CONFIG, 0, cache_directory, streets)
    )


def predict_trips(scorer, trips, time, zone_columns=()):
    """Return `trips` with predictions, where the ends in `zone_columns` are given as zones.

    `adjustment` is the log ratio to the prediction for two zones, and `width_ratio` the ratio of
    the intervals' log widths.
    """
    zones = {
        f"{end}_zone": scorer.zones.locate(
            *trips[f"{end}_latitude", f"{end}_longitude"].to_numpy().T
        )
        for end in ("pickup", "dropoff")
    }
    trips = trips.with_columns(requested_at=time, **zones)
    requests = trips.drop(name for name in zones if name not in zone_columns)
    by_points, by_zones = (
        scorer.predict_frame(t, intervals=True) for t in (requests, trips.drop(POINT_FIELDS))
    )
    width = (pl.col("p90") / pl.col("p10")).log()
    return trips.hstack(by_points).with_columns(
        adjustment=(by_points["prediction"] / by_zones["prediction"]).log(),
        width_ratio=width / by_zones.select(width).to_series(),
    )


def estimate_effects(trips, *regressors):
    """Return the regression coefficients of `adjustment`, within each pair of zones."""
    columns = (c.alias(str(i)) for i, c in enumerate([pl.col("adjustment"), *regressors]))
    table = trips.select(c - c.mean().over("pickup_zone", "dropoff_zone") for c in columns)
    return np.linalg.lstsq(table.to_numpy()[:, 1:], table.to_numpy()[:, 0])[0]


@pytest.mark.parametrize(("time", "northward"), [(MORNING, 0), (EVENING, 0.2)])
def test_distance_latest_streets_and_hourly_direction_are_recovered(fitted, time, northward):
    trips = predict_trips(fitted, sample_points(5_000), time).filter(MILES > 0.1)
    effects = estimate_effects(
        trips, LOG_SECONDS_BY_DISTANCE, SLOW_IN_2016, SLOW_IN_2013, NORTHWARD
    )
    assert effects[0] == pytest.approx(1, abs=0.1)
    assert effects[1:] == pytest.approx([0.3, 0, northward], abs=0.07)


@pytest.mark.parametrize("time", [MORNING, EVENING])
@pytest.mark.parametrize("zone_columns", [(), ["pickup_zone"], ["dropoff_zone"]])
def test_busy_pairs_keep_their_mean_at_every_hour(fitted, time, zone_columns):
    trips = predict_trips(fitted, sample_points(20_000), time, zone_columns)
    pairs = trips.group_by("pickup_zone", "dropoff_zone").agg(
        pl.col("adjustment").exp().mean(), pl.len()
    )
    ratios = pairs.filter(pl.col("len") > 100)["adjustment"]
    assert len(ratios) > 20
    assert (ratios - 1).abs().mean() < 0.025


def test_point_effect_is_recovered_when_the_other_end_is_a_zone(fitted):
    to_points = predict_trips(fitted, sample_points(5_000), MORNING, ["pickup_zone"])
    to_zones = predict_trips(fitted, sample_points(5_000), MORNING, ["dropoff_zone"])
    assert estimate_effects(to_points, SLOW_IN_2016) == pytest.approx(0.3, abs=0.08)
    assert estimate_effects(to_zones, SLOW_IN_2016) == pytest.approx(0, abs=0.03)


def test_interval_width_follows_the_injected_noise(fitted):
    trips = predict_trips(fitted, sample_points(5_000), MORNING)
    across_zones = trips.filter(MILES > 0.5, pl.col("pickup_zone") != pl.col("dropoff_zone"))
    assert across_zones["width_ratio"].median() < 0.8
    log_widths = trips.with_columns(adjustment=pl.col("width_ratio").log())
    assert estimate_effects(log_widths, (MILES < 0.4) * 1.0) > 0.15


def test_duration_of_identical_points_is_recovered(fitted):
    same_spot = sample_points(200).with_columns(
        dropoff_latitude="pickup_latitude", dropoff_longitude="pickup_longitude"
    )
    nearby = same_spot.with_columns(pl.col("dropoff_longitude") + 0.001)
    first, second = (predict_trips(fitted, t, MORNING)["adjustment"] for t in (same_spot, nearby))
    nearby_log_seconds = nearby.select(LOG_SECONDS_BY_DISTANCE + 0.3 * SLOW_IN_2016).mean().item()
    expected = np.log(SAME_SPOT_SECONDS) - nearby_log_seconds
    assert (first - second).median() == pytest.approx(expected, abs=0.2)


def test_outside_the_city_duration_follows_distance_up_to_the_limit(fitted):
    north = sample_points(1_000).with_columns(dropoff_latitude=np.linspace(40.96, 41.15, 1_000))
    trips = predict_trips(fitted, north, MORNING)
    assert set(trips["dropoff_zone"]) == {265}
    assert estimate_effects(trips, LOG_SECONDS_BY_DISTANCE) == pytest.approx(1, abs=0.2)
    albany = north.row(0, named=True) | {"dropoff_latitude": 41.6, "requested_at": MORNING}
    with pytest.raises(ValueError, match="within 50 miles of Times Square"):
        fitted.predict(albany)


def test_canal_with_no_trips_is_crossed_at_its_bridge(fitted):
    """Both trips are 0.4 miles long. By the streets, the one across the canal is 3 miles."""
    latitude, west = CANAL_DISTRICT[1][0] - 0.003, CANAL_LONGITUDE - 0.004
    dropoffs = [(latitude, west + 0.008), (latitude - 0.006, west)]
    trips = pl.DataFrame([(latitude, west, *end) for end in dropoffs], POINT_FIELDS, orient="row")
    predictions = fitted.predict_frame(trips.with_columns(requested_at=MORNING), distance=True)
    across, along = predictions.to_dicts()
    assert across["distance_miles"] == pytest.approx(3.0, rel=0.25)
    assert along["distance_miles"] < 0.7
    assert across["prediction"] > 2.5 * along["prediction"]


def test_metered_distance_is_recovered_for_points(fitted):
    trips = sample_points(2_000).with_columns(requested_at=MORNING).filter(MILES > 0.2)
    miles = fitted.predict_frame(trips, distance=True)["distance_miles"]
    assert (miles / trips.select(METERED_MILES).to_series() - 1).abs().mean() < 0.05


def test_distance_between_zones_is_the_median_of_the_last_year(fitted):
    trips = predict_trips(fitted, simulate_trips(), pl.col("requested_at"))
    recent = trips.filter(pl.col("requested_at").dt.year() == 2016, pl.col("dropoff_zone") < 264)
    pairs = recent.group_by("pickup_zone", "dropoff_zone").agg(
        METERED_MILES.median().alias("median"), pl.len()
    )
    pairs = pairs.filter(pl.col("len") > 100).with_columns(requested_at=MORNING)
    miles = fitted.predict_frame(pairs.drop("median", "len"), distance=True)["distance_miles"]
    assert len(pairs) > 20
    np.testing.assert_allclose(miles, pairs["median"], rtol=0.04)


def test_outlier_level_of_a_rare_pair_does_not_reach_its_points(fitted, dataset):
    """The zone models are made to predict ten times as long within one zone with no points."""
    trips = sample_points(200, corners=((40.752, -73.929), (40.755, -73.925)))
    before = predict_trips(fitted, trips, MORNING)
    zone = before["pickup_zone"].mode()[0]
    pair_levels = fitted.bundle.load_array("pair_levels").copy()
    pair_levels[to_pair_index(zone, zone)] += np.log(10)
    skewed = fitted.bundle.with_updates({}, serialize_arrays({"pair_levels": pair_levels}))
    scorer = Scorer(stage.copy_coordinate_model(fitted.bundle, skewed, dataset, borrowed=False))
    request = RequestBatch(to_pair_index(zone, zone), to_minute_number(MORNING), 0, 1)
    old, new = (s.predictor.predict_one(request, ("prediction",))[0] for s in (fitted, scorer))
    assert new == pytest.approx(10 * old, rel=0.01)
    after = predict_trips(scorer, trips, MORNING)
    np.testing.assert_allclose(after["prediction"], before["prediction"], rtol=0.1)


def test_zone_predictions_are_unchanged_in_a_batch_with_points(scorer, fitted):
    zones = make_random_requests(2_000)
    points = sample_points(10).with_columns(requested_at=pl.lit(MORNING.isoformat()))
    mixed = fitted.predict_frame(pl.concat([zones, points], how="diagonal"), intervals=True)
    assert mixed.head(len(zones)).equals(scorer.predict_frame(zones, intervals=True))
    assert mixed.tail(10).equals(fitted.predict_frame(points, intervals=True))


@pytest.mark.parametrize(
    "end", [{}, {"pickup_zone": 132}, {"dropoff_zone": 264}, {"dropoff_latitude": 41.0}]
)
def test_single_request_matches_batch(fitted, end):
    requests = sample_points(20).with_columns(requested_at=EVENING, **end)
    estimates = [fitted.estimate(request, distance=True) for request in requests.to_dicts()]
    batch = fitted.predict_frame(requests, intervals=True, distance=True)
    single = [[getattr(estimate, name) for name in batch.columns] for estimate in estimates]
    np.testing.assert_allclose(single, batch.to_numpy(), atol=0.011)


@pytest.mark.parametrize("missing", ["points", "streets"])
def test_shipped_model_is_reused_without_points_or_streets(
    scorer, fitted, dataset, streets, make_dataset, missing, tmp_path, monkeypatch, capsys
):
    publish_bundle(fitted.bundle, tmp_path / "shipped")
    monkeypatch.setattr(stage, "get_shipped_bundle_directory", lambda: tmp_path / "shipped")
    expected_files = dict(fitted.bundle.files)
    if missing == "points":
        dataset = make_dataset(make_tlc_trips(200))
    else:
        streets = None
    bundle = stage.attach_coordinate_model(scorer.bundle, dataset, CONFIG, 0, tmp_path, streets)
    if missing == "points":  # other trips have other metered distances
        expected_files["pair_miles.npy"] = bundle.files["pair_miles.npy"]
    assert "Reusing the shipped coordinate model" in capsys.readouterr().err
    assert (bundle.manifest["offset"]["borrowed"], bundle.files) == (True, expected_files)
