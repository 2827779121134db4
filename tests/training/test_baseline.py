import datetime as dt

import numpy as np
import polars as pl
import pytest

import synthetic_city as synthetic
from helpers import make_tlc_trips
from taxi_eta.domain.areas import AREAS, WEEK_SEGMENTS
from taxi_eta.domain.days import FIRST_DAY, N_DAYS, to_day_number
from taxi_eta.domain.requests import to_pair_index
from taxi_eta.domain.zones import N_PAIRS, N_ZONES
from taxi_eta_train.baseline import season
from taxi_eta_train.baseline.day_columns import compute_recent_pace, estimate_holiday_effects
from taxi_eta_train.baseline.decomposition import index_trips
from taxi_eta_train.baseline.fitting import PretrainedPriors
from taxi_eta_train.baseline.level_forecast import (
    LEVEL_RULES,
    LevelConfig,
    append_level_forecast,
    forecast_level,
)
from taxi_eta_train.baseline.local_levels import estimate_local_levels
from taxi_eta_train.baseline.medians import build_fallback_table, build_median_table
from taxi_eta_train.baseline.pairs import fit_overhead_and_pace
from taxi_eta_train.baseline.season import YEAR_DAYS, DailyPace, SeasonRegression, fit_season
from taxi_eta_train.baseline.shrinkage import make_distance_kernel, shrink_pair_means
from taxi_eta_train.baseline.sums import sum_pairs
from taxi_eta_train.data.calendar import get_calendar
from taxi_eta_train.data.dataset import to_requests
from taxi_eta_train.data.sampling import build_training_window
from taxi_eta_train.recipe import load_recipe

DAYS = np.arange(N_DAYS)
PICKUP, DROPOFF = pl.col("tpep_pickup_datetime"), pl.col("tpep_dropoff_datetime")


def to_calendar_row(*date):
    return to_day_number(dt.date(*date)) - FIRST_DAY


def set_route(trips, pickup, dropoff, seconds, miles):
    return trips.with_columns(
        PULocationID=pickup,
        DOLocationID=dropoff,
        trip_distance=pl.lit(miles, pl.Float64),
        tpep_dropoff_datetime=PICKUP + dt.timedelta(seconds=seconds),
    )


@pytest.fixture
def compute_pair_effects(geography):
    def compute_pair_effects(baseline):
        """Return the log effects by [pickup zone, dropoff zone]."""
        effects = baseline.compute_columns(geography, load_recipe("members").features)[
            "effect_pair"
        ]
        return np.pad(effects.reshape(N_ZONES, N_ZONES), (1, 0))

    return compute_pair_effects


def test_baseline_recovers_season_and_fleet_effect(city_features):
    baseline = city_features[0]
    fitted = baseline.season.season
    autumn, spring = (
        fitted[to_calendar_row(2019, month, 1) - 10 :][:20].mean() for month in (10, 4)
    )
    assert autumn - spring == pytest.approx(2 * synthetic.SEASON_AMPLITUDE, abs=0.025)
    assert baseline.effects["fleet"][1, 0] == pytest.approx(synthetic.GREEN_EFFECT, abs=0.02)


def test_baseline_recovers_holiday_effect(make_dataset, make_baseline):
    six_years = synthetic.generate_city_trips(120_000, first=np.datetime64("2013-01-01"))
    fitted = make_baseline(make_dataset(six_years)).season.season
    holiday = fitted[to_calendar_row(2019, 7, 4)] - fitted[to_calendar_row(2019, 7, 11)]
    assert holiday == pytest.approx(synthetic.HOLIDAY_EFFECT, abs=0.09)


def test_baseline_duration_is_close_to_true_median(city_features):
    """Members could compensate for a wrong effect, which end-to-end tests would then miss."""
    baseline, _, examples = city_features
    pair, time, fleet, passengers, _ = to_requests(baseline.sample)
    pickup, dropoff = np.add(np.divmod(pair, N_ZONES), 1)
    truth = synthetic.compute_true_log_seconds(
        pickup, dropoff, time.astype("M8[m]"), fleet, passengers
    )
    errors = examples.features[:, examples.baseline_column] + np.log(examples.scale) - truth
    assert np.sqrt(np.mean(errors[pickup != 161] ** 2)) < 0.04


