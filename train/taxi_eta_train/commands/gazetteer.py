"""The `taxi-eta-train gazetteer` command."""

from pathlib import Path

import click

from taxi_eta.commands.shared import PATH


@click.command("gazetteer")
@click.argument("source_directory", type=PATH)
@click.option(
    "--out",
    "output_path",
    type=PATH,
    help="The .npz file to write.  [default: the gazetteer in the taxi_eta package]",
)
def gazetteer(source_directory: Path, output_path: Path | None) -> None:
    """Build the geocoder's gazetteer.

    SOURCE_DIRECTORY holds the city's street and place tables, which docs/addresses.md describes.
    """
    from taxi_eta.bundle.locations import get_shipped_bundle_directory
    from taxi_eta.bundle.migration import read_bundle
    from taxi_eta.domain.zones import Zones
    from taxi_eta.geocoding.gazetteer import GAZETTEER_PATH, write_gazetteer
    from taxi_eta.system.atomic import open_atomic
    from taxi_eta_train.gazetteer.build import build_gazetteer
    from taxi_eta_train.gazetteer.curated import read_curated_names

    output_path = output_path or GAZETTEER_PATH
    if output_path.suffix != GAZETTEER_PATH.suffix:
        raise click.BadParameter(f"{output_path} does not end in .npz", param_hint="--out")
    zones = Zones(read_bundle(get_shipped_bundle_directory()).read)
    tables = build_gazetteer(source_directory, read_curated_names(), zones)
    with open_atomic(output_path) as file:
        write_gazetteer(tables, file)
    click.echo(f"Wrote {output_path} ({output_path.stat().st_size / 1e6:.1f} MB).", err=True)
