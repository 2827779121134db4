"""The challenge's contract. These need only requirements.txt and pytest: nothing is installed."""

import csv
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

from predict import predict

ROOT = Path(__file__).parents[1]
REQUEST = {
    "pickup_zone": 100,
    "dropoff_zone": 200,
    "requested_at": "2024-02-14T08:00:00",
    "passenger_count": 1,
}
REQUESTS = [REQUEST | {"dropoff_zone": zone} for zone in (200, 1, 132, 265)]


def run_grade(*arguments, root=ROOT):
    command = [sys.executable, root / "grade.py", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)


@pytest.fixture
def clone(tmp_path):
    """What grade.py needs of the repository, with no data/."""
    shutil.copy(ROOT / "grade.py", tmp_path)
    for directory in ("pipeline", "artifacts"):
        shutil.copytree(ROOT / directory, tmp_path / directory)
    return tmp_path


@pytest.mark.parametrize(
    "fields",
    [
        *({"pickup_zone": zone, "dropoff_zone": zone} for zone in (1, 132, 265)),
        *({"passenger_count": count} for count in (0, 1, 2, 4, 6)),
    ],
    ids=str,
)
def test_prediction_is_float_within_duration_bounds(fields):
    seconds = predict(REQUEST | fields)
    assert type(seconds) is float
    assert 30 <= seconds <= 3 * 60 * 60


def test_prediction_depends_on_hour():
    assert predict(REQUEST) != predict(REQUEST | {"requested_at": "2024-02-14T23:00:00"})


def test_longer_trip_takes_longer():
    adjacent, airport = (predict(REQUEST | {"dropoff_zone": zone}) for zone in (230, 132))
    assert airport > 3 * adjacent


@pytest.mark.parametrize("row_idx", [None, [7, 3, 9, 5]])
def test_grader_csv_has_predictions_in_input_order(tmp_path, row_idx):
    requests = pl.DataFrame(REQUESTS).with_columns(duration_seconds=1)
    if row_idx:
        requests = requests.with_columns(row_idx=pl.Series(row_idx))
    requests.write_parquet(tmp_path / "in.parquet")
    result = run_grade(tmp_path / "in.parquet", tmp_path / "out.csv")
    assert result.returncode == 0, result.stderr
    header, *rows = csv.reader((tmp_path / "out.csv").read_text().splitlines())
    assert header == ["row_idx", "prediction"]
    assert [int(row[0]) for row in rows] == (row_idx or [0, 1, 2, 3])
    assert [float(row[1]) for row in rows] == pytest.approx(list(map(predict, REQUESTS)), abs=0.1)


def test_grade_prints_mae_on_dev(clone):
    errors = [100, -50, 20, 322]
    durations = [predict(request) + error for request, error in zip(REQUESTS, errors, strict=True)]
    (clone / "data").mkdir()
    dev = pl.DataFrame(REQUESTS).with_columns(duration_seconds=pl.Series(durations))
    dev.write_parquet(clone / "data/dev.parquet")
    result = run_grade(root=clone)
    assert result.returncode == 0, result.stderr
    assert "MAE" in result.stdout
    assert f" {statistics.mean(map(abs, errors)):.1f} " in result.stdout


def test_grade_without_dev_explains_how_to_get_it(clone):
    result = run_grade(root=clone)
    assert result.returncode == 1
    assert "taxi-eta-train data --dev-only" in result.stderr
