"""Accuracy for points on held-out months, beside OSRM and a LightGBM on its routes.

POINTS holds the TLC's trips with coordinates: yellow_*.parquet, green_2016.parquet, and
undated_2016.parquet with the columns osrm_seconds and osrm_meters. STREETS holds the road graph.
Every model is fitted to trips before May 2016, and green trips before 27 January. Yellow trips of
May and the last green trips of January are for validation; June and February are the test sets.
The comparison with OSRM uses a third of the undated trips of both May and June.
"""

import datetime as dt
from pathlib import Path

import click
import lightgbm
import numpy as np
import polars as pl

from taxi_eta import Scorer
from taxi_eta.domain.days import to_day_number
from taxi_eta.domain.fleets import FLEETS
from taxi_eta.domain.requests import MAX_SECONDS, MIN_SECONDS, POINT_FIELDS
from taxi_eta.io.trips import read_trips
from taxi_eta.rendering.text_table import format_table
from taxi_eta_train.coordinates.geometry import measure_straight_miles
from taxi_eta_train.coordinates.roads import RoadGraph, read_road_graph
from taxi_eta_train.coordinates.routing import Router
from taxi_eta_train.coordinates.settings import CoordinateConfig
from taxi_eta_train.coordinates.stage import attach_coordinate_model
from taxi_eta_train.coordinates.trips import project_trip_ends
from taxi_eta_train.data.cleaning import load_trip_dataset
from taxi_eta_train.data.dataset import DAY, FLEET

_TRAINING_END = {"yellow": dt.date(2016, 5, 1), "green": dt.date(2016, 1, 27)}
_TEST_START = {"yellow": dt.date(2016, 6, 1), "green": dt.date(2016, 2, 1)}
_HUB_COUNT = 500
_STEP_DEGREES = 0.0002  # of latitude: 22 m
_TIME, _SECONDS, _OSRM = pl.col("requested_at"), pl.col("duration_seconds"), pl.col("osrm_seconds")
_HOUR, _WEEKDAY = _TIME.dt.hour().alias("hour"), _TIME.dt.weekday().alias("weekday")
_LIGHTGBM = {"objective": "huber", "alpha": 0.2, "num_leaves": 255, "verbose": -1}
_ZONE_ENDS = {"zones": ["pickup", "dropoff"], "a point to a zone": ["dropoff"], "points": []}


def predict_baselines(training: pl.DataFrame, test: pl.DataFrame) -> dict[str, pl.Series]:
    """Return seconds for `test`, by baseline.

    The fitted baselines are scaled to each test month's median, as a bundle has a traffic index.
    """

    def scale_to_test_month(seconds: pl.Expr) -> pl.Series:
        estimate = pl.col("estimate")
        scale = (_SECONDS / estimate.clip(1)).median().over(_TIME.dt.month())
        return test.with_columns(estimate=seconds).select(estimate * scale).to_series()

    hour = _WEEKDAY.cast(int) * 24 + _HOUR
    hourly_scales = training.group_by(hour).agg((_SECONDS / _OSRM.clip(1)).median())
    north, east = (pl.col(POINT_FIELDS[i + 2]) - pl.col(POINT_FIELDS[i]) for i in (0, 1))
    features = [*POINT_FIELDS, north.alias("north"), east.alias("east"), _HOUR, _WEEKDAY]
    features += [_OSRM, "osrm_meters"]
    labels = np.log(training["duration_seconds"].to_numpy())
    dataset = lightgbm.Dataset(training.select(features).to_numpy(), labels)
    booster = lightgbm.train(_LIGHTGBM, dataset, 1_500)
    log_seconds = booster.predict(test.select(features).to_numpy())
    return {
        "OSRM's fastest route": test["osrm_seconds"],
        "OSRM, scaled by the hour": scale_to_test_month(
            _OSRM * hour.replace_strict(*hourly_scales)
        ),
        "LightGBM on OSRM's routes": scale_to_test_month(pl.lit(pl.Series(np.exp(log_seconds)))),
    }


def predict_trips(scorer: Scorer, trips: pl.DataFrame, zone_ends: list[str]) -> pl.DataFrame:
    """Return every output column for `trips`, with `zone_ends` given as zones."""
    requests = trips.select(*POINT_FIELDS, _TIME, pl.col("^(fleet|passenger_count)$"))
    for end in zone_ends:
        zones = scorer.zones.locate(*trips[f"{end}_latitude", f"{end}_longitude"].to_numpy().T)
        requests = requests.with_columns(pl.Series(f"{end}_zone", zones))
    return scorer.predict_frame(requests, intervals=True, distance=True)


