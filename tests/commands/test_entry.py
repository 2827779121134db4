"""The container's entry, and the package as a module."""

import sys

from helpers import SCORE_COMMAND, make_random_requests, run_successfully, write_parquet
from synthetic_trips import generate_trips


def list_imports(*arguments):
    timings = run_successfully([sys.executable, "-X", "importtime"], *arguments).stderr
    return {line.rpartition("|")[2].strip() for line in timings.splitlines()}


def test_grader_call_imports_no_other_command(tmp_path):
    source = write_parquet(make_random_requests(5), tmp_path / "in.parquet")
    imported = list_imports(SCORE_COMMAND[-1], source, tmp_path / "out.csv")
    assert "taxi_eta.commands.score" in imported
    assert not imported & {"taxi_eta.commands.cli", "taxi_eta.commands.grade", "filelock"}
    assert not imported & {"taxi_eta.geocoding", "fastexcel", "pyarrow"}


def test_first_argument_is_command_if_one_matches_else_file(scorer, tmp_path):
    for name in ("info", "trips"):
        make_random_requests(5).write_csv(tmp_path / name)
    assert scorer.bundle.id in run_successfully(SCORE_COMMAND, "info", cwd=tmp_path).stdout
    for arguments in (["trips"], ["./info"], ["score", "info"]):
        assert run_successfully(SCORE_COMMAND, *arguments, "-", cwd=tmp_path).stdout.startswith(
            "row_idx,prediction"
        )


def test_update_via_module_imports_no_training_library(scorer, tmp_path):
    generate_trips(scorer, 200).write_csv(trips := tmp_path / "trips.csv")
    imported = list_imports("-m", "taxi_eta", "update", trips, "--out", tmp_path / "prod")
    assert "filelock" in imported
    assert not imported & {"torch", "lightgbm", "scipy", "pyarrow", "pandas", "taxi_eta_train"}
