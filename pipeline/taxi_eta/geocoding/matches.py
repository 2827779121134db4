"""Candidate locations, and the rule that selects one of them or reports an ambiguity."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from taxi_eta.system.errors import BadQuestion

MatchType = Literal[
    "address",
    "nearby_address",
    "intersection",
    "place",
    "neighborhood",
    "zip_code",
    "zone",
    "point",
]

METERS_PER_DEGREE_LATITUDE = 111_050.0
METERS_PER_DEGREE_LONGITUDE = 84_500.0  # at New York's latitude

_MAX_LISTED_CANDIDATES = 6


class GeocodingError(BadQuestion):
    """A text matches no location in the city, or several."""


class NoMatchError(GeocodingError):
    """A text matches nothing when read one way, so another reading may be tried.

    It has a message only if the reading was plausible, as when the street exists.
    """


class Match(NamedTuple):
    """A location that a text can mean."""

    latitude: float
    longitude: float
    label: str
    match_type: MatchType
    borough: int = -1
    zip_code: int = 0  # 0 if unknown
    zone: int = 0  # set only if the text names a zone


def compute_distance_meters(match: Match, latitude: float, longitude: float) -> float:
    """Return the straight-line distance from `match` to a point in the city."""
    return math.hypot(
        (match.latitude - latitude) * METERS_PER_DEGREE_LATITUDE,
        (match.longitude - longitude) * METERS_PER_DEGREE_LONGITUDE,
    )


def select_match(candidates: Sequence[Match], tolerance_meters: float) -> Match:
    """Return the first candidate if all others are within `tolerance_meters` of it.

    Raises:
        GeocodingError: The candidates are distinct locations. The message lists them.
    """
    if len(candidates) == 1:
        return candidates[0]
    distinct: list[Match] = []
    for candidate in candidates:
        distances = (compute_distance_meters(other, *candidate[:2]) for other in distinct)
        if all(distance > tolerance_meters for distance in distances):
            distinct.append(candidate)
            if len(distinct) > _MAX_LISTED_CANDIDATES:
                break
    if len(distinct) > 1:
        raise GeocodingError(f"is ambiguous: it matches {format_candidates(distinct)}")
    return distinct[0]


def format_candidates(candidates: Sequence[Match]) -> str:
    """Return the first few labels, with the zone id or coordinates where they identify one."""
    labels = [candidate.label for candidate in candidates]
    descriptions = []
    for candidate in candidates[:_MAX_LISTED_CANDIDATES]:
        description = f'"{candidate.label}"'
        if candidate.zone:
            description += f" ({candidate.zone})"
        elif labels.count(candidate.label) > 1:
            description += f" ({candidate.latitude:.4f},{candidate.longitude:.4f})"
        descriptions.append(description)
    suffix = " and more" if len(candidates) > _MAX_LISTED_CANDIDATES else ""
    return " or ".join(descriptions) + suffix
