"""NumPy as `xp`, without the Python wrappers that cost more than a small array's arithmetic."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from gradcore.compiler.program import largest_divisor
from gradcore.core import dtypes
from gradcore.core.errors import ArgumentError
from gradcore.core.layout import Layout, Shape
from gradcore.core.primitives import Array, Combine, Formula, Primitives

_BITS = {2: np.int16, 4: np.int32, 8: np.int64}
#: The float32 terms that are added in plain order.
_LONGEST_RUN = 64
#: The elements of a piece whose temporaries stay in the cache, and of an array worth more calls to save time on each.
_PIECE = 1 << 14
_add: Formula = np.add.reduce
_maximum: Formula = np.maximum.reduce
_minimum: Formula = np.minimum.reduce


def require_writeable(array: Array) -> None:
    if not array.flags.writeable:
        raise ArgumentError("Cannot change a tensor that wraps a read-only array. Copy it with gradcore.tensor.")


def _subtotals(x: Array, axis: int) -> Array:
    """`x` shortened along `axis` by sums that keep their digits: pairwise ones of dense rows, or short runs."""
    if x.strides[axis] == x.itemsize:
        return _add(x, axis, None, None, True)
    run = largest_divisor(x.shape[axis], _LONGEST_RUN)
    return x if run == 1 else _add(x.reshape(*x.shape[:axis], -1, run, *x.shape[axis + 1 :]), axis + 1)


class NumpyPrimitives(Primitives):
    def __init__(self) -> None:
        super().__init__(np)

    @property
    def bfloat16(self) -> Any:
        return dtypes.bfloat16.numpy

    def sum(self, x: Array, *, axis: Any = None, keepdims: bool = False, dtype: Any = None) -> Array:
        if x.dtype == np.float32 and x.size > 1 << 16 and axis not in (None, ()):
            # Along an outer axis NumPy adds in plain order, which loses digits over many rows.
            longest = max(normalize_axis_tuple(axis, x.ndim), key=x.shape.__getitem__)
            return _add(_subtotals(x, longest), axis, np.float64, None, keepdims).astype(np.float32)
        return _add(x, axis, dtype, None, keepdims)

    def max(self, x: Array, *, axis: Any = None, keepdims: bool = False) -> Array:
        return _maximum(x, axis, None, None, keepdims)

    def min(self, x: Array, *, axis: Any = None, keepdims: bool = False) -> Array:
        return _minimum(x, axis, None, None, keepdims)

    def astype(self, x: Array, dtype: Any) -> Array:
        return x.astype(dtype)

    def reshape(self, x: Array, shape: Shape) -> Array:
        return x.reshape(shape)

    def permute_dims(self, x: Array, axes: Shape) -> Array:
        return x.transpose(axes)

    def copy(self, x: Array) -> Array:
        return np.array(x, order="C")

    def keep(self, mask: Array, x: Array) -> Array:
        # np.where branches on every element, and a ReLU's mask is as good as random.
        return (x.view(_BITS[x.itemsize]) * mask).view(x.dtype)

    def where(self, condition: Array, a: Array, b: Array) -> Array:
        if getattr(condition, "size", 1) < _PIECE or (dtype := np.result_type(a, b)).kind != "f":
            return np.where(condition, a, b)
        a, b = (np.asarray(x, dtype).view(_BITS[dtype.itemsize]) for x in (a, b))
        return ((a ^ b) * np.asarray(condition) ^ b).view(dtype)

    def pointwise(self, formula: Formula, x: Array) -> Array:
        if x.size <= _PIECE:
            return formula(self, x)
        flat, result = np.asarray(x).reshape(-1), np.empty(x.size, x.dtype)
        for start in range(0, x.size, _PIECE):
            result[start : start + _PIECE] = formula(self, flat[start : start + _PIECE])
        return result.reshape(x.shape)

    def scatter(self, index: Array, values: Array, rows: int, combine: Combine = "add") -> Array:
        result = np.zeros((rows, *values.shape[1:]), values.dtype)
        # `at` is several times faster on single elements than on rows.
        width = prod(values.shape[1:])
        elements = np.add.outer(np.asarray(index, np.intp) * width, np.arange(width))
        getattr(np, combine).at(result.reshape(-1), elements.reshape(-1), np.asarray(values).reshape(-1))
        return result

    def windows(self, x: Array, axis: int, size: int, step: int = 1, dilation: int = 1) -> Array:
        shape, strides, _ = Layout(x.shape, x.strides).windows(axis, size, step, dilation)
        return np.lib.stride_tricks.as_strided(x, shape, strides, subok=True, writeable=False)

    def diagonal(self, x: Array) -> Array:
        shape, strides, _ = Layout(x.shape, x.strides).diagonal()
        return np.lib.stride_tricks.as_strided(x, shape, strides, subok=True)
