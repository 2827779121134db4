"""The coordinate adjustment: the ratio of a prediction for exact points to one for zones.

A network maps two points to a few terms, whose sum, weighted for the minute of the week, is a log
duration. The adjustment is that sum minus its mean over a pair of zones, the base pair. It
multiplies the base pair's prediction, so holidays, traffic and updates apply to points too.
"""

from typing import NamedTuple

import numpy as np

from taxi_eta.bundle.format import Bundle, serialize_npz
from taxi_eta.domain.fleets import FLEETS
from taxi_eta.domain.points import OUTSIDE_THE_CITY
from taxi_eta.domain.requests import RequestBatch, to_pair_index
from taxi_eta.domain.zones import N_PAIRS, N_ZONES
from taxi_eta.model.graphs import OnnxGraph

MANIFEST_KEY = "offset"
# [row, POINT_FIELDS] -> [row, the terms, the variance and, from format 4, the log miles]
GRAPH_FILE = "offset.onnx"
PAIR_MEANS = "offset_centres"  # [pair, the mean terms and the variance]
# [pair, shift]: added to term 0 if the pickup, or the dropoff, is a zone; then, from format 4, the
# same for the variance.
ZONE_SHIFTS = "offset_shifts"
MINUTE_WEIGHTS = "offset_minutes"  # [minute of the week, term]
REPRESENTATIVE_POINTS = "offset_anchors"  # [pickup or dropoff, zone, point, degrees]
CALIBRATION_FILE = "offset_calibration.npz"

# Zone 265 reaches from Hoboken to Stamford, so its pairs predict nothing about a point. Their base
# is this busy pair, JFK to Times Square.
REFERENCE_PAIR = to_pair_index(132, 230)


class Calibration(NamedTuple):
    """How the network is tied to one bundle's zone models."""

    base_pairs: np.ndarray  # [pair]: the pair itself, or a similar one with better data
    log_levels: np.ndarray  # [date, fleet, pair]: added to the adjustment
    dates: np.ndarray  # two times in minutes, between which `log_levels` is interpolated

    @classmethod
    def from_bundle(cls, bundle: Bundle) -> "Calibration":
        if CALIBRATION_FILE not in bundle.files:  # format 3
            log_levels = np.zeros((2, len(FLEETS), N_PAIRS), np.float32)
            return cls(build_default_base_pairs(), log_levels, np.arange(2))
        arrays = bundle.load_npz(CALIBRATION_FILE)
        base_pairs = arrays["base_pairs"].astype(np.intp)
        return cls(base_pairs, arrays["log_levels"].astype(np.float32), arrays["dates"])

    def serialize(self) -> bytes:
        """Return the content of CALIBRATION_FILE."""
        base_pairs, log_levels = np.int32(self.base_pairs), np.float16(self.log_levels)
        return serialize_npz(
            {"base_pairs": base_pairs, "log_levels": log_levels, "dates": self.dates}
        )

    def get_log_level(self, requests: RequestBatch) -> np.ndarray:
        first, last = self.log_levels.reshape(2, -1).take(
            requests.fleet * N_PAIRS + requests.pair, 1
        )
        return first + np.interp(requests.time, self.dates, (0, 1)) * (last - first)


class Adjustment(NamedTuple):
    """What its points change for each request. The defaults change nothing."""

    base_pair: np.ndarray | int  # the pair whose curves are evaluated
    log_factor: np.ndarray | float = 0
    std_ratio: np.ndarray | float = 1  # of the log duration, to that of the base pair
    miles: np.ndarray | float = np.nan  # NaN if the network gives no distance


