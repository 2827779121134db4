"""Builds a gazetteer from a synthetic street grid, and recovers its known positions."""

import polars as pl
import pytest

from taxi_eta import BadFile
from taxi_eta.geocoding.gazetteer import read_gazetteer, write_gazetteer
from taxi_eta.geocoding.matches import GeocodingError
from taxi_eta.geocoding.resolver import Resolver
from taxi_eta.geocoding.zone_names import ZoneNameIndex
from taxi_eta_train.gazetteer.build import build_gazetteer
from taxi_eta_train.gazetteer.curated import CuratedNames, expand_pattern, read_curated_names

LATITUDE, LONGITUDE = 40.75, -73.98
BLOCK_DEGREES = 0.002
CURATED = CuratedNames(
    places={"Elm Arena": ["150 Elm St", "{Elm|The} Dome"], "Oak Hotel": ["@Oak Inn"]},
    neighborhoods={},
    streets={"Elm St": ["Elmy St"]},
    nearby_towns=["Hoboken"],
)


def to_point(north_blocks, east_blocks):
    return LATITUDE + north_blocks * BLOCK_DEGREES, LONGITUDE + east_blocks * BLOCK_DEGREES


def make_segment(street, vertices, left=(None, None), right=(None, None), **overrides):
    latitudes, longitudes = zip(*(to_point(*vertex) for vertex in vertices), strict=True)
    return {
        "borough": "Manhattan",
        "street": street,
        **dict(zip(["l_low_hn", "l_high_hn", "r_low_hn", "r_high_hn"], left + right, strict=True)),
        **{"l_zip": "10016", "r_zip": "10016", "rw_type": 1, "status": "2"},
        **{"from_level": 13, "to_level": 13, "latitude": latitudes, "longitude": longitudes},
    } | overrides


@pytest.fixture(scope="module")
def source_directory(tmp_path_factory):
    segments = [
        *(make_segment("OAK AVE", [(i, 0), (i + 1, 0)]) for i in range(6)),
        make_segment("ELM ST", [(0, 0), (0, 1)], ("1", "99"), ("2", "98")),
        make_segment("ELM ST", [(0, 1), (0, 2)], ("0", "199"), ("100", "198")),
        make_segment("ELM ST", [(0, 2), (0, 3)], ("301", "399"), status="5"),
        make_segment("BEND RD", [(5, 0), (5, 1), (6, 1)], ("1", "99")),
        make_segment("HIGH RD", [(0, 1), (1, 1)], from_level=17, to_level=17),
        make_segment("31 AVE", [(9, 0), (9, 1)], ("59-001", "59-099"), borough="Queens"),
    ]
    point = dict(zip(("latitude", "longitude"), to_point(3, 3), strict=True))
    place = {"borough": "Manhattan", "source": "commonplace", **point}
    tables = {
        "centerlines": pl.DataFrame(segments).with_row_index("physicalid"),
        "street_aliases": pl.DataFrame(
            {"alias": ["POET WAY", "OAK AVENUE"], "physicalids": [[6], [0, 1, 2, 3, 4, 5, 6]]},
            schema_overrides={"physicalids": pl.List(pl.UInt32)},
        ),
        "special_addresses": pl.DataFrame([{**place, "street": "ELM PLAZA", "low": 2, "high": 2}]),
        "places": pl.DataFrame([{**place, "name": "OAK INN", "kind": "Hotel/Motel"}]),
        "zip_codes": pl.DataFrame([{**place, "zip": "10016", "lot_count": 50}]),
    }
    directory = tmp_path_factory.mktemp("streets")
    for name, table in tables.items():
        table.write_parquet(directory / f"{name}.parquet")
    return directory


@pytest.fixture(scope="module")
def resolve(source_directory, scorer):
    path = source_directory / "gazetteer.npz"
    with path.open("wb") as file:
        write_gazetteer(build_gazetteer(source_directory, CURATED, scorer.zones), file)
    resolver, zone_names = Resolver(read_gazetteer(path)), ZoneNameIndex(scorer.zones)
    return lambda text: resolver.resolve(text, zone_names)


@pytest.mark.parametrize(
    ("text", "north_blocks", "east_blocks"),
    [
        pytest.param("25 Elm St", 0.07, 0.25, id="left side"),
        pytest.param("74 Elm St", -0.07, 0.75, id="right side"),
        pytest.param("125 Elm St", 0.07, 1.25, id="placeholder low end"),
        pytest.param("25 Bend Rd", 5.07, 0.6, id="polyline"),
        pytest.param("59-49 31st Ave", 9.07, 0.5, id="hyphenated"),
        pytest.param("25 Poet Way", 0.07, 0.25, id="alias"),
        pytest.param("25 Elmy St", 0.07, 0.25, id="curated street name"),
        pytest.param("2 Elm Plaza", 3, 3, id="special address"),
        pytest.param("Elm & Oak", 0, 0, id="intersection"),
        pytest.param("Elm Dome", -0.07, 1.5, id="curated address"),
        pytest.param("Oak Hotel", 3, 3, id="curated record"),
        pytest.param("10016", 3, 3, id="ZIP code"),
    ],
)
def test_known_position_is_recovered(resolve, text, north_blocks, east_blocks):
    expected = to_point(north_blocks, east_blocks)
    assert resolve(text)[:2] == pytest.approx(expected, abs=0.03 * BLOCK_DEGREES)


@pytest.mark.parametrize(
    "text",
    [
        pytest.param("351 Elm St", id="unbuilt segment"),
        pytest.param("125 Poet Way", id="beyond a local alias"),
        pytest.param("25 Oak Ave", id="stray alias"),
        pytest.param("Elm St & High Rd", id="different levels"),
        pytest.param("Elm St & Poet Way", id="two names of one street"),
    ],
)
def test_nonexistent_location_raises(resolve, text):
    with pytest.raises(GeocodingError):
        resolve(text)


def test_unresolved_curated_target_fails_the_build(source_directory, scorer):
    curated = CURATED._replace(places={"Lost Hall": ["5 Missing St"]})
    with pytest.raises(BadFile, match="Lost Hall: '5 Missing St'"):
        build_gazetteer(source_directory, curated, scorer.zones)


def test_missing_source_file_is_named(tmp_path, scorer):
    with pytest.raises(BadFile, match=r"centerlines\.parquet"):
        build_gazetteer(tmp_path, CURATED, scorer.zones)


def test_expand_pattern_yields_every_combination():
    expected = ["JFK Airport T4", "JFK T4", "Kennedy Airport T4", "Kennedy T4"]
    assert list(expand_pattern("{JFK|Kennedy} {Airport|} T4")) == expected


def test_shipped_gazetteer_has_every_curated_label():
    curated = read_curated_names()
    assert {*curated.places, *curated.neighborhoods} - set(read_gazetteer().places.label) == set()
