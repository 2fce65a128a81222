"""The rows below a sheet's header, without those that are not data."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import numpy as np

from gradcore.core.backend import HostArray
from gradcore.core.errors import DataError
from gradcore.data.tables import limits
from gradcore.data.tables.format import Expected, Origin
from gradcore.data.tables.header import Header, Names
from gradcore.data.tables.levels import level_key
from gradcore.data.tables.numerals import is_number
from gradcore.data.tables.table import Column, Table
from gradcore.data.tables.totals import summary_rows
from gradcore.data.tables.words import counted, fold, listed, name_key, quoted

_FOOTER_ROWS = 20


def tables_below(header: Header, expected: Expected) -> Iterator[Table]:
    """The whole table, or its pieces if those are expected."""
    levels = {name_key(name): set(map(level_key, found)) - {""} for name, found in expected.levels.items()}
    names, origin = header.names(levels), header.sheet.origin
    rows = chain(header.taken[names.end :], header.sheet.rows)
    whole = Table([], np.arange(0), header.format, origin, first_row=names.end + 1, habits=expected.habits)
    start = whole.first_row
    for piece, is_last in _pieces(rows, len(names.own)) if expected.in_pieces else [(rows, True)]:
        columns, widths = _columns(piece, start, names, origin)
        notes, is_piece = [*header.sheet.notes, *names.notes], start > whole.first_row or not is_last
        table = replace(
            whole, columns=columns, row_numbers=np.arange(len(widths)) + start, notes=notes, is_piece=is_piece
        )
        start += len(widths)
        yield _data_rows(table, widths, header, names, levels, expected)


def _pieces(rows: Iterator[list[Any]], width: int) -> Iterator[tuple[Iterator[list[Any]], bool]]:
    """Each with whether it is the last. All are large enough to show how they are written, and end in a filled row."""
    size = max(limits.CELLS_AT_A_TIME // (2 * width), 10 * _FOOTER_ROWS) | 1  # Odd, for double spacing.
    piece = list(islice(rows, size))
    while len(ahead := list(islice(rows, size))) == size:
        filled = (at for at in range(size - 1, -1, -1) if any(str(cell).strip() for cell in ahead[at]))
        if next(filled, 0) >= size // 2 and any(str(cell).strip() for cell in piece[-1]):
            yield iter(piece), False
            piece = ahead
        else:
            piece += ahead
    yield chain(piece, ahead), True


def _data_rows(
    table: Table, widths: HostArray, header: Header, names: Names, levels: Mapping[str, set[str]], expected: Expected
) -> Table:
    columns, numbers, origin = table.columns, table.row_numbers, table.origin
    named = max(at for at, name in enumerate(names.own, 1) if name)
    known = [levels.get(name_key(name), set()) for name in names.own]

    empty = _rows_where(table, [column.is_blank for column in columns])
    data = ~empty & ~_repeats_of_header(table, header)
    if len(columns) > 1 and data.sum() > 1:
        rest = table.take(data)
        data[data] = ~_reported(rest, _remarks(rest, widths[data] < named, known), "titles or remarks")
    if len(columns) > 1 and data.sum() > 1:
        rest = table.take(data)
        data[data] = ~_reported(rest, summary_rows(rest, known), "totals or statistics")
    if not data.any():
        raise DataError("The table has a header but no rows.")
    _require_whole_rows(table.take(data), widths[data], named)
    # A row of bare separators among the data is a row of gaps, and is owed a prediction. A blank line is not.
    gaps = empty & ((widths >= named) | (named == 1)) & (numbers < numbers[data][-1])
    kept = data | gaps if expected.keeps_gaps else data
    if skipped := int((empty & ~kept).sum()):
        table.note(f"Skipped {counted(skipped, 'empty row')}.")
    table = table.take(kept)
    table.notes.insert(0, f"Read {counted(len(table), 'row')} ({origin.description}).")
    return table


def _columns(rows: Iterator[list[Any]], start: int, names: Names, origin: Origin) -> tuple[list[Column], HostArray]:
    """The columns, and how many cells each row had. `start` is the first row's number."""
    width, parts, widths = len(names.own), [], list[HostArray]()
    cells: list[Any] = []
    done = 0
    while True:
        batch = list(islice(rows, 200))
        widths.append(np.fromiter(map(len, batch), np.int32, len(batch)))
        for at in np.flatnonzero(widths[-1] != width).tolist():
            if "".join(batch[at][width:]).strip():
                raise _ragged(start + done + at, len(batch[at]), width, origin)
            batch[at] = (batch[at] + [""] * width)[:width]
        done += len(batch)
        limits.require_size(done, width)
        cells += chain.from_iterable(batch)
        if len(cells) >= limits.CELLS_AT_A_TIME or not batch:
            grid = np.fromiter(cells, object, len(cells)).reshape(-1, width)
            convert = Column.of_cells if origin.is_workbook else Column.of_text
            parts.append(list(map(convert, names.own, grid.T)))
            cells = []
        if not batch:
            break
    columns = [Column.joined(column) for column in zip(*parts, strict=True)]
    for column, others in zip(columns, names.others, strict=True):
        column.other_names = others
    return columns, np.concatenate(widths)


