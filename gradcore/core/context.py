"""What the current thread is doing: tracking gradients, using an arena, recording."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Protocol

from gradcore.core.errors import CompileError

if TYPE_CHECKING:
    from gradcore.core.arena import Arena
    from gradcore.core.backend import Backend
    from gradcore.core.primitives import Array, Namespace
    from gradcore.core.random import Generator
    from gradcore.core.storage import Storage
    from gradcore.core.tensor import Tensor

Put = Callable[[Any], None]


class Watcher(Protocol):
    """Collects the Python values that a recording relies on."""

    def value(self, label: str, get: Callable[[], object], put: Put | None = None, *, announced: bool = False) -> None:
        """Record again once `get()` changes. `announced` promises that every change calls `announce_change`.

        If the function stores a tensor there, each replay stores its own through `put`.
        """

    def switch(self, label: str, owner: object, name: str) -> None:
        """Watch an announced attribute that the function may itself set, as replays then do too."""

    def explore(self, label: str, value: object) -> None:
        """Watch whatever can be read through `value`. An object's `_watch(watcher, label)` method takes over."""


class Recorder(Protocol):
    """What the core tells the compiler while a function is being recorded."""

    @property
    def watcher(self) -> Watcher: ...

    def namespace(self, backend: Backend) -> Namespace: ...

    def created(self, tensor: Tensor) -> None: ...

    def wrapped(self, storage: Storage) -> None:
        """The function has wrapped an array, which it may make anew at each call."""

    def part_from_aliases(self, tensor: Tensor) -> None:
        """Let the function's other tensors over this one's memory keep their present values."""

    def read(self, tensor: Tensor) -> Array:
        """The symbolic value of the tensor's whole storage."""

    def write(self, storage: Storage, value: Array) -> None: ...

    def constant(self, backend: Backend, array: Array) -> Array: ...

    def scalars(self, count: int, get: Callable[[], Sequence[float]]) -> list[Array]:
        """Numbers that `get` supplies anew at each call. They promote like Python floats."""

    def draw(self, generator: Generator) -> list[Array]:
        """The generator's next key, anew at each call."""

    def get_grad(self, tensor: Tensor) -> Tensor | None: ...

    def set_grad(self, tensor: Tensor, grad: Tensor | None) -> None: ...


class Context(threading.local):
    grad_enabled = True
    arena: Arena | None = None
    recorder: Recorder | None = None
    generator: Generator | None = None
    #: The work at hand will be over before any compilation could repay itself.
    brief = False
    backward_passes = 0


context = Context()


@contextmanager
def changed(**settings: Any) -> Iterator[None]:
    """Set fields of the context for the length of a block."""
    before = {name: getattr(context, name) for name in settings}
    vars(context).update(settings)
    try:
        yield
    finally:
        vars(context).update(before)


def refuse_while_recording(action: str, remedy: str) -> None:
    if context.recorder is not None:
        raise CompileError(f"Cannot {action} inside a compiled function, whose Python runs only once. {remedy}")


class Changes:
    """Counts changes to modules and tensors, so that a replay can skip their guards when there were none."""

    count = 0


changes = Changes()


def announce_change() -> None:
    changes.count += 1
