"""Synthetic trips that cover the road graph, so that the network is trained where no cab goes."""

from typing import NamedTuple

import numpy as np

from taxi_eta_train.coordinates.geometry import measure_straight_miles
from taxi_eta_train.coordinates.roads import RoadGraph, RoadType

_TRIPS_PER_PICKUP_NODE = 200  # each pickup node costs one Dijkstra search
_SUBURBAN_THINNING = 3  # fewer nodes with more trips, since there each costs a full search
_SUBURBAN_SHARE, _SUBURBAN_DECAY_MILES = 0.12, 12
_CURB_MILES, _SUBURBAN_JITTER_MILES = 0.012, 0.3  # the std of a point around its node
_OFF_STREET_SHARE = 0.05  # of dropoffs, which stay in the park or river where they fall
# The share of trips whose straight line is log-uniform in each range of miles.
_LENGTH_MIX = {(0.01, 0.05): 0.03, (0.05, 0.3): 0.12, (0.3, 2.5): 0.5, (2.5, 25): 0.25}
SAME_SPOT_MILES = 0.008  # only real trips say how long it takes to return to the same spot


class SyntheticTrips(NamedTuple):
    ends: np.ndarray  # [trip, pickup and dropoff, miles east and north]
    nodes: np.ndarray  # [trip, pickup and dropoff]


def sample_synthetic_trips(
    graph: RoadGraph, trip_count: int, max_miles: float, rng: np.random.Generator
) -> SyntheticTrips:
    """Return about `trip_count` trips within `max_miles` of Times Square.

    Dropoffs that fall on water snap to the shore, which concentrates trips where the road departs
    most from the straight line.
    """
    suburban_nodes = graph.list_nodes(RoadType.SUBURBAN_STREET)
    city_nodes = graph.list_nodes(RoadType.STREET)
    jitter = np.full((len(graph.positions), 1), _SUBURBAN_JITTER_MILES)
    jitter[city_nodes] = _CURB_MILES
    weights = np.zeros(len(graph.positions))
    decay = np.exp(-np.hypot(*graph.positions[suburban_nodes].T) / _SUBURBAN_DECAY_MILES)
    weights[suburban_nodes] = _SUBURBAN_SHARE * decay / decay.sum()
    weights[city_nodes] = (1 - _SUBURBAN_SHARE) / len(city_nodes)

    def sample_nodes(count: int) -> np.ndarray:
        return rng.choice(len(weights), count, p=weights / weights.sum())

    def jitter_nodes(nodes: np.ndarray) -> np.ndarray:
        return graph.positions[nodes] + jitter[nodes] * rng.normal(size=(len(nodes), 2))

    pickup_nodes = np.sort(sample_nodes(trip_count // _TRIPS_PER_PICKUP_NODE + 1))
    is_suburban = np.isin(pickup_nodes, suburban_nodes)
    thinned = pickup_nodes[is_suburban][::_SUBURBAN_THINNING].repeat(_SUBURBAN_THINNING)
    pickup_nodes = np.concatenate([pickup_nodes[~is_suburban], thinned])
    pickup_nodes = pickup_nodes.repeat(_TRIPS_PER_PICKUP_NODE)
    pickups = jitter_nodes(pickup_nodes)
    shares = [*_LENGTH_MIX.values(), 1 - sum(_LENGTH_MIX.values())]
    ranges = rng.choice(len(shares), len(pickups), p=shares)
    is_anywhere = ranges == len(_LENGTH_MIX)
    lengths = np.exp(rng.uniform(*np.log(list(_LENGTH_MIX)).take(ranges, axis=0, mode="clip").T))
    headings = rng.uniform(0, 2 * np.pi, len(pickups))
    dropoffs = pickups + lengths[:, None] * np.column_stack([np.cos(headings), np.sin(headings)])
    dropoffs[is_anywhere] = graph.positions[sample_nodes(is_anywhere.sum())]

    dropoff_nodes = graph.snap_to_streets(dropoffs)
    # Snapping would erase the length of a trip that is shorter than the gap between nodes.
    is_short = lengths < 4 * jitter[dropoff_nodes, 0]
    is_snapped = is_anywhere | ~is_short & (rng.random(len(pickups)) > _OFF_STREET_SHARE)
    dropoffs[is_snapped] = jitter_nodes(dropoff_nodes[is_snapped])
    ends = np.stack([pickups, dropoffs], axis=1)
    is_in_region = np.hypot(*ends.T).max(axis=0) <= max_miles
    is_kept = is_in_region & (measure_straight_miles(ends) > SAME_SPOT_MILES)
    return SyntheticTrips(ends[is_kept], np.column_stack([pickup_nodes, dropoff_nodes])[is_kept])
