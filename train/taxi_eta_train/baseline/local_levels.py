"""Estimators of local trends: of regions by quarter, and of areas and week segments by year.

Quarters and years count back from the last training day, so each year holds every season once.
Each estimator takes weighted sums of partial residuals (`totals`) and sums of `weights`.
"""

import numpy as np

from taxi_eta.domain.areas import REGION_OF_AREA, REGIONS
from taxi_eta_train.baseline.decomposition import TRIP_NOISE_STD
from taxi_eta_train.baseline.season import YEAR_DAYS

QUARTER_DAYS = YEAR_DAYS // 4

# Standard deviations of a random walk's yearly step, in log pace.
_REGION_STEP_STD = 0.015
_SEGMENT_STEP_STD = 0.01
_REGION_SEGMENT_STEP_STD = 0.01
_AREA_STEP_STD = 0.012
_AREA_SEGMENT_STEP_STD = 0.008

_REGION_QUARTERLY_STEP_STD = 0.008
_WALK_LEVEL_STD = 0.1  # the prior of a walk's overall level
_REGIONAL_SEASON_PSEUDOCOUNT = 100
_BACKFIT_SWEEPS = 5


def estimate_local_levels(totals: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return [years back, area, week segment] levels: a sum of walks from coarse to fine groups."""
    _, area_count, segment_count = totals.shape
    # Membership matrices: [area, group] and [week segment, group].
    by_region = np.eye(len(REGIONS))[REGION_OF_AREA]
    by_area, all_areas = np.eye(area_count), np.ones((area_count, 1))
    by_segment, all_segments = np.eye(segment_count), np.ones((segment_count, 1))
    groupings = [
        (by_region, all_segments, _REGION_STEP_STD),
        (all_areas, by_segment, _SEGMENT_STEP_STD),
        (by_region, by_segment, _REGION_SEGMENT_STEP_STD),
        (by_area, all_segments, _AREA_STEP_STD),
        (by_area, by_segment, _AREA_SEGMENT_STEP_STD),
    ]
    walks = np.zeros((len(groupings), *totals.shape))
    for _ in range(_BACKFIT_SWEEPS):
        for walk, (area_groups, segment_groups, step_std) in zip(walks, groupings, strict=True):
            partial_totals = totals - weights * (walks.sum(axis=0) - walk)
            group_totals = area_groups.T @ partial_totals @ segment_groups
            group_weights = area_groups.T @ weights @ segment_groups
            group_walks = _smooth_random_walks(group_totals, group_weights, step_std)
            walk[:] = area_groups @ group_walks @ segment_groups.T
    return walks.sum(axis=0)


def estimate_regional_levels(totals: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return [quarters back, region] levels: a random walk for each region."""
    return _smooth_random_walks(totals, weights, _REGION_QUARTERLY_STEP_STD)


def estimate_regional_seasons(totals: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return [quarter of the year, region] effects, which would otherwise be fitted as levels."""
    region_mean = totals.sum(axis=0) / (weights.sum(axis=0) + 1)
    return (totals - weights * region_mean) / (weights + _REGIONAL_SEASON_PSEUDOCOUNT)


def _smooth_random_walks(totals: np.ndarray, weights: np.ndarray, step_std: float) -> np.ndarray:
    """Return the posterior mean of a random walk along axis 0, for each index of the other axes."""
    step_count = len(totals)
    identity = np.eye(step_count)
    differences = np.diff(identity, axis=0)
    prior_precision = differences.T @ differences / step_std**2
    prior_precision += identity / (step_count * _WALK_LEVEL_STD**2)
    # np.linalg.solve batches over the leading axes, so time goes last: [..., time, 1].
    scaled_totals = np.moveaxis(totals, 0, -1)[..., None] / TRIP_NOISE_STD**2
    data_precision = np.moveaxis(weights, 0, -1)[..., None] / TRIP_NOISE_STD**2
    walks = np.linalg.solve(prior_precision + data_precision * identity, scaled_totals)
    return np.moveaxis(walks[..., 0], -1, 0)
