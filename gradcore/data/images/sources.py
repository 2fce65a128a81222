"""Telling which form a source of images has."""

from __future__ import annotations

import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gradcore.core.backend import HostArray
from gradcore.core.errors import DataError
from gradcore.data import downloads
from gradcore.data.images import arrays, cifar, folders, idx, layouts, pictures
from gradcore.data.images.pictures import UNDECIDED, Fitting, Tracker
from gradcore.data.images.sets import Images, ImageSets, reading
from gradcore.data.tables.format import Format

_NAMED = ("mnist", "fashion-mnist", "cifar10")
_ARCHIVES = (".tar", ".tar.gz", ".tgz", ".tar.xz")


def _ends(path: Path, *suffixes: str) -> bool:
    return path.name.lower().endswith(suffixes)


def _is_zip_of_pictures(path: Path) -> bool:
    if not (_ends(path, ".zip") and zipfile.is_zipfile(path)):
        return False
    with reading(path, "an archive"), zipfile.ZipFile(path) as archive:
        return any(name.lower().endswith(pictures.SUFFIXES) for name in archive.namelist())


def holds_images(source: str) -> bool:
    """Whether a path or a data set's name is one of images, judged by names alone."""
    if downloads.is_named(source):
        return source in _NAMED
    path = Path(source)
    by_suffix = _ends(path, ".npz", ".npy", *_ARCHIVES, *pictures.SUFFIXES)
    return by_suffix or path.is_dir() or idx.is_idx(path) or cifar.is_batch(path) or _is_zip_of_pictures(path)


def _existing(source: str) -> Path:
    path = downloads.locate(source)
    if not path.exists():
        raise DataError(f"There is no file or folder {path}.")
    if _is_zip_of_pictures(path):
        raise DataError(f"{path} is an archive of images. Unpack it, and give the folder.")
    return path


def _unwrapped(folder: Path) -> Path:
    """Unpacking an archive often leaves the data a level or two down."""
    inside = folders.entries(folder)
    below = [path for path in inside if path.is_dir()]
    has_data = any(idx.is_idx(path) or cifar.is_batch(path) or _ends(path, *layouts.TABLES) for path in inside)
    if len(below) != 1 or below[0].is_symlink() or (has_data and not _packed_reader(below[0])):
        return folder
    is_class = all(path.is_file() for path in folders.entries(below[0])) and not _packed_reader(below[0])
    return folder if is_class else _unwrapped(below[0])


def _packed_reader(path: Path) -> Callable[[Path], ImageSets] | None:
    """The reader of a whole data set in which images have no files of their own."""
    if not path.is_dir():
        return arrays.read_npz if _ends(path, ".npz") else cifar.read_cifar if _ends(path, *_ARCHIVES) else None
    inside = folders.entries(path)
    if any(map(idx.is_idx, inside)):
        return idx.read_idx_folder
    return cifar.read_cifar if any(map(cifar.is_batch, inside)) else None


def read_sets(
    source: str,
    fitting: Fitting = UNDECIDED,
    track: Tracker | None = None,
    target: str | None = None,
    format: Format | None = None,
) -> ImageSets:
    """The labelled images to train on, with any validation and test images that come with them.

    `target` and `format` are for a table of labels.
    """
    path = _existing(source)
    path = _unwrapped(path) if path.is_dir() else path
    if reader := _packed_reader(path):
        packed = reader(path)
        parts = {name: Images(pictures.resized(x.pixels, fitting.size), x.labels) for name, x in packed.parts.items()}
        return ImageSets.of(parts, notes=packed.notes)
    if not path.is_dir():
        raise DataError(f"{path} alone is not a labelled data set. Give the data set's folder, or an .npz with labels.")
    files = list(folders.files_below(path))
    labelling = layouts.labelled(path, files, target, format or Format())
    used = [file for part in labelling.parts.values() for file in part]
    # All parts are decoded together, so that they agree in size, channels and range.
    read = pictures.read_pictures(used, fitting, track, training=len(labelling.parts["train"]))
    stacks = np.split(read.pixels, np.cumsum(list(map(len, labelling.parts.values())))[:-1])
    sets = {
        part: Images(pixels, np.array(list(labels.values())))
        for (part, labels), pixels in zip(labelling.parts.items(), stacks, strict=True)
    }
    notes = [*labelling.notes, *folders.passed_over(files, [*used, *labelling.explained]), *read.notes]
    return ImageSets.of(sets, notes=notes, tones=read.tones, has_table=labelling.has_table)


class Unlabelled(NamedTuple):
    pixels: HostArray
    #: Each image's path within the source, if it has a file of its own.
    files: list[str] | None
    notes: list[str]


def read_unlabelled(source: str, fitting: Fitting = UNDECIDED, track: Tracker | None = None) -> Unlabelled:
    """The images to predict: every image file below a folder, or a packed data set's test images."""
    path = _existing(source)
    notes: list[str] = []
    packed = _unwrapped(path) if path.is_dir() else path
    if path.is_file() and _ends(path, ".npz", ".npy"):
        pixels = arrays.read_npz_pixels(path, notes) if _ends(path, ".npz") else arrays.read_npy(path, notes)
        return Unlabelled(pixels, None, notes)
    if reader := _packed_reader(packed):
        sets = reader(packed)
        part = "test" if sets.test else "training"
        return Unlabelled((sets.test or sets.train).pixels, None, [f"Predicting the {part} images of {source}."])
    if idx.is_idx(path) or cifar.is_batch(path):
        return Unlabelled((idx.read_idx_pixels if idx.is_idx(path) else cifar.read_batch_pixels)(path), None, notes)
    folder, files = (path.parent, [path]) if path.is_file() else (path, list(folders.files_below(path)))
    used = files if path.is_file() else folders.pictures_among(path, files)
    names = [folders.as_text(file.relative_to(folder).as_posix()) for file in used]
    read = pictures.read_pictures(used, fitting, track)
    return Unlabelled(read.pixels, names, [*folders.passed_over(files, used), *read.notes])
