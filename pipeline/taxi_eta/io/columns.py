"""Resolution of a table's column names to the fields that they hold."""

import functools
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from taxi_eta.domain.fleets import FLEETS, Fleet
from taxi_eta.system.errors import BadFile

MAX_COLUMNS = 2_000

Fields = dict[str, list[str]]  # field -> its column, or one column per stacked table
Aliases = Mapping[str, Sequence[str]]  # field -> the column names that hold it


class Endpoint(NamedTuple):
    """The names of the fields that can locate one end of a trip, or a stop."""

    zone: str
    latitude: str
    longitude: str
    geometry: str  # a point as WKT or GeoParquet
    address: str

    @classmethod
    def with_prefix(cls, prefix: str) -> "Endpoint":
        return cls._make(prefix + name for name in cls._fields)


PICKUP, DROPOFF = Endpoint.with_prefix("pickup_"), Endpoint.with_prefix("dropoff_")

_LICENSE_COLUMN = "hvfhs_license_num"
COLUMN_ALIASES: Aliases = {
    "pickup_zone": ("pickup_zone", "PULocationID", "pickup_location_id", "pickup_zone_id"),
    "dropoff_zone": ("dropoff_zone", "DOLocationID", "dropoff_location_id", "dropoff_zone_id"),
    "requested_at": (
        "requested_at",
        "tpep_pickup_datetime",
        "lpep_pickup_datetime",
        "pickup_datetime",
        "trip_pickup_datetime",
    ),
    "arrive_by": ("arrive_by",),
    **{
        f"{end}_{spellings[0]}": [f"{p}_{spelling}" for p in prefixes for spelling in spellings]
        for end, prefixes in (("pickup", ("pickup", "start")), ("dropoff", ("dropoff", "end")))
        for spellings in (
            ("latitude", "lat"),
            ("longitude", "lon", "lng", "long"),
            ("geometry",),
            ("address",),
        )
    },
    "passenger_count": ("passenger_count",),
    "fleet": ("fleet", "service_type", "cab_type", "taxi_type", _LICENSE_COLUMN),
    "row_idx": ("row_idx",),
    "duration_seconds": ("duration_seconds", "trip_duration"),
    "dropoff_at": (
        "dropoff_at",
        "tpep_dropoff_datetime",
        "lpep_dropoff_datetime",
        "dropoff_datetime",
        "trip_dropoff_datetime",
    ),
    "trip_distance": ("trip_distance", "trip_miles"),
    "pickup_date": (),  # see _BOOKING_ALIASES
}
REQUEST_FIELDS = ("pickup_zone", "dropoff_zone", "requested_at")
# A table or request with any of these fields is a booking, and may use relative times.
BOOKING_FIELDS = (PICKUP.address, DROPOFF.address, "arrive_by")

# Names that are too common to count in other tables. They apply only if the field has no column.
_BOOKING_ALIASES: Aliases = {
    "requested_at": ("pickup_time",),
    "pickup_date": ("pickup_date", "date", "trip_date", "service_date", "travel_date"),
}
_SINGLE_COLUMN_FIELDS = ("passenger_count", "duration_seconds", "trip_distance")  # by alias order
_TLC_PREFIXES: dict[str, Fleet] = {"tpep": "yellow", "lpep": "green"}
_HIGH_VOLUME_COLUMNS = (
    "originating_base_num",
    "on_scene_datetime",
    "base_passenger_fare",
    "driver_pay",
)
# What the error for a missing field suggests; by default, its second alias.
_ALTERNATIVE_COLUMNS = {"duration_seconds": ("tpep_dropoff_datetime",)}
_MAX_LISTED_COLUMNS = 12


@functools.lru_cache(maxsize=4096)
def normalize_name(name: str) -> str:
    """Return `name` in lower case, without spaces and punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


def _index_aliases(aliases: Aliases) -> dict[str, str]:
    return {normalize_name(name): field for field, names in aliases.items() for name in names}


_FIELD_BY_ALIAS = _index_aliases(COLUMN_ALIASES)


def find_field(name: str) -> str | None:
    """Return the field of a trip that a column named `name` holds, if any."""
    return _FIELD_BY_ALIAS.get(normalize_name(name))


def resolve_field_name(name: str, aliases: Aliases = COLUMN_ALIASES) -> str:
    """Return the field that `name` means in `--column NAME=...`, or raise BadFile."""
    for field, field_aliases in aliases.items():
        if find_matching_columns([name], [field, *field_aliases]):
            return field
    raise BadFile(f"no field is named {name!r}; the fields are {', '.join(aliases)}")


def find_matching_columns(header: Iterable[str], aliases: Iterable[str]) -> list[str]:
    """Return the names in `header` that equal one of `aliases` after normalization."""
    normalized_aliases = set(map(normalize_name, aliases))
    return [name for name in header if normalize_name(name) in normalized_aliases]


def get_tlc_fleet(column: str) -> Fleet | None:
    """Return the fleet that the TLC's prefix on `column` stands for, as in tpep_pickup_datetime."""
    return _TLC_PREFIXES.get(normalize_name(column)[:4])


