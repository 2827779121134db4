"""Reads finished trips in batches and converts them for scoring, for grading and for updates."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from taxi_eta.domain.days import TRAFFIC_DAY_START
from taxi_eta.domain.quality_checks import detect_excess_dropped_rows
from taxi_eta.domain.requests import POINT_FIELDS, ParsedBatch
from taxi_eta.domain.zones import Zones
from taxi_eta.io.bad_rows import BadRows
from taxi_eta.io.fields import read_passengers
from taxi_eta.io.options import ReadOptions
from taxi_eta.io.sources import get_display_name
from taxi_eta.io.trips import read_trips
from taxi_eta.model.traffic import TrafficIndex
from taxi_eta.system.errors import BadFile

_MAX_BATCH_ROWS = 2**16  # bounds the memory of the values that are computed per trip
_MAX_LISTED_NAMES = 3


def read_finished_trips(
    files: Sequence[Path],
    zones: Zones,
    reading: ReadOptions | None,
    bad_rows: BadRows,
    extra_columns: Sequence[str] = (),
    file_errors: list[str] | None = None,
) -> Iterator[pl.DataFrame]:
    """Yield non-empty batches of `read_trips`, or raise BadFile if there is no usable trip.

    A message is appended to `file_errors` for each file that loses most of its rows in cleaning.
    """
    names, has_trips = get_file_names(files), False
    for path, name in zip(files, names, strict=True):
        previous_valid_count, kept_count = bad_rows.total_row_count - bad_rows.count, 0
        for trips in read_trips(path, zones, reading, bad_rows, extra=extra_columns):
            kept_count += len(trips)
            yield from trips.iter_slices(_MAX_BATCH_ROWS)
        has_trips |= kept_count > 0
        dropped_count = (
            bad_rows.total_row_count - bad_rows.count - previous_valid_count - kept_count
        )
        message = detect_excess_dropped_rows(dropped_count, kept_count)
        if message and file_errors is not None:
            file_errors.append(f"in {name}, {message}")
    if not has_trips:
        raise BadFile(f"{format_names(names)}: no trip to use: none is valid and lasts 30 s to 3 h")


def to_parsed_batch(trips: pl.DataFrame) -> ParsedBatch:
    """Return the requests that `score` would have read from the file of `trips`."""
    fields = trips.select("pickup_zone", "dropoff_zone", "requested_at", "fleet")
    pickup_zone, dropoff_zone, time, fleet = (field.to_numpy() for field in fields)
    passengers = read_passengers(trips["passenger_count"])
    points = trips.select(POINT_FIELDS).to_numpy().T if POINT_FIELDS[0] in trips else None
    return ParsedBatch(pickup_zone, dropoff_zone, time, fleet, passengers, points)


def get_week_segments(time: np.ndarray, traffic: TrafficIndex) -> np.ndarray:
    """Return the index into WEEK_SEGMENTS of each `time`, in minutes since 1970."""
    traffic_day, hour = np.divmod((time - TRAFFIC_DAY_START) // 60, 24)
    return traffic.get_week_segment(traffic_day, hour)


def get_file_names(files: Sequence[Path]) -> list[str]:
    """Return the names to show for `files`, without their directories."""
    return [get_display_name(Path(path.name)) for path in files]


def format_names(names: Sequence[str]) -> str:
    """Return the first few `names`, followed by an ellipsis if there are more."""
    ellipsis = ", ..." if len(names) > _MAX_LISTED_NAMES else ""
    return ", ".join(names[:_MAX_LISTED_NAMES]) + ellipsis
