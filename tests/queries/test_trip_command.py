import datetime as dt
import json
import re
import shlex
import shutil
import sys

import polars as pl
import pytest

from helpers import (
    REQUEST,
    ROOT,
    TAXI_ETA_COMMAND,
    assert_one_line_error,
    run_process,
    run_successfully,
)
from taxi_eta import BadQuestion, Route, geocode_address
from taxi_eta.bundle.lineage import describe_untrained_dates

AT = "--at", REQUEST["requested_at"]


def test_trip_prints_parts_that_sum_to_estimate(invoke, scorer):
    text = invoke("trip", "JFK", "times square", "--at", "2024-12-25 08:30")
    estimate = scorer.estimate(REQUEST | {"requested_at": "2024-12-25 08:30"})
    assert f"{estimate.prediction:.0f} s" in text
    assert f"{estimate.training_trips:,}" in text
    minutes = {k: float(v) for k, v in re.findall(r"^  (\w+) +([-+\d.]+) min", text, re.MULTILINE)}
    assert minutes.pop("estimate") == pytest.approx(sum(minutes.values()))
    assert list(minutes) == ["typical", "hour", "day", "holiday", "season", "traffic"]


def test_trip_warns_of_few_training_trips(invoke):
    assert "other routes" in invoke("trip", "Rikers", "Freshkills", *AT)
    assert "other routes" not in invoke("trip", "JFK", "times square", *AT)


@pytest.mark.parametrize(
    ("arrive_by", "leave_at"),
    [
        ("2027-01-08 18:00", "2027-01-08T17:27:00"),
        ("2027-11-07 02:10", "2027-11-07T01:37:00-05:00"),
    ],
)
def test_trip_json_is_a_valid_request_at_departure_time(invoke, make_scorer, arrive_by, leave_at):
    scorer = make_scorer(green=1.5, six_passengers=1.09)
    options = "--arrive-by", arrive_by, "--confidence=50", "--fleet=green", "--passengers=6"
    result = json.loads(invoke("trip", 132, 230, *options, "--json", scorer=scorer))
    assert result["requested_at"] == leave_at
    assert result["prediction"] == scorer.predict(result) == result["seconds_at_confidence"]
    assert result["prediction"] == pytest.approx(sum(result["why"].values()))
    assert f"leave by   {leave_at[11:16]}" in invoke("trip", 132, 230, *options, scorer=scorer)


@pytest.mark.parametrize(
    "locations",
    [
        "40.645,-73.78 40.759,-73.985",
        "40.645, -73.78 40.759, -73.985",
        "40.645 -73.78 40.759 -73.985",
        "132 40.759 -73.985",
    ],
)
def test_negative_longitude_is_not_parsed_as_option(invoke, locations):
    result = json.loads(invoke("trip", *locations.split(), *AT, "--json"))
    assert (result["pickup_zone"], result["dropoff_zone"]) == (132, 230)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("JFK LGA --jsn", "No such option"),
        ("JFK times square", "Quote a name"),
        ("JFK penn station", "Quote a name"),
        ("JFK grand central", "Quote a name"),
        ("JFK 10 Hudson Yards", "Quote a name"),
        ("JFK LGA --buffer-minutes 5", "--buffer-minutes needs --arrive-by"),
        ("JFK", "two locations or more"),
        ("JFK LGA EWR --week", "two locations only"),
        ("JFK LGA --confidence 80", "needs --arrive-by"),
        ("JFK LGA --week --arrive-by 2027-01-08T18:00", "cannot be combined with --at or --week"),
    ],
)
def test_trip_rejects_invalid_arguments(invoke, arguments, message):
    assert message in invoke("trip", *arguments.split(), status=2)


@pytest.mark.parametrize("options", [{"fleet": "blue"}, {"passengers": -1}, {"passengers": 1.5}])
def test_route_rejects_invalid_vehicle(scorer, options):
    with pytest.raises(BadQuestion, match=next(iter(options))):
        Route(132, 230, scorer=scorer, **options)


