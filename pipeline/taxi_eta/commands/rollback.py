"""The `taxi-eta rollback` command."""

from pathlib import Path

import click

from taxi_eta.commands.shared import PATH


@click.command(short_help="Restore the previous bundle.")
@click.argument("directory", type=PATH, metavar="DIR")
@click.option(
    "--to", "bundle_id", metavar="ID", help="Restore this kept bundle; `info` lists them."
)
def rollback(directory: Path, bundle_id: str | None) -> None:
    """Restore the bundle that the last fit or update in DIR replaced.

    `update --latest` then skips the TLC's months that were rolled back.
    """
    from taxi_eta.bundle.publishing import roll_back_bundle

    restored, replaced = roll_back_bundle(directory, bundle_id)
    click.echo(f"Restored bundle {restored.id} in {directory}.")
    if replaced:
        click.echo(f"Bundle {replaced.id} is kept in {replaced.directory}.")
