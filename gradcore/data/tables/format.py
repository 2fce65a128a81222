"""How a table's file is written: what the user says, and what a run remembers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, NamedTuple

from gradcore.core.errors import ArgumentError
from gradcore.data.tables.zones import zone_named

ORDERS = ("day-first", "month-first", "year-first")


@dataclass(frozen=True, kw_only=True)
class Format:
    """What the user says about a file. None leaves it to the file. Each field is a flag, annotated with its help."""

    sheet: Annotated[str | None, "The sheet of a workbook, or the file in a zip archive.", "NAME"] = None
    sep: Annotated[str | None, "The character between a table's cells.", "CHAR"] = None
    decimal: Annotated[str | None, "A table's decimal mark: a point or a comma.", "CHAR"] = None
    encoding: Annotated[str | None, "A table's text encoding, such as cp1252.", "NAME"] = None
    dates: Annotated[str | None, "How to read 01/02/03: day-first, month-first or year-first.", "ORDER"] = None
    time_zone: Annotated[str | None, "The zone of times that name none: Europe/Paris, or -06:00.", "ZONE"] = None
    missing: Annotated[tuple[str, ...], "A text that stands for a missing value.", "TEXT"] = ()
    header: Annotated[bool, "Without a header, the columns are numbered from 1."] = True
    short_rows: Annotated[bool | None, "A row with too few cells lacks its last ones."] = None
    fill_down: Annotated[bool | None, "A label in the first row of a group holds for the blanks below it."] = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ArgumentError(f"--decimal is '.' or ',', not {self.decimal!r}.")
        if self.dates not in (None, *ORDERS):
            raise ArgumentError(f"--dates is day-first, month-first or year-first, not {self.dates!r}.")
        try:
            "a".encode(self.encoding or "utf-8", "backslashreplace")
        except (LookupError, ValueError):
            raise ArgumentError(f"--encoding takes names such as utf-8 or cp1252, not {self.encoding!r}.") from None
        if self.time_zone is not None and zone_named(self.time_zone) is None:
            raise ArgumentError(f"--time-zone is like Europe/Paris, UTC or -06:00, not {self.time_zone!r}.")


@dataclass(frozen=True, kw_only=True)
class Habits(Format):
    """How the training file was written. That settles what a later file, perhaps of one row, cannot show."""

    encoding_is_guessed: bool = False
    #: The columns that were filled down.
    grouped: Sequence[str] = ()
    #: The run is of format 1, whose model learned from a reading that asked fewer questions and unmerged no cells.
    first_format: bool = False


@dataclass(frozen=True)
class Expected:
    """What is known about a table before its file is opened."""

    #: Of some of its columns.
    names: Sequence[str] = ()
    #: The levels that a model knows, by column.
    levels: Mapping[str, Sequence[str]] = field(default_factory=dict)
    habits: Habits = field(default_factory=Habits)
    #: An empty row among the data is a row of gaps.
    keeps_gaps: bool = False
    #: A long file may come some rows at a time.
    in_pieces: bool = False


class Origin(NamedTuple):
    """How a table's cells were read."""

    #: In words.
    description: str = ""
    separator: str | None = None
    encoding: str | None = None
    encoding_is_guessed: bool = False
    is_workbook: bool = False

    @property
    def is_sheet(self) -> bool:
        """Whether people may have laid it out, with titles and totals."""
        return self.is_workbook or self.separator is not None
