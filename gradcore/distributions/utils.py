"""Helpers for writing a distribution."""

from __future__ import annotations

from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any, TypeVar

from gradcore import ops
from gradcore.core.dtypes import get_default_dtype
from gradcore.core.errors import ArgumentError
from gradcore.core.grad_mode import enable_grad
from gradcore.core.layout import Shape
from gradcore.core.tensor import Tensor
from gradcore.ops.operands import Operand

__all__ = ["broadcast_all", "clamp_probs", "lazy_property", "logits_to_probs", "probs_to_logits"]

T = TypeVar("T")


class lazy_property(cached_property[T]):
    """An attribute that is computed when it is first read, with its history even if that is under `no_grad`."""

    if not TYPE_CHECKING:  # Its types are those of the base.

        def __get__(self, instance: Any, owner: type | None = None) -> Any:
            with enable_grad():
                return super().__get__(instance, owner)


def broadcast_all(*values: Operand) -> tuple[Tensor, ...]:
    """Tensors of one shape. Numbers take the dtype and device of the first tensor."""
    like = next((x for x in values if isinstance(x, Tensor)), None)
    if like is not None and all(isinstance(x, Tensor) and x.shape == like.shape for x in values):
        return values  # type: ignore[return-value]
    if strangers := [x for x in values if not isinstance(x, Tensor | Real)]:
        raise ArgumentError(f"A distribution takes tensors and numbers, not {type(strangers[0]).__name__}.")
    dtype, device = (get_default_dtype(), None) if like is None else (like.dtype, like.device)
    return ops.broadcast_tensors(
        *[x if isinstance(x, Tensor) else ops.full((), x, dtype=dtype, device=device) for x in values]
    )


def clamp_probs(probs: Tensor) -> Tensor:
    """Probabilities held a rounding error away from 0 and 1."""
    eps = ops.finfo(probs.dtype).eps
    return probs.clamp(eps, 1 - eps)


def probs_to_logits(probs: Tensor, is_binary: bool = False) -> Tensor:
    """The logarithms of probabilities, or with `is_binary` of their odds."""
    probs = clamp_probs(probs)
    return probs.log() - (-probs).log1p() if is_binary else probs.log()


def logits_to_probs(logits: Tensor, is_binary: bool = False) -> Tensor:
    """The `softmax` of the last dimension, or with `is_binary` the `sigmoid`."""
    return logits.sigmoid() if is_binary else logits.softmax(-1)


def sum_last(x: Tensor, count: int) -> Tensor:
    return x.sum(tuple(range(-count, 0))) if count else x


def normal_noise(shape: Shape, like: Tensor) -> Tensor:
    return ops.randn(shape, dtype=like.dtype, device=like.device)


def uniform_noise(shape: Shape, like: Tensor) -> Tensor:
    """Strictly between 0 and 1."""
    return ops.rand(shape, dtype=like.dtype, device=like.device).clamp_min(ops.finfo(like.dtype).eps / 4)


def log_beta(a: Tensor, b: Tensor) -> Tensor:
    return a.lgamma() + b.lgamma() - (a + b).lgamma()


# The private names that subclasses written for PyTorch import.
_sum_rightmost, _standard_normal = sum_last, lambda shape, dtype, device: ops.randn(shape, dtype=dtype, device=device)
