"""Reading of request files as validated batches."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import count, islice
from pathlib import Path
from typing import NamedTuple

import polars as pl

from taxi_eta.domain.requests import BATCH_ROWS
from taxi_eta.domain.zones import Zones
from taxi_eta.io.bad_rows import BadRows
from taxi_eta.io.columns import (
    BOOKING_FIELDS,
    Header,
    find_field,
    get_file_name_fleet,
    normalize_name,
)
from taxi_eta.io.options import ReadOptions
from taxi_eta.io.rows import ParsedRows, RowParser
from taxi_eta.io.sources import parse_partitions
from taxi_eta.io.tables import Source, annotate_file_errors, open_tables
from taxi_eta.system.errors import BadFile

_MAX_FIELD_BYTES = 2**17
_MAX_GROUP_BYTES = 2**20
_TIME_FIELDS = ("requested_at", "arrive_by", "dropoff_at", "pickup_date")


class Batch(NamedTuple):
    path: Path
    header: Sequence[str]  # all the table's column names
    first_row: int  # the index in its table of the batch's first row
    progress: float  # the fraction of the input that has been read
    rows: ParsedRows
    columns: dict[str, pl.Series]  # unparsed, by their names in the table
    row_idx: pl.Series | None
    kept_columns: list[pl.Series]


def read_requests(
    files: Sequence[Path],
    zones: Zones,
    options: ReadOptions,
    bad_rows: BadRows,
    keep: Sequence[str],
    *,
    keep_all: bool = False,
) -> Iterator[Batch]:
    """Yield at least one batch, with the `keep` columns (or all) unparsed. No duration is read."""

    def read_group(group: list[Source]) -> Iterator[Batch]:
        path, table, _ = group[0]
        with annotate_file_errors(path):
            if len(group) > 1:
                table = table.concatenate([source.table.content or b"" for source in group])
            reader = TableReader(Source(path, table), zones, options, keep, keep_all=keep_all)
            batches = _try_one_batch(reader, bad_rows) if len(group) > 1 else reader.iter_batches()
            for batch in batches or []:
                bad_rows.add_batch(path, batch.first_row, batch.rows.checks)
                yield batch._replace(progress=(group[-1].file_index + batch.progress) / len(files))
            if batches:
                bad_rows.date_order.merge(reader.parser.time_reader.date_order)
                return
        yield from read_group(group[: len(group) // 2])
        yield from read_group(group[len(group) // 2 :])

    assigned_names = list(options.columns.values())
    sources = (
        source._replace(file_index=file_index)
        for file_index, path in enumerate(files)
        for source in open_tables(path, names=assigned_names, exact_text=keep_all or bool(keep))
    )
    named_columns = None if keep_all else set(map(normalize_name, [*assigned_names, *keep]))
    for group in _group_small_tables(sources, named_columns):
        yield from read_group(group)


def _group_small_tables(
    sources: Iterable[Source], named_columns: set[str] | None
) -> Iterator[list[Source]]:
    """Group consecutive small tables that can be read as one, since each read has a fixed cost.

    `named_columns` are the normalized names that the options mention; None means every column.
    """

    def is_read(name: str, is_booking: bool) -> bool:
        is_named = named_columns is None or normalize_name(name) in named_columns
        return is_named or bool(find_field(name)) or is_booking

    group: list[Source] = []
    group_bytes, group_key = 0, None
    for source in sources:
        partitions = parse_partitions(source.path)
        is_booking = bool(partitions) and any(
            find_field(name) in BOOKING_FIELDS for name in source.table.header
        )  # a booking may take its date from a partition
        partition_key = {n: v if is_read(n, is_booking) else "" for n, v in partitions.items()}
        key = source.table.layout, partition_key, get_file_name_fleet(source.path.name)
        content = source.table.content
        if group and (content is None or key != group_key or group_bytes > _MAX_GROUP_BYTES):
            yield group
            group, group_bytes = [], 0
        if content is None:
            yield [source]  # now, while its file is open
        else:
            group.append(source)
            group_bytes, group_key = group_bytes + len(content), key
    if group:
        yield group


def _try_one_batch(reader: "TableReader", bad_rows: BadRows) -> list[Batch] | None:
    """Return a group of tables as one batch, or None if they must be read separately.

    They must be if a message would name a file, or if one file's dates would settle another's.
    """
    with suppress(BadFile), annotate_file_errors(Path()):
        batch, *more_batches = islice(reader.iter_batches(), 2)
        has_shared_dates = reader.parser.time_reader.date_order.has_resolved_ambiguity
        if not (more_batches or has_shared_dates or bad_rows.would_add_example(batch.rows.checks)):
            return [batch]
    return None


class TableReader:
    """Reads one table, with the columns that its Hive partition directories define."""

    def __init__(
        self,
        source: Source,
        zones: Zones,
        options: ReadOptions,
        keep: Sequence[str],
        *,
        keep_all: bool = False,
        finished: bool = False,
    ) -> None:
        """`finished` trips also need a duration, and may not use `arrive_by` or relative times."""
        self._path, self._table = source.path, source.table
        stored_fields = {find_field(name) or normalize_name(name) for name in self._table.header}
        self._partitions = {
            name: value
            for name, value in parse_partitions(source.path).items()
            if (find_field(name) or normalize_name(name)) not in stored_fields
        }
        self._names = [*self._table.header, *self._partitions]
        header = Header(self._names, options.columns, file_name=source.path.name)
        optional_field = "trip_distance" if finished else "row_idx"
        fields = header.resolve_trip_fields(optional_field, finished=finished)
        self._kept = {name: header.find_column(name) for name in keep}  # output name -> column
        if keep_all:
            self._table.header = _rename_duplicates(self._table.header)
            names = [*self._table.header, *self._partitions]
            self._kept = {
                name or f"column_{index}": name
                for index, name in enumerate(names, 1)
                if name not in fields.get("row_idx", ())
            }
        self.parser = RowParser(header, fields, zones, options, self._scan_times)
        self._time_columns = [name for field in _TIME_FIELDS for name in fields.get(field, [])]
        if not options.times and (
            int96 := self._table.int96_columns.intersection(self._time_columns)
        ):
            raise BadFile(
                f"{min(int96)} holds INT96 timestamps, which are UTC from Spark and wall "
                "clock from pandas; specify --times utc or --times wall-clock"
            )

    def iter_batches(self) -> Iterator[Batch]:
        names = [name for names in self.parser.fields.values() for name in names]
        first_row = 0
        for columns, progress in self._iter_columns([*names, *self._kept.values()]):
            rows = self.parser.parse_batch(columns)
            row_idx = next((columns[name] for name in self.parser.fields.get("row_idx", [])), None)
            kept = [columns[column].alias(name) for name, column in self._kept.items()]
            yield Batch(self._path, self._names, first_row, progress, rows, columns, row_idx, kept)
            first_row += len(rows.requests.time)

    def _scan_times(self) -> Iterator[pl.Series]:
        for columns, _ in self._iter_columns(self._time_columns):
            yield from columns.values()

    def _iter_columns(self, names: list[str]) -> Iterator[tuple[dict[str, pl.Series], float]]:
        """Yield the columns `names` of each batch, and the fraction of the table read."""
        stored_names = [name for name in dict.fromkeys(names) if name not in self._partitions]
        stored_names = stored_names or self._table.header[:1]  # to count the rows
        for frame, progress in self._table.iter_batches(stored_names, BATCH_ROWS):
            columns = frame.to_dict()
            for column in columns.values():
                _check_field_length(column)
            for name in self._partitions.keys() & names:
                value = pl.Series(name, [self._partitions[name]], pl.String)
                columns[name] = value.new_from_index(0, len(frame))
            yield columns, progress


def _rename_duplicates(names: Sequence[str]) -> list[str]:
    """Return `names` with each repeat numbered, as in notes, notes_2, so that all can be read."""
    unique_names: list[str] = []
    for index, name in enumerate(names, 1):
        if name in unique_names:
            candidates = (f"{name or 'column'}_{n}" for n in count(2 if name else index))
            name = next(each for each in candidates if each not in (*names, *unique_names))
        unique_names.append(name)
    return unique_names


def _check_field_length(column: pl.Series) -> None:
    may_exceed = column.dtype == pl.String and column.estimated_size() > _MAX_FIELD_BYTES
    if may_exceed and (column.str.len_bytes() > _MAX_FIELD_BYTES).any():
        raise BadFile(f"a field of {column.name} is over the limit of {_MAX_FIELD_BYTES:,} bytes")
