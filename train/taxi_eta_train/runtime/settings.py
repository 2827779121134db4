"""The base class and field types of a recipe's sections. Each stage declares its own section."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

PositiveInt = Annotated[int, Field(gt=0)]
NonNegativeFloat = Annotated[float, Field(ge=0)]
PositiveFloat = Annotated[float, Field(gt=0)]
Fraction = Annotated[float, Field(ge=0, le=1)]


class ConfigSection(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)
