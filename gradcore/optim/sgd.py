"""SGD and SGDW."""

from __future__ import annotations

from typing import Any, Unpack

from gradcore.core.arena import Arena
from gradcore.core.checks import require_fraction
from gradcore.core.dtypes import dtype
from gradcore.core.errors import ArgumentError
from gradcore.core.layout import Shape
from gradcore.core.tensor import Tensor
from gradcore.optim import rules
from gradcore.optim.checks import Hints, require_nonnegative
from gradcore.optim.decay import DEFAULT_DECAY, check_decoupling, decay_per_step, with_reference_lr
from gradcore.optim.groups import Group, Params
from gradcore.optim.stepping import Recipe, RuleOptimizer


class SGD(RuleOptimizer):
    """Stochastic gradient descent with L2: `b ← momentum·b + (1−dampening)·g`, then `w ← w − lr·b`."""

    _assumed_step = 1

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        arena: Arena | None = None,
        **hints: Unpack[Hints],
    ) -> None:
        defaults = {
            "lr": lr,
            "momentum": momentum,
            "dampening": dampening,
            "weight_decay": weight_decay,
            "nesterov": nesterov,
            "maximize": maximize,
        }
        super().__init__(params, defaults, arena, hints)

    def _validate(self, group: Group) -> None:
        owner = type(self).__name__
        require_nonnegative(owner, group, "lr", "momentum", "weight_decay")
        require_fraction(owner, "dampening", group["dampening"])
        check_decoupling(owner, group)

    def _completed(self, group: dict[str, Any]) -> dict[str, Any]:
        if group["nesterov"] and (not group["momentum"] or group["dampening"]):
            raise ArgumentError(
                f"{type(self).__name__} with nesterov=True needs momentum above 0 and no dampening, "
                f"not {group['momentum']} and {group['dampening']}."
            )
        return group

    def _recipe(self, group: Group) -> Recipe:
        state = ("step", "momentum_buffer") if group["momentum"] else ()
        return Recipe(rules.sgd, state, (("nesterov", bool(group["nesterov"])),), bool(group["maximize"]))

    def _numbers(self, group: Group) -> dict[str, float]:
        return {"lr": group["lr"], "momentum": group["momentum"], "dampening": group["dampening"], **self._decay(group)}

    def _decay(self, group: Group) -> dict[str, float]:
        return {"l2": group["weight_decay"]}

    def _fitted(self, p: Tensor, group: Group, name: str, old: Tensor | None) -> Tensor:
        # The count only tells whether the buffer is new, so it follows a user who drops the buffer or supplies one.
        new, state = super()._fitted(p, group, name, old), self.state[p]
        if old is None and name == "step" and state.get("momentum_buffer") is not None:
            new.fill_(1)
        elif old is None and name == "momentum_buffer" and state["step"].item():
            state["step"].zero_()
        return new


class SGDW(SGD):
    """SGD with decoupled weight decay, which stays out of the momentum. See `AdamW` for `fully_decoupled`."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = DEFAULT_DECAY,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        fully_decoupled: bool = False,
        reference_lr: float | None = None,
        arena: Arena | None = None,
        **hints: Unpack[Hints],
    ) -> None:
        defaults = {
            "lr": lr,
            "momentum": momentum,
            "dampening": dampening,
            "weight_decay": weight_decay,
            "nesterov": nesterov,
            "maximize": maximize,
            "fully_decoupled": fully_decoupled,
            "reference_lr": reference_lr,
        }
        RuleOptimizer.__init__(self, params, defaults, arena, hints)

    def _completed(self, group: dict[str, Any]) -> dict[str, Any]:
        return with_reference_lr(type(self).__name__, super()._completed(group))

    def _decay(self, group: Group) -> dict[str, float]:
        return {"decay": decay_per_step(group)}


class ASGD(RuleOptimizer):
    """SGD at the falling rate `lr / (1 + lambd * lr * t) ** alpha`, which times `lambd` also shrinks the weights.

    `state[p]["ax"]` is the average of a parameter from step `t0` on. `weight_decay` is L2.
    """

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        lambd: float = 1e-4,
        alpha: float = 0.75,
        t0: float = 1e6,
        weight_decay: float = 0,
        *,
        maximize: bool = False,
        arena: Arena | None = None,
        **hints: Unpack[Hints],
    ) -> None:
        defaults = {
            "lr": lr,
            "lambd": lambd,
            "alpha": alpha,
            "t0": t0,
            "weight_decay": weight_decay,
            "maximize": maximize,
        }
        super().__init__(params, defaults, arena, hints)

    def _validate(self, group: Group) -> None:
        require_nonnegative(type(self).__name__, group, "lr", "lambd", "alpha", "t0", "weight_decay")

    def _recipe(self, group: Group) -> Recipe:
        return Recipe(rules.asgd, ("step", "eta", "mu", "ax"), maximize=bool(group["maximize"]))

    def _numbers(self, group: Group) -> dict[str, float]:
        return {name: group[name] for name in ("lr", "lambd", "alpha", "t0")} | {"l2": group["weight_decay"]}

    def _state_form(self, p: Tensor, name: str) -> tuple[Shape, dtype]:
        return super()._state_form(p, "step" if name in ("eta", "mu") else name)

    def _initial_value(self, group: Group, name: str) -> float:
        return float(group["lr"] if name == "eta" else name == "mu")
