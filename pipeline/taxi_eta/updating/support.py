"""Guards against selection bias: an operator's trips are seldom a random sample of the fleet's.

The support of a set of trips is a weight from 0 to 1 on each pair and each cell (an area in an hour
of the week). It is 1 unless the trips are far sparser there than the reference counts predict.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from taxi_eta.domain.areas import AREAS
from taxi_eta.domain.days import TRAFFIC_DAY_START
from taxi_eta.domain.zones import N_PAIRS, N_ZONES
from taxi_eta.model.traffic import HOURS_PER_WEEK, to_hour_of_week
from taxi_eta.scoring.scorer import Scorer
from taxi_eta.updating.state import TripResiduals

PAIR_PICKUP, PAIR_DROPOFF = np.divmod(np.arange(N_PAIRS), N_ZONES)
CELL_AREA, _CELL_HOUR = np.divmod(np.arange(len(AREAS) * HOURS_PER_WEEK), HOURS_PER_WEEK)

# Relative yellow trip counts per two hours of a weekday and of a weekend, in 2017-2019 and 2022.
_HOURLY_REFERENCE_COUNTS = np.repeat(
    [[5, 2, 2, 10, 15, 15, 15, 17, 17, 20, 18, 15], [14, 8, 3, 4, 8, 14, 16, 16, 16, 17, 14, 13]], 2
)
# Support falls quadratically where the density is below this fraction of the median trip's.
_MIN_RELATIVE_DENSITY = 0.15
# If the trips cover most of the city, sparse pairs are no sign of selection. Then only this share
# of the trips gets a support below 1.
_BROAD_SAMPLE_DENSITY_QUANTILE = 0.005
_PSEUDOCOUNT = 0.5
# A variable is truncated if this share of the trips is within this log distance of its extreme.
_BOUND_SHARE, _BOUND_LOG_WIDTH = 0.05, 0.08
_DETOUR_LOG_MARGIN = 0.2


class PairAttributes(NamedTuple):
    """Every array is [pair]."""

    area: np.ndarray
    miles: np.ndarray  # NaN if unknown
    length_bin: np.ndarray  # three per doubling of `miles`
    reference_counts: np.ndarray  # training trips, smoothed

    @classmethod
    def from_scorer(cls, scorer: Scorer) -> Self:
        miles, counts = (scorer.pairs[name][1:, 1:].ravel() for name in ("miles", "trips"))
        miles, areas = miles.astype(np.float32), scorer.predictor.traffic.areas.astype(np.intp)
        length_bin = 3 * np.log2(2 * np.nan_to_num(miles).clip(0.5, 32))
        return cls(areas, miles, length_bin.astype(np.intp), counts + counts.mean() / 1_000)


def compute_pair_support(pair: np.ndarray, pairs: PairAttributes) -> np.ndarray:
    """Return the support [pair] of the trips whose pair indices are `pair`."""
    counts = np.bincount(pair, minlength=N_PAIRS)
    groupings = pairs.area, pairs.length_bin, PAIR_PICKUP, PAIR_DROPOFF
    support = _compute_support(counts, pairs.reference_counts, groupings)
    if np.average(support, weights=pairs.reference_counts) < 0.5:
        return support
    threshold = compute_quantile(
        support[counts > 0], _BROAD_SAMPLE_DENSITY_QUANTILE, counts[counts > 0]
    )
    return np.minimum(support / threshold, 1)


def compute_cell_support(cell: np.ndarray, traffic_days: np.ndarray) -> np.ndarray:
    """Return the support [cell] of trips with cell indices `cell` on the distinct `traffic_days`.

    A cell is compared only with the other hours of its area.
    """
    counts = np.bincount(cell, minlength=len(_CELL_HOUR))
    weekday, is_weekend = _CELL_HOUR // 24, _CELL_HOUR >= 5 * 24
    hour_bin = _CELL_HOUR % 24 + 24 * is_weekend  # 24 weekday hours, then 24 weekend hours
    hours = 24 * traffic_days[:, None] + TRAFFIC_DAY_START // 60 + np.arange(24)
    exposure = np.bincount(to_hour_of_week(hours.ravel()), minlength=HOURS_PER_WEEK)[_CELL_HOUR]
    # Less than a week is representative of the other weekdays, or of the other weekend day.
    day_bin = is_weekend.astype(np.intp) if np.ptp(traffic_days) < 7 else weekday
    is_observed = np.bincount(day_bin, counts)[day_bin] > 0
    area_counts = np.bincount(CELL_AREA, counts)[CELL_AREA]
    reference_counts = area_counts * exposure * is_observed * _HOURLY_REFERENCE_COUNTS[hour_bin]
    area_and_four_hours = CELL_AREA * 12 + hour_bin // 4
    groupings = hour_bin, weekday, area_and_four_hours
    return _compute_support(counts, reference_counts, groupings) * is_observed


def _compute_support(
    counts: np.ndarray, reference: np.ndarray, groupings: Sequence[np.ndarray]
) -> np.ndarray:
    """Estimate the density `counts / reference` by iterative proportional fitting over `groupings`,
    since most entries are too rare to show their own, and map it to a support.
    """
    density = np.full(len(counts), counts.sum() / reference.sum())
    for group in [*groupings, *groupings, np.arange(len(counts))]:
        observed, expected = np.bincount(group, counts), np.bincount(group, reference * density)
        density *= ((observed + _PSEUDOCOUNT) / (expected + _PSEUDOCOUNT))[group]
    median = compute_quantile(density[counts > 0], 0.5, counts[counts > 0])
    return np.minimum(density / (_MIN_RELATIVE_DENSITY * median), 1) ** 2


def compute_quantile(values: np.ndarray, quantile: float, weights: np.ndarray) -> float:
    return float(np.quantile(values, quantile, weights=weights, method="inverted_cdf"))


def detect_truncated_trips(trips: TripResiduals, pairs: PairAttributes) -> np.ndarray:
    """Return a mask of the trips that are expected near a sharp bound on duration or distance.

    Among trips of over 20 minutes, one that is predicted to take 15 is present only if it was slow.
    """
    log_seconds = np.log(trips.seconds)
    log_predictions = log_seconds - trips.log_residual
    log_miles, log_typical_miles = (
        np.log(np.where(miles > 0, miles, np.nan))
        for miles in (trips.miles, pairs.miles[trips.pair])
    )
    is_truncated = np.zeros(len(log_seconds), bool)
    for sign, width in ((1, trips.lower_width), (-1, trips.upper_width)):
        is_truncated |= _is_near_lower_bound(sign * log_seconds, sign * log_predictions, 2 * width)
        is_truncated |= _is_near_lower_bound(
            sign * log_miles, sign * log_typical_miles, _DETOUR_LOG_MARGIN
        )
    return is_truncated


def _is_near_lower_bound(
    actual: np.ndarray, expected: np.ndarray, margin: np.ndarray | float
) -> np.ndarray | bool:
    if len(finite := actual[np.isfinite(actual)]) * _BOUND_SHARE < 3:
        return False
    bound, low_quantile = np.quantile(finite, [0, _BOUND_SHARE])
    is_sharp = low_quantile - bound < _BOUND_LOG_WIDTH
    is_binding = np.mean(expected < bound) > _BOUND_SHARE / 2
    return (is_sharp and is_binding) & (expected - margin < bound)
