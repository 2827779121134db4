"""The members' training rows: trips with out-of-fold features."""

from dataclasses import dataclass, fields, replace

import numpy as np

from taxi_eta.bundle.layout import EFFECT_ROLE, Column
from taxi_eta_train.data.sampling import solve_capped_scale
from taxi_eta_train.features.columns import find_columns_with_role


@dataclass(frozen=True)
class TrainingDataset:
    """Every array has one row per trip."""

    columns: list[Column]
    features: np.ndarray  # `columns`, then the baseline log duration if any column is an effect
    seconds: np.ndarray  # the target: the duration divided by `scale`
    scale: np.ndarray  # the factor of the traffic index and the passenger count
    interval_scale: np.ndarray
    weight: np.ndarray  # from 0 to 1
    day: np.ndarray  # the traffic day, counted from 1970-01-01
    fold: np.ndarray
    main_fleet: np.ndarray  # bool
    held_out: np.ndarray  # bool
    # These are known only after a trip, so they may denoise a target but are never features.
    day_effect: np.ndarray  # the day's log residual from the level and the season
    detour: np.ndarray  # log(distance / the pair's typical distance)

    def __len__(self) -> int:
        return len(self.seconds)

    @property
    def baseline_column(self) -> int | None:
        """The index of the baseline log duration, or None if members predict seconds directly."""
        return len(self.columns) if find_columns_with_role(self.columns, EFFECT_ROLE) else None

    def get_column_index(self, name: str) -> int:
        return [column.name for column in self.columns].index(name)

    def take(self, rows: np.ndarray) -> "TrainingDataset":
        """Return the rows selected by a mask or by indices."""
        arrays = (getattr(self, field.name)[rows] for field in fields(self)[1:])
        return TrainingDataset(self.columns, *arrays)

    def get_validation_split(self) -> "TrainingDataset":
        """Return the main fleet's trips on held-out days."""
        return self.take(self.held_out & self.main_fleet)

    def get_training_split(self, max_rows: int | None = None, seed: int = 0) -> "TrainingDataset":
        """Return the trips that are not held out, subsampled to about `max_rows`.

        Rows are sampled in proportion to their weight, and reweighted by the inverse probability.
        """
        weight = np.where(self.held_out, 0, self.weight)
        if not max_rows or max_rows >= np.count_nonzero(weight):
            return self.take(weight > 0)
        scale = solve_capped_scale(weight, np.ones(len(weight)), max_rows)
        probability = np.minimum(weight * scale, 1)
        is_sampled = np.random.default_rng(seed).random(len(self)) < probability
        weight = weight[is_sampled] / probability[is_sampled]
        return replace(self.take(is_sampled), weight=weight / weight.max())

    def compute_mae(self, predicted: np.ndarray) -> float:
        """Return the MAE in real seconds, for `predicted` values of the `seconds` field."""
        return float((np.abs(predicted - self.seconds) * self.scale).mean())
