"""NumPy's functions that move, pick, join and split elements."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gradcore import ops
from gradcore.arrays.operands import (
    Axes,
    Lacking,
    as_tensor,
    flat_unless,
    on_operands,
    on_tensors,
    operands,
    rearranged,
    tensors,
)
from gradcore.core.checks import checked_axes
from gradcore.core.errors import ArgumentError
from gradcore.ops import Tensor

flipud, fliplr = on_tensors(ops.flipud), on_tensors(ops.fliplr)
atleast_1d, atleast_2d, atleast_3d = map(on_operands, (ops.atleast_1d, ops.atleast_2d, ops.atleast_3d))
take, repeat, delete, resize, rot90 = (
    functools.partial(rearranged, f) for f in (np.take, np.repeat, np.delete, np.resize, np.rot90)
)


rollaxis = functools.partial(rearranged, np.rollaxis)
sliding_window_view = functools.partial(rearranged, np.lib.stride_tricks.sliding_window_view)


def shape(a: Tensor) -> tuple[int, ...]:
    return tuple(a.shape)


def ndim(a: Tensor) -> int:
    return a.ndim


def size(a: Tensor, axis: int | None = None) -> int:
    return a.numel() if axis is None else int(a.shape[axis])


def reshape(a: Any, shape: Any, order: str = "C", *, copy: bool | None = None) -> Tensor:
    if order != "C":
        return rearranged(np.reshape, a, shape, order=order)
    x = as_tensor(a)
    return x.view(shape) if copy is False else (x.clone() if copy else x).reshape(shape)


def ravel(a: Any, order: str = "C") -> Tensor:
    return reshape(a, -1, order)


def transpose(a: Any, axes: Sequence[int] | None = None) -> Tensor:
    return as_tensor(a).T if axes is None else as_tensor(a).permute(tuple(axes))


permute_dims = transpose


def swapaxes(a: Any, axis1: int, axis2: int) -> Tensor:
    return as_tensor(a).transpose(axis1, axis2)


def moveaxis(a: Any, source: Any, destination: Any) -> Tensor:
    return as_tensor(a).movedim(source, destination)


def expand_dims(a: Any, axis: int | Sequence[int] = 0) -> Tensor:
    axes = checked_axes("expand_dims", axis, np.ndim(a) + (1 if isinstance(axis, int) else len(axis)))
    return functools.reduce(ops.unsqueeze, axes, as_tensor(a))


def squeeze(a: Any, axis: Axes = None) -> Tensor:
    a = as_tensor(a)
    if axis is not None and any(a.shape[n] != 1 for n in checked_axes("squeeze", axis, a.ndim, False)):
        raise ArgumentError(f"squeeze cannot drop axis {axis} of shape {a.shape}. Its size must be 1.")
    return ops.squeeze(a, axis)


def broadcast_to(array: Any, shape: Any) -> Tensor:
    return as_tensor(array).expand(shape)


def broadcast_arrays(*arrays: Any) -> list[Tensor]:
    return list(ops.broadcast_tensors(*map(as_tensor, operands(*arrays))))


broadcast_shapes = ops.broadcast_shapes


def meshgrid(*arrays: Any, indexing: str = "xy") -> list[Tensor]:
    return list(ops.meshgrid(*operands(*arrays), indexing=indexing))


def flip(m: Any, axis: Axes = None) -> Tensor:
    m = as_tensor(m)
    return ops.flip(m, tuple(range(m.ndim)) if axis is None else axis)


def roll(a: Any, shift: Any, axis: Axes = None) -> Tensor:
    shifts = [shift] * len(axis) if isinstance(shift, int) and isinstance(axis, Sequence) else shift
    return ops.roll(as_tensor(a), shifts, axis)


def tile(A: Any, reps: Any) -> Tensor:
    return ops.tile(as_tensor(A), reps)


def pad(array: Any, pad_width: Any, mode: str = "constant", constant_values: Any = 0) -> Tensor:
    if mode in ("edge", "reflect", "symmetric", "wrap"):
        return rearranged(np.pad, array, pad_width, mode)
    if mode != "constant" or np.ndim(constant_values):
        raise Lacking
    x, value = tensors(array, constant_values)
    for axis, ends in enumerate(np.broadcast_to(pad_width, (x.ndim, 2)).tolist()):
        before, after = (value.expand(*x.shape[:axis], n, *x.shape[axis + 1 :]) for n in ends)
        x = ops.cat([before, x, after], axis)
    return x


def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    return as_tensor(a).diagonal(offset, axis1, axis2)


def _by_diagonal(function: Callable[[Tensor, int], Tensor]) -> Callable[..., Tensor]:
    return lambda m, k=0: function(as_tensor(m), k)


diag, tril, triu = map(_by_diagonal, (ops.diag, ops.tril, ops.triu))


def diagflat(v: Any, k: int = 0) -> Tensor:
    return ops.diag(as_tensor(v).flatten(), k)


def compress(condition: Any, a: Any, axis: int | None = None) -> Tensor:
    return rearranged(lambda positions: np.compress(condition, positions, axis), a)


def extract(condition: Any, arr: Any) -> Tensor:
    return compress(np.ravel(condition), arr)


# Joining and splitting


def _joining(function: Callable[[list[Tensor]], Tensor]) -> Callable[[Any], Tensor]:
    return lambda tup: function(tensors(*tup))


hstack, vstack, dstack, column_stack = map(_joining, (ops.hstack, ops.vstack, ops.dstack, ops.column_stack))


def concatenate(arrays: Any, axis: int | None = 0) -> Tensor:
    return ops.cat([flat_unless(x, axis)[0] for x in tensors(*arrays)], axis or 0)


concat = concatenate


def append(arr: Any, values: Any, axis: int | None = None) -> Tensor:
    return concatenate([arr, values], axis)


def stack(arrays: Any, axis: int = 0) -> Tensor:
    return ops.stack(tensors(*arrays), axis)


def unstack(x: Any, *, axis: int = 0) -> tuple[Tensor, ...]:
    return as_tensor(x).unbind(axis)


def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    return list(ops.tensor_split(as_tensor(ary), np.asarray(indices_or_sections).tolist(), axis))


def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    if not np.ndim(indices_or_sections) and as_tensor(ary).shape[axis] % indices_or_sections:
        raise ArgumentError(f"split cannot cut shape {np.shape(ary)} into {indices_or_sections} equal parts.")
    return array_split(ary, indices_or_sections, axis)


def hsplit(ary: Any, indices_or_sections: Any) -> list[Tensor]:
    return split(ary, indices_or_sections, min(1, np.ndim(ary) - 1))


vsplit, dsplit = functools.partial(split, axis=0), functools.partial(split, axis=2)


def insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Tensor:
    arr, values = tensors(arr, values)
    own, new = np.split(np.arange(arr.numel() + values.numel()), [arr.numel()])
    positions = np.insert(own.reshape(arr.shape), obj, new.reshape(values.shape), axis)
    return ops.take(append(arr, values), as_tensor(positions, arr.device))


def block(arrays: Any) -> Tensor:
    pieces: list[Any] = []

    def numbered(part: Any) -> Any:
        if isinstance(part, list):
            return list(map(numbered, part))
        start = sum(map(np.size, pieces))
        pieces.append(part)
        return start + np.arange(np.size(part)).reshape(np.shape(part))

    positions = np.block(numbered(arrays))
    elements = concatenate(pieces, None)
    return ops.take(elements, as_tensor(positions, elements.device))


def apply_along_axis(func1d: Callable[..., Any], axis: int, arr: Any, *args: Any, **options: Any) -> Tensor:
    lines = as_tensor(arr).movedim(axis, -1)
    found = stack([func1d(line, *args, **options) for line in lines.reshape(-1, lines.shape[-1])])
    own = range(found.ndim - 1)
    found = found.reshape((*lines.shape[:-1], *found.shape[1:]))
    return found.movedim([lines.ndim - 1 + n for n in own], [axis % lines.ndim + n for n in own])
