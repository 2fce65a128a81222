"""Layers, losses and the Module that they share."""

from gradcore.nn import functional, spatial, utils
from gradcore.nn.activations import ReLU
from gradcore.nn.containers import Sequential
from gradcore.nn.layers import Dropout, Linear
from gradcore.nn.losses import CrossEntropyLoss, HuberLoss, MSELoss
from gradcore.nn.module import Module
from gradcore.nn.normalization import BatchNorm1d
from gradcore.nn.parameter import Parameter
from gradcore.nn.spatial import *  # noqa: F403

__all__ = [
    "BatchNorm1d",
    "CrossEntropyLoss",
    "Dropout",
    "HuberLoss",
    "Linear",
    "MSELoss",
    "Module",
    "Parameter",
    "ReLU",
    "Sequential",
    "functional",
    "utils",
]
__all__ += spatial.__all__
