"""The sets that a distribution's parameters and samples must lie in."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from gradcore import linalg
from gradcore.core.dtypes import bool_
from gradcore.core.errors import ArgumentError, ShapeError
from gradcore.core.op import op
from gradcore.core.primitives import Array, Namespace
from gradcore.core.tensor import Tensor
from gradcore.distributions.utils import broadcast_all
from gradcore.ops.operands import Operand, check_all, require_all

__all__ = [
    "Constraint",
    "boolean",
    "dependent",
    "dependent_property",
    "greater_than",
    "greater_than_eq",
    "half_open_interval",
    "independent",
    "integer_interval",
    "interval",
    "is_dependent",
    "less_than",
    "lower_cholesky",
    "lower_triangular",
    "multinomial",
    "nonnegative",
    "nonnegative_integer",
    "one_hot",
    "positive",
    "positive_definite",
    "positive_integer",
    "positive_semidefinite",
    "real",
    "real_vector",
    "simplex",
    "square",
    "symmetric",
    "unit_interval",
]


class Constraint:
    """A set of values. A subclass defines `check`, and `event_dim` if a value spans some last dimensions."""

    is_discrete = False
    event_dim = 0

    def check(self, value: Tensor) -> Tensor:
        """Whether each value is in the set."""
        raise NotImplementedError(f"{type(self).__name__} must define check().")

    def require(self, value: Any, subject: str) -> None:
        """Fail unless every value is in the set: a number at once, and a tensor when the tape runs. Internal."""
        require_all(self.check(value), self._complaint(subject))

    def _complaint(self, subject: str) -> str:
        return f"{subject} must be {self._meaning()}, and some value is not."

    def _meaning(self) -> str:
        """Words that hold no tensor's values, since they are part of a tape's structure."""
        return f"in {type(self).__name__}"

    def __repr__(self) -> str:
        return f"<the values that are {self._meaning()}>"


class _Dependent(Constraint):
    """A set that depends on other parameters, and so is not checked."""

    def __init__(self, *, is_discrete: bool = False, event_dim: int = 0) -> None:
        self.is_discrete, self.event_dim = is_discrete, event_dim

    def __call__(self, **traits: Any) -> _Dependent:
        return _Dependent(**traits)

    def check(self, value: Tensor) -> Tensor:
        raise ArgumentError("A dependent constraint cannot be checked. Ask an instance for it, and not its class.")


class dependent_property(property, _Dependent):
    """A `property` whose value is a constraint. It may be given `is_discrete` and `event_dim` first."""

    def __init__(self, fn: Any = None, *, is_discrete: bool = False, event_dim: int = 0) -> None:
        property.__init__(self, fn)
        self.is_discrete, self.event_dim = is_discrete, event_dim

    def __call__(self, fn: Any) -> dependent_property:  # type: ignore[override]
        return dependent_property(fn, is_discrete=self.is_discrete, event_dim=self.event_dim)


def is_dependent(constraint: Constraint) -> bool:
    """Whether a constraint stands for a set that only an instance knows."""
    return isinstance(constraint, _Dependent)


# Ranges and the simplex are checked at every step of ordinary training, so each check is a single op.


def _lies_within(x: Array, low: Array, high: Array, ends: str, whole: bool) -> Array:
    holds = x % 1 == 0 if whole else x == x
    if low is not None:
        holds = holds & (x >= low if ends[0] == "[" else x > low)
    if high is not None:
        holds = holds & (x <= high if ends[1] == "]" else x < high)
    return holds


@op()
def _range_check(
    xp: Namespace, x: Array, low: Array, high: Array, *, ends: str, whole: bool, message: str | None
) -> Array:
    x = x if xp.isdtype(x.dtype, "real floating") else xp.astype(x, xp.float64)
    return _reported(xp, _lies_within(x, low, high, ends, whole), message)


@op()
def _simplex_check(xp: Namespace, x: Array, *, message: str | None) -> Array:
    # PyTorch allows 1e-6, which a long sum or a narrow dtype can miss by rounding alone.
    total = xp.sum(xp.astype(x, xp.float64), axis=-1)
    return _reported(xp, xp.all(x >= 0, axis=-1) & (xp.abs(total - 1) < 1e-5), message)


def _reported(xp: Namespace, holds: Array, message: str | None) -> Array:
    if message is not None:
        check_all(xp, holds, message)
    return holds


class _Range(Constraint):
    _ends = "[]"

    def __init__(self, lower_bound: Operand | None = None, upper_bound: Operand | None = None) -> None:
        self.lower_bound, self.upper_bound = lower_bound, upper_bound

    def _checked(self, value: Any, message: str | None) -> Any:
        operands = value, self.lower_bound, self.upper_bound
        if not any(isinstance(x, Tensor) for x in operands):
            return _lies_within(*operands, self._ends, self.is_discrete)
        if not isinstance(value, Tensor):
            operands = broadcast_all(value, *[x for x in operands if isinstance(x, Tensor)])[0], *operands[1:]
        return _range_check(*operands, ends=self._ends, whole=self.is_discrete, message=message)

    def check(self, value: Tensor) -> Any:
        return self._checked(value, None)

    def require(self, value: Any, subject: str) -> None:
        holds = self._checked(value, self._complaint(subject))
        if not isinstance(holds, Tensor) and not holds:
            raise ArgumentError(f"{subject} must be {self._meaning()}, not {value}.")

    def _meaning(self) -> str:
        limits = [
            f"{words[end in '()']} {'its bound' if isinstance(bound, Tensor) else f'{bound:g}'}"
            for bound, end, words in zip((self.lower_bound, self.upper_bound), self._ends, _LIMITS, strict=True)
            if bound is not None
        ]
        return " and ".join([*["whole"] * self.is_discrete, *limits]) or "a number other than NaN"


_LIMITS = ("at least", "above"), ("at most", "below")


class interval(_Range):
    """From `lower_bound` to `upper_bound`, both included."""


class half_open_interval(_Range):
    """From `lower_bound` up to but not including `upper_bound`."""

    _ends = "[)"


class integer_interval(_Range):
    """The whole numbers from `lower_bound` to `upper_bound`."""

    is_discrete = True


class greater_than(_Range):
    """Above `lower_bound`."""

    _ends = "(]"


class greater_than_eq(_Range):
    """At least `lower_bound`."""


class less_than(_Range):
    """Below `upper_bound`."""

    _ends = "[)"

    def __init__(self, upper_bound: Operand) -> None:
        super().__init__(None, upper_bound)


class _Simplex(Constraint):
    event_dim = 1

    def check(self, value: Tensor) -> Tensor:
        return _simplex_check(value, message=None)

    def require(self, value: Any, subject: str) -> None:
        # Half precision cannot add up to 1 so closely.
        exact = value if value.dtype.itemsize > 2 else value.float() / value.float().sum(-1, keepdim=True)
        _simplex_check(exact, message=self._complaint(subject))

    def _meaning(self) -> str:
        return "vectors of probabilities that add up to 1"


class independent(Constraint):
    """Another constraint, with some more last dimensions counted as one value."""

    def __init__(self, base_constraint: Constraint, reinterpreted_batch_ndims: int) -> None:
        self.base_constraint, self.reinterpreted_batch_ndims = base_constraint, reinterpreted_batch_ndims
        self.is_discrete = base_constraint.is_discrete
        self.event_dim = base_constraint.event_dim + reinterpreted_batch_ndims

    def check(self, value: Tensor) -> Tensor:
        if value.ndim < self.event_dim:
            raise ShapeError(f"A value here has {self.event_dim} dimensions, and shape {value.shape} has fewer.")
        return self.base_constraint.check(value).all(tuple(range(-self.reinterpreted_batch_ndims, 0)))

    def require(self, value: Any, subject: str) -> None:
        self.base_constraint.require(value, subject)

    def _meaning(self) -> str:
        return self.base_constraint._meaning()


class multinomial(Constraint):
    """Vectors of counts that add up to at most `upper_bound`."""

    is_discrete, event_dim = True, 1

    def __init__(self, upper_bound: int) -> None:
        self.upper_bound = upper_bound

    def check(self, value: Tensor) -> Tensor:
        return (value >= 0).all(-1) & (value.sum(-1) <= self.upper_bound)

    def _meaning(self) -> str:
        return f"counts that add up to at most {self.upper_bound}"


class _Property(Constraint):
    def __init__(
        self, meaning: str, holds: Callable[[Tensor], Tensor], event_dim: int, is_discrete: bool = False
    ) -> None:
        self._words, self._holds, self.event_dim, self.is_discrete = meaning, holds, event_dim, is_discrete

    def check(self, value: Tensor) -> Tensor:
        return self._holds(value.detach())

    def _meaning(self) -> str:
        return self._words


def _is_square(x: Tensor) -> Tensor:
    return x.new_full(x.shape[:-2], x.shape[-1] == x.shape[-2], dtype=bool_)


@op()
def _mirrors_itself(xp: Namespace, x: Array) -> Array:
    x = xp.astype(x, xp.float64)
    return xp.all((x == x.mT) | (xp.abs(x - x.mT) <= 1e-6 + 1e-5 * xp.abs(x)), axis=(-2, -1))


def _is_symmetric(x: Tensor) -> Tensor:
    return _mirrors_itself(x) if x.shape[-1] == x.shape[-2] else _is_square(x)


def _is_lower(x: Tensor) -> Tensor:
    return (x.tril() == x).all((-2, -1))


dependent = _Dependent()
real = _Range()
real_vector = independent(real, 1)
positive = greater_than(0.0)
nonnegative = greater_than_eq(0.0)
unit_interval = interval(0.0, 1.0)
boolean = integer_interval(0, 1)
nonnegative_integer = integer_interval(0)
positive_integer = integer_interval(1)
simplex = _Simplex()
one_hot = _Property("vectors of zeros with a single 1", lambda x: boolean.check(x).all(-1) & (x.sum(-1) == 1), 1, True)
square = _Property("square matrices", _is_square, 2)
symmetric = _Property("symmetric matrices", _is_symmetric, 2)
lower_triangular = _Property("lower triangles", _is_lower, 2)
lower_cholesky = _Property(
    "lower triangles with a positive diagonal", lambda x: _is_lower(x) & (linalg.diagonal(x) > 0).all(-1), 2
)
positive_definite = _Property(
    "positive-definite matrices", lambda x: _is_symmetric(x) & (linalg.cholesky_ex(x).info == 0), 2
)
positive_semidefinite = _Property(
    "positive-semidefinite matrices", lambda x: _is_symmetric(x) & (linalg.eigvalsh(x) >= 0).all(-1), 2
)
