"""Transforms that draw their settings anew for each image, from gradcore's generator."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from gradcore import ops
from gradcore.core.checks import require_fraction
from gradcore.core.errors import ArgumentError, ShapeError
from gradcore.core.random import next_key
from gradcore.ops import Tensor
from gradcore.vision.transforms import functional
from gradcore.vision.transforms.fixed import Compose, Transform
from gradcore.vision.transforms.functional import Fill, InterpolationMode, Resampling, Sizes

Range = Sequence[float]
#: The top, the left, the height and the width.
Box = tuple[int, int, int, int]

_ATTEMPTS = 10


def _between(low: float, high: float) -> float:
    """A key is itself 64 random bits, so one number needs no array."""
    upper, lower = next_key()
    return low + (high - low) * (upper << 21 | lower >> 11) / (1 << 53)


def _up_to(most: int) -> int:
    return min(int(_between(0, most + 1)), most)


def _around(owner: str, centre: float, spread: float | Range, least: float = -math.inf) -> tuple[float, float]:
    low, high = spread if isinstance(spread, Sequence) else (max(centre - spread, least), centre + spread)
    if not least <= low <= high:
        raise ArgumentError(f"{owner} takes a spread of at least 0, or a range from low to high, not {spread!r}.")
    return low, high


def _sides(rows: int, columns: int, scale: Range, ratio: Range) -> tuple[int, int]:
    """Two sides, with a random share of the area, the first a random multiple of the second."""
    area, aspect = rows * columns * _between(*scale), math.exp(_between(*map(math.log, ratio)))
    return round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))


class _Sometimes(Transform):
    def __init__(self, p: float = 0.5, **settings: Any) -> None:
        require_fraction(type(self).__name__, "p", p)
        super().__init__(p=p, **settings)

    def forward(self, img: Any) -> Any:
        return self._changed(img) if _between(0, 1) < self.p else img

    def _changed(self, img: Any) -> Any:
        raise NotImplementedError


class RandomHorizontalFlip(_Sometimes):
    """Swap left and right, with probability `p`."""

    def _changed(self, img: Any) -> Any:
        return functional.hflip(img)


class RandomVerticalFlip(_Sometimes):
    """Swap top and bottom, with probability `p`."""

    def _changed(self, img: Any) -> Any:
        return functional.vflip(img)


class RandomApply(_Sometimes):
    """All of `transforms` with probability `p`, and otherwise none."""

    def __init__(self, transforms: Sequence[Callable[[Any], Any]], p: float = 0.5) -> None:
        super().__init__(p, transforms=transforms)

    def _changed(self, img: Any) -> Any:
        return Compose(self.transforms)(img)


class RandomGrayscale(_Sometimes):
    """Make the image grey, in as many channels as it has, with probability `p`."""

    def __init__(self, p: float = 0.1) -> None:
        super().__init__(p)

    def _changed(self, img: Any) -> Any:
        return functional.rgb_to_grayscale(img, img.shape[-3] if isinstance(img, Tensor) else len(img.getbands()))


class RandomErasing(_Sometimes):
    """With probability `p`, fill a box of a tensor with `value`, or with noise if that is "random"."""

    def __init__(
        self,
        p: float = 0.5,
        scale: Range = (0.02, 0.33),
        ratio: Range = (0.3, 3.3),
        value: Fill | str = 0,
        inplace: bool = False,
    ) -> None:
        super().__init__(p, scale=scale, ratio=ratio, value=value, inplace=inplace)

    def _changed(self, img: Tensor) -> Tensor:
        channels, rows, columns = img.shape[-3:]
        for _ in range(_ATTEMPTS):
            height, width = _sides(rows, columns, self.scale, self.ratio)
            if height < rows and width < columns:
                img = img if self.inplace else img.clone()
                box = functional.crop(img, _up_to(rows - height), _up_to(columns - width), height, width)
                is_noise = self.value == "random"
                box.copy_(ops.randn(channels, height, width) if is_noise else img.new_tensor(self.value).view(-1, 1, 1))
                break
        return img


class RandomCrop(Transform):
    """A box of `size` from anywhere in the image, once that has been padded."""

    def __init__(
        self,
        size: Sizes,
        padding: Sizes | None = None,
        pad_if_needed: bool = False,
        fill: Fill = 0,
        padding_mode: str = "constant",
    ) -> None:
        size = functional.height_and_width(size)
        super().__init__(size=size, padding=padding, pad_if_needed=pad_if_needed, fill=fill, padding_mode=padding_mode)

    @staticmethod
    def get_params(img: Any, output_size: tuple[int, int]) -> Box:
        """A random box: its top, left, height and width."""
        (columns, rows), (height, width) = functional.get_image_size(img), output_size
        if height > rows or width > columns:
            raise ShapeError(f"RandomCrop cannot take {output_size} from {rows, columns}. Pass pad_if_needed=True.")
        return _up_to(rows - height), _up_to(columns - width), height, width

    def forward(self, img: Any) -> Any:
        if self.padding is not None:
            img = functional.pad(img, self.padding, self.fill, self.padding_mode)
        if self.pad_if_needed:
            (columns, rows), (height, width) = functional.get_image_size(img), self.size
            img = functional.pad(img, (max(width - columns, 0), max(height - rows, 0)), self.fill, self.padding_mode)
        return functional.crop(img, *self.get_params(img, self.size))


class RandomResizedCrop(Transform):
    """A box with a random share `scale` of the area and a random `ratio` of width to height, resized to `size`."""

    def __init__(
        self,
        size: Sizes,
        scale: Range = (0.08, 1.0),
        ratio: Range = (3 / 4, 4 / 3),
        interpolation: Resampling = InterpolationMode.BILINEAR,
        antialias: bool | None = True,
    ) -> None:
        size = functional.height_and_width(size)
        super().__init__(size=size, scale=scale, ratio=ratio, interpolation=interpolation, antialias=antialias)

    @staticmethod
    def get_params(img: Any, scale: Range, ratio: Range) -> Box:
        """A random box: its top, left, height and width. If none will fit, the largest in the middle."""
        columns, rows = functional.get_image_size(img)
        for _ in range(_ATTEMPTS):
            width, height = _sides(rows, columns, scale, ratio)
            if 0 < height <= rows and 0 < width <= columns:
                return _up_to(rows - height), _up_to(columns - width), height, width
        height, width = min(rows, round(columns / min(ratio))), min(columns, round(rows * max(ratio)))
        return (rows - height) // 2, (columns - width) // 2, height, width

    def forward(self, img: Any) -> Any:
        box = self.get_params(img, self.scale, self.ratio)
        return functional.resized_crop(img, *box, self.size, self.interpolation, self.antialias)


class RandomRotation(Transform):
    """Turn by up to `degrees` either way, or by an angle in that range."""

    def __init__(
        self,
        degrees: float | Range,
        interpolation: Resampling = InterpolationMode.NEAREST,
        expand: bool = False,
        center: tuple[float, float] | None = None,
        fill: Fill = 0,
    ) -> None:
        degrees = _around("RandomRotation", 0, degrees)
        super().__init__(degrees=degrees, interpolation=interpolation, expand=expand, center=center, fill=fill)

    def forward(self, img: Any) -> Any:
        return functional.rotate(img, _between(*self.degrees), self.interpolation, self.expand, self.center, self.fill)


class RandomAffine(Transform):
    """Turn by up to `degrees`, move by up to the shares `translate` of the width and height, scale and shear.

    Four numbers for `shear` are its ranges along x and along y.
    """

    def __init__(
        self,
        degrees: float | Range,
        translate: Range | None = None,
        scale: Range | None = None,
        shear: float | Range | None = None,
        interpolation: Resampling = InterpolationMode.NEAREST,
        fill: Fill = 0,
        center: Range | None = None,
    ) -> None:
        shear = (*shear, 0, 0)[:4] if isinstance(shear, Sequence) else (*_around("RandomAffine", 0, shear or 0), 0, 0)
        ranges = {"degrees": _around("RandomAffine", 0, degrees), "translate": translate, "scale": scale}
        super().__init__(**ranges, shear=shear, interpolation=interpolation, fill=fill, center=center)

    def forward(self, img: Any) -> Any:
        shares = zip(self.translate or (0, 0), functional.get_image_size(img), strict=True)
        moves = [round(_between(-share, share) * side) for share, side in shares]
        angle, scale = _between(*self.degrees), _between(*self.scale or (1, 1))
        shears = _between(*self.shear[:2]), _between(*self.shear[2:])
        return functional.affine(img, angle, moves, scale, shears, self.interpolation, self.fill, self.center)


class GaussianBlur(Transform):
    """Blur over an odd `kernel_size`, with a `sigma` from that range."""

    def __init__(self, kernel_size: Sizes, sigma: float | Range = (0.1, 2.0)) -> None:
        super().__init__(kernel_size=kernel_size, sigma=sigma if isinstance(sigma, Sequence) else (sigma, sigma))

    def forward(self, img: Any) -> Any:
        return functional.gaussian_blur(img, self.kernel_size, _between(*self.sigma))


class RandomChoice(Transform):
    """One of `transforms`, with the weights `p` or all alike."""

    def __init__(self, transforms: Sequence[Callable[[Any], Any]], p: Range | None = None) -> None:
        super().__init__(transforms=transforms, p=p)

    def forward(self, img: Any) -> Any:
        bounds = list(itertools.accumulate(self.p or [1] * len(self.transforms)))
        return self.transforms[bisect.bisect(bounds[:-1], _between(0, bounds[-1]))](img)


class ColorJitter(Transform):
    """Change the brightness, contrast, saturation and hue, in random order. Each is a spread or a range."""

    def __init__(
        self,
        brightness: float | Range = 0,
        contrast: float | Range = 0,
        saturation: float | Range = 0,
        hue: float | Range = 0,
    ) -> None:
        factors = {"brightness": brightness, "contrast": contrast, "saturation": saturation}
        ranges = {name: _around("ColorJitter", 1, spread, 0) if spread else None for name, spread in factors.items()}
        super().__init__(**ranges, hue=_around("ColorJitter", 0, hue) if hue else None)

    def forward(self, img: Any) -> Any:
        for name in sorted(self._shown, key=lambda name: _between(0, 1)):
            if (bounds := getattr(self, name)) is not None:
                img = getattr(functional, f"adjust_{name}")(img, _between(*bounds))
        return img
