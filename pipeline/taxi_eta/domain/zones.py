"""The TLC's taxi zones, looked up by id, by official name and by coordinates."""

import json
import numbers
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from functools import cached_property
from typing import TypedDict

import numpy as np

from taxi_eta.domain.points import GRID_FILE, Degrees, ZoneGrid, project_to_miles

N_ZONES = 265
N_PAIRS = N_ZONES * N_ZONES

_MAX_SUGGESTIONS = 5
_UNKNOWN_ZONE_NAME = "N/A"  # zone 264; in a user's file, this text means a missing value


class Zone(TypedDict):
    """A row of a bundle's zones.json. Zones 264 and 265 have no shape, so their sizes are None."""

    zone: int
    name: str
    borough: str
    service_zone: str
    east: float | None  # miles from Times Square to the centroid
    north: float | None
    area: float | None  # square miles


class Zones:
    """A bundle's zones. Its files are read only when a name or a point is first looked up."""

    def __init__(self, read_file: Callable[[str], bytes], max_miles: float | None = None) -> None:
        """`read_file` reads a bundle's file. A point is valid to `max_miles` from Times Square."""
        self._read_file, self._max_miles = read_file, max_miles
        # Completes "a point ..." in error messages.
        self.region = "near New York"
        if max_miles:
            self.region = (
                f"within {max_miles} miles of Times Square, the range of the training trips"
            )

    @cached_property
    def table(self) -> list[Zone]:
        """All zones, in order of id."""
        return json.loads(self._read_file("zones.json"))

    def get_name(self, zone: int) -> str:
        """Return the display name of the zone with id `zone`."""
        name = self.table[zone - 1]["name"]
        return "Unknown" if name == _UNKNOWN_ZONE_NAME else name

    def parse(self, value: object) -> int | None:
        """Return the id of a whole number, its text or a unique official name, or else None."""
        if type(value) is int:
            return value if 1 <= value <= N_ZONES else None
        if isinstance(value, str):
            try:
                value = float(value.removesuffix(",0"))  # "132,0" has a decimal comma
            except ValueError:
                return self._ids_by_name.get(_normalize_name(str(value)))
        if isinstance(value, numbers.Real | Decimal) and not isinstance(value, bool):
            with suppress(ValueError, OverflowError):
                if (number := float(value)).is_integer() and 1 <= number <= N_ZONES:
                    return int(number)
        return None

    def locate(self, latitude: Degrees, longitude: Degrees) -> np.ndarray:
        """Return the zone id of each point, in the shape of the arguments.

        A point just offshore gets the nearest zone, and any other in the region gets 265. A point
        outside the region, such as 0,0 or one with swapped coordinates, gets 0.
        """
        zone_ids = self._grid.locate(latitude, longitude)
        if not self._max_miles:
            return zone_ids
        with np.errstate(over="ignore"):  # an overflow gives infinity, which is out of range
            east, north = project_to_miles(latitude, longitude)
            return zone_ids * (east * east + north * north <= self._max_miles**2)

    def find_similar(self, text: str) -> list[int]:
        """Return the ids of a few zones whose names contain `text`, or else resemble it."""
        import difflib

        names = {zone: _normalize_name(self.get_name(zone)) for zone in range(1, N_ZONES + 1)}
        query = _normalize_name(text)
        matches = [zone for zone, name in names.items() if query in name]
        if not matches:
            prefixes = {zone: name[: len(query) + 2] for zone, name in names.items()}
            similar = difflib.get_close_matches(query, set(prefixes.values()), _MAX_SUGGESTIONS)
            matches = [zone for prefix in similar for zone in prefixes if prefixes[zone] == prefix]
        return matches[:_MAX_SUGGESTIONS]

    @cached_property
    def _grid(self) -> ZoneGrid:
        return ZoneGrid.from_bytes(self._read_file(GRID_FILE))

    @cached_property
    def _ids_by_name(self) -> dict[str, int]:
        rows = [row for row in self.table if row["name"] != _UNKNOWN_ZONE_NAME]
        names_and_ids = [(_normalize_name(row["name"]), row["zone"]) for row in rows]
        name_counts = Counter(name for name, _ in names_and_ids)
        return {name: zone for name, zone in names_and_ids if name_counts[name] == 1}


def _normalize_name(name: str) -> str:
    return " ".join(name.casefold().split())
