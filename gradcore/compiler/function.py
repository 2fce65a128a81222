"""The `compile` decorator: choosing, for each call, between a replay, a new recording and eager execution."""

from __future__ import annotations

import functools
import os
import sys
import threading
import types
import warnings
import weakref
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar

from gradcore.compiler.call import Call
from gradcore.compiler.checking import replay_and_compare
from gradcore.compiler.recording import Recording, loses_history
from gradcore.compiler.trees import map_leaves
from gradcore.core import devices
from gradcore.core.autograd import Severed
from gradcore.core.backend import CannotCompile
from gradcore.core.context import Watcher, changed, context
from gradcore.core.errors import ArgumentError, CompileError, GradcoreWarning
from gradcore.core.tensor import Tensor
from gradcore.ops.conversion import clone

P = ParamSpec("P")
R = TypeVar("R")

MOST_RECORDINGS = 32

#: Reasons that hold for a whole device, which are given once however many functions they affect.
_warned_of: set[str] = set()


_living: weakref.WeakSet[CompiledFunction[Any, Any]] = weakref.WeakSet()


def _renew_locks() -> None:
    """A thread that held one at a fork does not exist in the child."""
    for function in _living:
        function._lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_locks)


def compile_mode() -> str:
    mode = os.environ.get("GRADCORE_COMPILE") or "1"
    if mode not in ("0", "1", "check"):
        raise ArgumentError(f"GRADCORE_COMPILE must be 0, 1 or check, not {mode!r}.")
    return mode


class CompiledFunction(Generic[P, R]):
    """What `gradcore.compile` returns. Other attributes are those of the function or module that it wraps."""

    #: How many times the function has been recorded.
    recordings: int

    def __init__(self, function: Callable[P, R], *, _quiet: bool = False) -> None:
        if not callable(function):
            raise ArgumentError(f"compile takes a function, not {type(function).__name__}.")
        self._function = function
        self._quiet = _quiet
        self._mode = compile_mode()
        self._by_key: dict[tuple[Any, ...], list[Recording]] = {}
        self._eager_keys: set[tuple[Any, ...]] = set()
        self._latest: Recording | None = None
        self._latest_key: tuple[Any, ...] = ()
        self._warned_of: set[str] = set()
        # A recording's temporaries serve one call at a time.
        self._lock = threading.RLock()
        _living.add(self)
        self.recordings = 0
        functools.update_wrapper(self, function, updated=())

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if context.recorder is not None:
            return self._function(*args, **kwargs)
        mode, call = self._mode, Call(args, kwargs)
        with self._lock:
            recording = None if mode == "0" else self._recording_for(call)
            if recording is None:
                detach = functools.partial(_detached, context.backward_passes)
                returned = map_leaves(self._function(*args, **kwargs), detach)
            elif mode == "check" and recording.spent_by is None:
                returned = replay_and_compare(self._function, recording, call)
            else:
                returned = recording.replay(call)
        return returned  # type: ignore[no-any-return]

    def source(self, device: str = "cpu") -> str:
        """The code that the latest recording gives on "cpu" or "cuda", whether or not that device is here."""
        if self._latest is None:
            raise CompileError("There is no recording. Call the function first, with a compiler and compiling on.")
        return str(devices.package(device).source(self._latest.program))

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        is_method = instance is not None and isinstance(self._function, types.FunctionType)
        return types.MethodType(self, instance) if is_method else self

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        found = getattr(self._function, name)
        if not isinstance(found, types.MethodType):
            return found

        @functools.wraps(found)
        def chained(*args: Any, **kwargs: Any) -> Any:
            returned = found(*args, **kwargs)
            return self if returned is self._function else returned

        return chained

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_") or name == "recordings":
            super().__setattr__(name, value)
        else:
            setattr(self._function, name, value)

    def __reduce__(self) -> str | tuple[Any, ...]:
        name: str = getattr(self, "__qualname__", "")
        if getattr(sys.modules.get(self.__module__), name, None) is self:
            return name
        return functools.partial(CompiledFunction, _quiet=self._quiet), (self._function,)

    def _watch(self, watcher: Watcher, label: str) -> None:
        watcher.explore(label, self._function)

    def _recording_for(self, call: Call) -> Recording | None:
        cause = None
        try:
            for recording in self._by_key.get(call.key, ()):
                broken = recording.guards.broken()
                if broken is None:
                    break
                cause = cause or broken
            else:
                if call.key in self._eager_keys:
                    return None
                recording = self._record(call, cause)
            recording.refuse_aliases(call)
        except CannotCompile as reason:
            self._warn(reason)
            return None
        return recording

    def _record(self, call: Call, cause: str | None) -> Recording:
        if self._latest is not None and self.recordings >= MOST_RECORDINGS:
            if self._latest.spent_by is not None:
                cause = f"{self._latest.spent_by}, which it rebinds (update a tensor in place instead),"
            cause = cause or call.difference(self._latest_key)
            raise CannotCompile(f"it has been recorded {self.recordings} times, and {cause} keeps changing")
        try:
            recording = Recording(self._function, call)
        except CannotCompile:
            if len(self._eager_keys) < MOST_RECORDINGS:
                self._eager_keys.add(call.key)
            raise
        if recording.spent_by is None:
            self._by_key.setdefault(call.key, []).insert(0, recording)
        self._latest, self._latest_key = recording, call.key
        self.recordings += 1
        return recording

    def _warn(self, reason: CannotCompile) -> None:
        warned = _warned_of if reason.whole_device else self._warned_of
        if not self._quiet and str(reason) not in warned:
            warned.add(str(reason))
            name = getattr(self._function, "__name__", type(self._function).__name__)
            warnings.warn(f"{name} runs eagerly, because {reason}.", GradcoreWarning, stacklevel=4)


def _detached(passes_before: int, leaf: object) -> object:
    """Eager results keep the same promises as replayed ones: no history, and memory of their own."""
    if not isinstance(leaf, Tensor):
        return leaf
    with changed(arena=None):
        result = clone(leaf.detach())
    if loses_history(leaf, passes_before):
        result._severed = Severed(leaf._backend)
    return result


def compile(function: Callable[P, R]) -> CompiledFunction[P, R]:
    """Record a function of tensors once, and replay it as generated code. Use it on a whole training step.

    Python side effects, such as printing, happen only while it is recorded. Results are detached.
    """
    return CompiledFunction(function)
