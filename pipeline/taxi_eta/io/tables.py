"""Opening a file as a table, through any compression or zip archive."""

import io
import os
import shutil
import sys
import tempfile
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, NamedTuple, Protocol, Self

import polars as pl

from taxi_eta.io.columnar import COLUMNAR_MAGIC, open_columnar
from taxi_eta.io.compression import COMPRESSION_MAGIC, open_decompressed
from taxi_eta.io.sources import (
    OTHER_SPREADSHEET,
    STANDARD_STREAM,
    TABLE_FORMATS,
    detect_unsupported_format,
    get_display_name,
    get_natural_sort_key,
    is_hidden,
    is_table,
    reject_versioned_table,
)
from taxi_eta.system.errors import BadFile

if TYPE_CHECKING:
    from zipfile import ZipFile

_ZIP_MAGIC = (b"PK\x03\x04", b"PK\x05\x06")
_XLSX_MEMBER = "xl/workbook.xml"
_OFFICE_DOCUMENT_MEMBERS = {"[Content_Types].xml", "mimetype"}
_MAX_COMPRESSION_DEPTH = 3
_MAX_IN_MEMORY_BYTES = 2**18  # a smaller table is held in memory, and can be concatenated


class Table(Protocol):
    """A table of any format, which can be read while its file is open."""

    header: list[str]
    has_title: bool  # whether rows above the header were skipped
    separator: str | None  # None unless the table is delimited text
    int96_columns: set[str]  # parquet INT96 columns, which do not record whether they are in UTC
    content: bytes | None  # None unless the table is small enough to concatenate
    layout: object  # equal for tables that can be concatenated

    def concatenate(self, contents: list[bytes]) -> Self:
        """Return one table of the `content` of several that have this table's `layout`."""

    def iter_batches(
        self, columns: Sequence[str], max_rows: int, /
    ) -> Iterator[tuple[pl.DataFrame, float]]:
        """Yield at least one frame, each with the fraction of the file read so far."""


class Source(NamedTuple):
    path: Path  # a zip member, or one of several worksheets, is below the path of its file
    table: Table
    file_index: int = 0  # index of the file among the inputs of one run


def open_tables(
    path: Path, *, names: Sequence[str] = (), exact_text: bool = False
) -> Generator[Source, None, None]:
    """Yield the table in the file at `path`, or each table of a zip archive or workbook.

    Args:
        names: Expected column names, besides the request fields, to find the header row by.
        exact_text: Whether invalid UTF-8 in a CSV is an error, instead of being replaced.
    """

    def iter_sources(path: Path, file: IO[bytes], depth: int) -> Iterator[Source]:
        if depth > _MAX_COMPRESSION_DEPTH:
            raise BadFile(
                f"compression depth {depth} exceeds the limit of {_MAX_COMPRESSION_DEPTH}; "
                "decompress the file first"
            )
        head = file.read(_MAX_IN_MEMORY_BYTES)
        file.seek(0)
        with ExitStack() as stack:
            if len(head) < _MAX_IN_MEMORY_BYTES:
                file = io.BytesIO(head)
            elif depth and head.startswith((*COLUMNAR_MAGIC, *_ZIP_MAGIC)):
                file = stack.enter_context(_spool_to_disk(file))  # these need random access
            if head.startswith(COLUMNAR_MAGIC):
                yield Source(path, open_columnar(file))
            elif head.startswith(_ZIP_MAGIC):
                yield from iter_archive_sources(path, file, depth)
            elif head.startswith(COMPRESSION_MAGIC):
                decompressed = stack.enter_context(open_decompressed(file, head))
                yield from iter_sources(path, decompressed, depth + 1)
            elif unsupported_format := detect_unsupported_format(head):
                raise unsupported_format.make_error()
            else:
                from taxi_eta.io.delimited import DelimitedTable

                yield Source(path, DelimitedTable(file, get_progress, names, exact_text=exact_text))

    def iter_archive_sources(path: Path, file: IO[bytes], depth: int) -> Iterator[Source]:
        import zipfile

        with zipfile.ZipFile(file) as archive:
            if min((member.header_offset for member in archive.infolist()), default=0) > 0:
                raise BadFile("several zip files have been concatenated; give each separately")
            if _XLSX_MEMBER in archive.namelist():
                from taxi_eta.io.excel import check_workbook_size, open_worksheets

                check_workbook_size(archive)
                worksheets = open_worksheets(file, names)
                for name, table in worksheets.items():
                    yield Source(path / name if table.has_siblings else path, table)
            elif _OFFICE_DOCUMENT_MEMBERS & set(archive.namelist()):
                raise OTHER_SPREADSHEET.make_error()
            else:
                for member_path, member_file in _iter_zip_tables(path, archive):
                    with annotate_file_errors(member_path):
                        yield from iter_sources(member_path, member_file, depth + 1)

    def get_progress() -> float:
        if input_file.closed:
            return 1.0
        return input_file.tell() / os.fstat(input_file.fileno()).st_size

    with annotate_file_errors(path), _open_seekable(path) as input_file:
        yield from iter_sources(path, input_file, depth=0)


