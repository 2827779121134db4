"""The per-pair features: each pair's effect overall, by week segment and by fleet."""

import numpy as np

from taxi_eta.domain.fleets import FLEETS
from taxi_eta.domain.requests import MIN_SECONDS
from taxi_eta_train.baseline.decomposition import compute_weighted_mean
from taxi_eta_train.baseline.settings import BaselineConfig
from taxi_eta_train.baseline.shrinkage import (
    ANY_ZONE,
    SAME_ZONE,
    PoolingKernel,
    make_distance_kernel,
    make_label_kernel,
    shrink_pair_means,
    shrink_segment_means,
)
from taxi_eta_train.baseline.sums import PairSums
from taxi_eta_train.data.geography import Geography

# Column -> the fleet whose mean residual from the pair's effect it holds.
FLEET_DIFFERENCES = {f"{name}_over_pair": fleet for fleet, name in enumerate(FLEETS) if fleet}

# Prior strengths, in trips.
_PAIR_PSEUDOCOUNT = 10
_MILES_PSEUDOCOUNT = 2
_SPREAD_PSEUDOCOUNT = 20
_COARSE_SEGMENT_PSEUDOCOUNT = 70.0
_FINE_SEGMENT_PSEUDOCOUNT = 35.0
_OWN_SEGMENT_PSEUDOCOUNT = 30.0
# Kernel bandwidths at the pickup and the dropoff, in miles.
_COARSE_BANDWIDTHS = (2, 2)
_FINE_BANDWIDTHS = ((0.8, 0.8), (0, 1), (1, 0))
_COARSE_SEGMENT_BANDWIDTHS = (2.5, 2.5)
_FINE_SEGMENT_BANDWIDTHS = (0.7, 0.7)
# Polynomial coefficients in log miles, for seconds = 400 x miles^0.7.
_PRIOR_DISTANCE_CURVE = np.array([0, 0.7, np.log(400)])
_MIN_ROUTE_TYPE_TRIPS = 50  # for a linear fit of its own
_MAX_PAIR_TRIPS = 50  # that count toward a pair's weight in that fit

_SAME_PICKUP, _SAME_DROPOFF = PoolingKernel(SAME_ZONE, ANY_ZONE), PoolingKernel(ANY_ZONE, SAME_ZONE)


def compute_pair_columns(
    sums: PairSums,
    geography: Geography,
    config: BaselineConfig,
    fallback_log_miles: np.ndarray | None,
) -> dict[str, np.ndarray]:
    """Return features by name, with shape [pair]; `effect_period` is [pair, week segment].

    `fallback_log_miles` is used if no trip in `sums` has a valid distance.
    """
    kernels = _build_pair_kernels(geography, config)
    if fallback_log_miles is None or sums.distance_weight.any():
        log_miles = _estimate_log_miles(sums, geography, kernels)
    else:
        log_miles = fallback_log_miles

    trips, totals = sums.segment_weight.sum(axis=1), sums.segment_log_seconds.sum(axis=1)
    means = compute_weighted_mean(totals, trips)
    if config.overhead_pace:
        distance_effect = fit_overhead_and_pace(
            means, trips, np.exp(log_miles), geography.route_types
        )
    else:
        distance_effect = _fit_distance_curve(means, trips, log_miles)

    if config.hierarchy:
        group_residual, pair_residual = shrink_pair_means(
            totals - trips * distance_effect, trips, kernels, _PAIR_PSEUDOCOUNT
        )
        pair_effect = distance_effect + pair_residual
        segment_effects = shrink_segment_means(
            sums.segment_log_seconds - sums.segment_weight * pair_effect[:, None],
            sums.segment_weight,
            _build_segment_kernels(geography, config),
        )
    else:
        group_residual = np.zeros_like(means)
        pair_residual = np.where(trips > 0, means - distance_effect, 0)
        pair_effect = distance_effect + pair_residual
        segment_effects = np.zeros_like(sums.segment_weight)

    fleet_residual_totals = sums.fleet_log_seconds - sums.fleet_weight * pair_effect[:, None]
    fleet_differences = {
        name: shrink_pair_means(
            fleet_residual_totals[:, fleet], sums.fleet_weight[:, fleet], kernels, _PAIR_PSEUDOCOUNT
        ).posterior
        for name, fleet in FLEET_DIFFERENCES.items()
    }
    city_spread = sums.absolute_deviation.sum() / trips.sum()
    spread_totals = sums.absolute_deviation + _SPREAD_PSEUDOCOUNT * city_spread
    return fleet_differences | {
        "effect_pair": pair_effect,
        "effect_period": segment_effects,
        "log_trips": np.log1p(trips),
        "spread": spread_totals / (trips + _SPREAD_PSEUDOCOUNT),
        "log_miles": log_miles,
        "pair_over_group": pair_residual - group_residual,
    }


