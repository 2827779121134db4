"""End-to-end training on the synthetic city. Every model must recover each injected effect."""

import datetime as dt

import lightgbm as lgb
import numpy as np
import polars as pl
import pytest

import synthetic_city as synthetic
from helpers import SMALL_CURVE_OVERRIDES, SMALL_OVERRIDES, TINY_OVERRIDES
from taxi_eta import Scorer
from taxi_eta.bundle.layout import EFFECT_ROLE
from taxi_eta.domain.days import to_day_number
from taxi_eta.domain.requests import RequestBatch, to_pair_index
from taxi_eta.io.request import parse_request_inputs
from taxi_eta_train.baseline.pairs import FLEET_DIFFERENCES
from taxi_eta_train.data.dataset import to_requests
from taxi_eta_train.members.member import FitInputs
from taxi_eta_train.members.trees.lightgbm_trees import fit_booster_ensemble
from taxi_eta_train.recipe import load_recipe
from taxi_eta_train.training import train_bundle

MEMBERS = ("embedding", "transformer", "lightgbm")
# Small trees need every trip to find the interaction. The networks need fewer, and are slower.
OVERRIDES = [
    *TINY_OVERRIDES,
    *SMALL_OVERRIDES,
    "lightgbm.parameters.num_leaves=8",
    "embedding.rows=50_000",
    "transformer.rows=50_000",
]
NEXT_YEAR = synthetic.END, synthetic.END + 365


@pytest.fixture(scope="module")
def scorers(city, geography, cache_directory):
    def train_scorer(name, overrides):
        recipe = load_recipe(name, overrides)
        return Scorer(train_bundle(city, geography, recipe, dt.date.max, cache_directory, None))

    return {
        "members": train_scorer("members", OVERRIDES),
        "curves": train_scorer("default", SMALL_CURVE_OVERRIDES),
    }


@pytest.fixture(params=["members", "curves"])
def trained_scorer(request, scorers):
    return scorers[request.param]


def predict_mean_log(
    scorer, days, *, hour=12, pickup=48, fleet=0, passengers=1, column="prediction"
):
    """Return the mean log of the output `column` over `days` and every dropoff zone."""
    time = (np.asarray(days, "M8[m]") + 60 * hour).astype(int)
    time, pair = (a.ravel() for a in np.meshgrid(time, to_pair_index(pickup, synthetic.ZONES)))
    requests = RequestBatch(pair, time, np.full_like(pair, fleet), np.full_like(pair, passengers))
    columns = ("prediction",) if column == "prediction" else ("prediction", column)
    return np.log(scorer.predictor.predict_batch(requests, columns)[-1]).mean()


def list_weekly_dates(first, count=8):
    return np.datetime64(first) + 7 * np.arange(count)


def test_next_year_predictions_are_close_to_true_median(trained_scorer):
    trips = synthetic.generate_city_trips(5_000, *NEXT_YEAR, seed=2)
    time, _, passengers, _, pickup, dropoff = (column.to_numpy() for column in trips)
    truth = synthetic.compute_true_log_seconds(pickup, dropoff, time, passengers=passengers)
    errors = np.log(trained_scorer.predict_frame(trips)["prediction"].to_numpy()) - truth
    assert abs(errors.mean()) < 0.02
    assert errors.std() < 0.035


@pytest.mark.parametrize("member", MEMBERS)
def test_each_member_recovers_interaction_missing_from_baseline(trained_scorer, member):
    def compute_contrast(pickup):
        wednesdays, tuesdays = (list_weekly_dates(day, 20) for day in ("2019-01-09", "2019-01-08"))
        options = {"pickup": pickup, "column": member}
        return predict_mean_log(trained_scorer, wednesdays, **options) - predict_mean_log(
            trained_scorer, tuesdays, **options
        )

    assert compute_contrast(161) - compute_contrast(48) == pytest.approx(
        synthetic.INTERACTION_EFFECT, rel=0.3
    )


