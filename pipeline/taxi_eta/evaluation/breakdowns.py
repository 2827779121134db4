"""The per-model and per-segment tables of `grade --json`. Errors are in seconds."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from taxi_eta.domain.zones import N_ZONES, Zones
from taxi_eta.evaluation.accumulators import (
    DENSITY_BIN_COUNT,
    DURATION_BINS,
    ErrorAccumulator,
    assign_bins,
)
from taxi_eta.scoring.scorer import Scorer

JsonRows = list[dict[str, Any]]

_WORST_ROUTE_COUNT = 10
# A JSON key -> its value, from a segment's sums.
_SEGMENT_METRICS = {
    "trips": pl.col("trips"),
    "mean_duration": pl.col("duration") / pl.col("trips"),
    "mae": pl.col("absolute_error") / pl.col("trips"),
    "bias": pl.col("error") / pl.col("trips"),
    "coverage": pl.col("covered") / pl.col("trips"),
}
# A label -> the bin's upper bound, in training trips on the pair.
_FREQUENCY_BINS = {
    "unseen": 0,
    "1-10": 10,
    "11-100": 100,
    "101-1k": 1e3,
    "1k-10k": 1e4,
    "more": np.inf,
}


def summarize_models(errors: ErrorAccumulator) -> JsonRows:
    """Return each model's MAE and mean error, with standard errors for independent trips."""
    count = errors.trip_count

    def compute_standard_error(value_sum: float, square_sum: float) -> float | None:
        if count < 2:
            return None
        return math.sqrt(max(square_sum - value_sum**2 / count, 0) / (count - 1) / count)

    square_sums = errors.error_product_sums.diagonal()
    return [
        {
            "name": name,
            "mae": float(absolute_sum / count),
            "mae_standard_error": compute_standard_error(absolute_sum, square_sum),
            "bias": float(signed_sum / count),
            "bias_standard_error": compute_standard_error(signed_sum, square_sum),
        }
        for name, absolute_sum, signed_sum, square_sum in zip(
            errors.models, errors.absolute_error_sums, errors.error_sums, square_sums, strict=True
        )
    ]


def compute_error_correlations(
    errors: ErrorAccumulator, members: list[str]
) -> dict[str, dict[str, float | None]]:
    """Return the Pearson correlation of the errors of each two `members`; None if undefined."""
    mean_products = np.outer(errors.error_sums, errors.error_sums) / errors.trip_count
    scatter_matrix = errors.error_product_sums - mean_products

    def compute_correlation(first: str, second: str) -> float | None:
        row, column = errors.models.index(first), errors.models.index(second)
        variance_product = scatter_matrix[row, row] * scatter_matrix[column, column]
        if variance_product <= 0:
            return None
        return float(scatter_matrix[row, column] / math.sqrt(variance_product))

    return {
        first: {second: compute_correlation(first, second) for second in members}
        for first in members
    }


def summarize_segments(errors: ErrorAccumulator, scorer: Scorer) -> dict[str, list]:
    """Return the graded model's errors by each kind of segment, under their JSON keys."""
    key = pl.col("key")
    pairs = errors.sums_by["pair"].to_frame()
    pairs = pairs.with_columns(pickup_zone=key // N_ZONES + 1, dropoff_zone=key % N_ZONES + 1)
    training_trips = scorer.pairs["trips"][1:, 1:].flat[pairs["key"].to_numpy()]
    by_frequency = _aggregate_segments(pairs, pl.lit(assign_bins(training_trips, _FREQUENCY_BINS)))
    by_duration = _aggregate_segments(errors.sums_by["duration"].to_frame(), key)
    date = key.cast(pl.Date).cast(pl.String)
    return {
        "by_pair_frequency": _label_bins(by_frequency, _FREQUENCY_BINS),
        "by_trip_minutes": _label_bins(by_duration, DURATION_BINS),
        "by_hour": _aggregate_segments(errors.sums_by["hour"].to_frame(), key),
        "by_day": _aggregate_segments(errors.sums_by["day"].to_frame(), date),
        "by_pickup_zone": _aggregate_segments(pairs, pl.col("pickup_zone")),
        "worst_routes": _find_worst_routes(pairs, scorer.zones),
        "predicted_against_actual": [
            (*divmod(cell, DENSITY_BIN_COUNT), trip_count)
            for trip_count, cell in errors.sums_by["density"].to_frame().rows()
        ],
    }


def _aggregate_segments(sums: pl.DataFrame, segment: pl.Expr) -> JsonRows:
    segment_sums = sums.group_by(segment=segment).agg(pl.col(pl.Int64, pl.Float64).sum())
    return segment_sums.select("segment", **_SEGMENT_METRICS).sort("segment").to_dicts()


def _label_bins(rows: JsonRows, bins: Mapping[str, float]) -> JsonRows:
    labels = list(bins)
    return [row | {"segment": labels[row["segment"]]} for row in rows]


def _find_worst_routes(pairs: pl.DataFrame, zones: Zones) -> JsonRows:
    """Rank the zone pairs by excess error: trips x (the pair's MAE - the overall MAE)."""
    absolute_error, trip_count = pl.col("absolute_error"), pl.col("trips")
    overall_mae = absolute_error.sum() / trip_count.sum()
    routes = pairs.select(
        "pickup_zone",
        "dropoff_zone",
        **_SEGMENT_METRICS,
        total_error=absolute_error,
        share_of_error=absolute_error / absolute_error.sum().clip(1),
        excess_error=absolute_error - trip_count * overall_mae,
    )
    routes = routes.sort("excess_error", "pickup_zone", "dropoff_zone", descending=True)
    rows = routes.head(_WORST_ROUTE_COUNT).to_dicts()
    for row in rows:
        row["segment"] = " to ".join(map(zones.get_name, (row["pickup_zone"], row["dropoff_zone"])))
    return rows
