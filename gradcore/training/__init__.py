"""Training loops, run folders and sweeps. docs/training.md and docs/sweep.md explain how they behave."""

from gradcore.training.fitting import DivergenceError
from gradcore.training.stored import Run, load_run
from gradcore.training.sweep import SweepResults, run_sweep
from gradcore.training.trainer import Trainer

__all__ = ["DivergenceError", "Run", "SweepResults", "Trainer", "load_run", "run_sweep"]
