"""Train the default recipe on simulated full files in DIRECTORY, and print its time and memory.

The routes drift, so it also shows whether the dense early years outweigh the recent ones.
"""

import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import click
import numpy as np
import psutil

from benchmarks import simulate
from taxi_eta import Scorer
from taxi_eta.domain.requests import RequestBatch

_BUSIEST_PAIR_COUNT = 2_000
_QUERY_MINUTE = np.datetime64("2024-03-13T12:00").astype(int)


def measure_process_tree(command: list[object]) -> tuple[float, float]:
    """Return the minutes, and the peak gigabytes of the process and its workers together."""
    start, peak = time.monotonic(), 0
    with subprocess.Popen(list(map(str, command))) as process:
        parent = psutil.Process(process.pid)
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                processes = parent, *parent.children(recursive=True)
                # PSS counts the pages that workers share once. Only Linux has it.
                memories = (member.memory_full_info() for member in processes)
                peak = max(peak, sum(getattr(memory, "pss", memory.rss) for memory in memories))
            time.sleep(1)
    if process.returncode:
        sys.exit(process.returncode)
    return (time.monotonic() - start) / 60, peak / 1e9


def estimate_old_route_share(scorer: Scorer, routes: np.ndarray) -> float:
    """Return 0 if predictions follow today's routes, and 1 if they follow the old ones."""
    routes = routes[1:, 1:].ravel()
    pairs = np.argsort(routes["trips"])[-_BUSIEST_PAIR_COUNT:]
    ones = np.ones_like(pairs)
    requests = RequestBatch(pairs, _QUERY_MINUTE * ones, fleet=0 * ones, passengers=ones)
    errors = np.log(
        scorer.predictor.predict_batch(requests, ("prediction",))[0] / routes["median"][pairs]
    )
    return float(np.polyfit(simulate.ROUTE_DRIFT[pairs], errors, 1)[0])


@click.command(help=__doc__)
@click.argument("directory", type=click.Path(path_type=Path))
def main(directory: Path) -> None:
    routes = Scorer().pairs
    simulate.write_months(directory / "trips", routes)
    shutil.rmtree(directory / "work", ignore_errors=True)
    options = "--data", directory, "--out", directory / "bundle"
    minutes, gigabytes = measure_process_tree(
        [sys.executable, "-m", "taxi_eta_train", directory / "trips", *options]
    )
    trip_count = sum(n for *_, n in simulate.iter_months())
    click.echo(f"{trip_count / 1e6:.0f} million trips: {minutes:.1f} min, {gigabytes:.1f} GB")
    share = estimate_old_route_share(Scorer(directory / "bundle"), routes)
    click.echo(f"The busiest routes keep {share:.0%} of how they differed before the pandemic")


if __name__ == "__main__":
    main()
