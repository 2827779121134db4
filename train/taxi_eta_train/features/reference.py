"""The reference recipe's 24 numeric features: 14 from training trips and 10 from the time."""

import numpy as np
import polars as pl

from taxi_eta.bundle.layout import Timeline
from taxi_eta.domain.areas import PERIODS
from taxi_eta.domain.days import MINUTES_PER_DAY
from taxi_eta.domain.zones import N_PAIRS, N_ZONES
from taxi_eta_train.baseline.medians import (
    SECONDS,
    aggregate_by_pair,
    build_fallback_table,
    compute_zone_averages,
    to_pair_array,
)
from taxi_eta_train.data.calendar import (
    FIRST_NON_WORKING_DAY_CLASS,
    N_DAY_CLASSES,
    encode_cyclic,
    get_calendar,
)
from taxi_eta_train.data.dataset import TripDataset
from taxi_eta_train.features.tables import (
    Values,
    get_period_of_hour,
    get_slot_midpoints,
    select_values,
)

_PAIR_PSEUDOCOUNT = 20
_BUCKET_PSEUDOCOUNT = 10


def compute_reference_values(dataset: TripDataset, timeline: Timeline) -> Values:
    """Return the 24 features by name. Durations are in seconds."""
    pairs = _compute_pair_statistics(dataset)
    weekday = pl.col("weekday")
    minutes = (get_slot_midpoints(timeline) + timeline.day_start) % MINUTES_PER_DAY
    hour = pl.col("minute") // 60
    clock = select_values(
        pl.DataFrame({"minute": minutes}),
        *encode_cyclic("hour", hour / 24),
        day_share=pl.col("minute") / MINUTES_PER_DAY,
        rush=hour.is_between(7, 9, closed="left") | hour.is_between(16, 19, closed="left"),
        night=(hour >= 23) | (hour < 5),
    )
    # Unlike the published recipe, a major holiday has no rush hour.
    is_working_day = np.arange(N_DAY_CLASSES)[:, None] < FIRST_NON_WORKING_DAY_CLASS
    clock["rush"] = clock["rush"] & is_working_day
    days = select_values(
        get_calendar(),
        *encode_cyclic("weekday", weekday / 7),
        *encode_cyclic("month", (pl.col("date").dt.month() - 1) / 12),
        weekend=weekday >= 5,
    )
    return pairs | _compute_bucket_statistics(dataset, pairs, timeline) | days | clock


def _compute_pair_statistics(dataset: TripDataset) -> Values:
    statistics = aggregate_by_pair(
        dataset,
        trips=pl.len(),
        mean=SECONDS.mean(),
        median=SECONDS.median(),
        std=SECONDS.std().fill_null(0),
        p25=SECONDS.quantile(0.25, "linear"),
        p75=SECONDS.quantile(0.75, "linear"),
    )
    pairs = {
        f"pair_{name}": build_fallback_table(statistics, name)[1:, 1:].ravel()
        for name in ("mean", "median", "std", "p25", "p75")
    }
    trips = to_pair_array(statistics, "trips", 0)
    pickup, dropoff = np.divmod(np.arange(N_PAIRS), N_ZONES)
    by_pickup, by_dropoff, city_mean = compute_zone_averages(statistics, "mean")
    pickup_mean = np.nan_to_num(by_pickup, nan=city_mean)[pickup]
    shrunk = _shrink_mean(pairs["pair_mean"], trips, pickup_mean, _PAIR_PSEUDOCOUNT)
    return pairs | {
        "pair_mean": np.where(trips > 0, shrunk, pairs["pair_mean"]),
        "pair_iqr": pairs["pair_p75"] - pairs["pair_p25"],
        "pair_count": trips,
        "pair_log_count": np.log1p(trips),
        "pair_rarity": 1 / (1 + np.log1p(trips)),
        "same_zone": pickup == dropoff,
        "pickup_mean": pickup_mean,
        "dropoff_mean": np.nan_to_num(by_dropoff, nan=city_mean)[dropoff],
    }


def _compute_bucket_statistics(dataset: TripDataset, pairs: Values, timeline: Timeline) -> Values:
    """Return the mean and median by [pair, week segment], with `pairs` as the fallback."""
    hour = (pl.col("minute") - timeline.day_start) % MINUTES_PER_DAY // 60
    bucket = pl.lit(pl.Series(get_period_of_hour(timeline))).gather(hour)
    statistics = aggregate_by_pair(
        dataset,
        bucket.alias("bucket"),
        trips=pl.len(),
        mean=SECONDS.mean(),
        median=SECONDS.median(),
    )
    pair, buckets = statistics["pair"].to_numpy(), statistics["bucket"].to_numpy()
    values = {
        "mean": _shrink_mean(
            statistics["mean"].to_numpy(),
            statistics["trips"].to_numpy(),
            pairs["pair_mean"][pair],
            _BUCKET_PSEUDOCOUNT,
        ),
        "median": statistics["median"].to_numpy(),
    }
    columns = {}
    for name, value in values.items():
        table = np.repeat(pairs[f"pair_{name}"][:, None], len(PERIODS), axis=1)
        table[pair, buckets] = value
        # Working days and days off share their buckets.
        columns[f"bucket_{name}"] = np.tile(table, 2)
    return columns


def _shrink_mean(
    mean: np.ndarray, trips: np.ndarray, prior: np.ndarray, pseudocount: int
) -> np.ndarray:
    return (trips * mean + pseudocount * prior) / (trips + pseudocount)
