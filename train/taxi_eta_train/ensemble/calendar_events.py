"""A multiplicative effect per calendar event, area and hour, such as New Year's night in Midtown.

The members are regularized against learning single days, so they underfit these small cells. Their
remaining error there is estimated afterwards, from every year.
"""

import numpy as np
import torch
from torch import Tensor, nn

from taxi_eta.domain.areas import AREAS
from taxi_eta.domain.requests import to_pair_index
from taxi_eta_train.data.calendar import N_EVENT_KINDS
from taxi_eta_train.data.regressors import compute_rbf
from taxi_eta_train.features.dataset import TrainingDataset

_TABLE_SHAPE = N_EVENT_KINDS, len(AREAS), 24
_KEY_COLUMNS = "occasion_kind", "pickup_zone", "dropoff_zone", "minute"
_THRESHOLD_STANDARD_ERRORS = 1.5  # of the non-negative garrote, which zeroes a smaller mean
_PSEUDOCOUNT = 20  # trips

_HOUR_DIFFERENCES = np.subtract.outer(np.arange(24), np.arange(24))
# Pooling kernels over areas and over hours, from broad to narrow.
_KERNELS = (
    (np.ones((len(AREAS), len(AREAS))), compute_rbf(_HOUR_DIFFERENCES, 1)),
    (np.eye(len(AREAS)), np.ones((24, 24))),
    (np.eye(len(AREAS)), compute_rbf(_HOUR_DIFFERENCES, 1.5)),
)


class CalendarEventEffect(nn.Module):
    """Maps [row, column] features to [row, 1] factors, which are 1 on ordinary days."""

    areas: Tensor  # [pair]
    factors: Tensor  # [event kind, area, hour]

    def __init__(
        self, trips: TrainingDataset, log_residuals: np.ndarray, areas: np.ndarray
    ) -> None:
        """Estimate the factors from [trip] `log_residuals`, relative to the held-out days' mean."""
        super().__init__()
        log_residuals = log_residuals - log_residuals[trips.held_out].mean()
        self.key_columns = [trips.get_column_index(name) for name in _KEY_COLUMNS]
        self.register_buffer("areas", torch.tensor(areas))
        cells = self._compute_cell_indices(torch.tensor(trips.features)).numpy()
        totals, weights, squared_weights = (
            np.bincount(cells, values, np.prod(_TABLE_SHAPE)).reshape(_TABLE_SHAPE)
            for values in (trips.weight * log_residuals, trips.weight, trips.weight**2)
        )
        effect = np.zeros(_TABLE_SHAPE)
        for area_kernel, hour_kernel in _KERNELS:
            pooled_weight = area_kernel @ weights @ hour_kernel + _PSEUDOCOUNT
            mean = area_kernel @ (totals - weights * effect) @ hour_kernel / pooled_weight
            pooled_squares = area_kernel @ squared_weights @ hour_kernel**2
            variance = log_residuals.var() * pooled_squares / pooled_weight**2
            shrinkage = 1 - _THRESHOLD_STANDARD_ERRORS**2 * variance / (mean**2 + 1e-12)
            effect += mean * shrinkage.clip(0)
        effect[0] = 0
        self.register_buffer("factors", torch.tensor(np.exp(effect)).float())

    def forward(self, features: Tensor) -> Tensor:
        return self.factors.ravel()[self._compute_cell_indices(features), None]

    def _compute_cell_indices(self, features: Tensor) -> Tensor:
        kind, pickup, dropoff, minute = (features[:, i].long() for i in self.key_columns)
        area = self.areas[to_pair_index(pickup, dropoff)].long()  # type: ignore[type-var]
        return (kind * len(AREAS) + area) * 24 + minute // 60
