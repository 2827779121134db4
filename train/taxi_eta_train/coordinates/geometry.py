"""Conversions between degrees and miles, for arrays whose last axis holds one point."""

import numpy as np

from taxi_eta.domain.points import MILES_PER_DEGREE, TIMES_SQUARE

METERS_PER_MILE = 1609.344


def project_points(degrees: np.ndarray) -> np.ndarray:
    """Convert [..., latitude and longitude] to [..., miles east and north] of Times Square."""
    return ((degrees - TIMES_SQUARE) * MILES_PER_DEGREE)[..., ::-1]


def unproject_points(positions: np.ndarray) -> np.ndarray:
    """Invert `project_points`."""
    return positions[..., ::-1] / MILES_PER_DEGREE + TIMES_SQUARE


def measure_straight_miles(ends: np.ndarray) -> np.ndarray:
    """Return the straight-line lengths of [n, pickup and dropoff, miles east and north]."""
    return np.hypot(*(ends[:, 1] - ends[:, 0]).T)
