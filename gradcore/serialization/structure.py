"""A saved value as JSON, in which names stand for its tensors. docs/formats.md lists the entries."""

from __future__ import annotations

import base64
import collections
import enum
import math
from collections.abc import Callable, Collection, Mapping
from pathlib import Path, PurePath
from types import SimpleNamespace
from typing import Any

import numpy as np

from gradcore.core import dtypes
from gradcore.core.backend import HostArray
from gradcore.core.devices import device
from gradcore.core.errors import DTypeError
from gradcore.core.tensor import Tensor
from gradcore.nn.parameter import Parameter
from gradcore.nn.tree import unwrapped
from gradcore.serialization.elements import taken_over
from gradcore.serialization.trust import FACTORIES, Trust, name_of

FORMAT_VERSION = 2

#: Values that plainer ones describe: for each entry's key, the type, the way to those, and the way back.
_DESCRIBED: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "dtype": (dtypes.dtype, lambda x: x.name, dtypes.named),
    "device": (device, str, device),
    "path": (PurePath, str, Path),
    "bytes": (bytes, lambda x: base64.b64encode(x).decode(), base64.b64decode),
    "range": (range, lambda x: [x.start, x.stop, x.step], lambda x: range(*x)),
    "set": (set, lambda x: sorted(x, key=repr), set),
    "frozenset": (frozenset, lambda x: sorted(x, key=repr), frozenset),
    "deque": (collections.deque, lambda x: [list(x), x.maxlen], lambda x: collections.deque(*x)),
}


def _is_its_attributes(kind: Any) -> bool:
    """Whether an empty object and its attributes make a whole one, so that no constructor need run."""
    made_plainly = kind.__new__ is object.__new__ and kind.__reduce__ is object.__reduce__ and kind is not object
    return kind is SimpleNamespace or (made_plainly and not any(vars(base).get("__slots__") for base in kind.__mro__))


def _kind_of_dict(value: Mapping[Any, Any]) -> dict[str, Any]:
    """What it gives for a missing key, where that can be said."""
    for name, factory in FACTORIES.items():
        if isinstance(value, collections.defaultdict) and value.default_factory is factory:
            return {"default": name}
    return {"counter": True} if isinstance(value, collections.Counter) else {}


class StructureEncoder:
    def __init__(self, storable: Collection[str]) -> None:
        self.stored: dict[str, HostArray] = {}
        #: The oldest format that has all the entries so far.
        self.version = 1
        self._storable = storable
        self._first_names: dict[object, str] = {}
        #: By `id`: the name of a tensor or the number of an object, and the thing itself, so that the id stays its own.
        self._seen: dict[int, tuple[str | int, object]] = {}

    def encode(self, value: Any, path: str) -> Any:
        if isinstance(value, Tensor):
            return self._tensor(value, path)
        if isinstance(value, np.ndarray):
            if value.dtype.kind in "OU":
                self.version, cells = FORMAT_VERSION, self.encode(value.ravel().tolist(), path)
                return {"cells": cells, "shape": list(value.shape), "text": value.dtype.kind == "U"}
            if value.dtype.name not in self._storable:
                raise DTypeError(f"Cannot save the array of {value.dtype} at {path or 'the top'!r}. Save its tolist().")
            return {"array": self._store(value, path)}
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": repr(value)}
        if value is None or isinstance(value, int | float | str):
            return value
        prefix = f"{path}." if path else ""
        if isinstance(value, Mapping):
            pairs = [[self.encode(k, path), self.encode(v, f"{prefix}{k}")] for k, v in value.items()]
            return {"dict": pairs, **_kind_of_dict(value)}
        if isinstance(value, list | tuple):
            items = [self.encode(item, f"{prefix}{n}") for n, item in enumerate(value)]
            named = {"class": name_of(type(value))} if hasattr(value, "_fields") else {}
            return items if isinstance(value, list) else {"tuple": items, **named}
        self.version = FORMAT_VERSION
        return self._other(unwrapped(value), path)

    def _store(self, array: HostArray, path: str) -> str:
        name = path or "tensor"
        while name in self.stored or name == "__metadata__":
            name += "_"
        native = array.dtype.newbyteorder("=") if array.dtype.byteorder == ">" else None
        self.stored[name] = np.asarray(array, native, "C")
        return name

    def _tensor(self, x: Tensor, path: str) -> dict[str, Any]:
        name = self._store(x._host(), path)
        first = self._first_names.setdefault((x._storage, x._form), name)
        itself, _ = self._seen.setdefault(id(x), (name, x))
        traits = {
            "shares": first != name and first,
            "is": itself != name and itself,
            "parameter": isinstance(x, Parameter),
            "requires_grad": x.requires_grad,
        }
        return {"tensor": name} | {trait: setting for trait, setting in traits.items() if setting}

    def _other(self, value: Any, path: str) -> dict[str, Any]:
        for key, (kind, describe, _) in _DESCRIBED.items():
            if isinstance(value, kind):
                return {key: self.encode(describe(value), path)}
        if id(value) in self._seen:
            return {"again": self._seen[id(value)][0]}
        if name := name_of(value):
            return {"global": name}
        if (name := name_of(type(value))) and isinstance(value, enum.Enum):
            return {"member": value.name, "class": name}
        if not (name and _is_its_attributes(type(value))):
            raise DTypeError(
                f"Cannot save the {type(value).__name__} at {path or 'the top'!r}. Save a state_dict(): only tensors, "
                "plain values, containers, and objects that are made of those and have a top-level class, are stored."
            )
        number, _ = self._seen[id(value)] = len(self._seen), value
        return {"object": number, "class": name, "state": self.encode(value.__getstate__(), path)}


