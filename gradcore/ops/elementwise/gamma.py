"""The gamma function's logarithm, its derivatives, and the incomplete gamma functions.

They compute in float64 whatever the dtype, since their terms cancel.
"""

from __future__ import annotations

import math

import numpy as np

from gradcore.core.checks import require_count
from gradcore.core.op import op
from gradcore.core.primitives import Array, Namespace
from gradcore.core.tensor import Tensor
from gradcore.ops.create import arange, promoted_tensors
from gradcore.ops.elementwise.math import polynomial, real_function
from gradcore.ops.inplace import in_place
from gradcore.ops.operands import as_floating

#: The Bernoulli numbers B₂, B₄ and so on, by their index.
_BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730, 14: 7 / 6}
#: The recurrence moves an argument this far up, to where Stirling's series holds. A negative one is reflected first.
_SHIFT = 10


def _half_turns(xp: Namespace, x: Array, mirrored: Array) -> Array:
    """πx less a whole number of half turns where it is `mirrored`, and a harmless angle elsewhere."""
    return math.pi * xp.where(mirrored, x - xp.round(x), 0.25)


def _stirling_series(z: Array) -> Array:
    return polynomial(1 / (z * z), [b / (k * (k - 1)) for k, b in _BERNOULLI.items()]) / z


def _log_gamma(xp: Namespace, given: Array) -> Array:
    x = xp.astype(given, xp.float64)
    mirrored = x < 0
    z = xp.where(mirrored, 1 - x, x)
    small = xp.minimum(z, _SHIFT)
    rising = math.prod([small + k for k in range(1, _SHIFT)], start=small)
    z, skipped = xp.where(z < _SHIFT, z + _SHIFT, z), xp.where(z < _SHIFT, xp.log(rising), 0.0)
    value = (z - 0.5) * (xp.log(z) - 1) + (math.log(math.tau) - 1) / 2 + _stirling_series(z) - skipped
    value = xp.where(mirrored, xp.log(math.pi / xp.abs(xp.sin(_half_turns(xp, x, mirrored)))) - value, value)
    return xp.astype(xp.where(xp.isinf(x), math.inf, xp.where((x == 1) | (x == 2), 0.0, value)), given.dtype)


def _cotangent_derivative(order: int) -> list[float]:
    """A derivative of cot(πx), as a polynomial in cot(πx)."""
    derivative = np.polynomial.Polynomial([0, 1])
    for _ in range(order):
        derivative = derivative.deriv() * np.polynomial.Polynomial([-math.pi, 0, -math.pi])
    return [float(c) for c in derivative.coef]


def psi(xp: Namespace, given: Array, order: int) -> Array:
    """The derivative of log Γ that follows `order` others."""
    x, scale = xp.astype(given, xp.float64), math.factorial(order)
    mirrored = x < 0
    z = xp.where(mirrored, 1 - x, x)
    skipped = sum([math.prod([1 / (z + k)] * (order + 1)) for k in range(1, _SHIFT)], math.prod([1 / z] * (order + 1)))
    r = 1 / (z + _SHIFT)
    terms = [b * math.factorial(k + order - 1) / math.factorial(k) for k, b in _BERNOULLI.items()]
    tail = scale * r / 2 + r * r * polynomial(r * r, terms)
    if order:
        value = (-1) ** (order + 1) * (scale * skipped + math.prod([r] * order) * (scale / order + tail))
    else:
        value = xp.log(z + _SHIFT) - tail - skipped
    angle = _half_turns(xp, x, mirrored)
    reflection = (-1) ** order * value - math.pi * polynomial(1 / xp.tan(angle), _cotangent_derivative(order))
    if not order:
        reflection = xp.where(angle == 0, math.nan, reflection)
    return xp.astype(xp.where(mirrored, reflection, value), given.dtype)


def _tail_terms(xp: Namespace, alpha: Array, x: Array) -> tuple[Array, Array, Array]:
    """The double-exponential rule (Takahasi and Mori, 1974) for a tail of the gamma distribution of shape α.

    The tail runs from x to the side where the density p falls: 1 for up, or -1. Along a last axis there are the nodes,
    as u = |log(t / x)|, and their terms in the tail's area over x·p(x).
    """
    alpha, x = alpha[..., None], x[..., None]
    step, upward = 1 / 8, x > alpha + 1
    side = 2 * xp.astype(upward, xp.float64) - 1
    width = 1 / xp.where(upward, x - alpha + xp.sqrt(x), xp.maximum(alpha - x, 0.0) + xp.minimum(alpha, xp.sqrt(alpha)))
    node = (xp.astype(xp.arange(58, dtype=xp.int64), xp.float64) - 27) * step
    u = width * xp.exp(node - xp.exp(-node))
    return side[..., 0], u, xp.exp(side * alpha * u - x * xp.expm1(side * u)) * u * (step * (1 + xp.exp(-node)))