def _ragged(number: int, cells: int, columns: int, origin: Origin) -> DataError:
    advice = (
        "If such rows lack only their last cells, pass --short-rows."
        if cells < columns
        else "Quote a cell that holds the separator."
    )
    return DataError(
        f"Row {number} has {counted(cells, 'cell')} and the table has {counted(columns, 'column')} "
        f"({origin.description}). {advice} If the separator is another, pass --sep."
    )


def _require_whole_rows(table: Table, widths: HostArray, width: int) -> None:
    """A short row may have lost a cell in its middle, unless its last cell could not be the last column's."""
    allowed = table.habits.short_rows if table.format.short_rows is None else table.format.short_rows
    short = np.flatnonzero(widths < width)
    if allowed or not len(short):
        return
    last = table.columns[width - 1]
    if allowed is False:
        raise _ragged(table.row_numbers[short[0]], widths[short[0]], width, table.origin)
    for cells in np.unique(widths[short]).tolist():
        own, rows = table.columns[cells - 1], short[widths[short] == cells]
        numeric = [column.is_mostly_numbers for column in (own, last)]
        fits = (own.numerals.valid[own.codes[rows]] == numeric[0]) & ~own.is_blank[own.codes[rows]]
        # The last row may also have been cut off.
        if len(odd := rows[~fits | (numeric[0] == numeric[1]) | (short.tolist() == [len(table) - 1])]):
            raise _ragged(table.row_numbers[odd[0]], cells, width, table.origin)
    table.note(f"Took the last cells of {counted(len(short), 'short row')} for gaps.")


def _rows_where(table: Table, tests: Sequence[HostArray]) -> HostArray:
    """The rows in which every column's value passes its test."""
    found = np.ones(len(table), bool)
    for column, passes in zip(table.columns, tests, strict=True):
        found &= passes[column.codes]
    return found


def _repeats_of_header(table: Table, header: Header) -> HostArray:
    """As files that were joined have them. The first name may have kept its file's byte-order mark."""
    found = np.zeros(len(table), bool)
    for row in header.top if header.format.header else ():
        if row.number < table.first_row and len(row.cells) == len(table.columns) and len(row.filled) > 1:
            tests = [column.values == cell for column, cell in zip(table.columns, row.cells, strict=True)]
            tests[0] = np.strings.strip(table.columns[0].values, '\ufeff"') == row.cells[0]
            found |= _rows_where(table, tests)
    if found.any():
        table.note(f"Skipped {counted(int(found.sum()), 'repeat')} of the header.")
    return found


