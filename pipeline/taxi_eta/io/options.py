"""The user's options for reading a table. This module does not import Polars."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypedDict, get_args

from taxi_eta.domain.fleets import FLEETS, Fleet, normalize_fleet
from taxi_eta.domain.times import DateOrder, Times
from taxi_eta.io.columns import resolve_field_name

CHOICES = {"date_order": get_args(DateOrder), "times": get_args(Times), "fleet": FLEETS}


class ReadKeywords(TypedDict, total=False):
    """The fields of `ReadOptions`, as keyword arguments of the API."""

    date_order: DateOrder | None
    times: Times | None
    columns: Mapping[str, str]
    fleet: Fleet | None


@dataclass(frozen=True)
class ReadOptions:
    """An option that is not set is inferred from each file."""

    date_order: DateOrder | None = None
    times: Times | None = None
    columns: Mapping[str, str] = field(default_factory=dict)  # field -> the column that holds it
    fleet: Fleet | None = None  # a brand such as "uber" is normalized to its fleet

    def __post_init__(self) -> None:
        if self.fleet is not None:
            object.__setattr__(self, "fleet", normalize_fleet(self.fleet))
        for name, choices in CHOICES.items():
            if (value := getattr(self, name)) not in (None, *choices):
                raise ValueError(f"{name} {value!r} is not one of {', '.join(choices)}")
        fields = [*map(resolve_field_name, self.columns), *(["fleet"] if self.fleet else [])]
        if duplicates := [name for name in fields if fields.count(name) > 1]:
            raise ValueError(f"{duplicates[0]} is given twice")
