"""Resolves the locations of queries: zone ids, points, and any text that the geocoder accepts."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple, TypeVar, cast

import numpy as np

from taxi_eta.domain.points import Point
from taxi_eta.domain.zones import N_ZONES, Zone, Zones
from taxi_eta.geocoding.geocoder import geocode_text
from taxi_eta.geocoding.normalization import Tokens, remove_stop_words, tokenize_name
from taxi_eta.geocoding.zone_names import get_zone_name_index
from taxi_eta.io.request import parse_number
from taxi_eta.scoring.scorer import Scorer, get_default_scorer
from taxi_eta.system.errors import BadQuestion

# A zone id, a (latitude, longitude) pair, or text for the geocoder.
LocationLike = int | str | Point
_Item = TypeVar("_Item")

MAX_LOCATIONS = 2_000  # four million pairs
# Liberty, Ellis and Governors Islands have no public road to the rest of the city.
ZONES_WITHOUT_ROAD_ACCESS = frozenset({103, 104, 105})

_MAX_UNQUOTED_WORDS = 8
# A comma before a negative number is inside a point.
_LIST_SEPARATOR = re.compile(r",(?!\s*-\d)")
_SEPARATOR_WITHOUT_SPACE = re.compile(r",(?!\s|-\d)")


class Location(NamedTuple):
    """A resolved location."""

    zone: int
    name: str  # says what was matched, unless a stops file names the stop
    point: Point | None = None  # None for a whole zone
    matched_address: str | None = None  # the geocoder's match for an address or a named place

    def __str__(self) -> str:
        return f"{self.name} ({self.zone})"


def resolve_location(value: LocationLike, zones: Zones) -> Location:
    """Return the one location that `value` means. Raise BadQuestion if it has none or several."""
    if zone := zones.parse(value):
        return make_location(zones, zone)
    if isinstance(value, tuple | list | np.ndarray) and len(value) == 2:
        point = parse_number(value[0]), parse_number(value[1])
        if not (zone := int(zones.locate(*point))):
            raise BadQuestion(
                f"{value!r:.60} is not a point {zones.region}; give the latitude first, "
                "as in 40.758,-73.986"
            )
        return make_location(zones, zone, point)
    if not isinstance(value, str) or re.fullmatch(r"\s*\d{0,3}\s*", value):
        raise BadQuestion(f"{value!r:.60} is not a zone id from 1 to {N_ZONES}, a name or a point")

    match = geocode_text(value, zones)
    if match.latitude is None or match.longitude is None:
        return make_location(zones, match.zone)
    matched_address = None if match.match_type == "point" else match.matched_address
    return make_location(zones, match.zone, (match.latitude, match.longitude), matched_address)


def make_location(
    zones: Zones, zone: int, point: Point | None = None, matched_address: str | None = None
) -> Location:
    """Return a location that is named by its matched address or its point, and by its zone."""
    name = zones.get_name(zone)
    if point:
        name = f"{matched_address or f'{point[0]},{point[1]}'} in {name}"
    return Location(zone, name, point, matched_address)


def resolve_locations(values: Iterable[LocationLike], zones: Zones) -> list[Location]:
    """Return the distinct locations of `values` in order. A borough expands to its zones."""
    locations = []
    for value in collect_locations(values):
        borough = [make_location(zones, zone) for zone in _find_borough_zones(value, zones)]
        locations += borough or [resolve_location(value, zones)]
    return list(dict.fromkeys(locations))


def collect_locations(values: Iterable[_Item]) -> list[_Item]:
    """Return `values` as a list. Raise BadQuestion if there are more than MAX_LOCATIONS."""
    if isinstance(values, str | int):  # iterating over "132" would give zones 1, 3 and 2
        return [cast(_Item, values)]
    collected = list(islice(values, MAX_LOCATIONS + 1))
    if len(collected) > MAX_LOCATIONS:
        raise BadQuestion(f"more than the limit of {MAX_LOCATIONS:,} locations; split the list")
    return collected


def split_location_list(text: str, zones: Zones) -> list[str]:
    """Split `text` at its commas, except those inside a point or an address.

    A comma followed by a space belongs to an address, unless every part is a zone, a borough or a
    point.
    """
    parts = [part.strip() for part in _LIST_SEPARATOR.split(text)]
    if all(_is_zone_borough_or_point(part, zones) for part in parts):
        return parts
    return [part.strip() for part in _SEPARATOR_WITHOUT_SPACE.split(text)]


def find_unquoted_name(arguments: Sequence[str], zones: Zones) -> str | None:
    """Return the longest run of one-word `arguments` that names one location when it is joined."""
    for word_count in range(min(len(arguments), _MAX_UNQUOTED_WORDS), 1, -1):
        for start in range(len(arguments) - word_count + 1):
            words = arguments[start : start + word_count]
            name = " ".join(words)
            is_distinct = len(set(words)) == len(name.split()) == word_count
            if is_distinct and re.search("[A-Za-z]", name) and _is_one_name(words, zones):
                return name
    return None


def find_zones(place: LocationLike | None = None, *, scorer: Scorer | None = None) -> list[Zone]:
    """Return every zone that `place` could mean, best match first, or all zones by default.

    This is a search, so it also lists the zones with words that only start like those of `place`.
    """
    zones = (scorer or get_default_scorer()).zones
    if place is None:
        return list(zones.table)
    zone_ids = []
    try:
        zone_ids.append(resolve_location(place, zones).zone)
    except BadQuestion:
        if not isinstance(place, str | int):
            raise
    if isinstance(place, str) and (words := _tokenize(place)):
        index = get_zone_name_index(zones)
        matches = [*index.find_by_name_part(words), *index.find_by_words(words)]
        zone_ids += [match.zone for match in matches] + _find_zones_by_prefixes(words, zones)
    return [zones.table[zone - 1] for zone in dict.fromkeys(zone_ids)]


def _find_zones_by_prefixes(prefixes: Tokens, zones: Zones) -> list[int]:
    """Return the zones whose name has a word that starts with each of `prefixes`."""
    names = {row["zone"]: _tokenize(row["name"]) for row in zones.table if row["east"] is not None}
    return [
        zone
        for zone, words in names.items()
        if all(any(word.startswith(prefix) for word in words) for prefix in prefixes)
    ]


def _find_borough_zones(value: LocationLike, zones: Zones) -> list[int]:
    """Return the zones of the borough that `value` names, or an empty list."""
    if not isinstance(value, str):
        return []
    borough = " ".join(value.casefold().split()).removeprefix("the ")
    return [
        row["zone"]
        for row in zones.table
        if row["east"] is not None and row["borough"].casefold() == borough
    ]


def _is_zone_borough_or_point(text: str, zones: Zones) -> bool:
    if _find_borough_zones(text, zones):
        return True
    location = _resolve_or_none(text, zones)
    return location is not None and location.matched_address is None


def _is_one_name(words: Sequence[str], zones: Zones) -> bool:
    """Return whether `words` are more likely one name than a list of locations."""
    name = " ".join(words)
    if get_zone_name_index(zones).find_by_words(_tokenize(name)):
        return True
    if not (joined := _resolve_or_none(name, zones)):
        return False
    # The geocoder would also read the lists "132 Jamaica" as an address, and "Harlem Chelsea" as a
    # place followed by its neighborhood.
    separate = [_resolve_or_none(word, zones) for word in words]
    are_all_zones = all(location and not location.point for location in separate)
    return not are_all_zones and not (all(separate) and joined == separate[0])


def _resolve_or_none(text: str, zones: Zones) -> Location | None:
    with suppress(BadQuestion):
        return resolve_location(text, zones)
    return None


def _tokenize(text: str) -> Tokens:
    return remove_stop_words(tokenize_name(text))
