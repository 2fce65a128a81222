"""Linear algebra, under its names in `torch.linalg`.

Leading dimensions are a batch. There are no complex numbers, and so no `eig`; and no LU or LDL factors.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from gradcore import ops
from gradcore.core.checks import Dims, checked_axes, require_choice, require_count
from gradcore.core.errors import ArgumentError, ShapeError
from gradcore.core.tensor import Tensor
from gradcore.ops import det, factors, matmul, matrix_exp, matrix_power, slogdet
from gradcore.ops.autocasting import autocast_lowers, autocast_widens
from gradcore.ops.create import DTypeLike
from gradcore.ops.factors import QR, LinAlgError, eigh, pinv, require_real_matrices, svdvals
from gradcore.ops.operands import (
    Operand,
    numpy_names,
    require_floating,
    require_matrices,
    require_ndim,
    require_tensor,
)
from gradcore.ops.out import offer_out
from gradcore.ops.reduce import spectral_norm

__all__ = [
    "LinAlgError",
    "cholesky",
    "cholesky_ex",
    "cond",
    "cross",
    "det",
    "diagonal",
    "eigh",
    "eigvalsh",
    "inv",
    "lstsq",
    "matmul",
    "matrix_exp",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "multi_dot",
    "norm",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_triangular",
    "svd",
    "svdvals",
    "tensorinv",
    "tensorsolve",
    "vander",
    "vecdot",
    "vector_norm",
]

# Norms


@numpy_names
def vector_norm(
    x: Tensor, ord: float = 2, dim: Dims = None, keepdim: bool = False, *, dtype: DTypeLike = None
) -> Tensor:
    """The norm of the elements over `dim`, taken as one vector."""
    return ops.norm(x, ord, dim, keepdim, dtype=dtype)


@numpy_names
def matrix_norm(
    A: Tensor,
    ord: float | str = "fro",
    dim: Sequence[int] = (-2, -1),
    keepdim: bool = False,
    *,
    dtype: DTypeLike = None,
) -> Tensor:
    """A norm of the matrices in two dimensions.

    `ord` is "fro", "nuc", or for the largest of the singular values, column sums or row sums, 2, 1 or `inf`. Their
    negatives give the smallest.
    """
    require_matrices("matrix_norm", A)
    require_choice("matrix_norm", "ord", ord, "fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf)
    require_floating("matrix_norm", A := A.to(dtype or A.dtype))
    if len(checked_axes("matrix_norm", dim, A.ndim, empty_is_all=False)) != 2:
        raise ShapeError(f"matrix_norm needs two dimensions of shape {A.shape}, not dim={dim}.")
    if isinstance(ord, str):
        return ops.norm(A, ord, dim, keepdim)
    summed, compared = dim if abs(ord) == 1 else dim[::-1]
    if ord > 0 and (not A.shape[compared] or (ord == 2 and not A.shape[summed])):
        return A.detach().sum(dim, keepdim)  # The largest of nothing counts as 0.
    if abs(ord) == 2:
        return spectral_norm("matrix_norm", A, ord * math.inf, dim, keepdim)
    return (ops.amax if ord > 0 else ops.amin)(A.abs().sum(summed, keepdim=True), dim, keepdim)


@numpy_names
def norm(
    input: Tensor, ord: float | str | None = None, dim: Dims = None, keepdim: bool = False, *, dtype: DTypeLike = None
) -> Tensor:
    """`vector_norm` over one dimension, or `matrix_norm` over two. Without `ord`, the 2-norm of all their elements."""
    require_tensor("linalg.norm", input)
    axes = checked_axes("linalg.norm", dim, input.ndim)
    if ord in (None, "fro") or len(axes) < 2:
        return ops.norm(input, ord, dim, keepdim, dtype=dtype)
    if len(axes) > 2:
        raise ArgumentError(f"linalg.norm has no norm of ord={ord!r} in {len(axes)} dimensions. Use vector_norm.")
    return matrix_norm(input, ord, dim if isinstance(dim, tuple | list) else axes, keepdim, dtype=dtype)


@autocast_widens
def cond(A: Tensor, p: float | str | None = None) -> Tensor:
    """The condition number: the `matrix_norm` of a matrix times that of its inverse, by default with `ord=2`."""
    if p not in (None, 2, -2):
        return matrix_norm(A, p) * matrix_norm(inv(A), p)
    values = svdvals(A)
    if not values.shape[-1]:
        return values.sum(-1)
    return values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]


@autocast_widens
def matrix_rank(
    A: Tensor,
    tol: Operand | None = None,
    hermitian: bool = False,
    *,
    atol: Operand | None = None,
    rtol: Operand | None = None,
) -> Tensor:
    """How many singular values are above `atol`, and above `rtol` times the largest. `tol` is `atol` alone."""
    require_real_matrices("matrix_rank", A)
    values = eigvalsh(A.detach()).abs() if hermitian else svdvals(A.detach())
    absolute, relative = factors.tolerances(A, atol, rtol) if tol is None else factors.tolerances(A, tol, 0.0)
    return (values > absolute.maximum(relative * values.amax(-1, True)) if values.shape[-1] else values > 0).sum(-1)


# Linear systems


def inv(A: Tensor) -> Tensor:
    """The inverse of a square matrix."""
    return ops.inverse(A)


def _is_vectors(a: Tensor, b: Tensor) -> bool:
    return b.ndim == 1 or b.shape == a.shape[:-1]


@autocast_widens
def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    """The X of `A @ X = B`, or without `left` of `X @ A = B`. `B` may be a vector, or one for each matrix."""
    require_tensor("solve", A, B)
    if left and _is_vectors(A, B):
        return factors.solved("solve", A, B.unsqueeze(-1)).squeeze(-1)
    return factors.solved("solve", A, B, left)


@autocast_widens
def solve_triangular(A: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False) -> Tensor:
    """`solve` for one triangle of `A`, with ones on its diagonal if `unitriangular`. A zero there gives NaN."""
    triangle = factors.triangle("solve_triangular", A, upper, unitriangular)
    return factors.solved("solve_triangular", triangle, B, left, refusing=False)


class LeastSquares(NamedTuple):
    solution: Tensor
    residuals: Tensor
    rank: Tensor
    singular_values: Tensor


@autocast_widens
def lstsq(A: Tensor, B: Tensor, rcond: float | None = None, *, driver: str | None = None) -> LeastSquares:
    """The smallest X that brings `A @ X` nearest to `B`, as `(solution, residuals, rank, singular_values)`.

    It always goes by `pinv`. As in PyTorch, `driver` decides which of the other results are left empty.
    """
    require_real_matrices("lstsq", A)
    require_floating("lstsq", A, B)
    require_choice("lstsq", "driver", driver, None, "gels", "gelsy", "gelsd", "gelss")
    driver, (rows, columns) = driver or ("gels" if A.is_cuda else "gelsy"), A.shape[-2:]
    targets = B.unsqueeze(-1) if _is_vectors(A, B) else B
    solution, nothing = pinv(A, rcond) @ targets, A.new_empty(0)
    rank = nothing.long() if driver == "gels" else matrix_rank(A, rtol=rcond).expand(solution.shape[:-2]).clone()
    has_residuals = rows > columns and driver != "gelsy" and bool((rank == columns).all())
    return LeastSquares(
        solution if targets is B else solution.squeeze(-1),
        (A @ solution - targets).square().sum(-2) if has_residuals else solution.flatten()[:0].clone(),
        rank,
        svdvals(A.detach()) if driver in ("gelsd", "gelss") else nothing,
    )


@autocast_widens
def tensorinv(A: Tensor, ind: int = 2) -> Tensor:
    """`inv`, with the first `ind` dimensions as the rows and the others as the columns."""
    require_tensor("tensorinv", A)
    require_count("tensorinv", "ind", ind)
    rows, columns = A.shape[:ind], A.shape[ind:]
    return inv(A.reshape(math.prod(rows), math.prod(columns))).reshape(*columns, *rows)


@autocast_widens
def tensorsolve(A: Tensor, B: Tensor, dims: Sequence[int] | None = None) -> Tensor:
    """The X of `tensordot(A, X, X.ndim) = B`, once `dims` have been moved to the end of `A`."""
    require_tensor("tensorsolve", A, B)
    A = A.movedim(dims, tuple(range(-len(dims), 0))) if dims else A
    shape = A.shape[B.ndim :]
    return solve(A.reshape(B.numel(), math.prod(shape)), B.flatten()).reshape(shape)


# Factorizations


def cholesky(A: Tensor, *, upper: bool = False) -> Tensor:
    """The lower triangle L with `L @ L.mT` equal to a positive-definite matrix, or with `upper` its transpose."""
    return ops.cholesky(A, upper)


class Cholesky(NamedTuple):
    L: Tensor
    info: Tensor


@autocast_widens
def cholesky_ex(A: Tensor, *, upper: bool = False, check_errors: bool = False) -> Cholesky:
    """`cholesky` as `(L, info)`. Where it fails, `L` is NaN and `info` is the order of the first bad leading minor."""
    require_matrices("cholesky_ex", A)
    A = A.mT if upper else A
    lower = factors.lower_factor("cholesky_ex", A, refusing=check_errors)
    return Cholesky(lower.mT.contiguous() if upper else lower, factors.bad_minors(A, lower))


@autocast_widens
def qr(A: Tensor, mode: str = "reduced") -> QR:
    """`(Q, R)`: orthonormal columns and an upper triangle. `mode` "complete" makes Q square, and "r" empty."""
    return factors.qr_factors(A, mode)


def eigvalsh(A: Tensor, UPLO: str = "L") -> Tensor:
    """The rising eigenvalues of a symmetric matrix."""
    return eigh(A, UPLO).eigenvalues


class SVD(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


@autocast_widens
def svd(A: Tensor, full_matrices: bool = True, *, driver: str | None = None) -> SVD:
    """`(U, S, Vh)`, with `A = U @ diag(S) @ Vh` over as many vectors as `S` has values. `driver` is a speed hint."""
    return SVD(*factors.svd_factors("svd", A, full_matrices))


# Products and patterns


def cross(input: Tensor, other: Tensor, *, dim: int = -1) -> Tensor:
    """The cross products of the vectors along `dim`."""
    return ops.cross(input, other, dim)


@autocast_lowers
def vecdot(x: Tensor, y: Tensor, *, dim: int = -1) -> Tensor:
    """The dot products of the vectors along `dim`."""
    require_floating("vecdot", x, y)
    return (x * y).sum(dim)


def multi_dot(tensors: Sequence[Tensor]) -> Tensor:
    """The product of matrices, in the order that takes the least work. The first and last may be vectors."""
    if len(tensors) < 2:
        raise ArgumentError(f"multi_dot needs at least two tensors, not {len(tensors)}.")
    for n, x in enumerate(tensors):
        require_ndim("multi_dot", x, *((1, 2) if n in (0, len(tensors) - 1) else (2,)))
    first, *middle, last = tensors
    matrices = [ops.atleast_2d(first), *middle, last if last.ndim == 2 else last[:, None]]
    sizes = [*map(len, matrices), matrices[-1].shape[1]]

    @cache
    def cheapest(start: int, stop: int) -> tuple[int, int]:
        """The multiplications that a run of the matrices needs, and where to cut it."""
        costs = [
            (cheapest(start, cut)[0] + cheapest(cut, stop)[0] + sizes[start] * sizes[cut] * sizes[stop], cut)
            for cut in range(start + 1, stop)
        ]
        return min(costs, default=(0, start))

    def product(start: int, stop: int) -> Tensor:
        cut = cheapest(start, stop)[1]
        return matrices[start] if cut == start else product(start, cut) @ product(cut, stop)

    return product(0, len(matrices)).reshape((*first.shape[:-1], *last.shape[1:]))


def diagonal(A: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """A view of a diagonal, by default of the last two dimensions."""
    return ops.diagonal(A, offset, dim1, dim2)


def vander(x: Tensor, N: int | None = None) -> Tensor:
    """The powers from 0 to `N - 1` of each element, in a new last dimension."""
    require_tensor("vander", x)
    x = ops.atleast_1d(x)
    count = x.shape[-1] if N is None else N
    require_count("vander", "N", count)
    powers = x.unsqueeze(-1).expand(*x.shape, count - 1).cumprod(-1)
    return ops.cat([powers.new_ones(*x.shape, 1), powers], -1)


offer_out(globals())
