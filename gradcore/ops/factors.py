"""Inverses, determinants and factorizations of matrices, by the array library's own routines.

Leading dimensions are a batch. Each runs at once, so that a singular matrix raises where it is met, and that splits a
compiled step in two. The signs of eigenvectors and singular vectors are the library's, and may not be PyTorch's.
"""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gradcore.core import dtypes
from gradcore.core.checks import broadcast_shapes, integers, require_choice
from gradcore.core.errors import AutogradError, DTypeError, GradcoreError, ShapeError
from gradcore.core.op import op
from gradcore.core.primitives import Array, Namespace
from gradcore.core.tensor import Tensor
from gradcore.ops.autocasting import autocast_widens
from gradcore.ops.conversion import cast
from gradcore.ops.create import asarray, eye, finfo
from gradcore.ops.inplace import is_tracked
from gradcore.ops.operands import Operand, require_floating, require_matrices


class LinAlgError(GradcoreError, RuntimeError):
    """A matrix is singular, is not positive definite, or could not be factored."""


def require_real_matrices(name: str, *matrices: Tensor, square: bool = False) -> None:
    require_matrices(name, *matrices, square=square)
    require_floating(name, *matrices)
    if matrices[0].dtype.itemsize < 4:
        raise DTypeError(f"{name} takes float32 or float64, not {matrices[0].dtype.name}. Convert with .float().")


def identity_like(x: Tensor) -> Tensor:
    return eye(x.shape[-1], dtype=x.dtype, device=x.device)


# Calling the library


def _or_nan(xp: Namespace, routine: Callable[..., Array], *matrices: Array) -> Array:
    """A result shaped like the last operand. Where NumPy would raise for the whole batch, it is NaN, as in CuPy."""
    like = matrices[-1]
    try:
        return xp.copy(like) if 0 in like.shape else routine(*matrices)
    except np.linalg.LinAlgError:
        if like.ndim == 2:
            return xp.full(like.shape, math.nan, dtype=like.dtype)
        return xp.stack([_or_nan(xp, routine, *[x[n, ...] for x in matrices]) for n in range(like.shape[0])])


def _is_finite(xp: Namespace, matrices: Array) -> Array:
    return xp.all(xp.isfinite(matrices), axis=(-2, -1))


def _refuse(xp: Namespace, failed: Array, name: str, problem: str) -> None:
    if xp.any(failed):
        first = int(xp.argmax(xp.astype(xp.reshape(failed, (-1,)), xp.int32), axis=0))
        raise LinAlgError(f"{name} got a matrix{f', number {first} of the batch,' * bool(failed.shape)} {problem}")


_SINGULAR = "that is singular. Use linalg.pinv or linalg.lstsq, or add a little to its diagonal."


def _factored(xp: Namespace, name: str, a: Array, routine: Callable[[Array], Sequence[Array]]) -> Sequence[Array]:
    _refuse(xp, ~_is_finite(xp, a), name, "with NaN or infinity in it.")
    try:
        return routine(a)
    except np.linalg.LinAlgError as error:
        raise LinAlgError(f"{name} could not factor a matrix: {error}.") from None


def _all_gradients(xp: Namespace, grad: Sequence[Array | None], out: Sequence[Array]) -> list[Array]:
    return [xp.zeros_like(y) if along is None else along for along, y in zip(grad, out, strict=True)]


def _offsets(xp: Namespace, size: int) -> Array:
    """How far above the diagonal each place of a square matrix is."""
    return xp.arange(size, dtype=xp.int64) - xp.arange(size, dtype=xp.int64)[:, None]


def _mirrored(xp: Namespace, x: Array) -> Array:
    """The symmetric matrix that has this lower triangle."""
    return xp.where(_offsets(xp, x.shape[-1]) > 0, x.mT, x)


def _reciprocal(xp: Namespace, x: Array) -> Array:
    """Zero at zero, so that a result that nobody used adds nothing to the gradient."""
    return xp.where(x == 0, 0.0, 1 / xp.where(x == 0, 1.0, x))


# Inverses and linear systems


@op(defers=False, stacked=True)
def _inv(xp: Namespace, a: Array, *, refusing: str | None) -> Array:
    inverse = _or_nan(xp, xp.linalg.inv, a)
    if refusing:
        _refuse(xp, _is_finite(xp, a) & ~_is_finite(xp, inverse), refusing, _SINGULAR)
    return inverse


