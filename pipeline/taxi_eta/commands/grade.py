"""The `taxi-eta grade` command."""

import json
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

import click

from taxi_eta.bundle.locations import find_bundle, is_shipped
from taxi_eta.commands.shared import (
    BAD_ROWS_STATUS,
    PATH,
    add_read_options,
    artifacts_option,
    force_option,
    limit_import_overhead,
)
from taxi_eta.io.options import CHOICES, ReadOptions

CHECK_FAILED_STATUS = 4

_MAX_LISTED_INPUTS = 12


@click.command(short_help="Measure the error on finished trips.")
@click.argument("inputs", nargs=-1, required=True, type=PATH)
@artifacts_option
@click.option("--report", type=PATH, metavar="FILE", help="Also write a self-contained HTML page.")
@click.option("--against", type=PATH, metavar="DIR", help="Compare with the bundle in DIR.")
@click.option(
    "--predictions",
    "served_column",
    metavar="COLUMN",
    help="Grade the served predictions that COLUMN logs, in seconds.",
)
@click.option("--check", is_flag=True, help="Exit with status 4 if the verdict calls for action.")
@click.option("--json", "as_json", is_flag=True, help="Print all the metrics as JSON.")
@force_option
@add_read_options
def grade(
    inputs: tuple[Path, ...],
    artifacts: Path | None,
    report: Path | None,
    against: Path | None,
    served_column: str | None,
    check: bool,
    as_json: bool,
    force: bool,
    reading: ReadOptions,
) -> None:
    """Measure the error on finished trips, and say whether the bundle needs an update.

    INPUTS have a duration or a dropoff time for each trip.
    """
    with limit_import_overhead():  # the matrices are too small to gain from threads
        from taxi_eta.evaluation.metrics import grade_files
        from taxi_eta.evaluation.report import TITLE, render_report
        from taxi_eta.evaluation.summary import format_summary
        from taxi_eta.io.output_checks import check_document_output
        from taxi_eta.io.sources import list_files
        from taxi_eta.rendering.charts import render_page_header
        from taxi_eta.scoring.scorer import Scorer
        from taxi_eta.system.atomic import open_atomic

    files = list_files(inputs)
    if report:
        check_document_output(report, files, prefix=render_page_header(TITLE).encode(), force=force)
    scorer = Scorer(artifacts)
    other_scorer = Scorer(against) if against else None
    update_command = _format_update_command(inputs, find_bundle(artifacts), reading)
    metrics, bad_rows = grade_files(
        scorer, files, other_scorer, reading, served_column, update_command
    )
    click.echo(json.dumps(metrics) if as_json else format_summary(metrics))
    if report:
        with open_atomic(report) as file:
            file.write(render_report(metrics, scorer.zones).encode(errors="replace"))
        click.echo(f"Wrote {report}", err=True)
    if bad_rows.count:
        click.echo(bad_rows.format_summary("were not graded"), err=True)
    if check and metrics["calls_for_action"]:
        sys.exit(CHECK_FAILED_STATUS)
    if bad_rows.count:
        sys.exit(BAD_ROWS_STATUS)


def _format_update_command(
    inputs: Sequence[Path], bundle_directory: Path, reading: ReadOptions
) -> str:
    """Return the shell command that would update the graded bundle with `inputs`."""
    arguments = inputs if len(inputs) <= _MAX_LISTED_INPUTS else ["TRIPS..."]
    output_directory = "prod" if is_shipped(bundle_directory) else bundle_directory
    options = [f"--column={field}={name}" for field, name in reading.columns.items()]
    for name in CHOICES:
        if value := getattr(reading, name):
            options.append(f"--{name.replace('_', '-')}={value}")
    command = ["taxi-eta", "update", *arguments, "--out", output_directory, *options]
    return shlex.join(map(str, command))
