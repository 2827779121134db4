"""The schema of a bundle's tables and manifest, shared by training and scoring.

Every string key here is part of the stored format.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from taxi_eta.domain.areas import AREAS, WEEK_SEGMENTS
from taxi_eta.domain.days import FIRST_DAY
from taxi_eta.domain.zones import N_PAIRS

# Batches pass arrays, and single requests pass plain numbers through the same code.
IntOrArray = TypeVar("IntOrArray", int, np.ndarray)

# Feature table -> the axes that index it.
TABLES = {
    "pairs": ("pair",),
    "pair_periods": ("pair", "period"),
    "days": ("day",),
    "day_routes": ("day", "route"),
    "day_fleets": ("day", "fleet"),
    "clock": ("route", "profile", "slot"),
    "fleets": ("fleet", "route"),
}
# Lookup arrays that derive the other axes from a request: a pair's route type, a day's class
# ("profile": its weekday, or a major holiday), and a slot's time-of-day bin ("period").
LOOKUP_ARRAYS = ("route", "profile", "period")

# The columns with this role sum to the baseline log duration, the feature `expected`.
EFFECT_ROLE = "effect"

# A row applies from its `first_day` until the next row's. The first and last rows are unbounded.
LEVELS = np.dtype(
    [
        ("first_day", np.int32),
        ("log_level", np.float32, (len(AREAS), len(WEEK_SEGMENTS))),
        ("widening", np.float32),  # the interval scale: multiplies log(p10 or p90 / prediction)
    ]
)
# By calendar row. `occasion` indexes the manifest's `occasions`, and is 0 on an ordinary day.
CALENDAR = np.dtype([("day_off", np.bool_), ("occasion", np.uint8)])


class Column(NamedTuple):
    """A feature, and the table that holds it."""

    name: str
    table: str
    roles: Sequence[str] = ()

    @classmethod
    def from_manifest(cls, entry: Mapping[str, Any]) -> Self:
        return cls(entry["name"], entry["table"], entry["roles"])

    def to_manifest(self) -> dict[str, Any]:
        return {"name": self.name, "table": self.table, "roles": self.roles}


class Timeline(NamedTuple):
    """The times (knots) at which the models predict. One forward pass covers one slot's knots.

    The default recipe's slot is a whole traffic day, interpolated linearly between knots, so its
    predictions are continuous in time.
    """

    day_start: int  # minutes after midnight
    knot_minutes: int
    n_knots: int  # per slot
    interpolate: bool  # if false, each knot's prediction applies until the next knot

    @classmethod
    def from_manifest(cls, entry: Mapping[str, Any]) -> Self:
        return cls(
            entry["day_start"], entry["knot_minutes"], entry["n_knots"], entry["interpolate"]
        )

    def to_manifest(self) -> dict[str, Any]:
        return {
            "day_start": self.day_start,
            "knot_minutes": self.knot_minutes,
            "n_knots": self.n_knots,
            "interpolate": self.interpolate,
        }

    def locate_knot(self, time: IntOrArray) -> tuple[IntOrArray, IntOrArray, Any]:
        """Return the slot, the preceding knot in that slot, and the next knot's interpolation
        weight (a float or an array), for `time` in minutes since 1970.
        """
        minute = time - self.day_start
        knot = minute // self.knot_minutes
        slot = knot // self.n_knots
        weight = (minute - knot * self.knot_minutes) * (self.interpolate / self.knot_minutes)
        return slot, knot - slot * self.n_knots, weight


class Step(NamedTuple):
    """An ONNX graph. Its input is the features, concatenated with the named earlier outputs."""

    graph: str  # file name
    inputs: Sequence[str]
    outputs: Sequence[str]

    @classmethod
    def from_manifest(cls, entry: Mapping[str, Any]) -> Self:
        return cls(entry["graph"], entry["reads"], entry["gives"])

    def to_manifest(self) -> dict[str, Any]:
        return {"graph": self.graph, "reads": self.inputs, "gives": self.outputs}


def get_table_names(columns: Sequence[Column]) -> list[str]:
    """Return the tables that hold any of `columns`, in the order of TABLES."""
    return [name for name in TABLES if any(column.table == name for column in columns)]


def stack_records(columns: Mapping[str, np.ndarray], dtype: type[np.floating]) -> np.ndarray:
    """Return a record array with one field per column. All columns have its shape."""
    matrix = np.stack([values.astype(dtype) for values in columns.values()], axis=-1)
    return matrix.view([(name, dtype) for name in columns])[..., 0]


def build_neutral_traffic_arrays(areas: np.ndarray, calendar: np.ndarray) -> dict[str, np.ndarray]:
    """Return the arrays, by stored name, of a traffic index that changes no prediction."""
    return {
        "levels": np.array([(FIRST_DAY, 0, 1)], LEVELS),
        "pair_levels": np.zeros(N_PAIRS, np.float32),
        "areas": areas,
        "calendar": calendar,
    }
