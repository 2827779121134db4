"""The objects that `trip --json` prints. Durations are seconds, and the keys are public."""

import datetime as dt
from typing import Any

from taxi_eta.bundle.lineage import describe_untrained_dates, get_last_trip_day
from taxi_eta.queries.explanation import explain
from taxi_eta.queries.route import Route
from taxi_eta.queries.schedule import Departure, Hour, Leg, Week
from taxi_eta.queries.times import format_iso_time


def serialize_trip(
    route: Route, time: dt.datetime, departure: Departure | None = None
) -> dict[str, Any]:
    """Return the trip that starts at `time`. The result is also a valid request for `predict`."""
    estimate, explanation = route.scorer.estimate(route.request(time)), explain(route, time)
    trip = {
        **_serialize_route(route, [time.date()]),
        **route.request(format_iso_time(time)),
        "prediction": estimate.prediction,
        "p10": estimate.p10,
        "p90": estimate.p90,
        "distance_miles": route.predict_miles(time),
        "models": estimate.models,
        "why": explanation.parts,
        "occasion": explanation.occasion,
    }
    if departure:
        trip |= {
            "arrive_by": format_iso_time(departure.arrive_by),
            "confidence": departure.confidence,
            "seconds_at_confidence": departure.seconds,
            "buffer_minutes": departure.buffer_minutes,
            "minutes_overdue": departure.minutes_overdue,
        }
    return trip


def serialize_legs(legs: list[Leg]) -> dict[str, Any]:
    """Return the totals of `legs`, and each leg as `serialize_trip` gives it."""
    trips: list[dict[str, Any]] = [
        serialize_trip(leg.route, leg.leave_at) | {"arrive_at": format_iso_time(leg.arrive_at)}
        for leg in legs
    ]
    return {
        "requested_at": format_iso_time(legs[0].leave_at),
        "arrive_at": format_iso_time(legs[-1].arrive_at),
        "prediction": round(sum(leg.seconds for leg in legs), 2),
        "distance_miles": round(sum(trip["distance_miles"] for trip in trips), 2),
        "legs": trips,
    }


def serialize_week(route: Route, week: Week) -> dict[str, Any]:
    """Return the route, its best and worst hours, and each day's hourly durations."""
    return {
        **_serialize_route(route, [day.date for day in week]),
        "distance_miles": route.predict_miles(week.best.leave_at),
        "best": _serialize_hour(week.best),
        "worst": _serialize_hour(week.worst),
        "week": [
            {"date": day.date.isoformat(), "occasion": day.occasion, "seconds": day.seconds}
            for day in week
        ],
    }


def _serialize_hour(hour: Hour) -> dict[str, Any]:
    return {"requested_at": format_iso_time(hour.leave_at), "prediction": hour.seconds}


def _serialize_route(route: Route, dates: list[dt.date]) -> dict[str, Any]:
    endpoints: dict[str, Any] = {}
    for prefix, location in (("pickup", route.pickup), ("dropoff", route.dropoff)):
        endpoints[f"{prefix}_zone"] = location.zone
        endpoints[f"{prefix}_name"] = route.scorer.zones.get_name(location.zone)
        if location.matched_address:
            endpoints[f"{prefix}_matched_address"] = location.matched_address
    bundle = route.scorer.bundle
    return {
        **endpoints,
        "fleet": route.fleet,
        "passenger_count": route.passengers,
        "training_trips": route.training_trips,
        "few_trips": route.has_few_trips,
        "road_access": route.has_road_access,
        "bundle": bundle.id,
        "last_trip_day": get_last_trip_day(bundle.manifest, route.fleet).isoformat(),
        "unknown_date": bool(describe_untrained_dates(bundle.manifest, dates)),
    }
