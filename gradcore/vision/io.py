"""Reading a picture's file as a tensor."""

from __future__ import annotations

import enum
import os

from PIL import Image

from gradcore.ops import Tensor
from gradcore.vision.transforms import functional

__all__ = ["ImageReadMode", "decode_image", "read_image"]


class ImageReadMode(enum.Enum):
    """The channels to give: `UNCHANGED`, `GRAY`, `GRAY_ALPHA`, `RGB` or `RGB_ALPHA`."""

    UNCHANGED, GRAY, GRAY_ALPHA, RGB, RGB_ALPHA = None, "L", "LA", "RGB", "RGBA"


def read_image(path: str | os.PathLike[str], mode: ImageReadMode | str = ImageReadMode.UNCHANGED) -> Tensor:
    """The pixels as they are, as (channels, height, width)."""
    wanted = (ImageReadMode[mode.upper()] if isinstance(mode, str) else mode).value
    with Image.open(path) as image:
        return functional.pil_to_tensor(image if wanted is None else image.convert(wanted))


decode_image = read_image