def test_season_is_recovered(trained_scorer):
    autumn, spring = (
        predict_mean_log(trained_scorer, list_weekly_dates(day, 4))
        for day in ("2019-09-19", "2019-03-21")
    )
    assert autumn - spring == pytest.approx(2 * synthetic.SEASON_AMPLITUDE, abs=0.035)


def test_holiday_effect_is_recovered_through_its_night(scorers):
    """The curve models need more than three years for this, so test_curves.py tests them."""
    trained_scorer = scorers["members"]
    for hour in (12, 26):
        holiday = predict_mean_log(trained_scorer, ["2019-07-04"], hour=hour)
        ordinary = predict_mean_log(trained_scorer, ["2019-06-20", "2019-07-18"], hour=hour)
        assert holiday - ordinary == pytest.approx(synthetic.HOLIDAY_EFFECT, abs=0.09)


def test_fleet_and_passenger_effects_are_recovered(trained_scorer):
    days = list_weekly_dates("2019-02-05")
    reference = predict_mean_log(trained_scorer, days)
    assert predict_mean_log(trained_scorer, days, fleet=1) - reference == pytest.approx(
        synthetic.GREEN_EFFECT, abs=0.025
    )
    assert predict_mean_log(trained_scorer, days, passengers=3) - reference == pytest.approx(
        synthetic.GROUP_EFFECT, abs=0.015
    )
    assert predict_mean_log(trained_scorer, days, fleet=2) == pytest.approx(
        reference, abs=0.02
    )  # never seen


def test_age_feature_discounts_an_effect_that_has_ended(make_dataset, run_feature_stages):
    start, end = pl.nth(0), pl.nth(1)
    is_slowed = (start.dt.year() < 2018) & (start.dt.weekday() == 2) & (pl.nth(4) == 79)
    slowed = end + (end - start) * is_slowed.cast(float) * 0.5
    dataset = make_dataset(synthetic.generate_city_trips(40_000).with_columns(slowed))
    config = load_recipe("members", [*TINY_OVERRIDES, *SMALL_OVERRIDES]).members["lightgbm"]

    def compute_tuesday_effect(age):
        _, tables, examples = run_feature_stages(dataset, f"features.age={age}")
        ensemble, _ = fit_booster_ensemble(
            FitInputs(examples.get_training_split(), examples.get_validation_split(), 0, None),
            config,
        )

        def predict_weekday(first):
            time = list_weekly_dates(first, 20).astype("M8[m]").astype(int) + 12 * 60
            time, pair = (a.ravel() for a in np.meshgrid(time, to_pair_index(79, synthetic.ZONES)))
            requests = RequestBatch(pair, time, np.zeros_like(pair), 1)
            return np.log(ensemble.predict(tables.tables.featurize(requests))).mean()

        return predict_weekday("2019-01-08") - predict_weekday("2019-01-10")

    with_age, without_age = compute_tuesday_effect("true"), compute_tuesday_effect("false")
    assert with_age < 0.05
    assert without_age > 0.15


def test_level_rule_extrapolates_the_trend(scorers, city, geography, cache_directory):
    recipe = load_recipe("members", [*OVERRIDES, "level.rules=['fading_change']"])
    rising = Scorer(train_bundle(city, geography, recipe, dt.date.max, cache_directory, None))
    days = list_weekly_dates("2022-01-11")
    rise = predict_mean_log(rising, days, pickup=79) - predict_mean_log(
        scorers["members"], days, pickup=79
    )
    assert rise == pytest.approx(
        synthetic.YEARLY_TREND + synthetic.AIRPORT_LEVEL_SHIFT / 6, abs=0.025
    )


def test_traffic_index_recovers_trend_and_airport_level_shift(trained_scorer):
    def get_level(dropoff, day):
        time = np.datetime64(day, "m").astype(int)
        return trained_scorer.predictor.traffic.compute_log_level(to_pair_index(48, dropoff), time)

    manhattan, airport = (
        get_level(zone, "2018-07-10") - get_level(zone, "2016-07-12") for zone in (79, 132)
    )
    assert manhattan == pytest.approx(2 * synthetic.YEARLY_TREND, abs=0.035)
    assert airport - manhattan == pytest.approx(synthetic.AIRPORT_LEVEL_SHIFT, abs=0.035)
    late, early = (
        predict_mean_log(trained_scorer, list_weekly_dates(day), pickup=132)
        for day in ("2018-03-06", "2016-03-08")
    )
    assert late - early == pytest.approx(
        2 * synthetic.YEARLY_TREND + synthetic.AIRPORT_LEVEL_SHIFT, abs=0.035
    )


