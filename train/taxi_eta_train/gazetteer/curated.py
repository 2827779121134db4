"""Reads `curated_names.toml`, and resolves each of its places to a point."""

import re
import tomllib
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple

from taxi_eta.domain.zones import Zones
from taxi_eta.geocoding.gazetteer import Gazetteer, PlaceKind, get_borough_index
from taxi_eta.geocoding.matches import GeocodingError, Match, select_match
from taxi_eta.geocoding.resolver import Resolver
from taxi_eta.geocoding.zone_names import ZoneNameIndex
from taxi_eta.system.errors import BadFile
from taxi_eta_train.gazetteer.places import Place

CURATED_NAMES_PATH = Path(__file__).with_name("curated_names.toml")

_RECORD_PREFIX = "@"
_RECORD_TOLERANCE_METERS = 400
_TARGET_MATCH_TYPES = ("address", "intersection", "point")


class CuratedNames(NamedTuple):
    """The file's sections. An entry maps a label to its target, followed by its other names."""

    places: dict[str, list[str]]
    neighborhoods: dict[str, list[str]]
    streets: dict[str, list[str]]
    nearby_towns: list[str]


def read_curated_names(path: Path = CURATED_NAMES_PATH) -> CuratedNames:
    return CuratedNames(**tomllib.loads(path.read_text("utf-8")))


def resolve_curated_places(
    curated: CuratedNames, gazetteer: Gazetteer, records: Sequence[Place], zones: Zones
) -> list[Place]:
    """Return every name of each curated place, located by `gazetteer` or among the `records`.

    Raises:
        BadFile: Some targets have no exact match. The message lists them.
    """
    resolver, zone_names = Resolver(gazetteer), ZoneNameIndex(zones)
    places, failures = [], []
    sections = {PlaceKind.CURATED: curated.places, PlaceKind.NEIGHBORHOOD: curated.neighborhoods}
    for kind, entries in sections.items():
        for label, (target, *patterns) in entries.items():
            try:
                if target.startswith(_RECORD_PREFIX):
                    match = _find_record(target.removeprefix(_RECORD_PREFIX) or label, records)
                else:
                    match = resolver.resolve(target, zone_names)
                    if match.match_type not in _TARGET_MATCH_TYPES:
                        raise GeocodingError(f"matches only {match.label!r}")
            except GeocodingError as error:
                failures.append(f"{label}: {target!r} {error}")
                continue
            borough = match.borough if match.borough >= 0 else _find_borough(match, zones)
            names = [label, *(name for pattern in patterns for name in expand_pattern(pattern))]
            places += [Place(name, label, kind, borough, *match[:2]) for name in names]
    if failures:
        raise BadFile(
            "\n  ".join([f"{CURATED_NAMES_PATH.name} has unresolved targets:", *failures])
        )
    return places


def expand_pattern(pattern: str) -> Iterator[str]:
    """Yield each name that `pattern` stands for: "JFK {Airport|}" gives "JFK Airport" and "JFK"."""
    alternatives = [part.split("|") for part in re.split(r"[{}]", pattern)]
    for parts in product(*alternatives):
        yield " ".join("".join(parts).split())


def _find_borough(match: Match, zones: Zones) -> int:
    zone = zones.table[int(zones.locate(match.latitude, match.longitude)) - 1]
    return get_borough_index(zone["borough"])


def _find_record(label: str, records: Sequence[Place]) -> Match:
    candidates = [
        Match(place.latitude, place.longitude, place.label, "place", place.borough)
        for place in records
        if place.label.casefold() == label.casefold()
    ]
    if not candidates:
        raise GeocodingError("is not the name of a record")
    return select_match(candidates, _RECORD_TOLERANCE_METERS)
