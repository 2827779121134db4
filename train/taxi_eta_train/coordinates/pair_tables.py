"""The network's outputs summarized by pair of zones, and the points that represent each zone."""

import numpy as np
import polars as pl

from taxi_eta.bundle.layout import stack_records
from taxi_eta.domain.points import TIMES_SQUARE
from taxi_eta.domain.requests import POINT_FIELDS
from taxi_eta.domain.zones import N_PAIRS, N_ZONES, Zones
from taxi_eta.model.coordinates import (
    PAIR_MEANS,
    REPRESENTATIVE_POINTS,
    ZONE_SHIFTS,
    add_dispersion,
)
from taxi_eta.model.graphs import OnnxGraph
from taxi_eta_train.coordinates.calibration import PAIR_STATISTICS

# A request between a point and a zone takes one forward pass per representative point.
_REPRESENTATIVE_COUNT = 3
_PRIOR_POINT_COUNT, _PRIOR_PAIRINGS = 8, (1, 4)  # each pickup point meets two dropoff points
_PRIOR_PSEUDOCOUNT = 10  # real trips, in a pair's mean
_CANDIDATES_PER_ZONE = 32  # random street nodes, added to a zone's real trip ends
_CITY_CORNERS = (40.49, -74.26), (40.92, -73.69)
_UNIFORM_POINT_COUNT = 400_000  # about 20 fall in the smallest zone


def build_pair_tables(
    graph: OnnxGraph,
    trips: pl.DataFrame,
    street_points: np.ndarray,
    zones: Zones,
    rng: np.random.Generator,
) -> dict[str, np.ndarray]:
    """Return PAIR_MEANS, ZONE_SHIFTS, REPRESENTATIVE_POINTS and PAIR_STATISTICS, by name.

    A pair's mean is over its real `trips` and over synthetic trips between points of its zones.
    `street_points` is [node, latitude and longitude].
    """
    pair, points = trips["pair"].to_numpy(), trips.select(POINT_FIELDS).to_numpy(order="c")
    samples = _sample_zone_points(pair, points, street_points, zones, rng)
    representatives = _select_points(samples, _REPRESENTATIVE_COUNT)
    prior_moments = _compute_prior_moments(graph, _select_points(samples, _PRIOR_POINT_COUNT))
    counts = np.bincount(pair, minlength=N_PAIRS)

    def summarize_pairs(points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return, by pair, the mean terms and variance, the log miles and the dispersion."""
        moments = _compute_moments(graph, points)
        sums = np.column_stack([np.bincount(pair, column, N_PAIRS) for column in moments.T])
        means = (sums + _PRIOR_PSEUDOCOUNT * prior_moments) / (counts + _PRIOR_PSEUDOCOUNT)[:, None]
        dispersion = (means[:, -1] - means[:, 0] ** 2).clip(0)
        add_dispersion(means[:, :-2], dispersion)
        return means[:, :-2], means[:, -2], dispersion

    pair_means, log_miles, dispersion = summarize_pairs(points)
    # Few people ride around the corner, so real trips are longer than trips to a representative
    # point. The shifts restore the pair's mean and variance when those points replace one end.
    shifts = np.zeros((N_PAIRS, 4))
    for end, zone in enumerate(np.divmod(pair, N_ZONES)):
        stand_ins = representatives[end, zone, np.arange(len(pair)) % _REPRESENTATIVE_COUNT]
        replaced = points.copy()
        np.copyto(replaced[:, 2 * end : 2 * end + 2], stand_ins, where=~np.isnan(stand_ins))
        missing = pair_means - summarize_pairs(replaced)[0]
        shifts[:, end], shifts[:, 2 + end] = missing[:, 0], missing[:, -1].clip(0)
    statistics = {
        "trips": counts.clip(max=60_000),
        "dispersion": dispersion,
        "log_miles": log_miles,
    }
    return {
        PAIR_MEANS: pair_means.astype(np.float16),
        ZONE_SHIFTS: shifts.astype(np.float16),
        REPRESENTATIVE_POINTS: representatives,
        PAIR_STATISTICS: stack_records(statistics, np.float16),
    }


def _compute_moments(graph: OnnxGraph, points: np.ndarray) -> np.ndarray:
    """Return the network's outputs for [trip, POINT_FIELDS], then the square of the first."""
    outputs = graph(points)
    return np.column_stack([outputs, outputs[:, 0] ** 2])


def _compute_prior_moments(graph: OnnxGraph, zone_points: np.ndarray) -> np.ndarray:
    """Return [pair, moment] over trips between the [end, zone, point, degrees] `zone_points`."""
    # Zones 264 and 265 have no points, and the means of their pairs are never read.
    pickups, dropoffs = np.where(
        np.isnan(zone_points), np.array(TIMES_SQUARE, np.float32), zone_points
    )
    pickup_zone, dropoff_zone = np.divmod(np.arange(N_PAIRS), N_ZONES)
    moments = []
    for pairing in _PRIOR_PAIRINGS:
        ends = pickups[pickup_zone], np.roll(dropoffs, pairing, axis=1)[dropoff_zone]
        by_trip = _compute_moments(graph, np.concatenate(ends, -1).reshape(-1, len(POINT_FIELDS)))
        moments.append(by_trip.reshape(N_PAIRS, _PRIOR_POINT_COUNT, -1).mean(axis=1))
    return np.mean(moments, axis=0)


def _sample_zone_points(
    pair: np.ndarray,
    points: np.ndarray,
    street_points: np.ndarray,
    zones: Zones,
    rng: np.random.Generator,
) -> dict[tuple[int, int], np.ndarray]:
    """Return [n, degrees] by (end, zone index): the zone's real trip ends and a few of its nodes.

    A zone with no street, such as an island, gets uniform points in place of nodes.
    """
    uniform_points = rng.uniform(*_CITY_CORNERS, (_UNIFORM_POINT_COUNT, 2))
    uniform_zone, street_zone = (zones.locate(*p.T) - 1 for p in (uniform_points, street_points))
    end_zones, samples = np.divmod(pair, N_ZONES), {}
    for zone in np.unique(uniform_zone[uniform_zone < N_ZONES - 1]).tolist():
        candidates = street_points[street_zone == zone]
        if len(candidates) < _PRIOR_POINT_COUNT:
            candidates = uniform_points[uniform_zone == zone]
        for end in (0, 1):
            real = points[end_zones[end] == zone, 2 * end : 2 * end + 2]
            samples[end, zone] = np.concatenate(
                [real, rng.choice(candidates, _CANDIDATES_PER_ZONE)]
            )
    return samples


def _select_points(samples: dict[tuple[int, int], np.ndarray], count: int) -> np.ndarray:
    """Return [end, zone, `count`, degrees]: points that each represent an equal share of a zone."""
    selected = np.full((2, N_ZONES, count, 2), np.nan, np.float32)
    for index, points in samples.items():
        selected[index] = [_find_central_point(group) for group in _split_evenly(points, count)]
    return selected


def _split_evenly(points: np.ndarray, count: int) -> list[np.ndarray]:
    """Split `points` into `count` groups of equal size, recursively along their wider axis."""
    if count == 1:
        return [points]
    ordered = points[points[:, points.std(axis=0).argmax()].argsort()]
    first_count = count // 2
    first, second = np.split(ordered, [len(points) * first_count // count])
    return _split_evenly(first, first_count) + _split_evenly(second, count - first_count)


def _find_central_point(points: np.ndarray) -> np.ndarray:
    """Return the point nearest to the mean, since the mean itself might be in a river."""
    return points[np.abs(points - points.mean(axis=0)).sum(axis=1).argmin()]
