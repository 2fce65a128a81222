"""Replacing the functions of CuPy's Cython modules, for Python and for Cython modules that are imported later."""

from __future__ import annotations

import ctypes
import inspect
import re
from collections.abc import Callable
from types import ModuleType
from typing import Any

from tests.cuda.mock.native import Violation, library

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_set_pointer = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)(
    ("PyCapsule_SetPointer", ctypes.pythonapi)
)
#: What tells Cython that a function has raised, as CuPy declares it: 0, but for the `int` ones.
_INT_FAILURE, _OTHER_INT_FAILURES = -1, {"funcGetAttribute": -2, "streamGetPriority": 0}


def _ctype(declared: str) -> Any:
    if declared.startswith("PyObject"):
        return ctypes.py_object
    if declared == "unsigned int":
        return ctypes.c_uint
    return ctypes.c_ssize_t if re.search(r"\*|intptr_t|size_t", declared) else ctypes.c_int


def _unknown(name: str) -> Callable[..., Any]:
    def refuse(*arguments: object) -> None:
        raise Violation(f"The mock does not know the call {name}.")

    return refuse


def _redirect(capsule: object, name: str, result: str, parameters: str, function: Callable[..., Any]) -> None:
    required, _, optional = parameters.partition("int __pyx_skip_dispatch")
    readers = [_ctype(text).from_address for text in required.split(", ") if text not in ("", "void")]

    def call(words: int) -> Any:
        arguments = [read(words + 8 * n).value for n, read in enumerate(readers)]
        # After Cython's own flag comes a struct, if any, of how many optional arguments there are, and then of those.
        if optional and (given := ctypes.POINTER(ctypes.c_int).from_address(words + 8 * len(readers) + 8)):
            arguments += given[1 : 1 + given[0]]
        return function(*arguments)

    failure = _OTHER_INT_FAILURES.get(name, _INT_FAILURE) if result == "int" else 0
    _set_pointer(capsule, library().make_trampoline(call, result.startswith("PyObject"), failure))


def replace(real: ModuleType, mock: ModuleType) -> None:
    """Every function of `real` becomes that of `mock`, or an error, unless `mock.KEPT` names it."""
    for name, capsule in real.__pyx_capi__.items():
        signature = re.fullmatch(r"(.*?) ?\((.*)\)", _capsule_name(capsule).decode())
        if signature is not None and name not in mock.KEPT:
            function = getattr(mock, name, None)
            function = function if inspect.isfunction(function) else _unknown(name)
            setattr(real, name, function)
            _redirect(capsule, name, signature[1], signature[2], function)
