"""Values that there is one of for each channel, or class: for each index of dimension 1."""

from __future__ import annotations

from gradcore.core.errors import ShapeError
from gradcore.core.primitives import Array, Namespace
from gradcore.core.tensor import Tensor
from gradcore.ops.operands import require_floating


def per_channel(xp: Namespace, values: Array, ndim: int) -> Array:
    """A vector, shaped to broadcast along dimension 1 of `ndim`."""
    return values if ndim == 2 else xp.reshape(values, (-1, *[1] * (ndim - 2)))


def require_channels(name: str, input: Tensor, *vectors: Tensor | None) -> None:
    require_floating(name, input, *vectors)
    if len(input.shape) < 2:
        raise ShapeError(f"{name} takes (batch, channels, ...), not {input.shape}. Add a batch with unsqueeze(0).")
    channels = input._form.sizes[1:2]
    for given in vectors:
        if given is not None and given.shape != channels:
            raise ShapeError(f"{name} got an input {input.shape} and {given.shape} values. Give one per channel.")
