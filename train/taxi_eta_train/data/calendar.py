"""New York's calendar: holidays, their eves, bridge days and the Christmas weeks."""

import datetime as dt
import functools
import math

import holidays
import polars as pl

from taxi_eta.domain.days import FIRST_YEAR, LAST_YEAR

# Most offices close on major holidays. Minor ones close schools, banks or streets.
MAJOR_HOLIDAYS = (
    "New Year's Day",
    "Memorial Day",
    "Independence Day",
    "Labor Day",
    "Thanksgiving Day",
    "Christmas Day",
)
MINOR_HOLIDAYS = (
    "Martin Luther King Jr. Day",
    "Washington's Birthday",
    "Juneteenth National Independence Day",
    "Columbus Day",
    "Veterans Day",
    "Good Friday",
    "Easter Sunday",
    "Day After Thanksgiving",
    "Christmas Eve",
    "New Year's Eve",
    "Rosh Hashanah",
    "Yom Kippur",
    "the marathon",
)
HOLIDAYS = MAJOR_HOLIDAYS + MINOR_HOLIDAYS
# A calendar row's `occasion` is an index into this tuple; 0 is an ordinary day.
CALENDAR_EVENTS = (
    "",
    *HOLIDAYS,
    "the Christmas weeks",
    "a holiday's eve",
    "a bridge day",
    "the UN General Assembly",
    "a holiday weekend",
)
DAYS_PER_YEAR = 365.25
N_EVENT_KINDS = 2 * len(CALENDAR_EVENTS) + 2
N_DAY_CLASSES = 8  # the weekdays from Monday, then major holidays
FIRST_NON_WORKING_DAY_CLASS = 5
DAY_TYPES = ("workday", "saturday", "sunday", "holiday", "near_holiday")

DATE = pl.col("date")

_YEARS_WITHOUT_MARATHON = (2012, 2020)
_YEARS = range(FIRST_YEAR, LAST_YEAR + 1)


