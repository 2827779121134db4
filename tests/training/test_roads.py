"""The road graph, its shortest paths and its fitted speeds."""

import numpy as np
import polars as pl
import pytest
from scipy.sparse.csgraph import dijkstra

from taxi_eta.domain.requests import POINT_FIELDS
from taxi_eta.system.errors import BadFile
from taxi_eta_train.coordinates.geometry import (
    measure_straight_miles,
    project_points,
    unproject_points,
)
from taxi_eta_train.coordinates.roads import read_road_graph
from taxi_eta_train.coordinates.routing import Router
from taxi_eta_train.coordinates.speeds import fit_road_speeds
from training.street_grid import CANAL_LONGITUDE, write_street_grid

SECONDS_PER_MILE = 400
CITY_NODE_COUNT = 800
SUBURBS = (41.034, -73.763), (41.053, -73.539)


@pytest.fixture(scope="module")
def roads(tmp_path_factory):
    return read_road_graph(write_street_grid(tmp_path_factory.mktemp("streets")))


def build_router(roads, hub_count):
    edge_seconds = SECONDS_PER_MILE * roads.edges["miles"].to_numpy()
    return Router(roads, edge_seconds, hub_count, np.random.default_rng(0))


def sample_node_pairs(count):
    return np.random.default_rng(0).integers(CITY_NODE_COUNT, size=(count, 2))


def compute_path_lengths(roads, weights, nodes):
    pickups, rows = np.unique(nodes[:, 0], return_inverse=True)
    return dijkstra(roads.build_matrix(weights), indices=pickups)[rows, nodes[:, 1]]


def test_routes_equal_dijkstra_when_every_pickup_is_a_hub(roads):
    nodes = sample_node_pairs(100)
    expected_miles = compute_path_lengths(roads, roads.edges["miles"].to_numpy(), nodes)
    router = build_router(roads, hub_count=100)
    routes = router.measure_routes(roads.positions[nodes], nodes)
    np.testing.assert_allclose(routes.miles, expected_miles, atol=0.002)
    np.testing.assert_allclose(routes.seconds, SECONDS_PER_MILE * expected_miles, atol=1)
    paths = router.trace_paths(roads.positions[nodes], nodes)
    traced_miles = paths.incidence @ roads.edges["miles"].to_numpy()
    np.testing.assert_allclose(traced_miles, expected_miles, atol=0.002)


def test_routes_via_hubs_are_exact_for_short_trips_and_close_for_long_ones(roads):
    nodes = sample_node_pairs(500)
    expected_miles = compute_path_lengths(roads, roads.edges["miles"].to_numpy(), nodes)
    miles = build_router(roads, hub_count=60).measure_routes(roads.positions[nodes], nodes).miles
    is_short = expected_miles < 1.5
    np.testing.assert_allclose(miles[is_short], expected_miles[is_short], atol=0.002)
    assert np.abs(miles[~is_short] / expected_miles[~is_short] - 1).mean() < 0.03


def test_busy_node_far_from_every_hub_is_routed_exactly(roads):
    white_plains, stamford = roads.snap_to_streets(project_points(np.array(SUBURBS)))
    nodes = np.array([[white_plains, stamford], [stamford, white_plains]]).repeat(50, axis=0)
    expected_miles = compute_path_lengths(roads, roads.edges["miles"].to_numpy(), nodes)
    miles = build_router(roads, hub_count=1).measure_routes(roads.positions[nodes], nodes).miles
    np.testing.assert_allclose(miles, expected_miles, atol=0.002)


def test_route_across_the_hudson_uses_the_lincoln_tunnel(roads):
    edgewater, portal, west_59th = (40.827, -73.974), (40.7575, -73.996), (40.764, -73.99)
    trips = [(edgewater, west_59th), (edgewater, portal), (portal, west_59th)]
    ends = project_points(np.array(trips))
    routes = build_router(roads, hub_count=3).measure_routes(ends, roads.snap_to_streets(ends))
    direct, first_leg, second_leg = routes.miles
    assert direct == pytest.approx(first_leg + second_leg, abs=0.3)
    assert direct > 1.7 * measure_straight_miles(ends)[0]


def test_speed_fit_recovers_a_slow_neighborhood_and_the_overhead(roads):
    edge_longitudes = unproject_points(roads.positions[roads.edges["source"].to_numpy()])[:, 1]
    is_city = (roads.edges["road_type"] == 1).to_numpy()
    is_slow = edge_longitudes > CANAL_LONGITUDE - 0.02
    true_seconds = roads.edges["miles"].to_numpy() * np.where(is_slow, 480, 240)
    nodes, rng = sample_node_pairs(6_000), np.random.default_rng(1)
    nodes[:, 0] -= nodes[:, 0] % 7  # fewer searches
    nodes = nodes[(nodes < CITY_NODE_COUNT // 2).sum(axis=1) != 1]  # within one neighborhood
    ends = roads.positions[nodes]
    seconds = 90 + compute_path_lengths(roads, true_seconds, nodes)
    trips = pl.DataFrame(unproject_points(ends).reshape(-1, 4), POINT_FIELDS).with_columns(
        pair=0,
        day=16_900,
        minute=600,
        seconds=seconds * rng.lognormal(0, 0.1, len(nodes)),
        straight_miles=measure_straight_miles(ends),
    )
    speeds = fit_road_speeds(roads, trips, rng)
    ratios = speeds.edge_seconds / true_seconds
    assert np.median(ratios[is_city & is_slow]) == pytest.approx(1, abs=0.1)
    assert np.median(ratios[is_city & ~is_slow]) == pytest.approx(1, abs=0.1)
    assert speeds.overhead_seconds == pytest.approx(90, abs=25)


def test_missing_graph_file_is_named(tmp_path):
    with pytest.raises(BadFile, match=r"road_nodes\.parquet: expected a parquet file with node"):
        read_road_graph(tmp_path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (pl.col("target") + 10_000, "names a node that road_nodes.parquet lacks"),
        (-pl.col("length_m"), "length_m and speed_mph must be positive"),
        (pl.col("speed_mph") * 0, "length_m and speed_mph must be positive"),
    ],
)
def test_invalid_edges_are_refused(tmp_path, change, message):
    path = write_street_grid(tmp_path) / "road_edges.parquet"
    pl.read_parquet(path).with_columns(change).write_parquet(path)
    with pytest.raises(BadFile, match=message):
        read_road_graph(tmp_path)
