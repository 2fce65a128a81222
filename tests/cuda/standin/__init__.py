"""A stand-in for CuPy, so that the CUDA backend's own code runs where there is no GPU."""

import sys
import types
from contextlib import contextmanager
from functools import reduce

import numpy as np

import gradcore_cuda
from gradcore.core import devices
from gradcore.core.tape import tapes
from tests.cuda.standin import arrays, machine
from tests.cuda.standin.machine import counts, current, limits, logged

__all__ = ["counts", "installed", "limits"]


@contextmanager
def _using_allocator(allocator):
    before, current.allocator = current.allocator, allocator
    try:
        yield
    finally:
        current.allocator = before


def _no_compiler():
    raise RuntimeError("the stand-in has no NVRTC")


_FUNCTIONS = {
    "array": arrays.array,
    "asarray": arrays.asarray,
    "take": arrays.take,
    "from_dlpack": lambda producer: producer.__dlpack__(stream=machine.get_current_stream().ptr or 1),
    "get_default_memory_pool": machine.MemoryPool,
    "cuda.using_allocator": _using_allocator,
    "cuda.get_current_stream": machine.get_current_stream,
    "cuda.Device": machine.Device,
    "cuda.MemoryPointer": machine.MemoryPointer,
    "cuda.PinnedMemory": machine.pinned,
    "cuda.UnownedMemory": machine.UnownedMemory,
    "cuda.runtime.getDeviceCount": lambda: 2,
    "cuda.runtime.memGetInfo": lambda: (limits.memory - limits.used, limits.memory),
    "cuda.runtime.getDeviceProperties": lambda device: {"name": b"Stand-in", "totalGlobalMem": limits.memory},
    "cuda.nvrtc.getVersion": _no_compiler,
}


def _from_numpy(name):
    if name.startswith("_") or name in ("linalg", "random"):
        raise AttributeError(name)
    value = getattr(np, name)
    if isinstance(value, type) or not callable(value):
        machine.calls.add((name, None, ()))
        return value
    return logged(name)(arrays.on_device(value))


def _module(functions):
    space = types.SimpleNamespace
    cupy = types.ModuleType("cupy")
    cupy.__version__, cupy.__getattr__, cupy.ndarray = "stand-in", _from_numpy, arrays.ndarray
    cupy.cuda = space(Stream=machine.Stream, memory=space(OutOfMemoryError=machine.OutOfMemoryError))
    cupy.cuda.runtime, cupy.cuda.nvrtc = space(), space()
    for path, replacement in functions.items():
        *parents, name = path.split(".")
        setattr(reduce(getattr, parents, cupy), name, logged(path)(replacement))
    return cupy


@contextmanager
def _emptied(mapping, wanted):
    """Set some entries aside for the length of a block, and drop those like them that it adds."""
    saved = {key: mapping.pop(key) for key in list(mapping) if wanted(key)}
    try:
        yield
    finally:
        for key in [key for key in mapping if wanted(key)]:
            del mapping[key]
        mapping.update(saved)


@contextmanager
def as_cupy(module):
    """Have the backend start afresh on `module`. None is a machine without CuPy."""
    with (
        _emptied(sys.modules, "cupy".__eq__),
        _emptied(devices._named, lambda name: str(name).startswith("cuda")),
        _emptied(tapes.on, lambda backend: backend.device.type == "cuda"),
        _emptied(gradcore_cuda._backends, lambda index: True),
    ):
        sys.modules["cupy"] = module
        yield module


@contextmanager
def installed(functions=None):
    """Make "cuda" the stand-in, with some of its functions replaced. It runs eagerly unless they supply NVRTC."""
    counts.clear()
    try:
        with as_cupy(_module(_FUNCTIONS | (functions or {}))) as cupy:
            yield cupy
    finally:
        limits.memory = limits.pinned = machine.Limits.memory
        limits.capture_fails = False
        current.streams.clear()
