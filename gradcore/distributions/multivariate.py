"""Gaussian distributions of vectors. They factor a matrix, which splits a compiled step as `linalg` does."""

from __future__ import annotations

from gradcore import linalg, ops
from gradcore.core.errors import ArgumentError, ShapeError
from gradcore.core.tensor import Tensor
from gradcore.distributions import constraints
from gradcore.distributions.distribution import Family, Sizes
from gradcore.distributions.real import LOG_ROOT_TAU
from gradcore.distributions.utils import lazy_property, normal_noise
from gradcore.ops.factors import identity_like
from gradcore.ops.operands import require_floating, require_matrices


def _times(matrices: Tensor, vectors: Tensor) -> Tensor:
    return (vectors.unsqueeze(-2) @ matrices.mT).squeeze(-2)


class Gaussian(Family):
    """A subclass says how far a point is from the mean, and how much space the distribution fills.

    What it keeps in private is not broadcast over the batch, so that a shared matrix is factored once.
    """

    support = constraints.real_vector
    has_rsample = True
    loc: Tensor
    #: The Cholesky factor of the covariance, and the factor's inverse.
    _factor: Tensor
    _whitener: Tensor

    def _begin(self, loc: Tensor, validate_args: bool | None, **others: Tensor) -> None:
        """Set the parameters, whose first dimension after the batch is as long as `loc`."""
        owner, given = type(self).__name__, {"loc": loc} | others
        require_floating(owner, *given.values())
        cuts = {name: x.ndim - self.arg_constraints[name].event_dim for name, x in given.items()}
        if any(cuts[name] < 0 or x.shape[cuts[name]] != loc.shape[-1] for name, x in given.items()):
            shapes = " and ".join(f"{name} {x.shape}" for name, x in given.items())
            raise ShapeError(f"{owner} got {shapes}, which must describe vectors of one length.")
        batch = ops.broadcast_shapes(*[x.shape[: cuts[name]] for name, x in given.items()])
        vars(self).update({name: x.expand(*batch, *x.shape[cuts[name] :]) for name, x in given.items()})
        super().__init__(batch, loc.shape[-1:], False)
        # The factorization shows whether a matrix is positive definite.
        checked = {name: x for name, x in given.items() if not name.endswith("_matrix")}
        self._check_as_given(validate_args, checked)
        for name in given.keys() - checked.keys() if self._validate_args else ():
            constraints.symmetric.require(given[name], f"{owner}'s {name}")

    def _factored(self, name: str, matrix: Tensor) -> list[Tensor]:
        try:
            factor = linalg.cholesky(matrix)
        except linalg.LinAlgError:
            if not self._validate_args:
                raise
            raise ArgumentError(
                f"{type(self).__name__}'s {name} must be positive definite. "
                "If rounding is the cause, add a little to its diagonal."
            ) from None
        return [factor, linalg.inv(factor)]

    def _squared_distance(self, offsets: Tensor) -> Tensor:
        return _times(self._whitener, offsets).square().sum(-1)

    def _log_width(self) -> Tensor:
        """Half the logarithm of the covariance's determinant."""
        return linalg.diagonal(self._factor).log().sum(-1)

    @property
    def _length(self) -> int:
        return int(self._event_shape[0])

    def _over_batch(self, matrix: Tensor) -> Tensor:
        return matrix.expand(*self._batch_shape, *matrix.shape[-2:])

    @property
    def mean(self) -> Tensor:
        return self.loc

    mode = mean

    @lazy_property
    def scale_tril(self) -> Tensor:
        """The lower Cholesky factor of the covariance."""
        return self._over_batch(self._factor)

    @lazy_property
    def covariance_matrix(self) -> Tensor:
        """The covariances between elements."""
        return self._over_batch(self._factor @ self._factor.mT)

    @lazy_property
    def precision_matrix(self) -> Tensor:
        """The inverse of the covariance."""
        return self._over_batch(self._whitener.mT @ self._whitener)

    def log_prob(self, value: Tensor) -> Tensor:
        distance = self._squared_distance(self._checked(value) - self.loc)
        return distance * -0.5 - self._log_width() - self._length * LOG_ROOT_TAU

    def entropy(self) -> Tensor:
        return (self._log_width() + self._length * (LOG_ROOT_TAU + 0.5)).expand(self._batch_shape)


