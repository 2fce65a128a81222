"""Finding a sheet's header, which may lie below titles, span several rows, and have units below it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from statistics import median_high
from typing import Any, NamedTuple

from gradcore.core.errors import DataError
from gradcore.data.tables import limits
from gradcore.data.tables.format import Format
from gradcore.data.tables.levels import level_key
from gradcore.data.tables.numerals import is_number
from gradcore.data.tables.table import MISSING_QUANTITY, Sheet, as_text
from gradcore.data.tables.words import counted, fold, listed, name_key, quoted, suggestion

_MOST_HEADING_ROWS = 4
#: How a date or a time starts, in most spellings.
_DATE = re.compile(r"\d+[-/.: ]+\w+[-/.: ]+\d|\d\d?:\d\d")


class Row(NamedTuple):
    #: As a spreadsheet shows it.
    number: int
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]


class Names(NamedTuple):
    own: list[str]
    #: What else each column answers to: the parts of a name that spans two rows.
    others: list[tuple[str, ...]]
    #: The number of the last row that is not data.
    end: int
    notes: list[str]


class Header:
    """The top of one sheet, searched for the row that holds the most of some `wanted` names."""

    def __init__(self, sheet: Sheet, wanted: Sequence[str], format: Format) -> None:
        self.sheet, self.wanted, self.format = sheet, wanted, format
        #: The rows that have been taken from the sheet, as they came.
        self.taken: list[list[Any]] = []
        #: Those with content, as text.
        self.top: list[Row] = []
        for cells in sheet.rows:
            limits.require_size(len(self.taken), len(cells))
            self.taken.append(cells)
            if any(texts := [as_text(cell).strip() for cell in cells]):
                self.top.append(Row(len(self.taken), texts))
            if len(self.top) == limits.TITLE_ROWS:
                break
        #: How many of the names the header holds.
        self.matches, self._start = self._search() if format.header else (0, self._first_wide_row())

    @property
    def width(self) -> int:
        return max((len(row.filled) for row in self.top[self._start :]), default=0)

    def _first_wide_row(self) -> int:
        usual = median_high([len(row.filled) for row in self.top] or [0])
        wide = (2 * len(row.filled) > usual or any(map(is_number, row.cells)) for row in self.top)
        return next((position for position, found in enumerate(wide) if found), 0)

    def _search(self) -> tuple[int, int]:
        wanted = set(map(name_key, self.wanted))
        best = (0, 0, -self._first_wide_row())
        widths: list[int] = []
        for position, row in enumerate(self.top):
            filled, above = row.filled, self.top[position - 1].cells if position else []
            # A name can also be a value. A row of values has others as wide above it, or fractions in it.
            as_wide = sum(width >= len(filled) > 1 for width in widths)
            widths.append(len(filled))
            if as_wide >= 3:
                continue
            found = wanted.intersection(map(name_key, filled))
            joined = (
                wanted.intersection(map(name_key, _joined(above, row.cells))) if _groups(above, row.cells) else set()
            )
            spans_two_rows = bool(joined - found - set(map(name_key, above)))
            numbers = [cell for cell in filled if is_number(cell) and name_key(cell) not in wanted]
            fractions = all(map(is_number, self.wanted)) and not all(map(str.isdecimal, numbers))
            if spans_two_rows or (found and not (numbers and as_wide) and not fractions):
                best = max(best, (len(found | joined if spans_two_rows else found), len(filled), -position))
        return best[0], -best[2]

    def not_found(self) -> DataError:
        name, cells, origin = self.wanted[0], self.top[self._start].cells, self.sheet.origin
        return DataError(
            f"There is no column {quoted(name)} ({origin.description}). {suggestion(name, cells)}"
            + (" If the file has no header, pass --no-header." if any(map(is_number, cells)) else "")
            + (" If it has another separator, pass --sep." if len(cells) == 1 and origin.separator else "")
        )

    def names(self, levels: Mapping[str, set[str]]) -> Names:
        """No row that holds one of the `levels`, which are by the key of a column's name, is taken for a heading."""
        first = end = self._start
        if self.format.header:
            names, others, first, end = self._named()
        else:
            names = [str(number) for number in range(1, max(len(row.cells) for row in self.top[first:]) + 1)]
            others = [()] * len(names)
        notes = [f"Skipped {counted(first, 'row')} above the table."] * bool(first)
        known = [levels.get(name_key(name), set()) for name in names]
        while end < min(first + _MOST_HEADING_ROWS, len(self.top)) and _is_heading(self.top[end:], known):
            row, end = self.top[end], end + 1
            notes.append(f"Skipped row {row.number}, which holds units or names: {listed(map(quoted, row.filled), 4)}.")
        if self.format.header and _lacks_row_names(names, self.top[end:]):
            names, others = ["", *names], [(), *others]
        return Names(names, others, self.top[end - 1].number if end else 0, notes)

    def _named(self) -> tuple[list[str], list[tuple[str, ...]], int, int]:
        """The names, the columns' other names, and where in `top` the header starts and ends."""
        top, first, end = self.top, self._start, self._start + 1
        names = top[first].cells
        others: list[tuple[str, ...]] = [()] * len(names)
        if first and top[first - 1].number == top[first].number - 1 and _groups(top[first - 1].cells, names):
            above = top[first - 1]
            joined = _joined(above.cells, names)
            if len(above.filled) > 1 and _flaws(joined) < _flaws(names) + sum(map(_repeats, above.cells, names)):
                names, others, first = joined, _parts(above.cells, names), first - 1
            else:
                others = [(name,) for name in joined[: len(names)]]
        while end < min(first + _MOST_HEADING_ROWS, len(top)):
            row, below = top[end], top[end + 1 :]
            if below and _groups(row.cells, below[0].cells) and _is_heading(below, []):
                row = Row(row.number, _spread(row.cells, below[0].cells))  # It has groups of its own.
            if not _divides(names, [row, *below]):
                break
            others = [(*old, *new) for old, new in zip_longest(others, _parts(names, row.cells), fillvalue=())]
            names, end = _joined(names, row.cells), end + 1
        return names, others, first, end


