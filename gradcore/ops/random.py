"""Random tensors."""

from __future__ import annotations

import math
from typing import Any

from gradcore.core import dtypes
from gradcore.core.devices import DeviceLike
from gradcore.core.errors import DTypeError
from gradcore.core.primitives import Array, Namespace
from gradcore.core.random import Generator, next_key, uniform
from gradcore.core.tensor import Tensor, checked_shape
from gradcore.ops.creation import DTypeLike, Size, generate


def _floating(name: str, dtype: DTypeLike) -> dtypes.dtype:
    dtype = dtypes.checked(dtype or dtypes.get_default_dtype())
    if not dtype.is_floating_point:
        raise DTypeError(f"{name} makes floating-point tensors, not {dtype.name}.")
    return dtype


def rand(
    *size: Size,
    generator: Generator | None = None,
    dtype: DTypeLike = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """Uniform on [0, 1)."""
    shape, dtype, key = checked_shape("rand", size), _floating("rand", dtype), next_key(generator)
    return generate(lambda xp, native: uniform(xp, key, shape, native), dtype, device, requires_grad)


def randn(
    *size: Size,
    generator: Generator | None = None,
    dtype: DTypeLike = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """Standard normal."""
    shape, dtype = checked_shape("randn", size), _floating("randn", dtype)
    radius_key, angle_key = next_key(generator), next_key(generator)

    def box_muller(xp: Namespace, native: Any) -> Array:
        radius = xp.sqrt(-2.0 * xp.log(1.0 - uniform(xp, radius_key, shape, native)))
        return radius * xp.cos(math.tau * uniform(xp, angle_key, shape, native))

    return generate(box_muller, dtype, device, requires_grad)