class StructureDecoder:
    def __init__(self, stored: Mapping[str, HostArray], place: Callable[[Tensor, str], Tensor], trust: Trust) -> None:
        self._stored, self._place, self._trust = stored, place, trust
        self._made: dict[str | int, Any] = {}

    def decode(self, entry: Any) -> Any:
        match entry:
            case {"tensor": name}:
                self._made[name] = self._made[entry["is"]] if "is" in entry else self._tensor(name, entry)
                return self._made[name]
            case {"array": name}:
                return self._stored[name]
            case {"float": text}:
                return float(text)
            case {"dict": pairs}:
                values = {self.decode(key): self.decode(value) for key, value in pairs}
                if "default" in entry:
                    return collections.defaultdict(FACTORIES[entry["default"]], values)
                return collections.Counter(values) if "counter" in entry else values
            case {"cells": cells, "shape": shape, "text": is_text}:
                return np.fromiter(self.decode(cells), object).astype(str if is_text else object).reshape(shape)
            case {"tuple": items}:
                kind = self._trust.find(entry.get("class") or "")
                return tuple.__new__(kind or tuple, self.decode(items))
            case {"global": name}:
                return self._trust.require(name)
            case {"member": member, "class": name}:
                return self._trust.require(name).__members__[member]
            case {"object": number, "class": name, "state": state}:
                return self._object(number, self._trust.require(name), state)
            case {"again": number}:
                return self._made[number]
            case list():
                return [self.decode(item) for item in entry]
            case dict():
                ((key, description),) = entry.items()
                return _DESCRIBED[key][2](self.decode(description))
        return entry

    def _tensor(self, name: str, entry: Mapping[str, Any]) -> Tensor:
        shared = "shares" in entry
        values = self._made[entry["shares"]].detach() if shared else self._place(taken_over(self._stored[name]), "cpu")
        tracked = entry.get("requires_grad", False)
        made: Tensor = Parameter(values, tracked) if entry.get("parameter") else values.requires_grad_(tracked)
        return made

    def _object(self, number: int, kind: type, encoded_state: Any) -> Any:
        made: Any = SimpleNamespace() if kind is SimpleNamespace else object.__new__(kind)
        self._made[number] = made
        state = self.decode(encoded_state)
        if state is not None:
            (made.__setstate__ if hasattr(kind, "__setstate__") else vars(made).update)(state)
        return made
