"""Reading a pickle without running it.

Every class or function that it names is replaced by an inert record of how it would have been called. `Builder` then
makes values from the few such calls that it knows, and refuses the rest.
"""

from __future__ import annotations

import argparse
import collections
import io
import pickle
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any, ClassVar

import numpy as np

from gradcore.core.backend import HostArray
from gradcore.core.errors import DataError
from gradcore.serialization.trust import FACTORIES


class PickledCall:
    """What a pickle asks for: `name(*args)`, and then this state and these items."""

    name: ClassVar[str]
    args: tuple[Any, ...]
    state: Any
    pairs: list[tuple[Any, Any]]
    items: list[Any]

    def __new__(cls, *args: Any) -> PickledCall:
        call = super().__new__(cls)
        call.args, call.state, call.pairs, call.items = args, None, [], []
        return call

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.pairs.append((key, value))

    def append(self, item: Any) -> None:
        self.items.append(item)


def _called(name: str) -> type[PickledCall]:
    """A new class each time, since a pickle can set attributes on whatever it is given."""
    return type("PickledCall", (PickledCall,), {"name": name})


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type[PickledCall]:
        module = module.replace("__builtin__", "builtins").replace("numpy._core", "numpy.core")
        return _called(f"{module}.{name}")

    def persistent_load(self, pid: Any) -> PickledCall:
        return _called("persistent")(pid)


def recorded(stream: IO[bytes], encoding: str = "utf-8") -> Any:
    """The next pickle in a stream, with a `PickledCall` for each object that is not of a built-in type."""
    return _InertUnpickler(stream, encoding=encoding).load()


def _numpy_dtype(code: str, *flags: object, state: Any) -> np.dtype[Any]:
    dtype = np.dtype(str(code)).newbyteorder(state[1])
    if dtype.kind not in "biufOSU":
        raise ValueError(f"it has an array of {dtype}")
    return dtype


def _numpy_array(content: Any, dtype: np.dtype[Any], shape: Any, order: Any = "C") -> HostArray:
    content = content.encode("latin-1") if isinstance(content, str) else content
    return np.frombuffer(content, dtype).reshape(shape, order=order).astype(dtype.newbyteorder("="))


def _reconstructed(*unused: object, state: Any) -> HostArray:
    _, shape, dtype, by_columns, content = state
    if dtype.kind == "O":  # Its cells are a list, by rows.
        return np.fromiter(content, object).reshape(shape)
    return _numpy_array(content, dtype, shape, "F" if by_columns else "C")


#: How to make each value, from a call's arguments. Items are added afterwards.
_MAKERS: dict[str, Callable[..., Any]] = {
    "collections.OrderedDict": collections.OrderedDict,
    "collections.Counter": collections.Counter,
    "collections.defaultdict": lambda factory=None: collections.defaultdict(factory),
    "collections.deque": collections.deque,
    "builtins.set": set,
    "builtins.frozenset": frozenset,
    "builtins.range": range,
    "builtins.xrange": range,
    "builtins.bytes": lambda: b"",
    "builtins.bytearray": lambda content=b"": bytearray(memoryview(content)),
    "_codecs.encode": lambda text, encoding: text.encode("latin-1"),  # How old protocols write bytes.
    "numpy.core.multiarray.scalar": lambda dtype, content: _numpy_array(content, dtype, ())[()],
    "numpy.core.numeric._frombuffer": _numpy_array,
    **{f"pathlib{inner}.{kind}Path": Path for inner in ("", "._local") for kind in ("Posix", "Windows")},
}
#: These need the call's state too.
_MAKERS_WITH_STATE: dict[str, Callable[..., Any]] = {
    "numpy.dtype": _numpy_dtype,
    "numpy.core.multiarray._reconstruct": _reconstructed,
    "argparse.Namespace": lambda state: argparse.Namespace(**state or {}),
    "types.SimpleNamespace": lambda state: SimpleNamespace(**state or {}),
}
#: Classes that are only ever arguments. Old protocols call `int` "long".
_MARKERS = {"numpy.ndarray": None, "builtins.long": int} | {f"builtins.{n}": kind for n, kind in FACTORIES.items()}


class Builder:
    """Makes plain values, containers and NumPy arrays. `makers` and `constants` are what else it knows, by name."""

    def __init__(self, file: str) -> None:
        self.file, self.makers = file, dict(_MAKERS)
        self.constants: dict[str, Any] = dict(_MARKERS)
        self._built: dict[int, Any] = {}

    def build(self, part: Any) -> Any:
        if isinstance(part, type) and issubclass(part, PickledCall):
            return self.constants[part.name] if part.name in self.constants else self.unknown(part.name)
        if not isinstance(part, PickledCall | dict | list | tuple | set | frozenset):
            return part
        if id(part) not in self._built:
            self._built[id(part)] = self._made(part), part
        return self._built[id(part)][0]

    def _made(self, part: Any) -> Any:
        if isinstance(part, dict):
            return {self.build(key): self.build(value) for key, value in part.items()}
        if not isinstance(part, PickledCall):
            return type(part)(map(self.build, part))
        name = type(part).name
        if name in _MAKERS_WITH_STATE:
            return _MAKERS_WITH_STATE[name](*self.build(part.args), state=self.build(part.state))
        made = (self.makers.get(name) or self.unknown(name))(*self.build(part.args))
        for key, value in part.pairs:
            made[self.build(key)] = self.build(value)
        for item in part.items:
            made.append(self.build(item))
        return made

    def unknown(self, name: str) -> Any:
        raise DataError(
            f"{self.file} holds a pickled {name}, and gradcore never runs code from a file. It reads tensors, arrays "
            "and plain values, so for a model, save its state_dict()."
        )


def plain_values(file: str, content: bytes) -> Any:
    """What a pickle of containers and arrays holds, even if Python 2 wrote it."""
    return Builder(file).build(recorded(io.BytesIO(content), "latin-1"))
