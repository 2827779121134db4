"""Recognizes earlier outputs of `matrix` and `map`, the only files that they replace unforced."""

import json
from collections.abc import Collection, Sequence
from pathlib import Path

from taxi_eta.domain.requests import POINT_FIELDS
from taxi_eta.io.output_checks import check_document_output, check_table_output
from taxi_eta.queries.map import PAGE_TITLE, ZONE_PROPERTIES
from taxi_eta.rendering.charts import render_page_header
from taxi_eta.system.errors import BadFile

_LEADING_COLUMNS = ("pickup_zone", "dropoff_zone", "requested_at", "prediction")
_OPTIONAL_COLUMNS = (
    *("p10", "p90", "distance_miles", "training_trips", *POINT_FIELDS),
    *(
        f"{end}_{name}"
        for end in ("pickup", "dropoff")
        for name in ("name", "matched_address", "stop")
    ),
)
_PLANNER_KEYS = (
    *("code", "requested_at", "sources", "destinations", "durations", "distances", "p10", "p90"),
    *("name", "zone", "location", "matched_address"),
)
_GEOJSON_KEYS = (
    *("type", "taxi_eta", "pickup", "dropoff", "requested_at"),
    *("features", "properties", "geometry", "coordinates", *ZONE_PROPERTIES),
)


def check_matrix_output(output: Path, inputs: Sequence[Path], *, force: bool) -> None:
    """Raise BadFile unless a matrix may be written to `output` as a table."""
    check_table_output(
        output,
        inputs,
        leading_columns=_LEADING_COLUMNS,
        optional_columns=_OPTIONAL_COLUMNS,
        constant_column="requested_at",
        force=force,
    )


def check_planner_output(output: Path, inputs: Sequence[Path], *, force: bool) -> None:
    """Raise BadFile unless a planner's table may be written to `output`."""
    _check_json_output(output, inputs, b'{"code": "Ok", "requested_at"', _PLANNER_KEYS, force)


def check_map_output(output: Path, *, force: bool) -> None:
    """Raise BadFile unless a map may be written to `output`, which is .html or .geojson."""
    if output.suffix.lower() == ".html":
        check_document_output(
            output, [], prefix=render_page_header(PAGE_TITLE).encode(), force=force
        )
    else:
        prefix = b'{"type": "FeatureCollection", "taxi_eta"'
        _check_json_output(output, [], prefix, _GEOJSON_KEYS, force)


def _check_json_output(
    output: Path, inputs: Sequence[Path], prefix: bytes, keys: Collection[str], force: bool
) -> None:
    """Also refuse an earlier output to which anything outside `keys` has been added."""
    check_document_output(output, inputs, prefix=prefix, suffix=output.suffix.lower(), force=force)
    if force or not output.is_file() or not (content := output.read_bytes()):
        return
    found_keys: set[str] = set()
    try:
        # Numbers are discarded, since a table of 2,000 stops holds millions.
        json.loads(content, object_hook=found_keys.update, parse_int=bool, parse_float=bool)
        is_unchanged = found_keys.issubset(keys)
    except ValueError:
        is_unchanged = False
    if not is_unchanged:
        raise BadFile(
            f"{output}: has been edited since this command wrote it; "
            "name another output, or replace it with --force"
        )
