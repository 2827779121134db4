"""Trains LightGBM models, and adapts them to the Booster protocol."""

import functools
import io
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import lightgbm as lgb
import numpy as np
from lightgbm.basic import LightGBMError

from taxi_eta_train.members.trees.boosters import Node, Split
from taxi_eta_train.runtime.progress import report_rounds
from taxi_eta_train.runtime.workers import count_worker_threads

# LightGBM parameter -> the recipe key that sets it.
_RECIPE_KEYS = {
    "num_iterations": "rounds",
    "early_stopping_round": "patience",
    "learning_rate": "learning_rate, outside parameters",
    "categorical_feature": "zones_as_categories",
}
_CHECKED_PARAMETERS = (*_RECIPE_KEYS, "bagging_fraction", "bagging_freq")


class EarlyStopping(NamedTuple):
    """The validation set and metric that select the best round."""

    features: np.ndarray
    compute_mae: Callable[[np.ndarray], float]  # takes the raw scores of `features`
    patience: int  # rounds without improvement


@dataclass(frozen=True)
class LightGBMBooster:
    model: lgb.Booster
    learning_curve: list[float]  # validation MAE by round

    def predict_raw(self, features: np.ndarray) -> np.ndarray:
        return np.asarray(self.model.predict(features, raw_score=True))

    def get_trees(self) -> list[Node]:
        trees = self.model.dump_model()["tree_info"]
        return [_parse_node(tree["tree_structure"]) for tree in trees]

    def to_text(self) -> str:
        return self.model.model_to_string()


def train_booster(
    features: np.ndarray,
    target: np.ndarray,
    weight: np.ndarray,
    parameters: Mapping[str, Any],
    rounds: int,
    *,
    early_stopping: EarlyStopping | None = None,
    categories: Sequence[int] = (),
) -> LightGBMBooster:
    """Return a booster of at most `rounds` trees. `categories` are indices of `features`."""
    defaults = {
        "metric": "None",
        "deterministic": True,
        "force_row_wise": True,
        "use_missing": False,
        "num_threads": count_worker_threads(),
        "verbosity": -1,
    }
    parameters = {**defaults, **parameters}
    data = lgb.Dataset(features, target, weight=weight, categorical_feature=list(categories))
    with report_rounds(rounds, "lightgbm rounds") as report_round:
        callbacks: list[Callable] = [lambda _: report_round()]
        if early_stopping is None:
            return LightGBMBooster(lgb.train(parameters, data, rounds, callbacks=callbacks), [])
        validation_features, compute_mae, patience = early_stopping
        metrics: dict[str, Any] = {}
        callbacks += [lgb.early_stopping(patience, verbose=False), lgb.record_evaluation(metrics)]
        model = lgb.train(
            parameters,
            data,
            rounds,
            valid_sets=[data.create_valid(validation_features, np.zeros(len(validation_features)))],
            feval=lambda raw, _: ("mae", compute_mae(raw), False),
            callbacks=callbacks,
        )
    return LightGBMBooster(model, metrics["valid_0"]["mae"])


def check_parameters(parameters: Mapping[str, Any]) -> None:
    """Raise ValueError for a parameter that LightGBM would ignore, or that the recipe sets."""
    values = {}
    for name, value in parameters.items():
        main_name = _resolve_alias(name, value)
        if recipe_key := _RECIPE_KEYS.get(main_name):
            raise ValueError(f"in place of {name}, set {recipe_key}")
        values[main_name] = value
    if values.get("bagging_fraction", 1) != 1 and not values.get("bagging_freq"):
        raise ValueError("LightGBM ignores bagging_fraction without bagging_freq")


@functools.cache
def _resolve_alias(name: str, value: float | str) -> str:
    """Return the parameter in _CHECKED_PARAMETERS that `name` is an alias of, else `name`.

    LightGBM has no public list of its parameters. But when it parses some, it logs each unknown
    name, and each alias that conflicts with a main name.
    """
    if name in (*_CHECKED_PARAMETERS, "verbosity", "verbose"):  # the last two would mute the log
        return name
    probe = {name: value, **dict.fromkeys(_CHECKED_PARAMETERS, 1), "verbosity": 0}
    log = io.StringIO()
    # The log is written before any error that the dummy data causes.
    with redirect_stdout(log), warnings.catch_warnings(action="ignore"), suppress(LightGBMError):
        lgb.Dataset(np.zeros((2, 2)), params=probe).construct()
    if f"Unknown parameter: {name}" in log.getvalue():
        raise ValueError(f"LightGBM has no parameter {name}")
    conflict = re.search(rf"(\w+) is set=1, {re.escape(name)}=\S* will be ignored", log.getvalue())
    return conflict[1] if conflict else name


def _parse_node(node: dict[str, Any]) -> Node:
    if "leaf_value" in node:
        return float(node["leaf_value"])
    threshold = node["threshold"]
    if node["decision_type"] == "==":
        threshold = [int(category) for category in str(threshold).split("||")]
    return Split(
        node["split_feature"],
        threshold,
        _parse_node(node["left_child"]),
        _parse_node(node["right_child"]),
    )
