"""Muon."""

from __future__ import annotations

from gradcore.core.arena import Arena
from gradcore.core.checks import require_choice, require_count, require_fraction, require_length, require_range
from gradcore.core.errors import ShapeError
from gradcore.optim import rules
from gradcore.optim.checks import require_nonnegative
from gradcore.optim.decay import decay_per_step
from gradcore.optim.groups import Group, Params
from gradcore.optim.stepping import Recipe, RuleOptimizer


class Muon(RuleOptimizer):
    """Orthogonalized momentum, for the weight matrices of hidden layers. Give the other parameters to AdamW.

    The rate is scaled by √max(1, rows / columns), or with `adjust_lr_fn="match_rms_adamw"` by 0.2·√max(rows, columns).
    """

    _elementwise = False

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        ns_coefficients: tuple[float, float, float] = (3.4445, -4.775, 2.0315),
        eps: float = 1e-7,
        ns_steps: int = 5,
        adjust_lr_fn: str | None = None,
        *,
        arena: Arena | None = None,
    ) -> None:
        defaults = {"lr": lr, "weight_decay": weight_decay, "momentum": momentum, "nesterov": nesterov, "eps": eps}
        iteration = {"ns_coefficients": ns_coefficients, "ns_steps": ns_steps, "adjust_lr_fn": adjust_lr_fn}
        super().__init__(params, {**defaults, **iteration}, arena, {})

    def _validate(self, group: Group) -> None:
        require_nonnegative("Muon", group, "lr", "weight_decay", "eps")
        require_fraction("Muon", "momentum", group["momentum"])
        require_length("Muon", "ns_coefficients", group["ns_coefficients"], 3)
        require_count("Muon", "ns_steps", group["ns_steps"], least=0)
        require_range("Muon", "ns_steps", group["ns_steps"], below=100)
        require_choice("Muon", "adjust_lr_fn", group["adjust_lr_fn"], None, "original", "match_rms_adamw")
        for p in group["params"]:
            if p.ndim != 2:
                raise ShapeError(f"Muon updates matrices, and got a parameter of shape {p.shape}. Give that to AdamW.")

    def _recipe(self, group: Group) -> Recipe:
        switches = {
            "iterations": int(group["ns_steps"]),
            "nesterov": bool(group["nesterov"]),
            "match_rms": group["adjust_lr_fn"] == "match_rms_adamw",
        }
        return Recipe(rules.muon, ("momentum_buffer",), tuple(switches.items()))

    def _numbers(self, group: Group) -> dict[str, float]:
        numbers = {name: group[name] for name in ("lr", "momentum", "eps")} | {"decay": decay_per_step(group)}
        return numbers | dict(zip(("linear", "cubic", "quintic"), group["ns_coefficients"], strict=True))
