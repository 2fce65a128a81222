"""NumPy as `xp`, without the Python wrappers that cost more than a small array's arithmetic."""

from __future__ import annotations

from typing import Any

import numpy as np

from gradcore.core.errors import ArgumentError
from gradcore.core.layout import Layout, Shape
from gradcore.core.primitives import Array, Combine, Formula, Primitives

_BITS = {4: np.int32, 8: np.int64}
_add: Formula = np.add.reduce
_maximum: Formula = np.maximum.reduce
_minimum: Formula = np.minimum.reduce


def require_writeable(array: Array) -> None:
    if not array.flags.writeable:
        raise ArgumentError("Cannot change a tensor that wraps a read-only array. Copy it with gradcore.tensor.")


class NumpyPrimitives(Primitives):
    def __init__(self) -> None:
        super().__init__(np)

    def sum(self, x: Array, *, axis: Any = None, keepdims: bool = False, dtype: Any = None) -> Array:
        if x.dtype == np.float32 and x.size > 1 << 16 and axis is not None:
            # Along an outer axis NumPy adds in plain order, which loses digits over many rows.
            return _add(x, axis, np.float64, None, keepdims).astype(np.float32)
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

    def scatter(self, index: Array, values: Array, rows: int, combine: Combine = "add") -> Array:
        result = np.zeros((rows, *values.shape[1:]), values.dtype)
        getattr(np, combine).at(result, np.asarray(index), np.asarray(values))
        return result

    def windows(self, x: Array, axis: int, size: int, step: int = 1, dilation: int = 1) -> Array:
        shape, strides, _ = Layout(x.shape, x.strides).windows(axis, size, step, dilation)
        return np.lib.stride_tricks.as_strided(x, shape, strides, subok=True, writeable=False)
