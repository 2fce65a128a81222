"""Seeded ways to divide rows."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gradcore.core.backend import HostArray
from gradcore.core.errors import ArgumentError, DataError
from gradcore.core.random import Generator, next_key
from gradcore.core.tensor import Tensor
from gradcore.data.datasets import Subset, TensorDataset
from gradcore.data.gather import Gather
from gradcore.data.samplers import shuffled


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


def draw_seed(generator: Generator | None = None) -> int:
    """A seed for a new stream, from one draw of an old one."""
    high, low = next_key(generator)
    return int(high << 32 | low)


def train_test_split(
    *arrays: Any, test_size: float = 0.2, stratify: Any = None, generator: Generator | None = None
) -> list[Tensor]:
    """The training and test rows of each array in turn, as tensors, each in its original order.

    With labels as `stratify`, both parts keep their proportions, and every class keeps a training row.
    """
    dataset = TensorDataset(*arrays)
    labels = None if stratify is None else np.asarray(stratify)
    if labels is not None and labels.shape != (len(dataset),):
        raise ArgumentError(f"stratify needs a label for each of {len(dataset)} rows, not the shape {labels.shape}.")
    parts = split_rows(len(dataset), test_size, draw_seed(generator), labels)
    train, test = (Gather(dataset.tensors, rows)(0, len(rows)) for rows in parts)
    return [part for pair in zip(train, test, strict=True) for part in pair]


def random_split(dataset: Any, lengths: Sequence[float], generator: Generator | None = None) -> list[Subset]:
    """Disjoint random subsets, whose `lengths` are counts or fractions that add up to the whole."""
    rows, counts = len(dataset), list(lengths)
    if math.isclose(sum(lengths), 1):
        counts = [math.floor(rows * fraction) for fraction in lengths]
        for extra in range(rows - int(sum(counts))):
            counts[extra % len(counts)] += 1
    if sum(counts) != rows or any(count < 0 or count != int(count) for count in counts):
        raise ArgumentError(f"random_split needs counts that add up to {rows}, or fractions to 1, not {list(lengths)}.")
    order, ends = shuffled(rows, generator).tolist(), itertools.accumulate(map(int, counts), initial=0)
    return [Subset(dataset, order[start:stop]) for start, stop in itertools.pairwise(ends)]
