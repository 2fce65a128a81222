"""Putting off Ctrl-C and SIGTERM until the run can be saved."""

from __future__ import annotations

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager


def leave(number: int) -> BaseException:
    """What ends the program as the signal would have."""
    return KeyboardInterrupt() if number == signal.SIGINT else SystemExit(128 + number)


@contextmanager
def deferred(wanted: bool) -> Iterator[list[int]]:
    """A list that the first signal is put in. A second one acts at once."""
    received: list[int] = []

    def note(number: int, frame: object) -> None:
        if received:
            raise leave(number)
        received.append(number)

    wanted = wanted and threading.current_thread() is threading.main_thread()
    usual = (signal.default_int_handler, signal.SIG_DFL)
    numbers = [n for n in (signal.SIGINT, signal.SIGTERM) if wanted and signal.getsignal(n) in usual]
    before = [signal.signal(number, note) for number in numbers]
    try:
        yield received
    finally:
        for number, handler in zip(numbers, before, strict=True):
            signal.signal(number, handler)


@contextmanager
def withheld_from_children() -> Iterator[None]:
    """Processes that start in this block never see Ctrl-C, which leaves it to their parent to end them."""
    if sys.platform == "win32":
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
