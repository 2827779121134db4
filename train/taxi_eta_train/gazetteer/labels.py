"""Formats the city's upper-case names for display."""

import re

from taxi_eta.geocoding.normalization import STREET_TYPES, tokenize_name

_ACRONYM = re.compile(
    "AMC|CUNY|FDNY|FDR|III?|JFK|LGA|LIC|LIRR|MTA|NY|NYC|NYPD|NYS|NYU|PS|RC|RFK|SUNY|TWA|UN|US|YMCA"
)
_LOWER_CASE_WORDS = frozenset(["AND", "AT", "FOR", "OF", "THE"])
_EXPANSIONS = {"BCH": "Beach", "BRG": "Bridge", "CONC": "Concourse", "PLZ": "Plaza"}


def format_name(name: str) -> str:
    """Return `name` in title case, unless it is in mixed case already."""
    if not name.isupper():
        return " ".join(name.split())
    words = [_format_word(word) for word in name.split()]
    return " ".join([words[0][0].upper() + words[0][1:], *words[1:]])


def format_street_name(name: str) -> str:
    """Return `name` in title case with ordinals: "W  42 ST" gives "W 42nd St"."""

    def add_ordinal_suffix(match: re.Match[str]) -> str:
        number = int(match[1])
        if not STREET_TYPES.intersection(tokenize_name(match[2])):
            return match[0]
        last_digit = 0 if number % 100 in (11, 12, 13) else number % 10
        return f"{number}{ {1: 'st', 2: 'nd', 3: 'rd'}.get(last_digit, 'th') } {match[2]}"

    return re.sub(r"\b(\d+) (\w+)", add_ordinal_suffix, format_name(name))


def _format_word(word: str) -> str:
    if _ACRONYM.fullmatch(word):
        return word
    if word in _LOWER_CASE_WORDS:
        return word.lower()
    return _EXPANSIONS.get(word) or re.sub(r"(?<=')S\b", "s", word.title())