class CoordinateAdjustment:
    """A bundle's coordinate model."""

    def __init__(self, bundle: Bundle) -> None:
        self._graph = OnnxGraph(bundle.read(GRAPH_FILE))
        self._pair_means, self._zone_shifts, self._minute_weights, self._representative_points = (
            bundle.load_array(name).astype(np.float32)
            for name in (PAIR_MEANS, ZONE_SHIFTS, MINUTE_WEIGHTS, REPRESENTATIVE_POINTS)
        )
        self._calibration = Calibration.from_bundle(bundle)
        self._term_count = self._minute_weights.shape[1]

    def __call__(self, requests: RequestBatch) -> Adjustment:
        """Return the adjustments for a batch with `points`."""
        points = np.ascontiguousarray(requests.points.T, np.float32)
        if not np.isnan(points).any():
            return self._compute_adjustment(requests, self._graph(points))

        is_zone = np.isnan(points[:, ::2])  # [request, pickup or dropoff]
        point_rows = np.flatnonzero(~(is_zone[:, 0] | is_zone[:, 1]))
        parts = [(point_rows, self._graph(points[point_rows]))]
        for zone_end, zones in enumerate(np.divmod(requests.pair, N_ZONES)):
            has_shape = ~np.isnan(self._representative_points[zone_end, zones, 0, 0])
            rows = np.flatnonzero(is_zone[:, zone_end] & ~is_zone[:, 1 - zone_end] & has_shape)
            parts.append((rows, self._pool_over_zone(requests.pair[rows], points[rows], zone_end)))
        rows, outputs = map(np.concatenate, zip(*parts, strict=True))
        adjusted = self._compute_adjustment(requests.take(rows), outputs)
        fields = [np.full(len(points), default, float) for default in Adjustment(0)[1:]]
        fields.insert(0, requests.pair.copy())
        for field, values in zip(fields, adjusted, strict=True):
            np.put(field, rows, values)
        return Adjustment(*fields)

    def _compute_adjustment(self, requests: RequestBatch, outputs: np.ndarray) -> Adjustment:
        """Return the adjustments for the network's [request, output] `outputs`."""
        term_count = self._term_count
        base_pair = self._calibration.base_pairs[requests.pair]
        means = self._pair_means.take(base_pair, axis=0)
        weights = self._minute_weights.take(requests.time % len(self._minute_weights), axis=0)
        centered_terms = outputs[:, :term_count] - means[:, :term_count]
        log_factor = np.einsum("nk,nk->n", centered_terms, weights)
        has_miles = outputs.shape[1] > term_count + 1
        return Adjustment(
            base_pair,
            log_factor + self._calibration.get_log_level(requests),
            std_ratio=np.sqrt(outputs[:, term_count] / means[:, term_count]),
            miles=np.exp(outputs[:, -1], dtype=float) if has_miles else np.nan,
        )

    def _pool_over_zone(self, pair: np.ndarray, points: np.ndarray, zone_end: int) -> np.ndarray:
        """Return the network's outputs averaged over the representative points of one end's zone.

        `points` is [request, POINT_FIELDS]. `zone_end` is 0 for the pickup and 1 for the dropoff.
        """
        zones = np.divmod(pair, N_ZONES)[zone_end]
        zone_points = self._representative_points[zone_end, zones].swapaxes(0, 1)
        trips = np.repeat(points[None], len(zone_points), axis=0)  # [point, request, POINT_FIELDS]
        trips[..., 2 * zone_end : 2 * zone_end + 2] = zone_points
        outputs = self._graph(trips.reshape(-1, trips.shape[-1]))
        outputs = outputs.reshape(*trips.shape[:2], outputs.shape[-1])
        pooled = outputs.mean(axis=0)
        add_dispersion(pooled[:, : self._term_count + 1], outputs[..., 0].var(axis=0))
        shifts = self._zone_shifts.take(pair, axis=0)
        pooled[:, 0] += shifts[:, zone_end]
        if shifts.shape[1] > 2:
            pooled[:, self._term_count] += shifts[:, 2 + zone_end]
        return pooled


def build_default_base_pairs() -> np.ndarray:
    """Return each pair itself, or REFERENCE_PAIR if one of its zones is outside the city."""
    pairs = np.arange(N_PAIRS)
    is_outside = np.maximum(*np.divmod(pairs, N_ZONES)) + 1 == OUTSIDE_THE_CITY
    return np.where(is_outside, REFERENCE_PAIR, pairs)


def add_dispersion(means: np.ndarray, log_variance: np.ndarray) -> None:
    """Adjust [group, terms and variance] `means`, in place, for the variance within each group.

    A group whose log durations vary has a higher mean in seconds, and a wider interval.
    """
    means[:, 0] += log_variance / 2
    means[:, -1] += log_variance
