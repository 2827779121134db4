"""Signals, resource limits and bad paths must not destroy an existing output."""

import errno
import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import polars as pl
import pyarrow.parquet as pq
import pytest

from helpers import (
    SCORE_COMMAND,
    assert_one_line_error,
    make_random_requests,
    run_process,
    run_successfully,
    write_parquet,
)
from taxi_eta import BadFile
from taxi_eta.scoring.batch import score_files

PREVIOUS_OUTPUT = "row_idx,prediction\n0,1.0\n"


@pytest.fixture
def source(tmp_path):
    return write_parquet(make_random_requests(20_000), tmp_path / "in.parquet")


@pytest.fixture
def output(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/preds.csv").write_text(PREVIOUS_OUTPUT)
    return tmp_path / "out/preds.csv"


def assert_output_unchanged(output):
    assert output.read_text() == PREVIOUS_OUTPUT
    assert list(output.parent.iterdir()) == [output]


@pytest.mark.parametrize(
    "signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL]
)
def test_signal_preserves_previous_output(source, output, signal_number):
    def restore_default_handlers():  # a test run under nohup, or in the background, ignores these
        for ignored in (signal.SIGHUP, signal.SIGINT):
            signal.signal(ignored, signal.SIG_DFL)

    command = [*SCORE_COMMAND, *[source] * 500, output]
    process = subprocess.Popen(command, stderr=subprocess.PIPE, preexec_fn=restore_default_handlers)
    while not any(path.stat().st_size for path in output.parent.glob(".*.part")):
        assert process.poll() is None
        time.sleep(0.01)
    process.send_signal(signal_number)
    assert b"Traceback" not in process.communicate(timeout=60)[1]
    assert output.read_text() == PREVIOUS_OUTPUT
    if signal_number != signal.SIGKILL:
        assert process.returncode == 128 + signal_number
        assert_output_unchanged(output)


@pytest.mark.parametrize("name", ["preds.csv", "preds.parquet"])
def test_failed_write_preserves_previous_output(source, output, name):
    output = output.rename(output.with_name(name))
    result = run_process(
        SCORE_COMMAND,
        source,
        output,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (9_000,) * 2),
    )
    assert_one_line_error(result, name, "too large")
    assert_output_unchanged(output)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_full_disk_gives_one_line_error(source):
    assert_one_line_error(run_process(SCORE_COMMAND, source, "/dev/full"), "No space left")


def test_corrupt_last_row_group_preserves_previous_output(tmp_path, output):
    source = tmp_path / "in.parquet"
    make_random_requests(300_000).write_parquet(source, row_group_size=50_000)
    metadata = pq.read_metadata(source)
    with source.open("r+b") as file:
        file.seek(metadata.row_group(metadata.num_row_groups - 1).column(2).data_page_offset)
        file.write(b"\xff" * 2_000)
    result = run_process(SCORE_COMMAND, source, output)
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1].startswith(f"error: {source}: cannot be read")
    assert_output_unchanged(output)


def test_output_may_not_replace_trips(source, tmp_path):
    before = source.read_bytes()
    (tmp_path / "link.parquet").symlink_to(source)
    other = write_parquet(make_random_requests(5), tmp_path / "other.parquet")
    assert_one_line_error(
        run_process(SCORE_COMMAND, source, tmp_path / "link.parquet"), "may not be an input"
    )
    assert_one_line_error(run_process(SCORE_COMMAND, other, source), "--force")
    with source.open("rb") as piped:
        assert_one_line_error(
            run_process(SCORE_COMMAND, "-", source, stdin=piped), "may not be an input"
        )
    assert source.read_bytes() == before


def test_concurrent_runs_write_one_complete_output(source, output):
    processes = [subprocess.Popen([*SCORE_COMMAND, source, output]) for _ in range(3)]
    assert [process.wait(timeout=120) for process in processes] == [0, 0, 0]
    assert len(pl.read_csv(output)) == 20_000
    assert list(output.parent.iterdir()) == [output]


def test_unbounded_row_is_rejected_within_resource_limits(tmp_path, output):
    source = tmp_path / "endless.csv"
    source.write_bytes(b'pickup_zone,dropoff_zone,requested_at\n1,2,"' + b"x" * 2**21)
    os.truncate(source, 2**33)  # sparse

    def set_limits():
        resource.setrlimit(resource.RLIMIT_DATA, (2**31,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (20,) * 2)

    few_threads = os.environ | {"POLARS_MAX_THREADS": "2", "OPENBLAS_NUM_THREADS": "1"}
    result = run_process(SCORE_COMMAND, source, output, preexec_fn=set_limits, env=few_threads)
    assert_one_line_error(result, "endless.csv", "longer than the limit")


def test_missing_paths_are_named(source, tmp_path):
    assert_one_line_error(
        run_process(SCORE_COMMAND, tmp_path / "absent.csv", "-"), "absent.csv", "no such file"
    )
    assert_one_line_error(
        run_process(SCORE_COMMAND, source, tmp_path / "absent/out.csv"), "there is no directory"
    )


@pytest.mark.parametrize("name", ["preds.csv", "preds.parquet"])
@pytest.mark.parametrize("is_directory_writable", [True, False])
def test_bind_mounted_output_is_overwritten_in_place(
    scorer, source, output, monkeypatch, name, is_directory_writable
):
    def fail_rename(*_):
        raise OSError(errno.EBUSY if is_directory_writable else errno.EROFS, "cannot rename")

    output = output.rename(output.with_name(name))
    monkeypatch.setattr(Path, "replace", fail_rename)
    monkeypatch.setattr(
        os, "access", lambda path, _: is_directory_writable or path != output.parent
    )
    (truncated := source.with_name("cut.csv")).write_text(
        "pickup_zone,dropoff_zone,requested_at\n1,2"
    )
    with pytest.raises(BadFile, match="truncated"):
        score_files(scorer, [source, source, truncated], output, force=True)
    assert_output_unchanged(output)
    score_files(scorer, [source], output, force=True)
    assert (
        len(pl.read_csv(output) if output.suffix == ".csv" else pl.read_parquet(output)) == 20_000
    )
    assert list(output.parent.iterdir()) == [output]


def test_output_keeps_mode_and_owner(source, output):
    output.chmod(0o600)
    owner = (1234, 5678) if os.getuid() == 0 else (os.getuid(), output.stat().st_gid)
    os.chown(output, *owner)
    run_successfully(SCORE_COMMAND, source, output)
    status = output.stat()
    assert (status.st_mode & 0o777, status.st_uid, status.st_gid) == (0o600, *owner)


@pytest.mark.parametrize("name", ["/dev/stdout", "/dev/fd/1", "link.csv"])
def test_stdout_opened_for_append_keeps_its_content(source, tmp_path, name):
    (tmp_path / "link.csv").symlink_to("/dev/stdout")
    (log := tmp_path / "log").write_text("earlier\n")
    with log.open("a") as appended:
        subprocess.run([*SCORE_COMMAND, source, name], stdout=appended, cwd=tmp_path, check=True)
    assert log.read_text().startswith("earlier\nrow_idx,prediction\n0,")


def run_as_command(*lines):
    start = (
        "import click, os",
        "from taxi_eta.commands.shared import run_command as run",
        "def body():",
    )
    script = "\n".join([*start, *(f"    {line}" for line in lines), "run(click.command()(body))"])
    return run_process([sys.executable, "-c", script])


def test_memory_error_gives_one_line_error():
    assert_one_line_error(run_as_command("bytearray(2**60)"), "out of memory")
