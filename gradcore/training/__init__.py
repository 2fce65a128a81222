"""Training loops, run folders and sweeps."""

from gradcore.training.fitting import DivergenceError
from gradcore.training.trainer import Trainer

__all__ = ["DivergenceError", "Trainer"]
