"""PyTorch's `utils.data`."""

from gradcore.utils import data

__all__ = ["data"]
