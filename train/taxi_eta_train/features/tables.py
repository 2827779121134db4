"""Computes feature values, and assembles them into the tables that the featurizer reads."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from taxi_eta.bundle.layout import Column, Timeline, get_table_names, stack_records
from taxi_eta.domain.areas import PERIOD_OF_HOUR, PERIODS, WEEK_SEGMENTS
from taxi_eta.domain.days import MINUTES_PER_DAY, N_DAYS, TRAFFIC_DAY_START
from taxi_eta.domain.requests import RequestBatch
from taxi_eta.domain.zones import N_PAIRS
from taxi_eta.model.features import Featurizer
from taxi_eta_train.baseline.fitting import Baseline
from taxi_eta_train.data.calendar import (
    DAYS_PER_YEAR,
    FIRST_NON_WORKING_DAY_CLASS,
    N_DAY_CLASSES,
    build_christmas_rbf,
    encode_cyclic,
    get_calendar,
)
from taxi_eta_train.data.dataset import TRAINING_FLEETS
from taxi_eta_train.data.geography import ROUTE_TYPES, Geography
from taxi_eta_train.features import columns as declared
from taxi_eta_train.features.settings import FeatureConfig

Values = dict[str, np.ndarray]  # column name -> an array that broadcasts to its table's shape

IS_DAY_OFF = np.arange(N_DAY_CLASSES)[:, None] >= FIRST_NON_WORKING_DAY_CLASS  # [day class, 1]
_REFERENCE_PERIOD_START_HOURS = (0, 5, 8, 11, 16, 20)
_HOLIDAY_DECAY_DAYS = 2


class Tables(NamedTuple):
    """A model's feature definition: all that `Featurizer` needs."""

    columns: list[Column]
    arrays: dict[str, np.ndarray]  # the lookup arrays and the tables of records, by name
    timeline: Timeline

    def featurize(self, requests: RequestBatch) -> np.ndarray:
        """Return the [request, feature] matrix, as scoring computes it."""
        slot, _, _ = self.timeline.locate_knot(requests.time)
        return Featurizer(self.arrays, self.columns)(requests.pair, slot, requests.fleet)


def get_member_timeline(config: FeatureConfig) -> Timeline:
    day_start = TRAFFIC_DAY_START if config.baseline else 0
    return Timeline(day_start, config.slot_minutes, n_knots=1, interpolate=False)


