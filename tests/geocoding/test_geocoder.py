"""Geocoding against the shipped gazetteer. Expected coordinates are model-labelled."""

import math
import sys
from dataclasses import asdict

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import REQUEST, ROOT, run_successfully
from taxi_eta import BadQuestion
from taxi_eta.bundle.locations import find_bundle
from taxi_eta.geocoding.gazetteer import GAZETTEER_PATH, read_gazetteer
from taxi_eta.geocoding.geocoder import geocode_batch, geocode_text
from taxi_eta.geocoding.normalization import make_place_words, make_street_key, tokenize_name
from taxi_eta.queries.addresses import geocode_address, load_zones

ZONES_WITH_SHARED_NAMES = {56, 57, 103, 104, 105}


@pytest.fixture(scope="module")
def zones():
    return load_zones(find_bundle())


def compute_error_meters(result, latitude, longitude):
    return math.hypot((result.latitude - latitude) * 111e3, (result.longitude - longitude) * 84.5e3)


@pytest.mark.parametrize(
    ("text", "match_type", "latitude", "longitude"),
    [
        ("350 Fifth Avenue, Suite 4100, New York, NY 10118", "address", 40.7484, -73.9857),
        ("59-17 Woodside Ave", "address", 40.7455, -73.9045),
        ("122-124 Rivington St.", "address", 40.7197, -73.9866),
        ("2 MetroTech Center", "address", 40.6934, -73.9857),
        ("2300 Southern Blvd, Bronx", "address", 40.8505, -73.8823),
        ("355 Bard Ave, Staten Island", "address", 40.6357, -74.1067),
        ("5th Ave & 42nd St", "intersection", 40.7535, -73.9809),
        ("Broadway at W 96", "intersection", 40.7945, -73.9718),
        ("W 44th St between 8th and 9th Ave", "intersection", 40.7590, -73.9904),
        ("Grand Central", "place", 40.7527, -73.9772),
        ("Columbia", "place", 40.8075, -73.9635),
        ("the Met", "place", 40.7790, -73.9625),
        ("JFK T4", "place", 40.6440, -73.7823),
        ("Terminal B, LaGuardia Airport", "place", 40.7740, -73.8725),
        ("the Algonquin", "place", 40.7559, -73.9823),
        ("Wollman Rink", "place", 40.7677, -73.9745),
        ("Bedford Ave subway station", "place", 40.7173, -73.9569),
        ("Koreatown", "neighborhood", 40.7477, -73.9869),
        ("(40.645, -73.78)", "point", 40.645, -73.78),
    ],
)
def test_each_form_resolves_within_150_meters(zones, text, match_type, latitude, longitude):
    result = geocode_address(text)
    assert result.match_type == match_type
    assert compute_error_meters(result, latitude, longitude) < 150
    assert result.zone == zones.locate(result.latitude, result.longitude)


@pytest.mark.parametrize(
    ("expected", "spellings"),
    [
        (
            "123 W 85th St, Manhattan, NY 10024",
            [
                "123 west eighty-fifth street",
                "123W 85 St.",
                "123 W85th St Apt 4B New York NY 10024-1234",
                "Apt 4B, 123 W. 85th St",
                "123A W 85TH ST 2ND FLOOR",
                "123 W 85th St\nNew York, NY",
                "Dr. Lee's office, 123 W 85th St, NYC",
                "123\u00a0W 85th St, Manhattan, NY 11211",
            ],
        ),
        (
            "59-17 Woodside Ave, Queens, NY 11377",
            [
                "5917 Woodside Ave",
                "59 17 Woodside Avenue Woodside NY",
                "59\u201317 Woodside Av",
                "59-17,19,21 Woodside Ave, Queens",
                "59-17 59-19 Woodside Ave",
                "59-17 Woodsde Ave",
                "59-17 Woodside Blvd 11377",
            ],
        ),
        ("1345 Ave of the Americas, Manhattan, NY 10105", ["1345 6th Ave", "1345 Sixth Avenue"]),
        (
            "100 Mac Dougal St, Manhattan, NY 10012",
            ["100 MacDougal St, MN", "100 Macdogal St 10012"],
        ),
        ("35-12 Ditmars Blvd, Queens, NY 11105", ["35-12 Ditmas Blvd, Queens"]),
        (
            "Lexington Ave & E 59th St, Manhattan",
            ["Lex and 59th", "corner of Lexingtn Ave / 59 St"],
        ),
        ("Bellevue Hospital, Manhattan", ["bellevue", "Belleview Hospital", "Bellevue ER, NYC"]),
        ("746 E 53rd St, Brooklyn, NY 11203", ["746 53rd St, Brooklyn, NY 11203"]),
        ("Brooklyn, NY 11201", ["11201", "11201-1234", "11201.0", "Brooklyn NY 11201"]),
    ],
)
def test_spellings_of_one_location_give_one_match(expected, spellings):
    matched = {text: geocode_address(text).matched_address for text in spellings}
    assert matched == dict.fromkeys(spellings, expected)


