"""Finding the Python values that a function reads, and so its recording relies on."""

from __future__ import annotations

import dis
import functools
import inspect
import operator
import sys
import types
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gradcore.compiler.guards import PLAIN, Guard, Guards, same
from gradcore.core.context import Put
from gradcore.core.tensor import Tensor

#: Longer containers are watched by their length alone.
_MOST_ITEMS = 256
_DEEPEST = 12
_UNSET = object()


class _Place(NamedTuple):
    """A variable, attribute or item."""

    label: str
    get: Callable[[], object]
    put: Put | None
    before: object
    announced: bool


@functools.lru_cache(maxsize=1024)
def _paths(code: types.CodeType) -> frozenset[tuple[bool, tuple[str, ...]]]:
    """The dotted names that code uses, such as `args.scale`, each with whether it starts from a global."""
    paths: set[tuple[bool, tuple[str, ...]]] = set()
    path: tuple[str, ...] = ()
    is_global = False
    for step in dis.get_instructions(code):
        if step.opname in ("LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR") and path:
            path += (step.argval,)
        elif step.opname not in ("COPY", "EXTENDED_ARG"):
            paths.add((is_global, path))
            path, is_global = (), step.opname in ("LOAD_GLOBAL", "STORE_GLOBAL")
            if is_global or step.opname in ("LOAD_DEREF", "STORE_DEREF") or "LOAD_FAST" in step.opname:
                *others, name = step.argval if isinstance(step.argval, tuple) else (step.argval,)
                paths.update((False, (other,)) for other in others)
                path = (name,)
    nested = (_paths(inner) for inner in code.co_consts if isinstance(inner, types.CodeType))
    return frozenset(entry for entry in paths.union(*nested) if entry[1])


def _is_library(module: str | None) -> bool:
    top = (module or "").partition(".")[0]
    return top in sys.stdlib_module_names or top in ("numpy", "gradcore", "gradcore_cpu", "gradcore_cuda")


