"""Grades a bundle on files of finished trips, and builds the document of `grade --json`."""

import datetime as dt
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from taxi_eta.bundle.lineage import (
    FIRST_DEV_DAY,
    LAST_DEV_DAY,
    describe_untrained_dates,
    get_trained_date_ranges,
)
from taxi_eta.domain.fleets import FLEETS
from taxi_eta.domain.requests import RequestBatch
from taxi_eta.evaluation import breakdowns
from taxi_eta.evaluation.accumulators import (
    BUNDLE_MODEL,
    OTHER_BUNDLE_MODEL,
    SERVED_MODEL,
    ErrorAccumulator,
)
from taxi_eta.evaluation.comparison import compare_other_bundle, compare_served, find_failed_days
from taxi_eta.evaluation.drift import decide_verdict, detect_invalid_durations
from taxi_eta.io.bad_rows import BadRows
from taxi_eta.io.options import ReadOptions
from taxi_eta.model.predictor import INTERVAL_COLUMNS
from taxi_eta.scoring.batch import prefetch_results
from taxi_eta.scoring.outcomes import get_file_names, read_finished_trips, to_parsed_batch
from taxi_eta.scoring.scorer import Scorer
from taxi_eta.updating.sampling import TripSample
from taxi_eta.updating.validation import validate_update

# The JSON document. Its keys are a public format, so they are literals and never field names.
Metrics = dict[str, Any]

_CHALLENGE_LATENCY_LIMIT_MS = 200
_TIMED_REQUEST_COUNT = 500


class _ScoredBatch(NamedTuple):
    trips: pl.DataFrame
    requests: RequestBatch
    predictions: dict[str, np.ndarray]  # seconds, by model
    scoring_seconds: float  # of the graded bundle alone


class _ScoringRun(NamedTuple):
    errors: ErrorAccumulator
    sample: TripSample
    last_batch: pl.DataFrame
    scoring_seconds: float
    is_all_yellow: bool


def grade_files(
    scorer: Scorer,
    files: Sequence[Path],
    other_scorer: Scorer | None = None,
    reading: ReadOptions | None = None,
    served_column: str | None = None,
    update_command: str = "taxi-eta update",
) -> tuple[Metrics, BadRows]:
    """Return the metrics of `scorer` on the finished trips in `files`, and the rows not graded.

    Args:
        other_scorer: A bundle to compare with.
        served_column: A column of logged predictions in seconds, to grade instead of the bundle's.
        update_command: The command line that the verdict suggests if traffic has drifted.
    """
    bad_rows, file_errors = BadRows(), list[str]()
    extra_columns = [served_column] if served_column else []
    batches = read_finished_trips(
        files, scorer.zones, reading, bad_rows, extra_columns, file_errors
    )
    members = list(scorer.predictor.members) if scorer.predictor.members_are_independent else []
    run = _score_batches(batches, scorer, members, other_scorer, served_column)
    errors, manifest = run.errors, scorer.bundle.manifest
    latency_ms = _measure_latency(scorer, run.last_batch)

    days = errors.sums_by["day"].to_frame().with_columns(pl.col("key").cast(pl.Date))
    dates: list[dt.date] = days["key"].to_list()
    is_dev = run.is_all_yellow and dates[0] >= FIRST_DEV_DAY and dates[-1] <= LAST_DEV_DAY
    if is_dev:
        latency_ms["limit"] = _CHALLENGE_LATENCY_LIMIT_MS
    date_warning = describe_untrained_dates(manifest, dates)
    validation = validate_update(scorer, run.sample)
    data_error = (
        validation.data_error
        or detect_invalid_durations(scorer, run.sample, bool(date_warning))
        or next(iter(file_errors), "")
    )
    verdict = decide_verdict(errors, validation, data_error, update_command)

    metrics: Metrics = {
        "bundle_id": scorer.bundle.id,
        "verdict": verdict.to_json(),
        "files": get_file_names(files),
        "served_column": served_column,
        "trips": errors.trip_count,
        "first_day": str(dates[0]),
        "last_day": str(dates[-1]),
        "unknown_dates": date_warning,
        **_count_in_sample_trips(days, scorer),
        "coverage": days["covered"].sum() / errors.trip_count,
        "interval_width": errors.interval_width_sum / errors.trip_count,
        "left_out": bad_rows.total_row_count - bad_rows.count - errors.trip_count,
        "recipe": manifest["recipe"]["name"],
        "training": manifest["training"],
        "updates": manifest.get("updates", []),
        "models": breakdowns.summarize_models(errors),
        "error_correlation": breakdowns.compute_error_correlations(errors, members),
        **breakdowns.summarize_segments(errors, scorer),
        "learning_curves": manifest["validation"]["curves"],
        "curves_are_of_teachers": bool(manifest["recipe"].get("student")),  # as in `info`
        "is_challenge_data": is_dev,
        "latency_ms": latency_ms,
        "batch_seconds": run.scoring_seconds,
        "bundle_megabytes": scorer.bundle.megabytes,
        "calls_for_action": verdict.status in ("drifted", "faulty"),
    }
    if served_column:
        failed_days = find_failed_days(errors)
        served = compare_served(errors, failed_days)
        metrics["served"] = served.to_json() | {
            "failed_days": [day.to_json() for day in failed_days]
        }
        metrics["calls_for_action"] |= served.is_clearly_worse
    if other_scorer:
        against = compare_other_bundle(errors)
        metrics["against"] = {
            "bundle_id": other_scorer.bundle.id,
            **against.to_json(),
            **_count_in_sample_trips(days, other_scorer),
        }
        metrics["calls_for_action"] |= against.is_clearly_worse
    return metrics, bad_rows


