"""A step that the pool runs while Python goes on to note the next one. A process has at most one."""

from __future__ import annotations

import atexit
import ctypes
import threading
from collections.abc import Sequence
from typing import NamedTuple

from gradcore.core.backend import HostArray

#: More than any table has.
_ALL_ROWS = (1 << 31) - 1


class Memory(NamedTuple):
    """All that a step touches, which must outlive it."""

    results: list[HostArray]
    #: After how many of the table's rows each result is complete.
    rows: Sequence[int]
    rest: object


class CpuFlight:
    #: The one that may still be running.
    current: CpuFlight | None = None
    #: Who may start one. No other thread may, nor this one at exit, since the interpreter would free its memory.
    starter: threading.Thread | None = threading.main_thread()

    def __init__(self, runtime: ctypes.CDLL, memory: Memory) -> None:
        self._runtime = runtime
        #: None once it has landed.
        self.memory: Memory | None = memory

    def start(self, step: object) -> None:
        try:
            self._runtime.start_step(step)
        finally:  # Even if a signal's handler raises as that returns.
            CpuFlight.current = self

    def wait_for_rows(self, rows: int) -> int:
        """0, or one more than the number of the row that stopped the step."""
        return int(self._runtime.await_rows(rows))

    def wait_for(self, array: HostArray) -> None:
        if memory := self.memory:
            for result, rows in zip(memory.results, memory.rows, strict=True):
                if result is array:
                    self.wait_for_rows(rows)
                    return
            self.land()

    def land(self) -> None:
        if self.memory:
            self.wait_for_rows(_ALL_ROWS)
            self.memory = None


def land() -> None:
    if CpuFlight.current is not None:
        CpuFlight.current.land()


@atexit.register
def _land_for_good() -> None:
    CpuFlight.starter = None
    land()
