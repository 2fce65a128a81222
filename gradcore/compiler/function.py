"""`compile`: a hint that a function's arithmetic is one piece, worth compiling at its first call."""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Callable, Mapping
from typing import Any, Generic, ParamSpec, TypeVar, overload

from gradcore.compiler.program import Program
from gradcore.core import devices
from gradcore.core.context import context
from gradcore.core.errors import ArgumentError, CompileError
from gradcore.core.player import MOST_PROGRAMS
from gradcore.core.tape import run_tapes
from gradcore.core.trees import outlive_scope

P = ParamSpec("P")
R = TypeVar("R")

_HINTS = "mode", "fullgraph", "dynamic", "backend", "options", "disable"


class CompiledFunction(Generic[P, R]):
    """What `compile` returns. It has the attributes of the function or module that it wraps."""

    def __init__(self, function: Callable[P, R]) -> None:
        if not callable(function):
            raise ArgumentError(f"compile needs a function or a module, not {type(function).__name__}.")
        self._function = function
        self._programs: dict[Program, None] = {}
        self._forgotten = 0
        for name in ("__module__", "__name__", "__qualname__", "__doc__"):
            if hasattr(function, name):
                setattr(self, name, getattr(function, name))
        self.__wrapped__ = function

    @property
    def recordings(self) -> int:
        """How many different programs its calls have run."""
        return self._forgotten + len(self._programs)

    @property
    def _orig_mod(self) -> Callable[P, R]:
        """PyTorch's name for what is wrapped."""
        return self._function

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """A compiled module is one, to `isinstance`."""
        return type(self._function if hasattr(self._function, "state_dict") else self)

    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **options: Any) -> Any:
        """The module's own, which also takes the keys that PyTorch gives a compiled module, `_orig_mod.` first."""
        plain = {key.removeprefix("_orig_mod."): value for key, value in state_dict.items()}
        return self.__getattr__("load_state_dict")(plain, *args, **options)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        hint = context.hint
        if hint.programs is not None:
            return self._function(*args, **kwargs)
        run_tapes()
        try:
            hint.programs = self._programs
            returned = self._function(*args, **kwargs)
            scoped = run_tapes(may_fly=True)
        finally:
            hint.programs = None
        if len(self._programs) > MOST_PROGRAMS:
            del self._programs[next(iter(self._programs))]
            self._forgotten += 1
        if scoped:
            outlive_scope(returned)
        return returned

    def source(self, device: str = "cpu") -> str:
        """The code of its latest program for "cpu" or "cuda", whether or not that device is here."""
        if not self._programs:
            raise CompileError("There is no program. Call the function first, with a compiler and compiling on.")
        return str(devices.package(device).source(next(reversed(self._programs))))

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        is_method = instance is not None and isinstance(self._function, types.FunctionType)
        return types.MethodType(self, instance) if is_method else self

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "_function":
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
        if name.startswith("_"):
            super().__setattr__(name, value)
        else:
            setattr(self._function, name, value)

    def __reduce__(self) -> str | tuple[Any, ...]:
        name: str = getattr(self, "__qualname__", "")
        if getattr(sys.modules.get(self.__module__), name, None) is self:
            return name
        return CompiledFunction, (self._function,)


@overload
def compile(function: Callable[P, R], **hints: Any) -> CompiledFunction[P, R]: ...
@overload
def compile(**hints: Any) -> Callable[[Callable[P, R]], CompiledFunction[P, R]]: ...
def compile(function: Any = None, **hints: Any) -> Any:
    """Compile a function's arithmetic at its first call, as one piece. Without this, it is compiled once it repeats.

    The function's Python runs at every call, and gradients flow through it. PyTorch's `mode`, `fullgraph`, `dynamic`,
    `backend` and `options` are accepted and change nothing. With `disable=True`, the function is returned as it is.
    """
    if unknown := hints.keys() - _HINTS:
        raise ArgumentError(f"compile has no argument {unknown.pop()!r}. It takes {', '.join(_HINTS)}.")
    if function is None:
        return functools.partial(compile, **hints)
    return function if hints.get("disable") else CompiledFunction(function)
