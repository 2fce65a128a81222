"""The base classes of distributions."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

from gradcore.core.checks import broadcast_shapes
from gradcore.core.errors import ArgumentError, ShapeError
from gradcore.core.form import Size
from gradcore.core.grad_mode import no_grad
from gradcore.core.tensor import Tensor
from gradcore.distributions.constraints import is_dependent
from gradcore.distributions.utils import broadcast_all, lazy_property
from gradcore.ops.operands import Operand

Sizes = Sequence[int]


class Distribution:
    """A batch of distributions. A sample has the shape `sample_shape + batch_shape + event_shape`.

    A subclass defines `sample` or `rsample`, `log_prob`, and what else it can. `arg_constraints` names the set of each
    parameter, and `support` that of the samples. `has_rsample` says whether gradients flow through samples.
    """

    has_rsample = False
    has_enumerate_support = False
    # Subclasses make these two attributes or properties, as they need.
    arg_constraints: Any = {}
    support: Any = None
    _validate_args = True

    def __init__(self, batch_shape: Sizes = (), event_shape: Sizes = (), validate_args: bool | None = None) -> None:
        self._batch_shape, self._event_shape = Size(batch_shape), Size(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args
        if self._validate_args:
            self._validate_parameters()

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        """Whether distributions check their parameters and samples, where `validate_args` does not say."""
        if value not in (True, False):
            raise ArgumentError(f"set_default_validate_args takes True or False, not {value!r}.")
        Distribution._validate_args = value

    @property
    def batch_shape(self) -> Size:
        """The dimensions that count separate distributions."""
        return self._batch_shape

    @property
    def event_shape(self) -> Size:
        """The shape of one value."""
        return self._event_shape

    def _lacks(self, what: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} has no {what}.")

    @property
    def mean(self) -> Tensor:
        """The expected value."""
        raise self._lacks("mean")

    @property
    def mode(self) -> Tensor:
        """The likeliest value."""
        raise self._lacks("mode")

    @property
    def variance(self) -> Tensor:
        """The variance of each element."""
        raise self._lacks("variance")

    @property
    def stddev(self) -> Tensor:
        """The square root of `variance`."""
        return self.variance.sqrt()

    def sample(self, sample_shape: Sizes = ()) -> Tensor:
        """Draws without history."""
        with no_grad():
            return self.rsample(sample_shape)

    def rsample(self, sample_shape: Sizes = ()) -> Tensor:
        """Draws that gradients flow through to the parameters."""
        raise self._lacks("rsample")

    def sample_n(self, n: int) -> Tensor:
        """`sample((n,))`."""
        return self.sample((n,))

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of each value's density, or of its probability if values are discrete."""
        raise self._lacks("log_prob")

    def cdf(self, value: Tensor) -> Tensor:
        """The probability of a draw up to each value."""
        raise self._lacks("cdf")

    def icdf(self, value: Tensor) -> Tensor:
        """The inverse of `cdf`."""
        raise self._lacks("icdf")

    def entropy(self) -> Tensor:
        """The expected value of `-log_prob`."""
        raise self._lacks("entropy")

    def perplexity(self) -> Tensor:
        """`exp(entropy())`."""
        return self.entropy().exp()

    def enumerate_support(self, expand: bool = True) -> Tensor:
        """Every possible value, along a new first dimension. Without `expand`, the batch's dimensions have size 1."""
        raise self._lacks("enumerate_support")

    def expand(self, batch_shape: Sizes, _instance: Any = None) -> Self:
        """The same distributions, repeated to fill a larger batch."""
        raise self._lacks("expand")

    def __repr__(self) -> str:
        shown = {name: vars(self)[name] for name in self.arg_constraints if name in vars(self)}
        words = [f"{name}: {x if x.numel() == 1 else x.shape}" for name, x in shown.items()]
        return f"{type(self).__name__}({', '.join(words)})"

    # For subclasses, under PyTorch's names

    def _extended_shape(self, sample_shape: Sizes = ()) -> Size:
        return Size((*sample_shape, *self._batch_shape, *self._event_shape))

    def _get_checked_instance(self, cls: type, _instance: Any = None) -> Any:
        return object.__new__(type(self)) if _instance is None else _instance

    def _validate_parameters(self) -> None:
        for name, constraint in self.arg_constraints.items():
            is_unused = name not in vars(self) and isinstance(getattr(type(self), name, None), lazy_property)
            if not is_unused and not is_dependent(constraint):
                constraint.require(getattr(self, name), f"{type(self).__name__}'s {name}")

    def _validate_sample(self, value: Tensor) -> None:
        owner, event = type(self).__name__, self._event_shape
        if not isinstance(value, Tensor):
            raise ArgumentError(f"{owner} takes its values as a tensor, not {type(value).__name__}.")
        if value.shape[value.ndim - len(event) :] != event:
            raise ShapeError(f"{owner} got values of shape {value.shape}, which must end in its event_shape {event}.")
        broadcast_shapes(owner, value.shape, (*self._batch_shape, *event))
        if (support := self.support) is not None:
            support.require(value, f"The values given to {owner}")


class Family(Distribution):
    """A distribution that is wholly described by the attributes that `arg_constraints` names, and by inner ones."""

    def _start(self, validate_args: bool | None, **parameters: Operand) -> None:
        """Begin as a distribution of single numbers, whose parameters broadcast together."""
        vars(self).update(zip(parameters, tensors := broadcast_all(*parameters.values()), strict=True))
        Distribution.__init__(self, tensors[0].shape, (), False)
        self._check_as_given(validate_args, parameters)

    def _check_as_given(self, validate_args: bool | None, parameters: Mapping[str, Operand]) -> None:
        """Before broadcasting there is less to check, and a plain number can be refused at once."""
        del self._validate_args
        if validate_args is not None:
            self._validate_args = validate_args
        for name, value in parameters.items() if self._validate_args else ():
            if (constraint := self.arg_constraints.get(name)) is not None and not is_dependent(constraint):
                constraint.require(value, f"{type(self).__name__}'s {name}")

    def _checked(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        return value

    def _filled(self, like: Tensor, value: float = math.nan) -> Tensor:
        return like.new_full(self._extended_shape(), value)

    def expand(self, batch_shape: Sizes, _instance: Any = None) -> Self:
        new, old = self._get_checked_instance(type(self), _instance), len(self._batch_shape)
        for name, x in vars(self).items():
            if isinstance(x, Distribution):
                x = x.expand((*batch_shape, *x.batch_shape[old:]))
            elif name in self.arg_constraints:
                x = x.expand((*batch_shape, *x.shape[old:]))
            vars(new).setdefault(name, x)
        new._batch_shape = Size(batch_shape)
        return new  # type: ignore[no-any-return]


def either(owner: object, probs: Any, logits: Any) -> dict[str, Any]:
    """The one of `probs` and `logits` that was given."""
    if (probs is None) == (logits is None):
        raise ArgumentError(f"{type(owner).__name__} takes either probs or logits, and not both.")
    return {"logits": logits} if probs is None else {"probs": probs}
