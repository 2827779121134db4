"""Validation of one request without Polars, whose fixed cost per call exceeds the model's."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from taxi_eta.domain.days import to_minute_number
from taxi_eta.domain.fleets import Fleet, parse_fleet
from taxi_eta.domain.points import NO_POINT, Point
from taxi_eta.domain.requests import MAX_PASSENGERS, RequestBatch, to_pair_index
from taxi_eta.domain.times import (
    EARLIEST_YEAR,
    LATEST_YEAR,
    AmbiguousDateError,
    Times,
    get_current_time,
    parse_relative_time,
    parse_time,
)
from taxi_eta.domain.zones import N_ZONES, Zones
from taxi_eta.io.columns import COLUMN_ALIASES, DROPOFF, PICKUP, Endpoint

Request = Mapping[str, object]

# Zones 264 (unknown) and 265 (outside the city) have no location, so a point or address wins.
FIRST_UNLOCATED_ZONE = 264

_NULL_WORDS = {"", "nan", "nat", "na", "n/a", "<na>", "null", "none", "\\n"}  # as exports write it


class Location(NamedTuple):
    """One resolved endpoint."""

    zone: int
    point: Point = NO_POINT
    matched_address: str | None = None


class ParsedRequest(NamedTuple):
    """One valid request."""

    inputs: RequestBatch
    pickup: Location
    dropoff: Location


def parse_request(
    request: Request, zones: Zones, fleet: Fleet | None = None, times: Times | None = None
) -> ParsedRequest:
    """Return the model's inputs for `request`, or raise a ValueError that names its bad field."""
    pickup = _parse_endpoint(request, PICKUP, zones)
    dropoff = _parse_endpoint(request, DROPOFF, zones)
    inputs = RequestBatch(
        to_pair_index(pickup.zone, dropoff.zone),
        _parse_request_time(request, times),
        _parse_request_fleet(request, fleet),
        parse_passengers(request.get("passenger_count", 1)),
        None if pickup.point is dropoff.point is NO_POINT else (*pickup.point, *dropoff.point),
    )
    return ParsedRequest(inputs, pickup, dropoff)


def parse_request_inputs(
    request: Request, zones: Zones, fleet: Fleet | None = None, times: Times | None = None
) -> RequestBatch:
    """Return only the model's inputs from `parse_request`."""
    return parse_request(request, zones, fleet, times).inputs


def parse_number(value: Any) -> float:
    """Return `value` as a finite float, or NaN. A comma is a decimal mark, never a separator."""
    try:
        number = float(value.replace(",", ".") if isinstance(value, str) else value)
    except (TypeError, ValueError, OverflowError):
        return math.nan
    return number if math.isfinite(number) and not isinstance(value, bool) else math.nan


def parse_passengers(value: object) -> int:
    """Return a count capped at MAX_PASSENGERS, or 1 if `value` is blank or not a count."""
    count = value if type(value) is int else parse_number(value)
    return int(min(count, MAX_PASSENGERS)) if count >= 0 and count % 1 == 0 else 1


def is_missing(value: object) -> bool:
    return value is None or str(value).strip().lower() in _NULL_WORDS


def geocode_location(address: object, zones: Zones) -> Location:
    """Return the location of `address`, or raise a GeocodingError, which is a ValueError."""
    from taxi_eta.geocoding.geocoder import geocode_text  # requests by zone never import it

    match = geocode_text(format_address(address), zones)
    if match.latitude is None or match.longitude is None:
        return Location(match.zone, NO_POINT, match.matched_address)
    return Location(match.zone, (match.latitude, match.longitude), match.matched_address)


def format_address(value: object) -> str:
    """Return `value` as text. A spreadsheet may have stored a ZIP code as the float 10001.0."""
    return f"{value:.0f}" if isinstance(value, float) and value.is_integer() else str(value)


def _parse_request_fleet(request: Request, fleet: Fleet | None) -> int:
    if fleet is not None:
        return parse_fleet(str(fleet))
    for key in COLUMN_ALIASES["fleet"]:
        if key in request and not is_missing(request[key]):
            try:
                return parse_fleet(str(request[key]))
            except ValueError as error:
                raise ValueError(f'{error}; pass fleet="yellow" to ignore {key}') from None
    return 0


def _parse_request_time(request: Request, times: Times | None) -> int:
    """Return `requested_at` in minutes since 1970, New York wall clock."""
    if times not in (None, "wall-clock", "utc"):
        raise ValueError(f"times {times!r} is not one of wall-clock, utc")
    if "arrive_by" in request and is_missing(request.get("requested_at")):
        raise ValueError(
            "requested_at is missing; for arrive_by, use latest_departure or predict_frame"
        )
    value = _get_required(request, "requested_at")
    try:
        python_value = value.astype("M8[us]").item() if type(value) is np.datetime64 else value
        time = parse_time(python_value, None, times)
    except AmbiguousDateError:
        raise ValueError(
            f"requested_at {value!r} could be day first or month first; write the year first"
        ) from None
    if time is None and (PICKUP.address in request or DROPOFF.address in request):
        time = parse_relative_time(str(value), get_current_time())
    if time is None:
        raise ValueError(
            f"requested_at {value!r:.60} is not a time like 2024-02-14T08:30:00, "
            f"in {EARLIEST_YEAR}-{LATEST_YEAR}"
        )
    return to_minute_number(time)


def _get_required(request: Request, field: str) -> object:
    if (value := request.get(field)) is None:
        raise ValueError(f"{field} is missing")
    return value


def _parse_endpoint(request: Request, endpoint: Endpoint, zones: Zones) -> Location:
    """Return the zone, else the point, else the address, as `parse_endpoints` does for columns."""
    value = request.get(endpoint.zone)
    zone = zones.parse(value)
    if zone and zone < FIRST_UNLOCATED_ZONE:
        return Location(zone)
    if zone or is_missing(value):
        try:
            if location := _parse_point_or_address(request, endpoint, zones):
                return location
        except ValueError:
            if not zone:
                raise
    if zone:
        return Location(zone)
    value = _get_required(request, endpoint.zone)
    message = f"{endpoint.zone} {value!r:.60} is not a zone id in 1-{N_ZONES} or a unique zone name"
    if isinstance(value, str) and value.strip() and (similar := zones.find_similar(value)):
        names = " or ".join(f'"{zones.get_name(zone)}" ({zone})' for zone in similar)
        message += f"; did you mean {names}?"
    raise ValueError(message)


def _parse_point_or_address(request: Request, endpoint: Endpoint, zones: Zones) -> Location | None:
    """Return None if `request` has no key for either."""
    latitude, longitude = request.get(endpoint.latitude), request.get(endpoint.longitude)
    point = parse_number(latitude), parse_number(longitude)
    if endpoint.address in request and all(map(math.isnan, point)):
        if is_missing(request[endpoint.address]):
            raise ValueError(f"{endpoint.address} is missing")
        try:
            return geocode_location(request[endpoint.address], zones)
        except ValueError as error:
            raise type(error)(f"{endpoint.address} {error}") from None
    if endpoint.latitude not in request and endpoint.longitude not in request:
        return None
    _get_required(request, endpoint.latitude)
    _get_required(request, endpoint.longitude)
    if zone := int(zones.locate(*point)):
        return Location(zone, point)
    raise ValueError(
        f"{endpoint.latitude} {latitude!r:.30} and {endpoint.longitude} {longitude!r:.30} are not "
        f"a point {zones.region}, such as 40.759 and -73.985"
    )
