"""NumPy's totals, statistics, orders and searches."""

from __future__ import annotations

import math
from collections import namedtuple
from collections.abc import Callable
from typing import Any

import numpy as np

from gradcore import ops
from gradcore.arrays.operands import Axes, Lacking, as_dtype, as_tensor, flat_unless, on_tensors, operands, tensors
from gradcore.arrays.shapes import expand_dims
from gradcore.core.checks import checked_axes
from gradcore.ops import Tensor


def _reduction(
    function: Callable[..., Tensor], join: Any = None, neutral: float | None = None
) -> Callable[..., Tensor]:
    """`join` takes in NumPy's `initial`, and `neutral` stands for what its `where` leaves out."""

    def reduce(
        x: Any, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
    ) -> Tensor:
        x = as_tensor(x).to(dtype=as_dtype(dtype))
        if where is not True:
            if neutral is None or not x.is_floating_point():
                raise Lacking
            x = ops.where(as_tensor(where, x.device), x, neutral)
        if initial is not None and (join is None or not x.numel()):
            raise Lacking
        # To PyTorch, no axes are all of them.
        result = function(x[None], 0) if axis == () else function(x, axis, keepdims)
        return result if initial is None else join(*tensors(result, initial))

    return reduce


sum, nansum = _reduction(ops.sum, ops.add, 0), _reduction(ops.nansum, ops.add, 0)
prod, nanmean = _reduction(ops.prod, ops.mul, 1), _reduction(ops.nanmean, neutral=math.nan)
max = amax = _reduction(ops.amax, ops.maximum, -math.inf)
min = amin = _reduction(ops.amin, ops.minimum, math.inf)
any, all, argmax, argmin = map(_reduction, (ops.any, ops.all, ops.argmax, ops.argmin))
count_nonzero = _reduction(lambda x, axis, keepdims: ops.sum(x != 0, axis, keepdims))
ptp = _reduction(lambda x, axis, keepdims: x.amax(axis, keepdims) - x.amin(axis, keepdims))


def mean(x: Any, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True) -> Tensor:
    x = as_tensor(x)
    if where is True:
        return _reduction(ops.mean)(x, axis, dtype, keepdims=keepdims)
    counts = sum(as_tensor(where, x.device).expand(x.shape), axis, keepdims=keepdims)
    return ops.div(sum(x, axis, dtype, keepdims=keepdims, where=where), counts)


