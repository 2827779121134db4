"""A recipe's `blend` section."""

from typing import Self

from pydantic import model_validator

from taxi_eta_train.runtime.settings import ConfigSection, NonNegativeFloat


class BlendConfig(ConfigSection):
    weights: dict[str, NonNegativeFloat]  # by member name; 0 excludes a member
    stacker: bool = False
    occasions: bool = False  # correct predictions and intervals by calendar event, area and hour

    @property
    def members(self) -> dict[str, float]:
        """The weights that are not zero."""
        return {name: weight for name, weight in self.weights.items() if weight}

    @model_validator(mode="after")
    def _check_has_member(self) -> Self:
        if not self.members:
            raise ValueError("weights must name a member")
        return self
