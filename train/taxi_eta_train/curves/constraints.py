"""Enforces approximate symmetry and the triangle inequality on night-time predictions.

At night, no pair may take far longer than its reverse, or than a path through a third zone. The
few pairs that do have few trips. Their levels in the traffic index are adjusted until none does.
"""

import datetime as dt
from collections.abc import Iterator

import numpy as np

from taxi_eta.bundle.format import Bundle
from taxi_eta.domain.days import MINUTES_PER_DAY, TRAFFIC_DAY_START, to_date, to_day_number
from taxi_eta.domain.fleets import FLEETS
from taxi_eta.domain.requests import RequestBatch
from taxi_eta.domain.zones import N_PAIRS, N_ZONES
from taxi_eta.model.predictor import Predictor
from taxi_eta_train.data.geography import ROUTE_TYPES, Geography
from taxi_eta_train.data.plausibility import find_shortest_two_leg_paths
from taxi_eta_train.runtime.progress import track_progress
from taxi_eta_train.runtime.workers import count_worker_threads

# The documented limits are 1.75 and 1.4. The margin covers the nights that are not sampled.
_MAX_REVERSE_RATIO = 1.6
_MAX_TWO_LEG_RATIO = 1.3

_NIGHT_HOURS = np.array([20, 21, 22, 23, 24.5])  # since the traffic day began: 00:00 to 04:30
_NIGHT_COUNT, _DAYS_BETWEEN_NIGHTS = 7, 53  # covers every weekday and the whole year
_MAX_ITERATIONS = 12
_OVERSHOOT = 0.01  # in log seconds; makes the iteration converge
_PSEUDOCOUNT = 5  # trips


def enforce_route_constraints(bundle: Bundle, geography: Geography, last_day: int) -> np.ndarray:
    """Return the [pair] log levels with which `bundle` meets the limits after `last_day`."""
    is_mapped = (geography.route_types != ROUTE_TYPES.index("unknown_zone")).reshape(N_ZONES, -1)
    nights = [np.where(is_mapped, seconds, np.inf) for seconds in _predict_nights(bundle, last_day)]
    relative_variance = 1 / (bundle.load_array("routes")["trips"][1:, 1:] + _PSEUDOCOUNT)
    log_levels = np.zeros((N_ZONES, N_ZONES), np.float32)
    for _ in track_progress(range(_MAX_ITERATIONS), "route constraints"):
        previous = log_levels.copy()
        for seconds in nights:
            log_levels += _compute_corrections(seconds * np.exp(log_levels), relative_variance)
        if np.abs(log_levels - previous).max() < 2 * _OVERSHOOT:
            break
    return log_levels.ravel()


def _predict_nights(bundle: Bundle, last_day: int) -> Iterator[np.ndarray]:
    """Yield [pickup, dropoff] seconds, for each fleet at several hours of several nights."""
    predictor = Predictor(bundle)
    pair = np.arange(N_PAIRS).repeat(len(_NIGHT_HOURS))
    minute = np.tile(60 * _NIGHT_HOURS, N_PAIRS).astype(int) + TRAFFIC_DAY_START
    days = last_day + 1 + _DAYS_BETWEEN_NIGHTS * np.arange(_NIGHT_COUNT)
    christmas_eve = to_day_number(dt.date(to_date(last_day).year + 1, 12, 24))  # the quietest night
    for day in (*days, christmas_eve):
        time = day * MINUTES_PER_DAY + minute
        for fleet in range(len(FLEETS)):
            requests = RequestBatch(pair, time, np.full_like(pair, fleet), np.ones_like(pair))
            seconds = predictor.predict_batch(requests, ("prediction",), count_worker_threads())[0]
            yield from seconds.astype(np.float32).reshape(N_ZONES, N_ZONES, -1).transpose(2, 0, 1)


def _compute_corrections(seconds: np.ndarray, relative_variance: np.ndarray) -> np.ndarray:
    """Return [pickup, dropoff] changes of log level that remove the violations in `seconds`.

    The direct pair and the legs that it is compared with share the excess by their variance.
    """
    decrease, increase = np.zeros((2, *seconds.shape), np.float32)
    two_leg_seconds, middle_zones = find_shortest_two_leg_paths(seconds)
    for max_ratio, other in (
        (_MAX_REVERSE_RATIO, seconds.T),
        (_MAX_TWO_LEG_RATIO, two_leg_seconds),
    ):
        start, end = np.nonzero(seconds > max_ratio * other)
        excess = np.log(seconds[start, end] / (max_ratio * other[start, end])) + _OVERSHOOT
        middle = middle_zones[start, end]
        legs = [(start, middle), (middle, end)] if other is two_leg_seconds else [(end, start)]
        # A Gauss-Newton step, in which a leg's gradient is its share of the other path's time.
        gradients = [seconds[leg] / other[start, end] for leg in legs]
        leg_steps = [relative_variance[leg] * g for leg, g in zip(legs, gradients, strict=True)]
        direct_step = relative_variance[start, end]
        step_size = excess / (direct_step + np.sum(np.multiply(leg_steps, gradients), axis=0))
        np.maximum.at(decrease, (start, end), step_size * direct_step)
        for leg, leg_step in zip(legs, leg_steps, strict=True):
            np.maximum.at(increase, leg, np.minimum(step_size * leg_step, 2 * excess))
    return increase - decrease
