"""Decides whether an update may be made: checks for data errors, and a temporal holdout."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from taxi_eta.domain.days import to_date, to_traffic_day
from taxi_eta.domain.fleets import FLEETS
from taxi_eta.domain.quality_checks import (
    TIME_SHIFT_HOURS,
    detect_duration_error,
    detect_missing_dispersion,
    detect_time_shift,
)
from taxi_eta.domain.requests import RequestBatch
from taxi_eta.model.traffic import TrafficIndex
from taxi_eta.scoring.confidence_interval import ConfidenceInterval, estimate_mean_ci
from taxi_eta.scoring.scorer import Scorer
from taxi_eta.updating.correction_fit import refit_corrections
from taxi_eta.updating.preprocessing import TripCounts, UpdateData, prepare_update_data
from taxi_eta.updating.sampling import TripSample
from taxi_eta.updating.state import TripResiduals

_MIN_CI_DAYS, _MAX_HOLDOUT_DAYS = 3, 7
# Fractions of the MAE. One week's weather can bring a correct update close to _MAX_HARM.
_MIN_GAIN, _MAX_HARM = 0.01, 0.03
_MIN_CHECKED_TRIPS, _MAX_TIME_SHIFT_TRIPS = 100, 10_000


class HoldoutMetrics(NamedTuple):
    mae: float  # seconds
    median_log_error: float  # log(prediction / actual)
    coverage: float  # of [p10, p90]

    def to_json(self) -> dict[str, float]:
        return {
            "mae": self.mae,
            "median_log_error": self.median_log_error,
            "coverage": self.coverage,
        }


class HoldoutResult(NamedTuple):
    """Errors on the latest days, before and after an update on the earlier days."""

    first_day: int
    n_days: int
    n_trips: int
    before: HoldoutMetrics
    after: HoldoutMetrics
    change: ConfidenceInterval  # of the MAE

    def to_json(self) -> dict[str, Any]:
        return {
            "first_day": str(to_date(self.first_day)),
            "n_days": self.n_days,
            "n_trips": self.n_trips,
            "before": self.before.to_json(),
            "after": self.after.to_json(),
            "change": {"mean": self.change.mean, "low": self.change.low, "high": self.change.high},
        }


class UpdateValidation(NamedTuple):
    counts: TripCounts
    data_error: str  # a message that describes a data error; empty if none was found
    holdout: HoldoutResult | None  # None if the trips span fewer than two days

    @property
    def refusal(self) -> str:
        """A message that states why the update must not be made; empty if it may."""
        if self.data_error or not (holdout := self.holdout):
            return self.data_error
        is_large = holdout.n_days >= _MIN_CI_DAYS and holdout.n_trips >= _MIN_CHECKED_TRIPS
        is_harmful = holdout.change.low > 0 and holdout.change.mean > _MAX_HARM * holdout.before.mae
        if not (is_large and is_harmful):
            return ""
        return (
            f"learning from the days before {to_date(holdout.first_day)} raises the error on the "
            f"later days from {holdout.before.mae:.0f} s to {holdout.after.mae:.0f} s; most likely "
            "the earlier durations are wrong, or reflect a disruption that has ended"
        )

    @property
    def is_beneficial(self) -> bool:
        """Whether the update would be made, and would significantly lower the MAE."""
        if self.data_error or not (holdout := self.holdout):
            return False
        return holdout.change.high < 0 and -holdout.change.mean > _MIN_GAIN * holdout.before.mae


def validate_update(scorer: Scorer, sample: TripSample) -> UpdateValidation:
    """Validate an update of `scorer`'s bundle with `sample`, without making it."""
    return validate_update_data(scorer, prepare_update_data(scorer, sample))


def validate_update_data(scorer: Scorer, data: UpdateData) -> UpdateValidation:
    data_error = next(filter(None, _iter_data_errors(scorer, data.new)), "")
    return UpdateValidation(data.counts, data_error, _evaluate_holdout(scorer, data))


