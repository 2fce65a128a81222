"""Normalization over the batch."""

from __future__ import annotations

from math import prod

from gradcore.core.checks import require_range
from gradcore.core.errors import ArgumentError, ShapeError
from gradcore.core.layout import Shape
from gradcore.core.op import evaluate, op, update_each
from gradcore.core.primitives import Array, Namespace
from gradcore.core.steps import Update
from gradcore.core.tensor import Tensor
from gradcore.nn.functional.channels import per_channel, require_channels


def _all_but_channels(x: Array) -> tuple[Shape, float]:
    """The axes that statistics are taken over, and how many values they hold."""
    return (0, *range(2, x.ndim)), float(x.shape[0] * prod(x.shape[2:]))


@op(public=False)
def _statistics(
    xp: Namespace, x: Array, running_mean: Array | None, running_var: Array | None, momentum: Array
) -> tuple[Array, ...]:
    """`x` less each channel's mean, each channel's variance, and the next running averages."""
    axes, count = _all_but_channels(x)
    mean = xp.sum(x, axis=axes) / count
    centred = x - per_channel(xp, mean, x.ndim)  # The mean of squares less the squared mean would cancel.
    variance = xp.sum(centred * centred, axis=axes) / count
    if running_mean is not None:
        running_mean = running_mean * (1 - momentum) + mean * momentum
    if running_var is not None:
        running_var = running_var * (1 - momentum) + variance * (momentum * count / (count - 1))
    return centred, variance, running_mean, running_var


_replace = Update("batch_norm", lambda xp, running, value: value, reads_targets=False)


@op(keeps=["deviation", "inverse_std", "scale"])
def _batch_norm(
    xp: Namespace, x: Array, weight: Array, bias: Array, mean: Array, variance: Array, centred: Array, *, eps: float
) -> tuple[Array, ...]:
    """Evaluation gives the running `mean`; training gives `x` already `centred` on its own."""
    deviation = centred if mean is None else x - per_channel(xp, mean, x.ndim)
    inverse_std = 1.0 / xp.sqrt(variance + eps)
    scale = per_channel(xp, inverse_std if weight is None else inverse_std * weight, x.ndim)
    scaled = deviation * scale
    return scaled if bias is None else scaled + per_channel(xp, bias, x.ndim), deviation, inverse_std, scale


@_batch_norm.gradient("x", "weight", "bias")
def _(
    xp: Namespace, grad: Array, centred: Array, deviation: Array, inverse_std: Array, scale: Array
) -> tuple[Array, ...]:
    axes, count = _all_but_channels(grad)
    for_weight, for_bias = xp.sum(grad * deviation, axis=axes) * inverse_std, xp.sum(grad, axis=axes)
    if centred is not None:
        # The batch's mean and variance depend on x too.
        grad = grad - per_channel(xp, for_bias / count, grad.ndim)
        grad = grad - centred * per_channel(xp, for_weight * inverse_std / count, grad.ndim)
    return grad * scale, for_weight, for_bias


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float | Tensor = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalize dimension 1. Training uses the batch's statistics and updates the running ones in place."""
    if isinstance(input, Tensor) and input.is_floating_point() and not input.numel():
        return input.clone()  # There is nothing to normalize, and nothing to learn from.
    require_channels("batch_norm", input, running_mean, running_var, weight, bias)
    require_range("batch_norm", "eps", eps)
    if not training:
        if running_mean is None or running_var is None:
            raise ArgumentError("batch_norm needs running_mean and running_var when training is False.")
        return _batch_norm(input, weight, bias, running_mean, running_var, None, eps=float(eps))
    batch, _, *positions = input.shape
    if batch * prod(positions) < 2:
        raise ShapeError(
            f"batch_norm needs more than one value per channel to train, and got shape {input.shape}. "
            "Use drop_last=True in the DataLoader, or call eval() to predict."
        )
    momentum = momentum if isinstance(momentum, Tensor) else float(momentum)
    centred, variance, next_mean, next_var = evaluate(_statistics, input, running_mean, running_var, momentum)
    output = _batch_norm(input, weight, bias, None, variance, centred, eps=float(eps))
    moved = (running_mean, next_mean), (running_var, next_var)
    update_each(_replace, [(running.data, value) for running, value in moved if running is not None])
    return output
