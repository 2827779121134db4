"""Parquet and Arrow IPC tables, read in batches.

Polars reads parquet. pyarrow is slow to import, so it is loaded only for what Polars cannot do:
read Arrow one record batch at a time, report physical types, and skip columns of unknown types.
"""

import copy
import io
import json
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import count
from typing import IO, TYPE_CHECKING, Self

import polars as pl

from taxi_eta.system.errors import BadFile

if TYPE_CHECKING:
    import pyarrow as pa

_PARQUET_MAGIC = b"PAR1"
_ARROW_FILE_MAGIC = b"ARROW1"  # also Feather version 2
_ARROW_STREAM_MAGIC = b"\xff\xff\xff\xff"  # the start of every message
COLUMNAR_MAGIC = (_PARQUET_MAGIC, _ARROW_FILE_MAGIC, _ARROW_STREAM_MAGIC)

_ARROW_STREAM_END = _ARROW_STREAM_MAGIC + bytes(4)
_FOOTER_LENGTH_BYTES = 4
_MAX_CONCATENATED_FILES = 2_000
# Record batches are combined until they reach either size, since each batch has a fixed cost.
_COMBINED_ROWS, _COMBINED_BYTES = 2**17, 2**24


def open_columnar(file: IO[bytes]) -> "ColumnarTable":
    """Open a file that starts with COLUMNAR_MAGIC. A BytesIO gives a table with `content`."""
    magic = next(filter(_read_at(file, 0, 8).startswith, COLUMNAR_MAGIC))
    _check_trailer(file, magic)
    if magic == _PARQUET_MAGIC:
        # Polars rejects a whole file for one column of an unknown type, such as GEOMETRY.
        with suppress(pl.exceptions.ComputeError):
            return PolarsTable(file)
    return PyArrowTable(file, magic)


class ColumnarTable(ABC):
    """The header and the pandas range indexes, which do not depend on the library that reads."""

    separator: str | None = None
    has_title = False

    def __init__(
        self,
        file: IO[bytes],
        stored_columns: list[str],
        *,
        format_and_schema: object,
        pandas_metadata: str | bytes,
        int96_columns: set[str],
    ) -> None:
        self._stored_columns = stored_columns
        self._range_indexes = {
            name: values
            for name, values in _parse_range_indexes(pandas_metadata)
            if name not in stored_columns and len(values) == self._count_rows()
        }
        self.header = [*stored_columns, *self._range_indexes]
        self.int96_columns = int96_columns
        self.layout: object = format_and_schema, int96_columns
        self.content: bytes | None = None
        if isinstance(file, io.BytesIO) and not self._range_indexes:
            self.content = file.getvalue()

    def iter_batches(
        self, columns: Sequence[str], max_rows: int
    ) -> Iterator[tuple[pl.DataFrame, float]]:
        stored_columns = [name for name in columns if name not in self._range_indexes]
        first_row = 0
        for frame, progress in self._iter_stored_batches(stored_columns, max_rows):
            rows = slice(first_row, first_row + len(frame))
            indexes = [
                pl.Series(name, values[rows], pl.Int64)
                for name, values in self._range_indexes.items()
                if name in columns
            ]
            yield pl.DataFrame([*map(_normalize_column, frame), *indexes]), progress
            first_row = rows.stop

    @abstractmethod
    def concatenate(self, contents: list[bytes]) -> Self: ...

    @abstractmethod
    def _count_rows(self) -> int: ...

    @abstractmethod
    def _iter_stored_batches(
        self, columns: list[str], max_rows: int
    ) -> Iterator[tuple[pl.DataFrame, float]]:
        """As `iter_batches`, for columns that the file stores."""


