"""Runs the README's examples, except `make`, `pip` and `docker`, which have their own tests."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from helpers import ROOT, run_successfully

README = (ROOT / "README.md").read_text(encoding="utf-8")


def find_code_blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", README, re.DOTALL)


COMMANDS = [
    line
    for block in find_code_blocks("sh")
    for line in block.splitlines()
    if line.startswith(("taxi-eta ", "python -c "))
]


@pytest.fixture
def checkout(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return {"cwd": tmp_path, "env": os.environ | {"PATH": path}}


def test_readme_commands_succeed(checkout):
    assert len(COMMANDS) >= 3
    for command in COMMANDS:
        run_successfully(["sh", "-c", command], **checkout)


def test_readme_python_examples_run(checkout):
    assert (
        "p90"
        in run_successfully(
            [sys.executable, "-c", "\n".join(find_code_blocks("python"))], **checkout
        ).stdout
    )


def test_make_help_lists_every_target_in_readme():
    listed = re.findall(
        r"^  (\S+)", run_successfully(["make", "help"], cwd=ROOT).stdout, re.MULTILINE
    )
    assert set(re.findall(r"(?:^|`)make ([a-z-]+)", README, re.MULTILINE)) <= set(listed)
