"""The older forms of `nn.utils.parametrizations`, which compute the weight before each call and have other keys."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeVar

from gradcore.core.checks import require_sizes
from gradcore.core.errors import ArgumentError
from gradcore.core.grad_mode import no_grad
from gradcore.core.tensor import Tensor
from gradcore.nn.module import Module
from gradcore.nn.parameter import Parameter
from gradcore.nn.utils import parametrizations as norms
from gradcore.nn.utils.parametrize import M

H = TypeVar("H", "_WeightNorm", "_SpectralNorm")


@dataclass
class _WeightNorm:
    name: str
    norm: norms.WeightNorm

    def weight(self, module: Module) -> Tensor:
        return self.norm.forward(getattr(module, f"{self.name}_g"), getattr(module, f"{self.name}_v"))

    def __call__(self, module: Module, args: object) -> None:
        setattr(module, self.name, self.weight(module))


@dataclass
class _SpectralNorm:
    name: str
    rounds: int
    dim: int
    eps: float

    def weight(self, module: Module, rounds: int = 0) -> Tensor:
        weight, u, v = (getattr(module, f"{self.name}_{part}") for part in ("orig", "u", "v"))
        matrix = norms.as_matrix(weight, self.dim)
        norms.iterate_power(matrix.T, v, u, rounds, self.eps)
        normalized: Tensor = weight / norms.largest_singular_value(matrix, u, v)
        return normalized

    def __call__(self, module: Module, args: object) -> None:
        setattr(module, self.name, self.weight(module, self.rounds * module.training))


def _taken(owner: str, module: Module, name: str) -> Any:
    weight = norms.weight_of(owner, module, name)
    if name not in module._parameters:
        raise ArgumentError(
            f"{owner} needs {name} to be a parameter. This {type(module).__name__}'s is computed already."
        )
    delattr(module, name)
    return weight


def weight_norm(module: M, name: str = "weight", dim: int | None = 0) -> M:
    """Train a weight as a length for each index of `dim`, `weight_g`, and a direction, `weight_v`."""
    hook = _WeightNorm(name, norms.WeightNorm(dim))
    length, direction = hook.norm.right_inverse(norms.weight_of("weight_norm", module, name).detach())
    _taken("weight_norm", module, name)
    module.register_parameter(f"{name}_g", Parameter(length))
    module.register_parameter(f"{name}_v", Parameter(direction))
    hook(module, ())
    module.register_forward_pre_hook(hook)
    return module


def spectral_norm(
    module: M, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> M:
    """Divide `weight_orig` by its largest singular value, which `weight_u` and `weight_v` estimate."""
    require_sizes("spectral_norm", n_power_iterations=n_power_iterations)
    hook = _SpectralNorm(name, n_power_iterations, norms.output_dim(module, dim), eps)
    sizes = norms.as_matrix(norms.weight_of("spectral_norm", module, name).detach(), hook.dim).shape
    weight = _taken("spectral_norm", module, name)
    module.register_parameter(f"{name}_orig", weight)
    # Until the first call this shows the parameter's memory, so that code which initializes `weight` still works.
    setattr(module, name, weight.detach())
    for part, size in zip("uv", sizes, strict=True):
        module.register_buffer(f"{name}_{part}", norms.random_direction(size, weight, eps))
    module.register_forward_pre_hook(hook)
    return module


@no_grad()
def _remove(owner: str, module: Module, name: str, kind: type[H], *parts: str) -> None:
    found = [hook.function for hook in module._forward_pre_hooks if isinstance(hook.function, kind)]
    if (own := next((hook for hook in found if hook.name == name), None)) is None:
        raise ArgumentError(f"This {type(module).__name__} has no {owner} of {name!r} to remove.")
    weight = own.weight(module)
    module._forward_pre_hooks = tuple(hook for hook in module._forward_pre_hooks if hook.function is not own)
    for attribute in (name, *(f"{name}_{part}" for part in parts)):
        delattr(module, attribute)
    module.register_parameter(name, Parameter(weight))


def remove_weight_norm(module: M, name: str = "weight") -> M:
    """Undo `weight_norm`, and keep the weight that it gives now."""
    _remove("weight_norm", module, name, _WeightNorm, "g", "v")
    return module


def remove_spectral_norm(module: M, name: str = "weight") -> M:
    """Undo `spectral_norm`, and keep the weight that it gives now."""
    _remove("spectral_norm", module, name, _SpectralNorm, "orig", "u", "v")
    return module
