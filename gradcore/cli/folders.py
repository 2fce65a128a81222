"""The folder that a command works in when it is given no --out."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gradcore.distributed import World


def _numbered(parent: str, source: str) -> Iterator[Path]:
    name = re.sub(r"[^\w-]+", "_", Path(source).absolute().name.lstrip(".").partition(".")[0]).lstrip("-") or "data"
    return (Path(parent, name if n == 1 else f"{name}-{n}") for n in itertools.count(1))


def _made(folder: Path) -> bool:
    folder.parent.mkdir(exist_ok=True)
    with suppress(FileExistsError):
        folder.mkdir()
        return True
    return False


def _default(parent: str, source: str, latest: bool) -> Path:
    """The first of NAME, NAME-2 and so on that is free, or with `latest`, the one before it."""
    taken = list(itertools.takewhile(Path.exists, _numbered(parent, source)))
    # Making it at once keeps commands that start together apart.
    return taken[-1] if latest and taken else next(filter(_made, _numbered(parent, source)))


@contextmanager
def chosen(out: Path | None, parent: str, source: str, latest: bool, world: World) -> Iterator[Path]:
    """`out`, or else a folder in `parent` that is named after the data, and is removed if it stays empty."""
    path = out or world.on_first(lambda: _default(parent, source, latest))
    try:
        yield path
    finally:
        if out is None and world.rank == 0:
            with suppress(OSError):
                path.rmdir()
