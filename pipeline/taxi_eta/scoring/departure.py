"""The latest pickup time that meets an arrival deadline, for `trip --arrive-by` and `leave_at`.

Times are searched in UTC, so that durations are elapsed time across daylight-saving changes, and
converted to New York wall clock for the predictor.
"""

import datetime as dt
from collections.abc import Callable
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import ArrayLike

from taxi_eta.domain.requests import ParsedBatch, RequestBatch
from taxi_eta.domain.times import NEW_YORK
from taxi_eta.model.pipeline import clip_duration
from taxi_eta.model.predictor import Predictor
from taxi_eta.system.errors import BadQuestion

CONFIDENCE_LEVELS = (50, 55, 60, 65, 70, 75, 80, 85, 90, 95)  # percent
DEFAULT_CONFIDENCE = 90
MAX_BUFFER_MINUTES = 24 * 60

# Position of each of CONFIDENCE_LEVELS between the median (0) and p90 (1), on the log scale.
# docs/queries.md describes the measurement.
_QUANTILE_EXPONENTS = (0, 0.095, 0.190, 0.290, 0.397, 0.513, 0.643, 0.800, 1, 1.326)

_TIME_ZONE = ZoneInfo(NEW_YORK)
_EPOCH = dt.datetime(1970, 1, 1)
_SECONDS_PER_HOUR = 3600


class DepartureTimes(NamedTuple):
    """Arrays of shape [row]. An invalid row has NaT, False and NaN."""

    leave_at: np.ndarray  # datetime64[ms], New York wall clock, a whole minute
    fold: np.ndarray  # as `datetime.fold`: True in the second pass of autumn's repeated hour
    seconds: np.ndarray  # the duration at the requested confidence, without the buffer


def find_departure_times(
    predictor: Predictor,
    rows: ParsedBatch,
    *,
    confidence: float = DEFAULT_CONFIDENCE,
    buffer_minutes: float = 0,
    fold: np.ndarray | bool = False,
    threads: int = 1,
) -> DepartureTimes:
    """Return, per row, the latest whole minute at which a pickup meets the deadline `rows.time`.

    `confidence` percent of such trips arrive at least `buffer_minutes` before the deadline.
    `rows.time` is New York wall clock. A deadline in autumn's repeated hour is the first pass,
    unless `fold` (one value, or one per row) is True. A deadline in spring's skipped hour is the
    instant of the change.
    """
    validate_departure_options(confidence, buffer_minutes)
    is_valid = rows.find_valid_rows()
    wall_deadlines = rows.time[is_valid].astype("datetime64[s]").view(np.int64)
    deadlines = _to_utc_seconds(wall_deadlines, np.broadcast_to(fold, is_valid.shape)[is_valid])
    minutes, seconds = _search_departures(
        predictor, rows.to_requests(), deadlines - round(60 * buffer_minutes), confidence, threads
    )
    wall_seconds = _to_wall_seconds(60 * minutes)

    result = DepartureTimes(
        leave_at=np.full(len(is_valid), np.datetime64("NaT", "ms")),
        fold=np.zeros(len(is_valid), bool),
        seconds=np.full(len(is_valid), np.nan),
    )
    result.leave_at[is_valid] = wall_seconds.astype("datetime64[s]")
    result.fold[is_valid] = _to_utc_seconds(wall_seconds, fold=False) != 60 * minutes
    result.seconds[is_valid] = seconds
    return result


def validate_departure_options(confidence: float, buffer_minutes: float) -> None:
    """Raise BadQuestion if `confidence` or `buffer_minutes` is out of range."""
    _validate_confidence(confidence)
    if not 0 <= buffer_minutes <= MAX_BUFFER_MINUTES:
        raise BadQuestion(
            f"buffer_minutes {buffer_minutes} is not a number from 0 to {MAX_BUFFER_MINUTES}"
        )


def compute_duration_quantile(
    prediction: ArrayLike, p90: ArrayLike, confidence: float | np.ndarray
) -> np.ndarray:
    """Return the `confidence`-th percentile of the duration, from its median and p90 in seconds."""
    _validate_confidence(confidence)
    exponent = np.interp(np.asarray(confidence, float), CONFIDENCE_LEVELS, _QUANTILE_EXPONENTS)
    return clip_duration(prediction * np.divide(p90, prediction) ** exponent)


def _validate_confidence(confidence: float | np.ndarray) -> None:
    lowest, highest = CONFIDENCE_LEVELS[0], CONFIDENCE_LEVELS[-1]
    if not np.all(np.less_equal(lowest, confidence) & np.less_equal(confidence, highest)):
        raise BadQuestion(f"confidence {confidence} is not a percentage from {lowest} to {highest}")


