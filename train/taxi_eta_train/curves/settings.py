"""A recipe's `curves` section."""

from typing import Literal, Self

from pydantic import model_validator

from taxi_eta_train.runtime.settings import (
    ConfigSection,
    Fraction,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
)


class CurveConfig(ConfigSection):
    """Sizes and optimizer settings of the curve models. docs/training.md describes each key."""

    members: tuple[Literal["embedding", "transformer", "lightgbm"], ...]  # in cascade order
    knot_minutes: Literal[30, 40, 60]
    day_factors: PositiveInt
    d_loading: PositiveInt
    d_zone: PositiveInt
    d_hidden: PositiveInt
    d_token: PositiveInt
    d_feed_forward: PositiveInt

    epochs: PositiveInt
    rows: PositiveInt  # about this many pair-days are drawn per epoch
    batch_size: PositiveInt
    learning_rate: PositiveFloat
    decay_epochs: NonNegativeFloat  # time constant of the weight decay
    huber_delta: PositiveFloat  # in log seconds
    detour_weight: Fraction  # the auxiliary head's share of the loss
    min_fleet_share: Fraction  # a smaller fleet is upweighted to this share of the main fleet

    rounds: PositiveInt
    leaves: PositiveInt

    @property
    def networks(self) -> list[str]:
        return [name for name in self.members if name != "lightgbm"]

    @model_validator(mode="after")
    def _check_member_order(self) -> Self:
        if not self.networks or "lightgbm" in self.members[:-1]:
            raise ValueError("members must list one or two networks, then optionally lightgbm")
        return self
