"""The four ways that a tensor can show another's memory.

Each can be read, written through and differentiated as a pure function. That gives views one meaning on libraries
whose arrays do not alias, and in a recording.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from gradcore.core.errors import ShapeError
from gradcore.core.layout import Key, Layout, Shape
from gradcore.core.primitives import Array, Namespace


class Reshape(NamedTuple):
    shape: Shape

    def read(self, xp: Namespace, x: Array) -> Array:
        return xp.reshape(x, self.shape)

    def write(self, xp: Namespace, x: Array, value: Array) -> Array:
        return xp.reshape(value, x.shape)

    def gradient(self, xp: Namespace, grad: Array, shape: Shape) -> Array:
        return xp.reshape(grad, shape)

    def layout(self, layout: Layout) -> Layout:
        return layout.reshape(self.shape) or layout


class Permute(NamedTuple):
    axes: Shape

    def read(self, xp: Namespace, x: Array) -> Array:
        return xp.permute_dims(x, self.axes)

    def write(self, xp: Namespace, x: Array, value: Array) -> Array:
        return self.gradient(xp, value, x.shape)

    def gradient(self, xp: Namespace, grad: Array, shape: Shape) -> Array:
        return xp.permute_dims(grad, tuple(self.axes.index(axis) for axis in range(len(shape))))

    def layout(self, layout: Layout) -> Layout:
        return layout.permute(self.axes)


class Expand(NamedTuple):
    shape: Shape

    def read(self, xp: Namespace, x: Array) -> Array:
        return xp.broadcast_to(x, self.shape)

    def write(self, xp: Namespace, x: Array, value: Array) -> Array:
        raise ShapeError("Cannot write to an expanded tensor, whose elements share memory. Call clone() first.")

    def gradient(self, xp: Namespace, grad: Array, shape: Shape) -> Array:
        return sum_to_shape(xp, grad, shape)

    def layout(self, layout: Layout) -> Layout:
        return layout.broadcast_to(self.shape)


class Index(NamedTuple):
    key: Key

    def read(self, xp: Namespace, x: Array) -> Array:
        return x[self.key]

    def write(self, xp: Namespace, x: Array, value: Array) -> Array:
        return xp.update(x, self.key, value)

    def gradient(self, xp: Namespace, grad: Array, shape: Shape) -> Array:
        return xp.update(xp.zeros(shape, dtype=grad.dtype), self.key, grad)

    def layout(self, layout: Layout) -> Layout:
        return layout.index(self.key)


View = Reshape | Permute | Expand | Index


def read_through(xp: Namespace, x: Array, views: Sequence[View]) -> Array:
    for view in views:
        x = view.read(xp, x)
    return x


def write_through(xp: Namespace, x: Array, value: Array, views: Sequence[View]) -> Array:
    """A new `x` in which the part that `views` show is `value`."""
    if not views:
        return xp.broadcast_to(value, x.shape)
    return views[0].write(xp, x, write_through(xp, views[0].read(xp, x), value, views[1:]))


def sum_to_shape(xp: Namespace, x: Array, shape: Shape) -> Array:
    """Undo a broadcast."""
    extra = x.ndim - len(shape)
    axes = tuple([axis for axis, n in enumerate(x.shape) if axis < extra or shape[axis - extra] != n])
    return xp.reshape(xp.sum(x, axis=axes) if axes else x, shape)
