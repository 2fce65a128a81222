"""Reductions over some or all dimensions."""

from __future__ import annotations

from math import prod

from gradcore.core import dtypes
from gradcore.core.errors import ShapeError
from gradcore.core.layout import Shape
from gradcore.core.op import Op, op
from gradcore.core.primitives import Array, Namespace
from gradcore.core.tensor import Tensor, checked_axis, method
from gradcore.ops.conversion import cast
from gradcore.ops.operands import Dims, checked_axes, require_floating, require_tensor
from gradcore.ops.shapes import reshape


def kept_shape(shape: Shape, axes: Shape) -> Shape:
    """The shape of a reduction's result with `keepdim`."""
    return tuple([1 if axis in axes else n for axis, n in enumerate(shape)])


def spread(xp: Namespace, reduced: Array, shape: Shape, axes: Shape) -> Array:
    """Broadcast a reduction's result back over its input."""
    return xp.broadcast_to(xp.reshape(reduced, kept_shape(shape, axes)), shape)


def require_elements(name: str, x: Tensor, axes: Shape) -> None:
    if 0 in [x.shape[axis] for axis in axes]:
        raise ShapeError(f"{name} has no answer over an empty dimension, and got shape {x.shape}.")


_sum = Op(
    lambda xp, x, *, axes, keepdim: xp.sum(x, axis=axes, keepdims=keepdim, dtype=x.dtype),
    lambda xp, grad, x_shape, axes: spread(xp, grad, x_shape, axes),
    name="sum",
)
_mean = Op(
    lambda xp, x, *, axes, keepdim, count: xp.sum(x, axis=axes, keepdims=keepdim) / count,
    lambda xp, grad, x_shape, axes, count: spread(xp, grad / count, x_shape, axes),
    name="mean",
)
_argmax = Op(lambda xp, x, *, axis, keepdim: xp.argmax(x, axis=axis, keepdims=keepdim), name="argmax")


@op()
def _amax(xp: Namespace, x: Array, *, axes: Shape, keepdim: bool) -> Array:
    return xp.max(x, axis=axes, keepdims=keepdim)


@_amax.gradient("x")
def _share_among_ties(xp: Namespace, grad: Array, x: Array, out: Array, axes: Shape) -> Array:
    winners = xp.astype(x == spread(xp, out, x.shape, axes), x.dtype)
    return spread(xp, grad, x.shape, axes) * winners / xp.sum(winners, axis=axes, keepdims=True)


@method()
def sum(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None) -> Tensor:
    """The sum over `dim`. Integers and booleans add up as int64."""
    require_tensor("sum", input)
    input = cast(input, dtype or (input.dtype if input.dtype.is_floating_point else dtypes.int64))
    return _sum(input, axes=checked_axes("sum", dim, input.ndim), keepdim=keepdim)


@method()
def mean(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None) -> Tensor:
    """The mean over `dim`."""
    require_tensor("mean", input)
    input = cast(input, dtype or input.dtype)
    require_floating("mean", input)
    axes = checked_axes("mean", dim, input.ndim)
    return _mean(input, axes=axes, keepdim=keepdim, count=float(prod(input.shape[axis] for axis in axes)))


@method()
def amax(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The largest values over `dim`. Ties share the gradient."""
    require_tensor("amax", input)
    axes = checked_axes("amax", dim, input.ndim)
    require_elements("amax", input, axes)
    return _amax(input, axes=axes, keepdim=keepdim)


@method()
def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The position of the first largest value along `dim`, or in the flattened tensor."""
    require_tensor("argmax", input)
    if dim is None or not input.shape:
        position = argmax(reshape(input, -1), 0)
        return reshape(position, (1,) * input.ndim) if keepdim else position
    axis = checked_axis("argmax", dim, input.ndim)
    require_elements("argmax", input, (axis,))
    return _argmax(input, axis=axis, keepdim=keepdim)
