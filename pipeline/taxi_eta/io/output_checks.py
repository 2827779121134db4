"""Checks of an output path, which a command runs before its work so that it destroys no data.

Without `force`, an existing file is replaced only if it is empty or holds nothing but what the
command writes. An input is never replaced.
"""

import os
import stat
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path

import polars as pl

from taxi_eta.io.columns import normalize_name
from taxi_eta.io.sources import EXCEL_SUFFIX, STANDARD_STREAM
from taxi_eta.io.tables import Source, Table, annotate_file_errors, open_tables
from taxi_eta.system.atomic import find_file_descriptor
from taxi_eta.system.errors import BadFile

PREDICTION_COLUMNS = ("row_idx", "prediction")

_STDIN_DESCRIPTOR, _STDOUT_DESCRIPTOR = 0, 1
_BATCH_ROWS = 2**17
_MAX_MARKED_DOCUMENT_BYTES = 2**26
# A table written as CSV under one of these extensions would mislead the program that opens it.
_UNSUPPORTED_SUFFIXES = (
    *(".xls", ".xlsm", ".xlsb", ".ods", ".json", ".jsonl", ".tsv", ".arrow", ".feather"),
    *(".gz", ".zip", ".bz2", ".xz", ".zst"),
)


def check_table_output(
    output: Path,
    inputs: Sequence[Path],
    *,
    leading_columns: Sequence[str],
    optional_columns: Collection[str] = (),
    constant_column: str | None = None,
    force: bool = False,
) -> None:
    """Raise BadFile unless the command may write its table to `output`.

    Args:
        leading_columns: The columns that every output of the command starts with.
        optional_columns: Those that may follow: the columns that any of the command's options
            computes, and the input columns that this run keeps.
        constant_column: A leading column that has one value in all rows of an output.
        force: Whether to replace a file that holds other data.
    """
    if output.suffix.lower() in _UNSUPPORTED_SUFFIXES:
        raise _make_suffix_error(output, ".csv, .parquet or .xlsx")
    _check_path(output, inputs)
    if force or not _holds_data(output):
        return
    with suppress(BadFile), closing(open_tables(output, names=leading_columns)) as sources:
        source = next(sources)
        # A zip member, or one worksheet of several, has a path below that of the file.
        if (
            source.path == output
            and not source.table.has_title
            and _has_only_columns(source.table.header, leading_columns, optional_columns)
            and (constant_column is None or _is_constant(source.table, constant_column))
        ):
            return
    raise _make_replacement_error(output)


def check_document_output(
    output: Path,
    inputs: Sequence[Path],
    *,
    prefix: bytes = b"",
    marker: bytes = b"",
    suffix: str = ".html",
    force: bool = False,
) -> None:
    """Raise BadFile unless the command may write its page, JSON or image to `output`.

    Args:
        prefix: The first bytes of every output of the command.
        marker: Bytes that every output contains, for a format that has no distinctive prefix.
        suffix: The extension of the format that is written.
        force: Whether to replace a file that holds other data.
    """
    if output.suffix.lower() in {*_UNSUPPORTED_SUFFIXES, EXCEL_SUFFIX} - {suffix}:
        raise _make_suffix_error(output, suffix)
    _check_path(output, inputs)
    if force or not _holds_data(output):
        return
    with output.open("rb") as file:
        content = file.read(_MAX_MARKED_DOCUMENT_BYTES if marker else len(prefix))
    if not (content and content.startswith(prefix) and marker in content):
        raise _make_replacement_error(output)


def check_excel_row_limit(output: Path, inputs: Sequence[Path]) -> None:
    """Raise BadFile if `output` is a workbook and cannot hold a row for each row of `inputs`.

    The writer enforces the same limit, but only after the rows have been scored or geocoded.
    """
    if output.suffix.lower() != EXCEL_SUFFIX:
        return
    from taxi_eta.io.excel import WorksheetTable, check_row_count

    row_count = 0
    for path in filter(Path.is_file, inputs):  # a pipe can be read only once
        for source in open_tables(path):
            if isinstance(source.table, WorksheetTable):
                continue  # parsing is slow, and a worksheet is within the limit
            for frame, _ in _iter_batches_or_stop(source):
                row_count += len(frame)
                check_row_count(row_count)


def _iter_batches_or_stop(source: Source) -> Iterator[tuple[pl.DataFrame, float]]:
    """Yield the first column. Errors are left to the command, which knows the header's names."""
    with suppress(BadFile), annotate_file_errors(source.path):
        yield from source.table.iter_batches(source.table.header[:1], _BATCH_ROWS)


def _check_path(output: Path, inputs: Sequence[Path]) -> None:
    if output.is_dir() and output != STANDARD_STREAM:
        raise BadFile(f"{output}: is a directory; name the file to write")
    if not output.parent.is_dir():
        raise BadFile(f"{output}: there is no directory {output.parent}; create it first")
    if output_status := _stat_regular_file(output, _STDOUT_DESCRIPTOR):
        for path in inputs:
            input_status = _stat_regular_file(path, _STDIN_DESCRIPTOR)
            if input_status and os.path.samestat(input_status, output_status):
                raise BadFile(f"{output}: the output may not be an input")


def _stat_regular_file(path: Path, standard_descriptor: int) -> os.stat_result | None:
    """Return None unless `path` is a regular file. `-` stands for `standard_descriptor`."""
    with suppress(OSError):
        status = os.fstat(standard_descriptor) if path == STANDARD_STREAM else path.stat()
        return status if stat.S_ISREG(status.st_mode) else None
    return None


def _holds_data(output: Path) -> bool:
    """Return whether writing to `output` would replace a file that is not empty."""
    if output == STANDARD_STREAM or find_file_descriptor(output) is not None:
        return False  # the shell has opened the file, and it is not replaced
    return output.is_file() and output.stat().st_size > 0


def _has_only_columns(
    header: Sequence[str], leading_columns: Sequence[str], optional_columns: Collection[str]
) -> bool:
    names = [normalize_name(name) for name in header]
    if tuple(leading_columns) == PREDICTION_COLUMNS:
        # The grader's directory may hold another entry's file, with or without an index.
        named_columns = names[1:] if header[:1] == [""] else names
        if set(named_columns) - {normalize_name("row_idx")} == {"prediction"}:
            return True
    leading_count = len(leading_columns)
    starts_as_expected = list(header[:leading_count]) == list(leading_columns)
    return starts_as_expected and set(names[leading_count:]) <= set(
        map(normalize_name, optional_columns)
    )


def _is_constant(table: Table, column: str) -> bool:
    values: set[object] = set()
    for frame, _ in table.iter_batches([column], _BATCH_ROWS):
        values.update(frame.to_series().unique())
        if len(values) > 1:
            return False
    return True


def _make_suffix_error(output: Path, supported_suffixes: str) -> BadFile:
    return BadFile(f"{output}: cannot write {output.suffix} files; use {supported_suffixes}")


def _make_replacement_error(output: Path) -> BadFile:
    return BadFile(
        f"{output}: exists and holds data that this command would not write; "
        "name another output, or replace it with --force"
    )
