"""Vectorized parsing of time columns.

`parse_time` defines what a value means. Polars handles timestamp types and the common text
formats, and `parse_time` is called once per distinct value of the remaining text.
"""

import datetime as dt
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import product
from typing import NamedTuple, get_args

import numpy as np
import polars as pl

from taxi_eta.domain.times import (
    EARLIEST_YEAR,
    LATEST_YEAR,
    NEW_YORK,
    NUMERIC_DATE_PATTERN,
    TLC_TIME_PATTERN,
    AmbiguousDateError,
    DateOrder,
    parse_time,
    parse_zoned_time,
)
from taxi_eta.io.columns import normalize_name
from taxi_eta.io.fields import Column, cast_to_text
from taxi_eta.io.iso_times import parse_iso_times
from taxi_eta.io.options import ReadOptions
from taxi_eta.system.errors import BadFile

NOT_A_TIME = np.datetime64("NaT", "ms")
INVALID_TIME_PROBLEM = f"unreadable, or not in {EARLIEST_YEAR}-{LATEST_YEAR}"

_NAIVE_DTYPE, _UTC_DTYPE = pl.Datetime("ms"), pl.Datetime("ms", "UTC")
_RANGE_START, _RANGE_END = (np.datetime64(str(y), "ms") for y in (EARLIEST_YEAR, LATEST_YEAR + 1))
_POLARS_DST_END = np.datetime64("2100", "ms")  # Polars has no daylight-saving rules from here on
_FORMAT_SAMPLE_SIZE = 16
_DATE_PREFIX_LENGTH = len("03/04/2024 ")
_TLC_NAME_SUFFIXES = ("pickupdatetime", "dropoffdatetime")
_UTC_NAMES = "z|utc|gmt([+-]?0)?|uct|zulu|universal|greenwich"
_UTC_LABEL_PATTERN = (
    rf"(?i)((^|[^a-z]|[ap]m)({_UTC_NAMES})|[+-]00(:?00)?)(\[.+\]| \(.+\)| \d{{4}})?\s*$"
)

# Polars' formats, each with a guard pattern: its parser alone reads "24-02-14" as the year 24.
_MINUTES_PATTERN, _SECONDS_PATTERN = r"\d\d?:\d\d", r"\d\d?:\d\d:[0-5]\d"
_TIME_FORMATS = {
    "%H:%M": _MINUTES_PATTERN,
    "%H:%M:%S%.f": rf"{_SECONDS_PATTERN}(\.\d{{1,9}})?",
    "%I:%M %p": f"{_MINUTES_PATTERN} [AP]M",
    "%I:%M:%S %p": f"{_SECONDS_PATTERN} [AP]M",
}
_ZONE_FORMATS = {
    "": "",
    "Z": "Z",
    " UTC": " UTC",
    " +0000 UTC": r" \+0000 UTC",
    "%#z": r"[+-][01]\d(:?[0-5]\d)?",
}


class ParsedTimestamps(NamedTuple):
    """Arrays of datetime64[ms], of shape [row]."""

    wall_clock: np.ndarray  # in New York; NaT if invalid
    instant: np.ndarray | None  # in UTC, or NaT for a naive time; None if all times are naive

    def compute_seconds_until(self, later: "ParsedTimestamps") -> np.ndarray:
        """Return elapsed seconds where both times have a zone, else wall-clock seconds."""
        difference = later.wall_clock - self.wall_clock
        if self.instant is not None and later.instant is not None:
            elapsed = later.instant - self.instant
            difference = np.where(np.isnat(difference) | np.isnat(elapsed), difference, elapsed)
        return difference / np.timedelta64(1, "s")

    def find_standard_times(self) -> np.ndarray | bool:
        """Return where a time zone proves EST, which in autumn's repeated hour is `fold=1`."""
        return self.instant is not None and self.instant - self.wall_clock == np.timedelta64(5, "h")


