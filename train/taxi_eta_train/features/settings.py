"""A recipe's `features` section."""

from typing import Literal, Self

from pydantic import model_validator

from taxi_eta_train.baseline.settings import BaselineConfig

# These flags have no effect on the reference recipe's features unless `hierarchy` is on.
_BASELINE_ONLY_FLAGS = (
    "differences",
    "neighbours",
    "overhead_pace",
    "holiday_effects",
    "recent_pace",
    "local_levels",
    "passengers",
)


class FeatureConfig(BaselineConfig):
    slot_minutes: Literal[1, 5, 10, 15, 20, 30, 60]  # the members' time resolution
    reference: bool = False  # the reference recipe's 24 features
    geography: bool = False  # zone coordinates, distances and route types
    holiday_distance: bool = False  # days from and to the nearest major holiday
    age: bool = False  # a training trip's age, so that models can follow changes
    differences: bool = False  # a pair's residuals from its group and by fleet
    pace_forecast: bool = False  # a forecast of the daily pace

    @property
    def baseline(self) -> bool:
        """Whether members predict a correction to the baseline, and not seconds directly."""
        return self.hierarchy or not self.reference

    @property
    def own_clock(self) -> bool:
        """Whether the default time features are used, and not the reference recipe's."""
        return not self.reference

    @model_validator(mode="after")
    def _reject_ineffective_flags(self) -> Self:
        for name in () if self.baseline else _BASELINE_ONLY_FLAGS:
            if getattr(self, name):
                raise ValueError(f"{name} does nothing with reference=true unless hierarchy=true")
        return self
