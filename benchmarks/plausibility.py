"""Whether a bundle's predictions for points are consistent with the roads, at 14:00 on a Tuesday.

STREETS is the directory of the road graph.
"""

import datetime as dt
from pathlib import Path

import click
import numpy as np
import polars as pl
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree

from taxi_eta import Scorer
from taxi_eta.domain.requests import POINT_FIELDS
from taxi_eta.rendering.text_table import format_table
from taxi_eta_train.coordinates.geometry import METERS_PER_MILE, unproject_points
from taxi_eta_train.coordinates.roads import RoadGraph, RoadType, read_road_graph

_TIME = dt.datetime(2024, 3, 12, 14)
_PICKUP_COUNT, _DROPOFFS_PER_PICKUP, _RADIUS_MILES = 1_500, 60, 3_000 / METERS_PER_MILE
_SEARCH_MILES = 6  # nearly all paths are shorter, so a full search is seldom needed
_STOP_COUNT, _DETOUR_RATIO = 400, 1.2


def sample_nearby_trips(roads: RoadGraph, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Return random [trip, pickup and dropoff] street nodes, and each shortest path's miles."""
    rng, nodes = np.random.default_rng(seed), roads.list_nodes(RoadType.STREET)
    tree = KDTree(roads.positions[nodes])
    lengths = roads.build_matrix(roads.edges["miles"].to_numpy())
    trips, miles = [], []
    for pickup in rng.choice(nodes, _PICKUP_COUNT, replace=False):
        nearby = nodes[tree.query_ball_point(roads.positions[pickup], _RADIUS_MILES)]
        dropoffs = rng.choice(nearby[nearby != pickup], _DROPOFFS_PER_PICKUP)
        shortest = dijkstra(lengths, indices=pickup, limit=_SEARCH_MILES)[dropoffs]
        if np.isinf(shortest).any():
            shortest = dijkstra(lengths, indices=pickup)[dropoffs]
        trips.append(np.column_stack([np.full_like(dropoffs, pickup), dropoffs]))
        miles.append(shortest)
    return np.concatenate(trips), np.concatenate(miles)


def predict_seconds(scorer: Scorer, roads: RoadGraph, nodes: np.ndarray) -> np.ndarray:
    """Return the predictions at _TIME for [trip, pickup and dropoff] `nodes`."""
    points = unproject_points(roads.positions[nodes]).reshape(-1, len(POINT_FIELDS))
    requests = pl.DataFrame(points, POINT_FIELDS, orient="row").with_columns(requested_at=_TIME)
    return scorer.predict_frame(requests)["prediction"].to_numpy()


def measure_detour_share(scorer: Scorer, roads: RoadGraph, seed: int = 0) -> float:
    """Return the share of pairs of random stops that are _DETOUR_RATIO quicker via a third."""
    nodes = roads.list_nodes(RoadType.STREET)
    stops = np.random.default_rng(seed).choice(nodes, _STOP_COUNT, replace=False)
    pairs = np.column_stack([stops.repeat(_STOP_COUNT), np.tile(stops, _STOP_COUNT)])
    direct = predict_seconds(scorer, roads, pairs).reshape(_STOP_COUNT, _STOP_COUNT)
    two_legs = np.array([(first_legs[:, None] + direct).min(axis=0) for first_legs in direct])
    return (direct > _DETOUR_RATIO * two_legs)[~np.eye(_STOP_COUNT, dtype=bool)].mean()


@click.command(help=__doc__)
@click.argument("streets", type=click.Path(exists=True, path_type=Path))
@click.option("--artifacts", type=Path, help="The bundle's directory.  [default: the shipped one]")
def main(streets: Path, artifacts: Path | None) -> None:
    scorer, roads = Scorer(artifacts), read_road_graph(streets)
    nodes, miles = sample_nearby_trips(roads)
    mph = 3600 * miles / predict_seconds(scorer, roads, nodes)
    shares = {
        "Within 3 km: over 35 mph along the shortest road": (mph > 35).mean(),
        "Within 3 km: under 3 mph": (mph < 3).mean(),
        "Among 400 stops: 1.2 times quicker via a third": measure_detour_share(scorer, roads),
    }
    rows = [[name, f"{share:.2%}"] for name, share in shares.items()]
    click.echo(format_table(["Pairs of random street points", "share"], rows))


if __name__ == "__main__":
    main()
