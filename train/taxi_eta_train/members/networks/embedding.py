"""The embedding member's two architectures. Each maps categories and numbers to [row, d_out]."""

from typing import Literal

import torch
from torch import Tensor, nn

from taxi_eta_train.features.columns import CATEGORY_SIZES
from taxi_eta_train.members.member import FitInputs, FittedModel
from taxi_eta_train.members.networks.inputs import InputEncoder, make_embedding
from taxi_eta_train.members.networks.regressor import NetworkConfig, fit_network
from taxi_eta_train.runtime.settings import PositiveInt

_PAIR_HASH = 7919
_PAIR_BUCKETS = 16_384
_D_PAIR = 16
_D_EVENT = 16


class Config(NetworkConfig):
    kind: Literal["two_branch", "residual"]
    d_zone: PositiveInt
    d_hidden: PositiveInt


def fit(inputs: FitInputs, config: Config) -> FittedModel:
    network = TwoBranchNetwork if config.kind == "two_branch" else ResidualNetwork
    sizes = config.model_dump(include={"d_zone", "d_hidden", "dropout"})

    def build_backbone(encoder: InputEncoder) -> nn.Module:
        return network(n_numbers=encoder.n_numbers, **sizes)

    return fit_network(inputs, build_backbone, config)


class ResidualNetwork(nn.Module):
    """One residual block. It is small because a bag of these beats one network of their size."""

    def __init__(self, *, n_numbers: int, d_zone: int, d_hidden: int, dropout: float) -> None:
        super().__init__()
        self.pickup = make_embedding(CATEGORY_SIZES["pickup_zone"], d_zone)
        self.dropoff = make_embedding(CATEGORY_SIZES["dropoff_zone"], d_zone)
        self.event = make_embedding(CATEGORY_SIZES["occasion_kind"], _D_EVENT)
        self.first = nn.Linear(n_numbers + 3 * d_zone + _D_EVENT, d_hidden)
        self.block = nn.Sequential(
            nn.Linear(d_hidden, d_hidden),
            nn.SiLU(),
            nn.Dropout(dropout),
            nn.Linear(d_hidden, d_hidden),
        )
        self.d_out = d_hidden

    def forward(self, ids: dict[str, Tensor], numbers: Tensor) -> Tensor:
        pickup, dropoff = self.pickup(ids["pickup_zone"]), self.dropoff(ids["dropoff_zone"])
        event = self.event(ids.get("occasion_kind", ids["pickup_zone"] * 0))
        x = self.first(torch.cat([numbers, pickup, dropoff, pickup * dropoff, event], dim=1))
        return nn.functional.silu(x + self.block(x))  # [row, d_hidden]


class TwoBranchNetwork(nn.Module):
    """The reference recipe's network: a zone branch and a numeric branch, then residual blocks."""

    def __init__(self, *, n_numbers: int, d_zone: int, d_hidden: int, dropout: float) -> None:
        super().__init__()

        def make_layer(d_in: int, d_out: int) -> nn.Sequential:
            return nn.Sequential(
                nn.Linear(d_in, d_out), nn.BatchNorm1d(d_out), nn.SiLU(), nn.Dropout(dropout)
            )

        def make_block(d: int) -> nn.Module:
            return _Residual(*make_layer(d, d), nn.Linear(d, d))

        self.pickup = make_embedding(CATEGORY_SIZES["pickup_zone"], d_zone)
        self.dropoff = make_embedding(CATEGORY_SIZES["dropoff_zone"], d_zone)
        self.pair = make_embedding(_PAIR_BUCKETS, _D_PAIR)
        self.zones = nn.Sequential(
            make_layer(4 * d_zone + _D_PAIR, d_hidden), make_layer(d_hidden, d_hidden)
        )
        self.numbers = nn.Sequential(
            nn.BatchNorm1d(n_numbers),
            make_layer(n_numbers, d_hidden),
            make_layer(d_hidden, d_hidden),
        )
        self.d_out = d_hidden // 2
        self.trunk = nn.Sequential(
            make_block(2 * d_hidden),
            make_layer(2 * d_hidden, d_hidden),
            make_block(d_hidden),
            make_layer(d_hidden, self.d_out),
        )

    def forward(self, ids: dict[str, Tensor], numbers: Tensor) -> Tensor:
        pickup, dropoff = self.pickup(ids["pickup_zone"]), self.dropoff(ids["dropoff_zone"])
        pair = self.pair((ids["pickup_zone"] * _PAIR_HASH + ids["dropoff_zone"]) % _PAIR_BUCKETS)
        zones = torch.cat([pickup, dropoff, pickup * dropoff, pickup - dropoff, pair], dim=1)
        return self.trunk(torch.cat([self.zones(zones), self.numbers(numbers)], dim=1))


class _Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)
