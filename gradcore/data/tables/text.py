"""The rows of a text file: its encoding, and the characters that divide it into cells."""

from __future__ import annotations

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice, tee
from typing import IO, Any, NamedTuple

import clevercsv
import numpy as np
from clevercsv.dialect import SimpleDialect

from gradcore.core.errors import ArgumentError, DataError
from gradcore.data.tables import files, limits
from gradcore.data.tables.encodings import encoding_of
from gradcore.data.tables.format import Expected, Format, Origin
from gradcore.data.tables.table import Sheet
from gradcore.data.tables.words import name_key

_SEPARATOR_NAMES = {"\\t": "\t", "tab": "\t", "space": " "}
_SAMPLE_BYTES = 1 << 20
_ROWS_AT_A_TIME = 200


class Text(NamedTuple):
    file: IO[bytes]
    origin: Origin
    notes: list[str]

    def lines(self) -> Iterator[str]:
        return chain.from_iterable(self._blocks_of_lines())

    def _blocks_of_lines(self) -> Iterator[list[str]]:
        self.file.seek(0)
        rest = None
        for text in codecs.iterdecode(files.blocks(self.file), self.origin.encoding or "utf-8", "backslashreplace"):
            # Exports of fixed width pad their cells with NULs.
            text = (text.removeprefix("\ufeff") if rest is None else rest + text).replace("\0", "")
            *lines, rest = io.StringIO(text, newline="").readlines() or [""]
            yield lines
        yield [rest] if rest else []


def text_sheet(file: IO[bytes], name: str, format: Format, expected: Expected) -> Sheet:
    head = _decoded(io.BytesIO(file.read(_SAMPLE_BYTES)), name, format, expected)
    lines = [line[: limits.CELL_CHARACTERS] for line in islice(head.lines(), 60)]
    if 20 * len(re.findall(r"[\1-\7\x0e-\x19]", sample := "".join(lines))) > len(sample):
        raise DataError(f"{name} does not look like text. If it is, name its encoding with --encoding.")
    dialect = _dialect(lines, format, expected)
    widths = Counter(len(next(_split([line], dialect))) for line in lines if line.strip())
    text = read_text(file, name, format, expected, max(widths, key=widths.__getitem__, default=1))
    description = ", ".join(filter(None, [f"separator {dialect['delimiter']!r}", text.origin.description]))
    origin = text.origin._replace(description=description, separator=dialect["delimiter"])
    return Sheet(chain.from_iterable(_batches(text.lines(), dialect)), origin, text.notes)


def read_text(file: IO[bytes], name: str, format: Format, expected: Expected, width: int) -> Text:
    """The whole of a file whose lines have about `width` cells, once it is known to be within the limits."""
    file.seek(0)
    _require_within_limits(files.blocks(file), width)
    file.seek(0)
    return _decoded(file, name, format, expected)


def _decoded(file: IO[bytes], name: str, format: Format, expected: Expected) -> Text:
    if format.encoding is None:
        return Text(file, *encoding_of(file, expected))
    encoding = codecs.lookup(format.encoding).name
    decoder = codecs.getincrementaldecoder(encoding)()
    try:
        for block in files.blocks(file):
            decoder.decode(block)  # A sample may end within a letter.
    except UnicodeError as error:
        raise DataError(f"{name} is not {format.encoding} text: {error}. Name another --encoding.") from None
    return Text(file, Origin(f"encoding {encoding}" * (encoding != "utf-8"), encoding=encoding), [])


def _require_within_limits(blocks: Iterable[bytes], width: int) -> None:
    """Count the lines without keeping or splitting them. A line end between quotes does not start a row."""
    quotes = unbroken = 0
    rows = {ord("\n"): 0, ord("\r"): 0}
    for block in blocks:
        unbroken = 0 if b"\n" in block or b"\r" in block else unbroken + len(block)
        limits.require_at_most(limits.LINE_BYTES, unbroken, "bytes in a line")
        codes = np.frombuffer(block, np.uint8)
        marks = np.flatnonzero(codes == ord('"')) if b'"' in block else codes[:0]
        for end in filter(block.__contains__, rows):
            ends = codes == end
            if len(marks) or quotes % 2:
                ends = (quotes + np.searchsorted(marks, np.flatnonzero(ends))) % 2 == 0
            rows[end] += int(np.count_nonzero(ends))
        quotes += len(marks)
        limits.require_size(max(rows.values()) - 1, width)