def _search_departures(
    predictor: Predictor,
    requests: RequestBatch,
    deadlines: np.ndarray,
    confidence: float,
    threads: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each request's latest departure in UTC minutes, and its duration in seconds.

    `deadlines` are UTC seconds. A later departure can arrive earlier, but the arrival time changes
    direction only at the knots of the model's curves. So the search steps back from knot to knot
    until a departure is on time, then narrows that bracket to one minute by regula falsi.
    """
    timeline = predictor.pipeline.timeline
    # Each request's bracket: the latest minute known to be on time and the earliest later one known
    # to be late, with their durations in seconds. A duration is NaN until it has been predicted.
    on_time_minute, late_minute = np.zeros_like(deadlines), deadlines // 60 + 1
    on_time_duration, late_duration = np.full((2, len(deadlines)), np.nan)

    pending = np.arange(len(deadlines))
    while len(pending):
        lower, upper = on_time_minute[pending], late_minute[pending]
        since_day_start = _to_wall_seconds(60 * (upper - 1)) // 60 - timeline.day_start
        knot = upper - 1 - since_day_start % timeline.knot_minutes
        slack = deadlines[pending] - 60 * lower - on_time_duration[pending]
        slope = np.nan_to_num(
            (late_duration[pending] - on_time_duration[pending]) / (upper - lower)
        )
        root = (lower + slack // (60 + slope)).clip(lower, upper - 2)
        # Two candidates per request, the later first. They share one evaluation of the curves.
        minutes = np.where(np.isnan(root), [knot, knot - timeline.knot_minutes], [root + 1, root])
        minutes = minutes.astype(np.int64)  # [candidate, request]

        wall_minutes = _to_wall_seconds(60 * minutes.T.ravel()) // 60
        batch = requests.take(pending.repeat(2))._replace(time=wall_minutes)
        prediction, p90 = predictor.predict_batch(batch, ("prediction", "p90"), threads)
        durations = compute_duration_quantile(prediction, p90, confidence).round(2).reshape(-1, 2).T

        for minute, duration in zip(minutes, durations, strict=True):
            is_inside = minute > on_time_minute[pending]
            is_late = is_inside & (duration > deadlines[pending] - 60 * minute)
            is_on_time = is_inside & ~is_late
            on_time_minute[pending[is_on_time]] = minute[is_on_time]
            on_time_duration[pending[is_on_time]] = duration[is_on_time]
            late_minute[pending[is_late]] = minute[is_late]
            late_duration[pending[is_late]] = duration[is_late]
        pending = pending[late_minute[pending] - on_time_minute[pending] > 1]
    return on_time_minute, on_time_duration


def _to_wall_seconds(utc_seconds: np.ndarray) -> np.ndarray:
    """Convert seconds since 1970 from UTC to New York wall clock."""

    def get_offset(second: int) -> dt.timedelta | None:
        return dt.datetime.fromtimestamp(second, _TIME_ZONE).utcoffset()

    return utc_seconds + _compute_hourly_offsets(utc_seconds, get_offset)


def _to_utc_seconds(wall_seconds: np.ndarray, fold: np.ndarray | bool) -> np.ndarray:
    """Convert seconds since 1970 from New York wall clock to UTC. See `find_departure_times`."""

    def compute_offsets(fold: int) -> np.ndarray:
        def get_offset(second: int) -> dt.timedelta | None:
            return _TIME_ZONE.utcoffset((_EPOCH + dt.timedelta(seconds=second)).replace(fold=fold))

        return _compute_hourly_offsets(wall_seconds, get_offset)

    offset_before, offset_after = compute_offsets(fold=0), compute_offsets(fold=1)
    is_skipped = offset_before < offset_after
    hour_start = wall_seconds - wall_seconds % _SECONDS_PER_HOUR
    offset = np.where(fold, offset_after, offset_before)
    return np.where(is_skipped, hour_start - offset_before, wall_seconds - offset)


def _compute_hourly_offsets(
    seconds: np.ndarray, get_offset: Callable[[int], dt.timedelta | None]
) -> np.ndarray:
    """Return the UTC offsets in seconds, calling `get_offset` once per distinct hour."""
    hours, inverse = np.unique(seconds // _SECONDS_PER_HOUR, return_inverse=True)
    offsets = map(get_offset, (hours * _SECONDS_PER_HOUR).tolist())
    return np.array([offset.total_seconds() for offset in offsets if offset], np.int64)[inverse]
