"""The `taxi-eta update` command."""

import json
import sys
from pathlib import Path

import click

from taxi_eta.bundle.locations import find_bundle, is_shipped
from taxi_eta.commands.shared import BAD_ROWS_STATUS, PATH, add_read_options, limit_import_overhead
from taxi_eta.io.options import ReadOptions
from taxi_eta.system.errors import TaxiEtaError


@click.command(short_help="Correct a bundle from recent finished trips.")
@click.argument("trips", nargs=-1, type=PATH)
@click.option(
    "--out",
    "output_directory",
    required=True,
    type=PATH,
    metavar="DIR",
    help="The directory to write the bundle to.",
)
@click.option(
    "--artifacts",
    type=PATH,
    metavar="DIR",
    help="The bundle to start from.  "
    "[default: the one in --out, else $TAXI_ETA_ARTIFACTS, else the shipped one]",
)
@click.option(
    "--latest",
    is_flag=True,
    help="Instead of TRIPS, download those of the TLC's newest twelve months that the bundle has "
    "not learned, for --fleet or yellow.",
)
@click.option("--tlc", metavar="URL|DIR", help="A mirror of the TLC's site, for --latest.")
@click.option(
    "--force",
    is_flag=True,
    help="Learn from trips that would be refused, and from months that were rolled back.",
)
@click.option("--dry-run", is_flag=True, help="Write nothing.")
@click.option("--json", "as_json", is_flag=True, help="Print the full report as JSON.")
@add_read_options
def update(
    trips: tuple[Path, ...],
    output_directory: Path,
    artifacts: Path | None,
    latest: bool,
    tlc: str | None,
    force: bool,
    dry_run: bool,
    as_json: bool,
    reading: ReadOptions,
) -> None:
    """Correct a bundle's predictions and intervals from recent finished TRIPS.

    The update is refused if the trips show a data error, such as a wrong unit or time zone, or if
    learning from their earlier days raises the error on their latest days. The replaced bundle is
    kept, and `taxi-eta rollback` restores it.
    """
    if bool(trips) == latest:
        raise click.UsageError("give either files of TRIPS or --latest")
    if tlc and not latest:
        raise click.UsageError("--tlc goes with --latest")
    if is_shipped(output_directory):
        raise TaxiEtaError(
            f"{output_directory}: the installed bundle is never updated; choose another directory"
        )
    with limit_import_overhead():  # the matrices are too small to gain from threads
        from taxi_eta.bundle.format import MANIFEST, Bundle
        from taxi_eta.bundle.lineage import list_learned_tlc_months
        from taxi_eta.bundle.migration import read_bundle
        from taxi_eta.bundle.publishing import (
            lock_directory,
            publish_bundle,
            read_rolled_back_months,
        )
        from taxi_eta.io.bad_rows import BadRows
        from taxi_eta.io.sources import list_files
        from taxi_eta.updating.summary import format_summary
        from taxi_eta.updating.update import UpdateResult, read_input_trips, update_bundle

    def has_bundle() -> bool:
        return (output_directory / MANIFEST).exists()

    def read_source() -> Bundle:
        return read_bundle(artifacts or (output_directory if has_bundle() else find_bundle()))

    def list_skipped_months(bundle: Bundle) -> list[str]:
        months = read_rolled_back_months(output_directory) if latest and not force else set()
        return sorted(months - list_learned_tlc_months(bundle.manifest))

    def run_update(bundle: Bundle) -> UpdateResult:
        if input_trips:
            return update_bundle(bundle, input_trips, force=force)
        from taxi_eta.updating.latest import update_to_latest  # imports the network modules

        return update_to_latest(bundle, reading, tlc, list_skipped_months(bundle), force=force)

    def needs_writing() -> bool:
        # An empty directory gets a bundle even if nothing was learned, so that scoring works.
        return result.bundle is not source or not (has_bundle() or result.errors)

    source, bad_rows = read_source(), BadRows()
    input_trips = None if latest else read_input_trips(source, list_files(trips), reading, bad_rows)
    result, is_written, archived = run_update(source), False, None
    # The lock is taken only now, so that a failed update creates no directory.
    if not dry_run and needs_writing():
        with lock_directory(output_directory):
            if (current := read_source()).id != source.id:  # another writer finished meanwhile
                source, result = current, run_update(current)
            if is_written := needs_writing():
                archived = publish_bundle(result.bundle, output_directory)

    report = {
        "source_id": source.id,
        "bundle_id": result.bundle.id,
        "out": str(output_directory),
        "written": is_written,
        "kept": {"id": archived.id, "folder": str(archived.directory)} if archived else None,
        "bad_rows": bad_rows.count,
        "rolled_back_months": list_skipped_months(source),
        "updates": result.reports,
        "errors": result.errors,
    }
    click.echo(json.dumps(report, indent=1) if as_json else format_summary(report))
    if bad_rows.count:
        click.echo(bad_rows.format_summary("were not learned from"), err=True)
    if result.errors:
        raise TaxiEtaError(" ".join(result.errors))
    if bad_rows.count:
        sys.exit(BAD_ROWS_STATUS)