def test_day_effects_correlate_with_injected_shocks(city_features):
    examples = city_features[2]
    assert np.corrcoef(examples.day_effect, synthetic.get_day_shocks(examples.day))[0, 1] > 0.6


def test_short_history_uses_pretrained_season_and_recovers_trend(scorer):
    first_row, last_row = to_calendar_row(2023, 1, 1), to_calendar_row(2023, 12, 31)
    waves = PretrainedPriors.from_bundle(scorer.bundle).fourier_coefficients
    ordinary = season.build_fourier_terms() @ waves
    assert np.ptp(ordinary) > 0.05
    trips = 1_000.0 * ((first_row <= DAYS) & (last_row >= DAYS))
    daily = DailyPace((ordinary + 0.06 * DAYS / 365)[None], trips[None])
    fit = fit_season(daily, 0, last_row, holidays=False, prior_fourier_coefficients=waves)
    assert fit.level[last_row] - fit.level[first_row] == pytest.approx(0.06, abs=0.012)
    assert np.abs(fit.season - ordinary)[last_row : last_row + 365].max() < 0.01


def test_changing_season_is_forecast_closer_to_latest_amplitude():
    last_row = 7 * YEAR_DAYS
    harmonic = season.build_fourier_terms()[:, 0]
    pace = harmonic * np.where(DAYS > 4 * YEAR_DAYS, 0.06, 0.02)
    fit = fit_season(
        DailyPace(pace[None], 1_000.0 * (last_row >= DAYS)[None]), 0, last_row, holidays=False
    )
    assert fit.fourier_coefficients[0] > 0.042  # the mean of all years is 0.037


def test_changing_holiday_depth_is_forecast_closer_to_latest_depth():
    last_row, dates = 12 * YEAR_DAYS, get_calendar()
    is_low_traffic = (dates["major_holiday"] == 1) | dates["christmas_day"].is_between(-1, 8)
    pace = is_low_traffic.to_numpy() * np.where(DAYS > 6 * YEAR_DAYS, -0.16, -0.1)
    fitted = fit_season(
        DailyPace(pace[None], 1_000.0 * (last_row >= DAYS)[None]), 0, last_row, holidays=True
    )
    memorial_days = np.array([to_calendar_row(2011, 5, 30), to_calendar_row(2022, 5, 30)])
    early, late = fitted.season[memorial_days] - fitted.season[memorial_days - 14]
    assert -0.06 < late - early < -0.03


def test_outlier_day_is_not_forecast_to_recur():
    last_row = 6 * YEAR_DAYS
    pace = 0.6 * (to_calendar_row(2010, 12, 27) == DAYS)
    fit = fit_season(
        DailyPace(pace[None], 1_000.0 * (last_row >= DAYS)[None]), 0, last_row, holidays=True
    )
    assert abs(fit.season[to_calendar_row(2021, 12, 27)]) < 0.02  # a Monday too


def test_season_recovers_christmas_by_weekday_interaction():
    last_row, dates = 12 * YEAR_DAYS, get_calendar()
    rush = (dates["christmas_day"].is_between(-4, -2) & (dates["weekday"] == 0)).to_numpy()
    daily = DailyPace(0.1 * rush[None], 1_000.0 * (last_row >= DAYS)[None])
    fitted = fit_season(daily, 0, last_row, holidays=True).season
    monday, thursday = fitted[to_calendar_row(2024, 12, 23)], fitted[to_calendar_row(2027, 12, 23)]
    assert monday - thursday > 0.03


def test_other_fleet_informs_missing_holiday_but_not_the_level():
    last_row, christmas = (
        4 * YEAR_DAYS,
        [to_calendar_row(year, 12, 25) for year in range(2009, 2012)],
    )
    pace, trips = np.zeros((2, N_DAYS)), np.tile(1_000.0 * (last_row >= DAYS), (2, 1))
    pace[1] = 0.2
    pace[1, christmas] -= 0.3
    trips[0, christmas] = 0
    fit = fit_season(DailyPace(pace, trips), 0, last_row, holidays=True)
    assert fit.season[to_calendar_row(2013, 12, 25)] < -0.1
    assert abs(fit.level[last_row]) < 0.01


