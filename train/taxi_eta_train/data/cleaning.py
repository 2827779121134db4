"""Reading, checking and caching files of trips as a TripDataset."""

import datetime as dt
import functools
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

import numpy as np
import polars as pl

from taxi_eta.bundle.locations import get_shipped_bundle_directory
from taxi_eta.bundle.migration import read_bundle
from taxi_eta.domain.days import FIRST_DAY, N_DAYS
from taxi_eta.domain.quality_checks import (
    detect_duration_error,
    filter_outlier_dates,
)
from taxi_eta.domain.requests import MISSING_PASSENGER_COUNT, POINT_FIELDS, to_pair_index
from taxi_eta.domain.zones import Zones
from taxi_eta.io.bad_rows import BadRows
from taxi_eta.io.fields import read_passengers
from taxi_eta.io.options import ReadOptions
from taxi_eta.io.sources import list_files
from taxi_eta.io.trips import read_trips
from taxi_eta.model.predictor import Predictor
from taxi_eta.system.errors import BadFile
from taxi_eta_train.data.dataset import DAY, EXTRA_FLEET, FLEET, TripDataset, to_requests
from taxi_eta_train.runtime.cache import Cache
from taxi_eta_train.runtime.progress import log_message, track_progress

# Relative to the shipped bundle's predictions, which are far too long for the pandemic.
_MAX_DURATION_RATIO = 2.5
_MAX_CHECKED_TRIPS = 5_000


def load_trip_dataset(
    sources: Iterable[str | Path],
    cache_directory: Path,
    reading: ReadOptions | None = None,
    extra: Iterable[str | Path] = (),
) -> TripDataset:
    """Return the cleaned trips of `sources` and `extra`. The latter get the fleet EXTRA_FLEET."""
    cache, shipped = Cache(cache_directory), read_bundle(get_shipped_bundle_directory())
    zones, predictor = Zones(shipped.read), Predictor(shipped)
    files = dict.fromkeys(list_files(sources), False) | dict.fromkeys(list_files(extra), True)
    entries = {}
    for path, is_extra in track_progress(files.items(), "cleaning files"):
        # A pipe has no stable identity, so it is never a cache hit.
        version = (
            (path.stat().st_size, path.stat().st_mtime_ns) if path.is_file() else dt.datetime.now()
        )
        key = path.absolute(), version, repr(reading), is_extra
        write_entry = functools.partial(
            _write_cleaned_trips, path, zones, predictor, reading, is_extra
        )
        entry = cache.get_or_create(
            cache.get_path("trips", [__name__], key, ".parquet"), write_entry
        )
        entries[entry.checksum] = entry.path  # a file given twice counts once
        if entry.warning:
            log_message(entry.warning)
    return TripDataset(tuple(entries.values()), tuple(entries))


def _write_cleaned_trips(
    path: Path,
    zones: Zones,
    predictor: Predictor,
    reading: ReadOptions | None,
    is_extra: bool,
    output: BinaryIO,
) -> str:
    """Write the trips of `path` to `output` as parquet, and return any warnings, one a line."""
    bad_rows = BadRows()
    trips = pl.concat(map(_to_dataset_schema, read_trips(path, zones, reading, bad_rows)))
    sample = trips.gather_every(len(trips) // _MAX_CHECKED_TRIPS + 1)
    (expected,) = predictor.predict_batch(to_requests(sample), ("prediction",))
    error = detect_duration_error(sample["seconds"].to_numpy(), expected, _MAX_DURATION_RATIO)
    if error and error.likely_cause:
        raise BadFile(f"{path}: {error.message}")
    if is_extra:
        trips = trips.with_columns(fleet=pl.lit(EXTRA_FLEET, pl.Int8))
    _drop_outlier_dates(trips).write_parquet(output, compression="lz4")
    warnings = [f"{path}: {error.message}"] if error else []
    if bad_rows.count:
        warnings.append(bad_rows.format_summary("are left out"))
    return "\n".join(warnings)


def _to_dataset_schema(trips: pl.DataFrame) -> pl.DataFrame:
    time, passengers = pl.col("requested_at").dt, read_passengers(trips["passenger_count"])
    zones = (pl.col(end).cast(pl.Int32) for end in ("pickup_zone", "dropoff_zone"))
    return trips.select(
        FLEET.cast(pl.Int8),
        pair=to_pair_index(*zones),
        day=time.date().cast(pl.Int32),
        minute=time.hour().cast(pl.Int16) * 60 + time.minute(),
        seconds=pl.col("duration_seconds").cast(pl.Float32),
        miles=pl.col("trip_distance").cast(pl.Float32),
        passengers=np.where(passengers == MISSING_PASSENGER_COUNT, 1, passengers).astype(np.int8),
        **{
            name: (pl.col(name) if name in trips else pl.lit(np.nan)).cast(pl.Float32)
            for name in POINT_FIELDS
        },
    ).filter(DAY.is_between(FIRST_DAY, FIRST_DAY + N_DAYS, closed="none"))


def _drop_outlier_dates(trips: pl.DataFrame) -> pl.DataFrame:
    days, counts = np.unique(trips["day"].to_numpy(), return_counts=True)
    return (
        trips.filter(DAY.is_in(filter_outlier_dates(days, counts).tolist())) if len(days) else trips
    )
