"""Taking and putting rows by their numbers, which every kind of advanced indexing comes down to."""

from __future__ import annotations

from math import prod

from gradcore.core import dtypes
from gradcore.core.errors import ArgumentError, DTypeError
from gradcore.core.layout import Shape
from gradcore.core.op import Op, op
from gradcore.core.primitives import Array, Namespace
from gradcore.core.tensor import Tensor
from gradcore.ops.comparison import where
from gradcore.ops.conversion import cast
from gradcore.ops.shapes import reshape


@op()
def _checked(xp: Namespace, index: Array, *, size: int, negative: bool, what: str) -> Array:
    xp.check_index(index, -size if negative else 0, size, what)
    return xp.where(index < 0, index + size, index) if negative else index


def checked_index(index: Tensor, size: int, what: str, *, negative: bool = False) -> Tensor:
    """Indices as int64 from 0 to `size - 1`. With `negative`, they may count from the end."""
    if index.dtype.category != 1:
        raise DTypeError(f"{what} must be an integer, not {index.dtype.name}. Convert with .long().")
    return _checked(cast(index, dtypes.int64), size=size, negative=negative, what=what)


@op(selects=True)
def take_rows(xp: Namespace, x: Array, index: Array) -> Array:
    """`x[index]`, for checked indices of any shape."""
    return xp.reshape(xp.take(x, xp.reshape(index, (-1,)), axis=0), (*index.shape, *x.shape[1:]))


@take_rows.gradient("x")
def _add_up_repeats(xp: Namespace, grad: Array, index: Array, x_shape: Shape) -> Array:
    return xp.scatter(xp.reshape(index, (-1,)), xp.reshape(grad, (prod(index.shape), *x_shape[1:])), x_shape[0])


# For each row, 1 + the position of the last index that names it, or 0.
_last_writer = Op(
    lambda xp, index, *, rows: xp.scatter(index, xp.arange(index.shape[0], dtype=xp.int64) + 1, rows, "maximum"),
    name="setitem",
)


def put_rows(x: Tensor, index: Tensor, values: Tensor) -> Tensor:
    """A copy of `x` with `values[i]` in row `index[i]`. Where an index repeats, the last one wins."""
    if not len(index):
        return x.clone()
    writer = _last_writer(index, rows=len(x))
    written = writer > 0
    chosen = take_rows(values, where(written, writer - 1, 0))
    return where(reshape(written, len(x), *[1] * (x.ndim - 1)), chosen, x)


def require_all(holds: Tensor, message: str) -> None:
    if failures := (~holds).sum().item():
        raise ArgumentError(f"{message} {failures} of {holds.numel()} are not.")
