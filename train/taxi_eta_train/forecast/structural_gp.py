"""A structural time series in logs, fitted as a Gaussian process. Tables label it `profile`.

Trend, level, week, season and holidays are estimated jointly, so that they are not confounded. The
part that the zones share is forecast from their weighted mean, and each zone's deviation from that
mean is forecast separately.
"""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.ndimage import convolve1d
from scipy.special import softmax
from threadpoolctl import threadpool_limits

from taxi_eta_train.forecast.daily import CITY_ROW, DailySeries, Measure
from taxi_eta_train.forecast.kernels import build_kernels, get_prior_variances
from taxi_eta_train.forecast.series import HORIZON_DAYS, compute_nanmedian

_COUNT_OVERDISPERSION = 1.2  # the variance of a day's count, relative to a Poisson's
_COUNT_SMOOTHING_WEEKS = 7  # a day's expected count is the mean of its weekday over these weeks
_TRIP_LOG_VARIANCE = 0.37**2  # of one trip's duration
_UNKNOWN_DAY_VARIANCE = 1e6
_INTERCEPT_VARIANCE = 1.0
_ZONE_VARIANCE = 0.02  # keeps the busiest zones from dominating the weighted mean

_OUTLIER_Z_SCORE = 2.5
_OUTLIER_ITERATIONS = 2

# The shared forecast is a Bayesian model average over these multipliers of two prior stds.
_SEASON_SCALES = (1, 4, 16)
_LEVEL_SCALES = (1 / 3, 1, 3)
_SCALE_PRIOR_PENALTY = 3  # in log probability, per factor of e
_LIKELIHOOD_DAYS = 365
_MIN_DAYS_TO_SCALE_SEASON = 2 * 365  # with fewer, a one-off shock would pass for a season


class _Observations(NamedTuple):
    """One series. Both are [day]."""

    log_values: np.ndarray  # NaN if unknown
    noise_variance: np.ndarray


class _FittedProcess(NamedTuple):
    """A series in innovations form: standardized one-day-ahead errors, as in a Kalman filter."""

    mean: float
    cholesky_factor: np.ndarray  # lower triangular, over the observed days and the horizon
    innovations: np.ndarray  # [observed day]

    def predict(self, origins: Sequence[int]) -> np.ndarray:
        """Return [origin, HORIZON_DAYS]. The factor is triangular, so one fit serves them all."""
        deviations = [
            self.cholesky_factor[origin : origin + HORIZON_DAYS, :origin]
            @ self.innovations[:origin]
            for origin in origins
        ]
        return self.mean + np.array(deviations)

    def compute_residuals(self, noise_variance: np.ndarray) -> np.ndarray:
        """Return [day]: the posterior mean of independent noise with `noise_variance`."""
        day_count = len(self.innovations)
        observed_factor = self.cholesky_factor[:day_count, :day_count]
        return noise_variance * solve_triangular(observed_factor.T, self.innovations)

    def compute_log_likelihood(self, last_day_count: int) -> float:
        """Return that of the last days given the earlier ones, up to a constant."""
        predictive_std = self.cholesky_factor.diagonal()[: len(self.innovations)]
        log_likelihoods = -np.log(predictive_std) - self.innovations**2 / 2
        return float(log_likelihoods[-last_day_count:].sum())


class _SharedForecast(NamedTuple):
    log_forecasts: np.ndarray  # [origin, HORIZON_DAYS]
    outlier_variance: np.ndarray  # [day]


def forecast_structural_gp(history: DailySeries, measure: Measure) -> np.ndarray:
    """Return [series, HORIZON_DAYS] for the days after `history`, whose first row is the city."""
    return hindcast_structural_gp(history, measure, [history.day_count])[0]


@threadpool_limits.wrap(limits=1)  # more BLAS threads gain little, and busy-wait under load
def hindcast_structural_gp(
    history: DailySeries, measure: Measure, origins: Sequence[int]
) -> np.ndarray:
    """Return [origin, series, HORIZON_DAYS] from one fit, where `origins` are day indices.

    The result is in-sample: means, noise, outliers and scales are estimated from all of `history`,
    including the days after an origin. It can be training data, but never a validation forecast.
    """
    log_shift = 1 if measure == "trips" else 0
    log_values = np.log(history[measure] + log_shift)
    noise_variance = _compute_sampling_variance(history, measure)
    kernels = build_kernels(history.first_day, history.day_count + HORIZON_DAYS)
    shared_variances = get_prior_variances(measure, shared=True)

    city = _Observations(log_values[CITY_ROW], noise_variance[CITY_ROW])
    log_forecasts = [_forecast_shared_part(city, kernels, shared_variances, origins).log_forecasts]
    zone_logs, zone_noise = log_values[CITY_ROW + 1 :], noise_variance[CITY_ROW + 1 :]
    if len(zone_logs):
        zone_mean = _compute_zone_mean(zone_logs, zone_noise)
        shared = _forecast_shared_part(zone_mean, kernels, shared_variances, origins)
        zone_covariance = _sum_kernels(kernels, get_prior_variances(measure, shared=False))
        for logs, noise in zip(zone_logs, zone_noise, strict=True):
            deviation = _Observations(logs - zone_mean.log_values, noise + shared.outlier_variance)
            log_deviations = _fit_process(deviation, zone_covariance).predict(origins)
            log_forecasts.append(shared.log_forecasts + log_deviations)
    return np.maximum(np.exp(np.stack(log_forecasts, axis=1)) - log_shift, 0)


