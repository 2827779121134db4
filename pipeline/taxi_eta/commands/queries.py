"""The `taxi-eta trip`, `matrix`, `map` and `zones` commands."""

import functools
import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from taxi_eta.commands.shared import (
    PATH,
    artifacts_option,
    buffer_option,
    column_option,
    confidence_option,
    fleet_option,
    force_option,
)
from taxi_eta.system.atomic import open_atomic

if TYPE_CHECKING:
    from taxi_eta.domain.zones import Zones

_ALLOW_NEGATIVE_NUMBERS = {"ignore_unknown_options": True}  # a longitude looks like an option
_NEGATIVE_NUMBER = re.compile(r"-\d")
_LATITUDE = re.compile(r"\(?\d+\.\d+,?")
_MATRIX_BATCH_ROWS = 2**16


def _add_query_options(command: Callable[..., None]) -> Callable[..., None]:
    """Pass `at`, `fleet`, `passengers` and a loaded `scorer` to `command`."""

    @click.option(
        "--at",
        metavar="TIME",
        help='When to leave: 6pm, "tomorrow 17:30" or "2024-12-24 17:30".  [default: now]',
    )
    @fleet_option
    @click.option(
        "--passengers", default=1, metavar="N", show_default=True, help="The passenger count."
    )
    @artifacts_option
    @functools.wraps(command)
    def run_with_scorer(fleet: str | None, artifacts: Path | None, **options: Any) -> None:
        from taxi_eta import Scorer

        command(fleet=fleet or "yellow", scorer=Scorer(artifacts), **options)

    return run_with_scorer


def _parse_location_arguments(
    context: click.Context, _: click.Parameter, arguments: tuple[str, ...]
) -> list[str]:
    """Join each latitude to its longitude, and reject the unknown options that click let pass."""
    locations: list[str] = []
    for argument in arguments:
        is_negative = _NEGATIVE_NUMBER.match(argument)
        if argument.startswith("-") and not is_negative:
            options = [name for option in context.command.params for name in option.opts]
            raise click.NoSuchOption(argument.partition("=")[0], possibilities=options, ctx=context)
        if is_negative and locations and _LATITUDE.fullmatch(locations[-1]):
            locations[-1] += f" {argument}"
        else:
            locations.append(argument)
    return locations


def _reject_unquoted_name(locations: Sequence[str], zone_table: "Zones") -> None:
    """Prevent `JFK penn station` from being read as three locations."""
    from taxi_eta.queries.locations import find_unquoted_name

    if name := find_unquoted_name(locations, zone_table):
        raise click.UsageError(f'Quote a name of several words, "{name}", or give zone ids.')


