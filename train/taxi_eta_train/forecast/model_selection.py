"""Runs the candidate models, and in a contest selects the best for each size group of series.

A contest holds out the last HORIZON_DAYS. Models receive the history without those days, so no
validation forecast can depend on them.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from taxi_eta.system.errors import TaxiEtaError
from taxi_eta_train.forecast.baselines import (
    compute_fibonacci_median,
    forecast_fibonacci_median,
    forecast_weekday_median,
)
from taxi_eta_train.forecast.daily import CITY_ROW, MEASURES, DailySeries, Measure
from taxi_eta_train.forecast.series import HORIZON_DAYS, compute_smape, to_log_scale
from taxi_eta_train.forecast.structural_gp import forecast_structural_gp
from taxi_eta_train.runtime.workers import run_in_subprocesses

# A network's input, two weeks of training origins, and the validation window.
MIN_HISTORY_DAYS = HORIZON_DAYS + 14 + HORIZON_DAYS

_DEFAULT_HISTORY_DAYS = 3 * 365 + 1
_SIZE_GROUP_EDGES = (1, 2, 4)  # in log10(trips per day + 1)

ForecastsByModel = dict[str, np.ndarray]  # each is [series, HORIZON_DAYS]


class ForecastConfig(NamedTuple):
    history_days: int | None = None  # the most to fit on
    contest: bool = False  # whether to run model selection, or use the structural GP alone
    seed: int = 0


class Forecast(NamedTuple):
    chosen: np.ndarray  # [series, HORIZON_DAYS]
    candidates: ForecastsByModel
    validation_candidates: ForecastsByModel  # for the held-out days; empty without a contest


class _Problem(NamedTuple):
    """One measure to forecast from one origin, and the candidates' forecasts so far."""

    measure: Measure
    history: DailySeries  # the city, and the zones that are large enough to model
    size_groups: np.ndarray  # [series of `history`]
    rows: np.ndarray  # [series of `history`]: indices into all the series
    fallback: np.ndarray  # [all series, HORIZON_DAYS]: the Fibonacci median
    candidates: ForecastsByModel  # for the series of `history`


class _Contest(NamedTuple):
    validation: _Problem  # also the training data
    final: _Problem


class _ContestForecasts(NamedTuple):
    validation: ForecastsByModel
    final: ForecastsByModel


def compute_size_groups(trips: np.ndarray) -> np.ndarray:
    """Return [series]: 0 for under nine trips a day, else 1 to 3. `trips` is [series, day]."""
    typical_trips = np.nan_to_num(compute_fibonacci_median(trips))
    return np.digitize(to_log_scale(typical_trips), _SIZE_GROUP_EDGES)


def forecast_histories(
    histories: Sequence[DailySeries], config: ForecastConfig
) -> dict[Measure, list[Forecast]]:
    """Return, for each measure, the forecast for the days after each of `histories`."""
    histories = [_limit_history(history, config) for history in histories]
    if config.contest:
        return _run_contests(histories, config.seed)
    return {
        measure: [_forecast_without_contest(history, measure) for history in histories]
        for measure in MEASURES
    }


def select_best_by_group(
    validation_forecasts: ForecastsByModel,
    final_forecasts: ForecastsByModel,
    size_groups: np.ndarray,
    actual: np.ndarray,
) -> np.ndarray:
    """Return, for each group's series, the final forecast of the model with the lowest SMAPE.

    `actual` is the validation window, [series, HORIZON_DAYS].
    """
    selected = np.empty(actual.shape)
    for group in np.unique(size_groups):
        in_group = size_groups == group
        errors = {
            name: compute_smape(forecast[in_group], actual[in_group])
            for name, forecast in validation_forecasts.items()
        }
        best_name = min(errors, key=lambda name: np.nan_to_num(errors[name], nan=np.inf))
        selected[in_group] = final_forecasts[best_name][in_group]
    return selected


def _limit_history(history: DailySeries, config: ForecastConfig) -> DailySeries:
    max_days = config.history_days or _DEFAULT_HISTORY_DAYS
    history = history.slice_days(history.day_count - max_days, history.day_count)
    if history.day_count < MIN_HISTORY_DAYS:
        raise TaxiEtaError(
            f"the trips span {history.day_count} days, and a forecast needs at least "
            f"{MIN_HISTORY_DAYS}"
        )
    return history


