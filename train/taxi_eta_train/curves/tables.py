"""The curve models' feature tables, in which a row describes one pair on one traffic day."""

from collections.abc import Sequence

import numpy as np

from taxi_eta.bundle.layout import EFFECT_ROLE, Column, Timeline, get_table_names, stack_records
from taxi_eta.domain.areas import PERIOD_OF_HOUR, PERIODS
from taxi_eta.domain.days import MINUTES_PER_DAY, N_DAYS, TRAFFIC_DAY_START
from taxi_eta.domain.zones import N_PAIRS
from taxi_eta_train.curves.settings import CurveConfig
from taxi_eta_train.features.columns import (
    CATEGORY,
    CURVE_INPUT,
    DAY_FACTOR,
    INIT_SCORE,
    find_columns_with_role,
    sort_by_table,
)
from taxi_eta_train.features.tables import IS_DAY_OFF, Tables

# Half precision halves the bundle and the memory traffic. Training sees the rounded values.
_DTYPE = np.float16
_PERIOD_COLUMNS = [Column(f"effect_{name}", "pair_periods", (CURVE_INPUT,)) for name in PERIODS]


def build_curve_tables(member_tables: Tables, config: CurveConfig) -> Tables:
    """Return `member_tables` with one time slot per day, and with day factors of zero.

    The two effects that vary within a day become one column per period and one per knot.
    """
    knot_count = MINUTES_PER_DAY // config.knot_minutes
    values = {c.name: member_tables.arrays[c.table][c.name] for c in member_tables.columns}
    period_effects = values["effect_period"].reshape(N_PAIRS, 2, len(PERIODS))
    values |= {c.name: period_effects[..., i] for i, c in enumerate(_PERIOD_COLUMNS)}
    columns = [*_PERIOD_COLUMNS]

    for knot in range(knot_count):
        slot = knot * config.knot_minutes // member_tables.timeline.knot_minutes
        columns.append(Column(f"effect_knot_{knot}", "clock"))
        values[columns[-1].name] = values["effect_clock"][:, :, slot, None]
    for factor in range(config.day_factors):
        columns.append(Column(f"day_factor_{factor}", "days", (DAY_FACTOR,)))
        values[columns[-1].name] = np.zeros(N_DAYS)
    for column in member_tables.columns:
        if {CURVE_INPUT, INIT_SCORE, CATEGORY} & set(column.roles):
            # The featurizer must not sum the effects: the network's first operation does.
            columns.append(
                column._replace(roles=tuple(r for r in column.roles if r != EFFECT_ROLE))
            )
    columns = sort_by_table(columns)

    arrays = {name: member_tables.arrays[name] for name in ("route", "profile")}
    arrays["period"] = IS_DAY_OFF.astype(np.int8)
    for table in get_table_names(columns):
        table_values = {c.name: values[c.name] for c in columns if c.table == table}
        arrays[table] = np.ascontiguousarray(stack_records(table_values, _DTYPE))
    timeline = Timeline(TRAFFIC_DAY_START, config.knot_minutes, knot_count, interpolate=True)
    return Tables(columns, arrays, timeline)


def set_day_factors(tables: Tables, factors: np.ndarray) -> Tables:
    """Return a copy of `tables` whose day factors are `factors`, [calendar row, factor]."""
    days = tables.arrays["days"].copy()
    for factor, index in enumerate(find_columns_with_role(tables.columns, DAY_FACTOR)):
        days[tables.columns[index].name] = factors[:, factor]
    return tables._replace(arrays=tables.arrays | {"days": days})


def build_baseline_matrix(columns: Sequence[Column], knot_count: int) -> np.ndarray:
    """Return the [column, knot] matrix that sums the features to the baseline's log curve."""
    matrix = np.zeros((len(columns), knot_count), np.float32)
    matrix[find_columns_with_role(columns, INIT_SCORE)] = 1
    knots = np.arange(knot_count)
    matrix[[i for i, column in enumerate(columns) if column.table == "clock"], knots] = 1
    period_indices = np.array([columns.index(column) for column in _PERIOD_COLUMNS])
    for side in (-0.5, 0.5):  # a knot between two periods takes half of each
        hours = ((knots + side) * 24 / knot_count).clip(0).astype(int)
        matrix[period_indices[PERIOD_OF_HOUR[hours]], knots] += 0.5
    return matrix