def _remarks(table: Table, short: HostArray, known: Sequence[set[str]]) -> HostArray:
    """Words that stand alone in a row, such as the title of a section, or the source below the table."""
    counts = np.zeros(len(table), np.int16)
    for column in table.columns:
        counts += ~column.is_blank[column.codes]
    breaks = np.flatnonzero(np.diff(table.row_numbers) > 1) + 1
    footer = breaks[breaks >= len(table) - _FOOTER_ROWS]
    apart = np.arange(len(table)) >= (footer[0] if len(footer) else len(table))
    numeric = [column.is_mostly_numbers for column in table.columns]
    margin = next(at for at, column in enumerate(table.columns) if not column.is_blank.all())
    lone, found = counts == 1, np.zeros(len(table), bool)
    for at, column in enumerate(table.columns):
        places = (lone & (short | numeric[at] | (apart & (at == margin)))) | (apart & short & (at == margin))
        rows = np.flatnonzero(places & column.is_word[column.codes])
        usual = set(map(fold, set(column.cells(~places).tolist()))) if len(rows) else set()
        for row, text in zip(rows.tolist(), column.cells(rows).tolist(), strict=True):
            is_level = (fold(text) in usual or level_key(text) in known[at]) and not (short[row] and lone[row])
            # A row with the wrong separator is one cell too, but is full of numbers.
            is_prose = sum(map(is_number, re.split(r"[;,|\t]", text))) < 2 and not re.fullmatch(r"\W*\d[\d\W]*", text)
            found[row] = not is_level and is_prose and (lone[row] or text.count(" ") > 1 or ":" in text)
    return found


def _reported(table: Table, skipped: HostArray, kind: str) -> HostArray:
    rows = np.flatnonzero(skipped).tolist()
    if rows:
        described = []
        for row in rows[:6]:
            texts = [column.values[column.codes[row]] for column in table.columns]
            words = [text for text in texts if text and not is_number(text)]
            described.append(f"row {table.row_numbers[row]}" + "".join(f" ({quoted(word)})" for word in words[:1]))
        table.note(f"Skipped {listed([*described, *[''] * (len(rows) - len(described))], 6)}, as {kind}.")
    return skipped


def _label_groups(column: Column, starts: HostArray, sizes: HostArray) -> bool:
    """Flags, notes and rare readings also leave most rows blank, but repeat, run on, or come in neighbouring rows."""
    if len(starts) < 2 or sizes.sum() < 12 or sizes.mean() < 3 or (sizes > 1).mean() < 0.85:
        return False
    labels, numbers = column.cells(starts), column.numerals.point[column.codes[starts]]
    if column.is_mostly_numbers:
        return bool((numbers % 1 == 0).all() and (np.diff(numbers) > 0).all())
    return bool((labels[1:] != labels[:-1]).all() and np.strings.count(labels, " ").mean() < 2)


def fill_groups(table: Table, columns: Sequence[Column]) -> None:
    """Merged cells that were saved as text, and pivot tables, have a group's label in its first row alone."""
    wanted = table.habits.fill_down if table.format.fill_down is None else table.format.fill_down
    if wanted is False or not table.origin.is_sheet or table.habits.first_format:
        return
    for column in columns:
        if column.name in table.last_labels and column.is_blank[column.codes[0]]:
            column.put(0, table.last_labels[column.name])
        if not column.is_text or not (filled := ~column.is_blank[column.codes])[0] or filled.all():
            continue
        starts = np.flatnonzero(filled)
        sizes = np.diff(starts, append=len(table))
        if column.name not in (*table.habits.grouped, *table.last_labels) and not _label_groups(column, starts, sizes):
            continue
        if not wanted:
            raise DataError(
                f"Column {quoted(column.name)} has {table.cite(column, filled)} and then blanks, as merged cells leave "
                "them. If each label holds for the rows below it, pass --fill-down, and if not, --no-fill-down."
            )
        column.codes = np.repeat(column.codes[starts], sizes)
        table.grouped.append(column.name)
        table.last_labels[column.name] = column.values[column.codes[-1]]
        table.note(f"Filled the blanks in {quoted(column.name)} with the label above them.")
