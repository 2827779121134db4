"""Expansion of input paths to table files, and detection of unsupported formats."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path, PurePath
from typing import NamedTuple
from urllib.parse import unquote

from taxi_eta.io.columns import find_field, find_matching_columns
from taxi_eta.system.errors import BadFile

STANDARD_STREAM = Path("-")
PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
EXCEL_SUFFIX = ".xlsx"
TABLE_FORMATS = "parquet, CSV, Excel or Arrow"
MAX_HEADER_ROW = 100  # of a CSV or worksheet, counting title rows

_HEAD_BYTES = 2**14  # enough to detect a format
_TABLE_SUFFIXES = (
    *PARQUET_SUFFIXES,
    *(".csv", ".tsv", ".tab", ".psv"),
    *(EXCEL_SUFFIX, ".xlsm"),
    *(".arrow", ".arrows", ".feather", ".ipc"),
    *(".gz", ".gzip", ".zip", ".bz2", ".xz"),
)
# With one of these, as in Hive's 000000_0 or Spark's part-0.c000, the content decides.
_AMBIGUOUS_SUFFIX = r"|\.txt|\.dat|\.c?\d+"
_BINARY_TABLE_MAGIC = rb"PAR1|ARROW1|SQLite format"
_CONTAINER_MAGIC = rb"\x1f\x8b|PK\x03\x04|\xff{4}"  # gzip, zip and an Arrow stream
_TIMESTAMPED_ROW = rb"(?=(?:[^,;\t|\n]*[,;\t|]){2}).*\d:\d\d"  # three fields and a time of day
_HIDDEN_PREFIXES = (".", "_", "~$")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
# Table formats that retain the files of earlier versions: marker glob -> name, export command.
_VERSIONED_FORMATS = {
    "_delta_log/*": ("Delta", "polars.scan_delta(DIR).sink_parquet(FILE)"),
    "metadata/*.metadata.json": ("Iceberg", "polars.scan_iceberg(TABLE).sink_parquet(FILE)"),
    ".hoodie/*": ("Hudi", "spark.read.format('hudi').load(DIR).write.parquet(OUT)"),
    "snapshot/LATEST": ("Paimon", "spark.read.format('paimon').load(DIR).write.parquet(OUT)"),
    "ducklake-*.parquet": ("DuckLake", "COPY lake.TABLE TO 'FILE.parquet'"),
}
_PARTITION_DIRECTORY = r".+=.*|\d+|data|bucket-\d+"
_SKIP_HINT = "start its name with _ to skip it"
_CONVERT_HINT = "convert it to CSV or parquet"
_DECOMPRESS_HINT = "decompress it, or compress it with gzip"


class UnsupportedFormat(NamedTuple):
    name: str
    hint: str  # how to get a file that can be read
    suffixes: str  # separated by spaces
    magic: bytes | None = None  # a regular expression for the first bytes

    def make_error(self) -> BadFile:
        return BadFile(f"{self.name} is not supported; {self.hint}")


OTHER_SPREADSHEET = UnsupportedFormat(
    "a spreadsheet that is encrypted or not .xlsx",
    "save it as an Excel workbook (.xlsx) with no password, or as CSV UTF-8",
    ".xlsb .xls .ods .numbers",
    rb"\xd0\xcf\x11\xe0",
)
_UNSUPPORTED_FORMATS = (
    OTHER_SPREADSHEET,
    UnsupportedFormat("a Git LFS pointer", "run `git lfs pull`", "", rb"version https://git-lfs"),
    UnsupportedFormat(
        "UTF-16 text", "save it as CSV UTF-8", "", rb"\xff\xfe|\xfe\xff|([ -~]\0){4}|(\0[ -~]){4}"
    ),
    UnsupportedFormat(
        "JSON",
        _CONVERT_HINT,
        ".json .jsonl .ndjson .geojson",
        rb'(\xef\xbb\xbf)?\s*(\{\s*"|\[\s*[\[{])',
    ),
    UnsupportedFormat("XML", _CONVERT_HINT, ".xml", rb"(\xef\xbb\xbf)?<\?xml"),
    UnsupportedFormat("ORC", _CONVERT_HINT, ".orc", rb"ORC[^ -~]"),
    UnsupportedFormat("Avro", _CONVERT_HINT, ".avro", rb"Obj\x01"),
    UnsupportedFormat("Feather version 1", _CONVERT_HINT, "", rb"FEA1"),
    UnsupportedFormat("HDF5", _CONVERT_HINT, ".h5 .hdf .hdf5", rb"\x89HDF"),
    UnsupportedFormat("a pickle", _CONVERT_HINT, ".pkl .pickle", rb"\x80[\x02-\x05]"),
    UnsupportedFormat(
        "a database", _CONVERT_HINT, ".sqlite .sqlite3 .duckdb", rb"SQLite format|.{8}DUCK"
    ),
    UnsupportedFormat(
        "an R, Stata, SPSS or SAS file", _CONVERT_HINT, ".rds .rdata .dta .sav .sas7bdat"
    ),
    UnsupportedFormat("a tar archive", "extract it", ".tar .tgz", rb".{257}ustar"),
    UnsupportedFormat("Zstandard", _DECOMPRESS_HINT, ".zst .zstd", rb"\x28\xb5\x2f\xfd"),
    UnsupportedFormat("a 7z or RAR archive", "extract it", ".7z .rar", rb"7z\xbc\xaf|Rar!"),
    UnsupportedFormat(
        "this compression", _DECOMPRESS_HINT, ".lz4 .br .snappy .deflate", rb"\x04\x22\x4d\x18"
    ),
)


def detect_unsupported_format(head: bytes) -> UnsupportedFormat | None:
    """Return the unsupported format whose magic matches `head`, the first bytes of a file."""
    for file_format in _UNSUPPORTED_FORMATS:
        if file_format.magic and re.match(file_format.magic, head, re.DOTALL):
            return file_format
    return None


def list_files(sources: Iterable[str | Path]) -> list[Path]:
    """Return `sources` with each directory expanded to the tables below it, in natural order."""
    paths = [Path(source) for source in sources]
    if len(paths) > 1:  # as a shell expands table/*
        for directory in {path.parent for path in paths}:
            _reject_versioned_directory(directory)
    files = []
    for path in paths:
        if path != STANDARD_STREAM and not path.exists():
            raise BadFile(f"{path}: no such file or directory")
        table_files = list(_iter_table_files(path, set())) if path.is_dir() else [path]
        if not table_files:
            raise BadFile(f"{path}: the directory contains no {TABLE_FORMATS} file")
        files += table_files
    return files


def _iter_table_files(directory: Path, visited: set[Path]) -> Iterator[Path]:
    """Walk `directory`, following symbolic links but skipping directories in `visited`."""
    if (resolved := directory.resolve()) in visited:
        return
    _reject_versioned_directory(directory, check_parents=not visited)
    visited.add(resolved)
    for path in sorted(directory.iterdir(), key=get_natural_sort_key):
        if is_hidden(path.name):
            continue
        if path.is_dir():
            yield from _iter_table_files(path, visited)
        elif not path.exists():
            raise BadFile(f"{path}: broken symbolic link")
        elif is_table(path, partial(_read_head, path)):
            yield path


def _reject_versioned_directory(directory: Path, *, check_parents: bool = True) -> None:
    reject_versioned_table(directory, lambda pattern: any(directory.glob(pattern)))
    if check_parents and re.fullmatch(_PARTITION_DIRECTORY, (resolved := directory.resolve()).name):
        _reject_versioned_directory(resolved.parent)


def reject_versioned_table(directory: Path, contains_glob: Callable[[str], bool]) -> None:
    """Raise BadFile if `directory` is a Delta, Iceberg or similar table."""
    for marker_glob, (format_name, export_command) in _VERSIONED_FORMATS.items():
        if contains_glob(marker_glob):
            raise BadFile(
                f"{directory}: {format_name} tables are not supported, since their files include "
                f"deleted rows; export the current version to parquet, as with {export_command}"
            )


def _read_head(path: Path, size: int) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(size)


def is_hidden(name: str) -> bool:
    """Return True for .DS_Store, _SUCCESS or an Excel lock file, but not for partition _day=1."""
    return name.startswith(_HIDDEN_PREFIXES) and not re.fullmatch(r"\.\.|_.*=.*", name)


def is_table(path: Path, read_head: Callable[[int], bytes]) -> bool:
    """Return whether to read a file that was found in a directory or zip archive.

    A file that holds no data, such as a README, gives False. Data in an unsupported format
    raises BadFile, so that no rows are skipped silently.
    """
    suffix = path.suffix.lower()
    if suffix in _TABLE_SUFFIXES:
        return True
    head = read_head(_HEAD_BYTES)
    is_suffix_ambiguous = re.fullmatch(_AMBIGUOUS_SUFFIX, suffix)
    if is_suffix_ambiguous:
        unsupported_format = detect_unsupported_format(head)
    else:
        matches = (entry for entry in _UNSUPPORTED_FORMATS if suffix in entry.suffixes.split())
        unsupported_format = next(matches, None)
    if unsupported_format:
        raise BadFile(f"{path}: {unsupported_format.make_error()}, or {_SKIP_HINT}")
    if is_suffix_ambiguous:
        is_container = bool(re.match(_CONTAINER_MAGIC, head))
        return is_container or _has_table_header(head) or _has_timestamped_rows(head)
    if _has_table_header(head):  # it may be a backup, whose rows would be read twice
        raise BadFile(
            f"{path}: looks like data, but {suffix} files are not read; "
            f"rename it to .csv or .parquet, or {_SKIP_HINT}"
        )
    return False


def _has_table_header(head: bytes) -> bool:
    """Return whether `head` has a binary table's magic, or a first line that names two fields."""
    first_line = re.split(rb"[\r\n]", head, maxsplit=1)[0].decode(errors="replace")
    fields = {find_field(name) for name in re.split(r"[,;\t|]", first_line)} - {None}
    return bool(re.match(_BINARY_TABLE_MAGIC, head)) or len(fields) > 1


