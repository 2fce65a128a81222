"""Element types, and PyTorch's rules for combining them."""

from __future__ import annotations

from functools import cached_property
from importlib import import_module
from typing import Any

import numpy as np

from gradcore.core.errors import DTypeError

Scalar = bool | int | float


class dtype:
    """An element type, the same object on every device. It has `itemsize` and `is_floating_point`.

    As a `dtype=`, Python's own `bool`, `int` and `float` mean `bool`, `int64` and `float64`.
    """

    def __init__(self, name: str, itemsize: int) -> None:
        self.name, self.itemsize = name, itemsize
        self.is_floating_point = "float" in name
        self.is_complex, self.is_signed = False, name not in ("bool", "uint8")
        self.is_half = self.is_floating_point and itemsize == 2
        # Booleans, then integers, then floats: a higher category always wins a promotion.
        self.category = 2 if self.is_floating_point else 0 if name == "bool" else 1

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        """NumPy's dtype. That of bfloat16 comes from ml_dtypes, which is loaded only then."""
        if self.name == "bfloat16":
            import_module("ml_dtypes")  # It teaches NumPy the name.
        return np.dtype(self.name)

    @property
    def __numpy_dtype__(self) -> np.dtype[Any]:
        """For `np.zeros(3, x.dtype)`, from NumPy 2.4."""
        return self.numpy

    def __repr__(self) -> str:
        return f"gradcore.{self.name}"

    def __reduce__(self) -> tuple[Any, ...]:
        return named, (self.name,)


_ITEMSIZES = {"bool": 1, "uint8": 1, "int8": 1, "int16": 2, "int32": 4, "int64": 8}
_ITEMSIZES |= {"float16": 2, "bfloat16": 2, "float32": 4, "float64": 8}
DTYPES = {name: dtype(name, itemsize) for name, itemsize in _ITEMSIZES.items()}
bool_, uint8, int8, int16, int32, int64, float16, bfloat16, float32, float64 = DTYPES.values()
#: By NumPy's dtype in this machine's byte order, for all but half precision.
NATIVE = {kind.numpy: kind for kind in DTYPES.values() if not kind.is_half}

_default = float32


def get_default_dtype() -> dtype:
    """The dtype of new floating-point tensors and parameters."""
    return _default


def set_default_dtype(d: dtype) -> None:
    """Make new floating-point tensors and parameters have this dtype."""
    global _default
    if not (isinstance(d, dtype) and d.is_floating_point):
        raise DTypeError(f"The default dtype must be a floating-point one, such as gradcore.float32, not {d!r}.")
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
    if a is b or (a.is_floating_point and a.itemsize != b.itemsize):
        return a if a.itemsize > b.itemsize else b
    return float32 if a.is_half else named(np.promote_types(a.numpy, b.numpy).name)


def float_limits(d: dtype) -> Any:
    """NumPy's `finfo`, which does not know bfloat16 itself."""
    return (import_module("ml_dtypes") if d is bfloat16 else np).finfo(d.numpy)
