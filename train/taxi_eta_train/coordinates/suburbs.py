"""A stand-in for the roads outside the city, which the road graph lacks.

Each land mass gets a lattice of streets and a coarser lattice of highways. No edge crosses water
except at a real bridge or tunnel.
"""

from typing import NamedTuple

import numpy as np
import shapely
from scipy.spatial import Delaunay, KDTree

from taxi_eta_train.coordinates.geometry import project_points

# Approximate shorelines and city limits, as latitude and longitude.
# fmt: off
_WEST_OF_HUDSON = (
    (41.55, -74.005), (41.44, -74.01), (41.39, -73.96), (41.32, -73.99), (41.29, -73.965),
    (41.24, -73.975), (41.19, -73.955), (41.15, -73.912), (41.09, -73.917), (41.04, -73.912),
    (41.0, -73.903), (40.945, -73.92), (40.9, -73.935), (40.852, -73.96), (40.827, -73.972),
    (40.8, -73.992), (40.775, -74.012), (40.755, -74.025), (40.735, -74.028), (40.715, -74.034),
    (40.695, -74.058), (40.668, -74.085), (40.655, -74.088), (40.651, -74.11), (40.646, -74.143),
    (40.652, -74.175), (40.645, -74.197), (40.63, -74.207), (40.6, -74.208), (40.585, -74.213),
    (40.563, -74.219), (40.557, -74.25), (40.525, -74.256), (40.5, -74.267), (40.48, -74.275),
    (40.45, -74.24), (40.445, -74.13), (40.415, -74.03), (40.39, -73.98), (40.2, -74.0),
    (40.0, -74.06), (40.0, -74.5), (40.45, -75.0), (41.1, -75.0), (41.55, -74.4),
)
_NORTH_OF_BRONX = (
    (41.55, -73.975), (41.44, -73.975), (41.39, -73.945), (41.32, -73.975), (41.29, -73.935),
    (41.25, -73.96), (41.2, -73.895), (41.16, -73.868), (41.07, -73.867), (41.01, -73.88),
    (40.935, -73.902), (40.917, -73.908), (40.903, -73.862), (40.912, -73.852), (40.896, -73.835),
    (40.886, -73.795), (40.9, -73.77), (40.94, -73.725), (40.97, -73.67), (41.015, -73.62),
    (41.03, -73.53), (41.085, -73.41), (41.125, -73.27), (41.17, -73.1), (41.55, -73.5),
)
_LONG_ISLAND = (
    (40.595, -73.733), (40.586, -73.74), (40.584, -73.6), (40.62, -73.5), (40.66, -73.35),
    (40.72, -73.0), (40.96, -73.0), (40.96, -73.12), (40.91, -73.2), (40.92, -73.35),
    (40.9, -73.48), (40.905, -73.6), (40.86, -73.655), (40.86, -73.72), (40.815, -73.76),
    (40.782, -73.745), (40.753, -73.698), (40.738, -73.697), (40.725, -73.708), (40.72, -73.727),
    (40.68, -73.722), (40.65, -73.722), (40.635, -73.74), (40.62, -73.755), (40.611, -73.745),
    (40.603, -73.735),
)
# fmt: on
# The end in the city, then the end in New Jersey.
_CITY_CROSSINGS = {
    "George Washington Bridge": ((40.8485, -73.938), (40.855, -73.968)),
    "Lincoln Tunnel": ((40.7575, -73.996), (40.7665, -74.023)),
    "Holland Tunnel": ((40.7235, -74.007), (40.731, -74.042)),
    "Bayonne Bridge": ((40.629, -74.145), (40.655, -74.133)),
    "Goethals Bridge": ((40.627, -74.178), (40.643, -74.208)),
    "Outerbridge Crossing": ((40.526, -74.228), (40.526, -74.27)),
}
_UPSTATE_BRIDGES = {
    "Tappan Zee": ((41.08, -73.922), (41.066, -73.865)),
    "Bear Mountain": ((41.32, -73.991), (41.32, -73.974)),
}
_STREET_SPACING_MILES, _HIGHWAY_SPACING_MILES, _SHORE_SPACING_MILES = 1.0, 3.0, 0.3
_SHORE_TOLERANCE_MILES = 0.05


class SuburbanLattice(NamedTuple):
    """Nodes and two-way edges."""

    positions: np.ndarray  # [node, 2] miles east and north
    is_west_of_hudson: np.ndarray  # [node]
    streets: np.ndarray  # [edge, 2] node indices
    highways: np.ndarray  # [edge, 2] node indices
    portals: np.ndarray  # [crossing, 2] the position of each crossing's end in the city
    portal_nodes: np.ndarray  # [crossing] the node at its other end


def build_suburban_lattice() -> SuburbanLattice:
    """Return the lattices of the three land masses around the city, as one graph."""
    positions, streets, highways = [], [], []
    node_count = 0
    for outline in (_WEST_OF_HUDSON, _NORTH_OF_BRONX, _LONG_ISLAND):
        land = shapely.Polygon(project_points(np.array(outline)))
        shore = shapely.get_coordinates(land.segmentize(_SHORE_SPACING_MILES))[:-1]
        nodes = np.concatenate([shore, _fill_polygon(land, _STREET_SPACING_MILES)])
        interchanges = np.unique(
            KDTree(nodes).query(_fill_polygon(land, _HIGHWAY_SPACING_MILES))[1]
        )
        positions.append(nodes)
        streets.append(node_count + _triangulate(nodes, land))
        highways.append(node_count + interchanges[_triangulate(nodes[interchanges], land)])
        node_count += len(nodes)

    all_positions = np.concatenate(positions)
    tree = KDTree(all_positions)
    bridges, crossings = (
        project_points(np.array(list(ends.values())))
        for ends in (_UPSTATE_BRIDGES, _CITY_CROSSINGS)
    )
    return SuburbanLattice(
        all_positions,
        is_west_of_hudson=np.arange(node_count) < len(positions[0]),
        streets=np.concatenate(streets),
        highways=np.concatenate([*highways, tree.query(bridges)[1]]),
        portals=crossings[:, 0],
        portal_nodes=tree.query(crossings[:, 1])[1],
    )


def _fill_polygon(land: shapely.Polygon, spacing: float) -> np.ndarray:
    """Return the [n, 2] nodes of a triangular lattice, `spacing` miles apart, inside `land`."""
    west, south, east, north = land.bounds
    x, y = np.meshgrid(np.arange(west, east, spacing), np.arange(south, north, 0.87 * spacing))
    x[::2] += spacing / 2
    is_inside = shapely.contains_xy(land, x, y)
    return np.column_stack([x[is_inside], y[is_inside]])


def _triangulate(nodes: np.ndarray, land: shapely.Polygon) -> np.ndarray:
    """Return the [edge, 2] Delaunay edges of `nodes` that stay on `land`."""
    triangles = Delaunay(nodes).simplices
    sides = np.stack([triangles, np.roll(triangles, 1, axis=1)], axis=-1).reshape(-1, 2)
    edges = np.unique(np.sort(sides, axis=1), axis=0)
    padded_land = land.buffer(_SHORE_TOLERANCE_MILES)
    shapely.prepare(padded_land)
    return edges[shapely.contains(padded_land, shapely.linestrings(nodes[edges]))]
