"""What a table may hold. Input past a limit is refused as soon as the limit is reached."""

from __future__ import annotations

from gradcore.core.errors import DataError

#: Of a file, after decompression.
BYTES = 2 << 30
CELLS = 100_000_000
COLUMNS = 5_000
LINE_BYTES = 16 << 20
CELL_CHARACTERS = 131_072
#: Of a sheet that is nearly all empty. A workbook's reader takes memory for each cell up to the last that is filled.
SPARSE_CELLS = 5_000_000
CLASSES = 1_000
#: Of one column. Rarer levels share the code of the unknown ones.
LEVELS = 10_000
#: The header is among this many rows at the top.
TITLE_ROWS = 100
#: Not a limit: about this many cells are interpreted together.
CELLS_AT_A_TIME = 1_000_000


def require_at_most(limit: int, count: int, what: str) -> None:
    if count > limit:
        raise DataError(f"The table has more than {limit:,} {what}, which is the limit. Use a part of it.")


def require_size(rows: int, columns: int) -> None:
    require_at_most(COLUMNS, columns, "columns")
    require_at_most(CELLS, rows * columns, "cells")