def quantile_slope(xp: Namespace, shape: Array, draw: Array) -> Array:
    """How a quantile x of the gamma distribution moves with α: the integral of (log t − ψ(α))·p(t) / p(x) from x up."""
    alpha, x = xp.astype(shape, xp.float64), xp.astype(draw, xp.float64)
    side, u, terms = _tail_terms(xp, alpha, x)
    return xp.astype(x * xp.sum(((side * (xp.log(x) - psi(xp, alpha, 0)))[..., None] + u) * terms, axis=-1), draw.dtype)


def _density(xp: Namespace, alpha: Array, x: Array, power: int = -1) -> Array:
    """That of the gamma distribution, or with `power=0` x times it."""
    a, t = xp.astype(alpha, xp.float64), xp.astype(x, xp.float64)
    # For a large α, the great terms of log Γ are cancelled against the others by hand.
    log_ratio = xp.where(xp.abs(t - a) < a / 2, xp.log1p((t - a) / a), xp.log(t / a))
    large = (a + power) * log_ratio - (t - a) + (power + 0.5) * xp.log(a) - math.log(math.tau) / 2 - _stirling_series(a)
    return xp.astype(xp.exp(xp.where(a < _SHIFT, (a + power) * xp.log(t) - t - _log_gamma(xp, a), large)), x.dtype)


@op()
def _igamma(xp: Namespace, alpha: Array, x: Array, *, upper: bool) -> Array:
    a, t = xp.astype(alpha, xp.float64), xp.astype(x, xp.float64)
    side, _, terms = _tail_terms(xp, a, t)
    tail = _density(xp, a, t, 0) * xp.sum(terms, axis=-1)
    none_below, all_below = (t == 0) | (a == math.inf), (a == 0) | (t == math.inf)
    share = xp.where((side > 0) == upper, tail, 1 - tail)
    share = xp.where(none_below, float(upper), xp.where(all_below, float(not upper), share))
    return xp.astype(xp.where((a >= 0) & (t >= 0) & ~(none_below & all_below), share, math.nan), x.dtype)


_igamma.gradient("x")(lambda xp, grad, alpha, x, upper: (-grad if upper else grad) * _density(xp, alpha, x))
_igamma.gradient("alpha")(
    lambda xp, grad, alpha, x, upper: (grad if upper else -grad) * _density(xp, alpha, x) * quantile_slope(xp, alpha, x)
)


def igamma(input: Tensor, other: Tensor) -> Tensor:
    """The share of the gamma distribution of shape `input` that lies below `other`."""
    return _igamma(*promoted_tensors("igamma", input, other, floating=True), upper=False)


def igammac(input: Tensor, other: Tensor) -> Tensor:
    """`1 - igamma(input, other)`, accurate however small."""
    return _igamma(*promoted_tensors("igammac", input, other, floating=True), upper=True)


lgamma = real_function(
    "lgamma",
    "The logarithm of the gamma function's absolute value.",
    lambda xp, x: xp.pointwise(_log_gamma, x),
    lambda xp, grad, x: grad * psi(xp, x, 0),
)


@op()
def _polygamma(xp: Namespace, x: Array, *, order: int) -> Array:
    return psi(xp, x, order)


_polygamma.gradient("x")(lambda xp, grad, x, order: grad * psi(xp, x, order + 1))


def digamma(input: Tensor) -> Tensor:
    """The derivative of `lgamma`."""
    return _polygamma(as_floating("digamma", input), order=0)


def polygamma(n: int, input: Tensor) -> Tensor:
    """The `n`th derivative of `digamma`."""
    require_count("polygamma", "n", n, least=0)
    return _polygamma(as_floating("polygamma", input), order=int(n))


def _polygamma_method(self: Tensor, n: int) -> Tensor:
    """The `n`th derivative of `digamma`."""
    return polygamma(n, self)


_polygamma_method.__name__ = "polygamma"


def mvlgamma(input: Tensor, p: int) -> Tensor:
    """The logarithm of the multivariate gamma function in `p` dimensions."""
    require_count("mvlgamma", "p", p)
    input = as_floating("mvlgamma", input)
    halves = arange(p, dtype=input.dtype, device=input.device) / 2
    return lgamma(input.unsqueeze(-1) - halves).sum(-1) + p * (p - 1) * math.log(math.pi) / 4


class GammaMethods:
    __slots__ = ()

    lgamma = lgamma
    digamma = digamma
    polygamma = _polygamma_method
    mvlgamma = mvlgamma
    igamma = igamma
    igammac = igammac

    lgamma_ = in_place(lgamma)
    digamma_ = in_place(digamma)
    polygamma_ = in_place(_polygamma_method)
    mvlgamma_ = in_place(mvlgamma)
    igamma_ = in_place(igamma)
    igammac_ = in_place(igammac)
