"""Learning-rate schedules. They set the groups' rates between steps, and a compiled step reads them at each call."""

from gradcore.optim.lr_scheduler.base import LRScheduler
from gradcore.optim.lr_scheduler.cosine import CosineAnnealingLR, CosineAnnealingWarmRestarts
from gradcore.optim.lr_scheduler.factors import ConstantLR, ExponentialLR, LambdaLR, LinearLR, MultiStepLR, StepLR
from gradcore.optim.lr_scheduler.one_cycle import OneCycleLR
from gradcore.optim.lr_scheduler.plateau import ReduceLROnPlateau
from gradcore.optim.lr_scheduler.sequential import SequentialLR

#: The name that older PyTorch scripts subclass.
_LRScheduler = LRScheduler

__all__ = [
    "ConstantLR",
    "CosineAnnealingLR",
    "CosineAnnealingWarmRestarts",
    "ExponentialLR",
    "LRScheduler",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "OneCycleLR",
    "ReduceLROnPlateau",
    "SequentialLR",
    "StepLR",
]
