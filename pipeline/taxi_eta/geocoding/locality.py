"""Parses what follows a street or place name: a unit, neighborhood, borough, state and ZIP code."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from taxi_eta.geocoding.gazetteer import (
    BOROUGHS,
    BRONX,
    BROOKLYN,
    MANHATTAN,
    OUTSIDE_CITY,
    QUEENS,
    STATEN_ISLAND,
    Gazetteer,
)
from taxi_eta.geocoding.matches import GeocodingError, Match, compute_distance_meters
from taxi_eta.geocoding.normalization import (
    AND,
    COMMA,
    DIRECTIONS,
    STREET_TYPES,
    Tokens,
    tokenize_name,
)

ALL_BOROUGHS = frozenset(range(len(BOROUGHS)))

_BOROUGH_NAMES = {
    MANHATTAN: "Manhattan, New York County, MN, Manh",
    BRONX: "Bronx, The Bronx, Bronx County, BX",
    BROOKLYN: "Brooklyn, Kings, Kings County, BK, Bklyn, Bkln, Brklyn, Bkyn",
    QUEENS: "Queens, Queens County, QN, Qns",
    STATEN_ISLAND: "Staten Island, Staten Is, Richmond County, SI",
}
_NEW_YORK = ("NEW", "YORK")
_CITY_NAMES = (
    "NY, NYC, New York City, New York State, US, USA, United States, United States of America"
)
_OTHER_STATE_NAMES = "NJ, New Jersey, Connecticut, Long Island, Nassau County, Westchester County"
_STATE_CODES = frozenset(
    tokenize_name(
        "AK AL AR AZ CA CO CT DC DE FL GA HI IA ID IL IN KS KY LA MA MD ME MI MO MS MT NC ND NE NH "
        "NM NV OH OK OR PA RI SC SD TN TX UT VA VT WA WI WV"
    )
)
_CITY_ZIP_RANGES = {
    range(10001, 10300): MANHATTAN,
    range(10301, 10315): STATEN_ISLAND,
    range(10451, 10476): BRONX,
    range(11101, 11121): QUEENS,
    range(11201, 11257): BROOKLYN,
    range(11351, 11500): QUEENS,
    range(11690, 11698): QUEENS,
}
# The token after one of these is an identifier, as in "Suite 10001".
_UNIT_DESIGNATORS = frozenset(
    tokenize_name(
        "# Apt Apartment Bldg Building Dept Door Gate Lot Rm Room Space Spc Ste Suite Suites Store "
        "Unit Units"
    )
)
_UNIT_WORDS = _UNIT_DESIGNATORS | frozenset(
    tokenize_name(
        "Basement Bsmt Cellar Corner Downstairs Emergency Entrance ER Fl Flr Floor Floors Front "
        "Frnt Ground Grnd Gnd Lbby Level Lobby Lower Lowr Main Mezz Mezzanine Office Ofc Penthouse "
        "Rear Retail Roof Rooftop Side Storefront Top Upper Uppr Upstairs "
        "Airlines Airways American Arrivals Delta Departures JetBlue Southwest United"
    )
)
_CROSS_STREET_MARKERS = frozenset([AND, "AKA", "BETWEEN", "BET", "BTW", "BTWN", "NEAR", "OFF"])
_MAX_PHRASE_LENGTH = 5  # tokens
_NEIGHBORHOOD_RADIUS_METERS = 2_000


class ZipArea(NamedTuple):
    borough: int
    latitude: float
    longitude: float
    radius_meters: float


@dataclass(slots=True)
class Locality:
    """Constraints on a location. Instances are cached, so they must not be modified."""

    boroughs: frozenset[int] = ALL_BOROUGHS
    names_borough: bool = False  # by its name or by a neighborhood
    prefers_manhattan: bool = False  # "New York, NY" usually means Manhattan
    neighborhoods: list[Match] = field(default_factory=list)
    zip_code: int = 0  # 0 unless it is in the city
    zip_area: ZipArea | None = None  # a single building's ZIP code has no area
    outside_city: str = ""  # the text that puts the location outside the city
    unknown_words: Tokens = ()

    @property
    def is_in_city(self) -> bool:
        """Whether the text itself says that the location is in the city."""
        return self.names_borough or bool(self.zip_code)

    def check_in_city(self) -> None:
        """Raise GeocodingError if the text says that the location is outside the city."""
        if self.outside_city:
            raise GeocodingError(
                f"is outside New York City ({self.outside_city}); give its latitude,longitude"
            )

    def filter_by_zip_code(self, candidates: list[Match]) -> list[Match]:
        """Return the candidates in the ZIP code or, if there are none, those near it."""
        if not self.zip_area:
            return candidates
        _, latitude, longitude, radius_meters = self.zip_area
        return [match for match in candidates if match.zip_code == self.zip_code] or [
            match
            for match in candidates
            if compute_distance_meters(match, latitude, longitude) <= radius_meters
        ]

    def filter_by_neighborhood(self, candidates: list[Match]) -> list[Match]:
        """Return the candidates near the neighborhood, or all if it is absent or has a ZIP code."""
        if not self.neighborhoods or self.zip_area:  # mail to JFK says "Jamaica, NY 11430"
            return candidates
        return [
            match
            for match in candidates
            if min(compute_distance_meters(match, *center[:2]) for center in self.neighborhoods)
            <= _NEIGHBORHOOD_RADIUS_METERS
        ]


class LocalityParser:
    def __init__(self, gazetteer: Gazetteer) -> None:
        self.zip_areas = {
            zip_code: ZipArea._make(area)
            for zip_code, *area in zip(*gazetteer.zip_codes, strict=True)
        }
        self._boroughs = {
            phrase: borough
            for borough, names in _BOROUGH_NAMES.items()
            for phrase in _split_phrases(names)
        }
        self._other_states = _split_phrases(_OTHER_STATE_NAMES)
        self._towns: dict[Tokens, list[Match]] = defaultdict(list)
        for name, borough, latitude, longitude in zip(*gazetteer.localities, strict=True):
            center = Match(latitude, longitude, name, "neighborhood", borough)
            self._towns[tuple(name.split())].append(center)
        self._phrases = {
            *self._boroughs,
            *self._other_states,
            *self._towns,
            *_split_phrases(_CITY_NAMES),
            _NEW_YORK,
        }
        self._first_tokens = {phrase[0] for phrase in self._phrases}
        self.vocabulary = _UNIT_WORDS.union(_CROSS_STREET_MARKERS, *self._phrases)
        self.parse = lru_cache(maxsize=2**14)(self._parse)

    def get_zip_borough(self, zip_code: int) -> int | None:
        """Return the borough of `zip_code`, or None if it is outside the city."""
        if area := self.zip_areas.get(zip_code):
            return area.borough
        return next((index for codes, index in _CITY_ZIP_RANGES.items() if zip_code in codes), None)

    def starts_with_name(self, tokens: Tokens) -> bool:
        """Whether `tokens` start with the name of a neighborhood, town or borough."""
        return bool(tokens and self._match_phrase(tokens, 0))

    def starts_locality(self, tokens: Tokens) -> bool:
        """Whether `tokens` can follow a name. A short word or a number could continue it."""
        first = tokens[0]
        if first in (AND, "IN") and len(tokens) > 1:  # "Hampton Inn at JFK"
            return self.starts_with_name(tokens[1:])
        is_zip_code = first.isdigit() and len(first) == 5
        return (
            first == COMMA or first in _UNIT_WORDS or is_zip_code or self.starts_with_name(tokens)
        )

    def _parse(self, tokens: Tokens) -> Locality:
        """Classify `tokens`, which are all that follows the name of a street or place."""
        boroughs: set[int] = set()
        towns: list[Match] = []
        unknown_words: list[str] = []
        state = zip_text = previous = ""
        mentions_new_york = in_cross_street = False
        index = 0
        while index < len(tokens):
            token, phrase = tokens[index], self._match_phrase(tokens, index)
            if token == COMMA:
                in_cross_street = False
            elif previous in _UNIT_DESIGNATORS and (not phrase or len("".join(phrase)) <= 2):
                pass  # the unit's identifier
            elif phrase in self._boroughs:
                boroughs.add(self._boroughs[phrase])
            elif phrase in self._other_states or _is_state_code(tokens, index):
                state = " ".join(phrase) or token
            elif phrase:
                mentions_new_york |= phrase == _NEW_YORK
                centers = self._towns.get(phrase, [])
                # In "at Bedford", the word is a street and not the neighborhood.
                if centers and previous not in _CROSS_STREET_MARKERS:
                    towns = centers
            elif token.isdigit():
                if len(token) in (5, 9) and not zip_text:
                    zip_text = token[:5]
            elif token in _CROSS_STREET_MARKERS:
                in_cross_street = True
            elif not (in_cross_street or _is_unit_word(token, index)):
                unknown_words.append(token)
            previous = token
            index += len(phrase) or 1

        locality = Locality(unknown_words=tuple(unknown_words))
        allowed_boroughs = boroughs or ALL_BOROUGHS
        locality.neighborhoods = [town for town in towns if town.borough in allowed_boroughs]
        boroughs = boroughs or {town.borough for town in locality.neighborhoods}
        locality.names_borough = bool(boroughs)
        zip_borough = self.get_zip_borough(int(zip_text)) if zip_text else None
        if zip_borough is not None:
            locality.zip_code = int(zip_text)
            locality.zip_area = self.zip_areas.get(locality.zip_code)
            boroughs.add(zip_borough)
        locality.boroughs = frozenset(boroughs) or ALL_BOROUGHS
        mentions_new_york |= tokens.count("NY") > 1  # "NY, NY"
        locality.prefers_manhattan = mentions_new_york and not boroughs

        # A borough's name outweighs a mistyped ZIP code. A neighborhood's does not: Floral Park
        # and Bellerose continue into Nassau County.
        if state:
            locality.outside_city = f"it names {state}"
        elif zip_text and zip_borough is None and allowed_boroughs is ALL_BOROUGHS:
            locality.outside_city = f"ZIP code {zip_text} is not in the city"
        elif towns and towns[0].borough == OUTSIDE_CITY and not locality.is_in_city:
            locality.outside_city = f"it names {towns[0].label}"
        return locality

    def _match_phrase(self, tokens: Tokens, start: int) -> Tokens:
        """Return the longest locality name at `start`, unless it begins a street's name."""
        if tokens[start] in self._first_tokens:
            for end in range(min(start + _MAX_PHRASE_LENGTH, len(tokens)), start, -1):
                if tokens[start:end] in self._phrases:
                    is_street = end < len(tokens) and tokens[end] in STREET_TYPES - {"CT"}
                    return () if is_street else tokens[start:end]
        return ()


def _split_phrases(names: str) -> set[Tokens]:
    return {tokenize_name(name) for name in names.split(",")}


def _is_state_code(tokens: Sequence[str], index: int) -> bool:
    """Whether the token is a state, as in "Miami, FL 33101", and not a unit, as in "2nd Fl"."""
    if index == 0 or tokens[index] not in _STATE_CODES:
        return False
    previous, following = tokens[index - 1], tokens[index + 1 : index + 2]
    is_last = not following or (following[0].isdigit() and len(following[0]) == 5)
    return is_last and not (previous.isdigit() or previous in _UNIT_WORDS)


def _is_unit_word(token: str, index: int) -> bool:
    """Whether `token` describes a unit. A leading street type or direction changes the street."""
    if token in STREET_TYPES or (index == 0 and token in DIRECTIONS):
        return False
    return token in _UNIT_WORDS or len(token) <= 2
