"""Forward mode owes nothing to the past, so its function may overwrite what a backward pass would still need."""

from __future__ import annotations

from contextlib import AbstractContextManager

from gradcore.core.context import changed, context
from gradcore.core.op import Op, OpNode
from gradcore.core.storage import Storage
from gradcore.core.tape import tapes
from gradcore.core.tensor import showing

_copy = Op(lambda xp, x: xp.copy(x), name="jvp")


class Keeper:
    """Gives the nodes that have saved some memory a copy of it, just before it is written."""

    def __init__(self) -> None:
        self._savers: dict[Storage, list[tuple[OpNode, int]]] = {}

    def note(self, node: OpNode) -> None:
        for position, saved in enumerate(node.saved or ()):
            if type(saved) is tuple:
                self._savers.setdefault(saved[0], []).append((node, position))

    def before_write(self, storage: Storage) -> None:
        copy = None
        for node, position in self._savers.pop(storage, ()):
            if node.saved is not None and node.saved[position][2] == storage.version:
                form = node.saved[position][1]
                copy = copy or _copy(showing(storage, form.whole))._storage
                # The tape's steps no longer say where this node's values are.
                node.saved[position], node.marks = (copy, form, 0), None
                tapes.on[form.backend].opaque = True


def keeping() -> AbstractContextManager[None]:
    return changed(context, keeper=context.keeper or Keeper())
