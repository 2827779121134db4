"""Day and minute numbers since 1970-01-01 in New York wall clock, and a bundle's calendar range."""

import calendar
import datetime as dt
from typing import TYPE_CHECKING, TypeVar

import numpy as np

if TYPE_CHECKING:
    import polars as pl

MINUTES_PER_DAY = 24 * 60
# Night traffic follows the preceding evening, so a traffic day runs from 04:00 to 04:00.
TRAFFIC_DAY_START = 4 * 60

FIRST_YEAR = 2009
LAST_YEAR = 2099

_EPOCH_ORDINAL = dt.date(1970, 1, 1).toordinal()

_Minutes = TypeVar("_Minutes", int, np.ndarray, "pl.Expr")
_Days = TypeVar("_Days", int, np.ndarray)


def to_day_number(date: dt.date) -> int:
    return date.toordinal() - _EPOCH_ORDINAL


def to_date(day_number: int) -> dt.date:
    return dt.date.fromordinal(int(day_number) + _EPOCH_ORDINAL)


def to_minute_number(time: dt.datetime) -> int:
    return to_day_number(time) * MINUTES_PER_DAY + time.hour * 60 + time.minute


def to_traffic_day(minute_number: _Minutes) -> _Minutes:
    """Return the day number of the traffic day that contains `minute_number`."""
    return (minute_number - TRAFFIC_DAY_START) // MINUTES_PER_DAY


FIRST_DAY = to_day_number(dt.date(FIRST_YEAR, 1, 1))
N_DAYS = to_day_number(dt.date(LAST_YEAR, 12, 31)) - FIRST_DAY + 1


def to_calendar_rows(days: _Days) -> _Days:
    """Return the row index in a bundle's calendar of a day number, or of each in an array.

    A day outside FIRST_YEAR..LAST_YEAR maps to its date in the nearest equivalent year.
    """
    rows = days - FIRST_DAY
    if not isinstance(days, np.ndarray):
        if 0 <= rows < N_DAYS:
            return rows
        return to_day_number(_map_to_equivalent_year(to_date(days))) - FIRST_DAY
    is_outside = (rows < 0) | (rows >= N_DAYS)
    if is_outside.any():
        unique_days, inverse = np.unique(days[is_outside], return_inverse=True)
        rows[is_outside] = np.array([to_calendar_rows(day) for day in unique_days])[inverse]
    return rows


def _map_to_equivalent_year(date: dt.date) -> dt.date:
    """Return `date` in the nearest calendar year that has the same weekdays and leap day."""
    years = range(FIRST_YEAR, LAST_YEAR + 1)
    nearest_first = years if date.year < FIRST_YEAR else reversed(years)
    february = calendar.monthrange(date.year, 2)  # its first weekday and its length
    year = next(year for year in nearest_first if calendar.monthrange(year, 2) == february)
    return date.replace(year=year)
