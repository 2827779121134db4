"""The bundle depends only on the set of trips that it was given."""

import datetime as dt
from functools import reduce

import polars as pl
import pytest

from synthetic_trips import AIRPORT, DATE, generate_trips
from taxi_eta.bundle.lineage import get_date_warnings, get_last_trip_day
from taxi_eta.updating.sampling import SAMPLE_CAPACITY
from taxi_eta.updating.state import SAMPLE_FILE, TripResiduals


@pytest.mark.parametrize("capacity", [SAMPLE_CAPACITY, 2_000])
def test_order_and_split_do_not_change_predictions(apply_update, scorer, compute_ratios, capacity):
    february, march = (
        generate_trips(scorer, 2_000, start, 14, duration_factor=factor)
        for start, factor in (("2024-01-29", 0.95), ("2024-03-04", 0.88))
    )
    trips = pl.concat([february, march])
    expected = apply_update(scorer.bundle, trips, capacity=capacity)
    assert compute_ratios(expected).median() == pytest.approx(0.88, abs=0.03)
    for files in (
        [february, march],
        [march, february],
        [trips[::2], trips.reverse()],
        [trips.filter(AIRPORT), trips.remove(AIRPORT)],
    ):
        bundle = reduce(lambda b, f: apply_update(b, f, capacity=capacity), files, scorer.bundle)
        assert (compute_ratios(bundle) - compute_ratios(expected)).abs().max() < 1e-3


def test_repeated_trips_count_once(run_update, apply_update, scorer):
    trips = generate_trips(scorer, 20_000, n_days=10)
    half = trips[::2]
    once = apply_update(scorer.bundle, half)
    assert apply_update(scorer.bundle, half, half[:100]).files == once.files
    for repeated in (half, half.reverse(), half[100:200]):
        assert apply_update(once, repeated) is once
    for overlapping in (trips[1::2], trips):
        assert run_update(once, overlapping)[1]["trips"]["learned"] == len(half)


def test_single_trip_repeated_counts_once(run_update, scorer):
    trips = pl.concat([generate_trips(scorer, 1)] * 500)
    counts = run_update(scorer.bundle, trips, capacity=100)[1]["trips"]
    assert (counts["learned"], counts["repeated"]) == (1, 499)


def test_sample_is_bounded_and_independent_of_batching(build_sample, scorer):
    trips = generate_trips(scorer)
    whole = build_sample(trips, capacity=1_500)
    batched = build_sample(*trips.reverse().iter_slices(700), capacity=1_500)
    assert whole.get_trips().equals(batched.get_trips())
    assert (len(whole.get_trips()), whole.trip_count) == (1_500, len(trips))


def test_full_sample_recovers_change_and_ignores_repeats(run_update, scorer, compute_ratios):
    trips = generate_trips(scorer, 40_000, duration_factor=0.9)
    bundle, report = run_update(scorer.bundle, trips, capacity=12_000)
    assert report["trips"]["learned"] == len(TripResiduals.from_bundle(bundle).key) == 12_000
    assert sum(report["trips"].values()) == 2 * report["trips"]["given"] == 2 * len(trips)
    assert compute_ratios(bundle).median() == pytest.approx(0.9, abs=0.02)
    assert run_update(bundle, trips, capacity=12_000)[0] is bundle


def test_dense_days_do_not_displace_sparse_days(run_update, apply_update, scorer):
    dense = apply_update(scorer.bundle, generate_trips(scorer, 40_000), capacity=5_000)
    sparse = generate_trips(scorer, 500, "2024-04-08")
    assert run_update(dense, sparse, capacity=5_000)[1]["trips"]["learned"] == len(sparse)


@pytest.mark.parametrize("misdated_count", [1, 25, 2_000])
def test_misdated_day_neither_blocks_learning_nor_hides_staleness(
    run_update, apply_update, scorer, compute_ratios, misdated_count
):
    misdated = generate_trips(scorer, misdated_count, "2026-03-12", 1)
    march = apply_update(scorer.bundle, generate_trips(scorer, 600), misdated)
    assert get_last_trip_day(march.manifest) == dt.date(2024, 3, 17)
    assert get_date_warnings(march.manifest, [dt.date(2026, 4, 1)])
    bundle, report = run_update(
        march, generate_trips(scorer, 4_000, "2024-04-08", duration_factor=0.9)
    )
    assert report["trips"]["learned"] == 4_000
    may = generate_trips(scorer, 500, "2024-05-06")
    assert compute_ratios(bundle, may).median() == pytest.approx(0.9, abs=0.02)


def test_few_trips_do_not_make_bundle_current(run_update, scorer):
    bundle, report = run_update(scorer.bundle, generate_trips(scorer, 5, "2025-06-02", 3))
    assert report["outcome"] == "updated"
    assert get_last_trip_day(bundle.manifest) == get_last_trip_day(scorer.bundle.manifest)
    assert bundle.manifest["fit_for_challenge"] is False


@pytest.mark.parametrize(
    ("start", "reason"), [("2019-03-04", "out_of_date"), ("2024-12-23", "on_occasions")]
)
def test_old_trips_and_holidays_are_not_learned(run_update, scorer, start, reason):
    bundle, report = run_update(
        scorer.bundle, generate_trips(scorer, 2_000, start, 7, duration_factor=1.2)
    )
    assert bundle is scorer.bundle
    assert (report["outcome"], report["trips"][reason]) == ("nothing learned", 2_000)


def test_holiday_exclusion_starts_and_ends_at_4_am(run_update, scorer):
    trips = generate_trips(scorer, 2_000, "2024-10-14", 2)  # Columbus Day, and an ordinary Tuesday
    tuesday = trips.filter(dt.date(2024, 10, 15) == DATE)
    night_count = (tuesday["requested_at"].dt.hour() < 4).sum()
    assert run_update(scorer.bundle, tuesday)[1]["trips"]["on_occasions"] == night_count > 0


def test_sample_file_has_its_stored_keys(apply_update, scorer):
    stored = apply_update(scorer.bundle, generate_trips(scorer, 50)).load_npz(SAMPLE_FILE)
    assert " ".join(stored) == (
        "key pair time fleet is_flex_fare seconds miles log_residual lower_width upper_width"
    )


def test_trip_keys_are_stable_across_releases(build_sample):
    trip = {"pickup_zone": 132, "dropoff_zone": 230, "duration_seconds": 3_300.0}
    trips = pl.DataFrame(trip | {"requested_at": dt.datetime(2025, 1, 15, 10)})
    assert build_sample(trips).get_trips()["key"].item() == 259_027_505_470_827