class PolarsTable(ColumnarTable):
    """A parquet file whose schema Polars can read."""

    def __init__(self, file: IO[bytes]) -> None:
        # A handle rather than a path, in which Polars would take "[" for a glob.
        self._scan = pl.scan_parquet(_rewind_for_polars(file))
        schema = self._scan.collect_schema()
        metadata = pl.read_parquet_metadata(_rewind_for_polars(file))
        naive_columns = {
            name
            for name, dtype in schema.items()
            if isinstance(dtype, pl.Datetime) and not dtype.time_zone
        }
        super().__init__(
            file,
            schema.names(),
            format_and_schema=[*schema.items()],
            pandas_metadata=metadata.get("pandas", ""),
            int96_columns=naive_columns & _find_int96_columns(file) if naive_columns else set(),
        )

    def concatenate(self, contents: list[bytes]) -> Self:
        table = copy.copy(self)
        table._scan = pl.scan_parquet(contents)
        return table

    def _count_rows(self) -> int:
        return self._scan.select(pl.len()).collect().item()

    def _iter_stored_batches(
        self, columns: list[str], max_rows: int
    ) -> Iterator[tuple[pl.DataFrame, float]]:
        # By index, since Polars would take a name such as "^a$" for a pattern.
        scan = self._scan.select(pl.nth(self._stored_columns.index(name)) for name in columns)
        row_count = None
        # collect_batches would read ahead of a slow consumer, and memory would grow with the file.
        for first_row in count(0, max_rows):
            frame = scan.slice(first_row, max_rows).collect()
            end_row = first_row + len(frame)
            if len(frame) == max_rows:  # a file of one batch needs no count
                row_count = row_count or self._count_rows()
            if not row_count or end_row >= row_count:
                yield frame, 1.0
                return
            yield frame, end_row / row_count


class PyArrowTable(ColumnarTable):
    """An Arrow file or stream, or a parquet file that has a column which Polars cannot read."""

    def __init__(self, file: IO[bytes], magic: bytes) -> None:
        self._files, self._magic = [file], magic
        self._schema = _read_arrow_schema(file, magic)
        if duplicates := [name for name, n in Counter(self._schema.names).items() if n > 1]:
            raise BadFile(f"several columns are named {duplicates[0]}; rename all but one")
        super().__init__(
            file,
            self._schema.names,
            format_and_schema=(magic, self._schema),
            pandas_metadata=(self._schema.metadata or {}).get(b"pandas", b""),
            int96_columns=_find_int96_columns(file) if magic == _PARQUET_MAGIC else set(),
        )

    def concatenate(self, contents: list[bytes]) -> Self:
        table = copy.copy(self)
        table._files = [io.BytesIO(content) for content in contents]
        return table

    def _count_rows(self) -> int:
        return sum(len(batch) for batch in self._iter_record_batches(self._files[0], [0]))

    def _iter_stored_batches(
        self, columns: list[str], max_rows: int
    ) -> Iterator[tuple[pl.DataFrame, float]]:
        column_indices = sorted({self._stored_columns.index(name) for name in columns})
        for arrow_table, progress in self._iter_combined_batches(column_indices):
            # One slice at a time, since the conversion copies text.
            for first_row in range(0, len(arrow_table) or 1, max_rows):
                rows = arrow_table.slice(first_row, max_rows)
                yield pl.DataFrame([_to_series(rows, name) for name in columns]), progress

    def _iter_combined_batches(
        self, column_indices: list[int]
    ) -> Iterator[tuple["pa.Table", float]]:
        """Yield at least one table, each with the fraction of its file that has been read."""
        import pyarrow as pa

        pending: list[pa.RecordBatch] = []
        pending_rows = first_offset = 0
        for file in self._files:
            file_size = file.seek(0, io.SEEK_END)
            for batch in self._iter_record_batches(file, column_indices):
                # A stream's batch keeps its unused columns in memory, so the file offset counts.
                offset = file.tell()
                is_full = pending_rows >= _COMBINED_ROWS or offset - first_offset > _COMBINED_BYTES
                if pending and is_full:
                    yield pa.Table.from_batches(pending), offset / file_size
                    pending, pending_rows, first_offset = [], 0, offset
                batch.validate(full=True)  # Polars checks no offset or dictionary index
                pending.append(batch)
                pending_rows += len(batch)
        schema = pending[0].schema if pending else self._schema
        yield pa.Table.from_batches(pending, schema), 1.0

    def _iter_record_batches(
        self, file: IO[bytes], column_indices: list[int]
    ) -> Iterator["pa.RecordBatch"]:
        """Each iterator has its own file offset, so that several may be open at once."""
        import pyarrow as pa

        options = pa.ipc.IpcReadOptions(included_fields=column_indices, use_threads=False)
        if self._magic == _PARQUET_MAGIC:
            import pyarrow.parquet as pq

            names = [self._stored_columns[index] for index in column_indices]
            parquet_file = pq.ParquetFile(file, pre_buffer=False)
            yield from parquet_file.iter_batches(_COMBINED_ROWS, columns=names, use_threads=False)
        elif self._magic == _ARROW_FILE_MAGIC:
            reader = pa.ipc.open_file(file, options=options)
            yield from map(reader.get_batch, range(reader.num_record_batches))
        else:
            file_size = file.seek(0, io.SEEK_END)
            stream = pa.PythonFile(file, "r").get_stream(0, file_size)
            yield from pa.ipc.open_stream(stream, options=options)
            if stream.read(1):
                raise BadFile("data follows the end of the Arrow stream; give one stream per file")


