"""Fits a fleet's correction to its sampled trips, one two-week block at a time, oldest first.

A block's log residuals are split by backfitting into a common level and additive effects. Each
coefficient takes a Kalman step, and the correction changes only within the block's support.
"""

from collections.abc import Iterable, Iterator
from statistics import NormalDist
from typing import Literal, NamedTuple

import numpy as np

from taxi_eta.domain.areas import AREAS, PERIOD_OF_HOUR, PERIODS, REGION_OF_AREA, WEEK_SEGMENTS
from taxi_eta.domain.days import TRAFFIC_DAY_START, to_traffic_day
from taxi_eta.domain.fleets import FLEETS
from taxi_eta.domain.zones import N_PAIRS
from taxi_eta.model.traffic import HOURS_PER_WEEK, Correction, to_hour_of_week
from taxi_eta.scoring.scorer import Scorer
from taxi_eta.updating import support
from taxi_eta.updating.state import TripResiduals, load_initial_correction
from taxi_eta.updating.support import CELL_AREA, PairAttributes, compute_quantile

BLOCK_DAYS = 14
PRIOR_DEGREES_OF_FREEDOM = 2

_RANK = 3  # of the pair-by-hour term
_MIN_SHIFT_DAYS = 4  # a large change over fewer days is more likely weather
_COVERAGE = 0.8
_P90_Z_SCORE = NormalDist().inv_cdf(0.9)
_DAY_NOISE_STD = 0.05  # of any coefficient on one day, as from weather
_HALF_LIFE_DAYS = 270  # at which a posterior variance returns to its prior
_OUTLIER_DAY_LOG_DISTANCE = 0.12
_HUBER_STDS = 1.3
_BACKFIT_ITERATIONS = 3
_MIN_REPRESENTATIVE_SUPPORT = 0.25  # a random sample of any fleet has this mean support, or more
_INTERVAL_PRIOR_TRIPS, _INTERVAL_PRIOR_DAYS = 1_000, 2

