"""The pair-days stage: every trip, grouped by pair, traffic day and fleet.

A curve network predicts all the trips of a pair-day in one pass, and 40 million trips are under 3
million pair-days, so an epoch costs little more on a full month than on a sample.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from taxi_eta.domain.days import FIRST_DAY, MINUTES_PER_DAY, TRAFFIC_DAY_START
from taxi_eta.domain.zones import N_PAIRS
from taxi_eta.model.features import Featurizer
from taxi_eta_train.baseline.fitting import Baseline
from taxi_eta_train.curves.settings import CurveConfig
from taxi_eta_train.curves.tables import build_curve_tables
from taxi_eta_train.data.dataset import TRAINING_FLEETS, to_requests
from taxi_eta_train.data.plausibility import has_valid_distance, is_valid_trip
from taxi_eta_train.data.sampling import find_held_out_trips
from taxi_eta_train.features.building import FeatureInputs, FeatureTables
from taxi_eta_train.features.columns import DAY_REGRESSOR, find_columns_with_role
from taxi_eta_train.features.tables import Tables, Values, build_member_tables, compute_fixed_values
from taxi_eta_train.runtime.progress import track_progress

_PAIR_TABLES = ("route", "pairs", "pair_periods")


class PairDays(NamedTuple):
    """The key and the per-trip weight of each pair-day. Every field has shape [row]."""

    pair: np.ndarray
    day_row: np.ndarray  # calendar row of the traffic day
    fleet: np.ndarray
    weight: np.ndarray

    def take(self, rows: np.ndarray | slice) -> "PairDays":
        return PairDays(*(field[rows] for field in self))


class TripTargets(NamedTuple):
    """What is known of each trip besides its pair-day. Every field has shape [trip]."""

    minute: np.ndarray  # since the traffic day began
    log_seconds: np.ndarray  # net of the traffic level and the passenger effect
    detour: np.ndarray  # log of the metered distance over the pair's typical one; 0 if unknown

    def take(self, trips: np.ndarray | slice) -> "TripTargets":
        return TripTargets(*(field[trips] for field in self))


class TripSample(NamedTuple):
    """The baseline's sample, in which dense days are thinned, with one row per trip."""

    keys: PairDays  # an implausible trip has weight 0
    targets: TripTargets
    log_scale: np.ndarray  # add to `targets.log_seconds` to get the observed duration
    interval_scale: np.ndarray
    is_main_fleet: np.ndarray
    # The season of the trip's day as fitted without that day's fold, minus the season in `tables`.
    season_shift: np.ndarray


@dataclass(frozen=True)
class CurveDataset:
    """All that the curve models learn from."""

    tables: Tables  # from every trip, as the bundle holds them
    fold_arrays: dict[str, np.ndarray]  # the same, with one out-of-fold pair table per fold
    folds: np.ndarray  # [calendar row]
    is_held_out: np.ndarray  # [calendar row]: the validation days
    day_regressors: np.ndarray  # [calendar row, term]: optional features for the day factors
    pair_days: PairDays
    trip_starts: np.ndarray  # [row + 1]: row i owns `targets[trip_starts[i] : trip_starts[i + 1]]`
    targets: TripTargets
    sample: TripSample

    def featurize(self, keys: PairDays) -> np.ndarray:
        """Return float32 [row, column] features whose pair statistics exclude each row's fold."""
        stacked_pair = self.folds[keys.day_row] * N_PAIRS + keys.pair
        day, fleet = FIRST_DAY + keys.day_row.astype(np.intp), keys.fleet.astype(np.intp)
        return self._featurizer(stacked_pair, day, fleet).astype(np.float32)

    @cached_property
    def _featurizer(self) -> Featurizer:
        return Featurizer(self.fold_arrays, self.tables.columns)

    def get_trips(self, rows: np.ndarray) -> tuple[np.ndarray, TripTargets]:
        """Return, for each trip of the pair-days `rows`, its index into `rows` and its targets."""
        starts = self.trip_starts[rows]
        counts = self.trip_starts[rows + 1] - starts
        owners = np.repeat(np.arange(len(rows)), counts)
        starts_in_batch = np.cumsum(counts) - counts
        return owners, self.targets.take(
            np.arange(len(owners)) + (starts - starts_in_batch)[owners]
        )


