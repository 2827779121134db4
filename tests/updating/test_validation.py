import datetime as dt

import polars as pl
import pytest

from synthetic_trips import DATE, generate_trips
from taxi_eta import Scorer
from taxi_eta.domain.requests import MAX_SECONDS, MIN_SECONDS
from taxi_eta.updating.validation import validate_update

SECONDS = pl.col("duration_seconds")
HELD_OUT = dt.date(2024, 3, 13) <= DATE


def shift_times(trips, hours):
    return trips.with_columns(pl.col("requested_at") + dt.timedelta(hours=hours))


@pytest.fixture
def validate(build_sample, scorer):
    return lambda trips, scorer=scorer: validate_update(scorer, build_sample(trips))


def test_holdout_metrics_match_real_update_on_earlier_days(apply_update, validate, scorer):
    once = Scorer(
        apply_update(scorer.bundle, generate_trips(scorer, start="2024-01-22", duration_factor=1.1))
    )
    trips = generate_trips(scorer, duration_factor=0.9)
    twice, held_out = (
        Scorer(apply_update(once.bundle, trips.remove(HELD_OUT))),
        trips.filter(HELD_OUT),
    )
    holdout = validate(trips, once).holdout
    for score, each in ((holdout.before, once), (holdout.after, twice)):
        prediction, p10, p90 = each.predict_frame(held_out, intervals=True)
        actual = held_out["duration_seconds"]
        assert score.mae == pytest.approx((prediction - actual).abs().mean(), abs=0.05)
        assert score.coverage == pytest.approx(actual.is_between(p10, p90).mean(), abs=0.003)


def test_update_is_beneficial_only_after_unlearned_change(apply_update, validate, scorer):
    changed = generate_trips(scorer, duration_factor=0.9)
    assert validate(changed).is_beneficial
    assert not validate(generate_trips(scorer)).is_beneficial
    updated = Scorer(apply_update(scorer.bundle, changed))
    assert not validate(changed, updated).is_beneficial
    assert not validate(
        generate_trips(scorer, start="2024-04-08", duration_factor=0.9), updated
    ).is_beneficial
    assert not validate(
        generate_trips(scorer, 2_000, "2024-12-23", 7, duration_factor=0.8)
    ).is_beneficial


@pytest.mark.parametrize(
    ("corruption", "cause"),
    [
        (SECONDS / 60, "in minutes"),
        (SECONDS * 10, "tenths of a second"),
        (SECONDS + 3_600, "an hour too long"),
        (SECONDS * 1.7, "1.7 times what is expected"),
        (SECONDS * 0.6, "check their unit"),
        (SECONDS + 3_600 * (pl.int_range(pl.len()) % 4 == 0), "an hour too long"),
        (
            SECONDS * pl.when(dt.date(2024, 3, 11) <= DATE).then(2).otherwise(1),
            "week of 2024-03-11",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_duration_error_is_refused_with_its_cause(run_update, validate, scorer, corruption, cause):
    trips = generate_trips(scorer).with_columns(corruption)
    trips = trips.filter(SECONDS.is_between(MIN_SECONDS, MAX_SECONDS))
    bundle, report = run_update(scorer.bundle, trips)
    assert bundle is scorer.bundle
    assert cause in report["refusal"]
    assert not validate(trips).is_beneficial


def test_update_that_worsens_holdout_is_refused_unless_forced(run_update, scorer):
    trips = generate_trips(scorer, duration_factor=pl.when(HELD_OUT).then(1).otherwise(1.35))
    bundle, report = run_update(scorer.bundle, trips)
    assert bundle is scorer.bundle
    assert "raises the error" in report["refusal"]
    assert run_update(scorer.bundle, trips, force=True)[1]["outcome"] == "updated"


@pytest.mark.parametrize(
    ("hours", "trip_count", "expected"),
    [
        (4, 1_000, "--times utc"),
        (5, 1_000, "--times utc"),
        (-4, 1_000, "--times wall-clock"),
        (-5, 1_000, "--times wall-clock"),
        (1, 10_000, "1 h before"),
        (-1, 10_000, "1 h after"),
        (-3, 1_000, "3 h after"),
        (6, 1_000, "6 h before"),
        (14, 1_000, "another time zone"),
    ],
)
def test_shifted_times_are_refused(validate, scorer, hours, trip_count, expected):
    trips = generate_trips(scorer, trip_count)
    assert expected in validate(shift_times(trips, hours)).refusal
    assert not validate(trips).refusal


def test_one_shifted_week_among_others_is_refused(validate, scorer):
    week = shift_times(generate_trips(scorer, 2_000, "2024-03-18", 7), 4)
    refusal = validate(pl.concat([generate_trips(scorer), week])).refusal
    assert "week of 2024-03-18" in refusal
    assert "--times utc" in refusal


def test_forced_shifted_times_do_not_make_correct_trips_faulty(apply_update, validate, scorer):
    shifted = shift_times(generate_trips(scorer), -4)
    forced = Scorer(apply_update(scorer.bundle, shifted, force=True))
    assert not validate(generate_trips(scorer, start="2024-04-08"), forced).data_error


@pytest.mark.parametrize(
    "is_estimate", [pl.lit(True), pl.int_range(pl.len()) % 2 == 0], ids=["all", "half"]
)
def test_predictions_given_as_durations_are_refused(validate, scorer, is_estimate):
    seconds = pl.when(is_estimate).then(pl.col("typical") * 1.02).otherwise(SECONDS)
    trips = generate_trips(scorer, 1_000).with_columns(duration_seconds=seconds)
    assert "estimates, not measured durations" in validate(trips).refusal


def test_gain_is_detected_in_month_before_an_earlier_update(apply_update, validate, scorer):
    june = generate_trips(scorer, 5, "2024-06-03", 3)
    updated = Scorer(apply_update(scorer.bundle, june))
    assert validate(generate_trips(scorer, duration_factor=0.9), updated).is_beneficial


def test_small_holdout_does_not_cause_refusal(validate, scorer):
    early = generate_trips(scorer, 1_500, n_days=12, duration_factor=1.4)
    # Low noise makes the harm significant on so few trips, so only their count prevents a refusal.
    few = generate_trips(scorer, 96, "2024-03-09", 4, noise_scale=0.25)
    validation = validate(pl.concat([early, few]))
    assert validation.holdout.change.low > 0.03 * validation.holdout.before.mae
    assert not validation.refusal
