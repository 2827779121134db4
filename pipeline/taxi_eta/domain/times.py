"""Parsing of one time value to New York wall clock. This module defines every accepted format."""

import datetime as dt
import functools
import re
from contextlib import suppress
from typing import Literal
from zoneinfo import ZoneInfo

DateOrder = Literal["dmy", "mdy"]
Times = Literal["wall-clock", "utc"]

NEW_YORK = "America/New_York"
# The range excludes the years that databases use for null: 1, 1753, 1899, 1900, 1970, 1980, 9999.
EARLIEST_YEAR, LATEST_YEAR = 1990, 2199
ISO_LENGTH = len("2024-02-14T08:30:00")
# The only format that defaults to month first: 03/04/2017 8:55:43 AM.
TLC_TIME_PATTERN = r"\d\d?/\d\d?/\d{4} \d\d?:\d\d:\d\d [AP]M"
# A date that does not start with its year: 03/04/2024, 3-4-2024, 3.4.24.
NUMERIC_DATE_PATTERN = r"(\d\d?)[-/.](\d\d?)(?:[-/.](\d{4})|[/.](\d\d))"

_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_DATETIME = re.compile(
    r"(?:(?P<weekday>mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,]* )?"
    r"(?P<date>.{6,20}?)(?:t|,? (?:at )?)"
    r"(?P<hour>\d\d?)(?::(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?"
    r"|(?= ?[ap]\.?m))"  # only 6pm may omit its minutes
    r" ?(?:(?P<meridiem>[ap])\.?m\.?(?!erica/))?"
    r" ?(?P<zone>z|utc|gmt|est|edt|[a-z]+/[a-z_/]+)?"
    r" ?(?:(?P<offset_sign>[+-])(?P<offset_hours>\d\d)(?::?(?P<offset_minutes>[0-5]\d))?"
    r"(?: [a-z]{3,5}| [+-]\d{2,4}| \(.+\))?)?"  # Go and JavaScript name the zone after its offset
    r"(?:\[.+\])?",
    re.IGNORECASE,
)
# Formats with another field order or no separators, rewritten to one that _DATETIME matches.
_REWRITES = (
    # ISO 8601 basic: 20240214T083000-0500
    (r"^(\d{4})(\d\d)(\d\d)T(\d\d)(\d\d)(\d\d)", r"\1-\2-\3T\4:\5:\6"),
    (r"^(\d{4})(\d\d)(\d\d)T(\d\d)(\d\d)(?!\d)", r"\1-\2-\3T\4:\5"),
    # ctime and Java: Wed Feb 14 08:30:00 EST 2024
    (r"^(\w{3} \w{3} \d\d?) (\d\d:.+) (\d{4})$", r"\1 \3 \2"),
    # Common Log Format: 14/Feb/2024:08:30:00 -0500
    (r"^(\d\d)/([A-Z][a-z]{2})/(\d{4}):", r"\1 \2 \3 "),
    # JavaScript's short offset: GMT-5
    (r" GMT([+-])(\d)\b", r" \g<1>0\2"),
)
_RELATIVE_TIME = re.compile(
    r"(?:(?P<day_before>today|tomorrow),? (?:at )?)?"
    r"(?P<time>\d\d?(?::\d\d){0,2} ?[ap]\.?m\.?|\d\d?(?::\d\d){1,2})"
    r"(?(day_before)|(?:,? (?P<day_after>today|tomorrow))?)"
)
_TWO_DIGIT_YEARS = range(2, 69)  # the others are a spreadsheet's form of 1, 1899, 1900 or 1970
_UTC_OFFSET_HOURS = {"z": 0, "utc": 0, "gmt": 0, "est": -5, "edt": -4}


class AmbiguousDateError(ValueError):
    """A date is valid both day first and month first, with different results."""


def parse_time(
    value: object, order: DateOrder | None = None, times: Times | None = None
) -> dt.datetime | None:
    """Return `value` as a naive New York time, or None if it is not a time in the valid years.

    A naive time is never localized, so the daylight-saving gap and overlap need no rule.
    """
    time = parse_zoned_time(value, order, times)
    if time and time.tzinfo:
        time = time.astimezone(ZoneInfo(NEW_YORK)).replace(tzinfo=None)
    return time if time and EARLIEST_YEAR <= time.year <= LATEST_YEAR else None


def parse_zoned_time(
    value: object, order: DateOrder | None, times: Times | None
) -> dt.datetime | None:
    """Return `value` in its own time zone, or None if it is not a time.

    `times="wall-clock"` removes the time zone, and `times="utc"` gives UTC to a naive time.
    Raises AmbiguousDateError if the result depends on `order`, and that is None.
    """
    try:
        time = _parse_text(value.strip(), order) if isinstance(value, str) else value
    except AmbiguousDateError:
        raise
    except (ValueError, OverflowError, KeyError, OSError):  # the last two: an unknown time zone
        return None
    # pandas' NaT is a datetime, and the first and last years overflow when converted.
    if not isinstance(time, dt.datetime) or time != time or time.year in (dt.MINYEAR, dt.MAXYEAR):
        return None
    if times == "wall-clock":
        return time.replace(tzinfo=None)
    return time.replace(tzinfo=dt.UTC) if times == "utc" and not time.tzinfo else time


