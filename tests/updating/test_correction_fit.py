"""Each test injects a change into synthetic trips, and checks what the update recovers."""

import datetime as dt

import numpy as np
import polars as pl
import pytest

from synthetic_trips import AIRPORT, DATE, generate_trips
from taxi_eta import Scorer

SHIFT = pl.when(AIRPORT).then(1.2).otherwise(0.92)
LATER = "2024-04-08"
PICKUP, DROPOFF, CLOCK = pl.col("pickup_zone"), pl.col("dropoff_zone"), pl.col("requested_at").dt
SECONDS, MILES = pl.col("duration_seconds"), pl.col("trip_distance")
ONE_PAIR = (PICKUP == 237) & (DROPOFF == 236)


def compute_mae(scorer, trips):
    return (scorer.predict_frame(trips)["prediction"] - trips["duration_seconds"]).abs().mean()


def scale_if(condition, factor):
    return pl.when(condition).then(factor).otherwise(1)


@pytest.fixture(scope="module")
def two_months(scorer):
    """Return two months of trips whose distances are dispersed around their pair's."""
    months = [generate_trips(scorer, 40_000, start, 28) for start in ("2024-02-26", LATER)]
    detours = np.random.default_rng(0).lognormal(0, 0.12, 40_000)
    return [
        t.with_columns(trip_distance=detours * scorer.pairs["miles"][t[:, 0], t[:, 1]])
        for t in months
    ]


def test_update_recovers_nine_tenths_of_excess_error(apply_update, scorer):
    bundle = apply_update(scorer.bundle, generate_trips(scorer, duration_factor=SHIFT))
    after = generate_trips(scorer, 20_000, LATER, duration_factor=SHIFT)
    best = (after["typical"] - after["duration_seconds"]).abs().mean()
    assert compute_mae(Scorer(bundle), after) - best < 0.1 * (compute_mae(scorer, after) - best)


@pytest.mark.parametrize(
    "predicate",
    [
        pytest.param(AIRPORT, id="airports"),
        pytest.param(CLOCK.hour() < 4, id="nights"),
        pytest.param(CLOCK.weekday() >= 6, id="weekends"),
        pytest.param(CLOCK.weekday() <= 2, id="Mondays and Tuesdays"),
        pytest.param(PICKUP == 161, id="one pickup zone"),
        pytest.param((PICKUP == 161) | (DROPOFF == 161), id="one zone, at either end"),
        pytest.param((PICKUP == 237) & (CLOCK.hour() < 12), id="one zone before noon"),
        pytest.param(AIRPORT | (CLOCK.hour() < 4), id="airports, and all at night"),
    ],
)
def test_slice_change_is_recovered_without_harming_other_trips(
    apply_update, scorer, compute_ratios, two_months, predicate
):
    month, following = two_months
    bundle = apply_update(scorer.bundle, month.filter(predicate).with_columns(SECONDS * 1.25))
    assert compute_ratios(bundle, following.filter(predicate)).median() == pytest.approx(
        1.25, abs=0.05
    )
    others = following.remove(predicate)
    assert compute_mae(Scorer(bundle), others) < compute_mae(scorer, others) + 2


def test_slice_preserves_earlier_correction_of_other_trips(
    apply_update, scorer, compute_ratios, later_trips
):
    fleet_wide = apply_update(
        scorer.bundle, generate_trips(scorer, start="2024-01-22", duration_factor=0.9)
    )
    bundle = apply_update(
        fleet_wide, generate_trips(scorer, 30_000, duration_factor=1.2).filter(AIRPORT)
    )
    assert compute_ratios(bundle, later_trips.filter(AIRPORT)).median() == pytest.approx(
        1.2, abs=0.03
    )
    others = later_trips.remove(AIRPORT)
    assert (
        compute_ratios(bundle, others) - compute_ratios(fleet_wide, others)
    ).abs().mean() < 0.001


def test_slice_in_the_block_of_a_random_sample_does_no_harm(apply_update, scorer, two_months):
    month, following = two_months
    is_slice = ~AIRPORT
    is_random_sample = dt.date(2024, 2, 28) > DATE
    slowed = month.remove(is_random_sample).filter(is_slice).with_columns(SECONDS * 1.25)
    bundle = apply_update(scorer.bundle, month.filter(is_random_sample), slowed)
    others = following.remove(is_slice)
    assert compute_mae(Scorer(bundle), others) < compute_mae(scorer, others) + 2


