"""Seeded ways to divide rows."""

from __future__ import annotations

import numpy as np

from gradcore.core.backend import HostArray
from gradcore.core.errors import ArgumentError, DataError
from gradcore.core.random import Generator
from gradcore.data.loader import shuffled


def split_rows(count: int, fraction: float, seed: int, labels: HostArray | None = None) -> tuple[HostArray, HostArray]:
    """The positions of the rows to keep and of those to set aside, each in order and neither empty.

    With `labels`, each class gives its share, and keeps at least one row.
    """
    if not 0 < fraction < 1:
        raise ArgumentError(f"The share of rows to set aside must lie between 0 and 1, not {fraction!r}.")
    order = shuffled(count, Generator().manual_seed(seed))
    classes = np.zeros(count, np.int64) if labels is None else np.unique(labels, return_inverse=True)[1].ravel()
    sizes = np.bincount(classes)
    if count == len(sizes):
        reason = f"there are only {count}" if count < 2 else "each is the only one of its class"
        raise DataError(f"No rows can be set aside, because {reason}. More data is needed.")
    order = order[np.argsort(classes[order], kind="stable")]
    rank, size = np.arange(count) - np.repeat(np.cumsum(sizes) - sizes, sizes), np.repeat(sizes, sizes)
    # Rows leave in the order of how far through their class they are, which keeps the classes in proportion.
    progress = np.where(rank == size - 1, np.inf, (rank + 0.5) / size)
    wanted = min(max(round(count * fraction), 1), count - len(sizes))
    leaving = order[np.argsort(progress, kind="stable")]
    return np.sort(leaving[wanted:]), np.sort(leaving[:wanted])