@pytest.mark.parametrize(
    ("text", "keywords", "expected_borough"),
    [
        ("52 Henry Street, Brooklyn", {}, "Brooklyn"),
        ("52 Henry Street, Brooklyn, New York", {}, "Brooklyn"),
        ("52 Henry Street, Brooklyn Heights", {}, "Brooklyn"),
        ("52 Henry Street, New York, NY", {}, "Manhattan"),
        ("52 Henry Street, NY, NY", {}, "Manhattan"),
        ("52 Henry Street, New York, NY 11201", {}, "Brooklyn"),
        ("52 Henry Street", {"borough": "BK"}, "Brooklyn"),
        ("52 Henry Street", {"zip_code": 10002}, "Manhattan"),
        ("59-17 Woodside Ave, New York, NY", {}, "Queens"),
        ("90 W 225th St, Bronx, NY 10463", {}, "Manhattan"),  # Marble Hill
        ("5th Ave & 42nd St, Brooklyn", {}, "Brooklyn"),
        ("3000 Atlantic Ave East New York", {}, "Brooklyn"),
        ("Brooklyn, 52 Henry Street", {}, "Brooklyn"),
        ("200 Central Park West New York NY", {}, "Manhattan"),
        ("390 Hylan Blvd Staten Island", {}, "Staten Island"),
        ("52 Henry St North Store Brooklyn", {}, "Brooklyn"),
        ("Empire State Building, 350 5th Ave", {}, "Manhattan"),
    ],
)
def test_locality_selects_the_borough(text, keywords, expected_borough):
    assert f", {expected_borough}" in geocode_address(text, **keywords).matched_address


@pytest.mark.parametrize(
    ("text", "candidates"),
    [
        ("52 Henry Street", ["Manhattan", "Brooklyn"]),
        ("350 Fifth Ave, NYC", ["Manhattan", "Brooklyn"]),
        ("150 42nd St, Manhattan", ["E 42nd St", "W 42nd St"]),
        ("5th Avenue and 43rd Street", ["Manhattan", "Brooklyn"]),
        ("100 Lexingtn Ave", ["Manhattan", "Brooklyn"]),
        ("3rd Ave and 149th St", ["Bronx", "Queens"]),
        ("5981 Broadway, New York", ["Manhattan", "Bronx"]),
        ("NY Presbyterian", ["Columbia", "Weill Cornell"]),
        ("midtown", ['"Midtown Center" (161)', '"Midtown East" (162)']),
        ("Corona", ["(56)", "(57)"]),
    ],
)
def test_ambiguous_text_raises_with_its_candidates(text, candidates):
    with pytest.raises(BadQuestion, match="is ambiguous") as error:
        geocode_address(text)
    assert [name for name in candidates if name not in str(error.value)] == []


@pytest.mark.parametrize(
    "text",
    [
        "100 Washington St, Hoboken, NJ",
        "100 Main St Yonkers",
        "Yonkers, 100 Main St",
        "100 Main St, White Plains, New York",
        "100 Broadway, Newburgh, NY",
        "100 Broadway 11563",
        "1 Main Street, Miami, FL 33101",
        "Broadway & Main St, Paterson",
        "Penn Station Newark",
        "Newark, NJ",
        "07030",
    ],
)
def test_location_outside_the_city_raises(text):
    with pytest.raises(BadQuestion, match="outside New York City"):
        geocode_address(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("99999 Broadway, Manhattan", "house number that is not on that street"),
        ("122 Rivington St, Queens", "not in that borough .* did you mean"),
        ("Park Ave & Madison Ave, Manhattan", "do not intersect"),
        ("Jerome Ave & Cross Bronx Expy", "do not intersect at street level"),
        ("7th Ave S", "is a whole street"),
        ("PO Box 12, Brooklyn NY 11201", "post office box"),
        ("New York, NY", "is the whole city"),
        ("Tims Sq", 'did you mean "Times Sq/'),
        ("0,0", "latitude first"),
        ("-73.78,40.645", "latitude first"),
        ("  ", "is missing"),
        (None, "must be a string"),
        ("1 Main St " * 100, "limit of 300 characters"),
    ],
)
def test_error_message_names_the_cause(text, message):
    with pytest.raises(BadQuestion, match=message):
        geocode_address(text)


@pytest.mark.parametrize(
    "text",
    [
        *(
            "tribec",
            "Colum",
            "Willia",
            "NA",
            "N/A",
            "unknown",
            "TBD",
            "Home",
            "Hospital",
            "Station",
        ),
        *(
            "University",
            "Downtown",
            "Starbucks",
            "Whole Foods",
            "Hilton",
            "Days Inn",
            "Four Points",
        ),
        *(
            "St Mary's Church",
            "Empire State Building, Brooklyn",
            "JFK Terminal 9",
            "132",
            "12/25",
            "Pier 40 West St",
        ),
    ],
)
def test_partial_or_generic_text_matches_nothing(text):
    with pytest.raises(BadQuestion):
        geocode_address(text)


