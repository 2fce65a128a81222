"""The ways that a tensor can show another's memory.

Each can be read and written through as a pure function. That gives views one meaning on libraries whose arrays do
not alias, and in generated code.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from gradcore.core.layout import Key, Layout, Shape
from gradcore.core.primitives import Array, Namespace


class Reshape(NamedTuple):
    shape: Shape

    def read(self, xp: Namespace, x: Array) -> Array:
        return xp.reshape(x, self.shape)

    def write(self, xp: Namespace, x: Array, value: Array) -> Array:
        return xp.reshape(value, x.shape)

    def layout(self, layout: Layout) -> Layout | None:
        """None if the reshape has to copy."""
        return layout.reshape(self.shape)


class Permute(NamedTuple):
    axes: Shape

    def read(self, xp: Namespace, x: Array) -> Array:
        return xp.permute_dims(x, self.axes)

    def write(self, xp: Namespace, x: Array, value: Array) -> Array:
        return self.inverse().read(xp, value)

    def inverse(self) -> Permute:
        return Permute(tuple(map(self.axes.index, range(len(self.axes)))))

    def layout(self, layout: Layout) -> Layout:
        return layout.permute(self.axes)


class Expand(NamedTuple):
    shape: Shape

    def read(self, xp: Namespace, x: Array) -> Array:
        return xp.broadcast_to(x, self.shape)

    def layout(self, layout: Layout) -> Layout:
        return layout.broadcast_to(self.shape)


class Index(NamedTuple):
    #: For each leading axis, a position or a range of them. Ranges, unlike slices, can be hashed.
    picks: tuple[int | range, ...]

    @classmethod
    def of(cls, key: Sequence[int | slice]) -> Index:
        """From ints, and slices that have both ends."""
        return cls(tuple([range(k.start, k.stop, k.step or 1) if isinstance(k, slice) else k for k in key]))

    @property
    def key(self) -> Key:
        return (*[slice(k.start, k.stop, k.step) if type(k) is range else k for k in self.picks], ...)

    def read(self, xp: Namespace, x: Array) -> Array:
        return x[self.key]

    def write(self, xp: Namespace, x: Array, value: Array) -> Array:
        return xp.update(x, self.key, value)

    def gradient(self, xp: Namespace, grad: Array, shape: Shape) -> Array:
        return self.write(xp, xp.zeros(shape, dtype=grad.dtype), grad)

    def layout(self, layout: Layout) -> Layout:
        return layout.index(self.key)


class Diagonal(NamedTuple):
    """Of the last two axes, which are equally long."""

    def read(self, xp: Namespace, x: Array) -> Array:
        return xp.diagonal(x)

    def write(self, xp: Namespace, x: Array, value: Array) -> Array:
        places = xp.arange(x.shape[-1], dtype=xp.int64)
        return xp.where(places[:, None] == places, value[..., None], x)

    def gradient(self, xp: Namespace, grad: Array, shape: Shape) -> Array:
        return self.write(xp, xp.zeros(shape, dtype=grad.dtype), grad)

    def layout(self, layout: Layout) -> Layout:
        return layout.diagonal()


class Windows(NamedTuple):
    axis: int
    size: int
    step: int

    def read(self, xp: Namespace, x: Array) -> Array:
        return xp.windows(x, *self)

    def gradient(self, xp: Namespace, grad: Array, shape: Shape) -> Array:
        to_front = Permute((self.axis, *[axis for axis in range(len(shape)) if axis != self.axis]))
        grad = xp.permute_dims(grad, (self.axis, len(shape), *to_front.axes[1:]))
        places = xp.reshape(xp.windows(xp.arange(shape[self.axis], dtype=xp.int64), 0, self.size, self.step), (-1,))
        totals = xp.scatter(places, xp.reshape(grad, (places.shape[0], *grad.shape[2:])), shape[self.axis])
        return to_front.inverse().read(xp, totals)

    def layout(self, layout: Layout) -> Layout:
        return layout.windows(*self, dilation=1)


View = Reshape | Permute | Expand | Index | Diagonal | Windows
#: The views that may show an element twice. Their arrays are only for reading.
Repeating = Expand | Windows


def read_through(xp: Namespace, x: Array, views: Sequence[View]) -> Array:
    for view in views:
        x = view.read(xp, x)
    return x


def write_through(xp: Namespace, x: Array, value: Array, views: Sequence[View]) -> Array:
    """A new `x` in which the part that `views` show is `value`."""
    if not views:
        return xp.broadcast_to(value, x.shape)
    if isinstance(views[0], Repeating):
        return _written_by_position(xp, x, value, views)
    return views[0].write(xp, x, write_through(xp, views[0].read(xp, x), value, views[1:]))


def _written_by_position(xp: Namespace, x: Array, value: Array, views: Sequence[View]) -> Array:
    """For views that show an element twice, and so cannot be undone one at a time."""
    size = prod(x.shape)
    places = read_through(xp, xp.reshape(xp.arange(size, dtype=xp.int64), x.shape), views)
    if not (count := prod(places.shape)):
        return x
    values = xp.reshape(xp.broadcast_to(value, places.shape), (count,))
    sources = xp.scatter(xp.reshape(places, (count,)), xp.arange(count, dtype=xp.int64) + 1, size, "maximum")
    written = xp.take(values, xp.maximum(sources - 1, 0), axis=0)
    return xp.where(xp.reshape(sources > 0, x.shape), xp.reshape(written, x.shape), x)


def sum_to_shape(xp: Namespace, x: Array, shape: Shape) -> Array:
    """Undo a broadcast."""
    extra = x.ndim - len(shape)
    axes = tuple([axis for axis, n in enumerate(x.shape) if axis < extra or shape[axis - extra] != n])
    return xp.reshape(xp.sum(x, axis=axes) if axes else x, shape)
