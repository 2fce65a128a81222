"""Variances and norms."""

from __future__ import annotations

import math
from collections.abc import Callable

from gradcore.core import dtypes
from gradcore.core.errors import ArgumentError, ShapeError
from gradcore.core.layout import Shape
from gradcore.core.op import Op, op
from gradcore.core.primitives import Array, Namespace
from gradcore.core.tensor import Tensor, method
from gradcore.ops.conversion import cast
from gradcore.ops.extremes import amax, amin
from gradcore.ops.operands import Dims, checked_axes, numpy_names, require_floating, require_tensor
from gradcore.ops.piecewise import abs, sign, signum
from gradcore.ops.powers import raised
from gradcore.ops.reductions import count_over, mean, spread, sum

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
    freedom = max(count - (unbiased is None or unbiased if correction is None else correction), 0.0)
    return _var(x, axes=axes, keepdim=keepdim, count=count, freedom=freedom)


@method()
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


@method()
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
    return _root(_variance("std", input, dim, unbiased, keepdim, correction))


@method()
@numpy_names
def norm(
    input: Tensor,
    p: float | str | None = "fro",
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: dtypes.dtype | None = None,
) -> Tensor:
    """The p-norm of the elements over `dim`. Its gradient at zero is zero."""
    require_tensor("norm", input)
    input, p = cast(input, dtype or input.dtype), 2 if p is None or p == "fro" else p
    require_floating("norm", input)
    if isinstance(p, str):
        raise ArgumentError(f'norm takes a number or "fro" for p, not {p!r}.')
    if math.isinf(p):
        return (amax if p > 0 else amin)(abs(input), dim, keepdim)
    if p in (0, 1):
        return sum(abs(input) if p else abs(sign(input)) + input.isnan(), dim, keepdim)
    return _norm(input, p=float(p), axes=checked_axes("norm", dim, input.ndim), keepdim=keepdim)


def _with_mean(name: str, statistic: Callable[..., Tensor]) -> Callable[..., tuple[Tensor, Tensor]]:
    def both(
        input: Tensor, dim: Dims = None, unbiased: bool | None = None, keepdim: bool = False, **options: float
    ) -> tuple[Tensor, Tensor]:
        over = None if isinstance(dim, bool) else dim
        return statistic(input, dim, unbiased, keepdim, **options), mean(input, over, keepdim)

    both.__name__, both.__doc__ = name, f"`{statistic.__name__}` and `mean`, over the same dimensions."
    return numpy_names(both)


var_mean, std_mean = _with_mean("var_mean", var), _with_mean("std_mean", std)


@method()
def dist(input: Tensor, other: Tensor, p: float = 2) -> Tensor:
    """The p-norm of `input - other`."""
    require_tensor("dist", input, other)
    return norm(input - other, p)


def cdist(x1: Tensor, x2: Tensor, p: float = 2.0) -> Tensor:
    """The p-norm distance from every row of `x1` to every row of `x2`. Leading dimensions broadcast."""
    require_floating("cdist", x1, x2)
    if min(x1.ndim, x2.ndim) < 2 or x1.shape[-1] != x2.shape[-1]:
        raise ShapeError(f"cdist got {x1.shape} and {x2.shape}. It takes matrices with equally long rows.")
    return norm(x1.unsqueeze(-2) - x2.unsqueeze(-3), p, -1)
