"""The fit of the coordinate model, top to bottom. It does not depend on the zone models."""

import numpy as np
import polars as pl
import torch

from taxi_eta.bundle.format import serialize_arrays
from taxi_eta.domain.requests import POINT_FIELDS
from taxi_eta.domain.zones import Zones
from taxi_eta.model.coordinates import GRAPH_FILE, MINUTE_WEIGHTS
from taxi_eta.model.graphs import OnnxGraph
from taxi_eta.model.traffic import HOURS_PER_WEEK
from taxi_eta_train.coordinates.distillation import RoutedTrips, Student, fit_student, fit_teachers
from taxi_eta_train.coordinates.geometry import measure_straight_miles, unproject_points
from taxi_eta_train.coordinates.grid import QuantizedGrid
from taxi_eta_train.coordinates.pair_tables import build_pair_tables
from taxi_eta_train.coordinates.roads import RoadGraph, RoadType
from taxi_eta_train.coordinates.routing import Router
from taxi_eta_train.coordinates.settings import CoordinateConfig
from taxi_eta_train.coordinates.speeds import fit_road_speeds
from taxi_eta_train.coordinates.synthetic import sample_synthetic_trips
from taxi_eta_train.coordinates.trips import project_trip_ends
from taxi_eta_train.members.networks.graph import export_network_to_onnx
from taxi_eta_train.runtime.progress import log_duration

_TRIPS_PER_HUB = 4_000


def fit_coordinate_model(
    trips: pl.DataFrame, roads: RoadGraph, zones: Zones, config: CoordinateConfig, seed: int
) -> dict[str, bytes]:
    """Return the coordinate model's bundle files, by name."""
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    routed = _route_trips(trips, roads, config, rng)
    targets = fit_teachers(trips, routed, config)
    student = fit_student(routed, targets, len(trips), config)
    graph = _export_student(student, routed.points)
    street_points = unproject_points(roads.positions[roads.list_nodes(RoadType.STREET)])
    tables = build_pair_tables(OnnxGraph(graph), trips, street_points, zones, rng)
    tables[MINUTE_WEIGHTS] = _interpolate_minute_weights(targets.hour_weights.cpu().numpy())
    return {GRAPH_FILE: graph} | serialize_arrays(tables)


def _route_trips(
    trips: pl.DataFrame, roads: RoadGraph, config: CoordinateConfig, rng: np.random.Generator
) -> RoutedTrips:
    """Fit the road speeds, and find the fastest path of every real and synthetic trip."""
    with log_duration("road speeds"):
        speeds = fit_road_speeds(roads, trips, rng)
    real_ends = project_trip_ends(trips)
    synthetic = sample_synthetic_trips(roads, config.synthetic_trips, config.miles, rng)
    ends = np.concatenate([real_ends, synthetic.ends])
    nodes = np.concatenate([roads.snap_to_streets(real_ends), synthetic.nodes])
    router = Router(roads, speeds.edge_seconds, len(ends) // _TRIPS_PER_HUB + 1, rng)
    routes = router.measure_routes(ends, nodes)
    return RoutedTrips(
        points=unproject_points(ends).reshape(-1, len(POINT_FIELDS)).astype(np.float32),
        straight_miles=measure_straight_miles(ends),
        road_seconds=routes.seconds + speeds.overhead_seconds,
        road_miles=routes.miles,
    )


def _export_student(student: Student, points: np.ndarray) -> bytes:
    """Return `student` as an ONNX graph with a quantized grid, verified on `points`."""
    student.encoder.grid = QuantizedGrid(student.encoder.grid)
    return export_network_to_onnx(student, points)


def _interpolate_minute_weights(hour_weights: np.ndarray) -> np.ndarray:
    """Return [minute of the week, term] from [hour, term], after a first term of weight 1."""
    hours, midpoints = np.arange(60 * HOURS_PER_WEEK) / 60, np.arange(HOURS_PER_WEEK) + 0.5
    terms = [np.interp(hours, midpoints, term, period=HOURS_PER_WEEK) for term in hour_weights.T]
    return np.column_stack([np.ones_like(hours), *terms]).astype(np.float16)
