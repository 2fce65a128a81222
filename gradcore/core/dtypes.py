"""Element types, and PyTorch's rules for combining them."""

from __future__ import annotations

from typing import Any

import numpy as np

from gradcore.core.errors import DTypeError

Scalar = bool | int | float


class dtype:
    """An element type, the same object on every device. It has `itemsize` and `is_floating_point`.

    As a `dtype=`, Python's own `bool`, `int` and `float` mean `bool`, `int64` and `float64`.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self.numpy: np.dtype[Any] = np.dtype(name)
        self.itemsize = self.numpy.itemsize
        self.is_floating_point = self.numpy.kind == "f"
        # Booleans, then integers, then floats: a higher category always wins a promotion.
        self.category = 2 if self.is_floating_point else 0 if name == "bool" else 1

    def __repr__(self) -> str:
        return f"gradcore.{self.name}"

    def __reduce__(self) -> tuple[Any, ...]:
        return named, (self.name,)


DTYPES = {name: dtype(name) for name in ("bool", "uint8", "int8", "int16", "int32", "int64", "float32", "float64")}
bool_, uint8, int8, int16, int32, int64, float32, float64 = DTYPES.values()

_default = float32


def get_default_dtype() -> dtype:
    """The dtype of new floating-point tensors and parameters."""
    return _default


def set_default_dtype(d: dtype) -> None:
    """Make new floating-point tensors and parameters `float32` or `float64`."""
    global _default
    if d is not float32 and d is not float64:
        raise DTypeError(f"The default dtype must be gradcore.float32 or gradcore.float64, not {d!r}.")
    _default = d


def named(name: str) -> dtype:
    if name not in DTYPES:
        raise DTypeError(f"gradcore does not support {name}. Convert the data to one of {', '.join(DTYPES)}.")
    return DTYPES[name]


def checked(value: object) -> dtype:
    """A user's `dtype=` argument. As in PyTorch, Python's `bool`, `int` and `float` stand for their own widths."""
    if value is bool or value is int or value is float:
        return bool_ if value is bool else int64 if value is int else float64
    if not isinstance(value, dtype):
        raise DTypeError(f"dtype must be a gradcore dtype such as gradcore.float32, not {value!r}.")
    return value


def of_scalar(value: Scalar) -> dtype:
    return bool_ if isinstance(value, bool) else int64 if isinstance(value, int) else _default


def promote_types(a: dtype, b: dtype) -> dtype:
    """The smallest dtype that holds both; a float beats an integer of any width."""
    if a.category != b.category:
        return a if a.category > b.category else b
    return a if a is b else named(np.promote_types(a.numpy, b.numpy).name)
