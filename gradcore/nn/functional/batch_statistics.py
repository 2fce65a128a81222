"""Normalization over the batch."""

from __future__ import annotations

from math import prod

from gradcore.core.checks import require_range
from gradcore.core.errors import ArgumentError, ShapeError
from gradcore.core.layout import Shape
from gradcore.core.op import op, update_each
from gradcore.core.primitives import Array, Namespace
from gradcore.core.steps import Update
from gradcore.core.tensor import Tensor
from gradcore.nn.functional.channels import per_channel, require_channels
from gradcore.ops.autocasting import takes_float32_weights


def _all_but_channels(x: Array) -> tuple[Shape, float]:
    """The axes that statistics are taken over, and how many values they hold."""
    return (0, *range(2, x.ndim)), float(x.shape[0] * prod(x.shape[2:]))


@op(keeps=["deviation", "inverse_std", "scale", "batch_mean", "unbiased_variance"])
def _batch_norm(
    xp: Namespace, x: Array, weight: Array, bias: Array, mean: Array, variance: Array, *, training: bool, eps: float
) -> tuple[Array, ...]:
    """Evaluation gives the running `mean` and `variance`. Training finds the batch's, and keeps them."""
    axes, count = _all_but_channels(x)
    mean = xp.sum(x, axis=axes) / count if training else mean
    deviation = x - per_channel(xp, mean, x.ndim)
    if training:
        variance = xp.sum(deviation * deviation, axis=axes) / count  # The mean of squares less mean² would cancel.
    inverse_std = 1.0 / xp.sqrt(variance + eps)
    scale = per_channel(xp, inverse_std if weight is None else inverse_std * weight, x.ndim)
    output = deviation * scale if bias is None else deviation * scale + per_channel(xp, bias, x.ndim)
    statistics = (mean, variance * (count / (count - 1))) if training else (None, None)
    return output, deviation, inverse_std, scale, *statistics


@_batch_norm.gradient("x", "weight", "bias")
def _(
    xp: Namespace, grad: Array, deviation: Array, inverse_std: Array, scale: Array, training: bool
) -> tuple[Array, ...]:
    axes, count = _all_but_channels(grad)
    for_weight, for_bias = xp.sum(grad * deviation, axis=axes) * inverse_std, xp.sum(grad, axis=axes)
    if training:
        # The batch's mean and variance depend on x too.
        grad = grad - per_channel(xp, for_bias / count, grad.ndim)
        grad = grad - deviation * per_channel(xp, for_weight * inverse_std / count, grad.ndim)
    return grad * scale, for_weight, for_bias


_average_in = Update("batch_norm", lambda xp, running, value, momentum: running * (1 - momentum) + value * momentum)


@takes_float32_weights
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
        return _batch_norm(input, weight, bias, running_mean, running_var, training=False, eps=float(eps))
    batch, _, *positions = input.shape
    if batch * prod(positions) < 2:
        raise ShapeError(
            f"batch_norm needs more than one value per channel to train, and got shape {input.shape}. "
            "Use drop_last=True in the DataLoader, or call eval() to predict."
        )
    momentum = momentum if isinstance(momentum, Tensor) else float(momentum)
    output, *_, mean, variance = _batch_norm.results(input, weight, bias, None, None, training=True, eps=float(eps))
    moved = (running_mean, mean), (running_var, variance)
    update_each(_average_in, [(running.data, value) for running, value in moved if running is not None], momentum)
    result: Tensor = output
    return result
