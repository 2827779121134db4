"""End-to-end runs of taxi-eta-train with tiny models."""

import datetime as dt
import functools
import os
import re
import shutil
import subprocess

import pytest
import torch
from click.testing import CliRunner

from helpers import (
    REQUEST,
    TINY_OVERRIDES,
    TRAIN_COMMAND,
    assert_one_line_error,
    make_tlc_trips,
    run_process,
    run_successfully,
    write_parquet,
)
from taxi_eta import Scorer
from taxi_eta.bundle import publishing
from taxi_eta.bundle.locations import get_shipped_bundle_directory
from taxi_eta_train.__main__ import cli

OVERRIDES = [f"--set={line}" for line in TINY_OVERRIDES]
FIT = ["trips.parquet", "--recipe=reference", *OVERRIDES, "--set=transformer.n_layers=1"]
TRIPS = make_tlc_trips(start="2023-11-01")  # runs into dev


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    """The working directory of a fit that was interrupted during its members, then resumed."""
    directory = tmp_path_factory.mktemp("reference")
    write_parquet(TRIPS, directory / "trips.parquet")
    command = [*TRAIN_COMMAND, *FIT, "--out=bundle"]
    options = {"cwd": directory, "env": os.environ | {"OMP_NUM_THREADS": "1"}}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options) as first:
        assert any(line.startswith("lightgbm ...") for line in first.stderr)
        first.terminate()
        remaining_log = first.stderr.read()  # reaches EOF only when every worker has exited
    assert "Traceback" not in remaining_log
    assert first.returncode == 143
    (directory / "log").write_text(run_successfully(command, **options).stderr)
    return directory


def test_interrupted_fit_resumes_and_excludes_dev(run_directory):
    log = (run_directory / "log").read_text()
    assert "embedding: reusing" in log or "transformer: reusing" in log
    assert "blend: reusing" not in log
    assert "Leaving out" in log
    manifest = Scorer(run_directory / "bundle").bundle.manifest
    assert manifest["training"]["last_day"] == "2023-12-17"
    assert "blend.onnx" in manifest["files"]


def test_fit_compares_with_the_shipped_bundle_on_its_validation_trips(run_directory):
    log = (run_directory / "log").read_text()
    validation = Scorer(run_directory / "bundle").bundle.manifest["validation"]
    assert f"Comparison on {validation['rows']:,} of your trips" in log
    assert re.search(rf"new +\| +{validation['mae']['blend']:.1f}", log)
    assert "so its MAE may be optimistic" in log


def test_fitted_bundle_beats_the_median(run_directory):
    later = make_tlc_trips(500, start="2024-01-08", seed=1)
    actual = (later[:, 1] - later[:, 0]).dt.total_seconds()
    predicted = Scorer(run_directory / "bundle").predict_frame(later)["prediction"]
    assert (predicted - actual).abs().mean() < 0.8 * (actual - actual.median()).abs().mean()


def test_uninterrupted_fit_equals_the_resumed_fit(run_directory, monkeypatch, request):
    # The thread count affects rounding, so it must match that of the fixture's workers.
    request.addfinalizer(functools.partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(1)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.chdir(run_directory)
    CliRunner().invoke(cli, [*FIT, "--out=again", "--data=empty"], catch_exceptions=False)
    first, again = (Scorer(run_directory / name).estimate(REQUEST) for name in ("bundle", "again"))
    assert first == again


def test_write_failure_preserves_the_previous_bundle(run_directory, tmp_path, monkeypatch):
    directory = shutil.copytree(get_shipped_bundle_directory(), tmp_path / "bundle")
    written, write = [], publishing._write_file

    def write_until_disk_is_full(path, content):
        if path.parent == directory and len(written) == 5:
            raise OSError("No space left on device")
        write(path, content)
        written.extend([path] * (path.parent == directory))

    monkeypatch.setattr(publishing, "_write_file", write_until_disk_is_full)
    monkeypatch.chdir(run_directory)
    assert "No space" in str(CliRunner().invoke(cli, [*FIT, f"--out={directory}"]).exception)
    assert Scorer(directory).bundle == Scorer(get_shipped_bundle_directory()).bundle
    assert {*(p.name for p in directory.glob("[!.]*"))} == {
        p.name for p in get_shipped_bundle_directory().glob("[!.]*")
    }


def test_fit_rejects_dates_after_2023_and_trips_without_out(tmp_path):
    result = run_process(
        TRAIN_COMMAND, "trips.parquet", "--through=2024-01-01", "--out=x", cwd=tmp_path
    )
    assert_one_line_error(result, "the challenge forbids")
    result = run_process(TRAIN_COMMAND, "trips.parquet", cwd=tmp_path)
    assert (result.returncode, list(tmp_path.iterdir())) == (2, [])
    assert "--out" in result.stderr


def test_backtest_reports_paired_differences_and_excludes_dev(tmp_path, monkeypatch):
    write_parquet(TRIPS, tmp_path / "trips.parquet")
    lightgbm_only = "--set=blend.weights={embedding=0, transformer=0}"
    benchmarks = "--against=pair-median", "--against=starter"
    arguments = [
        "backtest",
        "trips.parquet",
        "--origin=2023-12-08",
        *benchmarks,
        "--recipe=members",
        *OVERRIDES,
    ]
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(cli, [*arguments, lightgbm_only], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    lines = result.stdout.splitlines()
    rows = {cells[1].strip(): cells[2].strip() for line in lines if (cells := line.split("|"))[1:]}
    test_trip_count = (
        TRIPS[:, 0].dt.date().is_between(dt.date(2023, 12, 8), dt.date(2023, 12, 17)).sum()
    )
    assert rows["2023-12-08, ordinary days"] == rows["pooled, yellow"] == f"{test_trip_count:,}"
    assert "2023-12-08, late December" not in rows
    assert float(rows["yellow"]) == pytest.approx(50, abs=8)  # in time at 50% confidence
    assert "(+" in rows["pair-median"]  # worse, with a confidence interval that excludes zero
    assert "starter" in rows
