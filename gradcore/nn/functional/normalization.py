"""Normalization."""

from __future__ import annotations

from math import prod

from gradcore.core.errors import ArgumentError, ShapeError
from gradcore.core.layout import Shape
from gradcore.core.op import Op, op
from gradcore.core.primitives import Array, Namespace
from gradcore.core.tensor import Tensor
from gradcore.ops.operands import require_floating


def _mean(xp: Namespace, x: Array, axes: Shape) -> Array:
    return xp.sum(x, axis=axes, keepdims=True) / float(prod(x.shape[axis] for axis in axes))


# The statistics carry no history: the gradients below account for their dependence on x.
batch_mean = Op(lambda xp, x, *, axes: _mean(xp, x, axes), name="mean")


@op()
def batch_variance(xp: Namespace, x: Array, mean: Array, *, axes: Shape) -> Array:
    centred = x - mean  # The mean of squares less the squared mean would cancel.
    return _mean(xp, centred * centred, axes)


def _per_channel(xp: Namespace, values: Array, ndim: int) -> Array:
    return xp.reshape(values, (1, -1, *[1] * (ndim - 2)))


@op(keeps=["standard", "scale"])
def _batch_norm(
    xp: Namespace, x: Array, mean: Array, variance: Array, weight: Array, bias: Array, *, eps: float, from_batch: bool
) -> tuple[Array, Array, Array]:
    scale = 1.0 / xp.sqrt(_per_channel(xp, variance, x.ndim) + eps)
    output = standard = (x - _per_channel(xp, mean, x.ndim)) * scale
    if weight is not None:
        output, scale = output * _per_channel(xp, weight, x.ndim), scale * _per_channel(xp, weight, x.ndim)
    if bias is not None:
        output = output + _per_channel(xp, bias, x.ndim)
    return xp.copy(output) if output is standard else output, standard, scale


@_batch_norm.gradient("x", "weight", "bias")
def _(xp: Namespace, grad: Array, standard: Array, scale: Array, from_batch: bool) -> tuple[Array, Array, Array]:
    axes, count = (0, *range(2, grad.ndim)), float(grad.shape[0] * prod(grad.shape[2:]))
    for_weight, for_bias = xp.sum(grad * standard, axis=axes), xp.sum(grad, axis=axes)
    if from_batch:
        along, level = (_per_channel(xp, total / count, grad.ndim) for total in (for_weight, for_bias))
        grad = grad - level - standard * along
    return grad * scale, for_weight, for_bias


_blend = Op(
    lambda xp, old, new, momentum, *, factor: old * (1 - momentum) + xp.reshape(new, old.shape) * (momentum * factor),
    name="batch_norm",
)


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
    require_floating("batch_norm", input, running_mean, running_var, weight, bias)
    for given in (running_mean, running_var, weight, bias):
        if input.ndim < 2 or (given is not None and given.shape != input.shape[1:2]):
            expected = "channels" if given is None else f"{given.numel()} channels"
            raise ShapeError(f"batch_norm got an input {input.shape}, and needs {expected} in dimension 1.")
    if not training:
        if running_mean is None or running_var is None:
            raise ArgumentError("batch_norm needs running_mean and running_var when training is False.")
        return _batch_norm(input, running_mean, running_var, weight, bias, eps=float(eps), from_batch=False)
    axes, count = (0, *range(2, input.ndim)), input.shape[0] * prod(input.shape[2:])
    if count < 2:
        raise ShapeError(
            f"batch_norm needs more than one value per channel to train, and got shape {input.shape}. "
            "Use drop_last=True in the DataLoader, or call eval() to predict."
        )
    mean = batch_mean(input, axes=axes)
    variance = batch_variance(input, mean, axes=axes)
    output = _batch_norm(input, mean, variance, weight, bias, eps=float(eps), from_batch=True)
    share = momentum if isinstance(momentum, Tensor) else float(momentum)
    for running, value, factor in ((running_mean, mean, 1.0), (running_var, variance, count / (count - 1))):
        if running is not None:
            running._write(_blend(running, value, share, factor=factor)._read())
    return output
