"""The options that `score`, `predict_frame` and Spark share, and the columns that they add."""

from dataclasses import dataclass, fields
from typing import Any

from taxi_eta.io.options import ReadKeywords, ReadOptions
from taxi_eta.model.predictor import DISTANCE_COLUMN, INTERVAL_COLUMNS

TRAINING_TRIPS = "training_trips"
LEAVE_AT = "leave_at"
ERROR = "error"
# The columns that a table of bookings gets, whatever the options.
BOOKING_COLUMNS = (LEAVE_AT, "pickup_matched_address", "dropoff_matched_address", ERROR)
RESULT_COLUMNS = (
    "prediction",
    *INTERVAL_COLUMNS,
    DISTANCE_COLUMN,
    TRAINING_TRIPS,
    *BOOKING_COLUMNS,
)


@dataclass(frozen=True)
class ScoreOptions:
    intervals: bool = False
    distance: bool = False
    training_trips: bool = False
    fill_invalid: bool = False
    confidence: float | None = None  # the percentage of trips that meet `arrive_by`
    buffer_minutes: float | None = None  # how long before `arrive_by` they arrive

    def __post_init__(self) -> None:
        if self.has_departure_options:
            from taxi_eta.scoring.departure import DEFAULT_CONFIDENCE, validate_departure_options

            confidence = DEFAULT_CONFIDENCE if self.confidence is None else self.confidence
            validate_departure_options(confidence, self.buffer_minutes or 0)

    @property
    def has_departure_options(self) -> bool:
        return self.confidence is not None or self.buffer_minutes is not None


class FrameKeywords(ReadKeywords, total=False):
    """The fields of `ScoreOptions` and `ReadOptions`, as keyword arguments of the API."""

    intervals: bool
    distance: bool
    training_trips: bool
    fill_invalid: bool
    confidence: float | None
    buffer_minutes: float | None


def split_keywords(keywords: FrameKeywords) -> tuple[ScoreOptions, ReadOptions]:
    """Return both kinds of options. An unknown keyword raises a TypeError."""
    remaining: dict[str, Any] = dict(keywords)
    names = [field.name for field in fields(ScoreOptions) if field.name in remaining]
    score_options = ScoreOptions(**{name: remaining.pop(name) for name in names})
    return score_options, ReadOptions(**remaining)
