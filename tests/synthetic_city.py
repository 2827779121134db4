"""Synthetic trips with injected effects, so that the true median duration is known."""

import numpy as np
import polars as pl

ZONES = np.array([48, 79, 132, 161, 181, 236])
_ZONE_POSITION_MILES = np.array([0, 2, 15, 0.7, 6, 2.5])  # along a line

FIRST_DAY, END = np.datetime64("2016-01-01"), np.datetime64("2019-01-01")
YELLOW_TRIP_COUNT, GREEN_TRIP_COUNT = 150_000, 30_000  # in the `city` fixture

# In log seconds.
YEARLY_TREND = 0.06
SEASON_AMPLITUDE = 0.08  # peaks on 1 October
HOLIDAY_EFFECT = -0.3  # on Independence Day
GREEN_EFFECT = 0.15
GROUP_EFFECT = 0.06  # three or more passengers
RUSH_HOUR_EFFECT = 0.3  # at 16:00, and its negative at 04:00
INTERACTION_EFFECT = 0.3  # from zone 161 on Wednesdays: the baseline cannot represent this
AIRPORT_LEVEL_SHIFT = 0.15  # in the last year
DAY_NOISE_STD, TRIP_NOISE_STD = 0.03, 0.15


def to_traffic_date(time):
    return (time - np.timedelta64(4, "h")).astype("M8[D]")


def compute_miles(pickup, dropoff):
    start, end = (_ZONE_POSITION_MILES[np.searchsorted(ZONES, zone)] for zone in (pickup, dropoff))
    return 0.5 + np.abs(start - end)


def compute_true_log_seconds(pickup, dropoff, time, green=False, passengers=1):
    """Return the log median duration without day noise. The trend stops at END."""
    date = to_traffic_date(time)
    years = (np.minimum(date, END) - END).astype(int) / 365
    day_of_year = (date - date.astype("M8[Y]")).astype(int)
    hour = (time - time.astype("M8[D]")) / np.timedelta64(1, "h")
    is_july_fourth = date == (date.astype("M8[Y]") + np.timedelta64(6, "M")).astype("M8[D]") + 3
    is_wednesday = (date.astype(int) + 3) % 7 == 2
    return (
        np.log(300 + 130 * compute_miles(pickup, dropoff))
        + YEARLY_TREND * years
        + SEASON_AMPLITUDE * np.cos(2 * np.pi * (day_of_year - 273) / 365.25)
        + HOLIDAY_EFFECT * is_july_fourth
        + GREEN_EFFECT * green
        + GROUP_EFFECT * (np.asarray(passengers) >= 3)
        + RUSH_HOUR_EFFECT * np.cos(2 * np.pi * (hour - 16) / 24)
        + INTERACTION_EFFECT * (is_wednesday & (pickup == 161))
        + AIRPORT_LEVEL_SHIFT * (((pickup == 132) | (dropoff == 132)) & (date >= END - 364))
    )


def get_day_shocks(dates):
    """Return the log effect of each of `dates`, which is the same in every call."""
    return np.random.default_rng(99).normal(0, DAY_NOISE_STD, 30_000)[dates.astype(int)]


def generate_city_trips(count, first=FIRST_DAY, end=END, *, green=False, seed=0):
    """Return `count` trips from `first` until before `end`, in the TLC's columns."""
    random = np.random.default_rng(seed)
    pickup, dropoff = random.choice(ZONES, (2, count))
    span = (end - first).astype("m8[s]").astype(int)
    time = (first + np.sort(random.integers(span, size=count)).astype("m8[s]")).astype("M8[us]")
    passengers = random.choice([1, 1, 2, 3], count)
    log_seconds = compute_true_log_seconds(pickup, dropoff, time, green, passengers)
    log_seconds += get_day_shocks(to_traffic_date(time)) + random.normal(0, TRIP_NOISE_STD, count)
    prefix = "lpep" if green else "tpep"
    return pl.DataFrame(
        {
            f"{prefix}_pickup_datetime": time,
            f"{prefix}_dropoff_datetime": time + np.exp(log_seconds).round().astype("m8[s]"),
            "passenger_count": passengers,
            "trip_distance": compute_miles(pickup, dropoff),
            "PULocationID": pickup,
            "DOLocationID": dropoff,
        }
    )
