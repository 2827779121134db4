"""Data errors that no single row reveals. Training, evaluation and updating share these checks."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

MAX_DURATION_RATIO = 1.5  # in either direction. The spring of 2020 came close to it
TIME_SHIFT_HOURS = np.arange(-12, 13)  # these match any whole number of hours, modulo a day

_SECONDS_PER_HOUR = 3_600
_TIME_ZONE_MISMATCH = "as when pickups and dropoffs are in different time zones"
# A cause -> the function that would repair the durations.
_UNIT_ERROR_HYPOTHESES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "in minutes, not seconds": lambda values: values * 60,
    "in tenths of a second": lambda values: values / 10,
    f"an hour too long, {_TIME_ZONE_MISMATCH}": lambda values: values - _SECONDS_PER_HOUR,
    f"two hours too long, {_TIME_ZONE_MISMATCH}": lambda values: values - 2 * _SECONDS_PER_HOUR,
    f"an hour too short, {_TIME_ZONE_MISMATCH}": lambda values: values + _SECONDS_PER_HOUR,
}
_MIN_TRIPS = 5
_OUTLIER_RATIO = 3  # about 1% of real trips are off by this factor
_MAX_OUTLIER_SHARE = 0.1

# A time shift must lower the dispersion by this fraction, and by this many standard errors. On real
# trips, undoing a shift of one hour lowers it by about 2%, and one of four hours by about 20%.
_MIN_SHIFT_GAIN, _MIN_SHIFT_Z_SCORE = 0.01, 3.5
_MIN_SHIFT_TRIPS = 100
# About an eighth of real trips have a conformity score below _NEAR_EXACT_SCORE.
_NEAR_EXACT_SCORE, _MAX_NEAR_EXACT_SHARE = 0.12, 0.25

# Limits on the trips of outlier dates: two shares of a typical day's count, and an absolute count.
_OUTLIER_SHARE_PER_GAP_DAY, _MAX_OUTLIER_DATE_SHARE, _MAX_OUTLIER_DATE_TRIPS = 0.1, 0.5, 1_000


class DurationError(NamedTuple):
    """A systematic deviation of durations that traffic cannot explain."""

    finding: str
    likely_cause: str | None  # None if no unit or time-zone error fits

    @property
    def message(self) -> str:
        """A message that states the finding and its cause."""
        advice = "check their unit, and that they run from pickup to dropoff"
        if self.likely_cause:
            advice = f"most likely they are {self.likely_cause}"
        return f"{self.finding}, which traffic does not explain; {advice}"


def detect_duration_error(
    seconds: np.ndarray, expected_seconds: np.ndarray, max_ratio: float = MAX_DURATION_RATIO
) -> DurationError | None:
    """Return an error if the median ratio of `seconds` to `expected_seconds` is beyond `max_ratio`
    in either direction, or if too many single trips are outliers.
    """
    if len(seconds) < _MIN_TRIPS:
        return None
    log_ratios = np.log(seconds / expected_seconds)
    median_ratio = np.exp(np.median(log_ratios))
    is_outlier = np.abs(log_ratios) > np.log(_OUTLIER_RATIO)
    if not 1 / max_ratio <= median_ratio <= max_ratio:
        size = f"{median_ratio:.1f} times" if median_ratio > 1 else f"{median_ratio:.0%} of"
        finding = f"the durations are {size} what is expected"
    elif is_outlier.sum() > _MAX_OUTLIER_SHARE * len(seconds) + _MIN_TRIPS:
        share = is_outlier.mean()
        finding = f"{share:.0%} of the durations are off by a factor of {_OUTLIER_RATIO} or more"
        seconds, expected_seconds = seconds[is_outlier], expected_seconds[is_outlier]
    else:
        return None
    return DurationError(finding, _find_likely_cause(seconds, expected_seconds))


def _find_likely_cause(seconds: np.ndarray, expected_seconds: np.ndarray) -> str | None:
    median_log_errors = {
        cause: np.median(np.abs(np.log(repair(seconds.astype(float)).clip(1) / expected_seconds)))
        for cause, repair in _UNIT_ERROR_HYPOTHESES.items()
    }
    best_cause = min(median_log_errors, key=median_log_errors.__getitem__)
    return best_cause if median_log_errors[best_cause] < np.log(MAX_DURATION_RATIO) else None


def detect_excess_dropped_rows(dropped_count: int, kept_count: int) -> str:
    """Return an error message if the cleaning rules dropped most of a file's valid rows, or ""."""
    if dropped_count <= kept_count + _MIN_TRIPS:
        return ""
    return (
        f"{dropped_count:,} of {dropped_count + kept_count:,} rows last under 30 s or over 3 h, or "
        "lie outside the month of their TLC file; check that the durations are in seconds"
    )


