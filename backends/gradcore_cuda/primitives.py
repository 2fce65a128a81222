"""CuPy as `xp`."""

from __future__ import annotations

from typing import Any

from gradcore.core.layout import Key, Layout, Shape
from gradcore.core.primitives import Array, Primitives, out_of_range
from gradcore_cuda.gpu import Gpu


class CupyPrimitives(Primitives):
    """`scatter` stays the portable one, which sorts: CuPy's `add.at` uses atomics, so its sums vary between runs."""

    most_copied = 1 << 25

    def __init__(self, gpu: Gpu) -> None:
        super().__init__(gpu.cupy)
        self._gpu = gpu

    def astype(self, x: Array, dtype: Any) -> Array:
        return x.astype(dtype)

    def permute_dims(self, x: Array, axes: Shape) -> Array:
        return x.transpose(axes)

    def copy(self, x: Array) -> Array:
        return x.copy()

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

    def argsort(self, x: Array, *, axis: int = -1, stable: bool = True) -> Array:
        return self._library.argsort(x, axis)  # CuPy's sort is always stable.

    def windows(self, x: Array, axis: int, size: int, step: int = 1, dilation: int = 1) -> Array:
        shape, strides, _ = Layout(x.shape, x.strides).windows(axis, size, step, dilation)
        return self._library.ndarray(shape, x.dtype, x.data, strides)

    def diagonal(self, x: Array) -> Array:
        shape, strides, _ = Layout(x.shape, x.strides).diagonal()
        return self._library.ndarray(shape, x.dtype, x.data, strides)

    def check_index(self, index: Array, low: int, high: int, what: str, ignored: int | None = None) -> None:
        if index.size:
            index = index if ignored is None else self.where(index == ignored, low, index)
            for value in self.stack([self.min(index), self.max(index)]).get().tolist():
                if not low <= value < high:
                    raise out_of_range(what, value, low, high)

    # Views call these two outside any formula, and both may launch a copy.

    def reshape(self, x: Array, shape: Shape) -> Array:
        if x.flags.c_contiguous:
            return x.reshape(shape)
        with self._gpu.active():
            return x.reshape(shape)

    def update(self, x: Array, key: Key, value: Array) -> Array:
        with self._gpu.active():
            return super().update(x, key, value)
