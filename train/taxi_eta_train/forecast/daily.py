"""Aggregates trips into daily series of trip count and pace.

Pace is a duration index: the geometric mean, over a day's trips, of each duration divided by the
typical duration for its zone pair, hour and fleet.
"""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
import polars as pl

from taxi_eta.domain.fleets import FLEETS
from taxi_eta.domain.quality_checks import filter_outlier_dates
from taxi_eta.domain.zones import N_PAIRS, N_ZONES
from taxi_eta.system.errors import TaxiEtaError
from taxi_eta_train.baseline.decomposition import (
    Decomposition,
    Estimator,
    compute_weighted_mean,
    winsorize_residuals,
)
from taxi_eta_train.data.dataset import TripDataset

Measure = Literal["trips", "pace"]
MEASURES: tuple[Measure, ...] = get_args(Measure)
CITY_ROW = 0

_MAX_SAMPLE_TRIPS = 2_000_000  # for fitting the typical durations
_ZONE_HOUR_PSEUDOCOUNT = 30
_HOURS_PER_DAY = 24


@dataclass(frozen=True)
class DailySeries:
    """Arrays are [series, day], with NaN for an unknown day.

    Row CITY_ROW is the city, and row z is pickup zone z until `select_rows` is called.
    """

    first_day: int  # days since 1970-01-01
    trips: np.ndarray
    pace: np.ndarray

    @property
    def day_count(self) -> int:
        return self.trips.shape[1]

    def __getitem__(self, measure: Measure) -> np.ndarray:
        return self.trips if measure == "trips" else self.pace

    def slice_days(self, start: int, stop: int) -> "DailySeries":
        """Return the days with indices from `start` to before `stop`. A negative index means 0."""
        days = slice(max(start, 0), max(stop, 0))
        return DailySeries(self.first_day + days.start, self.trips[:, days], self.pace[:, days])

    def select_rows(self, rows: np.ndarray) -> "DailySeries":
        return DailySeries(self.first_day, self.trips[rows], self.pace[rows])


def build_daily_series(dataset: TripDataset) -> DailySeries:
    """Return the series of the city and of every pickup zone, without outlier dates.

    A day without trips has a count of zero and an unknown pace. A month with only outlier dates is
    treated as a missing file, and is unknown in both measures.
    """
    counts = dataset.count_by_day().group_by("day").agg(pl.sum("trips")).sort("day")
    if counts.is_empty():
        raise TaxiEtaError("there are no valid trips to forecast from")
    valid_days = filter_outlier_dates(counts["day"].to_numpy(), counts["trips"].to_numpy())
    is_valid_day = pl.col("day").is_in(valid_days.tolist())
    dataset = dataset.filter(is_valid_day)
    first_day, last_day = int(valid_days[0]), int(valid_days[-1])
    day_count = last_day - first_day + 1
    effects = _fit_effects(dataset, int(counts.filter(is_valid_day)["trips"].sum()), last_day)

    shape = (N_ZONES + 1, day_count)
    trip_counts, pace_counts, log_pace_sums = np.zeros(shape), np.zeros(shape), np.zeros(shape)
    for chunk in dataset.iter_chunks():
        indices = _compute_effect_indices(chunk)
        residuals = _compute_log_seconds(chunk) - effects.sum_effects(indices)
        log_pace = effects.sum_effects(indices, "day") + winsorize_residuals(residuals)
        has_pace = ~np.isnan(log_pace)  # false on a pair that is not in the sample
        pickup_zone = indices["pair"] // N_ZONES + 1
        cells = np.ravel_multi_index((pickup_zone, indices["day"] - first_day), shape)
        trip_counts += np.bincount(cells, None, trip_counts.size).reshape(shape)
        pace_counts += np.bincount(cells, has_pace, trip_counts.size).reshape(shape)
        log_pace_sums += np.bincount(cells, np.nan_to_num(log_pace), trip_counts.size).reshape(
            shape
        )
    for sums in (trip_counts, pace_counts, log_pace_sums):
        sums[CITY_ROW] = sums.sum(axis=0)

    has_file = np.isin(_to_month(first_day + np.arange(day_count)), _to_month(valid_days))
    trip_counts[:, ~has_file] = np.nan
    pace = np.exp(log_pace_sums / np.where(pace_counts > 0, pace_counts, np.nan))
    return DailySeries(first_day, trip_counts, pace)


def _fit_effects(dataset: TripDataset, trip_count: int, last_day: int) -> Decomposition:
    """Backfit additive effects on log duration. The day effect averages zero over the trips.

    There is no weekday effect, because pace should include the weekly cycle.
    """
    stride = trip_count // _MAX_SAMPLE_TRIPS + 1
    sample = pl.concat(chunk.gather_every(stride) for chunk in dataset.iter_chunks())
    indices, log_seconds = _compute_effect_indices(sample), _compute_log_seconds(sample)
    weights = np.ones(len(sample))
    shapes = {
        "hour": (_HOURS_PER_DAY,),
        "day": (last_day + 1,),
        "fleet": (len(FLEETS),),
        "zone_hour": (N_ZONES * _HOURS_PER_DAY,),
        "pair": (N_PAIRS,),
    }
    decomposition = Decomposition.from_pair_means(shapes, indices, weights, log_seconds)
    estimators: dict[str, Estimator] = dict.fromkeys(shapes, compute_weighted_mean)
    estimators["zone_hour"] = lambda sums, counts: sums / (counts + _ZONE_HOUR_PSEUDOCOUNT)
    decomposition.backfit(indices, weights, log_seconds, estimators)
    mean_day_effect = decomposition.sum_effects(indices, "day").mean()
    is_pair_in_sample = decomposition.sum_by_cell(indices, "pair", weights) > 0
    decomposition.effects["day"] -= mean_day_effect
    decomposition.effects["pair"] += np.where(is_pair_in_sample, mean_day_effect, np.nan)
    return decomposition


def _compute_effect_indices(trips: pl.DataFrame) -> dict[str, np.ndarray]:
    """Return each trip's index into each effect's table."""
    pair, minute, fleet, day = (
        trips[name].to_numpy().astype(np.intp) for name in ("pair", "minute", "fleet", "day")
    )
    hour = minute // 60
    zone_hour = pair // N_ZONES * _HOURS_PER_DAY + hour
    return {"pair": pair, "hour": hour, "fleet": fleet, "zone_hour": zone_hour, "day": day}


def _compute_log_seconds(trips: pl.DataFrame) -> np.ndarray:
    return np.log(trips["seconds"].to_numpy().astype(float))


def _to_month(days: np.ndarray) -> np.ndarray:
    return days.astype("M8[D]").astype("M8[M]")
