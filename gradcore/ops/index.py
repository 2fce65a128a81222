"""Indexing: `x[key]`, gathers and masks.

`x[key]` and `x[key] = value` take integers, slices with a positive step, None, `...`, lists, index tensors and boolean
masks, in any mix. Without lists, masks or index tensors that have dimensions, the result is a view. An index out of
range raises. As in PyTorch, and not in NumPy, a `uint8` index is a mask, and a short list of lists or tensors is a
tuple. Repeated indices add up their gradients, and in an assignment the last one wins.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from functools import lru_cache, reduce
from math import prod
from typing import Any, NamedTuple

import numpy as np

from gradcore.core import dtypes
from gradcore.core.checks import broadcast_shapes, checked_axis, checked_shape, require_count
from gradcore.core.devices import is_array
from gradcore.core.errors import ArgumentError, DTypeError, OutOfRangeError, ShapeError
from gradcore.core.form import Form
from gradcore.core.history import view_of
from gradcore.core.layout import Shape, dense
from gradcore.core.op import Op, op
from gradcore.core.primitives import Array, Namespace, out_of_range
from gradcore.core.storage import Storage
from gradcore.core.tensor import Tensor, showing
from gradcore.core.views import Index, View
from gradcore.ops.conversion import cast, move
from gradcore.ops.create import arange, full, tensor
from gradcore.ops.elementwise.arithmetic import add
from gradcore.ops.elementwise.logic import where
from gradcore.ops.inplace import assign, update
from gradcore.ops.movement import (
    atleast_1d,
    broadcast_tensors,
    expand,
    flatten,
    movedim,
    permute,
    repeat,
    reshape,
    unsqueeze,
)
from gradcore.ops.operands import (
    existing_axis,
    host_values,
    numpy_names,
    require_mask,
    require_ndim,
    require_tensor,
)
from gradcore.ops.reduce import positions_along

# Rows by their numbers, which every kind of advanced indexing comes down to


@op()
def _indexing(xp: Namespace, index: Array, *, size: int, negative: bool, what: str) -> Array:
    xp.check_index(index, -size if negative else 0, size, what)
    return xp.where(index < 0, index + size, index) if negative else index


def checked_index(index: Tensor, size: int, what: str, *, negative: bool = False) -> Tensor:
    """Indices as int64 from 0 to `size - 1`. With `negative`, they may count from the end."""
    if index.dtype.category != 1:
        raise DTypeError(f"{what} must be an integer, not {index.dtype.name}. Convert with .long().")
    return _indexing(cast(index, dtypes.int64), size=size, negative=negative, what=what)


@op(selects=True)
def take_rows(xp: Namespace, x: Array, index: Array) -> Array:
    """`x[index]`, for checked indices of any shape."""
    return xp.reshape(xp.take(x, xp.reshape(index, (-1,)), axis=0), (*index.shape, *x.shape[1:]))


@take_rows.gradient("x")
def _add_up_repeats(xp: Namespace, grad: Array, index: Array, x_shape: Shape) -> Array:
    return xp.scatter(xp.reshape(index, (-1,)), xp.reshape(grad, (prod(index.shape), *x_shape[1:])), x_shape[0])


#: `rows` rows of zeros, with `values[i]` added to row `index[i]`.
total_by_row = Op(
    lambda xp, values, index, *, rows: xp.scatter(index, values, rows),
    lambda xp, grad, index: xp.take(grad, index, axis=0),
    name="scatter_add",
)
# For each row, 1 + the position of the last index that names it, or 0.
last_writer = Op(
    lambda xp, index, *, rows: xp.scatter(index, xp.arange(index.shape[0], dtype=xp.int64) + 1, rows, "maximum"),
    name="setitem",
)


def put_rows(x: Tensor, index: Tensor, values: Tensor) -> Tensor:
    """A copy of `x` with `values[i]` in row `index[i]`. Where an index repeats, the last one wins."""
    if not len(index):
        return x.clone()
    writer = last_writer(index, rows=len(x))
    written = writer > 0
    chosen = take_rows(values, where(written, writer - 1, 0))
    return where(reshape(written, len(x), *[1] * (x.ndim - 1)), chosen, x)


def add_rows(x: Tensor, index: Tensor, values: Tensor) -> Tensor:
    """A copy of `x` with `values[i]` added to row `index[i]`."""
    if x.dtype is dtypes.bool_:
        return x | (total_by_row(cast(values, dtypes.int32), index, rows=len(x)) > 0)
    return add(x, total_by_row(values, index, rows=len(x)))


# Keys of integers, slices, masks and index tensors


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
    if not isinstance(item, Tensor):
        if not isinstance(item, list | tuple | range) and not is_array(item):
            raise DTypeError(f"A tensor is indexed by integers, slices, None, ... and index tensors, not {item!r}.")
        item = tensor(item, device=x.device, dtype=dtypes.int64 if np.shape(item) == (0,) else None)
    if item.dtype is dtypes.uint8:
        item = cast(item, dtypes.bool_)
    # Under `vmap`, a 0-d index may differ from sample to sample.
    return (
        int(item) if not (item.shape or item._storage.levels) and item.dtype.category == 1 else move(item, x._backend)
    )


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
    # PyTorch reads a short list of anything but numbers as a tuple, and NumPy as one index.
    if isinstance(key, list) and len(key) < 32 and not all(isinstance(item, int | np.generic) for item in key):
        key = tuple(key)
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


_PLAIN = frozenset({int, type(None), type(...)})


def _hashable(key: tuple[Any, ...]) -> tuple[Any, ...] | None:
    """A key that needs no conversions, with each slice as a tuple; or None."""
    items = []
    for item in key:
        if type(item) is slice:
            item = item.start, item.stop, item.step
            if not _PLAIN.issuperset(map(type, item)):
                return None
        elif type(item) not in _PLAIN:
            return None
        items.append(item)
    return tuple(items)


@lru_cache(maxsize=4096)
def _views_for(form: Form, key: tuple[Any, ...]) -> tuple[View, ...]:
    """What a `_hashable` key does to any tensor of this shape, learned from one without values."""
    items = tuple([slice(*item) if type(item) is tuple else item for item in key])
    return _select(showing(Storage(), form), items).view._form.views


def _plain_view(x: Tensor, key: Any) -> Tensor | None:
    """`x[key]` for the keys that loops mostly use, which need none of the general analysis."""
    if sizes := x._form.sizes:
        if type(key) is slice:
            rows = _bounded(key, sizes[0])
            return view_of(x, Index((range(rows.start, rows.stop, rows.step or 1),)))
        if type(key) is int and -sizes[0] <= key < sizes[0]:
            return view_of(x, Index((key,)))
        if isinstance(key, np.integer):
            return _plain_view(x, operator.index(key))
    if type(key) is tuple and (plain := _hashable(key)) is not None:
        return reduce(view_of, _views_for(x._form.dense, plain), x)
    return None


def _getitem(self: Tensor, key: Any) -> Tensor:
    if (view := _plain_view(self, key)) is not None:
        return view
    sizes = self._form.sizes
    if sizes and isinstance(key, Tensor) and key.dtype is dtypes.int64 and key.shape and key._backend is self._backend:
        return take_rows(self, checked_index(key, sizes[0], "For dimension 0, index", negative=True))
    selection = _select(self, key)
    if not selection.indices:
        return selection.view
    moved, shape, index, order = _as_rows(selection)
    taken = take_rows(reshape(moved, shape), index)
    return taken if order == sorted(order) else permute(taken, order)


def _setitem(self: Tensor, key: Any, value: Any, accumulate: bool = False) -> None:
    if isinstance(value, int | float):
        value = full((), value, dtype=self.dtype, device=self.device)
    value = value if isinstance(value, Tensor) else tensor(value, dtype=self.dtype)
    value = cast(move(value, self._backend), self.dtype)
    if _is_mask(key) and not (value.shape or accumulate) and key.shape == self.shape[: key.ndim]:
        mask = reshape(key, *key.shape, *[1] * (self.ndim - key.ndim))
        update("setitem", self, lambda old, new: where(mask, new, old), value)
        return
    selection = _select(self, key) if (view := _plain_view(self, key)) is None else _Selection(view, {})
    while value._form.sizes[:1] == (1,):
        value = value[0]
    if not selection.indices:
        assign("setitem", selection.view, selection.view + value if accumulate else value)
        return
    moved, shape, index, order = _as_rows(selection)
    taken_shape = (*index.shape, *shape[1:])
    value = permute(expand(value, [taken_shape[axis] for axis in order]), np.argsort(order).tolist())
    old, index, value = reshape(moved, shape), reshape(index, -1), reshape(value, index.numel(), *shape[1:])
    rows = add_rows(old, index, value) if accumulate else put_rows(old, index, value)
    assign("setitem", moved, reshape(rows, moved.shape))


def index_put_(input: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False) -> Tensor:
    """`input[indices] = values`; with `accumulate`, each value is added, even where an index repeats."""
    require_tensor("index_put", input, values)
    _setitem(input, tuple([slice(None) if index is None else index for index in indices]), values, accumulate)
    return input


def index_put(input: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False) -> Tensor:
    """`index_put_`, on a copy."""
    require_tensor("index_put", input)
    return index_put_(input.clone(), indices, values, accumulate)


# Along one dimension, at the places that an index tensor names


@op()
def _flat_positions(xp: Namespace, index: Array, *, shape: Shape, axis: int) -> Array:
    strides = dense(shape).strides
    others = [positions_along(xp, index.shape, a) * strides[a] for a in range(index.ndim) if a != axis]
    return index * strides[axis] + sum(others)


def flat_places(name: str, x: Tensor, dim: int, index: Tensor) -> Tensor:
    """Where each element of `index` points in the flattened `x`. A 0-d tensor counts as a vector."""
    require_tensor(name, x, index)
    axis = checked_axis(name, dim, x.ndim)
    if not index.numel():
        return index.new_zeros(index.shape, dtype=dtypes.int64)
    if not x.shape or not index.shape:
        return reshape(flat_places(name, atleast_1d(x), dim, atleast_1d(index)), index.shape)
    own, sizes = index._form.sizes, x._form.sizes
    if len(own) != len(sizes) or any(own[a] > size for a, size in enumerate(sizes) if a != axis):
        raise ShapeError(
            f"{name} got an index {index.shape} for a tensor {x.shape}. It needs as many dimensions, "
            f"none larger except dimension {dim}; add a missing one with unsqueeze."
        )
    return _flat_positions(checked_index(index, x.shape[axis], f"{name}'s index"), shape=x.shape, axis=axis)


@numpy_names
def gather(input: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False) -> Tensor:
    """For `dim=1`: `result[i, j] = input[i, index[i, j]]`."""
    places = flat_places("gather", input, dim, index)
    return take_rows(flatten(input), places)


def take(input: Tensor, index: Tensor) -> Tensor:
    """The elements at some positions of the flattened tensor, in the shape of `index`."""
    require_tensor("take", input, index)
    return take_rows(flatten(input), checked_index(index, input.numel(), "take's index", negative=True))


@numpy_names
def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    """`gather`, with the other dimensions broadcast; without `dim`, from the flattened tensor."""
    if dim is None:
        return gather(flatten(input), 0, flatten(indices))
    axis = existing_axis("take_along_dim", input, dim)
    require_ndim("take_along_dim", indices, input.ndim)
    shape = list(broadcast_tensors(input.narrow(axis, 0, 0), indices.narrow(axis, 0, 0))[0].shape)
    shape[axis] = -1
    indices = checked_index(indices, input.shape[axis], "take_along_dim's index", negative=True)
    return gather(input.expand(shape), axis, indices.expand(shape))


@numpy_names
def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """The slices along `dim` that a vector of indices names."""
    require_tensor("index_select", input)
    if not input.shape:
        return reshape(index_select(reshape(input, 1), dim, index), ())
    require_ndim("index_select", index, 0, 1)
    axis = checked_axis("index_select", dim, input.ndim)
    rows = take_rows(movedim(input, axis, 0), checked_index(flatten(index), input.shape[axis], "index_select's index"))
    return movedim(rows, 0, axis).contiguous()


def combinations(input: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    """A row for each way to choose `r` elements of a vector."""
    require_ndim("combinations", input, 1)
    require_count("combinations", "r", r, least=0)
    choose = itertools.combinations_with_replacement if with_replacement else itertools.combinations
    chosen = np.array(list(choose(range(len(input)), r)), np.int64).reshape(-1, r) if r else np.zeros(0, np.int64)
    return take_rows(input, tensor(chosen, device=input.device))


def unravel_index(indices: Tensor, shape: int | Sequence[int]) -> tuple[Tensor, ...]:
    """For each dimension of `shape`, the coordinates of some positions in the flattened tensor."""
    require_tensor("unravel_index", indices)
    if indices.dtype.category != 1:
        raise DTypeError(f"unravel_index takes integers, not {indices.dtype.name}. Convert with .long().")
    sizes, indices = checked_shape("unravel_index", (shape,)), cast(indices, dtypes.int64)
    return tuple([indices // prod(sizes[axis + 1 :]) % size for axis, size in enumerate(sizes)])


# Results whose size depends on the values, which are read on the host


def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    """The positions of the elements that are not zero: a row for each, or with `as_tuple` a vector per dimension."""
    values = np.atleast_1d(host_values("nonzero", input))
    return tuple([tensor(found, device=input.device) for found in values.nonzero()]) if as_tuple else argwhere(input)


def argwhere(input: Tensor) -> Tensor:
    """A row for the position of each element that is not zero."""
    return tensor(np.argwhere(host_values("argwhere", input)), device=input.device)


def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    """A vector of the elements where `mask` holds."""
    require_mask("masked_select", mask)
    input, mask = broadcast_tensors(input, mask)
    return input.flatten()[mask.flatten()]


@numpy_names
def repeat_interleave(
    input: Tensor, repeats: int | Tensor | None = None, dim: int | None = None, *, output_size: int | None = None
) -> Tensor:
    """Each slice along `dim` several times in a row; without `dim`, each element of the flattened tensor.

    Given only the counts, it repeats their positions. `output_size` is a speed hint.
    """
    if repeats is None:
        require_ndim("repeat_interleave", input, 1)
        input, repeats = arange(len(input), dtype=input.dtype, device=input.device), input
    if dim is None:
        input, dim = flatten(input), 0
    axis = existing_axis("repeat_interleave", input, dim)
    size = input.shape[axis]
    if isinstance(repeats, Tensor):
        counts = checked_shape("repeat_interleave", repeats.flatten().tolist())
        if len(counts) not in (1, size):
            raise ShapeError(f"repeat_interleave got {len(counts)} counts for {size} slices. Give one for each.")
        return index_select(input, axis, tensor(np.repeat(np.arange(size), counts), device=input.device))
    counts = (*[1] * (axis + 1), *checked_shape("repeat_interleave", (repeats,)), *[1] * (input.ndim - axis - 1))
    return flatten(repeat(unsqueeze(input, axis + 1), counts), axis, axis + 1)


class IndexMethods:
    __slots__ = ()

    repeat_interleave = repeat_interleave
    __getitem__ = _getitem
    __setitem__ = _setitem
    gather = gather
    take_along_dim = take_along_dim
    take = take
    index_select = index_select
    index_put = index_put
    index_put_ = index_put_
    nonzero = nonzero
    argwhere = argwhere
    masked_select = masked_select
