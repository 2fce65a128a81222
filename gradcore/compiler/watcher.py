"""Finding the Python values that a function reads, and so its recording relies on."""

from __future__ import annotations

import functools
import gc
import inspect
import re
import sys
import types
from collections import UserDict, deque
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from gradcore.compiler.bytecode import consulted_in, nested_in, paths_in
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


def _is_library(module: str | None) -> bool:
    top = (module or "").partition(".")[0]
    return top in sys.stdlib_module_names or top in ("numpy", "gradcore", "gradcore_cpu", "gradcore_cuda")


def _users_code(function: Any) -> Any:
    """The user's function under any library decorators, or None. `wraps` copies `__module__`, but not the globals."""
    while function is not None and _is_library(getattr(function, "__globals__", {}).get("__name__", "builtins")):
        function = getattr(function, "__wrapped__", None)
    return function


def _cell_value(cell: types.CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return _UNSET


def _accessors(source: dict[str, Any] | types.CellType, name: str) -> tuple[Callable[[], object], Put]:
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
        self._codes: set[types.CodeType] = set()
        self._frames: set[types.FrameType] = set()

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
            if _users_code(value):
                self.function(value)
            self.explore(label, getattr(value, "__self__", getattr(value, "__wrapped__", None)))
        elif isinstance(value, functools.partial):
            self.explore(label, (value.func, value.args, value.keywords))
        elif isinstance(value, tuple | list | deque | set | dict | UserDict):
            self._container(label, value.data if isinstance(value, UserDict) else value)
        elif type(value).__name__.endswith("Namespace") or not _is_library(type(value).__module__):
            attributes = vars(value) if type(value).__dictoffset__ else {}
            self.value(f"the attributes of {label}", attributes.__len__)
            for name in (*attributes, *getattr(type(value), "__slots__", ()), "__call__"):
                self._follow(label, value, (name,))
        self._depth -= 1

    def function(self, function: Any, arguments: Mapping[str, object] | None = None) -> None:
        """Watch the globals and closure cells that a function reads, and the attributes that it reads of them."""
        owners = []
        if isinstance(function, types.MethodType) and isinstance(function.__func__, types.FunctionType):
            function, owners = function.__func__, [function.__self__]
        if not isinstance(function, types.FunctionType):
            return self.explore("the function", function)
        function = _users_code(function) or function
        known = {**(arguments or {}), **dict(zip(function.__code__.co_varnames, owners, strict=False))}
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        self.explore("a default argument", (function.__defaults__, function.__kwdefaults__))
        for is_global, (name, *attributes) in self._paths(function.__code__):
            if is_global or name in cells:
                self._variable(function.__globals__ if is_global else cells[name], name, attributes)
            elif name in known:
                self._follow(name, known[name], attributes)
        return None

    def callers(self) -> None:
        """Watch the user's functions that are running now: reading code cannot foresee all that it will call."""
        frame = sys._getframe(1) if self._frames else None
        found = []
        while frame is not None and frame not in self._frames:
            found.append(frame)
            frame = frame.f_back
        self._frames.update(found)
        for frame in reversed(found):
            if not _is_library(frame.f_globals.get("__name__")):
                self._running(frame)

    def _running(self, frame: types.FrameType) -> None:
        code = frame.f_code
        if code not in self._codes:
            # A frame does not lead to its function, which has the cells, so that takes a search.
            owners = gc.get_referrers(code) if set(code.co_freevars) - {"__class__"} else []
            for function in owners:
                if isinstance(function, types.FunctionType):
                    self.function(function)
        local = dict(frame.f_locals)
        for is_global, (name, *attributes) in self._paths(code):
            if is_global:
                self._variable(frame.f_globals, name, attributes)
            elif attributes and name in local and self._outlives_the_call(local[name]):
                self._follow(name, local[name], attributes)

    def _outlives_the_call(self, value: object) -> bool:
        return isinstance(value, type | types.ModuleType) or (id(value),) in self._seen

    @contextmanager
    def during_call(self) -> Iterator[None]:
        """Frames that are running already belong to the caller."""
        frame: types.FrameType | None = sys._getframe()
        while frame := frame and frame.f_back:
            self._frames.add(frame)
        try:
            yield
        finally:
            self._frames.clear()

    def _paths(self, code: types.CodeType) -> list[tuple[bool, tuple[str, ...]]]:
        unseen = [code] if code not in self._codes else []
        for each in unseen:
            self._codes.add(each)
            unseen += nested_in(each)
        return sorted(paths_in(code))

    def _variable(self, source: dict[str, Any] | types.CellType, name: str, attributes: Sequence[str]) -> None:
        get, put = _accessors(source, name)
        if self._is_new(source, name):
            self.value(f"the variable {name}", get, put)
        self._follow(name, get(), attributes)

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
            if not isinstance(items, tuple):
                get = functools.partial(dict.get if isinstance(items, dict) else _item, items, key)
                self.value(f"{label}[{key!r}]", get, functools.partial(items.__setitem__, key))
            self.explore(f"{label}[{key!r}]", item)
        return None

    def _follow(self, label: str, owner: Any, attributes: Sequence[str]) -> None:
        if not attributes or isinstance(owner, (*PLAIN, np.ndarray, tuple, list, deque, set, dict, UserDict)):
            return self.explore(label, owner)
        if isinstance(owner, Tensor) and attributes[0] not in vars(owner):
            return None
        name, watches_itself = attributes[0], hasattr(type(owner), "_watch")
        if watches_itself:
            self.explore(label, owner)
        elif isinstance(owner, types.ModuleType) and _is_library(owner.__name__):
            return None
        found = inspect.getattr_static(owner, name, None)
        if isinstance(found, property) or (isinstance(found, types.FunctionType) and hasattr(type(owner), name)):
            body = found.fget if isinstance(found, property) else found
            if body and _users_code(body) and self._is_new(owner, body):
                self.function(types.MethodType(body, owner))
            return None
        get = functools.partial(getattr, owner, name, None)
        if inspect.ismethod(get()) or inspect.isbuiltin(get()) or isinstance(get(), types.MethodWrapperType):
            return self.explore(label, get())
        inherited = hasattr(type(owner), name) and name not in getattr(owner, "__dict__", ())
        if (inherited or not watches_itself) and self._is_new(owner, name):
            self.value(f"{label}.{name}", get, functools.partial(setattr, owner, name))
        return self._follow(f"{label}.{name}", get(), attributes[1:])

    def stores(self, escaped: Container[Tensor]) -> list[tuple[Put, Tensor]]:
        """The places where the function left tensors that it made. From now on any tensor may stand in them."""
        found = []
        for n, place in enumerate(self._places):
            after = place.get()
            if place.put and isinstance(after, Tensor) and after is not place.before and after in escaped:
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
        """What the function changed, where its next run may behave differently for it. A mere tally does not count."""
        consulted = frozenset[str]().union(*map(consulted_in, self._codes))
        for label, get, put, before, _ in self._places:
            after, counted = get(), getattr(get, "__self__", None)
            if same(before, after):
                continue
            if isinstance(before, Tensor):
                matters = before in read
            elif put is None:
                refilled = isinstance(counted, dict) or (isinstance(counted, list) and "clear" in consulted)
                matters = bool(escaped) and (refilled or not isinstance(after, PLAIN))
            elif isinstance(after, PLAIN):
                matters = type(after) not in (int, float) or re.split("[. ]", label)[-1] in consulted
            else:
                matters = bool(escaped) or before is None
            if matters:
                yield label


def _holds_tensor(get: Callable[[], object]) -> bool:
    return isinstance(get(), Tensor)


def _item(items: Sequence[object], index: int) -> object:
    return items[index] if index < len(items) else _UNSET
