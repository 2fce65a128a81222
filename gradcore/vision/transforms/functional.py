"""Transforms as functions, of a Pillow image or a tensor of (…, channels, height, width)."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from PIL import Image, ImageEnhance

from gradcore import ops
from gradcore.core import dtypes
from gradcore.core.backend import HostArray
from gradcore.core.checks import require_choice
from gradcore.core.errors import ArgumentError, DTypeError, ShapeError
from gradcore.nn import functional as F
from gradcore.ops import Tensor

__all__ = [
    "adjust_brightness",
    "adjust_contrast",
    "adjust_hue",
    "adjust_saturation",
    "affine",
    "center_crop",
    "convert_image_dtype",
    "crop",
    "gaussian_blur",
    "get_image_size",
    "hflip",
    "normalize",
    "pad",
    "pil_to_tensor",
    "resize",
    "resized_crop",
    "rgb_to_grayscale",
    "rotate",
    "to_pil_image",
    "to_tensor",
    "vflip",
]

Picture = TypeVar("Picture", Image.Image, Tensor)
Sizes = int | Sequence[int]
Fill = float | Sequence[float]


class InterpolationMode(enum.Enum):
    """How pixels are resampled: `NEAREST`, `BILINEAR` or `BICUBIC`, and for Pillow `BOX`, `HAMMING` or `LANCZOS`."""

    NEAREST, BILINEAR, BICUBIC = "nearest", "bilinear", "bicubic"
    BOX, HAMMING, LANCZOS = "box", "hamming", "lanczos"


#: A number is one of Pillow's constants.
Resampling = InterpolationMode | int


def _filter(interpolation: Resampling) -> Image.Resampling:
    if isinstance(interpolation, InterpolationMode):
        return Image.Resampling[interpolation.name]
    return Image.Resampling(interpolation)


def height_and_width(size: Sizes) -> tuple[int, int]:
    sizes = [int(each) for each in size] if isinstance(size, Sequence) else [int(size)]
    if len(sizes) not in (1, 2):
        raise ArgumentError(f"A size is one number, or a height and a width, not {size!r}.")
    return sizes[0], sizes[-1]


def _pillow(name: str, img: object) -> Image.Image:
    if not isinstance(img, Image.Image):
        raise DTypeError(f"{name} does not support a {type(img).__name__}, only Pillow images. Put it before ToTensor.")
    return img


def get_image_size(img: Image.Image | Tensor) -> list[int]:
    """The width and the height."""
    if not isinstance(img, Image.Image | Tensor):
        raise DTypeError(f"Expected a Pillow image or a tensor, not {type(img).__name__}. Use ToPILImage or ToTensor.")
    return list(img.size if isinstance(img, Image.Image) else img.shape[:-3:-1])


# To tensors and back. The arithmetic on one image is NumPy's, since a tape would gain nothing on it.


def planes(pic: Image.Image | HostArray) -> HostArray:
    """The pixels as (channels, height, width)."""
    if not isinstance(pic, Image.Image | np.ndarray):
        raise DTypeError(f"Expected a Pillow image or a NumPy array, not {type(pic).__name__}.")
    pixels = np.asarray(pic.convert("L") if isinstance(pic, Image.Image) and pic.mode == "1" else pic)
    if pixels.ndim not in (2, 3):
        raise ShapeError(f"An image is (height, width) or (height, width, channels), not {pixels.shape}.")
    return np.atleast_3d(pixels.astype(np.int32) if pixels.dtype == np.uint16 else pixels).transpose(2, 0, 1)


def fractions(pixels: HostArray) -> HostArray:
    """Bytes as floats from 0 to 1. Other pixels stay as they are."""
    return np.divide(pixels, 255, dtype=dtypes.get_default_dtype().numpy) if pixels.dtype == np.uint8 else pixels


def standardized(pixels: Any, mean: Any, std: Any) -> Any:
    """`normalize`, for an array or a tensor."""
    shift, scale = (np.array(x, np.float64).reshape(-1, 1, 1) for x in (mean, std))
    if pixels.ndim < 3 or not {len(shift), len(scale)} <= {1, pixels.shape[-3]}:
        raise ShapeError(
            f"normalize has {len(shift)} means and {len(scale)} deviations for an image of shape {pixels.shape}. "
            "Give one of each, or one for each channel."
        )
    if not scale.all():
        raise ArgumentError("normalize cannot divide by a standard deviation of 0.")
    if isinstance(pixels, Tensor):
        return (pixels - pixels.new_tensor(shift)) / pixels.new_tensor(scale)
    return (pixels - shift.astype(pixels.dtype)) / scale.astype(pixels.dtype)


def on_cpu(pixels: HostArray) -> Tensor:
    return ops.tensor(np.ascontiguousarray(pixels), device="cpu")


def pil_to_tensor(pic: Image.Image) -> Tensor:
    """The pixels as they are, as (channels, height, width)."""
    return on_cpu(planes(pic))


def to_tensor(pic: Image.Image | HostArray) -> Tensor:
    """An image, or an array of (height, width, channels), as (channels, height, width). Bytes become 0 to 1."""
    return on_cpu(fractions(planes(pic)))


def to_pil_image(pic: Tensor | HostArray, mode: str | None = None) -> Image.Image:
    """The reverse of `to_tensor`."""
    pixels = np.moveaxis(pic.numpy(), 0, -1) if isinstance(pic, Tensor) and pic.ndim == 3 else np.asarray(pic)
    if pixels.ndim not in (2, 3) or np.atleast_3d(pixels).shape[-1] > 4:
        raise ShapeError(f"to_pil_image takes one image of up to four channels, not the shape {pic.shape}.")
    if pixels.dtype.kind == "f" and mode != "F":
        pixels = (pixels * 255).astype(np.uint8)
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
    return image if mode in (None, image.mode) else Image.frombytes(str(mode), image.size, image.tobytes())


def convert_image_dtype(image: Tensor, dtype: dtypes.dtype = dtypes.float32) -> Tensor:
    """Convert between bytes from 0 to 255 and floats from 0 to 1."""
    if image.dtype is dtype or (image.is_floating_point() and dtype.is_floating_point):
        return image.to(dtype)
    if image.dtype is dtypes.uint8 and dtype.is_floating_point:
        return image.to(dtype) / 255
    if dtype is dtypes.uint8 and image.is_floating_point():
        return (image * 255.999).to(dtype)
    raise DTypeError(f"convert_image_dtype does not support {image.dtype.name} to {dtype.name}.")


def normalize(tensor: Tensor, mean: Any, std: Any, inplace: bool = False) -> Tensor:
    """Subtract each channel's `mean`, and divide by its `std`."""
    if not isinstance(tensor, Tensor) or not tensor.is_floating_point():
        raise DTypeError("normalize takes a floating-point tensor. Put ToTensor before it.")
    is_plain = tensor.device.type == "cpu" and not (tensor.dtype.is_half or tensor.requires_grad)
    result: Tensor = on_cpu(standardized(tensor._host(), mean, std)) if is_plain else standardized(tensor, mean, std)
    return tensor.copy_(result) if inplace else result