_inv.gradient("a")(lambda xp, grad, out: -(out.mT @ grad @ out.mT))


@autocast_widens
def inverse(input: Tensor) -> Tensor:
    """The inverse of a square matrix."""
    require_real_matrices("inv", input, square=True)
    return _inv(input, refusing="inv")


@op(defers=False, stacked=True)
def _solve(xp: Namespace, a: Array, b: Array, *, refusing: str | None) -> Array:
    x = _or_nan(xp, xp.linalg.solve, a, b)
    if refusing:
        _refuse(xp, _is_finite(xp, a) & _is_finite(xp, b) & ~_is_finite(xp, x), refusing, _SINGULAR)
    return x


@_solve.gradient("a", "b")
def _solved_backwards(xp: Namespace, grad: Array, a: Array, out: Array) -> tuple[Array, Array]:
    along_b = _solve.within(xp, a.mT, grad, refusing=None)
    return -(along_b @ out.mT), along_b


def solved(name: str, a: Tensor, b: Tensor, left: bool = True, refusing: bool = True) -> Tensor:
    """The x of `a @ x = b`, or of `x @ a = b`. Without `refusing`, a singular matrix gives NaN."""
    require_real_matrices(name, a, b)
    require_matrices(name, a, square=True)
    if a.shape[-1] != b.shape[-2 if left else -1]:
        raise ShapeError(f"{name} got a matrix {a.shape} and a right-hand side {b.shape}, which it cannot multiply.")
    if not left:
        return solved(name, a.mT, b.mT, refusing=refusing).mT.contiguous()
    if a.ndim == 2 < b.ndim:  # One factorization serves all the columns of the batch.
        columns = b.movedim(-2, 0)
        return solved(name, a, columns.flatten(1), refusing=refusing).view(columns.shape).movedim(0, -2).contiguous()
    batch = broadcast_shapes(name, a.shape[:-2], b.shape[:-2])
    return _solve(*[x.expand(*batch, *x.shape[-2:]) for x in (a, b)], refusing=name if refusing else None)


def triangle(name: str, a: Tensor, upper: bool, unitriangular: bool = False) -> Tensor:
    """The part of a matrix that a triangular routine reads."""
    require_real_matrices(name, a, square=True)
    part = a.triu(int(unitriangular)) if upper else a.tril(-int(unitriangular))
    return part + identity_like(a) if unitriangular else part


def _with_whole_gradient(part: Tensor, whole: Tensor) -> Tensor:
    """PyTorch gives an unread triangle a gradient too, as if its zeros had been read."""
    return part.detach() + (whole - whole.detach()) if is_tracked(whole) else part


@autocast_widens
def cholesky_solve(input: Tensor, input2: Tensor, upper: bool = False) -> Tensor:
    """The x of `A @ x = input`, from the Cholesky factor `input2` of A."""
    factor = _with_whole_gradient(triangle("cholesky_solve", input2, upper), input2)
    lower = factor.mT if upper else factor
    return solved("cholesky_solve", lower.mT, solved("cholesky_solve", lower, input, refusing=False), refusing=False)


@autocast_widens
def cholesky_inverse(input: Tensor, upper: bool = False) -> Tensor:
    """The inverse of a matrix, from its Cholesky factor."""
    factor = _inv(_with_whole_gradient(triangle("cholesky_inverse", input, upper), input), refusing="cholesky_inverse")
    return factor @ factor.mT if upper else factor.mT @ factor


# Determinants


@op(defers=False, stacked=True)
def _det(xp: Namespace, a: Array) -> Array:
    return xp.asarray(xp.linalg.det(a), dtype=a.dtype)


@op(defers=False, stacked=True)
def _cofactors(xp: Namespace, a: Array) -> Array:
    """The slope of the determinant. That of a singular matrix comes from its singular values."""
    cofactors = xp.linalg.det(a)[..., None, None] * _or_nan(xp, xp.linalg.inv, a).mT
    if xp.all(xp.isfinite(cofactors)) or not xp.all(xp.isfinite(a)):
        return cofactors
    u, s, vh = xp.linalg.svd(a)
    others = xp.prod(xp.where(_offsets(xp, a.shape[-1]) == 0, 1.0, s[..., None, :]), axis=-1)
    return xp.linalg.det(u @ vh)[..., None, None] * (u * others[..., None, :] @ vh)


