"""The `taxi-eta geocode` command."""

import sys
from pathlib import Path

import click

from taxi_eta.commands.shared import (
    BAD_ROWS_STATUS,
    PATH,
    artifacts_option,
    column_option,
    force_option,
    limit_import_overhead,
)


@click.command(short_help="Find the coordinates and zone of every address.")
@click.argument("inputs", nargs=-1, required=True, type=PATH)
@click.argument("output", type=PATH)
@artifacts_option
@column_option
@click.option("--keep", multiple=True, metavar="COLUMNS", help="Copy these input columns: a,b.")
@force_option
def geocode(
    inputs: tuple[Path, ...],
    output: Path,
    artifacts: Path | None,
    columns: dict[str, str],
    keep: tuple[str, ...],
    force: bool,
) -> None:
    """Find the coordinates and taxi zone of every address in INPUTS, offline.

    The column `address` holds a street address, intersection, place name or ZIP code in New York
    City. Optional columns `borough`, `city`, `state` and `zip` narrow the search.

    INPUTS are parquet, CSV, Arrow or Excel files, or directories of them. OUTPUT is CSV, parquet or
    Excel, by its extension. Either may be - for the standard stream. Exits 3 if some rows were bad.
    """
    with limit_import_overhead():
        from taxi_eta.bundle.locations import find_bundle
        from taxi_eta.queries.address_files import geocode_files
        from taxi_eta.queries.addresses import load_zones

    bad_rows = geocode_files(
        inputs,
        output,
        load_zones(find_bundle(artifacts)),
        columns=columns,
        keep=[name.strip() for names in keep for name in names.split(",")],
        force=force,
    )
    if bad_rows.count:
        click.echo(bad_rows.format_summary("have no location (see the error column)"), err=True)
    click.echo(
        f"Wrote {bad_rows.total_row_count:,} row{'' if bad_rows.total_row_count == 1 else 's'}.",
        err=True,
    )
    if bad_rows.count:
        sys.exit(BAD_ROWS_STATUS)
