"""Ties the network, whose trips end in 2016, to one bundle's zone models.

The ratio of a pair's zone prediction to the network's mean for that pair says how traffic has
changed since. It is also noisy: a pair may have few trips, or trips unlike those with points. So
the ratio is smoothed over nearby pairs, and a pair keeps its own only as far as its data warrants.
"""

import datetime as dt
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from taxi_eta.bundle.format import Bundle
from taxi_eta.domain.days import MINUTES_PER_DAY, to_day_number
from taxi_eta.domain.fleets import FLEETS
from taxi_eta.domain.requests import RequestBatch
from taxi_eta.domain.zones import N_PAIRS, N_ZONES, Zones
from taxi_eta.model.coordinates import (
    MANIFEST_KEY,
    MINUTE_WEIGHTS,
    PAIR_MEANS,
    REFERENCE_PAIR,
    Calibration,
)
from taxi_eta.model.predictor import Predictor
from taxi_eta_train.runtime.workers import count_worker_threads

# Records by pair: its `trips` with points, the `dispersion` (variance) of their log durations that
# the points explain, and their mean `log_miles`.
PAIR_STATISTICS = "offset_pairs"

_MIN_ZONE_TRIPS = 10  # a pair with fewer is not evidence
_MIN_BASE_PAIRS = 20
_TRIP_VARIANCE = 0.3**2  # of a log duration
_PAIR_VARIANCE = 0.05**2  # of a pair's true log ratio around the smoothed one
_OUTLIER_SCALE = 0.3  # a log ratio further than this from the smoothed one is probably an artifact
_MIN_BASE_WEIGHT = 0.5
_KERNEL_MILES = (4.0, 1.2)  # each smoother is fitted to the residuals of the one before
_KERNEL_PSEUDOCOUNT = 2.0  # in fully weighted pairs
# At the dates of the trips with points, the network knows a pair better than the zone models do.
_HISTORICAL_WEIGHT = 0.25
_LENGTH_PENALTY_MILES = 3.0  # for a base pair whose log duration differs by 1
_SAMPLE_WEEKS_APART = 7
_SAMPLE_HOURS = ((8, 14, 19), (11, 17, 22))  # on alternate days


class _Ratios(NamedTuple):
    """Means over a year of sample times."""

    log_ratios: np.ndarray  # [fleet, pair] of zone prediction to network; 0 if not evaluated
    log_traffic: np.ndarray  # [pair] the traffic index, which is part of `log_ratios`


def fit_calibration(bundle: Bundle) -> Calibration:
    """Return the calibration of the coordinate model in `bundle` to its zone models."""
    statistics = bundle.load_array(PAIR_STATISTICS)
    zone_table = Zones(bundle.read).table
    centroids = np.array([(zone["east"], zone["north"]) for zone in zone_table], float)
    has_shape = ~np.isnan(centroids[:, 0])
    is_mapped = np.outer(has_shape, has_shape).ravel()
    zone_trips = is_mapped * bundle.load_array("routes")["trips"][1:, 1:].ravel().astype(float)
    is_evaluated = zone_trips >= _MIN_ZONE_TRIPS
    is_evaluated[np.argsort(np.where(is_mapped, -zone_trips, 1))[:_MIN_BASE_PAIRS]] = True
    is_evaluated[REFERENCE_PAIR] = True

    last_days = [bundle.manifest[key]["last_day"] for key in (MANIFEST_KEY, "training")]
    days = [to_day_number(dt.date.fromisoformat(day)) for day in last_days]
    predictor = Predictor(bundle)
    historical, recent = (_measure_ratios(bundle, predictor, is_evaluated, day) for day in days)

    # The error of a ratio: too few trips for the zone models, or too few to say where in the
    # zones those trips start and end.
    point_trips, dispersion = (statistics[name].astype(float) for name in ("trips", "dispersion"))
    error_variance = _TRIP_VARIANCE / (zone_trips + 1) + dispersion / (point_trips + 1)
    error_variance[~is_evaluated] = np.inf
    smoother = _PairSmoother(np.nan_to_num(centroids))
    weights = smoother.estimate_weights(recent.log_ratios, error_variance)
    recent_targets = smoother.shrink(recent.log_ratios, weights)
    regional = smoother.smooth(historical.log_ratios, weights, _KERNEL_MILES[:1])
    local = smoother.shrink(historical.log_ratios, weights)
    historical_targets = regional + _HISTORICAL_WEIGHT * (local - regional)

    log_seconds = bundle.load_array(PAIR_MEANS)[:, 0].astype(float)
    base_pairs = _select_base_pairs(weights.min(axis=0), centroids, log_seconds, is_mapped)
    target_pairs = np.where(is_mapped, np.arange(N_PAIRS), REFERENCE_PAIR)
    log_levels = []
    for targets, ratios in ((historical_targets, historical), (recent_targets, recent)):
        # Scoring takes the base pair's curves, but the traffic index of the request's own pair.
        base_ratios = (ratios.log_ratios - ratios.log_traffic)[:, base_pairs] + ratios.log_traffic
        log_levels.append(targets[:, target_pairs] - base_ratios)
    dates = MINUTES_PER_DAY * np.array([days[0], max(days[1], days[0] + 1)])
    return Calibration(base_pairs, np.stack(log_levels), dates)


