import itertools
import json
import struct
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

from taxi_eta import BadFile, BadQuestion, Route, geocode_address, planner_table, stops_matrix

TIME = "2024-02-14 08:30"
LOCATIONS = [(40.7527, -73.9772), "JFK", (40.6712, -73.9636), 132]
STOPS = """name,latitude,longitude,zone
=depot,40.7527,-73.9772,3
,,,JFK
007,40.6712,-73.9636,
x,,,JFK Airport
"""


@pytest.fixture
def run_matrix(invoke):
    def run_with_stops(output, *options, stops=STOPS, status=0):
        Path("stops.csv").write_text(stops, encoding="utf-8")
        return invoke("matrix", output, "--stops=stops.csv", "--at", TIME, *options, status=status)

    return run_with_stops


def test_planner_table_has_whole_seconds_in_stop_order(run_matrix, scorer):
    run_matrix("table.json", "--intervals", "--fleet=green")
    table = json.loads(Path("table.json").read_bytes())
    for a, b in itertools.product(range(4), repeat=2):
        estimate = scorer.estimate(Route(LOCATIONS[a], LOCATIONS[b], fleet="green").request(TIME))
        for key, seconds in {"durations": estimate.prediction, "p90": estimate.p90}.items():
            assert type(table[key][a][b]) is int
            assert table[key][a][b] == pytest.approx(seconds * (a != b), abs=0.52)
    assert table["sources"] == table["destinations"]
    assert [stop["name"] for stop in table["sources"]] == ["=depot", "JFK Airport", "007", "x"]
    assert [stop["location"] for stop in table["sources"][:2]] == [[-73.9772, 40.7527], None]


def test_csv_has_row_per_pair_and_escapes_formulas(run_matrix):
    run_matrix("table.csv")
    table = pl.read_csv("table.csv")
    pairs = table.select("pickup_stop", "dropoff_stop").rows()
    assert pairs == list(itertools.product(range(4), repeat=2))
    assert (table["prediction"] == 0).to_list() == [a == b for a, b in pairs]
    assert table["dropoff_name"][:3].to_list() == ["'=depot", "JFK Airport", "007"]


def test_files_frames_and_lists_give_same_matrix(scorer, tmp_path):
    (path := tmp_path / "stops.csv").write_text(STOPS)
    (saved := tmp_path / "saved.csv").write_text(
        "\ufeffMonday\r\n\r\nLng;LAT;Zone ID\r\n-73,9772;40,7527;\r\n;;JFK\r\n"
        "-73,9636;40,6712;\r\n;;JFK\r\n;;\r\n",
        encoding="utf-8",
    )
    expected = stops_matrix(LOCATIONS, TIME, scorer=scorer)["prediction"]
    for stops in (path, str(saved), pl.read_csv(path), pd.read_csv(path)):
        assert stops_matrix(stops, TIME, scorer=scorer)["prediction"].equals(expected)
    points = np.array(LOCATIONS[::2])
    assert stops_matrix(points, TIME, scorer=scorer)["prediction"][1] == expected[2]
    assert planner_table(stops_matrix(["JFK"], TIME, scorer=scorer))["durations"] == [[0]]