def _dialect(sample: list[str], format: Format, expected: Expected) -> dict[str, Any]:
    """The arguments of `csv.reader`."""
    given, usual = (sep and _SEPARATOR_NAMES.get(sep, sep) for sep in (format.sep, expected.habits.sep))
    if given is not None and (len(given) != 1 or given in '"\r\n'):
        raise ArgumentError(f"--sep is one character, such as ';', or the word tab or space, not {format.sep!r}.")
    lines = [line.rstrip("\r\n") for line in sample if line.strip()]
    text = "\n".join(lines)[: 1 << 14]
    if declared := re.match(r'"?sep=(.)"?\n', text):
        given = given or declared[1]
    separators = [given] if given else [",", ";", "\t", "|", *filter(str.strip, [usual or ""])]
    found = (text and clevercsv.Detector().detect(text, delimiters=separators)) or SimpleDialect("", "", "")
    separator = given or found.delimiter
    if not given and _is_aligned(lines, separator, expected):
        separator = " "
    plain = expected.habits.first_format
    return {
        "delimiter": separator or ",",
        "quotechar": "'" if not plain and found.quotechar == "'" else '"',
        "escapechar": "\\" if not plain and found.escapechar == "\\" else None,
    }


def _is_aligned(lines: list[str], separator: str, expected: Expected) -> bool:
    """Whether blanks divide the cells, as in a table that a program has printed."""
    rows = [re.sub(r'"[^"]*"', "_", line) for line in lines[1:] or lines]
    if separator and any(separator in row for row in rows):
        return separator == "\t" and all(re.match(r"\s*[-+.\d]+ {2,}\S", row) for row in rows)
    widths = {len(row.split()) for row in rows}
    # A table of one column may have two words in every cell.
    is_one_column = len(expected.names) == 1 and (
        expected.habits.sep not in (None, " ") or name_key(expected.names[0]) in map(name_key, lines)
    )
    return len(widths) == 1 and widths != {1} and not is_one_column


def _split(lines: Iterable[str], dialect: dict[str, Any], strict: bool = False) -> Any:
    if dialect["delimiter"] == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    # The csv module, unlike pandas, tells a row that is short from one that ends in blanks.
    return csv.reader(lines, skipinitialspace=True, strict=strict, **dialect)


def _batches(lines: Iterator[str], dialect: dict[str, Any]) -> Iterator[list[list[str]]]:
    lines, again = tee(lines)
    reader, done = _split(lines, dialect), 0
    while True:
        try:
            rows = list(islice(reader, _ROWS_AT_A_TIME))
        except csv.Error:
            rows = []
        spanned = list(islice(again, reader.line_num - done))
        if len(spanned) != len(rows):
            _require_closed_quotes(spanned, done, dialect)
        if not rows:
            return
        done = reader.line_num
        yield rows


def _require_closed_quotes(lines: list[str], before: int, dialect: dict[str, Any]) -> None:
    """A stray quote is harmless within a line. Across lines, it would swallow the rows up to the next one."""
    reader, start = _split(lines, dialect), 0
    try:
        for _ in reader:
            if reader.line_num > start + 1:
                next(_split(lines[start : reader.line_num], dialect, strict=True))
            start = reader.line_num
    except csv.Error as error:
        limit = f"a cell has more than {limits.CELL_CHARACTERS:,} characters, which is the limit"
        cause = limit if "limit" in str(error) else error
        advice = " Is a quote left open?" * (reader.line_num > start + 1)
        raise DataError(f"Cannot read the row that starts in line {before + start + 1}: {cause}.{advice}") from None
