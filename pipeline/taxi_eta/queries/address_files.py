"""Geocodes files of addresses, one batch at a time."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from taxi_eta.domain.requests import BATCH_ROWS
from taxi_eta.domain.zones import Zones
from taxi_eta.geocoding.geocoder import RESULT_COLUMNS, geocode_batch
from taxi_eta.io.bad_rows import BadRows, FieldCheck
from taxi_eta.io.columns import Aliases, Header, find_matching_columns, make_ambiguous_column_error
from taxi_eta.io.output_checks import check_excel_row_limit, check_table_output
from taxi_eta.io.sources import list_files
from taxi_eta.io.tables import Source, annotate_file_errors, open_tables
from taxi_eta.io.writers import write_frames
from taxi_eta.system.errors import BadFile

_ALIASES: Aliases = {
    "address": ("address", "street_address", "full_address"),
    "borough": ("borough", "boro"),
    # Without these, "100 Main St" in a row whose city is Yonkers would match in Staten Island.
    "city": ("city", "town"),
    "state": ("state",),
    "zip": ("zip", "zip_code", "postal_code", "postcode"),
    "row_idx": ("row_idx",),
}
_LOCALITY_FIELDS = ("borough", "city", "state")
_OUTPUT_COLUMNS = ("row_idx", *RESULT_COLUMNS, "error")


def geocode_files(
    sources: Iterable[str | Path],
    output: Path,
    zones: Zones,
    *,
    columns: Mapping[str, str],
    keep: Sequence[str] = (),
    force: bool = False,
) -> BadRows:
    """Geocode every row of `sources`, in order, into `output`, and return the bad rows' summary.

    Args:
        columns: Maps fields to the input columns that hold them, as `--column` does.
        keep: Input columns to copy to the output.
        force: Whether to replace an `output` that holds other data.
    """
    files = list_files(sources)
    check_excel_row_limit(output, files)
    keep = [name for name in dict.fromkeys(keep) if not find_matching_columns([name], ["row_idx"])]
    if clashes := [name for name in keep if name.casefold() in _OUTPUT_COLUMNS]:
        raise BadFile(f"cannot keep {clashes[0]}: the output has a column of that name")
    check_table_output(
        output,
        files,
        leading_columns=_OUTPUT_COLUMNS[:-1],
        optional_columns=["error", *keep],
        force=force,
    )
    bad_rows = BadRows()
    header_names = [*columns.values(), *_ALIASES["address"]]
    frames = (
        frame
        for path in files
        for source in open_tables(path, names=header_names, exact_text=bool(keep))
        for frame in _geocode_table(source, zones, columns, keep, bad_rows)
    )
    write_frames(frames, output)
    return bad_rows


def _geocode_table(
    source: Source,
    zones: Zones,
    assigned: Mapping[str, str],
    keep: Sequence[str],
    bad_rows: BadRows,
) -> Iterator[pl.DataFrame]:
    """Yield the output for each batch of one table, and count its rows in `bad_rows`."""
    with annotate_file_errors(source.path):
        header = Header(source.table.header, assigned, _ALIASES)
        columns = {}
        for field, names in header.resolve_optional(*_ALIASES).items():
            if len(names) > 1:
                raise make_ambiguous_column_error(field, names)
            columns[field] = names[0]
        if "address" not in columns:
            raise BadFile("no column named address; specify it with --column address=NAME")
        kept = {name: header.find_column(name) for name in keep}
        read_names = list(dict.fromkeys([*columns.values(), *kept.values()]))
        first_row = 0
        for frame, _ in source.table.iter_batches(read_names, BATCH_ROWS):
            fields = frame.select(
                **{field: pl.nth(frame.columns.index(name)) for field, name in columns.items()}
            )
            results = _geocode_fields(fields, zones)
            row_idx = fields.get_column("row_idx", default=None)
            if row_idx is None:
                row_idx = pl.Series("row_idx", np.arange(len(frame)) + bad_rows.total_row_count)
            errors = results["error"]
            problem = "unknown, ambiguous or outside the city"
            check = FieldCheck(
                "address",
                problem,
                [fields["address"]],
                errors.is_not_null().to_numpy(),
                errors.to_numpy(),
            )
            bad_rows.add_batch(source.path, first_row, [check])
            first_row += len(frame)
            yield pl.DataFrame([row_idx, *results, *(frame[c].alias(n) for n, c in kept.items())])


def _geocode_fields(fields: pl.DataFrame, zones: Zones) -> pl.DataFrame:
    """Return the results for `fields`, whose columns are named as the keys of `_ALIASES`."""
    localities = None
    if names := [name for name in _LOCALITY_FIELDS if name in fields]:
        joined = pl.concat_str(pl.col(names).cast(pl.String), separator=", ", ignore_nulls=True)
        localities = fields.select(joined).to_series()
    zip_codes = fields.get_column("zip", default=None)
    return geocode_batch(fields["address"], zones, localities, zip_codes, zone_centers=True)
