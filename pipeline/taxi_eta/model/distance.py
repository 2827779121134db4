"""The typical driven distance of a request."""

import numpy as np

from taxi_eta.bundle.format import Bundle
from taxi_eta.domain.points import MILES_PER_DEGREE, TIMES_SQUARE
from taxi_eta.domain.zones import N_ZONES, Zones

PAIR_MILES = "pair_miles"  # an array by pair; without it, a bundle gives its pair table's miles

# The largest length of a degree in any common model of the Earth, so that the result is at least
# the straight line however a user computes that.
_MAX_MILES_PER_DEGREE = 69.3


class DistanceEstimator:
    """Combines the coordinate model's miles, the pair's miles and the straight line."""

    def __init__(self, bundle: Bundle) -> None:
        if f"{PAIR_MILES}.npy" in bundle.files:
            self._pair_miles = bundle.load_array(PAIR_MILES).astype(np.float64)
        else:
            self._pair_miles = bundle.load_array("routes")["miles"][1:, 1:].astype(float).ravel()
        north_and_east = [(zone["north"], zone["east"]) for zone in Zones(bundle.read).table]
        # [latitude and longitude, zone]; NaN for a zone with no shape
        self._centroids = (np.array(north_and_east, float) / MILES_PER_DEGREE + TIMES_SQUARE).T

    def __call__(
        self, pair: np.ndarray, points: np.ndarray | None, point_miles: np.ndarray | float
    ) -> np.ndarray:
        """Return miles to two decimals, never less than the straight line.

        `points` is [POINT_FIELDS, request], NaN at an end given as a zone, for which the centroid
        stands in. `point_miles` is the coordinate model's distance, NaN where it has none.
        """
        ends = np.concatenate([self._centroids[:, zone] for zone in np.divmod(pair, N_ZONES)])
        if points is not None:
            ends = np.where(np.isnan(points), ends, points)
        latitude_step, longitude_step = ends[2:] - ends[:2]
        longitude_scale = np.cos(np.radians(ends[0] + latitude_step / 2))
        straight = _MAX_MILES_PER_DEGREE * np.hypot(latitude_step, longitude_scale * longitude_step)
        miles = np.where(np.isnan(point_miles), self._pair_miles[pair], point_miles)
        return np.fmax(miles.round(2), np.ceil(100 * straight) / 100)
