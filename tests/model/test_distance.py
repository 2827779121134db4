"""The column `distance_miles`, and the coordinate predictions of a format-3 bundle."""

import sys

import numpy as np
import polars as pl
import pytest
from pyproj import Geod

from helpers import extract_release, run_successfully
from taxi_eta import Scorer
from taxi_eta.domain.requests import POINT_FIELDS

FORMAT_3_COMMIT = "1e28eae"
TIME = "2024-03-12T14:10:00"
JFK, TIMES_SQUARE = 132, 230


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """The directory of the release that wrote format 3, and the environment that runs it."""
    directory = tmp_path_factory.mktemp("release")
    return directory, extract_release(FORMAT_3_COMMIT, directory)


@pytest.fixture(scope="module")
def format_3_scorer(release):
    return Scorer(release[0] / "artifacts")


def sample_point_requests(count):
    points = np.random.default_rng(0).uniform((40.5, -74.25), (41, -73.6), (count, 2, 2))
    requests = pl.DataFrame(points.reshape(count, 4), POINT_FIELDS)
    return requests.with_columns(requested_at=pl.lit(TIME))


def build_all_pair_requests():
    pickup, dropoff = np.indices((265, 265)).reshape(2, -1) + 1
    return pl.DataFrame({"pickup_zone": pickup, "dropoff_zone": dropoff, "requested_at": TIME})


@pytest.mark.parametrize("scorer_fixture", ["scorer", "format_3_scorer"])
def test_distance_is_never_less_than_the_geodesic(request, scorer_fixture):
    requests = sample_point_requests(20_000)
    predictions = request.getfixturevalue(scorer_fixture).predict_frame(requests, distance=True)
    longitudes_first = requests.select(POINT_FIELDS).to_numpy().T[[1, 0, 3, 2]]
    *_, meters = Geod(ellps="WGS84").inv(*longitudes_first)
    assert (predictions["distance_miles"].to_numpy() >= meters / 1609.344).all()


def test_every_pair_of_zones_has_a_distance(scorer):
    miles = scorer.predict_frame(build_all_pair_requests(), distance=True)["distance_miles"]
    assert miles.null_count() == 0
    assert 0 < miles.min() < miles.max() < 80
    assert 16 < miles.to_numpy().reshape(265, 265)[JFK - 1, TIMES_SQUARE - 1] < 20


def test_distance_column_changes_no_duration(scorer):
    requests = sample_point_requests(100)
    with_distance = scorer.predict_frame(requests, intervals=True, distance=True)
    assert with_distance.drop("distance_miles").equals(
        scorer.predict_frame(requests, intervals=True)
    )


def test_format_3_bundle_gives_its_pair_tables_miles(format_3_scorer):
    request = {"pickup_zone": JFK, "dropoff_zone": TIMES_SQUARE, "requested_at": TIME}
    expected = float(format_3_scorer.pairs["miles"][JFK, TIMES_SQUARE])
    estimate = format_3_scorer.estimate(request, distance=True)
    assert estimate.distance_miles == pytest.approx(expected, abs=0.006)


def test_format_3_bundle_keeps_its_predictions_for_points(release, format_3_scorer, tmp_path):
    directory, environment = release
    zones = np.random.default_rng(1).integers(1, 700, (2, 3_000))  # above 263: given as a point
    requests = sample_point_requests(3_000).with_columns(
        pl.when(pl.lit(ids) <= 263).then(ids).alias(name)
        for name, ids in zip(("pickup_zone", "dropoff_zone"), zones, strict=True)
    )
    paths = tmp_path / "requests.parquet", tmp_path / "expected.csv"
    requests.write_parquet(paths[0])
    run_successfully(
        [sys.executable, directory / "entrypoint.py"], *paths, "--intervals", env=environment
    )
    expected = pl.read_csv(paths[1]).drop("row_idx")
    actual = format_3_scorer.predict_frame(requests, intervals=True)
    np.testing.assert_allclose(actual.to_numpy(), expected.to_numpy(), atol=0.011, rtol=0)
