import datetime as dt
import io
from pathlib import Path

import polars as pl
import pytest

from helpers import REQUEST
from taxi_eta import BadFile, geocode_address, travel_matrix

AT = "--at", REQUEST["requested_at"]


def test_default_matrix_has_every_pair_and_matches_predict_frame(scorer):
    table = travel_matrix(dt.datetime(2024, 2, 14, 8, 30), intervals=True, scorer=scorer)
    assert table.n_unique(["pickup_zone", "dropoff_zone"]) == len(table) == 265**2
    sample = table.sample(200, seed=0)
    expected = scorer.predict_frame(sample.select(*REQUEST), intervals=True)
    assert sample.select(expected.columns).to_numpy() == pytest.approx(expected.to_numpy(), abs=0.1)


def test_matrix_expands_boroughs_and_keeps_order(invoke, make_scorer):
    options = "--from=LGA,JFK", "--from=138", "--to=the bronx", "--fleet=green", "--passengers=6"
    text = invoke("matrix", *AT, *options, scorer=make_scorer(green=1.5, six_passengers=1.1))
    table = pl.read_csv(io.StringIO(text))
    assert table["pickup_zone"].to_list() == [138] * 43 + [132] * 43
    assert table.row(0, named=True)["dropoff_name"] == "Allerton/Pelham Gardens"
    assert table["prediction"].to_numpy() == pytest.approx(1980, abs=0.1)


def test_list_is_not_split_inside_a_point(invoke):
    table = pl.read_csv(invoke("matrix", *AT, "--from=40.645, -73.78,LGA", "--to=1").encode())
    assert table["pickup_zone"].to_list() == [132, 138]


@pytest.mark.parametrize(
    ("text", "zones"),
    [
        ("JFK, LGA", [132, 138]),
        ("52 Henry Street, Brooklyn", [33]),
        ("350 Fifth Avenue, Suite 4100, New York, NY 10118", [164]),
        ("JFK,52 Henry Street, Brooklyn,40.759,-73.985", [132, 33, 230]),
    ],
)
def test_list_is_not_split_inside_an_address(invoke, text, zones):
    table = pl.read_csv(invoke("matrix", *AT, "--from", text, "--to=1").encode())
    assert table["pickup_zone"].to_list() == zones


def test_matrix_shows_matched_addresses(scorer):
    match = geocode_address("5th Ave & 42nd St", scorer=scorer)
    table = travel_matrix(AT[1], ["5th Ave & 42nd St", "JFK"], ["LGA"], scorer=scorer)
    assert table["pickup_matched_address"].to_list() == [match.matched_address, None]
    assert table["pickup_latitude"].to_list() == [match.latitude, None]
    assert table["pickup_name"][0].startswith(match.matched_address)


def test_distance_option_adds_miles_for_zones_and_points(invoke, scorer):
    options = *AT, "--from=JFK,40.759,-73.985", "--to=LGA"
    assert "distance_miles" not in invoke("matrix", *options)
    table = pl.read_csv(invoke("matrix", *options, "--distance").encode())
    requests = table.with_columns(pickup_zone=pl.Series([132, None]))
    expected = scorer.predict_frame(requests, distance=True)["distance_miles"]
    assert table["distance_miles"].to_list() == expected.to_list()


@pytest.mark.parametrize("name", ["matrix.csv", "matrix.parquet", "matrix.xlsx"])
def test_matrix_replaces_an_earlier_matrix(invoke, name):
    Path("stops.csv").write_text("address\n11201\nJFK\n")
    invoke("matrix", name, "--stops=stops.csv", "--intervals", "--distance")
    for dropoff in (1, 2):
        invoke("matrix", name, *AT, "--from=JFK", "--to", dropoff)
    read = {".csv": pl.read_csv, ".parquet": pl.read_parquet, ".xlsx": pl.read_excel}
    assert read[Path(name).suffix](name)["dropoff_zone"].to_list() == [2]


@pytest.mark.parametrize(
    "content",
    [
        "notes\n",
        "pickup_zone,dropoff_zone,requested_at,prediction,duration_seconds\n1,2,2024-02-14,5,6\n",
        "pickup_zone,dropoff_zone,requested_at,prediction\n1,2,2024-02-14,5\n1,2,2024-02-15,5\n",
    ],
    ids=["text", "log_with_durations", "log_of_several_times"],
)
def test_matrix_does_not_replace_other_data(invoke, content):
    (path := Path("log.csv")).write_text(content)
    with pytest.raises(BadFile, match="--force"):
        invoke("matrix", path, *AT)
    assert path.read_text() == content
    invoke("matrix", path, *AT, "--from=1", "--to=2", "--force")
    assert len(pl.read_csv(path)) == 1
