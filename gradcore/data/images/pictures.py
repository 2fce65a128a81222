"""Image files, decoded by Pillow to what a viewer shows, and fitted to one size as they are read."""

from __future__ import annotations

import importlib.util
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeAlias, TypeVar

import numpy as np

from gradcore.core.backend import HostArray
from gradcore.core.errors import DataError

if TYPE_CHECKING:
    from PIL.Image import Image
    from PIL.ImageFile import ImageFile

_READ = (
    "png apng jpg jpeg jpe jfif mpo bmp dib webp avif avifs gif tif tiff jp2 j2k j2c jpc jpf jpx pbm pgm ppm pnm pfm "
    "tga icb vda vst pcx dcx pcd psd qoi sgi rgb rgba bw ras ico icns cur dds blp ftc ftu gbr im iim msp pxr xbm xpm "
    "fits fit"
)
#: What cameras write and Pillow does not read. To pass over them would lose a part of the data.
_UNREAD = "heic heif jxl dng cr2 cr3 nef arw"
SUFFIXES = tuple(f".{suffix}" for suffix in f"{_READ} {_UNREAD}".split())
#: Pillow would hand these to another program, or they are not still images.
_NOT_OPENED = {"EPS", "WMF", "MPEG", "FLI", "BUFR", "GRIB", "HDF5"}
#: Images of one size keep it up to this side at least.
_KEPT_SIDE = 128
#: Pillow's own bound.
_MOST_PIXELS = 178_956_970
_THREADS = 2
_ORIENTATION = 0x0112
#: By EXIF orientation, the member of `Image.Transpose` that undoes it.
_TURNS = {2: 0, 3: 3, 4: 1, 5: 5, 6: 4, 7: 6, 8: 2}

T = TypeVar("T")
#: Width and height.
Size: TypeAlias = tuple[int, int]
#: Passes on the images as they are read, given their number, to show the progress.
Tracker: TypeAlias = "Callable[[Iterable[HostArray | None], int], Iterable[HostArray | None]]"


class Fitting(NamedTuple):
    """None leaves it to the images."""

    size: Size | None = None
    #: The values that are black and white, in images of more than 8 bits.
    tones: Sequence[float] | None = None
    always_on_white: bool = False
    #: Without a `size`, large images get about as many pixels as a square of this side.
    side: int = 64


UNDECIDED = Fitting()


class Pictures(NamedTuple):
    pixels: HostArray
    tones: Sequence[float] | None
    notes: list[str]


def _require_pillow() -> None:
    if importlib.util.find_spec("PIL") is None:
        raise DataError("Reading or resizing images needs Pillow. Install it with: pip install 'gradcore[images]'")


@contextmanager
def _opened(path: Path) -> Iterator[ImageFile]:
    from PIL import Image

    # Given a path, Pillow maps an uncompressed TIFF into memory, and garbles one that lies on its side.
    with (
        path.open("rb") as file,
        Image.open(file, formats=[name for name in Image.ID if name not in _NOT_OPENED]) as image,
    ):
        yield image


def _turn(image: Image) -> int | None:
    """Good pixels are worth reading whatever is wrong with the notes beside them."""
    try:
        return _TURNS.get(image.getexif().get(_ORIENTATION, 1))
    except Exception:
        return None


def _shown_size(path: Path) -> Size:
    with _opened(path) as image:
        # A PNG would be decoded in the search for EXIF that it does not declare, and a TIFF's size is turned already.
        is_turned = "exif" in image.info and _turn(image) in (2, 4, 5, 6)
        return (image.height, image.width) if is_turned else image.size


def _default_size(sizes: Sequence[Size], side: float) -> Size:
    """The median image's shape, or a square for both upright and wide ones, made small enough to train on quickly."""
    widths, heights = np.array(sizes).T
    if len(set(sizes)) == 1 and max(sizes[0]) <= max(side, _KEPT_SIDE):
        return sizes[0]
    is_mixed = min(np.mean(widths > heights), np.mean(widths < heights)) > 0.1
    side = min(np.sqrt(np.median(widths * heights)), side)
    stretch = 1 if is_mixed else np.sqrt(np.median(widths / heights))
    return max(round(side * stretch), 1), max(round(side / stretch), 1)


