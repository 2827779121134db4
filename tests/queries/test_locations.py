import pytest

from helpers import REQUEST
from taxi_eta import BadQuestion, Route, find_zones, geocode_address


@pytest.mark.parametrize(
    ("text", "zone"),
    [
        *(("JFK", 132), ("lga", 138), ("La Guardia", 138), ("EWR", 1), ("newark", 1), ("132", 132)),
        *(
            ("times square", 230),
            (" Times  Sq. ", 230),
            ("theater district", 230),
            ("tribeca", 231),
        ),
        *(("union square", 234), ("St. George", 206), ("ft greene", 97), ("prince\u2019s bay", 84)),
        *(("astoria", 7), ("murray hill", 170), ("murray hill, queens", 171), ("flatbush", 89)),
    ],
)
def test_unambiguous_name_resolves_to_its_zone(scorer, text, zone):
    assert Route(text, 1, scorer=scorer).pickup_zone == zone


def test_unique_official_names_resolve_to_their_zones(scorer):
    for zone in set(range(1, 266)) - {56, 57, 103, 104, 105, 264}:
        assert Route(scorer.zones.get_name(zone).upper(), 1, scorer=scorer).pickup_zone == zone


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("midtown", 'ambiguous: it matches "Midtown Center"'),
        ("Corona", r"\(56\) or .*\(57\)"),
        ("brooklyn", "and more"),
        ("52 Henry Street", "ambiguous.*Brooklyn"),
        *((text, "is not a known") for text in ("tribec", "Metr", "Unknown")),
        ("nyc", "is the whole city"),
        ("/", "is not an address"),
        *((text, "is not a zone") for text in ("", "266", 0, None)),
    ],
)
def test_ambiguous_partial_or_unknown_location_is_rejected(scorer, text, message):
    with pytest.raises(BadQuestion, match=message):
        Route(text, 1, scorer=scorer)


def test_request_zone_field_rejects_short_names(scorer):
    with pytest.raises(ValueError, match="pickup_zone"):
        scorer.predict(REQUEST | {"pickup_zone": "LGA"})


def test_find_zones_returns_all_matches_best_first(scorer):
    def search(query):
        return [row["zone"] for row in find_zones(query, scorer=scorer)]

    assert search("jamaica") == [130, 2, 28, 131, 215]
    assert search("airport") == [1, 132, 138]
    assert len(search("staten island")) == 20
    assert search(None) == list(range(1, 266))
    assert search("tribec") == [231]
    assert search("52 Henry Street, Brooklyn") == [33]
    assert search("zyzzyva") == []


def test_zones_command_lists_and_searches(invoke):
    assert len(invoke("zones").splitlines()) == 265
    assert invoke("zones", "times", "square") == "230  Manhattan      Times Sq/Theatre District\n"
    assert "Matched 52 Henry St" in invoke("zones", "52 Henry Street, Brooklyn")
    with pytest.raises(BadQuestion, match="'zyzzyva' is not a known"):
        invoke("zones", "zyzzyva")


@pytest.mark.parametrize(
    "text", ["2 MetroTech Center", "5th Ave & 42nd St", "Grand Central", "11201", "UES"]
)
def test_route_uses_the_geocoder_match(scorer, text):
    match, pickup = geocode_address(text, scorer=scorer), Route(text, 1, scorer=scorer).pickup
    assert (pickup.zone, pickup.point) == (match.zone, (match.latitude, match.longitude))
    assert match.matched_address in str(pickup)


def test_columbia_to_the_met_is_in_manhattan(scorer):
    route = Route("Columbia", "Met", scorer=scorer)
    for zone in (route.pickup_zone, route.dropoff_zone):
        assert scorer.zones.table[zone - 1]["borough"] == "Manhattan"


@pytest.mark.parametrize("point", [(40.645, -73.78), "40.645,-73.78", "(40.645, -73.78)"])
def test_point_resolves_to_zone_and_coordinates(scorer, point):
    route = Route(point, 1, scorer=scorer)
    assert (route.pickup_zone, route.pickup.point) == (132, (40.645, -73.78))


@pytest.mark.parametrize("point", [(-73.78, 40.645), "0,0", "40.645,73.78", ("a", None)])
def test_point_outside_region_is_rejected(scorer, point):
    with pytest.raises(BadQuestion, match="latitude first"):
        Route(point, 1, scorer=scorer)
