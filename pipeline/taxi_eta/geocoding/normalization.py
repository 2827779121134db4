"""Text to canonical tokens. The gazetteer's keys are built with these functions too."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

Tokens = tuple[str, ...]

COMMA = ","
AND = "&"

# Canonical token -> its other spellings.
_STREET_TYPE_SPELLINGS = {
    "ALY": "ALLEY",
    "AVE": "AVENUE AV AVN AVEN AVENU AVES AVENUES AVS AVNUE",
    "BLVD": "BOULEVARD BL BLV BVD BOUL BLD",
    "CIR": "CIRCLE CIRC CRCL",
    "CONC": "CONCOURSE",
    "CRES": "CRESCENT",
    "CT": "COURT CRT",
    "DR": "DRIVE DRV DOCTOR",
    "EXPY": "EXPRESSWAY EXPWY EXPWAY EXP EXWY EWY",
    "HWY": "HIGHWAY HGWY HIWAY HWAY",
    "LN": "LANE",
    "LOOP": "",
    "PKWY": "PARKWAY PKY PKW PWY PRKWY PARKWY PKWAY PY",
    "PL": "PLACE PLC",
    "PLZ": "PLAZA PLZA",
    "RD": "ROAD",
    "SQ": "SQUARE SQR",
    "ST": "STREET STR STRT STS STREETS SAINT",
    "TER": "TERRACE TERR",
    "TPKE": "TURNPIKE TPK TNPK TRNPK",
    "WAY": "WY",
}
_DIRECTION_SPELLINGS = {"E": "EAST", "N": "NORTH", "S": "SOUTH SO", "W": "WEST"}
_OTHER_SPELLINGS = {
    AND: "AND AT @ + /",
    COMMA: "; ( ) |",
    "BCH": "BEACH",
    "BRG": "BRIDGE BRDG",
    "BROADWAY": "BWAY BDWY BRDWY",
    "BUILDING": "BLDG",
    "CTR": "CENTER CENTRE CNTR",
    "EXT": "EXTENSION",
    "FT": "FORT",
    "HIGHSCHOOL": "HS",  # keys have no spaces, so this equals "HIGH SCHOOL"
    "HILL": "HL",
    "HOSPITAL": "HOSP HOSPITALS",
    "HTS": "HEIGHTS HGTS",
    "INTERNATIONAL": "INTL",
    "ISLAND": "ISL",
    "JR": "JUNIOR",
    "MEDICAL": "MED",
    "MT": "MOUNT",
    "PARK": "PK",
    "PROM": "PROMENADE",
    "PT": "POINT",
    "REV": "REVEREND",
    "RIVER": "RVR",
    "STATION": "STN STA",
    "THEATER": "THEATRE",
    "TRL": "TRAIL",
    "UNIVERSITY": "UNIV",
    "VLG": "VILLAGE",
}
_CARDINALS = "ONE TWO THREE FOUR FIVE SIX SEVEN EIGHT NINE TEN ELEVEN TWELVE"
_ORDINALS = (
    "FIRST SECOND THIRD FOURTH FIFTH SIXTH SEVENTH EIGHTH NINTH TENTH ELEVENTH TWELFTH "
    "THIRTEENTH FOURTEENTH FIFTEENTH SIXTEENTH SEVENTEENTH EIGHTEENTH NINETEENTH"
)
_TENS = "TWENTY THIRTY FORTY FIFTY SIXTY SEVENTY EIGHTY NINETY"

STREET_TYPES = frozenset(_STREET_TYPE_SPELLINGS)
DIRECTIONS = frozenset(_DIRECTION_SPELLINGS)
CARDINAL_NUMBERS = {word: number for number, word in enumerate(_CARDINALS.split(), 1)}
_ORDINAL_NUMBERS = {word: number for number, word in enumerate(_ORDINALS.split(), 1)}
_TENS_NUMBERS = {word: 10 * number for number, word in enumerate(_TENS.split(), 2)}

CANONICAL_TOKENS = {
    spelling: token
    for table in (_STREET_TYPE_SPELLINGS, _DIRECTION_SPELLINGS, _OTHER_SPELLINGS)
    for token, spellings in table.items()
    for spelling in spellings.split()
} | {
    **{word: str(number) for word, number in (CARDINAL_NUMBERS | _ORDINAL_NUMBERS).items()},
    **{f"{word[:-1]}IETH": str(number) for word, number in _TENS_NUMBERS.items()},
}

_TYPOGRAPHIC_MARKS = str.maketrans(
    dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "-")
    | dict.fromkeys("\u2018\u2019\u00b4", "'")
    | {"\u00bd": " 1/2"}
)
_COMPOUND_ORDINAL = re.compile(rf"\b({'|'.join(_TENS_NUMBERS)})[ -]?({'|'.join(_ORDINAL_NUMBERS)})")
_DETACHED_ORDINAL_SUFFIX = re.compile(
    r"(?<=\d) (?:TH|ND|(?:ST|RD)(?= (?:ST|AV)\w*\b(?! *[A-Z])))\b"
)
# "42ST" is "42 ST", but "41ST" is an ordinal.
_TOKEN = re.compile(r"(\d+)(?:(?:TH|ND|(?<=1)ST|(?<=3)RD)(?![A-Z]{5}))?|([^\W\d_]+|[,;()|&@+/#])")
_INITIALS = re.compile(r"(?<=\b[A-Z])\.(?=[A-Z]\b)")
_PLACE_STOP_WORDS = frozenset([COMMA, AND, "#", "THE", "OF", "FOR", "ON", "IN", "BY"])


def normalize_text(text: str) -> str:
    """Return `text` in upper case, without accents, and with line breaks as commas."""
    if not text.isascii():
        decomposed = unicodedata.normalize("NFKD", text.translate(_TYPOGRAPHIC_MARKS))
        text = "".join(char for char in decomposed if not unicodedata.combining(char))
    return text.strip().upper().replace("\n", COMMA)


def tokenize(text: str) -> Tokens:
    """Return the canonical tokens of normalized `text`: "WEST 42ND ST." gives W, 42, ST."""
    if "TY" in text:
        text = _COMPOUND_ORDINAL.sub(_convert_compound_ordinal, text)
    text = _DETACHED_ORDINAL_SUFFIX.sub("", text)
    return sum(map(_tokenize_word, text.split()), ())


def tokenize_name(name: str) -> Tokens:
    """Return the canonical tokens of a name that has not been normalized."""
    return tokenize(normalize_text(name))


def make_street_key(tokens: Iterable[str]) -> str:
    """Return a street's lookup key. It has no spaces, so "De Kalb" equals "DeKalb"."""
    return "".join(tokens)


def remove_stop_words(tokens: Iterable[str]) -> Tokens:
    """Return `tokens` without punctuation, articles and prepositions."""
    return tuple(token for token in tokens if token not in _PLACE_STOP_WORDS)


def make_place_words(tokens: Iterable[str]) -> Tokens:
    """Return the words that identify a place: no stop words, and no plural or possessive S."""
    words = remove_stop_words(tokens)
    return tuple(word.removesuffix("S") if len(word) > 4 else word for word in words)


@lru_cache(maxsize=2**15)
def _tokenize_word(word: str) -> Tokens:
    word = _INITIALS.sub("", word).replace("'", "")
    matches = _TOKEN.findall(word)
    return tuple(number or CANONICAL_TOKENS.get(other, other) for number, other in matches)


def _convert_compound_ordinal(match: re.Match[str]) -> str:
    return f"{_TENS_NUMBERS[match[1]] + _ORDINAL_NUMBERS[match[2]]}TH"
