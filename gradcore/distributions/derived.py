"""Named families that are transforms of simpler ones."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from gradcore import ops
from gradcore.core.tensor import Tensor
from gradcore.distributions import constraints
from gradcore.distributions.combined import TransformedDistribution
from gradcore.distributions.gamma import Exponential
from gradcore.distributions.real import Cauchy, Normal
from gradcore.distributions.transforms import (
    AbsTransform,
    AffineTransform,
    ExpTransform,
    PowerTransform,
    StickBreakingTransform,
)
from gradcore.distributions.utils import broadcast_all
from gradcore.ops.operands import Operand


class LogNormal(TransformedDistribution):
    """The `exp` of a `Normal`."""

    arg_constraints = Normal.arg_constraints
    support = constraints.positive

    def __init__(self, loc: Operand, scale: Operand, validate_args: bool | None = None) -> None:
        self.loc, self.scale = broadcast_all(loc, scale)
        super().__init__(Normal(self.loc, self.scale, False), ExpTransform(), False)
        self._check_as_given(validate_args, {"loc": loc, "scale": scale})

    @property
    def mean(self) -> Tensor:
        return (self.loc + self.scale.square() / 2).exp()

    @property
    def mode(self) -> Tensor:
        return (self.loc - self.scale.square()).exp()

    @property
    def variance(self) -> Tensor:
        return self.scale.square().expm1() * self.mean.square()

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() + self.loc


class LogisticNormal(TransformedDistribution):
    """Vectors of probabilities: the `StickBreakingTransform` of a `Normal` that has one element fewer."""

    arg_constraints = Normal.arg_constraints
    support = constraints.simplex

    def __init__(self, loc: Operand, scale: Operand, validate_args: bool | None = None) -> None:
        base = Normal(loc, scale, False)
        base = base if base.batch_shape else base.expand((1,))
        self.loc, self.scale = base.loc, base.scale
        super().__init__(base, StickBreakingTransform(), False)
        self._check_as_given(validate_args, {"loc": loc, "scale": scale})


class _Folded(TransformedDistribution):
    """The absolute value of a distribution that is symmetric about zero."""

    arg_constraints = {"scale": constraints.positive}
    support = constraints.nonnegative
    _unfolded: type[Normal | Cauchy]

    def __init__(self, scale: Operand, validate_args: bool | None = None) -> None:
        (self.scale,) = broadcast_all(scale)
        super().__init__(self._unfolded(0.0, self.scale, validate_args=False), AbsTransform(), False)
        self._check_as_given(validate_args, {"scale": scale})

    @property
    def mode(self) -> Tensor:
        return self._filled(self.scale, 0)

    def log_prob(self, value: Tensor) -> Tensor:
        return (self.base_dist.log_prob(self._checked(value)) + math.log(2)).where(value >= 0, -math.inf)

    def cdf(self, value: Tensor) -> Tensor:
        return 2 * self.base_dist.cdf(self._checked(value)) - 1

    def icdf(self, value: Tensor) -> Tensor:
        return self.base_dist.icdf((value + 1) / 2)

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() - math.log(2)


class HalfNormal(_Folded):
    """The absolute value of a `Normal` about zero."""

    _unfolded = Normal

    @property
    def mean(self) -> Tensor:
        return self.scale * math.sqrt(2 / math.pi)

    @property
    def variance(self) -> Tensor:
        return self.scale.square() * (1 - 2 / math.pi)


class HalfCauchy(_Folded):
    """The absolute value of a `Cauchy` about zero."""

    _unfolded = Cauchy

    @property
    def mean(self) -> Tensor:
        return self._filled(self.scale, math.inf)

    variance = mean


class Pareto(TransformedDistribution):
    """A density in proportion to `x ** -(alpha + 1)`, from `scale` up."""

    arg_constraints = {"alpha": constraints.positive, "scale": constraints.positive}

    def __init__(self, scale: Operand, alpha: Operand, validate_args: bool | None = None) -> None:
        self.scale, self.alpha = broadcast_all(scale, alpha)
        super().__init__(Exponential(self.alpha, False), [ExpTransform(), AffineTransform(0, self.scale)], False)
        self._check_as_given(validate_args, {"scale": scale, "alpha": alpha})

    @constraints.dependent_property
    def support(self) -> Any:
        return constraints.greater_than_eq(self.scale)

    @property
    def mean(self) -> Tensor:
        alpha = self.alpha.clamp_min(1)
        return self.scale * alpha / (alpha - 1)

    @property
    def mode(self) -> Tensor:
        return self.scale

    @property
    def variance(self) -> Tensor:
        alpha = self.alpha.clamp_min(2)
        return (self.scale / (alpha - 1)).square() * alpha / (alpha - 2)

    def entropy(self) -> Tensor:
        return (self.scale / self.alpha).log() + 1 + 1 / self.alpha


class Weibull(TransformedDistribution):
    """A time to failure, which lasts past x with probability `exp(-(x / scale) ** concentration)`."""

    arg_constraints = {"scale": constraints.positive, "concentration": constraints.positive}
    support = constraints.positive

    def __init__(self, scale: Operand, concentration: Operand, validate_args: bool | None = None) -> None:
        self.scale, self.concentration = broadcast_all(scale, concentration)
        transforms = [PowerTransform(1 / self.concentration), AffineTransform(0, self.scale)]
        super().__init__(Exponential(ops.ones_like(self.scale), False), transforms, False)
        self._check_as_given(validate_args, {"scale": scale, "concentration": concentration})

    def _moment(self, order: int) -> Tensor:
        return self.scale**order * (1 + order / self.concentration).lgamma().exp()

    @property
    def mean(self) -> Tensor:
        return self._moment(1)

    @property
    def mode(self) -> Tensor:
        return self.scale * (1 - 1 / self.concentration) ** (1 / self.concentration)

    @property
    def variance(self) -> Tensor:
        return self._moment(2) - self._moment(1).square()

    def entropy(self) -> Tensor:
        return np.euler_gamma * (1 - 1 / self.concentration) + (self.scale / self.concentration).log() + 1
