"""CPU limits and thread pools of this process."""

import math
import os
import sys
from pathlib import Path

_QUOTA_FILES = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])  # cgroup v2, v1


def count_usable_cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """Return the CPU count of the affinity mask, capped by the quota in directory `cgroup`."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    for file_names in _QUOTA_FILES:
        try:
            quota, period = " ".join((cgroup / name).read_text() for name in file_names).split()
        except OSError:
            continue
        if quota.isdigit():  # "max" and -1 mean no quota
            return min(cores or 1, math.ceil(int(quota) / int(period)))
    return cores or 1


def configure_thread_pools() -> None:
    """Size the thread pools that the user has not set. Call before importing NumPy or Polars.

    By default they are sized by the host's cores, and a container's quota then throttles them.
    """
    cores = str(count_usable_cores())
    for variable in ("POLARS_MAX_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ.setdefault(variable, cores)


def is_polars_fork_unsafe() -> bool:
    """Return whether this process was forked after Polars was imported.

    The child inherits Polars' thread pool without its threads, so a query would deadlock.
    """
    return _forked_after_polars


def _record_fork() -> None:
    global _forked_after_polars
    _forked_after_polars = "polars" in sys.modules


_forked_after_polars = False
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_record_fork)
