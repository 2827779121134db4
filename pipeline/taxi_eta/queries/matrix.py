"""Durations and distances between many locations at one time."""

import datetime as dt
from collections.abc import Iterable, Mapping
from typing import Any, Unpack

import numpy as np
import polars as pl

from taxi_eta.domain.fleets import Fleet
from taxi_eta.domain.points import NO_POINT
from taxi_eta.domain.requests import POINT_FIELDS, ParsedBatch
from taxi_eta.domain.zones import N_ZONES
from taxi_eta.queries.locations import Location, LocationLike, resolve_locations
from taxi_eta.queries.route import RouteOptions, parse_vehicle
from taxi_eta.queries.stops import StopsLike, read_stops
from taxi_eta.queries.times import TimeLike, format_iso_time, resolve_time
from taxi_eta.scoring.scorer import Scorer, get_default_scorer

_METERS_PER_MILE = 1609.344
_MATCH_COLUMNS = ("pickup_matched_address", "dropoff_matched_address")
_LOCATION_SCHEMA = {
    "zone": pl.Int32,
    "name": pl.String,
    "latitude": pl.Float64,
    "longitude": pl.Float64,
    "matched_address": pl.String,
}


def travel_matrix(
    at: TimeLike | None = None,
    pickups: Iterable[LocationLike] | None = None,
    dropoffs: Iterable[LocationLike] | None = None,
    *,
    intervals: bool = False,
    distance: bool = False,
    **options: Unpack[RouteOptions],
) -> pl.DataFrame:
    """Return a row per pickup and dropoff, in the order given, for trips that start at `at`.

    `at` defaults to now, and `pickups` and `dropoffs` to every zone. A borough expands to its
    zones. `intervals` adds p10 and p90, and `distance` adds distance_miles.
    """
    zones = (options.get("scorer") or get_default_scorer()).zones
    origins, destinations = (
        resolve_locations(range(1, N_ZONES + 1) if values is None else values, zones)
        for values in (pickups, dropoffs)
    )
    return score_pairs(origins, destinations, resolve_time(at), intervals, distance, **options)


def stops_matrix(
    stops: StopsLike,
    at: TimeLike | None = None,
    *,
    intervals: bool = False,
    distance: bool = False,
    columns: Mapping[str, str] | None = None,
    **options: Unpack[RouteOptions],
) -> pl.DataFrame:
    """Return `travel_matrix` from each stop to each, with the stops' indices and a zero diagonal.

    `stops` is a file's path, a frame or a list of locations. `columns` maps a field to the column
    that holds it, as `--column` does.
    """
    zones = (options.get("scorer") or get_default_scorer()).zones
    locations = read_stops(stops, zones, columns or {})
    matrix = score_pairs(locations, locations, resolve_time(at), intervals, distance, **options)
    pickup_index, dropoff_index = np.divmod(np.arange(len(matrix), dtype=np.int32), len(locations))
    is_off_diagonal = pl.Series(pickup_index != dropoff_index)
    return matrix.with_columns(
        pl.col("^(prediction|p10|p90|distance_miles)$") * is_off_diagonal,
        pickup_stop=pickup_index,
        dropoff_stop=dropoff_index,
    )


def planner_table(matrix: pl.DataFrame) -> dict[str, Any]:
    """Return a `stops_matrix` in the shape of OSRM's table service, in whole seconds and meters."""
    stops = [_serialize_stop(row) for row in matrix.filter(dropoff_stop=0).iter_rows(named=True)]
    values = matrix.select(pl.col("^(p10|p90)$"), durations="prediction")
    if "distance_miles" in matrix.columns:
        values = values.with_columns(distances=matrix["distance_miles"] * _METERS_PER_MILE)
    tables = {
        column.name: column.round().cast(int).reshape((len(stops), -1)).to_list()
        for column in values
    }
    time = matrix["requested_at"][0]
    return {"code": "Ok", "requested_at": time, "sources": stops, "destinations": stops, **tables}


def score_pairs(
    pickups: list[Location],
    dropoffs: list[Location],
    time: dt.datetime,
    intervals: bool,
    distance: bool,
    fleet: Fleet = "yellow",
    passengers: int = 1,
    scorer: Scorer | None = None,
) -> pl.DataFrame:
    """Return the rows of `travel_matrix` for resolved locations, ordered by pickup."""
    scorer, vehicle = scorer or get_default_scorer(), parse_vehicle(fleet, passengers)
    pairs = _tabulate_locations("pickup", pickups).join(
        _tabulate_locations("dropoff", dropoffs), how="cross", maintain_order="left_right"
    )
    has_points = any(location.point for location in pickups + dropoffs)
    has_matches = any(location.matched_address for location in pickups + dropoffs)
    rows = ParsedBatch(
        pairs["pickup_zone"].to_numpy(),
        pairs["dropoff_zone"].to_numpy(),
        np.full(len(pairs), np.datetime64(time.replace(tzinfo=None), "ms")),
        vehicle.fleet_index,
        vehicle.passengers,
        pairs.select(POINT_FIELDS).to_numpy().T if has_points else None,
    )
    columns = scorer.get_output_columns(intervals, training_trips=True, distance=distance)
    return pairs.select(
        "pickup_zone",
        "dropoff_zone",
        pl.lit(format_iso_time(time)).alias("requested_at"),
        *scorer.score_rows(rows, columns),
        "pickup_name",
        "dropoff_name",
        *(POINT_FIELDS if has_points else ()),
        *(_MATCH_COLUMNS if has_matches else ()),
    )


def _tabulate_locations(prefix: str, locations: list[Location]) -> pl.DataFrame:
    rows = [
        (location.zone, location.name, *(location.point or NO_POINT), location.matched_address)
        for location in locations
    ]
    frame = pl.DataFrame(rows, _LOCATION_SCHEMA, orient="row")
    return frame.fill_nan(None).rename(lambda name: f"{prefix}_{name}")


def _serialize_stop(row: dict[str, Any]) -> dict[str, Any]:
    """Return the pickup of a matrix row as one of OSRM's waypoints."""
    latitude, longitude = row.get("pickup_latitude"), row.get("pickup_longitude")
    stop = {
        "name": row["pickup_name"],
        "zone": row["pickup_zone"],
        "location": None if latitude is None else [longitude, latitude],
    }
    if matched_address := row.get("pickup_matched_address"):
        stop["matched_address"] = matched_address
    return stop
