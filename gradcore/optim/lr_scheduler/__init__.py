"""Learning-rate schedules.

They are in `optim.lr_scheduler`. Building one sets the rate for step 0, and each `step()` sets the next. `StepLR`,
`MultiStepLR`, `ExponentialLR`, `ConstantLR`, `LinearLR`, `PolynomialLR` and `CosineAnnealingLR` start from the groups'
present rates, so several can be stepped on one optimizer, and they take in a group that is added later.
"""

from gradcore.optim.lr_scheduler.base import LRScheduler
from gradcore.optim.lr_scheduler.cosine import CosineAnnealingLR, CosineAnnealingWarmRestarts
from gradcore.optim.lr_scheduler.cyclic import CyclicLR
from gradcore.optim.lr_scheduler.factors import (
    ConstantLR,
    ExponentialLR,
    LambdaLR,
    LinearLR,
    MultiplicativeLR,
    MultiStepLR,
    PolynomialLR,
    StepLR,
)
from gradcore.optim.lr_scheduler.one_cycle import OneCycleLR
from gradcore.optim.lr_scheduler.plateau import ReduceLROnPlateau
from gradcore.optim.lr_scheduler.sequential import ChainedScheduler, SequentialLR

#: The name that older PyTorch scripts subclass.
_LRScheduler = LRScheduler

__all__ = [
    "ChainedScheduler",
    "ConstantLR",
    "CosineAnnealingLR",
    "CosineAnnealingWarmRestarts",
    "CyclicLR",
    "ExponentialLR",
    "LRScheduler",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "MultiplicativeLR",
    "OneCycleLR",
    "PolynomialLR",
    "ReduceLROnPlateau",
    "SequentialLR",
    "StepLR",
]