def count_known_columns(names: Sequence[str], expected_names: Sequence[str]) -> int:
    """Return how many of `names` are fields or in `expected_names`, to rank header candidates."""
    return len({*filter(find_field, names), *find_matching_columns(names, expected_names)})


def _has_timestamped_rows(head: bytes) -> bool:
    lines = [line for line in head.splitlines() if line.strip()]
    timestamped_count = sum(bool(re.match(_TIMESTAMPED_ROW, line)) for line in lines)
    return len(lines) > 1 and 2 * timestamped_count >= len(lines)


def get_natural_sort_key(path: PurePath) -> list[tuple[list[int | str], str]]:
    """Return a key that compares digits as numbers, so that part-2 sorts before part-10."""

    def split_numbers(name: str) -> list[int | str]:
        tokens = re.split(r"(\d+)", name)
        return [int(token) if index % 2 else token for index, token in enumerate(tokens)]

    return [(split_numbers(name), name) for name in path.parts]


def parse_partitions(path: Path) -> dict[str, str | None]:
    """Return column -> value for the Hive partition directories of `path`, such as fleet=green."""
    directory_names = (name.partition("=") for name in path.absolute().parent.parts)
    return {
        unquote(column): None if value == _NULL_PARTITION else unquote(value)
        for column, equals_sign, value in directory_names
        if column and equals_sign
    }


def get_display_name(path: Path) -> str:
    return "standard input" if path == STANDARD_STREAM else str(path)
