"""Cyclical rates (Smith, 2017)."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from gradcore.core.checks import require_choice, require_positive, require_range
from gradcore.optim.lr_scheduler.base import LRScheduler, attributes_of, cycles_beta1, per_group, set_momenta
from gradcore.optim.optimizer import Optimizer


class CyclicLR(LRScheduler):
    """Moves the rate in lines from `base_lr` to `max_lr` and back, again and again. Momentum, or β₁, does the opposite.

    The height stays with `mode="triangular"`, halves at each cycle with "triangular2", and is multiplied by `gamma` at
    each step with "exp_range". In their place, `scale_fn` gives it from the number of the "cycle", or of "iterations".
    """

    _optional = frozenset({"use_beta1", "base_momentums", "max_momentums"})

    def __init__(
        self,
        optimizer: Optimizer,
        base_lr: float | Sequence[float],
        max_lr: float | Sequence[float],
        step_size_up: int = 2000,
        step_size_down: int | None = None,
        mode: str = "triangular",
        gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        cycle_momentum: bool = True,
        base_momentum: float | Sequence[float] = 0.8,
        max_momentum: float | Sequence[float] = 0.9,
        last_epoch: int = -1,
    ) -> None:
        lows = per_group(self, "base_lr", base_lr, optimizer)
        self.max_lrs = per_group(self, "max_lr", max_lr, optimizer)
        self.base_momentums = per_group(self, "base_momentum", base_momentum, optimizer)
        self.max_momentums = per_group(self, "max_momentum", max_momentum, optimizer)
        step_size_down = step_size_up if step_size_down is None else step_size_down
        require_positive("CyclicLR", "step_size_up", step_size_up)
        require_range("CyclicLR", "step_size_down", step_size_down)
        require_choice("CyclicLR", "scale_mode", scale_mode, "cycle", "iterations")
        if scale_fn is None:
            require_choice("CyclicLR", "mode", mode, "triangular", "triangular2", "exp_range")
            scale_mode = "iterations" if mode == "exp_range" else "cycle"
        self.total_size = float(step_size_up + step_size_down)
        self.step_ratio = step_size_up / self.total_size
        self.mode, self.gamma, self._scale_fn_custom, self.scale_mode = mode, gamma, scale_fn, scale_mode
        self.cycle_momentum, self.use_beta1 = cycle_momentum, cycles_beta1(self, optimizer, cycle_momentum)
        if last_epoch == -1:
            for group, low in zip(optimizer.param_groups, lows, strict=True):
                group["initial_lr"] = low
        super().__init__(optimizer, last_epoch)

    def _height(self) -> float:
        """How far the rate is from `base_lr`, as a share of the way to `max_lr`."""
        done, along = divmod(self.last_epoch / self.total_size, 1)
        share = along / self.step_ratio if along <= self.step_ratio else (1 - along) / (1 - self.step_ratio)
        if self._scale_fn_custom is not None:
            return share * self._scale_fn_custom(int(done) + 1 if self.scale_mode == "cycle" else self.last_epoch)
        if self.mode == "exp_range":
            return share * self.gamma**self.last_epoch
        return float(share * 0.5**done) if self.mode == "triangular2" else share

    def get_lr(self) -> list[float]:
        return [low + (high - low) * self._height() for low, high in zip(self.base_lrs, self.max_lrs, strict=True)]

    def _set_others(self) -> None:
        if self.cycle_momentum:
            bounds = zip(self.base_momentums, self.max_momentums, strict=True)
            set_momenta(self.optimizer, [high - (high - low) * self._height() for low, high in bounds], self.use_beta1)

    def state_dict(self) -> dict[str, Any]:
        """A function given as `scale_fn` is left out. A callable object's attributes are kept."""
        return super().state_dict() | {"_scale_fn_custom": attributes_of(self._scale_fn_custom)}

    def _restore(self, state: Mapping[str, Any]) -> None:
        super()._restore({**state, "_scale_fn_custom": self._scale_fn_custom})
        if state["_scale_fn_custom"]:
            vars(self._scale_fn_custom).update(state["_scale_fn_custom"])
