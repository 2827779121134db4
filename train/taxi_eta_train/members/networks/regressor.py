"""A bagged neural network as an ensemble member: its configuration, loss and training."""

from collections.abc import Callable, Iterator
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from taxi_eta_train.features.columns import DATE_IDENTIFYING
from taxi_eta_train.features.dataset import TrainingDataset
from taxi_eta_train.members.member import BaggedConfig, FitInputs, FittedModel, iter_bag_weights
from taxi_eta_train.members.networks.graph import export_network_to_onnx
from taxi_eta_train.members.networks.inputs import InputEncoder, make_zero_init_linear
from taxi_eta_train.runtime.settings import Fraction, NonNegativeFloat, PositiveInt
from taxi_eta_train.runtime.train_loop import (
    enable_mixed_precision,
    get_device,
    predict_in_batches,
    to_tensor,
    train_epochs,
)

LOG_OUTPUT_SCALE = 0.3  # the log ratio to the baseline duration that one unit of output stands for

_LOSS_SCALE_SECONDS = 300  # brings the loss near 1
_TYPICAL_ELASTICITY = 0.6  # of duration with respect to distance, within a pair
_DETOUR_INTERCEPT_SCALE = 0.1

# Builds a module that maps the encoder's output to [row, d_out], and has the attribute `d_out`.
BackboneFactory = Callable[[InputEncoder], Any]


class NetworkConfig(BaggedConfig):
    REQUIRED_ROLES: ClassVar = {"day_blur": DATE_IDENTIFYING}

    epochs: PositiveInt
    batch_size: Annotated[int, Field(ge=2)]
    weight_decay: NonNegativeFloat = 0
    decay_epochs: NonNegativeFloat = 0  # more weight decay, given as a time constant
    huber_seconds: NonNegativeFloat = 0  # 0 is the L1 loss
    clip_norm: NonNegativeFloat = 0
    muon: bool = False
    dropout: Fraction = 0
    day_blur: NonNegativeFloat = 0  # std of the noise on date-identifying inputs
    detour_weight: Fraction = 0  # the auxiliary head's share of the loss


class DetourHead(nn.Module):
    """An auxiliary head that sees each trip's metered distance, and is dropped after training.

    The distance explains part of the noise, so the backbone learns more from the same trips.
    """

    def __init__(self, d_hidden: int) -> None:
        super().__init__()
        self.linear = make_zero_init_linear(d_hidden, 2)

    def forward(self, hidden: Tensor, detour: Tensor, rows: Tensor | slice = slice(None)) -> Tensor:
        """Return [trip] log ratios, from [row, d_hidden] vectors and each trip's row and detour."""
        intercept, slope = (LOG_OUTPUT_SCALE * self.linear(hidden)).T
        return (
            _DETOUR_INTERCEPT_SCALE * intercept[rows] + (_TYPICAL_ELASTICITY + slope[rows]) * detour
        )


class Regressor(nn.Module):
    """Maps [row, column] features to [row, 1] seconds, averaging the outputs of its bags."""

    def __init__(
        self, dataset: TrainingDataset, build_backbone: BackboneFactory, config: NetworkConfig
    ) -> None:
        super().__init__()
        self.encoder = InputEncoder(
            dataset.columns, dataset.features, date_noise_std=config.day_blur
        )
        backbones = [build_backbone(self.encoder) for _ in range(config.bags)]
        self.backbones = nn.ModuleList(backbones)
        self.d_hidden: int = backbones[0].d_out
        self.heads = nn.ModuleList(make_zero_init_linear(self.d_hidden, 1) for _ in backbones)
        self.baseline_column = dataset.baseline_column
        self.median_seconds = float(np.median(dataset.seconds))
        self.std_seconds = float(dataset.seconds.std())

    def forward(self, features: Tensor) -> Tensor:
        inputs = self.encoder(features)
        bags = zip(self.backbones, self.heads, strict=True)
        outputs = [head(backbone(*inputs)) for backbone, head in bags]
        return self.to_seconds(features, sum(outputs[1:], outputs[0]) / len(outputs))

    def to_seconds(self, features: Tensor, output: Tensor) -> Tensor:
        """Convert a head's output: a log ratio to the baseline or, without one, a z-score."""
        if self.baseline_column is None:
            return self.median_seconds + self.std_seconds * output
        log_baseline = features[:, self.baseline_column : self.baseline_column + 1]
        return (log_baseline + LOG_OUTPUT_SCALE * output).exp()


def fit_network(
    inputs: FitInputs, build_backbone: BackboneFactory, config: NetworkConfig
) -> FittedModel:
    """Train the bags an epoch at a time, and return their mean with its learning curve."""
    training, validation = inputs.training, inputs.validation
    torch.manual_seed(inputs.seed)
    model = Regressor(training, build_backbone, config).to(get_device())
    day_factor = np.exp(config.day_effect * training.day_effect)
    features = to_tensor(training.features)
    outcomes = to_tensor(np.column_stack([training.seconds, day_factor, training.detour]))
    bag_trainers = [
        _train_bag(model, bag, features, outcomes, row_weight, config)
        for bag, row_weight in enumerate(iter_bag_weights(training, config, inputs.seed))
    ]
    learning_curve = [
        validation.compute_mae(predict_in_batches(model, validation.features)[:, 0])
        for _ in zip(*bag_trainers, strict=True)
    ]
    return FittedModel(export_network_to_onnx(model, training.features), learning_curve)


def _train_bag(
    model: Regressor,
    bag: int,
    features: Tensor,
    outcomes: Tensor,
    row_weight: np.ndarray,
    config: NetworkConfig,
) -> Iterator[None]:
    """Yield after each epoch. `outcomes` is [row, (seconds, day factor, detour)]."""
    backbone, head = model.backbones[bag], model.heads[bag]
    detour_head = DetourHead(model.d_hidden).to(get_device())

    def compute_loss(rows: Tensor) -> Tensor:
        batch = features.index_select(0, rows)
        seconds, day_factor, detour = outcomes.index_select(0, rows).T
        inputs = model.encoder(batch)
        with enable_mixed_precision():
            hidden = backbone(*inputs).float()
        predicted = model.to_seconds(batch, head(hidden))[:, 0] * day_factor

        def compute_huber(prediction: Tensor) -> Tensor:
            huber = nn.functional.smooth_l1_loss(prediction, seconds, beta=config.huber_seconds)
            return huber / _LOSS_SCALE_SECONDS

        if not config.detour_weight:
            return compute_huber(predicted)
        given_detour = predicted * detour_head(hidden, detour).exp()
        return compute_huber(predicted).lerp(compute_huber(given_detour), config.detour_weight)

    return train_epochs(
        nn.ModuleList([model.encoder, backbone, head, detour_head]),
        compute_loss,
        row_weight / row_weight.max(),
        epochs=config.epochs,
        batch_size=config.batch_size,
        learning_rate=config.learning_rate,
        weight_decay=config.weight_decay,
        decay_epochs=config.decay_epochs,
        clip_norm=config.clip_norm,
        muon=config.muon,
        description=f"{type(backbone).__name__}, bag {bag + 1} of {config.bags}",
    )
