"""Distributions of real numbers that have a place and a width."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from gradcore import ops
from gradcore.core.grad_mode import no_grad
from gradcore.core.op import op
from gradcore.core.primitives import Array, Namespace
from gradcore.core.tensor import Tensor
from gradcore.distributions import constraints
from gradcore.distributions.distribution import Family, Sizes
from gradcore.distributions.utils import log_beta, normal_noise, uniform_noise
from gradcore.ops.create import promoted_tensors
from gradcore.ops.operands import Operand
from gradcore.ops.random import standard_gamma

LOG_ROOT_TAU = math.log(math.tau) / 2


class _Located(Family):
    """`loc + scale * z`, for some standard z."""

    arg_constraints = {"loc": constraints.real, "scale": constraints.positive}
    support = constraints.real
    has_rsample = True
    loc: Tensor
    scale: Tensor

    def __init__(self, loc: Operand, scale: Operand, validate_args: bool | None = None) -> None:
        self._start(validate_args, loc=loc, scale=scale)

    def _standard(self, value: Tensor) -> Tensor:
        return (self._checked(value) - self.loc) / self.scale

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    def rsample(self, sample_shape: Sizes = ()) -> Tensor:
        return self.icdf(uniform_noise(self._extended_shape(sample_shape), self.loc))


# One op, since a policy scores a single action at a time, and then the count of ops is the whole cost.
@op()
def _normal_log_density(xp: Namespace, x: Array, loc: Array, scale: Array) -> Array:
    z = (x - loc) / scale
    return -0.5 * z * z - xp.log(scale) - LOG_ROOT_TAU


_normal_log_density.gradient("x")(lambda xp, grad, x, loc, scale: grad * ((loc - x) / scale) / scale)
_normal_log_density.gradient("loc")(lambda xp, grad, x, loc, scale: grad * ((x - loc) / scale) / scale)
_normal_log_density.gradient("scale")(lambda xp, grad, x, loc, scale: grad * (((x - loc) / scale) ** 2 - 1) / scale)


class Normal(_Located):
    """The Gaussian distribution with mean `loc` and standard deviation `scale`."""

    @property
    def stddev(self) -> Tensor:
        return self.scale

    @property
    def variance(self) -> Tensor:
        return self.scale.square()

    def sample(self, sample_shape: Sizes = ()) -> Tensor:
        # As in PyTorch, it does not go through a subclass's `rsample`, which may squash the draw.
        with no_grad():
            return Normal.rsample(self, sample_shape)

    def rsample(self, sample_shape: Sizes = ()) -> Tensor:
        return self.loc + normal_noise(self._extended_shape(sample_shape), self.loc) * self.scale

    def log_prob(self, value: Tensor) -> Tensor:
        return _normal_log_density(
            *promoted_tensors("Normal", self._checked(value), self.loc, self.scale, floating=True)
        )

    def cdf(self, value: Tensor) -> Tensor:
        return (self._standard(value) / -math.sqrt(2)).erfc() / 2

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * math.sqrt(2) * (2 * value - 1).erfinv()

    def entropy(self) -> Tensor:
        return self.scale.log() + (LOG_ROOT_TAU + 0.5)


class Laplace(_Located):
    """A density that falls as `exp(-|x - loc| / scale)`."""

    @property
    def stddev(self) -> Tensor:
        return math.sqrt(2) * self.scale

    @property
    def variance(self) -> Tensor:
        return 2 * self.scale.square()

    def log_prob(self, value: Tensor) -> Tensor:
        return -self._standard(value).abs() - (2 * self.scale).log()

    def cdf(self, value: Tensor) -> Tensor:
        z = self._standard(value)
        return 0.5 - z.sign() * (-z.abs()).expm1() / 2

    def icdf(self, value: Tensor) -> Tensor:
        side = value - 0.5
        return self.loc - self.scale * side.sign() * (-2 * side.abs()).log1p()

    def entropy(self) -> Tensor:
        return 1 + (2 * self.scale).log()


class Cauchy(_Located):
    """A density that falls as `1 / (1 + ((x - loc) / scale)²)`, too slowly to have a mean."""

    @property
    def mean(self) -> Tensor:
        return self._filled(self.loc)

    @property
    def variance(self) -> Tensor:
        return self._filled(self.loc, math.inf)

    def log_prob(self, value: Tensor) -> Tensor:
        return -self._standard(value).square().log1p() - (math.pi * self.scale).log()

    def cdf(self, value: Tensor) -> Tensor:
        return self._standard(value).atan() / math.pi + 0.5

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * (math.pi * (value - 0.5)).tan()

    def entropy(self) -> Tensor:
        return (4 * math.pi * self.scale).log()


class Gumbel(_Located):
    """The distribution of a largest value, whose `cdf` is `exp(-exp((loc - x) / scale))`."""

    @property
    def mean(self) -> Tensor:
        return self.loc + np.euler_gamma * self.scale

    @property
    def variance(self) -> Tensor:
        return (math.pi * self.scale).square() / 6

    def log_prob(self, value: Tensor) -> Tensor:
        z = self._standard(value)
        return -z - (-z).exp() - self.scale.log()

    def cdf(self, value: Tensor) -> Tensor:
        return (-(-self._standard(value)).exp()).exp()

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc - self.scale * (-value.log()).log()

    def entropy(self) -> Tensor:
        return self.scale.log() + (1 + np.euler_gamma)


class StudentT(_Located):
    """Student's t with `df` degrees of freedom, times `scale`, plus `loc`."""

    arg_constraints = {"df": constraints.positive} | _Located.arg_constraints
    df: Tensor

    def __init__(
        self, df: Operand, loc: Operand = 0.0, scale: Operand = 1.0, validate_args: bool | None = None
    ) -> None:
        self._start(validate_args, df=df, loc=loc, scale=scale)

    @property
    def mean(self) -> Tensor:
        return self.loc.masked_fill(self.df <= 1, math.nan)

    @property
    def variance(self) -> Tensor:
        finite = self.scale.square() * self.df / (self.df - 2).where(self.df > 2, 1)
        return finite.masked_fill(self.df <= 2, math.inf).masked_fill(self.df <= 1, math.nan)

    def rsample(self, sample_shape: Sizes = ()) -> Tensor:
        shape, half = self._extended_shape(sample_shape), self.df / 2
        return (
            self.loc + self.scale * normal_noise(shape, self.df) * (standard_gamma(half.expand(shape)) / half).rsqrt()
        )

    def _log_normalizer(self) -> Tensor:
        return self.scale.log() + self.df.log() / 2 + log_beta(self.df / 2, self.df.new_full((), 0.5))

    def log_prob(self, value: Tensor) -> Tensor:
        return -(self.df + 1) / 2 * (self._standard(value).square() / self.df).log1p() - self._log_normalizer()

    def entropy(self) -> Tensor:
        half = self.df / 2
        return (half + 0.5) * ((half + 0.5).digamma() - half.digamma()) + self._log_normalizer()


