"""Builds the tables of places, localities and ZIP codes."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from taxi_eta.geocoding import gazetteer as tables
from taxi_eta.geocoding.gazetteer import BOROUGHS, OUTSIDE_CITY, PlaceKind
from taxi_eta.geocoding.matches import METERS_PER_DEGREE_LATITUDE, METERS_PER_DEGREE_LONGITUDE
from taxi_eta.geocoding.normalization import make_place_words, tokenize_name
from taxi_eta_train.gazetteer.labels import format_name
from taxi_eta_train.gazetteer.streets import transpose_rows

_HOTEL_KIND = "Hotel/Motel"
_INSTITUTION_KIND = re.compile(
    r"hospital|museum|theater|post secondary|\d.year|cuny|suny|graduate", re.IGNORECASE
)
# Buoys are no destinations, and a bridge or waterway is no single point.
_EXCLUDED_KINDS = ("Water Navigation", "Bridge", "Tunnel", "River", "PORT OR MARINE TERMINAL")
# One record of a chain store, such as "Costco Wholesale", says nothing about its other branches.
_CHAIN_KINDS = ("Business", "Restaurant")
_STATION_SUFFIXES = {
    "Subway station": ("Station", "Subway", "Subway Station"),
    "Rail station": ("Station", "Train Station", "LIRR", "LIRR Station", "Metro North Station"),
}
# "Flushing-Main St" means the station even without that word, but "Canal St" means a street.
_DISTINCTIVE_STATION_NAME = re.compile(r"-| (Junction|Plaza|Sq)$")
_HYPHENATED_NEIGHBORHOODS = re.compile(r"(Bedford|Co|Green)-(?=Stuyvesant|op|Wood)")
_ZIP_RADIUS_QUANTILE = 0.98
_ZIP_MARGIN_METERS = 600
_MIN_ZIP_LOTS = 10  # fewer lots are usually a recording error, unless the centerlines agree


class Place(NamedTuple):
    """One name of a place."""

    name: str
    label: str
    kind: PlaceKind
    borough: int
    latitude: float
    longitude: float


def list_recorded_places(records: pl.DataFrame) -> list[Place]:
    """Return the places in the city's `records` that can be destinations."""
    records = records.filter(
        pl.col("borough").is_not_null(), ~pl.col("kind").is_in(_EXCLUDED_KINDS)
    )
    # The point of a CommonPlace record is nearer to the entrance than other sources' points.
    records = records.sort(pl.col("source") != "commonplace", "name", "latitude", "longitude")
    places = []
    for row in records.filter(pl.col("kind") != "Neighborhood").iter_rows(named=True):
        name, label, kind = row["name"], format_name(row["name"]), PlaceKind.OTHER
        names = [name]
        if suffixes := _STATION_SUFFIXES.get(row["kind"]):
            label = f"{label} {row['kind'].lower()}"
            kind = PlaceKind.STATION
            stems = dict.fromkeys([name, *name.split("-")])
            names = [f"{stem} {suffix}" for stem in stems for suffix in suffixes]
            if _DISTINCTIVE_STATION_NAME.search(name):
                names.append(name)
        elif row["kind"] == _HOTEL_KIND:
            kind = PlaceKind.HOTEL
        elif row["kind"] in _CHAIN_KINDS and len(name.split()) < 3:
            continue
        elif _INSTITUTION_KIND.search(row["kind"]):
            kind = PlaceKind.INSTITUTION
        location = BOROUGHS.index(row["borough"]), row["latitude"], row["longitude"]
        places += [Place(name, label, kind, *location) for name in names]
    return places


def list_neighborhoods(records: pl.DataFrame, *, include_shared_areas: bool) -> list[Place]:
    """Return the neighborhoods in `records`, each at the mean center of its areas.

    Args:
        records: The city's places.
        include_shared_areas: Whether to split an area such as "Chinatown-Two Bridges". Its center
            can be a mile from either part, which is enough to choose between two addresses only.
    """
    centers = defaultdict(list)
    for row in records.filter(pl.col("kind") == "Neighborhood").iter_rows(named=True):
        name = _HYPHENATED_NEIGHBORHOODS.sub(r"\1 ", re.sub(r" \(\w+\)", "", row["name"]))
        if include_shared_areas or "-" not in name:
            for part in name.split("-"):
                centers[part, BOROUGHS.index(row["borough"])].append(
                    (row["latitude"], row["longitude"])
                )
    return [
        Place(name, name, PlaceKind.NEIGHBORHOOD, borough, *np.mean(points, axis=0))
        for (name, borough), points in sorted(centers.items())
    ]


def build_place_table(places: Iterable[Place]) -> tables.Places:
    """Return the table of `places`. A curated name hides every record that has the same name."""
    rows_by_words: dict[str, list[Place]] = defaultdict(list)
    for place in places:
        rows_by_words[" ".join(make_place_words(tokenize_name(place.name)))].append(place)
    rows = []
    for words, namesakes in sorted(rows_by_words.items()):
        distinct = {place[1:]: None for place in sorted(namesakes, key=lambda place: place.kind)}
        rows += [(words, *fields) for fields in distinct if words]
    return transpose_rows(tables.Places, rows)


def build_locality_table(
    neighborhoods: Sequence[Place], records: pl.DataFrame, nearby_towns: Iterable[str]
) -> tables.Localities:
    """Return the `neighborhoods`, the `nearby_towns` and the towns that have a rail station."""
    rows = {(" ".join(tokenize_name(place.name)), *place[3:]) for place in neighborhoods}
    stations = records.filter(pl.col("kind") == "Rail station", pl.col("borough").is_null())
    towns = {" ".join(tokenize_name(name)) for name in (*stations["name"], *nearby_towns)}
    towns -= {tokens for tokens, *_ in rows}
    rows |= {(tokens, OUTSIDE_CITY, 0.0, 0.0) for tokens in towns}
    return transpose_rows(tables.Localities, sorted(rows))


def build_zip_code_table(zip_codes: pl.DataFrame, centerlines: pl.DataFrame) -> tables.ZipCodes:
    """Return each ZIP code's center and radius, from its lots and the segments that carry it."""
    midpoints = centerlines.select(
        pl.concat_list("l_zip", "r_zip").alias("zip"),
        pl.col("latitude", "longitude").list.mean().name.prefix("segment_"),
    ).explode("zip")
    north = (pl.col("segment_latitude") - pl.col("latitude")) * METERS_PER_DEGREE_LATITUDE
    east = (pl.col("segment_longitude") - pl.col("longitude")) * METERS_PER_DEGREE_LONGITUDE
    radius = (north**2 + east**2).sqrt().quantile(_ZIP_RADIUS_QUANTILE)
    areas = (
        zip_codes.join(midpoints, on="zip", how="left")
        .group_by("zip", "borough", "latitude", "longitude", "lot_count")
        .agg(radius=radius)
        .sort("zip")
    )
    rows = (
        (
            int(zip_code),
            BOROUGHS.index(borough),
            latitude,
            longitude,
            (radius or 0) + _ZIP_MARGIN_METERS,
        )
        for zip_code, borough, latitude, longitude, lot_count, radius in areas.iter_rows()
        if _is_plausible_zip_code(int(zip_code), borough, lot_count, radius)
    )
    return transpose_rows(tables.ZipCodes, rows)


def _is_plausible_zip_code(
    zip_code: int, borough: str, lot_count: int, radius: float | None
) -> bool:
    is_office_building = borough == "Manhattan" and 10100 < zip_code < 10300
    return lot_count >= _MIN_ZIP_LOTS or radius is not None or is_office_building
