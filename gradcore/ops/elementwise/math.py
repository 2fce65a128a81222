"""Exponentials, logarithms, roots, trigonometry and the error function."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import cache

import numpy as np

from gradcore.core.op import Op, op
from gradcore.core.primitives import Array, Formula, Namespace
from gradcore.core.tensor import Tensor
from gradcore.ops.create import promoted_tensors
from gradcore.ops.inplace import in_place
from gradcore.ops.operands import as_floating


def real_function(name: str, doc: str, forward: Formula, gradient: Formula) -> Callable[[Tensor], Tensor]:
    """A function that computes in floating point."""
    formula = Op(forward, gradient, name=name)

    def function(input: Tensor) -> Tensor:
        return formula(as_floating(name, input))

    function.__name__, function.__doc__ = name, doc
    return function


def _logarithm(xp: Namespace, x: Array, base: int) -> Array:
    # The quotient can miss a whole number by a rounding, which floor(log2(8)) would show.
    quotient = xp.log(x) / math.log(base)
    whole = xp.round(quotient)
    return xp.where(float(base) ** whole == x, whole, quotient)


def _arcsine(xp: Namespace, x: Array) -> Array:
    return xp.atan(x / xp.sqrt((1 - x) * (1 + x)))


def _arccosine(xp: Namespace, x: Array) -> Array:
    return 2 * xp.atan(xp.sqrt((1 - x) / (1 + x)))


def _hyperbolic_cosine(xp: Namespace, x: Array) -> Array:
    root = xp.exp(xp.abs(x) / 2)  # exp(x) overflows before cosh(x) does.
    return root / 2 * root + 0.5 / root / root


def _hyperbolic_sine(xp: Namespace, x: Array) -> Array:
    return xp.tanh(x) * _hyperbolic_cosine(xp, x)


exp = real_function("exp", "e to the power x.", lambda xp, x: xp.exp(x), lambda xp, grad, out: grad * out)
log = real_function("log", "The natural logarithm.", lambda xp, x: xp.log(x), lambda xp, grad, x: grad / x)
sqrt = real_function("sqrt", "The square root.", lambda xp, x: xp.sqrt(x), lambda xp, grad, out: grad / (2 * out))
tanh = real_function(
    "tanh", "The hyperbolic tangent.", lambda xp, x: xp.tanh(x), lambda xp, grad, out: grad * (1 - out * out)
)
expm1 = real_function(
    "expm1", "exp(x) - 1, accurate near 0.", lambda xp, x: xp.expm1(x), lambda xp, grad, out: grad * (out + 1)
)
log1p = real_function(
    "log1p", "log(1 + x), accurate near 0.", lambda xp, x: xp.log1p(x), lambda xp, grad, x: grad / (1 + x)
)
log2 = real_function(
    "log2", "The logarithm to base 2.", lambda xp, x: _logarithm(xp, x, 2), lambda xp, grad, x: grad / (x * math.log(2))
)
log10 = real_function(
    "log10",
    "The logarithm to base 10.",
    lambda xp, x: _logarithm(xp, x, 10),
    lambda xp, grad, x: grad / (x * math.log(10)),
)
rsqrt = real_function(
    "rsqrt", "1 / sqrt(x).", lambda xp, x: 1 / xp.sqrt(x), lambda xp, grad, out: -0.5 * grad * out * out * out
)
reciprocal = real_function("reciprocal", "1 / x.", lambda xp, x: 1 / x, lambda xp, grad, out: -grad * out * out)
sin = real_function("sin", "The sine.", lambda xp, x: xp.sin(x), lambda xp, grad, x: grad * xp.cos(x))
cos = real_function("cos", "The cosine.", lambda xp, x: xp.cos(x), lambda xp, grad, x: -grad * xp.sin(x))
tan = real_function("tan", "The tangent.", lambda xp, x: xp.tan(x), lambda xp, grad, out: grad * (1 + out * out))
asin = real_function("asin", "The inverse sine.", _arcsine, lambda xp, grad, x: grad / xp.sqrt(1 - x * x))
acos = real_function("acos", "The inverse cosine.", _arccosine, lambda xp, grad, x: -grad / xp.sqrt(1 - x * x))
atan = real_function("atan", "The inverse tangent.", lambda xp, x: xp.atan(x), lambda xp, grad, x: grad / (1 + x * x))
sinh = real_function(
    "sinh", "The hyperbolic sine.", _hyperbolic_sine, lambda xp, grad, x: grad * _hyperbolic_cosine(xp, x)
)
cosh = real_function(
    "cosh", "The hyperbolic cosine.", _hyperbolic_cosine, lambda xp, grad, x: grad * _hyperbolic_sine(xp, x)
)
atanh = real_function(
    "atanh",
    "The inverse hyperbolic tangent.",
    lambda xp, x: (xp.log1p(x) - xp.log1p(-x)) / 2,
    lambda xp, grad, x: grad / (1 - x * x),
)


@op()
def _atan2(xp: Namespace, y: Array, x: Array) -> Array:
    # 1 / v shows the sign of a zero, which decides between π and -π.
    left, below = (x < 0) | (1 / x < 0), (y < 0) | (1 / y < 0)
    slope = xp.where(y == 0, 0.0, xp.where(xp.abs(y) == xp.abs(x), 1.0, xp.abs(y / x)))
    angle = xp.where(left, math.pi - xp.atan(slope), xp.atan(slope))
    return xp.where(xp.isnan(x), x, xp.where(below, -angle, angle))


@_atan2.gradient("y", "x")
def _around_the_origin(xp: Namespace, grad: Array, y: Array, x: Array) -> tuple[Array, Array]:
    square = x * x + y * y
    scale = xp.where(square == 0, 0.0, grad / square)
    return scale * x, -scale * y


def atan2(input: Tensor, other: Tensor) -> Tensor:
    """The angle, from -π to π, of the point with `input` as its y and `other` as its x."""
    return _atan2(*promoted_tensors("atan2", input, other, floating=True))


# What the array API lacks. The error function's polynomials are fitted to `math.erfc` at first use.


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


@op()
def _logit(xp: Namespace, p: Array, *, eps: float) -> Array:
    if eps >= 0:
        p = xp.where(p < eps, eps, xp.minimum(p, 1 - eps))
    return xp.log(p / (1 - p))


@_logit.gradient("p")
def _between_the_ends(xp: Namespace, grad: Array, p: Array, eps: float) -> Array:
    end, outside = (eps, 0.0) if eps >= 0 else (0.0, math.nan)
    return xp.where((p < end) | (p > 1 - end), outside, grad / (p * (1 - p)))


def logit(input: Tensor, eps: float | None = None) -> Tensor:
    """The inverse of `sigmoid`. With `eps`, probabilities are first held that far from 0 and 1."""
    return _logit(as_floating("logit", input), eps=-1.0 if eps is None else float(eps))


_logaddexp = Op(
    lambda xp, a, b: xp.maximum(a, b) + xp.log1p(xp.exp(xp.where(a == b, 0.0, -xp.abs(a - b)))),
    lambda xp, grad, a, b: grad / (1 + xp.exp(b - a)),
    lambda xp, grad, a, b: grad / (1 + xp.exp(a - b)),
    name="logaddexp",
)


def logaddexp(input: Tensor, other: Tensor) -> Tensor:
    """`log(exp(input) + exp(other))`."""
    return _logaddexp(*promoted_tensors("logaddexp", input, other, floating=True))


class MathMethods:
    __slots__ = ()

    exp = exp
    log = log
    sqrt = sqrt
    tanh = tanh
    expm1 = expm1
    log1p = log1p
    log2 = log2
    log10 = log10
    rsqrt = rsqrt
    reciprocal = reciprocal
    sin = sin
    cos = cos
    tan = tan
    asin = asin
    acos = acos
    atan = atan
    sinh = sinh
    cosh = cosh
    atanh = atanh
    atan2 = atan2
    sigmoid = sigmoid
    erf = erf
    erfc = erfc
    logit = logit
    logaddexp = logaddexp

    exp_ = in_place(exp)
    log_ = in_place(log)
    sqrt_ = in_place(sqrt)
    tanh_ = in_place(tanh)
    rsqrt_ = in_place(rsqrt)
    reciprocal_ = in_place(reciprocal)
    sin_ = in_place(sin)
    cos_ = in_place(cos)
    sigmoid_ = in_place(sigmoid)
