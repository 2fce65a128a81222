"""Tables whose columns have names and types already: DataFrames, Parquet and JSON."""

from __future__ import annotations

import importlib.util
import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import IO, Any

import numpy as np
import pandas as pd

from gradcore.core.errors import DataError
from gradcore.data.tables import limits
from gradcore.data.tables.format import Expected, Format
from gradcore.data.tables.table import Column, Table, as_text
from gradcore.data.tables.text import Text, read_text
from gradcore.data.tables.words import counted, quoted

PARQUET = b"PAR1"
JSON = re.compile(rb'\W{0,3}?\s*(\[\s*)?\{\s*"')


def frame_table(frame: pd.DataFrame, format: Format) -> Table:
    limits.require_size(*frame.shape)
    if frame.empty:
        raise DataError(f"The table is empty: its shape is {frame.shape}.")
    names = [str(name).strip() if format.header else str(number) for number, name in enumerate(frame.columns, 1)]
    table = Table([], np.arange(1, len(frame) + 1), format, notes=[f"Read {counted(len(frame), 'row')}."])
    for name, (_, series) in zip(names, frame.items(), strict=True):
        if series.dtype == object and series.map(lambda cell: isinstance(cell, list | dict | np.ndarray)).any():
            table.note(f"Column {quoted(name)} holds lists or records, and not single values, so it counts as empty.")
            series = pd.Series(np.nan, series.index)
        table.columns.append(_column(name, series))
    return table


def _column(name: str, series: pd.Series[Any]) -> Column:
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


def parquet_tables(file: IO[bytes], name: str, format: Format, expected: Expected) -> Iterator[Table]:
    if importlib.util.find_spec("pyarrow") is None:
        raise DataError(f"Reading {name} needs pyarrow: pip install 'gradcore[parquet]'.")
    arrow, parquet = importlib.import_module("pyarrow"), importlib.import_module("pyarrow.parquet")
    try:
        stored = parquet.ParquetFile(file)
        limits.require_size(stored.metadata.num_rows, stored.metadata.num_columns)
        groups = map(stored.metadata.row_group, range(stored.num_row_groups))
        limits.require_at_most(limits.BYTES, sum(group.total_byte_size for group in groups), "bytes")
        size, start, settled = limits.CELLS_AT_A_TIME // max(stored.metadata.num_columns, 1), 0, dict[str, str]()
        is_divided = expected.in_pieces and stored.metadata.num_rows > size
        size = -(-stored.metadata.num_rows // (stored.metadata.num_rows // size)) if is_divided else size
        for batch in stored.iter_batches(size) if is_divided else [stored.read()]:
            frame = arrow.table(batch).flatten().to_pandas(ignore_metadata=True)
            # pandas stores an unnamed index, as a filtered table has, under such a name.
            table = frame_table(frame.rename(columns=lambda n: "" if n.startswith("__index_level_") else n), format)
            yield replace(table, row_numbers=table.row_numbers + start, settled=settled, is_piece=is_divided)
            start += len(table)
    except (arrow.ArrowException, OSError, OverflowError) as error:
        raise DataError(f"{name} is not a Parquet file that can be read ({error}).") from None


def json_table(file: IO[bytes], name: str, format: Format, expected: Expected) -> Table:
    """A record in each line, or one array of records. A record within a record gives columns such as `home.city`."""
    keys = file.readline(limits.LINE_BYTES).partition(b"}")[0].count(b'":')
    text = read_text(file, name, format, expected, max(keys, 1))
    records, names = [], set[str]()
    for record in _records(text, name):
        records.append(dict(_flattened(record)))
        names.update(records[-1])
        limits.require_size(len(records), len(names))
    table = frame_table(pd.DataFrame(records), format)
    table.origin = text.origin
    table.notes += text.notes
    return table


def _records(text: Text, name: str) -> Iterator[dict[str, Any]]:
    is_array = "[" in next(filter(str.strip, text.lines()), "")[:256].partition("{")[0]
    for number, line in enumerate(["".join(text.lines())] if is_array else text.lines(), 1):
        try:
            value = json.loads(line) if line.strip() else []
        except (ValueError, RecursionError) as error:
            where = getattr(error, "lineno", 1) if is_array else number
            raise DataError(
                f"Line {where} of {name} is not JSON ({getattr(error, 'msg', 'it is too long or too deep')}). "
                "A table is one record a line, or one array of records."
            ) from None
        for record in value if isinstance(value, list) else [value]:
            if not isinstance(record, dict):
                raise DataError(f"{name} has {quoted(json.dumps(record))} in place of a record with named values.")
            yield record


def _flattened(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        elif isinstance(value, str) and not value.isascii():
            # An escape may stand for half of a letter, where a text was cut short.
            yield prefix + key, value.encode(errors="backslashreplace").decode()
        else:
            yield prefix + key, value