class TimeReader:
    """Parses the time columns of one table, which share a date order."""

    def __init__(
        self, options: ReadOptions, scan_times: Callable[[], Iterable[Column]] = tuple
    ) -> None:
        """`scan_times` is as in `DateOrderInference`."""
        self._order, self._times = options.date_order, options.times
        self.date_order = DateOrderInference(scan_times)

    def read_column(self, column: Column, name: str) -> ParsedTimestamps:
        try:
            if not isinstance(column, pl.Series):
                parsed = self._read_values(column, self._order or self.date_order.infer(column))
            elif column.dtype == pl.Datetime:
                parsed = self._read_timestamps(column)
            else:
                parsed = self._read_text(cast_to_text(column, "times of day with their dates"))
        except AmbiguousDateError as ambiguous_date:
            raise _make_date_order_error(
                f"no date proves whether {ambiguous_date} is day first or month first"
            ) from None
        applies_time_zone = parsed.instant is not None and not self._times
        has_tlc_name = normalize_name(name).endswith(_TLC_NAME_SUFFIXES)
        if applies_time_zone and has_tlc_name and _has_utc_label(column):
            raise BadFile(
                f"{name} is labelled UTC, but the TLC's times are New York's, and exports often "
                "add that label; specify --times wall-clock to ignore it, or --times utc if the "
                "times were converted (times= in Python)"
            )
        return parsed

    def _read_values(self, values: list, order: DateOrder | None) -> ParsedTimestamps:
        zoned_times = [parse_zoned_time(value, order, self._times) for value in values]
        wall_clock = np.array([parse_time(time) for time in zoned_times], NOT_A_TIME.dtype)
        instants = [
            time.astimezone(dt.UTC).replace(tzinfo=None) if time and time.tzinfo else None
            for time in zoned_times
        ]
        instant = np.array(instants, NOT_A_TIME.dtype) if any(instants) else None
        return ParsedTimestamps(wall_clock, instant)

    def _read_timestamps(self, timestamps: pl.Series) -> ParsedTimestamps:
        has_zone = getattr(timestamps.dtype, "time_zone", None) is not None
        if has_zone and self._times == "wall-clock":
            timestamps, has_zone = timestamps.dt.replace_time_zone(None), False
        if not has_zone and self._times != "utc":
            return ParsedTimestamps(_to_valid_datetimes(timestamps), None)
        instant = _to_valid_datetimes(timestamps)  # first: Polars panics on converting a far year
        local = pl.Series(instant).cast(_UTC_DTYPE).dt.convert_time_zone(NEW_YORK)
        wall_clock = _to_valid_datetimes(local.dt.replace_time_zone(None))
        if (is_late := instant >= _POLARS_DST_END).any():
            wall_clock = wall_clock.copy()
            wall_clock[is_late] = [parse_time(t, None, "utc") for t in instant[is_late].tolist()]
        return ParsedTimestamps(wall_clock, instant)

    def _read_text(self, text: pl.Series) -> ParsedTimestamps:
        if (iso_times := parse_iso_times(text)) is not None:
            if self._times == "utc":
                return self._read_timestamps(pl.Series(iso_times))
            return ParsedTimestamps(iso_times, None)
        text = text.str.replace_many(["\u202f", "\u00a0"], [" ", " "])
        order = self._order or self.date_order.infer(text)
        wall_clock, instant = np.full((2, len(text)), NOT_A_TIME)
        is_unparsed = text.is_not_null().to_numpy(writable=True)

        def store_rows(rows: np.ndarray, parsed: ParsedTimestamps) -> None:
            wall_clock[rows], instant[rows] = parsed.wall_clock, parsed.instant
            is_unparsed[rows] = np.isnat(parsed.wall_clock)

        for time_format, guard in self._detect_formats(text, order):
            matches_guard = text.str.contains(guard).fill_null(False).to_numpy()
            rows = np.flatnonzero(is_unparsed & matches_guard)
            timestamps = text.gather(rows).str.to_datetime(
                time_format, time_unit="us", strict=False, cache=False
            )
            if time_format.endswith(("Z", "UTC")):
                timestamps = timestamps.cast(_UTC_DTYPE)
            store_rows(rows, self._read_timestamps(timestamps))
        if len(rows := np.flatnonzero(is_unparsed)):
            remaining = text.gather(rows)
            distinct = self._read_values(remaining.unique().sort().to_list(), order)
            inverse = remaining.rank("dense").to_numpy() - 1
            instants = None if distinct.instant is None else distinct.instant[inverse]
            store_rows(rows, ParsedTimestamps(distinct.wall_clock[inverse], instants))
        return ParsedTimestamps(wall_clock, None if np.isnat(instant).all() else instant)

    def _detect_formats(
        self, text: pl.Series, order: DateOrder | None
    ) -> Iterator[tuple[str, str]]:
        """Yield (format, guard pattern) for the formats in a sample, since each costs a pass."""
        sample = text.drop_nulls().gather_every(len(text) // _FORMAT_SAMPLE_SIZE + 1).to_list()
        date_formats = {f"%Y-%m-%d{gap}": rf"\d{{4}}-\d\d-\d\d{gap}" for gap in "T "}
        for separator in "/.-" if order else "":
            directives = ("%d", "%m", "%Y ") if order == "dmy" else ("%m", "%d", "%Y ")
            guard = f"[{separator}]".join([r"\d\d?", r"\d\d?", r"\d{4} "])
            date_formats[separator.join(directives)] = guard
        sampled_dates = [
            date for date, guard in date_formats.items() if _matches_any(guard, sample)
        ]
        formats = {
            date + time + zone: f"^{date_formats[date]}{_TIME_FORMATS[time]}{_ZONE_FORMATS[zone]}$"
            for date, time, zone in product(sampled_dates, _TIME_FORMATS, _ZONE_FORMATS)
            if zone != "%#z" or self._times != "wall-clock"  # Polars would apply the offset
        }
        if not order:
            formats["%m/%d/%Y %I:%M:%S %p"] = f"^{TLC_TIME_PATTERN}$"
        return ((name, guard) for name, guard in formats.items() if _matches_any(guard, sample))


class DateOrderInference:
    """Infers whether dates such as 03/04/2024 are day first, from those such as 13/04/2024."""

    def __init__(self, scan_times: Callable[[], Iterable[Column]] = tuple) -> None:
        """`scan_times` yields all the table's times. It is called at most once, to look ahead."""
        self._scan_times = scan_times
        self._unambiguous_examples: dict[DateOrder, str] = {}
        self._ambiguous_date: str | None = None

    @property
    def has_resolved_ambiguity(self) -> bool:
        """Whether the reading of one date depended on another."""
        return bool(self._ambiguous_date and self._unambiguous_examples)

    def infer(self, times: Column) -> DateOrder | None:
        """Return the order that `times` and the earlier dates prove, or raise if they conflict."""
        self._observe_dates(times)
        examples = self._unambiguous_examples
        if self._ambiguous_date and not examples:
            scan_times, self._scan_times = self._scan_times, tuple
            for later_times in scan_times():
                self._observe_dates(later_times)
                if examples:
                    break
        if self._ambiguous_date and len(examples) > 1:
            raise _make_date_order_error(
                f"{examples['dmy']} is day first but {examples['mdy']} is month first"
            )
        return next(iter(examples)) if len(examples) == 1 else None

    def merge(self, table: "DateOrderInference") -> None:
        """Add one table's dates. Raise if one table is day first and another only defaulted."""
        if not self._ambiguous_date and not table._unambiguous_examples:
            self._ambiguous_date = table._ambiguous_date
        self._unambiguous_examples |= table._unambiguous_examples
        if self._ambiguous_date and "dmy" in self._unambiguous_examples:
            raise _make_date_order_error(
                f"{self._unambiguous_examples['dmy']} is day first in one file, and no date "
                f"proves how to read {self._ambiguous_date} in another"
            )

    def _observe_dates(self, times: Column) -> None:
        if isinstance(times, pl.Series):
            text = times.cast(pl.String).str.strip_chars()
            times = text.str.head(_DATE_PREFIX_LENGTH).unique().to_list()
        pattern = rf"\s*({NUMERIC_DATE_PATTERN})(?!\d)"
        matches = (re.match(pattern, time) for time in times if isinstance(time, str))
        for date in sorted({match[1] for match in matches if match}):
            parsed = {order: parse_time(f"{date} 0:00", order) for order in get_args(DateOrder)}
            valid_orders = [order for order, time in parsed.items() if time]
            if len(valid_orders) == 1:
                self._unambiguous_examples.setdefault(valid_orders[0], date)
            elif parsed["dmy"] != parsed["mdy"]:
                self._ambiguous_date = self._ambiguous_date or date


def _make_date_order_error(cause: str) -> BadFile:
    return BadFile(f"{cause}; specify --date-order dmy or mdy (date_order= in Python)")


def _has_utc_label(column: Column) -> bool:
    if not isinstance(column, pl.Series):
        labels = (str(getattr(time, "tzinfo", time)) for time in column)
        return any(re.search(_UTC_LABEL_PATTERN, label) for label in labels)
    if isinstance(column.dtype, pl.Datetime):
        return bool(re.search(_UTC_LABEL_PATTERN, column.dtype.time_zone or ""))
    return column.cast(pl.String).str.contains(_UTC_LABEL_PATTERN).any()


def _matches_any(pattern: str, texts: list[str]) -> bool:
    return any(re.match(pattern, text) for text in texts)


def _to_valid_datetimes(timestamps: pl.Series) -> np.ndarray:
    """Return the stored values, which are UTC if there is a zone, with NaT for invalid years."""
    if timestamps.dtype != _NAIVE_DTYPE:
        timestamps = timestamps.cast(_NAIVE_DTYPE)
    values = timestamps.to_numpy()
    milliseconds = values.view(np.int64)  # NaT is the minimum int64
    is_in_range = milliseconds >= _RANGE_START.view(np.int64)
    is_in_range &= milliseconds < _RANGE_END.view(np.int64)
    return values if is_in_range.all() else np.where(is_in_range, values, NOT_A_TIME)
