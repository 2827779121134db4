"""Tables with addresses or `arrive_by`."""

import datetime as dt
from pathlib import Path
from zoneinfo import ZoneInfo

import polars as pl
import pytest
import xlsxwriter

from helpers import REQUEST, ROOT
from taxi_eta import BadFile, BadQuestion, Route, latest_departure
from taxi_eta.io import request, rows

ENDPOINTS = {"pickup_zone": 132, "dropoff_zone": 230}
NOW = dt.datetime(2024, 2, 14, 12, tzinfo=ZoneInfo("America/New_York"))


@pytest.fixture
def frozen_clock(monkeypatch):
    for module in (request, rows):
        monkeypatch.setattr(module, "get_current_time", lambda: NOW)


def plan_trips(scorer, columns, **options):
    return scorer.predict_frame(pl.DataFrame(ENDPOINTS | columns), **options)


def get_leave_at(pickup, dropoff, arrive_by, confidence=90):
    departure = latest_departure(Route(pickup, dropoff), arrive_by, confidence)
    return departure.leave_at.replace(tzinfo=None)


def test_example_workbook_gets_the_departures_of_trip(taxi_eta):
    bookings = pl.read_csv(ROOT / "examples/bookings.csv", try_parse_dates=True)
    bookings.write_excel("bookings.xlsx")
    for _ in range(2):  # the second run replaces the first one's output
        taxi_eta("score", "bookings.xlsx", "plan.xlsx", "--keep-all")
    plan = pl.read_excel("plan.xlsx", drop_empty_cols=False)
    assert plan.columns == [
        *("row_idx", "prediction", "leave_at"),
        *("pickup_matched_address", "dropoff_matched_address", "error", *bookings.columns),
    ]
    assert plan[bookings.columns].rows() == bookings.rows()
    assert plan["error"].count() == 0
    assert plan["leave_at"].to_list() == [get_leave_at(*row[1:]) for row in bookings.rows()]


@pytest.mark.usefixtures("frozen_clock")
def test_bad_row_of_a_sheet_can_be_corrected_in_the_output(taxi_eta):
    with xlsxwriter.Workbook("bookings.xlsx", {"default_date_format": "m/d/yy h:mm"}) as workbook:
        sheet = workbook.add_worksheet()
        sheet.write(0, 0, "Bookings")
        sheet.write_row(2, 0, ["Ref", "Pickup Address", "Drop-off Address", "Arrive By"])
        sheet.write_row(3, 0, ["007", "Grand Central", 10001, dt.datetime(2024, 2, 15, 18)])
        sheet.write_row(4, 0, ["008", "Grand Central", 10001, "tomorrow 6pm"])
        sheet.write_row(5, 0, ["009", "TBD", 10001, "ASAP"])
    stderr = taxi_eta("score", "bookings.xlsx", "plan.xlsx", "--keep-all", status=3).stderr
    assert "row 3: pickup_address 'TBD' is not a known" in stderr
    plan = pl.read_excel("plan.xlsx")
    assert plan["Ref"].to_list() == ["007", "008", "009"]
    leave_at = get_leave_at("Grand Central", "10001", "2024-02-15 18:00")
    assert plan["leave_at"].to_list() == [leave_at, leave_at, None]
    assert plan["error"].str.contains("'TBD'.*; arrive_by 'ASAP'").to_list() == [None, None, True]

    plan[2, "Pickup Address"], plan[2, "Arrive By"] = "Grand Central", "Feb 15, 2024 6pm"
    plan.write_excel("plan.xlsx")
    taxi_eta("score", "plan.xlsx", "final.xlsx", "--keep-all")
    final = pl.read_excel("final.xlsx", drop_empty_cols=False)
    assert final.columns == plan.columns
    assert final["leave_at"].to_list() == [leave_at] * 3
    assert final["error"].count() == 0


def test_confidence_and_buffer_move_leave_at(taxi_eta):
    pl.DataFrame([ENDPOINTS | {"arrive_by": "2024-02-14 18:00"}]).write_csv("in.csv")
    result = taxi_eta("score", "in.csv", "-", "--confidence=60", "--buffer-minutes=20")
    expected = get_leave_at(132, 230, "2024-02-14 17:40", confidence=60)
    assert result.stdout.splitlines()[1].split(",")[2] == expected.isoformat()
    assert "leave_at has already passed in 1 row." in result.stderr