def test_each_level_rule_converges_to_its_limit():
    past = 0.04 * np.arange(-3 * YEAR_DAYS, 1, 7) / YEAR_DAYS
    limits = {
        name: forecast_level(past, np.array([0, 50 * YEAR_DAYS]), [name]) for name in LEVEL_RULES
    }
    assert all(levels[0] == 0 for levels in limits.values())
    assert [levels[1] for levels in limits.values()] == pytest.approx(
        [0, 0.02, 0.04, -0.02, 0], abs=1e-3
    )
    both = forecast_level(past, np.array([50 * YEAR_DAYS]), ["last_level", "fading_slope"])
    assert both == pytest.approx(0.01, abs=1e-3)


def test_level_forecast_is_contiguous_and_follows_its_rule(city_features):
    baseline = city_features[0]
    rising, level = (
        append_level_forecast(baseline.traffic, LevelConfig(rules=[rule])).levels
        for rule in ("fading_slope", "last_level")
    )
    assert (np.diff(rising["first_day"]) == 7).all()
    rise = (rising["log_level"] - level["log_level"])[-1, AREAS.index("Midtown"), 0]
    assert 0.3 * synthetic.YEARLY_TREND < rise < synthetic.YEARLY_TREND


def test_local_level_is_recovered_with_data_and_shrinks_to_region_without():
    weights = np.full((2, len(AREAS), len(WEEK_SEGMENTS)), 5_000.0)
    weights[:, AREAS.index("Newark")] = 0
    slower = np.zeros(weights.shape)
    slower[0, [AREAS.index("JFK"), AREAS.index("LaGuardia")]] = 0.1
    change = -np.diff(estimate_local_levels(slower * weights, weights), axis=0)[0].mean(axis=1)
    jfk, newark, midtown = (change[AREAS.index(name)] for name in ("JFK", "Newark", "Midtown"))
    assert (jfk, midtown) == pytest.approx((0.1, 0), abs=0.01)
    assert 0.03 < newark < 0.1


def test_half_life_moves_changed_pair_toward_recent_trips(
    make_dataset, make_baseline, compute_pair_effects
):
    old, new = (
        set_route(make_tlc_trips(300, f"{year}-03-01"), 79, 236, seconds, 3)
        for year, seconds in ((2017, 600), (2023, 1_200))
    )
    # Enough unchanged trips that the area'seconds level cannot absorb the change.
    unchanged = [
        make_tlc_trips(30_000, f"{year}-03-01").filter(pl.col("PULocationID") != 79)
        for year in (2017, 2023)
    ]
    dataset = make_dataset(old, new, *unchanged)
    unweighted, recent = (
        compute_pair_effects(make_baseline(dataset, f"data.half_life_years={years}"))[79, 236]
        for years in (0, 2)
    )
    assert recent > unweighted + 0.08


def test_excluded_fold_does_not_affect_pair_sums(make_dataset, make_baseline):
    """It must not affect the center around which the pair'seconds other trips are winsorized."""
    ordinary = set_route(make_tlc_trips(6), 7, 129, 600, 2)
    sums = []
    for seconds in (600, 6_000):
        excluded = set_route(make_tlc_trips(6, "2023-01-20T06", 1).head(3), 7, 129, seconds, 2)
        baseline = make_baseline(make_dataset(make_tlc_trips(), ordinary, excluded))
        fold = baseline.folds[to_calendar_row(2023, 1, 20)]
        sums.append(baseline.sums[fold].absolute_deviation[to_pair_index(7, 129)])
    assert sums[0] == pytest.approx(sums[1], abs=0.05)


def test_robust_routes_excludes_detour_and_speed_outliers(
    make_dataset, make_baseline, compute_pair_effects
):
    trips = make_tlc_trips(40)
    legs = [set_route(trips, *ends, 400, 1.6) for ends in ((178, 21), (21, 55))]
    outliers = [set_route(trips, 178, 55, 3_000, 16), set_route(trips.head(5), 1, 230, 200, 17)]
    dataset = make_dataset(make_tlc_trips(), *legs, *outliers)
    robust, unfiltered = (
        np.exp(compute_pair_effects(make_baseline(dataset, f"features.robust_routes={enabled}")))
        for enabled in ("true", "false")
    )
    assert robust[178, 55] < 1_100 < unfiltered[178, 55]
    assert robust[1, 230] > 1_200 > unfiltered[1, 230]


