"""Finding the table in a sheet: its header, and the titles, units and totals that are not data."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from statistics import median_high
from typing import TypeAlias

import numpy as np

from gradcore.core.errors import DataError
from gradcore.data.tables import limits
from gradcore.data.tables.files import Sheet
from gradcore.data.tables.format import Format
from gradcore.data.tables.levels import level_key
from gradcore.data.tables.numerals import is_number
from gradcore.data.tables.table import MISSING_QUANTITY, Column, Table
from gradcore.data.tables.words import counted, fold, listed, name_key, quoted, suggestion

#: A row's number, and its cells.
Row: TypeAlias = tuple[int, list[str]]
#: The levels that a model knows, by column.
Levels: TypeAlias = Mapping[str, Sequence[str]]

_SUMMARY = re.compile(r"(grand |sub)?totals?|totale|sum|summe|gesamt|average|mean|合计|合計|итого")
_FOOTER_ROWS = 10
#: The last rows, which show whether a word such as `average` is a level.
_TAIL_ROWS = 1000
_CELLS_AT_A_TIME = 200_000


def _filled(cells: Sequence[str]) -> list[str]:
    return [cell.strip() for cell in cells if cell.strip()]


class SheetLayout:
    """One sheet, searched for the row that holds the most of some `names`."""

    def __init__(self, sheet: Sheet, names: Sequence[str], format: Format) -> None:
        self.sheet, self.names, self.format = sheet, names, format
        self._notes: list[str] = []
        self._levels: list[set[str]] = []
        self._empty_rows = 0
        self._rest = self._rows_with_content()
        self._top = list(islice(self._rest, limits.TITLE_ROWS))
        limits.require_size(0, max((len(cells) for _, cells in self._top), default=0))
        #: How many of the names the header holds.
        self.matches, self._start = self._find_header() if format.header else (0, self._first_wide_row())

    @property
    def height(self) -> int:
        """The number of rows, as far as they have been read."""
        return len(self._top)

    def _rows_with_content(self) -> Iterator[Row]:
        for number, cells in enumerate(self.sheet.rows, 1):
            if "".join(cells).strip():
                yield number, cells
            else:
                self._empty_rows += 1

    def _first_wide_row(self) -> int:
        widths = [len(_filled(cells)) for _, cells in self._top]
        usual = median_high(widths or [0])
        wide = (2 * len(_filled(cells)) > usual or any(map(is_number, cells)) for _, cells in self._top)
        return next((position for position, found in enumerate(wide) if found), 0)

    def _find_header(self) -> tuple[int, int]:
        wanted = set(map(name_key, self.names))
        best = (0, 0, -self._first_wide_row())
        widths: list[int] = []
        for position, (_, cells) in enumerate(self._top):
            filled = _filled(cells)
            matches = len(wanted.intersection(map(name_key, filled)))
            # A name can also be a value. A row of values has others as wide above it, or fractions in it.
            as_wide = sum(width >= len(filled) > 1 for width in widths)
            if matches and as_wide < 3:
                numbers = [cell for cell in filled if is_number(cell) and name_key(cell) not in wanted]
                fractions = all(map(is_number, self.names)) and not all(map(str.isdecimal, numbers))
                if not (numbers and as_wide) and not fractions:
                    best = max(best, (matches, len(filled), -position))
            widths.append(len(filled))
        return best[0], -best[2]

    def _header(self) -> list[str]:
        if self.format.header:
            return [cell.strip() for cell in self._top[self._start][1]]
        width = max(len(cells) for _, cells in self._top[self._start :])
        return [str(number) for number in range(1, width + 1)]

    def no_header_found(self) -> DataError:
        name, header = self.names[0], self._header()
        candidates = header if self._start else [cell for _, cells in self._top[:1] for cell in cells]
        return DataError(
            f"There is no column {quoted(name)} ({self.sheet.description}). {suggestion(name, candidates)}"
            + (" If the file has no header, pass --no-header." if any(map(is_number, header)) else "")
            + (" If it has another separator, pass --sep." if len(header) == 1 and self.sheet.separator else "")
        )

    def table(self, levels: Levels) -> Table:
        header = self._header()
        known = {name_key(name): set(map(level_key, found)) - {""} for name, found in levels.items()}
        self._levels = [known.get(name_key(name), set()) for name in header]
        if self._start:
            self._notes.append(f"Skipped {counted(self._start, 'row')} above the table.")
        top = self._without_units(self._top[self._start + self.format.header :])
        rows = self._checked(self._without_footer(chain(top, self._rest), top), header)
        parts, numbers, count = [], [], 0
        while chunk := list(islice(rows, _CELLS_AT_A_TIME // len(header) + 1000)):
            count += len(chunk)
            limits.require_size(count, len(header))
            cells = np.array([cells for _, cells in chunk], dtype=object)
            parts.append([Column.of_text(name, column) for name, column in zip(header, cells.T, strict=True)])
            numbers.append(np.array([number for number, _ in chunk]))
        if not count:
            raise DataError("The table has a header but no rows.")
        columns = [Column.joined(column) for column in zip(*parts, strict=True)]
        if self._empty_rows:
            self._notes.append(f"Skipped {counted(self._empty_rows, 'empty row')}.")
        table = Table(columns, np.concatenate(numbers), self.format, self.sheet.separator, self._notes)
        if table.ends_in_totals() and not self._holds_a_level(cells[-1]):
            table.note(f"Skipped row {table.row_numbers[-1]}, which holds the sums of the rows above it.")
            table.row_numbers = table.row_numbers[:-1]
            for column in columns:
                column.codes = column.codes[:-1]
        table.notes.insert(0, f"Read {counted(len(table), 'row')} ({self.sheet.description}).")
        return table

    def _holds_a_level(self, cells: Iterable[str]) -> bool:
        """Such a row is data, however much it looks like units, a total or a remark."""
        return any(level_key(cell) in levels for cell, levels in zip(cells, self._levels, strict=False))

    def _without_units(self, top: list[Row]) -> list[Row]:
        """Drop a first row that has words above the columns of numbers and no number of its own, or only dashes."""
        if len(top) < 2 or any(is_number(cell.strip()) for cell in top[0][1]) or self._holds_a_level(top[0][1]):
            return top
        (number, first), numeric = top[0], _numeric_columns(top[1:21])
        worded = {at for at, cell in enumerate(first) if fold(cell) not in MISSING_QUANTITY}
        bracketed = all(first[at].strip()[0] in "([" for at in worded - numeric)
        dashes = not "".join(_filled(first)).strip("-–—") and len(first) > 1
        if len(worded & numeric) < (1 if bracketed else max(2, len(numeric) / 2)) and not dashes:
            return top
        self._notes.append(
            f"Skipped row {number}, which holds units or names: {listed(map(quoted, _filled(first)), 4)}."
        )
        return top[1:]

    def _without_footer(self, rows: Iterator[Row], top: list[Row]) -> Iterator[Row]:
        """Drop the totals and remarks at the end."""
        last = deque(islice(rows, _TAIL_ROWS))
        for row in rows:
            last.append(row)
            yield last.popleft()
        numeric = _numeric_columns(top[:-1])
        margin = min((at for _, cells in top for at, cell in enumerate(cells) if cell.strip()), default=0)
        for _ in range(min(_FOOTER_ROWS, len(last)) - 1):
            (number, cells), gap = last[-1], last[-1][0] - last[-2][0] > 1
            filled = _filled(cells)
            at = next(at for at, cell in enumerate(cells) if cell.strip())
            label = fold(filled[0]).rstrip(":")
            is_level = any(fold(other[at]) == label for n, other in (*top, *last) if n < number and at < len(other))
            is_total = _SUMMARY.fullmatch(label) and all(map(is_number, filled[1:]))
            apart = (gap and at <= margin) or at in numeric or len(cells) < len(top[0][1])
            is_remark = len(filled) == 1 and apart and not is_number(filled[0]) and label not in MISSING_QUANTITY
            if len(top[0][1]) == 1 or is_level or self._holds_a_level(cells) or not (is_total or is_remark):
                break
            self._notes.append(f"Skipped row {number}, a total or remark below the table: {quoted(filled[0])}.")
            last.pop()
        yield from last

    def _checked(self, rows: Iterable[Row], header: list[str]) -> Iterator[Row]:
        """Rows of the header's width. One of another width has its cells under the wrong names."""
        width, repeats = len(header), 0
        named = max(at for at, name in enumerate(header, 1) if name)
        for number, cells in rows:
            if len(cells) != width:
                if len(cells) < named or _filled(cells[named:]):
                    raise DataError(
                        f"Row {number} has {counted(len(cells), 'cell')} and the table has {counted(named, 'column')} "
                        f"({self.sheet.description}). Mend the row: quote a cell that holds the separator, and close "
                        "every quote. If the separator is another, pass --sep."
                    )
                cells = (cells + [""] * width)[:width]
            if cells[-1] == header[-1] and cells[1:] == header[1:] and width > 1 and self.format.header:
                repeats += 1
            else:
                yield number, cells
        if repeats:
            self._notes.append(f"Skipped {counted(repeats, 'repeat')} of the header.")


def _numeric_columns(rows: Sequence[Row]) -> set[int]:
    """The positions at which most of these rows' values are numbers."""
    votes: dict[int, int] = {}
    for _, cells in rows[:20]:
        for at, cell in enumerate(cells):
            if cell.strip().lower() not in MISSING_QUANTITY:
                votes[at] = votes.get(at, 0) + (1 if is_number(cell.strip()) else -1)
    return {at for at, vote in votes.items() if vote > 0}
