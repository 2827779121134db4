"""The feature stages: the bundle's feature tables, and the members' training dataset."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from taxi_eta.domain.days import FIRST_DAY, N_DAYS, to_traffic_day
from taxi_eta.model.traffic import TrafficIndex
from taxi_eta_train.baseline.fitting import Baseline
from taxi_eta_train.baseline.medians import build_pair_table
from taxi_eta_train.baseline.season import YEAR_DAYS
from taxi_eta_train.baseline.traffic_index import build_neutral_traffic
from taxi_eta_train.data.dataset import TIME, to_requests
from taxi_eta_train.data.geography import Geography
from taxi_eta_train.data.plausibility import has_valid_distance
from taxi_eta_train.data.sampling import TrainingWindow, find_held_out_trips
from taxi_eta_train.features.dataset import TrainingDataset
from taxi_eta_train.features.reference import compute_reference_values
from taxi_eta_train.features.settings import FeatureConfig
from taxi_eta_train.features.tables import (
    Tables,
    Values,
    build_member_tables,
    compute_derived_values,
    compute_fixed_values,
    get_member_timeline,
)
from taxi_eta_train.runtime.progress import track_progress

_BATCH_ROWS = 2**14  # keeps the temporary arrays in the CPU cache


@dataclass(frozen=True)
class FeatureTables:
    """The tables of a bundle. The models' targets are net of `traffic` and `passengers`."""

    tables: Tables
    traffic: TrafficIndex
    passengers: np.ndarray  # [fleet, passenger count] log effects
    pairs: np.ndarray  # [pickup zone, dropoff zone] records of median, trips and miles


@dataclass(frozen=True)
class FeatureInputs:
    """What the features are computed from, besides the baseline."""

    window: TrainingWindow
    geography: Geography
    features: FeatureConfig

    def compute_values(
        self, baseline: Baseline, fixed: Values, excluded_fold: int | None
    ) -> Values:
        """Return `fixed`, and the features estimated from the trips outside `excluded_fold`."""
        values = fixed | baseline.compute_columns(self.geography, self.features, excluded_fold)
        if self.features.reference:
            excluded_days = FIRST_DAY + np.flatnonzero(baseline.folds == excluded_fold)
            trips = self.window.dataset.filter(~to_traffic_day(TIME).is_in(excluded_days.tolist()))
            values |= compute_reference_values(trips, get_member_timeline(self.features))
        return values | compute_derived_values(values)


def build_tables(inputs: FeatureInputs, baseline: Baseline, precomputed: Values) -> FeatureTables:
    """Return the tables of all training trips. `precomputed` holds features from other stages."""
    geography, config = inputs.geography, inputs.features
    fixed = compute_fixed_values(baseline, geography, config) | precomputed
    values = inputs.compute_values(baseline, fixed, excluded_fold=None)
    return FeatureTables(
        tables=build_member_tables(values, geography, config),
        traffic=baseline.traffic if config.baseline else build_neutral_traffic(geography),
        passengers=baseline.effects["passengers"].astype(np.float32),
        pairs=build_pair_table(inputs.window, np.exp(values["log_miles"])),
    )


def build_training_dataset(
    inputs: FeatureInputs, baseline: Baseline, precomputed: Values, tables: FeatureTables
) -> TrainingDataset:
    """Return one row per trip of the baseline's sample, with out-of-fold features."""
    geography, config, sample = inputs.geography, inputs.features, baseline.sample
    requests, columns = to_requests(sample), tables.tables.columns
    day = to_traffic_day(requests.time)
    day_rows = day - FIRST_DAY
    folds = baseline.folds[day_rows]

    fixed = compute_fixed_values(baseline, geography, config) | precomputed
    years_before_last_day = (baseline.last_row - np.arange(N_DAYS)).clip(0) / YEAR_DAYS
    fixed["age"] = np.log1p(years_before_last_day)
    features = np.empty((len(sample), len(columns) + config.baseline), np.float32)
    for fold in track_progress(np.unique(folds), "out-of-fold features"):
        fold_tables = build_member_tables(
            inputs.compute_values(baseline, fixed, fold), geography, config
        )
        fold_rows = np.flatnonzero(folds == fold)
        for rows in np.array_split(fold_rows, len(fold_rows) // _BATCH_ROWS + 1):
            features[rows] = fold_tables.featurize(requests.take(rows))

    log_level = tables.traffic.compute_log_level(requests.pair, requests.time)
    passenger_effect = tables.passengers[requests.fleet, requests.passengers]
    scale = np.exp(log_level + passenger_effect, dtype=np.float32)
    pair_miles = tables.pairs["miles"][1:, 1:].ravel().astype(np.float32)[requests.pair]
    log_detour = (pl.col("miles") / pair_miles).log().clip(-1, 1)
    valid_log_detour = pl.when(has_valid_distance(geography)).then(log_detour).otherwise(0)
    is_main_fleet = requests.fleet == baseline.main_fleet
    return TrainingDataset(
        columns,
        features,
        seconds=sample["seconds"].to_numpy() / scale,
        scale=scale,
        interval_scale=tables.traffic.get_interval_scale(day),
        weight=_select_float32(sample, pl.col("weight") / pl.max("weight")),
        day=day,
        fold=folds,
        main_fleet=is_main_fleet,
        held_out=find_held_out_trips(day_rows, folds, is_main_fleet),
        day_effect=baseline.effects["day"][requests.fleet, day_rows].astype(np.float32),
        detour=_select_float32(sample, valid_log_detour),
    )


def _select_float32(trips: pl.DataFrame, column: pl.Expr) -> np.ndarray:
    return trips.select(column.cast(pl.Float32)).to_series().to_numpy()
