"""Reductions over some or all dimensions."""

from __future__ import annotations

import math
from collections.abc import Sequence

from gradcore.core import dtypes
from gradcore.core.dimensions import checked_shape
from gradcore.core.errors import ShapeError
from gradcore.core.layout import Shape
from gradcore.core.op import Op, op
from gradcore.core.primitives import Array, Namespace
from gradcore.core.tensor import Tensor, method
from gradcore.core.views import sum_to_shape
from gradcore.ops.conversion import cast
from gradcore.ops.operands import Dims, broadcast_shapes, checked_axes, numpy_names, require_floating, require_tensor


def kept_shape(shape: Shape, axes: Shape) -> Shape:
    """The shape of a reduction's result with `keepdim`."""
    return tuple([1 if axis in axes else n for axis, n in enumerate(shape)])


def spread(xp: Namespace, reduced: Array, shape: Shape, axes: Shape) -> Array:
    """Broadcast a reduction's result back over its input."""
    return xp.broadcast_to(xp.reshape(reduced, kept_shape(shape, axes)), shape)


def count_over(x: Tensor, axes: Shape) -> int:
    return math.prod([x.shape[axis] for axis in axes])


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
_sum_to_size = Op(
    lambda xp, x, *, shape: xp.copy(sum_to_shape(xp, x, shape)),
    lambda xp, grad, x_shape: xp.broadcast_to(grad, x_shape),
    name="sum_to_size",
)
_any = Op(lambda xp, x, *, axes, keepdim: xp.any(x, axis=axes, keepdims=keepdim), name="any")
_all = Op(lambda xp, x, *, axes, keepdim: xp.all(x, axis=axes, keepdims=keepdim), name="all")


@op()
def _prod(xp: Namespace, x: Array, *, axes: Shape, keepdim: bool) -> Array:
    return xp.prod(x, axis=axes, keepdims=keepdim, dtype=x.dtype)


@_prod.gradient("x")
def _product_of_the_others(xp: Namespace, grad: Array, x: Array, axes: Shape) -> Array:
    zero = xp.astype(x == 0, x.dtype)
    factors = x + zero
    others = xp.prod(factors, axis=axes, keepdims=True) / factors
    return spread(xp, grad, x.shape, axes) * xp.where(xp.sum(zero, axis=axes, keepdims=True) == zero, others, 0.0)


def widened(name: str, x: Tensor, dtype: dtypes.dtype | None) -> Tensor:
    """The tensor in the dtype that a total is kept in: integers and booleans become int64."""
    require_tensor(name, x)
    return cast(x, dtype or (x.dtype if x.dtype.is_floating_point else dtypes.int64))


@method()
@numpy_names
def sum(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None) -> Tensor:
    """The sum over `dim`. Integers and booleans add up as int64."""
    input = widened("sum", input, dtype)
    return _sum(input, axes=checked_axes("sum", dim, input.ndim), keepdim=keepdim)


@method()
@numpy_names
def mean(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None) -> Tensor:
    """The mean over `dim`."""
    require_tensor("mean", input)
    input = cast(input, dtype or input.dtype)
    require_floating("mean", input)
    axes = checked_axes("mean", dim, input.ndim)
    return _mean(input, axes=axes, keepdim=keepdim, count=float(count_over(input, axes)))


@method()
@numpy_names
def prod(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None) -> Tensor:
    """The product over `dim`."""
    input = widened("prod", input, dtype)
    return _prod(input, axes=checked_axes("prod", dim, input.ndim), keepdim=keepdim)


@method()
@numpy_names
def any(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Whether some element over `dim` is not zero."""
    require_tensor("any", input)
    return _any(cast(input, dtypes.bool_), axes=checked_axes("any", dim, input.ndim), keepdim=keepdim)


@method()
@numpy_names
def all(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Whether no element over `dim` is zero."""
    require_tensor("all", input)
    return _all(cast(input, dtypes.bool_), axes=checked_axes("all", dim, input.ndim), keepdim=keepdim)


@method()
@numpy_names
def count_nonzero(input: Tensor, dim: Dims = None) -> Tensor:
    """How many elements over `dim` are not zero."""
    require_tensor("count_nonzero", input)
    return sum(cast(input, dtypes.bool_), dim)


@method()
def sum_to_size(self: Tensor, *size: int | Sequence[int]) -> Tensor:
    """Undo a broadcast from `size`, by summing."""
    shape = checked_shape("sum_to_size", size)
    if broadcast_shapes("sum_to_size", shape, self.shape) != self.shape:
        raise ShapeError(f"sum_to_size cannot sum {self.shape} down to {shape}, which does not broadcast to it.")
    return self if shape == self.shape else _sum_to_size(self, shape=shape)


@method()
@numpy_names
def nansum(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The sum over `dim` of the elements that are not NaN."""
    require_tensor("nansum", input)
    return sum(input.masked_fill(input.isnan(), 0), dim, keepdim)


@method()
@numpy_names
def nanmean(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The mean over `dim` of the elements that are not NaN."""
    require_floating("nanmean", input)
    return nansum(input, dim, keepdim) / sum(~input.isnan(), dim, keepdim)
