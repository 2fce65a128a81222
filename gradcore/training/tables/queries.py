"""Reading a later file as the training file was read."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gradcore.core.errors import DataError
from gradcore.data.tables.encoder import Encoder
from gradcore.data.tables.format import Expected, Habits
from gradcore.data.tables.layout import fill_groups
from gradcore.data.tables.reading import Source, located, read_tables
from gradcore.data.tables.table import Table
from gradcore.data.tables.words import counted
from gradcore.training.problem import Queries
from gradcore.training.settings import DataOptions


@dataclass(frozen=True)
class Reader:
    encoder: Encoder
    habits: Habits
    #: The training file's columns, and those of them that were targets.
    names: Sequence[str]
    targets: Sequence[str]

    def table(self, source: Source, options: DataOptions, *, labelled: bool = False) -> Table:
        names = [*self.targets, *self.encoder.names] if labelled else self.encoder.names
        (table,) = self._tables(source, options, Expected(names, self.encoder.levels, self.habits, not labelled))
        return table

    def query_pieces(self, source: Source, options: DataOptions) -> Iterator[Queries]:
        """Of notes that differ only in their rows, the first is kept."""
        expected = Expected(self.encoder.names, self.encoder.levels, self.habits, keeps_gaps=True, in_pieces=True)
        said, first = set[str](), None
        for table in self._tables(source, options, expected):
            first = int(table.row_numbers[0]) if first is None else first
            queries = self.queries(table, first)
            if table.is_piece:
                gists = {re.sub(r"\d[\d,]*|such as .*|\(.*", "", line): line for line in queries.notes[1:]}
                rows = f"In rows {table.row_numbers[0]:,} to {table.row_numbers[-1]:,}"
                queries = replace(
                    queries, notes=[f"{rows}: {line}" for gist, line in gists.items() if gist not in said]
                )
                said |= gists.keys()
            yield queries

    def queries(self, table: Table, first: int | None = None) -> Queries:
        """`first` is the number of the file's first row of data."""
        inputs = self.encoder.encode(table)
        ids = {name: table[name] for name in self.encoder.ids if name in table}
        for column in ids.values():
            table.require_sure_letters(column, np.ones(len(table), bool))
        places = table.row_numbers - (table.first_row if table.format.header else first or table.row_numbers[0])
        if places[-1] - (places[0] if table.is_piece else 0) >= len(table):
            table.note(
                "A row that is not data gets an empty line, so that the predictions line up with the file's rows."
            )
        return Queries(inputs, {name: column.cells().tolist() for name, column in ids.items()}, table.notes, places)

    def _tables(self, source: Source, options: DataOptions, expected: Expected) -> Iterator[Table]:
        habits = self.habits
        format = replace(options, header=habits.header and options.header, missing=(*habits.missing, *options.missing))
        whole = [name for name, levels in self.encoder.levels.items() if "" not in levels]
        for table in read_tables(located(source)[0], expected, format):
            if not format.header:
                self._name_by_position(table)
            table.number_twins([name for name in self.names if f"{name} (2)" in self.names])
            fill_groups(table, [table[name] for name in dict.fromkeys([*whole, *habits.grouped]) if name in table])
            yield table

    def _name_by_position(self, table: Table) -> None:
        features = [name for name in self.names if name not in self.targets]
        layouts = {len(names): names for names in (list(self.names), features)}
        # An empty last column may be a gap in every row, or only a separator at the end of each line.
        fitting = [names for width, names in layouts.items() if table.filled_width <= width <= len(table.columns)]
        if not fitting or fitting[0][: len(fitting[-1])] != fitting[-1]:
            raise DataError(
                f"The table has no header and {counted(len(table.columns), 'column')}"
                f"{', of which the last is empty' if fitting else ''}. The training table had {max(layouts)}, or "
                f"{min(layouts)} without the target. Give the same columns in the same order, and write a gap as NA."
            )
        del table.columns[len(fitting[0]) :]
        for column, name in zip(table.columns, fitting[0], strict=True):
            column.name = name
        table.number_twins(())
