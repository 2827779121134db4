"""Declares every feature column: the flag that enables it, its table and its roles."""

from collections.abc import Sequence

from taxi_eta.bundle.layout import EFFECT_ROLE, TABLES, Column
from taxi_eta.domain.zones import N_ZONES
from taxi_eta_train.baseline.day_columns import RECENT_PACE_WINDOWS
from taxi_eta_train.baseline.pairs import FLEET_DIFFERENCES
from taxi_eta_train.data.calendar import N_EVENT_KINDS
from taxi_eta_train.data.dataset import TRAINING_FLEETS
from taxi_eta_train.data.geography import ROUTE_TYPES
from taxi_eta_train.features.settings import FeatureConfig

# Column roles, besides EFFECT. The values are stored in bundles.
CATEGORY = "category"  # an integer id below its entry in CATEGORY_SIZES
GATE = "gate"  # the indicator of a route type that may have an expert model
CONTEXT = "context"  # an input of the stacker
DATE_IDENTIFYING = "day_mark"  # noise is added, or a network would memorize each day's weather
LOG_COUNT = "log_count"  # excludes a fold in training, so it is slightly higher in the bundle
RECENT = "recent"  # excluded from boosters that train on a short history
CURVE_INPUT = "curve_input"  # an input of the curve networks, which must not identify a date
INIT_SCORE = "offset"  # the sum of these columns is the curve networks' initial score
DAY_FACTOR = "day_factor"  # a latent factor of the day, as forecast from the calendar
DAY_REGRESSOR = "day_regressor"  # an extra regressor in that forecast

CATEGORY_SIZES = {
    "pickup_zone": N_ZONES + 1,
    "dropoff_zone": N_ZONES + 1,
    "occasion_kind": N_EVENT_KINDS,
}
# Indicator column -> the value that it indicates.
ROUTE_FLAGS = {f"{name}_route": index for index, name in enumerate(ROUTE_TYPES) if index}
FLEET_FLAGS = {f"{name}_fleet": index for index, name in enumerate(TRAINING_FLEETS) if index}
WEEKDAY_FLAGS = {f"weekday_{weekday}": weekday for weekday in range(7)}
N_CLOCK_HARMONICS = 4


def _declare_columns(table: str, names: str | Sequence[str], *roles: str) -> list[Column]:
    """Return a column for each of `names`, which may be one space-separated string."""
    names = names.split() if isinstance(names, str) else names
    return [Column(name, table, roles) for name in names]


_ZONE_COLUMNS = _declare_columns("pairs", "pickup_zone dropoff_zone", CATEGORY, CURVE_INPUT)
_COLUMNS_BY_FLAG = {
    "baseline": [
        *_declare_columns("pairs", "effect_pair", EFFECT_ROLE, CURVE_INPUT, INIT_SCORE),
        *_declare_columns("pairs", "log_trips", LOG_COUNT, CONTEXT, CURVE_INPUT),
        *_declare_columns("pairs", "spread", CONTEXT, CURVE_INPUT),
        *_declare_columns("pair_periods", "effect_period", EFFECT_ROLE),
        *_declare_columns("days", "effect_season", EFFECT_ROLE, DATE_IDENTIFYING, INIT_SCORE),
        *_declare_columns(
            "day_fleets", "effect_fleet_season", EFFECT_ROLE, DATE_IDENTIFYING, INIT_SCORE
        ),
        *_declare_columns("clock", "effect_clock", EFFECT_ROLE),
        *_declare_columns("fleets", "effect_fleet", EFFECT_ROLE, CURVE_INPUT, INIT_SCORE),
    ],
    "own_clock": [
        *_declare_columns("days", [*WEEKDAY_FLAGS], CURVE_INPUT),
        *_declare_columns("days", "year_sin year_cos", DATE_IDENTIFYING),
        *_declare_columns("clock", "day1_sin day1_cos", CONTEXT),
        *_declare_columns("clock", "minute day2_sin day2_cos day3_sin day3_cos day4_sin day4_cos"),
        *_declare_columns("fleets", [*FLEET_FLAGS], CURVE_INPUT),
    ],
    "geography": [
        *_declare_columns("pairs", "pickup_x pickup_y dropoff_x dropoff_y", CURVE_INPUT),
        *_declare_columns("pairs", "pickup_radius pickup_borough pickup_service log_straight"),
        *_declare_columns("pairs", "dropoff_radius dropoff_borough dropoff_service"),
        *_declare_columns("pairs", "heading_across heading_along log_miles detour", CURVE_INPUT),
        *_declare_columns("pairs", [*ROUTE_FLAGS], GATE, CONTEXT, CURVE_INPUT),
    ],
    "differences": [
        *_declare_columns("pairs", ["pair_over_group", *FLEET_DIFFERENCES], CURVE_INPUT),
        *_declare_columns("pairs", "log_seconds_per_mile"),
    ],
    "calendar": [
        *_declare_columns("days", "occasion_kind", CATEGORY),
        *_declare_columns("days", "day_off", CONTEXT, CURVE_INPUT),
        *_declare_columns("days", "major_holiday", CURVE_INPUT),
        *_declare_columns("days", "minor_holiday holiday_eve bridge_day assembly_week"),
        *_declare_columns("days", "day_before_off day_after_off", CURVE_INPUT),
        *_declare_columns("days", "advent before_christmas christmas after_christmas"),
        *_declare_columns("days", "week_before_christmas week_of_christmas"),
    ],
    "age": _declare_columns("days", "age", DATE_IDENTIFYING),
    "holiday_distance": _declare_columns(
        "days", "near_since_holiday near_until_holiday", DAY_REGRESSOR
    ),
    "holiday_effects": _declare_columns("day_routes", "effect_holiday", EFFECT_ROLE, INIT_SCORE),
    "recent_pace": _declare_columns(
        "days", [*RECENT_PACE_WINDOWS], RECENT, DATE_IDENTIFYING, DAY_REGRESSOR
    ),
    "pace_forecast": _declare_columns("days", "pace_forecast", DATE_IDENTIFYING, DAY_REGRESSOR),
    "reference": [
        *_declare_columns("pairs", "pair_median", CONTEXT),
        *_declare_columns("pairs", "pair_log_count", LOG_COUNT, CONTEXT),
        *_declare_columns(
            "pairs", "pair_mean pair_std pair_p25 pair_p75 pair_iqr pair_count pair_rarity"
        ),
        *_declare_columns("pairs", "same_zone pickup_mean dropoff_mean"),
        *_declare_columns("pair_periods", "bucket_mean bucket_median"),
        *_declare_columns("days", "weekend", CONTEXT),
        *_declare_columns("days", "weekday_sin weekday_cos month_sin month_cos"),
        *_declare_columns("clock", "night", CONTEXT),
        *_declare_columns("clock", "hour_sin hour_cos day_share rush"),
    ],
}


def get_member_columns(config: FeatureConfig) -> list[Column]:
    """Return the columns that `config` enables, in the featurizer's order."""
    columns = list(_ZONE_COLUMNS)
    for flag, flag_columns in _COLUMNS_BY_FLAG.items():
        if getattr(config, flag):
            columns += flag_columns
    return sort_by_table(columns)


def find_columns_with_role(columns: Sequence[Column], role: str) -> list[int]:
    """Return the indices of the `columns` that have `role`."""
    return [index for index, column in enumerate(columns) if role in column.roles]


def sort_by_table(columns: list[Column]) -> list[Column]:
    """Return `columns` in the order in which the featurizer concatenates their tables."""
    return sorted(columns, key=lambda column: list(TABLES).index(column.table))
