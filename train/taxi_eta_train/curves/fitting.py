"""The curve-networks stage: routes and hours from every trip, then the calendar from every year."""

from typing import NamedTuple

import numpy as np
import torch

from taxi_eta.domain.days import FIRST_DAY
from taxi_eta_train.baseline.season import YEAR_DAYS
from taxi_eta_train.curves.dataset import CurveDataset
from taxi_eta_train.curves.day_factors import measure_day_factors
from taxi_eta_train.curves.factor_regression import FactorForecast, forecast_day_factors
from taxi_eta_train.curves.factor_regressors import build_factor_regressors
from taxi_eta_train.curves.intervals import fit_curve_intervals
from taxi_eta_train.curves.network import CurveCascade
from taxi_eta_train.curves.network_training import TYPICAL_SECONDS, train_cascade
from taxi_eta_train.curves.results import FittedCurveNetworks, TreeTrainingSet, ValidationTrips
from taxi_eta_train.curves.settings import CurveConfig
from taxi_eta_train.data.dataset import EXTRA_FLEET
from taxi_eta_train.ensemble.intervals import Residuals, calibrate_intervals
from taxi_eta_train.features.columns import CURVE_INPUT, find_columns_with_role
from taxi_eta_train.members.networks.graph import export_network_to_onnx
from taxi_eta_train.members.networks.interpolation import compute_knot_weights
from taxi_eta_train.runtime.progress import log_duration
from taxi_eta_train.runtime.train_loop import get_device, to_tensor

_BATCH_ROWS = 4096
_MAX_STATISTICS_TRIPS = 100_000
_MAX_LEARNING_CURVE_TRIPS = 50_000
_MAX_INTERVAL_TRIPS = 1_000_000
_MAX_TREE_TRIPS = 1_000_000
_PRECISION_RANGE = 0.3, 2  # of a trip's log duration, relative to a typical trip's
_INTERVAL_HALF_LIFE_DAYS = 2 * YEAR_DAYS


class _SamplePredictions(NamedTuple):
    log_seconds: np.ndarray  # [trip, network], without the day effect
    loadings: np.ndarray  # [trip, factor]

    @property
    def precision(self) -> np.ndarray:
        """[trip]: longer trips have less noise in log seconds."""
        return np.clip(np.exp(self.log_seconds[:, -1]) / TYPICAL_SECONDS, *_PRECISION_RANGE)

    def compute_day_effect(self, factors: np.ndarray) -> np.ndarray:
        """Return [trip] log effects of [trip, factor] `factors`."""
        return np.einsum("tk,tk->t", self.loadings, factors)