def _cell_value(cell: types.CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return _UNSET


def _variable(source: dict[str, Any] | types.CellType, name: str) -> tuple[Callable[[], object], Put]:
    if isinstance(source, dict):
        return functools.partial(source.get, name), functools.partial(source.__setitem__, name)
    return functools.partial(_cell_value, source), functools.partial(setattr, source, "cell_contents")


class Watcher:
    """Gathers guards while a function is recorded. See `core.context.Watcher`."""

    def __init__(self) -> None:
        self._places: list[_Place] = []
        self._switches: list[tuple[str, object, str, object]] = []
        self._seen: dict[object, object] = {}
        self._depth = 0

    def value(self, label: str, get: Callable[[], object], put: Put | None = None, *, announced: bool = False) -> None:
        self._places.append(_Place(label, get, put, get(), announced))

    def switch(self, label: str, owner: object, name: str) -> None:
        self._switches.append((label, owner, name, getattr(owner, name)))

    def explore(self, label: str, value: Any) -> None:
        if isinstance(value, (*PLAIN, Tensor, np.ndarray)) or self._depth > _DEEPEST or not self._is_new(value):
            return
        self._depth += 1
        if hasattr(type(value), "_watch"):
            value._watch(self, label)
        elif isinstance(value, types.FunctionType | types.MethodType):
            if not _is_library(value.__module__):
                self.function(value)
            self.explore(label, getattr(value, "__self__", getattr(value, "__wrapped__", None)))
        elif isinstance(value, functools.partial):
            self.explore(label, (value.func, value.args, value.keywords))
        elif isinstance(value, tuple | list | set | dict):
            self._container(label, value)
        elif type(value).__name__.endswith("Namespace") or not _is_library(type(value).__module__):
            for name in (*getattr(value, "__dict__", ()), *getattr(value, "__slots__", ()), "__call__"):
                self._follow(label, value, (name,))
        self._depth -= 1

    def function(self, function: Any, arguments: Mapping[str, object] | None = None) -> None:
        """Watch the globals and closure cells that a function reads, and the attributes that it reads of them."""
        known = dict(arguments or {})
        if isinstance(function, types.MethodType) and isinstance(function.__func__, types.FunctionType):
            known |= dict.fromkeys(function.__func__.__code__.co_varnames[:1], function.__self__)
            function = function.__func__
        if not isinstance(function, types.FunctionType):
            return self.explore("the function", function)
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        self.explore("a default argument", (function.__defaults__, function.__kwdefaults__))
        for is_global, (name, *attributes) in sorted(_paths(function.__code__)):
            if is_global or name in cells:
                source = function.__globals__ if is_global else cells[name]
                get, put = _variable(source, name)
                if self._is_new(source, name):
                    self.value(f"the variable {name}", get, put)
                self._follow(name, get(), attributes)
            elif name in known:
                self._follow(name, known[name], attributes)
        return None

    def _is_new(self, value: object, *detail: object) -> bool:
        key = (id(value), *detail)
        new = key not in self._seen
        self._seen[key] = value
        return new

    def _container(self, label: str, items: Any) -> None:
        if not isinstance(items, tuple):
            self.value(f"the length of {label}", items.__len__)
        if len(items) > _MOST_ITEMS:
            return None
        if isinstance(items, set):
            return self.value(label, functools.partial(frozenset, items))
        for key, item in list(items.items() if isinstance(items, dict) else enumerate(items)):
            if isinstance(items, dict | list):
                get = functools.partial(dict.get if isinstance(items, dict) else _item, items, key)
                self.value(f"{label}[{key!r}]", get, functools.partial(operator.setitem, items, key))
            self.explore(f"{label}[{key!r}]", item)
        return None

    def _follow(self, label: str, owner: Any, attributes: Sequence[str]) -> None:
        if not attributes or isinstance(owner, (*PLAIN, Tensor, np.ndarray, tuple, list, set, dict)):
            return self.explore(label, owner)
        name, watches_itself = attributes[0], hasattr(type(owner), "_watch")
        if watches_itself:
            self.explore(label, owner)
        elif isinstance(owner, types.ModuleType) and _is_library(owner.__name__):
            return None
        found = inspect.getattr_static(owner, name, None)
        if isinstance(found, property) or (isinstance(found, types.FunctionType) and hasattr(type(owner), name)):
            body = found.fget if isinstance(found, property) else found
            if body is not None and not _is_library(body.__module__) and self._is_new(owner, body):
                self.function(types.MethodType(body, owner))
            return None
        get = functools.partial(getattr, owner, name, None)
        if inspect.ismethod(get()) or inspect.isbuiltin(get()) or isinstance(get(), types.MethodWrapperType):
            return self.explore(label, get())
        if not watches_itself and self._is_new(owner, name):
            self.value(f"{label}.{name}", get, functools.partial(setattr, owner, name))
        return self._follow(f"{label}.{name}", get(), attributes[1:])

    def stores(self, escaped: Container[Tensor]) -> list[tuple[Put, Tensor]]:
        """The places where the function left tensors that it made. From now on any tensor may stand in them."""
        found = []
        for n, place in enumerate(self._places):
            if (
                place.put
                and isinstance(after := place.get(), Tensor)
                and after is not place.before
                and after in escaped
            ):
                found.append((place.put, after))
                self._places[n] = place._replace(get=functools.partial(_holds_tensor, place.get))
        return found

    def finish(self) -> Guards:
        """Guards that expect each value as the function left it, and each switch as the function found it."""
        polled: list[Guard] = []
        announced: list[Guard] = []
        for place in self._places:
            (announced if place.announced else polled).append(Guard(place.label, place.get, place.get()))
        for label, owner, name, before in self._switches:
            announced.append(Guard(label, functools.partial(getattr, owner, name), before))
        return Guards(polled, announced)

    def flipped(self) -> list[tuple[object, str, object, object]]:
        """The switches that the function left changed: owner, name, before and after."""
        switches = [(owner, name, before, getattr(owner, name)) for _, owner, name, before in self._switches]
        return [switch for switch in switches if switch[2] != switch[3]]

    def rebound(self, read: Container[Tensor], escaped: Container[Tensor]) -> Iterator[str]:
        """Names that the function bound to a new tensor, where its next run would behave differently for it."""
        for label, get, _, before, _ in self._places:
            after = get()
            if isinstance(before, Tensor):
                if after is not before and before in read:
                    yield label
            elif escaped and not same(before, after) and (not isinstance(after, PLAIN) or _counts_keys(get)):
                yield label


def _counts_keys(get: Callable[[], object]) -> bool:
    return isinstance(getattr(get, "__self__", None), dict)


def _holds_tensor(get: Callable[[], object]) -> bool:
    return isinstance(get(), Tensor)


def _item(items: list[object], index: int) -> object:
    return items[index] if index < len(items) else _UNSET
