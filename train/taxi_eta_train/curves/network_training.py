"""Fits the curve networks on every pair-day, with free day factors as random effects."""

from collections.abc import Iterator

import numpy as np
import polars as pl
import torch
from torch import Tensor, nn
from torch.nn.functional import smooth_l1_loss

from taxi_eta_train.curves.dataset import CurveDataset, PairDays
from taxi_eta_train.curves.network import CurveCascade
from taxi_eta_train.curves.settings import CurveConfig
from taxi_eta_train.data.calendar import get_calendar
from taxi_eta_train.data.dataset import EXTRA_FLEET, TRAINING_FLEETS
from taxi_eta_train.data.sampling import solve_capped_scale
from taxi_eta_train.members.networks.inputs import make_embedding
from taxi_eta_train.members.networks.interpolation import interpolate_curves
from taxi_eta_train.members.networks.regressor import DetourHead
from taxi_eta_train.runtime.train_loop import get_device, to_tensor, train_epochs

TYPICAL_SECONDS = 900

# Trips of one pair-day share their route and their day, so n of them count as n / (1 + n / this).
_SATURATION_TRIPS = 30
# Likewise for a pair's month, whose season and roadworks say little about other months.
_MONTH_SATURATION_TRIPS = 150
_MONTH_DAYS = 28
_EVENT_WEIGHT = 2  # holidays are few, and the day factors have to learn their patterns
_MAX_FLEET_UPWEIGHT = 20
_MAX_DURATION_WEIGHT = 4
_EARLY_NETWORK_LOSS_WEIGHT = 0.1  # keeps each network's own curve a usable prediction
# The penalty on a day's squared effect: a Gaussian prior worth this many trips, plus a floor that
# leaves to the networks whatever all days have in common.
_DAY_PRIOR_TRIPS = 300
_MIN_DAY_PENALTY = 0.02
_FACTOR_SCALE = 3  # the factors' learning rate, relative to the other parameters'


def train_cascade(
    cascade: CurveCascade, dataset: CurveDataset, main_fleet: int, config: CurveConfig
) -> Iterator[None]:
    """Train `cascade` in place, yielding after each epoch. The free factors are then discarded."""
    keys, trip_counts = dataset.pair_days, np.diff(dataset.trip_starts)
    row_weight = _compute_row_weights(dataset, main_fleet, config.min_fleet_share)
    # Importance sampling: a heavy row is drawn more often, and the loss has the remaining weight.
    priority = np.minimum(row_weight, np.sqrt(row_weight))
    scale = solve_capped_scale(priority, np.ones(len(priority)), config.rows)
    probability = np.minimum(priority * min(scale, 1 / priority[priority > 0].min()), 1)
    loss_weight = row_weight / probability.clip(1e-9) * (probability.sum() / row_weight.sum())
    trip_weight = (loss_weight / trip_counts).astype(np.float32)

    _, day_index = np.unique(keys.day_row, return_inverse=True)
    day_penalty = to_tensor(
        _DAY_PRIOR_TRIPS / np.bincount(day_index, trip_counts) + _MIN_DAY_PENALTY
    )
    free_factors = make_embedding(len(day_penalty), config.day_factors).to(get_device())
    nn.init.normal_(free_factors.weight, std=0.003)
    detour_head = DetourHead(cascade.d_hidden).to(get_device())

    def compute_loss(row_indices: Tensor) -> Tensor:
        rows = row_indices.cpu().numpy()
        owner_indices, trips = dataset.get_trips(rows)
        owners, days = (
            torch.as_tensor(i, device=get_device()) for i in (owner_indices, day_index[rows])
        )
        minutes, log_seconds, detour = map(to_tensor, trips)

        features = to_tensor(dataset.featurize(keys.take(rows)))
        curves, hidden = cascade.run_networks(features)
        day_curves = cascade.day_effect(features, _FACTOR_SCALE * free_factors(days))
        day_effect = interpolate_curves(day_curves, owners, minutes)
        *early, predicted = (interpolate_curves(c, owners, minutes) + day_effect for c in curves)

        def compute_huber(log_prediction: Tensor) -> Tensor:
            return smooth_l1_loss(
                log_prediction, log_seconds, reduction="none", beta=config.huber_delta
            )

        given_detour = predicted + detour_head(hidden, detour, owners)
        losses = compute_huber(predicted).lerp(compute_huber(given_detour), config.detour_weight)
        for log_prediction in early:
            losses = losses + _EARLY_NETWORK_LOSS_WEIGHT * compute_huber(log_prediction)
        losses = losses + day_penalty[days][owners] * day_effect.square()
        # The metric is in seconds, so a log error costs in proportion to the duration.
        duration_weight = (predicted.detach().exp() / TYPICAL_SECONDS).clamp(
            max=_MAX_DURATION_WEIGHT
        )
        return (to_tensor(trip_weight[rows])[owners] * duration_weight * losses).sum() / len(rows)

    return train_epochs(
        nn.ModuleList([cascade, free_factors, detour_head]),
        compute_loss,
        probability,
        epochs=config.epochs,
        batch_size=config.batch_size,
        learning_rate=config.learning_rate,
        decay_epochs=config.decay_epochs,
        muon=True,
        description="Curve networks",
    )


def _compute_row_weights(
    dataset: CurveDataset, main_fleet: int, min_fleet_share: float
) -> np.ndarray:
    """Return each pair-day's total weight in the loss, which is 0 on the validation days."""
    keys, trip_counts = dataset.pair_days, np.diff(dataset.trip_starts)
    effective_trips = trip_counts / (1 + (trip_counts - 1) / _SATURATION_TRIPS)
    weight = keys.weight * effective_trips * ~dataset.is_held_out[keys.day_row]
    weight = _balance_months(keys, weight)
    weight[get_calendar()["occasion"].to_numpy()[keys.day_row] > 0] *= _EVENT_WEIGHT
    fleet_totals = np.bincount(keys.fleet, weight, len(TRAINING_FLEETS))
    upweight = min_fleet_share * fleet_totals[main_fleet] / fleet_totals.clip(1e-9)
    upweight[EXTRA_FLEET] = 1
    return weight * upweight.clip(1, _MAX_FLEET_UPWEIGHT)[keys.fleet]


def _balance_months(keys: PairDays, weight: np.ndarray) -> np.ndarray:
    """Return `weight` moved from each pair's dense months to its thin ones, keeping its total."""
    months_back = (keys.day_row.max() - keys.day_row) // _MONTH_DAYS
    rows = pl.DataFrame(
        {"pair": keys.pair, "fleet": keys.fleet, "month": months_back, "weight": weight}
    )
    original = pl.col("weight")
    month_total = original.sum().over("pair", "fleet", "month")
    rows = rows.with_columns(saturated=original / (1 + month_total / _MONTH_SATURATION_TRIPS))
    scale = (original.sum() / pl.col("saturated").sum().clip(1e-12)).over("pair", "fleet")
    return rows.select(pl.col("saturated") * scale).to_series().to_numpy(writable=True)
