"""Streaming aggregates over graded trips, whose memory does not grow with the trip count."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np
import polars as pl

from taxi_eta.domain.areas import REGION_OF_AREA, REGIONS, WEEK_SEGMENTS
from taxi_eta.domain.days import MINUTES_PER_DAY
from taxi_eta.domain.requests import RequestBatch
from taxi_eta.model.traffic import TrafficIndex
from taxi_eta.scoring.outcomes import get_week_segments

# Names of predictions. The first two are also row labels and JSON values.
BUNDLE_MODEL, SERVED_MODEL, OTHER_BUNDLE_MODEL = "blend", "served", "other"

DENSITY_BIN_MINUTES, DENSITY_BIN_COUNT = 2, 40  # of the histogram of predicted against actual
# A label in minutes -> the bin's upper bound in seconds.
DURATION_BINS = {
    "0-5": 300,
    "5-10": 600,
    "10-20": 1200,
    "20-40": 2400,
    "40-60": 3600,
    "60+": np.inf,
}

_LOG_ERROR_BIN_WIDTH, _MAX_LOG_ERROR_BIN = 0.005, 1_000
_BUCKET_COUNT = 100


class GroupedSums:
    """Counts and sums by an integer key. np.bincount is several times faster than a group-by."""

    def __init__(self) -> None:
        self._min_key = 0
        self._sums: dict[str, np.ndarray] = {}  # each is indexed by key - _min_key

    def add(self, keys: np.ndarray, **measures: np.ndarray) -> None:
        """`keys` and each of `measures` are [trip]."""
        min_key = min(keys.min(), self._min_key) if self._sums else keys.min()
        start = self._min_key - min_key if self._sums else 0
        indices = keys - min_key
        for name, values in {"trips": None, **measures}.items():
            previous_sums = self._sums.get(name, np.zeros(0, int))
            stop = start + len(previous_sums)
            sums = np.bincount(indices, values, minlength=stop)
            sums[start:stop] += previous_sums
            self._sums[name] = sums
        self._min_key = min_key

    def to_frame(self) -> pl.DataFrame:
        """Return `trips`, each measure's sum and `key`, for the keys that occur, in key order."""
        frame = pl.DataFrame(self._sums).with_columns(key=pl.int_range(pl.len()) + self._min_key)
        return frame.filter(pl.col("trips") > 0)


class ErrorAccumulator:
    """Aggregates errors, which are prediction minus actual, in seconds.

    The first of `models` is the graded one. It is compared, per trip, with each of `references`.
    """

    def __init__(self, models: list[str], references: list[str], traffic: TrafficIndex) -> None:
        self.models = models
        self._references = references
        self._traffic = traffic
        self.trip_count = 0
        self.interval_width_sum = 0.0
        self.error_sums = np.zeros(len(models))
        self.absolute_error_sums = np.zeros(len(models))
        self.error_product_sums = np.zeros((len(models), len(models)))
        self.sums_by: dict[str, GroupedSums] = defaultdict(GroupedSums)
        # [region, week segment, bin] of log(the bundle's prediction / actual), for medians.
        self.log_error_histogram = np.zeros(
            (len(REGIONS), len(WEEK_SEGMENTS), 2 * _MAX_LOG_ERROR_BIN + 1), int
        )

    def add(
        self, requests: RequestBatch, actual: np.ndarray, predictions: Mapping[str, np.ndarray]
    ) -> None:
        """`predictions` has seconds, [trip], for each model and reference, `p10` and `p90`."""
        errors = np.array([predictions[name] - actual for name in self.models])
        absolute_errors = np.abs(errors)
        self.error_sums += errors.sum(axis=1)
        self.absolute_error_sums += absolute_errors.sum(axis=1)
        self.error_product_sums += errors @ errors.T
        self.interval_width_sum += float(predictions["p90"].sum() - predictions["p10"].sum())

        is_covered = (predictions["p10"] <= actual) & (actual <= predictions["p90"])
        measures = {
            "absolute_error": absolute_errors[0],
            "duration": actual,
            "error": errors[0],
            "covered": is_covered.astype(float),
        }
        reference_errors = {name: np.abs(predictions[name] - actual) for name in self._references}
        day, minute = np.divmod(requests.time, MINUTES_PER_DAY)
        bundle_error_sign = np.sign(predictions[BUNDLE_MODEL] - actual)
        self.sums_by["day"].add(day, **measures, **reference_errors, sign=bundle_error_sign)
        self.sums_by["hour"].add(minute // 60, **measures)
        self.sums_by["pair"].add(requests.pair, **measures)
        self.sums_by["duration"].add(assign_bins(actual, DURATION_BINS), **measures)
        predicted_bin = _to_density_bin(predictions[self.models[0]])
        self.sums_by["density"].add(predicted_bin * DENSITY_BIN_COUNT + _to_density_bin(actual))
        if self._references:
            bucket = (self.trip_count + np.arange(len(actual))) % _BUCKET_COUNT
            self.sums_by["bucket"].add(
                bucket, absolute_error=absolute_errors[0], **reference_errors
            )
        self._count_log_errors(requests, np.log(predictions[BUNDLE_MODEL] / actual))
        self.trip_count += len(actual)

    def _count_log_errors(self, requests: RequestBatch, log_errors: np.ndarray) -> None:
        histogram = self.log_error_histogram
        region = REGION_OF_AREA[self._traffic.areas[requests.pair]]
        week_segment = get_week_segments(requests.time, self._traffic)
        signed_bin = np.rint(log_errors / _LOG_ERROR_BIN_WIDTH).astype(np.intp)
        error_bin = signed_bin.clip(-_MAX_LOG_ERROR_BIN, _MAX_LOG_ERROR_BIN) + _MAX_LOG_ERROR_BIN
        cells = np.ravel_multi_index((region, week_segment, error_bin), histogram.shape)
        histogram += np.bincount(cells, minlength=histogram.size).reshape(histogram.shape)


def compute_median_log_error(histogram: np.ndarray) -> float:
    """Return the median of a non-empty slice, [..., bin], of `log_error_histogram`."""
    counts = histogram.reshape(-1, histogram.shape[-1]).sum(axis=0)
    occupied_bins = np.flatnonzero(counts)
    midpoint_ranks = (counts.cumsum() - counts / 2)[occupied_bins]
    median_bin = np.interp(counts.sum() / 2, midpoint_ranks, occupied_bins)
    return float((median_bin - _MAX_LOG_ERROR_BIN) * _LOG_ERROR_BIN_WIDTH)


def assign_bins(values: np.ndarray, upper_bounds: Mapping[str, float]) -> np.ndarray:
    """Return each value's index into `upper_bounds`, which are inclusive and ascending."""
    return np.sum([values > bound for bound in upper_bounds.values()], axis=0)


def _to_density_bin(seconds: np.ndarray) -> np.ndarray:
    return (seconds / (60 * DENSITY_BIN_MINUTES)).clip(0, DENSITY_BIN_COUNT - 1).astype(np.intp)
