"""Special functions, under their names in `torch.special`. There are no Bessel functions or orthogonal polynomials."""

from __future__ import annotations

import math

from gradcore.core.primitives import Array, Namespace
from gradcore.core.tensor import Tensor
from gradcore.ops import (
    digamma,
    erf,
    erfc,
    erfinv,
    exp2,
    expm1,
    log1p,
    log_softmax,
    logit,
    logsumexp,
    polygamma,
    round,
    sinc,
    softmax,
    xlogy,
)
from gradcore.ops import igamma as gammainc
from gradcore.ops import igammac as gammaincc
from gradcore.ops import lgamma as gammaln
from gradcore.ops import mvlgamma as multigammaln
from gradcore.ops import sigmoid as expit
from gradcore.ops.create import promoted_tensors
from gradcore.ops.elementwise.math import (
    complementary_error,
    inverse_error_function,
    inverse_tail,
    polynomial,
    real_function,
    scaled_tail,
    weighted_logarithm,
)
from gradcore.ops.operands import Operand
from gradcore.ops.out import offer_out

__all__ = [
    "digamma",
    "entr",
    "erf",
    "erfc",
    "erfcx",
    "erfinv",
    "exp2",
    "expit",
    "expm1",
    "gammainc",
    "gammaincc",
    "gammaln",
    "log1p",
    "log_ndtr",
    "log_softmax",
    "logit",
    "logsumexp",
    "multigammaln",
    "ndtr",
    "ndtri",
    "polygamma",
    "psi",
    "round",
    "sinc",
    "softmax",
    "xlog1py",
    "xlogy",
]

psi = digamma
_ROOT_2, _ROOT_TAU = math.sqrt(2), math.sqrt(math.tau)


def _erfcx(xp: Namespace, x: Array) -> Array:
    # `scaled_tail` is fitted only as far as erfc has digits. The asymptotic series goes on from there.
    far, near = xp.maximum(x, 20.0), scaled_tail(xp, x)
    series = polynomial(-0.5 / far / far, [1.0, 1.0, 3.0, 15.0, 105.0, 945.0, 10395.0]) / far / math.sqrt(math.pi)
    return xp.where(x < 0, 2 * xp.exp(xp.minimum(x, 0.0) ** 2) - near, xp.where(x > 20, series, near))


def _log_ndtr(xp: Namespace, x: Array) -> Array:
    half_tail = scaled_tail(xp, x / _ROOT_2) / 2
    return xp.where(x < 0, xp.log(half_tail) - x * x / 2, xp.log1p(-xp.exp(-x * x / 2) * half_tail))


def _slope_of_log_ndtr(xp: Namespace, grad: Array, x: Array, out: Array) -> Array:
    # Far below zero, the exponent would be the small difference of two great numbers.
    below = x < -1
    in_the_tail = 2 / _erfcx(xp, xp.where(below, -x, 1.0) / _ROOT_2)
    return grad * xp.where(below, in_the_tail, xp.exp(xp.where(below, 0.0, -x * x / 2 - out))) / _ROOT_TAU


def _ndtri(xp: Namespace, p: Array) -> Array:
    return _ROOT_2 * xp.where(p < 0.25, -inverse_tail(xp, 2 * p), inverse_error_function(xp, 2 * p - 1))


entr = real_function(
    "entr",
    "`-x * log(x)`: 0 at 0, and -∞ below it.",
    lambda xp, x: xp.where(x == 0, 0.0, xp.where(x < 0, -math.inf, -x * xp.log(x))),
    lambda xp, grad, x: -grad * (1 + xp.log(x)),
)
erfcx = real_function(
    "erfcx", "`exp(x²) * erfc(x)`.", _erfcx, lambda xp, grad, x, out: 2 * grad * (x * out - 1 / math.sqrt(math.pi))
)
ndtr = real_function(
    "ndtr",
    "The share of the standard normal distribution that lies below x.",
    lambda xp, x: complementary_error(xp, -x / _ROOT_2) / 2,
    lambda xp, grad, x: grad * xp.exp(-x * x / 2) / _ROOT_TAU,
)
log_ndtr = real_function(
    "log_ndtr",
    "The logarithm of `ndtr`, accurate far below zero.",
    _log_ndtr,
    _slope_of_log_ndtr,
)
ndtri = real_function(
    "ndtri", "The inverse of `ndtr`.", _ndtri, lambda xp, grad, out: grad * _ROOT_TAU * xp.exp(out * out / 2)
)
_xlog1py = weighted_logarithm("xlog1py", "log1p", -1.0)


def xlog1py(input: Operand, other: Operand) -> Tensor:
    """`input * log1p(other)`, and 0 where `input` is 0."""
    return _xlog1py(*promoted_tensors("xlog1py", input, other, floating=True))


offer_out(globals())
