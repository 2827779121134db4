"""The shipped bundle's predictions for points, through each interface."""

import json

import numpy as np
import polars as pl
import pytest

from taxi_eta import Route, Scorer
from taxi_eta.domain.fleets import FLEETS
from taxi_eta.domain.requests import POINT_FIELDS

TIME = "2024-03-05T14:00:00"
TIMES_SQUARE, WHITE_PLAINS = (40.758, -73.9855), (41.034, -73.763)


def estimate_trip(scorer, pickup, dropoff, fleet=None):
    request = dict(zip(POINT_FIELDS, (*pickup, *dropoff), strict=True), requested_at=TIME)
    return scorer.estimate(request, fleet=fleet, distance=True)


def predict_minutes(scorer, pickup, dropoff):
    return scorer.predict(Route(pickup, dropoff, scorer=scorer).request(TIME)) / 60


def build_requests(points):
    """Return requests at TIME for [trip, pickup and dropoff, degrees] `points`."""
    requests = pl.DataFrame(points.reshape(-1, 4), POINT_FIELDS, orient="row")
    return requests.with_columns(requested_at=pl.lit(TIME))


def sample_manhattan_requests(count):
    """Return random requests between Houston Street and Central Park."""
    corners = (40.728, -74), (40.765, -73.975)
    return build_requests(np.random.default_rng(0).uniform(*corners, (count, 2, 2)))


def sample_city_points(scorer, count):
    """Return [count, degrees]: uniform points on the land of the five boroughs."""
    points = np.random.default_rng(0).uniform((40.49, -74.26), (40.92, -73.69), (5 * count, 2))
    zones = scorer.zones.locate(*points.T)
    return points[(zones > 2) & (zones < 264)][:count]  # 1 and 2 are Newark and Jamaica Bay


def test_length_and_direction_both_count_on_a_one_way_avenue(scorer):
    """Lexington Avenue runs downtown."""
    at_77th, at_73rd, at_63rd = (40.7736, -73.9597), (40.7710, -73.9616), (40.7646, -73.9662)
    four_blocks = predict_minutes(scorer, at_77th, at_73rd)
    assert four_blocks < 0.7 * predict_minutes(scorer, at_77th, at_63rd)
    assert four_blocks < 0.8 * predict_minutes(scorer, at_73rd, at_77th)


def test_identical_points_take_minutes(scorer):
    assert 1.5 < predict_minutes(scorer, TIMES_SQUARE, TIMES_SQUARE) < 12


@pytest.mark.parametrize("fleet", FLEETS)
def test_one_block_in_coney_island_takes_a_few_minutes(scorer, fleet):
    estimate = estimate_trip(scorer, (40.5768, -73.9809), (40.5756, -73.9814), fleet)
    assert estimate.prediction < 180
    assert estimate.p90 < 480


@pytest.mark.parametrize("fleet", FLEETS)
def test_short_trips_are_quick_in_every_zone(scorer, fleet):
    pickups = sample_city_points(scorer, 20_000)
    requests = build_requests(np.stack([pickups, pickups + np.array([0.0013, 0])], axis=1))
    seconds = scorer.predict_frame(requests, fleet=fleet)["prediction"]
    by_zone = pl.DataFrame({"zone": scorer.zones.locate(*pickups.T), "seconds": seconds})
    medians = by_zone.filter(pl.len().over("zone") >= 10).group_by("zone").median()
    assert len(medians) > 200
    assert medians["seconds"].max() < 300  # for 145 m; the slowest zones are in Midtown


