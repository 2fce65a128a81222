"""Soft choices that gradients flow through (Maddison et al., 2017; Jang et al., 2017).

They come nearer to hard ones as `temperature` falls.
"""

from __future__ import annotations

import math

from gradcore.core.tensor import Tensor
from gradcore.distributions import constraints
from gradcore.distributions.combined import TransformedDistribution
from gradcore.distributions.discrete import Coins, OverCategories
from gradcore.distributions.distribution import Sizes, either
from gradcore.distributions.transforms import ExpTransform, SigmoidTransform
from gradcore.distributions.utils import probs_to_logits, uniform_noise
from gradcore.nn import functional as F
from gradcore.ops.operands import Operand


def _log(temperature: Operand) -> Operand:
    return temperature.log() if isinstance(temperature, Tensor) else math.log(temperature)


class LogitRelaxedBernoulli(Coins):
    """The `logit` of a `RelaxedBernoulli`."""

    support = constraints.real
    has_rsample = True

    def __init__(
        self,
        temperature: Operand,
        probs: Operand | None = None,
        logits: Operand | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self.temperature = temperature
        self._start(validate_args, **either(self, probs, logits))

    def rsample(self, sample_shape: Sizes = ()) -> Tensor:
        noise = uniform_noise(self._extended_shape(sample_shape), self.probs).logit()
        return (probs_to_logits(self.probs, is_binary=True) + noise) / self.temperature

    def log_prob(self, value: Tensor) -> Tensor:
        noise = self._checked(value) * self.temperature - self.logits
        return F.logsigmoid(noise) + F.logsigmoid(-noise) + _log(self.temperature)


class ExpRelaxedCategorical(OverCategories):
    """The logarithm of a `RelaxedOneHotCategorical`."""

    support = constraints.real_vector
    has_rsample = True

    def __init__(
        self,
        temperature: Operand,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self.temperature = temperature
        super().__init__(probs, logits, validate_args)

    def rsample(self, sample_shape: Sizes = ()) -> Tensor:
        noise = -(-uniform_noise(self._extended_shape(sample_shape), self.logits).log()).log()
        return ((self.logits + noise) / self.temperature).log_softmax(-1)

    def log_prob(self, value: Tensor) -> Tensor:
        count, scores = int(self._event_shape[0]), self.logits - self._checked(value) * self.temperature
        return scores.log_softmax(-1).sum(-1) + (count - 1) * _log(self.temperature) + math.lgamma(count)


class _Relaxed(TransformedDistribution):
    base_dist: LogitRelaxedBernoulli | ExpRelaxedCategorical

    def _validate_parameters(self) -> None:
        """The inner distribution has."""

    @property
    def temperature(self) -> Operand:
        """How soft a choice is."""
        return self.base_dist.temperature

    @property
    def logits(self) -> Tensor:
        """Those of the hard choice."""
        return self.base_dist.logits

    @property
    def probs(self) -> Tensor:
        """Those of the hard choice."""
        return self.base_dist.probs


class RelaxedBernoulli(_Relaxed):
    """A soft `Bernoulli`, between 0 and 1."""

    arg_constraints = Coins.arg_constraints
    support = constraints.unit_interval

    def __init__(
        self,
        temperature: Operand,
        probs: Operand | None = None,
        logits: Operand | None = None,
        validate_args: bool | None = None,
    ) -> None:
        base = LogitRelaxedBernoulli(temperature, probs, logits, validate_args)
        super().__init__(base, SigmoidTransform(), validate_args)


class RelaxedOneHotCategorical(_Relaxed):
    """A soft `OneHotCategorical`: the Gumbel-softmax distribution."""

    arg_constraints = OverCategories.arg_constraints
    support = constraints.simplex

    def __init__(
        self,
        temperature: Operand,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(
            ExpRelaxedCategorical(temperature, probs, logits, validate_args), ExpTransform(), validate_args
        )