def _compute_sampling_variance(history: DailySeries, measure: Measure) -> np.ndarray:
    """Return [series, day]: the variance of a day's log value that is due to its few trips."""
    trip_counts = np.nan_to_num(history.trips)
    if measure == "pace":
        variance = _TRIP_LOG_VARIANCE / np.maximum(trip_counts, 1)
    else:
        is_same_weekday = np.arange(7 * (_COUNT_SMOOTHING_WEEKS - 1) + 1) % 7 == 0
        expected_counts = convolve1d(trip_counts, is_same_weekday / _COUNT_SMOOTHING_WEEKS)
        variance = _COUNT_OVERDISPERSION / (expected_counts + 1)
    return np.where(np.isnan(history[measure]), _UNKNOWN_DAY_VARIANCE, variance)


def _compute_zone_mean(log_values: np.ndarray, noise_variance: np.ndarray) -> _Observations:
    """Return the inverse-variance weighted mean of the centered zones. Inputs are [zone, day]."""
    centered = log_values - compute_nanmedian(log_values)[:, None]
    zone_variance = np.median(noise_variance, axis=1, keepdims=True) + _ZONE_VARIANCE
    weights = ~np.isnan(centered) / zone_variance
    with np.errstate(invalid="ignore"):  # a day with no known zone becomes NaN
        weights /= weights.sum(axis=0)
    mean = (weights * np.nan_to_num(centered)).sum(axis=0)
    variance = (weights**2 * noise_variance).sum(axis=0)
    return _Observations(mean, np.nan_to_num(variance, nan=_UNKNOWN_DAY_VARIANCE))


def _forecast_shared_part(
    series: _Observations,
    kernels: dict[str, np.ndarray],
    variances: dict[str, float],
    origins: Sequence[int],
) -> _SharedForecast:
    """Average the forecasts over the season's and level's scales, by posterior probability."""
    outlier_variance = _estimate_outlier_variance(
        series, _sum_kernels(kernels, variances), variances["daily_noise"]
    )
    series = _Observations(series.log_values, series.noise_variance + outlier_variance)
    season_scales = _SEASON_SCALES if len(series.log_values) >= _MIN_DAYS_TO_SCALE_SEASON else (1,)
    log_forecasts, log_posteriors = [], []
    for season_scale, level_scale in product(season_scales, _LEVEL_SCALES):
        scaled_variances = variances | {
            "season": season_scale**2 * variances["season"],
            "level": level_scale**2 * variances["level"],
        }
        process = _fit_process(series, _sum_kernels(kernels, scaled_variances))
        log_prior = -_SCALE_PRIOR_PENALTY * np.abs(np.log([season_scale, level_scale])).sum()
        log_forecasts.append(process.predict(origins))
        log_posteriors.append(process.compute_log_likelihood(_LIKELIHOOD_DAYS) + log_prior)
    average = np.average(log_forecasts, axis=0, weights=softmax(log_posteriors))
    return _SharedForecast(average, outlier_variance)


def _estimate_outlier_variance(
    series: _Observations, covariance: np.ndarray, daily_variance: float
) -> np.ndarray:
    """Return [day]: extra variance that down-weights a blizzard or an incomplete last day."""
    inlier_variance = series.noise_variance + daily_variance
    outlier_variance = np.zeros(len(series.log_values))
    for _ in range(_OUTLIER_ITERATIONS):
        reweighted = _Observations(series.log_values, series.noise_variance + outlier_variance)
        process = _fit_process(reweighted, covariance)
        residuals = process.compute_residuals(inlier_variance + outlier_variance)
        squared_z_scores = np.where(np.isnan(series.log_values), 0, residuals**2 / inlier_variance)
        outlier_variance = inlier_variance * np.maximum(squared_z_scores - _OUTLIER_Z_SCORE**2, 0)
    return outlier_variance


def _sum_kernels(kernels: dict[str, np.ndarray], variances: dict[str, float]) -> np.ndarray:
    """Return the [day, day] covariance of the sum of the components and an intercept."""
    components = (variance * kernels[name] for name, variance in variances.items())
    return _INTERCEPT_VARIANCE + np.asarray(sum(components))


def _fit_process(series: _Observations, covariance: np.ndarray) -> _FittedProcess:
    """`covariance` spans the observed days and the horizon after them."""
    log_values, day_count = series.log_values, len(series.log_values)
    mean = float(compute_nanmedian(log_values))
    noise_variance = np.where(np.isnan(log_values), _UNKNOWN_DAY_VARIANCE, series.noise_variance)
    noisy_covariance = covariance.copy()
    noisy_covariance[np.diag_indices(day_count)] += noise_variance
    # The matrix is symmetric, and its transpose is in the memory order that LAPACK needs.
    factor = cholesky(noisy_covariance.T, lower=True, overwrite_a=True, check_finite=False)
    centered = np.nan_to_num(log_values - mean)
    innovations = solve_triangular(
        factor[:day_count, :day_count], centered, lower=True, check_finite=False
    )
    return _FittedProcess(mean, factor, innovations)