@pytest.mark.parametrize(
    ("stops", "message"),
    [
        ("lat,lon\n40.75,-73.97\n-73.97,40.75\n", "row 2: .*not a latitude and longitude"),
        ("lat,lon,zone\n40.75,,132\n", "row 1: .*not a latitude and longitude"),
        ("name,zone\na,1\nb,2\nc,\n", "row 3: zone is missing"),
        ("zone\n1\nmidtown\n", "row 2: .*ambiguous"),
        ("name,latitude\na,40.75\n", "latitude and longitude; found"),
        ("lat,lat,lon\n40.75,40.76,-73.97\n", "ambiguous"),
        ("name,zone\nA,JFK\nB,NA\n", "row 2: zone is missing$"),
        ("location_id,name,latitude,longitude\n1,a,40.75,-73.97\n2,b,,\n", "row 2: .*own id"),
        ("stop_id,stop_lat,stop_lon,zone_id\nA,40.75,-73.97,1\nB,,,1\n", "row 2: .*own id"),
        ("lat,lon,zone\n40.75,-73.97,10001\n,,11201\n", "row 2: .*own id"),
        ("location_id,name\n1,a\n", "row 1: .*--column zone=location_id"),
        ("address,city\n100 Main St,Yonkers\n", "row 1: address .*outside"),
        ("easting,northing,zone\n990000,210000,1\n", "row 1: .*--column zone=zone"),
        ("x,y,zone\n990000,210000,1\n", "row 1: .*not a latitude and longitude"),
        (
            "lat,lon,Latitude,Longitude\n40.7,-74,40.7,-74\n40.7,-74,40.6,-74\n",
            "row 2: latitude is ambiguous.*--column",
        ),
        ('wkt\n"LINESTRING (-73.97 40.75, -73.9 40.7)"\n', "row 1: .*LINESTRING"),
        ("address\nJFK\n52 Henry Street\n", "row 2: address .*ambiguous.*Brooklyn"),
        ("zone\n" + "0\n" * 7, "row 5: .*; and 2 more$"),
        ("zone\n", "no stops"),
        ("zone\n" + "0\n" * 2001, "limit of 2,000"),
    ],
    ids=lambda text: text[:20],
)
def test_invalid_stops_are_reported_and_nothing_is_written(run_matrix, stops, message):
    with pytest.raises(BadFile, match=f"^stops.csv: .*{message}"):
        run_matrix("table.json", stops=stops)
    assert not Path("table.json").exists()


def test_infinite_iterable_is_rejected(scorer):
    with pytest.raises(BadQuestion, match="limit of 2,000"):
        stops_matrix(itertools.repeat(1), scorer=scorer)


def test_planner_table_replaces_only_an_earlier_table(run_matrix):
    run_matrix("table.json")
    run_matrix("table.json", stops="zone\n1\n")
    assert json.loads(Path("table.json").read_bytes())["durations"] == [[0]]
    Path("osrm.json").write_text('{"code": "Ok", "durations": []}')
    with pytest.raises(BadFile, match="--force"):
        run_matrix("osrm.json")
    problem = json.loads(Path("table.json").read_bytes()) | {"jobs": [1, 2]}
    Path("problem.json").write_text(json.dumps(problem))
    with pytest.raises(BadFile, match="--force"):
        run_matrix("problem.json")
    with pytest.raises(BadFile, match="may not be an input"):
        run_matrix("stops.csv", "--force")


def test_conflicting_options_are_rejected(run_matrix, invoke):
    assert "cannot be combined" in run_matrix("table.csv", "--from=JFK", status=2)
    assert "needs --stops" in invoke("matrix", "table.json", status=2)
    assert "--column needs --stops" in invoke("matrix", "--column=zone=id", status=2)


POINTS = {"Office": (40.7411, -73.9897), "Park": (40.6602, -73.969), "Zoo": (40.8506, -73.877)}


def format_stops(header, row_template):
    """Return a CSV file of POINTS."""
    rows = (
        row_template.format(id=index + 1, name=name, lat=latitude, lon=longitude)
        for index, (name, (latitude, longitude)) in enumerate(POINTS.items())
    )
    return "\n".join([header, *rows, ""])


@pytest.fixture(scope="module")
def expected_table(scorer):
    stops = pl.DataFrame(
        [(name, *point) for name, point in POINTS.items()], ["name", "lat", "lon"], orient="row"
    )
    return planner_table(stops_matrix(stops, TIME, distance=True, scorer=scorer))


@pytest.mark.parametrize(
    ("header", "row_template", "options"),
    [
        ("location_id,name,latitude,longitude", "{id},{name},{lat},{lon}", []),
        ("stop_name,stop_lat,stop_lon,zone_id", "{name},{lat},{lon},{id}", []),
        ("X,Y,name,zone", "{lon},{lat},{name},{id}", []),
        ("x,y,name,lat,lon", "990000,210000,{name},{lat},{lon}", []),
        ("Stop Name,GTFS Latitude,GTFS Longitude", "{name},{lat},{lon}", []),
        ("name,the_geom", "{name},POINT ({lon} {lat})", []),
        ("name,zone,WKT,x,y", "{name},{id},POINT({lon} {lat}),990000,210000", []),
        ("name,lat,lon,Latitude,Longitude", "{name},{lat},{lon},{lat},{lon}", []),
        ("name,lat,lon,address", "{name},{lat},{lon},52 Henry Street", []),
        ("site,a,b", "{name},{lat},{lon}", ["name=site", "latitude=a", "longitude=b"]),
        ("name,lat,lon,n,e", "{name},40.6,-73.9,{lat},{lon}", ["lat=n", "lon=e"]),
        ("name,zone,lat,lon", "{name},{id},{lat},{lon}", ["zone=zone", "lat=lat"]),
    ],
)
def test_column_layouts_give_same_table(run_matrix, expected_table, header, row_template, options):
    arguments = [f"--column={option}" for option in options]
    run_matrix("table.json", *arguments, stops=format_stops(header, row_template))
    assert json.loads(Path("table.json").read_bytes()) == expected_table


