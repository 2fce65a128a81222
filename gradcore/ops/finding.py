"""Results whose size depends on the values. They read those on the host, so they cannot be compiled."""

from __future__ import annotations

from typing import Any

import numpy as np

from gradcore.core.backend import HostArray
from gradcore.core.errors import ArgumentError, DTypeError, ShapeError
from gradcore.core.tensor import Tensor, method
from gradcore.ops.creation import tensor
from gradcore.ops.operands import numpy_names, require_mask, require_ndim, require_tensor
from gradcore.ops.shapes import broadcast_tensors


def _values(name: str, x: Tensor) -> HostArray:
    require_tensor(name, x)
    return x.numpy()


@method()
def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    """The positions of the elements that are not zero: a row for each, or with `as_tuple` a vector per dimension."""
    values = _values("nonzero", input)
    if as_tuple:
        return tuple([tensor(positions, device=input.device) for positions in np.atleast_1d(values).nonzero()])
    return tensor(np.argwhere(values), device=input.device)


@method()
def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    """A vector of the elements where `mask` holds."""
    require_mask("masked_select", mask)
    input, mask = broadcast_tensors(input, mask)
    return input.flatten()[mask.flatten()]


@method()
@numpy_names
def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """The distinct elements, or slices along `dim`, in order; if asked, which one each element is, and their counts."""
    found = np.unique(_values("unique", input), False, return_inverse, return_counts, dim, equal_nan=False)  # type: ignore[call-overload]
    if isinstance(found, tuple):
        return tuple([tensor(array, device=input.device) for array in found])
    return tensor(found, device=input.device)


@method()
def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """How often each of 0, 1, 2, ... occurs, or the sum of its `weights`."""
    require_ndim("bincount", input, 1)
    if input.dtype.category != 1:
        raise DTypeError(f"bincount counts integers, not {input.dtype.name}. Convert with .long().")
    values = _values("bincount", input)
    if values.min(initial=0) < 0:
        raise ArgumentError(f"bincount counts integers from 0 up, and got {values.min()}.")
    weights = input.new_ones(input.shape).long() if weights is None else weights
    if weights.shape != input.shape:
        raise ShapeError(f"bincount got weights {weights.shape} for {len(input)} integers. Give one for each.")
    size = max(int(values.max()) + 1 if values.size else 0, minlength)
    return weights.new_zeros(size).index_add(0, input, weights)
