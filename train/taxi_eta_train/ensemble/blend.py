"""A weighted mean of the members' predictions, with fixed or request-dependent weights."""

import numpy as np
import torch
from torch import Tensor, nn

from taxi_eta_train.ensemble.calendar_events import CalendarEventEffect
from taxi_eta_train.ensemble.settings import BlendConfig
from taxi_eta_train.features.columns import CONTEXT, find_columns_with_role
from taxi_eta_train.features.dataset import TrainingDataset
from taxi_eta_train.members.networks.inputs import MIN_BINARY_STD, make_zero_init_linear
from taxi_eta_train.runtime.train_loop import get_device, to_tensor, train_epochs

_L2_PENALTY_SECONDS = 0.3  # shrinks the stacker toward the recipe's fixed weights


class Stacker(nn.Module):
    """Maps [row, features then each member's seconds] to [row, 1] seconds.

    The weights are a softmax, so the result lies between the members' predictions.
    """

    context_columns: Tensor
    mean: Tensor
    scale: Tensor
    log_prior_weights: Tensor

    def __init__(self, dataset: TrainingDataset, prior_weights: list[float]) -> None:
        super().__init__()
        columns = find_columns_with_role(dataset.columns, CONTEXT)
        if dataset.baseline_column is not None:
            columns.append(dataset.baseline_column)
        context = torch.from_numpy(dataset.features[:, columns])
        self.register_buffer("context_columns", torch.tensor(columns))
        self.register_buffer("mean", context.mean(dim=0))
        self.register_buffer("scale", 1 / context.std(dim=0, correction=0).clamp(MIN_BINARY_STD))
        self.register_buffer("log_prior_weights", torch.tensor(prior_weights).log())
        self.gate = make_zero_init_linear(len(columns), len(prior_weights))
        self.event_effect: CalendarEventEffect | None = None

    def forward(self, stacked: Tensor) -> Tensor:
        context = (stacked.index_select(1, self.context_columns) - self.mean) * self.scale
        weights = (self.log_prior_weights + self.gate(context)).softmax(dim=1)  # [row, member]
        member_seconds = stacked[:, -len(self.log_prior_weights) :]
        seconds = (weights * member_seconds).sum(dim=1, keepdim=True)
        return seconds * self.event_effect(stacked) if self.event_effect else seconds


def fit_blend(
    validation: TrainingDataset, stacked: np.ndarray, config: BlendConfig, seed: int
) -> Stacker:
    """Return the blend. `stacked` is `validation`'s features, then each member's seconds."""
    torch.manual_seed(seed)
    model = Stacker(validation, list(config.members.values())).to(get_device())
    inputs, seconds = to_tensor(stacked), to_tensor(validation.seconds)

    def compute_loss(rows: Tensor) -> Tensor:
        mae = (model(inputs[rows])[:, 0] - seconds[rows]).abs().mean()
        return mae + _L2_PENALTY_SECONDS * sum(p.square().sum() for p in model.parameters())

    if config.stacker:
        weight = validation.weight / validation.weight.max()
        list(
            train_epochs(
                model, compute_loss, weight, epochs=20, batch_size=2048, learning_rate=0.02
            )
        )
    return model
