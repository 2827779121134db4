"""The verdict on a bundle: the trips are faulty, traffic has drifted, or the bundle holds."""

import math
from typing import Any, Literal, NamedTuple

import numpy as np

from taxi_eta.domain.areas import REGIONS, WEEK_SEGMENTS
from taxi_eta.domain.quality_checks import MAX_DURATION_RATIO, detect_duration_error
from taxi_eta.evaluation.accumulators import (
    BUNDLE_MODEL,
    ErrorAccumulator,
    compute_median_log_error,
)
from taxi_eta.evaluation.comparison import MIN_VERDICT_TRIPS
from taxi_eta.scoring.confidence_interval import estimate_mean_ci_from_sums
from taxi_eta.scoring.outcomes import to_parsed_batch
from taxi_eta.scoring.scorer import Scorer
from taxi_eta.updating.sampling import TripSample
from taxi_eta.updating.validation import HoldoutResult, UpdateValidation

Status = Literal["holds", "drifted", "faulty", "unknown"]

_MIN_MAE_GAIN = 0.01  # a fraction of the MAE
_MIN_HOLDOUT_DAYS = 3  # with fewer, the holdout's interval omits the variation between days
_LOW_COVERAGE, _MIN_COVERAGE_GAIN = 0.75, 0.03
_MATERIAL_LOG_ERROR, _LARGE_LOG_ERROR = 0.04, 0.06  # thresholds on the absolute median log error
_MIN_BIAS_DAYS, _MAX_SKIPPED_SHARE = 5, 0.2  # for a consistent bias to count as drift
_MIN_SEGMENT_TRIPS = 200  # for a region or a week segment to be reported
_EXTREME_DURATION_RATIO = MAX_DURATION_RATIO**2  # beyond that of a storm or of the pandemic
_MIN_CHECKED_DAY_TRIPS, _MAX_CHECKED_TRIPS = 20, 2**16


class Verdict(NamedTuple):
    status: Status
    text: str
    median_log_error: float  # of log(prediction / actual)
    outlying_segments: dict[str, float]  # median log errors that are far from the overall one
    holdout: HoldoutResult | None

    def to_json(self) -> dict[str, Any]:
        return {
            "status": self.status,
            "text": self.text,
            "median_log_error": self.median_log_error,
            "off": self.outlying_segments,
            "trial": self.holdout.to_json() if self.holdout else None,
        }


