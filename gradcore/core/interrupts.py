"""Holding Ctrl-C back while a tape runs, so that it takes effect whole or not at all."""

from __future__ import annotations

# `signal` wraps these in conversions to enums, which cost more than a small compiled step.
from _signal import SIGINT, getsignal, signal  # type: ignore[import-not-found]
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
