import datetime as dt
import sys
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner

from helpers import make_tlc_trips, run_successfully, write_parquet
from taxi_eta.domain.days import FIRST_DAY, to_date, to_day_number
from taxi_eta.system.errors import TaxiEtaError
from taxi_eta_train.commands.forecast import forecast as forecast_command
from taxi_eta_train.data.cleaning import load_trip_dataset
from taxi_eta_train.forecast import results
from taxi_eta_train.forecast.baselines import compute_fibonacci_median
from taxi_eta_train.forecast.daily import CITY_ROW, DailySeries, build_daily_series
from taxi_eta_train.forecast.model_selection import (
    Forecast,
    ForecastConfig,
    _build_contest,
    _run_trees,
    compute_size_groups,
    forecast_histories,
    select_best_by_group,
)
from taxi_eta_train.forecast.pace_feature import compute_pace_forecast
from taxi_eta_train.forecast.plot import PLOT_TITLE, write_plot
from taxi_eta_train.forecast.series import HORIZON_DAYS, compute_smape
from taxi_eta_train.forecast.structural_gp import forecast_structural_gp
from taxi_eta_train.runtime.workers import run_in_subprocesses

PICKUP, DROPOFF = pl.col("tpep_pickup_datetime"), pl.col("tpep_dropoff_datetime")
WEEKDAY_FACTORS = np.array([1, 1, 1, 1, 1.2, 0.7, 0.5])  # from Monday

forecast_trips = partial(forecast_structural_gp, measure="trips")


@pytest.fixture
def make_dataset(tmp_path_factory):
    def make_dataset(*frames):
        directory = tmp_path_factory.mktemp("dataset")
        path = write_parquet(pl.concat(frames), directory / "trips.parquet")
        return load_trip_dataset([path], directory)

    return make_dataset


