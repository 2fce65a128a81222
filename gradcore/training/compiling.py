"""Choosing which of a fit's tapes to compile, in a way that a resumed run repeats."""

from __future__ import annotations

import re
import weakref
import zlib
from collections.abc import Callable, Mapping
from typing import Any

from gradcore.compiler.function import CompiledFunction
from gradcore.core.context import context
from gradcore.core.form import Form
from gradcore.core.player import MOST_PROGRAMS, MOST_PROGRAMS_ON_REQUEST
from gradcore.core.steps import Route

#: After the first few, a tape is compiled at this run, while the player has room to keep them all.
_RUNS, _MOST_CHOSEN = 8, MOST_PROGRAMS * 3 // 4
#: The tapes whose runs are counted. Those that never repeat are forgotten, the oldest first.
_MOST_COUNTED = 1024


def _digest(route: Route) -> int:
    """A name that is the same in every process. Tapes that share one are only chosen together."""
    parts = []
    for step in route.last.path():
        operands = [(x.kind.shape, x.kind.views) if type(x.kind) is Form else x.kind or x.where for x in step.operands]
        parts.append((step.operation.name, step.options, operands))
    return zlib.crc32(re.sub(r"0x[0-9a-fA-F]+", "", repr(parts)).encode())


class Compilable:
    """A function that may be compiled. A program rounds differently from its ops, so the choices go in checkpoints."""

    def __init__(self, function: Callable[..., Any], wanted: bool) -> None:
        self._compiled = CompiledFunction(function)
        self._chosen: set[int] = set()
        self._runs: dict[int, int] = {}
        self._digests: weakref.WeakKeyDictionary[Route, int] = weakref.WeakKeyDictionary()
        #: Call this. It is an attribute, to keep a Python frame out of the training loop.
        self.run: Callable[..., Any] = self._run_compiled if wanted else function

    @property
    def compiled(self) -> bool:
        return self._compiled.recordings > 0

    def state(self) -> dict[str, Any]:
        return {"chosen": sorted(self._chosen), "runs": dict(self._runs)}

    def load(self, state: Mapping[str, Any]) -> None:
        self._chosen, self._runs = set(state["chosen"]), dict(state["runs"])

    def _run_compiled(self, *args: Any) -> Any:
        hint = context.hint
        outer, hint.chooses = hint.chooses, self._chooses
        try:
            return self._compiled(*args)
        finally:
            hint.chooses = outer

    def _chooses(self, route: Route) -> bool:
        if (digest := self._digests.get(route)) is None:
            digest = self._digests[route] = _digest(route)
        if digest in self._chosen:
            return True
        runs = self._runs.pop(digest, 0) + 1
        if len(self._chosen) < (_MOST_CHOSEN if runs >= _RUNS else MOST_PROGRAMS_ON_REQUEST):
            self._chosen.add(digest)
            return True
        self._runs[digest] = runs
        if len(self._runs) > _MOST_COUNTED:
            del self._runs[next(iter(self._runs))]
        return False
