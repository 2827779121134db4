"""The curve models' parts, each on data with an injected effect."""

import datetime as dt

import numpy as np
import polars as pl
import pytest
import torch

import synthetic_city as synthetic
from helpers import SMALL_CURVE_OVERRIDES
from taxi_eta import Scorer
from taxi_eta.domain.days import N_DAYS
from taxi_eta.domain.zones import N_ZONES
from taxi_eta.model.graphs import OnnxGraph
from taxi_eta_train.curves import constraints
from taxi_eta_train.curves.day_factors import DayLikelihoods, measure_day_factors
from taxi_eta_train.curves.factor_regression import forecast_day_factors
from taxi_eta_train.curves.results import TreeTrainingSet
from taxi_eta_train.curves.trees import fit_curve_trees
from taxi_eta_train.data.plausibility import find_shortest_two_leg_paths
from taxi_eta_train.members.networks.interpolation import compute_knot_weights, interpolate_curves
from taxi_eta_train.recipe import load_recipe
from taxi_eta_train.runtime.muon import Muon
from taxi_eta_train.training import train_bundle

LOCAL_EFFECT = 0.4  # in log seconds
PICKUP_TIME, DROPOFF_TIME, PICKUP_ZONE = pl.nth(0), pl.nth(1), pl.nth(4)


@pytest.fixture(scope="module")
def mixed_density_scorer(make_dataset, geography, cache_directory):
    """Six thin years, with two dense months in the last one.

    Afternoon trips from zone 161 are slowed from 26 to 30 December in every year. Those from zone
    79 are slowed on one dense day only, 10 April 2018.
    """
    dense_periods = ("2018-04-01", "2018-04-29"), ("2018-12-04", "2019-01-01")
    dense = [
        synthetic.generate_city_trips(150_000, *map(np.datetime64, period), seed=seed)
        for seed, period in enumerate(dense_periods, start=1)
    ]
    date, is_afternoon = PICKUP_TIME.dt, PICKUP_TIME.dt.hour().is_between(12, 19)
    is_recurring = (PICKUP_ZONE == 161) & (date.month() == 12) & date.day().is_between(26, 30)
    is_one_off = (PICKUP_ZONE == 79) & (date.date() == dt.date(2018, 4, 10))
    extra_share = (is_afternoon & (is_recurring | is_one_off)).cast(float) * np.expm1(LOCAL_EFFECT)
    slowed = DROPOFF_TIME + (DROPOFF_TIME - PICKUP_TIME) * extra_share
    thin = synthetic.generate_city_trips(90_000, np.datetime64("2013-01-01"))
    trips = pl.concat([thin, *dense]).with_columns(slowed)
    overrides = ["features.robust_routes=false", "curves={rows=10_000, epochs=32, batch_size=256}"]
    recipe = load_recipe("default", [*SMALL_CURVE_OVERRIDES, *overrides])
    return Scorer(
        train_bundle(make_dataset(trips), geography, recipe, dt.date.max, cache_directory, None)
    )


def predict_zone_contrast(scorer, zone, time):
    """Return the mean log duration from `zone` minus that from zone 48, net of the true one."""

    def predict_excess(pickup):
        requests = pl.DataFrame({"dropoff_zone": synthetic.ZONES})
        requests = requests.with_columns(pickup_zone=pickup, requested_at=pl.lit(time))
        truth = synthetic.compute_true_log_seconds(pickup, synthetic.ZONES, np.datetime64(time))
        return np.mean(np.log(scorer.predict_frame(requests)["prediction"].to_numpy()) - truth)

    return predict_excess(zone) - predict_excess(48)


def test_recurring_local_holiday_effect_is_forecast_for_next_year(mixed_density_scorer):
    def predict(time):
        return predict_zone_contrast(mixed_density_scorer, 161, time)

    assert predict("2019-12-28T16:00") == pytest.approx(LOCAL_EFFECT, rel=0.3)
    assert abs(predict("2019-12-28T07:00")) < 0.05
    assert abs(predict("2019-11-09T16:00")) < 0.05


@pytest.mark.parametrize("hour", [12, 26])
def test_citywide_holiday_effect_is_recovered_through_its_night(mixed_density_scorer, hour):
    times = np.array(["2019-07-04", "2019-06-20", "2019-07-18"], "M8[ms]") + np.timedelta64(
        hour, "h"
    )
    requests = pl.DataFrame({"requested_at": times}).with_columns(pickup_zone=48, dropoff_zone=79)
    holiday, *ordinary = np.log(mixed_density_scorer.predict_frame(requests)["prediction"])
    assert holiday - np.mean(ordinary) == pytest.approx(synthetic.HOLIDAY_EFFECT, abs=0.09)


def test_one_dense_days_shock_is_not_forecast_for_next_year(mixed_density_scorer):
    for time in ("2019-04-09T16:00", "2019-04-10T16:00"):
        assert abs(predict_zone_contrast(mixed_density_scorer, 79, time)) < 0.05