# Geometry


def resize(
    img: Picture,
    size: Sizes,
    interpolation: Resampling = InterpolationMode.BILINEAR,
    max_size: int | None = None,
    antialias: bool | None = True,
) -> Picture:
    """To a height and width, or with one number so that the shorter side has it and the longer at most `max_size`."""
    (width, height), wanted = get_image_size(img), height_and_width(size)
    if not isinstance(size, Sequence) or len(size) == 1:
        short, long = wanted[0], int(wanted[0] * max(width, height) / min(width, height))
        if max_size is not None and long > max_size:
            short, long = int(max_size * short / long), max_size
        wanted = (long, short) if width <= height else (short, long)
    if wanted == (height, width):
        return img
    if isinstance(img, Image.Image):
        return img.resize(wanted[::-1], _filter(interpolation))
    mode, batch = _filter(interpolation).name.lower(), img.reshape(-1, 1, height, width)
    smooth = bool(antialias) and mode != "nearest"
    result = F.interpolate(batch if img.is_floating_point() else batch.float(), wanted, mode=mode, antialias=smooth)
    if not img.is_floating_point():
        result = (result.clamp(0, 255) if img.dtype is dtypes.uint8 else result).round().to(img.dtype)
    return result.view(*img.shape[:-2], *wanted)


def _colour(img: Image.Image, fill: Fill | None) -> Any:
    bands = len(img.getbands())
    levels = list(fill) if isinstance(fill, Sequence) else [fill or 0]
    colour = tuple(level if img.mode == "F" else int(level) for level in levels * (bands if len(levels) == 1 else 1))
    return colour[0] if bands == 1 else colour


