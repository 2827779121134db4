"""The real trips that the coordinate model is trained on."""

import numpy as np
import polars as pl

from taxi_eta.domain.points import project_to_miles
from taxi_eta.domain.requests import POINT_FIELDS
from taxi_eta.model.traffic import HOURS_PER_WEEK
from taxi_eta_train.coordinates.geometry import project_points
from taxi_eta_train.coordinates.settings import CoordinateConfig
from taxi_eta_train.data.dataset import DAY, TIME, TripDataset

HOUR_OF_WEEK = TIME // 60 % HOURS_PER_WEEK  # from Thursday 00:00, as day 0 is a Thursday
YEARS_AGO = (DAY.max() - DAY) // 365
STRAIGHT_MILES = pl.col("straight_miles")

_MAX_STRAIGHT_LINE_MPH = 65


def select_point_trips(dataset: TripDataset, config: CoordinateConfig) -> pl.DataFrame:
    """Return at most `config.rows` trips with plausible points at both ends.

    The column `straight_miles` is added, and `miles` is null where it contradicts that.
    """
    pickup, dropoff = (project_to_miles(*map(pl.col, POINT_FIELDS[i : i + 2])) for i in (0, 2))
    straight_miles = ((dropoff[0] - pickup[0]) ** 2 + (dropoff[1] - pickup[1]) ** 2).sqrt()
    trips = dataset.scan_with_points().with_columns(straight_miles=straight_miles)
    trips = trips.filter(
        3600 * STRAIGHT_MILES / pl.col("seconds") <= _MAX_STRAIGHT_LINE_MPH,
        *((east**2 + north**2).sqrt() <= config.miles for east, north in (pickup, dropoff)),
    )
    stride = trips.select(pl.len()).collect(engine="streaming").item() // config.rows + 1
    is_plausible = pl.col("miles").is_between(0.9 * STRAIGHT_MILES + 0.01, 3 * STRAIGHT_MILES + 1)
    trips = trips.gather_every(stride).with_columns(miles=pl.when(is_plausible).then("miles"))
    return trips.collect(engine="streaming")


def project_trip_ends(trips: pl.DataFrame) -> np.ndarray:
    """Return [trip, pickup and dropoff, miles east and north]."""
    return project_points(trips.select(POINT_FIELDS).to_numpy().reshape(-1, 2, 2))
