"""The Python API for scoring."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from taxi_eta.bundle.format import Bundle
from taxi_eta.bundle.locations import find_bundle
from taxi_eta.bundle.migration import read_bundle
from taxi_eta.domain.fleets import Fleet
from taxi_eta.domain.requests import ParsedBatch
from taxi_eta.domain.times import Times
from taxi_eta.domain.zones import Zones
from taxi_eta.io.request import Request, parse_request, parse_request_inputs
from taxi_eta.model.curve_cache import CurveCache
from taxi_eta.model.predictor import DISTANCE_COLUMN, INTERVAL_COLUMNS, Predictor
from taxi_eta.scoring.options import (
    LEAVE_AT,
    TRAINING_TRIPS,
    FrameKeywords,
    ScoreOptions,
    split_keywords,
)
from taxi_eta.system.cpu import count_usable_cores
from taxi_eta.system.errors import BadFile

if TYPE_CHECKING:
    import polars as pl

    from taxi_eta.io.rows import ParsedRows

# Offsets from the last training day: 07:00 to 23:00, each in another season and on another weekday.
_TYPICAL_TIME_OFFSETS = (7 + np.arange(5) * (4 - 73 * 24)).astype("m8[h]")
_NOT_A_TIME = np.datetime64("NaT", "ms")


@dataclass(frozen=True)
class Estimate:
    """One trip's predicted duration and its 80% interval, in seconds."""

    prediction: float
    p10: float
    p90: float
    models: dict[str, float]  # each ensemble member's prediction
    training_trips: int  # between the same two zones
    distance_miles: float | None = None  # the typical driven distance, if it was requested
    pickup_matched_address: str | None = None  # if the endpoint was given as an address
    dropoff_matched_address: str | None = None


