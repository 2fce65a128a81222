"""Reductions over dimensions: totals, extremes, variances, norms and softmax.

`dim` is one dimension or, where that has a meaning, several; None is all. `axis=` and `keepdims=` are accepted too.
"""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from gradcore.core import dtypes
from gradcore.core.checks import (
    Dims,
    broadcast_shapes,
    checked_axes,
    checked_axis,
    checked_shape,
    require_positive,
    require_range,
)
from gradcore.core.errors import ArgumentError, ShapeError
from gradcore.core.layout import Shape
from gradcore.core.op import Op, op
from gradcore.core.primitives import Array, Namespace
from gradcore.core.tensor import Tensor
from gradcore.core.views import sum_to_shape
from gradcore.ops.autocasting import autocast_widens, autocast_widens_on_gpus
from gradcore.ops.conversion import cast, clone
from gradcore.ops.elementwise.arithmetic import raised
from gradcore.ops.elementwise.piecewise import abs, maximum, minimum, sign, signum
from gradcore.ops.factors import svdvals
from gradcore.ops.inplace import in_place
from gradcore.ops.movement import reshape
from gradcore.ops.operands import (
    as_floating,
    numpy_names,
    require_floating,
    require_matrices,
    require_tensor,
)


def kept_shape(shape: Shape, axes: Shape) -> Shape:
    """The shape of a reduction's result with `keepdim`."""
    return tuple([1 if axis in axes else n for axis, n in enumerate(shape)])


def spread(xp: Namespace, reduced: Array, shape: Shape, axes: Shape) -> Array:
    """Broadcast a reduction's result back over its input."""
    return xp.broadcast_to(xp.reshape(reduced, kept_shape(shape, axes)), shape)


def count_over(x: Tensor, axes: Shape) -> int:
    return math.prod(map(x._form.sizes.__getitem__, axes))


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
    is_zero = x == 0
    zero, factors, at_zeros = xp.astype(is_zero, x.dtype), xp.where(is_zero, 1.0, x), xp.keep(is_zero, x)
    other_zeros = xp.sum(zero, axis=axes, keepdims=True) - zero
    # Zero, but with the slope that a second derivative needs.
    lone = xp.sum(at_zeros, axis=axes, keepdims=True) - at_zeros
    others = xp.prod(factors, axis=axes, keepdims=True) / factors
    others = xp.where(other_zeros == 0, others, xp.keep(other_zeros == 1, others * lone))
    return spread(xp, grad, x.shape, axes) * others


def widened(name: str, x: Tensor, dtype: dtypes.dtype | None) -> Tensor:
    """The tensor in the dtype that a total is kept in: integers and booleans become int64."""
    require_tensor(name, x)
    return cast(x, dtype or (x.dtype if x.dtype.is_floating_point else dtypes.int64))


@numpy_names
@autocast_widens_on_gpus
def sum(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None) -> Tensor:
    """The sum over `dim`. Integers and booleans add up as int64."""
    input = widened("sum", input, dtype)
    return _sum(input, axes=checked_axes("sum", dim, input.ndim), keepdim=keepdim)


@numpy_names
def mean(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None) -> Tensor:
    """The mean over `dim`, of floating-point numbers."""
    require_tensor("mean", input)
    input = cast(input, dtype or input.dtype)
    require_floating("mean", input)
    axes = checked_axes("mean", dim, input.ndim)
    return _mean(input, axes=axes, keepdim=keepdim, count=float(count_over(input, axes)))


@numpy_names
@autocast_widens
def prod(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None) -> Tensor:
    """The product over `dim`."""
    input = widened("prod", input, dtype)
    return _prod(input, axes=checked_axes("prod", dim, input.ndim), keepdim=keepdim)


def _quantified(formula: Op, x: Tensor, dim: Dims, keepdim: bool) -> Tensor:
    require_tensor(formula.name, x)
    axes = checked_axes(formula.name, dim, x.ndim, empty_is_all=False)
    truth = formula(cast(x, dtypes.bool_), axes=axes, keepdim=keepdim)
    return cast(truth, dtypes.uint8) if x.dtype is dtypes.uint8 else truth


