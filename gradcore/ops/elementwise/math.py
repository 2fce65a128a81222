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
from gradcore.ops.autocasting import autocast_widens_on_gpus
from gradcore.ops.create import promoted_tensors
from gradcore.ops.inplace import in_place
from gradcore.ops.operands import Operand, as_floating

#: Beside the square of this, 1 is lost.
_HUGE = 1e9
_WIDE_RANGING = {"exp", "expm1", "log", "log1p", "log2", "log10", "reciprocal", "rsqrt"}


def real_function(name: str, doc: str, forward: Formula, gradient: Formula) -> Callable[[Tensor], Tensor]:
    """A function that computes in floating point."""
    formula = Op(forward, gradient, name=name)

    def function(input: Tensor) -> Tensor:
        return formula(as_floating(name, input))

    function.__name__, function.__doc__ = name, doc
    return autocast_widens_on_gpus(function) if name in _WIDE_RANGING else function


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


def _area_sine(xp: Namespace, x: Array) -> Array:
    size = xp.abs(x)
    near = xp.log1p(size + size * size / (1 + xp.sqrt(1 + size * size)))
    area = xp.where(size > _HUGE, xp.log(size) + math.log(2), near)
    return xp.where(x < 0, -area, area)


def _area_cosine(xp: Namespace, x: Array) -> Array:
    return xp.where(x > _HUGE, xp.log(x) + math.log(2), xp.log1p(x - 1 + xp.sqrt(x - 1) * xp.sqrt(x + 1)))


def _sinc(xp: Namespace, x: Array) -> Array:
    return xp.where(x == 0, 1.0, xp.sin(math.pi * x) / (math.pi * x))


def _slope_of_sinc(xp: Namespace, grad: Array, x: Array) -> Array:
    # Near zero the two terms cancel, and the series takes over.
    angle, near = math.pi * x, xp.abs(x) < 0.05
    series = math.pi * angle * polynomial(angle * angle, [-1 / 3, 1 / 30, -1 / 840, 1 / 45360, -1 / 3991680])
    x = xp.where(near, 1.0, x)
    return grad * xp.where(near, series, (xp.cos(math.pi * x) - _sinc(xp, x)) / x)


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
asinh = real_function(
    "asinh", "The inverse hyperbolic sine.", _area_sine, lambda xp, grad, x: grad / xp.sqrt(x * x + 1)
)
acosh = real_function(
    "acosh", "The inverse hyperbolic cosine.", _area_cosine, lambda xp, grad, x: grad / xp.sqrt(x * x - 1)
)
exp2 = real_function("exp2", "2 to the power x.", lambda xp, x: 2.0**x, lambda xp, grad, out: grad * out * math.log(2))
sinc = real_function("sinc", "sin(πx) / (πx), and 1 at 0.", _sinc, _slope_of_sinc)


def deg2rad(input: Tensor) -> Tensor:
    """Degrees as radians."""
    return as_floating("deg2rad", input) * (math.pi / 180)


def rad2deg(input: Tensor) -> Tensor:
    """Radians as degrees."""
    return as_floating("rad2deg", input) * (180 / math.pi)


@op()
def _hypot(xp: Namespace, a: Array, b: Array) -> Array:
    long, short = xp.maximum(xp.abs(a), xp.abs(b)), xp.minimum(xp.abs(a), xp.abs(b))
    ratio = xp.where(long == 0, 0.0, short / long)
    return xp.where(xp.isinf(a) | xp.isinf(b), math.inf, long * xp.sqrt(1 + ratio * ratio))


_hypot.gradient("a")(lambda xp, grad, a, out: grad * (a / out))
_hypot.gradient("b")(lambda xp, grad, b, out: grad * (b / out))


def hypot(input: Tensor, other: Tensor) -> Tensor:
    """`sqrt(input² + other²)`, without overflow."""
    return _hypot(*promoted_tensors("hypot", input, other, floating=True))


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


arcsin, arccos, arctan, arctan2, arcsinh, arccosh, arctanh = asin, acos, atan, atan2, asinh, acosh, atanh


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


def polynomial(x: Array, coefficients: Sequence[float]) -> Array:
    total = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def _flattened_tail(xp: Namespace, x: Array) -> tuple[Array, Array]:
    t = 1 / (_KNEE + xp.abs(x))
    return t, polynomial((t - _MIDDLE) * (1 / _RADIUS), _tail_coefficients(8 if x.dtype == xp.float32 else 20))


def scaled_tail(xp: Namespace, x: Array) -> Array:
    """exp(x²) · erfc(|x|)."""
    t, flat = _flattened_tail(xp, x)
    return t * flat


def _tail(xp: Namespace, x: Array) -> Array:
    """erfc(|x|)."""
    t, flat = _flattened_tail(xp, x)
    return xp.exp(-x * x) * t * flat


def complementary_error(xp: Namespace, x: Array) -> Array:
    """1 - erf(x), accurate however small."""
    tail = _tail(xp, x)
    return xp.where(x < 0, 2 - tail, tail)


def _error_function(xp: Namespace, x: Array) -> Array:
    """erf(x). Near zero, 1 - erfc(x) would cancel."""
    near, far = x * polynomial(x * x, _TAYLOR[: 6 if x.dtype == xp.float32 else 12]), 1 - _tail(xp, x)
    return xp.where(xp.abs(x) < 0.5, near, xp.where(x < 0, -far, far))


