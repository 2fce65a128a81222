"""Copies of a tensor with values written, added or reduced at the places that an index names.

`reduce` is "sum", "mean", "amax", "amin" or "prod". The last reads the index, to learn how often a place repeats.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from gradcore.core.checks import checked_axis, require_choice
from gradcore.core.errors import DTypeError, ShapeError
from gradcore.core.op import op
from gradcore.core.primitives import Array, Namespace
from gradcore.core.tensor import Tensor
from gradcore.ops.autocasting import autocast_promotes
from gradcore.ops.conversion import cast
from gradcore.ops.create import arange, full
from gradcore.ops.elementwise.arithmetic import times
from gradcore.ops.index import add_rows, checked_index, flat_places, last_writer, put_rows, take_rows, total_by_row
from gradcore.ops.inplace import assign, in_place
from gradcore.ops.movement import atleast_1d, broadcast_tensors, cat, flatten, movedim, reshape
from gradcore.ops.operands import Operand, numpy_names, require_mask, require_ndim, require_tensor
from gradcore.ops.reduce import orderable


def _require_same_dtype(name: str, x: Tensor, source: Tensor) -> None:
    require_tensor(name, x, source)
    if source.dtype is not x.dtype:
        raise DTypeError(
            f"{name} cannot put {source.dtype.name} values in a {x.dtype.name} tensor. Convert with .to()."
        )


# Reducing the values that meet at one place of a vector


@op()
def _extreme_by_place(xp: Namespace, values: Array, places: Array, *, size: int, largest: bool) -> Array:
    def is_best(scores: Array) -> Array:
        return scores == xp.take(xp.scatter(places, scores, size, "maximum"), places, axis=0)

    # A scatter's maximum starts from zero, so negative numbers compete by how near to it they are.
    v = xp.astype(values, xp.float64) * (1 if largest else -1)
    wins = is_best(v) | ((v < 0) & is_best(xp.where(v < 0, 1 / (1e-300 - v), math.inf))) | xp.isnan(v)
    winners = xp.scatter(places, xp.where(wins, xp.arange(v.shape[0], dtype=xp.int64), 0), size, "maximum")
    return xp.take(values, winners, axis=0)


@_extreme_by_place.gradient("values")
def _shared_by_ties(xp: Namespace, grad: Array, values: Array, places: Array, out: Array, size: int) -> Array:
    ties = xp.astype(values == xp.take(out, places, axis=0), grad.dtype)
    return ties * xp.take(grad / xp.maximum(xp.scatter(places, ties, size), 1.0), places, axis=0)


def _product_by_place(values: Tensor, places: Tensor, counts: Tensor) -> Tensor:
    """Each round takes one factor for every place, and moves it to a spare place."""
    size, product = len(counts), values.new_ones(len(counts))
    for _ in range(int(counts.max())):
        writers = last_writer(places, rows=size + 1)
        product = product * take_rows(cat([values.new_ones(1), values]), writers[:size])
        places = places.masked_fill(
            take_rows(writers, places) == arange(1, len(places) + 1, device=places.device), size
        )
    return product


def _reduced(name: str, x: Tensor, places: Tensor, values: Tensor, reduce: str, include_self: bool) -> Tensor:
    require_choice(name, "reduce", reduce, "sum", "mean", "amax", "amin", "prod")
    if not len(places):
        return x.clone()
    if include_self:
        places, values = cat([arange(len(x), device=x.device), places]), cat([x, values])
    counts = total_by_row(places.new_ones(places.shape), places, rows=len(x))
    if reduce == "prod":
        result = _product_by_place(values, places, counts)
    elif reduce in ("amax", "amin"):
        result = cast(
            _extreme_by_place(orderable(name, values), places, size=len(x), largest=reduce == "amax"), x.dtype
        )
    else:
        result = add_rows(x.new_zeros(x.shape), places, values)
        if reduce == "mean":
            result = cast(
                result.div(counts.clamp_min(1), rounding_mode=None if x.is_floating_point() else "floor"), x.dtype
            )
    return result if include_self else result.where(counts > 0, x)


# An index for each element


def _flattened(name: str, x: Tensor, dim: int, index: Tensor, source: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The tensor, the places in it, and the values for them, as three vectors."""
    places = flatten(flat_places(name, x, dim, index))
    _require_same_dtype(name, x, source)
    if not len(places):
        return flatten(x), places, flatten(source)[:0]
    index, source = atleast_1d(index, source)
    if source.ndim != index.ndim or any(n > size for n, size in zip(index.shape, source.shape, strict=True)):
        raise ShapeError(f"{name} got a source {source.shape}, which does not cover its index {index.shape}.")
    return flatten(x), places, flatten(source[tuple(map(slice, index.shape))])


@numpy_names
def scatter(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Operand | None = None,
    *,
    value: float | None = None,
    reduce: str | None = None,
) -> Tensor:
    """A copy with, for `dim=1`, `result[i, index[i, j]] = src[i, j]`.

    Where an index repeats, the last one wins, unless `reduce` is "add" or "multiply".
    """
    require_tensor("scatter", input, index)
    require_choice("scatter", "reduce", reduce, None, "add", "multiply")
    source = value if src is None else src
    if not isinstance(source, Tensor):
        source = full(index.shape, source, dtype=input.dtype, device=input.device)  # type: ignore[arg-type]
    if reduce is not None:
        return scatter_reduce(input, dim, index, source, "sum" if reduce == "add" else "prod")
    return reshape(put_rows(*_flattened("scatter", input, dim, index, source)), input.shape)


@numpy_names
def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """A copy with, for `dim=1`, `result[i, index[i, j]] += src[i, j]`."""
    return reshape(add_rows(*_flattened("scatter_add", input, dim, index, src)), input.shape)


