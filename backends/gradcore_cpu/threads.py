"""How many threads generated code may use."""

from __future__ import annotations

import math
import os
from contextlib import suppress
from pathlib import Path

from gradcore.core.errors import ArgumentError

#: The size of the pool's table in runtime.c.
MOST_THREADS = 64

_chosen: int | None = None


def _container_quota() -> float:
    """The cores' worth of time that a cgroup allows, under version 2 or version 1."""
    root = Path("/sys/fs/cgroup")
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):
            quota, period = map(int, " ".join((root / name).read_text() for name in names).split())
            if quota > 0:
                return quota / period
    return math.inf


def _available() -> int:
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if asked.isdigit() and int(asked):
        return int(asked)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return math.ceil(min(cores, _container_quota()))


def get_num_threads() -> int:
    global _chosen
    if _chosen is None:
        _chosen = min(_available(), MOST_THREADS)
    return _chosen


def set_num_threads(count: int) -> None:
    global _chosen
    if not isinstance(count, int) or count < 1:
        raise ArgumentError(f"The number of threads must be a positive integer, not {count!r}.")
    _chosen = min(count, MOST_THREADS)
