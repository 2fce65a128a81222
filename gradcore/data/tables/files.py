"""A table's bytes: from a file, an archive or a pipe, decompressed as they are read."""

from __future__ import annotations

import bz2
import gzip
import lzma
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

from gradcore.core.errors import DataError
from gradcore.data.tables import limits
from gradcore.data.tables.words import listed, quoted

STANDARD_INPUT = Path("-")
SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".parquet", ".pq", ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_DECOMPRESSORS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_BLOCK = 1 << 20


@contextmanager
def opened(path: Path, member: str | None) -> Iterator[IO[bytes]]:
    """A stream that can be rewound. `member` chooses among the files of a zip archive."""
    suffix = path.suffix.lower()
    try:
        with ExitStack() as stack:
            file = sys.stdin.buffer if path == STANDARD_INPUT else stack.enter_context(path.open("rb"))
            if path != STANDARD_INPUT and path.is_file():
                limits.require_at_most(limits.BYTES, path.stat().st_size, "bytes")
            else:
                pipe, file = file, stack.enter_context(tempfile.TemporaryFile())
                file.writelines(blocks(pipe))
                file.seek(0)
            if suffix == ".zip":
                file = stack.enter_context(_unzipped(path, zipfile.ZipFile(file), member))
            elif suffix in _DECOMPRESSORS:
                file = stack.enter_context(_DECOMPRESSORS[suffix](file))
            yield file
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        if isinstance(error, OSError) and error.strerror:
            raise DataError(f"Cannot read {path}: {error.strerror}.") from None
        raise DataError(f"{path} is not a whole {suffix or 'compressed'} file ({error}). Get it again.") from None


def blocks(file: IO[bytes]) -> Iterator[bytes]:
    """The rest of a stream, which is refused as soon as it passes the limit."""
    size = 0
    for block in iter(partial(file.read, _BLOCK), b""):
        size += len(block)
        limits.require_at_most(limits.BYTES, size, "bytes")
        yield block


def _unzipped(path: Path, archive: zipfile.ZipFile, member: str | None) -> IO[bytes]:
    names = [name for name in archive.namelist() if name[-1:] != "/" and not PurePosixPath(name).name.startswith(".")]
    tables = [name for name in names if name.lower().endswith(SUFFIXES)] or names
    named = [name for name in names if member in (name, PurePosixPath(name).name, PurePosixPath(name).stem)]
    if len(chosen := named or tables) != 1:
        raise DataError(f"{path} holds {listed(map(quoted, names)) or 'nothing'}. Name the table with --sheet.")
    if member is not None and not named and ".xls" not in chosen[0].lower():
        raise DataError(f"{path} has no file {quoted(member)}. It holds {listed(map(quoted, names))}.")
    limits.require_at_most(limits.BYTES, archive.getinfo(chosen[0]).file_size, "bytes")
    try:
        return archive.open(chosen[0])
    except RuntimeError:
        raise DataError(f"{path} has a password, or is packed in a way that cannot be read. Unpack it.") from None