def fit_curve_networks(
    dataset: CurveDataset, config: CurveConfig, holidays: bool, seed: int
) -> FittedCurveNetworks:
    """Train the networks, forecast their day factors, and fit intervals to what remains.

    With `holidays`, the forecast has terms for them.
    """
    torch.manual_seed(seed)
    random = np.random.default_rng(seed)
    sample, day_row = dataset.sample, dataset.sample.keys.day_row
    is_held_out = dataset.is_held_out[day_row]
    is_validation = is_held_out & sample.is_main_fleet
    days_back = day_row.max() - day_row

    def draw_trips(is_eligible: np.ndarray, max_count: int) -> np.ndarray:
        return np.sort(random.permutation(np.flatnonzero(is_eligible))[:max_count])

    # 1. Routes and hours, from every trip.
    features = dataset.featurize(sample.keys.take(draw_trips(~is_held_out, _MAX_STATISTICS_TRIPS)))
    columns, knot_count = dataset.tables.columns, dataset.tables.timeline.n_knots
    cascade = CurveCascade(columns, features, knot_count, config).to(get_device())
    trips = draw_trips(is_validation, _MAX_LEARNING_CURVE_TRIPS)
    main_fleet = sample.keys.fleet[sample.is_main_fleet][0]
    epochs = train_cascade(cascade, dataset, main_fleet, config)
    learning_curve = [_compute_mae(cascade, dataset, trips) for _ in epochs]

    # 2. The calendar, from every year.
    with log_duration("day factors"):
        predictions, forecast = _fit_day_factors(cascade, dataset, config.huber_delta, holidays)
    residuals = sample.targets.log_seconds - predictions.log_seconds[:, -1]

    # 3. Intervals, from a forecast to which the trip's own weeks did not contribute.
    day_effect = predictions.compute_day_effect(forecast.out_of_fold[day_row]) + sample.season_shift

    def get_residuals(trips: np.ndarray) -> Residuals:
        keys = sample.keys.take(trips)
        features = dataset.featurize(keys)
        features[:, cascade.factor_columns] = forecast.out_of_fold[keys.day_row]
        # Implausible trips have weight 0 for routes, but an interval has to allow for them.
        weight = np.where(keys.weight > 0, keys.weight, 1)
        return Residuals(
            features,
            (residuals[trips] - day_effect[trips]) / sample.interval_scale[trips],
            sample.targets.minute[trips],
            FIRST_DAY + keys.day_row,
            weight * 0.5 ** (days_back[trips] / _INTERVAL_HALF_LIFE_DAYS),
        )

    is_latest_year = days_back < days_back[is_validation].min() + YEAR_DAYS
    trips = draw_trips(~is_held_out, _MAX_INTERVAL_TRIPS)
    training = get_residuals(trips)
    intervals = fit_curve_intervals(columns, training, is_latest_year[trips], knot_count, seed)
    coverage = calibrate_intervals(
        intervals, get_residuals(np.flatnonzero(is_validation & is_latest_year))
    )

    # 4. The inputs of the tree stage and of the validation scores.
    trips = draw_trips(is_latest_year & ~is_held_out & (sample.keys.weight > 0), _MAX_TREE_TRIPS)
    is_input = np.isin(np.arange(len(columns)), find_columns_with_role(columns, CURVE_INPUT))
    tree_training_set = TreeTrainingSet(
        dataset.featurize(sample.keys.take(trips)) * is_input,
        (residuals - predictions.compute_day_effect(forecast.fitted[day_row]))[trips],
        (sample.keys.weight * predictions.precision)[trips],
    )
    trips = np.flatnonzero(is_validation)
    seconds = np.exp(predictions.log_seconds[trips].T + (day_effect + sample.log_scale)[trips])
    validation = ValidationTrips(
        dataset.featurize(sample.keys.take(trips)),
        np.exp(sample.targets.log_seconds + sample.log_scale)[trips],
        day_row[trips],
        dict(zip(config.networks, seconds, strict=True)),
    )

    last_curve = export_network_to_onnx(cascade, training.features)
    cascade.outputs_every_curve = True
    return FittedCurveNetworks(
        last_curve,
        export_network_to_onnx(cascade, training.features),
        export_network_to_onnx(intervals, training.features),
        forecast.factors,
        learning_curve,
        coverage,
        validation,
        tree_training_set,
    )


def _fit_day_factors(
    cascade: CurveCascade, dataset: CurveDataset, huber_delta: float, holidays: bool
) -> tuple[_SamplePredictions, FactorForecast]:
    """Return the sample's predictions and the factors' forecast, and put `cascade` in its basis."""
    keys = dataset.sample.keys
    predictions = _predict_sample(cascade, dataset, np.arange(len(keys.pair)))
    residuals = dataset.sample.targets.log_seconds - predictions.log_seconds[:, -1]
    is_used = (keys.weight > 0) & (keys.fleet != EXTRA_FLEET)
    days, basis = measure_day_factors(
        predictions.loadings[is_used],
        residuals[is_used],
        predictions.precision[is_used],
        keys.day_row[is_used],
        huber_delta,
    )
    cascade.day_effect.change_basis(to_tensor(basis))
    predictions = predictions._replace(loadings=predictions.loadings @ basis.astype(np.float32))
    regressors = build_factor_regressors(days.day_rows, dataset.day_regressors, holidays)
    return predictions, forecast_day_factors(days, regressors)


def _compute_mae(cascade: CurveCascade, dataset: CurveDataset, trips: np.ndarray) -> float:
    """Return the MAE in seconds on the rows `trips` of `dataset.sample`, without day factors."""
    predicted = np.exp(_predict_sample(cascade, dataset, trips).log_seconds[:, -1])
    observed = np.exp(dataset.sample.targets.log_seconds[trips])
    return float(np.mean(np.abs(predicted - observed) * np.exp(dataset.sample.log_scale[trips])))


@torch.no_grad()
def _predict_sample(
    cascade: CurveCascade, dataset: CurveDataset, trips: np.ndarray
) -> _SamplePredictions:
    """Run the networks on the rows `trips` of `dataset.sample`."""
    log_seconds, loadings = [], []
    for batch in np.array_split(trips, len(trips) // _BATCH_ROWS + 1):
        features = to_tensor(dataset.featurize(dataset.sample.keys.take(batch)))
        minute = to_tensor(dataset.sample.targets.minute[batch])
        knot_weights = compute_knot_weights(minute, dataset.tables.timeline.n_knots)
        curves = torch.stack(cascade.run_networks(features).curves, dim=1)  # [trip, network, knot]
        log_seconds.append((curves * knot_weights[:, None]).sum(dim=2).cpu())
        loadings.append(cascade.day_effect.compute_loadings(features, knot_weights).cpu())
    return _SamplePredictions(torch.cat(log_seconds).numpy(), torch.cat(loadings).numpy())
