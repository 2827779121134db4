"""A bounded sample of trips that does not depend on their order, batching or repetition.

It is a bottom-k sketch per fleet and day: the trips with the smallest hashes. k halves with every
SAMPLE_HALF_LIFE_DAYS of age, and is as large as the capacity allows. The sample of a union of trips
equals the sample of the union of their samples.
"""

from collections.abc import Iterable

import numpy as np
import polars as pl

from taxi_eta.domain.fleets import FLEETS
from taxi_eta.domain.requests import POINT_FIELDS, to_pair_index

SAMPLE_CAPACITY = 2**18  # trips per fleet
SAMPLE_HALF_LIFE_DAYS = 120

HASH_BITS = 32
_KEY_COLUMNS = ("pickup_zone", "dropoff_zone", "requested_at", "duration_seconds", "fleet")
_COLUMNS = (*_KEY_COLUMNS, "passenger_count", "trip_distance", *POINT_FIELDS)


def compute_trip_keys(trips: pl.DataFrame) -> np.ndarray:
    """Return an int64 per trip: its day and fleet in the high bits, and its hash in the low ones.

    The hash is SplitMix64, because keys are stored and Polars' hashes change between releases.
    """
    pickup, dropoff, time, seconds, fleet = (trips[name].to_numpy() for name in _KEY_COLUMNS)
    pickup_second = time.astype("M8[ms]", copy=False).view(np.int64) // 1000
    state = np.zeros(len(trips), np.uint64)
    for values in (to_pair_index(pickup, dropoff), pickup_second, seconds.round()):
        state ^= values.astype(np.int64, copy=False).view(np.uint64)
        state += 0x9E3779B97F4A7C15
        state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9
        state = (state ^ state >> 27) * 0x94D049BB133111EB
        state ^= state >> 31
    stratum = pickup_second // 86_400 * len(FLEETS) + fleet
    return stratum << HASH_BITS | (state >> (64 - HASH_BITS)).view(np.int64)


def select_sample(sorted_keys: np.ndarray, capacity: int) -> np.ndarray:
    """Return a mask of the distinct `sorted_keys` that selects about `capacity` trips per fleet."""
    strata = sorted_keys >> HASH_BITS
    day, fleet = np.divmod(strata, len(FLEETS))
    rank_in_stratum = np.arange(1, len(strata) + 1) - strata.searchsorted(strata)
    priority = np.log2(rank_in_stratum) - day / SAMPLE_HALF_LIFE_DAYS
    thresholds = np.full(len(FLEETS), np.inf)
    for index in np.flatnonzero(np.bincount(fleet) > capacity):
        thresholds[index] = np.partition(priority[fleet == index], capacity - 1)[capacity - 1]
    return priority <= thresholds[fleet]


class TripSample:
    """Accumulates the sample from batches of `read_trips`, in bounded memory."""

    def __init__(
        self, batches: Iterable[pl.DataFrame] = (), capacity: int = SAMPLE_CAPACITY
    ) -> None:
        self.capacity = capacity
        self.trip_count = 0
        self.duplicate_count = 0  # a lower bound once the capacity is reached
        self._batches: list[pl.DataFrame] = []
        self._pending_count = 0
        for trips in batches:
            self.add(trips)

    def add(self, trips: pl.DataFrame) -> None:
        columns = [name for name in _COLUMNS if name in trips]
        self._batches.append(trips[columns].hstack([pl.Series("key", compute_trip_keys(trips))]))
        self.trip_count += len(trips)
        self._pending_count += len(trips)
        if self._pending_count > 2 * self.capacity:
            self.get_trips()

    def get_trips(self) -> pl.DataFrame:
        """Return the sampled trips, sorted by their added column `key`."""
        if self._pending_count:
            trips = pl.concat(self._batches, how="diagonal_relaxed")
            keys, first_rows = np.unique(trips["key"].to_numpy(), return_index=True)
            self.duplicate_count += len(trips) - len(keys)
            self._batches = [trips[first_rows[select_sample(keys, self.capacity)]]]
            self._pending_count = 0
        return self._batches[0]