def fit_overhead_and_pace(
    log_seconds: np.ndarray, trips: np.ndarray, miles: np.ndarray, route_types: np.ndarray
) -> np.ndarray:
    """Return log(overhead + pace x `miles`), fitted to `log_seconds` per route type; all [pair]."""
    seconds = np.exp(log_seconds)
    fitted_seconds = np.empty(len(miles))
    for route_type in np.unique(route_types):
        has_type = route_types == route_type
        is_fitted = trips > 0
        if trips[has_type].sum() >= _MIN_ROUTE_TYPE_TRIPS:
            is_fitted &= has_type
        # Dividing by the duration minimizes relative error.
        row_scale = np.sqrt(np.minimum(trips[is_fitted], _MAX_PAIR_TRIPS)) / seconds[is_fitted]
        design = np.column_stack([row_scale, row_scale * miles[is_fitted]])
        overhead, pace = np.linalg.lstsq(design, row_scale * seconds[is_fitted])[0]
        fitted_seconds[has_type] = max(overhead, MIN_SECONDS) + max(pace, 0) * miles[has_type]
    return np.log(fitted_seconds)


def _fit_distance_curve(
    log_seconds: np.ndarray, trips: np.ndarray, log_miles: np.ndarray
) -> np.ndarray:
    """Return a ridge fit of `log_seconds` that is quadratic in `log_miles`; all [pair]."""
    design = np.vander(np.clip(log_miles, -1, 4), 3)
    weighted_design = design.T * np.sqrt(trips)
    residuals = log_seconds - design @ _PRIOR_DISTANCE_CURVE
    correction = np.linalg.solve(weighted_design @ design + np.eye(3), weighted_design @ residuals)
    return design @ (_PRIOR_DISTANCE_CURVE + correction)


def _estimate_log_miles(
    sums: PairSums, geography: Geography, kernels: list[PoolingKernel]
) -> np.ndarray:
    """Return each pair's log driven distance: the straight line plus a shrunk mean detour."""
    log_straight = geography.pairs["log_straight"].to_numpy()
    detour_totals = sums.log_miles - sums.distance_weight * log_straight
    detours = shrink_pair_means(detour_totals, sums.distance_weight, kernels, _MILES_PSEUDOCOUNT)
    return log_straight + detours.posterior


def _build_pair_kernels(geography: Geography, config: BaselineConfig) -> list[PoolingKernel]:
    """Return kernels from coarse to fine: city, boroughs, service zones, each end, neighbours."""
    by_label = [
        PoolingKernel(ANY_ZONE, ANY_ZONE),
        make_label_kernel(geography.zones["borough"].to_numpy()),
        make_label_kernel(geography.zones["service_zone"].to_numpy()),
    ]
    if not config.neighbours:
        return [*by_label, _SAME_PICKUP, _SAME_DROPOFF]
    coarse = make_distance_kernel(geography.centroid_miles, *_COARSE_BANDWIDTHS)
    fine = [make_distance_kernel(geography.centroid_miles, *ends) for ends in _FINE_BANDWIDTHS]
    return [*by_label, coarse, _SAME_PICKUP, _SAME_DROPOFF, *fine]


def _build_segment_kernels(
    geography: Geography, config: BaselineConfig
) -> list[tuple[PoolingKernel, float]]:
    """Return the kernels of the week-segment effects, from coarse to fine, with pseudocounts."""
    by_end = [(kernel, _COARSE_SEGMENT_PSEUDOCOUNT) for kernel in (_SAME_PICKUP, _SAME_DROPOFF)]
    own = PoolingKernel(SAME_ZONE, SAME_ZONE), _OWN_SEGMENT_PSEUDOCOUNT
    if not config.neighbours:
        return [*by_end, own]
    coarse = make_distance_kernel(geography.centroid_miles, *_COARSE_SEGMENT_BANDWIDTHS)
    fine = make_distance_kernel(geography.centroid_miles, *_FINE_SEGMENT_BANDWIDTHS)
    return [(coarse, _COARSE_SEGMENT_PSEUDOCOUNT), *by_end, (fine, _FINE_SEGMENT_PSEUDOCOUNT), own]
