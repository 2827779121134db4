"""Extends the traffic index past the last training day: forecast levels and wider intervals."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
from pydantic import Field

from taxi_eta.bundle.layout import LEVELS
from taxi_eta.model.traffic import TrafficIndex
from taxi_eta_train.baseline.season import YEAR_DAYS
from taxi_eta_train.baseline.traffic_index import WEEK_DAYS
from taxi_eta_train.runtime.settings import ConfigSection

RuleName = Literal[
    "last_level", "fading_slope", "fading_change", "year_mean", "year_mean_and_change"
]

_WEEKS_PER_YEAR = YEAR_DAYS // WEEK_DAYS
_HORIZON_YEARS = 5  # after which the index is constant
# Time constants of exponential damping.
_SLOPE_DAMPING_YEARS = 0.5
_CHANGE_DAMPING_YEARS = 1
_REVERSION_YEARS = 1 / 6
_CONTINUED_CHANGE_FRACTION = 0.5
# The interval scale grows with the square root of the horizon, like a random walk's error. Its
# growth at one year is the minimum, plus this multiple of the levels' year-over-year change.
_MIN_INTERVAL_GROWTH = 0.01
_INTERVAL_GROWTH_PER_CHANGE = 0.7


class LevelConfig(ConfigSection):
    rules: tuple[RuleName, ...] = Field(default=("last_level",), min_length=1)  # averaged


def _forecast_last_level(history: np.ndarray, years_ahead: np.ndarray) -> np.ndarray:
    return history[-1] + np.zeros_like(years_ahead)


def _forecast_damped_slope(history: np.ndarray, years_ahead: np.ndarray) -> np.ndarray:
    slope = history[-1] - history[-_WEEKS_PER_YEAR - 1 :][0]
    return history[-1] + slope * _damp_horizon(years_ahead, _SLOPE_DAMPING_YEARS)


def _forecast_damped_change(history: np.ndarray, years_ahead: np.ndarray) -> np.ndarray:
    change = _compute_yearly_change(history)
    return history[-1] + change * _damp_horizon(years_ahead, _CHANGE_DAMPING_YEARS)


def _forecast_year_mean(history: np.ndarray, years_ahead: np.ndarray) -> np.ndarray:
    return _revert_to_level(history, years_ahead, _compute_last_year_mean(history))


def _forecast_year_mean_and_change(history: np.ndarray, years_ahead: np.ndarray) -> np.ndarray:
    change = _CONTINUED_CHANGE_FRACTION * _compute_yearly_change(history)
    return _revert_to_level(history, years_ahead, _compute_last_year_mean(history) + change)


def _compute_last_year_mean(history: np.ndarray) -> np.ndarray:
    return history[-_WEEKS_PER_YEAR:].mean(axis=0)


def _compute_yearly_change(history: np.ndarray) -> np.ndarray:
    """Return the last year's mean minus the previous year's."""
    previous_year = history[-2 * _WEEKS_PER_YEAR :][:_WEEKS_PER_YEAR]
    return _compute_last_year_mean(history) - previous_year.mean(axis=0)


def _damp_horizon(years_ahead: np.ndarray, damping_years: float) -> np.ndarray:
    """Return the years of trend to apply: `years_ahead` at first, converging to `damping_years`."""
    return -damping_years * np.expm1(-years_ahead / damping_years)


def _revert_to_level(history: np.ndarray, years_ahead: np.ndarray, level: np.ndarray) -> np.ndarray:
    """Return a path that starts at the last level and converges to `level`."""
    return level + (history[-1] - level) * np.exp(-years_ahead / _REVERSION_YEARS)


# Each maps (weekly log levels, years ahead) to log levels, and converges to a finite limit.
LEVEL_RULES: dict[RuleName, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "last_level": _forecast_last_level,
    "fading_slope": _forecast_damped_slope,
    "fading_change": _forecast_damped_change,
    "year_mean": _forecast_year_mean,
    "year_mean_and_change": _forecast_year_mean_and_change,
}


def forecast_level(
    history: np.ndarray, days_ahead: np.ndarray, rules: Sequence[RuleName]
) -> np.ndarray:
    """Return the mean forecast of `rules`, [day ahead, ...], from log levels, [week, ...]."""
    years_ahead = days_ahead.reshape(-1, *[1] * (history.ndim - 1)) / YEAR_DAYS
    return np.mean([LEVEL_RULES[name](history, years_ahead) for name in rules], axis=0)


def append_level_forecast(traffic: TrafficIndex, config: LevelConfig) -> TrafficIndex:
    """Return `traffic` with weekly forecast rows. Each area and week segment is its own series."""
    history = traffic.levels["log_level"]
    mean_change = np.abs(_compute_yearly_change(history)).mean()
    interval_growth = _MIN_INTERVAL_GROWTH + _INTERVAL_GROWTH_PER_CHANGE * mean_change
    week_starts = np.arange(0, _HORIZON_YEARS * YEAR_DAYS, WEEK_DAYS)
    days_ahead = week_starts + WEEK_DAYS / 2
    forecast = np.zeros(len(week_starts), LEVELS)
    forecast["first_day"] = traffic.levels["first_day"][-1] + WEEK_DAYS + week_starts
    forecast["log_level"] = forecast_level(history, days_ahead, config.rules)
    forecast["widening"] = 1 + interval_growth * np.sqrt(days_ahead / YEAR_DAYS)
    return replace(traffic, levels=np.concatenate([traffic.levels, forecast]))
