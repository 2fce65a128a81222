"""The gamma distribution, and those that are made of its draws.

The gradient of a draw is that of its quantile. For `Beta` and `Dirichlet` it goes through their gamma draws, which has
PyTorch's expected value, and more variance.
"""

from __future__ import annotations

import math

from gradcore import ops
from gradcore.core.errors import ShapeError
from gradcore.core.tensor import Tensor
from gradcore.distributions import constraints
from gradcore.distributions.distribution import Family, Sizes
from gradcore.distributions.utils import log_beta, uniform_noise
from gradcore.ops.operands import Operand, require_tensor
from gradcore.ops.random import standard_gamma


class Exponential(Family):
    """The wait between events that happen at some `rate`."""

    arg_constraints = {"rate": constraints.positive}
    support = constraints.nonnegative
    has_rsample = True
    rate: Tensor

    def __init__(self, rate: Operand, validate_args: bool | None = None) -> None:
        self._start(validate_args, rate=rate)

    @property
    def mean(self) -> Tensor:
        return 1 / self.rate

    @property
    def mode(self) -> Tensor:
        return self._filled(self.rate, 0)

    @property
    def variance(self) -> Tensor:
        return self.rate**-2

    def rsample(self, sample_shape: Sizes = ()) -> Tensor:
        return -uniform_noise(self._extended_shape(sample_shape), self.rate).log() / self.rate

    def log_prob(self, value: Tensor) -> Tensor:
        return self.rate.log() - self.rate * self._checked(value)

    def cdf(self, value: Tensor) -> Tensor:
        return -(-self.rate * self._checked(value)).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return -(-value).log1p() / self.rate

    def entropy(self) -> Tensor:
        return 1 - self.rate.log()


class _ShapeAndRate(Family):
    arg_constraints = {"concentration": constraints.positive, "rate": constraints.positive}
    has_rsample = True
    concentration: Tensor
    rate: Tensor

    def __init__(self, concentration: Operand, rate: Operand, validate_args: bool | None = None) -> None:
        self._start(validate_args, concentration=concentration, rate=rate)

    def _draw(self, sample_shape: Sizes) -> Tensor:
        draw = standard_gamma(self.concentration.expand(self._extended_shape(sample_shape))) / self.rate
        return draw.clamp_min(ops.finfo(draw.dtype).tiny)