_traffic_hours = (np.arange(len(CELL_AREA)) - TRAFFIC_DAY_START // 60) % HOURS_PER_WEEK
CELL_SEGMENT = (_traffic_hours >= 5 * 24) * len(PERIODS) + PERIOD_OF_HOUR[_traffic_hours % 24]


class Effect(NamedTuple):
    """One coefficient, a log factor, per group of pairs or of cells."""

    axis: Literal["pair", "cell", "flex_fare"]  # the last is by pair, for Flex Fare trips only
    groups: np.ndarray  # [pair] or [cell]
    prior_std: float


class Estimate(NamedTuple):
    """The posterior of an effect's coefficients. Both arrays are [group]."""

    change: np.ndarray
    variance: np.ndarray


class BlockFit(NamedTuple):
    estimates: dict[str, Estimate]  # by effect
    residuals: np.ndarray  # [trip] after every change


def build_effects(pairs: PairAttributes) -> dict[str, Effect]:
    """Return the effects by name, coarse ones first so that they explain what they can."""
    segment_count = len(WEEK_SEGMENTS)
    region_segments = REGION_OF_AREA[CELL_AREA] * segment_count + CELL_SEGMENT
    return {
        "level": Effect("pair", np.zeros(N_PAIRS, np.intp), 0.04),
        "flex_fare_by_area": Effect("flex_fare", pairs.area, 0.07),
        "flex_fare_by_length": Effect("flex_fare", pairs.length_bin // 2, 0.08),
        "area": Effect("pair", pairs.area, 0.02),
        "region_by_segment": Effect("cell", region_segments, 0.02),
        "pickup": Effect("pair", support.PAIR_PICKUP, 0.03),
        "dropoff": Effect("pair", support.PAIR_DROPOFF, 0.03),
        "pair": Effect("pair", np.arange(N_PAIRS), 0.055),
    }


def split_into_blocks(trips: TripResiduals) -> Iterator[np.ndarray]:
    """Yield the row indices of each fleet's blocks, oldest first. A block starts on a Monday."""
    block_ids = (to_traffic_day(trips.time) + 3) // BLOCK_DAYS * len(FLEETS) + trips.fleet
    return (np.flatnonzero(block_ids == block_id) for block_id in np.unique(block_ids))


def refit_corrections(
    scorer: Scorer, trips: TripResiduals, fleets: Iterable[int]
) -> dict[int, Correction]:
    """Return the correction of each of `fleets` for `scorer`'s bundle, fitted to `trips`."""
    pairs = PairAttributes.from_scorer(scorer)
    return {
        fleet: _fit_correction(
            trips.take(trips.fleet == fleet),
            load_initial_correction(scorer.bundle, FLEETS[fleet]),
            pairs,
        )
        for fleet in fleets
    }


def _fit_correction(trips: TripResiduals, initial: Correction, pairs: PairAttributes) -> Correction:
    """Return `initial` continued through the `trips` of one fleet."""
    effects, correction, previous_day = build_effects(pairs), initial, 0
    variances = {name: np.zeros(effect.groups.max() + 1) for name, effect in effects.items()}
    for rows in split_into_blocks(trips):
        block = trips.take(rows)
        block = block.take(~support.detect_truncated_trips(block, pairs))
        if not len(block.key):
            continue
        retention = 0.5 ** ((block.day.max() - previous_day) / _HALF_LIFE_DAYS)
        for name, effect in effects.items():
            variances[name] = retention * variances[name] + (1 - retention) * effect.prior_std**2
        correction = _append_row(correction, block.day.min())
        correction, variances = _fit_block(block, correction, effects, variances, pairs)
        previous_day = block.day.max()
    return correction


def _append_row(correction: Correction, first_day: int) -> Correction:
    """Return a copy in which a duplicate of the last row applies from `first_day` on."""
    earlier_days = correction.first_days[correction.first_days < first_day]
    rows = [*range(len(earlier_days) + 1), -1]
    return correction._replace(
        first_days=np.append(earlier_days, first_day),
        log_levels=correction.log_levels[rows],
        interval_scales=correction.interval_scales[rows],
    )


def _fit_block(
    trips: TripResiduals,
    correction: Correction,
    effects: dict[str, Effect],
    variances: dict[str, np.ndarray],
    pairs: PairAttributes,
) -> tuple[Correction, dict[str, np.ndarray]]:
    """Return `correction` with its last row fitted to `trips`, and the posterior variances."""
    area, passengers = pairs.area[trips.pair], trips.passengers
    residuals = trips.log_residual - correction.compute_log_level(
        area, trips.pair, trips.time, passengers
    )
    is_inlier = ~_detect_outlier_days(to_traffic_day(trips.time), residuals)
    trips, residuals = trips.take(is_inlier), residuals[is_inlier]
    days = np.unique(to_traffic_day(trips.time))
    cell = pairs.area[trips.pair] * HOURS_PER_WEEK + to_hour_of_week(trips.time // 60)
    pair_support = support.compute_pair_support(trips.pair, pairs)
    cell_support = support.compute_cell_support(cell, days)
    weights = pair_support[trips.pair] * cell_support[cell]
    estimates, residuals = _backfit(trips, cell, residuals, weights, effects, variances, len(days))

    # The level's variance and the interval scale are fleet-wide, so a slice barely moves them.
    mean_support = np.average(pair_support, weights=pairs.reference_counts) * cell_support.mean()
    breadth = min(mean_support / _MIN_REPRESENTATIVE_SUPPORT, 1)
    posterior = {name: estimate.variance for name, estimate in estimates.items()}
    posterior["level"] = breadth * posterior["level"] + (1 - breadth) * variances["level"]
    fitted_scale = np.quantile(trips.compute_conformity_scores(residuals), _COVERAGE)
    gain = breadth / (1 + _INTERVAL_PRIOR_TRIPS / weights.sum() + _INTERVAL_PRIOR_DAYS / len(days))
    correction.interval_scales[-1] += gain * (fitted_scale - correction.interval_scales[-1])

    changes = dict.fromkeys(("pair", "cell", "flex_fare"), np.zeros(1))
    for name, effect in effects.items():
        changes[effect.axis] = changes[effect.axis] + estimates[name].change[effect.groups]
    flex_share = np.average(trips.is_flex_fare, weights=weights)
    pair_change = changes["pair"] - flex_share * changes["flex_fare"]
    # A block of nearly all Flex Fare trips is a slice too: its change is not the metered trips'.
    metered_support = min((1 - flex_share) / _MIN_REPRESENTATIVE_SUPPORT, 1)
    flex_change = pair_support * (changes["flex_fare"] + (1 - metered_support) * pair_change)
    flex_levels = (correction.flex_fare_log_levels + flex_change).astype(np.float32)
    correction = correction._replace(flex_fare_log_levels=flex_levels)
    pair_support = pair_support * metered_support
    return apply_changes(
        correction, pair_change, changes["cell"], pair_support, cell_support, pairs
    ), posterior


def _backfit(
    trips: TripResiduals,
    cell: np.ndarray,
    residuals: np.ndarray,
    weights: np.ndarray,
    effects: dict[str, Effect],
    variances: dict[str, np.ndarray],
    day_count: int,
) -> BlockFit:
    """Fit `effects`, with prior `variances`, to the log `residuals` of `trips`."""
    # Centring the indicator lets Flex Fare trips inform the other effects too.
    flex_covariate = trips.is_flex_fare - np.average(trips.is_flex_fare, weights=weights)
    trip_std = (trips.lower_width + trips.upper_width) / (2 * _P90_Z_SCORE)
    estimates = {name: Estimate(np.zeros_like(prior), prior) for name, prior in variances.items()}
    # The intercept is not shrunk until the end, or the effects would absorb the remainder.
    intercept = np.median(residuals)
    residuals = residuals - intercept
    for _ in range(_BACKFIT_ITERATIONS):
        # Huber weights, because the median minimizes the absolute error.
        precision = weights / trip_std / np.maximum(_HUBER_STDS * trip_std, np.abs(residuals))
        mean_residual = np.average(residuals, weights=precision)
        intercept, residuals = intercept + mean_residual, residuals - mean_residual
        for name, effect in effects.items():
            if name == "level":
                continue
            group = effect.groups[cell if effect.axis == "cell" else trips.pair]
            covariate = flex_covariate if effect.axis == "flex_fare" else 1.0
            residuals += estimates[name].change[group] * covariate
            group_count = len(variances[name])
            precisions = np.bincount(group, precision * covariate**2, group_count) + 1e-9
            means = np.bincount(group, precision * covariate * residuals, group_count) / precisions
            estimates[name] = _compute_kalman_step(means, precisions, variances[name], day_count)
            residuals -= estimates[name].change[group] * covariate
    level = _compute_kalman_step(intercept, precision.sum(), variances["level"], day_count)
    return BlockFit(estimates | {"level": level}, residuals + intercept - level.change)


def _detect_outlier_days(day: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """Return a mask of the trips on days, such as storms, whose median residual is far from the
    block's and does not recur a week apart.
    """
    days, day_index, counts = np.unique(day, return_inverse=True, return_counts=True)
    medians = np.array([np.median(residuals[day == each]) for each in days])
    block_median = compute_quantile(medians, 0.5, counts)
    tolerance = _OUTLIER_DAY_LOG_DISTANCE + 0.7 / np.sqrt(counts)  # about two standard errors
    is_week_apart = np.abs(days[:, None] - days) == 7
    is_similar = np.abs(medians[:, None] - medians) < _OUTLIER_DAY_LOG_DISTANCE
    recurs = (is_week_apart & is_similar).any(axis=1)
    return ((np.abs(medians - block_median) > tolerance) & ~recurs)[day_index]


def _compute_kalman_step(
    means: np.ndarray, precisions: np.ndarray, variances: np.ndarray, day_count: int
) -> Estimate:
    """Update coefficients with prior `variances` from mean residuals over `day_count` days."""
    noise = 1 / precisions + _DAY_NOISE_STD**2 / day_count
    if day_count >= _MIN_SHIFT_DAYS:
        # A Student's t prior, so that a large shift, as when a bridge closes, is not shrunk away.
        squared_z_scores = means**2 / (variances + noise)
        inflation = (PRIOR_DEGREES_OF_FREEDOM + squared_z_scores) / (PRIOR_DEGREES_OF_FREEDOM + 1)
        variances = variances * np.maximum(inflation, 1)
    else:
        means = np.clip(means, -2 * np.sqrt(noise), 2 * np.sqrt(noise))
    gain = variances / (variances + noise)
    return Estimate(gain * means, (1 - gain) * variances)


def apply_changes(
    correction: Correction,
    pair_change: np.ndarray,
    cell_change: np.ndarray,
    pair_support: np.ndarray,
    cell_support: np.ndarray,
    pairs: PairAttributes,
) -> Correction:
    """Add `pair_support * cell_support * (pair_change + cell_change)` to `correction`.

    Each area's median goes into the last row, in place, and the rest into the low-rank term.
    """
    in_area = pairs.area == np.arange(len(AREAS))[:, None]  # [area, pair]
    pair_change, counts = pair_support * pair_change, pairs.reference_counts
    area_support = np.bincount(pairs.area, counts * pair_support) / np.bincount(pairs.area, counts)
    area_change = np.array(
        [compute_quantile(pair_change[row], 0.5, counts[row]) for row in in_area]
    )
    cell_change = cell_support * (area_change[CELL_AREA] + area_support[CELL_AREA] * cell_change)
    correction.log_levels[-1] += cell_change.reshape(len(AREAS), -1)

    # One more rank-1 term per area, then a truncated SVD that is weighted by the reference counts.
    deviations = in_area * (pair_change - area_change[pairs.area]).astype(np.float32)
    hour_factors = np.vstack([correction.hour_factors, cell_support.reshape(len(AREAS), -1)])
    hour_basis, coefficients = np.linalg.qr(hour_factors.T)
    pair_factors = np.vstack([correction.pair_factors, deviations])
    gram = (
        coefficients @ (pair_factors * counts.astype(np.float32) @ pair_factors.T) @ coefficients.T
    )
    leading = np.linalg.eigh(gram).eigenvectors[:, -_RANK:].T
    return correction._replace(
        pair_factors=(leading @ coefficients).astype(np.float32) @ pair_factors,
        hour_factors=leading @ hour_basis.T,
    )
