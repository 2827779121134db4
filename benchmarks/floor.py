"""The floor: import the two libraries, read, parse the times, write a CSV. No model."""

import os
import sys

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime  # noqa: F401
import polars as pl

hour = pl.col("requested_at").str.to_datetime("%Y-%m-%dT%H:%M:%S").dt.hour()
predictions = pl.read_parquet(sys.argv[1]).select(prediction=hour * 60.0)
predictions.with_row_index("row_idx").write_csv(sys.argv[2])
