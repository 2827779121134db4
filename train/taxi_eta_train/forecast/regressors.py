"""Calendar design matrices for the structural time series."""

import functools
from typing import NamedTuple

import numpy as np

from taxi_eta_train.data.calendar import DAY_TYPES, HOLIDAYS
from taxi_eta_train.data.regressors import (
    build_holiday_indicators,
    build_lags,
    build_rbf_basis,
    build_weekday_indicators,
    get_calendar_columns,
)

_SATURDAY, _SUNDAY = 5, 6
# A day off is a mixture of its weekday and Sunday, so a zone's Sundays predict its holidays. These
# are Sunday's weights on a full holiday, on a partial one, and near a holiday.
_SUNDAY_WEIGHTS = [1.0, 0.4, 0.15]
_PARTIAL_HOLIDAYS = (  # only some offices close
    "Martin Luther King Jr. Day",
    "Washington's Birthday",
    "Juneteenth National Independence Day",
    "Columbus Day",
    "Christmas Eve",
    "New Year's Eve",
)
_FIRST_SUMMER_DAY_OF_YEAR = 179  # 28 June, when the city's schools have closed
_MAX_SUMMER_DAYS = 75  # from then to Labor Day, after which they open


class CalendarRegressors(NamedTuple):
    """Each is [calendar row, column]."""

    weekdays: np.ndarray
    weekend: np.ndarray
    summer: np.ndarray
    days_off: np.ndarray
    each_holiday: np.ndarray
    christmas: np.ndarray
    late_december: np.ndarray
    christmas_week: np.ndarray


@functools.cache
def build_calendar_regressors() -> CalendarRegressors:
    day_type = get_calendar_columns("day_type")
    is_full_holiday = day_type == DAY_TYPES.index("holiday")
    is_full_holiday |= build_holiday_indicators("Day After Thanksgiving")
    is_partial_holiday = build_holiday_indicators(*_PARTIAL_HOLIDAYS).any(axis=1, keepdims=True)
    is_partial_holiday &= ~is_full_holiday
    is_near_holiday = day_type == DAY_TYPES.index("near_holiday")

    sunday_weight = np.select(
        [is_full_holiday, is_partial_holiday, is_near_holiday], _SUNDAY_WEIGHTS
    )
    weekdays = build_weekday_indicators()
    weekdays = weekdays + sunday_weight * (np.eye(7)[_SUNDAY] - weekdays)

    days_from_christmas = get_calendar_columns("christmas_day")
    is_christmas_week = (days_from_christmas >= -2) & (days_from_christmas <= 7)
    is_weekend = get_calendar_columns("weekday") >= _SATURDAY
    is_long_weekend = _dilate_days(is_full_holiday, -2, 2) & is_weekend & ~is_full_holiday
    # Each column is scaled by its prior standard deviation, relative to a full holiday's.
    days_off = [
        is_full_holiday,
        is_long_weekend,
        is_christmas_week,
        0.5 * is_partial_holiday,
        0.5 * is_near_holiday,
        [0.4, 0.3] * get_calendar_columns("winter_recess", "spring_recess"),
    ]

    is_summer = _dilate_days(build_holiday_indicators("Labor Day"), -_MAX_SUMMER_DAYS, 1)
    is_summer = is_summer & (get_calendar_columns("day_of_year") >= _FIRST_SUMMER_DAY_OF_YEAR)
    regressors = CalendarRegressors(
        weekdays=weekdays,
        weekend=weekdays[:, _SATURDAY:].sum(axis=1, keepdims=True) - 2 / 7,  # zero mean
        summer=is_summer,
        days_off=np.hstack(days_off),
        each_holiday=build_holiday_indicators(*HOLIDAYS),
        christmas=_build_christmas_basis(days_from_christmas),
        late_december=(days_from_christmas >= -14) & (days_from_christmas <= 7),
        christmas_week=is_christmas_week,
    )
    return CalendarRegressors(*(matrix.astype(float) for matrix in regressors))


def _build_christmas_basis(days_from_christmas: np.ndarray) -> np.ndarray:
    """Return [calendar row, column]: radial basis functions that are zero outside the season."""
    # The calendar clips the days from Christmas, so its extremes mean the rest of the year.
    first, last = int(days_from_christmas.min()), int(days_from_christmas.max())
    is_in_season = (first < days_from_christmas) & (days_from_christmas < last)
    basis = [
        0.75 * build_rbf_basis("christmas_day", range(first, last, 3), 3),
        2 * build_rbf_basis("christmas_day", [-10], 6),  # the peak of mid-December
        0.5 * build_rbf_basis("christmas_day", [11], 4),  # the trough of early January
    ]
    return np.hstack(basis) * is_in_season


def _dilate_days(mask: np.ndarray, first_lag: int, last_lag: int) -> np.ndarray:
    """Return [calendar row, 1]: true from `first_lag` to `last_lag` days after a day of `mask`."""
    return build_lags(mask, range(first_lag, last_lag + 1)).max(axis=1, keepdims=True)
