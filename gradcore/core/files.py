"""Writing a file so that a crash leaves either the old one or the new one."""

from __future__ import annotations

import os
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

#: Windows cannot replace a file that is open, as it briefly is to a reader or a virus scanner. These are seconds.
_PAUSES = (0.01, 0.05, 0.2, 0.5, 1, 1, 2) if sys.platform == "win32" else ()


def _replace(partial: Path, final: Path) -> None:
    for pause in (*_PAUSES, None):
        try:
            partial.replace(final)
            return
        except PermissionError as error:
            if pause is None:
                cause = "Another program has the file open, or it is read-only" if _PAUSES else error.strerror
                raise PermissionError(error.errno, cause, str(final)) from None
            time.sleep(pause)


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A path to write to, which takes the place and the permissions of `path` if the block succeeds."""
    if os.path.exists(path) and not os.path.isfile(path):
        yield Path(path)  # A pipe or a device is written to, not replaced.
        return
    final = Path(path).resolve()
    partial = final.with_name(f".{final.name}.{os.urandom(4).hex()}.partial")
    try:
        partial.touch(0o600 if final.exists() else 0o666)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        with suppress(OSError):  # The file is new, or its file system has no permissions.
            partial.chmod(stat.S_IMODE(final.stat().st_mode) | stat.S_IWUSR)
        _replace(partial, final)
    finally:
        partial.unlink(missing_ok=True)
