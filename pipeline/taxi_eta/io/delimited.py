"""CSV and other delimited text, read in blocks.

A quote is special only around a whole field. Polars treats every quote as special, so the inch
mark in `55" screen` would absorb the rows that follow. Such stray quotes are escaped here.
"""

import copy
import csv
import io
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import IO, NamedTuple, Self

import numpy as np
import polars as pl

from taxi_eta.io.columns import REQUEST_FIELDS
from taxi_eta.io.sources import MAX_HEADER_ROW, TABLE_FORMATS, count_known_columns
from taxi_eta.system.errors import BadFile

MAX_ROW_BYTES = 2**20

_BLOCK_BYTES = 2**22
_SEPARATORS = ",;\t|"
_QUOTE, _NEWLINE = b'"\n'
_NON_BLANK = r"\S"
_ROW_TOO_LONG = (
    f"a row is longer than the limit of {MAX_ROW_BYTES:,} bytes, or a quote is never closed"
)


class _HeaderLine(NamedTuple):
    names: list[str]
    separator: str
    end_offset: int  # of the first byte after the line
    known_count: int  # of the names that are fields or were expected
    has_title: bool


class _CompleteRows(NamedTuple):
    text: bytes  # with stray quotes escaped
    consumed_bytes: int  # of the input


class DelimitedTable:
    """Reads every column as text, so that no type is inferred from the first rows.

    `get_progress` returns the fraction of the input read. `expected_names` and `exact_text` are
    the `names` and `exact_text` of `open_tables`.
    """

    def __init__(
        self,
        file: IO[bytes],
        get_progress: Callable[[], float],
        expected_names: Sequence[str],
        *,
        exact_text: bool,
    ) -> None:
        self._file, self._get_progress, self._exact_text = file, get_progress, exact_text
        self._head = file.read(MAX_ROW_BYTES)
        header_line = _find_header(self._head, expected_names)
        self._separator, self._data_offset = header_line.separator, header_line.end_offset
        preamble = self._head[: self._data_offset]
        self._has_cr_line_endings = preamble.endswith(b"\r")  # as Excel for Mac wrote them
        self.header, self.has_title = header_line.names, header_line.has_title
        self.separator: str | None = self._separator
        self.int96_columns: set[str] = set()
        self.layout: object = preamble
        self.content: bytes | None = None
        ends_between_rows = self._head.endswith(b"\n") and self._head.count(b'"') % 2 == 0
        if isinstance(file, io.BytesIO) and ends_between_rows:
            self.content = self._head[self._data_offset :]

    def concatenate(self, contents: list[bytes]) -> Self:
        table = copy.copy(self)
        table._head, table._data_offset = b"".join(contents), 0
        table._file = io.BytesIO(table._head)
        return table

    def iter_batches(
        self, columns: Sequence[str], max_rows: int
    ) -> Iterator[tuple[pl.DataFrame, float]]:
        for block in self._iter_blocks():
            parsed, progress = self._parse_block(block), self._get_progress()
            frame = pl.DataFrame(
                {name: parsed.to_series(self.header.index(name)) for name in columns}
            )
            for first_row in range(0, len(frame) or 1, max_rows):
                yield frame.slice(first_row, max_rows), progress

    def _iter_blocks(self) -> Iterator[bytes]:
        """Yield complete rows. Each iterator has its own offset, so several may be open at once."""
        remainder, offset, is_last = self._head[self._data_offset :], len(self._head), False
        while not is_last:
            self._file.seek(offset)
            chunk = self._file.read(_BLOCK_BYTES)
            offset += len(chunk)
            is_last = len(chunk) < _BLOCK_BYTES
            text = remainder + chunk
            if self._has_cr_line_endings:
                text = text.replace(b"\r", b"\n")
            block, consumed_bytes = _extract_complete_rows(
                text, self._separator.encode(), len(self.header), is_last=is_last
            )
            remainder = text[consumed_bytes:]
            if len(remainder) > 2 * MAX_ROW_BYTES:
                raise BadFile(_ROW_TOO_LONG)
            if is_last:
                self._check_last_row(block)
            if block or is_last:
                yield block

    def _check_last_row(self, block: bytes) -> None:
        """Raise BadFile if the last row has no line ending and fewer fields than the header."""
        if len(block) - block.rfind(b"\n") > MAX_ROW_BYTES:
            raise BadFile(_ROW_TOO_LONG)
        if not block.endswith(b"\n"):
            last_row = re.sub(rb'"[^"]*"', b"x", block).rpartition(b"\n")[2]
            field_count = last_row.count(self._separator.encode()) + 1
            if last_row.strip() and field_count < len(self.header):
                raise BadFile("the file is truncated: it ends in the middle of a row")

    def _parse_block(self, block: bytes) -> pl.DataFrame:
        """Return the non-blank rows, with columns named by their index."""
        # An absent field costs memory too, whereas a well-formed row has a byte for each field.
        if block.count(b"\n") * len(self.header) > 2 * _BLOCK_BYTES + len(block):
            raise BadFile("most rows have far fewer fields than the header")
        if self._exact_text:
            _check_utf8(block)
        # One extra column absorbs a trailing separator, and reveals a row with too many fields.
        index_header = self._separator.join(map(str, range(len(self.header) + 1)))
        frame = pl.read_csv(
            f"{index_header}\n".encode() + block,
            separator=self._separator,
            infer_schema=False,
            truncate_ragged_lines=True,
            encoding="utf8-lossy",
        )
        has_long_row = (pl.sum_horizontal(pl.all().str.len_bytes()) > MAX_ROW_BYTES).any()
        if len(block) > MAX_ROW_BYTES and frame.select(has_long_row).item():
            raise BadFile(_ROW_TOO_LONG)
        extra_fields = frame.to_series(-1).drop_nulls()
        if len(extra_fields):
            extra_fields = extra_fields.filter(extra_fields.str.contains(_NON_BLANK))
        if len(extra_fields):
            raise BadFile(f"a row has more fields than the header, at {extra_fields[0][:40]!r}")
        first_column = frame.to_series(0)
        if first_column.has_nulls() or not first_column.str.contains(_NON_BLANK).all():
            return frame.filter(pl.any_horizontal(pl.all().str.contains(_NON_BLANK)))
        return frame


