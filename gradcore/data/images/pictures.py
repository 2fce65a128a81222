"""Image files, decoded by Pillow to what a viewer shows."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from gradcore.core.backend import HostArray
from gradcore.core.errors import DataError
from gradcore.data.images.sets import describe, reading

SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".webp")


def _decode(path: Path) -> HostArray:
    """One image as (channels, height, width), with one channel if it has no colour, however it was saved."""
    try:
        from PIL import Image, ImageOps
    except ImportError:
        raise DataError(f"Reading {path} needs Pillow. Install it with: pip install 'gradcore[images]'") from None

    try:
        with reading(path, "an image"), Image.open(path, formats=("PNG", "JPEG", "BMP", "WEBP", "GIF")) as stored:
            ImageOps.exif_transpose(stored, in_place=True)
            image: Image.Image = stored
            if image.mode.startswith("I"):  # Pillow's own conversion would clip 16 bits, not scale them.
                return np.asarray(np.asarray(image)[None] >> 8, np.uint8)
            if image.has_transparency_data:
                image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
            pixels = np.asarray(image.convert("RGB")).transpose(2, 0, 1)
    except Image.DecompressionBombError as error:
        raise DataError(f"{path} is too large ({error}). Resize or remove it.") from error
    return pixels[:1] if (pixels == pixels[:1]).all() else pixels


def read_pictures(paths: Sequence[Path]) -> HostArray:
    """Images of one size. If any has colour, all get three channels."""
    first = _decode(paths[0])
    try:
        stack = np.empty((len(paths), *first.shape), np.uint8)
        for position, path in enumerate(paths):
            pixels = _decode(path)
            if pixels.shape[1:] != first.shape[1:]:
                raise DataError(
                    f"{path} is {describe(pixels.shape)}, but {paths[0]} is {describe(first.shape)}. All images must "
                    "have one size: resize or remove the odd ones."
                )
            if len(pixels) > stack.shape[1]:
                stack = stack.repeat(3, axis=1)
            stack[position] = pixels
    except MemoryError:
        raise DataError(
            f"{len(paths):,} images like {paths[0]}, which is {describe(first.shape)}, do not fit in memory. "
            "Resize them to something smaller."
        ) from None
    return stack


def with_channels(pixels: HostArray, channels: int) -> HostArray:
    """Grey images as colour, or colour as grey by ITU-R BT.601's weights. Any others are left as they are."""
    if (pixels.shape[1], channels) == (1, 3):
        return pixels.repeat(3, axis=1)
    if (pixels.shape[1], channels) == (3, 1):
        luma = np.einsum("nchw,c->nhw", pixels, np.array([0.299, 0.587, 0.114], np.float32))
        return np.asarray(np.rint(luma)[:, None], np.uint8)
    return pixels
