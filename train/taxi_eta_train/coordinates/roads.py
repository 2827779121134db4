"""The directed road graph: the city's streets, joined to a lattice for the suburbs."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from taxi_eta.system.errors import BadFile
from taxi_eta_train.coordinates.geometry import (
    METERS_PER_MILE,
    measure_straight_miles,
    project_points,
)
from taxi_eta_train.coordinates.suburbs import build_suburban_lattice

NODES_FILE, EDGES_FILE = "road_nodes.parquet", "road_edges.parquet"

_DEFAULT_MPH = 25
_LATTICE_DETOUR = 1.2  # of a lattice edge over its straight line
# A city node is joined to the lattice if it is this close to the land border or to a portal.
_BORDER_STREET_MILES, _BORDER_HIGHWAY_MILES, _PORTAL_MILES = 0.25, 0.7, 0.15


class RoadType(IntEnum):
    """LION's `rw_type` codes, then the lattice's."""

    STREET = 1
    HIGHWAY = 2
    BRIDGE = 3
    TUNNEL = 4
    RAMP = 9
    SUBURBAN_STREET = 100
    SUBURBAN_HIGHWAY = 101
    CROSSING = 102


FAST_ROAD_TYPES = (
    RoadType.HIGHWAY,
    RoadType.BRIDGE,
    RoadType.TUNNEL,
    RoadType.RAMP,
    RoadType.SUBURBAN_HIGHWAY,
    RoadType.CROSSING,
)
_LATTICE_MPH = {RoadType.SUBURBAN_STREET: 35, RoadType.SUBURBAN_HIGHWAY: 50, RoadType.CROSSING: 35}


@dataclass(frozen=True)
class RoadGraph:
    """A strongly connected graph with no parallel edges."""

    positions: np.ndarray  # [node, 2] miles east and north of Times Square
    edges: pl.DataFrame  # source, target, miles, mph, lanes, road_type; sorted by the first two

    def build_matrix(self, weights: np.ndarray) -> csr_array:
        """Return the [source, target] adjacency matrix with `weights`, one per edge."""
        return _build_matrix(self.edges, weights, len(self.positions))

    def list_nodes(self, *road_types: RoadType) -> np.ndarray:
        """Return the nodes at which an edge of one of `road_types` starts."""
        return _list_nodes(self.edges, *road_types)

    def snap_to_streets(self, positions: np.ndarray) -> np.ndarray:
        """Return the street node nearest to each of [..., 2] `positions`.

        Other road types are excluded, or a pickup could snap to the highway overhead.
        """
        nodes, tree = self._street_index
        return nodes[tree.query(positions)[1]]

    @cached_property
    def _street_index(self) -> tuple[np.ndarray, KDTree]:
        nodes = self.list_nodes(RoadType.STREET, RoadType.SUBURBAN_STREET)
        return nodes, KDTree(self.positions[nodes])


def read_road_graph(directory: Path) -> RoadGraph:
    """Read NODES_FILE and EDGES_FILE in `directory`, and extend the graph to the suburbs."""
    nodes = _read_table(directory / NODES_FILE, "node", "latitude", "longitude").sort("node")
    edges = _read_table(
        directory / EDGES_FILE, "source", "target", "length_m", "speed_mph", "lane_count", "rw_type"
    )
    is_valid = (pl.col("length_m") > 0) & (pl.col("speed_mph").fill_null(_DEFAULT_MPH) > 0)
    if invalid_count := len(edges) - edges.select(is_valid.sum()).item():
        raise BadFile(
            f"{directory / EDGES_FILE}: length_m and speed_mph must be positive, "
            f"but are not in {invalid_count:,} rows"
        )
    try:
        city_edges = edges.select(
            pl.col("source", "target").replace_strict(nodes["node"], np.arange(len(nodes))),
            miles=pl.col("length_m").cast(pl.Float64) / METERS_PER_MILE,
            mph=pl.col("speed_mph").fill_null(_DEFAULT_MPH),
            lanes=pl.col("lane_count").fill_null(1),
            road_type="rw_type",
        )
    except pl.exceptions.InvalidOperationError as error:
        raise BadFile(f"{directory}: {EDGES_FILE} names a node that {NODES_FILE} lacks") from error
    positions = project_points(nodes.select("latitude", "longitude").to_numpy())
    return _keep_city_component(_add_suburbs(RoadGraph(positions, city_edges)), len(nodes))


def _read_table(path: Path, *columns: str) -> pl.DataFrame:
    try:
        return pl.read_parquet(path, columns=list(columns), glob=False)
    except (OSError, pl.exceptions.PolarsError) as error:
        raise BadFile(f"{path}: expected a parquet file with {', '.join(columns)}") from error


def _add_suburbs(city: RoadGraph) -> RoadGraph:
    """Append the lattice, joined along the land border and at the bridges and tunnels."""
    lattice, city_node_count = build_suburban_lattice(), len(city.positions)
    positions = np.concatenate([city.positions, lattice.positions])

    def link_nodes(
        city_nodes: np.ndarray, anchors: np.ndarray, lattice_nodes: np.ndarray, miles: float
    ) -> np.ndarray:
        """Return [link, 2]: each city node within `miles` of an anchor, and that anchor's node."""
        gaps, nearest = KDTree(anchors).query(positions[city_nodes])
        links = np.column_stack([city_nodes, city_node_count + lattice_nodes[nearest]])
        return links[gaps < miles]

    def build_edges(links: np.ndarray, road_type: RoadType) -> pl.DataFrame:
        both_ways = np.concatenate([links, links[:, ::-1]])
        return pl.DataFrame(both_ways, ["source", "target"], orient="row").with_columns(
            miles=_LATTICE_DETOUR * measure_straight_miles(positions[both_ways]),
            mph=_LATTICE_MPH[road_type],
            lanes=1,
            road_type=road_type.value,
        )

    over_land = np.flatnonzero(~lattice.is_west_of_hudson)
    border = lattice.positions[over_land], over_land
    streets = link_nodes(city.list_nodes(RoadType.STREET), *border, _BORDER_STREET_MILES)
    highways = link_nodes(city.list_nodes(RoadType.HIGHWAY), *border, _BORDER_HIGHWAY_MILES)
    crossings = link_nodes(
        city.list_nodes(*RoadType), lattice.portals, lattice.portal_nodes, _PORTAL_MILES
    )
    edges = [
        city.edges,
        build_edges(city_node_count + lattice.streets, RoadType.SUBURBAN_STREET),
        build_edges(city_node_count + lattice.highways, RoadType.SUBURBAN_HIGHWAY),
        build_edges(streets, RoadType.SUBURBAN_STREET),
        build_edges(highways, RoadType.SUBURBAN_HIGHWAY),
        build_edges(crossings, RoadType.CROSSING),
    ]
    return RoadGraph(positions, pl.concat(edges, how="vertical_relaxed"))


