"""The rows of text in a delimited file or a workbook."""

from __future__ import annotations

import codecs
import csv
import gzip
import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import charset_normalizer
import clevercsv
from python_calamine import CalamineError, CalamineWorkbook

from gradcore.core.errors import ArgumentError, DataError
from gradcore.data.tables import limits
from gradcore.data.tables.format import Format
from gradcore.data.tables.table import as_text
from gradcore.data.tables.words import quoted

_SEPARATOR_NAMES = {"\\t": "\t", "tab": "\t", "space": " "}
#: What spreadsheets write. Among all the encodings there are, a few accents fit dozens equally well.
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252", "cp1251", "cp932", "gb18030", "cp949"]


class Sheet(NamedTuple):
    rows: Iterator[list[str]]
    #: None in a workbook.
    separator: str | None
    #: How it was read, in words.
    description: str


def workbook_sheets(path: Path) -> Iterator[Sheet]:
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                limits.require_at_most(limits.BYTES, sum(item.file_size for item in archive.infolist()), "bytes")
        with path.open("rb") as file:
            workbook = CalamineWorkbook.from_filelike(file)
        for name in workbook.sheet_names:
            sheet = workbook.get_sheet_by_name(name)
            limits.require_size(sheet.total_height + 1, sheet.total_width + 1)
            rows = (list(map(as_text, row)) for row in sheet.to_python(skip_empty_area=False))
            yield Sheet(rows, None, f"sheet {quoted(name)}")
    except (CalamineError, zipfile.BadZipFile) as error:
        raise DataError(f"{path} is not a workbook that can be read ({error}). Save it again.") from None


def text_sheet(path: Path, format: Format) -> Sheet:
    data = _bytes(path)
    encoding = _encoding(path, data, format.encoding)
    lines = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig" if encoding == "utf-8" else encoding, newline="")
    separator = _separator(lines) if format.sep is None else _SEPARATOR_NAMES.get(format.sep, format.sep)
    if len(separator) != 1 or separator in '"\r\n':
        raise ArgumentError(f"--sep is one character, such as ';', or the word tab, not {format.sep!r}.")
    limits.require_at_most(limits.CELLS, data.count(separator.encode()), "cells")
    lines.seek(0)
    description = f"separator {separator!r}"
    if encoding not in ("ascii", "utf-8"):
        description += f", encoding {encoding}" + ("" if format.encoding else ", a guess that --encoding overrules")
    return Sheet(_rows(lines, separator), separator, description)


def _bytes(path: Path) -> bytes:
    limits.require_at_most(limits.BYTES, path.stat().st_size, "bytes")
    if path.suffix.lower() != ".gz":
        return path.read_bytes()
    data = io.BytesIO()
    try:
        with gzip.open(path) as file:
            while block := file.read(1 << 24):
                limits.require_at_most(limits.BYTES, data.tell() + data.write(block), "bytes")
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise DataError(f"{path} is not a whole gzip file ({error}). Get it again.") from None
    return data.getvalue()


def _encoding(path: Path, data: bytes, given: str | None) -> str:
    if given is None:
        best = charset_normalizer.from_bytes(data, cp_isolation=_ENCODINGS, preemptive_behaviour=False).best()
        if best is None:
            raise DataError(f"{path} does not look like text. If it is, name its encoding with --encoding.")
        given = best.encoding
    try:
        data.decode(given)
    except LookupError:
        raise ArgumentError(f"{given!r} is not an encoding. --encoding takes names such as utf-8 or cp1252.") from None
    except UnicodeError as error:
        raise DataError(f"{path} is not {given} text: {error}. Name another encoding with --encoding.") from None
    return codecs.lookup(given).name


def _separator(lines: io.TextIOWrapper) -> str:
    sample = "".join(islice(io.StringIO(lines.read(1 << 14).replace("\0", ""), newline=None), 60))
    if declared := re.match(r'"?sep=(.)"?\n', sample):
        return declared[1]
    dialect = clevercsv.Detector().detect(sample, delimiters=[",", ";", "\t", "|"]) if sample.strip() else None
    return str(dialect.delimiter) if dialect and dialect.delimiter else ","


def _rows(lines: io.TextIOWrapper, separator: str) -> Iterator[list[str]]:
    record: list[str] = []

    def recorded() -> Iterator[str]:
        for line in lines:
            # Exports of fixed width pad their cells with NULs.
            record.append(line.replace("\0", ""))
            yield record[-1]

    # The csv module, unlike pandas, tells a row that is short from one that ends in blanks.
    parse = partial(csv.reader, delimiter=separator, skipinitialspace=True)
    reader = parse(recorded())
    try:
        for row in reader:
            # A stray quote is harmless within a line. Across lines, it would swallow the rows up to the next one.
            if len(record) > 1:
                next(parse(record, strict=True))
            record.clear()
            yield row
    except csv.Error as error:
        first = reader.line_num - len(record) + 1
        raise DataError(f"Cannot read the row that starts in line {first}: {error}. Is a quote left open?") from None
