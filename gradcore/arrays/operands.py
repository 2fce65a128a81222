"""NumPy's kinds of arguments as gradcore's."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gradcore import ops
from gradcore.core import dtypes
from gradcore.core.devices import DeviceLike
from gradcore.ops import Tensor

Axes = int | Sequence[int] | None


class Lacking(NotImplementedError):
    """A function was given an option that only NumPy's own has."""


def as_dtype(dtype: Any) -> Any:
    return dtype if dtype is None or isinstance(dtype, dtypes.dtype) else dtypes.named(np.dtype(dtype).name)


def _first_tensor(values: Any) -> Tensor | None:
    if not isinstance(values, list | tuple):
        return values if isinstance(values, Tensor) else None
    return next((x for x in map(_first_tensor, values) if x is not None), None)


def as_tensor(value: Any, device: DeviceLike = None) -> Tensor:
    """An array, or nested lists that may hold tensors, whose gradients are then kept."""
    if isinstance(value, Tensor):
        return value
    if _first_tensor(value) is not None:
        return ops.stack(tensors(*value))
    return ops.tensor(value if hasattr(value, "__array_namespace__") else np.asarray(value), device=device)


def operands(*values: Any) -> list[Any]:
    """Tensors on the device of the first one, but numbers and None as they are."""
    like = _first_tensor(values)
    device = None if like is None else like.device
    return [x if x is None or isinstance(x, int | float | np.generic) else as_tensor(x, device) for x in values]


def tensors(*values: Any) -> list[Tensor]:
    """Tensors of one dtype, on the device of the first one."""
    found = [x.item() if isinstance(x, np.generic) else x for x in operands(*values)]
    given = [x for x in found if isinstance(x, Tensor)] or [as_tensor(found[0])]
    dtype = functools.reduce(dtypes.promote_types, [x.dtype for x in given])
    if not dtype.is_floating_point and any(isinstance(x, float) for x in found):
        dtype = dtypes.float64
    return [
        x.to(dtype) if isinstance(x, Tensor) else ops.full((), x, dtype=dtype, device=given[0].device) for x in found
    ]


def on_operands(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *values: function(*operands(*values))


def on_tensors(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *values: function(*tensors(*values))


def elementwise(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def call(*values: Any) -> Tensor:
        found = operands(*values)
        return function(*(found if isinstance(found[0], Tensor) else tensors(*found)))

    return call


def flat_unless(x: Any, axis: int | None) -> tuple[Tensor, int]:
    """The tensor and the axis; with no axis, the flattened tensor and its only one."""
    return (as_tensor(x).flatten(), 0) if axis is None else (as_tensor(x), axis)


def rearranged(function: Callable[..., Any], x: Any, *args: Any, **options: Any) -> Tensor:
    """A NumPy function that only picks elements. It is run on their positions, which are then looked up."""
    x = as_tensor(x)
    positions = np.asarray(function(np.arange(x.numel()).reshape(x.shape), *args, **options))
    return ops.take(x, ops.tensor(positions, device=x.device))
