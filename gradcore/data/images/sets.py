"""What every reader gives, and the conversion of arrays to it."""

from __future__ import annotations

import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from gradcore.core.backend import HostArray
from gradcore.core.errors import DataError, GradcoreError


@dataclass(frozen=True)
class Images:
    #: uint8, of shape (images, channels, height, width).
    pixels: HostArray
    #: Integers or text, one for each image.
    labels: HostArray


@dataclass(frozen=True)
class ImageSets:
    train: Images
    validation: Images | None = None
    test: Images | None = None
    notes: Sequence[str] = field(default_factory=list)
    #: The values that are black and white in image files of more than 8 bits.
    tones: Sequence[float] | None = None
    #: The labels came from a table.
    has_table: bool = False

    @classmethod
    def of(cls, parts: Mapping[str, Images], **others: Any) -> ImageSets:
        return cls(parts["train"], parts.get("validation"), parts.get("test"), **others)

    @property
    def parts(self) -> dict[str, Images]:
        named = {"train": self.train, "validation": self.validation, "test": self.test}
        return {name: part for name, part in named.items() if part is not None}


def describe(shape: Sequence[int]) -> str:
    """The kind of image that ends a shape of (…, channels, height, width), width first, as image tools give it."""
    channels, height, width = shape[-3:]
    return f"{width}×{height} " + {1: "grey", 3: "colour"}.get(channels, f"{channels}-channel")


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Name the file in whatever a decoder raises."""
    try:
        yield
    except GradcoreError:
        raise
    except (OSError, EOFError, ValueError, SyntaxError, zlib.error, zipfile.BadZipFile, tarfile.TarError) as error:
        raise DataError(f"{path} cannot be read as {kind} ({error}). Replace or remove it.") from error


def as_pixels(array: HostArray, what: str, notes: list[str]) -> HostArray:
    """A stack of images with channels first, last or absent, and values from 0 to 255 or from 0 to 1."""
    if array.ndim not in (3, 4) or not array.size or array.dtype.kind not in "buif":
        raise DataError(
            f"{what} holds {array.dtype} of shape {array.shape}, which is not a stack of images. It needs numbers, "
            "shaped (images, height, width) or with channels first or last. Reshape flat rows before saving."
        )
    if array.ndim == 3:
        array = array[:, None]
    elif _has_channels_last(*array.shape[1:]):
        array = array.transpose(0, 3, 1, 2)
    return np.ascontiguousarray(array if array.dtype == np.uint8 else _as_bytes(array, what, notes))


def _has_channels_last(first: int, middle: int, last: int) -> bool:
    if min(first, last) > 4 and middle in (first, last):  # Many bands: the two equal lengths are a square's sides.
        return middle == first
    return last <= first


def _as_bytes(array: HostArray, what: str, notes: list[str]) -> HostArray:
    low, high = array.min(), array.max()
    if array.dtype.kind in "bf" and low >= 0 and high <= 1:
        notes.append(f"{what} runs from 0 to 1, and was rounded to 256 levels.")
        return np.asarray(np.rint(array * np.float32(255)), np.uint8)
    if low >= 0 and high <= 255 and np.array_equal(array, whole := array.astype(np.uint8)):
        return whole
    raise DataError(
        f"{what} holds {array.dtype} from {low:g} to {high:g}. Pixels must be whole numbers from 0 to 255, or "
        "fractions from 0 to 1. Save them as uint8, without normalizing: the model does that itself."
    )


def as_labels(array: HostArray, count: int, what: str) -> HostArray:
    """A label for each of `count` images, from numbers, text, a column of either, or one-hot rows."""
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    elif array.ndim == 2 and np.isin(array, (0, 1)).all() and (array.sum(axis=1) == 1).all():
        array = array.argmax(axis=1)
    if array.shape != (count,):
        raise DataError(f"{what} has shape {array.shape}, but it needs one label for each of {count} images.")
    if array.dtype.kind in "US":
        return np.strings.decode(array, "utf-8") if array.dtype.kind == "S" else array
    if array.dtype.kind not in "buif":
        raise DataError(f"{what} holds {array.dtype}. Save the labels as integers or text.")
    if len(odd := np.flatnonzero(~np.isfinite(array) | (array != np.trunc(array)))):
        raise DataError(f"{what} holds {array[odd[0]]} at position {odd[0]}. A label is a whole number or text.")
    return array.astype(np.int64)
