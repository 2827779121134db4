import json
import re
from pathlib import Path

import numpy as np
import pytest
import shapely

from taxi_eta import BadFile, BadQuestion, Route, Scorer, travel_map

TIME = "2024-02-14 08:30"
ISLAND_ZONES = [103, 104, 105]


def test_geojson_has_valid_shape_and_prediction_per_zone(invoke, scorer):
    invoke("map", "40.645,", "-73.78", "--at", TIME, "--out=map.geojson", "--passengers=5")
    features = json.loads(Path("map.geojson").read_bytes())["features"]
    assert [feature["properties"]["zone"] for feature in features] == list(range(1, 264))
    for feature in features:
        zone, shape = feature["properties"], shapely.geometry.shape(feature["geometry"])
        assert shape.is_valid
        assert all(part.exterior.is_ccw for part in shape.geoms)
        inside = shapely.maximum_inscribed_circle(shape).coords[0]
        assert scorer.zones.locate(*inside[::-1]) == zone["zone"]
        if zone["zone"] in ISLAND_ZONES:
            continue
        route = Route((40.645, -73.78), zone["zone"], passengers=5, scorer=scorer)
        assert zone["prediction"] == pytest.approx(scorer.predict(route.request(TIME)), abs=0.1)
        assert zone["minutes"] == pytest.approx(zone["prediction"] / 60, abs=0.051)


def test_outlines_are_within_20_meters_of_tlc_shapes(scorer, real_trips):
    from taxi_eta_train.data.zone_grid import read_shapes, to_degrees

    exact = read_shapes(real_trips / "tlc/misc/taxi_zones.zip")
    meters_per_degree = np.array([84_500, 111_050])
    for feature in travel_map("JFK", TIME, scorer=scorer).geojson()["features"][::5]:
        drawn = shapely.transform(
            shapely.geometry.shape(feature["geometry"]), meters_per_degree.__mul__
        )
        feet = shapely.get_coordinates(exact[feature["properties"]["zone"]])
        corners = shapely.points(np.fliplr(to_degrees(feet)) * meters_per_degree)
        assert np.percentile(shapely.distance(drawn.boundary, corners), 99) < 20


def test_zone_colors_match_legend(scorer):
    page = travel_map("union square", TIME, scorer=scorer).html()
    bands = dict(re.findall(r'<li class="(shade-\d)">(?:&lt;|(\d+))', page))
    starts = [int(start or 0) for start in bands.values()]
    zones = re.findall(r'class="zone (shade-\d)"[^>]*><title>[^<]*: (\d+) min', page)
    assert len(zones) == 263 - len(ISLAND_ZONES)
    assert len({shade for shade, _ in zones}) >= 5
    for shade, minutes in zones:
        assert int(bands[shade] or 0) == max(start for start in starts if start <= int(minutes))


def test_zone_names_are_escaped(scorer):
    zones = scorer.bundle.read("zones.json").replace(b"JFK Airport", b"<b>JFK</b>")
    renamed = Scorer(scorer.bundle.with_updates({}, {"zones.json": zones}))
    page = travel_map(132, TIME, scorer=renamed).html()
    assert "&lt;b&gt;JFK" in page
    assert "<b>" not in page


@pytest.mark.parametrize("name", ["map.html", "map.geojson"])
def test_map_replaces_only_an_earlier_map(invoke, name):
    for location in ("JFK", "union square"):
        invoke("map", *location.split(), "--out", name)
    assert re.search('(from |"pickup": ")Union Sq', Path(name).read_text(encoding="utf-8"))
    Path(name).write_text('{"type": "FeatureCollection", "features": []}')
    with pytest.raises(BadFile, match="--force"):
        invoke("map", "JFK", "--out", name)
    assert "neither .html nor" in invoke("map", "JFK", "--out=map.png", status=2)


def test_map_does_not_replace_geojson_with_added_properties(invoke):
    collection = travel_map("JFK", TIME).geojson()
    collection["features"][-1]["properties"]["customers"] = 12
    Path("map.geojson").write_text(content := json.dumps(collection))
    with pytest.raises(BadFile, match=r"edited.*--force"):
        invoke("map", "JFK", "--out=map.geojson")
    assert Path("map.geojson").read_text() == content


@pytest.mark.parametrize("direction", ["from", "to"])
def test_several_locations_show_the_nearest(invoke, scorer, direction):
    locations = "JFK", "Bellevue Hospital"
    output = invoke("map", *locations, "--direction", direction, "--at", TIME, "--out=m.geojson")
    assert f"minutes {direction} JFK Airport (132); Bellevue Hospital" in output
    features = json.loads(Path("m.geojson").read_bytes())["features"]
    names = set()
    for zone in (feature["properties"] for feature in features[::10]):
        candidates = []
        for location in locations:
            endpoints = (location, zone["zone"])[:: 1 if direction == "from" else -1]
            route = Route(*endpoints, scorer=scorer)
            name = (route.pickup if direction == "from" else route.dropoff).name
            candidates.append((scorer.predict(route.request(TIME)), name))
        seconds, name = min(candidates)
        assert (zone["prediction"], zone["nearest"]) == (pytest.approx(seconds, abs=0.1), name)
        names.add(name)
    assert len(names) == 2


def test_color_scale_depends_only_on_max_minutes(invoke, make_scorer):
    scorer = make_scorer(hours={3: 0.25, 17: 2.25})

    def get_scale(time, *options):
        invoke("map", "JFK", "--out=map.html", "--at", time, *options, scorer=scorer)
        page = Path("map.html").read_text(encoding="utf-8")
        bounds = re.findall(r'<li class="shade-\d">(\d+)', page)
        return list(map(int, bounds)), set(re.findall(r'class="zone shade-(\d)', page))

    assert get_scale("2024-02-14 03:00") == ([10, 20, 30, 40, 50, 60], {"0"})
    assert get_scale("2024-02-14 17:00") == ([10, 20, 30, 40, 50, 60], {"4"})
    assert get_scale("2024-02-14 17:00", "--max-minutes=30") == ([5, 10, 15, 20, 25, 30], {"6"})


def test_zones_without_road_access_get_no_time(scorer):
    result = travel_map("JFK", TIME, scorer=scorer)
    for key in ("minutes", "prediction", "p10", "p90"):
        assert [zone["zone"] for zone in result.zones if zone[key] is None] == ISLAND_ZONES
    assert result.html().count("Liberty Island no road access</title>") == len(ISLAND_ZONES)


@pytest.mark.parametrize(
    ("location", "options", "message"),
    [
        (103, {}, "no road access"),
        ([], {}, "empty list"),
        ("JFK", {"direction": "both"}, "direction 'both'"),
        ("JFK", {"max_minutes": 0}, "max_minutes 0"),
        ("JFK", {"max_minutes": 3600}, "from 6 to 180"),
    ],
)
def test_invalid_map_query_is_rejected(scorer, location, options, message):
    with pytest.raises(BadQuestion, match=message):
        travel_map(location, TIME, scorer=scorer, **options)


def test_list_is_a_point_only_if_it_holds_floats(scorer):
    assert len(travel_map([132, 138], TIME, scorer=scorer).locations) == 2
    (location,) = travel_map([40.645, -73.78], TIME, scorer=scorer).locations
    assert location.point == (40.645, -73.78)
