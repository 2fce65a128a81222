"""Gradient clipping."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from gradcore.core import dtypes
from gradcore.core.errors import ArgumentError, AutogradError, DTypeError, warn
from gradcore.core.op import op, update_each
from gradcore.core.primitives import Array, Namespace
from gradcore.core.steps import Update
from gradcore.core.tensor import Tensor
from gradcore.ops.create import zeros


def _gradients(name: str, parameters: Tensor | Iterable[Tensor], limit_name: str, limit: Any) -> list[Tensor]:
    if not isinstance(limit, Tensor) and not (hasattr(limit, "__float__") and limit >= 0):
        raise ArgumentError(f"{name} needs {limit_name} to be a number, at least 0, not {limit!r}.")
    tensors = (
        list(parameters) if isinstance(parameters, Iterable) and not isinstance(parameters, Tensor) else [parameters]
    )
    if not tensors and isinstance(parameters, Iterator):
        warn(f"{name} got an empty generator, so nothing is clipped. Call model.parameters() anew, or keep a list.")
    for p in tensors:
        if not isinstance(p, Tensor):
            raise DTypeError(f"{name} takes tensors, such as model.parameters(), not {type(p).__name__}.")
    return [grad for p in tensors if (grad := p.grad) is not None]


@op()
def _total_norm(xp: Namespace, *grads: Array, order: float, dtype: str) -> Array:
    total = xp.zeros((), dtype=getattr(xp, dtype))
    for g in grads:
        if order != math.inf:
            total = total + xp.astype(xp.sum(g * g if order == 2 else xp.abs(g) ** order), total.dtype)
        elif 0 not in g.shape:
            total = xp.maximum(total, xp.astype(xp.max(xp.abs(g)), total.dtype))
    return total if order == math.inf else xp.sqrt(total) if order == 2 else total ** (1 / order)


def _like(xp: Namespace, number: Array | float, x: Array) -> Array | float:
    return number if isinstance(number, float) else xp.astype(number, x.dtype)


@op()
def _scale(xp: Namespace, norm: Array, most: Array | float) -> Array:
    return xp.minimum(_like(xp, most, norm) / (norm + 1e-6), 1.0)


def _scaled(xp: Namespace, g: Array, scale: Array) -> Array:
    return g * _like(xp, scale, g)


def _clamped(xp: Namespace, g: Array, limit: Array | float) -> Array:
    limit = _like(xp, limit, g)
    return xp.maximum(xp.minimum(g, limit), -limit)


_scale_down = Update("clip_grad_norm_", _scaled, elementwise=True)
_clamp = Update("clip_grad_value_", _clamped, elementwise=True)


def _number(limit: float | Tensor) -> float | Tensor:
    return limit if isinstance(limit, Tensor) else float(limit)


def clip_to_norm(grads: Sequence[Tensor], norm: Tensor, max_norm: float | Tensor) -> None:
    """Scale gradients that are all or part of something whose norm is known."""
    update_each(_scale_down, [(grad,) for grad in grads], _scale(norm, _number(max_norm)))


def _norm(name: str, grads: Sequence[Tensor], norm_type: float | str, error_if_nonfinite: bool) -> Tensor:
    if not float(norm_type) > 0:
        raise ArgumentError(f'{name} needs norm_type to be above 0, or "inf", not {norm_type!r}.')
    if not grads:
        return zeros(())
    dtype = "float64" if any(grad.dtype is dtypes.float64 for grad in grads) else "float32"
    norm = _total_norm(*grads, order=float(norm_type), dtype=dtype)
    if error_if_nonfinite and not math.isfinite(norm):
        raise AutogradError(f"{name} found a gradient norm of {norm.item()}. Lower the rate, or check the inputs.")
    return norm


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float | Tensor,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scale the gradients by `min(1, max_norm / (norm + 1e-6))`, for their joint norm. Returns that norm."""
    grads = _gradients("clip_grad_norm_", parameters, "max_norm", max_norm)
    norm = _norm("clip_grad_norm_", grads, norm_type, error_if_nonfinite)
    if grads:
        clip_to_norm(grads, norm, max_norm)
    return norm


def get_total_norm(
    tensors: Tensor | Iterable[Tensor],
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """The norm of all the tensors' elements together."""
    return _norm(
        "get_total_norm", [tensors] if isinstance(tensors, Tensor) else list(tensors), norm_type, error_if_nonfinite
    )


def clip_grads_with_norm_(
    parameters: Tensor | Iterable[Tensor], max_norm: float | Tensor, total_norm: Tensor, foreach: bool | None = None
) -> None:
    """`clip_grad_norm_`, for a norm that is already known."""
    clip_to_norm(_gradients("clip_grads_with_norm_", parameters, "max_norm", max_norm), total_norm, max_norm)


def clip_grad_value_(
    parameters: Tensor | Iterable[Tensor], clip_value: float | Tensor, foreach: bool | None = None
) -> None:
    """Clamp every element of the gradients to between `-clip_value` and `clip_value`."""
    grads = _gradients("clip_grad_value_", parameters, "clip_value", clip_value)
    update_each(_clamp, [(grad,) for grad in grads], _number(clip_value))