def test_invalid_query_prints_one_line_error():
    result = run_process(TAXI_ETA_COMMAND, "trip", "JFK", "LGA", "--at", "03/04/2027 18:00")
    assert_one_line_error(result, "03/04/2027", "year first")


def test_trip_does_not_import_polars():
    script = (
        "import sys; from taxi_eta.commands.cli import main; sys.modules['polars'] = None; main()"
    )
    assert (
        "JFK Airport"
        in run_successfully([sys.executable, "-c", script], "trip", "JFK", "11201").stdout
    )


def test_week_table_has_hours_by_day(invoke, make_scorer):
    scorer = make_scorer(hours={17: 2}, fridays=1.5, christmas=0.5)
    arguments = "trip", 132, 230, "--week", "--at", "2025-12-28 23:00"
    lines = invoke(*arguments, scorer=scorer).splitlines()
    assert " ".join(lines[1].split()) == "Mon 22 Tue 23 Wed 24 *Thu 25 Fri 26 Sat 27 Sun 28"
    assert lines[2 + 17].split() == ["17:00", "40", "40", "40", "20", "60", "40", "40"]
    assert "  best       Thursday 04:00, 10.0 min" in lines
    assert "  worst      Friday 17:00, 60.0 min" in lines
    result = json.loads(invoke(*arguments, "--json", scorer=scorer))
    assert result["worst"] == {"requested_at": "2025-12-26T17:00:00", "prediction": 3600}
    christmas = result["week"][3]
    assert (christmas["date"], christmas["occasion"]) == ("2025-12-25", "Christmas Day")
    assert christmas["seconds"][17] == 1200


def test_trip_reports_bundle_staleness(invoke, make_scorer):
    scorer = make_scorer()
    assert "10 days past" in invoke("trip", 1, 2, "--at", "2023-12-27 12:00", scorer=scorer)
    assert "past" not in invoke("trip", 1, 2, "--at", "2023-12-01 12:00", scorer=scorer)


def test_trip_warns_of_untrained_date(invoke, scorer):
    warning = describe_untrained_dates(scorer.bundle.manifest, [dt.date(2020, 4, 15)])
    assert "pandemic" in warning
    for options in ([], ["--week"], [3]):
        assert warning in invoke("trip", 1, 2, *options, "--at", "2020-04-15 12:00")
        assert warning not in invoke("trip", 1, 2, *options, "--at", "2023-04-15 12:00")
    assert json.loads(invoke("trip", 1, 2, "--at", "2020-04-15 12:00", "--json"))["unknown_date"]


@pytest.mark.parametrize("independent", [True, False])
def test_trip_shows_members_only_if_they_are_independent(invoke, make_scorer, independent):
    scorer = make_scorer()
    scorer.predictor.members_are_independent = independent
    assert ("only 20.0 min" in invoke("trip", 1, 2, *AT, scorer=scorer)) == independent
    assert json.loads(invoke("trip", 1, 2, *AT, "--json", scorer=scorer))["models"] == {
        "only": 1200
    }


def test_trip_with_several_locations_prints_legs(invoke, make_scorer):
    arguments = "trip", "JFK", "LGA", "40.759,-73.985", "--at", "2027-01-08 23:50", "--fleet=green"
    scorer = make_scorer(green=1.5)
    text = invoke(*arguments, scorer=scorer)
    second_leg = r"00:20 to 00:50   30.0 min +[\d.]+ miles  LaGuardia Airport \(138\) to "
    assert re.search(second_leg + "40.759,-73.985 in Times", text)
    assert "Saturday 2027-01-09 00:50" in text
    result = json.loads(invoke(*arguments, "--json", scorer=scorer))
    assert (result["prediction"], result["arrive_at"]) == (3600, "2027-01-09T00:50:00")
    assert result["legs"][1]["requested_at"] == result["legs"][0]["arrive_at"]


