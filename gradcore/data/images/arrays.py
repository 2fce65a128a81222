"""NumPy's `.npz` and `.npy` files."""

from __future__ import annotations

import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from gradcore.core.backend import HostArray
from gradcore.core.errors import DataError
from gradcore.data.images.sets import Images, ImageSets, as_labels, as_pixels, reading

_PARTS = {"train": "train", "val": "validation", "valid": "validation", "test": "test"}


class _Archive:
    """The arrays of an `.npz`, by lower-case name: `X_train` is as common as `x_train`."""

    def __init__(self, path: Path, arrays: Mapping[str, HostArray]) -> None:
        self.path, self.arrays = path, arrays
        self.names = {name.lower(): name for name in arrays}
        self.notes: list[str] = []

    def read(self, name: str) -> HostArray:
        if name not in self.names:
            raise DataError(
                f"{self.path} has no array {name}; it holds {', '.join(self.arrays) or 'nothing'}. Save it with "
                "np.savez(file, x_train=…, y_train=…, x_test=…, y_test=…), of which the last two are optional."
            )
        with reading(self.path, f"an archive with {name} as a plain array of numbers or text"):
            return np.asarray(self.arrays[self.names[name]])

    def pixels(self, name: str) -> HostArray:
        return as_pixels(self.read(name), f"{name} in {self.path}", self.notes)

    def images(self, part: str) -> Images:
        pixels = self.pixels(f"x_{part}")
        return Images(pixels, as_labels(self.read(f"y_{part}"), len(pixels), f"y_{part} in {self.path}"))


@contextmanager
def _opened(path: Path) -> Iterator[_Archive]:
    with reading(path, "an .npz archive"):
        zipfile.ZipFile(path).close()  # np.load would take anything else for a pickle, and advise loading it so.
        with np.load(path, allow_pickle=False) as arrays:
            yield _Archive(path, arrays)


def read_npz(path: Path) -> ImageSets:
    with _opened(path) as archive:
        parts = [part for part in _PARTS if part == "train" or f"x_{part}" in archive.names]
        sets = {_PARTS[part]: archive.images(part) for part in parts}
        if unused := archive.names.keys() - {f"{side}_{part}" for part in parts for side in "xy"}:
            archive.notes.append(f"Passed over {', '.join(sorted(unused))} in {path}.")
        return ImageSets.of(sets, notes=archive.notes)


def read_npz_pixels(path: Path, notes: list[str]) -> HostArray:
    """The images to predict: the only array, or else the test images."""
    with _opened(path) as archive:
        choices = list(archive.names) if len(archive.names) == 1 else ["x_test", "x", "images", "x_train"]
        name = next((name for name in choices if name in archive.names), "x_test")
        pixels = archive.pixels(name)
        notes += [f"Predicting {name} of {path}.", *archive.notes]
        return pixels


def read_npy(path: Path, notes: list[str]) -> HostArray:
    with reading(path, "a plain array of numbers"), path.open("rb") as file:
        return as_pixels(np.lib.format.read_array(file, allow_pickle=False), str(path), notes)
