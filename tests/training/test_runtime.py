import functools
import os
import shutil
import sys
import time
from types import SimpleNamespace

import numpy as np
import pytest

from helpers import ROOT
from taxi_eta.system.errors import TaxiEtaError
from taxi_eta_train.runtime import cache, progress, source
from taxi_eta_train.runtime.cache import Cache
from taxi_eta_train.runtime.stages import Stage
from taxi_eta_train.runtime.workers import count_worker_threads, run_in_subprocesses


@pytest.fixture
def make_stage():
    def stage(key):
        return Stage("ones", lambda n: stage.runs.append(n) or np.ones(n), (1_000,), key)

    stage.runs = []
    return stage


@pytest.mark.parametrize("corruption", ["truncated", "flipped", "metadata"])
def test_stage_is_reused_unless_its_entry_is_corrupt(tmp_path, make_stage, corruption):
    path = make_stage(0).run(Cache(tmp_path)).path
    make_stage(0).run(Cache(tmp_path))
    assert len(make_stage.runs) == 1
    content = path.read_bytes()
    if corruption == "metadata":
        path.with_suffix(".json").write_text("{")
    else:
        path.write_bytes(
            content[:500] + (b"" if corruption == "truncated" else b"\x07" + content[501:])
        )
    assert make_stage(0).run(Cache(tmp_path)).load().sum() == 1_000
    assert len(make_stage.runs) == 2


def test_eviction_removes_only_the_oldest_cache_entries(tmp_path, make_stage, monkeypatch):
    monkeypatch.setattr(cache, "_MAX_CACHE_BYTES", 20_000)
    (tmp_path / "mine.parquet").write_bytes(bytes(50_000))
    paths = []
    for key in range(4):
        paths.append(make_stage(key).run(Cache(tmp_path)).path)
        for path in tmp_path.iterdir():
            os.utime(path, (0, path.stat().st_mtime - 60))
    assert [path.exists() for path in paths] == [False, False, True, True]
    assert (tmp_path / "mine.parquet").exists()


def test_fingerprint_changes_only_with_imported_code(tmp_path, monkeypatch):
    roots = {
        name: shutil.copytree(ROOT / parent / name, tmp_path / name)
        for parent, name in (("pipeline", "taxi_eta"), ("train", "taxi_eta_train"))
    }
    monkeypatch.setattr(source, "_PACKAGE_ROOTS", roots)

    def compute_after_appending(name, line):
        with (tmp_path / name).open("a") as file:
            file.write(line + "\n")
        source._parse_module.cache_clear()
        source._find_source_file.cache_clear()
        return source.compute_source_fingerprint(["taxi_eta_train.baseline.fitting"])

    before = compute_after_appending("taxi_eta/evaluation/report.py", "")
    assert compute_after_appending("taxi_eta/evaluation/report.py", "WIDTH = 3") == before
    assert compute_after_appending("taxi_eta_train/members/bagging.py", "BAGS = 3") == before
    assert compute_after_appending("taxi_eta_train/baseline/shrinkage.py", "# Why.") == before
    assert (
        compute_after_appending("taxi_eta_train/baseline/shrinkage.py", "_REVERSE_PAIR_WEIGHT = 0")
        != before
    )


def test_workers_share_cores_and_a_dead_worker_raises(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "4")
    assert run_in_subprocesses([count_worker_threads] * 2) == [2, 2]
    with pytest.raises(TaxiEtaError, match="died"):
        run_in_subprocesses([functools.partial(os._exit, 9)])


def test_failed_job_stops_the_others_and_raises_its_error(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    endless_job = functools.partial(time.sleep, 10**6)
    with pytest.raises(ValueError, match="seven"):
        run_in_subprocesses([endless_job, functools.partial(int, "seven"), endless_job])


def test_fingerprint_changes_only_with_versions_of_imported_libraries(monkeypatch):
    get_version = source.metadata.version

    def compute_after_upgrading(library):
        with monkeypatch.context() as patch:
            patch.setattr(
                source.metadata,
                "version",
                lambda name: "99" if name == library else get_version(name),
            )
            source._get_library_versions.cache_clear()
            fingerprint = source.compute_source_fingerprint(["taxi_eta_train.baseline.fitting"])
        source._get_library_versions.cache_clear()
        return fingerprint

    before = compute_after_upgrading(None)
    assert compute_after_upgrading("lightgbm") == before
    assert compute_after_upgrading("numpy") != before
    assert compute_after_upgrading("holidays") != before


@pytest.fixture
def clock(monkeypatch):
    """The progress module's time in seconds, which only the test advances."""
    clock = SimpleNamespace(seconds=0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.seconds))
    return clock


def test_progress_logs_time_left_at_intervals(clock, capsys):
    for _ in progress.track_progress(range(6), "epochs"):
        clock.seconds += progress.LOG_INTERVAL_SECONDS / 2
    assert capsys.readouterr().err.splitlines() == [
        "epochs: 2/6 (33%), 00:20 elapsed, 00:40 left",
        "epochs: 4/6 (67%), 00:40 elapsed, 00:20 left",
    ]


def test_round_callback_logs_progress_and_allows_early_stopping(clock, capsys):
    with progress.report_rounds(10, "rounds") as report_round:
        clock.seconds += 30
        report_round()
    assert capsys.readouterr().err == "rounds: 1/10 (10%), 00:30 elapsed, 04:30 left\n"


def test_progress_draws_a_bar_on_a_terminal(monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert list(progress.track_progress("abc", "epochs")) == ["a", "b", "c"]
    assert "\repochs:   0%|" in capsys.readouterr().err


def test_worker_logs_progress(capfd):
    code = (
        "from taxi_eta_train.runtime import progress; progress.LOG_INTERVAL_SECONDS = 0;"
        "list(progress.track_progress(range(2), 'epochs'))"
    )
    run_in_subprocesses([functools.partial(exec, code, {})])
    assert "epochs: 1/2 (50%)" in capfd.readouterr().err
