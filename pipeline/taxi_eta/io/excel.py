"""Excel workbooks, read with fastexcel and written with XlsxWriter: Polars' Excel engines."""

import datetime as dt
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import IO, TYPE_CHECKING, Literal, Self
from zipfile import ZipFile

import polars as pl

from taxi_eta.domain.times import NEW_YORK
from taxi_eta.io.sources import MAX_HEADER_ROW, count_known_columns
from taxi_eta.system.errors import BadFile

if TYPE_CHECKING:
    from fastexcel import ExcelReader
    from xlsxwriter.format import Format
    from xlsxwriter.worksheet import Worksheet

_CellType = Literal["string", "boolean", "float", "datetime"]

MAX_DATA_ROWS = 2**20 - 1  # Excel's limit, less the header

# A worksheet is parsed whole, into an array with an element for each cell of its used range.
_MAX_UNCOMPRESSED_BYTES = 2**29
_MAX_USED_CELLS = 100_000_000
_USED_RANGE = re.compile(rb'dimension ref="[A-Z]+\d+:([A-Z]+\d+)"')  # in a worksheet's first bytes
_MAX_CELL_CHARACTERS = 2**15 - 1
_MAX_EXACT_INTEGER = 10**15 - 1  # Excel keeps 15 significant digits
_MIN_DATE = dt.date(1900, 3, 1)  # Excel has no earlier years, and a 29 February 1900
# A cell with only a time of day is read as day 0 of the 1900 or the 1904 date system.
_EPOCH_DATES = (dt.date(1899, 12, 31), dt.date(1904, 1, 1))
# A date cell in a column that also has text is passed on in this format, and is written back as a
# date. The milliseconds distinguish it from text that a user typed.
_DATE_CELL_FORMAT = "%Y-%m-%dT%H:%M:%S.000"
_DATE_CELL_PATTERN = re.compile(r"(19|2\d)\d\d-\d\d-\d\dT\d\d:\d\d:\d\d\.000")
_DATETIME_NUMBER_FORMAT = "yyyy-mm-dd hh:mm:ss"
_DATE_NUMBER_FORMAT = "yyyy-mm-dd"
_MAX_COLUMN_WIDTH = 60  # characters
_FILTER_BUTTON_WIDTH = 4


def check_workbook_size(archive: ZipFile) -> None:
    """Raise BadFile if the workbook `archive` is too large to parse in memory."""
    from xlsxwriter.utility import xl_cell_to_rowcol

    xml_parts = [part for part in archive.infolist() if part.filename.endswith(".xml")]
    size = sum(part.file_size for part in xml_parts)
    if size > _MAX_UNCOMPRESSED_BYTES:
        raise BadFile(
            f"the workbook expands to {size:,} bytes, over the limit of "
            f"{_MAX_UNCOMPRESSED_BYTES:,}; save it as CSV UTF-8"
        )
    for part in xml_parts:
        with archive.open(part) as xml:
            used_range = _USED_RANGE.search(xml.read(2**12))
        last_cell = used_range[1].decode() if used_range else "A1"
        last_row, last_column = xl_cell_to_rowcol(last_cell)
        if (last_row + 1) * (last_column + 1) > _MAX_USED_CELLS:
            raise BadFile(
                f"a worksheet extends to cell {last_cell}, over the limit of {_MAX_USED_CELLS:,} "
                "cells; delete the rows and columns beyond the data"
            )


def open_worksheets(file: IO[bytes], expected_names: Sequence[str]) -> dict[str, "WorksheetTable"]:
    """Return the visible worksheets that hold data, by name and in workbook order.

    These are the sheets whose header has two known column names; failing that, one; and failing
    that, the first sheet that is not empty.
    """
    import fastexcel

    file.seek(0)
    reader = fastexcel.read_excel(file.read())
    tables = {}
    for name in reader.sheet_names:
        sheet = reader.load_sheet(name, header_row=None, n_rows=MAX_HEADER_ROW, dtypes="string")
        if sheet.visible == "visible" and sheet.height:
            tables[name] = WorksheetTable(reader, name, sheet.to_polars(), expected_names)
    if not tables:
        raise BadFile("not a table: the workbook has no visible worksheet with data")
    for min_count in (2, 1):
        if matches := {name: t for name, t in tables.items() if t.known_count >= min_count}:
            return matches
    return dict([*tables.items()][:1])


