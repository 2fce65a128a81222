"""A step that the pool runs while Python goes on to note the next one. A process has at most one."""

from __future__ import annotations

import atexit
import ctypes
from collections.abc import Sequence

from gradcore.core.backend import HostArray

#: More than any table has.
_ALL_ROWS = (1 << 31) - 1


class CpuFlight:
    #: The one that may still be running.
    current: CpuFlight | None = None

    def __init__(self, runtime: ctypes.CDLL, results: list[HostArray], rows: Sequence[int], held: object) -> None:
        """Each result is complete after its count of `rows`. `held` keeps alive all else that the step touches."""
        self._await_rows = runtime.await_rows
        self._cargo: tuple[list[HostArray], Sequence[int], object] | None = results, rows, held

    def wait_for_rows(self, rows: int) -> int:
        """0, or one more than the number of the row that stopped the step."""
        return int(self._await_rows(rows))

    def wait_for(self, array: HostArray) -> None:
        if cargo := self._cargo:
            for result, rows in zip(cargo[0], cargo[1], strict=True):
                if result is array:
                    self._await_rows(rows)
                    return
            self.land()

    def land(self) -> None:
        if self._cargo:
            self._await_rows(_ALL_ROWS)
            self._cargo = None


@atexit.register  # The interpreter is about to free the step's memory.
def land() -> None:
    if CpuFlight.current is not None:
        CpuFlight.current.land()