def _spread(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def spread(
        x: Any, axis: Axes = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False, correction: float = 0
    ) -> Tensor:
        return function(as_tensor(x).to(dtype=as_dtype(dtype)), axis, keepdim=keepdims, correction=ddof or correction)

    return spread


var, std = _spread(ops.var), _spread(ops.std)


def _without_nan(function: Callable[..., Tensor], neutral: float) -> Callable[..., Tensor]:
    def reduce(a: Any, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        a = as_tensor(a)
        found = function(a.masked_fill(a.isnan(), neutral), axis, keepdims=keepdims)
        return found.masked_fill(all(a.isnan(), axis, keepdims=keepdims), math.nan)

    return reduce


nanmax, nanmin = _without_nan(max, -math.inf), _without_nan(min, math.inf)


def nanvar(a: Any, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Tensor:
    a = as_tensor(a)
    squares = (a - nanmean(a, axis, keepdims=True)).masked_fill(a.isnan(), 0).square()
    freedom = sum(~a.isnan(), axis, keepdims=keepdims).to(a) - ddof
    return ops.div(sum(squares, axis, keepdims=keepdims), freedom.masked_fill(freedom <= 0, math.nan))


def nanstd(a: Any, axis: Axes = None, **options: Any) -> Tensor:
    return nanvar(a, axis, **options).sqrt()


def average(a: Any, axis: int | None = None, weights: Any = None, *, keepdims: bool = False) -> Tensor:
    if weights is None:
        return mean(a, axis, keepdims=keepdims)
    a, weights = tensors(a, weights)
    if weights.shape != a.shape:
        if not isinstance(axis, int) or weights.shape != (a.shape[axis],):
            raise Lacking
        weights = weights.reshape(-1, *[1] * (a.ndim - 1 - axis % a.ndim))
    return ops.div(sum(a * weights, axis, keepdims=keepdims), sum(weights.expand(a.shape), axis, keepdims=keepdims))


def quantile(a: Any, q: Any, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    a = as_tensor(a)
    if not isinstance(axis, int | None):
        axes = checked_axes("quantile", axis, a.ndim)
        found = quantile(a.movedim(axes, tuple(range(len(axes)))).flatten(0, len(axes) - 1), q, 0)
        return expand_dims(found, [each - a.ndim for each in axes]) if keepdims else found
    return ops.quantile(a, as_tensor(q, a.device).to(a.dtype), axis, keepdims)


def percentile(a: Any, q: Any, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    return quantile(a, np.divide(q, 100), axis, keepdims=keepdims)


def median(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    return quantile(a, 0.5, axis, keepdims=keepdims)


def _running(function: Callable[..., Tensor], first: int) -> Callable[..., Tensor]:
    def running(x: Any, axis: int | None = None, dtype: Any = None, *, include_initial: bool = False) -> Tensor:
        x, axis = flat_unless(x, axis)
        totals = function(x, axis, dtype=as_dtype(dtype))
        return (
            ops.cat([ops.full_like(x.sum(axis, True).to(totals), first), totals], axis) if include_initial else totals
        )

    return running


cumsum = cumulative_sum = _running(ops.cumsum, 0)
cumprod = cumulative_prod = _running(ops.cumprod, 1)


def _variables(x: Any, y: Any, rowvar: bool) -> Tensor:
    return ops.vstack([each if rowvar else each.t() for each in tensors(x, *[y] * (y is not None))])


def cov(m: Any, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: int | None = None) -> Tensor:
    return ops.cov(_variables(m, y, rowvar), correction=int(not bias) if ddof is None else ddof)


def corrcoef(x: Any, y: Any = None, rowvar: bool = True) -> Tensor:
    return ops.corrcoef(_variables(x, y, rowvar))


def bincount(x: Any, weights: Any = None, minlength: int = 0) -> Tensor:
    if weights is None:
        raise Lacking
    weights = as_tensor(weights)
    return ops.bincount(as_tensor(x, weights.device), weights.double(), minlength)


# Order and search


def sort(x: Any, axis: int | None = -1, kind: Any = None, *, descending: bool = False, stable: Any = True) -> Tensor:
    return ops.sort(*flat_unless(x, axis), descending).values


def argsort(x: Any, axis: int | None = -1, kind: Any = None, *, descending: bool = False, stable: Any = True) -> Tensor:
    return ops.argsort(*flat_unless(x, axis), descending)


def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Tensor:
    arr, indices = operands(arr, indices)
    return ops.take_along_dim(arr, indices.long(), axis)


def partition(a: Any, kth: Any, axis: int | None = -1) -> Tensor:
    x, axis = flat_unless(a, axis)
    if x._storage.levels:  # A sorted array is partitioned everywhere.
        return sort(x, axis)
    return take_along_axis(x, np.argpartition(x.numpy(force=True), kth, axis), axis)


def searchsorted(x1: Any, x2: Any, side: str = "left", sorter: Any = None) -> Tensor:
    x1, x2, sorter = operands(x1, x2, sorter)
    return ops.searchsorted(x1 if sorter is None else x1[sorter], x2, right=side == "right")


def isin(x1: Any, x2: Any, *, invert: bool = False) -> Tensor:
    return ops.isin(*tensors(x1, x2), invert=invert)


def nonzero(x: Any) -> Any:
    return ops.nonzero(as_tensor(x), as_tuple=True)


_Counts = namedtuple("_Counts", "values counts")
_Inverse = namedtuple("_Inverse", "values inverse_indices")
_All = namedtuple("_All", "values indices inverse_indices counts")
unique_values = on_tensors(ops.unique)
unique_counts = on_tensors(lambda x: _Counts(*ops.unique(x, return_counts=True)))
unique_inverse = on_tensors(lambda x: _Inverse(*ops.unique(x, return_inverse=True)))
unique_all = on_tensors(lambda x: _All(*[ops.tensor(each, device=x.device) for each in np.unique_all(x.numpy())]))
