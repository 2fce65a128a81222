"""Reading images and volumes at computed positions."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

from gradcore import ops
from gradcore.core.checks import checked_shape, require_choice
from gradcore.core.errors import ShapeError
from gradcore.core.tensor import Tensor
from gradcore.nn.functional.spatial.resizing import cubic_weight
from gradcore.ops.autocasting import autocast_widens
from gradcore.ops.index import take_rows
from gradcore.ops.operands import require_floating


def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    """The grid for `grid_sample` that affine maps (batch, 2, 3) or (batch, 3, 4) make, for an output of `size`."""
    require_floating("affine_grid", theta)
    size = checked_shape("affine_grid", (size,))
    rank = len(size) - 2
    if rank not in (2, 3) or theta.shape != (size[0], rank, rank + 1):
        raise ShapeError(
            f"affine_grid got maps {theta.shape} for the size {size}. It needs (batch, 2, 3) for images "
            "(batch, channels, height, width), or (batch, 3, 4) for volumes."
        )
    ends = [float(n > 1) if align_corners else 1 - 1 / n for n in size[2:]]
    axes = [
        ops.linspace(-end, end, n, dtype=theta.dtype, device=theta.device)
        for end, n in zip(ends, size[2:], strict=True)
    ]
    coordinates = ops.meshgrid(*axes)[::-1]
    points = ops.stack([*coordinates, ops.ones_like(coordinates[0])], -1)
    return ops.matmul(points.flatten(0, -2), theta.mT).reshape(size[0], *size[2:], rank)


def _brought_inside(at: Tensor, length: int, padding_mode: str, corners: bool) -> Tensor:
    if padding_mode == "zeros":
        return at
    if padding_mode == "reflection":
        low, span = (0.0, length - 1) if corners else (-0.5, length)
        folded = (at - low).abs() % (2 * max(span, 1))
        at = ops.where(folded < span, folded, 2 * span - folded) + low
    # Unlike clamp, this gives a position that lies exactly on the border no gradient.
    return ops.where(at <= 0, 0.0, ops.where(at >= length - 1, length - 1.0, at))


def _neighbours(at: Tensor, length: int, mode: str, padding_mode: str, corners: bool) -> list[tuple[Tensor, Any]]:
    """The whole positions along one axis that a position from −1 to 1 reads, each with its weight."""
    at = (at + 1) * ((length - 1) / 2) if corners else ((at + 1) * length - 1) / 2
    if mode != "bicubic":
        at = _brought_inside(at, length, padding_mode, corners)
    if mode == "nearest":
        return [(at.detach().round(), 1.0)]
    below = at.detach().floor()
    past = at - below
    if mode == "bilinear":
        return [(below, 1 - past), (below + 1, past)]
    distances = {-1: 1 + past, 0: past, 1: 1 - past, 2: 2 - past}
    return [
        (
            _brought_inside(below + offset, length, padding_mode, corners),
            cubic_weight(distance, -0.75, offset in (0, 1)),
        )
        for offset, distance in distances.items()
    ]


@autocast_widens
def grid_sample(
    input: Tensor, grid: Tensor, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: bool | None = None
) -> Tensor:
    """Read images or volumes at the points of `grid`: (batch, height, width, 2) of x and y, each from −1 to 1.

    `mode` is "bilinear", "nearest" or "bicubic". Outside, `padding_mode` gives "zeros", the "border" or a "reflection".
    """
    require_floating("grid_sample", input, grid)
    require_choice("grid_sample", "mode", mode, "bilinear", "nearest", "bicubic")
    require_choice("grid_sample", "padding_mode", padding_mode, "zeros", "border", "reflection")
    rank, lengths = input.ndim - 2, input.shape[2:]
    if (
        rank not in (2, 3)
        or 0 in lengths
        or grid.ndim != input.ndim
        or (len(grid), grid.shape[-1]) != (len(input), rank)
    ):
        raise ShapeError(
            f"grid_sample got an input {input.shape} and a grid {grid.shape}. "
            "It needs (batch, channels, height, width) and (batch, rows, columns, 2), or the same with a depth and 3."
        )
    rows = input.movedim(1, -1).reshape(len(input) * math.prod(lengths), input.shape[1])
    samples = ops.arange(len(input), device=input.device).reshape(len(input), *[1] * rank)
    axes = [
        _neighbours(grid[..., rank - 1 - axis], length, mode, padding_mode, bool(align_corners))
        for axis, length in enumerate(lengths)
    ]
    total: Any = 0
    for corner in itertools.product(*axes):
        place, share = samples, ops.ones_like(grid[..., 0])
        for (at, weight), length in zip(corner, lengths, strict=True):
            inside = (at >= 0) & (at < length)
            place, share = place * length + ops.where(inside, at, 0.0).long(), ops.where(inside, share * weight, 0.0)
        total = total + take_rows(rows, place) * share[..., None]
    return ops.movedim(total, -1, 1)
