"""Device names, and the registry that finds the backend for a name or an array.

A backend package offers `backend(index)`, `backend_of(array)`, `count()`, `describe()` and `source(program)`.
"""

from __future__ import annotations

import re
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

import array_api_compat

from gradcore.core.backend import Backend
from gradcore.core.errors import DeviceError, DTypeError
from gradcore.core.primitives import Array, Primitives

_PACKAGES = {"cpu": "gradcore_cpu", "cuda": "gradcore_cuda"}
#: PyTorch's other devices, which a script may name and then not use.
_ONLY_NAMED = ("mps", "xpu", "meta")
_LIBRARIES = {"numpy": "cpu", "cupy": "cuda"}
#: Ordinary and pinned host memory, and ordinary and managed GPU memory.
_DLPACK_CODES = {1: "cpu", 3: "cpu", 2: "cuda", 13: "cuda"}

_named: dict[object, Backend] = {}
_outer_defaults: list[device] = []
_portable: dict[tuple[object, object], Backend] = {}


class device:
    """Where a tensor lives: `device("cpu")`, `device("cuda")`, `device("cuda:1")` or `device("cuda", 1)`.

    It has `type` and `index`. Its name as a string serves wherever it does, and a bare number means that GPU.
    In a `with` block, it is the default device.
    """

    type: str
    index: int | None

    def __init__(self, type: str | int | device, index: int | None = None) -> None:
        if isinstance(type, device):
            self.type, self.index = type.type, type.index
            return
        name = f"cuda:{type}" if isinstance(type, int) else f"{type}" if index is None else f"{type}:{index}"
        match = re.fullmatch(rf"({'|'.join((*_PACKAGES, *_ONLY_NAMED))})(?::(\d+))?", name)
        if match is None:
            raise DeviceError(f'Unknown device {type!r}. Use "cpu", "cuda" or "cuda:N".')
        self.type, self.index = match[1], None if match[2] is None else int(match[2])

    @property
    def _backend(self) -> Backend:
        return backend_for(self)

    def __enter__(self) -> device:
        _outer_defaults.append(get_default_device())
        set_default_device(self)
        return self

    def __exit__(self, *exception: object) -> None:
        set_default_device(_outer_defaults.pop())

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"

    def __repr__(self) -> str:
        return f"device({str(self)!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, device | str) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))


DeviceLike = device | str | None


@cache
def package(kind: str) -> ModuleType:
    if (name := device(kind).type) in _ONLY_NAMED:
        raise DeviceError(f'gradcore does not support the device {name!r}. Use "cpu", "cuda" or "cuda:N".')
    return import_module(_PACKAGES[name])


def kinds() -> list[str]:
    return list(_PACKAGES)


def best_available() -> device:
    """An accelerator if there is one, else the CPU."""
    return next(device(kind) for kind in reversed(_PACKAGES) if package(kind).count())


def backend_for(where: DeviceLike | int) -> Backend:
    """The backend of a device; None is the default one."""
    if not (where is None or isinstance(where, (str, device)) or type(where) is int):
        raise DeviceError(f'A device is a name such as "cpu" or "cuda:0", not {where!r}.')
    name = str(where) if type(where) is device else where  # Which is quicker to look up.
    if (found := _named.get(name)) is None:
        parsed = device("cpu" if where is None else where)
        found = _named[name] = package(parsed.type).backend(parsed.index)
    return found


def select(where: device) -> None:
    """Have the bare name of its kind, such as "cuda", stand for this device."""
    _named[where.type] = backend_for(where)


def get_default_device() -> device:
    """Where new tensors are made: the CPU, unless `set_default_device` chose another."""
    return backend_for(None).device


def set_default_device(device: DeviceLike | int) -> None:
    """Make new tensors and parameters on this device, in the whole process. None is the CPU."""
    _named[None] = backend_for("cpu" if device is None else device)


def backend_for_dlpack(code: int, index: int) -> Backend:
    """The backend that can use memory in place, from what its `__dlpack_device__` gives."""
    if code not in _DLPACK_CODES:
        raise DeviceError(
            f"The array is on a device that gradcore cannot use (DLPack type {code}). Move it to the CPU."
        )
    return backend_for(device(_DLPACK_CODES[code], index))


def is_array(value: object) -> bool:
    """Whether it is another library's array. A tensor follows the standard too, but is not one."""
    return not hasattr(value, "_storage") and bool(array_api_compat.is_array_api_obj(value))


def backend_of(array: Array) -> Backend:
    """The backend that computes in an array's own library, on its own device."""
    for base in type(array).__mro__:
        kind = _LIBRARIES.get(base.__module__.partition(".")[0])
        if kind is not None:
            backend: Backend = package(kind).backend_of(array)
            return backend
    if not is_array(array):
        raise DTypeError(f"Expected an array, not {type(array).__name__}.")
    key = array_api_compat.array_namespace(array), array_api_compat.device(array)
    if key not in _portable:
        _portable[key] = _portable_backend(*key)
    return _portable[key]


def _portable_backend(library: Any, native_device: object) -> Backend:
    name = object.__new__(device)
    name.type, name.index = f"{library.__name__}/{native_device}", None
    backend = _named[str(name)] = Backend(name, Primitives(library, native_device))
    return backend


def get_num_threads() -> int:
    """The threads that compiled code may use: by default `OMP_NUM_THREADS`, or the cores that the process may use."""
    return int(package("cpu").get_num_threads())


def set_num_threads(count: int) -> None:
    """Set the threads that compiled code may use, up to 64. Results do not depend on it."""
    package("cpu").set_num_threads(count)
