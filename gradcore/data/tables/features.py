"""The three kinds of feature. Each holds what was learned about one column, as JSON values."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gradcore.core.backend import HostArray
from gradcore.core.errors import DataError
from gradcore.data.tables.dates import date_parts, read_dates
from gradcore.data.tables.levels import level_codes
from gradcore.data.tables.numbers import Quantities, in_unit, read_numbers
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
        found = in_unit(column, read_numbers(table, column), self.unit)
        values = _readable(table, column, found, f"numbers in {self.unit}" if self.unit else "numbers", self.strays)
        if not self.has_gaps:
            _report_new_gaps(table, column, np.isnan(values) & ~found.unreadable, "get the training rows' median")
        return [scaled(values, *self.scale), np.isnan(values)][: self.width]


@dataclass(frozen=True)
class Date:
    name: str
    #: By the name of each part of a date that varied.
    scales: dict[str, Sequence[float]]
    has_gaps: bool
    order: str | None
    strays: Sequence[str]

    @property
    def width(self) -> int:
        return len(self.scales) + self.has_gaps

    def encode(self, table: Table) -> list[HostArray]:
        column = table[self.name]
        found = read_dates(table, column, self.order).days
        days = _readable(table, column, found, "dates", self.strays)
        if not self.has_gaps:
            _report_new_gaps(table, column, np.isnan(days) & ~found.unreadable, "get the training rows' median")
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
        _report_new_gaps(table, column, (codes == 0) & blank, "count as an unknown level")
        unknown = (codes == 0) & ~blank
        if unknown.any():
            table.note(
                f"Column {quoted(self.name)} has a level that is rare or absent in the training rows in "
                f"{counted(int(unknown.sum()), 'row')}, such as {table.cite(column, unknown)}; these count as unknown."
            )
        return [codes]


Feature = Number | Date | Category