class Gamma(_ShapeAndRate):
    """A density in proportion to `x ** (concentration - 1) * exp(-rate * x)`."""

    support = constraints.nonnegative

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.rate

    @property
    def mode(self) -> Tensor:
        return ((self.concentration - 1) / self.rate).clamp_min(0)

    @property
    def variance(self) -> Tensor:
        return self.concentration / self.rate.square()

    def rsample(self, sample_shape: Sizes = ()) -> Tensor:
        return self._draw(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        a, value = self.concentration, self._checked(ops.as_tensor(value, self.rate.dtype, self.rate.device))
        return a * self.rate.log() + ops.xlogy(a - 1, value) - self.rate * value - a.lgamma()

    def cdf(self, value: Tensor) -> Tensor:
        return ops.igamma(self.concentration, self.rate * self._checked(value))

    def entropy(self) -> Tensor:
        a = self.concentration
        return a - self.rate.log() + a.lgamma() + (1 - a) * a.digamma()


class Chi2(Gamma):
    """The sum of the squares of `df` standard normal numbers."""

    arg_constraints = {"df": constraints.positive} | Gamma.arg_constraints

    def __init__(self, df: Operand, validate_args: bool | None = None) -> None:
        super().__init__(df / 2, 0.5, validate_args)

    @property
    def df(self) -> Tensor:
        """The degrees of freedom."""
        return 2 * self.concentration


class InverseGamma(_ShapeAndRate):
    """The reciprocal of a `Gamma`."""

    support = constraints.positive

    @property
    def mean(self) -> Tensor:
        return (self.rate / (self.concentration - 1)).where(self.concentration > 1, math.inf)

    @property
    def mode(self) -> Tensor:
        return self.rate / (self.concentration + 1)

    @property
    def variance(self) -> Tensor:
        a = self.concentration
        return ((self.rate / (a - 1)).square() / (a - 2)).where(a > 2, math.inf)

    def rsample(self, sample_shape: Sizes = ()) -> Tensor:
        return 1 / self._draw(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        a = self.concentration
        return a * self.rate.log() - (a + 1) * self._checked(value).log() - self.rate / value - a.lgamma()

    def cdf(self, value: Tensor) -> Tensor:
        return ops.igammac(self.concentration, self.rate / self._checked(value))

    def entropy(self) -> Tensor:
        a = self.concentration
        return a + self.rate.log() + a.lgamma() - (1 + a) * a.digamma()


class Dirichlet(Family):
    """Vectors of probabilities, with a density in proportion to the product of `x ** (concentration - 1)`."""

    arg_constraints = {"concentration": constraints.independent(constraints.positive, 1)}
    support = constraints.simplex
    has_rsample = True

    def __init__(self, concentration: Tensor, validate_args: bool | None = None) -> None:
        require_tensor("Dirichlet", concentration)
        if not concentration.shape:
            raise ShapeError("Dirichlet needs a concentration with at least one dimension.")
        self.concentration = concentration
        super().__init__(concentration.shape[:-1], concentration.shape[-1:], validate_args)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.concentration.sum(-1, True)

    @property
    def mode(self) -> Tensor:
        excess = (self.concentration - 1).clamp_min(0)
        first = ops.arange(excess.shape[-1], device=excess.device) == 0
        excess = excess.masked_fill((self.concentration < 1).all(-1, True) & first, 1)
        return excess / excess.sum(-1, True)

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.mean) / (self.concentration.sum(-1, True) + 1)

    def rsample(self, sample_shape: Sizes = ()) -> Tensor:
        # In float32 the draws for a small concentration would all be too small to tell apart.
        draws = standard_gamma(self.concentration.double().expand(self._extended_shape(sample_shape)))
        shares, limits = draws.log().softmax(-1).to(self.concentration.dtype), ops.finfo(self.concentration.dtype)
        return shares.clamp(limits.tiny, 1 - limits.eps / 2)

    def _log_normalizer(self) -> Tensor:
        return self.concentration.lgamma().sum(-1) - self.concentration.sum(-1).lgamma()

    def _expected_logs(self) -> Tensor:
        return self.concentration.digamma() - self.concentration.sum(-1, True).digamma()

    def log_prob(self, value: Tensor) -> Tensor:
        return ops.xlogy(self.concentration - 1, self._checked(value)).sum(-1) - self._log_normalizer()

    def entropy(self) -> Tensor:
        return self._log_normalizer() - ((self.concentration - 1) * self._expected_logs()).sum(-1)


class Beta(Family):
    """A density in proportion to `x ** (concentration1 - 1) * (1 - x) ** (concentration0 - 1)`."""

    arg_constraints = {"concentration1": constraints.positive, "concentration0": constraints.positive}
    support = constraints.unit_interval
    has_rsample = True
    concentration1: Tensor
    concentration0: Tensor

    def __init__(self, concentration1: Operand, concentration0: Operand, validate_args: bool | None = None) -> None:
        self._start(validate_args, concentration1=concentration1, concentration0=concentration0)
        self._dirichlet = Dirichlet(ops.stack([self.concentration1, self.concentration0], -1), validate_args=False)

    @property
    def mean(self) -> Tensor:
        return self._dirichlet.mean[..., 0]

    @property
    def mode(self) -> Tensor:
        return self._dirichlet.mode[..., 0]

    @property
    def variance(self) -> Tensor:
        return self._dirichlet.variance[..., 0]

    def rsample(self, sample_shape: Sizes = ()) -> Tensor:
        return self._dirichlet.rsample(sample_shape)[..., 0]

    def log_prob(self, value: Tensor) -> Tensor:
        return self._dirichlet.log_prob(ops.stack([self._checked(value), 1 - value], -1))

    def entropy(self) -> Tensor:
        return self._dirichlet.entropy()


class FisherSnedecor(Family):
    """The ratio of two `Chi2`, each divided by its degrees of freedom."""

    arg_constraints = {"df1": constraints.positive, "df2": constraints.positive}
    support = constraints.positive
    has_rsample = True
    df1: Tensor
    df2: Tensor

    def __init__(self, df1: Operand, df2: Operand, validate_args: bool | None = None) -> None:
        self._start(validate_args, df1=df1, df2=df2)

    @property
    def mean(self) -> Tensor:
        return (self.df2 / (self.df2 - 2)).where(self.df2 > 2, math.nan)

    @property
    def mode(self) -> Tensor:
        return ((self.df1 - 2) / self.df1 * self.df2 / (self.df2 + 2)).where(self.df1 > 2, math.nan)

    @property
    def variance(self) -> Tensor:
        m, n = self.df1, self.df2
        return (2 * (n / (n - 2)).square() * (m + n - 2) / (m * (n - 4))).where(n > 4, math.nan)

    def rsample(self, sample_shape: Sizes = ()) -> Tensor:
        above, below = (Gamma(df / 2, df, validate_args=False).rsample(sample_shape) for df in (self.df1, self.df2))
        return (above / below).clamp_min(ops.finfo(above.dtype).tiny)

    def log_prob(self, value: Tensor) -> Tensor:
        a, b, odds = self.df1 / 2, self.df2 / 2, self._checked(value) * self.df1 / self.df2
        return a * odds.log() - (a + b) * odds.log1p() - value.log() - log_beta(a, b)
