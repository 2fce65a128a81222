"""Normalization within each sample."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from math import prod

from gradcore import ops
from gradcore.core import dtypes
from gradcore.core.checks import checked_shape, require_sizes
from gradcore.core.errors import ArgumentError, ShapeError
from gradcore.core.layout import Shape
from gradcore.core.op import op
from gradcore.core.primitives import Array, Namespace
from gradcore.core.tensor import Tensor
from gradcore.nn.functional.batch_statistics import batch_norm
from gradcore.nn.functional.channels import require_channels
from gradcore.nn.functional.spatial.padding import pad
from gradcore.ops.autocasting import autocast_widens_on_gpus, takes_float32_weights
from gradcore.ops.operands import require_floating, require_tensor


def _mean(xp: Namespace, x: Array, axes: Shape) -> Array:
    return xp.sum(x, axis=axes, keepdims=True) / float(prod([x.shape[axis] for axis in axes]))


def _affine(xp: Namespace, standard: Array, weight: Array | None, bias: Array | None) -> Array:
    if weight is None:
        return xp.copy(standard) if bias is None else standard + bias
    return standard * weight if bias is None else standard * weight + bias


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
    if input._form.sizes[-len(shape) :] != shape:
        raise ShapeError(f"{name} got an input {input.shape}, which must end in normalized_shape, {shape}.")
    for given in affine:
        if given is not None and given.shape != shape:
            raise ShapeError(f"{name} got a weight or bias {given.shape}, which must be normalized_shape, {shape}.")
    return tuple(range(input.ndim - len(shape), input.ndim))


@autocast_widens_on_gpus
@takes_float32_weights
def layer_norm(
    input: Tensor,
    normalized_shape: int | Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Give the last dimensions a mean of 0 and a variance of 1, then scale and shift (Ba et al., 2016)."""
    axes = _last_axes("layer_norm", input, normalized_shape, weight, bias)
    return _sample_norm(input, weight, bias, axes=axes, eps=float(eps), centre=True)


@autocast_widens_on_gpus
@takes_float32_weights
def rms_norm(
    input: Tensor, normalized_shape: int | Sequence[int], weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    """Divide the last dimensions by their root mean square, then scale. `eps` defaults to the dtype's."""
    axes = _last_axes("rms_norm", input, normalized_shape, weight)
    eps = float(dtypes.float_limits(dtypes.promote_types(input.dtype, dtypes.float32)).eps if eps is None else eps)
    return _sample_norm(input, weight, None, axes=axes, eps=eps, centre=False)


def require_groups(name: str, num_groups: int, num_channels: int) -> None:
    require_sizes(name, num_groups=num_groups, num_channels=num_channels)
    if num_channels % num_groups:
        raise ShapeError(f"{name} cannot split {num_channels} channels into {num_groups} equal groups.")


@autocast_widens_on_gpus
@takes_float32_weights
def group_norm(
    input: Tensor, num_groups: int, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """Normalize each sample within groups of channels, then scale and shift each channel (Wu & He, 2018)."""
    require_channels("group_norm", input, weight, bias)
    require_groups("group_norm", num_groups, input.shape[1])
    groups = (num_groups, input.shape[1] // num_groups)
    grouped = ops.reshape(input, (len(input), *groups, *input.shape[2:]))
    affine = [None if x is None else ops.reshape(x, (*groups, *[1] * (input.ndim - 2))) for x in (weight, bias)]
    output = _sample_norm(grouped, *affine, axes=tuple(range(2, grouped.ndim)), eps=float(eps), centre=True)
    return ops.reshape(output, input.shape)


@takes_float32_weights
def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalize each channel of each sample (Ulyanov et al., 2016). Running averages are updated in place."""
    require_channels("instance_norm", input, running_mean, running_var, weight, bias)
    if not use_input_stats:
        return batch_norm(input, running_mean, running_var, weight, bias, eps=eps)
    if prod(input.shape[2:]) == 1:
        raise ShapeError(f"instance_norm needs more than one position in each channel, and got shape {input.shape}.")
    axes = tuple(range(2, input.ndim))
    for running, statistic in ((running_mean, ops.mean), (running_var, ops.var)):
        if running is not None and input.numel():
            running.data.lerp_(statistic(input.detach(), axes).mean(0), momentum)
    affine = [None if x is None else ops.reshape(x, (-1, *[1] * len(axes))) for x in (weight, bias)]
    return _sample_norm(input, *affine, axes=axes, eps=float(eps), centre=True)


def local_response_norm(input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> Tensor:
    """x / (k + α · the mean of x² over `size` neighbouring channels)^β (Krizhevsky et al., 2012)."""
    require_tensor("local_response_norm", input)
    require_sizes("local_response_norm", size=size)
    if input.ndim < 3:
        raise ShapeError(f"local_response_norm takes (batch, channels, positions...), not {input.shape}.")
    if not input.numel():
        return input
    squares = pad(input * input, (0, 0) * (input.ndim - 2) + (size // 2, (size - 1) // 2))
    total = reduce(ops.add, [squares[:, n : n + input.shape[1]] for n in range(size)])
    return input / (k + alpha * (total / size if input.is_floating_point() else total // size)) ** beta