def _keep_city_component(graph: RoadGraph, city_node_count: int) -> RoadGraph:
    """Keep the strongly connected component with the most city nodes, and renumber its nodes."""
    edges = graph.edges.sort("source", "target", pl.col("miles") / pl.col("mph"))
    edges = edges.unique(["source", "target"], keep="first", maintain_order=True)
    matrix = _build_matrix(edges, np.ones(len(edges)), len(graph.positions))
    _, components = connected_components(matrix, connection="strong")
    is_kept = components == np.bincount(components[:city_node_count]).argmax()
    new_indices = np.cumsum(is_kept) - 1
    source, target = edges["source"].to_numpy(), edges["target"].to_numpy()
    edges = edges.with_columns(source=new_indices[source], target=new_indices[target])
    return RoadGraph(graph.positions[is_kept], edges.filter(is_kept[source] & is_kept[target]))


def _build_matrix(edges: pl.DataFrame, weights: np.ndarray, node_count: int) -> csr_array:
    source, target = (edges[end].to_numpy().astype(np.int32) for end in ("source", "target"))
    return csr_array((weights, (source, target)), shape=(node_count, node_count))


def _list_nodes(edges: pl.DataFrame, *road_types: RoadType) -> np.ndarray:
    return np.unique(edges.filter(pl.col("road_type").is_in(road_types))["source"].to_numpy())
