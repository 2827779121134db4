"""A training run, top to bottom: data, baseline, features, models, bundle.

The models are either the curve models of the default recipe or a blend of per-trip members.
"""

import datetime as dt
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from taxi_eta.bundle.format import Bundle
from taxi_eta_train.baseline.fitting import Baseline, PretrainedPriors, fit_baseline
from taxi_eta_train.baseline.level_forecast import append_level_forecast
from taxi_eta_train.baseline.settings import BaselineConfig
from taxi_eta_train.bundle.assembly import (
    assemble_curve_bundle,
    assemble_member_bundle,
    serialize_common_files,
)
from taxi_eta_train.curves.constraints import enforce_route_constraints
from taxi_eta_train.curves.dataset import build_curve_dataset
from taxi_eta_train.curves.fitting import fit_curve_networks
from taxi_eta_train.curves.settings import CurveConfig
from taxi_eta_train.curves.tables import set_day_factors
from taxi_eta_train.curves.trees import fit_curve_trees
from taxi_eta_train.data.dataset import TripDataset
from taxi_eta_train.data.geography import Geography
from taxi_eta_train.data.sampling import TrainingWindow, build_training_window
from taxi_eta_train.ensemble.combining import combine_members
from taxi_eta_train.ensemble.settings import BlendConfig
from taxi_eta_train.features.building import (
    FeatureInputs,
    FeatureTables,
    build_tables,
    build_training_dataset,
)
from taxi_eta_train.features.dataset import TrainingDataset
from taxi_eta_train.members.kinds import MEMBER_MODULES, fit_member
from taxi_eta_train.members.member import FittedModel
from taxi_eta_train.recipe import TrainingConfig
from taxi_eta_train.runtime.cache import Cache, CacheEntry
from taxi_eta_train.runtime.stages import Stage, run_stages_in_subprocesses


class FeatureStages(NamedTuple):
    """The stages that precede every model, in the order that the dataset builders take them."""

    inputs: FeatureInputs
    baseline: CacheEntry[Baseline]
    precomputed: dict[str, CacheEntry[np.ndarray]]  # feature columns that have a stage of their own
    tables: CacheEntry[FeatureTables]

    @property
    def cache_key(self) -> list[object]:
        entries: list[CacheEntry] = [self.baseline, self.tables, *self.precomputed.values()]
        return [
            self.inputs.window.dataset.checksums,
            self.inputs.features,
            *_get_checksums(*entries),
        ]


def train_bundle(
    dataset: TripDataset,
    geography: Geography,
    recipe: TrainingConfig,
    through: dt.date,
    cache_directory: Path,
    pretrained_bundle: Bundle | None,
) -> Bundle:
    """Train on the trips up to and including `through`, reusing the stages in `cache_directory`.

    `pretrained_bundle` supplies what the trips cannot show, such as the season in a single year.
    """
    cache = Cache(cache_directory)
    cache.touch(dataset.files)
    window = build_training_window(dataset, through, recipe.data)
    stages = prepare_features(cache, window, geography, recipe, pretrained_bundle)

    baseline, feature_tables = stages.baseline.load(), stages.tables.load()
    traffic = feature_tables.traffic
    if recipe.features.baseline:
        traffic = append_level_forecast(traffic, recipe.level)
    metadata = {
        "training": window.summarize() | {"fitted_rows": len(baseline.sample)},
        "season_waves": baseline.season.fourier_coefficients.round(5).tolist(),
        "recipe": recipe.model_dump(mode="json"),
    }
    files = serialize_common_files(feature_tables, traffic, geography)
    if recipe.curves is None:
        assert recipe.blend is not None
        return _train_members(cache, stages, recipe, recipe.blend, metadata, files)
    bundle = _train_curves(cache, stages, recipe.curves, recipe.seed, metadata, files)
    if recipe.features.robust_routes:
        arguments = bundle, geography, window.last_day
        stage = Stage("constraints", enforce_route_constraints, arguments, bundle.manifest["files"])
        traffic = replace(traffic, pair_levels=stage.run(cache).load())
        return bundle.with_updates({}, traffic.serialize())
    return bundle


