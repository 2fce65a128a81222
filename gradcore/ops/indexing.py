"""Reading and writing by index: `x[key]`."""

from __future__ import annotations

import operator
from math import prod
from typing import Any, NamedTuple

import numpy as np

from gradcore.core import dtypes
from gradcore.core.context import refuse_while_recording
from gradcore.core.devices import is_array
from gradcore.core.errors import ArgumentError, DTypeError, OutOfRangeError, ShapeError
from gradcore.core.layout import Shape
from gradcore.core.op import Op, op, view_of
from gradcore.core.primitives import Array, Namespace, out_of_range
from gradcore.core.tensor import Tensor, method
from gradcore.core.views import Index
from gradcore.ops.comparison import where
from gradcore.ops.conversion import cast, move
from gradcore.ops.creation import full, tensor
from gradcore.ops.inplace import assign, update
from gradcore.ops.operands import broadcast_shapes
from gradcore.ops.shapes import expand, permute, reshape


@op()
def _checked(xp: Namespace, index: Array, *, size: int, negative: bool, what: str) -> Array:
    xp.check_index(index, -size if negative else 0, size, what)
    return xp.where(index < 0, index + size, index) if negative else index


def checked_index(index: Tensor, size: int, what: str, *, negative: bool = False) -> Tensor:
    """Indices as int64 from 0 to `size - 1`. With `negative`, they may count from the end."""
    if index.dtype.category != 1:
        raise DTypeError(f"{what} must be an integer, not {index.dtype.name}. Convert with .long().")
    return _checked(cast(index, dtypes.int64), size=size, negative=negative, what=what)


@op()
def take_rows(xp: Namespace, x: Array, index: Array) -> Array:
    """`x[index]`, for checked indices of any shape."""
    return xp.reshape(xp.take(x, xp.reshape(index, (-1,)), axis=0), (*index.shape, *x.shape[1:]))


@take_rows.gradient("x")
def _add_up_repeats(xp: Namespace, grad: Array, index: Array, x_shape: Shape) -> Array:
    return xp.scatter(xp.reshape(index, (-1,)), xp.reshape(grad, (prod(index.shape), *x_shape[1:])), x_shape[0])


# For each row, 1 + the position of the last index that names it, or 0.
_last_writer = Op(
    lambda xp, index, *, rows: xp.scatter(index, xp.arange(index.shape[0], dtype=xp.int64) + 1, rows, "maximum"),
    name="setitem",
)


def put_rows(x: Tensor, index: Tensor, values: Tensor) -> Tensor:
    """A copy of `x` with `values[i]` in row `index[i]`. Where an index repeats, the last one wins."""
    if not len(index):
        return x
    writer = _last_writer(index, rows=len(x))
    written = writer > 0
    chosen = take_rows(values, where(written, writer - 1, 0))
    return where(reshape(written, len(x), *[1] * (x.ndim - 1)), chosen, x)


class _Selection(NamedTuple):
    """A key, taken apart."""

    #: What its integers and slices show.
    view: Tensor
    #: The index tensors, by the axis of `view` that each applies to.
    indices: dict[int, Tensor]


def _as_item(x: Tensor, item: Any) -> Any:
    if item is None or item is ... or isinstance(item, slice):
        return item
    if isinstance(item, int | np.integer) and not isinstance(item, bool):
        return operator.index(item)
    if isinstance(item, Tensor):
        return move(item, x._backend)
    if isinstance(item, list | tuple | range) or is_array(item):
        return tensor(item, device=x.device, dtype=dtypes.int64 if np.shape(item) == (0,) else None)
    raise DTypeError(f"A tensor is indexed by integers, slices, None, ... and index tensors, not {item!r}.")


def _is_mask(item: Any) -> bool:
    return isinstance(item, Tensor) and item.dtype is dtypes.bool_


def _bounded(item: slice, size: int) -> slice:
    if item.step is not None and item.step <= 0:
        raise ArgumentError(f"A slice's step must be positive, not {item.step}. Reverse with flip().")
    start, stop, step = item.indices(size)
    return slice(start, stop, step) if start < stop else slice(0, 0)


def _mask_positions(mask: Tensor, shape: Shape) -> list[Tensor]:
    refuse_while_recording("select by a boolean mask", "The result's size would vary: use where or masked_fill.")
    if mask.shape != shape or not shape:
        raise ShapeError(f"A mask of shape {mask.shape} does not fit the dimensions {shape} that it indexes.")
    return [tensor(positions, device=mask.device) for positions in np.nonzero(mask.numpy())]


