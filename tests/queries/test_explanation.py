import datetime as dt
import statistics

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from taxi_eta import Route, explain
from taxi_eta.io.trips import read_trips

ZONES = st.integers(1, 265)
ZERO_PARTS = dict.fromkeys(["hour", "day", "holiday", "season", "traffic"], 0)


@settings(max_examples=15)
@given(ZONES, ZONES, st.datetimes(dt.datetime(2016, 1, 1), dt.datetime(2110, 1, 1)))
def test_parts_sum_to_prediction_in_seconds_and_rounded_minutes(scorer, pickup, dropoff, time):
    explanation = explain(Route(pickup, dropoff, scorer=scorer), time)
    request = {"pickup_zone": pickup, "dropoff_zone": dropoff, "requested_at": time}
    assert (
        round(sum(explanation.parts.values()), 2)
        == explanation.prediction
        == scorer.predict(request)
    )
    assert f"{sum(explanation.minutes().values()):.1f}" == f"{explanation.prediction / 60:.1f}"


@pytest.mark.parametrize(
    ("effect", "time", "parts"),
    [
        ({"hours": {2: 0.5}}, "2025-03-05 02:00", {"typical": 1200, "hour": -600}),
        ({"hours": {17: 1.8}}, "2025-03-05 17:00", {"typical": 1260, "hour": 900}),
        ({"fridays": 1.35}, "2025-03-07 12:00", {"typical": 1260, "day": 360}),
        ({"fridays": 1.35}, "2025-03-08 02:00", {"typical": 1260, "day": 360}),
        ({"christmas": 0.7}, "2025-12-25 12:00", {"typical": 1200, "holiday": -360}),
        ({"christmas": 0.7}, "2025-12-18 12:00", {"typical": 1200}),
        ({"levels": {"2025-01-05": 0.9}}, "2025-03-05 12:00", {"typical": 1200, "traffic": -120}),
        # A level that was already there in the bundle's last year is part of `typical`.
        ({"levels": {"2021-01-01": 1.25}}, "2025-03-05 12:00", {"typical": 1500}),
        ({"levels": {"2021-01-01": 1.25}}, "2020-04-15 12:00", {"typical": 1500, "traffic": -300}),
    ],
)
def test_injected_effect_is_attributed_to_its_own_part(make_scorer, effect, time, parts):
    explanation = explain(Route(132, 230, scorer=make_scorer(**effect)), time)
    assert explanation.parts == pytest.approx(ZERO_PARTS | parts, abs=1.5)
    assert explanation.occasion == ("Christmas Day" if "holiday" in parts else None)


def test_injected_seasonal_effect_is_attributed_to_season(make_scorer):
    explanation = explain(Route(132, 230, scorer=make_scorer(august=0.88)), "2025-08-13 12:00")
    # August has four or five Wednesdays, which changes the mean by three seconds.
    assert explanation.parts == pytest.approx(ZERO_PARTS | {"typical": 1188, "season": -132}, abs=3)


def test_fleet_and_passenger_effects_are_attributed_to_typical(make_scorer):
    scorer = make_scorer(green=1.5, six_passengers=1.1)
    explanation = explain(
        Route(132, 230, fleet="green", passengers=6, scorer=scorer), "2025-03-05 12:00"
    )
    assert explanation.parts == pytest.approx(ZERO_PARTS | {"typical": 1980}, abs=0.1)


def test_typical_part_matches_medians_of_real_trips(scorer, real_trips):
    months = sorted(real_trips.glob("tlc/trip-data/yellow_tripdata_2023-*.parquet"))[:-1]
    trips = pl.concat(batch for path in months for batch in read_trips(path, scorer.zones))
    routes = trips.group_by("pickup_zone", "dropoff_zone").agg(
        pl.len(), pl.median("duration_seconds")
    )
    busiest = routes.sort("len", "pickup_zone", "dropoff_zone").tail(20)
    ratios = [
        explain(Route(pickup, dropoff, scorer=scorer)).parts["typical"] / median
        for pickup, dropoff, _, median in busiest.rows()
    ]
    assert statistics.median(ratios) == pytest.approx(1, abs=0.06)
