"""Runs jobs in separate processes.

torch and LightGBM crash on macOS when one process loads both. Small models also train faster as
two single-threaded jobs than one after the other on two threads.
"""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from typing import TypeVar

from taxi_eta.system.cpu import count_usable_cores
from taxi_eta.system.errors import TaxiEtaError

T = TypeVar("T")

_THREADS_VARIABLE = "OMP_NUM_THREADS"


def run_in_subprocesses(jobs: Sequence[Callable[[], T]]) -> list[T]:
    """Return each picklable job's result. Each runs in a new process, with a share of the cores."""
    if not jobs:
        return []
    worker_count = min(len(jobs), count_worker_threads())
    threads_per_worker = count_worker_threads() // worker_count
    context, failed = multiprocessing.get_context("spawn"), threading.Event()

    def run_job(job: Callable[[], T]) -> T:
        # One pool per job, since a pool that replaces its workers can hang during shutdown.
        with ProcessPoolExecutor(1, context, _prepare_worker, (threads_per_worker,)) as pool:
            if failed.is_set():
                raise CancelledError
            try:
                return pool.submit(job).result()
            except BaseException:
                failed.set()
                raise

    unrelated_children = set(multiprocessing.active_children())
    with ThreadPoolExecutor(worker_count) as executor:
        futures = [executor.submit(run_job, job) for job in jobs]
        try:
            for future in as_completed(futures):
                if not isinstance(future.exception(), CancelledError):
                    future.result()
        except BrokenProcessPool as error:
            raise TaxiEtaError("a worker process died, possibly out of memory") from error
        finally:  # a failure or a signal must not wait for the other fits
            failed.set()
            for worker in set(multiprocessing.active_children()) - unrelated_children:
                worker.kill()
    return [future.result() for future in futures]


def count_worker_threads() -> int:
    """Return the thread count for this process: all usable cores, or a worker's share."""
    threads = os.environ.get(_THREADS_VARIABLE, "")
    return int(threads) if threads.isdigit() and int(threads) else count_usable_cores()


def _prepare_worker(threads: int) -> None:
    """Set the thread limits, which the job's libraries read when they are first imported."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    for variable in (_THREADS_VARIABLE, "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS"):
        os.environ[variable] = str(threads)
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # or idle threads spin on a busy machine
