"""Edge speeds fitted to real trips.

A trip's duration is a fixed overhead plus the seconds of its path's edges, times effects of its
hour and its year. An edge's log duration is a prior from its posted speed plus ridge-penalized
effects of its class and its neighborhood, so a road with no trips takes after similar roads.
"""

from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.optimize import minimize
from scipy.sparse import csr_array

from taxi_eta_train.coordinates.roads import FAST_ROAD_TYPES, RoadGraph, RoadType
from taxi_eta_train.coordinates.routing import Paths, Router
from taxi_eta_train.coordinates.trips import (
    HOUR_OF_WEEK,
    STRAIGHT_MILES,
    YEARS_AGO,
    project_trip_ends,
)
from taxi_eta_train.data.dataset import PAIR

_FAST_ROAD_SHARE, _STREET_SHARE = 0.65, 0.5  # of the posted speed, before any fit
_OVERHEAD_SECONDS = 60  # the starting value
_MAX_TRIPS = 200_000
_TRIPS_PER_HUB = 400
_MIN_MILES = 0.2  # in a straight line; shorter trips are often round trips
_LOG_NOISE, _HUBER_LOG_ERROR = 0.3, 0.2
_ITERATIONS = 60


class RoadSpeeds(NamedTuple):
    """Durations at an average hour of the trips' latest year."""

    edge_seconds: np.ndarray
    overhead_seconds: float  # of every trip: boarding, pulling out and paying


