"""The sheets of a workbook, as its owner sees them."""

from __future__ import annotations

import os
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import IO, Any
from xml.etree import ElementTree

from python_calamine import CalamineError, CalamineWorkbook, PasswordError, SheetTypeEnum, SheetVisibleEnum

from gradcore.core.errors import DataError
from gradcore.data.tables import limits
from gradcore.data.tables.format import Expected, Format, Origin
from gradcore.data.tables.table import Sheet
from gradcore.data.tables.words import fold, listed, quoted

#: How the files start: a zip archive, and the container of `.xls` and of any workbook with a password.
SIGNATURES = (b"PK\3\4", b"\xd0\xcf\x11\xe0")
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c r="([A-Z]+)(\d+)"[^>]*(?<!/)><(?!/)(?:\w*:?v>([-+.\deE]+)<)?')


def workbook_sheets(file: IO[bytes], path: Path, format: Format, expected: Expected) -> list[Sheet]:
    """The sheet that is asked for, or else the visible ones. None is loaded until its rows are wanted."""
    with _explaining(path):
        archive = zipfile.ZipFile(file) if zipfile.is_zipfile(file) else None
        limits.require_at_most(
            limits.BYTES, sum(item.file_size for item in archive.filelist) if archive else 0, "bytes"
        )
        file.seek(0)
        # Only by its path is a workbook with a password told from a broken one.
        by_path = archive is None and path.suffix.lower().startswith(".xls")
        workbook = CalamineWorkbook.from_object(path if by_path else file)
        parts = _parts(archive) if archive and "xl/workbook.xml" in archive.namelist() else {}
    sheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    names = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    if expected.habits.first_format:
        names = [sheet.name for sheet in sheets]
    if format.sheet is not None and not (path.suffix.lower() == ".zip" and len(names) == 1):
        names = [sheet.name for sheet in sheets if fold(sheet.name) == fold(format.sheet)]
        if not names:
            raise DataError(
                f"{path} has no sheet {quoted(format.sheet)}. It has {listed(quoted(s.name) for s in sheets)}."
            )
    rows = partial(_rows, workbook, path, unmerge=not expected.habits.first_format)
    return [Sheet(rows(name, parts.get(name)), Origin(f"sheet {quoted(name)}", is_workbook=True), []) for name in names]


@contextmanager
def _explaining(path: Path | str) -> Iterator[None]:
    """Turn the reader's errors into ours. A panic of its Rust code also prints, so stderr is shut meanwhile."""
    stderr = os.dup(2)
    try:
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    except PasswordError:
        raise DataError(f"{path} has a password. Open it, and save a copy without one.") from None
    except BaseException as error:
        broken = (CalamineError, zipfile.BadZipFile, ElementTree.ParseError, KeyError, OverflowError)
        if not isinstance(error, broken) and type(error).__name__ != "PanicException":
            raise
        cause = f" ({error})" if isinstance(error, broken) else ""
        raise DataError(f"{path} is not a workbook that can be read{cause}. Save it again.") from None
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)


def _parts(archive: zipfile.ZipFile) -> dict[str, zipfile.Path]:
    """The XML of each sheet of an `.xlsx`, by the sheet's name."""
    links, book = (
        ElementTree.fromstring(archive.read(f"xl/{name}")) for name in ("_rels/workbook.xml.rels", "workbook.xml")
    )
    targets = {link.get("Id"): str(PurePosixPath("xl", link.get("Target", ""))).lstrip("/") for link in links}
    return {
        sheet.get("name", ""): zipfile.Path(archive, targets[value])
        for sheet in book.iterfind(".//{*}sheet")
        for key, value in sheet.items()
        if key.endswith("}id")
    }


def _filled_cells(part: zipfile.Path) -> Iterator[tuple[bytes, bytes, bytes]]:
    """Each one's column, row and number. One that a block's end cuts is missed, which neither use minds."""
    with part.open("rb") as file:
        for block in iter(partial(file.read, 1 << 22), b""):
            yield from _FILLED_CELL.findall(block)


def _area(column: bytes, row: bytes) -> int:
    return int(row) * sum((letter - 64) * 26**place for place, letter in enumerate(reversed(column)))


def _require_compact(name: str, part: zipfile.Path) -> None:
    """One stray cell in a far corner would have the reader take gigabytes."""
    most = max(limits.SPARSE_CELLS, part.root.getinfo(part.at).file_size)
    with part.open("rb") as file:
        declared = re.search(rb'dimension ref="(?:\w+:)?([A-Z]+)(\d+)"', file.read(4096))
    if most >= limits.CELLS or (declared and _area(declared[1], declared[2]) <= most):
        return
    right = low = (b"A", b"1")
    for column, row, _ in _filled_cells(part):
        right, low = (column, row) if (len(column), column) > (len(right[0]), right[0]) else right, (column, row)
    if _area(right[0], low[1]) > most:
        corners = " and ".join(dict.fromkeys(b"".join(cell).decode() for cell in (right, low)))
        raise DataError(
            f"Sheet {quoted(name)} reaches to {corners}, and is nearly all empty. The limit for such a sheet is "
            f"{limits.SPARSE_CELLS:,} cells. Delete what lies far from the table."
        )


def _rows(
    workbook: CalamineWorkbook, path: Path, name: str, part: zipfile.Path | None, unmerge: bool
) -> Iterator[list[Any]]:
    with _explaining(path):
        if part is not None:
            _require_compact(name, part)
        sheet = workbook.get_sheet_by_name(name)
    if sheet.start is None:
        return
    try:
        limits.require_size(sheet.total_height, sheet.width)
    except DataError as error:
        raise DataError(f"In sheet {quoted(name)}: {error}") from None
    left, starting = sheet.start[1], dict[int, list[tuple[int, range]]]()
    for (top, first), (bottom, last) in (unmerge and sheet.merged_cell_ranges) or ():
        if 0 <= first - left < sheet.width:
            starting.setdefault(top, []).append((bottom, range(first - left, min(last - left + 1, sheet.width))))
    merged: list[tuple[int, range, Any]] = []
    for number, row in enumerate(_converted(sheet.iter_rows(), name, part)):
        if merged or number in starting:
            merged += [(bottom, span, row[span[0]]) for bottom, span in starting.get(number, ())]
            # A title or a remark that is merged across the table stays one cell.
            is_alone = len({*row, *(value for *_, value in merged)} - {""}) == 1
            for _, span, value in merged:
                for at in span[:1] if is_alone else span:
                    row[at] = value
            merged = [block for block in merged if block[0] > number]
        yield row


def _converted(rows: Iterator[list[Any]], name: str, part: zipfile.Path | None) -> Iterator[list[Any]]:
    """The reader converts cells as it goes, and fails only on a date or a duration that is absurdly far from zero."""
    done = 0
    while True:
        batch: list[list[Any]] = []
        try:
            with _explaining(name):
                batch.extend(islice(rows, 500))
        except DataError:
            number = done + len(batch) + 1
            cells = [cell for cell in (_filled_cells(part) if part else ()) if int(cell[1]) == number and cell[2]]
            column = max(cells, key=lambda cell: abs(float(cell[2])))[0].decode() if cells else "row "
            raise DataError(
                f"Sheet {quoted(name)} has a date that is out of range in {column}{number}. Mend it."
            ) from None
        if not batch:
            return
        done += len(batch)
        yield from batch
