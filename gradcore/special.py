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
from gradcore.ops import lgamma as gammaln
from gradcore.ops import mvlgamma as multigammaln
from gradcore.ops import sigmoid as expit
from gradcore.ops.create import promoted_tensors
from gradcore.ops.elementwise.math import (
    complementary_error,
    inverse_tail,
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
    return xp.where(x < 0, 2 * xp.exp(xp.minimum(x, 0.0) ** 2) - scaled_tail(xp, x), scaled_tail(xp, x))


def _log_ndtr(xp: Namespace, x: Array) -> Array:
    half_tail = scaled_tail(xp, x / _ROOT_2) / 2
    return xp.where(x < 0, xp.log(half_tail) - x * x / 2, xp.log1p(-xp.exp(-x * x / 2) * half_tail))


def _ndtri(xp: Namespace, p: Array) -> Array:
    z = _ROOT_2 * inverse_tail(xp, 2 * xp.minimum(p, 1 - p))
    return xp.where(p == 0.5, 0.0, xp.where(p < 0.5, -z, z))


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
    lambda xp, grad, x, out: grad * xp.exp(-x * x / 2 - out) / _ROOT_TAU,
)
ndtri = real_function(
    "ndtri", "The inverse of `ndtr`.", _ndtri, lambda xp, grad, out: grad * _ROOT_TAU * xp.exp(out * out / 2)
)
_xlog1py = weighted_logarithm("xlog1py", "log1p", -1.0)


def xlog1py(input: Operand, other: Operand) -> Tensor:
    """`input * log1p(other)`, and 0 where `input` is 0."""
    return _xlog1py(*promoted_tensors("xlog1py", input, other, floating=True))


offer_out(globals())