def test_extra_trips_affect_pair_effects_but_not_the_level(
    make_dataset, run_feature_stages, make_baseline
):
    ordinary = make_tlc_trips(6_000, n_days=120)
    late = make_tlc_trips(6_000, "2023-02-01", 89, seed=1)
    factor = pl.when(PICKUP.dt.month() == 4).then(1.6).otherwise(1)
    slow = late.with_columns(tpep_dropoff_datetime=PICKUP + (DROPOFF - PICKUP) * factor)
    new_route = set_route(late.head(300), 7, 129, 4_000, 2)
    baseline, tables, examples = run_feature_stages(make_dataset(ordinary, extra=[slow, new_route]))
    without_extra = make_baseline(make_dataset(ordinary))
    assert np.ptp(baseline.season.level - without_extra.season.level) < 0.005
    assert baseline.daily.trips.sum() == len(ordinary)
    assert np.exp(tables.tables.arrays["pairs"]["effect_pair"][to_pair_index(7, 129)]) > 1_200
    assert len(examples.get_validation_split()) < len(ordinary) / 2


def test_fallback_table_prefers_pair_then_pickup_then_dropoff_then_city():
    pairs = [to_pair_index(1, 2), to_pair_index(3, 4)]
    table = build_fallback_table(
        pl.DataFrame({"pair": pairs, "trips": [3, 1], "x": [100, 500]}), "x"
    )
    assert table[[3, 1, 9, 9, 0], [4, 4, 4, 9, 0]].tolist() == [500, 100, 500, 200, 200]


def test_median_table_uses_only_the_last_training_year(make_dataset):
    old = set_route(make_tlc_trips(300, "2021-03-01"), 79, 236, 600, 3)
    recent = make_tlc_trips(2_001, "2023-03-01")
    table = build_median_table(make_dataset(old, recent))
    seconds = (DROPOFF - PICKUP).dt.total_seconds()
    expected = recent.group_by("PULocationID", "DOLocationID").agg(seconds.median())
    pickup, dropoff, medians = (column.to_numpy() for column in expected)
    np.testing.assert_array_equal(table[pickup, dropoff], medians)


def test_missing_distances_fall_back_to_pretrained_miles(make_dataset, run_feature_stages, scorer):
    dataset = make_dataset(make_tlc_trips(500).drop("trip_distance"))
    pairs = run_feature_stages(dataset, pretrained_bundle=scorer.bundle)[1].pairs
    np.testing.assert_array_equal(pairs["miles"], scorer.pairs["miles"])


def test_odometer_errors_do_not_shorten_pair_miles(make_dataset, run_feature_stages):
    failed = (pl.col("PULocationID") == 132) & (pl.int_range(pl.len()) % 2 == 0)
    miles = pl.when(failed).then(0.2).otherwise("trip_distance")
    pairs = run_feature_stages(make_dataset(make_tlc_trips().with_columns(trip_distance=miles)))[
        1
    ].pairs
    assert pairs["miles"][132, 48] == pytest.approx(15.5, rel=0.05)


def test_unseen_pair_shrinks_toward_neighbours_and_reverse_pair(geography):
    trips = np.zeros(N_PAIRS)
    trips[to_pair_index(161, 236)] = 1_000
    _, effect = shrink_pair_means(
        trips, trips, [make_distance_kernel(geography.centroid_miles, 1, 1)], 10
    )
    neighbour, reverse, far = (
        effect[to_pair_index(*ends)] for ends in ((162, 263), (236, 161), (132, 5))
    )
    assert effect[to_pair_index(161, 236)] > max(neighbour, reverse)
    assert min(neighbour, reverse) > 0.25
    assert far == 0


