"""Time every interface of the scorer beside its baseline. DEV is the challenge's dev.parquet."""

import gzip
import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import click
import numpy as np
import polars as pl

from benchmarks import inputs, peers
from benchmarks.measure import measure_commands
from taxi_eta import Scorer
from taxi_eta.rendering.text_table import format_table
from taxi_eta.system.cpu import count_usable_cores

_BENCHMARK_DIRECTORY = Path(__file__).parent
_SCORE = [sys.executable, _BENCHMARK_DIRECTORY.parent / "entrypoint.py"]
_FLOOR = [sys.executable, _BENCHMARK_DIRECTORY / "floor.py"]
_TABLE = [sys.executable, _BENCHMARK_DIRECTORY / "peers.py"]
_PART_COUNT = 1_000
_UPDATE_TRIPS = 3_000_000

Row = list[str]


def measure_against_floor(name: str, source: Path, rounds: int) -> Iterator[Row]:
    files = [source, source.with_name("out.csv")]
    cost, floor = measure_commands(
        {"cost": [*_SCORE, *files], "floor": [*_FLOOR, *files]}, rounds
    ).values()
    (table,) = measure_commands({"table": [*_TABLE, *files]}, rounds=1).values()
    yield [
        name,
        f"{cost.seconds:.2f} s, {cost.megabytes:.0f} MB",
        f"floor {floor.seconds:.2f} s; table {table.seconds:.2f} s, {table.megabytes:.0f} MB",
        f"{cost.seconds / floor.seconds:.2f}x floor, {cost.seconds / table.seconds:.2f}x table",
    ]


