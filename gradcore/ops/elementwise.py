"""Smooth functions of one element."""

from __future__ import annotations

import math
from collections.abc import Callable

from gradcore.core.op import Op, op
from gradcore.core.primitives import Array, Formula, Namespace
from gradcore.core.tensor import Tensor, method
from gradcore.ops.creation import promoted_tensors
from gradcore.ops.operands import as_floating


def real_function(name: str, doc: str, forward: Formula, gradient: Formula) -> Callable[[Tensor], Tensor]:
    """A function and Tensor method that computes in floating point."""
    formula = Op(forward, gradient, name=name)

    def function(input: Tensor) -> Tensor:
        return formula(as_floating(name, input))

    function.__name__, function.__doc__ = name, doc
    return method()(function)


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


@method()
def atan2(input: Tensor, other: Tensor) -> Tensor:
    """The angle, from -π to π, of the point with `input` as its y and `other` as its x."""
    return _atan2(*promoted_tensors("atan2", input, other, floating=True))
