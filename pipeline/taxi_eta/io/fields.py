"""Vectorized parsing of columns of zones, passenger counts, fleets and decimals.

The scalar functions in `request.py` define what a value means. Here NumPy handles plain numbers,
and those functions are called once per distinct value of any other type.
"""

from collections.abc import Callable, Sequence

import numpy as np
import polars as pl

from taxi_eta.domain.fleets import parse_fleet
from taxi_eta.domain.requests import MAX_PASSENGERS, MISSING_PASSENGER_COUNT
from taxi_eta.domain.zones import N_ZONES, Zones
from taxi_eta.io.columns import make_ambiguous_column_error
from taxi_eta.io.request import is_missing, parse_number, parse_passengers
from taxi_eta.system.errors import BadFile

Column = pl.Series | list  # a list holds values that Polars cannot convert

_TEXT_TYPES = (pl.String, pl.Categorical, pl.Enum, pl.Binary)


def read_zones(column: Column, zones: Zones) -> np.ndarray:
    """Return zone ids, with 0 for an invalid or missing value."""
    if isinstance(column, pl.Series) and not column.dtype.is_numeric():
        column = cast_to_text(column, "zones")
        integers = column.cast(pl.Int32, strict=False)
        if integers.null_count() == column.null_count():
            column = integers
    if isinstance(column, list) or not column.dtype.is_integer():
        return _map_distinct_values(column, lambda value: zones.parse(value) or 0)
    integers = column if column.dtype == pl.Int32 else column.cast(pl.Int32, strict=False)
    zone_ids = (integers.fill_null(0) if integers.has_nulls() else integers).to_numpy()
    if len(zone_ids) and zone_ids.min() >= 1 and zone_ids.max() <= N_ZONES:
        return zone_ids
    return zone_ids * ((zone_ids >= 1) & (zone_ids <= N_ZONES))


def read_passengers(column: Column, is_tlc_row: np.ndarray | bool = True) -> np.ndarray:
    """Return counts capped at MAX_PASSENGERS, with 1 for a value that is not a count.

    A blank is MISSING_PASSENGER_COUNT where `is_tlc_row` (one value, or one per row) is True.
    """
    if isinstance(column, list):
        counts, has_blanks = _map_distinct_values(column, parse_passengers), True
    elif column.dtype.is_integer() and not column.has_nulls():
        numbers = column.to_numpy()
        counts, has_blanks = np.minimum(numbers, MAX_PASSENGERS), False
        counts[numbers < 0] = 1
    else:
        numbers = read_decimals(column)
        is_count = (numbers >= 0) & (numbers == numbers.round())
        counts = np.where(is_count, np.minimum(numbers, MAX_PASSENGERS), 1)
        has_blanks = not is_count.all()
    if has_blanks and np.any(is_tlc_row):
        counts = np.where(is_tlc_row & find_missing(column), MISSING_PASSENGER_COUNT, counts)
    return counts.astype(np.int8, copy=False)


def read_fleets(column: Column, name: str) -> np.ndarray:
    """Return indices in FLEETS, with -1 for a missing value. `name` is the column's name."""
    try:
        return _map_distinct_values(
            column, lambda value: -1 if is_missing(value) else parse_fleet(str(value))
        )
    except ValueError as error:
        raise BadFile(
            f"{error}; correct it in column {name}, or ignore that column by giving all rows one "
            "fleet, as with --fleet yellow (fleet= in Python)"
        ) from None


def find_missing(column: Column) -> np.ndarray:
    """Return a mask of the values that are null, NaN, blank or a word for null such as NA."""
    if isinstance(column, pl.Series) and column.dtype.is_numeric():
        return column.cast(pl.Float64).is_nan().fill_null(True).to_numpy()
    if isinstance(column, pl.Series) and column.dtype not in _TEXT_TYPES:
        return column.is_null().to_numpy()
    return _map_distinct_values(column, is_missing).astype(bool)


def read_decimals(column: Column) -> np.ndarray:
    """Return finite floats, or NaN. A comma is a decimal mark, never a thousands separator."""
    if isinstance(column, list):
        return np.array([parse_number(value) for value in column], np.float64)
    if column.dtype in _TEXT_TYPES:
        text = column.cast(pl.String, strict=False)
        column = text.cast(pl.Float64, strict=False)
        if column.null_count() > text.null_count():
            column = text.str.strip_chars().str.replace(",", ".", literal=True)
    elif not column.dtype.is_numeric():
        return np.full(len(column), np.nan)
    numbers = column.cast(pl.Float64, strict=False).to_numpy()
    is_infinite = np.isinf(numbers)
    return np.where(is_infinite, np.nan, numbers) if is_infinite.any() else numbers


def cast_to_text(column: pl.Series, expected: str) -> pl.Series:
    """Return a text or all-null column as pl.String. `expected` describes it in the error."""
    if column.dtype not in _TEXT_TYPES and column.null_count() < len(column):
        raise BadFile(f"column {column.name} holds {column.dtype} values, not {expected}")
    return column if column.dtype == pl.String else column.cast(pl.String)


def to_list(column: Column) -> list:
    return column if isinstance(column, list) else column.to_list()


def coalesce_arrays(field: str, names: Sequence[str], arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Merge the `arrays` parsed from the columns `names`, in which 0, NaN and NaT are empty.

    Raises BadFile if two columns have different values in one row.
    """
    if len(arrays) == 1:
        return arrays[0]
    merged = np.fmax.reduce(arrays)
    if any(((values < merged) & values.astype(bool)).any() for values in arrays):
        raise make_ambiguous_column_error(field, names)
    return merged


def _map_distinct_values(column: Column, parse: Callable[[object], int]) -> np.ndarray:
    """Return `parse` of each value as int32, calling it once per distinct value of a series."""
    if isinstance(column, list):
        return np.array([parse(value) for value in column], np.int32)
    if column.dtype in _TEXT_TYPES:
        column = column.cast(pl.String)
    distinct = column.unique().drop_nulls()
    parsed = pl.Series([parse(value) for value in distinct], dtype=pl.Int32)
    mapped = column.replace_strict(distinct, parsed, default=parse(None), return_dtype=pl.Int32)
    return mapped.to_numpy()
