"""The components of the structural time series: a Gaussian process kernel and a prior for each."""

from typing import NamedTuple

import numpy as np

from taxi_eta.domain.days import to_calendar_rows
from taxi_eta_train.data.regressors import compute_rbf
from taxi_eta_train.forecast.daily import Measure
from taxi_eta_train.forecast.regressors import CalendarRegressors, build_calendar_regressors


class _PriorStd(NamedTuple):
    """Standard deviations in percent, of the part that all zones share and of a zone's own part."""

    shared_trips: float
    zone_trips: float
    shared_pace: float
    zone_pace: float


# Fitted to the green trips of 2021-2022; docs/forecast.md gives the method.
_PRIOR_STDS = {
    "trend": _PriorStd(27, 43, 6, 5),
    "level": _PriorStd(18, 21, 1.7, 1.6),
    "short_term": _PriorStd(2, 5, 1.6, 0.7),
    "week": _PriorStd(9.5, 5, 2.7, 0.7),
    "week_drift": _PriorStd(2.8, 5, 0.5, 0.8),
    "weekend_short_term": _PriorStd(3.4, 7.5, 2, 2),
    "season": _PriorStd(1, 2, 3.7, 0.7),
    "summer": _PriorStd(10, 4, 2, 1.7),
    "days_off": _PriorStd(7, 9, 5, 1.7),
    "each_holiday": _PriorStd(5, 10, 3.7, 1.7),
    "christmas": _PriorStd(4, 4.5, 1.6, 0.1),
    "this_december": _PriorStd(8, 7.5, 0, 1.5),
    "this_christmas_week": _PriorStd(25, 19, 1.5, 2),
    "daily_noise": _PriorStd(4, 3.4, 1.9, 0.8),
}

_DAYS_PER_YEAR = 365.25

# The kernels' length scales.
_TREND_DAYS = 500
_SLOW_LEVEL_DAYS, _FAST_LEVEL_DAYS = 400, 60
_SHORT_TERM_DAYS = 5
_WEEK_DRIFT_DAYS = 300
_WEEKEND_SHORT_TERM_DAYS = 20
_CHRISTMAS_WEEK_DAYS = 30
_SEASON_DAYS = (60, 15)  # coarse and fine

_FAST_LEVEL_SHARE = 0.2  # of the level's variance
# The variance of the whole weekend's effect, and of its drift, relative to a single weekday's.
_WEEKEND_VARIANCE_RATIO, _WEEKEND_DRIFT_VARIANCE_RATIO = 20, 8


def build_kernels(first_day: int, day_count: int) -> dict[str, np.ndarray]:
    """Return each component's [day, day] covariance matrix, for a prior variance of 1."""
    days = np.arange(day_count)
    lag_matrix = np.abs(days[:, None] - days)
    rows = to_calendar_rows(first_day + days)
    linear = CalendarRegressors(
        *(matrix[rows] @ matrix[rows].T for matrix in build_calendar_regressors())
    )

    def build_exponential_kernel(length_scale_days: float) -> np.ndarray:
        return np.exp(-days / length_scale_days)[lag_matrix]

    slow_level = build_exponential_kernel(_SLOW_LEVEL_DAYS)
    fast_level = build_exponential_kernel(_FAST_LEVEL_DAYS)
    short_term = build_exponential_kernel(_SHORT_TERM_DAYS)
    drifting_week = linear.weekdays + _WEEKEND_DRIFT_VARIANCE_RATIO * linear.weekend
    # The periodic kernel is an RBF of the chord between two dates on a circle of one year.
    chord_days = _DAYS_PER_YEAR / np.pi * np.sin(np.pi * days / _DAYS_PER_YEAR)
    season_by_lag = np.mean([compute_rbf(chord_days, scale) for scale in _SEASON_DAYS], axis=0)
    return {
        "trend": compute_rbf(days, _TREND_DAYS)[lag_matrix],
        "level": (1 - _FAST_LEVEL_SHARE) * slow_level + _FAST_LEVEL_SHARE * fast_level,
        "short_term": short_term,
        "week": linear.weekdays + _WEEKEND_VARIANCE_RATIO * linear.weekend,
        "week_drift": drifting_week * build_exponential_kernel(_WEEK_DRIFT_DAYS),
        "weekend_short_term": linear.weekend * build_exponential_kernel(_WEEKEND_SHORT_TERM_DAYS),
        "season": season_by_lag[lag_matrix],
        "summer": linear.summer,
        "days_off": linear.days_off,
        "each_holiday": linear.each_holiday,
        "christmas": linear.christmas,
        # These absorb what is specific to one year's Christmas, and keep it out of January.
        "this_december": linear.late_december * short_term,
        "this_christmas_week": (
            linear.christmas_week * build_exponential_kernel(_CHRISTMAS_WEEK_DAYS)
        ),
        "daily_noise": np.eye(day_count),
    }


def get_prior_variances(measure: Measure, *, shared: bool) -> dict[str, float]:
    """Return each component's variance in natural logs, for the `shared` part or a zone's own."""
    field = f"{'shared' if shared else 'zone'}_{measure}"
    return {name: (getattr(stds, field) / 100) ** 2 for name, stds in _PRIOR_STDS.items()}
