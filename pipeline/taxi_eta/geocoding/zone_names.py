"""Finds taxi zones by their names. A partial word never matches."""

from collections import defaultdict
from functools import lru_cache

from taxi_eta.domain.points import MILES_PER_DEGREE, TIMES_SQUARE
from taxi_eta.domain.zones import Zones
from taxi_eta.geocoding.gazetteer import get_borough_index
from taxi_eta.geocoding.matches import Match
from taxi_eta.geocoding.normalization import Tokens, remove_stop_words, tokenize_name

_UNKNOWN_ZONE = 264  # its name, "N/A" or "Unknown", means a missing value


class ZoneNameIndex:
    """The zones of one bundle. Each match lies at its zone's centroid, or at NaN if it has none."""

    def __init__(self, zones: Zones) -> None:
        self._zones = zones
        self._by_name: dict[Tokens, list[Match]] = defaultdict(list)
        self._by_name_part: dict[Tokens, list[Match]] = defaultdict(list)
        self._ids_by_word: dict[str, set[int]] = defaultdict(set)
        self._shaped_zones: dict[int, Match] = {}
        for row in zones.table:
            if row["zone"] == _UNKNOWN_ZONE:
                continue
            north, east = (float("nan") if v is None else v for v in (row["north"], row["east"]))
            latitude = TIMES_SQUARE[0] + north / MILES_PER_DEGREE[0]
            longitude = TIMES_SQUARE[1] + east / MILES_PER_DEGREE[1]
            borough = get_borough_index(row["borough"])
            match = Match(latitude, longitude, row["name"], "zone", borough, zone=row["zone"])
            self._by_name[_get_words(row["name"])].append(match)
            # A zone with no shape matches only its whole name: "NYC" is not "Outside of NYC".
            if row["east"] is not None:
                for part in row["name"].split("/"):
                    self._by_name_part[_get_words(part)].append(match)
                for word in _get_words(f"{row['name']} {row['borough']}"):
                    self._ids_by_word[word].add(match.zone)
                self._shaped_zones[match.zone] = match

    def contains(self, zone: Match, match: Match) -> bool:
        """Whether the point of `match` lies in `zone`."""
        return bool(self._zones.locate(match.latitude, match.longitude) == zone.zone)

    def list_zones(self) -> list[Match]:
        """Return the zones that have a shape."""
        return list(self._shaped_zones.values())

    def find_by_name(self, words: Tokens) -> list[Match]:
        """Return the zones whose whole name is `words`."""
        return self._by_name.get(words, [])

    def find_by_name_part(self, words: Tokens) -> list[Match]:
        """Return the zones whose name, or else a part of it between slashes, is `words`."""
        return self._by_name.get(words) or self._by_name_part.get(words, [])

    def find_by_words(self, words: Tokens) -> list[Match]:
        """Return the zones whose name and borough contain all of `words`."""
        id_sets = [self._ids_by_word.get(word, set()) for word in words] or [
            set(self._shaped_zones)
        ]
        return [self._shaped_zones[zone] for zone in sorted(set.intersection(*id_sets))]


@lru_cache(maxsize=4)
def get_zone_name_index(zones: Zones) -> ZoneNameIndex:
    """Return the cached index of `zones`."""
    return ZoneNameIndex(zones)


def _get_words(name: str) -> Tokens:
    return remove_stop_words(tokenize_name(name))
