"""Putting elements in order, and searching ordered ones.

A compiled sort takes time quadratic in its length, so a long one is left to the array library: over 128 elements on
the CPU, and over 2,048 on a GPU.
"""

from __future__ import annotations

from math import inf, isqrt, nan, prod
from typing import Any

import numpy as np

from gradcore.core import dtypes
from gradcore.core.checks import checked_axes, checked_axis, integers, require_choice, require_fraction
from gradcore.core.errors import OutOfRangeError, ShapeError
from gradcore.core.op import Op, op
from gradcore.core.primitives import Array, Namespace
from gradcore.core.tape import tapes
from gradcore.core.tensor import Tensor
from gradcore.ops.autocasting import autocast_widens
from gradcore.ops.conversion import cast
from gradcore.ops.create import arange, asarray, tensor
from gradcore.ops.elementwise.logic import where
from gradcore.ops.elementwise.piecewise import ceil, floor, round
from gradcore.ops.index import gather
from gradcore.ops.movement import cat, flatten, movedim, part, reshape
from gradcore.ops.operands import (
    Operand,
    as_operand,
    existing_axis,
    host_values,
    numpy_names,
    require_all,
    require_floating,
    require_ndim,
    require_tensor,
    result_type,
)
from gradcore.ops.reduce import Found, kept_shape, orderable, require_elements

_SHORT_ROW, _NARROWEST_BLOCK = 128, 4


@op()
def _argsort(xp: Namespace, x: Array, *, descending: bool) -> Array:
    if not descending:
        return xp.argsort(x, axis=-1, stable=True)
    # Reversing before and after keeps ties in their order.
    return x.shape[-1] - 1 - xp.flip(xp.argsort(xp.flip(x, axis=-1), axis=-1, stable=True), axis=-1)


def _axis(name: str, x: Tensor, dim: int) -> int:
    require_tensor(name, x)
    return checked_axis(name, dim, x.ndim)


@numpy_names
def argsort(input: Tensor, dim: int = -1, descending: bool = False, stable: bool = False) -> Tensor:
    """The positions that put `input` in order along `dim`. NaN is largest, and ties always keep their order."""
    axis = _axis("argsort", input, dim)
    if not input.shape:
        return input.new_zeros((), dtype=dtypes.int64)
    order = _argsort(movedim(orderable("argsort", input), axis, -1), descending=descending)
    return movedim(order, -1, axis).contiguous()


def _best_of_each(blocks: Tensor, descending: bool) -> Tensor:
    """What would come first in each block along the last axis. NaN is largest."""
    if descending or not blocks.dtype.is_floating_point:
        return blocks.amax(-1) if descending else blocks.amin(-1)
    is_nan = blocks.isnan()
    return where(is_nan.all(-1), nan, where(is_nan, inf, blocks).amin(-1))


