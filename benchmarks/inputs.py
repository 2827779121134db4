"""Inputs for the scoring benchmark, in the challenge's format."""

import datetime as dt
from pathlib import Path

import numpy as np
import polars as pl

from taxi_eta import Scorer
from taxi_eta.domain.requests import POINT_FIELDS
from taxi_eta.io.trips import read_trips

DEV_ROWS = 1_230_911
EVAL_ROWS = 50_000

_TIME = pl.col("requested_at")


def repeat_trips(dev: Path, row_count: int) -> pl.DataFrame:
    """Return `row_count` finished trips: copies of `dev`, each shifted by five more weeks."""
    trips = _read_trips(dev).sort("requested_at", maintain_order=True)
    copies = range(1, row_count // len(trips) + 2)
    shifted = (trips.with_columns(_TIME + dt.timedelta(weeks=5 * copy)) for copy in copies)
    return (
        pl.concat(shifted)
        .gather_every(max(len(trips) // row_count, 1))
        .head(row_count)
        .drop("fleet")
    )


def read_point_requests(points: Path) -> pl.DataFrame:
    """Return requests with coordinates and no zones, in time order."""
    trips = _read_trips(points).head(DEV_ROWS).sort("requested_at", maintain_order=True)
    return to_requests(trips).drop("pickup_zone", "dropoff_zone").hstack(trips[POINT_FIELDS])


def make_random_stops(stop_count: int) -> pl.DataFrame:
    """Return random points in and around Manhattan."""
    points = np.random.default_rng(0).uniform((40.7, -74), (40.8, -73.9), (stop_count, 2))
    return pl.DataFrame(points, ["latitude", "longitude"])


def make_random_requests(row_count: int) -> pl.DataFrame:
    """Return requests over all pairs and a whole year, so that almost no pair-day repeats."""
    random = np.random.default_rng(0)
    pickup, dropoff = random.integers(1, 266, (2, row_count))
    seconds = random.integers(366 * 86_400, size=row_count).astype("m8[s]")
    time = np.datetime64("2024", "ms") + seconds
    columns = {"pickup_zone": pickup, "dropoff_zone": dropoff, "requested_at": time}
    return to_requests(pl.DataFrame(columns).with_columns(passenger_count=1))


def to_requests(trips: pl.DataFrame) -> pl.DataFrame:
    """Return the challenge's four columns of `trips`, in its dtypes."""
    return trips.select(
        pl.col("pickup_zone", "dropoff_zone").cast(pl.Int32),
        _TIME.dt.to_string("%Y-%m-%dT%H:%M:%S"),
        pl.col("passenger_count").fill_null(1).cast(pl.Int8),
    )


def _read_trips(path: Path) -> pl.DataFrame:
    return pl.concat(read_trips(path, Scorer().zones))
