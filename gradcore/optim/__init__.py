"""Optimizers and learning-rate schedules."""

from gradcore.optim import lr_scheduler
from gradcore.optim.adam import Adam, AdamW
from gradcore.optim.adaptive import Adagrad, RMSprop
from gradcore.optim.decay import decay_groups, normalized_weight_decay
from gradcore.optim.lbfgs import LBFGS
from gradcore.optim.muon import Muon
from gradcore.optim.optimizer import Optimizer
from gradcore.optim.sgd import SGD, SGDW

__all__ = [
    "LBFGS",
    "SGD",
    "SGDW",
    "Adagrad",
    "Adam",
    "AdamW",
    "Muon",
    "Optimizer",
    "RMSprop",
    "decay_groups",
    "lr_scheduler",
    "normalized_weight_decay",
]