def _read_arrow_schema(file: IO[bytes], magic: bytes) -> "pa.Schema":
    import pyarrow as pa

    file.seek(0)
    if magic == _PARQUET_MAGIC:
        import pyarrow.parquet as pq

        return pq.read_schema(file)
    open_reader = pa.ipc.open_file if magic == _ARROW_FILE_MAGIC else pa.ipc.open_stream
    return open_reader(file).schema


def _find_int96_columns(file: IO[bytes]) -> set[str]:
    import pyarrow.parquet as pq

    schema = pq.read_metadata(file).schema
    return {column.path for column in schema if column.physical_type == "INT96"}


def _to_series(arrow_table: "pa.Table", name: str) -> pl.Series:
    column = arrow_table.select([name])
    try:
        return pl.DataFrame(column).to_series().alias(name)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise BadFile(f"column {name} has the unsupported type {column.field(0).type}") from error


def _normalize_column(column: pl.Series) -> pl.Series:
    dtype, name = column.dtype, column.name
    if isinstance(dtype, pl.Struct) and "months" in dtype.to_schema():
        raise BadFile(f"{name} holds INTERVAL values; export seconds, as with epoch({name})")
    if isinstance(dtype, pl.Datetime) and (dtype.time_zone or "").startswith(("+", "-")):
        return column.dt.convert_time_zone("UTC")  # Polars cannot format a fixed offset
    return column


def _parse_range_indexes(pandas_metadata: str | bytes) -> Iterator[tuple[str, range]]:
    """Yield each named RangeIndex, which pandas stores in the metadata instead of a column."""
    with suppress(ValueError, KeyError, TypeError):
        for index in json.loads(pandas_metadata)["index_columns"]:
            if isinstance(index, dict) and isinstance(index["name"], str):
                yield index["name"], range(index["start"], index["stop"], index["step"])


def _check_trailer(file: IO[bytes], magic: bytes) -> None:
    """Raise BadFile for a truncated or concatenated file that would otherwise lose rows."""
    file_size = file.seek(0, io.SEEK_END)
    if magic == _ARROW_STREAM_MAGIC:
        if _read_at(file, max(file_size - 8, 0), 8) != _ARROW_STREAM_END:
            raise BadFile("the Arrow stream is truncated: its end marker is missing")
        return
    trailer_size = _FOOTER_LENGTH_BYTES + len(magic)
    trailer = _read_at(file, max(file_size - trailer_size, 0), trailer_size)
    min_file_size = int.from_bytes(trailer[:_FOOTER_LENGTH_BYTES], "little") + trailer_size
    if not trailer.endswith(magic) or min_file_size > file_size:
        raise BadFile("the file is truncated: its footer is missing")
    # After `cat a b`, b's footer indexes a's bytes. That fails to decode unless the two have the
    # same layout, and then b starts at an exact fraction of the size.
    for file_count in range(2, min(file_size // min_file_size, _MAX_CONCATENATED_FILES) + 1):
        first_size, remainder = divmod(file_size, file_count)
        if not remainder and _read_at(file, first_size - trailer_size, trailer_size) == trailer:
            raise BadFile("several files have been concatenated; give each as a separate input")


def _read_at(file: IO[bytes], offset: int, size: int) -> bytes:
    file.seek(offset)
    return file.read(size)


def _rewind_for_polars(file: IO[bytes]) -> IO[bytes]:
    """Polars reads from the descriptor's offset, which Python's buffering may have advanced."""
    file.seek(0, io.SEEK_END)  # discards the buffer
    file.seek(0)
    return file
