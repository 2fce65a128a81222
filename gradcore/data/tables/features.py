"""The three kinds of feature. Each holds what was learned about one column, as JSON values."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gradcore.core.backend import HostArray
from gradcore.core.errors import DataError
from gradcore.data.tables.dates import Trained, date_parts, read_dates
from gradcore.data.tables.encodings import other_readings
from gradcore.data.tables.levels import level_codes, truth
from gradcore.data.tables.numbers import DURATIONS, Quantities, in_unit, read_durations, read_numbers, units
from gradcore.data.tables.numerals import is_currency
from gradcore.data.tables.scaling import scaled
from gradcore.data.tables.table import MISSING, Column, Table
from gradcore.data.tables.words import counted, quoted


def _readable(table: Table, column: Column, found: Quantities, kind: str, strays: Sequence[str]) -> HostArray:
    """A few cells of another kind count as missing. Mostly new ones mean that the column is not the one trained on."""
    count = int(found.unreadable.sum())
    if count:
        example = table.cite(column, found.unreadable)
        new = column.tally(found.unreadable).drop(list(strays), errors="ignore").sum()
        if new > (~np.isnan(found.values)).sum():
            raise DataError(
                f"Column {quoted(column.name)} held {kind} in training, and here has {example}. "
                "Write it as it was in training, or pass --missing if that marks a missing value."
            )
        table.note(
            f"Column {quoted(column.name)} holds {kind}, but for {counted(count, 'cell')} taken as missing, "
            f"such as {example}."
        )
    return found.values


def _report_new_gaps(table: Table, column: Column, gaps: HostArray, treatment: str) -> None:
    if gaps.any():
        table.note(
            f"Column {quoted(column.name)} has no value in {counted(int(gaps.sum()), 'row')}, first in row "
            f"{table.row_numbers[np.argmax(gaps)]}; these {treatment}."
        )


@dataclass(frozen=True)
class Number:
    name: str
    #: The centre, which also fills a gap, and the spread.
    scale: Sequence[float]
    #: Training rows had gaps, so an input of its own marks them.
    has_gaps: bool
    unit: str
    #: The commonest training cells that were not numbers.
    strays: Sequence[str]

    @property
    def width(self) -> int:
        return 1 + self.has_gaps

    def encode(self, table: Table) -> list[HostArray]:
        column = table[self.name]
        found = self._read(table, column)
        values = _readable(table, column, found, f"numbers in {self.unit}" if self.unit else "numbers", self.strays)
        if not self.has_gaps:
            _report_new_gaps(table, column, np.isnan(values) & ~found.unreadable, "get the training rows' median")
        return self.parts(values)

    def parts(self, values: HostArray) -> list[HostArray]:
        """Export passes a tensor, so this keeps to NumPy's functions that give one back."""
        return [scaled(values, *self.scale), np.isnan(values)][: self.width]

    def _read(self, table: Table, column: Column) -> Quantities:
        """A workbook stores bare numbers where its CSV shows `$5` and `5%`, and 1 and 0 may come as True and False."""
        if self.unit in DURATIONS:
            return read_durations(column, self.unit)
        found, shown = read_numbers(table, column), list(units(column))
        if not column.numerals.valid.any() and 0 <= self.scale[0] <= 1 >= self.scale[1] and not self.unit:
            truths = np.array([truth(text) for text in column.texts.tolist()], float)
            return Quantities.of(column, truths)
        if not self.unit and len(shown) == 1 and is_currency(shown[0]) and not any(shown[0] in s for s in self.strays):
            return in_unit(column, found, shown[0])
        if not self.unit and shown == ["%"] and not any("%" in stray for stray in self.strays):
            is_fraction = abs(self.scale[0]) + self.scale[1] / 2 <= 1
            return self._rescaled(
                table, column, in_unit(column, found, "%"), *((0.01, 1) if is_fraction else (1, 0.01))
            )
        if self.unit == "%" and not shown and table.origin.is_workbook:
            return self._rescaled(table, column, found, 100, 1)
        return in_unit(column, found, self.unit)

    def _rescaled(self, table: Table, column: Column, found: Quantities, factor: float, other: float) -> Quantities:
        """Percentages as fractions or the reverse, by the likelier factor, unless the other fits training better."""
        sizes = np.abs(found.values[np.abs(found.values) > 0])
        if len(sizes):
            usual = abs(self.scale[0]) + self.scale[1] / 2
            if abs(np.log(np.median(sizes) * other / usual)) + 1 < abs(np.log(np.median(sizes) * factor / usual)):
                raise DataError(
                    f"Column {quoted(self.name)} held numbers of about {usual:.2g}{self.unit} in training, and here "
                    f"has {table.cite(column, np.abs(found.values) > 0)}, which could be meant as a fraction or as "
                    "per cent. Write it as it was in training."
                )
        table.note(
            f"Column {quoted(self.name)} was read as in training, where 5% is {0.05 if factor < 1 else 5}{self.unit}."
        )
        return Quantities(found.values * factor, found.unreadable)


@dataclass(frozen=True)
class Date:
    name: str
    #: By the name of each part of a date that varied.
    scales: dict[str, Sequence[float]]
    has_gaps: bool
    order: str | None
    strays: Sequence[str]
    #: The hours by which its zones were ahead of UTC. Format 1 did not store them.
    offsets: Sequence[float] | None = None

    @property
    def width(self) -> int:
        return len(self.scales) + self.has_gaps

    def encode(self, table: Table) -> list[HostArray]:
        column = table[self.name]
        found = read_dates(table, column, Trained(self.order, self.offsets, "hour" in self.scales)).days
        days = _readable(table, column, found, "dates", self.strays)
        if not self.has_gaps:
            _report_new_gaps(table, column, np.isnan(days) & ~found.unreadable, "get the training rows' median")
        return self.parts(days)

    def parts(self, days: HostArray) -> list[HostArray]:
        """As in `Number`."""
        parts = [scaled(part, *self.scales[name]) for name, part in date_parts(days).items() if name in self.scales]
        return [*parts, np.isnan(days)][: self.width]


@dataclass(frozen=True)
class Category:
    name: str
    #: The code of a level is its position from 1. Code 0 is for all others.
    levels: Sequence[str]

    width = 1

    def encode(self, table: Table) -> list[HostArray]:
        column = table[self.name]
        codes = level_codes(column, self.levels) + 1
        blank = column.among(MISSING)[column.codes]
        if (
            table.habits.encoding
            and table.habits.encoding_is_guessed
            and table.origin.encoding != table.habits.encoding
        ):
            codes = np.where(codes == 0, self._codes_as_meant(column, table.habits.encoding), codes)
        _report_new_gaps(table, column, (codes == 0) & blank, "count as an unknown level")
        unknown = (codes == 0) & ~blank
        if unknown.any():
            if table.origin.encoding != table.habits.encoding and not table.habits.first_format:
                table.require_sure_letters(column, unknown)
            table.note(
                f"Column {quoted(self.name)} has a level that is rare or absent in the training rows in "
                f"{counted(int(unknown.sum()), 'row')}, such as {table.cite(column, unknown)}; these count as unknown."
            )
        return [codes]

    def _codes_as_meant(self, column: Column, guess: str) -> HostArray:
        """The levels' letters were a guess, and this file may have the true ones."""
        meant = {text: code for code, level in enumerate(self.levels, 1) for text in other_readings(level, guess)}
        return np.asarray(np.array([meant.get(text, 0) for text in column.texts.tolist()])[column.codes])


Feature = Number | Date | Category
