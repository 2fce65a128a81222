"""Dropout."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gradcore.core.checks import require_fraction
from gradcore.core.errors import ShapeError
from gradcore.core.layout import Shape
from gradcore.core.op import op
from gradcore.core.primitives import Array, Namespace
from gradcore.core.random import next_key, random_bits
from gradcore.core.tensor import Tensor
from gradcore.ops.inplace import honouring_inplace
from gradcore.ops.operands import require_floating


def survivors(xp: Namespace, key: Sequence[Any], shape: Shape, p: float) -> Array:
    """A mask that is False with probability `p`."""
    return random_bits(xp, key, shape) >= min(round(p * 2**32), 2**32 - 1)


def thinned(xp: Namespace, x: Array, kept: Array, p: float) -> Array:
    """`x` with only the kept elements, scaled to have the same expectation."""
    return x * (xp.astype(kept, x.dtype) * (0.0 if p == 1 else 1 / (1 - p)))


@op(keeps=["kept"])
def _dropout(xp: Namespace, x: Array, *key: Any, shape: Shape, p: float) -> tuple[Array, Array]:
    kept = survivors(xp, key, shape, p)
    return thinned(xp, x, kept, p), kept


_dropout.gradient("x")(lambda xp, grad, kept, p: thinned(xp, grad, kept, p))


@honouring_inplace
def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """In training, zero each element with probability `p` and scale the rest by 1/(1−p)."""
    require_floating("dropout", input)
    require_fraction("dropout", "p", p)
    if not training or p == 0:
        return input
    return _dropout(input, *next_key(), shape=input.shape, p=float(p))


@honouring_inplace
def dropout2d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """dropout of whole channels of each image."""
    require_floating("dropout2d", input)
    require_fraction("dropout2d", "p", p)
    if input.ndim != 4:
        raise ShapeError(f"dropout2d takes (batch, channels, height, width), not {input.shape}. Use dropout.")
    if not training or p == 0:
        return input
    return _dropout(input, *next_key(), shape=(*input.shape[:2], 1, 1), p=float(p))
