"""The taxi-eta command."""

import click

from taxi_eta.commands.geocode import geocode
from taxi_eta.commands.grade import grade
from taxi_eta.commands.info import info
from taxi_eta.commands.queries import map_, matrix, trip, zones
from taxi_eta.commands.rollback import rollback
from taxi_eta.commands.score import score
from taxi_eta.commands.shared import run_command
from taxi_eta.commands.update import update
from taxi_eta.system.version import __version__


@click.group(commands=[score, geocode, grade, update, rollback, trip, matrix, map_, zones, info])
@click.version_option(__version__, prog_name="taxi-eta")
def cli() -> None:
    """Predict how long New York taxi trips take."""


def main() -> None:
    run_command(cli)
