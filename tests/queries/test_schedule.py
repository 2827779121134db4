import datetime as dt

import pytest

from taxi_eta import BadQuestion, Route, explain, latest_departure, travel_legs, travel_week
from taxi_eta.queries.times import resolve_time


@pytest.mark.parametrize(
    ("arrive_by", "leave_at"),
    [
        ("2027-01-08 18:00", "2027-01-08T17:30:00-05:00"),
        ("2027-01-08 18:00:59", "2027-01-08T17:30:00-05:00"),
        ("2027-01-08T23:00:00Z", "2027-01-08T17:30:00-05:00"),
        ("2027-01-01 00:10", "2026-12-31T23:40:00-05:00"),
        ("2027-03-14 03:10", "2027-03-14T01:40:00-05:00"),  # the clock skips 02:00 to 03:00
        ("2027-03-14 02:45", "2027-03-14T01:30:00-05:00"),
        ("2027-11-07 01:10", "2027-11-07T00:40:00-04:00"),  # it repeats 01:00 to 02:00
        ("2027-11-07 01:10 EST", "2027-11-07T01:40:00-04:00"),
        ("2027-11-07 02:10", "2027-11-07T01:40:00-05:00"),
    ],
)
def test_departure_uses_elapsed_time_across_clock_changes(make_scorer, arrive_by, leave_at):
    departure = latest_departure(Route(132, 230, scorer=make_scorer()), arrive_by)
    assert (departure.leave_at.isoformat(), departure.seconds) == (leave_at, 1800)


def test_departure_is_latest_when_arrival_time_is_not_monotonic(make_scorer):
    # The trip falls from 150 minutes at 17:00 to 20 at 18:00.
    route = Route(132, 230, scorer=make_scorer(hours={17: 7.5}))
    assert f"{latest_departure(route, '2027-01-08 18:25', 50).leave_at:%H:%M}" == "18:05"
    assert f"{latest_departure(route, '2027-01-08 18:19', 50).leave_at:%H:%M}" == "16:37"


def test_departure_exists_at_maximum_duration(make_scorer):
    route = Route(132, 230, scorer=make_scorer(fridays=20))
    assert f"{latest_departure(route, '2027-01-08 18:00', 95).leave_at:%H:%M}" == "15:00"


@pytest.mark.parametrize(("confidence", "column"), [(50, "prediction"), (90, "p90")])
def test_departure_is_on_time_and_no_later_minute_is(scorer, confidence, column):
    route, deadline = Route("times square", "JFK", scorer=scorer), dt.datetime(2027, 1, 8, 18)
    leave_at = latest_departure(route, deadline, confidence).leave_at.replace(tzinfo=None)

    def is_on_time(start):
        seconds = getattr(scorer.estimate(route.request(start)), column)
        return start + dt.timedelta(seconds=seconds) <= deadline

    assert is_on_time(leave_at)
    assert not any(is_on_time(leave_at + dt.timedelta(minutes=n)) for n in range(1, 100))


def test_confidence_95_extrapolates_beyond_p90(make_scorer):
    departure = latest_departure(Route(132, 230, scorer=make_scorer()), "2027-01-08 18:00", 95)
    assert departure.seconds == pytest.approx(1200 * 1.5**1.326, abs=0.01)
    assert f"{departure.leave_at:%H:%M}" == "17:25"


@pytest.mark.parametrize(
    ("now", "text", "expected"),
    [
        ("2027-01-08 07:59", "08:00", "2027-01-08T08:00:00-05:00"),
        ("2027-01-08 08:00", "8:00", "2027-01-08T08:00:00-05:00"),
        ("2027-12-31 08:01", "08:00", "2028-01-01T08:00:00-05:00"),
        ("2027-01-08 08:01", "8:00 PM", "2027-01-08T20:00:00-05:00"),
        ("2027-03-13 09:00", dt.time(8), "2027-03-14T08:00:00-04:00"),  # 22 hours later
        ("2027-11-07 01:45", "01:30", "2027-11-07T01:30:00-05:00"),  # the second pass
        ("2027-01-08 17:00", "6pm", "2027-01-08T18:00:00-05:00"),
        ("2027-01-08 19:00", "6 PM", "2027-01-09T18:00:00-05:00"),
        ("2027-01-08 17:00", "tomorrow 6pm", "2027-01-09T18:00:00-05:00"),
        ("2027-01-08 19:00", "today 6pm", "2027-01-08T18:00:00-05:00"),
        ("2027-03-13 23:30", "tomorrow 6pm", "2027-03-14T18:00:00-04:00"),
    ],
)
def test_relative_time_resolves_against_current_time(
    set_current_time, make_scorer, now, text, expected
):
    set_current_time(now)
    assert resolve_time(text).isoformat() == expected
    assert (
        latest_departure(Route(1, 2, scorer=make_scorer()), text).arrive_by.isoformat() == expected
    )


