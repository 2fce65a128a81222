"""RMSprop and Adagrad."""

from __future__ import annotations

from typing import Any, Unpack

from gradcore.core.arena import Arena
from gradcore.core.checks import require_fraction
from gradcore.core.errors import ArgumentError
from gradcore.optim import rules
from gradcore.optim.checks import Hints, require_nonnegative
from gradcore.optim.groups import Group, Params
from gradcore.optim.stepping import Recipe, RuleOptimizer


class RMSprop(RuleOptimizer):
    """Divides each gradient by the root of its running mean square, or with `centered` of its running variance.

    `weight_decay` is L2.
    """

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        *,
        maximize: bool = False,
        arena: Arena | None = None,
        **hints: Unpack[Hints],
    ) -> None:
        defaults = {
            "lr": lr,
            "alpha": alpha,
            "eps": eps,
            "weight_decay": weight_decay,
            "momentum": momentum,
            "centered": centered,
        }
        super().__init__(params, defaults | {"maximize": maximize}, arena, hints)

    def _validate(self, group: Group) -> None:
        require_nonnegative(type(self).__name__, group, "lr", "eps", "weight_decay", "momentum")
        require_fraction(type(self).__name__, "alpha", group["alpha"])

    def _recipe(self, group: Group) -> Recipe:
        optional = {"grad_avg": group["centered"], "momentum_buffer": group["momentum"]}
        state = ("step", "square_avg", *(name for name, wanted in optional.items() if wanted))
        return Recipe(rules.rmsprop, state, (("centered", bool(group["centered"])),), bool(group["maximize"]))

    def _numbers(self, group: Group) -> dict[str, float]:
        return {name: group[name] for name in ("lr", "alpha", "eps", "momentum")} | {"l2": group["weight_decay"]}


class Adagrad(RuleOptimizer):
    """Divides each gradient by the root of the sum of its squares so far. `weight_decay` is L2."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        *,
        maximize: bool = False,
        arena: Arena | None = None,
        **hints: Unpack[Hints],
    ) -> None:
        defaults = {"lr": lr, "lr_decay": lr_decay, "weight_decay": weight_decay, "eps": eps, "maximize": maximize}
        super().__init__(params, defaults | {"initial_accumulator_value": initial_accumulator_value}, arena, hints)

    def _validate(self, group: Group) -> None:
        names = ("lr", "lr_decay", "weight_decay", "initial_accumulator_value", "eps")
        require_nonnegative(type(self).__name__, group, *names)

    def _completed(self, group: dict[str, Any]) -> dict[str, Any]:
        if group["initial_accumulator_value"] != self.defaults["initial_accumulator_value"]:
            raise ArgumentError(
                "Adagrad takes one initial_accumulator_value for all groups. Give it to Adagrad itself."
            )
        return group

    def _recipe(self, group: Group) -> Recipe:
        return Recipe(rules.adagrad, ("step", "sum"), maximize=bool(group["maximize"]))

    def _numbers(self, group: Group) -> dict[str, float]:
        return {"lr": group["lr"], "eps": group["eps"], "lr_decay": group["lr_decay"], "l2": group["weight_decay"]}

    def _initial_value(self, group: Group, name: str) -> float:
        return float(self.defaults["initial_accumulator_value"]) if name == "sum" else 0.0
