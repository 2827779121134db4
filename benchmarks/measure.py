"""Measures the wall time and peak memory of whole processes."""

import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

# A child inherits its parent's peak memory, so a small intermediate process starts the command.
_MEASURING_SCRIPT = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def measure_commands(commands: Mapping[str, Sequence[object]], rounds: int) -> dict[str, Cost]:
    """Return each command's median cost. Runs are interleaved, so that noise affects all alike."""
    runs = np.array(
        [[_measure_once(command) for command in commands.values()] for _ in range(rounds)]
    )
    return {name: Cost(*cost) for name, cost in zip(commands, np.median(runs, axis=0), strict=True)}


def _measure_once(command: Sequence[object]) -> Cost:
    wrapped = [sys.executable, "-S", "-c", _MEASURING_SCRIPT, *map(str, command)]
    seconds, peak = subprocess.check_output(wrapped, text=True).split()
    return Cost(float(seconds), int(peak) * (1 if sys.platform == "darwin" else 1024) / 1e6)