@pytest.mark.parametrize("text", ["25:00", "8:60", "13:00 pm", "8", "tomorrow", "1989-12-31 23:59"])
def test_invalid_time_is_rejected(text):
    with pytest.raises(BadQuestion, match="is not a time"):
        resolve_time(text)


@pytest.mark.parametrize("time", ["1990-01-01 00:00", "2199-12-31 23:59"])
def test_queries_accept_first_and_last_supported_minute(scorer, time):
    route = Route(132, 230, scorer=scorer)
    assert explain(route, time).prediction == scorer.predict(route.request(time))
    assert len(travel_week(route, time)) == 7
    assert len(travel_legs([132, 230], time, scorer=scorer)) == 1


def test_computed_start_outside_supported_years_is_rejected(scorer):
    with pytest.raises(BadQuestion, match="start in 1989"):
        latest_departure(Route(132, 230, scorer=scorer), "1990-01-01 00:10")
    with pytest.raises(BadQuestion, match="start in 2200"):
        travel_legs([132, 230, 1], "2199-12-31 23:59", scorer=scorer)


def test_each_leg_starts_at_previous_arrival(make_scorer):
    legs = travel_legs([1, 2, 3, 4], "2027-01-08 16:00", scorer=make_scorer(hours={16: 3, 17: 6}))
    assert [f"{leg.arrive_at:%H:%M}" for leg in legs] == ["17:00", "19:00", "19:20"]
    assert [leg.leave_at for leg in legs[1:]] == [leg.arrive_at for leg in legs[:-1]]
    assert [leg.route.pickup_zone for leg in legs] == [1, 2, 3]
    spring = travel_legs([1, 2, 3], "2027-03-14 01:50", scorer=make_scorer())
    assert f"{spring[1].leave_at:%H:%M}" == "03:10"


def test_best_hour_excludes_skipped_daylight_saving_hour(make_scorer):
    scorer = make_scorer(hours={2: 0.5, 17: 2}, fridays=1.5, levels={"2027-03-13": 0.9})
    week = travel_week(Route(1, 2, scorer=scorer), "2027-03-10 12:00")
    assert min(week[6].seconds) == pytest.approx(540)
    assert (f"{week.best.leave_at:%a %H}", week.best.seconds) == ("Mon 02", 600)
    assert (f"{week.worst.leave_at:%a %H}", week.worst.seconds) == ("Fri 17", 3600)


@pytest.mark.parametrize(
    ("arrive_by", "buffer_minutes", "leave_at"),
    [
        ("2027-01-08 18:00", 15, "2027-01-08T17:15:00-05:00"),
        ("2027-01-08 18:00", 0.5, "2027-01-08T17:29:00-05:00"),
        ("2027-03-14 03:10", 20, "2027-03-14T01:20:00-05:00"),
        ("2027-11-07 02:10", 60, "2027-11-07T01:40:00-04:00"),
    ],
)
def test_buffer_is_subtracted_as_elapsed_time(make_scorer, arrive_by, buffer_minutes, leave_at):
    route = Route(132, 230, scorer=make_scorer())
    departure = latest_departure(route, arrive_by, buffer_minutes=buffer_minutes)
    assert (departure.leave_at.isoformat(), departure.seconds) == (leave_at, 1800)
    assert f"{departure.arrive_by:%Y-%m-%d %H:%M}" == arrive_by
