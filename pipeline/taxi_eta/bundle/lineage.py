"""The dates of the trips that a bundle has learned from, in training and in each later update."""

import datetime as dt
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

# The challenge's dev set. The challenge forbids learning from any later trip.
FIRST_DEV_DAY = dt.date(2023, 12, 18)
LAST_DEV_DAY = dt.date(2023, 12, 31)
PANDEMIC_START, PANDEMIC_END = dt.date(2020, 3, 10), dt.date(2021, 5, 31)

# Updates cover a day if the window that ends on it has this many trips. One day's trips count only
# up to a limit, so that a single misdated day covers nothing.
MIN_COVERAGE_TRIPS, _COVERAGE_WINDOW_DAYS, _MAX_COVERAGE_TRIPS_PER_DAY = 400, 28, 100

_ONE_DAY = dt.timedelta(days=1)
_MAX_FRESH_DAYS = 365
_DAYS_PER_MONTH = 365.25 / 12
_MAX_DAYS_FORMATTED_AS_DAYS = 60

Manifest = Mapping[str, Any]


class DateRange(NamedTuple):
    kind: str  # "training" or "update"
    first_day: dt.date
    last_day: dt.date

    def contains_day(self, day: dt.date) -> bool:
        return self.first_day <= day <= self.last_day


def get_date_ranges(manifest: Manifest) -> list[DateRange]:
    """Return the dates of the training trips, then those of each update's trips."""
    updates = (_parse_date_range("update", entry) for entry in manifest.get("updates", []))
    return [_parse_date_range("training", manifest["training"]), *updates]


def get_trained_date_ranges(manifest: Manifest) -> list[DateRange]:
    """As `get_date_ranges`, with the training range split if its recipe left out the pandemic."""
    training, *updates = get_date_ranges(manifest)
    # Training keeps the pandemic if it has little else, and its range then has an end inside it.
    spans_pandemic = training.first_day < PANDEMIC_START and training.last_day > PANDEMIC_END
    if not (spans_pandemic and manifest["recipe"]["data"]["leave_out_pandemic"]):
        return [training, *updates]
    before = training._replace(last_day=PANDEMIC_START - _ONE_DAY)
    return [before, training._replace(first_day=PANDEMIC_END + _ONE_DAY), *updates]


def find_last_covered_day(trip_days: Iterable[int]) -> dt.date | None:
    """Return the last day that trips on `trip_days`, day numbers since 1970, cover, if any."""
    counts = Counter(trip_days)
    for day in sorted(counts, reverse=True):
        window = (counts[day - age] for age in range(_COVERAGE_WINDOW_DAYS))
        if sum(min(count, _MAX_COVERAGE_TRIPS_PER_DAY) for count in window) >= MIN_COVERAGE_TRIPS:
            return dt.date(1970, 1, 1) + dt.timedelta(day)
    return None


def get_last_trip_day(manifest: Manifest, fleet: str | None = None) -> dt.date:
    """Return the last day that training or updates cover, for `fleet` or for any fleet."""
    covered_days = (
        day
        for entry in manifest.get("updates", [])
        for entry_fleet, day in _get_covered_days(entry).items()
        if fleet in (None, entry_fleet)
    )
    return dt.date.fromisoformat(max([manifest["training"]["last_day"], *covered_days]))


def parse_tlc_month(file_name: str) -> str | None:
    """Return "yellow 2025-01" for yellow_tripdata_2025-01.parquet, and None for other names."""
    match = re.fullmatch(r"([a-z]+)_tripdata_(\d{4}-\d\d)\.parquet", file_name)
    return f"{match[1]} {match[2]}" if match else None


def list_learned_tlc_months(manifest: Manifest) -> set[str]:
    """Return the months, as `parse_tlc_month` names them, whose TLC files updates have read."""
    months = set(manifest.get("tlc_months", []))
    # Formats 2 and 3 did not record the files, but their --latest made one update per month.
    for entry in manifest.get("updates", []):
        if "covered_through" not in entry and entry["first_day"][:7] == entry["last_day"][:7]:
            months |= {f"{fleet} {day[:7]}" for fleet, day in _get_covered_days(entry).items()}
    return months


def is_challenge_eligible(manifest: Manifest) -> bool:
    return all(date_range.last_day <= LAST_DEV_DAY for date_range in get_date_ranges(manifest))


def describe_staleness(manifest: Manifest, day: dt.date, fleet: str | None = None) -> str:
    """Return "14 months past the bundle's last trip (2023-12-17)", or "" for an earlier `day`."""
    last_day = get_last_trip_day(manifest, fleet)
    if (day_count := (day - last_day).days) <= 0:
        return ""
    if day_count > _MAX_DAYS_FORMATTED_AS_DAYS:
        span = f"{day_count / _DAYS_PER_MONTH:.0f} months"
    else:
        span = f"{day_count} days" if day_count > 1 else "1 day"
    return f"{span} past the bundle's last trip ({last_day})"


def describe_untrained_dates(manifest: Manifest, days: Collection[dt.date]) -> str:
    """Return a sentence if any of `days` precedes the bundle's first trip, or lies in a part of the
    pandemic that it has no trips of; otherwise "".
    """
    ranges = get_trained_date_ranges(manifest)
    first_day = min(date_range.first_day for date_range in ranges)
    pandemic_days = (day for day in days if max(PANDEMIC_START, first_day) <= day <= PANDEMIC_END)
    periods = []
    if any(day < first_day for day in days):
        periods.append(f"before its first trip ({first_day})")
    if any(not any(date_range.contains_day(day) for date_range in ranges) for day in pandemic_days):
        periods.append(f"in the pandemic ({PANDEMIC_START} to {PANDEMIC_END})")
    if not periods:
        return ""
    period = " or ".join(periods)
    return f"The bundle has no data on traffic {period}, so predictions may be inaccurate."


def get_date_warnings(
    manifest: Manifest, days: Collection[dt.date], fleet: str | None = None
) -> list[str]:
    """Return the warnings, often none, for requests on the distinct `days`."""
    warnings = [describe_untrained_dates(manifest, days)]
    if days and (max(days) - get_last_trip_day(manifest, fleet)).days > _MAX_FRESH_DAYS:
        subject = "The latest date" if len(days) > 1 else "The date"
        option = f" --fleet {fleet}" if fleet not in (None, "yellow") else ""
        warnings.append(
            f"{subject} is {describe_staleness(manifest, max(days), fleet)}. "
            f"For today's traffic, run: taxi-eta update --latest{option} --out prod"
        )
    return [warning for warning in warnings if warning]


def _parse_date_range(kind: str, entry: Mapping[str, Any]) -> DateRange:
    return DateRange(kind, *map(dt.date.fromisoformat, (entry["first_day"], entry["last_day"])))


def _get_covered_days(entry: Mapping[str, Any]) -> Mapping[str, str]:
    """Return an update's last covered day, in ISO format, for each fleet that has one."""
    if "covered_through" in entry:
        return entry["covered_through"]
    # Formats 2 and 3 recorded only totals, so assume that the trips are spread evenly.
    _, first_day, last_day = _parse_date_range("update", entry)
    window_share = min(_COVERAGE_WINDOW_DAYS / ((last_day - first_day).days + 1), 1)
    return {
        fleet: entry["last_day"]
        for fleet, count in entry["fleets"].items()
        if count * window_share >= MIN_COVERAGE_TRIPS
    }
