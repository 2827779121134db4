"""Fastest paths for millions of trips, by SciPy's Dijkstra.

A search of the whole graph takes 20 ms, too long to repeat for every pickup node. So each pickup
node gets a search limited to _LOCAL_SECONDS, and a longer trip starts from the nearest of about
a thousand hubs, which get a full search each.
"""

import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.cluster.vq import kmeans2
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree

from taxi_eta_train.coordinates.geometry import measure_straight_miles
from taxi_eta_train.coordinates.roads import RoadGraph
from taxi_eta_train.runtime.progress import track_progress

_LOCAL_SECONDS = 750
_LOCAL_MILES = 2.5  # in a straight line; a longer trip skips the limited search
_SOURCES_PER_SEARCH = 32
_SAMPLES_PER_HUB = 20
# All trips from a node share the error of its hub, so a busy node far from one becomes a hub.
_MAX_HUB_MILES, _MIN_REMOTE_TRIPS = 0.75, 50
# An edge weighs a whole number of ticks plus its miles times this, so that a path's weight holds
# both its duration and, in the fraction, its length.
_TICKS_PER_SECOND, _WEIGHT_PER_MILE = 100, 2.0**-10
# For the gap between a point and the node that stands in for it.
_ACCESS_DETOUR, _ACCESS_SECONDS_PER_MILE = 1.2, 220
_MIN_SECONDS_PER_MILE = 60


class Routes(NamedTuple):
    """The fastest path of each trip, with no time for boarding."""

    seconds: np.ndarray
    miles: np.ndarray


class Paths(NamedTuple):
    """The edges of each trip's fastest path."""

    incidence: csr_array  # [trip, edge], 1 where the path uses the edge
    access_seconds: np.ndarray  # [trip] what the path's end nodes leave out; may be negative


class _Search(NamedTuple):
    """One batch of Dijkstra searches, and the trips whose dropoff they reached."""

    trips: np.ndarray  # [n] trip indices
    start_nodes: np.ndarray  # [n] the pickup's node or its hub
    weights: np.ndarray  # [n] path weights
    tree_rows: np.ndarray  # [n] rows of `predecessors`
    predecessors: np.ndarray  # [search, node]


