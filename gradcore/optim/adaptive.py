"""Optimizers that give each weight a rate of its own, apart from Adam's family."""

from __future__ import annotations

from typing import Any, Unpack

from gradcore.core.arena import Arena
from gradcore.core.checks import require_fraction, require_length, require_range
from gradcore.core.dtypes import dtype
from gradcore.core.errors import ArgumentError
from gradcore.core.layout import Shape
from gradcore.core.tensor import Tensor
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
            "maximize": maximize,
        }
        super().__init__(params, defaults, arena, hints)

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


class Adadelta(RuleOptimizer):
    """Scales each gradient by the size of recent steps over that of recent gradients. `weight_decay` is L2."""

    def __init__(
        self,
        params: Params,
        lr: float = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        *,
        maximize: bool = False,
        arena: Arena | None = None,
        **hints: Unpack[Hints],
    ) -> None:
        defaults = {"lr": lr, "rho": rho, "eps": eps, "weight_decay": weight_decay, "maximize": maximize}
        super().__init__(params, defaults, arena, hints)

    def _validate(self, group: Group) -> None:
        require_nonnegative(type(self).__name__, group, "lr", "eps", "weight_decay")
        require_fraction(type(self).__name__, "rho", group["rho"])

    def _recipe(self, group: Group) -> Recipe:
        return Recipe(rules.adadelta, ("step", "square_avg", "acc_delta"), maximize=bool(group["maximize"]))

    def _numbers(self, group: Group) -> dict[str, float]:
        return {"lr": group["lr"], "rho": group["rho"], "eps": group["eps"], "l2": group["weight_decay"]}


class Adafactor(RuleOptimizer):
    """Keeps a matrix's mean squares by row and by column only, and moves weights in proportion to their size.

    That proportion is at most `lr`, and at most 1/√t. `eps` is the least root of a mean square, by default the dtype's
    `eps`, and the least size that weights count as. `d` limits the size of a step. `weight_decay` is decoupled.
    """

    _elementwise = False
    _recipe_varies = True

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        beta2_decay: float = -0.8,
        eps: tuple[float | None, float] = (None, 1e-3),
        d: float = 1.0,
        weight_decay: float = 0.0,
        *,
        maximize: bool = False,
        arena: Arena | None = None,
        **hints: Unpack[Hints],
    ) -> None:
        defaults = {
            "lr": lr,
            "beta2_decay": beta2_decay,
            "eps": eps,
            "d": d,
            "weight_decay": weight_decay,
            "maximize": maximize,
        }
        super().__init__(params, defaults, arena, hints)

    def _validate(self, group: Group) -> None:
        owner = type(self).__name__
        require_nonnegative(owner, group, "lr", "weight_decay")
        require_length(owner, "eps", group["eps"], 2)
        require_range(owner, "eps[0]", group["eps"][0] or 0)
        require_range(owner, "eps[1]", group["eps"][1])
        if not group["beta2_decay"] <= 0 or not group["d"] >= 1:
            raise ArgumentError(
                f"{owner} needs beta2_decay <= 0 and d >= 1, not {group['beta2_decay']} and {group['d']}."
            )

    def _recipe(self, group: Group) -> Recipe:
        return Recipe(rules.adafactor, ("step", "row_var", "col_var"), maximize=bool(group["maximize"]))

    def _recipe_for(self, group: Group, p: Tensor) -> Recipe:
        return self._recipe(group) if p.ndim > 1 else self._recipe(group)._replace(state=("step", "variance"))

    def _numbers(self, group: Group) -> dict[str, float]:
        (eps, least_size), lr = group["eps"], group["lr"]
        numbers = {
            "lr": lr,
            "beta2_decay": group["beta2_decay"],
            "clip": group["d"],
            "decay": lr * group["weight_decay"],
        }
        return numbers | {"least_size": least_size} | ({} if eps is None else {"eps": eps})

    def _state_form(self, p: Tensor, name: str) -> tuple[Shape, dtype]:
        shape, kind = super()._state_form(p, name)
        reduced = {"row_var": p.ndim - 1, "col_var": p.ndim - 2}.get(name)
        return tuple([1 if axis == reduced else n for axis, n in enumerate(shape)]), kind


class Rprop(RuleOptimizer):
    """Moves each weight against the sign of its gradient, by a size that starts at `lr`.

    The size is multiplied by `etas[0]` when the sign turns and by `etas[1]` when it holds, within `step_sizes`.
    """

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        etas: tuple[float, float] = (0.5, 1.2),
        step_sizes: tuple[float, float] = (1e-6, 50),
        *,
        maximize: bool = False,
        arena: Arena | None = None,
        **hints: Unpack[Hints],
    ) -> None:
        defaults = {"lr": lr, "etas": etas, "step_sizes": step_sizes, "maximize": maximize}
        super().__init__(params, defaults, arena, hints)

    def _validate(self, group: Group) -> None:
        owner = type(self).__name__
        require_nonnegative(owner, group, "lr")
        require_length(owner, "etas", group["etas"], 2)
        require_length(owner, "step_sizes", group["step_sizes"], 2)
        if not 0 < group["etas"][0] < 1 < group["etas"][1]:
            raise ArgumentError(f"{owner} needs 0 < etas[0] < 1 < etas[1], not {group['etas']}.")

    def _recipe(self, group: Group) -> Recipe:
        return Recipe(rules.rprop, ("step", "prev", "step_size"), maximize=bool(group["maximize"]))

    def _numbers(self, group: Group) -> dict[str, float]:
        return dict(zip(("shrink", "grow", "least", "most"), (*group["etas"], *group["step_sizes"]), strict=True))

    def _initial_value(self, group: Group, name: str) -> float:
        return float(group["lr"]) if name == "step_size" else 0.0
