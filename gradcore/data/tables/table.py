"""A table as it was read: named columns of cells that have no type yet."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from gradcore.core.backend import HostArray
from gradcore.core.errors import DataError
from gradcore.data.tables.format import Format
from gradcore.data.tables.numerals import Numerals, read_numeral, read_numerals
from gradcore.data.tables.words import fold, name_key, quoted, suggestion

TEXT = np.dtypes.StringDType()
_SPREADSHEET_ERRORS = {"#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
#: These mean "no value" in any column.
MISSING = frozenset({"", "na", "n/a", "n.a.", "<na>", "nan", "nat", "null", "\\n", "?"} | _SPREADSHEET_ERRORS)
#: These do among numbers and dates. Among categories they are levels.
MISSING_QUANTITY = MISSING | {"none", "missing", "unknown", "-", "--", "–", "—", ".", ".."}


@dataclass(eq=False)
class Column:
    """Row `i` holds `values[codes[i]]`, so a value that repeats is interpreted once."""

    name: str
    codes: HostArray
    #: Text without padding, or float64 where the source has real numbers.
    values: HostArray

    @classmethod
    def of_text(cls, name: str, cells: HostArray) -> Column:
        codes, values = pd.factorize(cells)
        return cls(name, codes.astype(np.int32), np.strings.strip(values.astype(TEXT)))

    @classmethod
    def joined(cls, parts: Sequence[Column]) -> Column:
        starts = np.cumsum([0, *(len(part.values) for part in parts[:-1])]).tolist()
        codes = np.concatenate([part.codes + start for part, start in zip(parts, starts, strict=True)])
        return cls(parts[0].name, codes, np.concatenate([part.values for part in parts]))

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

    def among(self, markers: frozenset[str]) -> HostArray:
        """For each value, whether it is blank or one of the markers, which are not numbers."""
        if not self.is_text:
            return np.isnan(self.values)
        found = np.zeros(len(self.values), bool)
        short = np.flatnonzero(~self.numerals.valid & (np.strings.str_len(self.values) <= max(map(len, markers))))
        found[short] = pd.Series(self.values[short].astype(object)).str.lower().isin(markers)
        return found

    def without(self, marker: str) -> Column:
        """The column with a marker of the user's made blank. `-200` also matches `-200,0`."""
        number, (point, comma, _) = read_numeral(marker), self.numerals
        hit = np.where(np.isnan(point), comma, point) == (number[1] if np.isnan(number[0]) else number[0])
        if self.is_text:
            hit |= self.among(frozenset({marker.strip().lower()})) & (self.values != "")
        if not hit.any():
            return self
        values = self.values.copy()
        values[hit] = "" if self.is_text else np.nan
        return replace(self, values=values)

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
    separator: str | None = None
    #: What was decided while reading, in plain lines.
    notes: list[str] = field(default_factory=list)
    #: The decimal mark to assume when no cell shows one.
    usual_decimal: str | None = None

    def __len__(self) -> int:
        return len(self.row_numbers)

    @cached_property
    def decimal_marks(self) -> set[str]:
        """The marks that the columns of numbers show."""
        numerals = [column.numerals for column in self.columns if column.is_text]
        return {mark for found in numerals if found.valid.mean() >= 0.5 for mark in found.marks}

    @cached_property
    def _by_key(self) -> dict[str, list[Column]]:
        index: dict[str, list[Column]] = {}
        for column in self.columns:
            index.setdefault(name_key(column.name), []).append(column)
        return index

    def __contains__(self, name: str) -> bool:
        return name_key(name) in self._by_key

    def __getitem__(self, name: str) -> Column:
        """The column of a name. Case and spacing count only where they tell two columns apart."""
        if name not in self:
            raise DataError(f"There is no column {quoted(name)}. {suggestion(name, [c.name for c in self.columns])}")
        alike = self._by_key[name_key(name)]
        alike = [column for column in alike if fold(column.name) == fold(name)] or alike
        found = [column for column in alike if column.name == name] or alike
        if len(found) > 1:
            raise DataError(f"{len(found)} columns are named {quoted(name)}. Give each a name of its own.")
        return found[0]

    def ends_in_totals(self) -> bool:
        """Whether most of the last row's numbers are the sums of those above them."""
        votes = []
        for column in self.columns:
            if column.numerals.valid[column.codes[-1]]:
                readings = (values[column.codes] for values in column.numerals[:2])
                votes.append(any(map(_ends_in_sum, readings)))
        return 2 * sum(votes) > len(votes)

    def note(self, line: str) -> None:
        if line not in self.notes:
            self.notes.append(line)

    def cite(self, column: Column, where: HostArray) -> str:
        """The first cell among the rows that `where` marks, for a message."""
        row = int(np.argmax(where))
        return f"{quoted(as_text(column.values[column.codes[row]]))} in row {self.row_numbers[row]}"


@np.errstate(all="ignore")
def _ends_in_sum(values: HostArray) -> bool:
    terms, last = values[:-1][np.abs(values[:-1]) > 0], values[-1]
    return len(terms) >= 5 and abs(last) > np.abs(terms).max() and abs(terms.sum() - last) <= 1e-4 * abs(last)


def as_text(cell: Any) -> str:
    """A typed cell as text that can be read in only one way."""
    if not isinstance(cell, (float, np.floating, Decimal)):
        return str(cell)
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e16:
        return str(int(cell))
    text = "" if cell != cell else str(cell)
    return text + "0" if text[-4:-3] == "." else text
