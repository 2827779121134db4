"""Scoring of files, one batch at a time: read, validate, predict, write."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import polars as pl

from taxi_eta.bundle.lineage import get_date_warnings
from taxi_eta.domain.fleets import FLEETS
from taxi_eta.domain.requests import ParsedBatch
from taxi_eta.domain.times import LATEST_YEAR
from taxi_eta.io.bad_rows import BadRows
from taxi_eta.io.batches import Batch, read_requests
from taxi_eta.io.columns import find_matching_columns
from taxi_eta.io.options import ReadOptions
from taxi_eta.io.output_checks import PREDICTION_COLUMNS, check_excel_row_limit, check_table_output
from taxi_eta.io.sources import get_display_name, list_files
from taxi_eta.io.tables import annotate_file_errors
from taxi_eta.io.writers import BUNDLE_KEY, write_frames
from taxi_eta.model.curve_cache import CurveCache
from taxi_eta.scoring.options import ERROR, RESULT_COLUMNS, ScoreOptions
from taxi_eta.scoring.scorer import Scorer
from taxi_eta.system.errors import BadFile

_Result = TypeVar("_Result")

_MS_PER_DAY = 86_400_000


class _ScoredBatch(NamedTuple):
    path: Path
    is_earlier_output: bool  # whether the input is itself an output of `score`
    frame: pl.DataFrame


class RequestedDates:
    """Collects the dates of each fleet's requests, to warn of those outside a bundle's training."""

    def __init__(self) -> None:
        self._is_requested = np.zeros((len(FLEETS), 366 * (LATEST_YEAR - 1969)), bool)

    def add_batch(self, rows: ParsedBatch) -> None:
        days = rows.time.view(np.int64) // _MS_PER_DAY
        self._is_requested[rows.fleet, np.maximum(days, 0)] = True  # NaT maps to day 0

    def get_warnings(self, scorer: Scorer) -> list[str]:
        fleet = self._is_requested.sum(axis=1).argmax()
        days = (np.flatnonzero(self._is_requested[:, 1:].any(axis=0)) + 1).astype("M8[D]")
        return get_date_warnings(scorer.bundle.manifest, days.tolist(), FLEETS[fleet])


def score_files(
    scorer: Scorer,
    sources: Iterable[str | Path],
    output: Path,
    *,
    keep: Sequence[str] = (),
    keep_all: bool = False,
    force: bool = False,
    reading: ReadOptions | None = None,
    on_progress: Callable[[ParsedBatch, float], None] = lambda rows, fraction: None,
    on_result: Callable[[pl.DataFrame], None] = lambda results: None,
    **score_options: Any,
) -> BadRows:
    """Score every row of `sources`, in order, into `output`, and return the invalid rows' summary.

    Args:
        keep: Input columns to copy to the output. `keep_all` copies every one.
        force: Whether to replace an `output` that holds other data.
        reading: The options for reading `sources`.
        on_progress: Called with each batch that has been read, and the fraction of input read.
        on_result: Called with each batch's computed columns.
        score_options: The fields of `ScoreOptions`.
    """
    options = ScoreOptions(**score_options)
    files = list_files(sources)
    check_excel_row_limit(output, files)
    keep = [name for name in dict.fromkeys(keep) if not find_matching_columns([name], ["row_idx"])]
    bad_rows, cache = BadRows(), CurveCache()
    batches = read_requests(
        files, scorer.zones, reading or ReadOptions(), bad_rows, keep, keep_all=keep_all
    )

    def score_batch(batch: Batch, row_idx: pl.Series) -> _ScoredBatch:
        with annotate_file_errors(batch.path):
            results = scorer.score_batch(batch.rows, options, cache)
        on_result(results)
        is_earlier_output = tuple(batch.header[: len(PREDICTION_COLUMNS)]) == PREDICTION_COLUMNS
        kept_columns = batch.kept_columns
        if keep_all:
            kept_columns = _rename_clashes(kept_columns, results.columns, is_earlier_output)
        elif clashes := set(keep) & set(results.columns):
            raise BadFile(f"cannot keep {min(clashes)}: the output has a column of that name")
        frame = pl.DataFrame([row_idx.alias("row_idx"), *results, *kept_columns])
        return _ScoredBatch(batch.path, is_earlier_output, frame)

    def submit_batches(worker: ThreadPoolExecutor) -> Iterator[Future[_ScoredBatch]]:
        for batch in batches:
            rows, row_idx = batch.rows, batch.row_idx
            requests = rows.requests
            if row_idx is None:
                row_idx = pl.Series(
                    np.arange(
                        bad_rows.total_row_count - len(requests.time), bad_rows.total_row_count
                    )
                )
            if not rows.is_booking:  # free the unparsed text, which only `error` would need
                batch = batch._replace(rows=rows._replace(checks=[]), columns={})
            yield worker.submit(score_batch, batch, row_idx)
            if rows.deadlines is not None:
                requests = requests._replace(time=np.fmin(requests.time, rows.deadlines.wall_clock))
            on_progress(requests, batch.progress)

    with ThreadPoolExecutor(1) as worker:
        scored = prefetch_results(submit_batches(worker))
        first = next(scored)
        # With `score plans/*.csv`, the shell makes the last plan `output`. It has the inputs'
        # columns, so those must not make it replaceable.
        kept_names = [] if first.is_earlier_output else first.frame.columns
        check_table_output(
            output,
            files,
            leading_columns=PREDICTION_COLUMNS,
            optional_columns=[*RESULT_COLUMNS, *kept_names],
            force=force,
        )
        later_frames = (_align_columns(batch, first.frame) for batch in scored)
        write_frames(chain([first.frame], later_frames), output, {BUNDLE_KEY: scorer.bundle.id})
    return bad_rows


def prefetch_results(futures: Iterator[Future[_Result]]) -> Iterator[_Result]:
    """Yield results in order, with one more future submitted, so that I/O overlaps the model."""
    pending: deque[Future[_Result]] = deque()
    for future in futures:
        pending.append(future)
        if len(pending) > 1:
            yield pending.popleft().result()
    yield from (future.result() for future in pending)


def _rename_clashes(
    columns: Sequence[pl.Series], result_names: Sequence[str], is_earlier_output: bool
) -> list[pl.Series]:
    """Return `columns` under names that differ, in any letter case, from `result_names`.

    An earlier output loses its stale results, so that a corrected sheet can be scored again. Any
    other column with a result's name gets the prefix `input_`.
    """
    used_names = {name.casefold() for name in ("row_idx", *result_names)}
    renamed = []
    for column in columns:
        name = column.name
        if is_earlier_output and name in RESULT_COLUMNS:
            continue
        while name.casefold() in used_names:
            name = f"input_{name}"
        used_names.add(name.casefold())
        renamed.append(column.alias(name))
    return renamed


def _align_columns(batch: _ScoredBatch, first_frame: pl.DataFrame) -> pl.DataFrame:
    """Return `batch` with the columns of `first_frame`, or raise if that would drop a value."""
    frame = batch.frame
    if frame.columns == first_frame.columns:
        return frame
    unmatched = frame.to_dict()
    columns = []
    for expected in first_frame:
        exact_match = [expected.name] if expected.name in unmatched else []
        others = (name for name in unmatched if name not in first_frame.columns)
        matches = exact_match or find_matching_columns(others, [expected.name])
        column = unmatched.pop(matches[0]) if matches else expected.clear(len(frame))
        columns.append(column.alias(expected.name))
    for name, column in unmatched.items():
        if name != ERROR and column.null_count() < len(column):
            raise BadFile(
                f"{get_display_name(batch.path)}: its output has a column {name}, which that of "
                "the first input lacks; list this file first, or score it separately"
            )
    return pl.DataFrame(columns)