@pytest.mark.parametrize(
    ("pickup", "dropoff", "min_miles"),
    [
        pytest.param((40.827, -73.974), (40.82, -73.956), 4, id="Hudson River"),
        pytest.param((40.935, -73.898), (40.948, -73.928), 10, id="Hudson River at Yonkers"),
        pytest.param((40.653, -74.104), (40.642, -74.098), 3, id="Kill Van Kull"),
        pytest.param((40.577, -74.005), (40.595, -73.995), 2.2, id="Gravesend Bay"),
        pytest.param((40.791, -73.85), (40.807, -73.852), 4, id="East River at College Point"),
    ],
)
def test_trip_across_water_goes_by_a_real_crossing(scorer, pickup, dropoff, min_miles):
    estimate = estimate_trip(scorer, pickup, dropoff)
    assert estimate.distance_miles > min_miles
    assert estimate.prediction > 3600 * min_miles / 25


def test_stop_on_the_way_to_the_verrazzano_saves_no_time(scorer):
    pickup, stop, dropoff = (40.6324, -74.1283), (40.6238, -74.1157), (40.616, -74.0122)
    two_legs = predict_minutes(scorer, pickup, stop) + predict_minutes(scorer, stop, dropoff)
    assert predict_minutes(scorer, pickup, dropoff) < 1.05 * two_legs


def test_detour_via_a_third_stop_is_seldom_quicker(scorer):
    stops = sample_city_points(scorer, 200)
    requests = build_requests(np.stack(np.broadcast_arrays(stops[:, None], stops[None]), axis=2))
    direct = scorer.predict_frame(requests)["prediction"].to_numpy().reshape(len(stops), -1)
    two_legs = (direct[:, :, None] + direct[None]).min(axis=1)
    assert (direct > 1.2 * two_legs)[~np.eye(len(stops), dtype=bool)].mean() < 0.02


def test_outside_the_city_duration_grows_with_distance_up_to_the_limit(scorer):
    jersey_city, stamford, philadelphia = (40.718, -74.043), (41.053, -73.539), (39.953, -75.165)
    near, middle, far = (
        predict_minutes(scorer, TIMES_SQUARE, end) for end in (jersey_city, WHITE_PLAINS, stamford)
    )
    assert 15 < near < 40 < middle < far + 5 < 100
    assert 20 < predict_minutes(scorer, WHITE_PLAINS, stamford) < 60
    with pytest.raises(ValueError, match="within 50 miles of Times Square"):
        predict_minutes(scorer, WHITE_PLAINS, philadelphia)


def test_moving_the_dropoff_22_meters_seldom_changes_the_prediction_by_a_tenth(scorer):
    trips = sample_manhattan_requests(10_000)
    moved = trips.with_columns(pl.col("dropoff_latitude") + 0.0002)
    change = (scorer.predict_frame(moved) / scorer.predict_frame(trips))["prediction"] - 1
    assert (change.abs() > 0.1).mean() < 0.025


def test_trip_command_explains_the_points_in_one_line(taxi_eta):
    output = taxi_eta("trip", "40.7655,-73.9655", "40.7668,-73.9645", "--at", TIME).stdout
    (line,) = (line.split() for line in output.splitlines() if line.startswith("  points"))
    assert float(line[1]) < -0.5


def test_grade_and_update_compare_trips_with_their_point_predictions(scorer, taxi_eta):
    times = np.datetime64("2024-03-04", "ms") + (np.arange(6_000) * 300).astype("m8[s]")
    trips = sample_manhattan_requests(len(times)).with_columns(requested_at=times)
    exact = scorer.predict_frame(trips)["prediction"]
    trips.with_columns(duration_seconds=exact).write_parquet("exact.parquet")
    metrics = json.loads(taxi_eta("grade", "exact.parquet", "--json").stdout)
    assert min(model["mae"] for model in metrics["models"]) < 1

    noise = np.random.default_rng(0).lognormal(0, 0.2, len(trips))
    trips = trips.with_columns(duration_seconds=1.15 * exact * noise)
    trips.write_parquet("slower.parquet")
    taxi_eta("update", "slower.parquet", "--out", "new")
    change = Scorer("new").predict_frame(trips)["prediction"] / exact
    assert change.median() == pytest.approx(1.15, abs=0.04)
    assert change.std() < 0.04
