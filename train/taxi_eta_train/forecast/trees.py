"""LightGBM on the residuals of the structural GP, from trailing means and the calendar."""

import lightgbm as lgb
import numpy as np
import polars as pl

from taxi_eta.domain.days import to_calendar_rows
from taxi_eta_train.data.calendar import DAY_TYPES, get_calendar
from taxi_eta_train.forecast.daily import DailySeries, Measure
from taxi_eta_train.forecast.series import (
    HORIZON_DAYS,
    compute_nanmedian,
    from_log_scale,
    slice_horizon,
    to_log_scale,
)
from taxi_eta_train.forecast.structural_gp import hindcast_structural_gp

_TRAILING_MEAN_DAYS = (7, 14, 28, 56, 112)
_CALENDAR_COLUMNS = ("weekday", "day_type", "days_since_holiday", "days_until_holiday")
_FIRST_ORIGIN = 28  # the residuals of a shorter history are not representative
_MIN_ORIGIN_STRIDE = 3
_MAX_TRAINING_ROWS = 100_000
_MIN_SERIES_TO_CENTER = 3
_BOOSTING_ROUNDS = 60
_PARAMETERS = {
    "objective": "l1",
    "learning_rate": 0.03,
    "num_leaves": 15,
    "min_data_in_leaf": 200,
    "feature_fraction": 0.6,
    "deterministic": True,
    "force_row_wise": True,
    "num_threads": 1,  # more gain little on so few rows, and busy-wait under load
    "verbosity": -1,
}


def fit_residual_booster(history: DailySeries, measure: Measure, seed: int) -> lgb.Booster | None:
    """Fit the GP's log residuals at origins inside `history`. Return None if none is known."""
    series_count = len(history.trips)
    total_rows = history.day_count * series_count * HORIZON_DAYS
    stride = max(total_rows // _MAX_TRAINING_ROWS, _MIN_ORIGIN_STRIDE)
    if stride % 7 == 0:
        stride += 1  # so that the origins fall on every weekday
    origins = range(_FIRST_ORIGIN, history.day_count, stride)

    # Each is [origin, series, HORIZON_DAYS].
    log_hindcasts = to_log_scale(hindcast_structural_gp(history, measure, origins))
    log_values = to_log_scale(history[measure])
    residuals = np.stack([slice_horizon(log_values, origin) for origin in origins]) - log_hindcasts
    if series_count >= _MIN_SERIES_TO_CENTER:  # a shock to all series on one day is unpredictable
        residuals -= compute_nanmedian(residuals, axis=1)[:, None]
    is_known = ~np.isnan(residuals)
    if not is_known.any():
        return None

    features = np.stack(
        [
            _build_features(history.slice_days(0, origin), measure, log_hindcast)
            for origin, log_hindcast in zip(origins, log_hindcasts, strict=True)
        ]
    )
    dataset = lgb.Dataset(features[is_known], residuals[is_known])
    return lgb.train(_PARAMETERS | {"seed": seed}, dataset, _BOOSTING_ROUNDS)


def correct_forecast(
    booster: lgb.Booster, history: DailySeries, measure: Measure, gp_forecast: np.ndarray
) -> np.ndarray:
    """Return `gp_forecast`, [series, HORIZON_DAYS] after `history`, plus its predicted residual."""
    log_forecast = to_log_scale(gp_forecast)
    features = _build_features(history, measure, log_forecast)
    residuals = booster.predict(features.reshape(-1, features.shape[-1]), num_threads=1)
    return from_log_scale(log_forecast + np.reshape(residuals, log_forecast.shape))


def _build_features(history: DailySeries, measure: Measure, log_forecast: np.ndarray) -> np.ndarray:
    """Return [series, HORIZON_DAYS, feature] for the days after `history`."""
    recent = history.slice_days(history.day_count - max(_TRAILING_MEAN_DAYS), history.day_count)
    day_types = _slice_calendar(recent.first_day, recent.day_count)["day_type"].to_numpy()
    is_ordinary_day = day_types < DAY_TYPES.index("holiday")
    ordinary_logs = np.where(is_ordinary_day, to_log_scale(recent[measure]), np.nan)
    forecast_level = log_forecast.mean(axis=1, keepdims=True)
    trailing_means = [_compute_nanmean(ordinary_logs[:, -days:]) for days in _TRAILING_MEAN_DAYS]
    calendar = _slice_calendar(history.first_day + history.day_count, HORIZON_DAYS)
    columns = [
        *(mean - forecast_level for mean in trailing_means),
        log_forecast - forecast_level,
        *(calendar[name].to_numpy() for name in _CALENDAR_COLUMNS),
        np.arange(HORIZON_DAYS),
    ]
    return np.stack(np.broadcast_arrays(*columns), axis=-1, dtype=np.float32)


def _slice_calendar(first_day: int, day_count: int) -> pl.DataFrame:
    return get_calendar()[to_calendar_rows(first_day + np.arange(day_count))]


def _compute_nanmean(values: np.ndarray) -> np.ndarray:
    """Return [series, 1], without NumPy's warning for a series that is all NaN."""
    return np.ma.masked_invalid(values).mean(axis=1, keepdims=True).filled(np.nan)
