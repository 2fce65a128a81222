"""The parts of torchvision that training scripts use: data sets, transforms, image grids and ResNets.

Under `gradcore run`, `import torchvision` gives this package.
"""

from typing import TYPE_CHECKING

from gradcore.core.lazy import lazily
from gradcore.vision import datasets, io, transforms, utils

if TYPE_CHECKING:
    from gradcore.vision import models
else:
    __getattr__ = lazily(__name__, "models")

__all__ = ["datasets", "io", "models", "transforms", "utils"]