def pad(img: Picture, padding: Sizes, fill: Fill = 0, padding_mode: str = "constant") -> Picture:
    """Add a border: of one width, of (sides, top and bottom), or of (left, top, right, bottom)."""
    require_choice("pad", "padding_mode", padding_mode, "constant", "edge", "reflect", "symmetric")
    widths = list(padding) if isinstance(padding, Sequence) else [padding]
    if len(widths) not in (1, 2, 4):
        raise ArgumentError(f"pad takes one, two or four widths, not {padding!r}.")
    (left, top, right, bottom), (width, height) = widths * (4 // len(widths)), get_image_size(img)
    if padding_mode != "constant":
        mode: Any = padding_mode
        rows, columns = np.pad(np.arange(height), (top, bottom), mode), np.pad(np.arange(width), (left, right), mode)
        if isinstance(img, Tensor):
            return img[..., rows[:, None], columns]
        padded = Image.frombytes(img.mode, (len(columns), len(rows)), np.asarray(img)[rows[:, None], columns].tobytes())
    elif isinstance(img, Tensor):
        return F.pad(img, (left, right, top, bottom), value=fill[0] if isinstance(fill, Sequence) else fill)
    else:
        padded = Image.new(img.mode, (left + width + right, top + height + bottom), _colour(img, fill))
        padded.paste(img, (left, top))
    if palette := img.getpalette():
        padded.putpalette(palette)
    return padded


def crop(img: Picture, top: int, left: int, height: int, width: int) -> Picture:
    """A box of the image. What lies outside the image is black."""
    if isinstance(img, Image.Image):
        return img.crop((left, top, left + width, top + height))
    columns, rows = get_image_size(img)
    margin = max(-top, -left, top + height - rows, left + width - columns, 0)
    top, left = top + margin, left + margin
    return (pad(img, margin) if margin else img)[..., top : top + height, left : left + width]


def center_crop(img: Picture, output_size: Sizes) -> Picture:
    """The middle of the image, with a black border if that is too small."""
    (height, width), (columns, rows) = height_and_width(output_size), get_image_size(img)
    top, left = (round(spare / 2) if spare >= 0 else -(-spare // 2) for spare in (rows - height, columns - width))
    return crop(img, top, left, height, width)


def resized_crop(
    img: Picture,
    top: int,
    left: int,
    height: int,
    width: int,
    size: Sizes,
    interpolation: Resampling = InterpolationMode.BILINEAR,
    antialias: bool | None = True,
) -> Picture:
    """`crop`, and then `resize`."""
    return resize(crop(img, top, left, height, width), size, interpolation, antialias=antialias)


def hflip(img: Picture) -> Picture:
    """Swap left and right."""
    return img.flip(-1) if isinstance(img, Tensor) else _pillow("hflip", img).transpose(Image.Transpose.FLIP_LEFT_RIGHT)


def vflip(img: Picture) -> Picture:
    """Swap top and bottom."""
    return img.flip(-2) if isinstance(img, Tensor) else _pillow("vflip", img).transpose(Image.Transpose.FLIP_TOP_BOTTOM)


def affine(
    img: Picture,
    angle: float,
    translate: Sequence[float],
    scale: float,
    shear: float | Sequence[float],
    interpolation: Resampling = InterpolationMode.NEAREST,
    fill: Fill | None = None,
    center: Sequence[float] | None = None,
) -> Picture:
    """Shear by degrees along x and y, turn clockwise by degrees, scale, and then move by pixels."""
    if scale <= 0:
        raise ArgumentError(f"affine needs a positive scale, not {scale}.")
    size, shears = np.array(get_image_size(img)), shear if isinstance(shear, Sequence) else (shear, 0)
    cos, sin = math.cos(math.radians(angle)), math.sin(math.radians(angle))
    along_x, along_y = np.tan(np.radians([shears[0], shears[-1]]))
    # Resampling asks where each pixel of the result comes from, so these undo the steps.
    back = np.array([[1, along_x], [0, 1]]) @ [[1, 0], [along_y, 1]] @ [[cos, sin], [-sin, cos]] / scale
    pivot = size / 2 if center is None else np.array(center)
    offset = pivot - back @ (pivot + np.array(translate))
    if isinstance(img, Image.Image):
        terms = np.column_stack([back, offset]).ravel().tolist()
        return img.transform(img.size, Image.Transform.AFFINE, terms, _filter(interpolation), 1, _colour(img, fill))
    half = size / 2
    theta = np.column_stack([back * half, back @ half + offset - half]) / half[:, None]
    batch = img.reshape(1, -1, *img.shape[-2:])
    batch = batch if img.is_floating_point() else batch.float()
    grid = F.affine_grid(batch.new_tensor(theta[None]), batch.shape, align_corners=False)

    def sampled(x: Tensor) -> Tensor:
        return F.grid_sample(x, grid, _filter(interpolation).name.lower(), align_corners=False)

    result = sampled(batch).view(img.shape)
    if fill is not None:
        covered = sampled(ops.ones_like(batch[:, :1]))[0]
        result = result * covered + (1 - covered) * batch.new_tensor(fill).view(-1, 1, 1)
    return result if img.is_floating_point() else result.round().to(img.dtype)


def rotate(
    img: Picture,
    angle: float,
    interpolation: Resampling = InterpolationMode.NEAREST,
    expand: bool = False,
    center: tuple[float, float] | None = None,
    fill: Fill | None = None,
) -> Picture:
    """Turn anticlockwise, by degrees. Only a Pillow image can `expand` to hold the corners."""
    if isinstance(img, Image.Image):
        return img.rotate(angle, _filter(interpolation), expand, center, fillcolor=_colour(img, fill))
    if expand:
        raise ArgumentError("rotate does not support expand=True for a tensor. Put it before ToTensor.")
    return affine(img, -angle, (0, 0), 1, 0, interpolation, fill, center)


def gaussian_blur(img: Picture, kernel_size: Sizes, sigma: float | Sequence[float] | None = None) -> Picture:
    """Blur over an odd width and height, with the edges reflected. By default `sigma` grows with them."""
    if isinstance(img, Image.Image):
        return to_pil_image(gaussian_blur(pil_to_tensor(img), kernel_size, sigma), img.mode)
    sides = height_and_width(kernel_size)
    sigmas = np.broadcast_to(np.array(sides) * 0.15 + 0.35 if sigma is None else sigma, 2)
    if any(side < 1 or side % 2 == 0 for side in sides) or sigmas.min() <= 0:
        raise ArgumentError(f"gaussian_blur needs odd sizes and a positive sigma, not {kernel_size} and {sigma}.")
    across, down = (np.exp(-0.5 * ((np.arange(n) - n // 2) / s) ** 2) for n, s in zip(sides, sigmas, strict=True))
    batch = pad(img if img.is_floating_point() else img.float(), [side // 2 for side in sides], padding_mode="reflect")
    kernel = batch.new_tensor(np.outer(down / down.sum(), across / across.sum()))
    result = F.conv2d(batch.reshape(-1, 1, *batch.shape[-2:]), kernel[None, None]).view(img.shape)
    return result if img.is_floating_point() else result.round().to(img.dtype)


# Colour


def rgb_to_grayscale(img: Picture, num_output_channels: int = 1) -> Picture:
    """The luma, in one channel or in three."""
    require_choice("rgb_to_grayscale", "num_output_channels", num_output_channels, 1, 3)
    if not isinstance(img, Tensor):
        return _pillow("rgb_to_grayscale", img).convert("L").convert("L" if num_output_channels == 1 else "RGB")
    if img.shape[-3] != 1:
        red, green, blue = img.split(1, -3)
        img = (0.2989 * red + 0.587 * green + 0.114 * blue).to(img.dtype)
    return ops.cat([img] * num_output_channels, -3)


def _blend(img: Tensor, dull: Tensor | float, factor: float) -> Tensor:
    return (factor * img + (1 - factor) * dull).clamp(0, 1 if img.is_floating_point() else 255).to(img.dtype)


def adjust_brightness(img: Picture, brightness_factor: float) -> Picture:
    """Scale the distance from black."""
    if isinstance(img, Tensor):
        return _blend(img, 0.0, brightness_factor)
    return ImageEnhance.Brightness(img).enhance(brightness_factor)


def adjust_contrast(img: Picture, contrast_factor: float) -> Picture:
    """Scale the distance from the image's mean grey."""
    if isinstance(img, Tensor):
        return _blend(img, (rgb_to_grayscale(img) * 1.0).mean((-3, -2, -1), keepdim=True), contrast_factor)
    return ImageEnhance.Contrast(img).enhance(contrast_factor)


def adjust_saturation(img: Picture, saturation_factor: float) -> Picture:
    """Scale the distance from each pixel's grey."""
    if isinstance(img, Tensor):
        return _blend(img, rgb_to_grayscale(img), saturation_factor)
    return ImageEnhance.Color(img).enhance(saturation_factor)


def adjust_hue(img: Image.Image, hue_factor: float) -> Image.Image:
    """Move a Pillow image's hues by a fraction of the colour circle, from -0.5 to 0.5."""
    if not -0.5 <= hue_factor <= 0.5:
        raise ArgumentError(f"adjust_hue needs a factor from -0.5 to 0.5, not {hue_factor}.")
    if Image.getmodebase(_pillow("adjust_hue", img).mode) == "L":
        return img
    hue, *others = img.convert("HSV").split()
    moved = hue.point([(level + int(hue_factor * 255)) % 256 for level in range(256)])
    return Image.merge("HSV", [moved, *others]).convert(img.mode)
