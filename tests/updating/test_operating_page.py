"""Runs the commands of docs/operating.md as written, with a directory as the TLC's site."""

import re
import shlex
import sys

import pytest

from helpers import ROOT, run_successfully, write_parquet
from synthetic_trips import generate_trips
from taxi_eta.bundle.migration import read_bundle

PAGE = (ROOT / "docs/operating.md").read_text(encoding="utf-8")


def extract_lines(language):
    return "".join(re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)).splitlines()


def list_first_days(directory):
    return [update["first_day"] for update in read_bundle(directory).manifest["updates"]]


@pytest.fixture
def install_directory(scorer, tmp_path):
    """Return a directory whose bin/taxi-eta reads --latest from a local directory."""
    february = generate_trips(scorer, 3_000, "2024-02-01")
    write_parquet(february, tmp_path / "site/trip-data/yellow_tripdata_2024-02.parquet")
    (command := tmp_path / "bin/taxi-eta").parent.mkdir()
    command.write_text(
        "#!/bin/sh\n"
        f'case "$*" in *--latest*) set -- "$@" --tlc {shlex.quote(str(tmp_path))}/site;; esac\n'
        f'exec {shlex.quote(sys.executable)} -m taxi_eta "$@"\n'
    )
    command.chmod(0o755)
    return tmp_path


def test_commands_exit_with_documented_status(scorer, install_directory):
    # Traffic speeds up permanently in March, and further in April only.
    for name, month, factor in (("march", 3, 0.88), ("april", 4, 0.78), ("may", 5, 0.88)):
        trips = generate_trips(scorer, 10_000, f"2024-{month:02}-01", 28, duration_factor=factor)
        write_parquet(trips, install_directory / f"{name}.parquet")
    write_parquet(trips[:100, :3], install_directory / "requests.parquet")

    script = ['PATH="$PWD/bin:$PATH"']
    for line in extract_lines("sh"):
        command, _, comment = line.partition("#")
        status = 4 if "exits 4" in comment else 0
        script.append(
            f"{command}; [ $? = {status} ] || {{ echo {shlex.quote(line)} >&2; exit 1; }}"
        )
    steps = {line.split()[1] for line in extract_lines("sh") if line.startswith("taxi-eta ")}
    assert steps == {"score", "grade", "update", "rollback", "info"}
    stdout = run_successfully(["sh", "-c", "\n".join(script)], cwd=install_directory).stdout
    assert "s worse than bundle" in stdout
    assert list_first_days(install_directory / "prod") == ["2024-02-01", "2024-03-01"]


def test_cron_line_learns_each_month_once_with_empty_stderr(scorer, install_directory):
    (line,) = extract_lines("cron")
    command = line.split(maxsplit=5)[5].replace("/opt/eta", shlex.quote(str(install_directory)))

    def run_cron():
        assert run_successfully(["sh", "-c", command], cwd="/").stderr == ""
        return list_first_days(install_directory / "prod")

    assert run_cron() == run_cron() == ["2024-02-01"]
    assert "Nothing new" in (install_directory / "update.log").read_text()
    march = generate_trips(scorer, 3_000, "2024-03-01")
    write_parquet(march, install_directory / "site/trip-data/yellow_tripdata_2024-03.parquet")
    assert run_cron() == ["2024-02-01", "2024-03-01"]