@pytest.mark.parametrize("encoding", ["wkb", "point"])
def test_geoparquet_points_give_same_table(scorer, expected_table, tmp_path, encoding):
    geometry = [
        struct.pack("<BI2d", 1, 1, x, y) if encoding == "wkb" else {"x": x, "y": y}
        for y, x in POINTS.values()
    ]
    metadata = {"primary_column": "geometry", "columns": {"geometry": {"encoding": encoding}}}
    frame = pl.DataFrame({"name": list(POINTS), "zone": [1, 2, 3], "geometry": geometry})
    frame.write_parquet(path := tmp_path / "stops.parquet", metadata={"geo": json.dumps(metadata)})
    for stops in (path, frame, pd.read_parquet(path)):
        matrix = stops_matrix(stops, TIME, distance=True, scorer=scorer)
        assert planner_table(matrix) == expected_table


@pytest.mark.parametrize(
    ("stops", "options"),
    [
        ("zone\n161\n132\n", []),
        ("name,zone_id\na,161\nb,132\n", []),
        ("LocationID,Borough,Zone,service_zone\n161,Manhattan,a,b\n132,Queens,c,d\n", []),
        ("name,zone,lat,lon\na,,40.7549,-73.9775\nb,JFK,NA,NA\n", []),
        ("taxi_zone,lat,lon\n161,40.6,-73.9\n132,40.6,-73.9\n", ["--column=zone=taxi_zone"]),
        ("zone,lat,lon\n1,40.7549,-73.9775\n132,,\n", ["--column=zone=zone", "--column=lat=lat"]),
    ],
)
def test_zone_column_locates_stops(run_matrix, stops, options):
    run_matrix("table.json", *options, stops=stops)
    sources = json.loads(Path("table.json").read_bytes())["sources"]
    assert [stop["zone"] for stop in sources] == [161, 132]
    assert sources[1]["location"] is None


def test_addresses_are_geocoded_and_matches_shown(run_matrix, scorer):
    stops = (
        "name,zone,address,borough,zip\n"
        "a,1,52 Henry Street,Brooklyn,\nb,2,52 Henry Street,,10002\nc,3,Grand Central,,\n"
    )
    texts = "52 Henry Street, Brooklyn", "52 Henry Street, Manhattan", "Grand Central"
    matches = [geocode_address(text, scorer=scorer) for text in texts]
    run_matrix("table.json", stops=stops)
    assert json.loads(Path("table.json").read_bytes())["sources"] == [
        {
            "name": name,
            "zone": match.zone,
            "location": [match.longitude, match.latitude],
            "matched_address": match.matched_address,
        }
        for name, match in zip("abc", matches, strict=True)
    ]
    matrix = stops_matrix(pd.read_csv("stops.csv"), TIME, scorer=scorer)
    assert matrix["dropoff_matched_address"][:3].to_list() == [m.matched_address for m in matches]


def test_planner_distances_are_whole_meters_with_zero_diagonal(scorer, expected_table):
    points = list(POINTS.values())
    for a, b in itertools.product(range(len(points)), repeat=2):
        request = pl.DataFrame([Route(points[a], points[b], scorer=scorer).request(TIME)])
        miles = scorer.predict_frame(request, distance=True)["distance_miles"].item()
        meters = expected_table["distances"][a][b]
        assert type(meters) is int
        assert meters == pytest.approx(miles * 1609.344 * (a != b), abs=0.5)


@pytest.mark.parametrize(
    ("option", "message"),
    [("latitude=north", "no column named north"), ("pickup_zone=zone", "no field is named")],
)
def test_invalid_column_assignment_is_rejected(run_matrix, option, message):
    with pytest.raises(BadFile, match=message):
        run_matrix("table.json", f"--column={option}")
