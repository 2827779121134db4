"""Synthetic trips, and helpers that run the commands as subprocesses."""

import io
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest

ROOT = Path(__file__).parents[1]
SCORE_COMMAND = [sys.executable, str(ROOT / "entrypoint.py")]
TAXI_ETA_COMMAND = [sys.executable, "-c", "from taxi_eta.commands.cli import main; main()"]
TRAIN_COMMAND = [sys.executable, "-m", "taxi_eta_train"]

REQUEST = {"pickup_zone": 132, "dropoff_zone": 230, "requested_at": "2024-02-14T08:30:00"}
# Recipe overrides. TINY is for smoke tests of the members; with SMALL it fits the synthetic city.
TINY_OVERRIDES = [
    "data.folds=3",
    "embedding={epochs=2, bags=2, d_hidden=32}",
    "transformer={epochs=1, bags=1}",
    "lightgbm={rounds=10, parameters={num_leaves=8}}",
]
SMALL_OVERRIDES = [
    "level.rules=['last_level']",  # the city's trend ends with its trips
    "data.folds=6",
    "embedding={epochs=8, batch_size=512, decay_epochs=30}",
    "transformer={epochs=8, batch_size=512, decay_epochs=30, d_token=32, d_feed_forward=64}",
    "lightgbm={rounds=100, learning_rate=0.3, patience=100}",
    "lightgbm.parameters={num_leaves=31, feature_fraction=1}",
]
# The same for the default recipe's curve models.
SMALL_CURVE_OVERRIDES = [
    "level.rules=['last_level']",
    "data.folds=6",
    "curves={epochs=16, batch_size=512, d_hidden=48, d_loading=16, day_factors=4, decay_epochs=30}",
]


def run_process(command, *arguments, **options):
    options = {"capture_output": True, "text": True, "timeout": 600} | options
    return subprocess.run([*command, *map(str, arguments)], check=False, **options)


def extract_release(commit, directory):
    """Extract `commit` into `directory`, and return the environment that runs its code."""
    archive = subprocess.run(["git", "-C", ROOT, "archive", commit], capture_output=True)
    if archive.returncode:
        pytest.skip(f"this copy has no git history back to {commit}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(directory, filter="data")
    paths = os.pathsep.join(str(directory / root) for root in ("pipeline", "train"))
    return os.environ | {"PYTHONPATH": paths}


def run_successfully(command, *arguments, **options):
    result = run_process(command, *arguments, **options)
    assert result.returncode == 0, result.stderr
    return result


def assert_one_line_error(result, *phrases):
    assert result.returncode == 1, result.stderr
    assert len(result.stderr.splitlines()) == 1, result.stderr
    for phrase in phrases:
        assert phrase in result.stderr


def make_random_requests(row_count, seed=0):
    rng = np.random.default_rng(seed)
    time = np.datetime64("2024", "ms") + rng.integers(366 * 86_400, size=row_count).astype("m8[s]")
    return pl.DataFrame(
        {
            "pickup_zone": rng.integers(1, 266, row_count, np.int32),
            "dropoff_zone": rng.integers(1, 266, row_count, np.int32),
            "requested_at": pl.Series(time).dt.to_string("%Y-%m-%dT%H:%M:%S"),
            "passenger_count": rng.integers(0, 7, row_count, np.int8),
        }
    )


def make_tlc_trips(row_count=4_000, start="2023-01-01", n_days=60, seed=0, prefix="tpep"):
    """Return trips in the TLC's schema. Duration is linear in distance, times 1.5 in daytime."""
    rng = np.random.default_rng(seed)
    zones = np.array([48, 79, 132, 161, 181, 236, 264])
    zone_mileposts = np.array([0, 2, 15, 0.7, 6, 2.5, 3])
    origin, destination = rng.integers(len(zones), size=(2, row_count))
    pickup_offset = np.sort(rng.integers(n_days * 86_400, size=row_count))
    zone_distance = np.abs(zone_mileposts[origin] - zone_mileposts[destination])
    miles = (0.5 + zone_distance) * rng.lognormal(0, 0.1, row_count)
    is_daytime = np.isin(pickup_offset // 3600 % 24, range(8, 20))
    seconds = (200 + 130 * miles) * (1 + 0.5 * is_daytime) * rng.lognormal(0, 0.1, row_count)
    pickup = np.datetime64(start, "us") + pickup_offset.astype("m8[s]")
    return pl.DataFrame(
        {
            f"{prefix}_pickup_datetime": pickup,
            f"{prefix}_dropoff_datetime": pickup + seconds.astype("m8[s]"),
            "passenger_count": 1,
            "trip_distance": miles,
            "PULocationID": zones[origin],
            "DOLocationID": zones[destination],
        }
    )


def write_parquet(frame, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    frame.write_parquet(path)
    return path
