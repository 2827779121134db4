"""Parsing and validation of the columns of one file or frame."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import numpy as np
import polars as pl

from taxi_eta.domain.fleets import FLEETS
from taxi_eta.domain.requests import ParsedBatch
from taxi_eta.domain.times import get_current_time
from taxi_eta.domain.zones import Zones
from taxi_eta.io.bad_rows import FieldCheck
from taxi_eta.io.columns import BOOKING_FIELDS, DROPOFF, PICKUP, Fields, Header, get_tlc_fleet
from taxi_eta.io.endpoints import parse_endpoints
from taxi_eta.io.fields import Column, coalesce_arrays, find_missing, read_fleets, read_passengers
from taxi_eta.io.options import ReadOptions
from taxi_eta.io.times import INVALID_TIME_PROBLEM, NOT_A_TIME, ParsedTimestamps, TimeReader

Columns = Mapping[str, Column]  # by their names in the table


class ParsedRows(NamedTuple):
    """One batch of a table."""

    requests: ParsedBatch  # its time is NaT in a row that has only a deadline
    pickup_times: ParsedTimestamps
    deadlines: ParsedTimestamps | None  # None if the table has no `arrive_by`
    matched_addresses: list[pl.Series]  # one per endpoint that has an address column
    checks: list[FieldCheck]

    @property
    def is_booking(self) -> bool:
        """Whether the table has any of BOOKING_FIELDS."""
        return bool(self.matched_addresses) or self.deadlines is not None


class RowParser:
    """Parses the batches of one table."""

    def __init__(
        self,
        header: Header,
        fields: Fields,
        zones: Zones,
        options: ReadOptions,
        scan_times: Callable[[], Iterable[Column]] = tuple,
    ) -> None:
        """`fields` comes from `header`, and `scan_times` is as in `DateOrderInference`."""
        self.fields, self.time_reader = fields, TimeReader(options, scan_times)
        self._zones, self._column_names = zones, header.names
        self._fleet_columns = [] if options.fleet else fields.get("fleet", [])
        # Stacked tables have one time column each, and its name describes the rows that fill it.
        time_columns = fields.get("requested_at") or fields["arrive_by"][:1]
        self._default_fleets = [
            FLEETS.index(options.fleet or header.infer_fleet(name)) for name in time_columns
        ]
        self._has_tlc_prefix = [get_tlc_fleet(name) is not None for name in time_columns]
        is_booking = not fields.keys().isdisjoint(BOOKING_FIELDS)
        is_finished = not fields.keys().isdisjoint(("duration_seconds", "dropoff_at"))
        # Relative times count from this moment. None if the table may not have them.
        self._now = get_current_time() if is_booking and not is_finished else None

    def parse_batch(self, columns: Columns) -> ParsedRows:
        pickup, dropoff = (
            parse_endpoints(endpoint, self.fields, columns, self._zones)
            for endpoint in (PICKUP, DROPOFF)
        )
        row_count = len(pickup.zone)
        points = None
        if pickup.point is not None or dropoff.point is not None:
            no_point = np.broadcast_to(np.nan, (2, row_count))
            points = np.vstack(
                [no_point if e.point is None else e.point for e in (pickup, dropoff)]
            )

        times_by_column = self._read_times("requested_at", columns)
        pickup_times = ParsedTimestamps(np.broadcast_to(NOT_A_TIME, row_count), None)
        if times_by_column:
            pickup_times = self._coalesce_times("requested_at", times_by_column)
        deadlines = None
        if "arrive_by" in self.fields:
            deadlines = self.parse_times("arrive_by", columns)
            pickup_times, deadlines, checks = self._check_deadlines(
                columns, pickup_times, deadlines
            )
        else:
            checks = [self.check_times("requested_at", columns, np.isnat(pickup_times.wall_clock))]

        passengers: np.ndarray | int = 1
        for column in self.get_columns(columns, "passenger_count"):
            is_tlc_row = _select_by_time_column(self._has_tlc_prefix, times_by_column)
            passengers = read_passengers(column, np.asarray(is_tlc_row, bool))
        fleet = self._read_fleets(columns, times_by_column)
        return ParsedRows(
            ParsedBatch(
                pickup.zone, dropoff.zone, pickup_times.wall_clock, fleet, passengers, points
            ),
            pickup_times,
            deadlines,
            [end.matched_address for end in (pickup, dropoff) if end.matched_address is not None],
            [*pickup.checks, *dropoff.checks, *checks],
        )

    def get_columns(self, columns: Columns, field: str) -> list[Column]:
        """Return those of `columns` that hold `field`."""
        return [columns[name] for name in self.fields.get(field, [])]

    def parse_times(self, field: str, columns: Columns) -> ParsedTimestamps:
        return self._coalesce_times(field, self._read_times(field, columns))

    def check_times(self, field: str, columns: Columns, failed: np.ndarray) -> FieldCheck:
        return FieldCheck(field, INVALID_TIME_PROBLEM, self.get_columns(columns, field), failed)

    def _read_times(self, field: str, columns: Columns) -> list[ParsedTimestamps]:
        """Return the parsed times of each column that holds `field`."""
        parsed = []
        for name in self.fields.get(field, []):
            column = columns[name]
            if self._now:
                from taxi_eta.io.booking_times import complete_times

                dates = next(iter(self.get_columns(columns, "pickup_date")), None)
                column = complete_times(column, dates, self._column_names, self._now)
            parsed.append(self.time_reader.read_column(column, name))
        return parsed

    def _coalesce_times(self, field: str, times: list[ParsedTimestamps]) -> ParsedTimestamps:
        names = self.fields[field]
        instants = [each.instant for each in times if each.instant is not None]
        return ParsedTimestamps(
            coalesce_arrays(field, names, [each.wall_clock for each in times]),
            coalesce_arrays(field, names, instants) if instants else None,
        )

    def _check_deadlines(
        self, columns: Columns, pickup_times: ParsedTimestamps, deadlines: ParsedTimestamps
    ) -> tuple[ParsedTimestamps, ParsedTimestamps, list[FieldCheck]]:
        """Return both times, as NaT in invalid rows, and their checks.

        A row needs one of the two, and is invalid if either is present but unreadable.
        """

        def find_unreadable(field: str, times: ParsedTimestamps) -> np.ndarray:
            is_missing = [find_missing(column) for column in self.get_columns(columns, field)]
            return np.isnat(times.wall_clock) & ~np.logical_and.reduce(is_missing)

        pickup_failed = find_unreadable("requested_at", pickup_times)
        has_neither = np.isnat(pickup_times.wall_clock) & np.isnat(deadlines.wall_clock)
        deadline_failed = find_unreadable("arrive_by", deadlines) | (has_neither & ~pickup_failed)
        checks = [self.check_times("arrive_by", columns, deadline_failed)]
        if "requested_at" in self.fields:
            checks.insert(0, self.check_times("requested_at", columns, pickup_failed))
        is_invalid = pickup_failed | deadline_failed
        pickup_times, deadlines = (
            times._replace(wall_clock=np.where(is_invalid, NOT_A_TIME, times.wall_clock))
            for times in (pickup_times, deadlines)
        )
        return pickup_times, deadlines, checks

    def _read_fleets(
        self, columns: Columns, times_by_column: list[ParsedTimestamps]
    ) -> np.ndarray | int:
        """Return indices in FLEETS: from a row's first filled fleet column, else the default."""
        default = _select_by_time_column(self._default_fleets, times_by_column)
        fleets = np.array(-1)
        for name in self._fleet_columns:
            if (fleets < 0).any():
                fleets = np.where(fleets < 0, read_fleets(columns[name], name), fleets)
        return np.where(fleets < 0, default, fleets) if self._fleet_columns else default


def _select_by_time_column(
    values: list[int] | list[bool], times_by_column: list[ParsedTimestamps]
) -> np.ndarray | int:
    """Return, per row, the entry of `values` for the first time column that the row fills."""
    if len(values) == 1:
        return values[0]
    return np.select([~np.isnat(times.wall_clock) for times in times_by_column], values)
