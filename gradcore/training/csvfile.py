"""Writing CSV that a spreadsheet opens as data."""

from __future__ import annotations

import csv
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from gradcore.core.files import replacing

_FORMULA = re.compile(r"(?![+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\Z)[=+\-@\t\r]")


def _cell(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def _cells(column: Any) -> Iterable[Any]:
    # NumPy's own scalars print a float32 in its fewest digits.
    return map(str, column) if isinstance(column, np.ndarray) and column.dtype.kind in "iuf" else map(_cell, column)


def write_columns(write: Callable[[str], object], columns: Mapping[str, Any]) -> None:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    # Older Pythons quote a cell that holds a carriage return only if lines end with one.
    writer = csv.writer(SimpleNamespace(write=lambda line: write(f"{line[:-2]}\n")), lineterminator="\r\n")
    writer.writerow(map(_cell, columns))
    writer.writerows(zip(*map(_cells, columns.values()), strict=True))


def save_columns(path: str | os.PathLike[str], columns: Mapping[str, Any]) -> None:
    # A pipe or a device is written to, not replaced.
    destination = nullcontext(Path(path)) if Path(path).exists() and not Path(path).is_file() else replacing(path)
    with destination as partial, partial.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        write_columns(file.write, columns)


def as_columns(records: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    names = dict.fromkeys(name for record in records for name in record)
    return {name: [record.get(name) for record in records] for name in names}
