"""Optimizers."""

from gradcore.optim.adam import AdamW
from gradcore.optim.optimizer import Optimizer

__all__ = ["AdamW", "Optimizer"]
