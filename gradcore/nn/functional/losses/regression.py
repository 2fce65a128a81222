"""Losses of the difference between predictions and targets, and penalties on size."""

from __future__ import annotations

from gradcore import ops
from gradcore.core.checks import require_positive, require_range
from gradcore.core.op import op
from gradcore.core.primitives import Array, Namespace
from gradcore.core.tensor import Tensor
from gradcore.nn.functional.losses.common import chained, matched, reduce_loss, reduced, require_shape
from gradcore.ops.operands import require_floating


@op(keeps=["slope"])
def _mse_loss(xp: Namespace, x: Array, target: Array, *, reduction: str) -> tuple[Array, Array]:
    error = x - target
    return reduced(xp, error * error, reduction), 2.0 * error


@op(keeps=["slope"])
def _l1_loss(xp: Namespace, x: Array, target: Array, *, reduction: str) -> tuple[Array, Array]:
    error = x - target
    return reduced(xp, xp.abs(error), reduction), xp.astype(error > 0, x.dtype) - xp.astype(error < 0, x.dtype)


@op(keeps=["slope"])
def _huber_loss(xp: Namespace, x: Array, target: Array, *, delta: float, reduction: str) -> tuple[Array, Array]:
    error = x - target
    slope = xp.minimum(xp.maximum(error, -delta), delta)
    return reduced(xp, slope * (error - 0.5 * slope), reduction), slope


for _loss in (_mse_loss, _l1_loss, _huber_loss):
    _loss.gradient("x")(lambda xp, grad, slope, reduction: chained(grad, slope, reduction))
    _loss.gradient("target")(lambda xp, grad, slope, reduction: chained(-grad, slope, reduction))


def _weighted(name: str, losses: Tensor, weight: Tensor, reduction: str) -> Tensor:
    require_shape(name, losses, weight, "weights")
    if reduction == "mean":
        return ops.sum(losses * weight) / ops.sum(weight)
    return reduce_loss(name, losses * weight, reduction)


def mse_loss(input: Tensor, target: Tensor, *, reduction: str = "mean", weight: Tensor | None = None) -> Tensor:
    """The squared error. With a weight for each element, the mean divides by the weights' sum."""
    pair = matched("mse_loss", input, target, reduction)
    if weight is None:
        return _mse_loss(*pair, reduction=reduction)
    return _weighted("mse_loss", _mse_loss(*pair, reduction="none"), weight, reduction)


def l1_loss(input: Tensor, target: Tensor, *, reduction: str = "mean", weight: Tensor | None = None) -> Tensor:
    """The absolute error. With a weight for each element, the mean divides by the weights' sum."""
    pair = matched("l1_loss", input, target, reduction)
    if weight is None:
        return _l1_loss(*pair, reduction=reduction)
    return _weighted("l1_loss", _l1_loss(*pair, reduction="none"), weight, reduction)


def huber_loss(
    input: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0, weight: Tensor | None = None
) -> Tensor:
    """Half the squared error up to `delta`, and linear beyond. The mean divides by the count, even with weights."""
    require_positive("huber_loss", "delta", delta, finite=False)
    pair = matched("huber_loss", input, target, reduction)
    if weight is None:
        return _huber_loss(*pair, delta=float(delta), reduction=reduction)
    require_shape("huber_loss", input, weight, "weights")
    return reduce_loss("huber_loss", _huber_loss(*pair, delta=float(delta), reduction="none") * weight, reduction)


def smooth_l1_loss(input: Tensor, target: Tensor, *, reduction: str = "mean", beta: float = 1.0) -> Tensor:
    """The absolute error, rounded into a parabola within `beta` of zero."""
    require_range("smooth_l1_loss", "beta", beta)
    pair = matched("smooth_l1_loss", input, target, reduction)
    if beta == 0:
        return _l1_loss(*pair, reduction=reduction)
    return _huber_loss(*pair, delta=float(beta), reduction=reduction) / beta


def l1_penalty(input: Tensor, *, reduction: str = "mean") -> Tensor:
    """|w|, to add to a loss."""
    require_floating("l1_penalty", input)
    return reduce_loss("l1_penalty", _l1_loss(input, 0.0, reduction="none"), reduction)


def l2_penalty(input: Tensor, *, reduction: str = "mean") -> Tensor:
    """½w², to add to a loss."""
    require_floating("l2_penalty", input)
    return 0.5 * reduce_loss("l2_penalty", _mse_loss(input, 0.0, reduction="none"), reduction)
