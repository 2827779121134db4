"""95% confidence intervals for a mean over trips, clustered by day.

Errors within a day are correlated, so the sample size is the number of days. The standard error is
the leave-one-cluster-out jackknife's and the critical value is Student's t, which together hold the
confidence level down to two clusters.
"""

import math
from typing import NamedTuple

import numpy as np

# The 0.975 quantile of Student's t by degrees of freedom. Scoring does not depend on SciPy.
_T_QUANTILES = {
    1: 12.706,
    1.5: 6.017,
    2: 4.303,
    3: 3.182,
    5: 2.571,
    10: 2.228,
    30: 2.042,
    math.inf: 1.960,
}


class ConfidenceInterval(NamedTuple):
    """A mean and the bounds of its 95% confidence interval."""

    mean: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.mean:+.2f} ({self.low:+.2f}, {self.high:+.2f})"


class _MeanEstimate(NamedTuple):
    mean: float
    variance: float  # of the mean
    degrees_of_freedom: float


def estimate_mean_ci(*samples: tuple[np.ndarray, np.ndarray]) -> ConfidenceInterval:
    """Return the interval of the unweighted average of the means of independent `samples`.

    Each sample is `(values, clusters)`, both [trip], where a cluster is usually a day number.
    The interval is unbounded if a sample has only one cluster.
    """
    estimates = []
    for values, clusters in samples:
        _, cluster_index = np.unique(clusters, return_inverse=True)
        sums, counts = np.bincount(cluster_index, values), np.bincount(cluster_index)
        estimates.append(_estimate_jackknife_mean(sums, counts))
    return _combine_estimates(estimates)


def estimate_mean_ci_from_sums(sums: np.ndarray, counts: np.ndarray) -> ConfidenceInterval:
    """Return the interval of one sample's mean, from each cluster's sum and count of values."""
    return _combine_estimates([_estimate_jackknife_mean(sums, counts)])


def _estimate_jackknife_mean(sums: np.ndarray, counts: np.ndarray) -> _MeanEstimate:
    cluster_count = len(counts)
    mean = float(sums.sum() / counts.sum())
    if cluster_count < 2:
        return _MeanEstimate(mean, math.inf, 1)
    leave_one_out_means = (sums.sum() - sums) / (counts.sum() - counts)
    variance = (cluster_count - 1) * np.mean((leave_one_out_means - mean) ** 2)
    # Kish's effective sample size: a day with few trips adds little information on the variance.
    effective_cluster_count = 1 / np.sum((counts / counts.sum()) ** 2)
    return _MeanEstimate(mean, float(variance), max(float(effective_cluster_count) - 1, 1))


def _combine_estimates(estimates: list[_MeanEstimate]) -> ConfidenceInterval:
    means, variances, degrees_of_freedom = np.array(estimates).T
    mean, total_variance = float(means.mean()), float(variances.sum())
    half_width = math.sqrt(total_variance) / len(estimates)
    if 0 < total_variance < math.inf:
        # The Welch-Satterthwaite equation.
        variance_shares = variances / total_variance
        half_width *= _get_t_quantile(1 / np.sum(variance_shares**2 / degrees_of_freedom))
    return ConfidenceInterval(mean, mean - half_width, mean + half_width)


def _get_t_quantile(degrees_of_freedom: float) -> float:
    """Return the 0.975 quantile, whose log is nearly linear in 1 / `degrees_of_freedom`."""
    knots = sorted(_T_QUANTILES, reverse=True)
    log_quantiles = np.log([_T_QUANTILES[knot] for knot in knots])
    return math.exp(np.interp(1 / degrees_of_freedom, 1 / np.array(knots), log_quantiles))
