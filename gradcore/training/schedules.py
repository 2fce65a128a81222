"""The learning-rate schedules that have a name. Each moves at every step."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from gradcore.core.errors import ArgumentError
from gradcore.optim import Optimizer, lr_scheduler, normalized_weight_decay
from gradcore.optim.lr_scheduler import LRScheduler

#: Makes a scheduler from the optimizer and the number of steps in the whole run.
Schedule: TypeAlias = Callable[[Optimizer, int], LRScheduler | None]

NAMES = ("constant", "step", "cosine", "restarts", "one-cycle")


def named(
    name: str, epochs: int, *, restart_period: int = 10, restart_mult: int = 2, normalized: bool = False
) -> Schedule:
    """With `normalized`, each group's `weight_decay` is divided by the root of the steps in a period."""
    if name not in NAMES:
        raise ArgumentError(f"There is no schedule {name!r}. Use {', '.join(NAMES)}.")

    def make(optimizer: Optimizer, steps: int) -> LRScheduler | None:
        if name == "restarts":
            norms = [group["weight_decay"] for group in optimizer.param_groups] if normalized else None
            period = restart_period * (steps // epochs)
            return lr_scheduler.CosineAnnealingWarmRestarts(optimizer, period, restart_mult, normalized_decay=norms)
        for group in optimizer.param_groups if normalized else ():
            group["weight_decay"] = normalized_weight_decay(group["weight_decay"], steps)
        if name == "step":
            return lr_scheduler.MultiStepLR(optimizer, [max(steps * tenths // 10, 1) for tenths in (3, 6, 8)])
        if name == "one-cycle":
            peaks = [group["lr"] for group in optimizer.param_groups]
            return lr_scheduler.OneCycleLR(optimizer, peaks, steps, cycle_momentum=False)
        return lr_scheduler.CosineAnnealingLR(optimizer, steps) if name == "cosine" else None

    return make
