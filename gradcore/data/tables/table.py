"""A table as it was read: named columns of cells that have no type yet."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from datetime import timedelta
from decimal import Decimal
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gradcore.core.backend import HostArray
from gradcore.core.errors import DataError
from gradcore.data.tables.encodings import other_readings
from gradcore.data.tables.format import Format, Habits, Origin
from gradcore.data.tables.numerals import Numerals, read_numeral, read_numerals
from gradcore.data.tables.words import by_stem, fold, listed, name_key, quoted, suggestion

TEXT = np.dtypes.StringDType()
_SPREADSHEET_ERRORS = {"#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
#: These mean "no value" in any column.
MISSING = frozenset({"", "na", "n/a", "n.a.", "<na>", "nan", "nat", "null", "\\n", "?"} | _SPREADSHEET_ERRORS)
#: These do among numbers and dates. Among categories they are levels.
MISSING_QUANTITY = MISSING | {"none", "missing", "unknown", "-", "--", "–", "—", ".", ".."}


class Sheet(NamedTuple):
    """Rows of cells, among which a table has yet to be found."""

    rows: Iterator[list[Any]]
    origin: Origin
    notes: list[str]


@dataclass(eq=False)
class Column:
    """Row `i` holds `values[codes[i]]`, so a value that repeats is interpreted once."""

    name: str
    codes: HostArray
    #: Text without padding, or float64 where the source has real numbers.
    values: HostArray
    #: The parts of a name that spans two rows.
    other_names: Sequence[str] = ()
    #: A workbook held some of the values as numbers, so their decimal points are ours and not the owner's.
    is_typed: bool = False

    @classmethod
    def of_text(cls, name: str, cells: HostArray) -> Column:
        codes, values = pd.factorize(cells)
        return cls(name, codes.astype(np.int32), np.strings.strip(values.astype(TEXT)))

    @classmethod
    def of_cells(cls, name: str, cells: HostArray) -> Column:
        column = cls.of_text(name, np.array(list(map(as_text, cells)), object))
        return replace(column, is_typed=float in set(map(type, cells)))

    @classmethod
    def joined(cls, parts: Sequence[Column]) -> Column:
        starts = np.cumsum([0, *(len(part.values) for part in parts[:-1])]).tolist()
        codes = np.concatenate([part.codes + start for part, start in zip(parts, starts, strict=True)])
        values = np.concatenate([part.values for part in parts])
        return cls(parts[0].name, codes, values, is_typed=any(part.is_typed for part in parts))

    def take(self, rows: HostArray) -> Column:
        """Some rows, without the values of the others, which must not sway how the column is read."""
        codes = self.codes[rows]
        used = np.bincount(codes, minlength=len(self.values)) > 0
        places = np.cumsum(used, dtype=np.int32) - 1
        taken = replace(self, codes=places[codes], values=self.values[used])
        point, comma, units = self.numerals
        taken.numerals = Numerals(point[used], comma[used], {int(places[at]): units[at] for at in units if used[at]})
        return taken

    def put(self, row: int, text: str) -> None:
        self.codes[row], self.values = len(self.values), np.append(self.values, np.array([text], TEXT))
        for cached in vars(self).keys() - {own.name for own in fields(self)}:
            delattr(self, cached)

    @property
    def is_text(self) -> bool:
        return self.values.dtype.kind != "f"

    @cached_property
    def texts(self) -> HostArray:
        return self.values if self.is_text else np.array(list(map(as_text, self.values.tolist())), TEXT)

    @cached_property
    def numerals(self) -> Numerals:
        if self.is_text:
            return read_numerals(self.values)
        finite = np.where(np.isfinite(self.values), self.values, np.nan)
        return Numerals(finite, finite, {})

    @cached_property
    def _markers(self) -> dict[int, str]:
        """By position, the values that could be markers."""
        others = np.flatnonzero(~self.numerals.valid)
        places = others[by_stem(self.values[others], lambda stem: stem.lower() in MISSING_QUANTITY)]
        return {at: text.lower() for at, text in zip(places.tolist(), self.values[places].tolist(), strict=True)}

    def among(self, markers: frozenset[str]) -> HostArray:
        """For each value, whether it is one of the markers, which are some of `MISSING_QUANTITY`."""
        if not self.is_text:
            return np.isnan(self.values)
        found = np.zeros(len(self.values), bool)
        found[[at for at, text in self._markers.items() if text in markers]] = True
        return found

    @cached_property
    def is_blank(self) -> HostArray:
        return np.asarray(self.values == "" if self.is_text else np.isnan(self.values))

    @cached_property
    def is_word(self) -> HostArray:
        """For each value, whether it is neither a number nor a mark for a missing one."""
        return np.asarray(~self.numerals.valid & ~self.among(MISSING_QUANTITY))

    @cached_property
    def is_mostly_numbers(self) -> bool:
        return bool(self.numerals.valid[self.codes].sum() > self.is_word[self.codes].sum())

    def without(self, marker: str) -> Column:
        """The column with a marker of the user's made blank. `-200` also matches `-200,0`."""
        number, (point, comma, _) = read_numeral(marker), self.numerals
        hit = np.where(np.isnan(point), comma, point) == (number[1] if np.isnan(number[0]) else number[0])
        if self.is_text:
            alike = np.flatnonzero(np.strings.str_len(self.values) == len(marker.strip()))
            hit[alike] |= np.array([text.lower() == marker.strip().lower() for text in self.values[alike]], bool)
        if not hit.any():
            return self
        values = self.values.copy()
        values[hit] = "" if self.is_text else np.nan
        return replace(self, values=values)

    def cells(self, rows: HostArray | slice = slice(None)) -> HostArray:
        """Some rows' texts."""
        # NumPy 2.1 loses long strings if it has to convert their indices.
        return np.asarray(self.texts[self.codes[rows].astype(np.intp)])

    def equals(self, other: Column) -> bool:
        return bool((self.cells() == other.cells()).all())

    def tally(self, rows: HostArray) -> pd.Series[int]:
        """How often each text occurs in some rows, the commonest first."""
        counts = np.bincount(self.codes[rows], minlength=len(self.values))
        by_text = pd.Series(counts[counts > 0]).groupby(self.texts[counts > 0].astype(object), sort=False).sum()
        return by_text.sort_values(ascending=False, kind="stable")


