"""Weight normalization and spectral normalization, as parametrizations."""

from __future__ import annotations

from typing import Any

from gradcore import ops
from gradcore.core.checks import checked_axis, require_sizes
from gradcore.core.errors import ArgumentError
from gradcore.core.grad_mode import no_grad
from gradcore.core.tensor import Tensor
from gradcore.nn.functional import normalize
from gradcore.nn.module import Module
from gradcore.nn.parameter import require_sized
from gradcore.nn.utils.parametrize import M, register_parametrization

__all__ = ["spectral_norm", "weight_norm"]

#: The rounds of power iteration that find a new layer's singular vectors.
_FIRST_ROUNDS = 15


def weight_of(owner: str, module: Module, name: str) -> Tensor:
    weight = getattr(module, name, None)
    if not isinstance(weight, Tensor):
        raise ArgumentError(f"{owner} finds no tensor {name!r} in this {type(module).__name__}.")
    require_sized(owner, weight)
    return weight


class WeightNorm(Module):
    def __init__(self, dim: int | None) -> None:
        super().__init__()
        self.dim = dim

    def _lengths(self, weight: Tensor) -> Tensor:
        if self.dim in (None, -1):  # PyTorch reads −1 as the whole tensor.
            return ops.norm(weight)
        kept = checked_axis("weight_norm", self.dim or 0, weight.ndim)
        others = [axis for axis in range(weight.ndim) if axis != kept]
        return ops.norm(weight, 2, others, keepdim=True) if others else weight.abs()

    def forward(self, length: Tensor, direction: Tensor) -> Tensor:
        return direction * (length / self._lengths(direction))

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return self._lengths(weight), weight


class _OlderKeys:
    """Loads the keys that `nn.utils.weight_norm` gives."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __call__(self, module: Module, state: dict[str, Any], prefix: str, *rest: object) -> None:
        for n, older in enumerate((f"{prefix}{self.name}_g", f"{prefix}{self.name}_v")):
            if older in state:
                state[f"{prefix}parametrizations.{self.name}.original{n}"] = state.pop(older)


def weight_norm(module: M, name: str = "weight", dim: int | None = 0) -> M:
    """Train a weight as a length for each index of `dim`, and a direction (Salimans & Kingma, 2016)."""
    weight_of("weight_norm", module, name)
    register_parametrization(module, name, WeightNorm(dim), unsafe=True)
    module.register_load_state_dict_pre_hook(_OlderKeys(name))
    return module


def as_matrix(weight: Tensor, dim: int) -> Tensor:
    return weight.movedim(dim, 0).reshape(weight.shape[dim], -1)


def output_dim(module: Module, dim: int | None) -> int:
    """A transposed convolution has its outputs in dimension 1."""
    return int(getattr(module, "transposed", False)) if dim is None else dim


def random_direction(size: int, like: Tensor, eps: float) -> Tensor:
    return normalize(like.detach().new_empty(size).normal_(), dim=0, eps=eps)


@no_grad()
def iterate_power(matrix: Tensor, first: Tensor, second: Tensor, rounds: int, eps: float) -> None:
    """Bring estimates of the leading left and right singular vectors closer, in that order."""
    for _ in range(rounds):
        first.copy_(normalize(matrix @ second, dim=0, eps=eps))
        second.copy_(normalize(first @ matrix, dim=0, eps=eps))


def largest_singular_value(matrix: Tensor, u: Tensor, v: Tensor) -> Tensor:
    # Copies, since a second forward pass changes the vectors before the first one's gradient is taken.
    return ops.dot(u.clone(), matrix @ v.clone())


class SpectralNorm(Module):
    def __init__(self, weight: Tensor, n_power_iterations: int, dim: int, eps: float) -> None:
        super().__init__()
        self.n_power_iterations, self.dim, self.eps = n_power_iterations, dim, eps
        if weight.ndim > 1:
            matrix = as_matrix(weight.detach(), dim)
            for name, size in zip(("_u", "_v"), matrix.shape, strict=True):
                self.register_buffer(name, random_direction(size, weight, eps))
            iterate_power(matrix, self._u, self._v, _FIRST_ROUNDS, eps)

    def forward(self, weight: Tensor) -> Tensor:
        if weight.ndim == 1:
            return normalize(weight, dim=0, eps=self.eps)
        matrix = as_matrix(weight, self.dim)
        iterate_power(matrix, self._u, self._v, self.n_power_iterations * self.training, self.eps)
        return weight / largest_singular_value(matrix, self._u, self._v)


def spectral_norm(
    module: M, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> M:
    """Divide a weight by its largest singular value, whose estimate improves at each use in training (Miyato, 2018)."""
    require_sizes("spectral_norm", n_power_iterations=n_power_iterations)
    weight = weight_of("spectral_norm", module, name)
    return register_parametrization(
        module, name, SpectralNorm(weight, n_power_iterations, output_dim(module, dim), eps)
    )
