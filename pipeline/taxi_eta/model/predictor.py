"""Predictions for valid requests: interpolate the pair's curves, then apply the multipliers."""

from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from taxi_eta.bundle.format import Bundle
from taxi_eta.domain.days import to_traffic_day
from taxi_eta.domain.fleets import FLEETS
from taxi_eta.domain.requests import MAX_SECONDS, MIN_SECONDS, MISSING_PASSENGER_COUNT, RequestBatch
from taxi_eta.domain.zones import N_PAIRS
from taxi_eta.model.coordinates import MANIFEST_KEY, Adjustment, CoordinateAdjustment
from taxi_eta.model.curve_cache import CurveCache
from taxi_eta.model.pipeline import GraphPipeline, clip_duration
from taxi_eta.model.traffic import TrafficIndex

if TYPE_CHECKING:
    from taxi_eta.model.distance import DistanceEstimator

INTERVAL_COLUMNS = ("p10", "p90")
DISTANCE_COLUMN = "distance_miles"

_MIN_BLOCK_ROWS, _MAX_BLOCK_ROWS = 2**11, 2**16  # a block is one thread's unit of work
_CHUNK_ROWS = 2**12  # a chunk's features fit in the CPU cache
_BUCKETS_PER_KEY = 4
_KEYS_PER_SLOT = len(FLEETS) * N_PAIRS
# The share of an interval's width that points can change. The rest is the zone models' error.
_ADJUSTABLE_INTERVAL_SHARE = 0.9

_FloatOrArray = TypeVar("_FloatOrArray", float, np.ndarray)


