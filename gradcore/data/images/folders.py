"""Folders of image files, in which a subfolder's name is the class of the images below it."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gradcore.core.errors import DataError
from gradcore.data.images.pictures import SUFFIXES, read_pictures
from gradcore.data.images.sets import Images, ImageSets, reading

_PARTS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
#: Where macOS's archives and Synology's drives keep their own files about each image.
_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir")
#: A folder with one of these is gradcore's own work, and its plots are not data.
_WORK = ("run.json", "sweep.json")
_OTHER_IMAGES = {".tif", ".tiff", ".gif", ".heic", ".heif", ".avif", ".ppm", ".pgm"}


def as_text(name: str) -> str:
    """A file's name that any output can hold: bytes that are not text, as old archives leave them, become escapes."""
    return name.encode("utf-8", "backslashreplace").decode()


def entries(folder: Path) -> list[Path]:
    """What a folder holds, in the same order everywhere, without what systems and tools hide in it."""
    with reading(folder, "a folder"):
        shown = (
            path for path in folder.iterdir() if not path.name.startswith(".") and path.name not in _SYSTEM_FOLDERS
        )
        return sorted(shown, key=lambda path: path.name)


def files_below(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Links are followed, unless they lead back to a folder above."""
    if (real := folder.resolve()) not in above:
        for path in entries(folder):
            if not path.is_dir():
                yield path
            elif not any((path / name).exists() for name in _WORK):
                yield from files_below(path, above | {real})


def pictures_among(folder: Path, files: Sequence[Path]) -> list[Path]:
    pictures = [path for path in files if path.suffix.lower() in SUFFIXES]
    if not pictures:
        example = f" It holds files such as {files[0].relative_to(folder)}." if files else ""
        raise DataError(f"{folder} holds no PNG or JPEG images, idx files or CIFAR-10 batches.{example}")
    return pictures


def passed_over(files: Sequence[Path], used: Sequence[Path]) -> list[str]:
    """A note on the files that were not used, if there are any."""
    strays = sorted(set(files) - set(used))
    notes = [f"Passed over {len(strays):,} stray file(s), such as {strays[0]}."] if strays else []
    if images := [path for path in strays if path.suffix.lower() in _OTHER_IMAGES]:
        notes.append(f"Among them are {len(images):,} image(s) such as {images[0]}. To use those, convert them to PNG.")
    return notes


class _Picture(NamedTuple):
    path: Path
    label: str


def _label(name: str) -> str:
    """macOS may store an accent apart from its letter, which must not make another class."""
    return unicodedata.normalize("NFC", as_text(name))


def _by_part(folder: Path, pictures: Sequence[Path]) -> dict[str, list[_Picture]]:
    places = [(path, [_label(name) for name in path.relative_to(folder).parent.parts]) for path in pictures]
    # A folder called "train" that holds its images directly is a class, as among vehicles.
    split = any(len(names) > 1 and _PARTS.get(names[0].lower()) == "train" for _, names in places)
    parts: dict[str, list[_Picture]] = {}
    for path, names in places:
        if not split and names:
            parts.setdefault("train", []).append(_Picture(path, names[0]))
        elif split and len(names) > 1 and names[0].lower() in _PARTS:
            parts.setdefault(_PARTS[names[0].lower()], []).append(_Picture(path, names[1]))
    if {picture.label.lower() for picture in parts.get("train", ())} <= _PARTS.keys():
        raise DataError(
            f"The images in {folder} have no classes. Put each in a folder named for its class, as in "
            f"{folder / 'cat' / pictures[0].name} or {folder / 'train' / 'cat' / pictures[0].name}."
        )
    _refuse_two_groupings(folder, parts["train"])
    return parts


def _refuse_two_groupings(folder: Path, pictures: Sequence[_Picture]) -> None:
    """In `set_a/cat`, `set_a/dog`, `set_b/cat` and `set_b/dog`, either level could be the classes."""
    inner: dict[str, set[str]] = {}
    for path, label in pictures:
        inner.setdefault(label, set()).add(path.parent.name)
    if len(inner) > 1 and len(shared := sorted(set.intersection(*inner.values()))) > 1:
        raise DataError(
            f"In {folder}, the classes could be {', '.join(list(inner)[:3])} or {', '.join(shared[:3])}. Keep each "
            "class's images directly in its folder, and name any folders above those train, val and test."
        )


def read_class_folders(folder: Path) -> ImageSets:
    files = list(files_below(folder))
    parts = _by_part(folder, pictures_among(folder, files))
    used = [picture.path for pictures in parts.values() for picture in pictures]
    # All parts are decoded together, so that they agree in size and channels.
    stacks = np.split(read_pictures(used), np.cumsum([len(pictures) for pictures in parts.values()])[:-1])
    sets = {
        part: Images(pixels, np.array([picture.label for picture in pictures]))
        for (part, pictures), pixels in zip(parts.items(), stacks, strict=True)
    }
    return ImageSets(**sets, notes=passed_over(files, used))
