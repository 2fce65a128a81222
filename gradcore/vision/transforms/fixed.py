"""Transforms that do the same to every image."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from gradcore.core import dtypes
from gradcore.nn import Module
from gradcore.ops import Tensor
from gradcore.vision.transforms import functional
from gradcore.vision.transforms.functional import Fill, InterpolationMode, Resampling, Sizes


class Transform(Module):
    """A module, so that `nn.Sequential` takes it. Its settings are its attributes."""

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self._shown = tuple(settings)
        vars(self).update(settings)

    def extra_repr(self) -> str:
        return self._settings(*self._shown)


class Compose(Transform):
    """Each of `transforms` in turn."""

    def __init__(self, transforms: Sequence[Callable[[Any], Any]]) -> None:
        super().__init__(transforms=transforms)

    def forward(self, img: Any) -> Any:
        for transform in self.transforms:
            img = transform(img)
        return img


class Lambda(Transform):
    """Any function of an image."""

    def __init__(self, lambd: Callable[[Any], Any]) -> None:
        super().__init__(lambd=lambd)

    def forward(self, img: Any) -> Any:
        return self.lambd(img)


class ToTensor(Transform):
    """An image, or an array of (height, width, channels), as (channels, height, width). Bytes become 0 to 1."""

    def forward(self, pic: Any) -> Tensor:
        return functional.to_tensor(pic)


class PILToTensor(Transform):
    """An image's pixels as they are, as (channels, height, width). A tensor stays as it is."""

    def forward(self, pic: Any) -> Tensor:
        return pic if isinstance(pic, Tensor) else functional.pil_to_tensor(pic)


class ToPILImage(Transform):
    """The reverse of `ToTensor`."""

    def __init__(self, mode: str | None = None) -> None:
        super().__init__(mode=mode)

    def forward(self, pic: Any) -> Any:
        return functional.to_pil_image(pic, self.mode)


class ToDtype(Transform):
    """Convert a tensor. With `scale`, bytes from 0 to 255 correspond to floats from 0 to 1."""

    def __init__(self, dtype: dtypes.dtype, scale: bool = False) -> None:
        super().__init__(dtype=dtype, scale=scale)

    def forward(self, image: Tensor) -> Tensor:
        return functional.convert_image_dtype(image, self.dtype) if self.scale else image.to(self.dtype)


class ConvertImageDtype(ToDtype):
    """`ToDtype`, with `scale`."""

    def __init__(self, dtype: dtypes.dtype) -> None:
        super().__init__(dtype, scale=True)


class Normalize(Transform):
    """Subtract each channel's `mean`, and divide by its `std`."""

    def __init__(self, mean: Any, std: Any, inplace: bool = False) -> None:
        super().__init__(mean=mean, std=std, inplace=inplace)

    def forward(self, tensor: Tensor) -> Tensor:
        return functional.normalize(tensor, self.mean, self.std, self.inplace)


class Resize(Transform):
    """To a height and width, or with one number so that the shorter side has it and the longer at most `max_size`."""

    def __init__(
        self,
        size: Sizes,
        interpolation: Resampling = InterpolationMode.BILINEAR,
        max_size: int | None = None,
        antialias: bool | None = True,
    ) -> None:
        super().__init__(size=size, interpolation=interpolation, max_size=max_size, antialias=antialias)

    def forward(self, img: Any) -> Any:
        return functional.resize(img, self.size, self.interpolation, self.max_size, self.antialias)


class CenterCrop(Transform):
    """The middle of the image, with a black border if that is too small."""

    def __init__(self, size: Sizes) -> None:
        super().__init__(size=functional.height_and_width(size))

    def forward(self, img: Any) -> Any:
        return functional.center_crop(img, self.size)


class Pad(Transform):
    """Add a border: of one width, of (sides, top and bottom), or of (left, top, right, bottom)."""

    def __init__(self, padding: Sizes, fill: Fill = 0, padding_mode: str = "constant") -> None:
        super().__init__(padding=padding, fill=fill, padding_mode=padding_mode)

    def forward(self, img: Any) -> Any:
        return functional.pad(img, self.padding, self.fill, self.padding_mode)


class Grayscale(Transform):
    """The luma, in one channel or in three."""

    def __init__(self, num_output_channels: int = 1) -> None:
        super().__init__(num_output_channels=num_output_channels)

    def forward(self, img: Any) -> Any:
        return functional.rgb_to_grayscale(img, self.num_output_channels)
