"""How long and in what steps a Trainer trains, checked once."""

from __future__ import annotations

from dataclasses import dataclass

from gradcore.optim.checks import require_count, require_positive, require_range


@dataclass(frozen=True, kw_only=True)
class Settings:
    epochs: int
    batch_size: int
    accumulate: int
    shuffle: bool
    clip_norm: float | None
    monitor: str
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

    def batches(self, rows: int) -> int:
        return -(-rows // self.batch_size)
