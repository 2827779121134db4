"""The text that `trip` prints."""

import datetime as dt

import click
import numpy as np

from taxi_eta.bundle.lineage import describe_staleness, describe_untrained_dates
from taxi_eta.domain.points import OUTSIDE_THE_CITY
from taxi_eta.queries.explanation import explain
from taxi_eta.queries.route import Route
from taxi_eta.queries.schedule import Departure, Leg, Week
from taxi_eta.queries.times import (
    add_elapsed_seconds,
    format_readable_time,
    is_repeated,
    resolve_time,
)

_Fields = dict[str, str]  # label -> text; an empty text is not printed

_HIGHLIGHTED_PERCENT = 20  # of a week's hours, at each extreme
_WEEK_COLUMN_WIDTH = 8


def format_trip(route: Route, time: dt.datetime, departure: Departure | None = None) -> str:
    """Return the estimate for a trip that starts at `time`, its breakdown and its support."""
    estimate = route.scorer.estimate(route.request(time))
    summary = {
        **(_describe_departure(route, departure) if departure else {}),
        "estimate": f"{_format_minutes(estimate.prediction)} ({estimate.prediction:.0f} s)",
        "80% range": f"{_format_minutes(estimate.p10)} to {_format_minutes(estimate.p90)}",
        "distance": _format_miles(route.predict_miles(time)),
    }
    support = _describe_support(route, [time.date()])
    if route.scorer.predictor.members_are_independent:  # a cascade's members repeat the estimate
        members = (f"{name} {seconds / 60:.1f}" for name, seconds in estimate.models.items())
        support = {"models": f"{', '.join(members)} min"} | support
    title = f"{route}{route.vehicle.format_suffix()}, {format_readable_time(time)}"
    blocks = summary, _describe_parts(route, time), support
    return f"{title}\n" + "\n\n".join(map(_format_fields, blocks))


def format_legs(legs: list[Leg]) -> str:
    """Return a line per leg, and the totals."""
    first, last = legs[0], legs[-1]
    distances = [leg.route.predict_miles(leg.leave_at) for leg in legs]
    lines = [
        f"  {leg.leave_at:%H:%M} to {leg.arrive_at:%H:%M} {_format_minutes(leg.seconds):>10}"
        f" {_format_miles(miles):>11}  {leg.route}"
        + (", few training trips" if leg.route.has_few_trips else "")
        for leg, miles in zip(legs, distances, strict=True)
    ]
    totals = {
        "total": f"{_format_minutes(sum(leg.seconds for leg in legs))}, with no time at the stops",
        "distance": _format_miles(sum(distances)),
        "arrive": format_readable_time(last.arrive_at),
        **_describe_warnings([leg.route for leg in legs], [leg.leave_at.date() for leg in legs]),
    }
    vehicle = first.route.vehicle.format_suffix()
    title = f"{len(legs)} legs{vehicle}, {format_readable_time(first.leave_at)}"
    return "\n".join([title, *lines, "", _format_fields(totals)])


def format_week(route: Route, week: Week) -> str:
    """Return a table of minutes. On a terminal the fastest hours are green and the slowest red."""
    minutes = np.array([day.seconds for day in week]).T / 60  # [hour, day]
    fast, slow = np.percentile(minutes, [_HIGHLIGHTED_PERCENT, 100 - _HIGHLIGHTED_PERCENT])

    def format_cell(value: float) -> str:
        color = "green" if value < fast else "red" if value > slow else None
        return click.style(f"{value:{_WEEK_COLUMN_WIDTH}.0f}", fg=color)

    day_labels = (f"{'*' if day.occasion else ''}{day.date:%a %d}" for day in week)
    header = " " * len("  00:00") + "".join(label.rjust(_WEEK_COLUMN_WIDTH) for label in day_labels)
    rows = [f"  {hour:02}:00{''.join(map(format_cell, row))}" for hour, row in enumerate(minutes)]
    best, worst = week.best, week.worst
    notes = {
        "best": f"{best.leave_at:%A %H:%M}, {_format_minutes(best.seconds)}",
        "worst": f"{worst.leave_at:%A %H:%M}, {_format_minutes(worst.seconds)}",
        "distance": _format_miles(route.predict_miles(best.leave_at)),
        "*": "; ".join(dict.fromkeys(day.occasion for day in week if day.occasion)),
        **_describe_support(route, [day.date for day in week]),
    }
    title = f"{route}{route.vehicle.format_suffix()}, minutes in the week of {week[0].date}"
    return "\n".join([title, header, *rows, "", _format_fields(notes)])


def _describe_departure(route: Route, departure: Departure) -> _Fields:
    leave_at, buffer = departure.leave_at, departure.buffer_minutes
    return {
        "leave by": f"{leave_at:%H:%M %Z}" if is_repeated(leave_at) else f"{leave_at:%H:%M}",
        "too late": _describe_overdue_departure(route, departure),
        "arrive by": f"{format_readable_time(departure.arrive_by)}: {departure.confidence:g}% of "
        f"such trips take at most {_format_minutes(departure.seconds)}",
        "buffer": f"{buffer:g} min before the deadline" if buffer else "",
    }


def _describe_overdue_departure(route: Route, departure: Departure) -> str:
    if not departure.minutes_overdue:
        return ""
    now = resolve_time(None)
    if departure.arrive_by.timestamp() < now.timestamp():
        return "the time to leave has already passed, and so has the deadline"
    arrival = add_elapsed_seconds(now, route.scorer.predict(route.request(now)))
    return (
        f"the time to leave has already passed, {departure.minutes_overdue} min ago; "
        f"a pickup now typically arrives at {arrival:%H:%M}"
    )


def _describe_parts(route: Route, time: dt.datetime) -> _Fields:
    explanation = explain(route, time)
    is_outside = OUTSIDE_THE_CITY in (route.pickup_zone, route.dropoff_zone)
    causes = {
        "typical": f"daytime mean of the year to {explanation.typical_until}",
        "hour": f"at {time:%H:%M}",
        "day": f"on a {time:%A}",
        "holiday": explanation.occasion,
        "season": f"in {time:%B}",
        "traffic": "trend from that year to this date",
        "points": "distance outside the city" if is_outside else "exact locations within the zones",
    }
    return {
        part: f"{minutes:{'' if part == 'typical' else '+'}6.1f} min  {causes[part]}"
        for part, minutes in explanation.minutes().items()
        if causes[part]
    }


def _describe_support(route: Route, dates: list[dt.date]) -> _Fields:
    noun = "trip" if route.training_trips == 1 else "trips"
    support = f"{route.training_trips:,} training {noun} between these zones"
    if route.has_few_trips:
        support += ", so the estimate depends mostly on other routes"
    return {"backed by": support, **_describe_warnings([route], dates)}


def _describe_warnings(routes: list[Route], dates: list[dt.date]) -> _Fields:
    manifest = routes[0].scorer.bundle.manifest
    has_road_access = all(route.has_road_access for route in routes)
    return {
        "this date": describe_staleness(manifest, dates[0], routes[0].fleet),
        "warning": describe_untrained_dates(manifest, dates),
        "no road": "" if has_road_access else "no car can reach this island; go to its ferry",
    }


def _format_fields(fields: _Fields) -> str:
    return "\n".join(f"  {label:<10} {text}" for label, text in fields.items() if text)


def _format_minutes(seconds: float) -> str:
    return f"{seconds / 60:.1f} min"


def _format_miles(miles: float) -> str:
    return f"{miles:.1f} miles"