def fit_road_speeds(graph: RoadGraph, trips: pl.DataFrame, rng: np.random.Generator) -> RoadSpeeds:
    """Route a sample of `trips` at the prior speeds, and fit the speeds to their durations."""
    is_fast = graph.edges["road_type"].is_in(FAST_ROAD_TYPES).to_numpy()
    posted_seconds = 3600 * (graph.edges["miles"] / graph.edges["mph"]).to_numpy()
    prior_seconds = posted_seconds / np.where(is_fast, _FAST_ROAD_SHARE, _STREET_SHARE)
    sample = _sample_trips(trips, rng)
    router = Router(graph, prior_seconds, len(sample) // _TRIPS_PER_HUB + 1, rng)
    ends = project_trip_ends(sample)
    paths = router.trace_paths(ends, graph.snap_to_streets(ends))
    speeds = _fit_effects(sample, paths, prior_seconds, _build_edge_design(graph, is_fast))
    # No road beats its speed limit on average.
    return speeds._replace(edge_seconds=np.maximum(speeds.edge_seconds, posted_seconds))


def _sample_trips(trips: pl.DataFrame, rng: np.random.Generator) -> pl.DataFrame:
    """Return at most _MAX_TRIPS trips, favoring recent ones and rare pairs of zones."""
    trips = trips.filter(STRAIGHT_MILES > _MIN_MILES)
    weights = trips.select(0.8**YEARS_AGO / pl.len().over(PAIR) ** 0.75).to_series().to_numpy()
    return trips[np.sort((rng.exponential(size=len(trips)) / weights).argsort()[:_MAX_TRIPS])]


def _build_edge_design(graph: RoadGraph, is_fast: np.ndarray) -> csr_array:
    """Return the [edge, effect] design matrix."""
    start, end = (graph.positions[graph.edges[name].to_numpy()] for name in ("source", "target"))
    east, north = ((start + end) / 2).T
    edges = graph.edges.with_columns(
        east=east,
        north=north,
        octant=np.floor(np.arctan2(*(end - start).T) / (np.pi / 4)),
        is_fast=is_fast,
        is_suburban=pl.col("road_type") >= RoadType.SUBURBAN_STREET.value,
    )

    def group_by_cell(miles: float, *columns: str) -> pl.Expr:
        return pl.struct((pl.col("east", "north") / miles).floor(), "is_suburban", *columns)

    return _build_design(
        edges,
        (pl.col("road_type"), 0.3),
        (pl.struct("road_type", "mph", pl.col("lanes").clip(1, 4)), 0.1),
        (group_by_cell(5.0, "is_fast"), 0.1),
        (group_by_cell(1.7, "is_fast"), 0.1),
        (group_by_cell(0.55), 0.08),
        (group_by_cell(0.4, "road_type", "octant"), 0.1),
    )


def _build_design(table: pl.DataFrame, *groupings: tuple[pl.Expr, float]) -> csr_array:
    """Return one-hot columns for each (key, prior std), scaled so that every prior is N(0, 1)."""
    keys, prior_stds = zip(*groupings, strict=True)
    ranks = table.select(key.rank("dense").alias(str(i)) for i, key in enumerate(keys))
    codes = ranks.to_numpy().astype(np.int64) - 1
    group_counts = codes.max(axis=0) + 1
    columns = codes + np.cumsum(group_counts) - group_counts
    row_starts = len(keys) * np.arange(len(table) + 1)
    return csr_array((np.tile(prior_stds, len(table)), columns.ravel(), row_starts))


def _compute_preconditioner(
    paths: Paths, prior_seconds: np.ndarray, edge_design: csr_array, trip_design: csr_array
) -> np.ndarray:
    """Return each coefficient's approximate posterior std. In those units L-BFGS is quick."""
    prior_totals = paths.incidence @ prior_seconds + _OVERHEAD_SECONDS
    edge_shares = prior_seconds * (paths.incidence.T @ (1 / prior_totals))
    # Sums of squared sensitivities. The overhead is about a tenth of a trip, and one effect's
    # edges about 0.3 of it.
    by_overhead = [0.1**2 * len(prior_totals)]
    by_edge_effect = 0.3 * edge_design.power(2).T @ edge_shares
    by_trip_effect = trip_design.power(2).sum(axis=0)
    curvature = np.concatenate([by_overhead, by_edge_effect, by_trip_effect]) / _LOG_NOISE**2
    return (1 + curvature) ** -0.5


def _fit_effects(
    trips: pl.DataFrame, paths: Paths, prior_seconds: np.ndarray, edge_design: csr_array
) -> RoadSpeeds:
    """Minimize a pseudo-Huber loss of log durations by L-BFGS."""
    log_seconds = np.log(trips["seconds"].to_numpy())
    trip_design = _build_design(trips, (HOUR_OF_WEEK, 0.1), (YEARS_AGO, 0.1))
    scales = _compute_preconditioner(paths, prior_seconds, edge_design, trip_design)

    def unpack_coefficients(coefficients: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """Return the overhead, the seconds of each edge and the log effect on each trip."""
        overhead, by_edge, by_trip = np.split(coefficients, [1, 1 + edge_design.shape[1]])
        edge_seconds = prior_seconds * np.exp(edge_design @ by_edge)
        return _OVERHEAD_SECONDS * np.exp(overhead[0]), edge_seconds, trip_design @ by_trip

    def compute_loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        coefficients = scales * parameters
        overhead, edge_seconds, trip_effects = unpack_coefficients(coefficients)
        path_seconds = paths.incidence @ np.float32(edge_seconds) + paths.access_seconds
        totals = overhead + path_seconds.clip(0)
        errors = np.log(totals) + trip_effects - log_seconds
        root = np.sqrt(1 + (errors / _HUBER_LOG_ERROR) ** 2)
        loss = (_HUBER_LOG_ERROR / _LOG_NOISE) ** 2 * root.sum() + coefficients @ coefficients / 2
        by_error = errors / root / _LOG_NOISE**2
        by_total = by_error / totals
        by_edge = edge_seconds * (paths.incidence.T @ np.float32(by_total))
        gradient = [[overhead * by_total.sum()], edge_design.T @ by_edge, trip_design.T @ by_error]
        return loss, scales * (np.concatenate(gradient) + coefficients)

    fit = minimize(
        compute_loss_and_gradient,
        np.zeros(len(scales)),
        jac=True,
        method="L-BFGS-B",
        options={"maxiter": _ITERATIONS},
    )
    overhead, edge_seconds, trip_effects = unpack_coefficients(scales * fit.x)
    is_latest_year = trips.select(YEARS_AGO == 0).to_series().to_numpy()
    level = np.exp(trip_effects[is_latest_year].mean())
    return RoadSpeeds(level * edge_seconds, float(level * overhead))