def get_current_time() -> dt.datetime:
    """Return the current minute in New York, with its time zone."""
    return dt.datetime.now(ZoneInfo(NEW_YORK)).replace(second=0, microsecond=0)


def parse_relative_time(text: str, now: dt.datetime) -> dt.datetime | None:
    """Return a time such as "6pm", "18:00" or "tomorrow 6pm" in the time zone of `now`, or None.

    A time of day alone is its next occurrence at or after `now`.
    """
    if not (match := _match_relative_time(text)):
        return None
    day_word = match["day_before"] or match["day_after"]
    date = now.date() + dt.timedelta(days=day_word == "tomorrow")
    if not (time := parse_time(f"{date} {match['time']}")):
        return None
    time = time.replace(tzinfo=now.tzinfo)
    if day_word:
        return time
    occurrences = time, time.replace(fold=1), time + dt.timedelta(days=1)
    return next(each for each in occurrences if each.timestamp() >= now.timestamp())


def is_time_of_day(text: str) -> bool:
    """Return whether `text` is a time such as "6pm" or "18:00", with no date or day."""
    match = _match_relative_time(text)
    return match is not None and not (match["day_before"] or match["day_after"])


def _match_relative_time(text: str) -> re.Match[str] | None:
    return _RELATIVE_TIME.fullmatch(_normalize_text(text.lower()))


def _normalize_text(text: str) -> str:
    """Collapse all whitespace, such as the U+202F that CLDR puts before AM, and expand "noon"."""
    return " ".join("12:00" if word.lower() == "noon" else word for word in text.split())


def _parse_text(text: str, order: DateOrder | None) -> dt.datetime | None:
    if len(text) == ISO_LENGTH and text[4::3] in ("--T::", "-- ::"):
        with suppress(ValueError):
            return dt.datetime.fromisoformat(text)  # ten times faster than the general parser
    text = _normalize_text(text)
    if text[4:5] != "-" or "GMT" in text:  # skips the common formats that start with a year
        for pattern, replacement in _REWRITES:
            text = re.sub(pattern, replacement, text)
    if not (match := _DATETIME.fullmatch(text)):
        return None

    hour, minute, second = (int(match[name] or 0) for name in ("hour", "minute", "second"))
    microsecond = int((match["fraction"] or "")[:6].ljust(6, "0"))
    if meridiem := match["meridiem"]:
        if not 1 <= hour <= 12:
            return None
        hour = hour % 12 + 12 * (meridiem.lower() == "p")
    try:
        date = _parse_date(match["date"].strip().lower(), order)
    except AmbiguousDateError:
        if not re.fullmatch(TLC_TIME_PATTERN, text):
            raise
        date = _parse_date(match["date"], "mdy")
    if not date or second > 60:  # 60 is a leap second
        return None
    if match["weekday"] and not _WEEKDAYS[date.weekday()].startswith(match["weekday"].lower()):
        return None
    if (hour, minute, second, microsecond) == (24, 0, 0, 0):  # the end of the day
        date, hour = date + dt.timedelta(days=1), 0
    time = dt.time(hour, minute, 0, microsecond, _parse_time_zone(match))
    return dt.datetime.combine(date, time) + dt.timedelta(seconds=second)


def _parse_time_zone(match: re.Match[str]) -> dt.tzinfo | None:
    """Return the time zone of a _DATETIME match. A numeric offset overrides a name."""
    if match["offset_sign"]:
        hours, minutes = int(match["offset_hours"]), int(match["offset_minutes"] or 0)
        offset = dt.timedelta(hours=hours, minutes=minutes)
        return dt.timezone(offset if match["offset_sign"] == "+" else -offset)
    if not (name := match["zone"]):
        return None
    offset_hours = _UTC_OFFSET_HOURS.get(name.lower())
    return ZoneInfo(name) if offset_hours is None else dt.timezone(dt.timedelta(hours=offset_hours))


@functools.lru_cache(maxsize=4096)
def _parse_date(text: str, order: DateOrder | None) -> dt.date | None:
    if match := re.fullmatch(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)", text):
        return dt.date(*map(int, match.groups()))
    if match := re.fullmatch(NUMERIC_DATE_PATTERN, text):
        first, second, long_year, short_year = match.groups()
        if short_year and int(short_year) not in _TWO_DIGIT_YEARS:
            return None
        is_day_first = order == "dmy" if order else int(first) > 12
        day, month = (first, second) if is_day_first else (second, first)
        date = dt.date(int(long_year or f"20{short_year}"), int(month), int(day))
        if order is None and date.day <= 12 and date.day != date.month:
            raise AmbiguousDateError(text)
        return date
    return _parse_date_with_month_name(text)


def _parse_date_with_month_name(text: str) -> dt.date | None:
    """Parse "14 feb 2024", "february 14th, 2024" or "2024 feb 14", in English in any locale."""
    words = re.split(r"[-\s,.]+", re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", text))
    months = [month for month, name in enumerate(_MONTHS, 1) if name in words or name[:3] in words]
    numbers = sorted(filter(str.isdigit, words), key=len)
    if len(words) != 3 or len(months) != 1 or len(numbers) != 2 or len(numbers[1]) != 4:
        return None
    day, year = map(int, numbers)
    return dt.date(year, months[0], day)
