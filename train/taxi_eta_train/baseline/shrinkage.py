"""Hierarchical shrinkage of per-pair means toward the means of groups of pairs."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from taxi_eta.domain.zones import N_ZONES
from taxi_eta_train.baseline.decomposition import compute_weighted_mean

SAME_ZONE = np.eye(N_ZONES)
ANY_ZONE = np.ones((N_ZONES, N_ZONES))

_REVERSE_PAIR_WEIGHT = 0.6  # of the opposite direction's residual, in a pair's prior
_MIN_KERNEL_WEIGHT = 1e-6  # smaller weights lead to subnormal floats, which are slow to multiply


class PoolingKernel(NamedTuple):
    """Defines each pair's group. Both fields are [zone, other zone] weights."""

    pickup: np.ndarray
    dropoff: np.ndarray

    def sum_groups(self, values: np.ndarray) -> np.ndarray:
        """Return the sum over each pair's group, broadcastable to the [..., pickup, dropoff] shape
        of `values`.
        """
        by_pickup = _apply_zone_weights(self.pickup, values)
        return _apply_zone_weights(self.dropoff, by_pickup.mT).mT


class ShrunkMeans(NamedTuple):
    """Both fields have shape [pair]."""

    prior: np.ndarray  # from the pair's groups and its opposite direction
    posterior: np.ndarray  # with the pair's own trips


def make_label_kernel(labels: np.ndarray) -> PoolingKernel:
    """Return a kernel that pools the pairs whose two ends have the same zone `labels`."""
    has_same_label = (labels[:, None] == labels).astype(float)
    return PoolingKernel(has_same_label, has_same_label)


def make_distance_kernel(
    zone_miles: np.ndarray, pickup_bandwidth: float, dropoff_bandwidth: float
) -> PoolingKernel:
    """Return a Gaussian kernel over [zone, zone] distances.

    Bandwidths are in miles. A bandwidth of 0 requires the same zone at that end.
    """
    return PoolingKernel(
        _compute_gaussian_weights(zone_miles, pickup_bandwidth),
        _compute_gaussian_weights(zone_miles, dropoff_bandwidth),
    )


def shrink_pair_means(
    totals: np.ndarray, counts: np.ndarray, kernels: Iterable[PoolingKernel], pseudocount: float
) -> ShrunkMeans:
    """Return the shrunk means `totals / counts`, which have shape [pair].

    `kernels` run from coarse to fine, and each fits the residuals of those before it. Within a
    group a pair's weight is at most 1, so frequent pairs cannot dominate it. `pseudocount` is the
    trip count at which a pair's own mean and its prior count equally.
    """
    totals, counts = totals.reshape(N_ZONES, N_ZONES), counts.reshape(N_ZONES, N_ZONES)
    means = compute_weighted_mean(totals, counts)
    own_weight = counts / (counts + pseudocount)
    # Trips within one zone are pooled only with each other.
    is_interzonal = 1 - SAME_ZONE
    intrazonal_weight, interzonal_weight = own_weight * SAME_ZONE, own_weight * is_interzonal
    prior = SAME_ZONE * (intrazonal_weight * means).sum() / (intrazonal_weight.sum() + 1)
    for kernel in kernels:
        group_residual = kernel.sum_groups(interzonal_weight * (means - prior))
        prior += is_interzonal * group_residual / (kernel.sum_groups(interzonal_weight) + 1)
    prior += _REVERSE_PAIR_WEIGHT * (interzonal_weight * (means - prior)).T
    posterior = prior + own_weight * (means - prior)
    return ShrunkMeans(prior.ravel(), posterior.ravel())


def shrink_segment_means(
    totals: np.ndarray, counts: np.ndarray, kernels: Iterable[tuple[PoolingKernel, float]]
) -> np.ndarray:
    """Return the means `totals / counts`, [pair, week segment], shrunk toward zero.

    `kernels` run from coarse to fine, each with its pseudocount in trips.
    """
    totals, counts = (
        np.ascontiguousarray(values.T, np.float32).reshape(-1, N_ZONES, N_ZONES)
        for values in (totals, counts)
    )
    effects = np.zeros_like(totals)
    for kernel, pseudocount in kernels:
        group_residual = kernel.sum_groups(totals - counts * effects)
        effects += group_residual / (kernel.sum_groups(counts) + pseudocount)
    return effects.reshape(len(effects), -1).T


def _apply_zone_weights(weights: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return `weights @ values`, or an array that broadcasts to it."""
    if weights is SAME_ZONE:
        return values
    if weights is ANY_ZONE:
        return values.sum(axis=-2, keepdims=True)
    return weights.astype(values.dtype) @ values


def _compute_gaussian_weights(zone_miles: np.ndarray, bandwidth: float) -> np.ndarray:
    if not bandwidth:
        return SAME_ZONE
    weights = np.exp(-0.5 * (zone_miles / bandwidth) ** 2)
    return np.where(weights > _MIN_KERNEL_WEIGHT, weights, 0)
