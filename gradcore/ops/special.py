"""Functions that the array API lacks. The error function's polynomials are fitted to `math.erfc` at first use."""

from __future__ import annotations

import math
from collections.abc import Sequence
from decimal import Decimal
from functools import cache

import numpy as np

from gradcore.core.op import Op
from gradcore.core.primitives import Array, Namespace
from gradcore.core.tensor import Tensor, method
from gradcore.ops.elementwise import real_function
from gradcore.ops.operands import as_floating

_SLOPE_AT_ZERO = 2 / math.sqrt(math.pi)
_TAYLOR = [_SLOPE_AT_ZERO * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(12)]
#: Past this, erfc nears the smallest float64.
_REACH = 26
#: `t = 1 / (_KNEE + z)` maps the whole tail to a short interval, on which `erfc(z) * exp(z²) / t` is nearly flat.
_KNEE = 3
_MIDDLE, _RADIUS = (1 / _KNEE + 1 / (_KNEE + _REACH)) / 2, (1 / _KNEE - 1 / (_KNEE + _REACH)) / 2


@cache
def _tail_coefficients(degree: int) -> list[float]:
    def flattened(u: float) -> float:
        z = 1 / (_MIDDLE + _RADIUS * u) - _KNEE
        return float(Decimal(math.erfc(z)) * (Decimal(z) ** 2).exp()) * (_KNEE + z)

    nodes = np.polynomial.chebyshev.chebpts1(degree + 1)
    return [float(c) for c in np.polynomial.polynomial.polyfit(nodes, [flattened(u) for u in nodes], degree)]


def _polynomial(x: Array, coefficients: Sequence[float]) -> Array:
    total = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def _tail(xp: Namespace, x: Array) -> Array:
    """erfc(|x|)."""
    t = 1 / (_KNEE + xp.abs(x))
    coefficients = _tail_coefficients(8 if x.dtype == xp.float32 else 20)
    return xp.exp(-x * x) * t * _polynomial((t - _MIDDLE) * (1 / _RADIUS), coefficients)


def complementary_error(xp: Namespace, x: Array) -> Array:
    """1 - erf(x), accurate however small."""
    tail = _tail(xp, x)
    return xp.where(x < 0, 2 - tail, tail)


def _error_function(xp: Namespace, x: Array) -> Array:
    """erf(x). Near zero, 1 - erfc(x) would cancel."""
    near, far = x * _polynomial(x * x, _TAYLOR[: 6 if x.dtype == xp.float32 else 12]), 1 - _tail(xp, x)
    return xp.where(xp.abs(x) < 0.5, near, xp.where(x < 0, -far, far))


def logistic(xp: Namespace, x: Array) -> Array:
    return 1 / (1 + xp.exp(-x))


sigmoid = real_function("sigmoid", "1 / (1 + exp(-x)).", logistic, lambda xp, grad, out: grad * (1 - out) * out)
erf = real_function(
    "erf",
    "The error function.",
    lambda xp, x: xp.pointwise(_error_function, x),
    lambda xp, grad, x: grad * _SLOPE_AT_ZERO * xp.exp(-x * x),
)
erfc = real_function(
    "erfc",
    "1 - erf(x).",
    lambda xp, x: xp.pointwise(complementary_error, x),
    lambda xp, grad, x: grad * -_SLOPE_AT_ZERO * xp.exp(-x * x),
)

_logit = Op(lambda xp, p: xp.log(p / (1 - p)), lambda xp, grad, p: grad / (p * (1 - p)), name="logit")


@method()
def logit(input: Tensor, eps: float | None = None) -> Tensor:
    """The inverse of `sigmoid`. With `eps`, probabilities are first held that far from 0 and 1."""
    input = as_floating("logit", input)
    return _logit(input if eps is None else input.clamp(eps, 1 - eps))
