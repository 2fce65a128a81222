"""Distributions of choices and counts.

Those that take `probs` take `logits` in its place, and have both as attributes. `Binomial`, `Poisson` and
`NegativeBinomial` read their parameters to draw, which splits a compiled step.
"""

from __future__ import annotations

import math
from typing import Any

from gradcore import ops
from gradcore.core.checks import require_count
from gradcore.core.errors import ShapeError
from gradcore.core.form import Size
from gradcore.core.grad_mode import no_grad
from gradcore.core.tensor import Tensor
from gradcore.distributions import constraints
from gradcore.distributions.distribution import Family, Sizes, either
from gradcore.distributions.utils import broadcast_all, lazy_property, probs_to_logits, uniform_noise
from gradcore.nn import functional as F
from gradcore.ops.index import flat_places, take_rows
from gradcore.ops.operands import Operand, as_floating
from gradcore.ops.random import standard_gamma


class Coins(Family):
    """A distribution that starts from a chance of success."""

    arg_constraints = {"probs": constraints.unit_interval, "logits": constraints.real}

    @lazy_property
    def logits(self) -> Tensor:
        """The logarithm of the odds of success."""
        return probs_to_logits(self.probs, is_binary=True)

    @lazy_property
    def probs(self) -> Tensor:
        """The probability of success."""
        return self.logits.sigmoid()

    @property
    def param_shape(self) -> Size:
        """The shape of `probs` and of `logits`."""
        return self._batch_shape


def _listed(values: Tensor, of: Family, expand: bool) -> Tensor:
    values = values.reshape(len(values), *[1] * len(of.batch_shape), *of.event_shape)
    return values.expand(len(values), *of.batch_shape, *of.event_shape) if expand else values


