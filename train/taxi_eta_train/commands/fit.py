"""The commands `fit`, which trains a bundle, and `data`, which only downloads."""

import datetime as dt
from pathlib import Path
from typing import Any

import click

from taxi_eta.bundle.lineage import FIRST_DEV_DAY, LAST_DEV_DAY
from taxi_eta.commands.shared import PATH
from taxi_eta.system.errors import TaxiEtaError
from taxi_eta_train.commands.shared import (
    DATE,
    download_options,
    load_training_data,
    training_options,
)

_DEFAULT_LAST_DAY = FIRST_DEV_DAY - dt.timedelta(days=1)


@click.command()
@training_options
@click.option(
    "--out",
    type=PATH,
    metavar="DIR",
    help="The output directory.  [default: artifacts, if no TRIPS]",
)
@click.option(
    "--points",
    multiple=True,
    type=PATH,
    help="Trips for the coordinate model only, so their dates may be inexact. Repeatable.",
)
@click.option(
    "--streets",
    type=PATH,
    metavar="DIR",
    help="The road graph that fitting the coordinate model takes; see docs/points.md.",
)
@click.option(
    "--through", type=DATE, help=f"The last day to train on.  [default: {_DEFAULT_LAST_DAY}]"
)
@click.option(
    "--not-for-challenge",
    is_flag=True,
    help="Allow trips after 2023, and make --through default to the last trip.",
)
def fit(
    recipe: str,
    overrides: tuple[str, ...],
    out: Path | None,
    points: tuple[Path, ...],
    streets: Path | None,
    through: dt.datetime | None,
    not_for_challenge: bool,
    **sources: Any,
) -> None:
    """Train a bundle on your trips or on the TLC's files.

    TRIPS are files or directories. Without TRIPS, the TLC's files are downloaded. With TRIPS, the
    new bundle is compared with the shipped one on held-out days.
    """
    default_last_day = dt.date.max if not_for_challenge else _DEFAULT_LAST_DAY
    last_day = through.date() if through else default_last_day
    if last_day > LAST_DEV_DAY and not not_for_challenge:
        raise TaxiEtaError(
            f"the challenge forbids training on trips after {LAST_DEV_DAY}; for another use, "
            "add --not-for-challenge (make: NOT_FOR_CHALLENGE=1)"
        )
    if out is None and sources["trips"]:
        raise click.UsageError("--out DIR is required with TRIPS (make: OUT=DIR)")
    out = out or Path("artifacts")
    from taxi_eta.bundle.locations import get_shipped_bundle_directory
    from taxi_eta.bundle.migration import read_bundle
    from taxi_eta.bundle.publishing import check_destination, publish_bundle
    from taxi_eta.domain.days import to_day_number
    from taxi_eta_train.data.cleaning import load_trip_dataset
    from taxi_eta_train.data.dataset import DAY
    from taxi_eta_train.recipe import load_recipe
    from taxi_eta_train.runtime.progress import log_message

    config = load_recipe(recipe, overrides)
    check_destination(out)
    if streets:
        from taxi_eta_train.coordinates.roads import read_road_graph

        read_road_graph(streets)  # an invalid graph fails now, not after the zone models
    dataset, geography = load_training_data(**sources, through=last_day)
    if later_count := dataset.filter(DAY.gt(to_day_number(last_day))).count():
        log_message(f"Leaving out {later_count:,} trips after {last_day} (see --through)")
    cache_directory = sources["data"] / "work"
    point_trips = load_trip_dataset(points, cache_directory, sources["reading"])
    if points and point_trips.scan_with_points().head(1).collect().is_empty():
        raise TaxiEtaError("no trip in --points has a latitude and a longitude at both ends")

    from taxi_eta_train.backtest.comparison import compare_with_shipped, format_comparison
    from taxi_eta_train.coordinates.stage import attach_coordinate_model
    from taxi_eta_train.training import train_bundle

    shipped = read_bundle(get_shipped_bundle_directory())
    bundle = train_bundle(dataset, geography, config, last_day, cache_directory, shipped)
    with_points = dataset.union(point_trips).filter(DAY.le(to_day_number(last_day)))
    bundle = attach_coordinate_model(
        bundle, with_points, config.offset, config.seed, cache_directory, streets
    )
    if replaced := publish_bundle(bundle, out):
        log_message(
            f"Archived bundle {replaced.id} in {replaced.directory}; "
            f"to undo: taxi-eta rollback {out}"
        )
    maes = bundle.manifest["validation"]["mae"]
    scores = ", ".join(f"{model} {mae:.1f} s" for model, mae in maes.items())
    log_message(f"Wrote bundle {bundle.id} to {out}. MAE on held-out days: {scores}")
    if sources["trips"]:
        comparison = compare_with_shipped(bundle, shipped, dataset, config, last_day)
        log_message(format_comparison(comparison))


@click.command()
@download_options
@click.option("--dev-only", is_flag=True, help="Download only the month that contains the dev set.")
def data(tlc: str | None, data: Path, gigabytes: float, dev_only: bool) -> None:
    """Download the TLC's files, and write dev.parquet."""
    from taxi_eta_train.data.tlc import prepare_data

    prepare_data(tlc, data, dev_only=dev_only, gigabytes=gigabytes)