def _check_utf8(block: bytes) -> None:
    try:
        block.decode()
    except UnicodeDecodeError as error:
        context = block[max(error.start - 20, 0) : error.end].decode(errors="replace")
        raise BadFile(
            f"the text at {context!r} is not UTF-8; save the file as CSV UTF-8 or as .xlsx"
        ) from error


def _find_header(head: bytes, expected_names: Sequence[str]) -> _HeaderLine:
    """Return the line of `head`, and the separator, that give the most known column names."""
    if b"\0" in head:
        raise BadFile(f"not a table: expected {TABLE_FORMATS}, but found other binary data")
    candidates: list[_HeaderLine] = []
    for line in islice(re.finditer(rb"[^\r\n]*+(?:\r\n?|\n|\Z)", head), MAX_HEADER_ROW):
        if line.end() >= MAX_ROW_BYTES:  # the line may continue beyond `head`
            if not candidates:
                raise BadFile(_ROW_TOO_LONG)
            break
        text = line[0].decode("utf-8-sig", errors="replace")
        has_title = bool(candidates)
        for separator in _SEPARATORS if text.strip() else "":
            names = [name.strip() for name in _split_line(text, separator)]
            known_count = count_known_columns(names, expected_names)
            candidates.append(_HeaderLine(names, separator, line.end(), known_count, has_title))
        if any(candidate.known_count >= len(REQUEST_FIELDS) for candidate in candidates):
            break
    if not candidates:
        raise BadFile("not a table: the file is empty")
    return max(candidates, key=lambda candidate: (candidate.known_count, len(candidate.names) > 1))


def _split_line(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([re.sub(r"[\r\n]", "", line)], delimiter=separator))
    except csv.Error as error:
        raise BadFile(f"not a table: {error}") from error


