import datetime as dt
from types import SimpleNamespace

import polars as pl
import pytest

from synthetic_trips import generate_trips
from taxi_eta_train.backtest.comparison import (
    BundleComparison,
    compare_with_shipped,
    format_comparison,
)
from taxi_eta_train.data.sampling import MIN_DAYS, MIN_TRIPS
from taxi_eta_train.recipe import load_recipe

UPDATE_ADVICE = "Updating the shipped bundle gives"
KEEP_ADVICE = "Consider keeping it"
OPTIMISM_WARNING = "may be optimistic"


@pytest.fixture
def compare(scorer, make_dataset):
    def compare(trips, new_mae):
        new = SimpleNamespace(manifest={"validation": {"mae": {"blend": new_mae}}})
        config = load_recipe("default", ["data.folds=3"])
        return compare_with_shipped(new, scorer.bundle, make_dataset(trips), config, dt.date.max)

    return compare


def test_update_is_recommended_when_it_recovers_a_level_shift(scorer, compare):
    trips = generate_trips(scorer, duration_factor=1.3)
    true_mae = (trips["duration_seconds"] - trips["typical"]).abs().mean()
    comparison = compare(trips, new_mae=1.15 * true_mae)
    assert (comparison.day_count, comparison.seen_day_count) == (pytest.approx(7, abs=1), 0)
    assert comparison.updated_mae == pytest.approx(true_mae, rel=0.06)
    assert comparison.updated_mae < comparison.new_mae < comparison.shipped_mae
    report = format_comparison(comparison)
    assert UPDATE_ADVICE in report
    assert OPTIMISM_WARNING not in report


def test_days_in_the_shipped_training_period_are_reported(scorer, compare):
    comparison = compare(generate_trips(scorer, 2_000, "2023-03-06"), new_mae=1_000)
    assert comparison.seen_day_count == comparison.day_count
    assert comparison.updated_mae is None
    report = format_comparison(comparison)
    assert OPTIMISM_WARNING in report
    assert KEEP_ADVICE in report


@pytest.mark.parametrize(
    ("new_mae", "shipped_mae", "updated_mae", "expected"),
    [
        (200, 220, 210, []),
        (200, 220, None, []),
        (220, 230, 210, [UPDATE_ADVICE]),
        (220, 200, 210, [KEEP_ADVICE]),
    ],
)
def test_advice_names_the_bundle_with_the_lowest_mae(new_mae, shipped_mae, updated_mae, expected):
    report = format_comparison(BundleComparison(1_000, 7, 0, new_mae, shipped_mae, updated_mae))
    assert [advice for advice in (UPDATE_ADVICE, KEEP_ADVICE) if advice in report] == expected


@pytest.mark.parametrize("fleet", ["yellow", "green"])
@pytest.mark.parametrize("start", ["2024-03-04", "2024-12-24"])
def test_smallest_trainable_dataset_is_compared(scorer, compare, fleet, start):
    trips = generate_trips(scorer, MIN_TRIPS, start, MIN_DAYS).with_columns(fleet=pl.lit(fleet))
    comparison = compare(trips, new_mae=1_000)
    assert 0 < comparison.trip_count < MIN_TRIPS
    assert comparison.shipped_mae < 600