@pytest.mark.parametrize("predicate", [SECONDS > 1_200, SECONDS < 600, MILES > 4], ids=str)
def test_truncated_sample_does_not_bias_correction(run_update, scorer, two_months, predicate):
    month, following = two_months
    slower_if_far = (MILES / scorer.pairs["miles"][month[:, 0], month[:, 1]]) ** 0.7
    bundle, report = run_update(
        scorer.bundle, month.with_columns(SECONDS * slower_if_far).filter(predicate)
    )
    assert report["trips"]["cut_off"] > 0 < report["trips"]["learned"]
    assert compute_mae(Scorer(bundle), following) < compute_mae(scorer, following) + 2


@pytest.mark.parametrize("fleet", ["green", "fhvhv"])
def test_correction_applies_only_to_its_fleet(
    apply_update, scorer, compute_ratios, later_trips, fleet
):
    trips = generate_trips(scorer, duration_factor=1.25, noise_scale=1.3, fleet=fleet)
    bundle = apply_update(scorer.bundle, trips, fleet=fleet)
    assert compute_ratios(bundle, fleet=fleet).median() == pytest.approx(1.25, abs=0.03)
    mixed = later_trips.with_columns(fleet=pl.Series(["yellow", fleet] * (len(later_trips) // 2)))
    new, old = (each.predict_frame(mixed, intervals=True) for each in (Scorer(bundle), scorer))
    assert new[::2].equals(old[::2])
    assert (new[1::2] / old[1::2])["prediction"].median() > 1.2


def test_pickup_and_dropoff_effects_are_recovered_separately(
    apply_update, scorer, compute_ratios, later_trips
):
    """Each pair has too few trips for its own effect to be estimated."""
    times = scale_if(PICKUP == 161, 1.3) * scale_if(DROPOFF == 236, 0.75)
    bundle = apply_update(scorer.bundle, generate_trips(scorer, 6_000, duration_factor=times))
    rare = later_trips.filter(pl.len().over(PICKUP, DROPOFF) < 8)
    ratios = rare.with_columns(ratio=compute_ratios(bundle, rare))
    ends = {1.3: PICKUP == 161, 0.75: DROPOFF == 236, 1: (DROPOFF == 161) | (PICKUP == 236)}
    for injected, end in ends.items():
        assert ratios.filter(end)["ratio"].median() == pytest.approx(injected, abs=0.12)


def test_pair_precision_decays_with_time(apply_update, scorer, compute_ratios):
    """The same few trips move a pair further if its many earlier trips are older."""
    many = apply_update(scorer.bundle, generate_trips(scorer, 60_000, "2024-02-05"))
    after, shifts = generate_trips(scorer, start="2026-04-13"), []
    for start in ("2024-03-04", "2026-03-02"):
        # Two dates span three traffic days. From four on, a large shift inflates the prior
        # variance, which masks its decay.
        trips = generate_trips(scorer, 20_000, start, 2)
        # The pair has no noise, and dividing by a control update cancels that of the other trips.
        seconds = pl.when(ONE_PAIR).then(pl.col("typical").round()).otherwise(SECONDS)
        control, shifted = (
            apply_update(many, trips.with_columns(duration_seconds=seconds * factor))
            for factor in (1, scale_if(ONE_PAIR, 1.2))
        )
        ratios = after.with_columns(
            ratio=compute_ratios(shifted, after) / compute_ratios(control, after)
        )
        on_pair, same_pickup = (
            ratios.filter(ONE_PAIR),
            ratios.filter(PICKUP == 237).remove(ONE_PAIR),
        )
        shifts.append(on_pair["ratio"].median() / same_pickup["ratio"].median() - 1)
    assert 0 < 1.5 * shifts[0] < shifts[1]


def to_tlc_requests(trips):
    """Return Flex Fare requests: blank passenger counts in the TLC's columns."""
    blank_count = pl.lit(None, pl.Int8)
    return trips.rename({"requested_at": "tpep_pickup_datetime"}).with_columns(
        passenger_count=blank_count
    )


def test_flex_fare_effect_is_recovered(apply_update, scorer, compute_ratios, later_trips):
    is_flex_fare = pl.int_range(pl.len()) % 4 == 0
    counts, flex_fares = pl.when(~is_flex_fare).then(1.0), to_tlc_requests(later_trips)
    trips = generate_trips(scorer, 20_000, duration_factor=scale_if(is_flex_fare, 1.2))
    bundle = apply_update(scorer.bundle, trips.with_columns(passenger_count=counts))
    assert compute_ratios(bundle, flex_fares).median() == pytest.approx(1.2, abs=0.04)
    assert compute_ratios(bundle).median() == pytest.approx(1, abs=0.02)

    local = generate_trips(scorer, 30_000, duration_factor=scale_if(is_flex_fare & AIRPORT, 1.3))
    bundle = apply_update(scorer.bundle, local.with_columns(passenger_count=counts))
    assert compute_ratios(bundle, flex_fares.filter(AIRPORT)).median() == pytest.approx(
        1.3, abs=0.05
    )
    assert compute_ratios(bundle, later_trips.filter(AIRPORT)).median() == pytest.approx(
        1, abs=0.03
    )


def test_flex_fare_slice_leaves_metered_trips_unchanged(
    apply_update, scorer, compute_ratios, later_trips
):
    trips = generate_trips(scorer, duration_factor=1.2).with_columns(
        passenger_count=pl.lit(None, pl.Float32)
    )
    bundle = apply_update(scorer.bundle, trips)
    assert compute_ratios(bundle, to_tlc_requests(later_trips)).median() == pytest.approx(
        1.2, abs=0.025
    )
    assert compute_ratios(bundle).median() == pytest.approx(1, abs=0.001)


def test_single_requests_match_batch_and_are_continuous_in_time(apply_update, scorer, two_months):
    nights = two_months[0].filter(CLOCK.hour() < 4).with_columns(SECONDS * 1.25)
    updated = Scorer(apply_update(scorer.bundle, nights))
    times = pl.datetime_range(
        dt.datetime(2024, 4, 9, 23), dt.datetime(2024, 4, 10, 1), "1m", eager=True
    )
    requests = pl.DataFrame({"pickup_zone": 237, "dropoff_zone": 236, "requested_at": times})
    predictions = updated.predict_frame(requests, intervals=True)
    singles = [updated.estimate(request) for request in requests.to_dicts()]
    np.testing.assert_allclose(
        [(e.prediction, e.p10, e.p90) for e in singles], predictions, atol=0.02
    )
    assert predictions["prediction"].log().diff().abs().max() < 0.02


def test_update_without_change_barely_raises_error(apply_update, scorer, later_trips):
    bundle = apply_update(scorer.bundle, generate_trips(scorer))
    assert compute_mae(Scorer(bundle), later_trips) < 1.005 * compute_mae(scorer, later_trips)


def test_small_sample_moves_level_partly_and_no_pair(apply_update, scorer, compute_ratios):
    ratios = compute_ratios(
        apply_update(scorer.bundle, generate_trips(scorer, 200, duration_factor=1.06))
    )
    assert 1.005 < ratios.median() < 1.055
    assert ratios.std() < 0.025


def test_one_week_recovers_level_after_a_year_without_trips(apply_update, scorer, compute_ratios):
    weeks = [
        generate_trips(scorer, 1_700, "2025-02-03", 7, seed=s, duration_factor=0.91)
        for s in range(5)
    ]
    after = generate_trips(scorer, 500, "2025-02-24")
    ratios = [compute_ratios(apply_update(scorer.bundle, week), after).median() for week in weeks]
    assert np.mean(ratios) == pytest.approx(0.91, abs=0.02)


def test_large_sample_recovers_pair_and_week_segment_effects(
    apply_update, scorer, compute_ratios, later_trips
):
    pair = ONE_PAIR
    rush = CLOCK.hour().is_between(7, 9) & (CLOCK.weekday() <= 5)
    times = pl.when(pair).then(1.4).otherwise(1) * pl.when(rush).then(1.15).otherwise(1)
    bundle = apply_update(scorer.bundle, generate_trips(scorer, 200_000, duration_factor=times))
    ratios = later_trips.with_columns(ratio=compute_ratios(bundle)).filter(
        ~CLOCK.hour().is_in([6, 9])
    )
    for group, injected in ((pair & ~rush, 1.4), (rush & ~pair, 1.15), (~pair & ~rush, 1)):
        assert ratios.filter(group)["ratio"].median() == pytest.approx(injected, rel=0.04)


def test_level_is_robust_to_outlier_trips(apply_update, scorer, compute_ratios):
    is_outlier = pl.int_range(pl.len()) % 25 == 0
    trips = generate_trips(scorer, duration_factor=pl.when(is_outlier).then(5).otherwise(1))
    assert compute_ratios(apply_update(scorer.bundle, trips)).median() == pytest.approx(
        1, abs=0.025
    )


def test_noiseless_trips_do_not_cause_overshoot(apply_update, scorer, compute_ratios):
    trips = generate_trips(scorer, duration_factor=0.9).with_columns(duration_seconds="typical")
    assert compute_ratios(apply_update(scorer.bundle, trips, force=True)).median() == pytest.approx(
        0.9, abs=0.01
    )


@pytest.mark.parametrize(
    ("start", "n_days", "outlier_day_count", "factor"),
    [
        pytest.param("2024-02-26", 21, 2, 1.35, id="a storm at the end"),
        pytest.param("2024-02-19", 21, 2, 1.35, id="a storm at the end of a full block"),
        pytest.param("2024-02-26", 16, 2, 1.35, id="a storm that starts a block"),
        pytest.param("2025-03-05", 1, 1, 1.35, id="a storm alone"),
        pytest.param("2024-06-10", 28, 7, 0.85, id="the week of 4 July"),
        pytest.param("2024-12-02", 30, 14, 0.8, id="Christmas"),
        pytest.param("2024-12-23", 7, 7, 0.8, id="Christmas alone"),
    ],
)
def test_outlier_days_barely_move_level(
    apply_update, scorer, compute_ratios, start, n_days, outlier_day_count, factor
):
    first_outlier_day = dt.date.fromisoformat(start) + dt.timedelta(n_days - outlier_day_count)
    times = pl.when(first_outlier_day <= DATE).then(factor).otherwise(1)
    bundle = apply_update(
        scorer.bundle, generate_trips(scorer, 8_000, start, n_days, duration_factor=times)
    )
    ratio = compute_ratios(bundle, generate_trips(scorer, 500, "2025-04-01")).median()
    assert abs(np.log(ratio)) < 0.2 * abs(np.log(factor))


@pytest.mark.parametrize("start", ["2024-02-26", "2024-03-04"])
def test_level_shift_is_recovered_and_past_predictions_are_kept(
    apply_update, scorer, compute_ratios, start
):
    unshifted = generate_trips(scorer, start="2024-01-22", n_days=28)
    shifted = generate_trips(scorer, start=start, n_days=14, duration_factor=0.85)
    first = apply_update(scorer.bundle, unshifted)
    second = apply_update(first, shifted)
    assert compute_ratios(second).median() == pytest.approx(0.85, abs=0.02)
    assert (
        compute_ratios(second, unshifted) / compute_ratios(first, unshifted)
    ).median() == pytest.approx(1, abs=0.005)
    before = generate_trips(scorer, 500, "2023-05-01")
    assert compute_ratios(second, before).median() == pytest.approx(1, abs=0.002)


def test_sequential_updates_match_single_update_and_record_lineage(
    apply_update, scorer, compute_ratios
):
    months = [
        generate_trips(scorer, 4_000, f"2024-{m}-05", duration_factor=SHIFT) for m in ("02", "03")
    ]
    in_turn = apply_update(apply_update(scorer.bundle, months[0]), months[1])
    at_once = apply_update(scorer.bundle, *months)
    assert (compute_ratios(in_turn) - compute_ratios(at_once)).abs().mean() < 0.004
    assert [entry["last_day"][:7] for entry in in_turn.manifest["updates"]] == [
        "2024-02",
        "2024-03",
    ]
    assert in_turn.manifest["updates"][0]["parent"] == scorer.bundle.id


def test_intervals_adapt_to_dispersion(apply_update, scorer):
    bundle = apply_update(scorer.bundle, generate_trips(scorer, 20_000, noise_scale=1.3))
    after = generate_trips(scorer, start=LATER, noise_scale=1.3)
    _, p10, p90 = Scorer(bundle).predict_frame(after, intervals=True)
    assert after["duration_seconds"].is_between(p10, p90).mean() == pytest.approx(0.8, abs=0.02)


def test_daily_updates_recover_level_shift(apply_update, scorer, compute_ratios):
    bundle = scorer.bundle
    for day in (
        generate_trips(scorer, 20_000, n_days=14, duration_factor=0.85)
        .with_columns(d=DATE)
        .partition_by("d")
    ):
        bundle = apply_update(bundle, day)
    assert compute_ratios(bundle).median() == pytest.approx(0.85, abs=0.025)
    assert len(Scorer(bundle).predictor.traffic.corrections[0].first_days) == 1


@pytest.mark.parametrize("then", [0.85, 1], ids=["the same", "as before the change"])
def test_late_earlier_month_keeps_current_level(
    run_update, apply_update, scorer, compute_ratios, then
):
    march = apply_update(
        scorer.bundle, generate_trips(scorer, start="2024-03-04", duration_factor=0.85)
    )
    both, report = run_update(
        march, generate_trips(scorer, start="2024-01-22", duration_factor=then)
    )
    assert report["outcome"] == "updated"
    assert compute_ratios(both).median() == pytest.approx(0.85, abs=0.03)


def test_newer_slice_does_not_override_late_random_sample(apply_update, scorer, compute_ratios):
    airport_trips = generate_trips(scorer, 30_000, "2024-06-03", duration_factor=0.9).filter(
        AIRPORT
    )
    bundle = apply_update(
        apply_update(scorer.bundle, airport_trips), generate_trips(scorer, duration_factor=0.9)
    )
    others = generate_trips(scorer, start="2024-07-15").remove(AIRPORT)
    assert compute_ratios(bundle, others).median() == pytest.approx(0.9, abs=0.025)
