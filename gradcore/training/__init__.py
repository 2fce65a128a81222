"""Training loops, run folders and sweeps."""

from gradcore.training.fitting import DivergenceError
from gradcore.training.sweep import SweepResults, run_sweep
from gradcore.training.trainer import Trainer

__all__ = ["DivergenceError", "SweepResults", "Trainer", "run_sweep"]
