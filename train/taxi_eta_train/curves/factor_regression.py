"""Forecasts the day factors from the calendar, by empirical-Bayes ridge regression.

    a day's factors = calendar regressors @ coefficients + that day's own noise

The noise (weather, closures) has a variance that no number of trips reduces. So a million trips on
one Tuesday count as one well-measured Tuesday, and the thinly sampled years still inform holidays.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, lapack

from taxi_eta_train.curves.day_factors import DayLikelihoods

_HALF_LIFE_DAYS = 4 * 365  # of a day's likelihood, since the loadings describe today's streets
_EVIDENCE_ITERATIONS = 3
_GAUSS_SEIDEL_SWEEPS = 4
_DEGREES_OF_FREEDOM = 4  # of the Student-t day noise
_INITIAL_NOISE_SHARE = 0.6  # of a factor's variance
_INITIAL_PRIOR_RATIO = 1.0  # a coefficient's variance over the day noise's
# Each variance is shrunk toward a pooled value, with this weight in effective observations.

_HYPERPRIOR_WEIGHT = 3
_FOLD_DAYS = 28
_FOLD_COUNT = 5


class FactorForecast(NamedTuple):
    """Every field is [calendar row, factor]."""

    factors: np.ndarray
    fitted: np.ndarray  # on observed days, with the day's own noise
    out_of_fold: np.ndarray  # on observed days, as forecast without the surrounding weeks


class _Hyperparameters(NamedTuple):
    prior_variance: np.ndarray  # [term, factor]
    term_scale: np.ndarray  # [term]: a factor of `prior_variance`, large for an outlying holiday
    noise_variance: np.ndarray  # [factor]
    day_weight: np.ndarray  # [day], at most 1: divides the noise variance of an outlying day


class _Solution(NamedTuple):
    coefficients: np.ndarray  # [term, factor]
    determined_share: np.ndarray  # [term, factor]: how far the data, not the prior, sets each
    day_noise: np.ndarray  # [day, factor]: posterior mean
    noise_determined_share: np.ndarray  # [day, factor]


def forecast_day_factors(days: DayLikelihoods, blocks: Sequence[np.ndarray]) -> FactorForecast:
    """Regress the factors on `blocks`, each [calendar row, term] with its own prior variance."""
    recency = 0.5 ** ((days.day_rows[-1] - days.day_rows) / _HALF_LIFE_DAYS)
    days = days._replace(
        precision=days.precision * recency[:, None, None],
        information=days.information * recency[:, None],
    )
    blocks = [block for block in blocks if block[days.day_rows].any()]
    regressors = np.hstack(blocks).astype(np.float32)
    is_in_block = np.repeat(np.eye(len(blocks)), [block.shape[1] for block in blocks], axis=1)
    noise_variance = _INITIAL_NOISE_SHARE * days.variance
    prior_variance = np.tile(_INITIAL_PRIOR_RATIO * noise_variance, (regressors.shape[1], 1))
    hyperparameters = _Hyperparameters(
        prior_variance, np.ones(len(prior_variance)), noise_variance, np.ones(len(days.day_rows))
    )
    solution = _solve_ridge(days, regressors, hyperparameters)
    for _ in range(_EVIDENCE_ITERATIONS):
        hyperparameters = _update_hyperparameters(hyperparameters, solution, is_in_block)
        solution = _solve_ridge(days, regressors, hyperparameters)

    factors = regressors @ solution.coefficients
    fitted, out_of_fold = factors.copy(), factors.copy()
    fitted[days.day_rows] += solution.day_noise
    fold = days.day_rows // _FOLD_DAYS % _FOLD_COUNT
    for excluded_fold in np.unique(fold):
        is_kept = fold != excluded_fold
        kept = hyperparameters._replace(day_weight=hyperparameters.day_weight[is_kept])
        coefficients = _solve_ridge(days.take(is_kept), regressors, kept).coefficients
        excluded_rows = days.day_rows[~is_kept]
        out_of_fold[excluded_rows] = regressors[excluded_rows] @ coefficients
    return FactorForecast(factors, fitted, out_of_fold)


def _solve_ridge(
    days: DayLikelihoods, regressors: np.ndarray, hyperparameters: _Hyperparameters
) -> _Solution:
    """Return the posterior mean, with each day's own noise integrated out."""
    design, prior_precision = regressors[days.day_rows], 1 / hyperparameters.prior_variance
    factor_count = len(days.variance)
    noise_variance = hyperparameters.noise_variance / hyperparameters.day_weight[:, None]
    attenuation = np.linalg.inv(np.eye(factor_count) + days.precision * noise_variance[:, None])
    precision = attenuation @ days.precision  # [day, factor, factor]
    information = np.einsum("dij,dj->di", attenuation, days.information)
    own_precision = np.einsum("dkk->dk", precision).clip(0)

    # The factors are only weakly coupled, so each is solved exactly in turn, given the others.
    inverse_roots = []
    for factor in range(factor_count):
        weighted = design * np.sqrt(own_precision[:, factor, None], dtype=np.float32)
        hessian = weighted.T @ weighted + np.diag(prior_precision[:, factor])
        inverse_roots.append(lapack.dtrtri(cholesky(hessian, lower=True), lower=True)[0])
    coefficients, fitted = np.zeros(prior_precision.shape), np.zeros(information.shape)
    for _ in range(_GAUSS_SEIDEL_SWEEPS):
        for factor, root in enumerate(inverse_roots):
            day_scores = information[:, factor] - (precision[:, factor] * fitted).sum(axis=1)
            gradient = day_scores.astype(np.float32) @ design
            gradient = gradient - prior_precision[:, factor] * coefficients[:, factor]
            coefficients[:, factor] += root.T @ (root @ gradient)
            fitted[:, factor] = design @ coefficients[:, factor].astype(np.float32)

    posterior_variance = np.column_stack([np.square(root).sum(axis=0) for root in inverse_roots])
    return _Solution(
        coefficients,
        determined_share=(1 - posterior_variance * prior_precision).clip(0),
        day_noise=noise_variance * (information - np.einsum("dij,dj->di", precision, fitted)),
        noise_determined_share=noise_variance * own_precision,
    )


