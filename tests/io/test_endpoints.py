"""Zones, points and addresses locate an endpoint by one rule, in frames and single requests."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from taxi_eta import BadFile, geocode_address
from taxi_eta.io.bad_rows import describe_errors
from taxi_eta.io.columns import Endpoint, Header
from taxi_eta.io.endpoints import parse_endpoints

BASE_REQUEST = {"pickup_zone": 230, "requested_at": "2024-03-12 14:00"}
JFK = {"dropoff_latitude": 40.645, "dropoff_longitude": -73.78}
HOBOKEN = {"dropoff_latitude": 40.737, "dropoff_longitude": -74.029}
NULL_ISLAND = {"dropoff_latitude": 0.0, "dropoff_longitude": 0.0}
NO_POINT = {"dropoff_latitude": None, "dropoff_longitude": None}
ADDRESS = "350 Fifth Avenue, New York, NY 10118"


def predict_in_all_interfaces(scorer, dropoff):
    request = BASE_REQUEST | dropoff
    expected = scorer.predict(request)
    for frame in (pl.DataFrame([request]), pd.DataFrame([request], dtype=object)):
        prediction = scorer.predict_frame(frame)["prediction"].item()
        assert prediction == pytest.approx(expected, abs=0.011)
    return expected


@pytest.mark.parametrize("zone", [264, 265])
@pytest.mark.parametrize("location", [JFK, HOBOKEN, {"dropoff_address": ADDRESS}])
def test_point_or_address_overrides_zone_without_location(scorer, zone, location):
    expected = scorer.predict(BASE_REQUEST | location)
    assert predict_in_all_interfaces(scorer, location | {"dropoff_zone": zone}) == expected


@pytest.mark.parametrize("zone", [132, 264, 265])
@pytest.mark.parametrize("location", [NULL_ISLAND, NO_POINT, {"dropoff_address": "nowhere"}])
def test_zone_is_used_beside_invalid_point_or_address(scorer, zone, location):
    expected = scorer.predict(BASE_REQUEST | {"dropoff_zone": zone})
    assert predict_in_all_interfaces(scorer, location | {"dropoff_zone": zone}) == expected


def test_address_is_used_only_without_zone_and_point(scorer):
    match = geocode_address(ADDRESS)
    point = {"dropoff_latitude": match.latitude, "dropoff_longitude": match.longitude}
    blank = {"dropoff_zone": None, **NO_POINT, "dropoff_address": ADDRESS}
    for overrides in ({"dropoff_zone": 132}, JFK, {}):
        expected = scorer.predict(BASE_REQUEST | (overrides or point))
        assert predict_in_all_interfaces(scorer, blank | overrides) == expected
        matched_address = None if overrides else match.matched_address
        request = BASE_REQUEST | blank | overrides
        assert scorer.estimate(request).dropoff_matched_address == matched_address
        results = scorer.predict_frame(pl.DataFrame([request]))
        assert results.row(0)[1:] == (matched_address, None)
        assert results.columns[1:] == ["dropoff_matched_address", "error"]


@pytest.mark.parametrize(
    ("dropoff", "message"),
    [
        ({"dropoff_address": "nowhere"}, "dropoff_address 'nowhere' is not a known"),
        ({"dropoff_address": "NA"}, "dropoff_address is missing"),
        ({"dropoff_address": ADDRESS, "dropoff_zone": 999}, "dropoff_zone '?999'? is not a zone"),
        ({"dropoff_address": ADDRESS, **NULL_ISLAND}, "dropoff.(point|latitude) .* not a"),
    ],
)
def test_invalid_value_does_not_fall_back_to_address(scorer, dropoff, message):
    request = BASE_REQUEST | dropoff
    with pytest.raises(ValueError, match=message):
        scorer.predict(request)
    results = scorer.predict_frame(pl.DataFrame([request]))
    assert results["prediction"].item() is None
    assert results["error"].str.contains(message).item()


@pytest.mark.parametrize("zip_code", [10001, 10001.0])
def test_numeric_zip_code_is_an_address(scorer, zip_code):
    expected = scorer.predict(BASE_REQUEST | {"dropoff_address": "10001"})
    assert predict_in_all_interfaces(scorer, {"dropoff_address": zip_code}) == expected


@pytest.mark.parametrize("prefixes", [("pickup", "dropoff"), ("start", "end")])
@pytest.mark.parametrize("suffixes", [("lat", "lng"), ("lat", "lon"), ("Latitude", "Long")])
def test_coordinate_aliases_are_read(scorer, prefixes, suffixes):
    names = [f"{prefix}_{suffix}" for prefix in prefixes for suffix in suffixes]
    frame = pl.DataFrame([[*HOBOKEN.values(), *JFK.values()]], names, orient="row")
    request = dict(zip(("pickup_latitude", "pickup_longitude"), HOBOKEN.values(), strict=True))
    request |= JFK | {"requested_at": BASE_REQUEST["requested_at"]}
    results = scorer.predict_frame(frame.with_columns(requested_at=pl.lit(request["requested_at"])))
    assert results.item() == pytest.approx(scorer.predict(request), abs=0.011)


def test_geometry_is_read_only_without_zone_column(scorer):
    geometry = {"dropoff_geometry": "POINT (-73.78 40.645)"}
    results = scorer.predict_frame(pl.DataFrame([BASE_REQUEST | geometry]))
    assert results.item() == pytest.approx(scorer.predict(BASE_REQUEST | JFK), abs=0.011)
    with_blank_zone = BASE_REQUEST | geometry | {"dropoff_zone": None}
    assert scorer.predict_frame(pl.DataFrame([with_blank_zone])).item() is None


def test_conflicting_address_columns_are_rejected(scorer):
    request = BASE_REQUEST | {"dropoff_address": ADDRESS, "end_address": "Grand Central"}
    with pytest.raises(BadFile, match="dropoff_address is ambiguous"):
        scorer.predict_frame(pl.DataFrame([request]))


def test_single_endpoint_is_parsed_with_its_own_aliases(scorer):
    stop = Endpoint.with_prefix("")
    aliases = {"zone": (), "latitude": ("y",), "longitude": ("x",), "address": ()}
    columns = {"zone": [1, 2], "X": [-73.78, None], "Y": [40.645, None]}
    fields = Header(list(columns), {}, aliases).resolve_endpoint(stop)
    stops = parse_endpoints(stop, fields, columns, scorer.zones)
    assert stops.zone.tolist() == [132, 0]
    np.testing.assert_equal(stops.point, [[40.645, np.nan], [-73.78, np.nan]])
    assert describe_errors(stops.checks).to_list() == [None, "point is missing"]