def _first_in_order(x: Tensor, count: int, descending: bool) -> Tensor:
    """The start of `argsort` along the last axis. Of a long row it sorts only the `count` blocks that can matter."""

    def by_sorting(rows: Tensor) -> Tensor:
        return argsort(rows, -1, descending)[..., :count]

    size = x.shape[-1]
    if tapes.on[x._backend].exports:  # In a file the row's length may vary, and only a sort is sure to rank NaN.
        return by_sorting(x)
    if count == 1 and descending:
        return x.argmax(-1, True)
    if size <= _SHORT_ROW or not count or not x.numel() or (width := isqrt(size // count)) < _NARROWEST_BLOCK:
        return by_sorting(x)
    end = size - size % width
    best = _best_of_each(x[..., :end].unflatten(-1, (-1, width)), descending)
    starts = sort(by_sorting(best)).values[..., None] * width
    rest = arange(end, size, device=x.device).expand(*x.shape[:-1], -1)
    places = cat([flatten(starts + arange(width, device=x.device), -2), rest], -1)
    return gather(places, -1, by_sorting(gather(x, -1, places)))


def _ranked(x: Tensor, axis: int, descending: bool = False) -> Found:
    indices = argsort(x, axis, descending)
    return Found(gather(x, axis, indices) if x.shape else x.clone(), indices)


@numpy_names
def sort(input: Tensor, dim: int = -1, descending: bool = False, stable: bool = False) -> Found:
    """The `(values, indices)` in order along `dim`."""
    return _ranked(input, _axis("sort", input, dim), descending=descending)


def msort(input: Tensor) -> Tensor:
    """The values in order along the first dimension."""
    return sort(input, 0).values


def _picked(x: Tensor, axis: int, indices: Tensor, keepdim: bool) -> Found:
    values = gather(x, axis, indices)
    return Found(values, indices) if keepdim else Found(values.squeeze(axis), indices.squeeze(axis))


@numpy_names
def kthvalue(input: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Found:
    """The `(values, indices)` of the `k`th smallest along `dim`, counted from 1."""
    axis, (k,) = _axis("kthvalue", input, dim), integers("kthvalue", (k,))
    if not 1 <= k <= (size := input.shape[axis] if input.shape else 1):
        raise OutOfRangeError(f"kthvalue got k={k} for dimension {dim} of {input.shape}. Use 1 to {size}.")
    if not input.shape:
        return _ranked(input, axis)
    return _picked(input, axis, part(argsort(input, axis), axis, k - 1, k).contiguous(), keepdim)


@numpy_names
def mode(input: Tensor, dim: int = -1, keepdim: bool = False) -> Found:
    """The `(values, indices)` of the commonest element along `dim`: the smallest such, where it last occurs."""
    axis = _axis("mode", input, dim)
    if not input.shape:
        return _ranked(input, axis)
    require_elements("mode", input, (axis,))
    ordered, order = sort(movedim(orderable("mode", input.detach()), axis, -1))
    earlier_equals = arange(input.shape[axis], device=input.device) - searchsorted(ordered, ordered)
    return _picked(input, axis, movedim(gather(order, -1, earlier_equals.argmax(-1, True)), -1, axis), keepdim)


@numpy_names
def topk(input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Found:
    """The `(values, indices)` of the `k` largest, or smallest, along `dim`. They are always in order."""
    axis, (k,) = _axis("topk", input, dim), integers("topk", (k,))
    if not 0 <= k <= (size := input.shape[axis] if input.shape else 1):
        raise OutOfRangeError(f"topk got k={k} for dimension {dim} of {input.shape}. Use 0 to {size}.")
    if not input.shape:
        return _ranked(input, axis)
    first = _first_in_order(movedim(orderable("topk", input.detach()), axis, -1), k, largest)
    return _picked(input, axis, movedim(first, -1, axis).contiguous(), keepdim=True)


# The median of everything, whose gradient its equals share.
_shared_among_ties = Op(lambda xp, x, value: xp.copy(value), name="median")


@_shared_among_ties.gradient("x")
def _to_its_equals(xp: Namespace, grad: Array, x: Array, out: Array) -> Array:
    ties = xp.astype((x == out) | (xp.isnan(x) & xp.isnan(out)), x.dtype)
    return grad * ties / xp.sum(ties)


def _median(name: str, x: Tensor, dim: int | None, keepdim: bool, skip_nan: bool) -> Any:
    require_tensor(name, x)
    if dim is None:
        if not x.numel() and x.dtype.is_floating_point:
            return x.mean()  # NaN.
        return _shared_among_ties(x, _median(name, flatten(x.detach()), 0, False, skip_nan).values)
    axis = _axis(name, x, dim)
    if not x.shape:
        return _ranked(x, axis)
    require_elements(name, x, (axis,))
    order, middle, missing = argsort(x, axis), (x.shape[axis] - 1) // 2, x.isnan()
    if skip_nan:
        return _picked(x, axis, gather(order, axis, ((~missing).sum(axis, True) - 1).clamp_min(0) // 2), keepdim)
    indices = where(missing.any(axis, True), missing.argmax(axis, True), part(order, axis, middle, middle + 1))
    return _picked(x, axis, indices, keepdim)


@numpy_names
def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """The middle element, or the lower of two; with `dim`, the `(values, indices)` along it. A NaN wins."""
    return _median("median", input, dim, keepdim, skip_nan=False)


@numpy_names
def nanmedian(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """The `median` of the elements that are not NaN."""
    return _median("nanmedian", input, dim, keepdim, skip_nan=True)


_ROUNDINGS = {"lower": floor, "higher": ceil, "nearest": round}


def _quantile(name: str, x: Tensor, q: Operand, dim: int | None, keepdim: bool, interpolation: str) -> Tensor:
    require_floating(name, x)
    require_choice(name, "interpolation", interpolation, "linear", "midpoint", *_ROUNDINGS)
    if not isinstance(q, Tensor):
        require_fraction(name, "q", q)
    fractions = asarray(q, dtype=x.dtype, device=x.device)
    require_ndim(name, fractions, 0, 1)
    require_all((fractions >= 0) & (fractions <= 1), f"{name}'s fractions must be from 0 to 1.")
    axes = checked_axes(name, dim, x.ndim)
    require_elements(name, x, axes)
    ordered = sort(flatten(x) if dim is None or not x.shape else movedim(x, dim, 0), 0).values
    last, known = len(ordered) - 1, (~ordered.isnan()).sum(0, keepdim=True)
    place = reshape(fractions, fractions.numel(), *[1] * (ordered.ndim - 1)) * (known - 1).clamp_min(0)
    if name == "quantile":
        place = place.masked_fill(known <= last, last)  # NaN is sorted last.
    if interpolation in _ROUNDINGS:
        values = gather(ordered, 0, _ROUNDINGS[interpolation](place).long())
    else:
        below, above = (gather(ordered, 0, end(place).long()) for end in (floor, ceil))
        values = below.lerp(above, place.frac() if interpolation == "linear" else 0.5)
    return reshape(values, (*fractions.shape, *(kept_shape(x.shape, axes) if keepdim else ordered.shape[1:])))


@numpy_names
@autocast_widens
def quantile(
    input: Tensor, q: Operand, dim: int | None = None, keepdim: bool = False, *, interpolation: str = "linear"
) -> Tensor:
    """The value that a fraction `q` of the elements along `dim` lie below. A NaN wins.

    A vector of fractions adds a first dimension. Between two elements, `interpolation` is "linear", "lower", "higher",
    "midpoint" or "nearest".
    """
    return _quantile("quantile", input, q, dim, keepdim, interpolation)


@numpy_names
@autocast_widens
def nanquantile(
    input: Tensor, q: Operand, dim: int | None = None, keepdim: bool = False, *, interpolation: str = "linear"
) -> Tensor:
    """The `quantile` of the elements that are not NaN."""
    return _quantile("nanquantile", input, q, dim, keepdim, interpolation)


@op()
def bisect(xp: Namespace, rows: Array, values: Array, *, right: bool) -> Array:
    """How many elements of each row come before each of that row's values, found one binary digit at a time."""
    count, size = rows.shape
    flat, starts = xp.reshape(rows, (count * size,)), xp.arange(count, dtype=xp.int64)[:, None] * size
    found = xp.zeros(values.shape, dtype=xp.int64)
    for digit in reversed(range(size.bit_length())):
        tried = xp.minimum(found + (1 << digit), size)
        last = xp.reshape(xp.take(flat, xp.reshape(starts + tried - 1, (-1,)), axis=0), values.shape)
        found = xp.where(last > values if right else last >= values, found, tried)
    return found


def searchsorted(
    sorted_sequence: Tensor,
    input: Operand,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """Where each value would go in the last dimension of an ordered tensor: before its equals, or after them.

    `side="right"` is `right=True`. `sorter` has the positions that put an unordered tensor in order.
    """
    existing_axis("searchsorted", sorted_sequence, -1)
    require_choice("searchsorted", "side", side, None, "right", *["left"] * (not right))
    right = bool(right) or side == "right"
    if sorter is not None:
        sorted_sequence = gather(sorted_sequence, -1, sorter)
    rows, input = orderable("searchsorted", sorted_sequence), as_operand("searchsorted", input)
    dtype, batch = result_type([rows, input]), rows.shape[:-1]
    values = asarray(input, dtype=dtype, device=rows.device)
    if batch and values.shape[:-1] != batch:
        raise ShapeError(
            f"searchsorted got values {values.shape} for rows {rows.shape}. Only the last size may differ."
        )
    count, each = prod(batch), values.shape[-1] if batch else values.numel()
    found = bisect(reshape(cast(rows, dtype), count, rows.shape[-1]), reshape(values, count, each), right=right)
    return reshape(cast(found, dtypes.int32) if out_int32 else found, values.shape)


def bucketize(input: Operand, boundaries: Tensor, *, out_int32: bool = False, right: bool = False) -> Tensor:
    """The number of the interval that each value falls in: `searchsorted`, with its arguments swapped."""
    require_ndim("bucketize", boundaries, 1)
    return searchsorted(boundaries, input, out_int32=out_int32, right=right)


@numpy_names
def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """The distinct elements, or slices along `dim`, in order; if asked, which one each element is, and their counts."""
    found = np.unique(host_values("unique", input), False, return_inverse, return_counts, dim, equal_nan=False)  # type: ignore[call-overload]
    if isinstance(found, tuple):
        return tuple([tensor(array, device=input.device) for array in found])
    return tensor(found, device=input.device)


@numpy_names
def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    """The first of each run of equal elements, or slices along `dim`; if asked, each one's run, and their lengths."""
    values = host_values("unique_consecutive", input)
    axis = 0 if dim is None else existing_axis("unique_consecutive", input, dim)
    slices = values.reshape(-1) if dim is None else np.moveaxis(values, axis, 0)
    begins = np.ones(len(slices), bool)
    begins[1:] = (slices[1:] != slices[:-1]).any(tuple(range(1, slices.ndim)))
    runs = (np.cumsum(begins, dtype=np.int64) - 1).reshape(values.shape if dim is None else -1)
    lengths = np.diff(np.flatnonzero(begins), append=len(slices)).astype(np.int64)
    found = [np.moveaxis(slices[begins], 0, axis), *[runs] * return_inverse, *[lengths] * return_counts]
    results = tuple([tensor(array, device=input.device) for array in found])
    return results if len(results) > 1 else results[0]


class SortMethods:
    __slots__ = ()

    unique = unique
    argsort = argsort
    sort = sort
    topk = topk
    median = median
    quantile = quantile
    nanquantile = nanquantile
    nanmedian = nanmedian
    kthvalue = kthvalue
    mode = mode
    msort = msort
    unique_consecutive = unique_consecutive
