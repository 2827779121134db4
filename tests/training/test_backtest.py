import datetime as dt

import numpy as np
import polars as pl
import pytest

from helpers import SMALL_CURVE_OVERRIDES
from synthetic_city import compute_miles, generate_city_trips
from taxi_eta_train.backtest import origins
from taxi_eta_train.backtest.level import run_level_backtest
from taxi_eta_train.backtest.tables import average_over_origins, format_median_errors
from taxi_eta_train.recipe import load_recipe

DAYS = np.arange(400).repeat(5)


def test_interval_is_95_percent_clustered_by_day():
    by_day = np.random.default_rng(0).normal(size=400)
    mean, low, high = average_over_origins(by_day[DAYS, None], 0 * DAYS, DAYS)
    assert mean == pytest.approx(by_day.mean())
    assert (mean - low, high - mean) == pytest.approx([1.96 * by_day.std() / 20] * 2, rel=0.1)


def test_origins_are_weighted_equally_and_seed_variance_widens_interval():
    origin = DAYS < 40
    values = 10.0 * origin[:, None] + [-1, 0, 1]
    mean, low, high = average_over_origins(values, origin, DAYS)
    seed_margin = 2.776 / np.sqrt(6)  # Student's t at four degrees of freedom, for six runs
    assert (low, mean, high) == pytest.approx((5 - seed_margin, 5, 5 + seed_margin), abs=1e-3)


def test_expand_seeds_gives_consecutive_seeds():
    recipe = load_recipe("quick", ["seed=4"])
    assert origins.expand_seeds(recipe, 2) == [recipe, load_recipe("quick", ["seed=5"])]


def test_backtest_takes_no_season_from_shipped_bundle(make_dataset, geography, cache_directory):
    """Three months cannot show a season, so a borrowed one would appear in the flat test year."""
    trips = generate_city_trips(12_000, np.datetime64("2018-01-01"), np.datetime64("2019-01-01"))
    pickup_time, pickup, dropoff = (trips[:, column].to_numpy() for column in (0, 4, 5))
    noise = np.random.default_rng(0).lognormal(0, 0.05, len(trips))
    seconds = (300 + 130 * compute_miles(pickup, dropoff)) * noise
    trips = trips.with_columns(tpep_dropoff_datetime=pickup_time + seconds.astype("m8[s]"))
    overrides = ["data.folds=3", "curves.epochs=4", "features.robust_routes=false"]
    recipe = load_recipe("default", [*SMALL_CURVE_OVERRIDES, *overrides])
    result = origins.run_backtest(
        make_dataset(trips), geography, recipe, [dt.date(2018, 4, 1)], cache_directory
    )
    log_error = (pl.col("prediction") / pl.col("seconds")).log().mean()
    by_month = result.group_by(pl.col("day").cast(pl.Date).dt.month()).agg(log_error)
    assert len(by_month) == 9
    assert by_month["prediction"].abs().max() < 0.015


def test_median_error_table_finds_bias_of_short_trips_only():
    prediction = np.repeat([220.0, 900.0], 50)
    result = pl.DataFrame(
        {"prediction": prediction, "seconds": prediction - 20 * (prediction < 300)}
    )
    table = format_median_errors(result.with_columns(fleet=0, training_trips=5))
    rows = [[cell.strip() for cell in row.split("|")[1:-1]] for row in table.splitlines()[2:]]
    assert rows[:2] == [
        ["predicted minutes up to 5", "50", "20.0", "10.0"],
        ["predicted minutes up to 20", "50", "0.0", "0.0"],
    ]


def test_level_backtest_prefers_slope_on_trending_data(city, geography):
    table = run_level_backtest(city, geography, load_recipe("default"))
    errors = {row.split("|")[1].strip(): row.split("|")[2] for row in table.splitlines()[2:]}
    assert float(errors["fading_slope"]) < float(errors["last_level"]) < float(errors["year_mean"])
