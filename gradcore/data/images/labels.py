"""Tables that give images their labels."""

from __future__ import annotations

import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from gradcore.core.errors import DataError
from gradcore.data.images.pictures import SUFFIXES
from gradcore.data.tables.format import Format
from gradcore.data.tables.levels import find_levels, na_level
from gradcore.data.tables.reading import read_table
from gradcore.data.tables.table import Column, Table
from gradcore.data.tables.words import counted, listed, quoted, words

#: The likeliest first.
_LABEL_WORDS = ("label", "labels", "class", "classes", "category", "target", "species", "breed", "diagnosis", "y")
_PART_WORDS = {"split", "set", "subset", "part", "partition", "usage"}


class Labels(NamedTuple):
    labels: dict[Path, str]
    #: For each image, the cell or the table's name that may say which part of the data it is in.
    sources: dict[Path, str]
    tables: list[Path]
    notes: list[str]


def read_labels(
    folder: Path,
    tables: Sequence[Path],
    pictures: Sequence[Path],
    target: str | None,
    format: Format,
    *,
    required: bool,
) -> Labels:
    """Unless labels are `required`, a table that does not clearly hold them is only a stray file."""
    found, doubts, index = Labels({}, {}, [], []), list[DataError](), _index(folder, pictures)
    for path in tables:
        # A competition's example of an answer has made-up labels.
        if "submission" in path.name.lower():
            continue
        try:
            table, names, files = _listing(path, index, format)
            column = _label_column(path, table, names, target, required)
        except DataError as doubt:
            doubts.append(doubt)
            continue
        labels, texts = _labels(table, column), _cells(names)
        if absent := [text for text, file, label in zip(texts, files, labels, strict=True) if label and file is None]:
            raise DataError(
                f"{path} names {counted(len(absent), 'image')} that cannot be found, or that several files could be: "
                f"{listed(map(quoted, absent), 100)}. Add the images, or remove those rows."
            )
        part = next((other for other in table.columns if _PART_WORDS.intersection(words(other.name)[-1:])), None)
        for file, label, source in zip(files, labels, _cells(part) if part else [path.stem] * len(table), strict=True):
            if file and label:
                if found.labels.setdefault(file, label) != label:
                    raise DataError(
                        f"{file} is {quoted(label)} in {path}, and also {quoted(found.labels[file])}. An image has one "
                        "class: remove the other label, or name the column to predict with --target."
                    )
                found.sources[file] = f"{found.sources.get(file, '')} {source}"
        found.tables.append(path)
        found.notes.append(f"Took labels from column {quoted(column.name)} of {path}.")
    if doubts and not found.labels and (required or target):
        raise max(doubts, key=lambda doubt: "--target" in str(doubt))
    return found


def _cells(column: Column) -> list[str]:
    return list(column.cells().tolist())


def _key(name: str) -> str:
    return unicodedata.normalize("NFC", name).replace("\\", "/").lower()


def _index(folder: Path, pictures: Sequence[Path]) -> dict[str, list[Path]]:
    """The images by each ending of their paths, with the extension and without."""
    index: dict[str, list[Path]] = {}
    for path in pictures:
        parts = _key(path.relative_to(folder).as_posix()).split("/")
        for start in range(len(parts)):
            ending = "/".join(parts[start:])
            for key in (ending, ending.rpartition(".")[0]):
                index.setdefault(key, []).append(path)
    return index


def _find(name: str, table: Path, index: Mapping[str, list[Path]]) -> Path | None:
    """A path may start in any folder. Where names repeat, the image is the one beside the table or named like it."""
    parts = PurePosixPath(_key(name)).parts
    alike = next(filter(None, (index.get("/".join(parts[start:])) for start in range(len(parts)))), [])
    for near in (
        lambda path: table.parent in path.parents,
        lambda path: {*words(table.stem)} & {*words(path.parent.name)},
    ):
        alike = list(filter(near, alike)) or alike if len(alike) > 1 else alike
    return alike[0] if len(alike) == 1 else None


def _listing(path: Path, index: Mapping[str, list[Path]], format: Format) -> tuple[Table, Column, list[Path | None]]:
    """The table, its column of images' names, and each row's image."""
    table = read_table(path, (), format)
    if any(column.name.lower().endswith(SUFFIXES) or _find(column.name, path, index) for column in table.columns[:1]):
        table = read_table(path, (), replace(format, header=False))

    def score(column: Column) -> tuple[bool, int]:
        """A counter may match images that are numbered, but less surely than their whole names do."""
        sample = set(column.cells(slice(200)).tolist())
        hits = [text for text in sample if _find(text, path, index)]
        return any(text.lower().endswith(SUFFIXES) for text in hits), len(hits)

    names = max(table.columns, key=lambda column: (*score(column), bool(column.name)))
    files = [_find(text, path, index) for text in _cells(names)]
    if not score(names)[0] and 2 * len(set(files) - {None}) <= len(table):
        raise DataError(f"The images have no classes: no column of {path} holds the names of their files.")
    return table, names, files


def _label_column(path: Path, table: Table, names: Column, target: str | None, required: bool) -> Column:
    if target is not None:
        return table[target]
    others = [column for column in table.columns if column is not names and column.name]
    others = [column for column in others if not _PART_WORDS.intersection(words(column.name)[-1:])]
    for word in _LABEL_WORDS[: None if required else -1]:
        for fits in ([c for c in others if words(c.name) == [word]], [c for c in others if word in words(c.name)]):
            if len(fits) == 1:
                return fits[0]
    if len(others) == 1 and required:
        return others[0]
    raise DataError(
        f"{path} lists the images, but not clearly their classes. Name the column of labels with --target. "
        f"The columns are {listed(quoted(column.name) for column in table.columns)}."
    )


def _labels(table: Table, column: Column) -> list[str]:
    """Each row's class in its commonest spelling, or "" for a gap."""
    table.require_sure_letters(column, np.ones(len(table), bool))
    levels, merged = find_levels(column.tally(np.arange(len(table))), na_level(table, column, is_target=True))
    return [text if text in levels else merged.get(text, "") for text in _cells(column)]
