"""Holding Ctrl-C back while a tape runs, so that it takes effect whole or not at all."""

from __future__ import annotations

import sys

# `signal` wraps these in conversions to enums, which cost more than a small compiled step.
from _signal import SIGINT, getsignal, signal  # type: ignore[import-not-found]
from _thread import RLock
from contextlib import suppress
from threading import get_ident, main_thread
from types import FrameType
from typing import Any


class Uninterrupted:
    """A block at whose end Ctrl-C is delivered, if it came during the block."""

    _handler: Any = None
    _interrupted = False

    def __enter__(self) -> None:
        if get_ident() == main_thread().ident and callable(getsignal(SIGINT)):
            self._handler = signal(SIGINT, self._hold)

    def _hold(self, number: int, frame: FrameType | None) -> None:
        self._interrupted = True

    def __exit__(self, *exception: object) -> None:
        if self._handler is not None:
            signal(SIGINT, self._handler)
            if self._interrupted:
                self._handler(SIGINT, None)


class _GuardedLock(RLock):  # type: ignore[misc]
    def __enter__(self) -> bool:  # type: ignore[override]
        try:
            return self.acquire()
        except BaseException:
            with suppress(RuntimeError):  # Interrupted while it waited, this thread holds nothing.
                self.release()
            raise


def reentrant_lock() -> RLock:
    """A lock that Ctrl-C never leaves held. Python 3.14 may raise between an `__enter__` in C and its block."""
    return _GuardedLock() if sys.version_info >= (3, 14) else RLock()
