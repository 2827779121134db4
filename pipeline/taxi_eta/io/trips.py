"""Reading of finished trips, filtered by the challenge's rules."""

import datetime as dt
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from taxi_eta.domain.fleets import FLEETS
from taxi_eta.domain.requests import (
    MAX_SECONDS,
    MIN_SECONDS,
    MISSING_PASSENGER_COUNT,
    POINT_FIELDS,
)
from taxi_eta.domain.times import get_current_time
from taxi_eta.domain.zones import Zones
from taxi_eta.io.bad_rows import BadRows, FieldCheck
from taxi_eta.io.batches import TableReader
from taxi_eta.io.fields import cast_to_text
from taxi_eta.io.options import ReadOptions
from taxi_eta.io.tables import Source, annotate_file_errors, open_tables
from taxi_eta.system.errors import BadFile

_FLOAT_COLUMNS = ("duration_seconds", "trip_distance", "passenger_count")
_PLAUSIBLE_SECONDS, _PLAUSIBLE_MILES = (MIN_SECONDS, MAX_SECONDS), (0, 100)
_COMMA_GROUPED_PATTERN = r"^[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?$"
_SPACE_GROUPED_PATTERN = r"\b[ '\u2019\u00a0\u202f](\d{3})\b"
_TLC_FILE_PATTERN = (
    rf"(?:{'|'.join(FLEETS)})_tripdata_(?P<year>[1-9]\d{{3}})-(?P<month>0[1-9]|1[0-2])"
    r"(?:\.[a-z]+\d?)*"
)


def read_trips(
    path: Path,
    zones: Zones,
    options: ReadOptions | None = None,
    bad_rows: BadRows | None = None,
    *,
    extra: Sequence[str] = (),
) -> Iterator[pl.DataFrame]:
    """Yield valid requests with `duration_seconds`, `trip_distance`, `passenger_count` and `fleet`.

    `trip_distance` is null where the file has none. `passenger_count` is null only for a blank in
    the TLC's own columns, and otherwise defaults to 1. A file with points or addresses also gives
    POINT_FIELDS. `extra` names further columns of seconds, such as logged predictions; a row
    without them is invalid. Invalid rows are counted in `bad_rows`.
    """
    options, bad_rows = options or ReadOptions(), bad_rows or BadRows()
    for source in open_tables(path, names=list(options.columns.values())):
        with annotate_file_errors(source.path):
            yield from _read_table(source, zones, options, bad_rows, extra)


def _read_table(
    source: Source, zones: Zones, options: ReadOptions, bad_rows: BadRows, extra: Sequence[str]
) -> Iterator[pl.DataFrame]:
    reader = TableReader(source, zones, options, extra, finished=True)
    parser, separator = reader.parser, source.table.separator
    miles_parser = _NumberParser(separator, _PLAUSIBLE_MILES)
    seconds_parsers = {
        name: _NumberParser(separator, _PLAUSIBLE_SECONDS) for name in ("duration_seconds", *extra)
    }
    tomorrow = np.datetime64(get_current_time().date() + dt.timedelta(days=1), "ms")
    for batch in reader.iter_batches():
        requests, columns = batch.rows.requests, batch.columns
        row_count = len(requests.time)
        future_check = parser.check_times("requested_at", columns, requests.time >= tomorrow)
        checks = [*batch.rows.checks, future_check._replace(problem="after today")]

        counts = pl.Series(np.broadcast_to(requests.passengers, row_count))
        numbers = {"passenger_count": counts.set(counts == MISSING_PASSENGER_COUNT, None)}
        durations = [
            columns[name].alias("duration_seconds")
            for name in parser.fields.get("duration_seconds", [])
        ]
        for column in (*durations, *batch.kept_columns):
            numbers[column.name] = seconds = seconds_parsers[column.name].parse_column(column)
            checks.append(
                FieldCheck(column.name, "unreadable", [column], seconds.is_null().to_numpy())
            )
        if "dropoff_at" in parser.fields:
            dropoff_times = parser.parse_times("dropoff_at", columns)
            elapsed = batch.rows.pickup_times.compute_seconds_until(dropoff_times)
            numbers["duration_seconds"] = pl.Series(elapsed)
            is_unreadable = np.isnat(dropoff_times.wall_clock)
            checks.append(parser.check_times("dropoff_at", columns, is_unreadable))
        for name in parser.fields.get("trip_distance", []):
            numbers["trip_distance"] = miles_parser.parse_column(columns[name])

        is_valid = bad_rows.add_batch(source.path, batch.first_row, checks)
        nulls = pl.Series(dtype=pl.Float32).clear(row_count)
        trips = pl.DataFrame(
            {
                "pickup_zone": requests.pickup_zone.astype(np.int32, copy=False),
                "dropoff_zone": requests.dropoff_zone.astype(np.int32, copy=False),
                "requested_at": requests.time,
                **{name: numbers[name] for name in extra},
                **{name: numbers.get(name, nulls).cast(pl.Float32) for name in _FLOAT_COLUMNS},
                "fleet": np.broadcast_to(requests.fleet, row_count).astype(np.int8),
            }
        )
        if requests.points is not None:
            trips = trips.with_columns(map(pl.Series, POINT_FIELDS, requests.points))
        yield trips.filter(pl.Series(is_valid) & _build_trip_filter(source.path))
    bad_rows.date_order.merge(parser.time_reader.date_order)


