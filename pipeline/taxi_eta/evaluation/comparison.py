"""Paired comparisons of the graded predictions with a bundle's, overall and on each day."""

from typing import Any, NamedTuple

import polars as pl

from taxi_eta.evaluation.accumulators import BUNDLE_MODEL, OTHER_BUNDLE_MODEL, ErrorAccumulator
from taxi_eta.scoring.confidence_interval import ConfidenceInterval, estimate_mean_ci_from_sums

MIN_VERDICT_TRIPS = 50

# The smallest differences that call for action, as fractions of the reference's MAE. Rounding
# served predictions to minutes costs less than _MIN_SERVED_EXCESS.
_MIN_SERVED_EXCESS, _MIN_BUNDLE_EXCESS = 0.01, 0.001
# A day fails if its served MAE exceeds the bundle's by this fraction plus z standard errors.
_MIN_DAY_EXCESS, _DAY_Z_SCORE = 0.1, 3


class FailedDay(NamedTuple):
    """A day on which the served predictions were far worse than the bundle's."""

    day: str  # YYYY-MM-DD
    trip_count: int
    served_mae: float
    bundle_mae: float

    def to_json(self) -> dict[str, Any]:
        return {
            "day": self.day,
            "trips": self.trip_count,
            "served_mae": self.served_mae,
            "bundle_mae": self.bundle_mae,
        }


class Comparison(NamedTuple):
    """All errors are in seconds."""

    reference_mae: float
    difference: ConfidenceInterval  # the graded MAE minus `reference_mae`
    spans_days: bool  # if false, the interval describes the trips of a single day
    is_clearly_worse: bool

    def to_json(self) -> dict[str, Any]:
        return {
            "mae": self.reference_mae,
            "difference": self.difference.mean,
            "low": self.difference.low,
            "high": self.difference.high,
            "resampled": "day" if self.spans_days else "lot",
            "is_clearly_worse": self.is_clearly_worse,
        }


def compare_served(errors: ErrorAccumulator, failed_days: list[FailedDay]) -> Comparison:
    """Compare the served predictions with the bundle's. One failed day makes them clearly worse."""
    comparison = _compare(errors, BUNDLE_MODEL, _MIN_SERVED_EXCESS)
    return comparison._replace(is_clearly_worse=comparison.is_clearly_worse or bool(failed_days))


def compare_other_bundle(errors: ErrorAccumulator) -> Comparison:
    """Compare with another bundle. One day cannot rank two: its traffic may favor either."""
    comparison = _compare(errors, OTHER_BUNDLE_MODEL, _MIN_BUNDLE_EXCESS)
    return comparison._replace(
        is_clearly_worse=comparison.is_clearly_worse and comparison.spans_days
    )


def find_failed_days(errors: ErrorAccumulator) -> list[FailedDay]:
    """Return the days with a serving failure, which an interval over all days treats as noise."""
    trip_count, bundle_errors = pl.col("trips"), pl.col(BUNDLE_MODEL)
    served_mae, bundle_mae = pl.col("absolute_error") / trip_count, bundle_errors / trip_count
    # For two correct predictors, a trip's difference in error has a std below their MAE. The MAE
    # replaces the sample std, which a few huge errors would inflate until they passed.
    scale = pl.max_horizontal(bundle_mae, bundle_errors.sum() / trip_count.sum())
    tolerance = scale * (_MIN_DAY_EXCESS + _DAY_Z_SCORE / trip_count.sqrt())
    failed = errors.sums_by["day"].to_frame().filter(served_mae - bundle_mae > tolerance)
    day = pl.col("key").cast(pl.Date).cast(pl.String)
    return [
        FailedDay(*row) for row in failed.select(day, trip_count, served_mae, bundle_mae).rows()
    ]


def _compare(errors: ErrorAccumulator, reference: str, min_excess: float) -> Comparison:
    spans_days = len(errors.sums_by["day"].to_frame()) > 1
    clusters = errors.sums_by["day" if spans_days else "bucket"].to_frame()
    trip_counts, graded_sums, reference_sums = (
        clusters[name].to_numpy() for name in ("trips", "absolute_error", reference)
    )
    difference = estimate_mean_ci_from_sums(graded_sums - reference_sums, trip_counts)
    if errors.trip_count == 1:  # the interval is unbounded, which JSON cannot represent
        difference = ConfidenceInterval(difference.mean, difference.mean, difference.mean)
    reference_mae = float(reference_sums.sum() / errors.trip_count)
    is_significant = difference.low > 0 and errors.trip_count >= MIN_VERDICT_TRIPS
    is_material = difference.mean > min_excess * reference_mae
    return Comparison(reference_mae, difference, spans_days, is_significant and is_material)