@numpy_names
def scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """`scatter`, reducing all the values that meet at a place; with `include_self`, the old one too."""
    vectors = _flattened("scatter_reduce", input, dim, index, src)
    return reshape(_reduced("scatter_reduce", *vectors, reduce, include_self), input.shape)


def put(input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    """A copy with `source` written, or added, at some positions of the flattened tensor."""
    _require_same_dtype("put", input, source)
    require_tensor("put", index)
    if index.numel() != source.numel():
        raise ShapeError(f"put got {source.numel()} values for {index.numel()} positions. Give one for each.")
    places = checked_index(flatten(index), input.numel(), "put's index", negative=True)
    return reshape((add_rows if accumulate else put_rows)(flatten(input), places, flatten(source)), input.shape)


def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """A copy with the elements of `source`, in order, where `mask` holds."""
    _require_same_dtype("masked_scatter", input, source)
    require_mask("masked_scatter", mask)
    input, mask = broadcast_tensors(input, mask)
    too_few = "masked_scatter's source has fewer elements than its mask has true ones."
    turns = checked_index(flatten(mask).cumsum(0), source.numel() + 1, too_few)
    return reshape(take_rows(cat([source.new_zeros(1), flatten(source)]), turns), input.shape).where(mask, input)


# An index for each slice


def _by_slices(
    name: str, x: Tensor, dim: int, index: Tensor, source: Tensor, combine: Callable[[Tensor, Tensor, Tensor], Tensor]
) -> Tensor:
    """`combine(rows, index, values)`, with `dim` as the rows. A 0-d tensor counts as a vector."""
    _require_same_dtype(name, x, source)
    require_ndim(name, index, 0, 1)
    axis, (rows, values) = checked_axis(name, dim, x.ndim), atleast_1d(x, source)
    wanted = (*rows.shape[:axis], index.numel(), *rows.shape[axis + 1 :])
    if values.shape != wanted:
        raise ShapeError(f"{name} got a source {source.shape}; this tensor and index need {wanted}.")
    index = checked_index(flatten(index), rows.shape[axis], f"{name}'s index")
    result = movedim(combine(movedim(rows, axis, 0), index, movedim(values, axis, 0)), 0, axis)
    return reshape(result.contiguous(), x.shape)


def index_add(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1) -> Tensor:
    """A copy with `alpha` times each slice of `source` added to the slice that `index` names."""
    require_tensor("index_add", source)
    return _by_slices("index_add", input, dim, index, times("index_add", source, alpha), add_rows)


@autocast_promotes
def index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """A copy with each slice of `source` in place of the slice that `index` names."""
    return _by_slices("index_copy", input, dim, index, source, put_rows)


def index_reduce(
    input: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """`index_copy`, reducing all the slices that meet at a place; with `include_self`, the old one too."""

    def combine(rows: Tensor, index: Tensor, values: Tensor) -> Tensor:
        each = reshape(index, len(index), *[1] * (values.ndim - 1)).expand(values.shape)
        return scatter_reduce(rows, 0, each, values, reduce, include_self=include_self)

    return _by_slices("index_reduce", input, dim, index, source, combine)


def index_fill(input: Tensor, dim: int, index: Tensor, value: Operand) -> Tensor:
    """A copy with `value` throughout the slices that `index` names."""
    require_tensor("index_fill", input)
    require_ndim("index_fill", index, 0, 1)
    axis = checked_axis("index_fill", dim, input.ndim)
    size = input.shape[axis] if input.shape else 1
    rows = checked_index(flatten(index), size, "The index of index_fill", negative=True)
    named = total_by_row(rows + 1, rows, rows=size) > 0
    return input.masked_fill(reshape(named, (size, *[1] * input.ndim)[: input.ndim - axis]), value)


# A view's place


def _replaced(name: str, x: Tensor, src: Tensor, view: Callable[[Tensor], Tensor]) -> Tensor:
    require_tensor(name, x, src)
    place = view(result := x.clone())
    if place.shape != src.shape:
        raise ShapeError(f"{name} got a source {src.shape} for a place of shape {place.shape}.")
    assign(name, place, src)
    return result


def select_scatter(input: Tensor, src: Tensor, dim: int, index: int) -> Tensor:
    """A copy with `src` in place of what `select` shows."""
    return _replaced("select_scatter", input, src, lambda x: x.select(dim, index))


def slice_scatter(
    input: Tensor, src: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Tensor:
    """A copy with `src` in place of `start:end:step` along `dim`."""
    require_tensor("slice_scatter", input)
    key = (*[slice(None)] * checked_axis("slice_scatter", dim, input.ndim), slice(start, end, step))
    return _replaced("slice_scatter", input, src, lambda x: x[key])


def diagonal_scatter(input: Tensor, src: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """A copy with `src` in place of what `diagonal` shows."""
    return _replaced("diagonal_scatter", input, src, lambda x: x.diagonal(offset, dim1, dim2))


class ScatterMethods:
    __slots__ = ()

    scatter = scatter
    scatter_add = scatter_add
    scatter_reduce = scatter_reduce
    put = put
    masked_scatter = masked_scatter
    index_add = index_add
    index_copy = index_copy
    index_reduce = index_reduce
    index_fill = index_fill
    select_scatter = select_scatter
    slice_scatter = slice_scatter
    diagonal_scatter = diagonal_scatter

    scatter_ = in_place(scatter)
    scatter_add_ = in_place(scatter_add)
    scatter_reduce_ = in_place(scatter_reduce)
    put_ = in_place(put)
    masked_scatter_ = in_place(masked_scatter)
    index_add_ = in_place(index_add)
    index_copy_ = in_place(index_copy)
    index_reduce_ = in_place(index_reduce)
    index_fill_ = in_place(index_fill)
