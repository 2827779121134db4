"""The vectorized departure search, and the durations at each confidence level."""

import datetime as dt
import re

import numpy as np
import polars as pl
import pytest

from helpers import ROOT
from taxi_eta import BadQuestion, Route, latest_departure
from taxi_eta.domain.days import to_minute_number
from taxi_eta.domain.requests import ParsedBatch
from taxi_eta.io.trips import read_trips
from taxi_eta.queries.times import TIME_ZONE, add_elapsed_seconds
from taxi_eta.scoring.departure import (
    CONFIDENCE_LEVELS,
    compute_duration_quantile,
    find_departure_times,
)


def search_exhaustively(predictor, request, deadline, confidence):
    """Return the latest on-time departure and its seconds, by scoring every candidate minute."""
    allowed_seconds = deadline.second + 60 * np.arange(181)
    starts = [add_elapsed_seconds(deadline, -seconds) for seconds in allowed_seconds.tolist()]
    requests = request.take(np.zeros(len(starts), int))._replace(
        time=np.array([to_minute_number(start) for start in starts])
    )
    prediction, p90 = predictor.predict_batch(requests, ("prediction", "p90"))
    durations = compute_duration_quantile(prediction, p90, confidence).round(2)
    index = np.flatnonzero(durations <= allowed_seconds)[0]
    return starts[index], durations[index]


@pytest.mark.parametrize("date", ["2027-01-08", "2027-03-14", "2027-11-07"])
@pytest.mark.parametrize("case", ["zones", "points", "non_monotonic"])
def test_search_equals_exhaustive_search(scorer, make_scorer, date, case):
    random, row_count = np.random.default_rng(0), 40
    if case == "non_monotonic":  # leaving later often arrives earlier
        scorer = make_scorer(hours={hour: random.choice([0.1, 1, 6]) for hour in range(24)})
    points = random.uniform([40.66, -73.99] * 2, [40.8, -73.8] * 2, (row_count, 4)).T
    times = np.datetime64(date, "ms") + random.integers(8 * 3600, size=row_count).astype("m8[s]")
    times[times.astype("M8[h]") == np.datetime64("2027-03-14T02")] += np.timedelta64(1, "h")
    folds = random.random(row_count) < 0.5
    rows = ParsedBatch(
        scorer.zones.locate(*points[:2]),
        scorer.zones.locate(*points[2:]),
        times,
        fleet=random.integers(3, size=row_count),
        points=points if case == "points" else None,
    )
    result = find_departure_times(scorer.predictor, rows, confidence=85, fold=folds)
    for row in range(row_count):
        deadline = times[row].item().replace(tzinfo=TIME_ZONE, fold=int(folds[row]))
        request = rows.to_requests().take(np.array([row]))
        leave_at, seconds = search_exhaustively(scorer.predictor, request, deadline, 85)
        assert result.leave_at[row].item() == leave_at.replace(tzinfo=None)
        assert result.fold[row] == leave_at.fold
        assert result.seconds[row] == pytest.approx(seconds, abs=0.05)


def test_invalid_rows_get_no_departure(make_scorer):
    times = np.array(["2027-01-08T18:00", "NaT", "2027-01-08T18:00"], "M8[ms]")
    rows = ParsedBatch(np.array([0, 1, 1]), np.array([2, 2, 2]), times)
    predictor = make_scorer().predictor
    result = find_departure_times(predictor, rows)
    assert result.leave_at.tolist() == [None, None, dt.datetime(2027, 1, 8, 17, 30)]
    assert np.isnan(result.seconds).tolist() == [True, True, False]
    all_invalid = rows._replace(dropoff_zone=np.zeros(3, int))
    assert np.isnat(find_departure_times(predictor, all_invalid).leave_at).all()


@pytest.mark.parametrize("buffer_minutes", [-1, 1441, float("nan"), float("inf")])
def test_buffer_out_of_range_is_rejected(scorer, buffer_minutes):
    with pytest.raises(BadQuestion, match=r"buffer_minutes .* from 0 to 1440"):
        latest_departure(Route(1, 2, scorer=scorer), "6pm", buffer_minutes=buffer_minutes)


def test_duration_increases_with_confidence():
    seconds = compute_duration_quantile(1000, 1400, np.arange(50, 96))
    assert (np.diff(seconds) > 0).all()
    assert seconds[[0, 40]] == pytest.approx([1000, 1400])


def test_exponents_match_the_documented_table():
    page_text = (ROOT / "docs/queries.md").read_text(encoding="utf-8")
    confidences, exponents = (
        np.array(re.search(rf"^\| {name} \|(.*)\|$", page_text, re.MULTILINE)[1].split("|"), float)
        for name in ("Confidence", "Exponent")
    )
    assert tuple(confidences) == CONFIDENCE_LEVELS
    assert compute_duration_quantile(1000, 2000, confidences) == pytest.approx(1000 * 2**exponents)


@pytest.mark.parametrize("confidence", [0.9, 49, 96, float("nan")])
def test_confidence_out_of_range_is_rejected(confidence):
    with pytest.raises(BadQuestion, match="from 50 to 95"):
        compute_duration_quantile(1000, 1400, confidence)


def test_confidence_levels_are_calibrated_on_real_trips(scorer, real_trips):
    trips = pl.concat(read_trips(real_trips / "samples/dev.parquet", scorer.zones))
    requests = trips.select("pickup_zone", "dropoff_zone", "requested_at")
    prediction, _, p90 = scorer.predict_frame(requests, intervals=True).to_numpy().T
    actual = trips["duration_seconds"].to_numpy()
    on_time_percent = [
        100 * np.mean(actual <= compute_duration_quantile(prediction, p90, c))
        for c in CONFIDENCE_LEVELS
    ]
    # Two weeks' traffic can be a few percent off its forecast, which moves the median the most.
    assert on_time_percent == pytest.approx(CONFIDENCE_LEVELS, abs=7)
    assert on_time_percent[-2:] == pytest.approx(CONFIDENCE_LEVELS[-2:], abs=3)
