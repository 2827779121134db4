"""The areas and week segments, each of which has its own level in the traffic index."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from taxi_eta.domain.days import TRAFFIC_DAY_START

# Each origin-destination pair belongs to one area, and each area to one region.
REGIONS = {
    "Manhattan": ("Downtown", "Midtown", "Uptown", "Downtown and north", "Midtown and Uptown"),
    "Beyond the core": ("Upper Manhattan", "Brooklyn crossings", "Other crossings"),
    "Outer boroughs": ("Brooklyn", "Queens", "The Bronx"),
    "Airports": ("JFK", "LaGuardia", "Newark"),
    "Unmapped": ("Unmapped zones",),
}
AREAS = tuple(area for areas in REGIONS.values() for area in areas)
REGION_OF_AREA = np.repeat(np.arange(len(REGIONS)), [len(areas) for areas in REGIONS.values()])

# The clock hour at which each time-of-day bin starts.
PERIODS = {"dawn": 4, "morning": 7, "midday": 10, "afternoon": 15, "evening": 19, "night": 23}
WEEK_SEGMENTS = tuple(
    f"{day_type} {period}" for day_type in ("working day", "day off") for period in PERIODS
)
# The index in PERIODS of each hour since the start of the traffic day.
PERIOD_OF_HOUR = (
    np.searchsorted([*PERIODS.values()], TRAFFIC_DAY_START // 60 + np.arange(24), "right") - 1
)

AIRPORTS = {"JFK": 132, "LaGuardia": 138, "Newark": 1}
STREET_GRID_ANGLE = math.radians(29)  # the bearing of Manhattan's avenues

# The boundaries of Manhattan's districts, in miles north of Times Square along the avenues: about
# 14th, 60th and 100th Streets.
_DISTRICT_BOUNDARIES = (-1.6, 0.85, 2.85)
_DOWNTOWN, _MIDTOWN, _UPTOWN, _UPPER = range(4)


def compute_pair_areas(zones: Sequence[Mapping[str, Any]]) -> np.ndarray:
    """Return the index in AREAS of each pair, shape [pair], from the rows of zones.json."""
    zone_id, borough = (np.array([row[key] for row in zones]) for key in ("zone", "borough"))
    east, north = (np.array([row[key] for row in zones], float) for key in ("east", "north"))
    miles_uptown = east * math.sin(STREET_GRID_ANGLE) + north * math.cos(STREET_GRID_ANGLE)
    in_manhattan = borough == "Manhattan"
    district = np.where(in_manhattan, np.digitize(miles_uptown, _DISTRICT_BOUNDARIES), -1)
    within_manhattan, touches_manhattan = (
        _match_both_ends(in_manhattan),
        _match_any_end(in_manhattan),
    )

    # A pair belongs to the first area whose mask contains it, and otherwise to Brooklyn.
    masks = {
        "Unmapped zones": _match_any_end(np.isnan(east)),
        **{name: _match_any_end(zone_id == airport) for name, airport in AIRPORTS.items()},
        "Downtown": _match_both_ends(district == _DOWNTOWN),
        "Midtown": _match_both_ends(district == _MIDTOWN),
        "Uptown": _match_both_ends(district == _UPTOWN),
        "Upper Manhattan": within_manhattan & _match_any_end(district == _UPPER),
        "Downtown and north": within_manhattan & _match_any_end(district == _DOWNTOWN),
        "Midtown and Uptown": within_manhattan,
        "Brooklyn crossings": touches_manhattan & _match_any_end(borough == "Brooklyn"),
        "Other crossings": touches_manhattan,
        "The Bronx": _match_any_end(borough == "Bronx"),
        "Queens": _match_any_end(borough == "Queens"),
    }
    area_indices = [AREAS.index(name) for name in masks]
    areas = np.select([*masks.values()], area_indices, AREAS.index("Brooklyn"))
    return areas.ravel().astype(np.int8)


def _match_any_end(zone_mask: np.ndarray) -> np.ndarray:
    """Return the mask, of shape [pickup, dropoff], of pairs with an end in `zone_mask`."""
    return zone_mask[:, None] | zone_mask


def _match_both_ends(zone_mask: np.ndarray) -> np.ndarray:
    """Return the mask, of shape [pickup, dropoff], of pairs with both ends in `zone_mask`."""
    return zone_mask[:, None] & zone_mask
