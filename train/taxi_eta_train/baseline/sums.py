"""Sums of every trip's deseasonalized log duration by pair, with each fold excluded in turn."""

from collections.abc import Callable, Iterable
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from taxi_eta.domain.areas import WEEK_SEGMENTS
from taxi_eta.domain.zones import N_PAIRS
from taxi_eta_train.baseline.decomposition import (
    IndexedTrips,
    compute_weighted_mean,
    index_trips,
    winsorize_residuals,
)
from taxi_eta_train.data.dataset import TRAINING_FLEETS
from taxi_eta_train.data.geography import Geography
from taxi_eta_train.data.plausibility import has_valid_distance

_CENTERING_ITERATIONS = 3
# A pair whose centers span less than this, in log seconds, uses one center for every fold. The
# center affects only the few percent of trips that are winsorized, so a mean barely moves.
_MAX_SHARED_CENTER_RANGE = 0.04
_BATCH_ROWS = 2**17  # keeps the temporary arrays in the CPU cache


class _TripValues(NamedTuple):
    """What the sums need of each trip. Every field has shape [trip]."""

    pair: np.ndarray
    week_segment: np.ndarray
    fleet: np.ndarray
    fold: np.ndarray
    weight: np.ndarray
    log_seconds: np.ndarray  # deseasonalized
    log_miles: np.ndarray  # NaN without a valid distance

    def take(self, indices: np.ndarray) -> "_TripValues":
        return _TripValues(*(values.take(indices) for values in self))


class PairSums(NamedTuple):
    """Weighted sums over trips. Log durations are deseasonalized and winsorized."""

    segment_weight: np.ndarray  # [pair, week segment]
    segment_log_seconds: np.ndarray  # [pair, week segment]
    fleet_weight: np.ndarray  # [pair, fleet]
    fleet_log_seconds: np.ndarray  # [pair, fleet]
    absolute_deviation: np.ndarray  # [pair], of log duration from the pair's center
    distance_weight: np.ndarray  # [pair], of the trips with a valid distance
    log_miles: np.ndarray  # [pair]

    @classmethod
    def zeros(cls, row_count: int) -> Self:
        by_segment, by_fleet = (row_count, len(WEEK_SEGMENTS)), (row_count, len(TRAINING_FLEETS))
        by_row = (row_count,)
        shapes = by_segment, by_segment, by_fleet, by_fleet, by_row, by_row, by_row
        return cls(*(np.zeros(shape) for shape in shapes))

    def add_trips(self, rows: np.ndarray, trips: _TripValues, centers: np.ndarray) -> None:
        """Add each trip to its row in `rows`, winsorized around its value in `centers`."""
        # A pair that the sample missed has no center, so its trips are not winsorized.
        centers = np.where(np.isnan(centers), trips.log_seconds, centers)
        deviation = winsorize_residuals(trips.log_seconds - centers)
        weighted_log_seconds = trips.weight * (centers + deviation)
        segment_cells = rows * len(WEEK_SEGMENTS) + trips.week_segment
        fleet_cells = rows * len(TRAINING_FLEETS) + trips.fleet
        has_distance = ~np.isnan(trips.log_miles)
        for total, cells, values in (
            (self.segment_weight, segment_cells, trips.weight),
            (self.segment_log_seconds, segment_cells, weighted_log_seconds),
            (self.fleet_weight, fleet_cells, trips.weight),
            (self.fleet_log_seconds, fleet_cells, weighted_log_seconds),
            (self.absolute_deviation, rows, trips.weight * np.abs(deviation)),
            (self.distance_weight, rows, trips.weight * has_distance),
            (self.log_miles, rows, trips.weight * np.where(has_distance, trips.log_miles, 0)),
        ):
            np.add.at(total.reshape(-1), cells, values)


def sum_pairs(
    sample: IndexedTrips,
    chunks: Iterable[pl.DataFrame],
    deseasonalize: Callable[[IndexedTrips], np.ndarray],
    folds: np.ndarray,
    geography: Geography,
) -> dict[int | None, PairSums]:
    """Return the sums over `chunks`, keyed by the excluded fold. The key None excludes no fold.

    `folds` gives each calendar row's fold, and `deseasonalize` each trip's log duration without
    the effects of time, fleet and passengers.

    Trips are winsorized around their pair's center in `sample`. For a rare pair that center also
    excludes the fold, or it would leak the excluded trips. A frequent pair's center is stable, so
    its trips are summed only once, by fold.
    """
    fold_count = folds.max() + 1
    sample_log_seconds, sample_folds = deseasonalize(sample), folds[sample.day_row]
    centers = {
        fold: _compute_centers(
            sample.pair, sample_log_seconds, sample.weight * (sample_folds != fold)
        )
        for fold in (None, *range(fold_count))
    }
    is_frequent = np.ptp(list(centers.values()), axis=0) < _MAX_SHARED_CENTER_RANGE  # NaN is rare
    frequent_count, frequent_index = is_frequent.sum(), is_frequent.cumsum() - 1

    sums = {fold: PairSums.zeros(N_PAIRS) for fold in centers}
    frequent_sums = PairSums.zeros(fold_count * frequent_count)
    log_miles = pl.when(has_valid_distance(geography)).then(pl.col("miles").log())
    for chunk in chunks:
        for batch in chunk.with_columns(log_miles=log_miles).iter_slices(_BATCH_ROWS):
            indexed = index_trips(batch, geography)
            trips = _TripValues(
                indexed.pair,
                indexed.week_segment,
                indexed.fleet,
                folds[indexed.day_row],
                indexed.weight,
                deseasonalize(indexed),
                batch["log_miles"].to_numpy(),
            )
            has_frequent_pair = is_frequent[trips.pair]
            frequent = trips.take(np.flatnonzero(has_frequent_pair))
            rows = frequent.fold * frequent_count + frequent_index[frequent.pair]
            frequent_sums.add_trips(rows, frequent, centers[None][frequent.pair])
            rare = trips.take(np.flatnonzero(~has_frequent_pair))
            for fold, fold_sums in sums.items():
                included = rare._replace(weight=rare.weight * (rare.fold != fold))
                fold_sums.add_trips(rare.pair, included, centers[fold][rare.pair])

    for fold, fold_sums in sums.items():
        is_included = np.arange(fold_count) != fold
        for total, frequent_total in zip(fold_sums, frequent_sums, strict=True):
            by_fold = frequent_total.reshape(fold_count, frequent_count, *total.shape[1:])
            total[is_frequent] = by_fold[is_included].sum(axis=0)
    return sums


def _compute_centers(pair: np.ndarray, log_seconds: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return each pair's Huber mean of `log_seconds`, or NaN for a pair with no weight."""
    pair_weight = np.bincount(pair, weight, N_PAIRS)
    centers = compute_weighted_mean(np.bincount(pair, weight * log_seconds, N_PAIRS), pair_weight)
    for _ in range(_CENTERING_ITERATIONS):
        residuals = winsorize_residuals(log_seconds - centers[pair])
        centers += compute_weighted_mean(
            np.bincount(pair, weight * residuals, N_PAIRS), pair_weight
        )
    return np.where(pair_weight > 0, centers, np.nan)