def build_member_tables(values: Values, geography: Geography, config: FeatureConfig) -> Tables:
    """Return float32 tables of the `values` that `config` enables."""
    timeline = get_member_timeline(config)
    slot_periods = get_period_of_hour(timeline)[get_slot_midpoints(timeline) // 60]
    lookups = {
        "route": geography.route_types,
        "profile": get_calendar()["profile"].to_numpy(),
        "period": IS_DAY_OFF * len(PERIODS) + slot_periods,  # [day class, slot] -> week segment
    }
    columns = declared.get_member_columns(config)
    arrays = _assemble_arrays(columns, values, lookups, len(WEEK_SEGMENTS), np.float32)
    return Tables(columns, arrays, timeline)


def get_period_of_hour(timeline: Timeline) -> np.ndarray:
    """Return the time-of-day bin for each hour since `timeline.day_start`."""
    if timeline.day_start == TRAFFIC_DAY_START:
        return PERIOD_OF_HOUR
    # Only the reference recipe's day starts at midnight.
    return np.searchsorted(_REFERENCE_PERIOD_START_HOURS, np.arange(24), "right") - 1


def get_slot_midpoints(timeline: Timeline) -> np.ndarray:
    """Return the middle of each time slot, in minutes since `timeline.day_start`."""
    return np.arange(0, MINUTES_PER_DAY, timeline.knot_minutes) + timeline.knot_minutes // 2


def compute_fixed_values(baseline: Baseline, geography: Geography, config: FeatureConfig) -> Values:
    """Return the features that do not depend on the excluded fold."""
    minutes = get_slot_midpoints(get_member_timeline(config))
    day_fraction = pl.col("minute") / MINUTES_PER_DAY
    fourier_terms = [
        term
        for order in range(1, declared.N_CLOCK_HARMONICS + 1)
        for term in encode_cyclic(f"day{order}", order * day_fraction)
    ]
    route_flags = {name: pl.col("route") == index for name, index in declared.ROUTE_FLAGS.items()}
    # A fleet without training trips has no indicator, and so is predicted as the main fleet.
    other_fleets = set(baseline.sample["fleet"].unique()) - {baseline.main_fleet}
    fleets = np.arange(len(TRAINING_FLEETS))[:, None]
    fleet_flags = {
        name: (fleets == fleet) & (fleet in other_fleets)
        for name, fleet in declared.FLEET_FLAGS.items()
    }
    return {
        **select_values(geography.pairs, pl.all(), **route_flags),
        **_compute_calendar_values(),
        **select_values(pl.DataFrame({"minute": minutes}), "minute", *fourier_terms),
        **fleet_flags,
        "age": np.zeros(N_DAYS),  # the bundle predicts as of its last training day
        "effect_clock": _interpolate_hourly_effects(baseline.effects["clock"], minutes),
    }


def compute_derived_values(values: Values) -> Values:
    """Return the features that are differences of other `values`."""
    return {
        "detour": values["log_miles"] - values["log_straight"],
        "log_seconds_per_mile": values["effect_pair"] - values["log_miles"],
    }


def select_values(frame: pl.DataFrame, *columns: str | pl.Expr, **named: pl.Expr) -> Values:
    """Return the result of `frame.select` as arrays by name."""
    return {column.name: column.to_numpy() for column in frame.select(*columns, **named)}


def _compute_calendar_values() -> Values:
    holiday_distance = pl.col("days_since_holiday", "days_until_holiday")
    holiday_proximity = (-holiday_distance / _HOLIDAY_DECAY_DAYS).exp()
    return select_values(
        get_calendar(),
        pl.exclude("date"),
        holiday_proximity.name.replace("days", "near"),
        *encode_cyclic("year", pl.col("day_of_year") / DAYS_PER_YEAR),
        **{name: pl.col("weekday") == weekday for name, weekday in declared.WEEKDAY_FLAGS.items()},
        advent=build_christmas_rbf(-14, 7),
        before_christmas=build_christmas_rbf(-3, 2),
        christmas=build_christmas_rbf(0, 1),
        after_christmas=build_christmas_rbf(3, 2),
        week_before_christmas=pl.col("christmas_week") == -1,
        week_of_christmas=pl.col("christmas_week") == 0,
    )


def _interpolate_hourly_effects(hourly: np.ndarray, minutes: np.ndarray) -> np.ndarray:
    """Return `hourly`, [..., hour], interpolated linearly at `minutes`: [..., minute]."""
    midpoints = 60 * np.arange(24) + 30
    return np.apply_along_axis(lambda effects: np.interp(minutes, midpoints, effects), -1, hourly)


def _assemble_arrays(
    columns: Sequence[Column],
    values: Values,
    lookups: Mapping[str, np.ndarray],
    period_count: int,
    dtype: type[np.floating],
) -> dict[str, np.ndarray]:
    """Return `lookups`, and for each table a record array with one field per column."""
    shapes = {
        "pairs": (N_PAIRS,),
        "pair_periods": (N_PAIRS, period_count),
        "days": (N_DAYS,),
        "day_routes": (N_DAYS, len(ROUTE_TYPES)),
        "day_fleets": (N_DAYS, len(TRAINING_FLEETS)),
        "clock": (len(ROUTE_TYPES), *lookups["period"].shape),
        "fleets": (len(TRAINING_FLEETS), len(ROUTE_TYPES)),
    }
    arrays = {name: lookup.astype(np.int8) for name, lookup in lookups.items()}
    for table in get_table_names(columns):
        fields = {
            column.name: np.broadcast_to(values[column.name], shapes[table])
            for column in columns
            if column.table == table
        }
        arrays[table] = stack_records(fields, dtype)
    return arrays
