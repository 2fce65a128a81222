"""The first layer of an image model, which lets images stay as bytes until they are on the device."""

from __future__ import annotations

from collections.abc import Sequence

from gradcore import nn
from gradcore.core import dtypes
from gradcore.core.errors import DTypeError, ShapeError
from gradcore.core.op import op
from gradcore.core.primitives import Array, Namespace
from gradcore.core.tensor import Tensor
from gradcore.nn.functional.spatial.geometry import channels_first, channels_last, padded
from gradcore.ops import rand, tensor


@op()
def _flip_and_crop(xp: Namespace, images: Array, draws: Array) -> Array:
    """Mirror each image or not, and cut it out of a black margin. `draws` is uniform, of shape (3, images, 1, 1)."""
    count, channels, height, width = images.shape
    margin = min(height, width) // 8
    top, left = (xp.astype(draws[axis, ...] * (2 * margin + 1), xp.int64) for axis in (0, 1))
    image = xp.reshape(xp.arange(count, dtype=xp.int64), (count, 1, 1))
    row = xp.reshape(xp.arange(height, dtype=xp.int64), (height, 1)) + top
    across = xp.arange(width, dtype=xp.int64)
    column = xp.where(draws[2, ...] < 0.5, across, width - 1 - across) + left
    framed = padded(xp, channels_last(xp, images), [(margin, margin)] * 2)
    places = (image * framed.shape[1] + row) * framed.shape[2] + column
    pixels = xp.reshape(framed, (count * framed.shape[1] * framed.shape[2], channels))
    taken = xp.take(pixels, xp.reshape(places, (count * height * width,)), axis=0)
    return channels_first(xp, xp.reshape(taken, (count, height, width, channels)))


class PrepareImages(nn.Module):
    """Normalize uint8 images by each channel's `mean` and `std`, which are in levels from 0 to 255.

    With `augment`, training first mirrors half of the images, and shifts each by up to an eighth of its shorter side.
    """

    def __init__(self, mean: Sequence[float], std: Sequence[float], augment: bool = False) -> None:
        super().__init__()
        self.augment = augment
        self.register_buffer("mean", tensor([[[float(value)]] for value in mean]))
        self.register_buffer("std", tensor([[[float(value)]] for value in std]))

    def forward(self, images: Tensor) -> Tensor:
        if images.dtype is not dtypes.uint8:
            raise DTypeError(f"This model normalizes images itself. Give them as uint8, not {images.dtype.name}.")
        if images.ndim != 4 or images.shape[1] != len(self.mean):
            raise ShapeError(
                f"This model takes images as (batch, {len(self.mean)}, height, width), not {images.shape}."
            )
        if self.augment and self.training:
            images = _flip_and_crop(images, rand(3, len(images), 1, 1, device=images.device))
        normalized: Tensor = (images.to(self.mean.dtype) - self.mean) / self.std
        return normalized

    def extra_repr(self) -> str:
        return f"augment={self.augment}"
