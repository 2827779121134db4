"""The FT-Transformer of Gorishniy et al., "Revisiting Deep Learning Models for Tabular Data"."""

from typing import Self

import torch
from pydantic import NonNegativeInt, model_validator
from torch import Tensor, nn

from taxi_eta_train.features.columns import CATEGORY_SIZES
from taxi_eta_train.members.member import FitInputs, FittedModel
from taxi_eta_train.members.networks.inputs import InputEncoder, make_embedding
from taxi_eta_train.members.networks.regressor import NetworkConfig, fit_network
from taxi_eta_train.runtime.settings import PositiveInt


class Config(NetworkConfig):
    d_token: PositiveInt
    d_feed_forward: PositiveInt
    n_layers: PositiveInt
    n_heads: PositiveInt
    n_mixed_tokens: NonNegativeInt | None = None  # None gives every number a token

    @model_validator(mode="after")
    def _check_head_count(self) -> Self:
        if self.d_token % self.n_heads:
            raise ValueError("d_token must be a multiple of n_heads")
        return self


def fit(inputs: FitInputs, config: Config) -> FittedModel:
    sizes = config.model_dump(exclude=set(NetworkConfig.model_fields) - {"dropout"})

    def build_backbone(encoder: InputEncoder) -> nn.Module:
        return FTTransformer(categories=[*encoder.categories], n_numbers=encoder.n_numbers, **sizes)

    return fit_network(inputs, build_backbone, config)


class FTTransformer(nn.Module):
    """Departure from the paper, with `n_mixed_tokens`: the numbers get no token each, but are
    mixed into that many, and into CLS and the category tokens. Cost grows with the token count.
    """

    def __init__(
        self,
        *,
        categories: list[str],
        n_numbers: int,
        n_mixed_tokens: int | None,
        d_token: int,
        d_feed_forward: int,
        n_layers: int,
        n_heads: int,
        dropout: float,
    ) -> None:
        super().__init__()
        self.tables = nn.ModuleDict(
            {n: make_embedding(CATEGORY_SIZES[n], d_token) for n in categories}
        )
        n_other = 1 + len(categories)
        self.numbers = (
            _TokenPerNumber(n_numbers=n_numbers, n_other=n_other, d_token=d_token)
            if n_mixed_tokens is None
            else nn.Linear(n_numbers, (n_other + n_mixed_tokens) * d_token)
        )
        self.n_numeric_tokens = n_numbers if n_mixed_tokens is None else n_mixed_tokens
        layers = [
            _Layer(d_token=d_token, d_feed_forward=d_feed_forward, n_heads=n_heads, dropout=dropout)
            for _ in range(n_layers)
        ]
        self.early, self.last = nn.Sequential(*layers[:-1]), layers[-1]
        self.norm = nn.LayerNorm(d_token)
        self.d_out = d_token

    def forward(self, ids: dict[str, Tensor], numbers: Tensor) -> Tensor:
        # Token order: CLS, categories, numbers.
        category_tokens = torch.cat(
            [table(ids[name]) for name, table in self.tables.items()], dim=1
        )
        padded = nn.functional.pad(
            category_tokens, (self.d_out, self.n_numeric_tokens * self.d_out)
        )
        x = (self.numbers(numbers) + padded).unflatten(1, (-1, self.d_out))
        x = self.early(x)  # [n, tokens, d_token]
        return self.norm(self.last.forward_cls(x))  # [n, d_token]


class _TokenPerNumber(nn.Module):
    """A linear map per number, after learned constants for CLS and the categories."""

    def __init__(self, *, n_numbers: int, n_other: int, d_token: int) -> None:
        super().__init__()
        bound = d_token**-0.5
        self.weight = nn.Parameter(
            torch.empty(n_other + n_numbers, d_token).uniform_(-bound, bound)
        )
        self.bias = nn.Parameter(torch.empty_like(self.weight).uniform_(-bound, bound))
        self.n_other = n_other

    def forward(self, numbers: Tensor) -> Tensor:
        padded = nn.functional.pad(numbers, (self.n_other, 0))
        return (padded[:, :, None] * self.weight + self.bias).flatten(1)  # [n, tokens * d_token]


class _Layer(nn.Module):
    """Pre-norm attention and feed-forward. Departure: ReLU in place of ReGLU."""

    def __init__(self, *, d_token: int, d_feed_forward: int, n_heads: int, dropout: float) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(d_token)
        self.query, self.key, self.value, self.out = (nn.Linear(d_token, d_token) for _ in range(4))
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(d_token),
            nn.Linear(d_token, d_feed_forward),
            nn.ReLU(),
            nn.Dropout(dropout),
            nn.Linear(d_feed_forward, d_token),
        )
        self.n_heads = n_heads

    def forward(self, x: Tensor) -> Tensor:
        normed = self.norm(x)
        query, key, value = (
            linear(normed).unflatten(2, (self.n_heads, -1)).transpose(1, 2)
            for linear in (self.query, self.key, self.value)
        )  # [n, heads, tokens, d_head]
        attended = nn.functional.scaled_dot_product_attention(query, key, value)
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        return x + self.feed_forward(x)

    def forward_cls(self, x: Tensor) -> Tensor:
        """Return `forward(x)[:, 0]`, the only token of the last layer that is used.

        With one query, it is cheaper to multiply it by the key weights, and to apply the value
        weights after attention, than to project every token. The key bias cancels in softmax.
        """
        normed, d_token = self.norm(x), x.shape[2]
        keys, values = (self._split_by_head(linear.weight) for linear in (self.key, self.value))
        projected_query = self.query(normed[:, 0]) @ (keys * (d_token // self.n_heads) ** -0.5)
        scores = projected_query.unflatten(1, (self.n_heads, d_token)) @ normed.transpose(1, 2)
        mixed = scores.softmax(dim=2) @ normed  # [n, heads, d_token]
        cls = x[:, 0] + self.out(nn.functional.linear(mixed.flatten(1), values, self.value.bias))
        return cls + self.feed_forward(cls)

    def _split_by_head(self, weight: Tensor) -> Tensor:
        """Return `weight` as [d_token, heads * d_token], block-diagonal by head."""
        head_mask = torch.eye(self.n_heads, device=weight.device)
        head_mask = head_mask.repeat_interleave(len(weight) // self.n_heads, dim=0)
        return (head_mask[:, :, None] * weight[:, None]).flatten(1)