def test_departure_options_are_validated_and_need_arrive_by(taxi_eta):
    pl.DataFrame([REQUEST]).write_csv("in.csv")
    with pytest.raises(BadQuestion, match=r"confidence 0\.9 "):
        taxi_eta("score", "in.csv", "out.csv", "--confidence=0.9")
    with pytest.raises(BadFile, match="--column arrive_by=NAME"):
        taxi_eta("score", "in.csv", "out.csv", "--buffer-minutes=5")
    assert not Path("out.csv").exists()


def test_rows_may_mix_requested_at_and_arrive_by(scorer):
    start, deadline = dt.datetime(2024, 2, 14, 8, 30), dt.datetime(2024, 2, 14, 18)
    times = [(start, None), (None, deadline), (start, deadline)]
    times += [(None, None), ("soon", deadline), (start, "soon")]
    starts, deadlines = ([time and str(time) for time in each] for each in zip(*times, strict=True))
    plan = plan_trips(scorer, {"requested_at": starts, "arrive_by": deadlines})
    leave_at = get_leave_at(132, 230, deadline)
    assert plan["leave_at"].to_list() == [start, leave_at, leave_at, None, None, None]
    expected = [scorer.predict(ENDPOINTS | {"requested_at": t}) for t in (start, leave_at, start)]
    assert plan["prediction"].to_list() == pytest.approx([*expected, None, None, None], abs=0.011)
    assert plan["error"].str.extract(r"(.+ is \w+)").to_list()[2:] == [
        None,
        "arrive_by is missing",
        "requested_at 'soon' is unreadable",
        "arrive_by 'soon' is unreadable",
    ]


def test_deadlines_around_dst_changes_match_trip(scorer):
    deadlines = ["2024-11-03 01:20", "2024-11-03 01:20 EST", "2024-11-03T06:20Z"]
    deadlines += ["2024-03-10 02:30", "2024-03-10 03:10"]
    leave_at = plan_trips(scorer, {"arrive_by": deadlines})["leave_at"].to_list()
    assert leave_at == [get_leave_at(132, 230, deadline) for deadline in deadlines]
    assert leave_at[0] != leave_at[1] == leave_at[2]


@pytest.mark.usefixtures("frozen_clock")
@pytest.mark.parametrize("times", [None, "utc", "wall-clock"])
def test_relative_deadlines_are_new_york_times(scorer, times):
    plan = plan_trips(scorer, {"arrive_by": ["6pm", "8:00", "tomorrow 6pm"]}, times=times)
    absolute = ["2024-02-14 18:00", "2024-02-15 08:00", "2024-02-15 18:00"]
    assert plan.equals(plan_trips(scorer, {"arrive_by": absolute}))


@pytest.mark.usefixtures("frozen_clock")
def test_relative_requested_at_is_accepted_only_in_bookings(scorer):
    assert plan_trips(scorer, {"requested_at": ["6pm"]}).item() is None
    booking = {"pickup_address": "Grand Central", "dropoff_zone": 132, "requested_at": "6pm"}
    expected = scorer.predict(booking | {"requested_at": "2024-02-14 18:00"})
    assert scorer.predict(booking) == expected
    frame = pl.DataFrame([booking]).rename({"requested_at": "Pickup time"})
    assert scorer.predict_frame(frame)["prediction"].item() == pytest.approx(expected, abs=0.011)


@pytest.mark.parametrize("time", ["6 PM", dt.time(18)])
@pytest.mark.parametrize(
    "date", ["3/25/2024", "3/25/2024 12:00:00 AM", dt.date(2024, 3, 25), dt.datetime(2024, 3, 25)]
)
def test_time_of_day_takes_the_date_column(scorer, date, time):
    plan = plan_trips(scorer, {"Date": [date, None], "arrive_by": [time, time]})
    assert plan["leave_at"].to_list() == [get_leave_at(132, 230, "2024-03-25 18:00"), None]


def test_time_of_day_beside_unknown_date_column_is_rejected(scorer):
    columns = {"Job date": ["2024-03-25"], "arrive_by": ["6pm"]}
    with pytest.raises(BadFile, match="--column pickup_date='Job date'"):
        plan_trips(scorer, columns)
    frame = pl.DataFrame(ENDPOINTS | columns)
    plan = scorer.predict_frame(frame, columns={"pickup_date": "Job date"})
    assert plan["leave_at"].item() == get_leave_at(132, 230, "2024-03-25 18:00")


def test_empty_table_of_bookings_gets_all_columns(taxi_eta):
    Path("in.csv").write_text("pickup_address,dropoff_address,arrive_by\n")
    assert taxi_eta("score", "in.csv", "-").stdout == (
        "row_idx,prediction,leave_at,pickup_matched_address,dropoff_matched_address,error\n"
    )