@_cofactors.gradient("a")
def _cofactors_backwards(xp: Namespace, grad: Array, a: Array, out: Array) -> Array:
    inverse = _inv.within(xp, a, refusing=None).mT
    return xp.sum(grad * out, axis=(-2, -1), keepdims=True) * inverse - inverse @ grad.mT @ out


@op(outputs=2, defers=False, stacked=True)
def _slogdet(xp: Namespace, a: Array) -> tuple[Array, ...]:
    return tuple([xp.asarray(part, dtype=a.dtype) for part in xp.linalg.slogdet(a)])


_det.gradient("a")(lambda xp, grad, a: grad[..., None, None] * _cofactors.within(xp, a))
_slogdet.gradient("a")(
    lambda xp, grad, a: (
        xp.zeros_like(a) if grad[1] is None else grad[1][..., None, None] * _inv.within(xp, a, refusing=None).mT
    )
)


@autocast_widens
def det(input: Tensor) -> Tensor:
    """The determinant. A singular matrix gets its true gradient, where PyTorch gives zeros."""
    require_real_matrices("det", input, square=True)
    return _det(input)


class SignedLogarithm(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


@autocast_widens
def slogdet(input: Tensor) -> SignedLogarithm:
    """The `(sign, logabsdet)` of the determinant, which may itself be too large or small to hold."""
    require_real_matrices("slogdet", input, square=True)
    return SignedLogarithm(*_slogdet.results(input))


def logdet(input: Tensor) -> Tensor:
    """The logarithm of the determinant: NaN if that is negative."""
    sign, logarithm = slogdet(input)
    return logarithm + sign.detach().log()


# Cholesky and QR


def _first_bad_minor(xp: Namespace, a: Array) -> int:
    def fails(order: int) -> bool:
        return not _is_finite(xp, _or_nan(xp, xp.linalg.cholesky, a[:order, :order]))

    return bisect.bisect_left(range(a.shape[-1] + 1), True, key=fails)


@op(defers=False, stacked=True)
def _cholesky(xp: Namespace, a: Array, *, refusing: str | None) -> Array:
    lower = _or_nan(xp, xp.linalg.cholesky, _mirrored(xp, a))
    if refusing:
        problem = "that is not positive definite. If rounding is the cause, add a little to its diagonal."
        _refuse(xp, ~_is_finite(xp, lower), refusing, problem)
    return lower


@op(defers=False, stacked=True)
def bad_minors(xp: Namespace, a: Array, lower: Array) -> Array:
    """For each matrix, the order of the first leading minor that is not positive definite, or 0."""
    count = math.prod(a.shape[:-2])
    matrices, fine = xp.reshape(_mirrored(xp, a), (count, *a.shape[-2:])), xp.reshape(_is_finite(xp, lower), (count,))
    if xp.all(fine):
        return xp.zeros(a.shape[:-2], dtype=xp.int32)
    orders = [0 if fine[n] else _first_bad_minor(xp, matrices[n, ...]) for n in range(count)]
    return xp.reshape(xp.asarray(orders, dtype=xp.int32), a.shape[:-2])


@_cholesky.gradient("a")
def _cholesky_backwards(xp: Namespace, grad: Array, out: Array) -> Array:
    """Murray (2016)."""
    inverse = _inv.within(xp, out, refusing=None)
    return inverse.mT @ _mirrored(xp, out.mT @ grad) @ inverse / 2


def lower_factor(name: str, a: Tensor, refusing: bool = True) -> Tensor:
    require_real_matrices(name, a, square=True)
    return _cholesky(a, refusing=name if refusing else None)


@autocast_widens
def cholesky(input: Tensor, upper: bool = False) -> Tensor:
    """The lower triangle L with `L @ L.mT` equal to a positive-definite matrix, or with `upper` its transpose."""
    require_matrices("cholesky", input)
    return lower_factor("cholesky", input.mT).mT.contiguous() if upper else lower_factor("cholesky", input)


@op(outputs=2, defers=False, stacked=True)
def _qr(xp: Namespace, a: Array, *, mode: str) -> tuple[Array, ...]:
    return tuple(xp.linalg.qr(a, mode=mode))


@_qr.gradient("a")
def _qr_backwards(xp: Namespace, grad: Sequence[Array], out: Sequence[Array]) -> Array:
    """Liao et al. (2019). The columns past the square of a wide matrix are only `q @ r`."""
    (q, r), (along_q, along_r) = out, _all_gradients(xp, grad, out)
    if (k := q.shape[-1]) > r.shape[-1]:
        raise AutogradError('qr has no gradient for mode="complete" of a tall matrix. Use "reduced".')
    if is_wide := r.shape[-1] > k:
        along_q = along_q + q @ r[..., k:] @ along_r[..., k:].mT
    turned = along_q + q @ _mirrored(xp, r[..., :k] @ along_r[..., :k].mT - along_q.mT @ q)
    square = _solve.within(xp, r[..., :k], turned.mT, refusing=None).mT
    return xp.concat([square, q @ along_r[..., k:]], axis=-1) if is_wide else square


class QR(NamedTuple):
    Q: Tensor
    R: Tensor


def qr_factors(a: Tensor, mode: str) -> QR:
    require_real_matrices("qr", a)
    require_choice("qr", "mode", mode, "reduced", "complete", "r")
    q, r = _qr.results(a, mode="reduced" if mode == "r" else mode)
    return QR(q.flatten()[:0].clone() if mode == "r" else q, r)


@autocast_widens
def qr(input: Tensor, some: bool = True) -> QR:
    """`linalg.qr`, where `some=False` is `mode="complete"`."""
    return qr_factors(input, "reduced" if some else "complete")


# Eigenvalues and singular values


@op(outputs=2, defers=False, stacked=True)
def _eigh(xp: Namespace, a: Array) -> tuple[Array, ...]:
    return tuple(_factored(xp, "eigh", _mirrored(xp, a), xp.linalg.eigh))


@_eigh.gradient("a")
def _eigh_backwards(xp: Namespace, grad: Sequence[Array], out: Sequence[Array]) -> Array:
    (values, vectors), (along_values, along_vectors) = out, _all_gradients(xp, grad, out)
    turn = vectors.mT @ along_vectors
    turn = (turn - turn.mT) / 2 * _reciprocal(xp, values[..., None, :] - values[..., None])
    return (vectors @ turn + vectors * along_values[..., None, :]) @ vectors.mT


class Eigenpairs(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


@autocast_widens
def eigh(A: Tensor, UPLO: str = "L") -> Eigenpairs:
    """The rising `eigenvalues` of a symmetric matrix, and its `eigenvectors` as columns. It reads one triangle."""
    require_real_matrices("eigh", A, square=True)
    require_choice("eigh", "UPLO", UPLO, "L", "U", "l", "u")
    return Eigenpairs(*_eigh.results(A if UPLO in "Ll" else A.mT))


@op(outputs=3, defers=False, stacked=True)
def _svd(xp: Namespace, a: Array, *, full: bool) -> tuple[Array, ...]:
    return tuple(_factored(xp, "svd", a, lambda a: xp.linalg.svd(a, full_matrices=full)))


@_svd.gradient("a")
def _svd_backwards(xp: Namespace, grad: Sequence[Array], out: Sequence[Array]) -> Array:
    """Townsend (2016). As in PyTorch, the vectors that only fill out a basis pass on no gradient."""
    (u, s, vh), (along_u, along_s, along_vh) = out, _all_gradients(xp, grad, out)
    k, row, column = s.shape[-1], s[..., None, :], s[..., None]
    u, along_u, vh, along_vh = u[..., :k], along_u[..., :k], vh[..., :k, :], along_vh[..., :k, :]
    left, right = u.mT @ along_u, vh @ along_vh.mT
    turn = ((left - left.mT) * row + column * (right - right.mT)) * _reciprocal(xp, (row - column) * (row + column))
    total = u @ turn + u * along_s[..., None, :]
    if u.shape[-2] > k:
        total = total + (along_u - u @ left) * _reciprocal(xp, row)
    total = total @ vh
    return total + u * _reciprocal(xp, row) @ (along_vh - right.mT @ vh) if vh.shape[-1] > k else total


def svd_factors(name: str, a: Tensor, full: bool = False) -> list[Tensor]:
    require_real_matrices(name, a)
    return _svd.results(a, full=bool(full))


@autocast_widens
def svdvals(A: Tensor, *, driver: str | None = None) -> Tensor:
    """The singular values, from the largest. `driver` is a speed hint."""
    return svd_factors("svdvals", A)[1]


class SVD(NamedTuple):
    U: Tensor
    S: Tensor
    V: Tensor


@autocast_widens
def svd(input: Tensor, some: bool = True, compute_uv: bool = True) -> SVD:
    """`linalg.svd` as `(U, S, V)`, with V not transposed, and by default not full."""
    u, s, vh = svd_factors("svd", input, full=not (some and compute_uv))
    return SVD(u, s, vh.mT) if compute_uv else SVD(u.new_zeros(u.shape), s, vh.new_zeros(vh.shape))


def tolerances(a: Tensor, atol: Operand | None, rtol: Operand | None) -> tuple[Tensor, Tensor]:
    """For each matrix, the size and the share of the largest singular value, up to which one counts as zero."""
    absolute = asarray(0.0 if atol is None else atol, dtype=a.dtype, device=a.device)
    relative = (absolute <= 0).to(a.dtype) * finfo(a.dtype).eps * max(a.shape[-2:]) if rtol is None else rtol
    batch = a.shape[:-2]
    return absolute.expand(batch)[..., None], asarray(relative, dtype=a.dtype, device=a.device).expand(batch)[..., None]


@op(defers=False, stacked=True)
def _pinv(xp: Namespace, a: Array, absolute: Array, relative: Array, *, hermitian: bool) -> Array:
    if 0 in a.shape:
        return xp.copy(a.mT)
    u, s, vh = _factored(
        xp, "pinv", _mirrored(xp, a) if hermitian else a, lambda a: xp.linalg.svd(a, full_matrices=False)
    )
    kept = xp.where(s > xp.maximum(absolute, relative * s[..., :1]), s, 0.0)
    return vh.mT * _reciprocal(xp, kept)[..., None, :] @ u.mT


@_pinv.gradient("a")
def _pinv_backwards(xp: Namespace, grad: Array, a: Array, out: Array) -> Array:
    """Golub and Pereyra (1973), grouped so that the longer side of `a` never meets itself."""
    if a.shape[-2] < a.shape[-1]:
        return _pinv_backwards(xp, grad.mT, a.mT, out.mT).mT
    beside_columns, beside_rows = grad.mT @ (out @ out.mT), out.mT @ (out @ grad.mT)
    projected = a @ (out @ beside_columns) + beside_rows @ (out @ a)
    return beside_columns + beside_rows - projected - out.mT @ (grad @ out.mT)


@autocast_widens
def pinv(
    A: Tensor,
    rcond: Operand | None = None,
    hermitian: bool = False,
    *,
    atol: Operand | None = None,
    rtol: Operand | None = None,
) -> Tensor:
    """The pseudo-inverse. Singular values up to `atol`, or `rtol` or `rcond` times the largest, count as zero."""
    require_real_matrices("pinv", A, square=hermitian)
    return _pinv(A, *tolerances(A, atol, rtol if rcond is None else rcond), hermitian=bool(hermitian))


def pinverse(input: Tensor, rcond: float = 1e-15) -> Tensor:
    """`linalg.pinv`, with another default."""
    return pinv(input, rcond)


# Powers


def matrix_power(input: Tensor, n: int) -> Tensor:
    """A square matrix multiplied by itself `n` times, or for a negative `n` its inverse."""
    require_matrices("matrix_power", input, square=True)
    (n,) = integers("matrix_power", (n,))
    if n == 0:
        return input.masked_fill(input.new_ones((), dtype=dtypes.bool_), 0) + identity_like(input)
    base = power = inverse(input) if n < 0 else input.clone()
    for digit in f"{abs(n):b}"[1:]:
        power = power @ power @ base if digit == "1" else power @ power
    return power


def matrix_exp(input: Tensor) -> Tensor:
    """The exponential of a square matrix. It reads the matrix, to learn how often to square."""
    require_real_matrices("matrix_exp", input, square=True)
    x = cast(input, dtypes.float64)
    largest = x.detach().abs().sum(-1).nan_to_num(0, 0).max().item() if x.numel() else 0
    halvings = max(math.frexp(largest)[1] + 1, 0)
    # Taylor's series of a small matrix, and then squaring. Both leave out the identity, which would swamp small terms.
    x = excess = x / 2.0**halvings
    for term in range(15, 1, -1):
        excess = x + x @ excess / term
    for _ in range(halvings):
        excess = excess @ excess + 2 * excess
    return cast(excess + identity_like(x), input.dtype)


class FactorMethods:
    __slots__ = ()

    inverse = inverse
    pinverse = pinverse
    det = det
    slogdet = slogdet
    logdet = logdet
    cholesky = cholesky
    cholesky_solve = cholesky_solve
    cholesky_inverse = cholesky_inverse
    qr = qr
    svd = svd
    matrix_power = matrix_power
    matrix_exp = matrix_exp
