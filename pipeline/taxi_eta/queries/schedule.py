"""Departure times, trips with several legs, and the durations of every hour of a week."""

import datetime as dt
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Unpack

import numpy as np

from taxi_eta.domain.days import MINUTES_PER_DAY, to_date, to_day_number
from taxi_eta.queries.locations import LocationLike, collect_locations
from taxi_eta.queries.route import Route, RouteOptions
from taxi_eta.queries.times import (
    TIME_ZONE,
    TimeLike,
    add_elapsed_seconds,
    is_skipped,
    resolve_time,
    validate_start_year,
)
from taxi_eta.scoring.departure import DEFAULT_CONFIDENCE, find_departure_times
from taxi_eta.system.errors import BadQuestion

_NOON = 12


@dataclass(frozen=True)
class Departure:
    """Of the trips that start at `leave_at`, `confidence` percent take at most `seconds`."""

    leave_at: dt.datetime
    arrive_by: dt.datetime
    confidence: float
    seconds: float  # without the buffer
    buffer_minutes: float = 0

    @property
    def minutes_overdue(self) -> int:
        """The whole minutes by which the current time is past `leave_at`, or 0."""
        return max(0, int(resolve_time(None).timestamp() - self.leave_at.timestamp()) // 60)


class Leg(NamedTuple):
    """The trip between two consecutive locations."""

    route: Route
    leave_at: dt.datetime
    arrive_at: dt.datetime
    seconds: float


@dataclass(frozen=True)
class Day:
    """A route's durations on one date."""

    date: dt.date
    occasion: str | None  # the holiday or other calendar event
    seconds: list[float]  # by hour of departure, from 00:00 to 23:00


class Hour(NamedTuple):
    """A departure on the hour. Hours sort by duration."""

    seconds: float
    leave_at: dt.datetime


class Week(list[Day]):
    """Monday to Sunday."""

    @property
    def best(self) -> Hour:
        return min(self._list_hours())

    @property
    def worst(self) -> Hour:
        return max(self._list_hours())

    def _list_hours(self) -> list[Hour]:
        hours = (
            Hour(seconds, dt.datetime.combine(day.date, dt.time(hour), TIME_ZONE))
            for day in self
            for hour, seconds in enumerate(day.seconds)
        )
        return [hour for hour in hours if not is_skipped(hour.leave_at)]


def latest_departure(
    route: Route,
    arrive_by: TimeLike,
    confidence: float = DEFAULT_CONFIDENCE,
    buffer_minutes: float = 0,
) -> Departure:
    """Return the latest whole minute at which a pickup meets the deadline `arrive_by`.

    `confidence` percent of such trips, from 50 to 95, arrive at least `buffer_minutes` early. A
    deadline in autumn's repeated hour is the first pass, unless it has a UTC offset.
    """
    deadline = resolve_time(arrive_by).replace(microsecond=0)
    result = find_departure_times(
        route.scorer.predictor,
        route.to_parsed_batch(deadline),
        confidence=confidence,
        buffer_minutes=buffer_minutes,
        fold=bool(deadline.fold),
    )
    leave_at = result.leave_at.item().replace(tzinfo=TIME_ZONE, fold=int(result.fold.item()))
    validate_start_year(leave_at)
    if is_skipped(deadline):  # report the instant of the change, which is what was searched for
        deadline = add_elapsed_seconds(deadline.replace(minute=0, second=0, fold=0), 0)
    return Departure(leave_at, deadline, confidence, result.seconds.item(), buffer_minutes)


def travel_legs(
    places: Iterable[LocationLike], at: TimeLike | None = None, **options: Unpack[RouteOptions]
) -> list[Leg]:
    """Return the legs between consecutive `places`. Each starts when the previous one ends."""
    leave_at, legs = resolve_time(at), []
    for pickup, dropoff in pairwise(collect_locations(places)):
        validate_start_year(leave_at)
        route = Route(pickup, dropoff, **options)
        seconds = route.scorer.predict(route.request(leave_at))
        arrive_at = add_elapsed_seconds(leave_at, round(seconds))
        legs.append(Leg(route, leave_at, arrive_at, seconds))
        leave_at = arrive_at
    if not legs:
        raise BadQuestion("places must have two locations or more")
    return legs


def travel_week(route: Route, at: TimeLike | None = None) -> Week:
    """Return the hourly durations of the week that contains `at` (by default, now)."""
    time = resolve_time(at)
    days = to_day_number(time) - time.weekday() + np.arange(7)
    minutes = np.add.outer(days * MINUTES_PER_DAY, 60 * np.arange(24))  # [day, hour]
    seconds = route.predict_seconds(minutes)
    return Week(
        Day(to_date(day), route.get_calendar_event(minutes[index, _NOON]), seconds[index].tolist())
        for index, day in enumerate(days.tolist())
    )
