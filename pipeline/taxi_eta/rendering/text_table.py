"""Markdown tables, aligned so that they are also readable in a terminal."""

import math
from collections.abc import Iterable, Sequence


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return the table, with the first column left-aligned and the others right-aligned."""
    cells = [list(header), *([format_cell(value) for value in row] for row in rows)]
    label_width, *widths = (max(3, *map(len, column)) for column in zip(*cells, strict=True))
    cells.insert(1, ["-" * label_width, *("-" * (width - 1) + ":" for width in widths)])
    return "\n".join(
        "| " + " | ".join([label.ljust(label_width), *map(str.rjust, values, widths)]) + " |"
        for label, *values in cells
    )


def format_cell(value: object) -> str:
    """Return a number with thousands separators, a float with one decimal, and None as empty."""
    if isinstance(value, int | float):
        return f"{value:,.1f}" if isinstance(value, float) else f"{value:,}"
    return "" if value is None else str(value)


def format_percent_change(log_ratio: float) -> str:
    """Return the logarithm of a ratio as a signed percentage, such as +4.2%."""
    return f"{math.expm1(log_ratio):+z.1%}"
