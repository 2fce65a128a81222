"""A column as numbers."""

from __future__ import annotations

import re
from collections import Counter
from typing import NamedTuple

import numpy as np

from gradcore.core.backend import HostArray
from gradcore.core.errors import DataError
from gradcore.data.tables.numerals import is_currency
from gradcore.data.tables.table import MISSING_QUANTITY, Column, Table
from gradcore.data.tables.words import quoted

#: The units of a column of durations, which say what two parts are. Its numbers are seconds.
DURATIONS = ("h:mm:ss", "m:ss")
_DURATION = re.compile(r"(-)?(?:(\d{1,6}) days?,? )?(\d{1,9}):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?")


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
    if not table.format.decimal and (numerals.ambiguous.any() or len(numerals.marks) == 1):
        table.settle(column, mark if numerals.ambiguous.any() else min(numerals.marks), "--decimal")
    first, second = (point, comma) if mark == "." else (comma, point)
    if mark == "," or ("," in numerals.marks and "." not in numerals.marks):
        table.note("Numbers have decimal commas: 1,5 is one and a half.")
    return Quantities.of(column, np.where(np.isnan(first), second, first))


def _decimal_mark(table: Table, column: Column) -> str:
    """What settles `1,234`: the user, the column's other cells, the other columns, the training file, or custom."""
    if table.format.decimal:
        return table.format.decimal
    ambiguous = column.numerals.ambiguous
    has_commas = bool((np.strings.find(column.values[ambiguous], ",") >= 0).any())
    marks = column.numerals.marks or set(table.settled.get(column.name, "")) or table.decimal_marks
    marks = marks or set(table.habits.decimal or _custom(table, column, has_commas))
    example = table.cite(column, ambiguous[column.codes])
    if len(marks) != 1 or (not column.numerals.marks and _groups_thousands(column, min(marks))):
        raise DataError(
            f"Column {quoted(column.name)} has {example}, whose mark could be a decimal mark or separate thousands. "
            "Say which the decimal mark is, with --decimal . or --decimal ,"
        )
    if has_commas and marks == {"."}:
        table.note("Commas in numbers separate thousands: 1,234 is 1234. If not, pass --decimal ,")
    table.settled_marks.add(min(marks))
    return min(marks)


def _custom(table: Table, column: Column, has_commas: bool) -> str:
    """The mark that the file's separator or the column's currency goes with, if any."""
    separator, money = table.origin.separator, set(filter(is_currency, column.numerals.units.values()))
    if has_commas:
        is_grouped = bool(money) or _groups_thousands(column, ",")
        return "." if (separator == "," and is_grouped) or (money and money <= {"$", "£", "¥", "₹", "Rs"}) else ""
    if table.habits.first_format:
        return "." if separator != ";" else ""
    # Where a thousand is written 1.000, commas are decimal marks and so are not separators.
    return "." if (separator in (",", " ") or not table.origin.is_sheet) and money <= {"$", "£"} else ""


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


def read_durations(column: Column, unit: str) -> Quantities:
    seconds = np.full(len(column.values), np.nan) if column.is_text else column.values
    for position, text in enumerate(column.values.tolist() if column.is_text else ()):
        if found := _DURATION.fullmatch(text):
            days, first, second, third = (float(part or 0) for part in found.groups()[1:])
            size = 60 * first + second if found[5] is None and unit == "m:ss" else 3600 * first + 60 * second + third
            seconds[position] = (86400 * days + size) * (-1 if found[1] else 1)
    return Quantities.of(column, seconds)


def duration_unit(column: Column) -> str | None:
    """One of the `DURATIONS`, if the column holds times such as 26:30:00, which no clock shows."""
    if not column.is_text or column.is_mostly_numbers:
        return None
    sample = column.values[:: len(column.values) // 100 + 1].tolist()
    if not any(map(_DURATION.fullmatch, sample)):
        return None
    found = list(filter(None, map(_DURATION.fullmatch, column.values.tolist())))
    beyond = sum(bool(parts[1] or parts[2]) or (int(parts[3]), int(parts[4])) > (24, 0) for parts in found)
    if not beyond or 2 * len(found) <= column.is_word.sum():
        return None
    # 59:30 beside 1:02:10 is minutes and seconds.
    return DURATIONS[len({parts[5] is None for parts in found}) == 2]
