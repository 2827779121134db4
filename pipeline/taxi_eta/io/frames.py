"""Parsing of Polars, Arrow and pandas frames, and of Arrow streams."""

from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl

from taxi_eta.domain.requests import ParsedBatch
from taxi_eta.domain.zones import Zones
from taxi_eta.io.columns import Header
from taxi_eta.io.fields import Column
from taxi_eta.io.options import ReadOptions
from taxi_eta.io.rows import ParsedRows, RowParser
from taxi_eta.system.cpu import is_polars_fork_unsafe


def parse_frame(frame: Any, zones: Zones, options: ReadOptions | None = None) -> ParsedRows:
    """Return all the rows of `frame` as one batch. Only the columns of a request are converted."""
    options = options or ReadOptions()
    frame = _scan_if_stream(frame)
    if is_lazy := isinstance(frame, pl.LazyFrame):
        labels = frame.collect_schema().names()
    else:
        labels = list(frame.column_names if hasattr(frame, "column_names") else frame.columns)
    header = Header([str(label) for label in labels], options.columns)
    fields = header.resolve_trip_fields()
    indices = {name: header.names.index(name) for names in fields.values() for name in names}
    if is_lazy:
        frame = frame.select(pl.nth(list(indices.values()))).collect()
    columns = {name: convert_column(frame[labels[i]], name) for name, i in indices.items()}
    return RowParser(header, fields, zones, options).parse_batch(columns)


def parse_frame_requests(
    frame: Any, zones: Zones, options: ReadOptions | None = None
) -> ParsedBatch:
    """Return only the requests from `parse_frame`."""
    return parse_frame(frame, zones, options).requests


def convert_column(values: Any, name: str) -> Column:
    """Return a frame's column as a series if Polars can convert it, and otherwise as a list."""
    if not is_polars_fork_unsafe():
        # Polars rejects mixed objects, some offsets, and most pandas types if pyarrow is absent.
        with suppress(TypeError, ValueError, ImportError, pl.exceptions.PolarsError):
            dtype = getattr(values, "dtype", "")
            if isinstance(dtype, np.dtype) and dtype.kind in "iuf":
                return pl.Series(name, values.to_numpy(), nan_to_null=True)  # faster than Arrow
            if str(dtype).lower() != "object":
                return values if isinstance(values, pl.Series) else pl.Series(name, values)
            # Type inference would read a naive time as UTC if another time had a zone.
            if set(map(type, objects := values.to_list())) <= {str, type(None)}:
                return pl.Series(name, objects, pl.String)
    return values.to_pylist() if hasattr(values, "to_pylist") else values.to_list()


def _scan_if_stream(frame: Any) -> Any:
    """Return an in-memory frame unchanged, and any stream as a LazyFrame."""
    frame_type = type(frame)
    is_pandas_or_arrow = hasattr(frame_type, "iloc") or hasattr(frame_type, "num_rows")
    if isinstance(frame, pl.DataFrame) or is_pandas_or_arrow:
        return frame
    if is_polars_fork_unsafe():
        raise TypeError(
            f"a forked worker cannot read a {frame_type.__name__}; pass an in-memory frame"
        )
    if hasattr(frame, "to_arrow_reader") and not hasattr(frame, "__arrow_c_stream__"):
        frame = frame.to_arrow_reader()  # a DuckDB connection, after `execute`
    if isinstance(frame, pl.LazyFrame):
        return frame
    if not hasattr(frame, "__arrow_c_stream__"):
        raise TypeError(f"a {frame_type.__name__} is not a Polars, pandas or Arrow frame or stream")
    return pl.scan_arrow_c_stream(frame)
