"""The configuration, inputs and result that all members have in common."""

from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np

from taxi_eta_train.features.dataset import TrainingDataset
from taxi_eta_train.runtime.settings import ConfigSection, Fraction, PositiveFloat, PositiveInt


class MemberConfig(ConfigSection):
    # Setting -> the column role without which that setting has no effect.
    REQUIRED_ROLES: ClassVar[dict[str, str]] = {}

    rows: PositiveInt | None = None  # at most this many of data.rows
    learning_rate: PositiveFloat
    day_effect: Fraction = 0  # the share of each day's random effect removed from the target


class FitInputs(NamedTuple):
    training: TrainingDataset
    validation: TrainingDataset
    seed: int
    journal: Path  # a file from which an interrupted parameter search resumes


class FittedModel(NamedTuple):
    graph: bytes  # ONNX: features to seconds
    learning_curve: list[float]  # validation MAE by epoch or round
    texts: tuple[str, ...] = ()  # the library's own model files


class BaggedConfig(MemberConfig):
    bags: PositiveInt = 1
    bag_day_share: Fraction = 1


def iter_bag_weights(
    dataset: TrainingDataset, config: BaggedConfig, seed: int
) -> Iterator[np.ndarray]:
    """Yield each bag's [row] weights, which are zero on the days that the bag excludes."""
    random = np.random.default_rng(seed)
    days, day_index = np.unique(dataset.day, return_inverse=True)
    kept_day_count = max(round(config.bag_day_share * len(days)), 1)
    for _ in range(config.bags):
        yield dataset.weight * (random.permutation(len(days)) < kept_day_count)[day_index]
