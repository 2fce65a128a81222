"""Activation functions as modules."""

from __future__ import annotations

from gradcore.core.tensor import Tensor
from gradcore.nn import functional as F
from gradcore.nn.module import Module


class ReLU(Module):
    """max(x, 0)."""

    def __init__(self, inplace: bool = False) -> None:
        super().__init__()

    def forward(self, input: Tensor) -> Tensor:
        return F.relu(input)
