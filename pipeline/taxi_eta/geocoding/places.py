"""Resolves the names of places, neighborhoods and zones."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property

from taxi_eta.geocoding.gazetteer import BOROUGHS, OUTSIDE_CITY, Gazetteer, PlaceKind
from taxi_eta.geocoding.locality import Locality, LocalityParser
from taxi_eta.geocoding.matches import (
    GeocodingError,
    Match,
    MatchType,
    NoMatchError,
    compute_distance_meters,
    format_candidates,
    select_match,
)
from taxi_eta.geocoding.normalization import (
    COMMA,
    Tokens,
    make_place_words,
    remove_stop_words,
    tokenize_name,
)
from taxi_eta.geocoding.spelling import SpellingCorrector
from taxi_eta.geocoding.zone_names import ZoneNameIndex

# Words of a record's name that people leave out: "the Algonquin" is "Algonquin Hotel".
_OPTIONAL_WORDS = frozenset(
    make_place_words(
        tokenize_name(
            "Airport Avenue Boulevard Campus Center Hospital Hotel Inc Medical Museum New York NY "
            "NYC Street Theater"
        )
    )
)
_TOLERANCE_METERS = 400  # records this close are one place, such as a hospital's buildings
_SITE_RADIUS_METERS = 2_000  # records this close can belong to one park, campus or zone
_MAX_SUGGESTION_ROWS = 20
_MIN_SUGGESTION_SCORE = 80  # of 100
_MAX_NAME_TOKENS = 14


class PlaceResolver:
    def __init__(self, gazetteer: Gazetteer, localities: LocalityParser) -> None:
        self._places = gazetteer.places
        self._localities = localities
        self._rows_by_key: dict[str, list[int]] = defaultdict(list)
        for row, words in enumerate(self._places.words):
            self._rows_by_key[words.replace(" ", "")].append(row)

    def find_exact(self, tokens: Tokens, zone_names: ZoneNameIndex) -> Match | None:
        """Return the zone or place whose whole name is `tokens`, or None if there is none."""
        words = remove_stop_words(tokens)
        rows = self._rows_by_key.get("".join(make_place_words(words)), [])
        zones = zone_names.find_by_name_part(words)
        return (
            self._select_place(zones, rows, words, Locality(), zone_names)
            if zones or rows
            else None
        )

    def resolve_place(self, tokens: Tokens, zone_names: ZoneNameIndex) -> Match:
        """Return the place that `tokens` name. A locality may follow the name.

        Raises:
            NoMatchError: No place has that name.
            GeocodingError: The name is ambiguous, or the place is outside the city.
        """
        readings = list(self._split_locality(tokens))
        for words, locality in readings:
            zones = zone_names.find_by_name_part(words)
            rows = self._find_rows(make_place_words(words))
            if match := self._select_place(zones, rows, words, locality, zone_names):
                return match
        for words, locality in readings:
            if match := self._find_by_words(words, locality, zone_names):
                return match
        for words, locality in readings:
            if match := self._find_corrected(words, locality, zone_names):
                return match
        raise NoMatchError

    def list_suggestions(self, tokens: Tokens, zone_names: ZoneNameIndex) -> list[Match]:
        """Return the zones or places whose names contain or resemble the words of `tokens`."""
        from rapidfuzz import fuzz, process, utils

        if not (words := remove_stop_words(tokens)):
            return []
        if zones := zone_names.find_by_words(words):
            return zones
        rows = self._find_containing_rows(make_place_words(words))
        if len(rows) > _MAX_SUGGESTION_ROWS:
            rows = [row for row in rows if self._places.kind[row] != PlaceKind.OTHER]
        rows.sort(key=lambda row: (self._places.kind[row], len(self._places.words[row])))
        if places := {match.label: match for match in map(self._make_match, rows)}:
            return list(places.values())
        zones = zone_names.list_zones()
        names = [zone.label.partition("/")[0] for zone in zones]
        similar = process.extract(
            " ".join(words),
            names,
            scorer=fuzz.ratio,
            processor=utils.default_process,
            score_cutoff=_MIN_SUGGESTION_SCORE,
        )
        return [zones[index] for _, _, index in similar]

    @cached_property
    def _rows_by_word(self) -> dict[str, set[int]]:
        rows_by_word = defaultdict(set)
        for row, words in enumerate(self._places.words):
            for word in words.split():
                rows_by_word[word].add(row)
        return dict(rows_by_word)

    @cached_property
    def _spelling(self) -> SpellingCorrector:
        return SpellingCorrector(self._rows_by_word)

    def _split_locality(self, tokens: Tokens) -> Iterator[tuple[Tokens, Locality]]:
        """Yield each split of `tokens` into a name's words and a locality, longest name first."""
        for length in range(min(len(tokens), _MAX_NAME_TOKENS), 0, -1):
            words, remainder = remove_stop_words(tokens[:length]), tokens[length:]
            if not words or tokens[length - 1] == COMMA:
                continue
            if not remainder or self._localities.starts_locality(remainder):
                locality = self._localities.parse(remainder)
                if not locality.unknown_words:
                    yield words, locality

    def _find_containing_rows(self, words: Tokens) -> list[int]:
        row_sets = sorted((self._rows_by_word.get(word, set()) for word in words), key=len)
        return sorted(set.intersection(*row_sets))

    def _find_rows(self, words: Tokens) -> list[int]:
        """Return the rows whose name is `words`, in this order or else in any."""
        return self._rows_by_key.get("".join(words)) or [
            row
            for row in self._find_containing_rows(words)
            if len(words) > 2 or self._places.kind[row] != PlaceKind.OTHER
            if set(self._places.words[row].split()) == set(words)
        ]

    def _select_place(
        self,
        zones: list[Match],
        rows: list[int],
        words: Tokens,
        locality: Locality,
        zone_names: ZoneNameIndex,
    ) -> Match | None:
        """Return the best of the `zones` and place `rows` that are named `words`, if any."""
        if not zones and not rows:
            return None
        kinds = self._places.kind
        is_newark_airport = any(self._places.borough[row] == OUTSIDE_CITY for row in rows)
        if not is_newark_airport:
            locality.check_in_city()
            rows = self._filter_rows(rows, locality)
            zones = _filter_matches(zones, locality)
        curated_rows = [row for row in rows if kinds[row] <= PlaceKind.NEIGHBORHOOD]
        if len(zones) == 1:
            return self._locate_zone(zones[0], curated_rows, zone_names)
        if zones and (not curated_rows or zone_names.find_by_name(words)):
            raise GeocodingError(f"is ambiguous: it matches {format_candidates(zones)}")
        if rows and not curated_rows:
            rows = rows + self._filter_rows(self._find_namesakes(rows[0]), locality)
        return self._select_row(curated_rows or rows, zone_names) if rows else None

    def _find_namesakes(self, row: int) -> list[int]:
        """Return the distant records that the name at `row` could also mean.

        "Days Inn Hotel" is one of a chain, and "St Marys Church" could be "St Marys RC Church".
        """
        kinds, words = self._places.kind, tuple(self._places.words[row].split())
        if kinds[row] == PlaceKind.STATION:  # the records have every station, by its exact name
            return []
        rows = self._find_containing_rows(words)
        if kinds[row] == PlaceKind.HOTEL:
            return [other for other in rows if kinds[other] == PlaceKind.HOTEL]
        match = self._make_match(row)
        return [
            other
            for other in rows
            if len(self._places.words[other].split()) <= len(words) + 1
            if not _are_within([self._make_match(other)], match, _SITE_RADIUS_METERS)
        ]

    def _select_row(self, rows: list[int], zone_names: ZoneNameIndex) -> Match:
        """Return the one place at `rows`. A curated name can stand for a zone, as "LGA" does."""
        match = select_match([self._make_match(row) for row in rows], _TOLERANCE_METERS)
        if self._places.kind[rows[0]] <= PlaceKind.NEIGHBORHOOD:
            label_words = remove_stop_words(tokenize_name(self._places.label[rows[0]]))
            zones = zone_names.find_by_name_part(label_words)
            if len(zones) == 1 and zone_names.contains(zones[0], match):
                return self._locate_zone(zones[0], rows, zone_names)
        return match

    def _locate_zone(self, zone: Match, rows: Iterable[int], zone_names: ZoneNameIndex) -> Match:
        """Return `zone`, moved from its centroid to the first place at `rows` that lies in it."""
        for match in map(self._make_match, rows):
            if zone_names.contains(zone, match):
                return zone._replace(latitude=match.latitude, longitude=match.longitude)
        return zone

    def _find_by_words(
        self, words: Tokens, locality: Locality, zone_names: ZoneNameIndex
    ) -> Match | None:
        """Return the zone or place whose name `words` abbreviate, unless a distant one has them."""
        place_words = make_place_words(words)
        if _OPTIONAL_WORDS.issuperset(place_words) or locality.outside_city:
            return None
        rows = self._filter_rows(self._find_containing_rows(place_words), locality)
        zones = _filter_matches(zone_names.find_by_words(words), locality)
        if len(zones) == 1 and _are_within(
            map(self._make_match, rows), zones[0], _SITE_RADIUS_METERS
        ):
            return zones[0]
        notable_rows = [row for row in rows if self._places.kind[row] != PlaceKind.OTHER]
        for row in rows:
            if self._is_short_name(place_words, row):
                is_distinctive = row in notable_rows and len(place_words) > 1
                rivals = map(self._make_match, notable_rows if is_distinctive else rows)
                if _are_within(rivals, self._make_match(row), _TOLERANCE_METERS):
                    return self._select_row([row], zone_names)
        return None

    def _is_short_name(self, words: Tokens, row: int) -> bool:
        """Whether the name at `row` is `words` with only optional words, or its site, added."""
        name = tuple(self._places.words[row].split())
        if len(words) == 1 and self._places.kind[row] == PlaceKind.OTHER:
            return False
        if _OPTIONAL_WORDS.issuperset(set(name).difference(words)):
            return True
        # "Wollman Rink" is "Central Park Wollman Rink".
        site, rest = name[: -len(words)], name[-len(words) :]
        return len(words) > 1 and rest == words and "".join(site) in self._rows_by_key

    def _find_corrected(
        self, words: Tokens, locality: Locality, zone_names: ZoneNameIndex
    ) -> Match | None:
        """Return the one place whose name differs from `words` by a typo, if there is one."""
        place_words = make_place_words(words)
        candidates = []
        for corrected in self._spelling.list_corrections(place_words):
            pairs = zip(place_words, corrected, strict=True)
            if any(new != old and new.startswith(old) for old, new in pairs):
                continue  # a partial word is not a typo
            rows = self._rows_by_key.get("".join(make_place_words(corrected)), [])
            if match := self._select_place([], rows, corrected, locality, zone_names):
                candidates.append(match)
        return select_match(candidates, _TOLERANCE_METERS) if candidates else None

    def _filter_rows(self, rows: list[int], locality: Locality) -> list[int]:
        if not (locality.is_in_city or locality.prefers_manhattan):
            return rows
        rows_by_match = {self._make_match(row): row for row in reversed(rows)}
        return sorted(rows_by_match[m] for m in _filter_matches(list(rows_by_match), locality))

    def _make_match(self, row: int) -> Match:
        places = self._places
        borough, label = places.borough[row], places.label[row]
        is_neighborhood = places.kind[row] == PlaceKind.NEIGHBORHOOD
        match_type: MatchType = "neighborhood" if is_neighborhood else "place"
        if borough != OUTSIDE_CITY:
            label = f"{label}, {BOROUGHS[borough]}"
        return Match(places.latitude[row], places.longitude[row], label, match_type, borough)


def _filter_matches(matches: list[Match], locality: Locality) -> list[Match]:
    """Return the `matches` that are in `locality`."""
    matches = [
        match for match in matches if match.borough in locality.boroughs or not locality.is_in_city
    ]
    return locality.filter_by_neighborhood(locality.filter_by_zip_code(matches))


def _are_within(matches: Iterable[Match], center: Match, radius_meters: float) -> bool:
    return all(compute_distance_meters(match, *center[:2]) <= radius_meters for match in matches)
