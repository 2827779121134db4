"""Reads stops from a file, a frame or Python values, by the rules for the endpoints of trips."""

import bisect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from taxi_eta.domain.zones import Zones
from taxi_eta.io.bad_rows import describe_errors
from taxi_eta.io.columns import (
    Aliases,
    Endpoint,
    Fields,
    Header,
    find_matching_columns,
    normalize_name,
)
from taxi_eta.io.endpoints import parse_endpoints
from taxi_eta.io.fields import find_missing
from taxi_eta.io.geometry import GEOMETRY_COLUMN_ALIASES
from taxi_eta.io.request import format_address, is_missing
from taxi_eta.io.sources import list_files
from taxi_eta.io.tables import annotate_file_errors, open_tables
from taxi_eta.queries.locations import (
    MAX_LOCATIONS,
    Location,
    LocationLike,
    collect_locations,
    make_location,
    resolve_location,
)
from taxi_eta.system.errors import BadFile, BadQuestion

StopsLike = str | Path | pl.DataFrame | Iterable[LocationLike]

_STOP = Endpoint.with_prefix("")
_EXACT_FIELDS = (_STOP.latitude, _STOP.longitude, _STOP.geometry, _STOP.address)
_ALIASES: Aliases = {
    "latitude": ("latitude", "lat", "stop_lat"),
    "longitude": ("longitude", "lon", "lng", "long", "stop_lon"),
    "geometry": GEOMETRY_COLUMN_ALIASES,
    "address": ("address", "stop_address", "street_address"),
    "borough": ("borough", "city", "town"),
    "zip": ("zip", "zip_code", "postal_code", "postcode"),
    "zone": ("LocationID", "zone_id", "zone"),
    "name": ("name", "stop_name"),
}
# In a table with only these columns, numbers are TLC zone ids: a list of zones, or the TLC's own
# lookup. In any other, such as location_id and name, they may be the file's own ids.
_ZONE_LIST_LAYOUTS = (
    ("zone", "zone_id", *_ALIASES["name"]),
    ("LocationID", "Borough", "Zone", "service_zone"),
)
_MAX_LISTED_ERRORS = 5


class _Schema(NamedTuple):
    """How to read the rows of one table."""

    fields: Fields
    is_zone_column_confirmed: bool  # if not, only the name of a TLC zone is accepted in it

    @property
    def column_names(self) -> list[str]:
        return list(dict.fromkeys(name for names in self.fields.values() for name in names))


def read_stops(stops: StopsLike, zones: Zones, assigned: Mapping[str, str]) -> list[Location]:
    """Return the stops in order. `assigned` maps fields to columns, as `--column` does.

    Raises:
        BadFile: A file or a frame's header cannot be used, or a file has an invalid row.
        BadQuestion: A frame or list has an invalid row, no rows or too many.
    """
    if not isinstance(stops, str | Path):
        return _collect_stops(_iter_value_stops(stops, zones, assigned))
    with annotate_file_errors(Path(stops)):
        try:
            return _collect_stops(_iter_file_stops(Path(stops), zones, assigned))
        except BadQuestion as error:
            raise BadFile(str(error)) from error


def _collect_stops(results: Iterable[Location | str]) -> list[Location]:
    """Return the locations, or raise BadQuestion with the first error messages among `results`."""
    rows = collect_locations(results)
    errors = [f"row {index + 1}: {row}" for index, row in enumerate(rows) if isinstance(row, str)]
    if errors:
        hidden_count = len(errors) - _MAX_LISTED_ERRORS
        suffix = f"; and {hidden_count:,} more" if hidden_count > 0 else ""
        raise BadQuestion("; ".join(errors[:_MAX_LISTED_ERRORS]) + suffix)
    if not rows:
        raise BadQuestion("there are no stops")
    return [row for row in rows if isinstance(row, Location)]


