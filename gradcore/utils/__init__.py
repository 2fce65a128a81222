"""PyTorch's `utils.data`, `utils.checkpoint` and `utils.tensorboard`."""

from typing import TYPE_CHECKING

from gradcore.core.lazy import lazily
from gradcore.utils import data

if TYPE_CHECKING:
    from gradcore.utils import checkpoint, tensorboard
else:
    __getattr__ = lazily(__name__, "checkpoint", "tensorboard")

__all__ = ["checkpoint", "data", "tensorboard"]
