"""A library-independent interface to boosted trees, and weighted sums of boosters."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from pydantic import Field

from taxi_eta_train.features.dataset import TrainingDataset
from taxi_eta_train.members.member import MemberConfig
from taxi_eta_train.runtime.settings import PositiveInt


class BoosterConfig(MemberConfig):
    rounds: PositiveInt
    patience: PositiveInt  # rounds without improvement before early stopping
    # Passed to the library unchanged.
    parameters: dict[str, float | int | bool | str] = Field(default_factory=dict)


class Split(NamedTuple):
    """A row goes left if its feature is at most `threshold`, or is in it if that is a list."""

    feature: int
    threshold: float | list[int]
    left: "Node"
    right: "Node"


Node = Split | float  # a float is a leaf value


class Booster(Protocol):
    def predict_raw(self, features: np.ndarray) -> np.ndarray:
        """Return the sum of the trees for each row, by the library's own predictor."""

    def get_trees(self) -> list[Node]:
        """Return the root of each tree."""

    def to_text(self) -> str:
        """Return the model in the library's text format."""


class WeightedBooster(NamedTuple):
    booster: Booster
    share: float = 1
    gate: int | None = None  # the index of a binary feature that multiplies the output


@dataclass(frozen=True)
class BoosterEnsemble:
    """A weighted sum of boosters. Its raw score is a log ratio to the baseline, or seconds."""

    baseline_column: (
        int | None
    )  # the index of the baseline log duration; None if the score is seconds
    parts: tuple[WeightedBooster, ...] = ()

    def compute_target(
        self, dataset: TrainingDataset, day_effect: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the raw score's target, and row weights that put its error in seconds.

        The fraction `day_effect` of each day's residual is removed from the target.
        """
        denoised = dataset.seconds / np.exp(day_effect * dataset.day_effect)
        if self.baseline_column is None:
            return denoised, dataset.weight
        log_baseline = dataset.features[:, self.baseline_column]
        weight = dataset.weight * np.exp(log_baseline)
        return np.log(denoised) - log_baseline, weight / weight.mean()

    def predict_raw(self, features: np.ndarray) -> np.ndarray:
        total = np.zeros(len(features))
        for booster, share, gate in self.parts:
            weight = share if gate is None else share * features[:, gate]
            total += weight * booster.predict_raw(features)
        return total

    def to_seconds(self, features: np.ndarray, raw: np.ndarray) -> np.ndarray:
        return (
            raw if self.baseline_column is None else np.exp(features[:, self.baseline_column] + raw)
        )

    def predict(self, features: np.ndarray) -> np.ndarray:
        return self.to_seconds(features, self.predict_raw(features))

    def to_texts(self) -> tuple[str, ...]:
        return tuple(part.booster.to_text() for part in self.parts)
