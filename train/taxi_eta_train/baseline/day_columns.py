"""Features computed from daily residuals: holiday effects by route type, and recent pace."""

import numpy as np

from taxi_eta_train.baseline.decomposition import compute_weighted_mean
from taxi_eta_train.baseline.local_levels import QUARTER_DAYS
from taxi_eta_train.data.calendar import HOLIDAYS, get_calendar

RECENT_PACE_WINDOWS = {f"recent_pace_{days}": days for days in (7, 14, 28)}

_HOLIDAY_PSEUDOCOUNT = 100
_RECENT_PACE_PSEUDOCOUNT = 200


def estimate_holiday_effects(totals: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return each holiday's shrunk mean residual by route type, on every date of that holiday.

    `totals` are weighted sums of residuals. All arrays have shape [calendar row, route type].
    """
    holiday_id = get_calendar()["holiday"].to_numpy()
    indicators = np.eye(len(HOLIDAYS) + 1)[holiday_id].T  # [holiday id, calendar row]
    effects = indicators @ totals / (indicators @ weights + _HOLIDAY_PSEUDOCOUNT)
    effects[0] = 0  # ordinary days
    return effects[holiday_id]


def center_on_past_days(pace: np.ndarray, trips: np.ndarray) -> np.ndarray:
    """Return `pace` minus its trip-weighted mean over the preceding quarter; all [calendar row].

    The fitted level would be a better center, but it is smoothed with later days, which are unknown
    at prediction time. A day with no trips in the preceding quarter gets 0.
    """
    past_totals = _sum_trailing_window(pace * trips, QUARTER_DAYS)[:-1]
    past_trips = _sum_trailing_window(trips, QUARTER_DAYS)[:-1]
    return np.where(past_trips > 0, pace - compute_weighted_mean(past_totals, past_trips), 0)


def compute_recent_pace(
    residuals: np.ndarray, trips: np.ndarray, *, restore_empty_days: bool
) -> dict[str, np.ndarray]:
    """Return, per window in RECENT_PACE_WINDOWS, the shrunk mean residual of the preceding days.

    All arrays have shape [calendar row]. The values are constant after the last day with `trips`.
    Without `restore_empty_days`, a window counts only days with trips, and so reaches further back.
    """
    observed_rows = np.flatnonzero(trips)
    rows = np.arange(observed_rows[-1] + 1) if restore_empty_days else observed_rows
    window_ends = np.searchsorted(rows, np.arange(len(trips)))
    columns = {}
    for name, length in RECENT_PACE_WINDOWS.items():
        totals = _sum_trailing_window((residuals * trips)[rows], length)
        counts = _sum_trailing_window(trips[rows], length)
        columns[name] = (totals / (counts + _RECENT_PACE_PSEUDOCOUNT))[window_ends]
    return columns


def _sum_trailing_window(values: np.ndarray, length: int) -> np.ndarray:
    """Return, for each index from 0 to `len(values)`, the sum of the `length` values before it."""
    cumulative = np.r_[0, np.cumsum(values)]
    return cumulative - cumulative[np.maximum(np.arange(len(cumulative)) - length, 0)]