def _decode(path: Path, size: Size, always_on_white: bool) -> HostArray:
    """One image as (channels, height, width). It is uint8, or float32 if it has more than 8 bits."""
    from PIL import Image

    with _opened(path) as stored:
        if stored.width * stored.height > size[0] * size[1]:
            # A JPEG is decoded at up to an eighth of its size, which is most of the saving in time and memory.
            stored.draft(None, (2 * max(size), 2 * max(size)))
        planes = _deep_planes(path, stored) or [_flattened(stored, always_on_white)]
        stored.load()  # Loading turns a TIFF, and takes its orientation away.
        if (turn := _turn(stored)) is not None:
            planes = [plane.transpose(Image.Transpose(turn)) for plane in planes]
        fitted = [plane.resize(size, Image.Resampling.BILINEAR, reducing_gap=3) for plane in planes]
    pixels = np.dstack([np.asarray(plane) for plane in fitted]).transpose(2, 0, 1)
    return pixels[:1] if (pixels == pixels[:1]).all() else pixels


def _deep_planes(path: Path, image: ImageFile) -> list[Image]:
    """The channels as floats, if they have more than 8 bits. Pillow's own conversion would clip them."""
    from PIL import Image

    if image.mode.startswith(("I", "F")):
        values = np.asarray(image, np.float32)
        return [Image.fromarray(np.nan_to_num(values, posinf=0, neginf=0))]
    if image.format not in ("PNG", "TIFF") or not (order := re.search(r"RGBA?;16([BLN])", str(image.tile))):
        return []
    # Of 16-bit colour Pillow keeps the high bytes. Told that the bytes are the other way round, it keeps the low ones.
    swapped = order[0][:-1] + ("L" if order[1] == "B" or (order[1], sys.byteorder) == ("N", "big") else "B")
    with _opened(path) as again:
        again.tile = [
            tile._replace(args=(swapped, *tile.args[1:]) if isinstance(tile.args, tuple) else swapped)
            for tile in again.tile
        ]
        values = np.asarray(image) * np.float32(256) + np.asarray(again)
    if (values[..., 3:] < 0xFFFF).any():
        return []
    return [Image.fromarray(plane) for plane in np.ascontiguousarray(values.transpose(2, 0, 1)[:3])]


def _flattened(image: Image, always_on_white: bool) -> Image:
    """Transparency is laid over white, or over black where white would hide the shapes."""
    from PIL import Image, ImageStat

    if not image.has_transparency_data:
        return image if image.mode in ("L", "RGB") else image.convert("RGB")
    image = image.convert("RGBA")
    solid = image.getchannel("A")
    is_light = solid.getbbox() is not None and ImageStat.Stat(image.convert("L"), solid).mean[0] > 224
    backdrop = Image.new("RGBA", image.size, "black" if is_light and not always_on_white else "white")
    return Image.alpha_composite(backdrop, image).convert("RGB")


def _each(read: Callable[[Path], T], paths: Sequence[Path], broken: dict[Path, str]) -> Iterator[T | None]:
    """None for a file that cannot be read, whose reason goes into `broken`."""
    from PIL import Image, UnidentifiedImageError

    def attempt(path: Path) -> T | None:
        try:
            return read(path)
        except Image.DecompressionBombError:
            broken[path] = f"it has more than {_MOST_PIXELS:,} pixels, which is the limit"
        except UnidentifiedImageError:
            suffix = path.suffix.lower()[1:]
            broken[path] = "convert it to JPEG or PNG" if suffix in _UNREAD.split() else "it is not an image"
        except MemoryError:
            raise
        except Exception as error:  # Each of Pillow's decoders fails in its own ways.
            broken[path] = getattr(error, "strerror", None) or str(error)
        return None

    Image.init()
    with ThreadPoolExecutor(_THREADS) as pool, warnings.catch_warnings(action="ignore"):
        # In stretches, so that Ctrl-C need not wait for all.
        for start in range(0, len(paths), 32):
            yield from pool.map(attempt, paths[start : start + 32])