@pytest.mark.parametrize(
    ("text", "zone"),
    [
        *(("JFK", 132), ("lga", 138), ("La Guardia", 138), ("EWR", 1), ("newark", 1), ("WTC", 261)),
        *(("times square", 230), (" Times  Sq. ", 230), ("theater district", 230)),
        *(("union square", 234), ("St. George", 206), ("ft greene", 97), ("prince\u2019s bay", 84)),
        *(("astoria", 7), ("murray hill", 170), ("murray hill, queens", 171), ("navy yard", 34)),
    ],
)
def test_zone_name_gives_the_zone_without_coordinates(zones, text, zone):
    result = geocode_text(text, zones)
    assert (result.zone, result.match_type, result.latitude) == (zone, "zone", None)


def test_every_unique_official_name_gives_its_zone(zones):
    expected = sorted(set(range(1, 266)) - ZONES_WITH_SHARED_NAMES - {264})
    assert [geocode_text(zones.get_name(zone).upper(), zones).zone for zone in expected] == expected


def test_geocode_address_gives_a_zone_its_center():
    assert compute_error_meters(geocode_address("Times Square"), 40.7580, -73.9855) < 150


def test_sides_of_a_boundary_street_are_in_different_zones(zones):
    names = [zones.get_name(geocode_address(f"{n} Bowery, Manhattan").zone) for n in (250, 251)]
    assert names == ["Little Italy/NoLiTa", "Lower East Side"]


def test_missing_house_number_is_matched_as_nearby_address():
    result = geocode_address("1 Tennis Pl, Queens")
    assert result.match_type == "nearby_address"
    assert result.matched_address.startswith("2 Tennis")


def test_batch_equals_single_calls_in_input_order(zones):
    texts = ["JFK", "52 Henry St", None, "0,0", "MoMA", "52 Henry St", "52 Henry St", "JFK", "1 A"]
    boroughs = [None, "Brooklyn", None, None, "", None, "Unspecified", None, None]
    zip_codes = [None, None, None, None, None, None, 10002.0, None, None]
    results = geocode_batch(pl.Series(texts), zones, pl.Series(boroughs), pl.Series(zip_codes))
    expected = []
    for text, borough, zip_code in zip(texts, boroughs, zip_codes, strict=True):
        try:
            row = asdict(geocode_text(text or "", zones, borough, zip_code)) | {"error": None}
        except BadQuestion as error:
            row = dict.fromkeys(results.columns) | {"error": str(error)}
        expected.append(row)
    assert results.to_dicts() == expected
    assert results["error"].is_null().to_list() == [1, 1, 0, 0, 1, 0, 1, 1, 0]


def test_empty_batch_has_the_same_schema(zones):
    expected = geocode_batch(pl.Series(["JFK"]), zones).schema
    assert geocode_batch(pl.Series([], dtype=pl.String), zones).schema == expected


FRAGMENTS = "1 59-17 0 One & / , # ( - . W St Ave at between Broadway JFK NY NJ 10001 \u00bd \u0663"


@given(st.one_of(st.text(max_size=30), st.lists(st.sampled_from(FRAGMENTS.split())).map(" ".join)))
def test_arbitrary_text_returns_a_result_or_raises_a_query_error(text):
    try:
        assert 1 <= geocode_address(text).zone <= 265
    except BadQuestion as error:
        assert str(error)


def test_well_known_places_meet_the_accuracy_target(zones):
    places = pl.read_csv(ROOT / "benchmarks" / "well_known_places.csv")
    results = geocode_batch(places["address"], zones, zone_centers=True)
    north = (results["latitude"] - places["latitude"]) * 111e3
    east = (results["longitude"] - places["longitude"]) * 84.5e3
    is_correct = (north**2 + east**2).sqrt() <= places["tolerance_meters"]
    assert places.filter(~is_correct)["address"].to_list() == []  # null if nothing matched
    assert is_correct.sum() >= 0.9 * len(places)


def test_gazetteer_keys_match_the_current_normalization():
    gazetteer = read_gazetteer()
    street_keys = {make_street_key(tokenize_name(n)) for n in gazetteer.vocabulary.street_label}
    assert len(street_keys - set(gazetteer.street_keys.key)) < 0.05 * len(street_keys)  # ramps
    words = set(gazetteer.vocabulary.street_word)
    assert {word for word in words if tokenize_name(word) != (word,)} == set()
    place_words = {" ".join(make_place_words(tokenize_name(n))) for n in gazetteer.places.label}
    assert len(place_words - set(gazetteer.places.words)) < 0.01 * len(place_words)


def test_gazetteer_is_under_six_megabytes():
    assert GAZETTEER_PATH.stat().st_size < 6e6


def test_request_by_zone_imports_no_geocoding_module():
    script = (
        f"import sys, taxi_eta, taxi_eta.commands.cli; taxi_eta.predict({REQUEST});"
        "print([name for name in sys.modules if 'geocoding' in name or 'rapidfuzz' in name])"
    )
    assert run_successfully([sys.executable, "-c", script]).stdout.strip() == "[]"
