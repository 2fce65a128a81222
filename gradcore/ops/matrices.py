"""Triangles and diagonals."""

from __future__ import annotations

from gradcore.core import dtypes
from gradcore.core.dimensions import integers
from gradcore.core.errors import ShapeError
from gradcore.core.op import Op
from gradcore.core.primitives import Array, Namespace
from gradcore.core.tensor import Tensor, method
from gradcore.ops.operands import require_ndim, require_tensor
from gradcore.ops.ranges import eye
from gradcore.ops.reductions import sum
from gradcore.ops.shapes import flatten, movedim


def _within(xp: Namespace, x: Array, *, diagonal: int, upper: bool) -> Array:
    offset = xp.arange(x.shape[-1], dtype=xp.int64) - xp.arange(x.shape[-2], dtype=xp.int64)[:, None]
    return xp.where(offset >= diagonal if upper else offset <= diagonal, x, xp.zeros((), dtype=x.dtype))


_triangle = Op(
    _within, lambda xp, grad, diagonal, upper: _within(xp, grad, diagonal=diagonal, upper=upper), name="tril"
)


def _checked_triangle(name: str, x: Tensor, diagonal: int) -> Tensor:
    require_tensor(name, x)
    if x.ndim < 2:
        raise ShapeError(f"{name} takes a matrix or a batch of them, not shape {x.shape}.")
    return _triangle(x, diagonal=integers(name, (diagonal,))[0], upper=name == "triu")


@method()
def tril(input: Tensor, diagonal: int = 0) -> Tensor:
    """Zeros above a diagonal; positive ones lie above the main one."""
    return _checked_triangle("tril", input, diagonal)


@method()
def triu(input: Tensor, diagonal: int = 0) -> Tensor:
    """Zeros below a diagonal; positive ones lie above the main one."""
    return _checked_triangle("triu", input, diagonal)


def _diagonal_of_flat(rows: int, columns: int, offset: int) -> slice:
    (offset,) = integers("diagonal", (offset,))
    row, column = max(-offset, 0), max(offset, 0)
    count, start = min(rows - row, columns - column), row * columns + column
    return slice(start, start + count * (columns + 1), columns + 1) if count > 0 else slice(0, 0)


@method()
def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """A diagonal of two dimensions, as a new last one. It is a view where those two can be merged."""
    matrices = movedim(input, (dim1, dim2), (-2, -1))
    return flatten(matrices, -2)[..., _diagonal_of_flat(matrices.shape[-2], matrices.shape[-1], offset)]


@method()
def diag(input: Tensor, diagonal: int = 0) -> Tensor:
    """A copy of a matrix's diagonal, or the matrix that has a vector as its diagonal."""
    require_ndim("diag", input, 1, 2)
    if input.ndim == 2:
        return input.diagonal(diagonal).clone()
    size = len(input) + abs(*integers("diag", (diagonal,)))
    elements = input.new_zeros(size * size)
    elements[_diagonal_of_flat(size, size, diagonal)] = input
    return elements.view(size, size)


@method()
def trace(input: Tensor) -> Tensor:
    """The sum of a matrix's diagonal."""
    require_ndim("trace", input, 2)
    return sum(diagonal(input))


@method()
def fill_diagonal_(self: Tensor, fill_value: float) -> Tensor:
    """Set a matrix's main diagonal to one number."""
    require_ndim("fill_diagonal_", self, 2)
    return self.masked_fill_(eye(self.shape[0], self.shape[1], dtype=dtypes.bool_, device=self.device), fill_value)
