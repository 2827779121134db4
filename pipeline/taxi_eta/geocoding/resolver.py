"""Determines which form a text has, and resolves it to one location."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property

from taxi_eta.geocoding.addresses import HOUSE_NUMBER, AddressResolver, remove_intersection_prefix
from taxi_eta.geocoding.gazetteer import BOROUGHS, OUTSIDE_CITY, Gazetteer
from taxi_eta.geocoding.locality import LocalityParser
from taxi_eta.geocoding.matches import GeocodingError, Match, NoMatchError, format_candidates
from taxi_eta.geocoding.normalization import (
    AND,
    COMMA,
    Tokens,
    normalize_text,
    remove_stop_words,
    tokenize,
)
from taxi_eta.geocoding.places import PlaceResolver
from taxi_eta.geocoding.zone_names import ZoneNameIndex

MAX_TEXT_LENGTH = 300  # characters

_POINT = re.compile(r"\(?\s*([+-]?\d+(?:\.\d+)?)\s*[,\s]\s*([+-]?\d+(?:\.\d+)?)\s*\)?")
_LETTER = re.compile(r"[^\W\d_]")
_ZIP_CODE = re.compile(r"\d{5}(?:-?\d{4}|\.0)?", re.ASCII)
_INTERSECTION_SEPARATOR = re.compile(r"[&@/+]| A(?:ND|T) ")
_LATER_NUMBER = re.compile(r"(?<=[\s,(])(?=\d|ONE )")
# After one of these, a number is part of a name, as in "Pier 40 West St", and no house number.
_NUMBERED_NAME = re.compile(
    r"(?:\b(?:APT|BAY|BEACH|BLDG|BOX|BRIGHTON|BUILDING|EXIT|FL|FLOOR|GATE|PIER|[PIM]\.?S|RM|ROOM|"
    r"ROUTE|STE|STUDIO|SUITE|TERMINAL|UNIT|[NSEW]|NORTH|SOUTH|EAST|WEST)\.?(?<!'S)"
    r"|[#&/\d]|\d ?-)\s*$"
)
_POST_OFFICE_BOX = re.compile(r"P\.? ?O\.? ?BOX\b")


class Resolver:
    """Resolves texts against one gazetteer. It is safe to share between threads."""

    def __init__(self, gazetteer: Gazetteer) -> None:
        self._gazetteer = gazetteer
        self._localities = LocalityParser(gazetteer)
        self._addresses = AddressResolver(gazetteer, self._localities)

    def resolve(self, text: str, zone_names: ZoneNameIndex, locality_text: str = "") -> Match:
        """Return the one location that `text` means.

        Args:
            text: An address, intersection, place, zone name, ZIP code or "latitude,longitude".
            zone_names: The zones that can be named.
            locality_text: A borough or ZIP code that was given separately.

        Raises:
            GeocodingError: The message is a predicate, such as "is ambiguous: ...".
        """
        if len(text) + len(locality_text) > MAX_TEXT_LENGTH:
            raise GeocodingError(f"is longer than the limit of {MAX_TEXT_LENGTH} characters")
        if not (text := normalize_text(text)):
            raise GeocodingError("is missing")
        if not _LETTER.search(text):
            if point := _POINT.fullmatch(text):
                latitude, longitude = float(point[1]), float(point[2])
                return Match(latitude, longitude, f"{latitude},{longitude}", "point")
            if not _ZIP_CODE.fullmatch(text):
                raise GeocodingError(
                    "is not an address, a name, a ZIP code or a latitude,longitude"
                )
            return self._resolve_locality(tokenize(text), zone_names)
        if locality_text:
            text = f"{text}, {normalize_text(locality_text)}"

        errors: list[NoMatchError] = []
        if _INTERSECTION_SEPARATOR.search(text):
            tokens = tokenize(remove_intersection_prefix(text))
            try:
                # The zone "Soundview/Bruckner" is not the corner of those two streets.
                if not zone_names.find_by_name(remove_stop_words(tokens)):
                    return self._addresses.resolve_intersection(tokens)
            except NoMatchError as error:
                errors.append(error)
        if house_number := HOUSE_NUMBER.match(text):
            if text[0].isalpha():  # "One Vanderbilt" and "Four Seasons" are names
                with suppress(NoMatchError):
                    return self._places.resolve_place(tokenize(text), zone_names)
            try:
                return self._addresses.resolve_address(text, house_number)
            except NoMatchError as error:
                errors.append(error)
        tokens = tokenize(text)
        if match := self._places.find_exact(tokens, zone_names):
            return match
        with suppress(NoMatchError):
            return self._resolve_locality(tokens, zone_names)
        with suppress(NoMatchError):
            return self._resolve_later_part(text, zone_names)
        with suppress(NoMatchError):
            return self._places.resolve_place(tokens, zone_names)
        raise self._explain_failure(text, tokens, errors, zone_names)

    @cached_property
    def _places(self) -> PlaceResolver:
        return PlaceResolver(self._gazetteer, self._localities)

    def _resolve_locality(self, tokens: Tokens, zone_names: ZoneNameIndex) -> Match:
        """Return the location of a text that is all locality, such as "Brooklyn, NY 11201"."""
        locality = self._localities.parse(tokens)
        starts_with_zip_code = len(tokens[0]) in (5, 9) and tokens[0].isdigit()
        if (
            locality.unknown_words
            or AND in tokens
            or not (starts_with_zip_code or self._localities.starts_with_name(tokens))
        ):
            raise NoMatchError
        locality.check_in_city()
        if locality.neighborhoods:
            with suppress(NoMatchError):
                return self._places.resolve_place(tokens, zone_names)
        if area := locality.zip_area:
            label = f"{BOROUGHS[area.borough]}, NY {locality.zip_code}"
            return Match(area.latitude, area.longitude, label, "zip_code", area.borough)
        if locality.zip_code:
            raise GeocodingError("has a ZIP code with no known area; give the street address")
        if not locality.is_in_city:
            raise GeocodingError("is the whole city; give an address or a place")
        raise NoMatchError

    def _resolve_later_part(self, text: str, zone_names: ZoneNameIndex) -> Match:
        """Return the address or intersection after a name, as in "Bellevue, 462 1st Ave"."""
        for house_number in _find_later_house_numbers(text):
            name, address = text[: house_number.start()], text[house_number.start() :]
            with suppress(NoMatchError):
                return self._resolve_after_name(name, address, self._resolve_address, zone_names)
        name, _, remainder = text.partition(COMMA)
        if not _INTERSECTION_SEPARATOR.search(remainder):
            raise NoMatchError
        return self._resolve_after_name(
            name, remainder.strip(), self._resolve_intersection, zone_names
        )

    def _resolve_after_name(
        self, name: str, text: str, resolve: Callable[[str], Match], zone_names: ZoneNameIndex
    ) -> Match:
        """Return `resolve(text)`, using the leading `name` if it is a locality or known place."""
        tokens = tokenize(name)
        if not self._localities.parse(tokens).unknown_words:  # "Yonkers, 100 Main St"
            return resolve(f"{text}, {name}")
        try:
            return resolve(text)
        except NoMatchError:
            raise
        except GeocodingError:  # "Empire State Building, 350 5th Ave" is not the one in Brooklyn
            place = self._places.find_exact(tokens, zone_names)
            if not place or place.borough == OUTSIDE_CITY:
                raise
            return resolve(f"{text}, {BOROUGHS[place.borough].upper()}")

    def _resolve_address(self, text: str) -> Match:
        if not (house_number := HOUSE_NUMBER.match(text)):
            raise NoMatchError
        return self._addresses.resolve_address(text, house_number)

    def _resolve_intersection(self, text: str) -> Match:
        return self._addresses.resolve_intersection(tokenize(remove_intersection_prefix(text)))

    def _explain_failure(
        self, text: str, tokens: Tokens, errors: list[NoMatchError], zone_names: ZoneNameIndex
    ) -> GeocodingError:
        """Return the most specific reason why `text` has no match."""
        locality = self._localities.parse(tokens)
        if _POST_OFFICE_BOX.match(text):
            return GeocodingError("is a post office box; give a street address")
        if locality.outside_city and (COMMA in tokens or errors):
            locality.check_in_city()
        if specific_errors := [error for error in errors if error.args]:
            return specific_errors[0]
        if HOUSE_NUMBER.match(text):
            return GeocodingError("names no street or place in New York City")
        if self._addresses.is_street_name(tokens):
            return GeocodingError("is a whole street; add a house number or a cross street")
        message = "is not a known address, intersection, place or zone"
        if suggestions := self._places.list_suggestions(tokens, zone_names):
            if len(suggestions) > 1 and suggestions[0].zone:
                return GeocodingError(f"is ambiguous: it matches {format_candidates(suggestions)}")
            message += f"; did you mean {format_candidates(suggestions)}?"
        return GeocodingError(message)


def _find_later_house_numbers(text: str) -> Iterator[re.Match[str]]:
    """Yield each number after the start of `text` that can begin an address."""
    for start in _LATER_NUMBER.finditer(text):
        number = HOUSE_NUMBER.match(text, start.start())
        if number and not _NUMBERED_NAME.search(text, 0, start.start()):
            yield number
