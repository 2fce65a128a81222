"""Running totals, products and differences along one dimension."""

from __future__ import annotations

from gradcore.core import dtypes
from gradcore.core.dimensions import checked_axis, integers
from gradcore.core.errors import ArgumentError
from gradcore.core.op import Op
from gradcore.core.tensor import Tensor, method
from gradcore.ops.conversion import clone
from gradcore.ops.joining import cat
from gradcore.ops.operands import numpy_names
from gradcore.ops.reductions import widened
from gradcore.ops.splitting import existing_axis, part

_cumsum = Op(
    lambda xp, x, *, axis: xp.cumulative_sum(x, axis=axis, dtype=x.dtype),
    lambda xp, grad, axis: xp.flip(xp.cumulative_sum(xp.flip(grad, axis=axis), axis=axis), axis=axis),
    name="cumsum",
)


@method()
@numpy_names
def cumsum(input: Tensor, dim: int, *, dtype: dtypes.dtype | None = None) -> Tensor:
    """The running sums along `dim`."""
    input = widened("cumsum", input, dtype)
    axis = checked_axis("cumsum", dim, input.ndim)
    return _cumsum(input, axis=axis) if input.shape else clone(input)


@method()
@numpy_names
def cumprod(input: Tensor, dim: int, *, dtype: dtypes.dtype | None = None) -> Tensor:
    """The running products along `dim`."""
    result, axis = clone(widened("cumprod", input, dtype)), existing_axis("cumprod", input, dim)
    size, reach = result.shape[axis], 1
    # Each round doubles the run that an element covers. Nothing is divided, so zeros get their true gradient.
    while reach < size:
        longer = part(result, axis, reach, size) * part(result, axis, 0, size - reach)
        result, reach = cat([part(result, axis, 0, reach), longer], axis), reach * 2
    return result


@method()
@numpy_names
def diff(input: Tensor, n: int = 1, dim: int = -1) -> Tensor:
    """Each element minus the one before it along `dim`, `n` times over."""
    axis, (n,) = existing_axis("diff", input, dim), integers("diff", (n,))
    if n < 0:
        raise ArgumentError(f"diff needs n >= 0, not {n}.")
    for _ in range(n):
        later, earlier = part(input, axis, 1, input.shape[axis]), part(input, axis, 0, input.shape[axis] - 1)
        input = later ^ earlier if input.dtype is dtypes.bool_ else later - earlier
    return input if n else clone(input)
