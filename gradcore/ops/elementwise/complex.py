"""What the functions of complex numbers give for real ones, so that code written for both kinds runs."""

from __future__ import annotations

import math

from gradcore.core import dtypes
from gradcore.core.op import Op
from gradcore.core.tensor import Tensor
from gradcore.ops.elementwise.piecewise import flat
from gradcore.ops.movement import t, transpose
from gradcore.ops.operands import as_floating, require_tensor


def conj(input: Tensor) -> Tensor:
    """The tensor itself, which is its own conjugate and its own real part."""
    require_tensor("conj", input)
    return input


real = conj_physical = resolve_conj = resolve_neg = conj


def isreal(input: Tensor) -> Tensor:
    """True for every element."""
    require_tensor("isreal", input)
    return input.new_ones(input.shape, dtype=dtypes.bool_)


_angle = Op(lambda xp, x: xp.where(xp.isnan(x), x, xp.astype(x < 0, x.dtype) * math.pi), flat, name="angle")


def angle(input: Tensor) -> Tensor:
    """π for a negative number, and otherwise 0."""
    return _angle(as_floating("angle", input))


def adjoint(input: Tensor) -> Tensor:
    """A view with the last two dimensions swapped."""
    return transpose(input, -2, -1) if input.shape else input.view(())


class ComplexMethods:
    __slots__ = ()

    conj = conj_physical = resolve_conj = resolve_neg = conj
    isreal = isreal
    angle = angle
    mH = property(adjoint)
    adjoint = adjoint
    H = property(t)
    real = property(real)