@dataclass(eq=False)
class Table:
    columns: list[Column]
    #: Each row's number as a spreadsheet shows it.
    row_numbers: HostArray
    format: Format
    origin: Origin = field(default_factory=Origin)
    #: What was decided while reading, in plain lines.
    notes: list[str] = field(default_factory=list)
    #: The number of the row below the header.
    first_row: int = 1
    habits: Habits = field(default_factory=Habits)
    #: The decimal marks that doubtful numbers were read with.
    settled_marks: set[str] = field(default_factory=set)
    #: The columns whose labels were filled down.
    grouped: list[str] = field(default_factory=list)
    #: The pieces of a file share these, by column: its decimal mark or order of dates, and its last label.
    settled: dict[str, str] = field(default_factory=dict)
    last_labels: dict[str, str] = field(default_factory=dict)
    #: Whether it is one piece of several.
    is_piece: bool = False

    def __len__(self) -> int:
        return len(self.row_numbers)

    def take(self, rows: HostArray) -> Table:
        """The rows that a mask marks. The notes are shared."""
        if rows.all():
            return self
        return replace(self, columns=[column.take(rows) for column in self.columns], row_numbers=self.row_numbers[rows])

    @property
    def filled_width(self) -> int:
        """The number of columns up to the last that is not blank."""
        numbered = reversed(list(enumerate(self.columns, 1)))
        return next((width for width, column in numbered if not column.is_text or (column.values != "").any()), 0)

    def settle(self, column: Column, choice: str, flag: str) -> None:
        """Hold the later pieces of a file to the way that this one's column is read."""
        if self.is_piece and (earlier := self.settled.setdefault(column.name, choice)) != choice:
            raise DataError(
                f"From row {self.row_numbers[0]:,} on, column {quoted(column.name)} needs {flag} {choice}, and the "
                f"rows above were read as with {flag} {earlier}. Pass the one that is right."
            )

    @cached_property
    def decimal_marks(self) -> set[str]:
        """The marks that the columns of numbers show."""
        numerals = [column.numerals for column in self.columns if column.is_text and not column.is_typed]
        return {mark for found in numerals if found.valid.mean() >= 0.5 for mark in found.marks}

    @cached_property
    def _by_key(self) -> dict[str, list[Column]]:
        own: dict[str, list[Column]] = {}
        others: dict[str, list[Column]] = {}
        for column in self.columns:
            own.setdefault(name_key(column.name), []).append(column)
            for name in dict.fromkeys(column.other_names):
                others.setdefault(name_key(name), []).append(column)
        # Format 1 gave a group's name to its first column.
        return {key: found[:1] if self.habits.first_format else found for key, found in others.items()} | own

    def __contains__(self, name: str) -> bool:
        return name_key(name) in self._by_key

    def all_named(self, name: str) -> list[Column]:
        """Case and spacing count only where they tell two columns apart."""
        if name not in self:
            raise DataError(f"There is no column {quoted(name)}. {suggestion(name, [c.name for c in self.columns])}")
        alike = self._by_key[name_key(name)]
        alike = [column for column in alike if fold(column.name) == fold(name)] or alike
        return [column for column in alike if column.name == name] or alike

    def __getitem__(self, name: str) -> Column:
        """The one column of a name. Its exact copies do not count."""
        first, *others = self.all_named(name)
        if not all(map(first.equals, others)):
            names = dict.fromkeys(quoted(column.name) for column in (first, *others))
            advice = f"Name one: {listed(names)}" if len(names) > 1 else "Give each a name of its own"
            raise DataError(f"{len(others) + 1} columns are named {quoted(name)}. {advice}.")
        return first

    def number_twins(self, names: Collection[str]) -> None:
        """Tell the columns that share one of these names apart, as `area` and `area (2)`."""
        for name in names:
            twins = [column for column in self.columns if column.name == name != ""]
            for number, twin in enumerate([twin for twin in twins[1:] if not twin.equals(twins[0])], 2):
                twin.name, twin.other_names = f"{name} ({number})", ()
        vars(self).pop("_by_key", None)

    def note(self, line: str) -> None:
        if line not in self.notes:
            self.notes.append(line)

    def require_sure_letters(self, column: Column, rows: HostArray) -> None:
        """Letters from a guessed encoding may be wrong. That does no harm, unless they are written out or compared."""
        guess = self.origin.encoding
        if guess is None or not self.origin.encoding_is_guessed or not column.is_text:
            return
        doubtful = rows & ~np.array([text.isascii() for text in column.values.tolist()])[column.codes]
        if doubtful.any():
            readings = other_readings(column.values[column.codes[doubtful.argmax()]], guess)
            raise DataError(
                f"The file is not UTF-8, and does not show its encoding. Column {quoted(column.name)} in row "
                f"{self.row_numbers[doubtful.argmax()]} could be "
                f"{', '.join(f'{quoted(text)} in {page}' for text, page in readings.items())}. "
                "Name the right one with --encoding."
            )

    def cite(self, column: Column, where: HostArray) -> str:
        """The first cell among the rows that `where` marks, for a message."""
        row = int(np.argmax(where))
        return f"{quoted(as_text(column.values[column.codes[row]]))} in row {self.row_numbers[row]}"


def as_text(cell: Any) -> str:
    """A typed cell as text that can be read in only one way."""
    if isinstance(cell, timedelta):
        minutes, seconds = divmod(abs(cell).total_seconds(), 60)
        return f"{'-' * (cell.days < 0)}{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:09.6f}".removesuffix(
            ".000000"
        )
    if not isinstance(cell, (float, np.floating, Decimal)):
        return str(cell)
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e16:
        return str(int(cell))
    text = "" if cell != cell else str(cell)
    return text + "0" if text[-4:-3] == "." else text