def _select(x: Tensor, key: Any) -> _Selection:
    items = [_as_item(x, item) for item in (key if isinstance(key, tuple) else (key,))]
    named = sum(item.ndim if _is_mask(item) else item is not None and item is not ... for item in items)
    if named > x.ndim or sum(item is ... for item in items) > 1:
        raise OutOfRangeError(f"Too many indices for a tensor of shape {x.shape}.")
    basic: list[Any] = []
    indices: dict[int, Tensor] = {}
    # The sizes of the view so far, and the next axis of x.
    shape: list[int] = []
    axis = 0
    for item in items:
        if item is None:
            shape.append(1)
        elif isinstance(item, int):
            if not -x.shape[axis] <= item < x.shape[axis]:
                raise out_of_range(f"For dimension {axis}, index", item, -x.shape[axis], x.shape[axis])
            basic.append(item)
            axis += 1
        else:
            span = x.ndim - named if item is ... else item.ndim if _is_mask(item) else 1
            sizes = x.shape[axis : axis + span]
            if isinstance(item, Tensor):
                for offset, index in enumerate(_mask_positions(item, sizes) if _is_mask(item) else [item]):
                    what = f"For dimension {axis + offset}, index"
                    indices[len(shape) + offset] = checked_index(index, sizes[offset], what, negative=True)
            slices = [_bounded(item if isinstance(item, slice) else slice(None), size) for size in sizes]
            basic += slices
            shape += [len(range(size)[part]) for part, size in zip(slices, sizes, strict=True)]
            axis += span
    view = view_of(x, Index((*basic, ...)))
    full_shape = (*shape, *x.shape[axis:])
    return _Selection(view if view.shape == full_shape else reshape(view, full_shape), indices)


class _Rows(NamedTuple):
    """An advanced index as rows of a matrix-like tensor."""

    #: The view with the indexed axes first.
    moved: Tensor
    #: Its shape with those axes merged into one.
    shape: Shape
    rows: Tensor
    #: Takes the axes of the taken rows to the order of the result.
    order: list[int]


def _as_rows(selection: _Selection) -> _Rows:
    view, indices = selection
    axes = list(indices)
    others = [axis for axis in range(view.ndim) if axis not in indices]
    broadcast_shapes("indexing", *(index.shape for index in indices.values()))
    index = indices[axes[0]]
    for axis in axes[1:]:
        index = index * view.shape[axis] + indices[axis]
    # As in NumPy, adjacent indexed axes stay in their place and scattered ones go first.
    before = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
    rest = list(range(index.ndim, index.ndim + len(others)))
    shape = (prod(view.shape[axis] for axis in axes), *(view.shape[axis] for axis in others))
    return _Rows(permute(view, axes + others), shape, index, [*rest[:before], *range(index.ndim), *rest[before:]])


@method("__getitem__")
def _getitem(self: Tensor, key: Any) -> Tensor:
    selection = _select(self, key)
    if not selection.indices:
        return selection.view
    moved, shape, index, order = _as_rows(selection)
    taken = take_rows(reshape(moved, shape), index)
    return taken if order == sorted(order) else permute(taken, order)


@method("__setitem__")
def _setitem(self: Tensor, key: Any, value: Any) -> None:
    if isinstance(value, int | float):
        value = full((), value, dtype=self.dtype, device=self.device)
    value = cast(value if isinstance(value, Tensor) else tensor(value, device=self.device), self.dtype)
    if _is_mask(key) and not value.shape and key.shape == self.shape[: key.ndim]:
        mask = reshape(key, *key.shape, *[1] * (self.ndim - key.ndim))
        update("setitem", self, lambda old, new: where(mask, new, old), value)
        return
    selection = _select(self, key)
    if not selection.indices:
        while value.ndim > selection.view.ndim and value.shape[0] == 1:
            value = value[0]
        assign("setitem", selection.view, value)
        return
    moved, shape, index, order = _as_rows(selection)
    taken_shape = (*index.shape, *shape[1:])
    value = permute(expand(value, [taken_shape[axis] for axis in order]), np.argsort(order).tolist())
    rows = put_rows(reshape(moved, shape), reshape(index, -1), reshape(value, index.numel(), *shape[1:]))
    assign("setitem", moved, reshape(rows, moved.shape))
