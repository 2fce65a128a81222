"""Seeing what the tape does without a clock: the programs that it builds and launches, and the memory in use."""

import os
import tracemalloc
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from unittest import mock

import pytest

from gradcore_cpu.executable import CpuExecutable


@dataclass
class Programs:
    built: list = field(default_factory=list)
    launches: int = 0


@contextmanager
def watching_programs() -> Iterator[Programs]:
    """The CPU's programs, on every thread."""
    seen, build, launch = Programs(), CpuExecutable.__init__, CpuExecutable._fill_step

    def counted_build(self, program, *args, **options):
        seen.built.append(program)
        build(self, program, *args, **options)

    def counted_launch(*args, **options):
        seen.launches += 1
        return launch(*args, **options)

    with mock.patch.multiple(CpuExecutable, __init__=counted_build, _fill_step=counted_launch):
        yield seen


def compiling(mode):
    return mock.patch.dict(os.environ, GRADCORE_COMPILE=mode)


def on_a_new_thread(function, *args):
    """A new thread has a tape that has seen nothing."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *args).result(timeout=600)


def resident_bytes():
    if not os.path.exists("/proc/self/statm"):
        pytest.skip("resident memory is read from /proc")
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def peak_bytes(function):
    """The most that Python and NumPy had allocated at once during a call."""
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
