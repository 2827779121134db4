"""Requests that give coordinates instead of zones."""

import json

import polars as pl
import pytest

from helpers import REQUEST
from taxi_eta import Scorer
from taxi_eta.bundle.format import Bundle
from taxi_eta.scoring.batch import score_files

JFK_TO_TIMES_SQUARE = {
    "pickup_latitude": 40.646,
    "pickup_longitude": -73.785,
    "dropoff_latitude": 40.759,
    "dropoff_longitude": -73.9855,
    "requested_at": REQUEST["requested_at"],
}
INVALID_POINTS = [
    (0, 0),
    (-73.785, 40.646),
    (40.646, 73.785),
    (34.05, -118.24),
    (float("nan"), -73.785),
]


def make_request(latitude, longitude):
    return JFK_TO_TIMES_SQUARE | {"pickup_latitude": latitude, "pickup_longitude": longitude}


@pytest.mark.parametrize(
    ("point", "zone"),
    [
        pytest.param((40.7794, -73.9654), 43, id="Central Park"),
        pytest.param((40.7769, -73.874), 138, id="LaGuardia"),
        pytest.param((40.6895, -74.1745), 1, id="Newark Airport"),
        pytest.param((40.5705, -73.98), 55, id="off Coney Island"),
        pytest.param((40.744, -74.032), 265, id="Hoboken"),
        pytest.param((41.034, -73.763), 265, id="White Plains"),
    ],
)
def test_locate_returns_the_zone_of_a_known_point(scorer, point, zone):
    assert scorer.zones.locate(*point) == zone


def test_point_prediction_is_equal_in_every_interface(scorer, tmp_path):
    expected, frame = scorer.predict(JFK_TO_TIMES_SQUARE), pl.DataFrame([JFK_TO_TIMES_SQUARE])
    assert expected == pytest.approx(scorer.predict(REQUEST), rel=0.1)
    expected = pytest.approx(expected, abs=0.011)
    assert scorer.predict_frame(frame).item() == expected
    mixed_frame = frame.drop("dropoff_latitude", "dropoff_longitude").with_columns(dropoff_zone=230)
    assert scorer.predict_frame(mixed_frame.to_pandas()).item() == pytest.approx(
        scorer.predict(mixed_frame.row(0, named=True)), abs=0.011
    )
    frame.write_csv(tmp_path / "in.csv", separator=";", decimal_comma=True)
    score_files(scorer, [tmp_path / "in.csv"], tmp_path / "out.csv")
    assert pl.read_csv(tmp_path / "out.csv")["prediction"].item() == expected


def test_zone_takes_precedence_over_point(scorer):
    request_with_both = make_request(0.0, 0.0) | REQUEST
    assert scorer.predict(request_with_both) == scorer.predict(REQUEST)
    assert scorer.predict_frame(pl.DataFrame([request_with_both])).item() == scorer.predict(REQUEST)


def test_point_outside_the_region_is_a_bad_row(scorer, tmp_path):
    requests = [make_request(*point) for point in INVALID_POINTS]
    for request in requests:
        with pytest.raises(ValueError, match="pickup_latitude"):
            scorer.predict(request)
    pl.DataFrame(requests).write_parquet(tmp_path / "in.parquet")
    bad_rows = score_files(scorer, [tmp_path / "in.parquet"], tmp_path / "out.csv")
    assert bad_rows.count == len(INVALID_POINTS)
    assert "row 1: pickup point='0.0 0.0'" in bad_rows.format_summary("have no prediction")


def test_zone_ids_load_neither_names_nor_grid(scorer):
    corrupt_files = {"zones.json": b"corrupt", "zone_grid.npz": b"corrupt"}
    lazy_scorer = Scorer(Bundle(scorer.bundle.manifest, scorer.bundle.files | corrupt_files))
    assert lazy_scorer.predict(REQUEST) == lazy_scorer.predict_frame(pl.DataFrame([REQUEST])).item()


def test_zone_names_come_from_the_loaded_bundle(scorer):
    table = [
        zone | {"name": zone["name"].replace("JFK", "Idlewild")} for zone in scorer.zones.table
    ]
    renamed = Scorer(scorer.bundle.with_updates({}, {"zones.json": json.dumps(table).encode()}))
    assert renamed.predict(REQUEST | {"pickup_zone": "Idlewild Airport"}) == scorer.predict(REQUEST)
    assert (renamed.zones.parse("JFK Airport"), scorer.zones.parse("JFK Airport")) == (None, 132)
