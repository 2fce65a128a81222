"""Normalization over the batch, or within each sample."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

import numpy as np

from gradcore import ops
from gradcore.core.autograd import evaluate
from gradcore.core.errors import ArgumentError, ShapeError
from gradcore.core.layout import Shape
from gradcore.core.op import op, unwrap
from gradcore.core.primitives import Array, Namespace
from gradcore.core.tensor import Tensor, checked_shape
from gradcore.nn.checks import require_non_negative, require_sizes
from gradcore.ops.operands import require_floating


def _mean(xp: Namespace, x: Array, axes: Shape) -> Array:
    return xp.sum(x, axis=axes, keepdims=True) / float(prod([x.shape[axis] for axis in axes]))


def _affine(xp: Namespace, standard: Array, weight: Array | None, bias: Array | None) -> Array:
    if weight is None:
        return xp.copy(standard) if bias is None else standard + bias
    return standard * weight if bias is None else standard * weight + bias


def _per_channel(xp: Namespace, values: Array | None, ndim: int) -> Array:
    return values if values is None or ndim == 2 else xp.reshape(values, (-1, *[1] * (ndim - 2)))


def _moments(xp: Namespace, x: Array) -> tuple[Array, Array]:
    """Each channel's mean and variance."""
    axes, count = (0, *range(2, x.ndim)), float(x.shape[0] * prod(x.shape[2:]))
    mean = xp.sum(x, axis=axes) / count
    centred = x - _per_channel(xp, mean, x.ndim)  # The mean of squares less the squared mean would cancel.
    return mean, xp.sum(centred * centred, axis=axes) / count


def _blend(xp: Namespace, running: Array, new: Array, momentum: Array, factor: float) -> Array:
    return running * (1 - momentum) + new * (momentum * factor)


@op(keeps=["standard", "scale"])
def _batch_norm(
    xp: Namespace, x: Array, mean: Array, variance: Array, weight: Array, bias: Array, *, eps: float, from_batch: bool
) -> tuple[Array, Array, Array]:
    scale = _per_channel(xp, 1.0 / xp.sqrt(variance + eps), x.ndim)
    standard = (x - _per_channel(xp, mean, x.ndim)) * scale
    weight, bias = _per_channel(xp, weight, x.ndim), _per_channel(xp, bias, x.ndim)
    return _affine(xp, standard, weight, bias), standard, scale if weight is None else scale * weight


@_batch_norm.gradient("x", "weight", "bias")
def _(xp: Namespace, grad: Array, standard: Array, scale: Array, from_batch: bool) -> tuple[Array, Array, Array]:
    axes, count = (0, *range(2, grad.ndim)), float(grad.shape[0] * prod(grad.shape[2:]))
    for_weight, for_bias = xp.sum(grad * standard, axis=axes), xp.sum(grad, axis=axes)
    if from_batch:
        # The batch's mean and variance depend on x too.
        grad = grad - _per_channel(xp, for_bias / count, grad.ndim)
        grad = grad - standard * _per_channel(xp, for_weight / count, grad.ndim)
    return grad * scale, for_weight, for_bias


def _require_channels(name: str, input: Tensor, *per_channel: Tensor | None) -> None:
    require_floating(name, input, *per_channel)
    if len(input.shape) < 2:
        raise ShapeError(f"{name} takes (batch, channels, ...), not {input.shape}. Add a batch with unsqueeze(0).")
    for given in per_channel:
        if given is not None and given.shape != input.shape[1:2]:
            raise ShapeError(f"{name} got an input {input.shape}, and needs {given.numel()} channels in dimension 1.")


@np.errstate(all="ignore")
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
    _require_channels("batch_norm", input, running_mean, running_var, weight, bias)
    require_non_negative("batch_norm", "eps", eps)
    if not training:
        if running_mean is None or running_var is None:
            raise ArgumentError("batch_norm needs running_mean and running_var when training is False.")
        return _batch_norm(input, running_mean, running_var, weight, bias, eps=float(eps), from_batch=False)
    count = input.shape[0] * prod(input.shape[2:])
    if count < 2:
        raise ShapeError(
            f"batch_norm needs more than one value per channel to train, and got shape {input.shape}. "
            "Use drop_last=True in the DataLoader, or call eval() to predict."
        )
    momentum = momentum if isinstance(momentum, Tensor) else float(momentum)
    backend, (x, share, old_mean, old_var) = unwrap("batch_norm", (input, momentum, running_mean, running_var))
    mean, variance = evaluate(backend, _moments, (x,), {})
    output = _batch_norm(input, mean, variance, weight, bias, eps=float(eps), from_batch=True)
    if running_mean is not None:
        running_mean._write(evaluate(backend, _blend, (old_mean, mean, share, 1.0), {}))
    if running_var is not None:
        running_var._write(evaluate(backend, _blend, (old_var, variance, share, count / (count - 1)), {}))
    return output


