"""Cleaned trips on disk, read in chunks so that memory does not grow with their number."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path

import numpy as np
import polars as pl

from taxi_eta.bundle.lineage import PANDEMIC_END, PANDEMIC_START
from taxi_eta.domain.days import MINUTES_PER_DAY, to_day_number
from taxi_eta.domain.fleets import FLEETS
from taxi_eta.domain.requests import POINT_FIELDS, RequestBatch
from taxi_eta_train.runtime.progress import track_progress

# An unrepresentative sample, such as Flex Fare trips alone, forms the fleet "extra". It contributes
# to pair effects, but not to the traffic level or to any test set.
TRAINING_FLEETS = (*FLEETS, "extra")
EXTRA_FLEET = TRAINING_FLEETS.index("extra")

PAIR, DAY, FLEET = pl.col("pair"), pl.col("day"), pl.col("fleet")
TIME = DAY.cast(pl.Int64) * MINUTES_PER_DAY + pl.col("minute")
IS_PANDEMIC = DAY.is_between(to_day_number(PANDEMIC_START), to_day_number(PANDEMIC_END))

_CHUNK_BYTES = 2**25
_CHUNK_ROWS = 2**21


@dataclass(frozen=True)
class TripDataset:
    """A lazy table with the columns pair, day, minute, seconds, miles, passengers and fleet.

    `day` counts from 1970-01-01 and `minute` from midnight, in New York's local time.
    """

    files: tuple[Path, ...]
    checksums: tuple[str, ...]
    conditions: tuple[pl.Expr, ...] = ()

    def filter(self, condition: pl.Expr) -> "TripDataset":
        return replace(self, conditions=(*self.conditions, condition))

    def union(self, other: "TripDataset") -> "TripDataset":
        """Return the distinct files of both datasets, without their filters."""
        files = dict(zip(self.checksums + other.checksums, self.files + other.files, strict=True))
        return TripDataset(tuple(files.values()), tuple(files))

    def scan(self) -> pl.LazyFrame:
        return self._scan().drop(POINT_FIELDS)

    def scan_with_points(self) -> pl.LazyFrame:
        """Return the trips that have coordinates at both ends, with the POINT_FIELDS columns."""
        return self._scan().filter(pl.col(field).is_not_nan() for field in POINT_FIELDS)

    def iter_chunks(
        self, *columns: pl.Expr, description: str = "reading trips"
    ) -> Iterator[pl.DataFrame]:
        """Yield `columns`, by default all, in file order. `description` labels the progress."""
        # Small files are read together, since each scan has a fixed cost.
        file_groups = np.cumsum([file.stat().st_size for file in self.files]) // _CHUNK_BYTES
        for group in track_progress(np.unique(file_groups), description):
            files = tuple(compress(self.files, file_groups == group))
            trips = replace(self, files=files).scan().select(columns or pl.all())
            yield from trips.collect().iter_slices(_CHUNK_ROWS)

    def count(self) -> int:
        return self.scan().select(pl.len()).collect().item()

    def count_by_day(self) -> pl.DataFrame:
        """Return the columns day, fleet and trips, sorted by day and fleet."""
        counts = self.scan().group_by(DAY, FLEET).len("trips")
        return counts.sort(DAY, FLEET).collect(engine="streaming")

    def _scan(self) -> pl.LazyFrame:
        trips = pl.scan_parquet(list(self.files), glob=False, hive_partitioning=False)
        return trips.filter(pl.lit(True), *self.conditions)


def to_requests(trips: pl.DataFrame) -> RequestBatch:
    """Return the model inputs of `trips`, which have the columns of a TripDataset."""
    columns = trips.select(PAIR, TIME, FLEET, "passengers")
    return RequestBatch(*(column.to_numpy().astype(np.intp) for column in columns))