def detect_invalid_durations(scorer: Scorer, sample: TripSample, has_untrained_dates: bool) -> str:
    """Return an error message if all the trips, or one day's, have implausible durations, or "".

    Unlike an update's checks, this includes the trips that an update would skip.
    """
    trips = sample.get_trips()
    trips = trips.gather_every(len(trips) // _MAX_CHECKED_TRIPS + 1)
    seconds = trips["duration_seconds"].to_numpy()
    expected = scorer.score_rows(to_parsed_batch(trips), ["prediction"]).to_series().to_numpy()
    max_ratio = _EXTREME_DURATION_RATIO if has_untrained_dates else MAX_DURATION_RATIO
    if error := detect_duration_error(seconds, expected, max_ratio):
        return error.message
    trip_days = trips["requested_at"].dt.date().to_numpy()
    days, trip_counts = np.unique(trip_days, return_counts=True)
    for day in days[trip_counts >= _MIN_CHECKED_DAY_TRIPS]:
        rows = trip_days == day
        if error := detect_duration_error(seconds[rows], expected[rows], _EXTREME_DURATION_RATIO):
            return f"on {day}, {error.message}"
    return ""


def decide_verdict(
    errors: ErrorAccumulator, validation: UpdateValidation, data_error: str, update_command: str
) -> Verdict:
    """Return the verdict on the bundle's own predictions.

    Args:
        validation: The validation of an update with the graded trips.
        data_error: A message that describes an error in the trips, or "".
        update_command: The command line that would make that update.
    """
    median_log_error = compute_median_log_error(errors.log_error_histogram)
    segments = _find_outlying_segments(errors, median_log_error)
    status: Status
    if data_error:
        status, text = "faulty", f"Fix these trips and grade again: {data_error}."
    else:
        status, advice = _choose_advice(validation, errors, median_log_error, update_command)
        text = f"{_describe_errors(errors, median_log_error, segments)} {advice}"
    return Verdict(status, text, median_log_error, segments, validation.holdout)


def _choose_advice(
    validation: UpdateValidation,
    errors: ErrorAccumulator,
    median_log_error: float,
    update_command: str,
) -> tuple[Status, str]:
    holdout, counts = validation.holdout, validation.counts
    no_action_status: Status = "holds" if abs(median_log_error) <= _LARGE_LOG_ERROR else "unknown"
    insufficient_data = "A verdict needs more trips or more days."
    skipped_counts = {
        "An update skips holidays and the Christmas weeks.": counts.on_calendar_events,
        "The bundle has already been updated with these trips.": counts.repeated,
        "These trips are too old for an update.": counts.too_old,
        "An update skips trips that were selected by duration or distance.": counts.truncated,
    }
    skipped_count = sum(skipped_counts.values())
    is_mostly_learned = counts.learned > skipped_count
    if errors.trip_count < MIN_VERDICT_TRIPS or (is_mostly_learned and not holdout):
        return "unknown", insufficient_data
    if validation.refusal:
        return "unknown", f"An update would be refused: {validation.refusal}."
    if not holdout:
        return no_action_status, max(skipped_counts, key=skipped_counts.__getitem__)
    is_holdout_short = holdout.n_days < _MIN_HOLDOUT_DAYS
    has_clear_gain = validation.is_beneficial and not is_holdout_short
    if gain := describe_update_gain(holdout, has_clear_gain, median_log_error):
        return "drifted", f"An update would {gain}. Run: {update_command}"
    # With one week of trips, the holdout is a weekday that is absent from the fitted days, so it
    # shows no gain. Instead, test the median error over all the days.
    if is_holdout_short and _has_consistent_bias(errors, median_log_error):
        is_representative = skipped_count <= _MAX_SKIPPED_SHARE * (skipped_count + counts.learned)
        if is_representative and len(errors.sums_by["day"].to_frame()) >= _MIN_BIAS_DAYS:
            return "drifted", f"The error is consistent across the days. Run: {update_command}"
        return "unknown", insufficient_data
    if validation.is_beneficial:
        return "unknown", insufficient_data
    return no_action_status, "An update would bring no clear gain."


def describe_update_gain(
    holdout: HoldoutResult, has_clear_gain: bool, median_log_error: float
) -> str:
    """Return what an update would improve, as a verb phrase; "" if nothing justifies one."""
    before, after = holdout.before, holdout.after
    # One unusual week widens the interval, so with a large median error the estimate is enough.
    is_error_large = abs(median_log_error) > _LARGE_LOG_ERROR
    has_estimated_gain = after.mae < (1 - _MIN_MAE_GAIN) * before.mae
    if has_clear_gain or (is_error_large and has_estimated_gain):
        return f"lower the MAE of the latest days from {before.mae:.1f} to {after.mae:.1f} s"
    standard_error = math.sqrt(_LOW_COVERAGE * (1 - _LOW_COVERAGE) / holdout.n_trips)
    is_coverage_low = before.coverage < _LOW_COVERAGE - 2 * standard_error
    if is_coverage_low and after.coverage - before.coverage > _MIN_COVERAGE_GAIN:
        return (
            f"raise the coverage of p10 to p90 from {before.coverage:.0%} to {after.coverage:.0%}"
        )
    return ""


def _has_consistent_bias(errors: ErrorAccumulator, median_log_error: float) -> bool:
    """Return whether the median error is material, and significant in a sign test by day."""
    days = errors.sums_by["day"].to_frame()
    mean_sign = estimate_mean_ci_from_sums(days["sign"].to_numpy(), days["trips"].to_numpy())
    is_significant = mean_sign.low > 0 or mean_sign.high < 0
    return is_significant and abs(median_log_error) > _MATERIAL_LOG_ERROR


def _describe_errors(
    errors: ErrorAccumulator, median_log_error: float, segments: dict[str, float]
) -> str:
    median_text = f"{math.expm1(median_log_error):+z.0%}"
    if segments:
        name = max(segments, key=lambda name: abs(segments[name] - median_log_error))
        median_text += f" ({name}: {math.expm1(segments[name]):+z.0%})"
    mean_error = errors.error_sums[errors.models.index(BUNDLE_MODEL)] / errors.trip_count
    return (
        f"The bundle's median error is {median_text}, and its mean error is {mean_error:+z.0f} s."
    )


def _find_outlying_segments(errors: ErrorAccumulator, overall_median: float) -> dict[str, float]:
    """Return the median log error of each region and week segment that is far from the overall."""
    histograms = dict(zip(REGIONS, errors.log_error_histogram, strict=True))
    del histograms["Unmapped"]  # its errors reflect faulty taximeters, not traffic
    histograms |= zip(WEEK_SEGMENTS, errors.log_error_histogram.swapaxes(0, 1), strict=True)
    medians = {
        name: compute_median_log_error(histogram)
        for name, histogram in histograms.items()
        if histogram.sum() >= _MIN_SEGMENT_TRIPS
    }
    return {
        name: median
        for name, median in medians.items()
        if abs(median - overall_median) > _LARGE_LOG_ERROR
    }
