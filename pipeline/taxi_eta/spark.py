"""Scoring on Apache Spark. The driver and every executor need the `spark` extra."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Unpack

import polars as pl
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.types import (
    DataType,
    DoubleType,
    LongType,
    StringType,
    StructField,
    StructType,
    TimestampNTZType,
    TimestampType,
)

from taxi_eta.bundle.format import Bundle
from taxi_eta.io.columns import find_matching_columns
from taxi_eta.scoring.options import FrameKeywords
from taxi_eta.scoring.scorer import Scorer
from taxi_eta.system.errors import BadFile

# A result column's Polars type -> its Spark type, and the Arrow type that Spark expects for that.
_RESULT_TYPES: dict[type, tuple[DataType, pa.DataType]] = {
    pl.Float64: (DoubleType(), pa.float64()),
    pl.Int64: (LongType(), pa.int64()),
    pl.String: (StringType(), pa.string()),
    pl.Datetime: (TimestampNTZType(), pa.timestamp("us")),
}

_worker_scorers: dict[str, Scorer] = {}  # by bundle checksum, for the life of a worker process


def with_predictions(
    trips: DataFrame, artifacts: str | Path | None = None, **options: Unpack[FrameKeywords]
) -> DataFrame:
    """Return `trips` with the columns of `Scorer.predict_frame` appended.

    The driver loads the bundle from `artifacts`, and sends it to the executors with the job.
    """
    driver_scorer = Scorer(artifacts, threads=1)
    # The closure carries the bundle, since Spark Connect has no context to broadcast from.
    bundle, names = driver_scorer.bundle, trips.columns
    # A bad option, a missing column or an ambiguous TIMESTAMP fails here, not in every task.
    empty_results = driver_scorer.predict_frame(_make_empty_table(trips.schema), **options)
    if existing := find_matching_columns(names, empty_results.columns):
        raise BadFile(f"the frame already has a column named {existing[0]}; rename or drop it")
    result_types = {c.name: _RESULT_TYPES[type(c.dtype)] for c in empty_results}

    def score_partition(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        scorer = _get_worker_scorer(bundle)
        for batch in batches:
            requests = pa.record_batch(list(map(_label_as_utc, batch.columns)), names=names)
            for column in scorer.predict_frame(requests, **options):
                _, arrow_type = result_types[column.name]
                batch = batch.append_column(column.name, column.to_arrow().cast(arrow_type))
            yield batch

    # mapInArrow resolves every column by name, which fails for a dot or a duplicate.
    positional = trips.toDF(*(f"_{index}" for index in range(len(names))))
    result_fields = (StructField(name, types[0]) for name, types in result_types.items())
    schema = StructType([*positional.schema.fields, *result_fields])
    return positional.mapInArrow(score_partition, schema).toDF(*names, *result_types)


def _make_empty_table(schema: StructType) -> pa.Table:
    """Return a table with the names in `schema`. Only a TIMESTAMP's type affects validation."""
    instant_type = pa.timestamp("us", "UTC")
    types = (instant_type if isinstance(f.dataType, TimestampType) else pa.string() for f in schema)
    return pa.table([pa.array([], each) for each in types], names=schema.names)


def _label_as_utc(column: pa.Array) -> pa.Array:
    """Replace the session's time zone with UTC, as in files, so that it changes no prediction."""
    if pa.types.is_timestamp(column.type) and column.type.tz:
        return column.view(pa.timestamp(column.type.unit, "UTC"))
    return column


def _get_worker_scorer(bundle: Bundle) -> Scorer:
    checksum = bundle.manifest["checksum"]
    if checksum not in _worker_scorers:
        _worker_scorers[checksum] = Scorer(bundle, threads=1)  # Spark runs one task per core
    return _worker_scorers[checksum]
