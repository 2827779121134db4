"""Quantile regression for a trip's 10th and 90th percentiles, as ratios to its prediction."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from taxi_eta.bundle.layout import Column
from taxi_eta_train.features.columns import CATEGORY_SIZES
from taxi_eta_train.members.networks.inputs import InputEncoder, make_embedding
from taxi_eta_train.members.networks.interpolation import interpolate_curves
from taxi_eta_train.runtime.train_loop import (
    get_device,
    predict_in_batches,
    to_tensor,
    train_epochs,
)

QUANTILES = (0.1, 0.9)

_D_HIDDEN = 48
_MAX_LOG_RATIO = 3
_INITIAL_LOGIT = -2  # gives a typical width
_CALIBRATION_PSEUDOCOUNT = 200  # trips; shrinks the calibration toward no change
_MIN_CALIBRATION_SCALE = 0.1


class Residuals(NamedTuple):
    """Trips with a point prediction's errors."""

    features: np.ndarray  # [trip, column]
    log_residual: np.ndarray  # [trip]: log(observed / predicted), at the last year's dispersion
    minute: np.ndarray  # [trip], since the traffic day began
    day: np.ndarray  # [trip]
    weight: np.ndarray  # [trip]

    def take(self, trips: np.ndarray | slice) -> "Residuals":
        return Residuals(*(field[trips] for field in self))


class IntervalNetwork(nn.Module):
    """Maps features to `knot_count` ratios below 1, then as many above 1, which cannot cross."""

    max_log_ratios: Tensor

    def __init__(
        self,
        columns: Sequence[Column],
        features: np.ndarray,
        *,
        knot_count: int,
        use_categories: bool,
    ) -> None:
        super().__init__()
        self.encoder = InputEncoder(columns, features, date_noise_std=1)
        self.hidden = nn.Linear(self.encoder.n_numbers, _D_HIDDEN)
        categories = self.encoder.categories if use_categories else {}
        self.embeddings = nn.ModuleDict(
            {name: make_embedding(CATEGORY_SIZES[name], _D_HIDDEN) for name in categories}
        )
        self.head = nn.Linear(_D_HIDDEN, 2 * knot_count)
        signs = torch.tensor([-1.0, 1.0]).repeat_interleave(knot_count)
        self.register_buffer("max_log_ratios", _MAX_LOG_RATIO * signs)
        self.event_effect: nn.Module | None = None  # features to a [row, 1] scale

    def forward(self, features: Tensor) -> Tensor:
        return self.compute_log_ratios(features).exp()

    def compute_log_ratios(self, features: Tensor) -> Tensor:
        """[row, column] -> [row, 2 * knot_count]"""
        category_ids, numbers = self.encoder(features)
        vectors = (table(category_ids[name]) for name, table in self.embeddings.items())
        hidden = nn.functional.silu(sum(vectors, self.hidden(numbers)))
        log_ratios = self.max_log_ratios * (self.head(hidden) + _INITIAL_LOGIT).sigmoid()
        return log_ratios * self.event_effect(features) if self.event_effect else log_ratios


def fit_intervals(
    columns: Sequence[Column],
    residuals: Residuals,
    seed: int,
    *,
    knot_count: int = 1,
    use_categories: bool = False,
) -> IntervalNetwork:
    """Return a network trained on `residuals` with the pinball loss."""
    torch.manual_seed(seed)
    model = IntervalNetwork(
        columns, residuals.features, knot_count=knot_count, use_categories=use_categories
    ).to(get_device())
    features, log_residual, minute = map(to_tensor, residuals[:3])
    quantiles = torch.tensor(QUANTILES, device=get_device())

    def compute_pinball_loss(rows: Tensor) -> Tensor:
        bounds = _interpolate_bounds(model.compute_log_ratios(features[rows]), minute[rows])
        excess = log_residual[rows, None] - bounds
        return torch.maximum(quantiles * excess, (quantiles - 1) * excess).mean()

    epochs = train_epochs(
        model,
        compute_pinball_loss,
        residuals.weight / residuals.weight.max(),
        epochs=12,
        batch_size=1024,
        learning_rate=5e-3,
        weight_decay=0.1,
        description="Intervals",
    )
    list(epochs)
    return model


def calibrate_intervals(model: IntervalNetwork, validation: Residuals) -> float:
    """Scale each bound of `model` until it excludes a tenth of `validation` (split conformal).

    Returns the cross-validated coverage: alternate days are tested at the other days' scale.
    """
    scores = compute_conformity_scores(model, validation)

    def compute_scale(trip_scores: np.ndarray) -> np.ndarray:
        if not len(trip_scores):
            return np.ones(2)
        shrinkage = len(trip_scores) / (len(trip_scores) + _CALIBRATION_PSEUDOCOUNT)
        scale = np.quantile(trip_scores, QUANTILES[1], axis=0).clip(_MIN_CALIBRATION_SCALE)
        return scale**shrinkage

    is_odd = np.unique(validation.day, return_inverse=True)[1] % 2 == 1
    limits = np.where(
        is_odd[:, None], compute_scale(scores[~is_odd]), compute_scale(scores[is_odd])
    )
    knot_count = len(model.max_log_ratios) // 2
    model.max_log_ratios *= to_tensor(compute_scale(scores).repeat(knot_count))
    return float((scores <= limits).all(axis=1).mean())


def compute_conformity_scores(model: IntervalNetwork, residuals: Residuals) -> np.ndarray:
    """Return [trip, (lower, upper)]: the scale at which each bound would just contain the trip."""
    log_ratios = torch.from_numpy(predict_in_batches(model, residuals.features)).log()
    bounds = _interpolate_bounds(log_ratios, torch.tensor(residuals.minute).float())
    return residuals.log_residual[:, None] / bounds.numpy()


def _interpolate_bounds(log_ratios: Tensor, minute: Tensor) -> Tensor:
    """[trip, 2 * knot_count], [trip] -> [trip, (lower, upper)]"""
    rows = torch.arange(len(minute), device=minute.device)
    bounds = [interpolate_curves(curves, rows, minute) for curves in log_ratios.chunk(2, dim=1)]
    return torch.stack(bounds, dim=1)