def read_pictures(
    paths: Sequence[Path], fitting: Fitting, track: Tracker | None = None, training: int | None = None
) -> Pictures:
    """Images of one size. If any has colour, all get three channels. The first, for `training`, decide the rest."""
    _require_pillow()
    broken: dict[Path, str] = {}
    sizes = [] if fitting.size else list(filter(None, _each(_shown_size, paths[:training], broken)))
    size = fitting.size or _default_size(sizes or [(1, 1)], fitting.side)
    images = _each(lambda path: _decode(path, size, fitting.always_on_white), paths, broken)
    deep: dict[int, HostArray] = {}
    try:
        stack = np.zeros((len(paths), 1, size[1], size[0]), np.uint8)
        for position, pixels in enumerate(track(images, len(paths)) if track else images):
            if pixels is not None and len(pixels) > stack.shape[1]:
                stack = stack.repeat(3, axis=1)
            if pixels is not None:
                (stack if pixels.dtype == np.uint8 else deep)[position] = pixels
    except MemoryError:
        raise DataError(
            f"{len(paths):,} images of {size[0]}×{size[1]} do not fit in memory. Pass a smaller --image-size."
        ) from None
    if broken:
        files = "".join(f"\n  {path}: {broken[path]}" for path in paths if path in broken)
        raise DataError(f"{len(broken):,} file(s) cannot be read as images. Replace or remove them:{files}")
    notes = []
    if others := sum(own != size for own in sizes):
        notes.append(f"Fitted {others:,} training image(s) to {size[0]}×{size[1]}. --image-size sets another size.")
    tones = fitting.tones
    if deep:
        first = [pixels for position, pixels in deep.items() if position < (training or len(paths))]
        black, white = tones = tones or _tones(first or list(deep.values()))
        notes.append(f"In images of more than 8 bits, {black:g} is black and {white:g} is white.")
        for position, pixels in deep.items():
            stack[position] = np.clip((pixels - black) * (256 / (white - black)), 0, 255)
    return Pictures(stack, tones, notes)


def _tones(images: Sequence[HostArray]) -> tuple[float, float]:
    """The usual range that holds the values, such as 12 bits, or their own if they use little of that."""
    least, most = min(float(image.min()) for image in images), max(float(image.max()) for image in images)
    sample = np.concatenate([image.ravel() for image in images[:: len(images) // 500 + 1]])
    # A few hot pixels must not darken all the others.
    low, high = np.quantile(sample, [0.001, 0.999]).tolist()
    low, high = (low, high) if 0 < high - low < (most - least) / 2 else (least, most)
    usual = float(1 if most <= 1 else 1 << max(int(most).bit_length(), 8))
    return (0.0, usual) if high == low or (least >= 0 and high - low > usual / 4) else (low, high)


def resized(pixels: HostArray, size: Size | None) -> HostArray:
    """A stack of images at another size."""
    if size is None or pixels.shape[2:] == size[::-1]:
        return pixels
    _require_pillow()
    from PIL import Image

    stack = np.empty((*pixels.shape[:2], *size[::-1]), np.uint8)
    for place in np.ndindex(pixels.shape[:2]):
        stack[place] = Image.fromarray(pixels[place]).resize(size, Image.Resampling.BILINEAR)
    return stack


def with_channels(pixels: HostArray, channels: int) -> HostArray:
    """Grey images as colour, or colour as grey by ITU-R BT.601's weights. Any others are left as they are."""
    if (pixels.shape[1], channels) == (1, 3):
        return pixels.repeat(3, axis=1)
    if (pixels.shape[1], channels) == (3, 1):
        luma = np.einsum("nchw,c->nhw", pixels, np.array([0.299, 0.587, 0.114], np.float32))
        return np.asarray(np.rint(luma)[:, None], np.uint8)
    return pixels
