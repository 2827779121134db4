"""Command-line options that select the training trips and the recipe."""

import datetime as dt
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from taxi_eta.bundle.lineage import LAST_DEV_DAY
from taxi_eta.commands.shared import PATH, add_read_options
from taxi_eta.io.options import ReadOptions

if TYPE_CHECKING:
    from taxi_eta_train.data.dataset import TripDataset
    from taxi_eta_train.data.geography import Geography

DATE = click.DateTime(["%Y-%m-%d"])

Decorator = Callable[[Any], Any]


def _compose_decorators(*decorators: Decorator) -> Decorator:
    def decorate(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


download_options = _compose_decorators(
    click.option(
        "--tlc", metavar="URL|DIR", help="The source of the TLC's files.  [default: its site]"
    ),
    click.option(
        "--data",
        default="data",
        type=PATH,
        metavar="DIR",
        help="The directory for downloads and cached stages.",
    ),
    click.option("--gigabytes", default=2.9, help="The download limit, in GB."),
)
training_options = _compose_decorators(
    click.argument("trips", nargs=-1, type=PATH),
    click.option(
        "--extra",
        multiple=True,
        type=PATH,
        help="Unrepresentative trips, such as Flex Fares, for pair effects only. Repeatable.",
    ),
    click.option(
        "--recipe",
        default="default",
        help="default, draft, members, quick, reference or a TOML file.",
    ),
    click.option(
        "--set",
        "overrides",
        multiple=True,
        metavar="KEY=VALUE",
        help="Override a recipe key, such as embedding.epochs=4. Repeatable.",
    ),
    download_options,
    add_read_options,
)


def load_training_data(
    trips: tuple[Path, ...],
    extra: tuple[Path, ...],
    tlc: str | None,
    data: Path,
    gigabytes: float,
    reading: ReadOptions,
    through: dt.date = LAST_DEV_DAY,
) -> tuple["TripDataset", "Geography"]:
    """Return the cleaned `trips` and `extra`, and the geography.

    If `tlc` is given or `trips` is empty, the TLC's trip and zone files are downloaded and used.
    """
    from taxi_eta_train.data import tlc as tlc_files
    from taxi_eta_train.data.cleaning import load_trip_dataset
    from taxi_eta_train.data.geography import load_shipped_geography, read_geography
    from taxi_eta_train.runtime.progress import log_duration

    if trips and not tlc:
        geography = load_shipped_geography()
    else:
        tlc_files.prepare_data(tlc, data, gigabytes=gigabytes, through=through)
        trips = (*tlc_files.list_trip_files(data), *trips)
        geography = read_geography(
            data / "tlc" / tlc_files.ZONE_LOOKUP_PATH, data / "tlc" / tlc_files.ZONE_SHAPES_PATH
        )
    with log_duration("cleaning"):
        return load_trip_dataset(trips, data / "work", reading, extra), geography