class _AnnotatedFileError(BadFile):
    """An error whose message already names the file."""


@contextmanager
def annotate_file_errors(path: Path) -> Iterator[None]:
    """Convert a read or decode error inside the block to a one-line BadFile that names `path`."""
    try:
        yield
    except _AnnotatedFileError:
        raise
    except BadFile as error:
        raise _AnnotatedFileError(f"{get_display_name(path)}: {error}") from error
    except _get_decode_errors() as error:
        cause = getattr(error, "strerror", None) or str(error).strip().partition("\n")[0][:200]
        if isinstance(error, pl.exceptions.PanicException):
            cause = f"it is corrupt, or has a column of a type that Polars cannot read: {cause}"
        elif isinstance(error, EOFError) or type(error).__name__ == "LZMAError":
            cause = f"its compressed data is truncated, corrupt or padded: {cause}"
        raise _AnnotatedFileError(f"{get_display_name(path)}: cannot be read: {cause}") from error


def _get_decode_errors() -> tuple[type[BaseException], ...]:
    """Return the exceptions that a corrupt file raises. Only a loaded library can raise one."""
    lazily_imported_errors = {
        "fastexcel": "FastExcelError",
        "lzma": "LZMAError",
        "pyarrow": "ArrowException",
        "zipfile": "BadZipFile",
        "zlib": "error",
    }
    return (
        *(OSError, EOFError, NotImplementedError, OverflowError, UnicodeError),
        *(pl.exceptions.PolarsError, pl.exceptions.PanicException),
        *(
            getattr(sys.modules[module], name)
            for module, name in lazily_imported_errors.items()
            if module in sys.modules
        ),
    )


@contextmanager
def _open_seekable(path: Path) -> Iterator[IO[bytes]]:
    if path == STANDARD_STREAM:
        with _spool_to_disk(sys.stdin.buffer) as file:
            yield file
        return
    with path.open("rb") as file, ExitStack() as stack:
        yield file if file.seekable() else stack.enter_context(_spool_to_disk(file))


@contextmanager
def _spool_to_disk(stream: IO[bytes]) -> Iterator[IO[bytes]]:
    with tempfile.TemporaryFile() as file:
        shutil.copyfileobj(stream, file)
        file.seek(0)
        yield file


def _iter_zip_tables(path: Path, archive: "ZipFile") -> Iterator[tuple[Path, IO[bytes]]]:
    """Yield the members that would be read from the directory that `archive` extracts to."""
    for member in archive.infolist():
        member.filename = member.filename.replace("\\", "/")  # as some Windows tools write it
    members = [(Path(f"{path}/{member.filename}"), member) for member in archive.infolist()]
    reject_versioned_table(
        Path("in the zip file"),
        lambda pattern: any(member_path.match(pattern) for member_path, _ in members),
    )
    table_count = 0
    for member_path, member in sorted(members, key=lambda item: get_natural_sort_key(item[0])):
        if member.is_dir() or any(map(is_hidden, Path(member.filename).parts)):
            continue
        try:
            member_file = archive.open(member)
        except RuntimeError as error:  # encrypted, or an unsupported compression method
            raise BadFile(f"cannot extract {member.filename}; unzip the file first") from error
        with member_file:
            if is_table(member_path, member_file.read):
                table_count += 1
                member_file.seek(0)
                yield member_path, member_file
    if not table_count:
        raise BadFile(f"the zip file contains no {TABLE_FORMATS} file")
