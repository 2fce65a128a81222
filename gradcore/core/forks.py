"""Holding every tape still across a fork. None may be half run, or locked by a thread that the child will not have."""

from __future__ import annotations

import os
import threading
import weakref
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gradcore.core.tape import Tape

_every_tape: weakref.WeakSet[Tape] = weakref.WeakSet()
_held: list[Tape] = []
_one_fork, _no_new_tapes = threading.Lock(), threading.Lock()


def watch(tape: Tape) -> None:
    with _no_new_tapes:
        _every_tape.add(tape)


def _before() -> None:
    _one_fork.acquire()
    _no_new_tapes.acquire()
    while loose := set(_every_tape).difference(_held):
        _no_new_tapes.release()  # A thread that is using one tape may need another before it lets go.
        for tape in loose:
            tape.lock.acquire()
            _held.append(tape)
            tape.backend.land()
        _no_new_tapes.acquire()


def _after() -> None:
    while _held:
        _held.pop().lock.release()
    _one_fork.release()
    _no_new_tapes.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_after, after_in_child=_after)
