"""The `taxi-eta info` command."""

import datetime as dt
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from taxi_eta.bundle.lineage import describe_staleness, get_last_trip_day, is_challenge_eligible
from taxi_eta.bundle.locations import find_bundle
from taxi_eta.commands.shared import artifacts_option


@click.command(short_help="Describe a bundle.")
@artifacts_option
@click.option("--json", "as_json", is_flag=True, help="Print the description as JSON.")
def info(artifacts: Path | None, as_json: bool) -> None:
    """Print a bundle's id, its training trips and updates, and its validation error."""
    metadata = _read_metadata(find_bundle(artifacts))
    if as_json:
        click.echo(json.dumps(metadata))
        return
    for label, text in _iter_lines(metadata):
        click.echo(f"{label:<14} {text}")


def _read_metadata(directory: Path) -> dict[str, Any]:
    from taxi_eta.bundle.format import read_unmigrated_bundle
    from taxi_eta.bundle.migration import read_bundle
    from taxi_eta.bundle.publishing import list_archived_bundles

    bundle, stored = read_bundle(directory), read_unmigrated_bundle(directory)
    for name in bundle.files:
        bundle.read(name)  # scoring checks only the files that it opens
    manifest = bundle.manifest
    return {
        "id": bundle.id,
        "folder": str(directory),
        "megabytes": stored.megabytes,
        "format_version": stored.manifest["format_version"],
        "recipe": manifest["recipe"]["name"],
        "training": manifest["training"],
        "validation": {
            key: value for key, value in manifest["validation"].items() if key != "curves"
        },
        # Only an older bundle, whose models were distilled, has this recipe section.
        "validation_is_of_teachers": bool(manifest["recipe"].get("student")),
        "offset": manifest.get("offset"),
        "updates": manifest.get("updates", []),
        "last_trip_day": str(get_last_trip_day(manifest)),
        "days_past_last_trip": (dt.date.today() - get_last_trip_day(manifest)).days,
        "fit_for_challenge": is_challenge_eligible(manifest),
        "kept": [
            {"id": archived.id, "folder": str(archived.directory)}
            for archived in list_archived_bundles(directory)
        ],
    }


def _iter_lines(metadata: dict[str, Any]) -> Iterator[tuple[str, str]]:
    training, validation = metadata["training"], metadata["validation"]
    yield "id", metadata["id"]
    size = f"{metadata['megabytes']:.1f} MB, format {metadata['format_version']}"
    yield "bundle", f"{metadata['folder']} ({size})"
    yield "recipe", metadata["recipe"]
    yield "trained on", f"{training['first_day']} to {training['last_day']}"
    yield "trips", f"{training['rows']:,} ({_format_fleet_counts(training)})"
    yield "fitted on", f"{training['fitted_rows']:,} of those trips"
    yield "points", _describe_coordinate_model(metadata["offset"])
    yield "validation", f"{validation['rows']:,} held-out trips"
    if metadata["validation_is_of_teachers"]:
        errors = ", ".join(f"{name} {mae:.1f} s" for name, mae in validation["mae"].items())
        yield "  teachers", f"MAE: {errors}. The bundle holds faster models distilled from them"
    else:
        yield from ((f"  {name}", f"MAE {mae:.1f} s") for name, mae in validation["mae"].items())
    for update in metadata["updates"]:
        days = f"{update['first_day']} to {update['last_day']}"
        yield (
            "update",
            f"{_format_fleet_counts(update)} trips of {days}, on top of {update['parent']}",
        )
    if staleness := describe_staleness(metadata, dt.date.today()):
        yield "today", staleness
    if metadata["fit_for_challenge"]:
        yield "challenge", "eligible: the bundle has learned from no trip after 2023"
    else:
        yield "challenge", "not eligible: the bundle has learned from trips after 2023"
    for archived in metadata["kept"]:
        yield "kept", f"{archived['id']} in {archived['folder']}"


def _format_fleet_counts(entry: dict[str, Any]) -> str:
    return ", ".join(f"{trips:,} {fleet}" for fleet, trips in entry["fleets"].items())


def _describe_coordinate_model(model: dict[str, Any] | None) -> str:
    if not model:
        return "no coordinate model: a point is scored as its zone"
    trips = f"{model['trips']:,} trips of {model['first_day']} to {model['last_day']}"
    return (
        f"coordinate model, from {trips}" + ", copied from the shipped bundle" * model["borrowed"]
    )
