"""The registry of members. Each is a module with a class `Config` and `fit(inputs, config)`."""

import importlib
from pathlib import Path

from taxi_eta_train.features.dataset import TrainingDataset
from taxi_eta_train.members.member import FitInputs, FittedModel, MemberConfig

# Imported by name, because torch and LightGBM must not be loaded in one worker process.
MEMBER_MODULES = {
    "embedding": "taxi_eta_train.members.networks.embedding",
    "transformer": "taxi_eta_train.members.networks.transformer",
    "lightgbm": "taxi_eta_train.members.trees.lightgbm_trees",
    "xgboost": "taxi_eta_train.members.trees.xgboost_trees",
}


def get_config_class(kind: str) -> type[MemberConfig]:
    return importlib.import_module(MEMBER_MODULES[kind]).Config


def fit_member(
    kind: str, dataset: TrainingDataset, config: MemberConfig, seed: int, journal: Path
) -> FittedModel:
    """Fit the member `kind` on the training split of `dataset`."""
    training = dataset.get_training_split(config.rows, seed)
    inputs = FitInputs(training, dataset.get_validation_split(), seed, journal)
    return importlib.import_module(MEMBER_MODULES[kind]).fit(inputs, config)