class Bernoulli(Coins):
    """1 with probability `probs`, and otherwise 0."""

    support = constraints.boolean
    has_enumerate_support = True

    def __init__(
        self, probs: Operand | None = None, logits: Operand | None = None, validate_args: bool | None = None
    ) -> None:
        self._start(validate_args, **either(self, probs, logits))

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return (self.probs > 0.5).to(self.probs.dtype).masked_fill(self.probs == 0.5, math.nan)

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Sizes = ()) -> Tensor:
        return ops.bernoulli(self.probs.detach().expand(self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        logits, value = broadcast_all(self.logits, self._checked(value))
        return -F.binary_cross_entropy_with_logits(logits, value.to(logits.dtype), reduction="none")

    def entropy(self) -> Tensor:
        return F.binary_cross_entropy_with_logits(self.logits, self.probs, reduction="none")

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return _listed(ops.arange(2, dtype=self.probs.dtype, device=self.probs.device), self, expand)


class Geometric(Coins):
    """The failures before the first success."""

    support = constraints.nonnegative_integer

    def __init__(
        self, probs: Operand | None = None, logits: Operand | None = None, validate_args: bool | None = None
    ) -> None:
        self._start(validate_args, **either(self, probs, logits))
        if self._validate_args and probs is not None:
            constraints.positive.require(probs, "Geometric's probs")

    @property
    def mean(self) -> Tensor:
        return 1 / self.probs - 1

    @property
    def mode(self) -> Tensor:
        return self._filled(self.probs, 0)

    @property
    def variance(self) -> Tensor:
        return self.mean / self.probs

    def sample(self, sample_shape: Sizes = ()) -> Tensor:
        probs = self.probs.detach()
        return (uniform_noise(self._extended_shape(sample_shape), probs).log() / (-probs).log1p()).floor()

    def log_prob(self, value: Tensor) -> Tensor:
        failing = self.probs.masked_fill((self.probs == 1) & (self._checked(value) == 0), 0)
        return value * (-failing).log1p() + self.probs.log()

    def entropy(self) -> Tensor:
        return F.binary_cross_entropy_with_logits(self.logits, self.probs, reduction="none") / self.probs


class _Trials(Coins):
    total_count: Tensor

    def _start_trials(self, total_count: Operand, probs: Any, logits: Any, validate_args: bool | None) -> None:
        ((name, chance),) = either(self, probs, logits).items()
        if isinstance(total_count, Tensor):
            total_count = total_count.to(broadcast_all(chance)[0].dtype)
        self._start(validate_args, **{name: chance, "total_count": total_count})

    def _log_chance(self, successes: Tensor, failures: Tensor) -> Tensor:
        return successes * F.logsigmoid(self.logits) + failures * F.logsigmoid(-self.logits)


class Binomial(_Trials):
    """The successes in `total_count` trials."""

    arg_constraints = {"total_count": constraints.nonnegative_integer} | Coins.arg_constraints
    has_enumerate_support = True

    def __init__(
        self,
        total_count: Operand = 1,
        probs: Operand | None = None,
        logits: Operand | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self._start_trials(total_count, probs, logits, validate_args)

    @constraints.dependent_property(is_discrete=True)
    def support(self) -> Any:
        return constraints.integer_interval(0, self.total_count)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def mode(self) -> Tensor:
        return ((self.total_count + 1) * self.probs).floor().minimum(self.total_count)

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def sample(self, sample_shape: Sizes = ()) -> Tensor:
        shape = self._extended_shape(sample_shape)
        return ops.binomial(self.total_count.expand(shape), self.probs.expand(shape))

    def log_prob(self, value: Tensor) -> Tensor:
        failures = self.total_count - self._checked(value)
        orders = (self.total_count + 1).lgamma() - (value + 1).lgamma() - (failures + 1).lgamma()
        return orders + self._log_chance(value, failures)

    def entropy(self) -> Tensor:
        log_probs = self.log_prob(self.enumerate_support(expand=False))
        return -(log_probs.exp() * log_probs).sum(0)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        counts = self.total_count
        if counts.min() != counts.max():
            raise self._lacks("enumerate_support or entropy where total_count varies")
        return _listed(ops.arange(int(counts.max()) + 1, dtype=counts.dtype, device=counts.device), self, expand)


class NegativeBinomial(_Trials):
    """The successes before `total_count` failures."""

    arg_constraints = {
        "total_count": constraints.nonnegative,
        "probs": constraints.half_open_interval(0.0, 1.0),
        "logits": constraints.real,
    }
    support = constraints.nonnegative_integer

    def __init__(
        self,
        total_count: Operand,
        probs: Operand | None = None,
        logits: Operand | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self._start_trials(total_count, probs, logits, validate_args)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.logits.exp()

    @property
    def mode(self) -> Tensor:
        return ((self.total_count - 1) * self.logits.exp()).floor().clamp_min(0)

    @property
    def variance(self) -> Tensor:
        return self.mean / (-self.logits).sigmoid()

    def sample(self, sample_shape: Sizes = ()) -> Tensor:
        with no_grad():
            return ops.poisson(
                standard_gamma(self.total_count.expand(self._extended_shape(sample_shape))) * self.logits.exp()
            )

    def log_prob(self, value: Tensor) -> Tensor:
        trials = self.total_count + self._checked(value)
        orders = trials.lgamma() - (value + 1).lgamma() - self.total_count.lgamma()
        return orders.masked_fill(trials == 0, 0) + self._log_chance(value, self.total_count)


class Poisson(Family):
    """The count of events that happen at some `rate`."""

    arg_constraints = {"rate": constraints.nonnegative}
    support = constraints.nonnegative_integer
    rate: Tensor

    def __init__(self, rate: Operand, validate_args: bool | None = None) -> None:
        self._start(validate_args, rate=rate)

    @property
    def mean(self) -> Tensor:
        return self.rate

    variance = mean

    @property
    def mode(self) -> Tensor:
        return self.rate.floor()

    def sample(self, sample_shape: Sizes = ()) -> Tensor:
        return ops.poisson(self.rate.detach().expand(self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        rate, value = broadcast_all(self.rate, self._checked(value))
        return ops.xlogy(value, rate) - rate - (value.to(rate.dtype) + 1).lgamma()


class Categorical(Family):
    """A position in the last dimension of `probs`, which is scaled to add up to 1, or of `logits`."""

    arg_constraints = {"probs": constraints.simplex, "logits": constraints.real_vector}
    has_enumerate_support = True

    def __init__(
        self, probs: Tensor | None = None, logits: Tensor | None = None, validate_args: bool | None = None
    ) -> None:
        ((name, given),) = either(self, probs, logits).items()
        given = as_floating(type(self).__name__, given)
        if not given.shape:
            raise ShapeError(f"{type(self).__name__} needs {name} with at least one dimension.")
        vars(self)[name] = given.log_softmax(-1) if probs is None else given / given.sum(-1, True)
        self._num_events = given.shape[-1]
        super().__init__(given.shape[:-1], (), validate_args)

    @lazy_property
    def logits(self) -> Tensor:
        """The logarithms of `probs`."""
        return probs_to_logits(self.probs)

    @lazy_property
    def probs(self) -> Tensor:
        """The probabilities, which add up to 1."""
        return self.logits.softmax(-1)

    @property
    def param_shape(self) -> Size:
        """The shape of `probs` and of `logits`."""
        return Size((*self._batch_shape, self._num_events))

    @constraints.dependent_property(is_discrete=True)
    def support(self) -> Any:
        return constraints.integer_interval(0, self._num_events - 1)

    @property
    def mean(self) -> Tensor:
        return self._filled(self.probs)

    variance = mean

    @property
    def mode(self) -> Tensor:
        return self.probs.argmax(-1)

    def sample(self, sample_shape: Sizes = ()) -> Tensor:
        rows = self.probs if len(self._batch_shape) < 2 else self.probs.flatten(0, -2)
        if not sample_shape:
            return rows.multinomial(1).view(self._batch_shape)
        return rows.multinomial(math.prod(sample_shape), True).t().reshape(self._extended_shape(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        # Looking an integer up checks it.
        is_index = isinstance(value, Tensor) and not value.is_floating_point()
        logits, chosen = self.logits, (value if is_index else self._checked(value)).long()
        if chosen.shape != self._batch_shape:
            shape = ops.broadcast_shapes(chosen.shape, self._batch_shape)
            logits, chosen = logits.expand(*shape, self._num_events), chosen.expand(shape)
        return take_rows(logits.flatten(), flat_places("Categorical", logits, -1, chosen.unsqueeze(-1)).squeeze(-1))

    def entropy(self) -> Tensor:
        return -(self.logits.clamp_min(ops.finfo(self.logits.dtype).min) * self.probs).sum(-1)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return _listed(ops.arange(self._num_events, device=self.probs.device), self, expand)


class OverCategories(Family):
    """A distribution of vectors that have an element for each choice of a `Categorical`."""

    arg_constraints = Categorical.arg_constraints

    def __init__(
        self, probs: Tensor | None = None, logits: Tensor | None = None, validate_args: bool | None = None
    ) -> None:
        self._categorical = Categorical(probs, logits, validate_args)
        super().__init__(self._categorical.batch_shape, self._categorical.param_shape[-1:], validate_args)

    def _validate_parameters(self) -> None:
        """The inner distribution has."""

    @property
    def logits(self) -> Tensor:
        """The logarithms of `probs`."""
        return self._categorical.logits

    @property
    def probs(self) -> Tensor:
        """The probabilities, which add up to 1."""
        return self._categorical.probs

    @property
    def param_shape(self) -> Size:
        """The shape of `probs` and of `logits`."""
        return self._categorical.param_shape


class OneHotCategorical(OverCategories):
    """A `Categorical` whose choice is a vector of zeros with a single 1."""

    support = constraints.one_hot
    has_enumerate_support = True

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return self._encoded(self._categorical.mode)

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def _encoded(self, choices: Tensor) -> Tensor:
        return F.one_hot(choices, self._event_shape[0]).to(self.probs.dtype)

    def sample(self, sample_shape: Sizes = ()) -> Tensor:
        return self._encoded(self._categorical.sample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        return self._categorical.log_prob(self._checked(value).argmax(-1))

    def entropy(self) -> Tensor:
        return self._categorical.entropy()

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return _listed(ops.eye(self._event_shape[0], dtype=self.probs.dtype, device=self.probs.device), self, expand)


class OneHotCategoricalStraightThrough(OneHotCategorical):
    """A `OneHotCategorical` whose draws pass their gradient to `probs` (Bengio et al., 2013)."""

    has_rsample = True

    def rsample(self, sample_shape: Sizes = ()) -> Tensor:
        return self.sample(sample_shape) + (self.probs - self.probs.detach())


class Multinomial(OverCategories):
    """How often each choice comes up in `total_count` draws of a `Categorical`."""

    def __init__(
        self,
        total_count: int = 1,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        require_count("Multinomial", "total_count", total_count)
        self.total_count = int(total_count)
        super().__init__(probs, logits, validate_args)

    @constraints.dependent_property(is_discrete=True, event_dim=1)
    def support(self) -> Any:
        return constraints.multinomial(self.total_count)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def sample(self, sample_shape: Sizes = ()) -> Tensor:
        choices = self._categorical.sample((self.total_count, *sample_shape)).movedim(0, -1)
        counts = self.probs.new_zeros(self._extended_shape(sample_shape))
        return counts.scatter_add(-1, choices, counts.new_ones(choices.shape))

    def log_prob(self, value: Tensor) -> Tensor:
        counts = self._checked(value).to(self.logits.dtype)
        logits = self.logits.masked_fill((counts == 0) & self.logits.isneginf(), 0)
        return (counts.sum(-1) + 1).lgamma() + (counts * logits - (counts + 1).lgamma()).sum(-1)

    def entropy(self) -> Tensor:
        each = Binomial(self.total_count, self.probs, validate_args=False)
        counts = each.enumerate_support(expand=False)
        ties = (each.log_prob(counts).exp() * (counts + 1).lgamma()).sum((0, -1))
        return self.total_count * self._categorical.entropy() - math.lgamma(self.total_count + 1) + ties
