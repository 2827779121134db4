"""Vectorized parsing of one endpoint of a trip, or a stop: a zone, a point or an address."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from taxi_eta.domain.zones import N_ZONES, Zones
from taxi_eta.io.bad_rows import FieldCheck
from taxi_eta.io.columns import Endpoint, Fields, make_ambiguous_column_error
from taxi_eta.io.fields import (
    Column,
    coalesce_arrays,
    find_missing,
    read_decimals,
    read_zones,
    to_list,
)
from taxi_eta.io.request import FIRST_UNLOCATED_ZONE, format_address, geocode_location, is_missing
from taxi_eta.system.cpu import is_polars_fork_unsafe


class ParsedEndpoints(NamedTuple):
    zone: np.ndarray  # [row]; 0 if invalid
    point: np.ndarray | None  # [latitude and longitude, row]; NaN for a zone; None if all are zones
    matched_address: pl.Series | None  # null unless the row used its address; None if no column
    checks: list[FieldCheck]  # an invalid row fails exactly one


class _GeocodedAddresses(NamedTuple):
    zone: np.ndarray  # [row]; 0 if unmatched
    point: np.ndarray  # [latitude and longitude, row]
    matched_address: list[str | None]
    error: list[str | None]


def parse_endpoints(
    endpoint: Endpoint, fields: Fields, columns: Mapping[str, Column], zones: Zones
) -> ParsedEndpoints:
    """Locate `endpoint` in each row by the first that it has of a zone, a point and an address.

    An invalid value makes the row invalid. Zones 264 and 265 have no location, so they count only
    if the row has no valid point or address. `fields` comes from `Header.resolve_endpoint`, and
    `columns` maps column names to values.
    """

    def get_columns(*names: str) -> list[Column]:
        return [columns[column] for name in names for column in fields.get(name, [])]

    zone_columns = get_columns(endpoint.zone)
    point_columns = get_columns(endpoint.latitude, endpoint.longitude, endpoint.geometry)
    address_columns = get_columns(endpoint.address)
    row_count = len(get_columns(*endpoint)[0])
    zone_problem = f"not a zone in 1-{N_ZONES}"
    zone = np.zeros(row_count, np.int32)
    if zone_columns:
        parsed = [read_zones(column, zones) for column in zone_columns]
        zone = coalesce_arrays(endpoint.zone, fields[endpoint.zone], parsed)
    if not point_columns and not address_columns:
        check = FieldCheck(endpoint.zone, zone_problem, zone_columns, zone == 0)
        return ParsedEndpoints(zone, None, None, [check])

    is_zone_missing = zone == 0
    for column in zone_columns if is_zone_missing.any() else ():
        is_zone_missing &= find_missing(column)
    is_unlocated = is_zone_missing | (zone >= FIRST_UNLOCATED_ZONE)
    point = np.full((2, row_count), np.nan)
    uses_point = uses_address = np.zeros(row_count, bool)
    if point_columns and is_unlocated.any():
        for axis, degrees in enumerate(_read_points(endpoint, fields, columns)):
            np.copyto(point[axis], degrees, where=is_unlocated)
        uses_point = ~np.isnan(point).all(axis=0)
        point_zone = zones.locate(*point)
        if not point_zone.all():
            point[:, point_zone == 0] = np.nan
        zone = np.where(point_zone > 0, point_zone, zone)

    matched_addresses, errors = np.full((2, row_count if address_columns else 0), None)
    if address_columns:
        uses_address = is_unlocated & ~uses_point
        if len(rows := np.flatnonzero(uses_address)):
            addresses = _coalesce_addresses(endpoint, fields, address_columns, rows)
            geocoded = _geocode_addresses(addresses, zones)
            zone = zone.copy()  # it may be a read-only view of a column
            zone[rows] = np.where(geocoded.zone > 0, geocoded.zone, zone[rows])
            point[:, rows] = geocoded.point
            matched_addresses[rows], errors[rows] = geocoded.matched_address, geocoded.error

    checks, is_invalid = [], zone == 0
    if not zone_columns:
        uses_point = ~uses_address  # a row with nothing is reported as a missing point or address
    if point_columns:
        name = endpoint.zone.replace("zone", "point").replace("_", " ")
        problem = f"not a latitude and longitude {zones.region}"
        checks.append(FieldCheck(name, problem, point_columns, is_invalid & uses_point))
    if address_columns:
        failed = is_invalid & uses_address
        problem = "unknown, ambiguous or outside the city"
        checks.append(FieldCheck(endpoint.address, problem, address_columns, failed, errors))
    if zone_columns:
        failed = is_invalid & ~uses_point & ~uses_address
        checks.append(FieldCheck(endpoint.zone, zone_problem, zone_columns, failed))
    matched_address = None
    if address_columns:
        name = endpoint.address.replace("address", "matched_address")
        matched_address = pl.Series(name, matched_addresses.tolist(), pl.String)
    return ParsedEndpoints(zone, point, matched_address, checks)


def _read_points(
    endpoint: Endpoint, fields: Fields, columns: Mapping[str, Column]
) -> list[np.ndarray]:
    """Return the latitudes and the longitudes in degrees, with NaN for a missing value."""
    coordinate_fields = endpoint.latitude, endpoint.longitude
    if endpoint.latitude in fields:
        axes = [[read_decimals(columns[n]) for n in fields[field]] for field in coordinate_fields]
    else:
        from taxi_eta.io.geometry import decode_points

        coordinate_fields = endpoint.geometry, endpoint.geometry
        geometries = (columns[name] for name in fields[endpoint.geometry])
        series = (pl.Series(c, dtype=pl.Object) if isinstance(c, list) else c for c in geometries)
        axes = list(map(list, zip(*map(decode_points, series), strict=True)))
    return [
        coalesce_arrays(field, fields[field], arrays)
        for field, arrays in zip(coordinate_fields, axes, strict=True)
    ]


def _coalesce_addresses(
    endpoint: Endpoint, fields: Fields, columns: Sequence[Column], rows: np.ndarray
) -> list[str]:
    """Return the address at each index in `rows`, or "". Two columns must agree."""
    addresses = [""] * len(rows)
    for values in map(to_list, columns):
        for index, row in enumerate(rows.tolist()):
            if not is_missing(values[row]):
                address = format_address(values[row])
                if addresses[index] not in ("", address):
                    raise make_ambiguous_column_error(endpoint.address, fields[endpoint.address])
                addresses[index] = address
    return addresses


def _geocode_addresses(addresses: list[str], zones: Zones) -> _GeocodedAddresses:
    from taxi_eta.geocoding.geocoder import geocode_batch  # requests by zone never import it

    if not is_polars_fork_unsafe():
        matches = geocode_batch(pl.Series(addresses, dtype=pl.String), zones)
        return _GeocodedAddresses(
            matches["zone"].fill_null(0).to_numpy(),
            matches.select("latitude", "longitude").to_numpy().T,
            matches["matched_address"].to_list(),
            matches["error"].to_list(),
        )
    count = len(addresses)
    result = _GeocodedAddresses(
        np.zeros(count, np.int32), np.full((2, count), np.nan), [None] * count, [None] * count
    )
    for row, address in enumerate(addresses):
        try:
            location = geocode_location(address, zones)
            result.zone[row], result.point[:, row], result.matched_address[row] = location
        except ValueError as error:
            result.error[row] = str(error)
    return result