def _iter_file_stops(
    path: Path, zones: Zones, assigned: Mapping[str, str]
) -> Iterator[Location | str]:
    known_names = [*assigned.values(), *(name for names in _ALIASES.values() for name in names)]
    for file in list_files([path]):
        for source in open_tables(file, names=known_names, exact_text=True):
            schema = _resolve_schema(source.table.header, assigned)
            for frame, _ in source.table.iter_batches(schema.column_names, MAX_LOCATIONS + 1):
                yield from _parse_stops(frame, schema, zones)


def _iter_value_stops(
    stops: Any, zones: Zones, assigned: Mapping[str, str]
) -> Iterable[Location | str]:
    if not hasattr(stops, "columns"):
        if assigned:
            raise BadQuestion("columns applies to a file or a frame, but stops is a list")
        return (_try_resolve_location(value, zones) for value in stops)
    schema = _resolve_schema(list(map(str, stops.columns)), assigned)
    frame = stops.head(MAX_LOCATIONS + 1)
    if not isinstance(frame, pl.DataFrame):  # pandas
        frame = frame.rename(columns=str)
        columns = {n: list(map(_convert_pandas_value, frame[n])) for n in schema.column_names}
        frame = pl.DataFrame(columns, strict=False)
    return _parse_stops(frame, schema, zones)


def _convert_pandas_value(value: object) -> object:
    """Keep WKB and GeoArrow points, and convert the rest to text: a Shapely point to WKT."""
    if isinstance(value, bytes | dict):
        return value
    return None if is_missing(value) else format_address(value)


def _resolve_schema(names: Sequence[str], assigned: Mapping[str, str]) -> _Schema:
    aliases = {**_ALIASES, **_find_fallback_coordinate_aliases(names)}
    header = Header(names, assigned, aliases)
    zone_assignments = find_matching_columns(assigned, _ALIASES["zone"])
    other_assignments = {key: name for key, name in assigned.items() if key not in zone_assignments}

    # As for trips, an assigned zone hides the forms that are not assigned. A zone that is merely
    # present must hide nothing, so the other forms are resolved without it.
    exact_aliases = [alias for field in _EXACT_FIELDS for alias in aliases[field]]
    candidates = assigned if zone_assignments else [*assigned, *names]
    fields: Fields = {}
    if find_matching_columns(candidates, exact_aliases) or not header.resolve_optional("zone"):
        fields = Header(names, other_assignments, {**aliases, "zone": ()}).resolve_endpoint(_STOP)
    if "address" in fields:
        fields |= header.resolve_optional("borough", "zip")
    fields |= header.resolve_optional("zone", "name")
    header.reject_unused_assignments(fields)
    for field in fields.keys() & {"zone", "name"}:  # read only the first alias that is present
        by_alias = (find_matching_columns(fields[field], [alias]) for alias in _ALIASES[field])
        fields[field] = next(filter(None, by_alias), fields[field])[:1]
    is_zone_list = any(
        len(find_matching_columns(names, layout)) == len(names) for layout in _ZONE_LIST_LAYOUTS
    )
    return _Schema(fields, is_zone_column_confirmed=bool(zone_assignments) or is_zone_list)


def _find_fallback_coordinate_aliases(names: Sequence[str]) -> Aliases:
    """Return columns such as "GTFS Latitude", or else X and Y, if no column has a standard name."""
    fields = _STOP.latitude, _STOP.longitude
    if find_matching_columns(names, [alias for field in fields for alias in _ALIASES[field]]):
        return {}
    suffixed = {f: [name for name in names if normalize_name(name).endswith(f)] for f in fields}
    if all(suffixed.values()):
        return {field: (field, *columns) for field, columns in suffixed.items()}
    # Beside a geometry or an address, X and Y are often in a projected system.
    if find_matching_columns(names, [*_ALIASES["geometry"], *_ALIASES["address"]]):
        return {}
    return {field: (*_ALIASES[field], axis) for field, axis in zip(fields, "yx", strict=True)}


