"""The `taxi-eta score` command."""

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from taxi_eta.commands.shared import (
    BAD_ROWS_STATUS,
    PATH,
    add_read_options,
    artifacts_option,
    buffer_option,
    confidence_option,
    force_option,
    limit_import_overhead,
)
from taxi_eta.domain.times import get_current_time

if TYPE_CHECKING:
    import polars as pl

    from taxi_eta.domain.requests import ParsedBatch


@click.command(short_help="Predict the duration of every trip in a file.")
@click.argument("inputs", nargs=-1, required=True, type=PATH)
@click.argument("output", type=PATH)
@artifacts_option
@click.option("--intervals", is_flag=True, help="Add p10 and p90, the 80% prediction interval.")
@click.option("--distance", is_flag=True, help="Add distance_miles, the typical driven distance.")
@click.option(
    "--training-trips", is_flag=True, help="Add the number of training trips between the two zones."
)
@click.option("--keep", multiple=True, metavar="COLUMNS", help="Copy these input columns: a,b.")
@click.option("--keep-all", is_flag=True, help="Copy every input column.")
@confidence_option
@buffer_option
@click.option("--fill-invalid", is_flag=True, help="Give bad rows a typical duration, and exit 0.")
@force_option
@add_read_options
def score(
    inputs: tuple[Path, ...],
    output: Path,
    artifacts: Path | None,
    keep: tuple[str, ...],
    **options: Any,
) -> None:
    """Predict the duration in seconds of every trip in INPUTS.

    A row has a pickup and a dropoff (pickup_zone, pickup_address, or pickup_latitude and
    pickup_longitude; likewise dropoff_) and a time: requested_at, or arrive_by to get leave_at.

    INPUTS are parquet, CSV, Arrow or Excel files, or directories of them. OUTPUT is CSV, parquet or
    Excel, by its extension. Either may be - for the standard stream. Exits 3 if some rows were bad.
    """
    with limit_import_overhead(), ThreadPoolExecutor(1) as loader:
        from taxi_eta.scoring.scorer import Scorer

        scorer_future = loader.submit(Scorer, artifacts)  # loads while Polars is imported
        from taxi_eta.scoring.batch import RequestedDates, score_files
        from taxi_eta.scoring.options import LEAVE_AT

    requested_dates, row_count, past_count = RequestedDates(), 0, 0

    def show_progress(rows: "ParsedBatch", fraction: float) -> None:
        nonlocal row_count
        row_count += len(rows.time)
        requested_dates.add_batch(rows)
        if fraction < 1:
            _show_status_line(f"Scoring: {fraction:4.0%}, {row_count:,} rows")

    def count_past_departures(results: "pl.DataFrame") -> None:
        nonlocal past_count
        if LEAVE_AT in results:
            past_count += int((results[LEAVE_AT] < get_current_time().replace(tzinfo=None)).sum())

    scorer = scorer_future.result()
    try:
        bad_rows = score_files(
            scorer,
            inputs,
            output,
            keep=[name.strip() for names in keep for name in names.split(",")],
            on_progress=show_progress,
            on_result=count_past_departures,
            **options,
        )
    finally:
        _show_status_line("")

    fill_invalid = options["fill_invalid"]
    if bad_rows.count:
        action_text = "have no prediction (see --fill-invalid)"
        if fill_invalid:
            action_text = "got a typical duration"
        click.echo(bad_rows.format_summary(action_text), err=True)
    sentences = [f"Wrote {_format_row_count(row_count)}, by bundle {scorer.bundle.id}."]
    if past_count:
        sentences.append(f"leave_at has already passed in {_format_row_count(past_count)}.")
    click.echo(" ".join([*sentences, *requested_dates.get_warnings(scorer)]), err=True)
    if bad_rows.count and not fill_invalid:
        sys.exit(BAD_ROWS_STATUS)


def _format_row_count(count: int) -> str:
    return "1 row" if count == 1 else f"{count:,} rows"


def _show_status_line(text: str) -> None:
    if sys.stderr.isatty():
        with suppress(OSError):  # the terminal has hung up
            click.echo(f"\r\x1b[K{text}", nl=False, err=True)
