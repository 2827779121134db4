"""Formats a backtest's results as tables. Metrics are the main fleet's unless they name another."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl
from scipy import stats

from taxi_eta.domain.fleets import FLEETS
from taxi_eta.rendering.text_table import format_table
from taxi_eta.scoring.confidence_interval import ConfidenceInterval, estimate_mean_ci
from taxi_eta.scoring.departure import CONFIDENCE_LEVELS, compute_duration_quantile
from taxi_eta_train.backtest.origins import TEST_PERIODS
from taxi_eta_train.data.dataset import FLEET

_SECONDS = pl.col("seconds").cast(pl.Float64)
_ERROR = pl.col("prediction") - _SECONDS
_IS_MAIN_FLEET = FLEET.eq(FLEET.min())
_MAX_RARE_PAIR_TRIPS = 10
# Grouping by the observed duration would show regression to the mean even for a perfect median.
_MEDIAN_ERROR_GROUPS = {
    "predicted minutes": (pl.col("prediction") / 60, (5, 10, 20, 40)),
    "pair's training trips": (pl.col("training_trips"), (_MAX_RARE_PAIR_TRIPS, 100, 10_000)),
}


def format_metrics(result: pl.DataFrame) -> str:
    """Return one recipe's metrics by origin and period, then by fleet over all origins."""
    members = result.columns[result.columns.index("p90") + 1 :]
    metrics = [
        pl.len().alias("trips"),
        _ERROR.abs().mean().alias("MAE"),
        (pl.col(members) - _SECONDS).abs().mean(),
        _ERROR.median().alias("median error"),
        (100 * _SECONDS.is_between("p10", "p90").mean()).alias("coverage %"),
        (pl.col("p90") - pl.col("p10")).mean().alias("width"),
    ]
    by_origin = result.filter(_IS_MAIN_FLEET).group_by("origin", "period").agg(metrics)
    by_fleet = result.group_by(FLEET).agg(metrics).sort(FLEET)
    rows = [
        (f"{origin}, {TEST_PERIODS[period]}", *values)
        for origin, period, *values in by_origin.sort("origin", "period").iter_rows()
    ]
    rows += [(f"pooled, {FLEETS[fleet]}", *values) for fleet, *values in by_fleet.iter_rows()]
    return format_table(["origin, period", *by_fleet.columns[1:]], rows)


def format_median_errors(result: pl.DataFrame) -> str:
    """Return the median error by trip length and by pair frequency, which a median keeps near 0."""
    trips, rows = result.filter(_IS_MAIN_FLEET), []
    median_percent = (100 * _ERROR / _SECONDS).median()
    for name, (value, limits) in _MEDIAN_ERROR_GROUPS.items():
        labels = [*(f"up to {limit:,}" for limit in limits), f"over {limits[-1]:,}"]
        bin_index = pl.sum_horizontal(value > limit for limit in limits).alias("bin")
        bins = trips.group_by(bin_index).agg(pl.len(), s=_ERROR.median(), percent=median_percent)
        rows += [(f"{name} {labels[index]}", *values) for index, *values in bins.sort("bin").rows()]
    return format_table(["group", "trips", "median error, s", "median error, %"], rows)


def format_confidence_levels(result: pl.DataFrame) -> str:
    """Return the share of trips that end within the time allowed at each confidence level."""
    rows = []
    for (fleet,), trips in sorted(result.group_by(FLEET), key=lambda group: group[0]):
        prediction, p90, seconds = trips.select("prediction", "p90", _SECONDS).to_numpy().T
        limits = (compute_duration_quantile(prediction, p90, level) for level in CONFIDENCE_LEVELS)
        rows.append([FLEETS[fleet], *(100 * np.mean(seconds <= limit) for limit in limits)])
    return format_table(["% on time at confidence", *map(str, CONFIDENCE_LEVELS)], rows)


def format_comparison(
    reference: Sequence[pl.DataFrame], candidates: Mapping[str, Sequence[pl.DataFrame]]
) -> str:
    """Return each candidate's MAE minus the reference's. Each has one result per seed."""
    subsets: dict[str, pl.Expr] = {
        "all": _IS_MAIN_FLEET,
        **{name: _IS_MAIN_FLEET & (pl.col("period") == i) for i, name in enumerate(TEST_PERIODS)},
        "holidays": _IS_MAIN_FLEET & pl.col("is_event"),
        "rare pairs": _IS_MAIN_FLEET & (pl.col("training_trips") <= _MAX_RARE_PAIR_TRIPS),
        **{str(name): ~_IS_MAIN_FLEET & FLEET.eq(index) for index, name in enumerate(FLEETS)},
    }
    trips = reference[0]
    origin, day = trips["origin"].to_numpy(), trips["day"].to_numpy()
    masks = {mask.name: mask.to_numpy() for mask in trips.select(**subsets) if mask.any()}

    def stack_errors(results: Sequence[pl.DataFrame]) -> np.ndarray:
        return np.hstack([result.select(_ERROR.abs()).to_numpy() for result in results])

    def average_by_subset(values: np.ndarray) -> list[ConfidenceInterval]:
        return [average_over_origins(values[m], origin[m], day[m]) for m in masks.values()]

    reference_errors = stack_errors(reference)
    rows = [["the recipe's MAE", *(mae.mean for mae in average_by_subset(reference_errors))]]
    for name, results in candidates.items():
        rows.append([name, *map(str, average_by_subset(stack_errors(results) - reference_errors))])
    return format_table(["change in MAE (95% interval)", *masks], rows)


def average_over_origins(
    values: np.ndarray, origin: np.ndarray, day: np.ndarray
) -> ConfidenceInterval:
    """Return the mean of [trip, seed] `values`, weighting origins equally.

    The interval covers the variation between days and, with several seeds, between seeds.
    """
    samples = [(values[origin == value], day[origin == value]) for value in np.unique(origin)]
    mean, low, high = estimate_mean_ci(*((sample.mean(axis=1), days) for sample, days in samples))
    seed_means = np.array([sample.mean(axis=0) for sample, _ in samples])  # [origin, seed]
    degrees_of_freedom = seed_means.size - len(seed_means)
    if not degrees_of_freedom:
        return ConfidenceInterval(mean, low, high)
    standard_error = np.sqrt(seed_means.var(axis=1, ddof=1).mean() / seed_means.size)
    seed_margin = stats.t.ppf(0.975, degrees_of_freedom) * standard_error
    return ConfidenceInterval(
        mean, mean - np.hypot(mean - low, seed_margin), mean + np.hypot(high - mean, seed_margin)
    )
