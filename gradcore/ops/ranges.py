"""Evenly spaced numbers, and the identity matrix."""

from __future__ import annotations

import math
from typing import Any

from gradcore.core import dtypes
from gradcore.core.devices import DeviceLike
from gradcore.core.dimensions import checked_shape
from gradcore.core.errors import ArgumentError
from gradcore.core.op import op
from gradcore.core.primitives import Array, Namespace
from gradcore.core.tensor import Tensor
from gradcore.ops.conversion import cast
from gradcore.ops.creation import DTypeLike, generate
from gradcore.ops.operands import as_operand


@op()
def _arange(xp: Namespace, first: Any, stride: Any, *, count: int, whole: bool, dtype: str) -> Array:
    return xp.astype(xp.arange(count, dtype=xp.int64 if whole else xp.float64) * stride + first, getattr(xp, dtype))


@op()
def _linspace(xp: Namespace, first: Any, last: Any, stride: Any, *, count: int, dtype: str) -> Array:
    # Counting from the nearer end makes both ends exact.
    n = xp.arange(count, dtype=xp.float64)
    return xp.astype(xp.where(n < count / 2, first + n * stride, last - (count - 1 - n) * stride), getattr(xp, dtype))


@op()
def _eye(xp: Namespace, *, rows: int, columns: int, dtype: str) -> Array:
    return xp.astype(xp.arange(rows, dtype=xp.int64)[:, None] == xp.arange(columns, dtype=xp.int64), getattr(xp, dtype))


def arange(
    start: float = 0,
    end: float | None = None,
    step: float = 1,
    *,
    dtype: DTypeLike = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """The numbers from `start` up to but not including `end`; with one argument, from 0."""
    bounds = [as_operand("arange", n) for n in ((0, start, step) if end is None else (start, end, step))]
    first, last, stride = (n.item() if isinstance(n, Tensor) else n for n in bounds)
    if stride == 0 or not math.isfinite((last - first) / stride) or (last - first) / stride < 0:
        raise ArgumentError(f"arange cannot get from {first} to {last} in steps of {stride}.")
    whole = all(isinstance(n, int) for n in (first, last, stride))
    count = int(-((first - last) // stride)) if whole else math.ceil((last - first) / stride)
    dtype = dtype or (dtypes.int64 if whole else None)
    return generate(_arange, (first, stride), dtype, device, requires_grad, count=count, whole=whole)


def linspace(
    start: float,
    end: float,
    steps: int,
    *,
    dtype: DTypeLike = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """`steps` evenly spaced numbers from `start` to `end`, both included."""
    (count,), first, last = checked_shape("linspace", (steps,)), float(start), float(end)
    stride = (last - first) / max(count - 1, 1)
    return generate(_linspace, (first, last, stride), dtype, device, requires_grad, count=count)


def logspace(
    start: float,
    end: float,
    steps: int,
    base: float = 10.0,
    *,
    dtype: DTypeLike = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """`base` to the power of each number of `linspace(start, end, steps)`."""
    powers = base ** linspace(start, end, steps, dtype=dtypes.float64, device=device)
    return cast(powers, dtype or dtypes.get_default_dtype()).requires_grad_(requires_grad)


def eye(
    n: int, m: int | None = None, *, dtype: DTypeLike = None, device: DeviceLike = None, requires_grad: bool = False
) -> Tensor:
    """An `n` by `m` matrix with ones on its diagonal."""
    rows, columns = checked_shape("eye", (n, n if m is None else m))
    return generate(_eye, (), dtype, device, requires_grad, rows=rows, columns=columns)
