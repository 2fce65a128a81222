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
from gradcore.nn.functional.activations import SELU_ALPHA, SELU_SCALE
from gradcore.ops.inplace import honouring_inplace
from gradcore.ops.operands import require_floating, require_tensor
from gradcore.ops.random import rand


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


def _channel_shape(input: Tensor, batched: bool) -> Shape:
    kept = 1 + batched
    return (*input.shape[:kept], *[1] * (input.ndim - kept))


def _drop_channels(rank: int, input: Tensor, p: float, training: bool) -> Tensor:
    name = f"dropout{rank}d"
    require_floating(name, input)
    require_fraction(name, "p", p)
    if input.ndim < 2 or (rank == 1 and input.ndim > 3):
        raise ShapeError(
            f"{name} takes (batch, channels) and {rank} more dimension(s), not {input.shape}. Use dropout."
        )
    if not training or p == 0:
        return input
    # In PyTorch, dropout2d alone takes every input for a batch.
    return _dropout(input, *next_key(), shape=_channel_shape(input, rank == 2 or input.ndim == rank + 2), p=float(p))


@honouring_inplace
def dropout1d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """dropout of whole channels of each signal."""
    return _drop_channels(1, input, p, training)


@honouring_inplace
def dropout2d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """dropout of whole channels of each image."""
    return _drop_channels(2, input, p, training)


@honouring_inplace
def dropout3d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """dropout of whole channels of each volume."""
    return _drop_channels(3, input, p, training)


def _saturate(name: str, input: Tensor, p: float, training: bool, by_channel: bool) -> Tensor:
    require_tensor(name, input)
    require_fraction(name, "p", p)
    if not training or p == 0:
        return input
    require_floating(name, input)
    if p == 1:
        return input * 0.0
    floor = -SELU_SCALE * SELU_ALPHA
    dropped = rand(_channel_shape(input, True) if by_channel else input.shape, device=input.device) < p
    scale: float = ((1 - p) * (1 + p * floor**2)) ** -0.5
    return (input.masked_fill(dropped, floor) - p * floor) * scale


@honouring_inplace
def alpha_dropout(input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False) -> Tensor:
    """dropout to the least value of selu, rescaled to keep a mean of 0 and a variance of 1."""
    return _saturate("alpha_dropout", input, p, training, by_channel=False)


@honouring_inplace
def feature_alpha_dropout(input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False) -> Tensor:
    """alpha_dropout of whole channels."""
    return _saturate("feature_alpha_dropout", input, p, training, by_channel=True)
