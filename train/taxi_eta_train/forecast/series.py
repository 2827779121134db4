"""Operations on daily series that all the models share. NaN marks an unknown day."""

import warnings

import numpy as np

HORIZON_DAYS = 64


def compute_nanmedian(values: np.ndarray, axis: int = -1) -> np.ndarray:
    """Return `np.nanmedian`, without its warning for a slice that is all NaN."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return np.nanmedian(values, axis=axis)


def to_log_scale(values: np.ndarray) -> np.ndarray:
    return np.log10(values + 1)


def from_log_scale(log_values: np.ndarray) -> np.ndarray:
    return np.maximum(10**log_values - 1, 0)


def slice_horizon(series: np.ndarray, origin: int) -> np.ndarray:
    """Return [series, HORIZON_DAYS] from day index `origin`, padded with NaN past the last day."""
    window = series[:, origin : origin + HORIZON_DAYS]
    return np.pad(window, ((0, 0), (0, HORIZON_DAYS - window.shape[1])), constant_values=np.nan)


def compute_smape(forecast: np.ndarray, actual: np.ndarray) -> float:
    """Return the symmetric mean absolute percentage error, from 0 to 200, over the known days.

    A forecast of zero for an actual zero has no error.
    """
    errors = 200 * np.abs(forecast - actual) / np.maximum(forecast + actual, 1e-9)
    known_errors = errors[~np.isnan(errors)]
    return float(known_errors.mean()) if len(known_errors) else np.nan