def _build_problem(all_series: DailySeries, measure: Measure) -> _Problem:
    """Select the series to model, and run the candidates that need neither torch nor LightGBM."""
    size_groups = compute_size_groups(all_series.trips)
    size_groups[CITY_ROW] = max(size_groups[CITY_ROW], 1)  # the city is always modelled
    rows = np.flatnonzero(size_groups)
    history = all_series.select_rows(rows)
    candidates = {
        "fibonacci": forecast_fibonacci_median(history[measure]),
        "weekday": forecast_weekday_median(history[measure]),
        "profile": forecast_structural_gp(history, measure),
    }
    fallback = forecast_fibonacci_median(all_series[measure])
    return _Problem(measure, history, size_groups[rows], rows, fallback, candidates)


def _expand_candidates(problem: _Problem) -> ForecastsByModel:
    """Return the candidates for all the series, with the fallback where a model has no forecast."""
    expanded = {}
    for name, forecast in problem.candidates.items():
        expanded[name] = problem.fallback.copy()
        is_missing = np.isnan(forecast)
        expanded[name][problem.rows] = np.where(
            is_missing, problem.fallback[problem.rows], forecast
        )
    return expanded


def _forecast_without_contest(history: DailySeries, measure: Measure) -> Forecast:
    candidates = _expand_candidates(_build_problem(history, measure))
    return Forecast(candidates["profile"], candidates, validation_candidates={})


def _run_contests(histories: Sequence[DailySeries], seed: int) -> dict[Measure, list[Forecast]]:
    contests = {
        measure: [_build_contest(history, measure) for history in histories] for measure in MEASURES
    }
    all_contests = list(chain.from_iterable(contests.values()))
    # torch and LightGBM crash in one process on macOS, so each runs in a subprocess of its own.
    jobs = [
        partial(_run_on_contests, run_model, all_contests, seed)
        for run_model in (_run_networks, _run_trees)
    ]
    for job_results in run_in_subprocesses(jobs):
        for contest, forecasts in zip(all_contests, job_results, strict=True):
            contest.validation.candidates.update(forecasts.validation)
            contest.final.candidates.update(forecasts.final)
    return {measure: list(map(_decide_contest, contests[measure])) for measure in MEASURES}


def _build_contest(history: DailySeries, measure: Measure) -> _Contest:
    training_days = history.slice_days(0, history.day_count - HORIZON_DAYS)
    return _Contest(_build_problem(training_days, measure), _build_problem(history, measure))


def _run_on_contests(
    run_model: Callable[[_Contest, int], _ContestForecasts], contests: list[_Contest], seed: int
) -> list[_ContestForecasts]:
    return [run_model(contest, seed) for contest in contests]


def _run_trees(contest: _Contest, seed: int) -> _ContestForecasts:
    from taxi_eta_train.forecast.trees import correct_forecast, fit_residual_booster

    training, forecasts = contest.validation, _ContestForecasts({}, {})
    if booster := fit_residual_booster(training.history, training.measure, seed):
        for problem, by_model in zip(contest, forecasts, strict=True):
            by_model["lightgbm"] = correct_forecast(
                booster, problem.history, problem.measure, problem.candidates["profile"]
            )
    return forecasts


def _run_networks(contest: _Contest, seed: int) -> _ContestForecasts:
    """Fit one bag of networks per size group. Each bag forecasts the series of every group."""
    from taxi_eta_train.forecast.network import fit_networks, forecast_with_networks

    training, forecasts = contest.validation, _ContestForecasts({}, {})
    for group in np.unique(training.size_groups):
        group_series = training.history[training.measure][training.size_groups == group]
        if networks := fit_networks(group_series, seed):
            for problem, by_model in zip(contest, forecasts, strict=True):
                series = problem.history[problem.measure]
                by_model[f"network {group}"] = forecast_with_networks(networks, series)
    return forecasts


def _decide_contest(contest: _Contest) -> Forecast:
    final = contest.final
    validation_candidates = _expand_candidates(contest.validation)
    candidates = _expand_candidates(final)
    selected = select_best_by_group(
        {name: forecast[final.rows] for name, forecast in validation_candidates.items()},
        {name: forecast[final.rows] for name, forecast in candidates.items()},
        final.size_groups,
        actual=final.history[final.measure][:, -HORIZON_DAYS:],
    )
    # Selection on one window is noisy, so the selected model is averaged with the structural GP.
    chosen = candidates["profile"].copy()
    chosen[final.rows] = (chosen[final.rows] + selected) / 2
    return Forecast(chosen, candidates, validation_candidates)
