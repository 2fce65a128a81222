"""How a table's file is written."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated

from gradcore.core.errors import ArgumentError


@dataclass(frozen=True, kw_only=True)
class Format:
    """What the user says about a file. None leaves it to the file. Each field is a flag, annotated with its help."""

    sep: Annotated[str | None, "The character between a table's cells.", "CHAR"] = None
    decimal: Annotated[str | None, "A table's decimal mark: a point or a comma.", "CHAR"] = None
    encoding: Annotated[str | None, "A table's text encoding, such as cp1252.", "NAME"] = None
    dates: Annotated[str | None, "How to read 01/02/2024: day-first or month-first.", "ORDER"] = None
    missing: Annotated[tuple[str, ...], "A text that stands for a missing value.", "TEXT"] = ()
    header: Annotated[bool, "Without a header, the columns are numbered from 1."] = True

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ArgumentError(f"--decimal is '.' or ',', not {self.decimal!r}.")
        if self.dates not in (None, "day-first", "month-first"):
            raise ArgumentError(f"--dates is day-first or month-first, not {self.dates!r}.")
