"""Status messages and progress reports of a training run, on standard error."""

import multiprocessing
import sys
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sized
from contextlib import closing, contextmanager
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")

LOG_INTERVAL_SECONDS = 20

_LINE_FORMAT = (
    "{desc}: {n_fmt}/{total_fmt} ({percentage:.0f}%), {elapsed} elapsed, {remaining} left"
)
_LINE_FORMAT_WITHOUT_TOTAL = "{desc}: {n_fmt} done, {elapsed} elapsed"


def log_message(message: str) -> None:
    """Write one line, above any progress bar."""
    tqdm.write(message, file=sys.stderr)


@contextmanager
def log_duration(stage: str) -> Iterator[None]:
    """Log the start of the block, and its wall time when it succeeds."""
    log_message(f"{stage} ...")
    start = time.monotonic()
    yield
    log_message(f"{stage}: {time.monotonic() - start:.0f} s")


def track_progress(
    iterable: Iterable[T], description: str, total: int | None = None
) -> Generator[T, None, None]:
    """Yield the items of `iterable`, reporting the count done and the estimated time left.

    `total` defaults to `len(iterable)`. The main process draws a bar on a terminal. A log file
    cannot redraw a line, and concurrent workers would overwrite each other's bars, so both get a
    line every LOG_INTERVAL_SECONDS.
    """
    if total is None and isinstance(iterable, Sized):
        total = len(iterable)
    if sys.stderr.isatty() and multiprocessing.parent_process() is None:
        yield from tqdm(iterable, description, total, leave=False)
        return
    line_format = _LINE_FORMAT if total else _LINE_FORMAT_WITHOUT_TOTAL
    start = last_logged = time.monotonic()
    for done_count, item in enumerate(iterable, start=1):
        yield item
        now = time.monotonic()
        if now - last_logged >= LOG_INTERVAL_SECONDS and done_count != total:
            last_logged = now
            log_message(
                tqdm.format_meter(
                    done_count, total, now - start, prefix=description, bar_format=line_format
                )
            )


@contextmanager
def report_rounds(total: int, description: str) -> Iterator[Callable[[], object]]:
    """Adapt `track_progress` to a loop inside a library: call the result after each round."""
    with closing(track_progress(range(total), description)) as rounds:
        next(rounds)
        yield lambda: next(rounds, None)