class WorksheetTable:
    """A worksheet, in which each column has the type of its cells, or String if they differ.

    `top_rows` are the first rows as text, among which the header is found.
    """

    separator: str | None = None
    content: bytes | None = None
    layout: object = None

    def __init__(
        self,
        reader: "ExcelReader",
        sheet_name: str,
        top_rows: pl.DataFrame,
        expected_names: Sequence[str],
    ) -> None:
        self._reader, self._sheet_name = reader, sheet_name
        rows = [[" ".join((cell or "").split()) for cell in row] for row in top_rows.iter_rows()]
        ranks = [
            (count_known_columns(row, expected_names), sum(map(bool, row)) > 1) for row in rows
        ]
        self._header_index = ranks.index(max(ranks))
        self.known_count = ranks[self._header_index][0]
        self.has_title = self._header_index > 0
        self.has_siblings = len(reader.sheet_names) > 1
        self.int96_columns: set[str] = set()
        text = self._load_cells("string")
        self._cells_by_type: dict[_CellType, pl.DataFrame] = {"string": text}
        is_row_filled = pl.any_horizontal(pl.all().str.contains(r"\S"))
        self._is_row_filled = text.select(is_row_filled).to_series()
        # An unnamed column with data gets a name, so that it can be kept.
        names = {
            index: name or f"column_{index + 1}"
            for index, name in enumerate(rows[self._header_index])
            if name or self._convert_column(index, "string").count()
        }
        self._column_indices, self.header = list(names), list(names.values())

    def concatenate(self, contents: list[bytes]) -> Self:
        raise TypeError("a worksheet has no content to concatenate")

    def iter_batches(
        self, columns: Sequence[str], max_rows: int
    ) -> Iterator[tuple[pl.DataFrame, float]]:
        indices = {name: self._column_indices[self.header.index(name)] for name in columns}
        frame = pl.DataFrame({name: self._read_column(index) for name, index in indices.items()})
        for first_row in range(0, len(frame) or 1, max_rows):
            end_row = min(first_row + max_rows, len(frame))
            yield frame[first_row:end_row], end_row / len(frame) if end_row else 1.0

    def _read_column(self, index: int) -> pl.Series:
        """Return a column in the type of its cells.

        fastexcel's own inference would drop text such as "N/A", and rejects some mixed columns.
        The type of a cell follows instead from the conversions that succeed on it.
        """
        text = self._convert_column(index, "string")
        booleans = self._convert_column(index, "boolean")  # of boolean and number cells
        cell_count = text.count()
        if cell_count and booleans.count() == cell_count:
            if text.is_in(["true", "false"]).all():
                return booleans
            return _downcast_whole_numbers(self._convert_column(index, "float"))
        if not text.str.contains(r"^\d{4}-\d\d-\d\d ").any():
            return text
        # Excel's day fractions are inexact: 08:30 may be stored as 08:29:59.997.
        datetimes = (
            self._convert_column(index, "datetime").dt.round("1s").set(booleans.is_not_null(), None)
        )
        is_time_only = datetimes.dt.date().is_in(_EPOCH_DATES)
        if datetimes.count() == cell_count:
            if is_time_only.all():
                return datetimes.dt.time()
            if not is_time_only.any():
                is_date_only = (datetimes.dt.time() == dt.time()).all()
                return datetimes.dt.date() if is_date_only else datetimes
        return pl.select(
            pl.when(is_time_only)
            .then(datetimes.dt.to_string("%H:%M:%S"))
            .otherwise(datetimes.dt.to_string(_DATE_CELL_FORMAT))
            .fill_null(text)
        ).to_series()

    def _convert_column(self, index: int, cell_type: _CellType) -> pl.Series:
        """Return the non-blank rows of a column, with null where a cell cannot be converted."""
        if cell_type not in self._cells_by_type:
            self._cells_by_type[cell_type] = self._load_cells(cell_type)
        return self._cells_by_type[cell_type].to_series(index).filter(self._is_row_filled)

    def _load_cells(self, cell_type: _CellType) -> pl.DataFrame:
        sheet = self._reader.load_sheet(self._sheet_name, header_row=None, dtypes=cell_type)
        return sheet.to_polars().slice(self._header_index + 1)


def _downcast_whole_numbers(numbers: pl.Series) -> pl.Series:
    is_whole = (numbers == numbers.round()) & (numbers.abs() <= 2**53)
    return numbers.cast(pl.Int64) if is_whole.all() else numbers