def _score_batches(
    batches: Iterable[pl.DataFrame],
    scorer: Scorer,
    members: list[str],
    other_scorer: Scorer | None,
    served_column: str | None,
) -> _ScoringRun:
    """Score on a worker thread, while this one reads and aggregates. `batches` is not empty."""
    models, references = [BUNDLE_MODEL, *members, "pair median", "city median"], []
    if served_column:
        models.insert(0, SERVED_MODEL)
        references.append(BUNDLE_MODEL)
    if other_scorer:
        references.append(OTHER_BUNDLE_MODEL)
    errors, sample = ErrorAccumulator(models, references, scorer.predictor.traffic), TripSample()
    scoring_seconds, is_all_yellow = 0.0, True
    with ThreadPoolExecutor(1) as worker:
        jobs = (
            worker.submit(_score_batch, trips, scorer, members, other_scorer) for trips in batches
        )
        for batch in prefetch_results(jobs):
            if served_column:
                batch.predictions[SERVED_MODEL] = batch.trips[served_column].to_numpy()
            actual = batch.trips["duration_seconds"].to_numpy().astype(float)
            errors.add(batch.requests, actual, batch.predictions)
            sample.add(batch.trips)
            scoring_seconds += batch.scoring_seconds
            is_all_yellow &= bool((batch.trips["fleet"] == FLEETS.index("yellow")).all())
    return _ScoringRun(errors, sample, batch.trips, scoring_seconds, is_all_yellow)


def _score_batch(
    trips: pl.DataFrame, scorer: Scorer, members: list[str], other_scorer: Scorer | None
) -> _ScoredBatch:
    rows = to_parsed_batch(trips)
    start_time = time.perf_counter()
    outputs = scorer.score_rows(rows, ["prediction", *INTERVAL_COLUMNS, *members])
    scoring_seconds = time.perf_counter() - start_time
    predictions = {column.name: column.to_numpy() for column in outputs}
    predictions[BUNDLE_MODEL] = predictions.pop("prediction")
    predictions["pair median"] = scorer.pairs["median"][rows.pickup_zone, rows.dropoff_zone]
    predictions["city median"] = scorer.pairs["median"][0, 0]
    if other_scorer:
        other_outputs = other_scorer.score_rows(rows, ["prediction"])
        predictions[OTHER_BUNDLE_MODEL] = other_outputs["prediction"].to_numpy()
    return _ScoredBatch(trips, rows.to_requests(), predictions, scoring_seconds)


def _count_in_sample_trips(days: pl.DataFrame, scorer: Scorer) -> Metrics:
    """Count the graded trips inside each date range that the bundle was trained or updated on."""
    overlaps: list[Metrics] = []
    for kind, first_day, last_day in get_trained_date_ranges(scorer.bundle.manifest):
        trip_count = days.filter(pl.col("key").is_between(first_day, last_day))["trips"].sum()
        if trip_count:
            dates = {"first_day": str(first_day), "last_day": str(last_day)}
            overlaps.append({"kind": kind, **dates, "trips": trip_count})
    training_count = sum(overlap["trips"] for overlap in overlaps if overlap["kind"] == "training")
    return {"inside_training_window": training_count, "overlaps": overlaps}


def _measure_latency(scorer: Scorer, trips: pl.DataFrame) -> dict[str, float]:
    """Return milliseconds per single request, with the time as text, as the challenge calls it."""
    requests = trips.sample(_TIMED_REQUEST_COUNT, with_replacement=True, seed=0).select(
        "pickup_zone", "dropoff_zone", pl.col("requested_at").dt.to_string("%Y-%m-%dT%H:%M:%S")
    )
    latencies_ms = []
    for request in requests.to_dicts():
        start_time = time.perf_counter()
        scorer.predict(request)
        latencies_ms.append(1000 * (time.perf_counter() - start_time))
    median, p99, slowest = np.percentile(latencies_ms, [50, 99, 100]).tolist()
    return {"median": median, "p99": p99, "slowest": slowest}
