"""Noticing when a Python value that a recording relied on has changed."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gradcore.core.context import changes

PLAIN = (bool, int, float, str, bytes, type(None), np.generic, range, slice, frozenset)


def same(a: object, b: object) -> bool:
    if a is b:
        return True
    if type(a) is not type(b):
        return False
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(map(same, a, b))
    return isinstance(a, PLAIN) and (repr(a) == repr(b) if isinstance(a, float | np.floating) else bool(a == b))


class Guard(NamedTuple):
    label: str
    get: Callable[[], object]
    expected: object


class Guards:
    """The values that one recording needs to find unchanged."""

    def __init__(self, polled: Sequence[Guard], announced: Sequence[Guard]) -> None:
        self._polled, self._announced = polled, announced
        self._getters = [guard.get for guard in polled]
        self._expected = [guard.expected for guard in polled]
        self._checked_at = -1

    def broken(self) -> str | None:
        """What has changed, if anything has."""
        suspects: Sequence[Guard] = ()
        if not all(map(operator.is_, map(operator.call, self._getters), self._expected)):
            suspects = self._polled
        now = changes.count
        if self._checked_at != now:
            suspects = [*suspects, *self._announced]
        for label, get, expected in suspects:
            if not same(get(), expected):
                return label
        self._checked_at = now
        return None