def measure_input_variants(dev: pl.DataFrame, dev_path: Path, directory: Path) -> Iterator[Row]:
    """Other sizes, formats and options, against the plain run on dev."""
    dev.write_csv(directory / "dev.csv")
    dev.sample(fraction=1, shuffle=True, seed=0).write_parquet(directory / "shuffled.parquet")
    inputs.to_requests(inputs.repeat_trips(dev_path, 10 * len(dev))).write_parquet(
        directory / "huge.parquet"
    )
    (directory / "dev.csv.gz").write_bytes(gzip.compress((directory / "dev.csv").read_bytes(), 1))
    (directory / "parts").mkdir()
    for index, part in enumerate(dev.iter_slices(len(dev) // _PART_COUNT + 1)):
        part.write_parquet(directory / f"parts/{index}.parquet")
    plain, out = directory / "dev.parquet", directory / "out.csv"
    arguments: dict[str, list[object]] = {
        "plain": [plain, out],
        "Ten times the rows": [directory / "huge.parquet", out],
        "Rows shuffled": [directory / "shuffled.parquet", out],
        "CSV in, parquet out": [directory / "dev.csv", directory / "out.parquet"],
        "Gzipped CSV": [directory / "dev.csv.gz", out],
        f"A directory of {_PART_COUNT:,} files": [directory / "parts", out],
        "With --intervals": [plain, out, "--intervals"],
    }
    costs = measure_commands({name: [*_SCORE, *rest] for name, rest in arguments.items()}, rounds=3)
    base = costs.pop("plain").seconds
    for name, (seconds, megabytes) in costs.items():
        cost = f"{seconds:.2f} s, {megabytes:.0f} MB"
        yield [name, cost, f"dev {base:.2f} s", f"{seconds / base:.1f}x"]


def measure_other_commands(dev_path: Path, directory: Path) -> Iterator[Row]:
    commands: dict[str, list[object]] = {
        "trip, from a cold start": ["trip", "JFK", "times square"],
        "matrix, all zones": ["matrix", directory / "matrix.csv", "--at", "2024-12-24 17:30"],
        "matrix, 1,000 stops": [
            "matrix",
            directory / "table.json",
            "--stops",
            directory / "stops.csv",
        ],
        "map": ["map", "40.758,-73.986", "--out", directory / "map.html"],
    }
    inputs.make_random_stops(1_000).write_csv(directory / "stops.csv")
    for trip_count in (inputs.EVAL_ROWS, inputs.DEV_ROWS, _UPDATE_TRIPS, 10 * inputs.DEV_ROWS):
        path = directory / f"{trip_count}.parquet"
        inputs.repeat_trips(dev_path, trip_count).write_parquet(path)
        if trip_count != _UPDATE_TRIPS:
            commands[f"grade --report, {trip_count:,}"] = [
                "grade",
                path,
                "--report",
                directory / "r.html",
            ]
        if trip_count in (inputs.EVAL_ROWS, _UPDATE_TRIPS):
            commands[f"update, {trip_count:,}"] = [
                "update",
                path,
                "--force",
                "--out",
                directory / f"to-{trip_count}",
            ]
    costs = measure_commands({name: [*_SCORE, *rest] for name, rest in commands.items()}, rounds=1)
    for name, (seconds, megabytes) in costs.items():
        yield [name, f"{seconds:.2f} s, {megabytes:.0f} MB", "", ""]


def measure_python_calls(dev: pl.DataFrame, sample: pl.DataFrame) -> Iterator[Row]:
    scorer = Scorer()
    for library, frame in (("Polars", dev), ("pandas", dev.to_pandas())):
        large, small = (
            np.median(timeit.repeat(partial(scorer.predict_frame, rows), number=1, repeat=repeat))
            for rows, repeat in ((frame, 3), (frame.head(10), 101))
        )
        yield [f"predict_frame, {library}", f"{large:.2f} s; ten rows {1e3 * small:.1f} ms", "", ""]

    requests = sample.head(3_000).to_dicts()
    cost, starter_cost = (
        _measure_latency(call, requests) for call in (scorer.predict, peers.build_starter())
    )
    texts = [f"{median:.0f} µs, p99 {p99:.0f} µs" for median, p99 in (cost, starter_cost)]
    yield [
        "One predict(request)",
        texts[0],
        f"starter {texts[1]}",
        f"{cost[0] / starter_cost[0]:.2f}x",
    ]


def measure_points(points: Path | None, directory: Path) -> Iterator[Row]:
    if not points:
        yield ["Points", "not measured", "it needs --points", ""]
        return
    requests, path = inputs.read_point_requests(points), directory / "points.parquet"
    requests.write_parquet(path)
    files = [path, directory / "out.csv"]
    cost, floor = measure_commands(
        {"cost": [*_SCORE, *files], "floor": [*_FLOOR, *files]}, 5
    ).values()
    yield [
        f"{len(requests):,} rows of points",
        f"{cost.seconds:.2f} s, {cost.megabytes:.0f} MB",
        f"floor {floor.seconds:.2f} s",
        f"{cost.seconds / floor.seconds:.1f}x floor",
    ]
    median, p99 = _measure_latency(Scorer().predict, requests.sample(3_000, seed=0).to_dicts())
    yield ["One predict(request), with points", f"{median:.0f} µs, p99 {p99:.0f} µs", "", ""]


def measure_spark(directory: Path) -> Iterator[Row]:
    """In a warm local session, beside the same pass through Python with no scoring."""
    if not (importlib.util.find_spec("pyspark") and shutil.which("java")):
        yield ["Spark", "not measured", "it needs the spark extra and Java", ""]
        return
    from pyspark.sql import DataFrame, SparkSession

    from taxi_eta.spark import with_predictions

    def time_write(frame: DataFrame) -> float:
        return min(
            timeit.repeat(frame.write.format("noop").mode("append").save, number=1, repeat=3)
        )

    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    builder = SparkSession.builder.master(f"local[{count_usable_cores()}]")
    loopback = {"spark.driver.host": "127.0.0.1", "spark.ui.enabled": "false"}
    with builder.config(map=dict(loopback)).getOrCreate() as spark:
        for label, stem in (("dev", "dev"), ("50,000 rows", "sample")):
            trips = spark.read.parquet(str(directory / f"{stem}.parquet"))
            cost = time_write(with_predictions(trips))
            no_model = time_write(trips.mapInArrow(lambda batches: batches, trips.schema))
            yield [
                f"Spark, {label}",
                f"{cost:.2f} s",
                f"no model {no_model:.2f} s",
                f"{cost / no_model:.1f}x",
            ]


def measure_container(docker: str, directory: Path) -> Iterator[Row]:
    if (
        not shutil.which(docker)
        or subprocess.run([docker, "images"], capture_output=True).returncode
    ):
        yield ["Image", "not measured", f"{Path(docker).name} is not available", ""]
        return
    build = measure_commands(
        {"build": [docker, "build", "--no-cache", "-t", "my-eta", _BENCHMARK_DIRECTORY.parent]}, 1
    )
    size = [docker, "image", "inspect", "--format", "{{.Size}}", "my-eta", "python:3.11-slim"]
    image, base = map(int, subprocess.check_output(size).split())
    yield [
        "Image",
        f"+{(image - base) / 1e6:.0f} MB, built in {build['build'].seconds:.0f} s",
        "",
        "",
    ]
    files = ["my-eta", "/work/dev.parquet", "/work/out.csv"]
    for limits in ([], ["--cpus=1", "--memory=1g"]):
        run = measure_commands(
            {"run": [docker, "run", "--rm", "-v", f"{directory}:/work", *limits, *files]}, 3
        )
        yield [
            " ".join(["Container, dev", *limits]),
            f"{run['run'].seconds:.2f} s",
            "",
            "",
        ]


def _measure_latency(predict: peers.Predict, requests: list[dict[str, object]]) -> np.ndarray:
    times = []
    for request in requests:
        start = time.perf_counter()
        predict(request)
        times.append(time.perf_counter() - start)
    return np.percentile(times, [50, 99]) * 1e6


@click.command(help=__doc__)
@click.argument("dev_path", metavar="DEV", type=click.Path(exists=True, path_type=Path))
@click.option("--docker", default="docker", help="The container command.")
@click.option("--points", type=Path, help="A file of finished trips with coordinates.")
def main(dev_path: Path, docker: str, points: Path | None) -> None:
    dev = pl.read_parquet(dev_path).drop("duration_seconds")
    sample = dev.sample(inputs.EVAL_ROWS, seed=0)
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        rows: list[Row] = []
        for label, stem, frame, rounds in (
            ("rows of dev", "dev", dev, 7),
            ("sampled rows of dev", "sample", sample, 9),
            ("random requests", "random", inputs.make_random_requests(inputs.DEV_ROWS), 3),
        ):
            frame.write_parquet(directory / f"{stem}.parquet")
            rows += measure_against_floor(
                f"{len(frame):,} {label}", directory / f"{stem}.parquet", rounds
            )
        rows += measure_points(points, directory)
        rows += measure_input_variants(dev, dev_path, directory)
        rows += measure_other_commands(dev_path, directory)
        rows += measure_python_calls(dev, sample)
        rows += measure_spark(directory)
        rows += measure_container(docker, directory)
    click.echo(
        format_table([f"On {count_usable_cores()} cores", "taxi-eta", "baseline", "ratio"], rows)
    )


if __name__ == "__main__":
    main()
