"""Showing a batch of images as one picture."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import IO, Any

import numpy as np
from PIL import Image

from gradcore import ops
from gradcore.core.errors import ShapeError
from gradcore.ops import Tensor

__all__ = ["make_grid", "save_image"]


def _stretched(images: Tensor, value_range: tuple[float, float] | None) -> Tensor:
    low, high = value_range or (float(images.min()), float(images.max()))
    return (images.clamp(low, high) - low) / max(high - low, 1e-5)


def make_grid(
    tensor: Tensor | Sequence[Tensor],
    nrow: int = 8,
    padding: int = 2,
    normalize: bool = False,
    value_range: tuple[float, float] | None = None,
    scale_each: bool = False,
    pad_value: float = 0.0,
) -> Tensor:
    """Images of (count, channels, height, width) as one, with `nrow` in a row. Grey ones get three channels.

    `normalize` stretches `value_range`, by default from the least value to the greatest, over 0 to 1.
    """
    images = (tensor if isinstance(tensor, Tensor) else ops.stack(list(tensor))).detach()
    if not 2 <= images.ndim <= 4:
        raise ShapeError(
            f"make_grid takes one image or a batch of (count, channels, height, width), not {images.shape}."
        )
    images = images[(None,) * (4 - images.ndim)]
    images = images.repeat(1, 3, 1, 1) if images.shape[1] == 1 else images
    if normalize:
        images = ops.cat([_stretched(part, value_range) for part in (images.split(1) if scale_each else [images])])
    count, channels, height, width = images.shape
    if count == 1:
        return images[0]
    columns = min(nrow, count)
    rows, height, width = -(-count // columns), height + padding, width + padding
    cells = images.new_full((rows * columns, channels, height, width), pad_value)
    cells[:count, :, padding:, padding:] = images
    grid = images.new_full((channels, rows * height + padding, columns * width + padding), pad_value)
    by_rows = cells.view(rows, columns, channels, height, width).permute(2, 0, 3, 1, 4)
    grid[:, : rows * height, : columns * width] = by_rows.reshape(channels, rows * height, columns * width)
    return grid


def save_image(
    tensor: Tensor | Sequence[Tensor], fp: str | os.PathLike[str] | IO[bytes], format: str | None = None, **layout: Any
) -> None:
    """Write `make_grid(tensor, **layout)`, whose values run from 0 to 1, as an image file."""
    grid = make_grid(tensor, **layout).float().numpy()
    Image.fromarray((grid * 255 + 0.5).clip(0, 255).astype(np.uint8).transpose(1, 2, 0)).save(fp, format)