def get_file_name_fleet(file_name: str) -> Fleet | None:
    """Return the fleet of a file that is named like the TLC's: fhvhv_tripdata_2023-01.parquet."""
    return next((fleet for fleet in FLEETS if file_name.startswith(f"{fleet}_tripdata")), None)


class Header:
    """A table's column names, and the field that each holds."""

    def __init__(
        self,
        names: Sequence[str],
        assigned: Mapping[str, str],
        aliases: Aliases = COLUMN_ALIASES,
        file_name: str = "",
    ) -> None:
        """`assigned` maps fields to columns, as `--column` does, and overrides `aliases`."""
        if len(names) > MAX_COLUMNS:
            raise BadFile(f"{len(names):,} columns; the limit is {MAX_COLUMNS:,}")
        self.names = names
        self._aliases = aliases
        self._file_name_fleet = get_file_name_fleet(file_name)
        field_by_alias = _FIELD_BY_ALIAS if aliases is COLUMN_ALIASES else _index_aliases(aliases)
        self._assigned: dict[str, str] = {}
        for alias, name in assigned.items():
            self._assigned[resolve_field_name(alias, aliases)] = self.find_column(name)
        self._unassigned = [name for name in names if name not in self._assigned.values()]
        self._columns: Fields = {}
        for name in self._unassigned:
            if field := field_by_alias.get(normalize_name(name)):
                self._columns.setdefault(field, []).append(name)
        self._columns |= {field: [name] for field, name in self._assigned.items()}

    def find_column(self, name: str) -> str:
        """Return the one column that is named `name`, exactly or else after normalization."""
        matches = [column for column in self.names if column == name]
        matches = matches or find_matching_columns(self.names, [name])
        if not matches:
            raise BadFile(f"no column named {name}; found {_format_names(self.names)}")
        if len(matches) > 1:
            raise BadFile(
                f"{name} is ambiguous: it could be any of the columns {_format_names(matches)}"
            )
        return matches[0]

    def resolve_trip_fields(self, *optional: str, finished: bool = False) -> Fields:
        """Return the columns of a request, of the `optional` fields and of a `finished` trip."""
        fields = self.resolve_endpoint(PICKUP) | self.resolve_endpoint(DROPOFF)
        if not finished:
            fields |= self.resolve_optional("arrive_by")
            if not fields.keys().isdisjoint(BOOKING_FIELDS):
                for field, aliases in _BOOKING_ALIASES.items():
                    matches = (find_matching_columns(self._unassigned, [a]) for a in aliases)
                    if first_match := next(filter(None, matches), None):
                        self._columns.setdefault(field, first_match)
                fields |= self.resolve_optional("requested_at", "pickup_date")
        if "arrive_by" not in fields:
            fields |= self._resolve_required("requested_at")
        fields |= self.resolve_optional("passenger_count", "fleet", *optional)
        if finished:
            fields |= self._resolve_duration()
        self.reject_unused_assignments(fields)
        return fields

    def resolve_endpoint(self, endpoint: Endpoint) -> Fields:
        """Return the columns of each form in which the table gives `endpoint`.

        If any of its fields is assigned, the forms that have no assigned field are ignored.
        """
        coordinates = (endpoint.latitude, endpoint.longitude)
        forms = [(endpoint.zone,), coordinates, (endpoint.geometry,), (endpoint.address,)]
        selected = [form for form in forms if any(field in self._assigned for field in form)]
        if not selected:
            selected = [form for form in forms if all(field in self._columns for field in form)]
            if selected and selected[0] in forms[:2]:  # a geometry beside a zone is its outline
                selected = [form for form in selected if form != (endpoint.geometry,)]
        if not selected:
            raise self._make_missing_endpoint_error(endpoint)
        return self._resolve_required(*(field for form in selected for field in form))

    def resolve_optional(self, *fields: str) -> Fields:
        """Return the columns of those `fields` that the table has."""
        return self._resolve_required(*(field for field in fields if field in self._columns))

    def reject_unused_assignments(self, fields: Fields) -> None:
        for field, name in self._assigned.items():
            if field not in fields:
                raise BadFile(f"--column {field}={name} would not be used; omit it")

    def infer_fleet(self, time_column: str) -> Fleet:
        """Return the fleet of the rows that name none and have their time in `time_column`."""
        if fleet := get_tlc_fleet(time_column):
            return fleet
        has_licenses = find_matching_columns(self.names, [_LICENSE_COLUMN])
        if not has_licenses and find_matching_columns(self.names, _HIGH_VOLUME_COLUMNS):
            return "fhvhv"
        # In stacked tables, another column's prefix describes other rows.
        is_stacked = len(self._columns.get("requested_at", ())) > 1
        prefix_fleets = set() if is_stacked else set(map(get_tlc_fleet, self.names))
        fleet = next((fleet for fleet in FLEETS if fleet in prefix_fleets), None)
        return fleet or self._file_name_fleet or "yellow"

    def _resolve_duration(self) -> Fields:
        """Prefer the dropoff time to a trip_time or trip_duration, which is often in minutes."""
        trip_time_columns = find_matching_columns(self.names, ["trip_time"])
        dropoff_columns = self._columns.get("dropoff_at", [])
        is_high_volume = self._file_name_fleet == "fhvhv" or find_matching_columns(
            self.names, [_LICENSE_COLUMN, *_HIGH_VOLUME_COLUMNS]
        )
        if "duration_seconds" in self._assigned:
            field = "duration_seconds"
        elif "dropoff_at" in self._assigned:
            field = "dropoff_at"
        elif find_matching_columns(self.names, ["duration_seconds"]):
            field = "duration_seconds"
        elif trip_time_columns and is_high_volume and len(dropoff_columns) < 2:
            return {"duration_seconds": trip_time_columns}
        else:
            field = "dropoff_at" if dropoff_columns else "duration_seconds"
        return self._resolve_required(field)

    def _resolve_required(self, *fields: str) -> Fields:
        return {field: self._select_columns(field) for field in fields}

    def _select_columns(self, field: str) -> list[str]:
        """Return the columns to read for `field`, in order of precedence."""
        if not (columns := self._columns.get(field)):
            names = [field, *_ALTERNATIVE_COLUMNS.get(field, self._aliases[field][1:2])]
            raise BadFile(
                f"no column named {' or '.join(names)}; found {_format_names(self.names)}; "
                + _format_assignment_hint(field)
            )
        if len(columns) == 1:
            return columns
        by_alias = [find_matching_columns(columns, [alias]) for alias in self._aliases[field]]
        if field in _SINGLE_COLUMN_FIELDS:
            columns = next(filter(None, by_alias))
            if len(columns) == 1 or field != "duration_seconds":
                return columns[:1]
        has_duplicates = len(set(columns)) < len(columns)
        if has_duplicates or field in ("duration_seconds", "row_idx", "pickup_date"):
            raise make_ambiguous_column_error(field, columns)
        if field == "fleet":
            return [column for matches in by_alias for column in matches]
        return sorted(columns, key=lambda column: get_tlc_fleet(column) is None)

    def _make_missing_endpoint_error(self, endpoint: Endpoint) -> BadFile:
        return BadFile(
            f"no column named {endpoint.zone}, {endpoint.address}, or {endpoint.latitude} and "
            f"{endpoint.longitude}; found {_format_names(self.names)}; specify it with "
            f"--column {endpoint.zone}=NAME, --column {endpoint.address}=NAME or likewise "
            "(columns= in Python)"
        )


def make_ambiguous_column_error(field: str, columns: Sequence[str]) -> BadFile:
    return BadFile(
        f"{field} is ambiguous: it could be any of the columns {_format_names(columns)}; "
        + _format_assignment_hint(field)
    )


def _format_assignment_hint(field: str) -> str:
    return f"specify it with --column {field}=NAME (columns= in Python)"


def _format_names(names: Sequence[str]) -> str:
    listed = ", ".join(repr(name[:40]) for name in names[:_MAX_LISTED_COLUMNS]) or "none"
    return listed + (", ..." if len(names) > _MAX_LISTED_COLUMNS else "")
