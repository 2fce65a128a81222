"""Functions that know their inverse and how they change a density."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

from gradcore import linalg, ops
from gradcore.core.checks import require_choice
from gradcore.core.errors import ShapeError
from gradcore.core.form import Size
from gradcore.core.tensor import Tensor
from gradcore.distributions import constraints
from gradcore.distributions.distribution import Distribution, Sizes
from gradcore.distributions.utils import broadcast_all, sum_last
from gradcore.nn import functional as F
from gradcore.ops.operands import Operand

__all__ = [
    "AbsTransform",
    "AffineTransform",
    "ComposeTransform",
    "CumulativeDistributionTransform",
    "ExpTransform",
    "IndependentTransform",
    "LowerCholeskyTransform",
    "PowerTransform",
    "ReshapeTransform",
    "SigmoidTransform",
    "SoftmaxTransform",
    "SoftplusTransform",
    "StickBreakingTransform",
    "TanhTransform",
    "Transform",
    "identity_transform",
]


class Transform:
    """A subclass defines `_call`, `_inverse` and `log_abs_det_jacobian`, and names its `domain` and `codomain`.

    With `cache_size=1` it remembers its last input, and gives that as the inverse of its last result, which is exact
    even where `tanh` has rounded to 1.
    """

    bijective = False
    # Subclasses make these attributes or properties, as they need.
    domain: Any = constraints.real
    codomain: Any = constraints.real
    #: 1 if it rises, and -1 if it falls.
    sign: Any = None
    _cache_size = 0
    _last: tuple[Tensor | None, Tensor | None] = None, None

    def __init__(self, cache_size: int = 0) -> None:
        require_choice(type(self).__name__, "cache_size", cache_size, 0, 1)
        self._cache_size = cache_size
        super().__init__()  # A transform with weights is a Module too.

    def __call__(self, x: Tensor) -> Tensor:
        if x is self._last[0] and self._last[1] is not None:
            return self._last[1]
        y = self._call(x)
        if self._cache_size:
            self._last = x, y
        return y

    def _inv_call(self, y: Tensor) -> Tensor:
        if y is self._last[1] and self._last[0] is not None:
            return self._last[0]
        x = self._inverse(y)
        if self._cache_size:
            self._last = x, y
        return x

    def _call(self, x: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} must define _call().")

    def _inverse(self, y: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} must define _inverse().")

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        """The logarithm of how much it stretches space at `x`, whose result is `y`."""
        raise NotImplementedError(f"{type(self).__name__} has no log_abs_det_jacobian.")

    @property
    def inv(self) -> Transform:
        """The inverse, which shares the cache."""
        return _InverseTransform(self)

    @property
    def event_dim(self) -> int:
        """How many last dimensions it works on together."""
        if self.domain.event_dim != self.codomain.event_dim:
            raise ShapeError(f"{type(self).__name__} changes the shape. Ask its domain or its codomain for event_dim.")
        return int(self.domain.event_dim)

    def with_cache(self, cache_size: int = 1) -> Transform:
        """The same transform, with another `cache_size`."""
        if cache_size == self._cache_size:
            return self
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _cache_size=cache_size, _last=(None, None))
        return twin

    def forward_shape(self, shape: Sizes) -> Size:
        """The shape of the result for an input of this shape."""
        return Size(shape)

    def inverse_shape(self, shape: Sizes) -> Size:
        """The shape of the input for a result of this shape."""
        return Size(shape)

    def _settings(self) -> Sequence[Any] | None:
        """What makes two of a kind equal, or None if only itself is."""
        return () if type(self).__module__ == __name__ else None

    def __eq__(self, other: object) -> bool:
        mine = self._settings()
        if other is self or mine is None or type(other) is not type(self):
            return other is self
        theirs = other._settings() or ()
        pairs = zip(mine, theirs, strict=False)
        return len(mine) == len(theirs) and all(a is b or bool(ops.as_tensor(a == b).all()) for a, b in pairs)

    def __hash__(self) -> int:
        return hash(type(self)) if self._settings() is not None else id(self)

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class _InverseTransform(Transform):
    def __init__(self, transform: Transform) -> None:
        super().__init__()
        self._forward, self.bijective = transform, transform.bijective
        self.domain, self.codomain = transform.codomain, transform.domain

    @property
    def sign(self) -> Any:
        return self._forward.sign

    @property
    def inv(self) -> Transform:
        return self._forward

    def _call(self, x: Tensor) -> Tensor:
        return self._forward._inv_call(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self._forward(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -self._forward.log_abs_det_jacobian(y, x)

    def forward_shape(self, shape: Sizes) -> Size:
        return self._forward.inverse_shape(shape)

    def inverse_shape(self, shape: Sizes) -> Size:
        return self._forward.forward_shape(shape)

    def _settings(self) -> Sequence[Any]:
        return [self._forward]


def _widened(constraint: constraints.Constraint, event_dim: int) -> constraints.Constraint:
    extra = event_dim - constraint.event_dim
    return constraints.independent(constraint, extra) if extra > 0 else constraint


class ComposeTransform(Transform):
    """Each of `parts` in turn."""

    def __init__(self, parts: Sequence[Transform], cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.parts = [part.with_cache(cache_size) for part in parts] if cache_size else list(parts)
        self.bijective = all(part.bijective for part in parts)
        if parts:
            # A value spans as many dimensions as the most demanding part needs.
            gained = event_dim = 0
            for part in parts:
                event_dim = max(event_dim, part.domain.event_dim - gained)
                gained += part.codomain.event_dim - part.domain.event_dim
            self.domain = _widened(parts[0].domain, event_dim)
            self.codomain = _widened(parts[-1].codomain, event_dim + gained)

    @property
    def sign(self) -> Any:
        signs = [part.sign for part in self.parts]
        return None if any(sign is None for sign in signs) else math.prod(signs)

    def with_cache(self, cache_size: int = 1) -> Transform:
        return ComposeTransform(self.parts, cache_size)

    def _call(self, x: Tensor) -> Tensor:
        return reduce(lambda x, part: part(x), self.parts, x)

    def _inverse(self, y: Tensor) -> Tensor:
        return reduce(lambda y, part: part.inv(y), reversed(self.parts), y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        terms, event_dim = [], self.domain.event_dim
        for number, part in enumerate(self.parts, 1):
            result = y if number == len(self.parts) else part(x)
            terms.append(sum_last(part.log_abs_det_jacobian(x, result), event_dim - part.domain.event_dim))
            x, event_dim = result, event_dim + part.codomain.event_dim - part.domain.event_dim
        return sum(terms[1:], terms[0]) if terms else ops.zeros_like(x)

    def forward_shape(self, shape: Sizes) -> Size:
        return reduce(lambda shape, part: part.forward_shape(shape), self.parts, Size(shape))

    def inverse_shape(self, shape: Sizes) -> Size:
        return reduce(lambda shape, part: part.inverse_shape(shape), reversed(self.parts), Size(shape))

    def _settings(self) -> Sequence[Any]:
        return self.parts


identity_transform = ComposeTransform([])


class IndependentTransform(Transform):
    """Another transform, with some more last dimensions counted as one value."""

    def __init__(self, base_transform: Transform, reinterpreted_batch_ndims: int, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.base_transform, self.reinterpreted_batch_ndims = base_transform, reinterpreted_batch_ndims
        self.bijective = base_transform.bijective
        self.domain = constraints.independent(base_transform.domain, reinterpreted_batch_ndims)
        self.codomain = constraints.independent(base_transform.codomain, reinterpreted_batch_ndims)

    def _call(self, x: Tensor) -> Tensor:
        return self.base_transform(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self.base_transform.inv(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return sum_last(self.base_transform.log_abs_det_jacobian(x, y), self.reinterpreted_batch_ndims)

    def forward_shape(self, shape: Sizes) -> Size:
        return self.base_transform.forward_shape(shape)

    def inverse_shape(self, shape: Sizes) -> Size:
        return self.base_transform.inverse_shape(shape)

    def _settings(self) -> Sequence[Any]:
        return self.base_transform, self.reinterpreted_batch_ndims


# Element by element


class _Rising(Transform):
    bijective, sign = True, 1


class _WithParameters(Transform):
    """Its settings broadcast with its input."""

    bijective = True

    def forward_shape(self, shape: Sizes) -> Size:
        return ops.broadcast_shapes(tuple(shape), *[getattr(x, "shape", ()) for x in self._settings() or ()])

    inverse_shape = forward_shape


class AffineTransform(_WithParameters):
    """`loc + scale * x`. The last `event_dim` dimensions are one value."""

    def __init__(self, loc: Operand, scale: Operand, event_dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.loc, self.scale = loc, scale
        self.domain = self.codomain = _widened(constraints.real, event_dim)

    @property
    def sign(self) -> Any:
        return self.scale.sign() if isinstance(self.scale, Tensor) else (self.scale > 0) - (self.scale < 0)

    def _call(self, x: Tensor) -> Tensor:
        return x * self.scale + self.loc

    def _inverse(self, y: Tensor) -> Tensor:
        return (y - self.loc) / self.scale

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        stretch = self.scale if isinstance(self.scale, Tensor) else x.new_full((), self.scale)
        return sum_last(stretch.abs().log().expand(self.forward_shape(x.shape)), self.event_dim)

    def _settings(self) -> Sequence[Any]:
        return self.loc, self.scale, self.event_dim


class PowerTransform(_WithParameters):
    """`x ** exponent`, of positive numbers."""

    domain = codomain = constraints.positive

    def __init__(self, exponent: Operand, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        (self.exponent,) = broadcast_all(exponent)

    @property
    def sign(self) -> Any:
        return self.exponent.sign()

    def _call(self, x: Tensor) -> Tensor:
        return x**self.exponent

    def _inverse(self, y: Tensor) -> Tensor:
        return y ** (1 / self.exponent)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return (self.exponent * y / x).abs().log()

    def _settings(self) -> Sequence[Any]:
        return [self.exponent]


class ExpTransform(_Rising):
    """`exp(x)`."""

    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return x.exp()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x


def _inside_unit_interval(p: Tensor) -> Tensor:
    limits = ops.finfo(p.dtype)
    return p.clamp(limits.tiny, 1 - limits.eps)


class SigmoidTransform(_Rising):
    """`sigmoid(x)`, kept from rounding to 0 or 1."""

    codomain = constraints.unit_interval

    def _call(self, x: Tensor) -> Tensor:
        return _inside_unit_interval(x.sigmoid())

    def _inverse(self, y: Tensor) -> Tensor:
        return _inside_unit_interval(y).logit()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return F.logsigmoid(x) + F.logsigmoid(-x)


class TanhTransform(_Rising):
    """`tanh(x)`. Give it `cache_size=1`, since a result that has rounded to 1 has no inverse."""

    codomain = constraints.interval(-1.0, 1.0)

    def _call(self, x: Tensor) -> Tensor:
        return x.tanh()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.atanh()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return 2 * (math.log(2) - x - F.softplus(-2 * x))


class SoftplusTransform(_Rising):
    """`log(1 + exp(x))`."""

    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return F.softplus(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return y + (-(-y).expm1()).log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return F.logsigmoid(x)


class AbsTransform(Transform):
    """`abs(x)`, whose inverse is taken to be positive."""

    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return x.abs()

    def _inverse(self, y: Tensor) -> Tensor:
        return y


class CumulativeDistributionTransform(_Rising):
    """The `cdf` of a distribution."""

    codomain = constraints.unit_interval

    def __init__(self, distribution: Distribution, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.distribution, self.domain = distribution, distribution.support

    def _call(self, x: Tensor) -> Tensor:
        return self.distribution.cdf(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self.distribution.icdf(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return self.distribution.log_prob(x)

    def _settings(self) -> Sequence[Any]:
        return [self.distribution]


# Of vectors and matrices


class SoftmaxTransform(Transform):
    """`softmax` of the last dimension, whose inverse is taken to be the logarithm."""

    domain, codomain = constraints.real_vector, constraints.simplex

    def _call(self, x: Tensor) -> Tensor:
        return x.softmax(-1)

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()


class StickBreakingTransform(Transform):
    """From n numbers to n + 1 probabilities: each takes its `sigmoid` of what is left. Zeros give equal shares."""

    domain, codomain, bijective = constraints.real_vector, constraints.simplex, True

    def _offsets(self, like: Tensor, count: int) -> Tensor:
        return ops.arange(count, 0, -1, dtype=like.dtype, device=like.device).log()

    def _call(self, x: Tensor) -> Tensor:
        shares, whole = (
            _inside_unit_interval((x - self._offsets(x, x.shape[-1])).sigmoid()),
            x.new_ones(*x.shape[:-1], 1),
        )
        return ops.cat([shares, whole], -1) * ops.cat([whole, (1 - shares).cumprod(-1)], -1)

    def _inverse(self, y: Tensor) -> Tensor:
        left = (1 - y[..., :-1].cumsum(-1)).clamp_min(ops.finfo(y.dtype).tiny)
        return y[..., :-1].log() - left.log() + self._offsets(y, y.shape[-1] - 1)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return (F.logsigmoid(self._offsets(x, x.shape[-1]) - x) + y[..., :-1].log()).sum(-1)

    def forward_shape(self, shape: Sizes) -> Size:
        return Size((*shape[:-1], shape[-1] + 1))

    def inverse_shape(self, shape: Sizes) -> Size:
        return Size((*shape[:-1], shape[-1] - 1))


class LowerCholeskyTransform(Transform):
    """The lower triangle of a matrix, with the `exp` of its diagonal."""

    domain, codomain = constraints.independent(constraints.real, 2), constraints.lower_cholesky

    def _call(self, x: Tensor) -> Tensor:
        return x.tril(-1) + linalg.diagonal(x).exp().diag_embed()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.tril(-1) + linalg.diagonal(y).log().diag_embed()


class ReshapeTransform(Transform):
    """Last dimensions of `in_shape`, as `out_shape`."""

    bijective = True

    def __init__(self, in_shape: Sizes, out_shape: Sizes, cache_size: int = 0) -> None:
        if math.prod(in_shape) != math.prod(out_shape):
            raise ShapeError(f"ReshapeTransform got {in_shape} and {out_shape}, which need as many elements.")
        super().__init__(cache_size)
        self.in_shape, self.out_shape = Size(in_shape), Size(out_shape)
        self.domain, self.codomain = (_widened(constraints.real, len(shape)) for shape in (in_shape, out_shape))

    def _call(self, x: Tensor) -> Tensor:
        return x.reshape(self.forward_shape(x.shape))

    def _inverse(self, y: Tensor) -> Tensor:
        return y.reshape(self.inverse_shape(y.shape))

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x.new_zeros(_ending_in(x.shape, self.in_shape, ()))

    def forward_shape(self, shape: Sizes) -> Size:
        return _ending_in(shape, self.in_shape, self.out_shape)

    def inverse_shape(self, shape: Sizes) -> Size:
        return _ending_in(shape, self.out_shape, self.in_shape)

    def _settings(self) -> Sequence[Any]:
        return self.in_shape, self.out_shape


def _ending_in(shape: Sizes, old: Sizes, new: Sizes) -> Size:
    cut = len(shape) - len(old)
    if cut < 0 or tuple(shape[cut:]) != tuple(old):
        raise ShapeError(f"ReshapeTransform got the shape {tuple(shape)}, which does not end in {old}.")
    return Size((*shape[:cut], *new))


# From all real numbers onto a constraint's set


def biject_to(constraint: constraints.Constraint) -> Transform:
    """A transform from unconstrained numbers onto a set, which has an inverse and a `log_abs_det_jacobian`."""
    if constraint is constraints.simplex:
        return StickBreakingTransform()
    if isinstance(constraint, constraints.independent):
        return IndependentTransform(biject_to(constraint.base_constraint), constraint.reinterpreted_batch_ndims)
    if constraint.is_discrete or not isinstance(constraint, constraints._Range):
        raise NotImplementedError(f"There is no transform onto {constraint}.")
    low, high = constraint.lower_bound, constraint.upper_bound
    if low is None:
        return identity_transform if high is None else ComposeTransform([ExpTransform(), AffineTransform(high, -1)])
    if high is None:
        return ComposeTransform([ExpTransform(), AffineTransform(low, 1)])
    return ComposeTransform([SigmoidTransform(), AffineTransform(low, high - low)])


def transform_to(constraint: constraints.Constraint) -> Transform:
    """A transform from unconstrained numbers onto a set, for optimizing a parameter. It may have no true inverse."""
    if constraint is constraints.simplex:
        return SoftmaxTransform()
    if isinstance(constraint, constraints.independent):
        return IndependentTransform(transform_to(constraint.base_constraint), constraint.reinterpreted_batch_ndims)
    return LowerCholeskyTransform() if constraint is constraints.lower_cholesky else biject_to(constraint)
