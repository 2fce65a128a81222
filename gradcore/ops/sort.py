"""Putting elements in order, and searching ordered ones.

A compiled sort takes time quadratic in its length, so one of more than 2,048 elements is left to the array library.
"""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

from gradcore.core import dtypes
from gradcore.core.checks import checked_axes, checked_axis, integers
from gradcore.core.errors import OutOfRangeError, ShapeError
from gradcore.core.op import Op, op
from gradcore.core.primitives import Array, Namespace
from gradcore.core.tensor import Tensor
from gradcore.ops.conversion import cast
from gradcore.ops.create import asarray, tensor
from gradcore.ops.elementwise.logic import where
from gradcore.ops.index import gather
from gradcore.ops.movement import flatten, movedim, part, reshape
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
from gradcore.ops.reduce import Found, kept_shape, orderable, require_elements, to_the_winners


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


def _ranked(x: Tensor, axis: int, count: int | None = None, descending: bool = False) -> Found:
    indices = argsort(x, axis, descending)
    if not x.shape:
        return Found(x.clone(), indices)
    indices = indices if count is None else part(indices, axis, 0, count).contiguous()
    return Found(gather(x, axis, indices), indices)


@numpy_names
def sort(input: Tensor, dim: int = -1, descending: bool = False, stable: bool = False) -> Found:
    """The `(values, indices)` in order along `dim`."""
    return _ranked(input, _axis("sort", input, dim), descending=descending)


@numpy_names
def topk(input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Found:
    """The `(values, indices)` of the `k` largest, or smallest, along `dim`. They are always in order."""
    axis, (k,) = _axis("topk", input, dim), integers("topk", (k,))
    if not 0 <= k <= (size := input.shape[axis] if input.shape else 1):
        raise OutOfRangeError(f"topk got k={k} for dimension {dim} of {input.shape}. Use 0 to {size}.")
    return _ranked(input, axis, k, largest)


# The median of everything, whose gradient its equals share.
_shared_among_ties = Op(
    lambda xp, x, value: xp.copy(value),
    lambda xp, grad, x, out: to_the_winners(xp, grad, x, None, out, tuple(range(x.ndim))),
    name="median",
)


@numpy_names
def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """The middle element, or the lower of two; with `dim`, the `(values, indices)` along it. A NaN wins."""
    require_tensor("median", input)
    if dim is None:
        if not input.numel() and input.dtype.is_floating_point:
            return input.mean()  # NaN.
        return _shared_among_ties(input, median(flatten(input.detach()), 0).values)
    axis = _axis("median", input, dim)
    if not input.shape:
        return _ranked(input, axis)
    require_elements("median", input, (axis,))
    middle, missing = (input.shape[axis] - 1) // 2, input.isnan()
    indices = part(argsort(input, axis), axis, middle, middle + 1)
    indices = where(missing.any(axis, True), missing.argmax(axis, True), indices)
    values = gather(input, axis, indices)
    return Found(values, indices) if keepdim else Found(values.squeeze(axis), indices.squeeze(axis))


@numpy_names
def quantile(input: Tensor, q: Operand, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The value that a fraction `q` of the elements along `dim` lie below, interpolated linearly. A NaN wins.

    A vector of fractions adds a first dimension.
    """
    require_floating("quantile", input)
    fractions = asarray(q, dtype=input.dtype, device=input.device)
    require_ndim("quantile", fractions, 0, 1)
    require_all((fractions >= 0) & (fractions <= 1), "quantile's fractions must be from 0 to 1.")
    axes = checked_axes("quantile", dim, input.ndim)
    require_elements("quantile", input, axes)
    ordered = sort(flatten(input) if dim is None else movedim(input, dim, 0), 0).values
    place = flatten(fractions) * (len(ordered) - 1)
    weight = reshape(place.frac(), len(place), *[1] * (ordered.ndim - 1))
    values = ordered[place.floor().long()].lerp(ordered[place.ceil().long()], weight)
    shape = kept_shape(input.shape, axes) if keepdim else ordered.shape[1:]
    return reshape(where(ordered[-1].isnan(), ordered[-1], values), (*fractions.shape, *shape))


@op()
def _bisect(xp: Namespace, rows: Array, values: Array, *, right: bool) -> Array:
    """How many elements of each row come before each of that row's values, found one binary digit at a time."""
    count, size = rows.shape
    flat, starts = xp.reshape(rows, (count * size,)), xp.arange(count, dtype=xp.int64)[:, None] * size
    found = xp.zeros(values.shape, dtype=xp.int64)
    for digit in reversed(range(size.bit_length())):
        tried = xp.minimum(found + (1 << digit), size)
        last = xp.reshape(xp.take(flat, xp.reshape(starts + tried - 1, (-1,)), axis=0), values.shape)
        found = xp.where(last > values if right else last >= values, found, tried)
    return found


def searchsorted(sorted_sequence: Tensor, input: Operand, *, right: bool = False) -> Tensor:
    """Where each value would go in the last dimension of an ordered tensor: before its equals, or after them."""
    existing_axis("searchsorted", sorted_sequence, -1)
    rows, input = orderable("searchsorted", sorted_sequence), as_operand("searchsorted", input)
    dtype, batch = result_type([rows, input]), rows.shape[:-1]
    values = asarray(input, dtype=dtype, device=rows.device)
    if batch and values.shape[:-1] != batch:
        raise ShapeError(
            f"searchsorted got values {values.shape} for rows {rows.shape}. Only the last size may differ."
        )
    count, each = prod(batch), values.shape[-1] if batch else values.numel()
    found = _bisect(reshape(cast(rows, dtype), count, rows.shape[-1]), reshape(values, count, each), right=right)
    return reshape(found, values.shape)


def bucketize(input: Operand, boundaries: Tensor, *, right: bool = False) -> Tensor:
    """The number of the interval that each value falls in: `searchsorted`, with its arguments swapped."""
    require_ndim("bucketize", boundaries, 1)
    return searchsorted(boundaries, input, right=right)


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


class SortMethods:
    __slots__ = ()

    unique = unique
    argsort = argsort
    sort = sort
    topk = topk
    median = median
    quantile = quantile
