"""CIFAR-10's binary batches, in a folder or still in their archive."""

from __future__ import annotations

import re
import tarfile
from collections.abc import Callable
from pathlib import Path, PurePosixPath

import numpy as np

from gradcore.core.backend import HostArray
from gradcore.core.errors import DataError
from gradcore.data.images.sets import Images, ImageSets, reading

_BATCH = re.compile(r"(data_batch_\d+|test_batch)(\.bin)?")
_TEST, _CLASSES = "test_batch.bin", "batches.meta.txt"
#: A label, then the red, green and blue planes.
_RECORD = np.dtype([("label", np.uint8), ("pixels", np.uint8, (3, 32, 32))])


def is_batch(path: Path) -> bool:
    return bool(_BATCH.fullmatch(path.name)) and path.is_file()


def archived(path: Path, wanted: Callable[[str], bool]) -> dict[str, bytes]:
    """The wanted files of a tar archive by name, in whichever of its folders they lie."""
    with tarfile.open(path) as archive:
        members = ((PurePosixPath(member.name).name, member) for member in archive if member.isfile())
        return {name: file.read() for name, m in members if wanted(name) and (file := archive.extractfile(m))}


def _contents(path: Path) -> dict[str, bytes]:
    """The batches and class names in a folder or archive, by file name."""

    def wanted(name: str) -> bool:
        return name == _CLASSES or bool(_BATCH.fullmatch(name))

    with reading(path, "CIFAR-10's binary batches"):
        if path.is_dir() or is_batch(path):
            files = path.iterdir() if path.is_dir() else [path]
            return {file.name: file.read_bytes() for file in files if wanted(file.name)}
        return archived(path, wanted)


def _records(path: Path, name: str, data: bytes) -> HostArray:
    if not name.endswith(".bin"):
        raise DataError(
            f"{path} is CIFAR-10's Python version, whose pickles can run code. Use its binary version, or the name "
            "cifar10 to download that."
        )
    if not data or len(data) % _RECORD.itemsize:
        raise DataError(
            f"{name} in {path} has {len(data):,} bytes, which is not a whole number of CIFAR-10's "
            f"{_RECORD.itemsize:,}-byte records. Replace it."
        )
    return np.frombuffer(data, _RECORD)


def read_batch_pixels(path: Path) -> HostArray:
    return _records(path, path.name, _contents(path)[path.name])["pixels"].copy()


def read_cifar(path: Path) -> ImageSets:
    contents = _contents(path)
    classes = np.array(contents.pop(_CLASSES, b"").decode(errors="replace").split())

    def read_part(names: list[str]) -> Images:
        batches = [_records(path, name, contents.pop(name)) for name in names]
        labels = np.concatenate([batch["label"] for batch in batches]).astype(np.int64)
        if len(classes) and labels.max() >= len(classes):
            raise DataError(f"{path} has the label {labels.max()}, but its {_CLASSES} names {len(classes)} classes.")
        pixels = np.concatenate([batch["pixels"] for batch in batches])
        return Images(pixels, classes[labels] if len(classes) else labels)

    training = sorted(name for name in contents if name.startswith("data"))
    if not training:
        raise DataError(
            f"{path} holds no data_batch_1.bin of CIFAR-10. If it is an archive of other images, unpack it."
        )
    return ImageSets(read_part(training), test=read_part([_TEST]) if _TEST in contents else None)
