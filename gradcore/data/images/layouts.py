"""Which class and which part of the data each image file belongs to, by its folders or by a table of labels."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

from gradcore.core.errors import DataError
from gradcore.data.images.folders import as_text, pictures_among
from gradcore.data.tables.format import Format
from gradcore.data.tables.words import counted, listed, words

#: The endings of a table that may hold labels.
TABLES = (".csv", ".tsv", ".xlsx", ".xls", ".ods", ".jsonl", ".parquet", ".csv.gz", ".csv.zip")
_PARTS = {
    **dict.fromkeys(("train", "training", "trn"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev"), "validation"),
    **dict.fromkeys(("test", "testing", "tst", "eval", "evaluation", "holdout"), "test"),
    **dict.fromkeys(("pred", "predict", "prediction", "unlabeled", "unlabelled"), "unlabelled"),
}
#: These words say nothing of what a folder's images show.
_GENERAL = {"set", "sets", "data", "dataset", "image", "images", "img", "imgs", "photos", "pictures", "seg", "split"}

#: By part, each image's class.
Parts: TypeAlias = dict[str, dict[Path, str]]


class Labelling(NamedTuple):
    parts: Parts
    notes: Sequence[str] = ()
    #: The other files that the notes account for.
    explained: Sequence[Path] = ()
    has_table: bool = False


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=\w)(set|data)\b", r" \1", " ".join(words(name))))


def part_named(name: str) -> str | None:
    """The part that a name such as `train`, `seg_test` or `Validation Set` speaks of."""
    found = {_PARTS[word] for word in _words(name) if word in _PARTS}
    return found.pop() if len(found) == 1 else None


def _is_general(name: str) -> bool:
    """Unlike `cat` or `freight train`, `train_images` can hardly be a class."""
    return bool(_words(name)) and all(word in _GENERAL or word in _PARTS for word in _words(name))


def labelled(folder: Path, files: Sequence[Path], target: str | None, format: Format) -> Labelling:
    """A table's labels come before the folders' names, unless those are the same classes."""
    pictures = pictures_among(folder, files)
    # macOS may store an accent apart from its letter, which must not make another class.
    places = {
        path: [unicodedata.normalize("NFC", as_text(name)) for name in path.relative_to(folder).parent.parts]
        for path in pictures
    }
    parts = _by_folders(places)
    has_classes = not all(map(_is_general, parts.get("train", {}).values()))
    # A table among the images of one class is about those images.
    inside = {path.parent for path in parts.get("train", ())} if has_classes else set()
    if tables := [path for path in files if path.name.lower().endswith(TABLES) and path.parent not in inside]:
        from gradcore.data.images.labels import read_labels  # Only tables need pandas.

        found = read_labels(folder, tables, pictures, target, format, required=not has_classes)
        if found.labels and (target or not _same_classes(found.labels, parts)):
            return _with_unused(_by_table(found.labels, found.sources, places), pictures, found.notes, found.tables)
    if not has_classes:
        raise DataError(
            f"The images in {folder} have no classes. Put each in a folder named for its class, as in "
            f"{folder / 'cat' / pictures[0].name} or {folder / 'train' / 'cat' / pictures[0].name}, or add a CSV file "
            "with the columns file and label."
        )
    _refuse_two_groupings(folder, parts["train"])
    return _with_unused(parts, [path for path in pictures if places[path]], [], [])


def _with_unused(parts: Parts, pictures: Sequence[Path], notes: list[str], tables: Sequence[Path]) -> Labelling:
    parts = {part: parts[part] for part in ("train", "validation", "test") if parts.get(part)}
    unused = [path for path in pictures if not any(path in part for part in parts.values())]
    if unused:
        notes = [*notes, f"Passed over {counted(len(unused), 'image')} without a class, such as {unused[0]}."]
    return Labelling(parts, notes, [*unused, *tables], bool(tables))


def _by_folders(places: Mapping[Path, list[str]]) -> Parts:
    # A folder called "train" that holds its images directly is a class, as among vehicles.
    tops = {names[0] for names in places.values() if names}
    nesting = {names[0] for names in places.values() if len(names) > 1 and part_named(names[0]) == "train"}
    is_split = any(_is_general(name) or all(map(part_named, tops)) for name in nesting)
    inner = {names[1] for names in places.values() if len(names) > 1}
    splits_classes = not is_split and all(map(_is_general, inner)) and {"train"} < set(map(part_named, inner)) - {None}
    # Beside two real classes, `test` is a part, but `valid` may be a third class and `test` alone a second.
    beside = {name for name in tops if _is_general(name) and name.lower() != "valid" and part_named(name) != "train"}
    beside = {name for name in beside if part_named(name)} if len(tops - beside) > 1 else set()
    parts: Parts = {}
    for path, names in places.items():
        part: str | None = "train"
        if splits_classes:
            part, names = part_named(names[1]) if len(names) > 1 else None, names[:1]
        elif names and (is_split or names[0] in beside):
            part, names = part_named(names[0]), _below_wrappers(names)
        if part and names:
            parts.setdefault(part, {})[path] = names[0]
    classes = set(parts.get("train", {}).values())
    # Loaders that need a class for every image have people put unlabelled ones into a folder such as test/unknown.
    return {
        part: labels
        for part, labels in parts.items()
        if not classes.isdisjoint(labels.values()) or not all(map(_is_placeholder, labels.values()))
    }


def _below_wrappers(names: list[str]) -> list[str]:
    """What follows a part's folder. Archives double that, as in train/train/cat, or put one called images into it."""
    top, *below = names
    while len(below) > 1 and (below[0] == top or _is_general(below[0])):
        below = below[1:]
    return below


def _is_placeholder(name: str) -> bool:
    return _is_general(name) or name.lower() in ("unknown", "all", "none")


def _same_classes(labels: Mapping[Path, str], parts: Parts) -> bool:
    pairs = {(labels[path], name) for part in parts.values() for path, name in part.items() if path in labels}
    return len(pairs) == len(set(labels.values())) == len({name for _, name in pairs if not _is_general(name)})


def _by_table(labels: Mapping[Path, str], sources: Mapping[Path, str], places: Mapping[Path, list[str]]) -> Parts:
    """An image's part is what its table says of it, or else its folders."""
    parts: Parts = {}
    for path, label in labels.items():
        named = (part_named(name) for name in (sources[path], *filter(_is_general, places[path])))
        parts.setdefault(next(filter(None, named), "train"), {})[path] = label
    return parts if "train" in parts else {"train": dict(labels)}


def _refuse_two_groupings(folder: Path, classes: Mapping[Path, str]) -> None:
    """In `set_a/cat`, `set_a/dog`, `set_b/cat` and `set_b/dog`, either level could be the classes."""
    inner: dict[str, set[str]] = {}
    for path, label in classes.items():
        inner.setdefault(label, set()).add(path.parent.name)
    if len(inner) > 1 and len(shared := sorted(set.intersection(*inner.values()))) > 1:
        raise DataError(
            f"In {folder}, the classes could be {listed(inner, 3)} or {listed(shared, 3)}. Keep each "
            "class's images directly in its folder, and name any folders above those train, val and test."
        )
