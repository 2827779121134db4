"""Resolves street addresses and intersections."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache, partial
from typing import NamedTuple

from taxi_eta.geocoding.gazetteer import MANHATTAN, QUEENS, Gazetteer, NameRank, join_house_number
from taxi_eta.geocoding.locality import ALL_BOROUGHS, Locality, LocalityParser
from taxi_eta.geocoding.matches import (
    Match,
    NoMatchError,
    format_candidates,
    select_match,
)
from taxi_eta.geocoding.normalization import (
    AND,
    CARDINAL_NUMBERS,
    COMMA,
    DIRECTIONS,
    STREET_TYPES,
    Tokens,
    make_street_key,
    tokenize,
)
from taxi_eta.geocoding.spelling import SpellingCorrector
from taxi_eta.geocoding.streets import StreetIndex, StreetLink

# Matches "350", "59-17", "238A", "12-B", "28 1/2" and "ONE", but no ordinal such as "5TH".
HOUSE_NUMBER = re.compile(
    rf"(?:#|NO\.? )?(?:(\d{{1,5}})(?:[A-Z]?\s*-\s*(\d{{1,5}}))?|({'|'.join(CARDINAL_NUMBERS)}))"
    r"(?:-?([A-Z]))?(?: 1/2)?(?![\w'])[\s,]*"
)
_NUMBER_SEPARATOR = re.compile(
    r"(?:[-&/,]|AND\b|TO\b|THRU\b|FRONT\b|REAR\b|[A-DF-MO-RT-VX-Z]\b(?!\.))[\s,]*"
)
# Removing the commonest units lets all addresses on a street share one cached parse.
_APARTMENT = re.compile(r" (?:#|APT\b|STE\b|SUITE\b|UNIT\b)[.# ]*\w+")
_NUMBER_LIST = re.compile(r"\d+\s*[-&,]\s*\d")
_INTERSECTION_PREFIX = re.compile(r"(?:(?:THE|AT|ON|[NS][EW]|CORNER|INTERSECTION|OF) )+")
_BETWEEN = frozenset(["BETWEEN", "BET", "BTW", "BTWN"])

_MAX_STREET_TOKENS = 8
_MAX_LISTED_NUMBERS = 8  # as in "157-16,18,20 Northern Blvd"
_MAX_RANGE_WIDTH = 100  # as in "122-124 Rivington St"
_TOLERANCE_METERS = 250  # candidates this close are one location, as on a divided road
_MAX_BLOCK_METERS = 600
_MANHATTAN_ONLY = frozenset([MANHATTAN])
_NO_HOUSE_NUMBER = "has a house number that is not on that street"
_NO_INTERSECTION = "names two streets that do not intersect at street level"

# Sunset Park in Brooklyn has the same numbered corners as Midtown's two main crosstown streets.
_MANHATTAN_CROSSTOWN_CORNER = re.compile(r"\b[EW] (?:34th|42nd) St\b.*Manhattan$")


class StreetReference(NamedTuple):
    """A street name that was read from a text, with the locality that follows it."""

    links: tuple[StreetLink, ...]
    locality: Locality


class HouseNumber(NamedTuple):
    """The readings of a house number: "30-32" is 3032 in Queens, and 30 to 32 elsewhere."""

    queens: int | None
    elsewhere: int | None


Filter = Callable[[list[Match]], list[Match]]
# Returns the candidates of the best-ranked names, among those in the boroughs that pass the filter.
Search = Callable[[frozenset[int], Filter], list[Match]]


class AddressResolver:
    def __init__(self, gazetteer: Gazetteer, localities: LocalityParser) -> None:
        self._gazetteer = gazetteer
        self._streets = StreetIndex(gazetteer)
        self._localities = localities
        self._parse_street_text = lru_cache(maxsize=2**12)(self._parse_street_text_uncached)

    def resolve_address(self, text: str, number_match: re.Match[str]) -> Match:
        """Return the location of the address in normalized `text` that starts at `number_match`.

        Raises:
            NoMatchError: The street or the house number does not exist.
            GeocodingError: The address is ambiguous or outside the city.
        """
        error = None
        for number, street_text in _iterate_readings(text, number_match):
            if reference := self._parse_street_text(_APARTMENT.sub(",", street_text)):
                try:
                    return self._locate_address(number, reference)
                except NoMatchError as no_match:
                    error = error or no_match
        for number, street_text in _iterate_readings(text, number_match):
            tokens = tokenize(street_text)
            locate = partial(self._locate_corrected_address, number)
            # "Ditmas Blvd" has only valid words, but it is no street, and Ditmars Blvd is.
            suspect_count = 0 if error else self._count_name_tokens(tokens)
            match = _select_correction(
                locate, self._spelling.list_corrections(tokens, suspect_count)
            )
            if match := match or self._find_with_other_type(number, tokens):
                return match
        raise error or NoMatchError()

    def resolve_intersection(self, tokens: Tokens) -> Match:
        """Return the location of "A & B", or the middle of "A between B & C".

        Raises:
            NoMatchError: A street is unknown, or the streets do not meet.
            GeocodingError: The intersection is ambiguous or outside the city.
        """
        try:
            return self._locate_intersection(tokens)
        except NoMatchError:
            corrections = self._spelling.list_corrections(tokens)
            if match := _select_correction(self._locate_intersection, corrections):
                return match
            raise

    def is_street_name(self, tokens: Tokens) -> bool:
        """Whether `tokens` are the whole name of a street, and at most a locality after it."""
        reference = self._parse_street(tokens)
        return bool(
            reference
            and reference.links[0].rank != NameRank.PARTIAL
            and not reference.locality.unknown_words
        )

    @cached_property
    def _spelling(self) -> SpellingCorrector:
        words = self._gazetteer.vocabulary.street_word
        return SpellingCorrector([*words, *self._localities.vocabulary])

    def _parse_street_text_uncached(self, text: str) -> StreetReference | None:
        return self._parse_street(tokenize(text))

    def _parse_street(self, tokens: Tokens) -> StreetReference | None:
        """Return the longest street name at the start of `tokens`, and the locality after it."""
        key, key_indices = "", self._streets.key_indices
        prefixes = []
        for length, token in enumerate(tokens[:_MAX_STREET_TOKENS], 1):
            if token == COMMA:
                break
            key += token
            if key in key_indices:
                prefixes.append((key, length))
        if not prefixes:
            return None
        key, length = prefixes[-1]
        links = self._streets.get_links(key)
        # The last words can belong to a locality instead: "Atlantic Ave East New York". A whole
        # name keeps them if a locality still follows: "Central Park West New York".
        is_whole_name = links[0].rank <= NameRank.ALIAS
        if not (is_whole_name and self._localities.starts_with_name(tokens[length:])):
            for shorter_key, shorter_length in prefixes[:-1]:
                ends_in_type = shorter_length > 1 and tokens[shorter_length - 1] in STREET_TYPES
                if ends_in_type and self._localities.starts_with_name(tokens[shorter_length:]):
                    links, length = self._streets.get_links(shorter_key), shorter_length
        locality = self._localities.parse(tokens[length:])
        remainder = tokens[length:]
        if remainder and not self._localities.starts_locality(remainder):
            # Other words follow without a comma, so the name must be complete, and must not be
            # the start of a longer one.
            has_type = tokens[length - 1] in STREET_TYPES or tokens[length - 1] in DIRECTIONS
            if STREET_TYPES.intersection(remainder[: 1 if has_type else 2]):
                return None
            links = tuple(link for link in links if link.rank != NameRank.PARTIAL)
        return StreetReference(links, locality) if links else None

    def _count_name_tokens(self, tokens: Tokens) -> int:
        """Return the number of tokens before the street type, or 0 without a borough or ZIP."""
        index = _find_street_type(tokens)
        return index if index and self._localities.parse(tokens[index + 1 :]).is_in_city else 0

    def _locate_corrected_address(self, number: HouseNumber, tokens: Tokens) -> Match:
        """Return the address only if all else is exact, since the street is already a guess."""
        if not (reference := self._parse_street(tokens)):
            raise NoMatchError
        _check_locality(reference.locality)
        links = [link for link in reference.links if link.rank != NameRank.PARTIAL]
        search = partial(_find_addresses, self._streets.find_addresses, number, links)
        if not (candidates := _search_locality(search, reference.locality)):
            raise NoMatchError
        return select_match(candidates, _TOLERANCE_METERS)

    def _find_with_other_type(self, number: HouseNumber, tokens: Tokens) -> Match | None:
        """Return the address on "Lexington Ave" for "Lexington St", if its ZIP code is given."""
        index = _find_street_type(tokens)
        if not index or tokens[index - 1].isdigit():  # Queens has a 60th Ave, Rd, Dr and St
            return None
        locality = self._localities.parse(tokens[index + 1 :])
        links = self._streets.get_links(make_street_key(tokens[:index]))
        candidates = _find_addresses(self._streets.find_addresses, number, links, locality.boroughs)
        candidates = [match for match in candidates if match.zip_code == locality.zip_code]
        if not candidates or locality.outside_city:
            return None
        return select_match(candidates, _TOLERANCE_METERS)

    def _locate_address(self, number: HouseNumber, reference: StreetReference) -> Match:
        links, locality = reference
        _check_locality(locality)
        find_exact, find_nearby = self._streets.find_addresses, self._streets.find_nearby_addresses
        search = partial(_find_addresses, find_exact, number, links)
        candidates = _search_locality(search, locality)
        # Without a borough, a number that does not exist suggests a street of another town.
        if not candidates and (locality.is_in_city or locality.prefers_manhattan):
            candidates = _search_locality(
                partial(_find_addresses, find_nearby, number, links), locality
            )
            if candidates and locality.prefers_manhattan:  # an exact match elsewhere is as likely
                candidates += search(ALL_BOROUGHS, list)
        if not candidates:
            candidates = _search_relaxed_locality(search, locality, reason=_NO_HOUSE_NUMBER)
        return select_match(candidates, _TOLERANCE_METERS)

    def _locate_intersection(self, tokens: Tokens) -> Match:
        if AND not in tokens:
            raise NoMatchError
        separator = tokens.index(AND)
        first, second = tokens[:separator], tokens[separator + 1 :]
        between = next((index for index, token in enumerate(first) if token in _BETWEEN), None)
        if between is not None:
            return self._locate_block(first[:between], first[between + 1 :], second)
        links = self._streets.get_links(make_street_key(first))
        reference = self._parse_street(second)
        if not links or not reference:
            raise NoMatchError
        _check_locality(reference.locality)
        search = partial(self._find_intersections, links, reference.links)
        candidates = _search_locality(search, reference.locality) or _search_relaxed_locality(
            search, reference.locality, reason=_NO_INTERSECTION
        )
        if len(candidates) > 1:
            crosstown = [c for c in candidates if _MANHATTAN_CROSSTOWN_CORNER.search(c.label)]
            candidates = crosstown or candidates
        select_match(candidates, _TOLERANCE_METERS)
        return _average_matches(candidates)

    def _locate_block(self, street: Tokens, start: Tokens, end: Tokens) -> Match:
        """Return the middle of `street` between two cross streets. A locality may follow `end`."""
        end_corner = self._locate_intersection((*street, AND, *end))
        links, start_links = (self._streets.get_links(make_street_key(n)) for n in (street, start))
        start_corners = self._find_intersections(
            links, start_links, frozenset([end_corner.borough])
        )
        if not start_corners:
            raise NoMatchError(_NO_INTERSECTION)
        select_match([end_corner, *start_corners], _MAX_BLOCK_METERS)
        label = f"{start_corners[0].label.partition(',')[0]} to {end_corner.label}"
        return _average_matches([start_corners[0], end_corner])._replace(label=label)

    def _find_intersections(
        self,
        links: Sequence[StreetLink],
        cross_links: Sequence[StreetLink],
        boroughs: frozenset[int],
        apply_filter: Filter = list,
    ) -> list[Match]:
        pairs = sorted(
            (max(rank, cross_rank), street, cross_street, borough)
            for rank, street, borough in links
            if borough in boroughs
            for cross_rank, cross_street, cross_borough in cross_links
            if cross_borough == borough
        )
        candidates: list[Match] = []
        best_ranks: dict[int, int] = {}
        for rank, street, cross_street, borough in pairs:
            if _is_outranked(rank, borough, best_ranks):
                continue
            if matches := apply_filter(
                self._streets.find_intersections(street, cross_street, borough)
            ):
                candidates += matches
                best_ranks[borough] = rank
        return candidates


def remove_intersection_prefix(text: str) -> str:
    """Return normalized `text` without leading words such as "CORNER OF"."""
    prefix = _INTERSECTION_PREFIX.match(text)
    return text[prefix.end() :] if prefix else text


def _find_street_type(tokens: Tokens) -> int:
    """Return the index of the first street type after the first token, or 0 if there is none."""
    return next((index for index, token in enumerate(tokens) if index and token in STREET_TYPES), 0)


def _iterate_readings(text: str, match: re.Match[str]) -> Iterator[tuple[HouseNumber, str]]:
    """Yield each way to split `text` into a house number and the text of a street.

    "59 17 Woodside Ave" is number 59 on "17 Woodside Ave", or number 59-17 on "Woodside Ave".
    """
    first, second, word, letter = match.groups()
    number = _parse_house_number(first or str(CARDINAL_NUMBERS[word]), second)
    position = match.end()
    if letter in DIRECTIONS:  # "20W 34th St"
        yield number, f"{letter} {text[position:]}"
    for _ in range(_MAX_LISTED_NUMBERS):
        if not _NUMBER_LIST.match(text, position):
            yield number, text[position:]
        if separator := _NUMBER_SEPARATOR.match(text, position):
            position = separator.end()
        elif following := HOUSE_NUMBER.match(text, position):
            if position == match.end() and first and following[1] and not second:
                pair = _parse_house_number(first, following[1])
                number = pair if pair != (None, None) else number
            position = following.end()
        else:
            return


@lru_cache(maxsize=2**12)
def _parse_house_number(first: str, second: str | None) -> HouseNumber:
    """Return the readings of the digits before and after a hyphen."""
    number = int(first)
    if second is None:
        return HouseNumber(number, number)
    # "1674-76" abbreviates 1674-1676.
    range_end = int(first[: max(len(first) - len(second), 0)] + second)
    range_start = number if 0 < range_end - number <= _MAX_RANGE_WIDTH else None
    if number >= 1000:
        return HouseNumber(range_start, range_start)
    joined = join_house_number(number, int(second))
    # Canarsie's five-digit numbers are often written with a hyphen too.
    return HouseNumber(joined, range_start or (joined if number >= 100 else None))


def _find_addresses(
    find: Callable[[int, int, int], list[Match]],
    number: HouseNumber,
    links: Iterable[StreetLink],
    boroughs: frozenset[int],
    apply_filter: Filter = list,
) -> list[Match]:
    """Return what `find(street, borough, number)` gives for the best-ranked streets."""
    candidates: list[Match] = []
    best_ranks: dict[int, int] = {}
    for rank, street, borough in links:
        if borough not in boroughs or (best_ranks and _is_outranked(rank, borough, best_ranks)):
            continue
        house_number = number.queens if borough == QUEENS else number.elsewhere
        if house_number and (matches := apply_filter(find(street, borough, house_number))):
            candidates += matches
            best_ranks[borough] = rank
    return candidates


def _is_outranked(rank: int, borough: int, best_ranks: dict[int, int]) -> bool:
    """Whether a better name has matched, given the best rank so far in each borough.

    An alias yields only to an official name in its own borough, since Manhattan's "6th Ave" is an
    alias and Brooklyn's is official. A weaker name yields to a better one anywhere.
    """
    if rank > NameRank.ALIAS:
        return min(best_ranks.values(), default=rank) < rank
    return best_ranks.get(borough, rank) < rank


def _check_locality(locality: Locality) -> None:
    """Raise unless the locality is in the city. An unknown word could be another town's name."""
    locality.check_in_city()
    if locality.unknown_words and not locality.is_in_city:
        words = " ".join(locality.unknown_words)
        raise NoMatchError(
            f"may be outside New York City: {words!r} is not a borough or neighborhood; "
            "add the borough or ZIP code"
        )


