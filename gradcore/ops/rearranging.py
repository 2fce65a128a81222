"""Copies with the elements reversed, rotated or repeated."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gradcore.core.dimensions import checked_shape, integers
from gradcore.core.errors import ArgumentError, ShapeError
from gradcore.core.op import Op
from gradcore.core.tensor import Tensor, method
from gradcore.ops.conversion import clone
from gradcore.ops.creation import tensor
from gradcore.ops.gathering import index_select
from gradcore.ops.joining import cat
from gradcore.ops.operands import checked_axes, numpy_names, require_ndim, require_tensor, unpacked
from gradcore.ops.ranges import arange
from gradcore.ops.shapes import broadcast_tensors, expand, flatten, reshape, unsqueeze
from gradcore.ops.splitting import existing_axis, part

_flip = Op(
    lambda xp, x, *, axes: xp.copy(xp.flip(x, axis=axes)), lambda xp, grad, axes: xp.flip(grad, axis=axes), name="flip"
)


@method()
def flip(input: Tensor, *each: int | Sequence[int], dims: Sequence[int] = ()) -> Tensor:
    """A copy with the order reversed along some dimensions."""
    require_tensor("flip", input)
    dims = integers("flip", each or (dims,))
    axes = checked_axes("flip", dims, input.ndim)
    return _flip(input, axes=axes) if dims and axes else clone(input)


@method()
def __reversed__(self: Tensor) -> Tensor:
    return flip(self, 0)


@method()
def roll(input: Tensor, shifts: int | Sequence[int], dims: int | Sequence[int] | None = None) -> Tensor:
    """Move elements along `dims`, those that fall off the end coming in at the start; without `dims`, flattened."""
    if dims is None:
        return reshape(roll(flatten(input), shifts, 0), input.shape)
    shifts, dims = integers("roll", (shifts,)), integers("roll", (dims,))
    if len(shifts) != len(dims):
        raise ArgumentError(f"roll needs one shift for each dimension, and got shifts={shifts} and dims={dims}.")
    for shift, dim in zip(shifts, dims, strict=True):
        axis = existing_axis("roll", input, dim)
        size = input.shape[axis]
        cut = -shift % max(size, 1)
        input = cat([part(input, axis, cut, size), part(input, axis, 0, cut)], axis)
    return input


@method()
def repeat(self: Tensor, *repeats: int | Sequence[int]) -> Tensor:
    """Copies of the whole tensor, so many along each dimension."""
    counts = checked_shape("repeat", repeats)
    if len(counts) < self.ndim:
        raise ShapeError(f"repeat got {counts} for a tensor of shape {self.shape}. Give a count for every dimension.")
    pairs = list(zip(counts, (1,) * (len(counts) - self.ndim) + self.shape, strict=True))
    spaced = reshape(self, [n for _, size in pairs for n in (1, size)])
    return reshape(clone(expand(spaced, [n for pair in pairs for n in pair])), [count * size for count, size in pairs])


@method()
def tile(input: Tensor, *dims: int | Sequence[int]) -> Tensor:
    """`repeat`, where leading counts of 1 may be left out."""
    require_tensor("tile", input)
    counts = checked_shape("tile", dims)
    return repeat(input, (1,) * (input.ndim - len(counts)) + counts)


@method()
@numpy_names
def repeat_interleave(input: Tensor, repeats: int | Tensor, dim: int | None = None) -> Tensor:
    """Each slice along `dim` several times in a row; without `dim`, each element of the flattened tensor."""
    if dim is None:
        input, dim = flatten(input), 0
    axis = existing_axis("repeat_interleave", input, dim)
    size = input.shape[axis]
    if isinstance(repeats, Tensor):
        counts = checked_shape("repeat_interleave", repeats.flatten().tolist())
        if len(counts) not in (1, size):
            raise ShapeError(f"repeat_interleave got {len(counts)} counts for {size} slices. Give one for each.")
        return index_select(input, axis, tensor(np.repeat(np.arange(size), counts), device=input.device))
    counts = (*[1] * (axis + 1), *checked_shape("repeat_interleave", (repeats,)), *[1] * (input.ndim - axis - 1))
    return flatten(repeat(unsqueeze(input, axis + 1), counts), axis, axis + 1)


@method()
def unfold(self: Tensor, dimension: int, size: int, step: int) -> Tensor:
    """A copy of the windows that slide along a dimension, which then counts them. A new last one runs within each."""
    axis, (size, step) = existing_axis("unfold", self, dimension), integers("unfold", (size, step))
    if not 0 < size <= self.shape[axis] or step < 1:
        raise ArgumentError(f"unfold needs size from 1 to {self.shape[axis]} and step >= 1, not {size} and {step}.")
    starts = arange(0, self.shape[axis] - size + 1, step, device=self.device)
    windows = self[(*[slice(None)] * axis, unsqueeze(starts, 1) + arange(size, device=self.device))]
    return windows.movedim(axis + 1, -1)


def meshgrid(*tensors: Tensor | Sequence[Tensor], indexing: str = "ij") -> tuple[Tensor, ...]:
    """The coordinates of a grid with these vectors as its sides. With "xy", the first two dimensions swap."""
    if indexing not in ("ij", "xy"):
        raise ArgumentError(f'meshgrid takes indexing="ij" or "xy", not {indexing!r}.')
    sides = unpacked("meshgrid", tensors)
    for side in sides:
        require_ndim("meshgrid", side, 0, 1)
    grids = broadcast_tensors(*[reshape(x, x.numel(), *[1] * (len(sides) - n - 1)) for n, x in enumerate(sides)])
    return tuple([grid.transpose(0, 1) for grid in grids]) if indexing == "xy" and len(grids) > 1 else grids
