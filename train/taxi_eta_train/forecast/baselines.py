"""Median forecasts, which have no fitted parameters. Inputs are [series, day]."""

import numpy as np

from taxi_eta_train.forecast.series import HORIZON_DAYS, compute_nanmedian

_FIBONACCI_WINDOW_DAYS = (11, 18, 30, 48, 78, 126, 203, 329)
_WEEKDAY_WINDOW_WEEKS = 8


def compute_fibonacci_median(series: np.ndarray) -> np.ndarray:
    """Return [series]: the median of the medians of trailing windows of Fibonacci-like lengths."""
    window_medians = [compute_nanmedian(series[:, -days:]) for days in _FIBONACCI_WINDOW_DAYS]
    return compute_nanmedian(np.array(window_medians), axis=0)


def forecast_fibonacci_median(series: np.ndarray) -> np.ndarray:
    """Return [series, HORIZON_DAYS]: the Fibonacci median on every day."""
    return np.repeat(compute_fibonacci_median(series)[:, None], HORIZON_DAYS, axis=1)


def forecast_weekday_median(series: np.ndarray) -> np.ndarray:
    """Return [series, HORIZON_DAYS]: the median of the same weekday over the last eight weeks."""
    weeks = series[:, -7 * _WEEKDAY_WINDOW_WEEKS :].reshape(len(series), _WEEKDAY_WINDOW_WEEKS, 7)
    return compute_nanmedian(weeks, axis=1)[:, np.arange(HORIZON_DAYS) % 7]