def _update_hyperparameters(
    previous: _Hyperparameters, solution: _Solution, is_in_block: np.ndarray
) -> _Hyperparameters:
    """Take one step of MacKay's evidence maximization. `is_in_block` is [block, term]."""
    noise_squares, noise_shares = solution.day_noise**2, solution.noise_determined_share
    outlyingness = (noise_squares / previous.noise_variance).sum(axis=1)
    day_weight = (_DEGREES_OF_FREEDOM + noise_shares.sum(axis=1)) / (
        _DEGREES_OF_FREEDOM + outlyingness
    )
    day_weight = day_weight.clip(max=1)

    # The coefficients use up some of the days' degrees of freedom.
    typical_share = (noise_shares**2).sum(axis=0) / noise_shares.sum(axis=0).clip(1e-9)
    freedom = noise_shares.sum(axis=0) - typical_share * solution.determined_share.sum(axis=0)
    noise_variance = _shrink_variance(
        day_weight @ noise_squares, freedom.clip(0), previous.noise_variance
    )

    # A coefficient's prior variance is a product: its block's for that factor, times its term's.
    squares, counts = solution.coefficients**2, solution.determined_share
    block_squares = is_in_block @ (squares / previous.term_scale[:, None])  # [block, factor]
    block_counts = is_in_block @ counts
    block_ratio = _shrink_variance(
        (block_squares / noise_variance).sum(axis=1), block_counts.sum(axis=1), _INITIAL_PRIOR_RATIO
    )
    pooled_variance = np.outer(block_ratio, noise_variance)
    variance = is_in_block.T @ _shrink_variance(block_squares, block_counts, pooled_variance)
    term_scale = _shrink_variance((squares / variance).sum(axis=1), counts.sum(axis=1), 1)
    return _Hyperparameters(variance * term_scale[:, None], term_scale, noise_variance, day_weight)


def _shrink_variance(
    sum_of_squares: np.ndarray, count: np.ndarray, pooled: np.ndarray | float
) -> np.ndarray:
    return (sum_of_squares + _HYPERPRIOR_WEIGHT * pooled) / (count + _HYPERPRIOR_WEIGHT)