def check_row_count(row_count: int) -> None:
    """Raise BadFile if a worksheet cannot hold `row_count` data rows."""
    if row_count > MAX_DATA_ROWS:
        raise BadFile(
            f"the output has more than {MAX_DATA_ROWS:,} rows, which is the limit of an Excel "
            "worksheet; write .csv or .parquet"
        )


def write_workbook(frame: pl.DataFrame, file: IO[bytes], properties: Mapping[str, str]) -> None:
    """Write `frame` as the only worksheet of a workbook with the custom document `properties`."""
    from xlsxwriter import Workbook

    frame = pl.DataFrame(
        dict(zip(_deduplicate_names(frame.columns), map(_to_excel_column, frame), strict=True))
    )
    buffer = io.BytesIO()
    workbook = Workbook(buffer, {"in_memory": True, "nan_inf_to_errors": True})
    datetime_format = workbook.add_format({"num_format": _DATETIME_NUMBER_FORMAT})

    def write_text(
        sheet: "Worksheet", row: int, column: int, text: str, cell_format: "Format | None" = None
    ) -> int:
        """Write a string, which XlsxWriter would otherwise turn into a formula or a link."""
        if _DATE_CELL_PATTERN.fullmatch(text):
            with suppress(ValueError):
                time = dt.datetime.fromisoformat(text)
                return sheet.write_datetime(row, column, time, datetime_format)
        return sheet.write_string(row, column, text, cell_format)

    worksheet = workbook.add_worksheet()
    worksheet.add_write_handler(str, write_text)
    frame.write_excel(
        workbook,
        worksheet,
        table_style="Table Style Light 1",
        dtype_formats={
            pl.Datetime: _DATETIME_NUMBER_FORMAT,
            pl.Date: _DATE_NUMBER_FORMAT,
            pl.Time: "hh:mm:ss",
            pl.Int64: "0",  # no thousands separator in an id or a ZIP code
            pl.Float64: "General",
        },
        freeze_panes=(1, 0),
    )
    for index, column in enumerate(frame):
        worksheet.set_column(index, index, _compute_column_width(column))
    for name, value in properties.items():
        workbook.set_custom_property(name, value)
    workbook.close()
    file.write(buffer.getbuffer())  # through Python, so that a full disk raises OSError


def _deduplicate_names(names: Sequence[str]) -> list[str]:
    """Append underscores to names that differ only in case, which an Excel table forbids."""
    unique_names: dict[str, str] = {}
    for name in names:
        while name.lower() in unique_names:
            name += "_"
        unique_names[name.lower()] = name
    return list(unique_names.values())


def _to_excel_column(column: pl.Series) -> pl.Series:
    """Return `column` in a type that Excel holds without loss, which is text if no other does."""
    if isinstance(column.dtype, pl.Datetime) and column.dtype.time_zone:
        column = column.dt.convert_time_zone(NEW_YORK).dt.replace_time_zone(None)
    if column.dtype in (pl.Datetime, pl.Date):
        if column.cast(pl.Date).is_between(_MIN_DATE, dt.date.max).all():
            return column
    elif column.dtype.is_integer() or column.dtype.is_decimal():
        if (column.cast(pl.Float64).abs() <= _MAX_EXACT_INTEGER).all():
            return column.cast(pl.Int64 if column.dtype.is_integer() else pl.Float64)
    elif column.dtype.is_float():
        # Through text, so that the Float32 value 0.1 does not become 0.10000000149.
        return column.cast(pl.String).cast(pl.Float64).fill_nan(None)
    elif column.dtype in (pl.Boolean, pl.Time):
        return column
    text = column.cast(pl.String)
    if (text.str.len_chars() > _MAX_CELL_CHARACTERS).any():
        raise BadFile(
            f"a value of column {column.name} is longer than Excel's limit of "
            f"{_MAX_CELL_CHARACTERS:,} characters; write .csv or .parquet"
        )
    return text


def _compute_column_width(column: pl.Series) -> int:
    """Return a width in characters that shows the name and, within the limit, every value."""
    if column.dtype == pl.Datetime:
        value_width = len(_DATETIME_NUMBER_FORMAT)
    else:
        value_width = max(column.cast(pl.String).str.len_chars().drop_nulls(), default=0)
    return min(max(value_width + 2, len(column.name) + _FILTER_BUTTON_WIDTH), _MAX_COLUMN_WIDTH)
