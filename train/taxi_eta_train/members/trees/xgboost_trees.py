"""The XGBoost member, adapted to the Booster protocol."""

import json
import re
import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xgboost as xgb

from taxi_eta.system.errors import TaxiEtaError
from taxi_eta_train.members.member import FitInputs, FittedModel
from taxi_eta_train.members.trees.boosters import (
    BoosterConfig,
    BoosterEnsemble,
    Node,
    Split,
    WeightedBooster,
)
from taxi_eta_train.members.trees.graph import export_trees_to_onnx
from taxi_eta_train.runtime.progress import report_rounds

Config = BoosterConfig


@dataclass(frozen=True)
class XGBoostBooster:
    model: xgb.Booster
    base_score: float

    def predict_raw(self, features: np.ndarray) -> np.ndarray:
        return self.model.inplace_predict(features, predict_type="margin")

    def get_trees(self) -> list[Node]:
        trees = json.loads(self.to_text())["learner"]["gradient_booster"]["model"]["trees"]
        return [self.base_score, *(_parse_node(tree, 0) for tree in trees)]

    def to_text(self) -> str:
        return self.model.save_raw("json").decode()


def fit(inputs: FitInputs, config: Config) -> FittedModel:
    training, validation = inputs.training, inputs.validation
    ensemble = BoosterEnsemble(training.baseline_column)
    target, weight = ensemble.compute_target(training, config.day_effect)
    base_score = float(np.median(target))
    parameters = {"eta": config.learning_rate, "base_score": base_score, "seed": inputs.seed}
    metrics: dict[str, Any] = {}
    with (
        warnings.catch_warnings(record=True) as caught_warnings,
        report_rounds(config.rounds, "xgboost rounds") as report_round,
    ):

        def compute_metric(raw: np.ndarray, _: xgb.DMatrix) -> tuple[str, float]:
            report_round()
            return "seconds", validation.compute_mae(ensemble.to_seconds(validation.features, raw))

        model = xgb.train(
            parameters | config.parameters,
            xgb.DMatrix(training.features, target, weight=weight),
            config.rounds,
            evals=[(xgb.DMatrix(validation.features, np.zeros(len(validation))), "held_out")],
            custom_metric=compute_metric,
            callbacks=[xgb.callback.EarlyStopping(rounds=config.patience, save_best=True)],
            evals_result=metrics,
            verbose_eval=False,
        )
    # XGBoost reports unused parameters only while it trains.
    for warning in caught_warnings:
        if unused := re.search(r"\{ (.*) \} are not used", str(warning.message)):
            raise TaxiEtaError(f"xgboost.parameters: XGBoost does not use {unused[1]}")
    ensemble = replace(ensemble, parts=(WeightedBooster(XGBoostBooster(model, base_score)),))
    graph = export_trees_to_onnx(ensemble, training.features)
    return FittedModel(graph, metrics["held_out"]["seconds"], ensemble.to_texts())


def _parse_node(tree: dict[str, Any], index: int) -> Node:
    value = np.float32(tree["split_conditions"][index])
    left, right = tree["left_children"][index], tree["right_children"][index]
    if left < 0:
        return float(value)
    threshold = float(np.nextafter(value, np.float32(-np.inf)))  # XGBoost tests "<", not "<="
    children = _parse_node(tree, left), _parse_node(tree, right)
    return Split(tree["split_indices"][index], threshold, *children)
