"""NumPy's functions that are made of those in `namespace`, and that the array API does not have."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gradcore import linalg, ops
from gradcore.arrays import namespace as xp
from gradcore.arrays.operands import Axes, Lacking, as_tensor, flat_unless, on_tensors, rearranged, tensors
from gradcore.ops import Tensor

heaviside = on_tensors(lambda x, at_zero: ops.where(x == 0, at_zero, x.sign().clamp(min=0)))
ldexp = on_tensors(lambda x, exponent: x * 2**exponent)
ediff1d = on_tensors(lambda x: x.flatten().diff())
divmod = on_tensors(lambda a, b: (a.detach() // b.detach(), a % b))
modf = on_tensors(lambda x: (x - x.trunc(), x.trunc()))


def _without_nan(function: Callable[..., Tensor], neutral: float) -> Callable[..., Tensor]:
    def reduce(a: Any, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        a = as_tensor(a)
        found = function(a.masked_fill(a.isnan(), neutral), axis, keepdims=keepdims)
        return found.masked_fill(xp.all(a.isnan(), axis, keepdims=keepdims), math.nan)

    return reduce


nanmax, nanmin = _without_nan(xp.max, -math.inf), _without_nan(xp.min, math.inf)


def nanvar(a: Any, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Tensor:
    a = as_tensor(a)
    squares = (a - xp.nanmean(a, axis, keepdims=True)).masked_fill(a.isnan(), 0).square()
    freedom = xp.sum(~a.isnan(), axis, keepdims=keepdims).to(a) - ddof
    return ops.div(xp.sum(squares, axis, keepdims=keepdims), freedom.masked_fill(freedom <= 0, math.nan))


def nanstd(a: Any, axis: Axes = None, **options: Any) -> Tensor:
    return nanvar(a, axis, **options).sqrt()


def partition(a: Any, kth: Any, axis: int | None = -1) -> Tensor:
    x, axis = flat_unless(a, axis)
    if x._storage.levels:  # A sorted array is partitioned everywhere.
        return xp.sort(x, axis)
    return xp.take_along_axis(x, np.argpartition(x.numpy(force=True), kth, axis), axis)


def bincount(x: Any, weights: Any = None, minlength: int = 0) -> Tensor:
    if weights is None:
        raise Lacking
    weights = as_tensor(weights)
    return ops.bincount(as_tensor(x, weights.device), weights.double(), minlength)


def correlate(a: Any, v: Any, mode: str = "valid") -> Tensor:
    a, v = tensors(a, v)
    return xp.convolve(a, v.flip(0), mode) if len(a) >= len(v) else correlate(v, a, mode).flip(0)


def vander(x: Any, N: int | None = None, increasing: bool = False) -> Tensor:
    powers = linalg.vander(as_tensor(x), N)
    return powers if increasing else powers.flip(-1)


def select(condlist: Any, choicelist: Any, default: Any = 0) -> Tensor:
    chosen, *choices = tensors(default, *choicelist)
    for condition, choice in reversed(list(zip(condlist, choices, strict=True))):
        chosen = xp.where(condition, choice, chosen)
    return chosen


def apply_along_axis(func1d: Callable[..., Any], axis: int, arr: Any, *args: Any, **options: Any) -> Tensor:
    lines = as_tensor(arr).movedim(axis, -1)
    found = xp.stack([func1d(line, *args, **options) for line in lines.reshape(-1, lines.shape[-1])])
    own = range(found.ndim - 1)
    found = found.reshape((*lines.shape[:-1], *found.shape[1:]))
    return found.movedim([lines.ndim - 1 + n for n in own], [axis % lines.ndim + n for n in own])


# Picking and joining

rollaxis = functools.partial(rearranged, np.rollaxis)
sliding_window_view = functools.partial(rearranged, np.lib.stride_tricks.sliding_window_view)


def compress(condition: Any, a: Any, axis: int | None = None) -> Tensor:
    return rearranged(lambda positions: np.compress(condition, positions, axis), a)


def extract(condition: Any, arr: Any) -> Tensor:
    return compress(np.ravel(condition), arr)


def diagflat(v: Any, k: int = 0) -> Tensor:
    return ops.diag(as_tensor(v).flatten(), k)


def hsplit(ary: Any, indices_or_sections: Any) -> list[Tensor]:
    return xp.split(ary, indices_or_sections, min(1, np.ndim(ary) - 1))


vsplit, dsplit = functools.partial(xp.split, axis=0), functools.partial(xp.split, axis=2)


def insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Tensor:
    arr, values = tensors(arr, values)
    own, new = np.split(np.arange(arr.numel() + values.numel()), [arr.numel()])
    positions = np.insert(own.reshape(arr.shape), obj, new.reshape(values.shape), axis)
    return ops.take(xp.append(arr, values), as_tensor(positions, arr.device))


def block(arrays: Any) -> Tensor:
    pieces: list[Any] = []

    def numbered(part: Any) -> Any:
        if isinstance(part, list):
            return list(map(numbered, part))
        start = sum(map(np.size, pieces))
        pieces.append(part)
        return start + np.arange(np.size(part)).reshape(np.shape(part))

    positions = np.block(numbered(arrays))
    elements = xp.concatenate(pieces, None)
    return ops.take(elements, as_tensor(positions, elements.device))
