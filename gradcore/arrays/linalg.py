"""`numpy.linalg`, and the array API's `linalg`."""

from __future__ import annotations

from typing import Any

from gradcore import linalg, ops
from gradcore.arrays.operands import Axes, as_dtype, as_tensor, on_tensors, tensors
from gradcore.ops import Tensor

det, inv, slogdet, svdvals = map(on_tensors, (linalg.det, linalg.inv, linalg.slogdet, linalg.svdvals))
matmul = on_tensors(ops.matmul)


def norm(x: Any, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return linalg.norm(as_tensor(x), ord, axis, keepdims)


def vector_norm(x: Any, *, axis: Axes = None, keepdims: bool = False, ord: float = 2) -> Tensor:
    return linalg.vector_norm(as_tensor(x), ord, axis, keepdims)


def matrix_norm(x: Any, *, keepdims: bool = False, ord: Any = "fro") -> Tensor:
    return linalg.matrix_norm(as_tensor(x), ord, keepdim=keepdims)


def solve(a: Any, b: Any) -> Tensor:
    a, b = tensors(a, b)
    if b.ndim == 1:
        return linalg.solve(a, b[:, None])[..., 0]
    # Only a vector is one: PyTorch would take some matrices for a batch of them.
    return linalg.solve(a, b.reshape(*[1] * (a.ndim - b.ndim), *b.shape))


def cholesky(a: Any, *, upper: bool = False) -> Tensor:
    return linalg.cholesky(as_tensor(a), upper=upper)


def eigh(a: Any, UPLO: str = "L") -> Any:
    return linalg.eigh(as_tensor(a), UPLO)


def eigvalsh(a: Any, UPLO: str = "L") -> Tensor:
    return linalg.eigvalsh(as_tensor(a), UPLO)


def qr(a: Any, mode: str = "reduced") -> Any:
    found = linalg.qr(as_tensor(a), mode)
    return found.R if mode == "r" else found


def svd(a: Any, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    return linalg.svd(as_tensor(a), full_matrices) if compute_uv else svdvals(a)


def pinv(a: Any, rcond: float | None = None, *, rtol: float | None = None) -> Tensor:
    return linalg.pinv(as_tensor(a), rtol=rtol if rcond is None else rcond)


def lstsq(a: Any, b: Any, rcond: float | None = None) -> tuple[Tensor, ...]:
    a, b = tensors(a, b)
    solution, residuals, rank, _ = linalg.lstsq(a, b, rcond, driver="gelsd")
    return solution, residuals, rank.int(), svdvals(a)


def cond(x: Any, p: Any = None) -> Tensor:
    return linalg.cond(as_tensor(x), p)


def matrix_power(a: Any, n: int) -> Tensor:
    return linalg.matrix_power(as_tensor(a), n)


def matrix_rank(x: Any, *, rtol: float | None = None) -> Tensor:
    return linalg.matrix_rank(as_tensor(x), rtol=rtol)


def multi_dot(arrays: Any) -> Tensor:
    return linalg.multi_dot(tensors(*arrays))


def cross(a: Any, b: Any, *, axis: int = -1) -> Tensor:
    return linalg.cross(*ops.broadcast_tensors(*tensors(a, b)), dim=axis)


def outer(a: Any, b: Any) -> Tensor:
    a, b = tensors(a, b)
    return ops.outer(a.flatten(), b.flatten())


def vecdot(a: Any, b: Any, *, axis: int = -1) -> Tensor:
    return ops.mul(*tensors(a, b)).sum(axis)


def tensordot(a: Any, b: Any, axes: Any = 2) -> Tensor:
    dims = axes if isinstance(axes, int) else [[each] if isinstance(each, int) else list(each) for each in axes]
    a, b = tensors(a, b)
    return ops.tensordot(a, b, dims=dims)


def matrix_transpose(x: Any) -> Tensor:
    return as_tensor(x).mT


def diagonal(x: Any, *, offset: int = 0) -> Tensor:
    return as_tensor(x).diagonal(offset, -2, -1)


def trace(x: Any, *, offset: int = 0, dtype: Any = None) -> Tensor:
    return diagonal(x, offset=offset).sum(-1, dtype=as_dtype(dtype))