def build_curve_dataset(
    inputs: FeatureInputs,
    baseline: Baseline,
    precomputed: Values,
    feature_tables: FeatureTables,
    config: CurveConfig,
) -> CurveDataset:
    """Return the dataset of `inputs.window`. `precomputed` are computed by other stages."""
    geography, features = inputs.geography, inputs.features
    fixed = compute_fixed_values(baseline, geography, features) | precomputed
    tables = build_curve_tables(feature_tables.tables, config)
    fold_tables = []
    for fold in track_progress(range(baseline.folds.max() + 1), "out-of-fold tables"):
        member_tables = build_member_tables(
            inputs.compute_values(baseline, fixed, fold), geography, features
        )
        fold_tables.append(build_curve_tables(member_tables, config).arrays)
    stacked = {name: np.concatenate([t[name] for t in fold_tables]) for name in _PAIR_TABLES}

    keys, targets, log_scale = _split_trips(baseline.sample, inputs, feature_tables)
    fold_seasons = np.array([season.season for season in baseline.fold_seasons])
    sample = TripSample(
        keys,
        targets,
        log_scale,
        interval_scale=feature_tables.traffic.get_interval_scale(FIRST_DAY + keys.day_row),
        is_main_fleet=keys.fleet == baseline.main_fleet,
        season_shift=(fold_seasons - baseline.season.season).astype(np.float32)[
            baseline.folds[keys.day_row], keys.day_row
        ],
    )
    is_held_out = np.zeros(len(baseline.folds), bool)
    is_held_out[keys.day_row] = find_held_out_trips(
        keys.day_row, baseline.folds[keys.day_row], sample.is_main_fleet
    )

    member_columns, days = feature_tables.tables.columns, feature_tables.tables.arrays["days"]
    regressors = [
        days[member_columns[index].name]
        for index in find_columns_with_role(member_columns, DAY_REGRESSOR)
    ]
    pair_days, trip_starts, all_targets = _group_trips(inputs, baseline, feature_tables)
    return CurveDataset(
        tables,
        tables.arrays | stacked,
        np.array(baseline.folds),
        is_held_out,
        np.reshape(regressors, (len(regressors), len(days))).T,
        pair_days,
        trip_starts,
        all_targets,
        sample,
    )


def _group_trips(
    inputs: FeatureInputs, baseline: Baseline, feature_tables: FeatureTables
) -> tuple[PairDays, np.ndarray, TripTargets]:
    """Return the pair-days, the index of each one's first trip, and the trips in that order.

    A pair-day that spans two chunks of files becomes two rows, which is harmless.
    """
    is_used = pl.lit(True)
    if inputs.features.robust_routes:
        is_used = is_valid_trip(baseline.sample, inputs.geography)
    key_chunks, count_chunks, target_chunks = [], [], []
    for chunk in track_progress(inputs.window.iter_weighted_chunks(), "grouping trips"):
        keys, targets, _ = _split_trips(chunk.filter(is_used), inputs, feature_tables)
        row_id = (keys.day_row.astype(np.int64) * len(TRAINING_FLEETS) + keys.fleet) * N_PAIRS
        row_id += keys.pair
        order = pl.Series(row_id).arg_sort().to_numpy()
        first_trips = np.flatnonzero(np.diff(row_id[order], prepend=-1))
        key_chunks.append(keys.take(order[first_trips]))
        count_chunks.append(np.diff(first_trips, append=len(order)))
        target_chunks.append(targets.take(order))
    return (
        PairDays(*map(np.concatenate, zip(*key_chunks, strict=True))),
        np.cumsum(np.concatenate([[0], *count_chunks])),
        TripTargets(*map(np.concatenate, zip(*target_chunks, strict=True))),
    )


def _split_trips(
    trips: pl.DataFrame, inputs: FeatureInputs, feature_tables: FeatureTables
) -> tuple[PairDays, TripTargets, np.ndarray]:
    """Return each trip's key, its targets, and the log scale that was removed from its duration."""
    requests = to_requests(trips)
    day, minute = np.divmod(requests.time - TRAFFIC_DAY_START, MINUTES_PER_DAY)
    log_scale = feature_tables.traffic.compute_log_level(requests.pair, requests.time)
    log_scale += feature_tables.passengers[requests.fleet, requests.passengers]
    typical_miles = feature_tables.pairs["miles"][1:, 1:].ravel().astype(np.float32)[requests.pair]
    detour = (pl.col("miles") / typical_miles).log().clip(-1, 1)
    detour = pl.when(has_valid_distance(inputs.geography)).then(detour).otherwise(0)
    keys = PairDays(
        requests.pair.astype(np.int32),
        (day - FIRST_DAY).astype(np.int32),
        requests.fleet.astype(np.int8),
        trips["weight"].to_numpy().astype(np.float32),
    )
    targets = TripTargets(
        minute.astype(np.int16),
        (np.log(trips["seconds"].to_numpy()) - log_scale).astype(np.float32),
        trips.select(detour).to_series().to_numpy().astype(np.float16),
    )
    return keys, targets, log_scale.astype(np.float32)