def _repeats(upper: str, lower: str) -> bool:
    """As a cell that is merged downwards does."""
    return upper == lower != ""


def _flaws(names: Sequence[str]) -> int:
    """How many columns have no name of their own."""
    return len(names) - len(set(names) - {""})


def _spread(upper: Sequence[str], lower: Sequence[str]) -> list[str]:
    """The upper row, with a group's name over each of its columns."""
    spread: list[str] = []
    for at, (name, part) in enumerate(zip_longest(upper, lower, fillvalue="")):
        spread.append(spread[-1] if at and not name and part and lower[at - 1] else name)
    return spread


def _groups(upper: Sequence[str], lower: Sequence[str]) -> set[int]:
    """The columns that share their upper name with a neighbour, and differ from it in the lower one."""
    names = _spread(upper, lower)
    pairs = [at for at in range(1, len(lower)) if names[at] == names[at - 1] != "" and lower[at] != lower[at - 1]]
    return {at - back for at in pairs if lower[at] and lower[at - 1] for back in (0, 1)}


def _parts(upper: Sequence[str], lower: Sequence[str]) -> list[tuple[str, ...]]:
    pairs = zip_longest(_spread(upper, lower), lower, fillvalue="")
    return [tuple(dict.fromkeys(filter(None, pair))) for pair in pairs]


def _joined(upper: Sequence[str], lower: Sequence[str]) -> list[str]:
    return [" ".join(parts) for parts in _parts(upper, lower)]


def _divides(names: Sequence[str], rows: Sequence[Row]) -> bool:
    """Whether the first of the rows names the columns within groups, as `gross` and `net` do below `Income`."""
    cells = rows[0].cells
    grouped = _groups(names, cells)
    alone = [
        (name, cell) for at, (name, cell) in enumerate(zip(names, cells, strict=False)) if name and at not in grouped
    ]
    if not grouped or len(rows) < 2:
        return False
    return (bool(alone) and all(cell in ("", name) for name, cell in alone)) or _is_heading(rows, [])


def _is_value(cell: str) -> bool:
    return is_number(cell) or bool(_DATE.match(cell))


def _shape(cell: str) -> str:
    return re.sub(r"\d+", "0", cell)


def _is_heading(rows: Sequence[Row], levels: Sequence[set[str]]) -> bool:
    """Whether the first row has words where the others have numbers or dates, and nothing that they have too."""
    cells, below = rows[0].cells, rows[1:21]
    if (
        not below
        or any(map(_is_value, cells))
        or any(level_key(c) in known for c, known in zip(cells, levels, strict=False))
    ):
        return False
    if len(cells) > 1 and not "".join(cells).strip("-–—=:+"):
        return True
    votes, seen = Counter[int](), set[tuple[int, str]]()
    for row in below:
        for at, cell in enumerate(row.cells):
            if fold(cell) not in MISSING_QUANTITY:
                votes[at] += 1 if _is_value(cell) else -1
                seen.add((at, _shape(cell)))
    typed = {at for at, vote in votes.items() if vote > 0}
    filled = {at for at, cell in enumerate(cells) if fold(cell) not in MISSING_QUANTITY}
    worded = {at for at in filled & typed if cells[at].strip("*#?!x.~_<>")}
    bracketed = all(cells[at][0] in "([" for at in filled - typed)
    is_like_others = any((at, _shape(cells[at])) in seen for at in filled)
    return not is_like_others and len(worded) >= (1 if bracketed else max(2, len(typed) / 3))


def _lacks_row_names(names: Sequence[str], rows: Sequence[Row]) -> bool:
    """R writes no name over the column of its rows' names, so that its header is one cell short."""
    if not rows or any(len(row.cells) != len(names) + 1 for row in rows) or not any(row.cells[-1] for row in rows):
        return False
    labels, seconds = ({row.cells[at] for row in rows} for at in (0, 1))
    names_the_labels = name_key(names[0]).endswith("id") and len(seconds) < len(rows)
    return (
        len(labels) == len(rows)
        and not any("." in label and is_number(label) for label in labels)
        and not names_the_labels
    )
