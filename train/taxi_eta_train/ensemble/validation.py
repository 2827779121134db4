"""The manifest's `validation` entry: scores on the days that the models did not train on."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from taxi_eta_train.baseline.decomposition import winsorize_residuals

_MIN_DAY_NOISE_STD = 0.015


def summarize_validation(
    predictions: Mapping[str, np.ndarray],
    seconds: np.ndarray,
    days: np.ndarray,
    coverage: float,
    learning_curves: Mapping[str, Sequence[float]],
) -> dict[str, Any]:
    """Return the entry. `predictions` has [trip] seconds for "blend" and for each member."""
    log_errors = np.log(predictions["blend"] / seconds)
    return {
        "rows": len(seconds),
        "mae": {n: round(float(np.abs(p - seconds).mean()), 2) for n, p in predictions.items()},
        "coverage": round(coverage, 4),
        "median_log_error": round(float(np.median(log_errors)), 4),
        "curves": {name: np.round(maes, 2).tolist() for name, maes in learning_curves.items()},
        "day_noise": round(_estimate_day_noise(log_errors, days), 4),
    }


def _estimate_day_noise(log_errors: np.ndarray, days: np.ndarray) -> float:
    """Return the std of a day's mean log error, net of its sampling variance."""
    errors = winsorize_residuals(log_errors)
    _, day_index, trip_counts = np.unique(days, return_inverse=True, return_counts=True)
    day_means = np.bincount(day_index, errors - errors.mean()) / trip_counts
    variance = np.average(day_means**2 - errors.var() / trip_counts, weights=trip_counts)
    return float(np.sqrt(max(variance, _MIN_DAY_NOISE_STD**2)))
