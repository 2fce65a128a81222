"""The Kullback–Leibler divergence between distributions, where it has a closed form."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import numpy as np

from gradcore import ops
from gradcore.core.errors import DTypeError, ShapeError
from gradcore.core.tensor import Tensor
from gradcore.distributions.combined import Independent, TransformedDistribution
from gradcore.distributions.discrete import (
    Bernoulli,
    Binomial,
    Categorical,
    Coins,
    Geometric,
    OneHotCategorical,
    Poisson,
)
from gradcore.distributions.distribution import Distribution
from gradcore.distributions.gamma import Beta, Dirichlet, Exponential, Gamma
from gradcore.distributions.multivariate import Gaussian
from gradcore.distributions.real import Cauchy, Gumbel, Laplace, Normal, Uniform
from gradcore.distributions.utils import sum_last
from gradcore.nn import functional as F
from gradcore.ops.operands import require_all

Rule = Callable[[Any, Any], Tensor]
R = TypeVar("R", bound=Rule)

_RULES: dict[tuple[type, type], Rule] = {}


def register_kl(type_p: type, type_q: type) -> Callable[[R], R]:
    """A decorator that has `kl_divergence` use a function of `(p, q)` for these classes and their subclasses."""
    for kind in (type_p, type_q):
        if not (isinstance(kind, type) and issubclass(kind, Distribution)):
            raise DTypeError(f"register_kl takes two classes of distributions, not {kind!r}.")

    def register(rule: R) -> R:
        _RULES[type_p, type_q] = rule
        _rule_for.cache_clear()
        return rule

    return register


@cache
def _rule_for(p: type, q: type) -> Rule:
    for pair in itertools.product(p.__mro__, q.__mro__):
        if pair in _RULES:
            return _RULES[pair]
    raise NotImplementedError(
        f"There is no closed form for KL({p.__name__} || {q.__name__}). "
        "Add one with register_kl, or average p.log_prob(x) - q.log_prob(x) over x = p.rsample()."
    )


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """The expected value under `p` of `p.log_prob(x) - q.log_prob(x)`, for each of the batch."""
    return _rule_for(type(p), type(q))(p, q)  # type: ignore[arg-type]


# Of numbers


@register_kl(Normal, Normal)
def _(p: Normal, q: Normal) -> Tensor:
    ratio = (p.scale / q.scale).square()
    return (ratio + ((p.loc - q.loc) / q.scale).square() - 1 - ratio.log()) / 2


@register_kl(Beta, Normal)
@register_kl(Exponential, Normal)
@register_kl(Gamma, Normal)
@register_kl(Gumbel, Normal)
@register_kl(Laplace, Normal)
@register_kl(Uniform, Normal)
def _(p: Distribution, q: Normal) -> Tensor:
    return (p.variance + (p.mean - q.loc).square()) / (2 * q.variance) - 0.5 + q.entropy() - p.entropy()


@register_kl(Normal, Laplace)
def _(p: Normal, q: Laplace) -> Tensor:
    gap = p.loc - q.loc
    z = gap / (math.sqrt(2) * p.scale)
    distance = p.scale * math.sqrt(2 / math.pi) * (-z.square()).exp() + gap * z.erf()
    return distance / q.scale + (2 * q.scale).log() - p.entropy()


@register_kl(Laplace, Laplace)
def _(p: Laplace, q: Laplace) -> Tensor:
    ratio, gap = p.scale / q.scale, (p.loc - q.loc).abs()
    return gap / q.scale + ratio * (-gap / p.scale).exp() - ratio.log() - 1


@register_kl(Cauchy, Cauchy)
def _(p: Cauchy, q: Cauchy) -> Tensor:
    return (((p.scale + q.scale).square() + (p.loc - q.loc).square()) / (4 * p.scale * q.scale)).log()


@register_kl(Gumbel, Gumbel)
def _(p: Gumbel, q: Gumbel) -> Tensor:
    ratio, gap = p.scale / q.scale, (p.loc - q.loc) / q.scale
    return gap - ratio.log() + np.euler_gamma * (ratio - 1) + ((1 + ratio).lgamma() - gap).exp() - 1


@register_kl(Uniform, Uniform)
def _(p: Uniform, q: Uniform) -> Tensor:
    return (q.entropy() - p.entropy()).masked_fill((q.low > p.low) | (q.high < p.high), math.inf)


@register_kl(Exponential, Exponential)
@register_kl(Gamma, Exponential)
def _(p: Distribution, q: Exponential) -> Tensor:
    return q.rate * p.mean - q.rate.log() - p.entropy()


@register_kl(Gamma, Gamma)
def _(p: Gamma, q: Gamma) -> Tensor:
    a, b, ratio = p.concentration, q.concentration, q.rate / p.rate
    return (a - b) * a.digamma() + b.lgamma() - a.lgamma() - b * ratio.log() + a * (ratio - 1)


@register_kl(Exponential, Gamma)
def _(p: Exponential, q: Gamma) -> Tensor:
    return kl_divergence(Gamma(1.0, p.rate, validate_args=False), q)


@register_kl(Dirichlet, Dirichlet)
def _(p: Dirichlet, q: Dirichlet) -> Tensor:
    return (
        ((p.concentration - q.concentration) * p._expected_logs()).sum(-1) + q._log_normalizer() - p._log_normalizer()
    )


@register_kl(Beta, Beta)
def _(p: Beta, q: Beta) -> Tensor:
    return kl_divergence(p._dirichlet, q._dirichlet)


# Of choices and counts


def _terms(p: Tensor, q: Tensor, log_ratio: Tensor) -> Tensor:
    """Of outcomes with these probabilities. An impossible one adds nothing, and gets no NaN for a gradient."""
    return (p * log_ratio.masked_fill((p == 0) | (q == 0), 0)).masked_fill((q == 0) & (p != 0), math.inf)


@register_kl(Categorical, Categorical)
def _(p: Categorical, q: Categorical) -> Tensor:
    return _terms(p.probs, q.probs, p.logits - q.logits).sum(-1)


@register_kl(OneHotCategorical, OneHotCategorical)
def _(p: OneHotCategorical, q: OneHotCategorical) -> Tensor:
    return kl_divergence(p._categorical, q._categorical)


@register_kl(Bernoulli, Bernoulli)
def _one_trial(p: Coins, q: Coins) -> Tensor:
    success = _terms(p.probs, q.probs, F.logsigmoid(p.logits) - F.logsigmoid(q.logits))
    return success + _terms(1 - p.probs, 1 - q.probs, F.logsigmoid(-p.logits) - F.logsigmoid(-q.logits))


@register_kl(Binomial, Binomial)
def _(p: Binomial, q: Binomial) -> Tensor:
    require_all(p.total_count >= q.total_count, "The KL to a Binomial with a larger total_count has no closed form.")
    return (p.total_count * _one_trial(p, q)).masked_fill(p.total_count > q.total_count, math.inf)


@register_kl(Geometric, Geometric)
def _(p: Geometric, q: Geometric) -> Tensor:
    return _one_trial(p, q) / p.probs


@register_kl(Poisson, Poisson)
def _(p: Poisson, q: Poisson) -> Tensor:
    return ops.xlogy(p.rate, p.rate / q.rate) + q.rate - p.rate


# Of vectors, and of distributions made from others


@register_kl(Gaussian, Gaussian)
def _(p: Gaussian, q: Gaussian) -> Tensor:
    if p.event_shape != q.event_shape:
        raise ShapeError(f"kl_divergence got Gaussians of vectors {p.event_shape} and {q.event_shape}.")
    spread = (q._whitener @ p._factor).square().sum((-2, -1))
    return (spread + q._squared_distance(p.loc - q.loc) - p._length) / 2 + q._log_width() - p._log_width()


@register_kl(Independent, Independent)
def _(p: Independent, q: Independent) -> Tensor:
    if p.reinterpreted_batch_ndims != q.reinterpreted_batch_ndims:
        raise NotImplementedError("kl_divergence needs two Independent distributions to join as many dimensions.")
    return sum_last(kl_divergence(p.base_dist, q.base_dist), p.reinterpreted_batch_ndims)


@register_kl(TransformedDistribution, TransformedDistribution)
def _(p: TransformedDistribution, q: TransformedDistribution) -> Tensor:
    if p.transforms != q.transforms or p.event_shape != q.event_shape:
        raise NotImplementedError("kl_divergence needs two transformed distributions to have equal transforms.")
    return kl_divergence(p.base_dist, q.base_dist)
