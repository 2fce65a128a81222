"""NumPy's products, and its functions of sampled curves."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from gradcore import ops
from gradcore.arrays.operands import Axes, Lacking, as_tensor, on_tensors, operands, tensors
from gradcore.arrays.shapes import diagonal, pad
from gradcore.linalg import vander as _rising_powers
from gradcore.ops import Tensor

inner, kron = on_tensors(ops.inner), on_tensors(ops.kron)
vdot = on_tensors(lambda a, b: ops.dot(a.flatten(), b.flatten()))
matvec = on_tensors(lambda a, b: (a @ b[..., None])[..., 0])
vecmat = on_tensors(lambda a, b: (a[..., None, :] @ b)[..., 0, :])


def dot(a: Any, b: Any) -> Tensor:
    a, b = tensors(a, b)
    if not a.shape or not b.shape:
        return ops.mul(a, b)
    return ops.matmul(a, b) if b.ndim <= 2 else ops.tensordot(a, b, dims=([-1], [-2]))


def einsum(subscripts: Any, *arrays: Any, optimize: Any = False) -> Tensor:
    if not isinstance(subscripts, str):
        raise Lacking
    return ops.einsum(subscripts, *tensors(*arrays))


def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    return diagonal(a, offset, axis1, axis2).sum(-1)


# Curves

ediff1d = on_tensors(lambda x: x.flatten().diff())


def diff(x: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Tensor:
    x, *ends = operands(x, prepend, append)
    edge = x.narrow(axis, 0, 1)
    ends = [end if end is None or np.ndim(end) else tensors(edge, end)[1].expand_as(edge) for end in ends]
    return ops.diff(x, n, axis, *ends)


def trapezoid(y: Any, x: Any = None, dx: float = 1.0, axis: int = -1) -> Tensor:
    return ops.trapezoid(as_tensor(y), dx=dx, dim=axis) if x is None else ops.trapezoid(*tensors(y, x), dim=axis)


def gradient(f: Any, *spacing: Any, axis: Axes = None) -> Any:
    values = as_tensor(f)
    axes = [axis] if isinstance(axis, int) else range(values.ndim) if axis is None else axis
    if any(map(np.ndim, spacing)):
        raise Lacking

    def along(axis: int, step: Any) -> Tensor:
        x = values.movedim(axis, 0)
        return ops.div(ops.cat([x[1:2] - x[:1], (x[2:] - x[:-2]) / 2, x[-1:] - x[-2:-1]]), step).movedim(0, axis)

    slopes = tuple(map(along, axes, spacing if len(spacing) > 1 else (spacing or (1.0,)) * len(axes)))
    return slopes[0] if len(slopes) == 1 else slopes


def polyval(p: Any, x: Any) -> Tensor:
    p, x = tensors(p, x)
    return functools.reduce(lambda total, coefficient: total * x + coefficient, p, ops.zeros_like(x))


def vander(x: Any, N: int | None = None, increasing: bool = False) -> Tensor:
    powers = _rising_powers(as_tensor(x), N)
    return powers if increasing else powers.flip(-1)


def interp(x: Any, xp: Any, fp: Any) -> Tensor:
    x, knots, values = tensors(x, xp, fp)
    if len(knots) < 2:
        raise Lacking
    after = ops.searchsorted(knots.detach(), x.detach().flatten(), right=True).clamp(1, len(knots) - 1)
    share = (x.flatten() - knots[after - 1]) / (knots[after] - knots[after - 1])
    return ops.lerp(values[after - 1], values[after], share.clamp(0, 1)).reshape(x.shape)


def convolve(a: Any, v: Any, mode: str = "full") -> Tensor:
    short, long = sorted([x.flatten() for x in tensors(a, v)], key=len)
    extra = len(short) - 1
    if mode not in (margins := {"full": extra, "same": (extra - extra // 2, extra // 2), "valid": 0}):
        raise Lacking
    return ops.matmul(pad(long, margins[mode]).unfold(0, len(short), 1), short.flip(0))


def correlate(a: Any, v: Any, mode: str = "valid") -> Tensor:
    a, v = tensors(a, v)
    return convolve(a, v.flip(0), mode) if len(a) >= len(v) else correlate(v, a, mode).flip(0)