@op(keeps=["standard", "scale"])
def _sample_norm(
    xp: Namespace, x: Array, weight: Array, bias: Array, *, axes: Shape, eps: float, centre: bool
) -> tuple[Array, Array, Array]:
    if centre:
        x = x - _mean(xp, x, axes)
    scale = 1.0 / xp.sqrt(_mean(xp, x * x, axes) + eps)
    standard = x * scale
    return _affine(xp, standard, weight, bias), standard, scale


@_sample_norm.gradient("x")
def _(xp: Namespace, grad: Array, weight: Array, standard: Array, scale: Array, axes: Shape, centre: bool) -> Array:
    if weight is not None:
        grad = grad * weight
    across = grad - standard * _mean(xp, grad * standard, axes)
    return (across - _mean(xp, grad, axes) if centre else across) * scale


_sample_norm.gradient("weight")(lambda xp, grad, standard: grad * standard)
_sample_norm.gradient("bias")(lambda xp, grad: grad)


def checked_normalized_shape(name: str, normalized_shape: int | Sequence[int]) -> Shape:
    shape = checked_shape(name, (normalized_shape,))
    if not shape or 0 in shape:
        raise ArgumentError(f"{name} needs one or more positive sizes for normalized_shape, not {normalized_shape!r}.")
    return shape


def _last_axes(name: str, input: Tensor, normalized_shape: int | Sequence[int], *affine: Tensor | None) -> Shape:
    require_floating(name, input, *affine)
    shape = checked_normalized_shape(name, normalized_shape)
    if input.shape[-len(shape) :] != shape:
        raise ShapeError(f"{name} got an input {input.shape}, which must end in normalized_shape, {shape}.")
    for given in affine:
        if given is not None and given.shape != shape:
            raise ShapeError(f"{name} got a weight or bias {given.shape}, which must be normalized_shape, {shape}.")
    return tuple(range(input.ndim - len(shape), input.ndim))


def layer_norm(
    input: Tensor,
    normalized_shape: int | Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Give the last dimensions a mean of 0 and a variance of 1, then scale and shift (Ba et al., 2016)."""
    require_non_negative("layer_norm", "eps", eps)
    axes = _last_axes("layer_norm", input, normalized_shape, weight, bias)
    return _sample_norm(input, weight, bias, axes=axes, eps=float(eps), centre=True)


def rms_norm(
    input: Tensor, normalized_shape: int | Sequence[int], weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    """Divide the last dimensions by their root mean square, then scale. `eps` defaults to the dtype's."""
    axes = _last_axes("rms_norm", input, normalized_shape, weight)
    eps = float(np.finfo(input.dtype.numpy).eps if eps is None else eps)
    require_non_negative("rms_norm", "eps", eps)
    return _sample_norm(input, weight, None, axes=axes, eps=eps, centre=False)


def require_groups(name: str, num_groups: int, num_channels: int) -> None:
    require_sizes(name, num_groups=num_groups, num_channels=num_channels)
    if num_channels % num_groups:
        raise ShapeError(f"{name} cannot split {num_channels} channels into {num_groups} equal groups.")


def group_norm(
    input: Tensor, num_groups: int, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """Normalize each sample within groups of channels, then scale and shift each channel (Wu & He, 2018)."""
    _require_channels("group_norm", input, weight, bias)
    require_groups("group_norm", num_groups, input.shape[1])
    require_non_negative("group_norm", "eps", eps)
    groups = (num_groups, input.shape[1] // num_groups)
    grouped = ops.reshape(input, (len(input), *groups, *input.shape[2:]))
    affine = [None if x is None else ops.reshape(x, (*groups, *[1] * (input.ndim - 2))) for x in (weight, bias)]
    output = _sample_norm(grouped, *affine, axes=tuple(range(2, grouped.ndim)), eps=float(eps), centre=True)
    return ops.reshape(output, input.shape)
