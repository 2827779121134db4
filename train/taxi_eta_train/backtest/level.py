"""Backtests the level forecast's rules alone. No model is trained, so every month is an origin."""

import datetime as dt
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import polars as pl

from taxi_eta.bundle.lineage import FIRST_DEV_DAY, PANDEMIC_START
from taxi_eta.domain.days import FIRST_DAY, to_date
from taxi_eta.rendering.text_table import format_table
from taxi_eta.system.errors import TaxiEtaError
from taxi_eta_train.baseline.fitting import Baseline, PretrainedPriors, fit_baseline
from taxi_eta_train.baseline.level_forecast import LEVEL_RULES, RuleName, forecast_level
from taxi_eta_train.baseline.season import YEAR_DAYS, fit_season
from taxi_eta_train.baseline.traffic_index import WEEK_DAYS
from taxi_eta_train.data.dataset import TripDataset
from taxi_eta_train.data.geography import Geography
from taxi_eta_train.data.sampling import build_training_window
from taxi_eta_train.recipe import TrainingConfig

_MONTH_DAYS = 28
_HORIZON_MONTHS = 14
_MIN_OBSERVED_DAYS_PER_MONTH = 24
_MIN_HISTORY_DAYS = 19 * _MONTH_DAYS


def run_level_backtest(dataset: TripDataset, geography: Geography, recipe: TrainingConfig) -> str:
    """Return a table of each rule's mean absolute error in a month's log pace, in percent."""
    window = build_training_window(dataset, FIRST_DEV_DAY - dt.timedelta(days=1), recipe.data)
    baseline = fit_baseline(
        window, geography, recipe.data, recipe.features, PretrainedPriors(), recipe.seed
    )
    candidates: dict[str, Sequence[RuleName]] = {name: [name] for name in LEVEL_RULES}
    candidates["the recipe"] = recipe.level.rules
    errors = pl.DataFrame(_iter_monthly_errors(baseline, candidates))
    if errors.is_empty():
        raise TaxiEtaError(f"--level needs over {_MIN_HISTORY_DAYS} days of trips")
    origin = pl.col("origin")
    label = pl.format("{} origins, {} to {}", origin.n_unique(), origin.min(), origin.max())
    eras = errors.group_by(origin < PANDEMIC_START, maintain_order=True).agg(
        pl.col(list(candidates)).abs().mean() * 100, label=label
    )
    rows = ([name, *(f"{error:.2f}" for error in eras[name])] for name in candidates)
    return format_table(["error of the level, %", *eras["label"]], rows)


def _iter_monthly_errors(
    baseline: Baseline, candidates: Mapping[str, Sequence[RuleName]]
) -> Iterator[dict[str, object]]:
    """Yield `origin` and each candidate's log error, for every origin and forecast month."""
    daily, main_fleet = baseline.daily, baseline.main_fleet
    is_observed = daily.trips[main_fleet] > 0
    for origin in range(is_observed.argmax() + _MIN_HISTORY_DAYS, baseline.last_row, _MONTH_DAYS):
        if (
            is_observed[origin - YEAR_DAYS : origin].mean()
            < _MIN_OBSERVED_DAYS_PER_MONTH / _MONTH_DAYS
        ):
            continue  # the year before has a gap
        history = daily.exclude_days(np.arange(origin, len(is_observed)))
        fit = fit_season(history, main_fleet, origin - 1, holidays=True)
        weekly_levels = fit.level[origin - 1 :: -WEEK_DAYS][::-1]
        for month in origin + np.arange(_HORIZON_MONTHS * _MONTH_DAYS).reshape(-1, _MONTH_DAYS):
            days = month[is_observed[month]]
            if len(days) >= _MIN_OBSERVED_DAYS_PER_MONTH:
                actual = daily.pace[main_fleet, days] - fit.season[days]
                yield {"origin": to_date(FIRST_DAY + origin)} | {
                    name: np.mean(forecast_level(weekly_levels, days - origin, rules) - actual)
                    for name, rules in candidates.items()
                }
