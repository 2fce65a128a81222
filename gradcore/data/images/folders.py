"""The files in a folder of images."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from gradcore.core.errors import DataError
from gradcore.data.images.pictures import SUFFIXES
from gradcore.data.images.sets import reading

#: Where macOS's archives and Synology's drives keep their own files about each image.
_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir")
#: A folder with one of these is gradcore's own work, and its plots are not data.
_WORK = ("run.json", "sweep.json")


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
        raise DataError(f"{folder} holds no image files, idx files or CIFAR-10 batches.{example}")
    return pictures


def passed_over(files: Sequence[Path], used: Sequence[Path]) -> list[str]:
    """A note on the files that were not used, if there are any."""
    strays = sorted(set(files) - set(used))
    return [f"Passed over {len(strays):,} stray file(s), such as {strays[0]}."] if strays else []
