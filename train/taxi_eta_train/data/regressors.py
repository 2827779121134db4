"""Design matrices of calendar regressors. Each has shape [calendar row, term]."""

from collections.abc import Iterable

import numpy as np

from taxi_eta_train.data.calendar import get_calendar, get_holiday_id

_RBF_CUTOFF_WIDTHS = 3  # beyond which a basis function is zero


def get_calendar_columns(*names: str) -> np.ndarray:
    return get_calendar().select(names).to_numpy().astype(np.float32)


def build_weekday_indicators() -> np.ndarray:
    return (get_calendar_columns("weekday") == np.arange(7)).astype(np.float32)


def build_holiday_indicators(*holidays: str) -> np.ndarray:
    """Return one indicator for each name in `holidays`."""
    return get_calendar_columns("holiday") == [get_holiday_id(name) for name in holidays]


def build_lags(terms: np.ndarray, days: Iterable[int]) -> np.ndarray:
    """Return `terms` delayed by each number of `days`; a negative number is a lead."""
    return np.hstack([np.roll(terms, shift, axis=0) for shift in days])


def build_rbf_basis(name: str, centers: Iterable[int], width: float) -> np.ndarray:
    """Return Gaussian basis functions over the calendar column `name`, which counts days."""
    distance = get_calendar_columns(name) - np.array([*centers], np.float32)
    return compute_rbf(distance, width) * (np.abs(distance) < _RBF_CUTOFF_WIDTHS * width)


def compute_rbf(distance: np.ndarray, width: float) -> np.ndarray:
    """Return the Gaussian kernel of `distance`, whose standard deviation is `width`."""
    return np.exp(-0.5 * (distance / width) ** 2)


def build_interactions(terms: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return the product of each column of `terms` with each column of `others`."""
    return (terms[:, :, None] * others[:, None]).reshape(len(terms), -1)