def test_day_factors_are_recovered_despite_outliers():
    random = np.random.default_rng(0)
    factors, days = random.normal(0, 0.05, (30, 3)), np.arange(30).repeat(3_000)
    loadings = random.normal(size=(len(days), 3)) * [1, 2, 0.5]
    residuals = (loadings * factors[days]).sum(axis=1) + random.laplace(0, 0.1, len(days))
    residuals[::50] += 3 * np.sign(loadings[::50, 0])
    likelihoods, basis = measure_day_factors(loadings, residuals, np.ones(len(days)), days, 0.1)
    means = np.linalg.solve(likelihoods.precision, likelihoods.information[..., None])[..., 0]
    np.testing.assert_allclose(means @ basis.T, factors, atol=0.02)


def test_factor_regression_weights_days_alike_however_precise_one_is():
    random = np.random.default_rng(0)
    day_rows, is_event = np.arange(1_000), np.arange(N_DAYS) % 100 == 7
    observed = 0.2 * is_event[day_rows] + random.normal(0, 0.03, len(day_rows))
    precision = np.full(len(day_rows), 0.02**-2)
    observed[907], precision[907] = 0.28, 1e9
    days = DayLikelihoods(
        day_rows, precision[:, None, None], (precision * observed)[:, None], np.array([0.04**2])
    )
    forecast = forecast_day_factors(days, [np.ones((N_DAYS, 1)), is_event[:, None]])
    assert forecast.factors[1_007, 0] == pytest.approx(0.2, abs=0.025)
    assert forecast.factors[1_008, 0] == pytest.approx(0, abs=0.005)
    assert forecast.fitted[907, 0] == pytest.approx(0.28, abs=0.001)
    assert forecast.out_of_fold[907, 0] < forecast.factors[907, 0]


def test_trees_recover_residual_that_networks_left():
    random = np.random.default_rng(0)
    features = random.normal(size=(100_000, 3)).astype(np.float32)
    effect = 0.05 * np.sign(features[:, 1])
    residuals = effect + random.laplace(0, 0.1, len(effect))
    training_set = TreeTrainingSet(features, residuals, np.ones(len(effect)))
    trees = fit_curve_trees(training_set, load_recipe("default").curves, 0)
    recovered = OnnxGraph(trees.graph)(features)[:, 0]
    assert np.mean(recovered / effect) == pytest.approx(1, abs=0.25)


def test_interpolation_and_knot_weights_match_numpy():
    curves, minutes = torch.rand(2, 24, generator=torch.manual_seed(0)), torch.arange(1440.0)
    expected = np.interp(minutes, 60 * np.arange(24), curves[1])
    rows = torch.ones(len(minutes), dtype=torch.long)
    np.testing.assert_allclose(interpolate_curves(curves, rows, minutes), expected, atol=1e-5)
    np.testing.assert_allclose(compute_knot_weights(minutes, 24) @ curves[1], expected, atol=1e-5)


@pytest.mark.parametrize("shape", [(16, 40), (40, 16)])
def test_float32_muon_matches_torch_up_to_bfloat16_rounding(shape):
    initial, *gradients = torch.randn(4, *shape, generator=torch.manual_seed(0))

    def compute_change(optimizer_class, **options):
        matrix = torch.nn.Parameter(initial.clone())
        optimizer = optimizer_class([matrix], lr=0.01, weight_decay=0.1, **options)
        for matrix.grad in gradients:
            optimizer.step()
        return matrix.detach() - initial

    expected = compute_change(torch.optim.Muon, adjust_lr_fn="match_rms_adamw")
    assert (compute_change(Muon) - expected).norm() < 0.03 * expected.norm()


def test_route_constraints_adjust_rare_pairs_and_not_busy_ones(scorer, geography, monkeypatch):
    seconds = 300 + 120 * np.nan_to_num(geography.centroid_miles, posinf=0).astype(np.float32)
    trips = scorer.pairs["trips"][1:, 1:]
    slow, fast = (np.argwhere((trips == 0) & (trips.T > 20) & (seconds > 900))[k] for k in (0, -1))
    violating = seconds.copy()
    violating[tuple(slow)] *= 3
    violating[tuple(fast)] /= 4
    monkeypatch.setattr(constraints, "_predict_nights", lambda bundle, last_day: [violating])
    levels = constraints.enforce_route_constraints(scorer.bundle, geography, 0).reshape(
        N_ZONES, N_ZONES
    )
    adjusted = (violating * np.exp(levels))[:263, :263]
    assert (adjusted / adjusted.T).max() < 1.75
    assert (adjusted / find_shortest_two_leg_paths(adjusted)[0]).max() < 1.4
    assert levels[tuple(slow)] < -0.5 < 0.5 < levels[tuple(fast)]
    assert np.abs(levels[trips > 1_000]).max() < 0.02
