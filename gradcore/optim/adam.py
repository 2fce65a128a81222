"""Adam and AdamW."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from gradcore.core.arena import Arena
from gradcore.core.errors import ArgumentError
from gradcore.optim import rules
from gradcore.optim.checks import require_nonnegative, require_range
from gradcore.optim.groups import Recipe
from gradcore.optim.optimizer import Optimizer, Params


class AdamW(Optimizer):
    """Adam with decoupled weight decay: each step first shrinks the weights by `lr * weight_decay`."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        *,
        arena: Arena | None = None,
        foreach: bool | None = None,
        fused: bool | None = None,
    ) -> None:
        super().__init__(params, {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}, arena=arena)

    def _validate(self, group: Mapping[str, Any]) -> None:
        require_nonnegative("AdamW", group, "lr", "eps", "weight_decay")
        if not isinstance(group["betas"], tuple | list) or len(group["betas"]) != 2:
            raise ArgumentError(f"AdamW needs two betas, not {group['betas']!r}.")
        for position, beta in enumerate(group["betas"]):
            require_range("AdamW", f"betas[{position}]", beta, below=1)

    def _recipe(self, group: Mapping[str, Any]) -> Recipe:
        return Recipe(rules.adam, ("exp_avg", "exp_avg_sq"))

    def _numbers(self, group: Mapping[str, Any]) -> dict[str, float]:
        lr, (beta1, beta2) = group["lr"], group["betas"]
        return {"lr": lr, "beta1": beta1, "beta2": beta2, "eps": group["eps"], "decay": lr * group["weight_decay"]}
