"""Distributions that are made from others."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

from gradcore import ops
from gradcore.core.errors import ArgumentError, ShapeError
from gradcore.core.grad_mode import no_grad
from gradcore.core.tensor import Tensor
from gradcore.distributions import constraints
from gradcore.distributions.discrete import Categorical
from gradcore.distributions.distribution import Distribution, Family, Sizes
from gradcore.distributions.transforms import ComposeTransform, Transform
from gradcore.distributions.utils import sum_last


class Independent(Family):
    """Another distribution, whose last batch dimensions count as one value, so that `log_prob` sums over them."""

    def __init__(
        self, base_distribution: Distribution, reinterpreted_batch_ndims: int, validate_args: bool | None = None
    ) -> None:
        batch = base_distribution.batch_shape
        if not 0 <= reinterpreted_batch_ndims <= len(batch):
            raise ShapeError(f"Independent cannot take {reinterpreted_batch_ndims} dimensions from a batch {batch}.")
        self.base_dist, self.reinterpreted_batch_ndims = base_distribution, reinterpreted_batch_ndims
        self.has_rsample, cut = base_distribution.has_rsample, len(batch) - reinterpreted_batch_ndims
        super().__init__(batch[:cut], (*batch[cut:], *base_distribution.event_shape), validate_args)

    @constraints.dependent_property
    def support(self) -> Any:
        return constraints.independent(self.base_dist.support, self.reinterpreted_batch_ndims)

    @property
    def mean(self) -> Tensor:
        return self.base_dist.mean

    @property
    def mode(self) -> Tensor:
        return self.base_dist.mode

    @property
    def variance(self) -> Tensor:
        return self.base_dist.variance

    def sample(self, sample_shape: Sizes = ()) -> Tensor:
        return self.base_dist.sample(sample_shape)

    def rsample(self, sample_shape: Sizes = ()) -> Tensor:
        return self.base_dist.rsample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return sum_last(self.base_dist.log_prob(value), self.reinterpreted_batch_ndims)

    def entropy(self) -> Tensor:
        return sum_last(self.base_dist.entropy(), self.reinterpreted_batch_ndims)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.base_dist}, {self.reinterpreted_batch_ndims})"


class TransformedDistribution(Family):
    """The draws of `base_distribution`, passed through one transform or through several in turn."""

    def __init__(
        self,
        base_distribution: Distribution,
        transforms: Transform | Sequence[Transform],
        validate_args: bool | None = None,
    ) -> None:
        self.transforms = list(transforms) if isinstance(transforms, Sequence) else [transforms]
        if not all(isinstance(transform, Transform) for transform in self.transforms):
            raise ArgumentError(f"{type(self).__name__} takes a Transform or a list of them, not {transforms!r}.")
        whole, base = ComposeTransform(self.transforms), base_distribution
        given, event_dim = base._extended_shape(), len(base.event_shape)
        if len(given) < whole.domain.event_dim:
            raise ShapeError(f"The transforms need {whole.domain.event_dim} dimensions, and draws have shape {given}.")
        shape = whole.forward_shape(given)
        if (needed := whole.inverse_shape(shape)) != given:
            base = base.expand(needed[: len(needed) - event_dim])
        if whole.domain.event_dim > event_dim:
            base = Independent(base, whole.domain.event_dim - event_dim)
        self.base_dist, self.has_rsample, cut = base, base.has_rsample, len(base.batch_shape)
        super().__init__(shape[:cut], shape[cut:], validate_args)

    @constraints.dependent_property
    def support(self) -> Any:
        if not self.transforms:
            return self.base_dist.support
        codomain = self.transforms[-1].codomain
        extra = len(self._event_shape) - codomain.event_dim
        return constraints.independent(codomain, extra) if extra else codomain

    def sample(self, sample_shape: Sizes = ()) -> Tensor:
        with no_grad():
            return self._transformed(self.base_dist.sample(sample_shape))

    def rsample(self, sample_shape: Sizes = ()) -> Tensor:
        return self._transformed(self.base_dist.rsample(sample_shape))

    def _transformed(self, x: Tensor) -> Tensor:
        for transform in self.transforms:
            x = transform(x)
        return x

    def log_prob(self, value: Tensor) -> Tensor:
        y, event_dim, stretches = self._checked(value), len(self._event_shape), []
        for transform in reversed(self.transforms):
            x = transform.inv(y)
            event_dim += transform.domain.event_dim - transform.codomain.event_dim
            stretches.append(sum_last(transform.log_abs_det_jacobian(x, y), event_dim - transform.domain.event_dim))
            y = x
        return reduce(operator.sub, stretches, self.base_dist.log_prob(y))

    def _from_below(self, share: Tensor) -> Tensor:
        """The share on the other side, if the transforms turn the order round."""
        sign = ComposeTransform(self.transforms).sign
        if sign is None:
            raise self._lacks("cdf or icdf, since some transform has no sign")
        return share if isinstance(sign, int) and sign == 1 else sign * (share - 0.5) + 0.5

    def cdf(self, value: Tensor) -> Tensor:
        return self._from_below(self.base_dist.cdf(ComposeTransform(self.transforms).inv(value)))

    def icdf(self, value: Tensor) -> Tensor:
        return self._transformed(self.base_dist.icdf(self._from_below(value)))


class MixtureSameFamily(Family):
    """A draw from the one of `component_distribution`'s last batch dimension that `mixture_distribution` chooses."""

    def __init__(
        self, mixture_distribution: Categorical, component_distribution: Distribution, validate_args: bool | None = None
    ) -> None:
        if not isinstance(mixture_distribution, Categorical) or not isinstance(component_distribution, Distribution):
            raise ArgumentError("MixtureSameFamily takes a Categorical, and then a distribution of the components.")
        weights, components = mixture_distribution.param_shape, component_distribution.batch_shape
        if weights[-1:] != components[-1:]:
            raise ShapeError(
                f"MixtureSameFamily got weights {weights} for a batch {components}. The last sizes differ."
            )
        batch = ops.broadcast_shapes(weights, components)
        self.mixture_distribution = (
            mixture_distribution if weights == batch else mixture_distribution.expand(batch[:-1])
        )
        self.component_distribution = (
            component_distribution if components == batch else component_distribution.expand(batch)
        )
        super().__init__(batch[:-1], component_distribution.event_shape, validate_args)

    @constraints.dependent_property
    def support(self) -> Any:
        return _SomeComponent(self.component_distribution.support, len(self._event_shape))

    def _for_each(self, value: Tensor) -> Tensor:
        return value.unsqueeze(-1 - len(self._event_shape))

    def _expected(self, per_component: Tensor) -> Tensor:
        probs, event_dim = self.mixture_distribution.probs, len(self._event_shape)
        return (probs.reshape(*probs.shape, *[1] * event_dim) * per_component).sum(-1 - event_dim)

    @property
    def mean(self) -> Tensor:
        return self._expected(self.component_distribution.mean)

    @property
    def variance(self) -> Tensor:
        components = self.component_distribution
        return self._expected(components.variance + (components.mean - self._for_each(self.mean)).square())

    def sample(self, sample_shape: Sizes = ()) -> Tensor:
        chosen, draws = self.mixture_distribution.sample(sample_shape), self.component_distribution.sample(sample_shape)
        index = chosen.reshape(*chosen.shape, *[1] * (draws.ndim - chosen.ndim))
        return draws.take_along_dim(index, chosen.ndim).squeeze(chosen.ndim)

    def log_prob(self, value: Tensor) -> Tensor:
        each = self.component_distribution.log_prob(self._for_each(self._checked(value)))
        return (each + self.mixture_distribution.logits.log_softmax(-1)).logsumexp(-1)

    def cdf(self, value: Tensor) -> Tensor:
        return self._expected(self.component_distribution.cdf(self._for_each(value)))


class _SomeComponent(constraints.Constraint):
    def __init__(self, support: constraints.Constraint, event_dim: int) -> None:
        self._support, self.event_dim, self.is_discrete = support, event_dim, support.is_discrete

    def check(self, value: Tensor) -> Tensor:
        return self._support.check(value.unsqueeze(-1 - self.event_dim)).any(-1)

    def _meaning(self) -> str:
        return self._support._meaning()