class Uniform(Family):
    """Equally dense from `low` up to but not including `high`."""

    arg_constraints = {"low": constraints.dependent, "high": constraints.dependent}
    has_rsample = True
    low: Tensor
    high: Tensor

    def __init__(self, low: Operand, high: Operand, validate_args: bool | None = None) -> None:
        self._start(validate_args, low=low, high=high)
        if self._validate_args:
            constraints.positive.require(high - low, "Uniform's high - low")

    @constraints.dependent_property
    def support(self) -> Any:
        return constraints.interval(self.low, self.high)

    @property
    def mean(self) -> Tensor:
        return (self.low + self.high) / 2

    @property
    def mode(self) -> Tensor:
        return self._filled(self.low)

    @property
    def variance(self) -> Tensor:
        return (self.high - self.low).square() / 12

    def rsample(self, sample_shape: Sizes = ()) -> Tensor:
        return self.icdf(ops.rand(self._extended_shape(sample_shape), dtype=self.low.dtype, device=self.low.device))

    def log_prob(self, value: Tensor) -> Tensor:
        inside = (self.low <= self._checked(value)) & (self.high > value)
        return inside.to(self.low.dtype).log() - (self.high - self.low).log()

    def cdf(self, value: Tensor) -> Tensor:
        return ((self._checked(value) - self.low) / (self.high - self.low)).clamp(0, 1)

    def icdf(self, value: Tensor) -> Tensor:
        return self.low + value * (self.high - self.low)

    def entropy(self) -> Tensor:
        return (self.high - self.low).log()
