"""From a file or a DataFrame to a Table."""

from __future__ import annotations

import hashlib
import importlib.util
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from gradcore.core.errors import ArgumentError, DataError
from gradcore.data import downloads
from gradcore.data.tables import files, frames, workbooks
from gradcore.data.tables.format import Expected, Format
from gradcore.data.tables.header import Header
from gradcore.data.tables.layout import tables_below
from gradcore.data.tables.table import Sheet, Table
from gradcore.data.tables.text import text_sheet
from gradcore.data.tables.words import counted, listed

Source: TypeAlias = "str | os.PathLike[str] | pd.DataFrame"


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
        return hashlib.sha256(repr([(c.name, c.cells().tolist()) for c in table.columns]).encode()).digest()
    with open(source, "rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def read_table(source: Source, expected: Expected | Sequence[str], format: Format) -> Table:
    """The table whose header holds the most of the `expected` names."""
    (table,) = read_tables(source, expected if isinstance(expected, Expected) else Expected(expected), format)
    return table


def read_tables(source: Source, expected: Expected, format: Format) -> Iterator[Table]:
    """The same, or with `in_pieces` its pieces in order."""
    if isinstance(source, pd.DataFrame):
        tables: Iterable[Table] = [frames.frame_table(source, format)]
    else:
        tables = _from_file(Path(source), expected, format)
    for table in tables:
        table.habits = expected.habits
        for marker in format.missing:
            table.columns = [column.without(marker) for column in table.columns]
        yield table


def _from_file(path: Path, expected: Expected, format: Format) -> Iterator[Table]:
    name = "Standard input" if path == files.STANDARD_INPUT else str(path)
    with files.opened(path, format.sheet) as file:
        start = file.read(256)
        file.seek(0)
        if start.startswith(workbooks.SIGNATURES):
            sheets = workbooks.workbook_sheets(file, path, format, expected)
            yield from tables_below(_best_header(sheets, name, expected, format), expected)
        elif format.sheet is not None and path.suffix.lower() != ".zip":
            raise ArgumentError(f"--sheet is for workbooks and zip archives, and {path} is neither. Leave it out.")
        elif start.startswith(frames.PARQUET):
            yield from frames.parquet_tables(file, name, format, expected)
        elif frames.JSON.match(start) or (start and path.suffix.lower() in (".json", ".jsonl", ".ndjson")):
            yield frames.json_table(file, name, format, expected)
        elif start.lstrip().lower().startswith((b"<html", b"<!doctype", b"<table", b"<?xml")):
            raise DataError(f"{name} is a web page or XML. Open it in a spreadsheet, and save it as .xlsx or .csv.")
        else:
            sheets = [text_sheet(file, name, format, expected)]
            yield from tables_below(_best_header(sheets, name, expected, format), expected)


def _best_header(sheets: Sequence[Sheet], name: str, expected: Expected, format: Format) -> Header:
    """A sheet that cannot be read stands in the way only if no other has the table."""
    headers, errors = [], []
    for sheet in sheets:
        try:
            headers.append(Header(sheet, expected.names, format))
        except DataError as error:
            errors.append(error)
    best = max(headers, key=lambda header: (header.matches, len(header.top)), default=None)
    if errors and (best is None or best.matches < max(len(expected.names), 1)):
        raise errors[0]
    if best is None or not best.top:
        raise DataError(f"{name} is empty.")
    if expected.names and format.header and not best.matches:
        raise best.not_found()
    # Notes about a table may mention its columns, but are not as wide.
    alike = [other for other in headers if other.matches == best.matches and 2 * other.width > best.width]
    if len(alike := [other for other in alike if len(other.top) > 1]) > 1 and not expected.habits.first_format:
        raise DataError(
            f"{name} has {counted(len(alike), 'sheet')} that could be the table: "
            f"{listed(other.sheet.origin.description for other in alike)}. Choose one with --sheet."
        )
    return best
