"""A small synthetic road graph, in the format that `--streets` takes."""

import itertools

import numpy as np
import polars as pl

from taxi_eta_train.coordinates.geometry import METERS_PER_MILE, project_points

MIDTOWN = (40.742, -73.995), (40.764, -73.972)  # its south-west and north-east corners
# A second neighborhood, which a canal divides. Its only bridge is on its southern edge.
CANAL_DISTRICT = (40.742, -73.93), (40.764, -73.907)
NODES_PER_SIDE = 20
CANAL_LONGITUDE = np.mean(CANAL_DISTRICT, axis=0)[1]


def write_street_grid(directory):
    """Write two square grids of two-way streets, joined by one street. Return `directory`."""
    blocks = [
        list(itertools.product(*np.linspace(*corners, NODES_PER_SIDE).T))
        for corners in (MIDTOWN, CANAL_DISTRICT)
    ]
    points = np.concatenate(blocks)
    ids = np.arange(len(points)).reshape(2, NODES_PER_SIDE, NODES_PER_SIDE)
    northward = np.stack([ids[:, :-1], ids[:, 1:]], axis=-1).reshape(-1, 2)
    eastward = np.stack([ids[..., :-1], ids[..., 1:]], axis=-1).reshape(-1, 2)
    west, east = points[eastward.T, 1]
    is_over_canal = (west < CANAL_LONGITUDE) & (east > CANAL_LONGITUDE)
    is_bridge = np.isin(eastward[:, 0], ids[1, 0])
    connector = [[ids[0, 0, -1], ids[1, 0, 0]]]
    streets = np.concatenate([northward, eastward[~is_over_canal | is_bridge], connector])
    edges = np.concatenate([streets, streets[:, ::-1]])
    start, end = project_points(points[edges.T])

    nodes = pl.DataFrame(points, ["latitude", "longitude"], orient="row").with_row_index("node")
    nodes.write_parquet(directory / "road_nodes.parquet")
    pl.DataFrame(edges, ["source", "target"], orient="row").with_columns(
        length_m=METERS_PER_MILE * np.hypot(*(end - start).T), speed_mph=25, lane_count=2, rw_type=1
    ).write_parquet(directory / "road_edges.parquet")
    return directory
