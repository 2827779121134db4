"""The forecast command's two outputs: the forecast table, and a rolling-origin backtest."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import polars as pl

from taxi_eta.domain.days import to_date
from taxi_eta.rendering.text_table import format_table
from taxi_eta.system.errors import TaxiEtaError
from taxi_eta_train.forecast.daily import CITY_ROW, MEASURES, DailySeries
from taxi_eta_train.forecast.model_selection import (
    MIN_HISTORY_DAYS,
    ForecastConfig,
    compute_size_groups,
    forecast_histories,
)
from taxi_eta_train.forecast.series import HORIZON_DAYS, compute_smape, slice_horizon

OUTPUT_COLUMNS = ("zone", "date", *MEASURES)

_ORIGIN_STRIDE_DAYS = 30

BacktestScores = dict[str, dict[int, float]]  # SMAPE by row label and origin


def forecast_daily_series(history: DailySeries, config: ForecastConfig) -> DailySeries:
    """Return the HORIZON_DAYS after `history`."""
    forecasts = forecast_histories([history], config)
    first_day = history.first_day + history.day_count
    return DailySeries(first_day, forecasts["trips"][0].chosen, forecasts["pace"][0].chosen)


def build_forecast_table(forecast: DailySeries) -> pl.DataFrame:
    """Return OUTPUT_COLUMNS, with a row per series and day. The city's zone is `all`."""
    zone, day_index = np.indices(forecast.trips.shape).reshape(2, -1)
    return pl.select(
        zone=pl.Series(zone).cast(pl.String).replace(str(CITY_ROW), "all"),
        date=pl.Series(forecast.first_day + day_index).cast(pl.Date),
        trips=pl.Series(forecast.trips.ravel().round(1), nan_to_null=True),
        pace=pl.Series(forecast.pace.ravel().round(4), nan_to_null=True),
    )


def list_latest_origins(daily: DailySeries, origin_count: int) -> list[int]:
    """Return day indices in ascending order. The last is HORIZON_DAYS before the end of `daily`."""
    origins = range(daily.day_count - HORIZON_DAYS, MIN_HISTORY_DAYS - 1, -_ORIGIN_STRIDE_DAYS)
    if origin_count > len(origins):
        raise TaxiEtaError(
            f"--evaluate is {origin_count}, but the trips span {daily.day_count} days, which "
            f"allows at most {len(origins)}: an origin needs {MIN_HISTORY_DAYS} days before it and "
            f"{HORIZON_DAYS} after it"
        )
    return sorted(origins[:origin_count])


def backtest_forecast(
    daily: DailySeries, origins: Sequence[int], config: ForecastConfig
) -> BacktestScores:
    """Score forecasts from the days before each origin, on the modelled zones and on the city."""
    histories = [daily.slice_days(0, origin) for origin in origins]
    zone_scores: BacktestScores = defaultdict(dict)
    city_scores: BacktestScores = defaultdict(dict)
    for measure, forecasts in forecast_histories(histories, config).items():
        for origin, history, forecast in zip(origins, histories, forecasts, strict=True):
            zone_rows = np.setdiff1d(np.flatnonzero(compute_size_groups(history.trips)), CITY_ROW)
            actual = slice_horizon(daily[measure], origin)
            for model, values in (forecast.candidates | {"chosen": forecast.chosen}).items():
                label = f"{measure}: {model}"
                zone_scores[label][origin] = compute_smape(values[zone_rows], actual[zone_rows])
                city_error = compute_smape(values[CITY_ROW], actual[CITY_ROW])
                city_scores[f"city {label}"][origin] = city_error
    return zone_scores | city_scores


def format_backtest_table(scores: BacktestScores, first_day: int) -> str:
    """`first_day` is the day number from which the origins in `scores` are counted."""
    origins = sorted(set().union(*scores.values()))
    dates = (str(to_date(first_day + origin)) for origin in origins)
    rows = (
        [label, *map(by_origin.get, origins), f"{np.mean([*by_origin.values()]):.2f}"]
        for label, by_origin in scores.items()
    )
    return format_table(["SMAPE % from", *dates, "mean"], rows)