def _search_locality(search: Search, locality: Locality) -> list[Match]:
    """Return the candidates in `locality`. A neighborhood only chooses among several."""
    boroughs = _MANHATTAN_ONLY if locality.prefers_manhattan else locality.boroughs
    candidates = search(boroughs, locality.filter_by_zip_code)
    if len(candidates) > 1:
        candidates = locality.filter_by_zip_code(candidates)
        return locality.filter_by_neighborhood(candidates) or candidates
    return candidates


def _search_relaxed_locality(search: Search, locality: Locality, reason: str) -> list[Match]:
    """Return the candidates that agree with only the ZIP code, or else with only the borough.

    Marble Hill is in Manhattan but has a Bronx ZIP code, a ZIP code is sometimes mistyped, and
    "New York" is not always Manhattan.

    Raises:
        NoMatchError: There are none. It suggests those in other boroughs, or else gives `reason`.
    """
    if not (everywhere := search(ALL_BOROUGHS, list)):
        raise NoMatchError(reason)
    if in_zip_code := [match for match in everywhere if match.zip_code == locality.zip_code > 0]:
        return in_zip_code
    if in_borough := [match for match in everywhere if match.borough in locality.boroughs]:
        return in_borough
    suggestions = format_candidates(everywhere)
    raise NoMatchError(f"is not in that borough or ZIP code; did you mean {suggestions}?")


def _select_correction(
    locate: Callable[[Tokens], Match], corrections: Iterable[Tokens]
) -> Match | None:
    """Return the one location that the `corrections` of a typo give, or None if they give none."""
    candidates = []
    for tokens in corrections:
        try:
            candidates.append(locate(tokens))
        except NoMatchError:
            continue
    return select_match(candidates, _TOLERANCE_METERS) if candidates else None


def _average_matches(matches: Sequence[Match]) -> Match:
    """Return the first match, moved to the mean position of all."""
    if len(matches) == 1:
        return matches[0]
    return matches[0]._replace(
        latitude=sum(match.latitude for match in matches) / len(matches),
        longitude=sum(match.longitude for match in matches) / len(matches),
    )