def test_overhead_and_pace_are_recovered_per_route_type():
    miles, route = np.tile(np.arange(1.0, 11), 2), np.repeat([0, 1], 10)
    seconds = np.where(route, 600 + 90 * miles, 120 + 300 * miles)
    trips = np.where(miles < 9, 30, 0)
    fitted = fit_overhead_and_pace(np.log(seconds) * (trips > 0), trips, miles, route)
    np.testing.assert_allclose(np.exp(fitted), seconds)


def test_holiday_effect_recurs_only_on_its_route_type():
    weights = np.zeros((N_DAYS, 5))
    weights[to_calendar_row(2019, 12, 25), 1] = 100
    effects = estimate_holiday_effects(0.2 * weights, weights)
    assert effects[to_calendar_row(2030, 12, 25)].tolist() == pytest.approx([0, 0.1, 0, 0, 0])
    assert not effects[to_calendar_row(2030, 12, 15)].any()


def test_recent_pace_uses_earlier_days_and_is_constant_after_the_last():
    residuals, trips = np.zeros((2, N_DAYS))
    residuals[[0, 20]], trips[[0, 20]] = (1, -1), 1e9
    restored, skipped = (
        compute_recent_pace(residuals, trips, restore_empty_days=enabled)["recent_pace_7"]
        for enabled in (True, False)
    )
    assert restored[[0, 1, 20, 21, -1]] == pytest.approx([0, 1, 0, -1, -1])
    assert skipped[20] == pytest.approx(1)


def test_recent_pace_does_not_leak_later_days(make_dataset, make_baseline, geography):
    trips, cutoff = make_tlc_trips(30_000, "2023-01-01", 91), dt.datetime(2023, 3, 10, 4)
    factor = pl.when(PICKUP.ge(cutoff)).then(1.5).otherwise(1)
    slowed = trips.with_columns(tpep_dropoff_datetime=PICKUP + (DROPOFF - PICKUP) * factor)
    config = load_recipe("members", ["features.recent_pace=true"]).features
    original, changed = (
        make_baseline(make_dataset(frame)).compute_columns(geography, config)["recent_pace_7"]
        for frame in (trips, slowed)
    )
    change, cutoff_row = np.abs(changed - original), to_calendar_row(2023, 3, 10)
    assert change[: cutoff_row + 1].max() < 0.03  # only the refitted season differs
    assert change[cutoff_row + 7] > 0.25


def test_season_without_a_fold_ignores_that_folds_days():
    last_row, is_excluded = 2 * YEAR_DAYS, DAYS % 5 == 2
    pace = 0.05 * season.build_fourier_terms()[:, 0]
    daily = DailyPace((pace + 0.01 * is_excluded)[None], 1_000.0 * (last_row >= DAYS)[None])
    downdated = SeasonRegression(daily, 0, last_row, holidays=False).solve(is_excluded)
    refitted = fit_season(daily.exclude_days(is_excluded), 0, last_row, holidays=False)
    np.testing.assert_allclose(downdated.season, refitted.season, atol=1e-6)
    np.testing.assert_allclose(downdated.level, refitted.level, atol=1e-6)


def test_pair_sums_equal_direct_sums_for_frequent_and_rare_pairs(make_dataset, geography):
    frequent, rare = make_tlc_trips(20_000), set_route(make_tlc_trips(4), 7, 129, 600, 2)
    window = build_training_window(
        make_dataset(set_route(frequent, 48, 79, 700, 2), rare),
        dt.date.max,
        load_recipe("members").data,
    )
    trips = pl.concat(window.iter_weighted_chunks())
    indexed, folds = index_trips(trips, geography), DAYS % 3

    def add_noise(batch):
        return batch.log_seconds + 0.2 * np.sin(batch.time)

    sums = sum_pairs(indexed, [trips[:5_000], trips[5_000:]], add_noise, folds, geography)
    for fold in (None, 0, 1, 2):
        weight = indexed.weight * (folds[indexed.day_row] != fold)
        expected = np.bincount(indexed.pair, weight * add_noise(indexed), N_PAIRS)
        np.testing.assert_allclose(sums[fold].segment_log_seconds.sum(axis=1), expected)
        np.testing.assert_allclose(sums[fold].fleet_log_seconds.sum(axis=1), expected)