def prepare_features(
    cache: Cache,
    window: TrainingWindow,
    geography: Geography,
    recipe: TrainingConfig,
    pretrained_bundle: Bundle | None,
) -> FeatureStages:
    """Fit the baseline and build the feature tables."""
    data, features, seed = recipe.data, recipe.features, recipe.seed
    config = BaselineConfig(**features.model_dump(include=set(BaselineConfig.model_fields)))
    priors = PretrainedPriors.from_bundle(pretrained_bundle)
    data_key = window.dataset.checksums, window.last_day, geography.zones.write_json(), data, seed
    key: object = data_key, config, pretrained_bundle and pretrained_bundle.id
    arguments = window, geography, data, config, priors, seed
    baseline = Stage("baseline", fit_baseline, arguments, key).run(cache)

    precomputed = {}
    if features.pace_forecast:
        from taxi_eta_train.forecast.pace_feature import compute_pace_forecast

        forecast = Stage("forecast", compute_pace_forecast, (window.main_fleet_dataset,), data_key)
        precomputed["pace_forecast"] = forecast.run(cache)
    inputs = FeatureInputs(window, geography, features)
    key = data_key, features, _get_checksums(baseline, *precomputed.values())
    tables = Stage("tables", build_tables, (inputs, baseline, precomputed), key).run(cache)
    return FeatureStages(inputs, baseline, precomputed, tables)


def prepare_member_dataset(cache: Cache, stages: FeatureStages) -> CacheEntry[TrainingDataset]:
    """Featurize the baseline's sample for the members."""
    return Stage("member-dataset", build_training_dataset, stages, stages.cache_key).run(cache)


def _train_curves(
    cache: Cache,
    stages: FeatureStages,
    config: CurveConfig,
    seed: int,
    metadata: Mapping[str, Any],
    files: Mapping[str, bytes],
) -> Bundle:
    key: object = stages.cache_key, config.knot_minutes, config.day_factors
    dataset = Stage("pair-days", build_curve_dataset, (*stages, config), key).run(cache)

    arguments = dataset, config, stages.inputs.features.calendar, seed
    network_settings = config.model_dump(exclude={"members", "rounds", "leaves"})
    key = dataset.checksum, config.networks, network_settings, seed
    (networks,) = run_stages_in_subprocesses(
        cache, Stage("curve-networks", fit_curve_networks, arguments, key)
    )

    fitted_networks, trees = networks.load(), None
    if "lightgbm" in config.members:
        stage = Stage(
            "curve-trees",
            fit_curve_trees,
            (fitted_networks.tree_training_set, config, seed),
            (networks.checksum, config),
        )
        trees = run_stages_in_subprocesses(cache, stage)[0].load()

    fitted_dataset = dataset.load()
    tables = set_day_factors(fitted_dataset.tables, fitted_networks.day_factors)
    training = metadata["training"] | {"fitted_rows": len(fitted_dataset.targets.minute)}
    return assemble_curve_bundle(
        {**metadata, "training": training}, files, tables, fitted_networks, trees
    )


def _train_members(
    cache: Cache,
    stages: FeatureStages,
    recipe: TrainingConfig,
    config: BlendConfig,
    metadata: Mapping[str, Any],
    files: Mapping[str, bytes],
) -> Bundle:
    dataset = prepare_member_dataset(cache, stages)

    def make_member_stage(kind: str) -> Stage[FittedModel]:
        key = dataset.checksum, recipe.members[kind], recipe.seed
        journal = cache.get_path("search", [MEMBER_MODULES[kind]], key, ".log")
        arguments = kind, dataset, recipe.members[kind], recipe.seed, journal
        return Stage(kind, fit_member, arguments, key, extra_modules=[MEMBER_MODULES[kind]])

    entries = run_stages_in_subprocesses(cache, *map(make_member_stage, config.members))
    members = dict(zip(config.members, entries, strict=True))

    key = _get_checksums(dataset, *entries), config, recipe.seed
    arguments = dataset, members, config, stages.inputs.geography.areas, recipe.seed
    (blend,) = run_stages_in_subprocesses(cache, Stage("blend", combine_members, arguments, key))
    fitted = {name: entry.load() for name, entry in members.items()}
    return assemble_member_bundle(
        metadata, files, stages.tables.load().tables, fitted, blend.load()
    )


def _get_checksums(*entries: CacheEntry) -> list[str]:
    return [entry.checksum for entry in entries]
