"""Times as a sheet of bookings writes them: "6pm", "tomorrow 6pm", or a date in its own column."""

import datetime as dt
import functools
import re
from collections.abc import Sequence

import polars as pl

from taxi_eta.domain.times import is_time_of_day, parse_relative_time
from taxi_eta.io.fields import Column, to_list
from taxi_eta.io.request import is_missing
from taxi_eta.system.errors import BadFile

_DATE_COLUMN_PATTERN = r"(?i)(?<![a-z])(date|day|weekday)(?![a-z])|(?-i:[a-z](Date|Day)\b)"
# How spreadsheets and databases export a date.
_MIDNIGHT_SUFFIX_PATTERN = r"[T ](0?0:00(:00(\.0+)?)?|12:00(:00)?\sAM)$"


def complete_times(
    times: Column, dates: Column | None, column_names: Sequence[str], now: dt.datetime
) -> Column:
    """Return `times` with a date added to each relative time and each time of day.

    A time of day takes its row's value in `dates`. If `dates` is None it is the next such time
    after `now`, unless one of `column_names` suggests that the table has a date elsewhere.
    """
    if isinstance(times, pl.Series):
        all_have_years = times.dtype == pl.String and times.str.contains(r"\d{4}").all()
        if all_have_years or times.dtype in (pl.Datetime, pl.Date):
            return times

    @functools.cache
    def complete_time(text: str, date: str) -> str | None:
        """Return None if `text` needs no date, or if its row has none."""
        full_text = text
        if is_time_of_day(text):
            if dates is None:
                _reject_unassigned_date_column(text, column_names)
            elif not date:
                return None
            else:
                full_text = f"{re.sub(_MIDNIGHT_SUFFIX_PATTERN, '', date)} {text}"
        if time := parse_relative_time(full_text, now):
            return time.isoformat()
        return None if full_text is text else full_text

    values = to_list(times)
    date_values = [None] * len(values) if dates is None else to_list(dates)
    completed = [
        complete_time(str(value), "" if is_missing(date) else str(date).strip()) or value
        for value, date in zip(values, date_values, strict=True)
    ]
    if isinstance(times, list):
        return completed
    if times.dtype == pl.Time:
        return pl.Series(times.name, [time and str(time) for time in completed], pl.String)
    return times if completed == values else pl.Series(times.name, completed, pl.String)


def _reject_unassigned_date_column(time: str, column_names: Sequence[str]) -> None:
    if name := next((n for n in column_names if re.search(_DATE_COLUMN_PATTERN, n)), None):
        raise BadFile(
            f"the time {time!r} has no date; if it is in column {name!r}, give --column "
            f"pickup_date={name!r} (columns= in Python), and otherwise write the day, as in "
            f"'tomorrow {time}'"
        )
