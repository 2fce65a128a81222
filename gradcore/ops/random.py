"""Random tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from gradcore.core import dtypes
from gradcore.core.devices import DeviceLike
from gradcore.core.dimensions import checked_shape, integers
from gradcore.core.errors import ArgumentError, DTypeError
from gradcore.core.layout import Shape
from gradcore.core.op import op
from gradcore.core.primitives import Array, Namespace
from gradcore.core.random import Generator, next_key, random_bits, uniform
from gradcore.core.tensor import Tensor
from gradcore.ops.creation import DTypeLike, Size, generate, requested_shape
from gradcore.ops.operands import as_number


def floating_dtype(name: str, dtype: DTypeLike) -> dtypes.dtype:
    dtype = dtypes.checked(dtype or dtypes.get_default_dtype())
    if not dtype.is_floating_point:
        raise DTypeError(f"{name} makes floating-point tensors, not {dtype.name}.")
    return dtype


@op()
def uniform_draw(xp: Namespace, *key: Any, shape: Shape, dtype: str) -> Array:
    return uniform(xp, key, shape, getattr(xp, dtype))


@op()
def normal_draw(xp: Namespace, *keys: Any, shape: Shape, dtype: str) -> Array:
    """The Box–Muller transform."""
    radius = xp.sqrt(-2.0 * xp.log(1.0 - uniform(xp, keys[:2], shape, getattr(xp, dtype))))
    return radius * xp.cos(math.tau * uniform(xp, keys[2:], shape, getattr(xp, dtype)))


@op()
def _integer_draw(xp: Namespace, start: Any, count: Any, *keys: Any, shape: Shape, dtype: str) -> Array:
    # 63 bits, so that the remainder favours no value noticeably.
    upper, lower = (xp.astype(random_bits(xp, key, shape), xp.int64) for key in (keys[:2], keys[2:]))
    return xp.astype(((upper >> 1) * (1 << 32) + lower) % count + start, getattr(xp, dtype))


def rand(
    *sizes: Size,
    size: Size | None = None,
    generator: Generator | None = None,
    dtype: DTypeLike = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """Uniform on [0, 1)."""
    shape, dtype, key = requested_shape("rand", sizes, size), floating_dtype("rand", dtype), next_key(generator)
    return generate(uniform_draw, key, dtype, device, requires_grad, shape=shape)


def randn(
    *sizes: Size,
    size: Size | None = None,
    generator: Generator | None = None,
    dtype: DTypeLike = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """Standard normal."""
    shape, dtype = requested_shape("randn", sizes, size), floating_dtype("randn", dtype)
    return generate(normal_draw, next_key(generator) + next_key(generator), dtype, device, requires_grad, shape=shape)


def randint(
    low: int = 0,
    high: Size | None = None,
    size: Sequence[int] | None = None,
    *,
    generator: Generator | None = None,
    dtype: DTypeLike = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """Integers from `low` up to but not including `high`. `randint(high, size)` starts from 0."""
    if size is None and isinstance(high, tuple | list):
        high, size = None, high
    if size is None:
        raise ArgumentError("randint needs a shape: randint(high, (2, 3)) or randint(low, high, (2, 3)).")
    start, stop = integers("randint", (0, low) if high is None else (low, high))
    if not 0 < stop - start < 1 << 63:
        raise ArgumentError(f"randint needs low < high, less than 2**63 apart, and got {start} and {stop}.")
    shape, dtype = checked_shape("randint", (size,)), dtypes.checked(dtype or dtypes.int64)
    for end in (start, stop - 1):
        as_number("randint", end, dtype)
    numbers = start, stop - start, *next_key(generator), *next_key(generator)
    return generate(_integer_draw, numbers, dtype, device, requires_grad, shape=shape)
