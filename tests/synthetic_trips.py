"""Synthetic trips from a bundle's own predictive distribution, for injecting known effects."""

import datetime as dt

import numpy as np
import polars as pl

from taxi_eta.domain.areas import AIRPORTS
from taxi_eta.domain.requests import MAX_SECONDS, MIN_SECONDS
from taxi_eta.domain.zones import N_PAIRS, N_ZONES

AIRPORT = pl.any_horizontal(pl.col("pickup_zone", "dropoff_zone").is_in([*AIRPORTS.values()]))
DATE = pl.col("requested_at").dt.date()

_FREQUENT_PAIR_COUNT = 2_000
_DAY_NOISE_STD = 0.02
_P90_Z_SCORE = 1.2816


def generate_trips(
    scorer,
    trip_count=8_000,
    start="2024-02-26",
    n_days=21,
    *,
    seed=0,
    duration_factor=1,
    noise_scale=1,
    fleet=None,
):
    """Return `trip_count` trips over `n_days` days; `typical` is their true median seconds.

    `duration_factor` multiplies the durations, and may be an expression. `noise_scale`
    multiplies the log noise.
    """
    random = np.random.default_rng([seed, dt.date.fromisoformat(start).toordinal()])
    counts = scorer.pairs["trips"][1:, 1:].ravel().astype(float)
    counts[counts < np.sort(counts)[-_FREQUENT_PAIR_COUNT]] = 0
    pair = random.choice(N_PAIRS, trip_count, p=counts / counts.sum())
    second = np.sort(random.integers(n_days * 86_400, size=trip_count))
    trips = pl.DataFrame(
        {
            "pickup_zone": pair // N_ZONES + 1,
            "dropoff_zone": pair % N_ZONES + 1,
            "requested_at": np.datetime64(start, "ms") + second.astype("m8[s]"),
        }
    )
    prediction, p10, p90 = scorer.predict_frame(trips, intervals=True, fleet=fleet).to_numpy().T
    z = noise_scale * random.normal(size=trip_count) / _P90_Z_SCORE
    noise = np.where(z > 0, p90 / prediction, p10 / prediction) ** np.abs(z)
    noise *= random.lognormal(0, _DAY_NOISE_STD, n_days)[second // 86_400]
    seconds = (pl.col("typical") * noise).round()
    # Noise alone must not make cleaning drop a trip, or row counts would depend on the bundle.
    is_in_range = pl.col("typical").is_between(MIN_SECONDS, MAX_SECONDS)
    clipped_seconds = seconds.clip(MIN_SECONDS, MAX_SECONDS)
    return trips.with_columns(typical=pl.lit(prediction) * duration_factor).with_columns(
        duration_seconds=pl.when(is_in_range).then(clipped_seconds).otherwise(seconds)
    )
