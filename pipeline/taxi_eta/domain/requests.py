"""Batches of requests: as parsed, with invalid rows, and as validated for the model."""

from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from taxi_eta.domain.zones import N_ZONES

if TYPE_CHECKING:
    import polars as pl

MIN_SECONDS = 30
MAX_SECONDS = 3 * 60 * 60
MAX_PASSENGERS = 6
# A blank count in one of the TLC's own files, where it marks a Flex Fare trip.
MISSING_PASSENGER_COUNT = MAX_PASSENGERS + 1
BATCH_ROWS = 2**18

# The rows of `points`, in degrees. They are NaN for an endpoint that was given as a zone.
POINT_FIELDS = ("pickup_latitude", "pickup_longitude", "dropoff_latitude", "dropoff_longitude")

_MS_PER_MINUTE = 60_000

_ZoneIds = TypeVar("_ZoneIds", int, np.ndarray, "pl.Expr")


class RequestBatch(NamedTuple):
    """Valid requests as integer arrays of shape [row], or one request as Python integers.

    The fields are untyped because the model applies the same arithmetic to both forms.
    """

    pair: Any  # from `to_pair_index`
    time: Any  # minutes since 1970-01-01, New York wall clock
    fleet: Any  # an index in FLEETS
    passengers: Any  # 0 to MAX_PASSENGERS, or MISSING_PASSENGER_COUNT
    points: Any = None  # [POINT_FIELDS, row], or four floats; None if every endpoint is a zone

    def take(self, rows: np.ndarray | slice) -> "RequestBatch":
        """Return the selected rows, with the integer fields as `np.intp` for indexing."""
        integers = (field[rows].astype(np.intp, copy=False) for field in self[:-1])
        return RequestBatch._make(
            [*integers, None if self.points is None else self.points[:, rows]]
        )


class ParsedBatch(NamedTuple):
    """Parsed requests as arrays of shape [row], invalid rows included."""

    pickup_zone: np.ndarray  # 0 if invalid
    dropoff_zone: np.ndarray  # 0 if invalid
    time: np.ndarray  # datetime64[ms], New York wall clock; NaT if invalid
    fleet: np.ndarray | int = 0  # indices in FLEETS, or one index for all rows
    passengers: np.ndarray | int = 1  # 0 to MAX_PASSENGERS, or MISSING_PASSENGER_COUNT
    points: np.ndarray | None = None  # [POINT_FIELDS, row]; None if every endpoint is a zone

    def find_valid_rows(self) -> np.ndarray:
        """Return a mask of the rows that have both zones and a time."""
        return (self.pickup_zone != 0) & (self.dropoff_zone != 0) & ~np.isnat(self.time)

    def to_requests(self) -> RequestBatch:
        """Return the valid rows, in order."""
        is_valid = self.find_valid_rows()
        selection = slice(None) if is_valid.all() else is_valid
        pickup_zone, dropoff_zone, time, fleet, passengers = (
            np.broadcast_to(field, is_valid.shape)[selection] for field in self[:-1]
        )
        pair = to_pair_index(pickup_zone.astype(np.intp), dropoff_zone)
        # Integer division is several times faster than NumPy's unit conversion.
        minutes = time.astype("datetime64[ms]", copy=False).view(np.int64) // _MS_PER_MINUTE
        points = None if self.points is None else self.points[:, selection]
        return RequestBatch(pair, minutes, fleet, passengers, points)


def to_pair_index(pickup_zone: _ZoneIds, dropoff_zone: _ZoneIds) -> _ZoneIds:
    """Return the row index in the table of zone pairs."""
    return (pickup_zone - 1) * N_ZONES + dropoff_zone - 1
