"""The LightGBM member: a booster per bag and history length, and optional per-route experts."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any, ClassVar, NamedTuple

import numpy as np
from pydantic import NonNegativeInt, field_validator

from taxi_eta_train.features.columns import GATE, RECENT, find_columns_with_role
from taxi_eta_train.features.dataset import TrainingDataset
from taxi_eta_train.members.member import BaggedConfig, FitInputs, FittedModel, iter_bag_weights
from taxi_eta_train.members.trees.boosters import (
    Booster,
    BoosterConfig,
    BoosterEnsemble,
    WeightedBooster,
)
from taxi_eta_train.members.trees.graph import export_trees_to_onnx
from taxi_eta_train.members.trees.lightgbm_booster import (
    EarlyStopping,
    LightGBMBooster,
    check_parameters,
    train_booster,
)
from taxi_eta_train.runtime.settings import PositiveFloat

_MIN_EXPERT_TRIPS = 200


class Config(BoosterConfig, BaggedConfig):
    REQUIRED_ROLES: ClassVar = {"expert_rounds": GATE}

    zones_as_categories: bool = False
    search_trials: NonNegativeInt = 0  # of the hyperparameter search
    expert_rounds: NonNegativeInt = 0  # extra trees for each route type
    history_years: tuple[PositiveFloat, ...] = ()  # an extra booster for each length of history

    @field_validator("parameters")
    @classmethod
    def _validate_parameters(cls, parameters: dict[str, Any]) -> dict[str, Any]:
        check_parameters(parameters)
        return parameters


class _TrainingSubset(NamedTuple):
    row_mask: np.ndarray
    feature_mask: np.ndarray  # 1.0 for each feature that the booster may split on, else 0.0


def fit(inputs: FitInputs, config: Config) -> FittedModel:
    ensemble, learning_curve = fit_booster_ensemble(inputs, config)
    graph = export_trees_to_onnx(ensemble, inputs.training.features)
    return FittedModel(graph, learning_curve, ensemble.to_texts())


def fit_booster_ensemble(inputs: FitInputs, config: Config) -> tuple[BoosterEnsemble, list[float]]:
    """Return the ensemble, and the learning curve of its first booster."""
    training = inputs.training
    ensemble = BoosterEnsemble(training.baseline_column)
    parameters = {"learning_rate": config.learning_rate, "seed": inputs.seed} | config.parameters
    zone_columns = ("pickup_zone", "dropoff_zone") if config.zones_as_categories else ()
    categories = [training.get_column_index(name) for name in zone_columns]

    def train_with_validation(
        rows: TrainingDataset, validation: TrainingDataset, overrides: dict[str, Any]
    ) -> LightGBMBooster:
        def compute_mae(raw: np.ndarray) -> float:
            return validation.compute_mae(ensemble.to_seconds(validation.features, raw))

        return train_booster(
            rows.features,
            *ensemble.compute_target(rows, config.day_effect),
            parameters | overrides,
            config.rounds,
            early_stopping=EarlyStopping(validation.features, compute_mae, config.patience),
            categories=categories,
        )

    def evaluate_trial(
        rows: TrainingDataset, validation: TrainingDataset, overrides: dict[str, Any]
    ) -> float:
        return min(train_with_validation(rows, validation, overrides).learning_curve)

    def train_expert(features: np.ndarray, target: np.ndarray, weight: np.ndarray) -> Booster:
        return train_booster(
            features, target, weight, parameters, config.expert_rounds, categories=categories
        )

    if config.search_trials:
        from taxi_eta_train.members.trees.search import (
            search_hyperparameters,  # Optuna is slow to import
        )

        parameters |= search_hyperparameters(
            inputs, parameters, config.search_trials, evaluate_trial
        )

    boosters = []
    subsets = _iter_history_subsets(training, config.history_years)
    bag_weights = iter_bag_weights(training, config, inputs.seed)
    for index, (subset, bag_weight) in enumerate(product(subsets, bag_weights)):
        row_mask = subset.row_mask & (bag_weight > 0)
        if row_mask.any():
            rows = training if row_mask.all() else training.take(row_mask)
            overrides = {
                "seed": inputs.seed + index,
                "feature_contri": subset.feature_mask.tolist(),
            }
            boosters.append(train_with_validation(rows, inputs.validation, overrides))
    parts = tuple(WeightedBooster(booster, 1 / len(boosters)) for booster in boosters)
    ensemble = replace(ensemble, parts=parts)
    if config.expert_rounds:
        ensemble = _add_experts(ensemble, inputs, config.day_effect, train_expert)
    return ensemble, boosters[0].learning_curve


def _iter_history_subsets(
    dataset: TrainingDataset, history_years: Sequence[float]
) -> Iterator[_TrainingSubset]:
    """Yield the whole dataset, then the last `history_years` of it without RECENT features."""
    all_features = np.ones(dataset.features.shape[1])
    yield _TrainingSubset(np.ones(len(dataset), bool), all_features)
    without_recent = all_features.copy()
    without_recent[find_columns_with_role(dataset.columns, RECENT)] = 0
    for years in history_years:
        yield _TrainingSubset(dataset.day >= dataset.day.max() - 365 * years, without_recent)


def _add_experts(
    ensemble: BoosterEnsemble,
    inputs: FitInputs,
    day_effect: float,
    train_expert: Callable[[np.ndarray, np.ndarray, np.ndarray], Booster],
) -> BoosterEnsemble:
    """Return `ensemble` with a booster for each route type where that lowers validation MAE.

    `train_expert` takes the features, residuals and weights of one route type's trips.
    """

    def compute_mae(candidate: BoosterEnsemble) -> float:
        return inputs.validation.compute_mae(candidate.predict(inputs.validation.features))

    for gate in find_columns_with_role(inputs.training.columns, GATE):
        rows = inputs.training.take(inputs.training.features[:, gate] > 0)
        if len(rows) >= _MIN_EXPERT_TRIPS:
            target, weight = ensemble.compute_target(rows, day_effect)
            residuals = target - ensemble.predict_raw(rows.features)
            expert = WeightedBooster(train_expert(rows.features, residuals, weight), gate=gate)
            candidate = replace(ensemble, parts=(*ensemble.parts, expert))
            ensemble = min(ensemble, candidate, key=compute_mae)
    return ensemble
