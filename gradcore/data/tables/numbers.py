"""A column as numbers."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

import numpy as np

from gradcore.core.backend import HostArray
from gradcore.core.errors import DataError
from gradcore.data.tables.table import MISSING_QUANTITY, Column, Table
from gradcore.data.tables.words import quoted


class Quantities(NamedTuple):
    """A column's rows as numbers or as times."""

    #: NaN where a row has none.
    values: HostArray
    #: The rows that hold something else than a value or a mark for a missing one.
    unreadable: HostArray

    @classmethod
    def of(cls, column: Column, values: HostArray) -> Quantities:
        """From a result for each of the column's values."""
        return cls(values[column.codes], (np.isnan(values) & ~column.among(MISSING_QUANTITY))[column.codes])


def read_numbers(table: Table, column: Column) -> Quantities:
    point, comma, _ = numerals = column.numerals
    mark = _decimal_mark(table, column) if numerals.ambiguous.any() else "."
    first, second = (point, comma) if mark == "." else (comma, point)
    if mark == "," or ("," in numerals.marks and "." not in numerals.marks):
        table.note("Numbers have decimal commas: 1,5 is one and a half.")
    return Quantities.of(column, np.where(np.isnan(first), second, first))


def _decimal_mark(table: Table, column: Column) -> str:
    """What settles `1,234`: the user, the column's other cells, the other columns, or the training file."""
    if table.format.decimal:
        return table.format.decimal
    ambiguous = column.numerals.ambiguous
    has_commas = (np.strings.find(column.values[ambiguous], ",") >= 0).any()
    # Semicolons are the separator of the countries that write a thousand as 1.000.
    plain = set() if has_commas or table.separator == ";" else {"."}
    marks = column.numerals.marks or table.decimal_marks or set(table.usual_decimal or plain)
    example = table.cite(column, ambiguous[column.codes])
    if len(marks) != 1 or (not column.numerals.marks and _groups_thousands(column, min(marks))):
        raise DataError(
            f"Column {quoted(column.name)} has {example}, whose mark could be a decimal mark or separate thousands. "
            "Say which the decimal mark is, with --decimal . or --decimal ,"
        )
    if has_commas and marks == {"."}:
        table.note("Commas in numbers separate thousands: 1,234 is 1234. If not, pass --decimal ,")
    return min(marks)


def _groups_thousands(column: Column, mark: str) -> bool:
    """Whether a column such as 972, 1.046 and 1.360 speaks against `mark` as its decimal mark."""
    numerals = column.numerals
    marked = numerals.ambiguous & (np.strings.find(column.values, mark) >= 0)
    return bool(marked.sum() >= 5 and (numerals.point[~numerals.ambiguous] >= 100).any())


def units(column: Column, rows: HostArray | slice = slice(None)) -> Counter[str]:
    """The units beside the numbers in some rows, with their counts."""
    found, valid = Counter[str](), column.numerals.valid
    if column.numerals.units:
        counts = np.bincount(column.codes[rows], minlength=len(column.values)) * valid
        for position, unit in column.numerals.units.items():
            found[unit] += int(counts[position])
    return +found


def in_unit(column: Column, numbers: Quantities, unit: str) -> Quantities:
    """The numbers, with those beside any other unit made unreadable. A bare 0.5 among percentages is one of those."""
    foreign = np.full(len(column.values), unit == "%")
    foreign[list(column.numerals.units)] = [own.lower() != unit.lower() for own in column.numerals.units.values()]
    foreign = foreign[column.codes] & ~np.isnan(numbers.values)
    return Quantities(np.where(foreign, np.nan, numbers.values), numbers.unreadable | foreign)