def detect_missing_dispersion(conformity_scores: np.ndarray) -> str:
    """Return an error message if durations are too close to the predictions to be real, or "".

    A conformity score is a trip's log residual as a fraction of its side of the 80% interval.
    """
    trip_count, is_near_exact = len(conformity_scores), conformity_scores < _NEAR_EXACT_SCORE
    if is_near_exact.sum() <= _MAX_NEAR_EXACT_SHARE * trip_count + 2 * np.sqrt(trip_count):
        return ""
    return (
        f"{is_near_exact.mean():.0%} of the durations almost equal the prediction, which real "
        "trips never do; most likely they are estimates, not measured durations"
    )


def detect_time_shift(seconds: np.ndarray, shifted_predictions: np.ndarray) -> str:
    """Return an error message if the durations `seconds` fit the traffic of other hours, or "".

    `shifted_predictions` is [trip, shift]: seconds, with TIME_SHIFT_HOURS added to the pickup time.
    """
    if len(seconds) < _MIN_SHIFT_TRIPS:
        return ""
    residuals = np.log(seconds / shifted_predictions.T)
    residuals -= np.median(residuals, axis=1, keepdims=True)
    deviations = dict(zip(TIME_SHIFT_HOURS.tolist(), np.abs(residuals), strict=True))
    hours = min(deviations, key=lambda hours: deviations[hours].mean())
    gains = deviations[0] - deviations[hours]
    standard_error = gains.std() / np.sqrt(len(gains))
    min_gain = max(_MIN_SHIFT_GAIN * deviations[0].mean(), _MIN_SHIFT_Z_SCORE * standard_error)
    if gains.mean() <= min_gain:
        return ""
    if hours in (-4, -5):
        cause = "the times are in UTC with no label, and need --times utc"
    elif hours in (4, 5):
        cause = "New York's wall clock is labelled as UTC, and needs --times wall-clock"
    else:
        cause = "the times are in another time zone than New York's"
    offset = f"{abs(hours)} h {'after' if hours > 0 else 'before'}"
    return f"the durations fit the traffic of {offset} their pickup times; most likely {cause}"


def filter_outlier_dates(days: np.ndarray, trip_counts: np.ndarray) -> np.ndarray:
    """Return the sorted day numbers `days` without those that a meter's wrong clock produced:
    nearly empty months, and nearly empty days at either end. `trip_counts` is per day.
    """
    typical_count = np.quantile(trip_counts, 0.5, weights=trip_counts, method="inverted_cdf")
    max_outlier_trips = min(_MAX_OUTLIER_DATE_SHARE * typical_count, _MAX_OUTLIER_DATE_TRIPS)
    _, month_index = np.unique(days.astype("M8[D]").astype("M8[M]"), return_inverse=True)
    is_in_populated_month = np.bincount(month_index, trip_counts)[month_index] > max_outlier_trips
    days, trip_counts = days[is_in_populated_month], trip_counts[is_in_populated_month]

    def count_leading_outliers(days: np.ndarray, trip_counts: np.ndarray) -> int:
        # The longer the gap after them, the more trips the leading days may hold.
        limits = _OUTLIER_SHARE_PER_GAP_DAY * typical_count * np.abs(np.diff(days))
        is_outlier_prefix = np.cumsum(trip_counts)[:-1] <= np.minimum(limits, max_outlier_trips)
        return int(np.flatnonzero(is_outlier_prefix).max(initial=-1)) + 1

    start = count_leading_outliers(days, trip_counts)
    stop = len(days) - count_leading_outliers(days[::-1], trip_counts[::-1])
    return days[start:stop]