def _build_trip_filter(path: Path) -> pl.Expr:
    """Keep durations of 30 s to 3 h and, in a file named like a TLC month, only that month.

    The pickups outside the month are meter errors, some dated 2008.
    """
    condition = pl.col("duration_seconds").is_between(MIN_SECONDS, MAX_SECONDS)
    if match := re.fullmatch(_TLC_FILE_PATTERN, path.name):
        month = dt.datetime(int(match["year"]), int(match["month"]), 1)
        condition &= pl.col("requested_at").dt.truncate("1mo") == month
    return condition


class _NumberParser:
    """Parses one column of one file, and infers the decimal mark for values such as 1,889."""

    def __init__(self, separator: str | None, plausible_range: tuple[float, float]) -> None:
        self._default_mark = "," if separator == ";" else "."
        self._plausible_range = plausible_range
        self._proven_marks: set[str] = set()  # decimal marks seen in unambiguous values

    def parse_column(self, column: pl.Series) -> pl.Series:
        """Return finite floats, with null for any other value."""
        if column.dtype == pl.Duration:
            return column.dt.total_seconds(fractional=True)
        if not column.dtype.is_numeric():
            column = self._parse_text(cast_to_text(column, "numbers").str.strip_chars())
        numbers = column.cast(pl.Float64)
        is_finite = numbers.is_finite()
        return numbers if is_finite.all() else numbers.set(~is_finite.fill_null(True), None)

    def _parse_text(self, text: pl.Series) -> pl.Series:
        numbers = text.cast(pl.Float64, strict=False)
        if numbers.null_count() == text.null_count() and self._proven_marks == {"."}:
            return numbers
        text = text.str.replace_all(_SPACE_GROUPED_PATTERN, "$1")
        swapped = text.str.replace_many([".", ","], [",", "."])
        by_mark = {".": _parse_with_decimal_point(text), ",": _parse_with_decimal_point(swapped)}
        for mark, other_mark in (".,", ",."):
            if (by_mark[mark].is_not_null() & by_mark[other_mark].is_null()).any():
                self._proven_marks.add(mark)
        is_mark_proven = len(self._proven_marks) == 1
        mark = next(iter(self._proven_marks)) if is_mark_proven else self._default_mark
        preferred, alternative = by_mark.pop(mark), by_mark.popitem()[1]
        is_ambiguous = (preferred.fill_nan(None) != alternative).fill_null(False)
        if is_ambiguous.any() and not is_mark_proven:
            is_preferred_plausible, is_alternative_plausible = (
                values.filter(is_ambiguous).is_between(*self._plausible_range).any()
                for values in (preferred, alternative)
            )
            if self._proven_marks or (is_alternative_plausible and not is_preferred_plausible):
                row = is_ambiguous.arg_true()[0]
                raise BadFile(
                    f"{text[row]!r} in {text.name} is ambiguous: it could be {preferred[row]:g} or "
                    f"{alternative[row]:g}; write thousands with no separator, and decimals with "
                    "other than three digits"
                )
        return preferred.fill_null(alternative)


def _parse_with_decimal_point(text: pl.Series) -> pl.Series:
    ungrouped = text.str.replace_all(",", "", literal=True)
    is_grouped = text.str.contains(_COMMA_GROUPED_PATTERN)
    return ungrouped.zip_with(is_grouped, text).cast(pl.Float64, strict=False)