@functools.cache
def get_calendar() -> pl.DataFrame:
    """Return one row per `date` from FIRST_YEAR to LAST_YEAR. A calendar row is its index.

    `holiday` is a `get_holiday_id` or 0, and `day_type` an index into DAY_TYPES. `weekday` is 0 on
    Monday. `profile` is the day class: the weekday, or 7 on a major holiday.
    """
    holiday_ids, major_dates = _list_holiday_dates()
    dates = pl.date_range(dt.date(FIRST_YEAR, 1, 1), dt.date(LAST_YEAR, 12, 31), eager=True)
    holiday, weekday = pl.col("holiday"), pl.col("weekday")
    major = DATE.is_in(major_dates)
    day_off = major | (weekday >= 5)
    day_before_off, day_after_off = (day_off.shift(n, fill_value=False) for n in (1, -1))
    bridge = ~day_off & day_before_off & day_after_off
    eve = ~major & major.shift(-1, fill_value=False)
    last_major = pl.when(major).then(DATE).forward_fill()
    next_major = pl.when(major).then(DATE).backward_fill()
    return (
        pl.DataFrame({"date": dates})
        .with_columns(
            holiday=DATE.replace_strict(holiday_ids, default=0, return_dtype=pl.Int8),
            weekday=DATE.dt.weekday() - 1,
        )
        .with_columns(
            day_type=pl.when(major)
            .then(DAY_TYPES.index("holiday"))
            .when((holiday > 0) | bridge | eve | _is_christmas_to_new_year())
            .then(DAY_TYPES.index("near_holiday"))
            .otherwise((weekday - 4).clip(0)),
            profile=pl.when(major).then(7).otherwise(weekday),
            major_holiday=major,
            minor_holiday=holiday > len(MAJOR_HOLIDAYS),
            observed_holiday=major & ~_is_nominal_date(),
            holiday_eve=eve,
            bridge_day=bridge,
            day_off=day_off,
            day_before_off=day_before_off,
            day_after_off=day_after_off,
            days_since_holiday=(DATE - last_major).dt.total_days().fill_null(14).clip(0, 14),
            days_until_holiday=(next_major - DATE).dt.total_days().fill_null(14).clip(0, 14),
            day_of_year=DATE.dt.ordinal_day(),
            christmas_day=_count_days_from_christmas().clip(-32, 16),
            christmas_week=((_count_days_from_christmas() - weekday + 6) // 7).clip(-5, 3),
            assembly_week=_is_assembly_week(),
            winter_recess=_count_days_since(holiday == get_holiday_id("Washington's Birthday"), 2)
            <= 8,
            spring_recess=_count_days_since(DATE.is_in(_list_jewish_holiday_dates("Pesach")), 1)
            <= 8,
        )
        .with_columns(occasion=_classify_event())
        .with_columns(occasion_kind=_classify_event_kind())
        .with_columns(pl.exclude("date").cast(pl.Int16))
    )


def build_christmas_rbf(day: int, width: float) -> pl.Expr:
    """Return a truncated Gaussian centered `day` days after Christmas, with std `width` days."""
    value = (-0.5 * ((pl.col("christmas_day") - day) / width) ** 2).exp()
    return pl.when(value > 0.05).then(value).otherwise(0)


def _classify_event() -> pl.Expr:
    """Return the index in CALENDAR_EVENTS: the holiday, else the first condition that holds."""
    is_near_holiday = pl.min_horizontal("days_since_holiday", "days_until_holiday") <= 3
    conditions = {
        "the Christmas weeks": pl.col("christmas_day").is_between(-7, 8),
        "a holiday's eve": pl.col("holiday_eve"),
        "a bridge day": pl.col("bridge_day"),
        "the UN General Assembly": pl.col("assembly_week"),
        "a holiday weekend": is_near_holiday & (pl.col("weekday") >= 5),
    }
    return pl.coalesce(
        pl.when(pl.col("holiday") > 0).then("holiday"),
        *(
            pl.when(condition).then(CALENDAR_EVENTS.index(name))
            for name, condition in conditions.items()
        ),
        0,
    )


def _classify_event_kind() -> pl.Expr:
    """Return a finer event id, below N_EVENT_KINDS.

    It separates a holiday's nominal date from its observed date. It splits the Christmas weeks into
    working days and days off, before and after Christmas.
    """
    event, event_count = pl.col("occasion"), len(CALENDAR_EVENTS)
    is_christmas_weeks = event == CALENDAR_EVENTS.index("the Christmas weeks")
    is_day_off_variant = pl.col("observed_holiday") | (is_christmas_weeks & pl.col("day_off"))
    return (
        pl.when(is_christmas_weeks & (pl.col("christmas_day") > 0))
        .then(2 * event_count + pl.col("day_off"))
        .otherwise(event + event_count * is_day_off_variant)
    )


def encode_cyclic(name: str, phase: pl.Expr) -> list[pl.Expr]:
    """Return the columns `name`_sin and `name`_cos of a `phase` whose period is 1."""
    angle = phase * (2 * math.pi)
    return [angle.sin().alias(f"{name}_sin"), angle.cos().alias(f"{name}_cos")]


def get_holiday_id(holiday: str) -> int:
    """Return the 1-based index of `holiday` in HOLIDAYS."""
    return HOLIDAYS.index(holiday) + 1


def _list_holiday_dates() -> tuple[dict[dt.date, int], list[dt.date]]:
    """Return the holiday id by date, and the dates of major holidays.

    A holiday that falls on a weekend also has the weekday on which it is observed.
    """
    us_holidays = holidays.country_holidays(
        "US", years=_YEARS, language="en_US", categories=("government", "public", "unofficial")
    )
    dates = {name: us_holidays.get_named(name, lookup="startswith") for name in HOLIDAYS}
    november_sevenths = [
        dt.date(year, 11, 7) for year in _YEARS if year not in _YEARS_WITHOUT_MARATHON
    ]
    dates |= {
        "Day After Thanksgiving": [day + dt.timedelta(1) for day in dates["Thanksgiving Day"]],
        "Christmas Eve": [dt.date(year, 12, 24) for year in _YEARS],
        "New Year's Eve": [dt.date(year, 12, 31) for year in _YEARS],
        "Rosh Hashanah": _list_jewish_holiday_dates("Rosh Hashanah"),
        "Yom Kippur": _list_jewish_holiday_dates("Yom Kippur"),
        "the marathon": [day - dt.timedelta(day.isoweekday() % 7) for day in november_sevenths],
    }
    # An eve keeps its own id when it is also the observed date of a Saturday's holiday.
    ascending_priority = (*reversed(HOLIDAYS), "Christmas Eve", "New Year's Eve")
    holiday_ids = {day: get_holiday_id(name) for name in ascending_priority for day in dates[name]}
    return holiday_ids, [day for name in MAJOR_HOLIDAYS for day in dates[name]]


def _list_jewish_holiday_dates(name: str) -> list[dt.date]:
    days = holidays.country_holidays("IL", years=_YEARS, language="en_US", observed=False)
    return days.get_named(name, lookup="startswith")


def _is_nominal_date() -> pl.Expr:
    """Return false where a major holiday is only observed, which needs a fixed nominal date."""
    month, day = DATE.dt.month(), DATE.dt.day()
    return ~month.is_in([1, 7, 12]) | (100 * month + day).is_in([101, 704, 1225])


def _count_days_since(is_event: pl.Expr, lead_days: int) -> pl.Expr:
    """Return the days since the latest date that is `lead_days` before an event."""
    start = pl.when(is_event.shift(-lead_days)).then(DATE).forward_fill()
    return (DATE - start).dt.total_days().fill_null(365)


def _count_days_from_christmas() -> pl.Expr:
    """Return the signed days from the nearest 25 December."""
    year = DATE.dt.year() - (DATE.dt.month() <= 6)
    return (DATE - pl.date(year, 12, 25)).dt.total_days()


def _is_christmas_to_new_year() -> pl.Expr:
    return _count_days_from_christmas().is_between(0, 7)


def _is_assembly_week() -> pl.Expr:
    """Return true in the working week of the UN's general debate, which closes much of Midtown."""
    tuesday = DATE + pl.duration(days=1 - pl.col("weekday"))
    day = tuesday.dt.day() - 7 * (DATE.dt.year() == 2015)  # it began a week late in 2015
    return (tuesday.dt.month() == 9) & day.is_between(19, 25) & (pl.col("weekday") < 5)