class MultivariateNormal(Gaussian):
    """A Gaussian with mean `loc`, and one of a covariance, its inverse, or its lower Cholesky factor."""

    arg_constraints = {
        "loc": constraints.real_vector,
        "covariance_matrix": constraints.positive_definite,
        "precision_matrix": constraints.positive_definite,
        "scale_tril": constraints.lower_cholesky,
    }

    def __init__(
        self,
        loc: Tensor,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        offered = {
            "covariance_matrix": covariance_matrix,
            "precision_matrix": precision_matrix,
            "scale_tril": scale_tril,
        }
        given = {name: x for name, x in offered.items() if x is not None}
        if len(given) != 1:
            raise ArgumentError("MultivariateNormal takes one of covariance_matrix, precision_matrix and scale_tril.")
        ((name, matrix),) = given.items()
        require_matrices("MultivariateNormal", matrix, square=True)
        self._begin(loc, validate_args, **given)
        if scale_tril is not None:
            self._factor = matrix
        elif covariance_matrix is not None:
            self._factor, self._whitener = self._factored(name, matrix)
        else:  # Read from its far corner, the precision's factor is the transposed inverse of the covariance's.
            self._whitener, self._factor = (x.flip(-2, -1).mT for x in self._factored(name, matrix.flip(-2, -1)))

    @lazy_property
    def _whitener(self) -> Tensor:
        return linalg.solve_triangular(self._factor, identity_like(self._factor), upper=False)

    @property
    def variance(self) -> Tensor:
        return self._factor.square().sum(-1).expand(self.loc.shape)

    def rsample(self, sample_shape: Sizes = ()) -> Tensor:
        return self.loc + _times(self._factor, normal_noise(self._extended_shape(sample_shape), self.loc))


class LowRankMultivariateNormal(Gaussian):
    """A Gaussian whose covariance is `cov_factor @ cov_factor.mT + diag(cov_diag)`.

    Draws, `log_prob` and `entropy` factor only a matrix as large as the rank, by Woodbury's identity.
    """

    arg_constraints = {
        "loc": constraints.real_vector,
        "cov_factor": constraints.independent(constraints.real, 2),
        "cov_diag": constraints.independent(constraints.positive, 1),
    }

    def __init__(self, loc: Tensor, cov_factor: Tensor, cov_diag: Tensor, validate_args: bool | None = None) -> None:
        self._begin(loc, validate_args, cov_factor=cov_factor, cov_diag=cov_diag)
        self._directions, self._noise = cov_factor, cov_diag
        weighted = cov_factor.mT / cov_diag.unsqueeze(-2)
        self._small_factor, inverse = self._factored("covariance", weighted @ cov_factor + identity_like(cov_factor))
        self._correction = inverse @ weighted

    @lazy_property
    def _factor(self) -> Tensor:
        return linalg.cholesky(self._directions @ self._directions.mT + self._noise.diag_embed())

    @lazy_property
    def _whitener(self) -> Tensor:
        return linalg.inv(self._factor)

    def _squared_distance(self, offsets: Tensor) -> Tensor:
        return (offsets.square() / self._noise).sum(-1) - _times(self._correction, offsets).square().sum(-1)

    def _log_width(self) -> Tensor:
        return linalg.diagonal(self._small_factor).log().sum(-1) + self._noise.log().sum(-1) / 2

    @property
    def variance(self) -> Tensor:
        return (self._directions.square().sum(-1) + self._noise).expand(self.loc.shape)

    def rsample(self, sample_shape: Sizes = ()) -> Tensor:
        shape = self._extended_shape(sample_shape)
        shared = _times(self._directions, normal_noise((*shape[:-1], self._directions.shape[-1]), self.loc))
        return self.loc + shared + self._noise.sqrt() * normal_noise(shape, self.loc)
