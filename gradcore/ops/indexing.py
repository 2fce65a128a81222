"""Reading and writing by index: `x[key]`."""

from __future__ import annotations

import operator
from math import prod
from typing import Any, NamedTuple

import numpy as np

from gradcore.core import dtypes
from gradcore.core.devices import is_array
from gradcore.core.errors import ArgumentError, DTypeError, OutOfRangeError, ShapeError
from gradcore.core.history import view_of
from gradcore.core.layout import Shape
from gradcore.core.primitives import out_of_range
from gradcore.core.tensor import Tensor, method
from gradcore.core.views import Index
from gradcore.ops.comparison import where
from gradcore.ops.conversion import cast, move
from gradcore.ops.creation import full, tensor
from gradcore.ops.inplace import assign, update
from gradcore.ops.operands import broadcast_shapes
from gradcore.ops.rows import checked_index, put_rows, take_rows
from gradcore.ops.shapes import expand, permute, reshape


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
    if _is_position(item):
        return int(item)
    if isinstance(item, Tensor):
        return move(item, x._backend)
    if isinstance(item, list | tuple | range) or is_array(item):
        return tensor(item, device=x.device, dtype=dtypes.int64 if np.shape(item) == (0,) else None)
    raise DTypeError(f"A tensor is indexed by integers, slices, None, ... and index tensors, not {item!r}.")


def _is_position(item: Any) -> bool:
    return isinstance(item, Tensor) and not item.shape and item.dtype.category == 1


def _is_mask(item: Any) -> bool:
    return isinstance(item, Tensor) and item.dtype is dtypes.bool_


def _bounded(item: slice, size: int) -> slice:
    if item.step is not None and item.step <= 0:
        raise ArgumentError(f"A slice's step must be positive, not {item.step}. Reverse with flip().")
    start, stop, step = item.indices(size)
    return slice(start, stop, step) if start < stop else slice(0, 0)


def _mask_positions(mask: Tensor, shape: Shape) -> list[Tensor]:
    if mask.shape != shape or not shape:
        raise ShapeError(f"A mask of shape {mask.shape} does not fit the dimensions {shape} that it indexes.")
    return [tensor(positions, device=mask.device) for positions in np.nonzero(mask._host())]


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
    view = view_of(x, Index.of(tuple(basic)))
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
    # As in NumPy, adjacent indexed axes stay in their place and scattered ones go first. A 0-d index is an integer.
    places = [sum(other < axis for other in others) for axis in axes if indices[axis].shape]
    before = places[0] if len(set(places)) == 1 else 0
    rest = list(range(index.ndim, index.ndim + len(others)))
    shape = (prod(view.shape[axis] for axis in axes), *(view.shape[axis] for axis in others))
    return _Rows(permute(view, axes + others), shape, index, [*rest[:before], *range(index.ndim), *rest[before:]])


@method("__getitem__")
def _getitem(self: Tensor, key: Any) -> Tensor:
    # Rows are what training loops ask for, and need none of the general analysis.
    if self.shape:
        if type(key) is slice:
            return view_of(self, Index.of((_bounded(key, self.shape[0]),)))
        if type(key) is int and -self.shape[0] <= key < self.shape[0]:
            return view_of(self, Index((key,)))
        if type(key) is Tensor and key.dtype is dtypes.int64 and key.shape and key._backend is self._backend:
            return take_rows(self, checked_index(key, self.shape[0], "For dimension 0, index", negative=True))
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
    value = value if isinstance(value, Tensor) else tensor(value, dtype=self.dtype)
    value = cast(move(value, self._backend), self.dtype)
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
