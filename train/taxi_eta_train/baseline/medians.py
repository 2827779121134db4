"""Unadjusted duration statistics by zone pair, with fallbacks for pairs without trips."""

import math
from typing import NamedTuple

import numpy as np
import polars as pl

from taxi_eta.domain.zones import N_PAIRS, N_ZONES
from taxi_eta_train.data.dataset import DAY, PAIR, TripDataset
from taxi_eta_train.data.sampling import TrainingWindow

SECONDS = pl.col("seconds").cast(pl.Float64)

_MAX_PARTITION_ROWS = 10_000_000
_MEDIAN_WINDOW_DAYS = 365
_SECONDS_LIMIT = 2**15  # above any valid duration; times N_PAIRS, it fits in 32 bits


class ZoneAverages(NamedTuple):
    """Trip-weighted averages of a pair statistic."""

    pickup: np.ndarray  # [zone - 1]; NaN for a zone without trips
    dropoff: np.ndarray
    city: float


def aggregate_by_pair(dataset: TripDataset, *by: pl.Expr, **statistics: pl.Expr) -> pl.DataFrame:
    """Return `statistics` for each group of `pair` and `by` that has trips, sorted by pair."""
    # A quantile needs all of a pair's trips in memory, so pairs are processed in partitions.
    partition_count = math.ceil(dataset.count() / _MAX_PARTITION_ROWS) or 1
    return pl.concat(
        dataset.filter(PAIR % partition_count == partition)
        .scan()
        .group_by(PAIR, *by)
        .agg(**statistics)
        .collect()
        for partition in range(partition_count)
    ).sort("pair")


def compute_zone_averages(pairs: pl.DataFrame, column: str) -> ZoneAverages:
    """Return the averages of `column`. `pairs` also has the columns `pair` and `trips`."""
    values, trips = pairs[column].to_numpy(), pairs["trips"].to_numpy().astype(float)
    with np.errstate(invalid="ignore"):
        pickup, dropoff = (
            np.bincount(zone, values * trips, N_ZONES) / np.bincount(zone, trips, N_ZONES)
            for zone in np.divmod(pairs["pair"].to_numpy(), N_ZONES)
        )
    return ZoneAverages(pickup, dropoff, float(np.average(values, weights=trips)))


def build_fallback_table(pairs: pl.DataFrame, column: str) -> np.ndarray:
    """Return `column` of `pairs` by [pickup zone, dropoff zone], where zone 0 is any zone.

    A missing pair gets its pickup zone's average, else its dropoff zone's, else the city's.
    """
    pickup, dropoff, city = compute_zone_averages(pairs, column)
    table = np.full((N_ZONES + 1, N_ZONES + 1), np.nan)
    table[1:, 1:] = to_pair_array(pairs, column, np.nan).reshape(N_ZONES, N_ZONES)
    for fallback in (np.r_[np.nan, pickup][:, None], np.r_[np.nan, dropoff], city):
        table = np.where(np.isnan(table), fallback, table)
    return table


def to_pair_array(pairs: pl.DataFrame, column: str, fill_value: float) -> np.ndarray:
    """Return `column` of `pairs` as a [pair] array, with `fill_value` for missing pairs."""
    values = np.full(N_PAIRS, fill_value, float)
    values[pairs["pair"].to_numpy()] = pairs[column].to_numpy()
    return values


def build_median_table(dataset: TripDataset) -> np.ndarray:
    """Return median seconds by [pickup zone, dropoff zone], over the last 365 days of `dataset`.

    Earlier years had other traffic, and would make this baseline look worse than it is.
    """
    last_day = dataset.scan().select(DAY.max()).collect(engine="streaming").item()
    last_year = dataset.filter(DAY.gt(last_day - _MEDIAN_WINDOW_DAYS))
    # Sorting one packed key needs a fraction of the time and memory of a grouped median.
    whole_seconds = pl.col("seconds").round().clip(0, _SECONDS_LIMIT - 1).cast(pl.UInt32)
    key = PAIR.cast(pl.UInt32) * _SECONDS_LIMIT + whole_seconds
    keys = np.concatenate([chunk.to_series().to_numpy() for chunk in last_year.iter_chunks(key)])
    keys.sort()
    bounds = keys.searchsorted(np.arange(N_PAIRS + 1, dtype=np.uint32) * _SECONDS_LIMIT)
    pairs = np.flatnonzero(np.diff(bounds))
    starts, counts = bounds[pairs], np.diff(bounds)[pairs]
    middles = keys[[starts + (counts - 1) // 2, starts + counts // 2]] % _SECONDS_LIMIT
    medians = pl.DataFrame({"pair": pairs, "trips": counts, "median": middles.mean(axis=0)})
    return build_fallback_table(medians, "median")


def build_pair_table(window: TrainingWindow, miles: np.ndarray) -> np.ndarray:
    """Return the bundle's `routes` records, by [pickup zone, dropoff zone].

    They hold the main fleet's median seconds, the trip count of all fleets and years, and `miles`,
    which is given by pair.
    """
    counts = np.zeros(N_PAIRS, np.intp)
    for chunk in window.dataset.iter_chunks(PAIR):
        counts += np.bincount(chunk["pair"].to_numpy(), minlength=N_PAIRS)
    table = np.zeros((N_ZONES + 1,) * 2, [("median", "f4"), ("trips", "u4"), ("miles", "f2")])
    table["median"] = build_median_table(window.main_fleet_dataset)
    table["trips"][1:, 1:] = counts.reshape(N_ZONES, N_ZONES)
    table["miles"][1:, 1:] = miles.reshape(N_ZONES, N_ZONES)
    return table
