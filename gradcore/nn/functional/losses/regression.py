"""Losses of the difference between predictions and targets, and penalties on size."""

from __future__ import annotations

import math

from gradcore import ops
from gradcore.core.checks import require_positive, require_range
from gradcore.core.errors import ShapeError
from gradcore.core.op import op
from gradcore.core.primitives import Array, Namespace
from gradcore.core.tensor import Tensor
from gradcore.nn.functional.losses.common import chained, matched, older_reductions, reduce_loss, reduced, require_shape
from gradcore.ops.autocasting import autocast_widens
from gradcore.ops.operands import require_all, require_floating, require_tensor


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


@autocast_widens
@older_reductions
def mse_loss(input: Tensor, target: Tensor, *, reduction: str = "mean", weight: Tensor | None = None) -> Tensor:
    """The squared error. With a weight for each element, the mean divides by the weights' sum."""
    pair = matched("mse_loss", input, target, reduction)
    if weight is None:
        return _mse_loss(*pair, reduction=reduction)
    return _weighted("mse_loss", _mse_loss(*pair, reduction="none"), weight, reduction)


@autocast_widens
@older_reductions
def l1_loss(input: Tensor, target: Tensor, *, reduction: str = "mean", weight: Tensor | None = None) -> Tensor:
    """The absolute error. With a weight for each element, the mean divides by the weights' sum."""
    pair = matched("l1_loss", input, target, reduction)
    if weight is None:
        return _l1_loss(*pair, reduction=reduction)
    return _weighted("l1_loss", _l1_loss(*pair, reduction="none"), weight, reduction)


@autocast_widens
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


@autocast_widens
@older_reductions
def smooth_l1_loss(input: Tensor, target: Tensor, *, reduction: str = "mean", beta: float = 1.0) -> Tensor:
    """The absolute error, rounded into a parabola within `beta` of zero."""
    require_range("smooth_l1_loss", "beta", beta)
    pair = matched("smooth_l1_loss", input, target, reduction)
    if beta == 0:
        return _l1_loss(*pair, reduction=reduction)
    return _huber_loss(*pair, delta=float(beta), reduction=reduction) / beta


@autocast_widens
@older_reductions
def poisson_nll_loss(
    input: Tensor,
    target: Tensor,
    log_input: bool = True,
    full: bool = False,
    *,
    eps: float = 1e-8,
    reduction: str = "mean",
) -> Tensor:
    """λ − t·log λ, for counts t and a rate λ or its logarithm. `full` adds Stirling's approximation of log t!."""
    require_tensor("poisson_nll_loss", input, target)
    if input.shape != target.shape:
        input, target = matched("poisson_nll_loss", input, target, reduction)
    losses = input.exp() - target * input if log_input else input - target * (input + eps).log()
    if full:
        count = ops.where(target > 1, target, 1)
        losses = losses + ops.where(target > 1, count * count.log() - count + 0.5 * (math.tau * count).log(), 0.0)
    return reduce_loss("poisson_nll_loss", losses, reduction)


@autocast_widens
def gaussian_nll_loss(
    input: Tensor, target: Tensor, var: Tensor | float, full: bool = False, eps: float = 1e-6, reduction: str = "mean"
) -> Tensor:
    """½(log v + (x − t)²/v), for a variance v of at least `eps`. `full` adds ½·log 2π.

    `var` is a number, or has the predictions' shape, but for one dimension of 1 or without the last dimension.
    """
    name = "gaussian_nll_loss"
    var = var if isinstance(var, Tensor) else ops.full_like(input, var)
    require_floating(name, input, var)
    require_tensor(name, target)
    var = var[..., None] if input.ndim and var.shape == input.shape[:-1] else var
    if var.ndim != input.ndim or [a for a, b in zip(var.shape, input.shape, strict=True) if a != b] not in ([], [1]):
        raise ShapeError(f"{name} got predictions {input.shape} and variances {var.shape}. Give them the same shape.")
    require_all(~(var < 0), f"{name} got a negative variance.")
    # As in PyTorch, a variance below the floor still gets a gradient.
    var = var.detach().clamp(min=eps) + (var - var.detach())
    losses = 0.5 * (var.log() + (input - target).square() / var)
    return reduce_loss(name, losses + 0.5 * math.log(math.tau) if full else losses, reduction)


@autocast_widens
def l1_penalty(input: Tensor, *, reduction: str = "mean") -> Tensor:
    """|w|, to add to a loss."""
    require_floating("l1_penalty", input)
    return reduce_loss("l1_penalty", _l1_loss(input, 0.0, reduction="none"), reduction)


@autocast_widens
def l2_penalty(input: Tensor, *, reduction: str = "mean") -> Tensor:
    """½w², to add to a loss."""
    require_floating("l2_penalty", input)
    return 0.5 * reduce_loss("l2_penalty", _mse_loss(input, 0.0, reduction="none"), reduction)