def _parse_stops(frame: pl.DataFrame, schema: _Schema, zones: Zones) -> list[Location | str]:
    """Return each row's location or error message: by its point, else address, else zone."""
    fields = schema.fields
    results: list[Location | str] = ["zone is missing"] * len(frame)
    is_blank = np.ones(len(frame), bool)
    if exact_fields := {field: fields[field] for field in _EXACT_FIELDS if field in fields}:
        columns = {name: frame[name] for names in exact_fields.values() for name in names}
        is_blank = np.logical_and.reduce([find_missing(c.to_list()) for c in columns.values()])
        for name in fields.get("address", []):
            columns[name] = _append_localities(frame, name, fields)
        results = _parse_exact_locations(exact_fields, columns, zones)

    for row, text in enumerate(_read_texts(frame, fields.get("zone", []))):
        if text and is_blank[row]:
            results[row] = _parse_zone(text, schema, zones)
    names = _read_texts(frame, fields.get("name", []))
    return [
        result._replace(name=name) if name and isinstance(result, Location) else result
        for result, name in zip(results, names, strict=True)
    ]


def _parse_exact_locations(
    fields: Fields, columns: Mapping[str, pl.Series], zones: Zones
) -> list[Location | str]:
    """Return each row's location by its point or address, or its error message."""
    try:
        parsed = parse_endpoints(_STOP, fields, columns, zones)
    except BadFile as error:  # two columns of one field disagree
        raise BadFile(f"row {_find_rejected_row(fields, columns, zones) + 1}: {error}") from error
    results: list[Location | str] = []
    for row, message in enumerate(describe_errors(parsed.checks)):
        if message:
            results.append(message)
            continue
        point = None
        if parsed.point is not None and not np.isnan(parsed.point[0, row]):
            point = parsed.point.item(0, row), parsed.point.item(1, row)
        matched_address = None if parsed.matched_address is None else parsed.matched_address[row]
        results.append(make_location(zones, parsed.zone.item(row), point, matched_address))
    return results


def _find_rejected_row(fields: Fields, columns: Mapping[str, pl.Series], zones: Zones) -> int:
    """Return the index of the first row for which `parse_endpoints` raises BadFile."""

    def is_rejected(row: int) -> bool:
        try:
            parse_endpoints(_STOP, fields, {n: c[: row + 1] for n, c in columns.items()}, zones)
        except BadFile:
            return True
        return False

    return bisect.bisect_left(range(MAX_LOCATIONS), True, key=is_rejected)


def _parse_zone(text: str, schema: _Schema, zones: Zones) -> Location | str:
    """Return the location in a zone column, or an error message."""
    result = _try_resolve_location(text, zones)
    if isinstance(result, str):
        return result
    is_zone_name = result.point is None and any(map(str.isalpha, text))
    if not (schema.is_zone_column_confirmed or is_zone_name):
        (column,) = schema.fields["zone"]
        return (
            f"no point or address, and {column} {text!r} may be the file's own id; "
            f"if that column locates the stops by TLC zone, give --column zone={column}"
        )
    if result.point is None and not zones.parse(text):  # the stop's name would hide the match
        return result._replace(matched_address=result.name)
    return result


def _try_resolve_location(value: LocationLike, zones: Zones) -> Location | str:
    try:
        return resolve_location(value, zones)
    except BadQuestion as error:
        return str(error)


def _append_localities(frame: pl.DataFrame, address_column: str, fields: Fields) -> pl.Series:
    """Return the addresses, each followed by its row's borough and ZIP code."""
    addresses = _read_texts(frame, [address_column])
    locality_columns = [*fields.get("borough", []), *fields.get("zip", [])]
    localities = (_read_texts(frame, [name]) for name in locality_columns)
    texts = [
        ", ".join(filter(None, parts)) if parts[0] else None
        for parts in zip(addresses, *localities, strict=True)
    ]
    return pl.Series(address_column, texts, pl.String)


def _read_texts(frame: pl.DataFrame, names: Sequence[str]) -> list[str]:
    """Return the first of the columns `names` as text, with "" for a missing value or column."""
    values = frame[names[0]].to_list() if names else [None] * len(frame)
    return ["" if is_missing(value) else format_address(value).strip() for value in values]