def evaluate_durations(scorer: Scorer, trips: pl.DataFrame) -> list[list[str]]:
    """Return one table row for each way to give a trip's ends."""
    rows, prediction = [], pl.col("prediction")
    for name, zone_ends in _ZONE_ENDS.items():
        moved_trips = trips.with_columns(pl.col("dropoff_latitude") + _STEP_DEGREES)
        moved = predict_trips(scorer, moved_trips, zone_ends)["prediction"]
        metrics = trips.hstack(predict_trips(scorer, trips, zone_ends)).select(
            mae=(prediction - _SECONDS).abs().mean(),
            coverage=_SECONDS.is_between("p10", "p90").mean(),
            width=(pl.col("p90") - pl.col("p10")).mean(),
            jumps=((pl.lit(moved) / prediction - 1).abs() > 0.1).mean(),
        )
        rows.append(
            [f"taxi-eta, {name}", *map(format, metrics.row(0), (".1f", ".1%", ".0f", ".1%"))]
        )
    return rows


def evaluate_distances(scorer: Scorer, roads: RoadGraph, trips: pl.DataFrame) -> list[list[str]]:
    """Return table rows of the MAE against the meter. Baselines are scaled to the test median."""
    trips = trips.filter(pl.col("trip_distance") > 0)
    metered, ends = trips["trip_distance"].to_numpy(), project_trip_ends(trips)
    # At one speed everywhere, the fastest path is the shortest.
    edge_seconds = 200 * roads.edges["miles"].to_numpy()
    router = Router(roads, edge_seconds, _HUB_COUNT, np.random.default_rng(0))
    baselines = {
        "The straight line, scaled": measure_straight_miles(ends),
        "The shortest path, scaled": router.measure_routes(ends, roads.snap_to_streets(ends)).miles,
    }
    estimates = {name: m * np.median(metered / m.clip(0.01)) for name, m in baselines.items()}
    for name, zone_ends in _ZONE_ENDS.items():
        miles = predict_trips(scorer, trips, zone_ends)["distance_miles"].to_numpy()
        estimates[f"taxi-eta, {name}"] = miles
    return [[name, f"{np.abs(miles - metered).mean():.3f}"] for name, miles in estimates.items()]


def fit_on_training_months(points: Path, streets: Path, cache_directory: Path) -> Scorer:
    """Return the shipped zone models with a coordinate model that has seen no test month."""
    paths, undated = sorted(points.glob("*_20??.parquet")), points / "undated_2016.parquet"
    yellow_end, green_end = map(to_day_number, _TRAINING_END.values())
    end_day = pl.when(FLEET.eq(FLEETS.index("green"))).then(green_end).otherwise(yellow_end)
    dataset = load_trip_dataset(paths, cache_directory, extra=[undated]).filter(DAY.lt(end_day))
    config = CoordinateConfig()
    return Scorer(
        attach_coordinate_model(Scorer().bundle, dataset, config, 0, cache_directory, streets)
    )


def print_tables(scorer: Scorer, points: Path, streets: Path) -> None:
    heading = ["MAE", "p10 to p90", "mean width", "moved a tenth by 22 m"]
    roads = read_road_graph(streets)
    for fleet, start in _TEST_START.items():
        trips = pl.concat(read_trips(points / f"{fleet}_2016.parquet", scorer.zones))
        trips = trips.filter(_TIME.ge(start)).with_columns(fleet=pl.lit(fleet))
        title = f"{len(trips):,} {fleet} trips"
        click.echo(format_table([title, *heading], evaluate_durations(scorer, trips)))
        click.echo(format_table([title, "MAE, miles"], evaluate_distances(scorer, roads, trips)))

    trips = pl.read_parquet(points / "undated_2016.parquet")
    trips = trips.filter(_SECONDS.is_between(MIN_SECONDS, MAX_SECONDS))
    test = trips.filter(_TIME.ge(_TRAINING_END["yellow"]))
    test = test.filter(scorer.predict_frame(test)["prediction"].is_not_null()).gather_every(3)
    rows = evaluate_durations(scorer, test)
    baselines = predict_baselines(trips.filter(_TIME.lt(_TRAINING_END["yellow"])), test)
    for name, seconds in baselines.items():
        rows.append(
            [
                name,
                f"{np.abs(seconds - test['duration_seconds'].to_numpy()).mean():.1f}",
                "",
                "",
                "",
            ]
        )
    click.echo(format_table([f"{len(test):,} undated yellow trips", *heading], rows))


@click.command(help=__doc__)
@click.argument("points", type=click.Path(exists=True, path_type=Path))
@click.argument("streets", type=click.Path(exists=True, path_type=Path))
@click.option("--work", type=Path, default="data/work", help="The cache of finished stages.")
def main(points: Path, streets: Path, work: Path) -> None:
    print_tables(fit_on_training_months(points, streets, work), points, streets)


if __name__ == "__main__":
    main()