class Predictor:
    """Predicts `columns`: `prediction` first, then any of INTERVAL_COLUMNS, DISTANCE_COLUMN and
    the names in `members`. The distance is in miles and all else in seconds, to two decimals.
    """

    def __init__(self, bundle: Bundle) -> None:
        self.pipeline = GraphPipeline(bundle)
        self.traffic = TrafficIndex.from_bundle(bundle)
        self.members: tuple[str, ...] = tuple(bundle.manifest["members"])
        # A cascade's members are not independent: each corrects the previous one.
        self.members_are_independent = any(step["reads"] for step in bundle.manifest["steps"])
        # A missing passenger count is scored as one passenger.
        counts = [*range(MISSING_PASSENGER_COUNT), 1]
        self._log_passenger_factors = bundle.load_array("passengers")[:, counts].astype(np.float64)
        self._bundle = bundle

    def predict_one(self, request: RequestBatch, columns: tuple[str, ...]) -> list[float]:
        """Return one value per column for a `request` whose fields are scalars."""
        adjustment = Adjustment(request.pair)
        if request.points is not None and self._coordinate_model:
            adjustments = self._coordinate_model(_wrap_as_batch(request))
            adjustment = Adjustment(*(np.asarray(field).item() for field in adjustments))
        duration_columns = _select_duration_columns(columns)
        timeline = self.pipeline.timeline
        slot, knot, weight = timeline.locate_knot(request.time)

        def compute_curves(slot: int) -> list[np.ndarray]:
            features = self.pipeline.featurizer(int(adjustment.base_pair), slot, request.fleet)
            return self.pipeline(features[None], duration_columns)

        curves = compute_curves(slot)
        next_knot = (knot + 1) % timeline.n_knots
        next_curves = compute_curves(slot + 1) if weight and not next_knot else curves
        curve_values = [
            _lerp(curve.item(knot), next_curve.item(next_knot), weight)
            for curve, next_curve in zip(curves, next_curves, strict=True)
        ]
        values = [
            round(float(min(max(seconds, MIN_SECONDS), MAX_SECONDS)) * 100) / 100
            for seconds in self._apply_factors(request, duration_columns, curve_values, adjustment)
        ]
        if DISTANCE_COLUMN in columns:
            batch = _wrap_as_batch(request)
            miles = self._distance_estimator(batch.pair, batch.points, adjustment.miles)
            values.insert(columns.index(DISTANCE_COLUMN), miles.item())
        return values

    def predict_batch(
        self,
        requests: RequestBatch,
        columns: tuple[str, ...],
        threads: int = 1,
        cache: CurveCache | None = None,
    ) -> np.ndarray:
        """Return [column, request], with the values that `predict_one` gives.

        Consecutive calls with the same `columns` may share a `cache`.
        """
        row_count = len(requests.pair)
        values = np.empty((len(columns), row_count))
        block_rows = min(max(-(-row_count // threads), _MIN_BLOCK_ROWS), _MAX_BLOCK_ROWS)
        if cache is None and row_count > block_rows:
            cache = CurveCache()

        def predict_block(start: int) -> None:
            rows = slice(start, start + block_rows)
            self._predict_into(values[:, rows], requests.take(rows), columns, cache)

        starts = range(0, row_count, block_rows)
        if threads == 1 or len(starts) <= 1:
            list(map(predict_block, starts))
        else:
            # Adjacent blocks share curves, so schedule them in turn rather than concurrently.
            rows_per_thread = -(-len(starts) // threads) * block_rows
            schedule = sorted(starts, key=lambda start: start % rows_per_thread)
            # One pool per call, since a persistent pool would not survive a fork.
            with ThreadPoolExecutor(threads) as pool:
                list(pool.map(predict_block, schedule))
        return values

    @cached_property
    def _coordinate_model(self) -> CoordinateAdjustment | None:
        """Loaded at the first point, so that zone requests do not pay for it."""
        return CoordinateAdjustment(self._bundle) if MANIFEST_KEY in self._bundle.manifest else None

    @cached_property
    def _distance_estimator(self) -> "DistanceEstimator":
        from taxi_eta.model.distance import DistanceEstimator

        return DistanceEstimator(self._bundle)

    def _predict_into(
        self,
        output: np.ndarray,
        requests: RequestBatch,
        columns: tuple[str, ...],
        cache: CurveCache | None,
    ) -> None:
        """Write the predictions for `requests` to [column, request] `output`."""
        adjustment = Adjustment(requests.pair)
        if requests.points is not None and self._coordinate_model:
            adjustment = self._coordinate_model(requests)
        duration_columns = _select_duration_columns(columns)
        base_requests = requests._replace(pair=adjustment.base_pair)
        curve_values = self._interpolate_curves(base_requests, duration_columns, cache)
        durations = self._apply_factors(requests, duration_columns, curve_values, adjustment)
        seconds_by_column = dict(zip(duration_columns, durations, strict=True))
        for name, row in zip(columns, output, strict=True):
            if name == DISTANCE_COLUMN:
                row[:] = self._distance_estimator(requests.pair, requests.points, adjustment.miles)
            else:
                clip_duration(seconds_by_column[name]).round(2, out=row)

    def _interpolate_curves(
        self, requests: RequestBatch, columns: tuple[str, ...], cache: CurveCache | None
    ) -> list[np.ndarray]:
        """Return each column's curve value at each request's time.

        Requests with the same slot, fleet and pair share curves, which are computed once.
        """
        knot_count, row_count = self.pipeline.timeline.n_knots, len(requests.pair)
        slot, knot, weight = self.pipeline.timeline.locate_knot(requests.time)
        keys = slot * _KEYS_PER_SLOT + requests.fleet * N_PAIRS + requests.pair
        # These rows lie between their slot's last knot and the next slot's first.
        boundary_rows = np.flatnonzero((knot == knot_count - 1) & (weight > 0))
        next_slot_keys = keys[boundary_rows] + _KEYS_PER_SLOT
        keys, key_indices = _deduplicate_keys(np.concatenate([keys, next_slot_keys]))
        # Keys that rarely repeat within a block will not repeat in the next one either.
        if cache and len(keys) < 0.9 * row_count:
            curves = cache.get_or_compute(keys, partial(self._compute_curves, columns=columns))
        else:
            curves = self._compute_curves(keys, columns)

        left = key_indices[:row_count] * knot_count + knot
        right = left + (weight > 0)
        right[boundary_rows] = key_indices[row_count:] * knot_count
        return [
            _lerp(curve.take(left).astype(np.float64), curve.take(right), weight)
            for curve in curves
        ]

    def _compute_curves(self, keys: np.ndarray, columns: tuple[str, ...]) -> np.ndarray:
        """Return [column, key, knot], for `keys` that encode a slot, a fleet and a pair."""
        slots, fleets_and_pairs = np.divmod(keys, _KEYS_PER_SLOT)
        fleets, pairs = np.divmod(fleets_and_pairs, N_PAIRS)
        curves = np.empty((len(columns), len(keys), self.pipeline.timeline.n_knots), np.float32)
        for start in range(0, len(keys), _CHUNK_ROWS):
            rows = slice(start, start + _CHUNK_ROWS)
            features = self.pipeline.featurizer(pairs[rows], slots[rows], fleets[rows])
            for curve, chunk in zip(curves, self.pipeline(features, columns), strict=True):
                curve[rows] = chunk
        return curves

    def _apply_factors(
        self,
        requests: RequestBatch,
        columns: tuple[str, ...],
        curve_values: list[_FloatOrArray],
        adjustment: Adjustment,
    ) -> list[_FloatOrArray]:
        """Return seconds per column: the curve values scaled for traffic, passengers and points."""
        log_passenger_factor = self._log_passenger_factors[requests.fleet, requests.passengers]
        log_level = self.traffic.compute_log_level(
            requests.pair, requests.time, requests.fleet, requests.passengers
        )
        factor = np.exp(log_level + log_passenger_factor + adjustment.log_factor)
        prediction = curve_values[0] * factor
        if len(columns) == 1:
            return [prediction]
        zone_scale = self.traffic.get_interval_scale(to_traffic_day(requests.time), requests.fleet)
        point_scale = 1 + _ADJUSTABLE_INTERVAL_SHARE * (adjustment.std_ratio - 1)
        interval_scale = zone_scale.astype(np.float64) * point_scale
        return [
            prediction * value**interval_scale if name in INTERVAL_COLUMNS else value * factor
            for name, value in zip(columns, curve_values, strict=True)
        ]


def _select_duration_columns(columns: tuple[str, ...]) -> tuple[str, ...]:
    if DISTANCE_COLUMN not in columns:
        return columns
    return tuple(name for name in columns if name != DISTANCE_COLUMN)


def _wrap_as_batch(request: RequestBatch) -> RequestBatch:
    """Return a batch of one row for a `request` whose fields are scalars."""
    points = None if request.points is None else np.array(request.points)[:, None]
    return RequestBatch._make([*np.array(request[:-1])[:, None], points])


def _lerp(left: _FloatOrArray, right: _FloatOrArray, weight: _FloatOrArray) -> _FloatOrArray:
    return left + weight * (right - left)


def _deduplicate_keys(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `keys` with nearly all duplicates removed, and each input key's index in the result.

    A hash table without probing takes a fraction of the time of a sort. A key that collides with
    another keeps its duplicates, which only costs the time to score them.
    """
    rows = np.arange(len(keys), dtype=np.int32)
    bucket_count = 1 << (_BUCKETS_PER_KEY * len(keys)).bit_length()
    buckets = keys & (bucket_count - 1)
    row_of_bucket = np.empty(bucket_count, np.int32)
    row_of_bucket[buckets] = rows
    representatives = row_of_bucket.take(buckets).astype(np.intp)
    collided_rows = np.flatnonzero(keys.take(representatives) != keys)
    representatives[collided_rows] = collided_rows
    kept_rows = np.flatnonzero(representatives == rows)
    index_of_row = np.empty(len(keys), np.intp)
    index_of_row[kept_rows] = np.arange(len(kept_rows))
    return keys[kept_rows], index_of_row.take(representatives)
