"""Running totals, extremes and differences along one dimension, and integrals of samples."""

from __future__ import annotations

import math
from collections.abc import Callable

from gradcore.core import dtypes
from gradcore.core.checks import checked_axis, integers
from gradcore.core.errors import ArgumentError, DTypeError, ShapeError
from gradcore.core.op import Op, op
from gradcore.core.primitives import Array, Namespace
from gradcore.core.tensor import Tensor
from gradcore.ops.autocasting import autocast_widens_on_gpus
from gradcore.ops.conversion import cast, clone
from gradcore.ops.elementwise.arithmetic import mul
from gradcore.ops.elementwise.math import logaddexp
from gradcore.ops.index import gather
from gradcore.ops.inplace import in_place
from gradcore.ops.movement import cat, movedim, part, reshape
from gradcore.ops.operands import as_floating, existing_axis, numpy_names, require_floating, require_tensor
from gradcore.ops.reduce import Found, orderable, positions_along, widened

_cumsum = Op(
    lambda xp, x, *, axis: xp.cumulative_sum(x, axis=axis, dtype=x.dtype),
    lambda xp, grad, axis: xp.flip(xp.cumulative_sum(xp.flip(grad, axis=axis), axis=axis), axis=axis),
    name="cumsum",
)


@numpy_names
@autocast_widens_on_gpus
def cumsum(input: Tensor, dim: int, *, dtype: dtypes.dtype | None = None) -> Tensor:
    """The running sums along `dim`."""
    input = widened("cumsum", input, dtype)
    axis = checked_axis("cumsum", dim, input.ndim)
    return _cumsum(input, axis=axis) if input.shape else clone(input)


def _running(name: str, combine: Callable[[Tensor, Tensor], Tensor], x: Tensor, dim: int) -> Tensor:
    """Each round doubles the run that an element covers. Nothing is undone, so zeros get their true gradient."""
    result, axis = clone(x), checked_axis(name, dim, x.ndim)
    size, reach = x.shape[axis] if x.shape else 1, 1
    while reach < size:
        longer = combine(part(result, axis, reach, size), part(result, axis, 0, size - reach))
        result, reach = cat([part(result, axis, 0, reach), longer], axis), reach * 2
    return result


@numpy_names
@autocast_widens_on_gpus
def cumprod(input: Tensor, dim: int, *, dtype: dtypes.dtype | None = None) -> Tensor:
    """The running products along `dim`."""
    return _running("cumprod", mul, widened("cumprod", input, dtype), dim)


def _log_of_sum(a: Tensor, b: Tensor) -> Tensor:
    # Between two logarithms of zero, `logaddexp` has no slope.
    nothing = b == -math.inf
    return a.where(nothing, logaddexp(a, b.masked_fill(nothing, 0)))


@numpy_names
def logcumsumexp(input: Tensor, dim: int) -> Tensor:
    """`log(cumsum(exp(input)))` along `dim`, without overflow."""
    require_floating("logcumsumexp", input)
    # Rounding a large partial result would cost the gradient, which takes its exponential, most of its digits.
    return cast(_running("logcumsumexp", _log_of_sum, cast(input, dtypes.float64), dim), input.dtype)


@op()
def _record_holders(xp: Namespace, x: Array, *, largest: bool) -> Array:
    """Along the first axis, by the doubling of `_running`."""
    holders, reach = xp.copy(xp.broadcast_to(positions_along(xp, x.shape, 0), x.shape)), 1
    while reach < x.shape[0]:
        later, earlier = x[reach:, ...], x[:-reach, ...]
        beats = (later >= earlier if largest else later <= earlier) | (later != later)
        x, holders = (
            xp.concat([y[:reach, ...], xp.where(beats, y[reach:, ...], y[:-reach, ...])]) for y in (x, holders)
        )
        reach *= 2
    return holders


def _records(name: str, x: Tensor, dim: int, largest: bool) -> Found:
    numbers = orderable(name, x)
    axis = checked_axis(name, dim, x.ndim)
    if not x.shape:
        return Found(clone(x), x.new_zeros((), dtype=dtypes.int64))
    indices = movedim(_record_holders(movedim(numbers, axis, 0), largest=largest), 0, axis).contiguous()
    return Found(gather(x, axis, indices), indices)


@numpy_names
def cummax(input: Tensor, dim: int) -> Found:
    """The `(values, indices)` of the largest element so far along `dim`. A NaN wins, and so does a later tie."""
    return _records("cummax", input, dim, largest=True)


@numpy_names
def cummin(input: Tensor, dim: int) -> Found:
    """The `(values, indices)` of the smallest element so far along `dim`."""
    return _records("cummin", input, dim, largest=False)


@numpy_names
def diff(
    input: Tensor, n: int = 1, dim: int = -1, prepend: Tensor | None = None, append: Tensor | None = None
) -> Tensor:
    """Each element minus the one before it along `dim`, `n` times over, once `prepend` and `append` are joined on."""
    axis, (n,) = existing_axis("diff", input, dim), integers("diff", (n,))
    if n < 0:
        raise ArgumentError(f"diff needs n >= 0, not {n}.")
    if n and (prepend is not None or append is not None):
        input = cat([x for x in (prepend, input, append) if x is not None], axis)
    for _ in range(n):
        later, earlier = part(input, axis, 1, input.shape[axis]), part(input, axis, 0, input.shape[axis] - 1)
        input = later ^ earlier if input.dtype is dtypes.bool_ else later - earlier
    return input if n else clone(input)


def _trapezoids(name: str, y: Tensor, x: Tensor | None, dx: float | None, dim: int) -> Tensor:
    axis = existing_axis(name, y, dim)
    if y.dtype.itemsize == 1:
        raise DTypeError(
            f"{name} does not take {y.dtype.name} samples, whose sums overflow. Convert them with .float()."
        )
    y = as_floating(name, y)
    heights = (part(y, axis, 1, y.shape[axis]) + part(y, axis, 0, y.shape[axis] - 1)) / 2
    if x is None:
        return heights if dx is None else heights * dx
    if dx is not None:
        raise ArgumentError(f"{name} takes the points x or their spacing dx, not both.")
    require_tensor(name, x)
    x = reshape(x, len(x), *[1] * (y.ndim - axis - 1)) if x.ndim == 1 else x
    x = reshape(x, *[1] * (y.ndim - x.ndim), *x.shape)
    if x.shape[axis] != y.shape[axis]:
        raise ShapeError(f"{name} got {x.shape[axis]} points for {y.shape[axis]} samples. Give one for each.")
    return heights * diff(x, dim=axis)


@numpy_names
def trapezoid(y: Tensor, x: Tensor | None = None, *, dx: float | None = None, dim: int = -1) -> Tensor:
    """The area under samples along `dim`, taken at the points `x` or `dx` apart, with straight lines between them."""
    return _trapezoids("trapezoid", y, x, dx, dim).sum(dim)


trapz = trapezoid


@numpy_names
def cumulative_trapezoid(y: Tensor, x: Tensor | None = None, *, dx: float | None = None, dim: int = -1) -> Tensor:
    """`trapezoid`, up to each sample after the first."""
    return cumsum(_trapezoids("cumulative_trapezoid", y, x, dx, dim), dim)


class RunningMethods:
    __slots__ = ()

    cumsum = cumsum
    cumprod = cumprod
    logcumsumexp = logcumsumexp
    cummax = cummax
    cummin = cummin
    diff = diff

    cumsum_ = in_place(cumsum)
    cumprod_ = in_place(cumprod)
