"""Per-row validation results, and their summary over all the files of one run."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from taxi_eta.io.fields import Column
from taxi_eta.io.request import is_missing
from taxi_eta.io.sources import get_display_name
from taxi_eta.io.times import DateOrderInference

_NULL_TEXTS = ("", "None", "nan", "NaN", "NaT")
_MAX_EXAMPLES = 5
_MAX_VALUE_LENGTH = 40  # characters of a value in a message


class FieldCheck(NamedTuple):
    """The result of validating one field in every row of a batch."""

    name: str
    problem: str  # completes "NAME is ..." for a value that is present but invalid
    columns: Sequence[Column]  # the field's unparsed values
    failed: np.ndarray  # a mask of shape [row]
    details: np.ndarray | None = None  # per row, a message that replaces the value and `problem`

    def format_values(self, rows: np.ndarray) -> list[str]:
        """Return the unparsed values at the indices `rows`, with "" for a missing value."""
        parts = zip(*(_format_column(column, rows) for column in self.columns), strict=True)
        return [" ".join(value for value in values if value not in _NULL_TEXTS) for values in parts]


def describe_errors(checks: Sequence[FieldCheck]) -> pl.Series:
    """Return the column `error`: why each row is invalid, or null for a valid row."""
    errors: list[str | None] = [None] * len(checks[0].failed)
    for check in checks:
        rows = np.flatnonzero(check.failed)
        for row, value in zip(rows.tolist(), check.format_values(rows), strict=True):
            message = _describe_failure(check, row, value)
            errors[row] = f"{errors[row]}; {message}" if errors[row] else message
    return pl.Series("error", errors, pl.String)


class BadRows:
    """Counts the invalid rows by cause, and keeps the first few as examples."""

    def __init__(self) -> None:
        self.count = 0  # invalid rows
        self.total_row_count = 0  # all rows
        self.date_order = DateOrderInference()  # pooled over the files read so far
        self._counts_by_cause: Counter[str] = Counter()
        self._examples: list[str] = []

    def would_add_example(self, checks: Sequence[FieldCheck]) -> bool:
        return len(self._examples) < _MAX_EXAMPLES and any(check.failed.any() for check in checks)

    def add_batch(self, path: Path, first_row: int, checks: Sequence[FieldCheck]) -> np.ndarray:
        """Count a batch that starts at index `first_row` of `path`; return its valid-row mask."""
        is_invalid = np.logical_or.reduce([check.failed for check in checks])
        invalid_rows = np.flatnonzero(is_invalid)
        self.total_row_count += len(is_invalid)
        self.count += len(invalid_rows)
        for check in checks if len(invalid_rows) else ():
            values = check.format_values(np.flatnonzero(check.failed))
            missing_count = values.count("")
            self._counts_by_cause[f"{check.name} is missing"] += missing_count
            self._counts_by_cause[f"{check.name} is {check.problem}"] += len(values) - missing_count
        for row in invalid_rows[: _MAX_EXAMPLES - len(self._examples)].tolist():
            location = f"{get_display_name(path)}, row {first_row + row + 1}"
            self._examples.append(f"{location}: {_format_example(checks, row)}")
        return ~is_invalid

    def format_summary(self, action_text: str) -> str:
        """Return several lines. `action_text` completes "N of M rows are bad and ..."."""
        headline = f"{self.count:,} of {self.total_row_count:,} rows are bad and {action_text}:"
        causes = [f"{n:,} where {cause}" for cause, n in self._counts_by_cause.items() if n]
        return "\n  ".join([headline, *causes, *self._examples])


def _describe_failure(check: FieldCheck, row: int, value: str) -> str:
    if is_missing(value):
        return f"{check.name} is missing"
    if check.details is not None and check.details[row]:
        return f"{check.name} {check.details[row]}"
    return f"{check.name} {value[:_MAX_VALUE_LENGTH]!r} is {check.problem}"


def _format_example(checks: Sequence[FieldCheck], row: int) -> str:
    """Return the row's errors if the batch has detailed ones, and otherwise all its values."""
    values = [(check, check.format_values(np.array([row]))[0]) for check in checks]
    if any(check.details is not None for check in checks):
        return "; ".join(
            _describe_failure(check, row, value) for check, value in values if check.failed[row]
        )
    assignments = {check.name: value[:_MAX_VALUE_LENGTH] for check, value in values}
    return ", ".join(f"{name}={value!r}" for name, value in assignments.items())


def _format_column(column: Column, rows: np.ndarray) -> list[str]:
    if isinstance(column, list):
        return [str(column[row]).strip() for row in rows.tolist()]
    values = column.gather(rows)
    if isinstance(values.dtype, pl.BaseExtension):
        values = values.ext.storage()
    if values.dtype == pl.Datetime:  # NumPy can format any year, and Polars cannot
        return np.datetime_as_string(values.to_numpy(), "s").tolist()
    if values.dtype == pl.Binary or values.dtype.is_nested():
        return list(map(str, values.to_list()))
    if values.dtype == pl.Duration:
        values = values.to_physical()
    return values.cast(pl.String, strict=False).str.strip_chars().fill_null("").to_list()
