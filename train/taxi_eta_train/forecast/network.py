"""A convolutional forecaster from 64 days to the next 64, bagged over five folds."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from taxi_eta_train.forecast.baselines import compute_fibonacci_median
from taxi_eta_train.forecast.series import HORIZON_DAYS, from_log_scale, slice_horizon, to_log_scale
from taxi_eta_train.runtime.train_loop import (
    get_device,
    predict_in_batches,
    to_tensor,
    train_epochs,
)

_FOLD_COUNT = 5
_MAX_TRAINING_WINDOWS = 2_000
_MIN_ORIGIN_COUNT = 35
_MIN_STD = 0.005
_EPOCHS = 4
_BATCH_SIZE = 64
_LEARNING_RATE = 2e-3


class ConvForecaster(nn.Module):
    def __init__(
        self, *, filter_count: int = 140, first_width: int = 130, second_width: int = 120
    ) -> None:
        super().__init__()
        self.convolution = nn.Sequential(
            nn.Conv1d(1, filter_count, 3), nn.ReLU(), nn.AvgPool1d(2), nn.Flatten()
        )
        pooled_length = (HORIZON_DAYS - 2) // 2
        self.dense = nn.Sequential(
            nn.Linear(filter_count * pooled_length + 2, first_width),  # + the level and the std
            nn.ReLU(),
            nn.Linear(first_width, second_width),
            nn.ReLU(),
            nn.Linear(second_width, HORIZON_DAYS),
        )

    def forward(self, inputs: Tensor) -> Tensor:
        """Map the rows of `_build_inputs` to [row, HORIZON_DAYS] in log10(x + 1)."""
        standardized_days, level, std = inputs.split([HORIZON_DAYS, 1, 1], dim=1)
        hidden = torch.cat([self.convolution(standardized_days[:, None]), level, std], dim=1)
        return level + std * self.dense(hidden)


def fit_networks(series: np.ndarray, seed: int) -> list[ConvForecaster]:
    """Return one network per fold of `series`, [series, day]; none if a fold has no usable data."""
    torch.set_num_threads(1)  # more gain little on such batches, and busy-wait under load
    origin_count = max(_MAX_TRAINING_WINDOWS // len(series), _MIN_ORIGIN_COUNT)
    all_origins = np.arange(HORIZON_DAYS, series.shape[1])
    origins = np.random.default_rng(seed).permutation(all_origins)[:origin_count].tolist()
    inputs = np.concatenate([_build_inputs(series[:, :origin]) for origin in origins])
    targets = np.concatenate([to_log_scale(slice_horizon(series, origin)) for origin in origins])
    folds = np.repeat(np.arange(len(origins)) % _FOLD_COUNT, len(series))
    is_usable = ~np.isnan(inputs).any(axis=1) & ~np.isnan(targets).all(axis=1)
    if len(np.unique(folds[is_usable])) < _FOLD_COUNT:
        return []
    torch.manual_seed(seed)
    training_masks = (is_usable & (folds != fold) for fold in range(_FOLD_COUNT))
    return [
        _train_network(to_tensor(inputs[mask]), to_tensor(targets[mask])) for mask in training_masks
    ]


def forecast_with_networks(networks: Sequence[ConvForecaster], series: np.ndarray) -> np.ndarray:
    """Return [series, HORIZON_DAYS]: the networks' median forecast for the days after `series`."""
    inputs = _build_inputs(series)
    log_forecasts = [predict_in_batches(network, inputs) for network in networks]
    return from_log_scale(np.median(log_forecasts, axis=0))


def _build_inputs(series: np.ndarray) -> np.ndarray:
    """Return [series, HORIZON_DAYS + 2]: the last days standardized, their level and their std."""
    level = to_log_scale(compute_fibonacci_median(series))[:, None]
    centered = np.nan_to_num(to_log_scale(series[:, -HORIZON_DAYS:]) - level)  # 0 if unknown
    std = np.maximum(centered.std(axis=1, keepdims=True), _MIN_STD)
    return np.hstack([centered / std, level, std])


def _train_network(inputs: Tensor, targets: Tensor) -> ConvForecaster:
    network = ConvForecaster().to(get_device())
    is_known, targets = ~targets.isnan(), targets.nan_to_num()

    def compute_loss(rows: Tensor) -> Tensor:  # the absolute error in logs approximates SMAPE
        return ((network(inputs[rows]) - targets[rows]).abs() * is_known[rows]).mean()

    weights = np.ones(len(inputs))
    for _ in train_epochs(
        network,
        compute_loss,
        weights,
        epochs=_EPOCHS,
        batch_size=_BATCH_SIZE,
        learning_rate=_LEARNING_RATE,
    ):
        pass
    return network
