"""Measures each day's factors from its trips, given the trained network's loadings."""

from typing import NamedTuple

import numpy as np

_NEWTON_ITERATIONS = 3
_FACTOR_PRIOR_STD = 0.05  # a weak prior that stabilizes the iteration on days with few trips
_MIN_EIGENVALUE_RATIO = 1e-5
_MIN_FACTOR_VARIANCE = 1e-3**2
_RELIABLE_TRIP_COUNT = 2_000  # with far fewer, a day's factors are mostly sampling noise


class DayLikelihoods(NamedTuple):
    """A Gaussian likelihood of each observed day's factors, in information form."""

    day_rows: np.ndarray  # [day], ascending calendar rows
    precision: np.ndarray  # [day, factor, factor]
    information: np.ndarray  # [day, factor]: the precision times the mean
    variance: np.ndarray  # [factor]: of the factors between days

    def take(self, is_kept: np.ndarray) -> "DayLikelihoods":
        """Return the days where the [day] mask `is_kept` is true."""
        days = self.day_rows[is_kept], self.precision[is_kept], self.information[is_kept]
        return DayLikelihoods(*days, self.variance)


def measure_day_factors(
    loadings: np.ndarray,
    residuals: np.ndarray,
    weight: np.ndarray,
    day_rows: np.ndarray,
    huber_delta: float,
) -> tuple[DayLikelihoods, np.ndarray]:
    """Fit `residuals` = `loadings` @ factors for each day, by Huber regression.

    `loadings` is [trip, factor], and the other arrays are [trip]. Returns the likelihoods and a
    basis, such that the loadings' factors = basis @ the likelihoods' factors. In that basis the
    factors are uncorrelated between days, and a unit of each moves log durations by 1, as an RMS.
    """
    days, trip_counts = np.unique(day_rows, return_counts=True)
    trips_by_day = np.split(np.argsort(day_rows, kind="stable"), np.cumsum(trip_counts)[:-1])
    grams = np.array([(loadings[t].T * weight[t]) @ loadings[t] for t in trips_by_day], float)
    eigenvalues, eigenvectors = np.linalg.eigh(grams.sum(axis=0) / weight.sum())
    whitening = eigenvectors / np.sqrt(eigenvalues + _MIN_EIGENVALUE_RATIO * eigenvalues.max())
    grams = whitening.T @ grams @ whitening

    factors = np.zeros(grams.shape[:2])
    prior_precision = np.eye(len(whitening)) / _FACTOR_PRIOR_STD**2
    scores = np.empty_like(factors)
    for _ in range(_NEWTON_ITERATIONS):
        inlier_weight = squared_scores = 0.0
        for day, trips in enumerate(trips_by_day):
            errors = residuals[trips] - loadings[trips] @ (whitening @ factors[day])
            trip_scores = weight[trips] * errors.clip(-huber_delta, huber_delta)
            scores[day] = trip_scores @ loadings[trips] @ whitening
            inlier_weight += weight[trips] @ (np.abs(errors) < huber_delta)
            squared_scores += trip_scores @ trip_scores
        # The sandwich estimate: only inliers give the Huber loss curvature.
        curvature = max(inlier_weight / weight.sum(), 0.05)
        noise_variance = max(squared_scores / weight.sum(), 1e-6) / curvature**2
        precision = grams / noise_variance
        information = (
            scores / (curvature * noise_variance) + (precision @ factors[..., None])[..., 0]
        )
        factors = np.linalg.solve(precision + prior_precision, information[..., None])[..., 0]

    reliability = (trip_counts / (trip_counts + _RELIABLE_TRIP_COUNT)) ** 2
    centered = factors - np.average(factors, axis=0, weights=reliability)
    variance, rotation = np.linalg.eigh((centered.T * reliability) @ centered / reliability.sum())
    likelihoods = DayLikelihoods(
        days,
        rotation.T @ precision @ rotation,
        information @ rotation,
        variance.clip(_MIN_FACTOR_VARIANCE),
    )
    return likelihoods, whitening @ rotation
