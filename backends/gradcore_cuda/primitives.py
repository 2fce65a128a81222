"""CuPy as `xp`."""

from __future__ import annotations

from collections.abc import Callable
from math import copysign, prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from gradcore.core import dtypes
from gradcore.core.layout import Key, Layout, Shape
from gradcore.core.primitives import Array, Primitives
from gradcore_cuda.gpu import Gpu
from gradcore_cuda.jobs import ENOUGH_BLOCKS

#: CuPy gives each block of a reduction whole results: one, or up to this many that are neighbours in memory.
_RESULTS_PER_BLOCK = 32
#: A block's 512 threads should each have a few terms.
_TERMS_PER_BLOCK = 4096
_MOST_CHECKED_ON_HOST = 1 << 15


def _reduction(name: str, combine: str) -> Callable[..., Array]:
    """CuPy's reduction, by way of partial results where the final ones are too few to occupy the device."""

    def reduce(self: CupyPrimitives, x: Array, *, axis: Any = None, keepdims: bool = False, **options: Any) -> Array:
        direct = getattr(self._library, name)
        if x.size < 64 * _TERMS_PER_BLOCK or axis == ():
            return direct(x, axis=axis, keepdims=keepdims, **options)
        axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
        longest, parts = _division(x, axes)
        if parts < 2:
            return direct(x, axis=axes, keepdims=keepdims, **options)
        before, (rounds, left) = (slice(None),) * longest, divmod(x.shape[longest], parts)
        dealt = x[(*before, slice(rounds * parts))].reshape(*x.shape[:longest], rounds, parts, *x.shape[longest + 1 :])
        partial = direct(dealt, axis=tuple(a + (a > longest) for a in axes), keepdims=True, **options)
        total = direct(partial[(*before, 0)], axis=axes, keepdims=keepdims, **options)
        if left:
            rest = direct(x[(*before, slice(-left, None))], axis=axes, keepdims=keepdims, **options)
            total = getattr(self, combine)(total, rest)
        return total

    return reduce


def _division(x: Array, axes: Shape) -> tuple[int, int]:
    """The axis to deal out, and into how many parts."""
    longest = max(axes, key=x.shape.__getitem__)
    results = x.size // prod(x.shape[axis] for axis in axes)
    innermost = min((axis for axis, n in enumerate(x.shape) if n > 1), key=lambda axis: abs(x.strides[axis]))
    blocks = min(ENOUGH_BLOCKS, x.size // _TERMS_PER_BLOCK)
    if innermost in axes and results >= blocks:
        return longest, 1
    return longest, min(blocks * _RESULTS_PER_BLOCK // results, x.shape[longest])


class CupyPrimitives(Primitives):
    """`scatter` stays the portable one, which sorts: CuPy's `add.at` uses atomics, so its sums vary between runs."""

    most_copied = 1 << 25

    def __init__(self, gpu: Gpu) -> None:
        super().__init__(gpu.cupy)
        self._gpu = gpu

    @property
    def bfloat16(self) -> Any:
        return dtypes.bfloat16.numpy

    def astype(self, x: Array, dtype: Any) -> Array:
        return self.copy(x) if x.dtype == dtype and x.flags.c_contiguous else x.astype(dtype)

    def permute_dims(self, x: Array, axes: Shape) -> Array:
        return x.transpose(axes)

    # CuPy's own two compile a kernel for each dtype, even for what the driver can do without one.

    def copy(self, x: Array) -> Array:
        if not x.flags.c_contiguous:
            return x.copy()
        copied = self._library.ndarray(x.shape, x.dtype)
        copied.data.copy_from_device_async(x.data, x.nbytes)
        return copied

    def full(self, shape: Shape, fill_value: Any, *, dtype: Any) -> Array:
        if isinstance(fill_value, int | float) and fill_value == 0 and copysign(1, fill_value) > 0:
            return self._library.zeros(shape, dtype)
        return self._library.full(shape, fill_value, dtype)

    def matmul(self, a: Array, b: Array) -> Array:
        return a @ b  # The function takes a long way round, through Python.

    # CuPy's own two take floor(a / b), so that 1.0 // 0.1 is 10, and a remainder by inf is NaN.

    def remainder(self, a: Array, b: Array) -> Array:
        rest = self.fmod(a, b)
        if rest.dtype.kind != "f":
            return a % b
        return self.where((rest != 0) & ((rest < 0) != (b < 0)), rest + b, rest)

    def floor_divide(self, a: Array, b: Array) -> Array:
        rest = self.fmod(a, b)
        if rest.dtype.kind != "f":
            return a // b
        quotient = self.round((a - rest) / b) - ((rest != 0) & ((rest < 0) != (b < 0)))
        return self.where(self.zeros_like(rest) == b, a / b, quotient)

    sum, prod = _reduction("sum", "add"), _reduction("prod", "multiply")
    max, min = _reduction("max", "maximum"), _reduction("min", "minimum")
    any, all = _reduction("any", "logical_or"), _reduction("all", "logical_and")

    # Of several NaNs, CuPy's own two give any one.

    def argmax(self, x: Array, *, axis: int, keepdims: bool = False) -> Array:
        return ((x == self.max(x, axis=axis, keepdims=True)) | (x != x)).argmax(axis, keepdims=keepdims)

    def argmin(self, x: Array, *, axis: int, keepdims: bool = False) -> Array:
        return ((x == self.min(x, axis=axis, keepdims=True)) | (x != x)).argmax(axis, keepdims=keepdims)

    def argsort(self, x: Array, *, axis: int = -1, stable: bool = True) -> Array:
        return self._library.argsort(x, axis)  # CuPy's sort is always stable.

    def windows(self, x: Array, axis: int, size: int, step: int = 1, dilation: int = 1) -> Array:
        shape, strides, _ = Layout(x.shape, x.strides).windows(axis, size, step, dilation)
        return self._library.ndarray(shape, x.dtype, x.data, strides)

    def diagonal(self, x: Array) -> Array:
        shape, strides, _ = Layout(x.shape, x.strides).diagonal()
        return self._library.ndarray(shape, x.dtype, x.data, strides)

    def check_index(self, index: Array, low: int, high: int, what: str, ignored: int | None = None) -> None:
        # Either way the host waits. A small index gets there sooner than kernels for its bounds are launched.
        if index.size <= _MOST_CHECKED_ON_HOST:
            Primitives(np).check_index(index.get(), low, high, what, ignored)
        else:
            super().check_index(index, low, high, what, ignored)

    # Views call these two outside any formula, and both may launch a copy.

    def reshape(self, x: Array, shape: Shape) -> Array:
        if x.flags.c_contiguous:
            return x.reshape(shape)
        with self._gpu.active():
            return x.reshape(shape)

    def update(self, x: Array, key: Key, value: Array) -> Array:
        with self._gpu.active():
            return super().update(x, key, value)
