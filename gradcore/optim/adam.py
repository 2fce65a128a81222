"""Adam and its variants."""

from __future__ import annotations

from typing import Any, Unpack

from gradcore.core.arena import Arena
from gradcore.core.checks import require_length, require_range
from gradcore.core.dtypes import dtype
from gradcore.core.layout import Shape
from gradcore.core.tensor import Tensor
from gradcore.optim import rules
from gradcore.optim.checks import Hints, require_nonnegative
from gradcore.optim.decay import DEFAULT_DECAY, check_decoupling, decay_per_step, with_reference_lr
from gradcore.optim.groups import Group, Params
from gradcore.optim.stepping import Recipe, RuleOptimizer


class _WithMoments(RuleOptimizer):
    def _validate(self, group: Group) -> None:
        owner = type(self).__name__
        decays = [name for name in ("momentum_decay", "weight_decay") if name in self.defaults]
        require_nonnegative(owner, group, "lr", "eps", *decays)
        require_length(owner, "betas", group["betas"], 2)
        require_range(owner, "betas[0]", group["betas"][0], below=1)
        require_range(owner, "betas[1]", group["betas"][1], below=1)
        check_decoupling(owner, group)

    def _numbers(self, group: Group) -> dict[str, float]:
        beta1, beta2 = group["betas"]
        numbers = {"lr": group["lr"], "beta1": beta1, "beta2": beta2, "eps": group["eps"]}
        if "decoupled_weight_decay" in self.defaults and group["decoupled_weight_decay"]:
            numbers["decay"] = decay_per_step(group)
        elif "weight_decay" in self.defaults:
            numbers["l2"] = group["weight_decay"]
        return numbers


class Adam(_WithMoments):
    """Adam. `weight_decay` is an L2 penalty that joins the gradient, unless `decoupled_weight_decay` is set."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        decoupled_weight_decay: bool = False,
        arena: Arena | None = None,
        **hints: Unpack[Hints],
    ) -> None:
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "amsgrad": amsgrad,
            "maximize": maximize,
            "decoupled_weight_decay": decoupled_weight_decay,
        }
        super().__init__(params, defaults, arena, hints)

    def _recipe(self, group: Group) -> Recipe:
        peak = ("max_exp_avg_sq",) if group["amsgrad"] else ()
        return Recipe(rules.adam, ("step", "exp_avg", "exp_avg_sq", *peak), maximize=bool(group["maximize"]))


class AdamW(Adam):
    """Adam with decoupled weight decay. At a parameter's own step t, counted from 1, with λ for `weight_decay`:

    ```text
    w ← w − lr·λ·w
    m ← β₁·m + (1−β₁)·g          v ← β₂·v + (1−β₂)·g²
    w ← w − lr · (m / (1−β₁ᵗ)) / (√(v / (1−β₂ᵗ)) + ε)
    ```

    The corrections 1−βᵗ are computed in float64. `amsgrad` divides by the largest v so far.

    With `fully_decoupled`, the decay is `lr / reference_lr * weight_decay`, as in Loshchilov & Hutter (2019): it
    follows the schedule, and not the size of the rate. `weight_decay` must then be given, since 0.01 would be huge.
    `reference_lr` defaults to a group's first `lr`, and is saved with the state.
    """

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = DEFAULT_DECAY,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        fully_decoupled: bool = False,
        reference_lr: float | None = None,
        arena: Arena | None = None,
        **hints: Unpack[Hints],
    ) -> None:
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "amsgrad": amsgrad,
            "maximize": maximize,
            "decoupled_weight_decay": True,
            "fully_decoupled": fully_decoupled,
            "reference_lr": reference_lr,
        }
        RuleOptimizer.__init__(self, params, defaults, arena, hints)

    def _completed(self, group: dict[str, Any]) -> dict[str, Any]:
        return with_reference_lr(type(self).__name__, group)

    def _loaded_group(self, group: Group, saved: Group) -> dict[str, Any]:
        return super()._loaded_group(group, saved) | {"decoupled_weight_decay": True}


class NAdam(_WithMoments):
    """Adam with Nesterov's momentum, which rises to β₁ at a pace that `momentum_decay` sets."""

    def __init__(
        self,
        params: Params,
        lr: float = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum_decay: float = 4e-3,
        decoupled_weight_decay: bool = False,
        *,
        maximize: bool = False,
        arena: Arena | None = None,
        **hints: Unpack[Hints],
    ) -> None:
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "momentum_decay": momentum_decay,
            "decoupled_weight_decay": decoupled_weight_decay,
            "maximize": maximize,
        }
        super().__init__(params, defaults, arena, hints)

    def _recipe(self, group: Group) -> Recipe:
        return Recipe(rules.nadam, ("step", "mu_product", "exp_avg", "exp_avg_sq"), maximize=bool(group["maximize"]))

    def _numbers(self, group: Group) -> dict[str, float]:
        return super()._numbers(group) | {"momentum_decay": group["momentum_decay"]}

    def _state_form(self, p: Tensor, name: str) -> tuple[Shape, dtype]:
        return super()._state_form(p, "step" if name == "mu_product" else name)

    def _initial_value(self, group: Group, name: str) -> float:
        return float(name == "mu_product")


class RAdam(_WithMoments):
    """Adam that needs no warm-up: it starts as SGD with momentum, and scales by `v` as that becomes reliable."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        *,
        maximize: bool = False,
        arena: Arena | None = None,
        **hints: Unpack[Hints],
    ) -> None:
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "decoupled_weight_decay": decoupled_weight_decay,
            "maximize": maximize,
        }
        super().__init__(params, defaults, arena, hints)

    def _recipe(self, group: Group) -> Recipe:
        return Recipe(rules.radam, ("step", "exp_avg", "exp_avg_sq"), maximize=bool(group["maximize"]))


class Adamax(_WithMoments):
    """Adam that divides by a fading maximum of each gradient's size. `weight_decay` is L2."""

    def __init__(
        self,
        params: Params,
        lr: float = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        *,
        maximize: bool = False,
        arena: Arena | None = None,
        **hints: Unpack[Hints],
    ) -> None:
        defaults = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay, "maximize": maximize}
        super().__init__(params, defaults, arena, hints)

    def _recipe(self, group: Group) -> Recipe:
        return Recipe(rules.adamax, ("step", "exp_avg", "exp_inf"), maximize=bool(group["maximize"]))


class SparseAdam(_WithMoments):
    """Adam for embeddings: a row whose gradient is all zeros keeps its weights and its moments.

    Gradients are dense, so a step takes time in proportion to the whole table.
    """

    _elementwise = False

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        maximize: bool = False,
        *,
        arena: Arena | None = None,
    ) -> None:
        super().__init__(params, {"lr": lr, "betas": betas, "eps": eps, "maximize": maximize}, arena, {})

    def _recipe(self, group: Group) -> Recipe:
        return Recipe(rules.sparse_adam, ("step", "exp_avg", "exp_avg_sq"), maximize=bool(group["maximize"]))
