"""The times of queries, as aware datetimes in New York, across daylight-saving changes."""

import datetime as dt
from contextlib import suppress
from zoneinfo import ZoneInfo

from taxi_eta.domain.times import (
    EARLIEST_YEAR,
    LATEST_YEAR,
    NEW_YORK,
    AmbiguousDateError,
    get_current_time,
    parse_relative_time,
    parse_time,
)
from taxi_eta.system.errors import BadQuestion

TimeLike = str | dt.datetime

TIME_ZONE = ZoneInfo(NEW_YORK)


def resolve_time(value: TimeLike | None) -> dt.datetime:
    """Return `value` in New York's time zone. None is now, and "6pm" is the next 18:00."""
    if value is None:
        return get_current_time()
    if time := parse_relative_time(str(value), get_current_time()):
        return time
    with suppress(AmbiguousDateError):
        if time := parse_time(value):
            return time.replace(tzinfo=TIME_ZONE)
    raise BadQuestion(
        f'{value!r:.60} is not a time like 6pm, "tomorrow 17:30" or "2024-12-24 17:30", '
        f"with the year first and in {EARLIEST_YEAR}-{LATEST_YEAR}"
    )


def validate_start_year(start: dt.datetime) -> None:
    """Raise BadQuestion if a computed pickup time is outside the supported years."""
    if not EARLIEST_YEAR <= start.year <= LATEST_YEAR:
        raise BadQuestion(
            f"a trip would start in {start.year}, outside {EARLIEST_YEAR}-{LATEST_YEAR}"
        )


def add_elapsed_seconds(time: dt.datetime, seconds: float) -> dt.datetime:
    """Add in UTC, since adding a timedelta to `time` would ignore daylight-saving changes."""
    return (time.astimezone(dt.UTC) + dt.timedelta(seconds=seconds)).astimezone(TIME_ZONE)


def is_skipped(time: dt.datetime) -> bool:
    """Return whether `time` is in the hour that the change to daylight-saving time skips."""
    return time.replace(fold=0).timestamp() > time.replace(fold=1).timestamp()


def is_repeated(time: dt.datetime) -> bool:
    """Return whether `time` is in the hour that the change to standard time repeats."""
    return time.replace(fold=0).timestamp() < time.replace(fold=1).timestamp()


def format_iso_time(time: dt.datetime) -> str:
    """Return 2024-12-24T17:30:00, with a UTC offset only in the repeated hour."""
    return (time if is_repeated(time) else time.replace(tzinfo=None)).isoformat("T", "seconds")


def format_readable_time(time: dt.datetime) -> str:
    """Return Tuesday 2024-12-24 17:30, with EDT or EST only in the repeated hour."""
    return f"{time:%A %Y-%m-%d %H:%M}" + (f" {time:%Z}" if is_repeated(time) else "")
