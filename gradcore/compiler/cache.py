"""The disk cache of compiled code: private to the user, bounded, and written atomically."""

from __future__ import annotations

import hashlib
import os
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

MOST_BYTES = 256 << 20


def folder() -> Path:
    import platformdirs

    return Path(os.environ.get("GRADCORE_CACHE") or platformdirs.user_cache_dir("gradcore")).absolute() / "kernels"


def _private_folder() -> Path | None:
    """The cache, unless it cannot be written or someone else could put code in it."""
    path = folder()
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = path.stat()
    except OSError:
        return None
    private = not hasattr(os, "getuid") or (status.st_uid == os.getuid() and not status.st_mode & 0o022)
    return path if private and os.access(path, os.W_OK) else None


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


def _is_whole(path: Path) -> bool:
    # Loading a truncated library crashes the process, so each entry ends with a digest of the rest.
    data = path.read_bytes()
    return _digest(data[:-32]) == data[-32:]


def _trim(cache: Path) -> None:
    with suppress(OSError):  # Another process may be trimming too.
        entries = sorted((entry.stat().st_mtime, entry.stat().st_size, entry) for entry in cache.glob("*.*"))
        excess = sum(size for _, size, _ in entries) - MOST_BYTES
        for _, size, entry in entries:
            if excess > 0:
                with suppress(PermissionError):  # Windows keeps a library that is loaded.
                    entry.unlink()
                    excess -= size


def _stored(built: Path, entry: Path) -> Path:
    """Windows refuses to replace an entry that another process has meanwhile built and loaded."""
    try:
        return built.replace(entry)
    except PermissionError:
        with suppress(OSError):
            if _is_whole(entry):
                return entry
        return built


def fetch(key: Iterable[str], suffix: str, build: Callable[[Path], None], load: Callable[[Path], T]) -> T:
    """Load the entry for `key`, building it first if need be. The file has a 32-byte digest appended."""
    name, cache = _digest("\0".join(key).encode()).hex()[:40] + suffix, _private_folder()
    if cache is not None:
        with suppress(OSError):
            if _is_whole(cache / name):
                os.utime(cache / name)
                return load(cache / name)
    with tempfile.TemporaryDirectory(dir=cache, ignore_cleanup_errors=True) as scratch:
        path = Path(scratch, name)
        build(path)
        with path.open("ab") as file:
            file.write(_digest(path.read_bytes()))
        loaded = load(path if cache is None else _stored(path, cache / name))
    if cache is not None:
        _trim(cache)
    return loaded