@numpy_names
def any(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Whether some element over `dim` is not zero."""
    return _quantified(_any, input, dim, keepdim)


@numpy_names
def all(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Whether no element over `dim` is zero."""
    return _quantified(_all, input, dim, keepdim)


@numpy_names
def count_nonzero(input: Tensor, dim: Dims = None) -> Tensor:
    """How many elements over `dim` are not zero."""
    require_tensor("count_nonzero", input)
    return sum(cast(input, dtypes.bool_), dim)


def sum_to_size(self: Tensor, *size: int | Sequence[int]) -> Tensor:
    """Undo a broadcast from `size`, by summing."""
    shape = checked_shape("sum_to_size", size)
    if broadcast_shapes("sum_to_size", shape, self.shape) != self.shape:
        raise ShapeError(f"sum_to_size cannot sum {self.shape} down to {shape}, which does not broadcast to it.")
    return self if shape and shape == self.shape else _sum_to_size(widened("sum_to_size", self, None), shape=shape)


@numpy_names
def nansum(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None) -> Tensor:
    """The sum over `dim` of the elements that are not NaN."""
    require_tensor("nansum", input)
    return sum(input.masked_fill(input.isnan(), 0), dim, keepdim, dtype=dtype)


@numpy_names
def nanmean(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None) -> Tensor:
    """The mean over `dim` of the elements that are not NaN."""
    require_floating("nanmean", input)
    dtype = dtype or input.dtype
    total = nansum(input, dim, keepdim, dtype=dtypes.float32 if dtype.is_half else dtype)
    return cast(total / sum(~input.isnan(), dim, keepdim), dtype)


# Largest and smallest elements, and their positions


class Found(NamedTuple):
    """Elements chosen along a dimension, and where they were."""

    values: Tensor
    indices: Tensor


def positions_along(xp: Namespace, shape: Shape, axis: int) -> Array:
    """Each element's position along one axis, ready to broadcast to `shape`."""
    return xp.reshape(xp.arange(shape[axis], dtype=xp.int64), (shape[axis], *[1] * (len(shape) - axis - 1)))


def orderable(name: str, x: Tensor) -> Tensor:
    """The standard does not order booleans."""
    require_tensor(name, x)
    return cast(x, dtypes.uint8) if x.dtype is dtypes.bool_ else x


_position = Op(lambda xp, x, *, kind, axis, keepdim: getattr(xp, kind)(x, axis=axis, keepdims=keepdim), name="argmax")


@op()
def _extreme(xp: Namespace, x: Array, winner: Array | None, *, kind: str, axes: Shape, keepdim: bool) -> Array:
    return getattr(xp, kind)(x, axis=axes, keepdims=keepdim)


@_extreme.gradient("x")
def to_the_winners(xp: Namespace, grad: Array, x: Array, winner: Array | None, out: Array, axes: Shape) -> Array:
    grad = spread(xp, grad, x.shape, axes)
    if winner is not None:
        return xp.where(positions_along(xp, x.shape, axes[0]) == spread(xp, winner, x.shape, axes), grad, 0.0)
    ties = xp.astype((x == spread(xp, out, x.shape, axes)) | xp.isnan(x), x.dtype)
    return grad * ties / xp.sum(ties, axis=axes, keepdims=True)


def _values(kind: str, x: Tensor, dim: Dims, keepdim: bool, winner: Tensor | None = None) -> Tensor:
    numbers = orderable(kind, x)
    axes = checked_axes(kind, dim, x.ndim)
    require_elements(kind, x, axes)
    return cast(_extreme(numbers, winner, kind=kind, axes=axes, keepdim=keepdim), x.dtype) if axes else clone(x)


def _positions(kind: str, x: Tensor, dim: int | None, keepdim: bool) -> Tensor:
    x = orderable(kind, x)
    axis = 0 if dim is None else checked_axis(kind, dim, x.ndim)
    if dim is None or not x.shape:
        position = _positions(kind, reshape(x, x.numel()), 0, False)
        return reshape(position, (1,) * x.ndim) if keepdim else position
    require_elements(kind, x, (axis,))
    return _position(x, kind=kind, axis=axis, keepdim=keepdim)


def _found(kind: str, x: Tensor, dim: int | None, keepdim: bool) -> Tensor | Found:
    if dim is None:
        return _values(kind, x, None, keepdim)
    winner = _positions(f"arg{kind}", x, dim, keepdim)
    return Found(_values(kind, x, dim, keepdim, winner), winner)


@numpy_names
def amax(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The largest values over `dim`. Ties share the gradient."""
    return _values("max", input, dim, keepdim)


@numpy_names
def amin(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The smallest values over `dim`. Ties share the gradient."""
    return _values("min", input, dim, keepdim)


class Extremes(NamedTuple):
    min: Tensor
    max: Tensor


@numpy_names
def aminmax(input: Tensor, *, dim: int | None = None, keepdim: bool = False) -> Extremes:
    """`amin` and `amax` at once, as `(min, max)`."""
    return Extremes(amin(input, dim, keepdim), amax(input, dim, keepdim))


@numpy_names
def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The position of the first largest value along `dim`, or in the flattened tensor."""
    return _positions("argmax", input, dim, keepdim)


@numpy_names
def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The position of the first smallest value along `dim`, or in the flattened tensor."""
    return _positions("argmin", input, dim, keepdim)


@numpy_names
def max(input: Tensor, dim: int | Tensor | None = None, keepdim: bool = False, *, other: Tensor | None = None) -> Any:
    """The largest element; with `dim`, the `(values, indices)` along it; with a second tensor, `maximum`."""
    dim = dim if other is None else other
    return maximum(input, dim) if isinstance(dim, Tensor) else _found("max", input, dim, keepdim)


@numpy_names
def min(input: Tensor, dim: int | Tensor | None = None, keepdim: bool = False, *, other: Tensor | None = None) -> Any:
    """The smallest element; with `dim`, the `(values, indices)` along it; with a second tensor, `minimum`."""
    dim = dim if other is None else other
    return minimum(input, dim) if isinstance(dim, Tensor) else _found("min", input, dim, keepdim)


# Variances and norms


# A square root whose slope at zero is taken as zero, so that constant data gives no NaN.
_root = Op(lambda xp, x: xp.sqrt(x), lambda xp, grad, out: xp.where(out == 0, 0.0, grad / (2 * out)), name="std")


@op(keeps=["centred"])
def _var(xp: Namespace, x: Array, *, axes: Shape, keepdim: bool, count: float, freedom: float) -> tuple[Array, Array]:
    centred = x - xp.sum(x, axis=axes, keepdims=True) / count
    return xp.sum(centred * centred, axis=axes, keepdims=keepdim) / freedom, centred


_var.gradient("x")(
    lambda xp, grad, centred, axes, freedom: spread(xp, 2 * grad / freedom, centred.shape, axes) * centred
)


@op()
def _norm(xp: Namespace, x: Array, *, p: float, axes: Shape, keepdim: bool) -> Array:
    return raised(xp, xp.sum(raised(xp, x if p == 2 else xp.abs(x), p), axis=axes, keepdims=keepdim), 1 / p)


@_norm.gradient("x")
def _direction(xp: Namespace, grad: Array, x: Array, out: Array, p: float, axes: Shape) -> Array:
    scale = spread(xp, xp.where(out == 0, 0.0, grad / raised(xp, out, p - 1)), x.shape, axes)
    return scale * (x if p == 2 else xp.where(x == 0, 0.0, signum(xp, x) * raised(xp, xp.abs(x), p - 1)))


def _variance(
    name: str, x: Tensor, dim: Dims, unbiased: bool | None, keepdim: bool, correction: float | None
) -> Tensor:
    require_floating(name, x)
    if isinstance(dim, bool):  # PyTorch reads x.var(False) so.
        dim, unbiased = None, dim
    if unbiased is not None and correction is not None:
        raise ArgumentError(f"{name} takes unbiased= or correction=, not both.")
    axes = checked_axes(name, dim, x.ndim)
    count = float(count_over(x, axes))
    freedom = builtins.max(count - (unbiased is None or unbiased if correction is None else correction), 0.0)
    return _var(x, axes=axes, keepdim=keepdim, count=count, freedom=freedom)


@numpy_names
def var(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """The variance over `dim`, divided by `n - correction`: `n - 1` unless told otherwise."""
    return _variance("var", input, dim, unbiased, keepdim, correction)


@numpy_names
def std(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """The square root of `var`."""
    require_floating("std", input)
    wide = cast(input, dtypes.float32) if input.dtype.is_half else input  # The variance may be too large for it.
    return cast(_root(_variance("std", wide, dim, unbiased, keepdim, correction)), input.dtype)


@numpy_names
@autocast_widens_on_gpus
def norm(
    input: Tensor,
    p: float | str | None = "fro",
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: dtypes.dtype | None = None,
) -> Tensor:
    """The p-norm of the elements over `dim`, or with "nuc" the sum of singular values. Its slope at zero is zero."""
    require_tensor("norm", input)
    input, p = cast(input, dtype or input.dtype), 2 if p is None or p == "fro" else p
    require_floating("norm", input)
    if p == "nuc":
        return spectral_norm("norm", input, 1, dim, keepdim)
    if isinstance(p, str):
        raise ArgumentError(f'norm takes a number, "fro" or "nuc" for p, not {p!r}.')
    if math.isinf(p):
        return (amax if p > 0 else amin)(abs(input), dim, keepdim)
    if p in (0, 1):
        return sum(abs(input) if p else abs(sign(input)) + input.isnan(), dim, keepdim)
    return _norm(input, p=float(p), axes=checked_axes("norm", dim, input.ndim), keepdim=keepdim)


def spectral_norm(name: str, x: Tensor, p: float, dim: Dims, keepdim: bool) -> Tensor:
    """Of the matrices in two dimensions: the sum of the singular values for `p=1`, or the largest or least for ±∞."""
    if len(axes := checked_axes(name, dim, x.ndim)) != 2:
        raise ShapeError(f"{name} needs two dimensions of shape {x.shape} for a norm of matrices, not dim={dim}.")
    values = svdvals(x.movedim(axes, (-2, -1)))
    norms = sum(values, -1) if p == 1 or not values.shape[-1] else (amax if p > 0 else amin)(values, -1)
    return reshape(norms, kept_shape(x.shape, axes)) if keepdim else norms


def renorm(input: Tensor, p: float, dim: int, maxnorm: float) -> Tensor:
    """Scale down each slice along `dim` whose p-norm is above `maxnorm`."""
    require_matrices("renorm", input)
    require_positive("renorm", "p", p, finite=False)
    require_range("renorm", "maxnorm", maxnorm)
    axis = checked_axis("renorm", dim, input.ndim)
    norms = norm(input, p, [other for other in range(input.ndim) if other != axis], keepdim=True)
    return input * (maxnorm / (norms + 1e-7)).masked_fill(~(norms > maxnorm), 1)


def _with_mean(name: str, statistic: Callable[..., Tensor]) -> Callable[..., tuple[Tensor, Tensor]]:
    def both(
        input: Tensor, dim: Dims = None, unbiased: bool | None = None, keepdim: bool = False, **options: float
    ) -> tuple[Tensor, Tensor]:
        over = None if isinstance(dim, bool) else dim
        return statistic(input, dim, unbiased, keepdim, **options), mean(input, over, keepdim)

    both.__name__, both.__doc__ = name, f"`{statistic.__name__}` and `mean` at once. It takes `correction` too."
    return numpy_names(both)


var_mean, std_mean = _with_mean("var_mean", var), _with_mean("std_mean", std)


def dist(input: Tensor, other: Tensor, p: float = 2) -> Tensor:
    """The p-norm of `input - other`."""
    require_tensor("dist", input, other)
    return norm(input - other, p)


@autocast_widens
def cdist(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: str | None = None) -> Tensor:
    """The p-norm distance from every row of `x1` to every row of `x2`. Leading dimensions broadcast.

    It holds every pair's difference in memory, whatever `compute_mode` suggests.
    """
    require_floating("cdist", x1, x2)
    if builtins.min(x1.ndim, x2.ndim) < 2 or x1.shape[-1] != x2.shape[-1]:
        raise ShapeError(f"cdist got {x1.shape} and {x2.shape}. It takes matrices with equally long rows.")
    return norm(x1.unsqueeze(-2) - x2.unsqueeze(-3), p, -1)


# Softmax and its relatives, each shifted by the largest value so that nothing overflows


@op()
def _softmax(xp: Namespace, x: Array, *, axes: Shape) -> Array:
    weights = xp.exp(x - xp.max(x, axis=axes, keepdims=True))
    return weights * (1 / xp.sum(weights, axis=axes, keepdims=True))


@op()
def _log_softmax(xp: Namespace, x: Array, *, axes: Shape) -> Array:
    shifted = x - xp.max(x, axis=axes, keepdims=True)
    return shifted - xp.log(xp.sum(xp.exp(shifted), axis=axes, keepdims=True))


@op()
def _logsumexp(xp: Namespace, x: Array, *, axes: Shape, keepdim: bool) -> Array:
    largest = xp.max(x, axis=axes, keepdims=keepdim)
    shift = xp.where(xp.isinf(largest), 0.0, largest)
    return shift + xp.log(xp.sum(xp.exp(x - spread(xp, shift, x.shape, axes)), axis=axes, keepdims=keepdim))


_softmax.gradient("x")(lambda xp, grad, out, axes: out * (grad - xp.sum(grad * out, axis=axes, keepdims=True)))
_log_softmax.gradient("x")(lambda xp, grad, out, axes: grad - xp.exp(out) * xp.sum(grad, axis=axes, keepdims=True))
_logsumexp.gradient("x")(
    lambda xp, grad, x, out, axes: spread(xp, grad, x.shape, axes) * xp.exp(x - spread(xp, out, x.shape, axes))
)


def _normalized(formula: Op, x: Tensor, dim: int, dtype: dtypes.dtype | None) -> Tensor:
    require_tensor(formula.name, x)
    x = cast(x, dtype or x.dtype)
    require_floating(formula.name, x)
    axis = checked_axis(formula.name, dim, x.ndim)
    return formula(x, axes=(axis,) if x.shape else ()) if x.numel() else clone(x)


@numpy_names
@autocast_widens_on_gpus
def softmax(input: Tensor, dim: int, dtype: dtypes.dtype | None = None) -> Tensor:
    """`exp(input)`, scaled to add up to 1 along `dim`."""
    return _normalized(_softmax, input, dim, dtype)


@numpy_names
@autocast_widens_on_gpus
def log_softmax(input: Tensor, dim: int, dtype: dtypes.dtype | None = None) -> Tensor:
    """The logarithm of `softmax`."""
    return _normalized(_log_softmax, input, dim, dtype)


@numpy_names
@autocast_widens_on_gpus
def logsumexp(input: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    """`log(sum(exp(input)))` over `dim`, without overflow."""
    input = as_floating("logsumexp", input)
    axes = checked_axes("logsumexp", dim, input.ndim)
    return _logsumexp(input, axes=axes, keepdim=keepdim) if count_over(input, axes) else sum(input, dim, keepdim).log()


class ReduceMethods:
    __slots__ = ()

    sum = sum
    mean = mean
    prod = prod
    any = any
    all = all
    count_nonzero = count_nonzero
    sum_to_size = sum_to_size
    nansum = nansum
    nanmean = nanmean
    amax = amax
    amin = amin
    aminmax = aminmax
    argmax = argmax
    argmin = argmin
    max = max
    min = min
    var = var
    std = std
    norm = norm
    dist = dist
    renorm = renorm
    softmax = softmax
    log_softmax = log_softmax
    logsumexp = logsumexp

    renorm_ = in_place(renorm)
