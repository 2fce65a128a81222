"""From a file or a DataFrame to a Table."""

from __future__ import annotations

import hashlib
import importlib.util
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from gradcore.core.errors import DataError
from gradcore.data import downloads
from gradcore.data.tables import limits
from gradcore.data.tables.files import text_sheet, workbook_sheets
from gradcore.data.tables.format import Format
from gradcore.data.tables.layout import Levels, SheetLayout
from gradcore.data.tables.table import Column, Table, as_text
from gradcore.data.tables.words import counted, listed

Source: TypeAlias = "str | os.PathLike[str] | pd.DataFrame"

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def located(source: Source) -> tuple[Source, tuple[str, ...]]:
    """The table that a data set's name stands for, with its usual target. Anything else is what it is."""
    if not isinstance(source, str) or os.path.exists(source):
        return source, ()
    if source == "digits":
        if importlib.util.find_spec("sklearn") is None:
            raise DataError("The digits come with scikit-learn: pip install 'gradcore[sklearn]'.")
        return importlib.import_module("sklearn.datasets").load_digits(as_frame=True).frame, ("target",)
    return downloads.locate(source), ("median_house_value",) if source == "housing" else ()


def digest(source: Source, table: Table) -> bytes:
    if isinstance(source, pd.DataFrame):
        rows = pd.util.hash_pandas_object(source, index=False).to_numpy()
        return hashlib.sha256(repr(list(source.columns)).encode() + rows.tobytes()).digest()
    if not os.path.isfile(source):  # A pipe can be read only once.
        return hashlib.sha256(repr([(c.name, c.texts[c.codes].tolist()) for c in table.columns]).encode()).digest()
    with open(source, "rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def read_table(source: Source, names: Sequence[str], format: Format, levels: Levels | None = None) -> Table:
    """The table whose header holds the most of `names`. No row that holds one of the `levels` is skipped."""
    if isinstance(source, pd.DataFrame):
        table = _from_frame(source, format)
    else:
        table = _from_file(Path(source), names, format, levels or {})
    for marker in format.missing:
        table.columns = [column.without(marker) for column in table.columns]
    return table


def _from_file(path: Path, names: Sequence[str], format: Format, levels: Levels) -> Table:
    suffix = path.suffix.lower()
    try:
        if suffix in (".parquet", ".pq"):
            return _from_frame(_read_parquet(path), format)
        sheets = workbook_sheets(path) if suffix in _WORKBOOKS else [text_sheet(path, format)]
        layouts = [SheetLayout(sheet, names, format) for sheet in sheets]
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror or error}.") from None
    if not any(layout.height for layout in layouts):
        raise DataError(f"{path} is empty.")
    best = max(layouts, key=lambda layout: (layout.matches, layout.height))
    if names and format.header and not best.matches:
        raise best.no_header_found()
    table = best.table(levels)
    if alike := [other for other in layouts if other is not best and other.matches == best.matches > 0]:
        table.note(
            f"Did not read {counted(len(alike), 'other sheet')} with such a header: "
            f"{listed(other.sheet.description for other in alike)}. To read one, save it as a file of its own."
        )
    return table


def _read_parquet(path: Path) -> pd.DataFrame:
    if importlib.util.find_spec("pyarrow") is None:
        raise DataError(f"Reading {path} needs pyarrow: pip install 'gradcore[parquet]'.")
    arrow, parquet = importlib.import_module("pyarrow"), importlib.import_module("pyarrow.parquet")
    try:
        with path.open("rb") as file:
            stored = parquet.ParquetFile(file)
            limits.require_size(stored.metadata.num_rows, stored.metadata.num_columns)
            frame: pd.DataFrame = stored.read().to_pandas(ignore_metadata=True)
    except arrow.ArrowException as error:
        raise DataError(f"{path} is not a Parquet file that can be read ({error}).") from None
    # pandas stores an unnamed index, as a filtered table has, under such a name.
    return frame.rename(columns=lambda name: "" if name.startswith("__index_level_") else name)


def _from_frame(frame: pd.DataFrame, format: Format) -> Table:
    limits.require_size(*frame.shape)
    if frame.empty:
        raise DataError(f"The table is empty: its shape is {frame.shape}.")
    names = [str(name).strip() if format.header else str(number) for number, name in enumerate(frame.columns, 1)]
    columns = [_from_series(name, series) for name, (_, series) in zip(names, frame.items(), strict=True)]
    return Table(columns, np.arange(1, len(frame) + 1), format, notes=[f"Read {counted(len(frame), 'row')}."])


def _from_series(name: str, series: pd.Series[Any]) -> Column:
    if series.dtype.kind == "m":
        series = series.dt.total_seconds()
    if series.dtype.kind in "iuf":
        values = series.to_numpy(np.float64, na_value=np.nan)
        # Longer integers are codes, and float64 would merge them.
        if series.dtype.kind == "f" or not (np.abs(values) >= 2**53).any():
            return Column(name, np.arange(len(values), dtype=np.int32), values)
    if series.dtype == object:
        series = series.map(as_text, na_action="ignore")
    codes, distinct = pd.factorize(series)
    # A missing cell has the code -1, which picks the blank at the end.
    texts = Column.of_text(name, np.array([*map(as_text, distinct), ""], dtype=object))
    return Column(name, texts.codes[codes], texts.values)