def _measure_ratios(
    bundle: Bundle, predictor: Predictor, is_evaluated: np.ndarray, last_day: int
) -> _Ratios:
    """Compare the zone models with the network on every weekday of the year up to `last_day`."""
    times = []
    for index in range(7):
        days = last_day - index * (7 * _SAMPLE_WEEKS_APART + 1) - 7 * np.arange(_SAMPLE_WEEKS_APART)
        ordinary_day = days[np.argmin(predictor.traffic.get_calendar_event(days) > 0)]
        times += [MINUTES_PER_DAY * ordinary_day + 60 * hour for hour in _SAMPLE_HOURS[index % 2]]
    minute_weights = bundle.load_array(MINUTE_WEIGHTS).astype(float)
    mean_weights = minute_weights[np.array(times) % len(minute_weights)].mean(axis=0)
    network_log_seconds = bundle.load_array(PAIR_MEANS)[is_evaluated, :-1] @ mean_weights

    pair = np.flatnonzero(is_evaluated).repeat(len(times))
    time = np.resize(times, len(pair))
    log_ratios = np.zeros((len(FLEETS), N_PAIRS))
    for fleet, fleet_ratios in enumerate(log_ratios):
        requests = RequestBatch(pair, time, np.full_like(pair, fleet), np.ones_like(pair))
        seconds = predictor.predict_batch(requests, ("prediction",), count_worker_threads())
        zone_log_seconds = np.log(seconds).reshape(-1, len(times)).mean(axis=1)
        fleet_ratios[is_evaluated] = zone_log_seconds - network_log_seconds
    pairs = np.arange(N_PAIRS)
    log_traffic = [
        predictor.traffic.compute_log_level(pairs, np.full_like(pairs, t)) for t in times
    ]
    return _Ratios(log_ratios, np.mean(log_traffic, axis=0))


class _PairSmoother:
    """Kernel regression over pairs: two pairs are close if both of their ends are."""

    def __init__(self, centroids: np.ndarray) -> None:
        self._zone_miles = cdist(centroids, centroids)

    def smooth(
        self, values: np.ndarray, weights: np.ndarray, bandwidths: tuple[float, ...]
    ) -> np.ndarray:
        """Return the smoothed [fleet, pair] `values`, for kernels of `bandwidths` miles in turn."""
        values, weights = (array.reshape(-1, N_ZONES, N_ZONES) for array in (values, weights))
        fitted = np.average(values, (1, 2), weights, keepdims=True)
        for miles in bandwidths:
            kernel = np.exp(-0.5 * (self._zone_miles / miles) ** 2)
            residual_sums = kernel @ (weights * (values - fitted)) @ kernel
            fitted = fitted + residual_sums / (kernel @ weights @ kernel + _KERNEL_PSEUDOCOUNT)
        return fitted.reshape(-1, N_PAIRS)

    def shrink(self, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return [fleet, pair] `values` shrunk towards their smoothed values, by 1 - `weights`."""
        smoothed = self.smooth(values, weights, _KERNEL_MILES)
        return smoothed + weights * (values - smoothed)

    def estimate_weights(self, values: np.ndarray, error_variance: np.ndarray) -> np.ndarray:
        """Return weights from 0 to 1 for [fleet, pair] `values`, reweighted against outliers."""
        residuals = np.zeros_like(values)
        for _ in range(3):
            inflation = 1 + (residuals / _OUTLIER_SCALE) ** 4
            weights = _PAIR_VARIANCE / (_PAIR_VARIANCE + inflation * error_variance)
            residuals = values - self.smooth(values, weights, _KERNEL_MILES)
        return weights


def _select_base_pairs(
    weights: np.ndarray, centroids: np.ndarray, log_seconds: np.ndarray, is_mapped: np.ndarray
) -> np.ndarray:
    """Return, by pair, the most similar pair whose `weights` show that its curves are reliable."""
    min_weight = min(_MIN_BASE_WEIGHT, np.sort(weights)[-_MIN_BASE_PAIRS])
    candidates = np.flatnonzero(weights >= min_weight)
    ends = [centroids[zone] for zone in np.divmod(np.arange(N_PAIRS), N_ZONES)]
    features = np.column_stack([*ends, _LENGTH_PENALTY_MILES * log_seconds])
    base_pairs = np.full(N_PAIRS, REFERENCE_PAIR)
    base_pairs[is_mapped] = candidates[KDTree(features[candidates]).query(features[is_mapped])[1]]
    return base_pairs
