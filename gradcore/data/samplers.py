"""The order in which rows are visited."""

from __future__ import annotations

from collections.abc import Iterator, Sized
from typing import Any

import numpy as np

from gradcore.core.backend import HostArray
from gradcore.core.checks import require_sizes
from gradcore.core.errors import ArgumentError
from gradcore.core.random import Generator, next_key, random_bits, uniform


def shuffled(count: int, generator: Generator | None = None) -> HostArray:
    """A random order of `count` rows, from one draw. The bits of a draw never repeat, so there are no ties."""
    return np.argsort(random_bits(np, next_key(generator), (count,)))


def _uniform(count: int, generator: Generator | None) -> HostArray:
    return np.asarray(uniform(np, next_key(generator), (count,), np.float64))


def _rows(numbers: HostArray) -> Iterator[int]:
    rows: list[int] = numbers.tolist()
    return iter(rows)


class Sampler:
    """The base for an order of your own: define `__iter__` and `__len__`. Any iterable of row numbers will do."""

    def __class_getitem__(cls, item: object) -> type:
        return cls

    def __iter__(self) -> Iterator[int]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__.")


class SequentialSampler(Sampler):
    """Every row, in order."""

    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler):
    """Rows at random. Without `replacement`, none repeats until all have been seen."""

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Generator | None = None,
    ) -> None:
        self.data_source, self.replacement, self.generator = data_source, replacement, generator
        count = len(data_source) if num_samples is None else num_samples
        require_sizes("RandomSampler", **{"the number of rows": len(data_source)}, num_samples=count)
        self.num_samples = int(count)

    def __iter__(self) -> Iterator[int]:
        rows = len(self.data_source)
        if self.replacement:
            return _rows((_uniform(len(self), self.generator) * rows).astype(np.int64))
        passes = [shuffled(rows, self.generator) for _ in range(0, len(self), rows)]
        return _rows(np.concatenate(passes)[: len(self)])

    def __len__(self) -> int:
        return self.num_samples


class SubsetRandomSampler(Sampler):
    """The rows at `indices`, shuffled."""

    def __init__(self, indices: Any, generator: Generator | None = None) -> None:
        self.indices, self.generator = indices, generator

    def __iter__(self) -> Iterator[int]:
        return _rows(np.asarray(self.indices)[shuffled(len(self), self.generator)])

    def __len__(self) -> int:
        return len(self.indices)


class WeightedRandomSampler(Sampler):
    """Rows drawn in proportion to their weights."""

    def __init__(
        self, weights: Any, num_samples: int, replacement: bool = True, generator: Generator | None = None
    ) -> None:
        self.weights = np.asarray(weights, np.float64)
        require_sizes("WeightedRandomSampler", num_samples=num_samples)
        self.num_samples = int(num_samples)
        self.replacement, self.generator = replacement, generator
        if self.weights.ndim != 1 or not np.all((self.weights >= 0) & np.isfinite(self.weights)):
            raise ArgumentError("WeightedRandomSampler needs one finite weight for each row, and none negative.")
        if (drawable := np.count_nonzero(self.weights)) < (1 if replacement else num_samples):
            raise ArgumentError(f"WeightedRandomSampler cannot draw {num_samples} rows: {drawable} have any weight.")

    def __iter__(self) -> Iterator[int]:
        if self.replacement:
            totals = np.cumsum(self.weights)
            return _rows(np.searchsorted(totals, _uniform(len(self), self.generator) * totals[-1], "right"))
        # Each row waits an exponential time at its weight's rate, and the first to arrive are drawn.
        with np.errstate(all="ignore"):
            waits = -np.log1p(-_uniform(len(self.weights), self.generator)) / self.weights
        return _rows(np.argsort(waits)[: len(self)])

    def __len__(self) -> int:
        return self.num_samples