def test_intervals_cover_80_percent_and_widen_with_horizon(trained_scorer):
    trips = synthetic.generate_city_trips(20_000, *NEXT_YEAR, seed=3)
    seconds, predictions = (
        (trips[:, 1] - trips[:, 0]).dt.total_seconds(),
        trained_scorer.predict_frame(trips, intervals=True),
    )
    assert (seconds < predictions["p10"]).mean() == pytest.approx(0.1, abs=0.03)
    assert (seconds > predictions["p90"]).mean() == pytest.approx(0.1, abs=0.03)

    def compute_width(days):
        return predict_mean_log(trained_scorer, days, column="p90") - predict_mean_log(
            trained_scorer, days, column="p10"
        )

    assert compute_width(list_weekly_dates("2022-01-11")) > 1.01 * compute_width(
        list_weekly_dates("2019-01-08")
    )


def test_manifest_reports_day_noise_and_coverage(trained_scorer):
    validation = trained_scorer.bundle.manifest["validation"]
    assert validation["day_noise"] == pytest.approx(synthetic.DAY_NOISE_STD, abs=0.01)
    assert validation["coverage"] == pytest.approx(0.8, abs=0.02)
    assert abs(validation["median_log_error"]) < 0.015


def test_serving_features_equal_training_features(scorers, city_features):
    """Only features estimated from trips may differ, since training excluded each row's fold."""
    baseline, _, examples = city_features
    scorer, requests = scorers["members"], to_requests(baseline.sample)
    pipeline = scorer.predictor.pipeline
    served = pipeline.featurizer(
        requests.pair, pipeline.timeline.locate_knot(requests.time)[0], requests.fleet
    )
    estimated = {"log_trips", "spread", "pair_over_group", "log_miles", "detour", "age"}
    estimated |= {"log_seconds_per_mile", *FLEET_DIFFERENCES}
    estimated |= {column.name for column in examples.columns if EFFECT_ROLE in column.roles}
    exact = [i for i, column in enumerate(examples.columns) if column.name not in estimated]
    np.testing.assert_array_equal(served[:, exact], examples.features[:, exact])
    assert np.abs(served - examples.features)[:, examples.baseline_column].mean() < 0.02

    row = synthetic.generate_city_trips(synthetic.YELLOW_TRIP_COUNT).row(123)
    request = {"pickup_zone": row[4], "dropoff_zone": row[5], "requested_at": row[0].isoformat()}
    batch = parse_request_inputs(request, scorer.zones)
    single_features = pipeline.featurizer(
        batch.pair, pipeline.timeline.locate_knot(batch.time)[0], batch.fleet
    )
    np.testing.assert_array_equal(single_features, served[123])


def test_lightgbm_text_model_equals_onnx_export(scorers):
    pairs, day = (
        to_pair_index(synthetic.ZONES[:, None], synthetic.ZONES).ravel(),
        to_day_number(dt.date(2019, 5, 1)),
    )
    for name, scorer in scorers.items():
        pipeline = scorer.predictor.pipeline
        features = pipeline.featurizer(
            pairs, np.full_like(pairs, day * pipeline.featurizer.n_slots), 0 * pairs
        )
        booster = lgb.Booster(model_str=scorer.bundle.read("lightgbm.txt").decode())
        raw = booster.predict(features.astype(np.float32))[:, None]
        trees, transformer = pipeline(features, ("lightgbm", "transformer"))
        start = np.exp(features[:, -1:]) if name == "members" else transformer
        np.testing.assert_allclose(trees, start * np.exp(raw), rtol=1e-4)