def test_documented_examples_run(invoke):
    page_text = (ROOT / "docs/queries.md").read_text(encoding="utf-8")
    commands, python = (
        page_text.split(f"```{kind}\n")[1].split("```")[0] for kind in ("sh", "python")
    )
    shutil.copytree(ROOT / "examples", "examples")
    for command in commands.splitlines():
        invoke(*shlex.split(command)[1:])
    assert len(pl.read_csv("airports.csv")) == 3 * 69
    exec(python, names := {})
    assert names["departure"].leave_at < names["departure"].arrive_by


@pytest.mark.parametrize("locations", ["132 Jamaica 230", "JFK Astoria Woodside", "EWR 1 LGA"])
def test_list_of_zones_is_not_mistaken_for_an_unquoted_address(invoke, locations):
    assert invoke("trip", *locations.split(), *AT).startswith("2 legs")


def test_trip_shows_what_each_location_matched(invoke, scorer):
    locations = "350 Fifth Avenue, Suite 4100, New York, NY 10118", "Broadway at W 96"
    pickup, dropoff = (geocode_address(text, scorer=scorer) for text in locations)
    for options in ([], ["--week"], ["JFK"]):
        text = invoke("trip", *locations, *options, *AT)
        assert pickup.matched_address in text
        assert dropoff.matched_address in text
    result = json.loads(invoke("trip", *locations, *AT, "--json"))
    assert result["pickup_matched_address"] == pickup.matched_address
    assert result["dropoff_latitude"] == dropoff.latitude
    request = {"pickup_address": locations[0], "dropoff_address": locations[1]}
    assert result["prediction"] == scorer.predict(request | {"requested_at": AT[1]})


def test_trip_always_shows_the_distance(invoke, scorer):
    frame = pl.DataFrame([REQUEST, REQUEST | {"pickup_zone": 230, "dropoff_zone": 138}])
    first, second = scorer.predict_frame(frame, distance=True)["distance_miles"]
    for arguments, miles in (
        (AT, first),
        (("--arrive-by", AT[1]), first),
        (("--week", *AT), first),
        ((138, *AT), first + second),
    ):
        assert f"  distance   {miles:.1f} miles" in invoke("trip", 132, 230, *arguments)
        result = json.loads(invoke("trip", 132, 230, *arguments, "--json"))
        assert result["distance_miles"] == pytest.approx(miles)


@pytest.mark.parametrize(
    ("now", "minutes_overdue", "message"),
    [
        ("2027-01-08 17:20", 0, None),
        ("2027-01-08 17:45", 25, "25 min ago; a pickup now typically arrives at 18:05"),
        ("2027-01-08 18:20", 60, "and so has the deadline"),
    ],
)
def test_trip_reports_a_departure_in_the_past(
    invoke, make_scorer, set_current_time, now, minutes_overdue, message
):
    set_current_time(now)
    arguments = "trip", 1, 2, "--arrive-by", "today 6pm", "--buffer-minutes", 10
    scorer = make_scorer()
    text = invoke(*arguments, scorer=scorer)
    assert "leave by   17:20" in text
    assert message in text if message else "already passed" not in text
    result = json.loads(invoke(*arguments, "--json", scorer=scorer))
    assert (result["minutes_overdue"], result["buffer_minutes"]) == (minutes_overdue, 10)


def test_trip_warns_of_a_zone_without_road_access(invoke):
    assert "no car can reach" in invoke("trip", "JFK", 105, *AT)
    assert "no car can reach" not in invoke("trip", "JFK", "Rikers Island", *AT)


def test_fleet_accepts_brand_names(invoke, scorer):
    assert json.loads(invoke("trip", 1, 2, "--fleet=uber", "--json"))["fleet"] == "fhvhv"
    assert Route(1, 2, fleet="lyft", scorer=scorer).fleet == "fhvhv"