class Scorer:
    """A loaded bundle. It can be shared between threads and forked workers, and pickled."""

    def __init__(
        self, artifacts: str | Path | Bundle | None = None, *, threads: int | None = None
    ) -> None:
        """Load the bundle in the directory `artifacts`. `threads` defaults to the usable cores."""
        self.bundle = (
            artifacts if isinstance(artifacts, Bundle) else read_bundle(find_bundle(artifacts))
        )
        self.zones = Zones(self.bundle.read, self.bundle.manifest.get("offset", {}).get("miles"))
        self.predictor = Predictor(self.bundle)
        self._requested_threads = threads
        self._threads = threads or count_usable_cores()

    def __reduce__(self) -> tuple[functools.partial, tuple[Bundle]]:
        """Pickle the bundle's content, since a worker may not have its directory."""
        return functools.partial(type(self), threads=self._requested_threads), (self.bundle,)

    @functools.cached_property
    def pairs(self) -> np.ndarray:
        """Records of `median` seconds, `trips` and `miles`, indexed [pickup zone, dropoff zone].

        Index 0 means any zone, so an invalid zone falls back to a coarser median.
        """
        return self.bundle.load_array("routes")

    def predict(
        self, request: Request, *, fleet: Fleet | None = None, times: Times | None = None
    ) -> float:
        """Return one request's duration in seconds. A bad field raises a ValueError naming it."""
        inputs = parse_request_inputs(request, self.zones, fleet, times)
        return self.predictor.predict_one(inputs, ("prediction",))[0]

    def estimate(
        self,
        request: Request,
        *,
        fleet: Fleet | None = None,
        times: Times | None = None,
        distance: bool = False,
    ) -> Estimate:
        """Return the prediction with its interval, the matched addresses and, optionally, miles."""
        inputs, pickup, dropoff = parse_request(request, self.zones, fleet, times)
        members = self.predictor.members
        columns = (*self.get_output_columns(intervals=True, distance=distance), *members)
        values = dict(zip(columns, self.predictor.predict_one(inputs, columns), strict=True))
        return Estimate(
            prediction=values["prediction"],
            p10=values["p10"],
            p90=values["p90"],
            models={name: values[name] for name in members},
            training_trips=int(self.pairs["trips"][pickup.zone, dropoff.zone]),
            distance_miles=values.get(DISTANCE_COLUMN),
            pickup_matched_address=pickup.matched_address,
            dropoff_matched_address=dropoff.matched_address,
        )

    def predict_frame(self, frame: Any, **options: Unpack[FrameKeywords]) -> "pl.DataFrame":
        """Return the columns of `taxi-eta score`, less `row_idx`, for a frame or an Arrow stream.

        `frame` is from Polars, Arrow or pandas, and `options` are those of the command. Rows keep
        their order. An invalid row gets null, or a typical duration with `fill_invalid=True`.
        """
        from taxi_eta.io.frames import parse_frame  # single requests never import Polars

        score_options, read_options = split_keywords(options)
        return self.score_batch(parse_frame(frame, self.zones, read_options), score_options)

    @staticmethod
    def get_output_columns(
        intervals: bool, training_trips: bool = False, distance: bool = False
    ) -> list[str]:
        """Return the `columns` argument of `score_rows` for these options."""
        return [
            "prediction",
            *(INTERVAL_COLUMNS if intervals else ()),
            *([DISTANCE_COLUMN] if distance else ()),
            *([TRAINING_TRIPS] if training_trips else ()),
        ]

    def score_batch(
        self, rows: "ParsedRows", options: ScoreOptions, cache: CurveCache | None = None
    ) -> "pl.DataFrame":
        """Return the columns that `options` select, then those that a table of bookings gets.

        Consecutive batches with the same `options` may share a `cache`.
        """
        import polars as pl

        from taxi_eta.io.bad_rows import describe_errors

        requests, booking_columns = rows.requests, [*rows.matched_addresses]
        if rows.deadlines is not None:
            leave_at = self._find_leave_times(rows, options)
            booking_columns.insert(0, pl.Series(LEAVE_AT, leave_at))
            time = np.where(np.isnat(requests.time), leave_at, requests.time)
            requests = requests._replace(time=time)
        elif options.has_departure_options:
            raise BadFile(
                "--confidence and --buffer-minutes apply only to a column named arrive_by; "
                "omit them, or specify that column with --column arrive_by=NAME"
            )
        if rows.is_booking:
            booking_columns.append(describe_errors(rows.checks))
        columns = self.get_output_columns(
            options.intervals, options.training_trips, options.distance
        )
        results = self.score_rows(requests, columns, fill_invalid=options.fill_invalid, cache=cache)
        return pl.DataFrame([*results, *booking_columns]) if booking_columns else results

    def score_rows(
        self,
        rows: ParsedBatch,
        columns: Sequence[str],
        *,
        fill_invalid: bool = False,
        cache: CurveCache | None = None,
    ) -> "pl.DataFrame":
        """Return the predictor's `columns`, then `training_trips` if it is one of them.

        An invalid row gets nulls, except for a typical `prediction` with `fill_invalid`.
        """
        import polars as pl

        is_valid = rows.find_valid_rows()
        model_columns = tuple(name for name in columns if name != TRAINING_TRIPS)
        values = self.predictor.predict_batch(
            rows.to_requests(), model_columns, self._threads, cache
        )
        if has_invalid := not is_valid.all():
            valid_values, values = values, np.full((len(model_columns), len(is_valid)), np.nan)
            values[:, is_valid] = valid_values
        if has_invalid and fill_invalid:
            values[0, ~is_valid] = self._compute_typical_seconds(rows)[~is_valid]
        results = [
            pl.Series(name, column, nan_to_null=has_invalid)
            for name, column in zip(model_columns, values, strict=True)
        ]
        if TRAINING_TRIPS in columns:
            counts = self.pairs["trips"][rows.pickup_zone, rows.dropoff_zone].astype(np.int64)
            invalid_rows = np.flatnonzero(~is_valid)
            results.append(pl.Series(TRAINING_TRIPS, counts).scatter(invalid_rows, None))
        return pl.DataFrame(results)

    def _find_leave_times(self, rows: "ParsedRows", options: ScoreOptions) -> np.ndarray:
        """Return, per row, the latest departure for its deadline, else its requested time."""
        from taxi_eta.scoring.departure import DEFAULT_CONFIDENCE, find_departure_times

        assert rows.deadlines is not None
        departures = find_departure_times(
            self.predictor,
            rows.requests._replace(time=rows.deadlines.wall_clock),
            confidence=options.confidence or DEFAULT_CONFIDENCE,
            buffer_minutes=options.buffer_minutes or 0,
            fold=rows.deadlines.find_standard_times(),
            threads=self._threads,
        )
        has_only_pickup_time = np.isnat(departures.leave_at) & rows.requests.find_valid_rows()
        return np.where(has_only_pickup_time, rows.requests.time, departures.leave_at)

    def _compute_typical_seconds(self, rows: ParsedBatch) -> np.ndarray:
        """Return fallback durations for invalid rows, of shape [row].

        A row with two valid zones gets the model's median over typical times, because a rare
        pair's own median may come from one outlier. Any other row gets the table's median.
        """
        seconds = self.pairs["median"][rows.pickup_zone, rows.dropoff_zone].astype(np.float64)
        lacks_only_time = (rows.pickup_zone > 0) & (rows.dropoff_zone > 0) & np.isnat(rows.time)
        last_day = np.datetime64(self.bundle.manifest["training"]["last_day"], "ms")
        predictions = []
        for offset in _TYPICAL_TIME_OFFSETS:
            time = np.where(lacks_only_time, last_day + offset, _NOT_A_TIME)
            requests = rows._replace(time=time).to_requests()
            predictions.append(self.predictor.predict_batch(requests, ("prediction",))[0])
        seconds[lacks_only_time] = np.median(predictions, axis=0)
        return seconds.round(2)


@functools.cache
def get_default_scorer() -> Scorer:
    return Scorer()


def predict(request: Request, *, fleet: Fleet | None = None, times: Times | None = None) -> float:
    """Call `Scorer.predict` with the default bundle."""
    return get_default_scorer().predict(request, fleet=fleet, times=times)


def estimate(
    request: Request,
    *,
    fleet: Fleet | None = None,
    times: Times | None = None,
    distance: bool = False,
) -> Estimate:
    """Call `Scorer.estimate` with the default bundle."""
    return get_default_scorer().estimate(request, fleet=fleet, times=times, distance=distance)


def predict_frame(frame: Any, **options: Unpack[FrameKeywords]) -> "pl.DataFrame":
    """Call `Scorer.predict_frame` with the default bundle."""
    return get_default_scorer().predict_frame(frame, **options)
