"""An additive breakdown of a prediction.

The route is scored at reference times that share more and more with the requested time, and each
part is the change from the previous reference. This works for any bundle, and the parts sum to
the prediction.
"""

import datetime as dt
from dataclasses import dataclass

import numpy as np

from taxi_eta.bundle.lineage import get_last_trip_day
from taxi_eta.domain.days import MINUTES_PER_DAY, to_day_number, to_minute_number
from taxi_eta.queries.route import Route
from taxi_eta.queries.times import TimeLike, resolve_time

_MINUTES_PER_WEEK = 7 * MINUTES_PER_DAY
_WEEKS_PER_YEAR = 52
_DAYTIME_HOURS = np.arange(7, 23)  # nights have few trips, and would bias `typical` downward
_HOLIDAY_REFERENCE_WEEKS = 4  # a holiday is compared with this many ordinary days of its weekday


@dataclass(frozen=True)
class Explanation:
    """A prediction and its parts, in seconds.

    `parts` has typical, hour, day, holiday, season and traffic for the route's zones, then
    `points` if the route has coordinates.
    """

    prediction: float
    parts: dict[str, float]
    occasion: str | None  # the calendar event behind `holiday`
    typical_until: dt.date  # the last day of the year over which `typical` is averaged

    def minutes(self) -> dict[str, float]:
        """Return the parts in tenths of a minute that sum to the rounded prediction."""
        totals = np.cumsum(list(self.parts.values())).round(2) / 60
        return _compute_increments(dict(zip(self.parts, totals.tolist(), strict=True)), decimals=1)


def explain(route: Route, at: TimeLike | None = None) -> Explanation:
    """Return the route's typical duration, and what leaving at `at` (by default, now) adds."""
    time, zone_route = resolve_time(at), route.drop_points()
    minute = to_minute_number(time)
    day, minute_of_day = divmod(minute, MINUTES_PER_DAY)

    # The bundle's last year of trips, at that year's traffic index.
    last_trip_day = get_last_trip_day(route.scorer.bundle.manifest, route.fleet)
    days = to_day_number(last_trip_day) - np.arange(7 * _WEEKS_PER_YEAR)
    midnights = days * MINUTES_PER_DAY
    typical_mean = _compute_ordinary_mean(zone_route, np.add.outer(midnights, 60 * _DAYTIME_HOURS))
    hour_mean = _compute_ordinary_mean(zone_route, midnights + minute_of_day)
    weekday_mean = _compute_ordinary_mean(
        zone_route, midnights[days % 7 == day % 7] + minute_of_day
    )

    # The same time in each week of the surrounding year, nearest first. Dividing by the traffic
    # index leaves only calendar effects.
    week_offsets = np.array(sorted(range(-_WEEKS_PER_YEAR // 2, _WEEKS_PER_YEAR // 2), key=abs))
    minutes = minute + week_offsets * _MINUTES_PER_WEEK
    detrended = zone_route.predict_seconds(minutes) / zone_route.compute_traffic_factors(minutes)
    requested, ordinary = detrended[0], detrended[route.find_ordinary_times(minutes)]
    event = route.get_calendar_event(minute)
    holiday_factor = requested / ordinary[:_HOLIDAY_REFERENCE_WEEKS].mean() if event else 1

    prediction = route.scorer.predict(route.request(time))
    totals = {
        "typical": typical_mean,
        "hour": hour_mean,
        "day": weekday_mean,
        "holiday": weekday_mean * holiday_factor,
        "season": weekday_mean * requested / ordinary.mean(),
        "traffic": route.scorer.predict(zone_route.request(time)),
    }
    if route.has_points:
        totals["points"] = prediction
    return Explanation(prediction, _compute_increments(totals, decimals=2), event, last_trip_day)


def _compute_ordinary_mean(route: Route, minutes: np.ndarray) -> float:
    """Return the mean seconds over those of `minutes` whose day has no calendar event."""
    minutes = minutes.ravel()
    return route.predict_seconds(minutes[route.find_ordinary_times(minutes)]).mean()


def _compute_increments(totals: dict[str, float], decimals: int) -> dict[str, float]:
    """Return the differences of running totals. Rounding the totals first keeps the sum exact."""
    rounded = [round(float(total), decimals) for total in totals.values()]
    increments = np.diff(rounded, prepend=0).round(decimals)
    return dict(zip(totals, increments.tolist(), strict=True))
