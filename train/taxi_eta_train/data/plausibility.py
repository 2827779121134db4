"""Detects trips that misrepresent their pair: odometer errors, impossible speeds and detours."""

import numpy as np
import polars as pl

from taxi_eta.domain.zones import N_PAIRS, N_ZONES
from taxi_eta_train.data.dataset import PAIR
from taxi_eta_train.data.geography import ROUTE_TYPES, Geography

_MILES = pl.col("miles")
_MAX_STRAIGHT_LINE_MPH = 65
_MIN_MILES, _MAX_MILES = 0.05, 80
_MIN_GAP_FRACTION = 0.7  # of the gap between the two zones; less is an odometer error
# A detour is excessive above this multiple of the shortest two-leg path, plus this margin.
_MAX_DETOUR_FACTOR, _DETOUR_MARGIN_MILES = 2.0, 1.0
_MIN_LEG_TRIPS = 3


def has_valid_distance(geography: Geography) -> pl.Expr:
    """Return an expression that is true where `miles` is possible for the trip's pair."""
    min_miles = (_MIN_GAP_FRACTION * _estimate_gap_miles(geography)).clip(_MIN_MILES)
    return _MILES.is_between(pl.lit(min_miles).gather(PAIR), _MAX_MILES).fill_null(False)


def is_valid_trip(sample: pl.DataFrame, geography: Geography) -> pl.Expr:
    """Return an expression that is false for an impossible speed or an excessive detour.

    Detours are measured against the pairs' median distances in `sample`.
    """
    min_seconds = 3600 * _estimate_gap_miles(geography) / _MAX_STRAIGHT_LINE_MPH
    max_miles = pl.Series(_compute_max_miles(sample, geography))
    is_excess_detour = (pl.lit(max_miles).gather(PAIR) < _MILES).fill_null(False)
    return (pl.col("seconds") >= pl.lit(min_seconds).gather(PAIR)) & ~is_excess_detour


def find_shortest_two_leg_paths(costs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the lowest cost of two legs and the zone index between them; all are [from, to]."""
    inbound_costs = np.ascontiguousarray(costs.T)
    via = np.array([(outbound + inbound_costs).argmin(axis=1) for outbound in costs])
    start, end = np.indices(costs.shape)
    return costs[start, via] + costs[via, end], via


def _compute_max_miles(sample: pl.DataFrame, geography: Geography) -> np.ndarray:
    """Return each pair's longest acceptable distance, which is infinite where it is unknown."""
    legs = (
        sample.filter(has_valid_distance(geography))
        .group_by(PAIR)
        .agg(_MILES.median(), pl.len())
        .filter(pl.col("len") >= _MIN_LEG_TRIPS)
    )
    has_no_direction = np.isin(
        geography.route_types, [ROUTE_TYPES.index("same_zone"), ROUTE_TYPES.index("unknown_zone")]
    )
    leg_miles = np.full(N_PAIRS, np.inf, np.float32)
    leg_miles[legs["pair"].to_numpy()] = legs["miles"].to_numpy()
    leg_miles[has_no_direction] = np.inf
    by_zones = leg_miles.reshape(N_ZONES, N_ZONES)
    two_leg_miles, _ = find_shortest_two_leg_paths(np.minimum(by_zones, by_zones.T))
    max_miles = _MAX_DETOUR_FACTOR * two_leg_miles.ravel() + _DETOUR_MARGIN_MILES
    max_miles[has_no_direction] = np.inf
    return max_miles


def _estimate_gap_miles(geography: Geography) -> pl.Series:
    """Return, per pair, an approximate lower bound on the distance between its two zones."""
    gap = pl.col("log_straight").exp() - 2 * (pl.col("pickup_radius") + pl.col("dropoff_radius"))
    is_mapped = pl.col("route") != ROUTE_TYPES.index("unknown_zone")
    return geography.pairs.select((gap * is_mapped).clip(0)).to_series()