class Router:
    """Routes trips, given their `ends`, [trip, pickup and dropoff, miles east and north], and the
    [trip, pickup and dropoff] `nodes` that those snap to.
    """

    def __init__(
        self, graph: RoadGraph, edge_seconds: np.ndarray, hub_count: int, rng: np.random.Generator
    ) -> None:
        ticks = np.ceil(edge_seconds * _TICKS_PER_SECOND)
        self._matrix = graph.build_matrix(
            ticks + _WEIGHT_PER_MILE * graph.edges["miles"].to_numpy()
        )
        self._graph, self._hub_count, self._rng = graph, hub_count, rng

    def measure_routes(self, ends: np.ndarray, nodes: np.ndarray) -> Routes:
        """Return the duration and the length of each trip's fastest path."""
        weights, path_ends = np.empty(len(ends)), nodes.copy()
        for search in self._search(nodes):
            weights[search.trips], path_ends[search.trips, 0] = search.weights, search.start_nodes
        ticks, fraction = np.divmod(weights, 1)
        access_miles = self._measure_access_miles(ends, path_ends)
        seconds = ticks / _TICKS_PER_SECOND + _ACCESS_SECONDS_PER_MILE * access_miles
        miles = fraction / _WEIGHT_PER_MILE + access_miles
        straight_miles = measure_straight_miles(ends)
        min_seconds = _MIN_SECONDS_PER_MILE * straight_miles
        return Routes(np.maximum(seconds, min_seconds), np.maximum(miles, straight_miles))

    def trace_paths(self, ends: np.ndarray, nodes: np.ndarray) -> Paths:
        """Return the edges of each trip's fastest path."""
        path_ends = nodes.copy()
        edge_ids = self._graph.build_matrix(np.arange(len(self._graph.edges), dtype=np.int32))
        trip_indices, sources, targets = [], [], []
        for search in self._search(nodes):
            path_ends[search.trips, 0] = search.start_nodes
            trips, rows, current = search.trips, search.tree_rows, nodes[search.trips, 1]
            while len(trips):  # walk every path back from its dropoff, one edge at a time
                previous = search.predecessors[rows, current]
                has_edge = previous >= 0
                targets.append(current[has_edge].astype(np.int32))
                trips, rows, current = trips[has_edge], rows[has_edge], previous[has_edge]
                trip_indices.append(trips.astype(np.int32))
                sources.append(current)
        edges = edge_ids[np.concatenate(sources), np.concatenate(targets)]
        incidence = csr_array(
            (np.ones(len(edges), np.float32), (np.concatenate(trip_indices), edges)),
            shape=(len(ends), len(self._graph.edges)),
        )
        access_miles = self._measure_access_miles(ends, path_ends)
        return Paths(incidence, _ACCESS_SECONDS_PER_MILE * access_miles)

    def _measure_access_miles(self, ends: np.ndarray, nodes: np.ndarray) -> np.ndarray:
        """Return a first-order correction for routing between `nodes` in place of `ends`."""
        between_nodes = measure_straight_miles(self._graph.positions[nodes])
        return _ACCESS_DETOUR * (measure_straight_miles(ends) - between_nodes)

    def _search(self, nodes: np.ndarray) -> Iterator[_Search]:
        """Yield searches that together reach each of [trip, pickup and dropoff] `nodes` once."""
        pickups, dropoffs = nodes.T
        is_local = measure_straight_miles(self._graph.positions[nodes]) < _LOCAL_MILES
        is_pending = np.ones(len(nodes), bool)
        local_limit = _LOCAL_SECONDS * _TICKS_PER_SECOND
        for search in self._run_dijkstra(np.flatnonzero(is_local), pickups, dropoffs, local_limit):
            is_pending[search.trips] = False
            yield search
        if is_pending.any():
            hubs = self._select_hubs(pickups[is_pending])
            *_, hub_of = dijkstra(
                self._matrix, indices=hubs, min_only=True, return_predecessors=True
            )
            yield from self._run_dijkstra(np.flatnonzero(is_pending), hub_of[pickups], dropoffs)

    def _run_dijkstra(
        self, trips: np.ndarray, starts: np.ndarray, dropoffs: np.ndarray, limit: float = np.inf
    ) -> Iterator[_Search]:
        """Search from the `starts` of `trips` up to the path weight `limit`."""
        trips = trips[starts[trips].argsort()]
        _, first_trips = np.unique(starts[trips], return_index=True)
        batches = np.split(trips, first_trips[_SOURCES_PER_SEARCH::_SOURCES_PER_SEARCH])
        for batch in track_progress(batches if len(trips) else [], "Shortest paths"):
            batch_sources, rows = np.unique(starts[batch], return_inverse=True)
            all_weights, predecessors = dijkstra(
                self._matrix, indices=batch_sources, limit=limit, return_predecessors=True
            )
            weights = all_weights[rows, dropoffs[batch]]
            is_reached = np.isfinite(weights)
            reached = batch[is_reached]
            yield _Search(
                reached, starts[reached], weights[is_reached], rows[is_reached], predecessors
            )

    def _select_hubs(self, pickups: np.ndarray) -> np.ndarray:
        """Return `hub_count` of the `pickups` nodes by k-means, and the busy ones far from them."""
        nodes, counts = np.unique(pickups, return_counts=True)
        if len(nodes) <= self._hub_count:
            return nodes
        weights = np.sqrt(counts)  # busy areas get more hubs, but not all of them
        sample_size = _SAMPLES_PER_HUB * self._hub_count
        probabilities = weights / weights.sum()
        positions = self._graph.positions[nodes]
        sample = self._rng.choice(positions, sample_size, p=probabilities)
        initial = self._rng.choice(positions, self._hub_count, replace=False, p=probabilities)
        with warnings.catch_warnings(action="ignore"):  # an empty cluster keeps its initial node
            centers, _ = kmeans2(sample, initial, iter=5, minit="matrix")
        hubs = np.unique(KDTree(positions).query(centers)[1])
        is_remote = KDTree(positions[hubs]).query(positions)[0] > _MAX_HUB_MILES
        return np.union1d(nodes[hubs], nodes[is_remote & (counts >= _MIN_REMOTE_TRIPS)])
