"""Activation functions. `inplace` is a speed hint, and is not used."""

from __future__ import annotations

from gradcore import ops
from gradcore.core.tensor import Tensor


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """max(x, 0)."""
    return ops.relu(input)
