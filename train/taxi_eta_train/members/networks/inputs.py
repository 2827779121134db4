"""The input layer of every network, and the initializers that the networks share."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from taxi_eta.bundle.layout import Column
from taxi_eta_train.features.columns import (
    CATEGORY,
    DATE_IDENTIFYING,
    LOG_COUNT,
    find_columns_with_role,
)

MIN_BINARY_STD = 0.3  # so that standardizing a rare flag gives no extreme values

_MIN_STD = 0.01
# Counts are one fold larger in the bundle than in training. If all pairs are equally busy, that
# difference would be many standard deviations.
_MIN_LOG_COUNT_STD = 1.0
_MAX_Z_SCORE = 6.0
_MAX_STATISTICS_ROWS = 200_000


class InputEncoder(nn.Module):
    """Splits a feature matrix into category ids and standardized numbers."""

    scale: Tensor
    shift: Tensor
    noisy_columns: Tensor

    def __init__(
        self, columns: Sequence[Column], features: np.ndarray, *, date_noise_std: float = 0
    ) -> None:
        """Standardize as `features`, [row, column], require.

        In training, date-identifying columns get Gaussian noise of `date_noise_std` after that.
        """
        super().__init__()
        self.categories = {columns[i].name: i for i in find_columns_with_role(columns, CATEGORY)}
        self.n_numbers, self.date_noise_std = features.shape[1], date_noise_std

        values = features[:: len(features) // _MAX_STATISTICS_ROWS + 1].astype(np.float64)
        minimum, maximum = values.min(axis=0), values.max(axis=0)
        min_std = np.where((minimum == 0) & (maximum <= 1), MIN_BINARY_STD, _MIN_STD)
        min_std[find_columns_with_role(columns, LOG_COUNT)] = _MIN_LOG_COUNT_STD
        # A column that is constant in training is zeroed, so that its untrained weights never act.
        scale = np.where(maximum > minimum, 1 / np.maximum(values.std(axis=0), min_std), 0)
        scale[find_columns_with_role(columns, CATEGORY)] = 0  # cheaper than selecting the others
        self.register_buffer("scale", torch.tensor(scale).float())
        self.register_buffer("shift", torch.tensor(-values.mean(axis=0) * scale).float())
        noisy_columns = find_columns_with_role(columns, DATE_IDENTIFYING)
        self.register_buffer("noisy_columns", torch.tensor(noisy_columns).long())

    def forward(self, features: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        """[row, column] -> [row] category ids by column name, and [row, n_numbers] z-scores"""
        numbers = (features * self.scale + self.shift).clamp_(-_MAX_Z_SCORE, _MAX_Z_SCORE)
        if self.training and self.date_noise_std:
            noise = torch.randn(len(numbers), len(self.noisy_columns), device=numbers.device)
            numbers.index_add_(1, self.noisy_columns, noise, alpha=self.date_noise_std)
        return {name: features[:, i].long() for name, i in self.categories.items()}, numbers


def make_embedding(row_count: int, d_embedding: int) -> nn.Embedding:
    """Return an embedding initialized near zero, so that an untrained row adds almost nothing."""
    embedding = nn.Embedding(row_count, d_embedding)
    nn.init.normal_(embedding.weight, std=0.05)
    return embedding


def make_zero_init_linear(d_in: int, d_out: int) -> nn.Linear:
    """Return an output layer of zeros, so that an untrained network predicts the baseline."""
    layer = nn.Linear(d_in, d_out)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer
