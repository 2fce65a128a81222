"""How long and in what steps a Trainer trains, checked once."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from gradcore.core.errors import ArgumentError
from gradcore.optim.checks import require_count, require_positive, require_range
from gradcore.training.metrics import HIGHER_IS_BETTER


@dataclass(frozen=True, kw_only=True)
class Settings:
    epochs: int
    batch_size: int
    accumulate: int
    shuffle: bool
    clip_norm: float | None
    monitor: str
    maximize: bool | None
    patience: int | None
    min_delta: float
    restore_best: bool
    compile: bool | None

    def __post_init__(self) -> None:
        for name in ("epochs", "batch_size", "accumulate", *["patience"] * (self.patience is not None)):
            require_count("Training", name, getattr(self, name))
        require_range("Training", "min_delta", self.min_delta)
        if self.clip_norm is not None:
            require_positive("Training", "clip_norm", self.clip_norm)

    def require_monitored(self, scores: Collection[str]) -> None:
        if self.monitor not in scores:
            raise ArgumentError(f"There is no {self.monitor!r} to monitor. The scores are {', '.join(scores)}.")
        if self.maximize is None and self.monitor not in HIGHER_IS_BETTER:
            raise ArgumentError(f"Say whether more {self.monitor!r} is better, with maximize=True or maximize=False.")

    def badness(self, scores: Mapping[str, float]) -> float:
        """The monitored score, signed so that less is better."""
        maximize = HIGHER_IS_BETTER[self.monitor] if self.maximize is None else self.maximize
        return -scores[self.monitor] if maximize else scores[self.monitor]

    def batches(self, rows: int) -> int:
        return -(-rows // self.batch_size)