@pytest.fixture
def run_forecast(tmp_path, monkeypatch):
    """The command, in this process and an empty directory."""
    monkeypatch.chdir(tmp_path)

    def run_forecast(*arguments):
        result = CliRunner().invoke(forecast_command, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result

    return run_forecast


def scale_durations(trips, condition, factor):
    duration = (DROPOFF - PICKUP) * pl.when(condition).then(factor).otherwise(1)
    return trips.with_columns(tpep_dropoff_datetime=PICKUP + duration)


def simulate_series(start, day_count, effect=lambda dates: 1, zone_means=(100, 200, 300, 400)):
    """Return Poisson counts with a weekly cycle times `effect`, and their means in the horizon."""
    dates = np.datetime64(start) + np.arange(day_count + HORIZON_DAYS)
    weekday = (dates.astype(int) + 3) % 7
    means = np.array(zone_means)[:, None] * WEEKDAY_FACTORS[weekday] * effect(dates)
    counts = np.random.default_rng(0).poisson(means[:, :day_count]).astype(float)
    trips, means = (np.vstack([zones.sum(axis=0), zones]) for zones in (counts, means))
    return DailySeries(int(dates[0].astype(int)), trips, np.ones_like(trips)), means[:, day_count:]


def count_years(dates):
    return (dates - dates[0]).astype(int) / 365.25


def is_between(dates, first, last):
    """`first` and `last` are MM-DD, in any year."""
    return np.array([first <= str(date)[5:] <= last for date in dates])


def compute_city_error_percent(daily, expected):
    """Return the median error of the city's forecast. Holidays are not simulated."""
    forecast = forecast_trips(daily.select_rows([CITY_ROW]))[CITY_ROW]
    return 100 * np.median(np.abs(np.log(forecast / expected[CITY_ROW])))


def assert_same_level(forecast, expected, tolerance):
    assert np.median(forecast / expected, axis=1) == pytest.approx(1, abs=tolerance)


def test_fibonacci_median_is_the_median_of_the_window_medians():
    days = np.arange(400.0)
    expected = (np.median(days[-48:]) + np.median(days[-78:])) / 2
    assert compute_fibonacci_median(days[None]) == expected
    assert compute_fibonacci_median(np.array([[np.nan, 3, np.nan]])) == 3


def test_size_groups_start_at_9_99_and_9999_trips():
    assert compute_size_groups(np.array([[8.0], [9], [99], [9_999]])).tolist() == [0, 1, 2, 3]


def test_smape_skips_unknown_days_and_scores_zero_for_zero_as_exact():
    assert compute_smape(np.array([0, 1, 5.0]), np.array([0, 3, np.nan])) == 50


def test_pace_follows_traffic_and_ignores_the_mix_of_trips(make_dataset):
    day = PICKUP.dt.ordinal_day()
    trips = scale_durations(make_tlc_trips(20_000, n_days=20), day == 5, 1.3)
    trips = trips.filter(
        (day != 10) | (pl.col("trip_distance") > 10),
        (day != 12) | (PICKUP.dt.hour() < 8),
        day != 15,
    )
    daily = build_daily_series(make_dataset(trips))
    assert daily.pace[0, [4, 9, 11]] / daily.pace[0, 0] == pytest.approx([1.3, 1, 1], abs=0.03)
    assert daily.trips[0, 14] == 0
    assert np.isnan(daily.pace[0, 14])
    assert daily.trips[132].sum() == len(trips.filter(PULocationID=132))


@pytest.mark.parametrize(
    ("trips_per_day", "outlier_date_sets"),
    [
        (
            90,
            [
                ["2023-03-11"],
                ["2023-03-30"],
                ["2023-03-13", "2023-03-14", "2023-03-30", "2023-07-01"],
                ["2023-01-19", "2023-01-02", "2009-01-02"],
            ],
        ),
        (6, [["2023-03-30"]]),
    ],
)
def test_outlier_dates_at_either_end_change_nothing(make_dataset, trips_per_day, outlier_date_sets):
    trips = make_tlc_trips(50 * trips_per_day, "2023-01-20", n_days=50)
    expected = build_daily_series(make_dataset(trips))
    assert (to_date(expected.first_day), expected.day_count) == (dt.date(2023, 1, 20), 50)
    for dates in outlier_date_sets:
        actual = build_daily_series(
            make_dataset(trips, *(make_tlc_trips(1, date, 1) for date in dates))
        )
        np.testing.assert_equal(vars(actual), vars(expected), err_msg=str(dates))


def test_low_volume_last_days_are_kept_and_a_missing_month_is_unknown(make_dataset):
    january, march = (
        make_tlc_trips(3_100, "2023-01-01", 31),
        make_tlc_trips(2_000, "2023-03-01", 20),
    )
    outlier, low_volume = make_tlc_trips(1, "2023-02-14", 1), make_tlc_trips(200, "2023-03-21", 10)
    trips = build_daily_series(make_dataset(january, outlier, march, low_volume)).trips[CITY_ROW]
    assert len(trips) == 31 + 28 + 30
    assert np.flatnonzero(np.isnan(trips)).tolist() == list(range(31, 31 + 28))


@pytest.mark.parametrize("day_count", [365, 3 * 365])
def test_gp_extrapolates_a_decline_and_does_not_fit_it_as_a_season(day_count):
    daily, expected = simulate_series(
        "2021-01-01", day_count, lambda dates: 0.8 ** count_years(dates)
    )
    assert_same_level(forecast_trips(daily), expected, 0.05)  # last year's level is 25% higher


@pytest.mark.parametrize("start", ["2020-03-01", "2020-05-20"], ids=["before dip", "in dip"])
def test_gp_recovers_a_season_in_a_declining_series(start):
    def compute_effect(dates):
        return 0.9 ** count_years(dates) * (1 - 0.2 * is_between(dates, "03-10", "05-31"))

    assert compute_city_error_percent(*simulate_series(start, 3 * 365, compute_effect)) < 5


def test_gp_does_not_repeat_a_single_surge():
    def compute_effect(dates):
        is_second_year = (count_years(dates) > 1) & (count_years(dates) < 2)
        return np.where(is_between(dates, "10-01", "11-30") & is_second_year, 1.4, 1)

    daily, expected = simulate_series("2020-10-01", 2 * 365 + 1, compute_effect)
    assert_same_level(forecast_trips(daily), expected, 0.04)


@pytest.mark.parametrize("start", ["2022-06-15", "2022-08-20"])
def test_gp_recovers_the_summer_dip_from_one_year(start):
    def compute_effect(dates):
        return 1 - 0.2 * is_between(dates, "06-28", "09-05")

    assert compute_city_error_percent(*simulate_series(start, 365, compute_effect)) < 6


@pytest.mark.parametrize("day_count", [365, 3 * 365])
def test_gp_does_not_extrapolate_an_unusual_christmas_into_january(day_count):
    def compute_effect(dates):
        peak, trough = is_between(dates, "12-11", "12-21"), is_between(dates, "12-23", "12-31")
        return 1 + (0.15 * peak - 0.35 * trough) * (dates > np.datetime64("2023-01-01"))

    start = np.datetime64("2024-01-01") - day_count
    assert compute_city_error_percent(*simulate_series(start, day_count, compute_effect)) < 3


def test_gp_predicts_an_unseen_holiday_from_each_zones_sundays():
    daily, expected = simulate_series("2023-01-09", 130)
    daily.trips[1, 6::7] *= 3  # this zone's Sundays are its busiest days
    memorial_day = to_day_number(dt.date(2023, 5, 29)) - daily.first_day - daily.day_count
    ratio_to_monday = forecast_trips(daily)[:, memorial_day] / expected[:, memorial_day]
    assert ratio_to_monday[1:] == pytest.approx([1.5, 0.5, 0.5, 0.5], rel=0.15)


def test_gp_level_ignores_a_final_blizzard_and_a_missing_month():
    daily, expected = simulate_series("2022-10-01", 160)
    daily.trips[:, -2:] *= 0.2
    daily.trips[:, 61:92] = np.nan
    assert_same_level(forecast_trips(daily), expected, 0.05)


@pytest.mark.parametrize("factor", [0.3, 3])
def test_gp_follows_a_level_shift_without_extrapolating_it(factor):
    daily, expected = simulate_series("2022-10-01", 200)
    daily.trips[:, -21:] *= factor
    assert_same_level(forecast_trips(daily), factor * expected, 0.25)


def test_gp_follows_a_level_shift_in_one_zone():
    daily, expected = simulate_series("2022-10-01", 200)
    daily.trips[1, -30:] *= 1.5
    expected[1] *= 1.5
    assert_same_level(forecast_trips(daily)[1:], expected[1:], 0.1)


def test_gp_weights_a_days_pace_by_its_trip_count():
    daily, _ = simulate_series("2022-10-01", 200, zone_means=(500, 500, 500, 500))
    daily.pace[1:3, -20:] = 1.1
    daily.trips[2, -20:] = 1
    _, dense, sparse, unchanged, _ = forecast_structural_gp(daily, "pace")[:, :7].mean(axis=1)
    assert dense > 1.06
    assert sparse - unchanged < (dense - unchanged) / 2


def test_each_group_gets_the_model_with_its_lowest_validation_error():
    validation = {"a": np.array([[10.0], [10]]), "b": np.array([[20.0], [20]])}
    final = {"a": np.array([[1.0], [2]]), "b": np.array([[3.0], [4]])}
    selected = select_best_by_group(validation, final, np.array([1, 2]), np.array([[19.0], [11]]))
    assert selected.tolist() == [[3], [2]]


class ContestRun(NamedTuple):
    history: DailySeries
    expected: np.ndarray
    forecast: Forecast
    changed_forecast: Forecast  # after multiplying the trips of the validation window by 10


@pytest.fixture(scope="module")
def contest():
    """One shared run, because its subprocesses take seconds to import torch and LightGBM."""
    history, expected = simulate_series("2023-01-09", 200, zone_means=(2, 20, 20, 20))
    history.pace[:] = np.nan
    changed = DailySeries(history.first_day, history.trips.copy(), history.pace)
    changed.trips[:, -HORIZON_DAYS:] *= 10  # which also changes every series' size group
    forecasts = forecast_histories([history, changed], ForecastConfig(contest=True))["trips"]
    return ContestRun(history, expected, *forecasts)


def test_every_model_recovers_the_weekly_cycle(contest):
    forecasts = contest.forecast.candidates | {"chosen": contest.forecast.chosen}
    errors = {
        name: compute_smape(values[2:], contest.expected[2:]) for name, values in forecasts.items()
    }
    constant_error = errors.pop("fibonacci")
    assert errors.keys() == {"weekday", "profile", "lightgbm", "network 1", "chosen"}
    assert max(errors.values()) < 0.8 * constant_error


def test_small_series_get_the_fibonacci_median(contest):
    assert (contest.forecast.chosen[1] == compute_fibonacci_median(contest.history.trips)[1]).all()


def test_validation_forecasts_do_not_depend_on_the_validation_window(contest):
    original, changed = contest.forecast, contest.changed_forecast
    assert len(original.validation_candidates) == 5
    np.testing.assert_equal(changed.validation_candidates, original.validation_candidates)
    assert changed.chosen[CITY_ROW].mean() > 5 * original.chosen[CITY_ROW].mean()


def test_trees_correct_a_systematic_error_of_the_gp():
    def compute_growth(dates):  # the first zone grows faster than the GP's prior allows
        return np.array([[20], [1], [1], [1]]) ** count_years(dates)

    daily, expected = simulate_series("2022-01-01", 300, compute_growth)
    (forecasts,) = run_in_subprocesses(
        [partial(_run_trees, _build_contest(daily, "trips"), seed=0)]
    )
    tree_error = compute_smape(forecasts.final["lightgbm"][1], expected[1])
    assert tree_error < 0.8 * compute_smape(forecast_trips(daily)[1], expected[1])


def test_main_process_imports_neither_torch_nor_lightgbm():
    imports = "import sys, taxi_eta_train.forecast.results, taxi_eta_train.forecast.pace_feature"
    modules = run_successfully(
        [sys.executable, "-c", f"{imports}; print(*sys.modules)"]
    ).stdout.split()
    assert not {"torch", "lightgbm"} & set(modules)


def test_backtest_uses_no_day_after_its_origin():
    daily, _ = simulate_series("2023-01-09", 150 + HORIZON_DAYS)
    daily.trips[:, 150:] *= 3
    assert results.list_latest_origins(daily, 1) == [150]
    scores = results.backtest_forecast(daily, [150], ForecastConfig())
    assert scores["trips: chosen"][150] == pytest.approx(100, abs=5)  # |1 - 3| over their mean
    assert scores["city trips: chosen"][150] == pytest.approx(100, abs=5)
    with pytest.raises(TaxiEtaError, match="span 214 days, which allows at most 1:"):
        results.list_latest_origins(daily, 2)


def test_command_forecasts_from_the_last_valid_day(run_forecast, tmp_path):
    outliers = make_tlc_trips(1, "2008-12-31", 1), make_tlc_trips(1, "2023-06-21", 1)
    write_parquet(
        pl.concat([make_tlc_trips(9_120, n_days=152), *outliers]), tmp_path / "trips.parquet"
    )
    (tmp_path / "f.csv").write_text("zone,date,trips,pace\nall,2020-01-01,1,1\n")
    (tmp_path / "forecast.png").write_text(f"an earlier plot, titled {PLOT_TITLE}")
    run_forecast("trips.parquet", "--out", "f.csv", "--plot")
    table = pl.read_csv(tmp_path / "f.csv", schema_overrides={"zone": pl.String})
    city = table.filter(zone="all")
    assert table.columns == ["zone", "date", "trips", "pace"]
    assert (len(table), city["date"][0], city["date"][-1]) == (266 * 64, "2023-06-02", "2023-08-04")
    assert (city["trips"].mean(), city["pace"].mean()) == pytest.approx((60, 1), rel=0.1)
    image = (tmp_path / "forecast.png").read_bytes()
    assert image.startswith(b"\x89PNG")
    assert PLOT_TITLE.encode() in image


@pytest.mark.parametrize("name", ["plot.svg", "plot.pdf"])
def test_vector_plots_contain_the_title_that_lets_a_rerun_replace_them(tmp_path, name):
    daily, _ = simulate_series("2023-01-01", 7)
    write_plot(daily, daily, tmp_path / name)
    assert PLOT_TITLE.encode() in (tmp_path / name).read_bytes()


@pytest.mark.parametrize(("option", "name"), [("--out", "notes.csv"), ("--plot", "photo.png")])
def test_command_refuses_to_replace_an_unrelated_file(run_forecast, tmp_path, option, name):
    write_parquet(make_tlc_trips(10), tmp_path / "trips.parquet")
    (tmp_path / name).write_text("mine\n")
    with pytest.raises(TaxiEtaError, match="--force"):
        run_forecast("trips.parquet", option, name)
    assert (tmp_path / name).read_text() == "mine\n"


@pytest.mark.parametrize(("day_count", "history_days"), [(60, None), (200, 60)])
def test_short_history_raises_with_the_required_length(day_count, history_days):
    daily, _ = simulate_series("2023-01-01", day_count)
    with pytest.raises(TaxiEtaError, match="span 60 days, and a forecast needs at least 142"):
        results.forecast_daily_series(daily, ForecastConfig(history_days))


def test_pace_feature_uses_no_later_day_and_decays_to_zero(make_dataset):
    trips = make_tlc_trips(6_000, n_days=150 + 64)
    origin = dt.date(2023, 1, 1) + dt.timedelta(days=150)
    original, slower = (
        compute_pace_forecast(make_dataset(frame))[to_day_number(origin) - FIRST_DAY :]
        for frame in (trips, scale_durations(trips, origin <= PICKUP, 1.3))
    )
    assert original[:64].all()
    np.testing.assert_allclose(original[:64], slower[:64], atol=0.002)
    assert slower[64:128].mean() > original[64:128].mean() + 0.05
    assert slower[128] > slower[135] > 0
    assert not slower[128 + 14 :].any()


def test_forecast_of_real_green_trips_beats_the_fibonacci_median(real_trips, tmp_path):
    files = sorted(real_trips.glob("tlc/trip-data/green_tripdata_202[23]-*.parquet"))
    daily = build_daily_series(load_trip_dataset(files, tmp_path))
    origins = results.list_latest_origins(daily, 10)[::2]
    scores = results.backtest_forecast(daily, origins, ForecastConfig(365))
    mean = {name: np.mean([*by_origin.values()]) for name, by_origin in scores.items()}
    assert mean["trips: chosen"] < 0.83 * mean["trips: fibonacci"]
    assert mean["pace: chosen"] < 0.83 * mean["pace: fibonacci"]
    assert mean["city trips: chosen"] < 0.6 * mean["city trips: fibonacci"]