def _extract_complete_rows(
    text: bytes, separator: bytes, field_count: int, *, is_last: bool
) -> _CompleteRows:
    """Return the complete rows at the start of `text`. `is_last` means that the file ends there."""
    lines = text if is_last else text[: text.rfind(b"\n") + 1]
    if b'"' not in lines or _has_simple_quoting(lines, separator):
        return _CompleteRows(lines, len(lines))
    return _escape_stray_quotes(lines, separator, field_count, is_last=is_last)


def _has_simple_quoting(lines: bytes, separator: bytes) -> bool:
    """Return whether every pair of quotes encloses a whole field that has no line break."""
    text = np.frombuffer(b"\n" + lines + b"\n", np.uint8)
    quote_offsets = np.flatnonzero(text == _QUOTE)
    is_boundary = np.zeros(256, bool)  # indexed by byte value
    is_boundary[list(b'"\r\n' + separator)] = True
    before_opening_quotes = text[quote_offsets[0::2] - 1]
    after_closing_quotes = text[quote_offsets[1::2] + 1]
    quote_counts_at_newlines = quote_offsets.searchsorted(np.flatnonzero(text == _NEWLINE))
    return bool(
        is_boundary[before_opening_quotes].all()
        and is_boundary[after_closing_quotes].all()
        and not (quote_counts_at_newlines % 2).any()
    )


def _escape_stray_quotes(
    lines: bytes, separator: bytes, field_count: int, *, is_last: bool
) -> _CompleteRows:
    """Return `lines` with each field that has a stray quote enclosed in quotes and escaped."""
    boundary = re.escape(separator) + rb"\r\n"
    quoted_text = rb'(?:[^"]++|"")*+'
    at_field_start = rb"(?<![^%b])" % boundary
    quoted_field = rb' *+(?P<quoted>"%b") *+(?![^%b])' % (quoted_text, boundary)
    unclosed_lookahead = rb'(?=(?P<unclosed>"%b\Z)?)' % quoted_text
    stray_quote_field = rb'[^%b"]*+"[^%b]*+' % (boundary, boundary)
    field_with_quote = re.compile(
        rb"%b(?:%b|%b%b)" % (at_field_start, quoted_field, unclosed_lookahead, stray_quote_field)
    )
    chunks: list[bytes] = []
    copied_offset = row_offset = complete_chunk_count = 0
    for field in field_with_quote.finditer(lines):
        if line_offset := lines.rfind(b"\n", copied_offset, field.start()) + 1:
            chunks.append(lines[copied_offset:line_offset])
            copied_offset = row_offset = line_offset
            complete_chunk_count = len(chunks)
        if unclosed := field["unclosed"]:
            if not is_last and len(unclosed) < MAX_ROW_BYTES:  # it may close in the next block
                return _CompleteRows(b"".join(chunks[:complete_chunk_count]), row_offset)
            if b"\n" not in unclosed:
                raise BadFile("the file is truncated: a quote is never closed")
        if field["quoted"] and b"\n" in field[0]:
            _reject_quoted_rows(lines, row_offset, field, separator, field_count)
        chunks.append(lines[copied_offset : field.start()])
        chunks.append(field["quoted"] or b'"%b"' % field[0].replace(b'"', b'""'))
        copied_offset = field.end()
    return _CompleteRows(b"".join([*chunks, lines[copied_offset:]]), len(lines))


def _reject_quoted_rows(
    lines: bytes, row_offset: int, field: re.Match[bytes], separator: bytes, field_count: int
) -> None:
    """Raise BadFile if a multi-line `field` looks like whole rows between two stray quotes."""
    row_end = lines.find(b"\n", field.end()) + 1 or len(lines)
    spanned_lines = [line for line in lines[row_offset:row_end].splitlines() if line.strip()]
    if all(
        line.count(separator) >= field_count - 1 and re.search(rb"\d:\d\d", line)
        for line in spanned_lines
    ):
        raise BadFile(
            f"the quote at {field[0][:40].decode(errors='replace')!r} spans what look like "
            f"{len(spanned_lines)} rows; remove the quote, or the line breaks inside it"
        )
