"""Building and loading native.cpp."""

from __future__ import annotations

import ctypes
import functools
import subprocess
from ctypes import c_bool, c_char_p, c_int, c_int32, c_ssize_t, c_uint32, c_uint64, c_void_p, py_object
from pathlib import Path
from typing import Any

from gradcore.compiler import cache

_HERE = Path(__file__).parent
_COMMAND = ("g++", "-std=c++20", "-O2", "-shared", "-fPIC", "-Wl,-Bsymbolic", "-fno-semantic-interposition")
_EXACTLY = ("-fwrapv", "-fno-strict-aliasing", "-frounding-math", "-ffp-contract=off")

#: The owner of memory that every device can reach.
EVERY_DEVICE = -1


class Violation(AssertionError):
    """The program did what is undefined on a GPU, or what the mock does not know. Nothing should catch it."""


class Launch(ctypes.Structure):
    """As in warp.h."""

    _fields_ = (
        *((name, c_char_p) for name in ("code", "constants", "parameters", "shared_is_declared")),
        *((name, c_uint64) for name in ("registers", "parameter_bytes", "shared_bytes", "local_bytes")),
        ("grid", c_uint32 * 3),
        ("block", c_uint32 * 3),
        ("device", c_int32),
    )


_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "run_grid": (c_char_p, c_void_p, c_void_p),
    "find_handler": (c_void_p, c_char_p),
    "add_allocation": (None, c_uint64, c_uint64, c_int),
    "remove_allocations": (None, c_uint64, c_uint64),
    "is_allocated": (c_bool, c_uint64, c_uint64, c_int),
    "make_trampoline": (c_void_p, py_object, c_bool, c_ssize_t),
}


@functools.cache
def library() -> ctypes.PyDLL:
    """A PyDLL holds the interpreter's lock, so one kernel runs at a time."""

    def build(path: Path) -> None:
        subprocess.run([*_COMMAND, *_EXACTLY, _HERE / "native.cpp", "-o", path], check=True)

    sources = [path.read_text() for path in sorted([*_HERE.glob("*.h"), *_HERE.glob("*.cpp")])]
    loaded = cache.fetch([*_COMMAND, *_EXACTLY, *sources], ".so", build, lambda path: ctypes.PyDLL(str(path)))
    for name, (result, *arguments) in _SIGNATURES.items():
        getattr(loaded, name).restype, getattr(loaded, name).argtypes = result, arguments
    return loaded
