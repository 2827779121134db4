"""Simulated months in the shape of the TLC's full files. They never measure accuracy."""

import datetime as dt
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from taxi_eta.domain.zones import N_PAIRS, N_ZONES

# Millions of trips in each month of a year: dense winters, then every month since mid-2020.
_YELLOW_MONTHS = {
    2016: {12: 10.4},
    2017: {1: 9.7, 12: 9.5},
    2018: {1: 8.8, 12: 8.2},
    2019: {1: 7.7, 12: 6.9},
    2020: {1: 6.4, **dict.fromkeys(range(7, 13), 1.3)},
    2021: dict.fromkeys(range(1, 13), 2.6),
    2022: dict.fromkeys(range(1, 13), 3.3),
    2023: dict.fromkeys(range(1, 13), 3.25),
}
_GREEN_MONTHS = {year: dict.fromkeys(range(1, 13), 0.075) for year in (2022, 2023)}
_HOURLY_DEMAND = np.array([3, 2, 1, 1, 1, 1, 2, 3, 4, 4, 5, 5, 5, 6, 6, 6, 6, 7, 7, 6, 6, 6, 5, 4])
_ZERO_DURATION_SHARE = 0.01

# Before the pandemic, each pair's log duration differed from today's by this much.
ROUTE_DRIFT = np.random.default_rng(0).normal(0, 0.1, N_PAIRS)
_LAST_YEAR_OF_OLD_ROUTES = 2020


def iter_months() -> Iterator[tuple[str, dt.date, int]]:
    for fleet, years in (("yellow", _YELLOW_MONTHS), ("green", _GREEN_MONTHS)):
        for year, sizes in years.items():
            yield from (
                (fleet, dt.date(year, month, 1), int(n * 1e6)) for month, n in sizes.items()
            )


def write_months(directory: Path, routes: np.ndarray) -> None:
    """Write the months that `directory` lacks. `routes` is a bundle's pair table."""
    directory.mkdir(parents=True, exist_ok=True)
    for fleet, month, trip_count in iter_months():
        if not (path := directory / f"{fleet}_tripdata_{month:%Y-%m}.parquet").exists():
            _simulate_month(routes[1:, 1:].ravel(), fleet, month, trip_count).write_parquet(path)


def _simulate_month(
    routes: np.ndarray, fleet: str, month: dt.date, trip_count: int
) -> pl.DataFrame:
    """Return trips whose pairs follow `routes`' counts, and whose durations its medians."""
    random = np.random.default_rng([month.toordinal(), trip_count])
    popularity = routes["trips"] + 0.1
    pair = np.repeat(
        np.arange(N_PAIRS), random.multinomial(trip_count, popularity / popularity.sum())
    )
    random.shuffle(pair)
    start = np.datetime64(month, "M")
    demand = np.tile(_HOURLY_DEMAND, (start + 1 - start.astype("M8[D]")).astype(int))
    hour = np.repeat(np.arange(len(demand)), random.multinomial(trip_count, demand / demand.sum()))
    pickup = start + (hour * 3600 + random.integers(3600, size=trip_count)).astype("m8[s]")
    typical = routes["median"] * np.exp(ROUTE_DRIFT * (month.year <= _LAST_YEAR_OF_OLD_ROUTES))
    seconds = typical[pair] * (0.7 + 0.06 * demand[hour]) * random.lognormal(0, 0.3, trip_count)
    seconds *= random.random(trip_count) > _ZERO_DURATION_SHARE
    prefix = "tpep" if fleet == "yellow" else "lpep"
    return pl.DataFrame(
        {
            f"{prefix}_pickup_datetime": pickup.astype("M8[us]"),
            f"{prefix}_dropoff_datetime": (pickup + seconds.astype("m8[s]")).astype("M8[us]"),
            "passenger_count": random.integers(0, 5, trip_count),
            "trip_distance": (routes["miles"][pair] * random.lognormal(0, 0.2, trip_count)).round(
                2
            ),
            "PULocationID": pair // N_ZONES + 1,
            "DOLocationID": pair % N_ZONES + 1,
        }
    )
