"""Adam and AdamW."""

from __future__ import annotations

from typing import Any, Unpack

from gradcore.core.arena import Arena
from gradcore.core.checks import require_length, require_range
from gradcore.optim import rules
from gradcore.optim.checks import Hints, require_nonnegative
from gradcore.optim.decay import DEFAULT_DECAY, check_decoupling, decay_per_step, with_reference_lr
from gradcore.optim.groups import Group, Params
from gradcore.optim.stepping import Recipe, RuleOptimizer


class Adam(RuleOptimizer):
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
        }
        super().__init__(params, defaults | {"decoupled_weight_decay": decoupled_weight_decay}, arena, hints)

    def _validate(self, group: Group) -> None:
        owner = type(self).__name__
        require_nonnegative(owner, group, "lr", "eps", "weight_decay")
        require_length(owner, "betas", group["betas"], 2)
        require_range(owner, "betas[0]", group["betas"][0], below=1)
        require_range(owner, "betas[1]", group["betas"][1], below=1)
        check_decoupling(owner, group)

    def _recipe(self, group: Group) -> Recipe:
        peak = ("max_exp_avg_sq",) if group["amsgrad"] else ()
        return Recipe(rules.adam, ("step", "exp_avg", "exp_avg_sq", *peak), maximize=bool(group["maximize"]))

    def _numbers(self, group: Group) -> dict[str, float]:
        beta1, beta2 = group["betas"]
        numbers = {"lr": group["lr"], "beta1": beta1, "beta2": beta2, "eps": group["eps"]}
        if group["decoupled_weight_decay"]:
            numbers["decay"] = decay_per_step(group)
        else:
            numbers["l2"] = group["weight_decay"]
        return numbers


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
        }
        decoupling = {"decoupled_weight_decay": True, "fully_decoupled": fully_decoupled, "reference_lr": reference_lr}
        RuleOptimizer.__init__(self, params, defaults | decoupling, arena, hints)

    def _completed(self, group: dict[str, Any]) -> dict[str, Any]:
        return with_reference_lr(type(self).__name__, group)

    def _loaded_group(self, group: Group, saved: Group) -> dict[str, Any]:
        return super()._loaded_group(group, saved) | {"decoupled_weight_decay": True}
