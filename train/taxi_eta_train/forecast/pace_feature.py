"""The forecast of the city's pace as a per-day feature, which is stored in the bundle."""

import numpy as np

from taxi_eta.domain.days import FIRST_DAY, N_DAYS
from taxi_eta_train.data.dataset import TripDataset
from taxi_eta_train.forecast.daily import CITY_ROW, build_daily_series
from taxi_eta_train.forecast.model_selection import MIN_HISTORY_DAYS
from taxi_eta_train.forecast.series import HORIZON_DAYS, compute_nanmedian
from taxi_eta_train.forecast.structural_gp import forecast_structural_gp

_MAX_HISTORY_WEEKS = 52
_DECAY_DAYS = 14


def compute_pace_forecast(dataset: TripDataset) -> np.ndarray:
    """Return [calendar row]: the log ratio of the forecast pace to that weekday's median pace.

    Origins are HORIZON_DAYS apart, the last is the end of `dataset`, and each uses the year before
    it. Past the last horizon the value decays linearly to 0.
    """
    city = build_daily_series(dataset).select_rows(np.array([CITY_ROW]))
    first_row = city.first_day - FIRST_DAY
    log_ratios = np.zeros(N_DAYS + HORIZON_DAYS)
    for origin in range(city.day_count, 0, -HORIZON_DAYS):
        week_count = min(origin // 7, _MAX_HISTORY_WEEKS)
        history = city.slice_days(origin - 7 * week_count, origin)
        is_known = ~np.isnan(history.pace[CITY_ROW])
        has_recent_days = is_known[-HORIZON_DAYS // 2 :].any()
        if is_known.sum() < MIN_HISTORY_DAYS or not has_recent_days:
            continue
        forecast = forecast_structural_gp(history, "pace")[CITY_ROW]
        weekday_medians = compute_nanmedian(history.pace[CITY_ROW].reshape(-1, 7), axis=0)
        log_ratio = np.log(forecast / np.resize(weekday_medians, HORIZON_DAYS))
        log_ratios[first_row + origin :][:HORIZON_DAYS] = np.nan_to_num(log_ratio)
    forecast_rows, later_rows = np.split(log_ratios, [first_row + city.day_count + HORIZON_DAYS])
    decay = np.maximum(1 - np.arange(len(later_rows)) / _DECAY_DAYS, 0)
    later_rows[:] = forecast_rows[-7:].mean() * decay
    return log_ratios[:N_DAYS]