def inverse_tail(xp: Namespace, q: Array) -> Array:
    """The z with erfc(z) = q, for q from 0 to 1: an estimate (Winitzki, 2008), then Halley's method on log erfc."""
    log_q = xp.log(q)
    w = log_q + xp.log(2 - q)
    middle = 2 / (math.pi * 0.147) + w / 2
    z = xp.sqrt(xp.maximum(xp.sqrt(middle * middle - w / 0.147) - middle, 0.0))
    for _ in range(1 if q.dtype == xp.float32 else 2):
        scaled = scaled_tail(xp, z)
        hazard = _SLOPE_AT_ZERO / scaled
        step = (xp.log(scaled) - z * z - log_q) / hazard
        z = z + step / (1 + step * (hazard / 2 - z))
    return xp.where(q == 0, math.inf, z)


def inverse_error_function(xp: Namespace, y: Array) -> Array:
    # Near zero, 1 - |y| has lost digits, which one step of Newton's method on erf itself brings back.
    z = xp.where(
        xp.abs(y) < 0.01, xp.abs(y) / _SLOPE_AT_ZERO * (1 + math.pi / 12 * y * y), inverse_tail(xp, 1 - xp.abs(y))
    )
    polished = z - (z * polynomial(z * z, _TAYLOR) - xp.abs(y)) * xp.exp(z * z) / _SLOPE_AT_ZERO
    z = xp.where(z < 0.5, polished, z)
    return xp.where(y < 0, -z, z)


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
erfinv = real_function(
    "erfinv",
    "The inverse of `erf`.",
    lambda xp, y: xp.pointwise(inverse_error_function, y),
    lambda xp, grad, out: grad * xp.exp(out * out) / _SLOPE_AT_ZERO,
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
_logaddexp2 = Op(
    lambda xp, a, b: xp.maximum(a, b) + xp.log1p(2.0 ** xp.where(a == b, 0.0, -xp.abs(a - b))) / math.log(2),
    lambda xp, grad, a, b: grad / (1 + 2.0 ** (b - a)),
    lambda xp, grad, a, b: grad / (1 + 2.0 ** (a - b)),
    name="logaddexp2",
)


def logaddexp(input: Tensor, other: Tensor) -> Tensor:
    """`log(exp(input) + exp(other))`."""
    return _logaddexp(*promoted_tensors("logaddexp", input, other, floating=True))


def logaddexp2(input: Tensor, other: Tensor) -> Tensor:
    """`log2(2 ** input + 2 ** other)`."""
    return _logaddexp2(*promoted_tensors("logaddexp2", input, other, floating=True))


def weighted_logarithm(name: str, log: str, zero: float) -> Op:
    """`x * log(y)`, for a logarithm whose pole is at `y = zero`."""

    def product(xp: Namespace, x: Array, y: Array) -> Array:
        return xp.where((x == 0) & (y == y), 0.0, x * getattr(xp, log)(y))

    def along_x(xp: Namespace, grad: Array, x: Array, y: Array) -> Array:
        return grad * getattr(xp, log)(xp.where((x == 0) & (y <= zero), zero + 1, y))

    return Op(product, along_x, lambda xp, grad, x, y: grad * x / (y - zero), name=name)


_xlogy = weighted_logarithm("xlogy", "log", 0.0)


def xlogy(input: Operand, other: Operand) -> Tensor:
    """`input * log(other)`, and 0 where `input` is 0."""
    return _xlogy(*promoted_tensors("xlogy", input, other, floating=True))


class MathMethods:
    __slots__ = ()

    exp = exp
    exp2 = exp2
    expm1 = expm1
    log = log
    log1p = log1p
    log2 = log2
    log10 = log10
    sqrt = sqrt
    rsqrt = rsqrt
    reciprocal = reciprocal
    sin = sin
    cos = cos
    tan = tan
    sinc = sinc
    asin = arcsin = asin
    acos = arccos = acos
    atan = arctan = atan
    atan2 = arctan2 = atan2
    sinh = sinh
    cosh = cosh
    tanh = tanh
    asinh = arcsinh = asinh
    acosh = arccosh = acosh
    atanh = arctanh = atanh
    deg2rad = deg2rad
    rad2deg = rad2deg
    hypot = hypot
    sigmoid = sigmoid
    logit = logit
    erf = erf
    erfc = erfc
    erfinv = erfinv
    xlogy = xlogy
    logaddexp = logaddexp
    logaddexp2 = logaddexp2

    exp_ = in_place(exp)
    exp2_ = in_place(exp2)
    expm1_ = in_place(expm1)
    log_ = in_place(log)
    log1p_ = in_place(log1p)
    log2_ = in_place(log2)
    log10_ = in_place(log10)
    sqrt_ = in_place(sqrt)
    rsqrt_ = in_place(rsqrt)
    reciprocal_ = in_place(reciprocal)
    sin_ = in_place(sin)
    cos_ = in_place(cos)
    tan_ = in_place(tan)
    sinc_ = in_place(sinc)
    asin_ = arcsin_ = in_place(asin)
    acos_ = arccos_ = in_place(acos)
    atan_ = arctan_ = in_place(atan)
    atan2_ = arctan2_ = in_place(atan2)
    sinh_ = in_place(sinh)
    cosh_ = in_place(cosh)
    tanh_ = in_place(tanh)
    asinh_ = arcsinh_ = in_place(asinh)
    acosh_ = arccosh_ = in_place(acosh)
    atanh_ = arctanh_ = in_place(atanh)
    deg2rad_ = in_place(deg2rad)
    rad2deg_ = in_place(rad2deg)
    hypot_ = in_place(hypot)
    sigmoid_ = in_place(sigmoid)
    logit_ = in_place(logit)
    erf_ = in_place(erf)
    erfc_ = in_place(erfc)
    erfinv_ = in_place(erfinv)
    xlogy_ = in_place(xlogy)
