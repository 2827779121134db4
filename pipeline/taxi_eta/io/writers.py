"""Writing batches of rows as CSV, parquet or an Excel workbook."""

import io
import os
import re
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import polars as pl

from taxi_eta.io.sources import EXCEL_SUFFIX, PARQUET_SUFFIXES, STANDARD_STREAM
from taxi_eta.system.atomic import open_atomic
from taxi_eta.system.errors import BadFile

BUNDLE_KEY = "taxi_eta_bundle"  # in parquet metadata and a workbook's custom properties

_FORMULA = r"^(\s*[=+\-@]|[\t\r])"
_NUMBER = r"^[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?$"
_WHOLE_SECOND_COLUMN = "leave_at"


def write_frames(
    frames: Iterable[pl.DataFrame], output: Path, metadata: dict[str, str] | None = None
) -> None:
    """Write one or more `frames` atomically, in the format that the extension of `output` names.

    `-` is CSV on standard output. CSV does not store `metadata`.
    """
    if output == STANDARD_STREAM:
        _write_csv(frames, sys.stdout.buffer)
        sys.stdout.buffer.flush()
        return
    with open_atomic(output) as file:
        if output.suffix.lower() in PARQUET_SUFFIXES:
            _write_parquet(frames, file, output.parent, metadata)
        elif output.suffix.lower() == EXCEL_SUFFIX:
            _write_excel(frames, file, metadata)
        else:
            _write_csv(frames, file)


def _write_csv(frames: Iterable[pl.DataFrame], file: BinaryIO) -> None:
    for index, frame in enumerate(frames):
        columns = {
            _escape_column_name(column.name): _to_csv_column(column)
            for column in _iter_scalar_columns(frame, "CSV")
        }
        pl.DataFrame(columns).write_csv(buffer := io.BytesIO(), include_header=index == 0)
        file.write(buffer.getbuffer())  # through Python, so that a full disk raises OSError


def _iter_scalar_columns(frame: pl.DataFrame, format_name: str) -> Iterator[pl.Series]:
    """Yield the columns of `frame`, or raise BadFile at one that has no text representation."""
    for column in frame:
        storage = column.ext.storage() if isinstance(column.dtype, pl.BaseExtension) else column
        if storage.dtype.is_nested() or storage.dtype in (pl.Binary, pl.Duration):
            raise BadFile(
                f"{format_name} cannot hold column {column.name}, of type {storage.dtype}; "
                "write .parquet, or do not keep the column"
            )
        yield storage


def _to_csv_column(column: pl.Series) -> pl.Series:
    if column.dtype in (pl.String, pl.Categorical, pl.Enum):
        return _escape_formulas(column.cast(pl.String))
    if column.name == _WHOLE_SECOND_COLUMN and column.dtype == pl.Datetime("ms"):
        return column.dt.to_string("%Y-%m-%dT%H:%M:%S%.f")  # omits a fraction of zero
    return column


def _escape_formulas(text: pl.Series) -> pl.Series:
    """Prefix an apostrophe to each value that a spreadsheet would evaluate as a formula."""
    is_formula = text.str.contains(_FORMULA) & ~text.str.contains(_NUMBER)
    return ("'" + text).zip_with(is_formula, text) if is_formula.any() else text


def _escape_column_name(name: str) -> str:
    return f"'{name}" if re.match(_FORMULA, name) and not re.match(_NUMBER, name) else name


def _write_excel(
    frames: Iterable[pl.DataFrame], file: BinaryIO, metadata: dict[str, str] | None
) -> None:
    from taxi_eta.io.excel import check_row_count, write_workbook

    collected, row_count = [], 0
    for frame in frames:
        row_count += len(frame)
        check_row_count(row_count)
        collected.append(pl.DataFrame(list(_iter_scalar_columns(frame, "Excel"))))
    write_workbook(pl.concat(collected, how="vertical_relaxed"), file, metadata or {})


def _write_parquet(
    frames: Iterable[pl.DataFrame],
    file: BinaryIO,
    output_directory: Path,
    metadata: dict[str, str] | None,
) -> None:
    """Spool `frames` to disk first, since a kept column's type may widen in a later input file."""
    spool_parent = output_directory if os.access(output_directory, os.W_OK) else None
    with tempfile.TemporaryDirectory(prefix=".taxi-eta-", dir=spool_parent) as spool_directory:
        scans = []
        try:
            for index, frame in enumerate(frames):
                part_path = Path(spool_directory, f"{index}.parquet")
                frame.write_parquet(part_path, compression="lz4", statistics=False)
                scans.append(pl.scan_parquet(part_path, glob=False, hive_partitioning=False))
            combined = pl.concat(scans, how="vertical_relaxed", parallel=False)
            combined.sink_parquet(file, metadata=metadata)
        except pl.exceptions.PolarsError as error:
            raise OSError(str(error).partition("\n")[0]) from error
