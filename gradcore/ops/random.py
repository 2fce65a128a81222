"""Random tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from gradcore.core import dtypes
from gradcore.core.devices import DeviceLike
from gradcore.core.dimensions import checked_shape, integers
from gradcore.core.errors import ArgumentError, DTypeError
from gradcore.core.primitives import Array, Namespace
from gradcore.core.random import Generator, next_key, random_bits, uniform
from gradcore.core.tensor import Tensor
from gradcore.ops.creation import DTypeLike, Size, generate, requested_shape
from gradcore.ops.operands import as_number


def _floating(name: str, dtype: DTypeLike) -> dtypes.dtype:
    dtype = dtypes.checked(dtype or dtypes.get_default_dtype())
    if not dtype.is_floating_point:
        raise DTypeError(f"{name} makes floating-point tensors, not {dtype.name}.")
    return dtype


def rand(
    *sizes: Size,
    size: Size | None = None,
    generator: Generator | None = None,
    dtype: DTypeLike = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """Uniform on [0, 1)."""
    shape, dtype, key = requested_shape("rand", sizes, size), _floating("rand", dtype), next_key(generator)
    return generate(lambda xp, native: uniform(xp, key, shape, native), dtype, device, requires_grad)


def randn(
    *sizes: Size,
    size: Size | None = None,
    generator: Generator | None = None,
    dtype: DTypeLike = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """Standard normal."""
    shape, dtype = requested_shape("randn", sizes, size), _floating("randn", dtype)
    radius_key, angle_key = next_key(generator), next_key(generator)

    def box_muller(xp: Namespace, native: Any) -> Array:
        radius = xp.sqrt(-2.0 * xp.log(1.0 - uniform(xp, radius_key, shape, native)))
        return radius * xp.cos(math.tau * uniform(xp, angle_key, shape, native))

    return generate(box_muller, dtype, device, requires_grad)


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
    keys = next_key(generator), next_key(generator)

    def formula(xp: Namespace, native: Any) -> Array:
        # 63 bits, so that the remainder favours no value noticeably.
        upper, lower = (xp.astype(random_bits(xp, key, shape), xp.int64) for key in keys)
        return xp.astype(((upper >> 1) * (1 << 32) + lower) % (stop - start) + start, native)

    return generate(formula, dtype, device, requires_grad)
