"""Shared fixtures. Imports are lazy, since test_submission.py runs with only pytest installed."""

import os
from contextlib import suppress
from pathlib import Path

import pytest

with suppress(ModuleNotFoundError):
    from hypothesis import settings

    settings.register_profile(
        "seeded", derandomize=True, database=None, deadline=None, max_examples=60
    )
    settings.load_profile("seeded")


@pytest.fixture(scope="session")
def scorer():
    from taxi_eta import Scorer

    return Scorer()


@pytest.fixture(scope="session")
def real_trips():
    """Return the directory that contains tlc/ and samples/."""
    if not (directory := os.environ.get("TAXI_ETA_REAL_TRIPS")):
        pytest.skip("TAXI_ETA_REAL_TRIPS is not set")
    return Path(directory)


@pytest.fixture
def taxi_eta(tmp_path, monkeypatch):
    """Return a function that runs the CLI in-process, in `tmp_path`. Exceptions propagate."""
    from click.testing import CliRunner

    from taxi_eta.commands.cli import cli

    monkeypatch.chdir(tmp_path)

    def invoke_cli(*arguments, status=0):
        result = CliRunner().invoke(cli, [*map(str, arguments)], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return invoke_cli
