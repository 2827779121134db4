"""The curve networks: a pair-day's features to its log duration at every knot of the day.

    log curve = baseline + embedding network + day effect + transformer

The networks see the weekday but not the date, so they cannot memorize a day's weather. The date
acts only through the day effect, which is linear in a few latent factors per day. A small network
supplies its loadings: how each factor changes a pair's curve.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from taxi_eta.bundle.layout import Column
from taxi_eta_train.curves.settings import CurveConfig
from taxi_eta_train.curves.tables import build_baseline_matrix
from taxi_eta_train.features.columns import (
    CATEGORY_SIZES,
    CURVE_INPUT,
    DAY_FACTOR,
    find_columns_with_role,
)
from taxi_eta_train.members.networks.inputs import (
    InputEncoder,
    make_embedding,
    make_zero_init_linear,
)
from taxi_eta_train.members.networks.regressor import LOG_OUTPUT_SCALE
from taxi_eta_train.members.networks.transformer import FTTransformer
from taxi_eta_train.runtime.train_loop import enable_mixed_precision

_D_LOADING_ZONE = 12


class EmbeddingMlp(nn.Module):
    """Zone embeddings and numeric features through two ReLU layers."""

    def __init__(self, encoder: InputEncoder, *, d_zone: int, d_hidden: int) -> None:
        super().__init__()
        self.embeddings = nn.ModuleDict(
            {name: make_embedding(CATEGORY_SIZES[name], d_zone) for name in encoder.categories}
        )
        self.layers = nn.Sequential(
            nn.Linear(encoder.n_numbers + len(self.embeddings) * d_zone, d_hidden),
            nn.ReLU(),
            nn.Linear(d_hidden, d_hidden),
            nn.ReLU(),
        )
        self.d_out = d_hidden

    def forward(self, category_ids: dict[str, Tensor], numbers: Tensor) -> Tensor:
        vectors = (table(category_ids[name]) for name, table in self.embeddings.items())
        return self.layers(torch.cat([numbers, *vectors], dim=1))  # [row, d_out]


class DayEffect(nn.Module):
    """A log curve that is bilinear in a day's factors and a pair's vector.

    That vector does not see the weekday. A factor therefore means the same on every day, and what
    it learns from 27 December on a Tuesday applies when that date is a Friday.
    """

    input_columns: Tensor

    def __init__(
        self, columns: Sequence[Column], features: np.ndarray, knot_count: int, config: CurveConfig
    ) -> None:
        super().__init__()
        inputs = find_columns_with_role(columns, CURVE_INPUT)
        inputs = [index for index in inputs if columns[index].table in ("pairs", "fleets")]
        self.register_buffer("input_columns", torch.tensor(inputs))
        self.encoder = InputEncoder([columns[index] for index in inputs], features[:, inputs])
        width = config.d_loading
        self.backbone = EmbeddingMlp(self.encoder, d_zone=_D_LOADING_ZONE, d_hidden=width)
        # Random, not zero: a product of zero-initialized terms gets no gradient.
        self.gates = nn.Parameter(0.3 * torch.randn(config.day_factors, width))
        self.projection = nn.Parameter(0.1 * width**-0.5 * torch.randn(width, knot_count))
        self.citywide = nn.Parameter(0.003 * torch.randn(config.day_factors, knot_count))

    def forward(self, features: Tensor, factors: Tensor) -> Tensor:
        """[row, column], [row, factor] -> [row, knot]"""
        gated = self._embed_pairs(features) * (factors @ self.gates)
        return gated @ self.projection + factors @ self.citywide

    def compute_loadings(self, features: Tensor, knot_weights: Tensor) -> Tensor:
        """Return the effect's [trip, factor] derivatives, at [trip, knot] interpolation weights."""
        projected = self._embed_pairs(features) * (knot_weights @ self.projection.T)
        return projected @ self.gates.T + knot_weights @ self.citywide.T

    @torch.no_grad()
    def change_basis(self, basis: Tensor) -> None:
        """Take new factors from now on, such that old factors = `basis` @ new factors."""
        self.gates.copy_(basis.T @ self.gates)
        self.citywide.copy_(basis.T @ self.citywide)

    def _embed_pairs(self, features: Tensor) -> Tensor:
        return self.backbone(*self.encoder(features.index_select(1, self.input_columns)))


class CascadeOutput(NamedTuple):
    curves: list[Tensor]  # [row, knot] after each network, without the day effect
    hidden: Tensor  # [row, d_hidden] of the first network


class CurveCascade(nn.Module):
    """Starts from the baseline's log curve, to which each network adds a correction."""

    baseline_matrix: Tensor
    input_columns: Tensor

    def __init__(
        self, columns: Sequence[Column], features: np.ndarray, knot_count: int, config: CurveConfig
    ) -> None:
        """`features`, [row, column], are a sample from which to standardize the inputs."""
        super().__init__()
        input_columns = find_columns_with_role(columns, CURVE_INPUT)
        factor_columns = find_columns_with_role(columns, DAY_FACTOR)
        self.factor_columns = slice(factor_columns[0], factor_columns[-1] + 1)
        self.register_buffer("input_columns", torch.tensor(input_columns))
        baseline_matrix = torch.from_numpy(build_baseline_matrix(columns, knot_count))
        self.register_buffer("baseline_matrix", baseline_matrix)
        self.encoder = InputEncoder([columns[i] for i in input_columns], features[:, input_columns])
        backbones = [_build_backbone(name, self.encoder, config) for name in config.networks]
        self.backbones = nn.ModuleList(backbones)
        self.heads = nn.ModuleList(make_zero_init_linear(b.d_out, knot_count) for b in backbones)
        self.d_hidden: int = backbones[0].d_out
        self.day_effect = DayEffect(columns, features, knot_count, config)
        self.outputs_every_curve = False

    def forward(self, features: Tensor) -> Tensor:
        """[row, column] -> [row, knot] log seconds; or every network's curve, concatenated."""
        curves = self.run_networks(features).curves
        day_effect = self.day_effect(features, features[:, self.factor_columns])
        if self.outputs_every_curve:
            return torch.cat([curve + day_effect for curve in curves], dim=1)
        return curves[-1] + day_effect

    def run_networks(self, features: Tensor) -> CascadeOutput:
        inputs = self.encoder(features.index_select(1, self.input_columns))
        with enable_mixed_precision() if self.training else nullcontext():
            hiddens = [backbone(*inputs).float() for backbone in self.backbones]
        curves = [features @ self.baseline_matrix]
        for head, hidden in zip(self.heads, hiddens, strict=True):
            curves.append(curves[-1] + LOG_OUTPUT_SCALE * head(hidden))
        return CascadeOutput(curves[1:], hiddens[0])


def _build_backbone(
    name: str, encoder: InputEncoder, config: CurveConfig
) -> EmbeddingMlp | FTTransformer:
    if name == "embedding":
        return EmbeddingMlp(encoder, d_zone=config.d_zone, d_hidden=config.d_hidden)
    return FTTransformer(
        categories=[*encoder.categories],
        n_numbers=encoder.n_numbers,
        n_mixed_tokens=0,
        d_token=config.d_token,
        d_feed_forward=config.d_feed_forward,
        n_layers=1,
        n_heads=1,
        dropout=0,
    )
