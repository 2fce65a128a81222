"""Where a view's elements lie in a flat buffer."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from types import EllipsisType
from typing import NamedTuple

Shape = tuple[int, ...]
Key = tuple[int | slice | EllipsisType | None, ...]


class Layout(NamedTuple):
    """Element `i` is at `offset + sum(i * strides)`, counted in elements."""

    shape: Shape
    strides: Shape
    offset: int = 0

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def is_dense(self) -> bool:
        """Whether the elements follow each other in row-major order."""
        wanted = dense(self.shape).strides
        return self.strides == wanted or all(
            n == 1 or have == want for n, have, want in zip(self.shape, self.strides, wanted, strict=True)
        )

    @property
    def repeats(self) -> bool:
        """Whether some axis is broadcast."""
        return any(n > 1 and stride == 0 for n, stride in zip(self.shape, self.strides, strict=True))

    @property
    def may_overlap(self) -> bool:
        """False if each axis steps over all that the finer ones reach, so that no element is shown twice."""
        reach = 0
        for stride, n in sorted(zip(map(abs, self.strides), self.shape, strict=True)):
            if n > 1 and stride <= reach:
                return 0 not in self.shape
            reach += stride * (n - 1)
        return False

    def permute(self, axes: Sequence[int]) -> Layout:
        """Reorder the axes. An axis left out stays at its first element."""
        return Layout(tuple([self.shape[a] for a in axes]), tuple([self.strides[a] for a in axes]), self.offset)

    def broadcast_to(self, shape: Shape) -> Layout:
        if shape == self.shape:
            return self
        kept = [0 if n == 1 else stride for n, stride in zip(self.shape, self.strides, strict=True)]
        return Layout(shape, (0,) * (len(shape) - len(kept)) + tuple(kept), self.offset)

    def index(self, key: Key) -> Layout:  # type: ignore[override]
        """Apply integers, slices, None and at most one Ellipsis."""
        shape, strides, offset, axis = [], [], self.offset, 0
        unnamed = len(self.shape) - len(key) + key.count(None) + key.count(...)
        for item in key if ... in key else (*key, ...):
            if item is None:
                shape.append(1)
                strides.append(0)
            elif isinstance(item, EllipsisType):
                shape += self.shape[axis : axis + unnamed]
                strides += self.strides[axis : axis + unnamed]
                axis += unnamed
            elif isinstance(item, slice):
                taken = range(self.shape[axis])[item]
                shape.append(len(taken))
                strides.append(self.strides[axis] * taken.step)
                offset += self.strides[axis] * taken.start
                axis += 1
            else:
                offset += self.strides[axis] * range(self.shape[axis])[item]
                axis += 1
        return Layout(tuple(shape), tuple(strides), offset)

    def windows(self, axis: int, size: int, step: int, dilation: int) -> Layout:
        """Slide a window along `axis`, which then counts windows; a new last axis runs within each."""
        shape, strides = [*self.shape, size], [*self.strides, self.strides[axis] * dilation]
        shape[axis] = (shape[axis] - dilation * (size - 1) - 1) // step + 1
        strides[axis] *= step
        return Layout(tuple(shape), tuple(strides), self.offset)

    def diagonal(self) -> Layout:
        """Walk the last two axes, which are equally long, together."""
        return Layout(self.shape[:-1], (*self.strides[:-2], self.strides[-2] + self.strides[-1]), self.offset)

    def merged(self) -> Layout:
        """The same elements in the same order, on as few axes as possible."""
        shape: list[int] = []
        strides: list[int] = []
        for n, stride in zip(self.shape, self.strides, strict=True):
            if n == 1:
                continue
            if shape and strides[-1] == stride * n:
                shape[-1] *= n
                strides[-1] = stride
            else:
                shape.append(n)
                strides.append(stride)
        return Layout(tuple(shape), tuple(strides), self.offset)

    def reshape(self, shape: Shape) -> Layout | None:
        """The same elements under a new shape, or None where that takes a copy."""
        if shape == self.shape:
            return self
        if 0 in shape:
            return dense(shape)
        merged = self.merged()
        runs = list(zip(merged.shape, merged.strides, strict=True))
        strides, left, stride = [], 1, 0
        for n in reversed(shape):
            if left == 1 and n > 1:
                left, stride = runs.pop()
            if left % n:
                return None
            strides.append(stride)
            left, stride = left // n, stride * n
        return Layout(shape, tuple(reversed(strides)), self.offset)


@lru_cache(maxsize=4096)
def dense(shape: Shape) -> Layout:
    """The row-major layout."""
    return Layout(shape, tuple(prod(shape[axis + 1 :]) for axis in range(len(shape))))