@click.command(context_settings=_ALLOW_NEGATIVE_NUMBERS)
@click.argument(
    "locations", nargs=-1, metavar="PICKUP [STOP]... DROPOFF", callback=_parse_location_arguments
)
@click.option("--arrive-by", metavar="TIME", help="Find the latest minute to leave.")
@confidence_option
@buffer_option
@click.option("--week", is_flag=True, help="Show every hour of the week that contains --at.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with durations in seconds.")
@_add_query_options
def trip(
    locations: list[str],
    at: str | None,
    arrive_by: str | None,
    confidence: float | None,
    buffer_minutes: float | None,
    week: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Show a trip's duration, or when to leave.

    A location is an address, an intersection, a named place, a ZIP code, a zone's name or id, or a
    point such as 40.758,-73.986. With more than two, each leg starts when the previous one ends.
    """
    from taxi_eta.queries import schedule, trip_json, trip_text
    from taxi_eta.queries.route import Route
    from taxi_eta.queries.times import resolve_time

    def print_result(
        serialize: Callable[..., object], format_text: Callable[..., str], *result: object
    ) -> None:
        click.echo(json.dumps(serialize(*result)) if as_json else format_text(*result))

    if len(locations) < 2:
        raise click.UsageError("Give two locations or more.")
    if arrive_by is not None and (at is not None or week):
        raise click.UsageError("--arrive-by cannot be combined with --at or --week.")
    deadline_options = {"confidence": confidence, "buffer_minutes": buffer_minutes}
    given_options = {name: value for name, value in deadline_options.items() if value is not None}
    if given_options and arrive_by is None:
        raise click.UsageError(f"--{min(given_options).replace('_', '-')} needs --arrive-by.")
    if len(locations) > 2:
        _reject_unquoted_name(locations, options["scorer"].zones)
        if week or arrive_by is not None:
            raise click.UsageError("--week and --arrive-by take two locations only.")
        legs = schedule.travel_legs(locations, at, **options)
        return print_result(trip_json.serialize_legs, trip_text.format_legs, legs)

    route = Route(*locations, **options)
    if week:
        days = schedule.travel_week(route, at)
        return print_result(trip_json.serialize_week, trip_text.format_week, route, days)
    departure = None
    if arrive_by is not None:
        departure = schedule.latest_departure(route, arrive_by, **given_options)
    time = departure.leave_at if departure else resolve_time(at)
    return print_result(trip_json.serialize_trip, trip_text.format_trip, route, time, departure)


@click.command()
@click.argument("output", type=PATH, default="-")
@click.option(
    "--from",
    "pickups",
    multiple=True,
    metavar="LOCATIONS",
    help="Locations or boroughs, such as JFK,LGA,Brooklyn. May be repeated.  [default: every zone]",
)
@click.option("--to", "dropoffs", multiple=True, metavar="LOCATIONS", help="As --from.")
@click.option(
    "--stops",
    type=PATH,
    metavar="FILE",
    help="A table of up to 2,000 stops, by latitude and longitude, geometry, address or zone.",
)
@column_option
@click.option("--intervals", is_flag=True, help="Add p10 and p90.")
@click.option("--distance", is_flag=True, help="Add distance_miles.")
@force_option
@_add_query_options
def matrix(
    output: Path,
    at: str | None,
    pickups: tuple[str, ...],
    dropoffs: tuple[str, ...],
    stops: Path | None,
    columns: dict[str, str],
    distance: bool,
    force: bool,
    **options: Any,
) -> None:
    """Write the durations between many locations.

    OUTPUT has a row per pair, as CSV, parquet or .xlsx by its extension, and defaults to standard
    output. With --stops it may be .json: the table of durations and distances for a route planner.
    """
    from taxi_eta.io.sources import list_files
    from taxi_eta.io.writers import BUNDLE_KEY, write_frames
    from taxi_eta.queries.locations import split_location_list
    from taxi_eta.queries.matrix import planner_table, stops_matrix, travel_matrix
    from taxi_eta.queries.outputs import check_matrix_output, check_planner_output

    def split_lists(texts: Sequence[str]) -> list[str] | None:
        zones = options["scorer"].zones
        return [part for text in texts for part in split_location_list(text, zones)] or None

    as_json = output.suffix.lower() == ".json"
    if stops and (pickups or dropoffs):
        raise click.UsageError("--stops cannot be combined with --from or --to.")
    if not stops and (as_json or columns):
        raise click.UsageError(f"{'A .json table' if as_json else '--column'} needs --stops.")
    check_output = check_planner_output if as_json else check_matrix_output
    check_output(output, list_files([stops]) if stops else [], force=force)

    if stops:
        table = stops_matrix(stops, at, distance=distance or as_json, columns=columns, **options)
    else:
        origins, destinations = split_lists(pickups), split_lists(dropoffs)
        table = travel_matrix(at, origins, destinations, distance=distance, **options)
    if as_json:
        with open_atomic(output) as file:
            file.write(json.dumps(planner_table(table)).encode())
    else:
        metadata = {BUNDLE_KEY: options["scorer"].bundle.id}
        write_frames(table.iter_slices(_MATRIX_BATCH_ROWS), output, metadata=metadata)


@click.command("map", context_settings=_ALLOW_NEGATIVE_NUMBERS)
@click.argument(
    "locations", nargs=-1, required=True, metavar="LOCATION...", callback=_parse_location_arguments
)
@click.option(
    "--out", "output", type=PATH, required=True, metavar="FILE", help="An .html or .geojson file."
)
@click.option(
    "--direction",
    type=click.Choice(["from", "to"]),
    default="from",
    show_default=True,
    help="Whether trips start or end at LOCATION.",
)
@click.option(
    "--max-minutes",
    default=60,
    metavar="N",
    show_default=True,
    help="Where the darkest color starts, from 6 to 180.",
)
@force_option
@_add_query_options
def map_(locations: list[str], output: Path, force: bool, at: str | None, **options: Any) -> None:
    """Map the minutes from or to a location.

    A location is given as for `trip`. With several, each zone shows the time of the nearest.
    """
    from taxi_eta.queries.locations import find_unquoted_name
    from taxi_eta.queries.map import travel_map
    from taxi_eta.queries.outputs import check_map_output

    if (suffix := output.suffix.lower()) not in (".html", ".geojson"):
        raise click.BadParameter(f"{output} is neither .html nor .geojson.", param_hint="--out")
    check_map_output(output, force=force)
    zones, joined = options["scorer"].zones, " ".join(locations)
    if find_unquoted_name(locations, zones) == joined:
        locations = [joined]
    _reject_unquoted_name(locations, zones)

    result = travel_map([*locations], at, **options)
    with open_atomic(output) as file:
        file.write((result.html() if suffix == ".html" else json.dumps(result.geojson())).encode())
    click.echo(f"Wrote {output}: minutes {result.direction} {result.format_locations()}.", err=True)


@click.command(context_settings=_ALLOW_NEGATIVE_NUMBERS)
@click.argument("words", nargs=-1, metavar="[WORD]...")
@artifacts_option
def zones(words: tuple[str, ...], artifacts: Path | None) -> None:
    """List the taxi zones, or search them.

    The search is for a name, a borough, a zone id, an address or a point.
    """
    from taxi_eta import Scorer
    from taxi_eta.queries.locations import find_zones, resolve_location
    from taxi_eta.system.errors import BadQuestion

    scorer, query = Scorer(artifacts), " ".join(words)
    rows = find_zones(query or None, scorer=scorer)
    try:
        if query and (address := resolve_location(query, scorer.zones).matched_address):
            click.echo(f"Matched {address}.", err=True)
    except BadQuestion:
        if not rows:
            raise
    for row in rows:
        click.echo(f"{row['zone']:>3}  {row['borough']:<13}  {scorer.zones.get_name(row['zone'])}")
