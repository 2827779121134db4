"""The verdicts of `grade --check` on real trips, and the gain from following them."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import polars as pl

from benchmarks.updates import SLICES, apply_update, compute_mae, load_month, predict
from taxi_eta import Scorer
from taxi_eta.bundle.format import Bundle
from taxi_eta.evaluation.metrics import Metrics, grade_files
from taxi_eta.rendering.text_table import format_table

_PATH = click.Path(path_type=Path)
_ROW_INDEX, _DAY, _SERVED = (
    pl.int_range(pl.len()),
    pl.col("requested_at").dt.day(),
    pl.col("served"),
)
_SUBSETS = {
    "one trip in 20": _ROW_INDEX % 20 == 0,
    "one week": _DAY.is_between(8, 14),
    "two days": _DAY.is_between(11, 12),
    "airports": SLICES["airports"],
}
_LOG_SUBSETS = ("one trip in 20", "two days")
_LOG_VARIANTS = {
    "rounded to minutes": (_SERVED / 60).round() * 60,
    "a quarter shuffled": pl.when(_ROW_INDEX % 4 == 0).then(_SERVED.shuffle(0)).otherwise(_SERVED),
    "one day in milliseconds": _SERVED * pl.when(_DAY == 12).then(1_000).otherwise(1),
}


def grade_trips(bundle: Bundle, trips: pl.DataFrame, served_column: str | None = None) -> Metrics:
    with TemporaryDirectory() as directory:
        path = Path(directory, "trips.parquet")
        trips.drop("fleet").write_parquet(path)
        return grade_files(Scorer(bundle), [path], served_column=served_column)[0]


def get_status(bundle: Bundle, trips: pl.DataFrame) -> str:
    return grade_trips(bundle, trips)["verdict"]["status"]


def compute_gain(before: Bundle, after: Bundle, test_trips: pl.DataFrame) -> float:
    """Return the reduction of the MAE, in seconds."""
    return compute_mae(before, test_trips) - compute_mae(after, test_trips)


def iter_month_rows(stale: Bundle, months: Sequence[pl.DataFrame]) -> Iterator[list[object]]:
    """Yield each month's verdict and gain, for `stale` and for a bundle updated every month."""
    current = stale
    for trips, next_trips in pairwise(months):
        updated = apply_update(current, trips)
        faster_trips = trips.with_columns(pl.col("duration_seconds") * 0.9)
        yield [
            str(trips["requested_at"].median())[: len("YYYY-MM")],
            get_status(stale, trips),
            compute_gain(stale, apply_update(stale, trips), next_trips),
            get_status(current, trips),
            compute_gain(current, updated, next_trips),
            get_status(current, faster_trips),
        ]
        current = updated


def iter_subset_rows(stale: Bundle, months: Sequence[pl.DataFrame]) -> Iterator[list[object]]:
    """Yield how often a subset is `drifted`, and the least gain on the next month's subset."""
    for name, condition in _SUBSETS.items():
        subsets = [trips.filter(condition) for trips in months]
        gains = [
            compute_gain(stale, apply_update(stale, trips), next_trips)
            for trips, next_trips in pairwise(subsets)
            if get_status(stale, trips) == "drifted"
        ]
        yield [name, len(subsets[0]), len(gains), min(gains, default=None)]


def iter_log_rows(bundle: Bundle, months: Sequence[pl.DataFrame]) -> Iterator[list[object]]:
    """Yield how many logs of the bundle's own predictions fail the check, after each change."""
    subsets = [trips.filter(_SUBSETS[name]) for name in _LOG_SUBSETS for trips in months]
    logs = [trips.with_columns(served=predict(bundle, trips)) for trips in subsets]
    for name, served in _LOG_VARIANTS.items():
        results = (grade_trips(bundle, log.with_columns(served=served), "served") for log in logs)
        yield [name, len(logs), sum(metrics["served"]["is_clearly_worse"] for metrics in results)]


@click.command(help=f"{__doc__} FILES are consecutive yellow months after the bundle's last.")
@click.argument("files", nargs=-1, required=True, type=_PATH)
@click.option("--artifacts", type=_PATH, help="[default: the shipped bundle]")
def main(files: tuple[Path, ...], artifacts: Path | None) -> None:
    scorer = Scorer(artifacts)
    bundle, months = scorer.bundle, [load_month(path, scorer) for path in files]
    header = ["Month", "Never updated", "Gain, s", "Updated monthly", "Gain, s", "10% faster"]
    click.echo(format_table(header, iter_month_rows(bundle, months)) + "\n")
    header = ["Subset", "Trips in the first month", "Months `drifted`", "Least gain, s"]
    click.echo(format_table(header, iter_subset_rows(bundle, months)) + "\n")
    click.echo(format_table(["Served predictions", "Logs", "Fail"], iter_log_rows(bundle, months)))


if __name__ == "__main__":
    main()
