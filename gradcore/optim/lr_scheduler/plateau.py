"""Lowering the rate when a metric stops improving."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import SupportsFloat

from gradcore.core.checks import require_choice, require_count, require_range
from gradcore.optim.lr_scheduler.base import LRScheduler, per_group
from gradcore.optim.optimizer import Optimizer


class ReduceLROnPlateau(LRScheduler):
    """Multiplies the rate by `factor` once the metric has failed to improve more than `patience` times in a row."""

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float | Sequence[float] = 0,
        eps: float = 1e-8,
    ) -> None:
        owner = "ReduceLROnPlateau"
        self.min_lrs = per_group(self, "min_lr", min_lr, optimizer)
        self.default_min_lr = None if isinstance(min_lr, Sequence) else min_lr
        require_choice(owner, "mode", mode, "min", "max")
        require_choice(owner, "threshold_mode", threshold_mode, "rel", "abs")
        require_range(owner, "factor", factor, below=1)
        require_count(owner, "patience", patience, least=0)
        require_count(owner, "cooldown", cooldown, least=0)
        for name, value in [("threshold", threshold), ("eps", eps), *(("min_lr", least) for least in self.min_lrs)]:
            require_range(owner, name, value)
        self.optimizer, self.mode, self.factor, self.patience = optimizer, mode, factor, patience
        self.threshold, self.threshold_mode, self.cooldown, self.eps = threshold, threshold_mode, cooldown, eps
        self.best = math.inf if mode == "min" else -math.inf
        self.last_epoch = self.num_bad_epochs = self.cooldown_counter = 0
        self._last_lr = self._rates()

    # Subclasses written for PyTorch extend these two.

    def _is_better(self, metric: float, best: float) -> bool:
        margin = -self.threshold if self.mode == "min" else self.threshold
        bar = best * (1 + margin) if self.threshold_mode == "rel" else best + margin
        return metric < bar if self.mode == "min" else metric > bar

    def _reduce_lr(self, epoch: int) -> None:
        rates = self._rates()
        lowered = [max(rate * self.factor, floor) for rate, floor in zip(rates, self.min_lrs, strict=True)]
        self._set_rates([new if old - new > self.eps else old for old, new in zip(rates, lowered, strict=True)])

    def _floors(self) -> list[float]:
        if len(self.min_lrs) != len(self.optimizer.param_groups) and self.default_min_lr is not None:
            return per_group(self, "min_lr", self.default_min_lr, self.optimizer)
        return per_group(self, "min_lr", self.min_lrs, self.optimizer)

    def step(self, metrics: SupportsFloat) -> None:  # type: ignore[override]
        """Take the latest value of the metric."""
        metric, self.min_lrs = float(metrics), self._floors()
        self.last_epoch += 1
        if self._is_better(metric, self.best):
            self.best, self.num_bad_epochs = metric, 0
        else:
            self.num_bad_epochs += 1
        if self.cooldown_counter > 0:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        if self.num_bad_epochs > self.patience:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
            self._reduce_lr(self.last_epoch)
        self._last_lr = self._rates()