def _iter_data_errors(scorer: Scorer, trips: TripResiduals) -> Iterator[str]:
    """Check all `trips`, then each fleet's week, because only one of several files may be wrong."""
    # Day 0 was a Thursday, so this rounds each day down to its Monday.
    week_ids = (trips.day - (trips.day + 3) % 7) * len(FLEETS) + trips.fleet
    if len(week_ids):
        yield _detect_data_error(scorer, trips, _MAX_TIME_SHIFT_TRIPS)
    for week_id, count in zip(*np.unique(week_ids, return_counts=True), strict=True):
        if _MIN_CHECKED_TRIPS <= count < len(week_ids):
            week = trips.take(week_ids == week_id)
            if error := _detect_data_error(scorer, week, _MAX_TIME_SHIFT_TRIPS // 20):
                monday, fleet = divmod(week_id, len(FLEETS))
                yield f"in the {FLEETS[fleet]} trips of the week of {to_date(monday)}, {error}"


def _detect_data_error(scorer: Scorer, trips: TripResiduals, max_rescored_trips: int) -> str:
    traffic = scorer.predictor.traffic
    residuals = trips.subtract_corrections(traffic)
    if error := detect_duration_error(trips.seconds, trips.seconds * np.exp(-residuals)):
        return error.message
    # Trips are sorted by hash within each day, so a stride is a random sample.
    rows = np.flatnonzero(traffic.get_calendar_event(to_traffic_day(trips.time)) == 0)
    rows = rows[:: len(rows) // max_rescored_trips + 1]
    # One batch, so that the shifts of a trip share its forward pass.
    requests = RequestBatch(trips.pair, trips.time, trips.fleet, trips.passengers)
    requests = requests.take(rows.repeat(len(TIME_SHIFT_HOURS)))
    requests.time[:] += np.tile(60 * TIME_SHIFT_HOURS, len(rows))
    (predictions,) = scorer.predictor.predict_batch(requests, ("prediction",))
    # Without the corrections, which a forced update may have fitted to shifted times.
    predictions *= np.exp(-traffic.compute_log_correction(*requests[:4]))
    predictions = predictions.reshape(-1, len(TIME_SHIFT_HOURS))
    scores = trips.compute_conformity_scores(residuals - np.median(residuals))
    return detect_missing_dispersion(scores) or detect_time_shift(trips.seconds[rows], predictions)


def _evaluate_holdout(scorer: Scorer, data: UpdateData) -> HoldoutResult | None:
    """Hold out the last quarter of the days, not counting nearly empty (misdated) ones."""
    days, counts = np.unique(data.learned.day, return_counts=True)
    days = days[counts * len(days) * 10 >= counts.sum()]
    if len(days) < 2:
        return None
    day_count = int(np.clip(len(days) // 4, 1, _MAX_HOLDOUT_DAYS))
    first_day = int(days[-day_count])
    holdout = data.learned.take(data.learned.day >= first_day)
    training = data.merged.take(~np.isin(data.merged.key, holdout.key))
    traffic = scorer.predictor.traffic
    corrections = refit_corrections(scorer, training, np.unique(holdout.fleet).tolist())
    before, errors_before = _score_holdout(holdout, traffic)
    after, errors_after = _score_holdout(holdout, replace(traffic, corrections=corrections))
    clusters = holdout.day if day_count >= _MIN_CI_DAYS else holdout.time // 60
    change = estimate_mean_ci((errors_after - errors_before, clusters))
    return HoldoutResult(first_day, day_count, len(holdout.key), before, after, change)


def _score_holdout(
    trips: TripResiduals, traffic: TrafficIndex
) -> tuple[HoldoutMetrics, np.ndarray]:
    """Return the score under the corrections of `traffic`, and each absolute error in seconds."""
    residuals, day = trips.subtract_corrections(traffic), to_traffic_day(trips.time)
    errors = np.abs(trips.seconds * np.expm1(-residuals), dtype=float)
    is_covered = trips.compute_conformity_scores(residuals) <= traffic.get_interval_correction(
        day, trips.fleet
    )
    score = HoldoutMetrics(
        float(errors.mean()), float(-np.median(residuals)), float(is_covered.mean())
    )
    return score, errors
