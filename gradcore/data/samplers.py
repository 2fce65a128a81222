"""The order in which rows are visited."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sized
from typing import Any

import numpy as np

from gradcore.core import dtypes
from gradcore.core.backend import HostArray
from gradcore.core.checks import require_sizes
from gradcore.core.errors import ArgumentError
from gradcore.core.random import Generator, next_key, random_bits, uniform

_DRAWN_AT_ONCE = 1 << 20


def shuffled(count: int, generator: Generator | None = None) -> HostArray:
    """A random order of `count` rows, from one draw. The bits of a draw never repeat, so there are no ties."""
    return np.argsort(random_bits(np, next_key(generator), (count,)))


def _uniform(count: int, generator: Generator | None) -> HostArray:
    return np.asarray(uniform(np, next_key(generator), (count,), np.float64))


def _rows(numbers: HostArray) -> Iterator[int]:
    rows: list[int] = numbers.tolist()
    return iter(rows)


def batched(items: Iterable[Any], size: int, drop_last: bool) -> Iterator[list[Any]]:
    """Lists of `size` items, each read only when it is due."""
    items = iter(items)
    while len(batch := list(itertools.islice(items, size))) == size:
        yield batch
    if batch and not drop_last:
        yield batch


class Sampler:
    """The base for an order of your own: define `__iter__` and `__len__`. Any iterable of row numbers will do."""

    def __init__(self, data_source: object = None) -> None:
        pass

    def __class_getitem__(cls, item: object) -> type:
        return cls

    def __iter__(self) -> Iterator[Any]:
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
        self._num_samples = num_samples
        require_sizes("RandomSampler", **{"the number of rows": len(data_source)}, num_samples=self.num_samples)

    @property
    def num_samples(self) -> int:
        """The rows in a pass: by default, as many as `data_source` has now."""
        return len(self.data_source) if self._num_samples is None else self._num_samples

    @num_samples.setter
    def num_samples(self, count: int) -> None:
        self._num_samples = count

    def __iter__(self) -> Iterator[int]:
        rows, wanted = len(self.data_source), self.num_samples
        if wanted:
            require_sizes("RandomSampler", **{"the number of rows": rows})
        # A piece at a time, since a huge `num_samples` is a common way to ask for an endless stream.
        piece = _DRAWN_AT_ONCE if self.replacement else max(rows, 1)
        for start in range(0, wanted, piece):
            count = min(piece, wanted - start)
            if self.replacement:
                yield from _rows((_uniform(count, self.generator) * rows).astype(np.int64))
            else:
                yield from _rows(shuffled(rows, self.generator)[:count])

    def __len__(self) -> int:
        return self.num_samples


class SubsetRandomSampler(Sampler):
    """The rows at `indices`, shuffled."""

    def __init__(self, indices: Any, generator: Generator | None = None) -> None:
        self.indices, self.generator = indices, generator

    def __iter__(self) -> Iterator[Any]:
        for position in _rows(shuffled(len(self), self.generator)):
            yield self.indices[position]

    def __len__(self) -> int:
        return len(self.indices)


class WeightedRandomSampler(Sampler):
    """Rows drawn in proportion to their weights."""

    def __init__(
        self, weights: Any, num_samples: int, replacement: bool = True, generator: Generator | None = None
    ) -> None:
        require_sizes("WeightedRandomSampler", num_samples=num_samples)
        # Weights that are float64 already stay shared with their owner, as in PyTorch.
        self.weights = weights if getattr(weights, "dtype", None) is dtypes.float64 else np.asarray(weights, np.float64)
        self.num_samples, self.replacement, self.generator = int(num_samples), replacement, generator
        self._checked_weights()

    def _checked_weights(self) -> HostArray:
        weights = np.asarray(self.weights, np.float64)
        if weights.ndim != 1 or not np.all((weights >= 0) & np.isfinite(weights)):
            raise ArgumentError("WeightedRandomSampler needs one finite weight for each row, and none negative.")
        if (drawable := np.count_nonzero(weights)) < (1 if self.replacement else len(self)):
            raise ArgumentError(f"WeightedRandomSampler cannot draw {len(self)} rows: {drawable} have any weight.")
        return weights

    def __iter__(self) -> Iterator[int]:
        weights = self._checked_weights()
        if self.replacement:
            totals = np.cumsum(weights)
            drawn = np.searchsorted(totals, _uniform(len(self), self.generator) * totals[-1], "right")
        else:
            # Each row waits an exponential time at its weight's rate, and the first to arrive are drawn.
            with np.errstate(all="ignore"):
                drawn = np.argsort(-np.log1p(-_uniform(len(weights), self.generator)) / weights)[: len(self)]
        yield from _rows(drawn)

    def __len__(self) -> int:
        return self.num_samples


class DistributedSampler(Sampler):
    """One of `num_replicas` equal shares of the rows. Call `set_epoch` for each pass to get a new shuffle.

    Rows are repeated to make the shares equal, or with `drop_last` left out. `gradcore.distributed` needs no sampler.
    """

    def __init__(
        self,
        dataset: Sized,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        if num_replicas is None or rank is None or not 0 <= rank < num_replicas:
            raise ArgumentError(f"DistributedSampler needs 0 <= rank < num_replicas, not {rank} and {num_replicas}.")
        self.dataset, self.num_replicas, self.rank = dataset, num_replicas, rank
        self.shuffle, self.seed, self.drop_last, self.epoch = shuffle, seed, drop_last, 0
        self.num_samples = len(dataset) // num_replicas if drop_last else -(-len(dataset) // num_replicas)

    def set_epoch(self, epoch: int) -> None:
        """Choose the shuffle, which is the same on every rank."""
        self.epoch = epoch

    def __iter__(self) -> Iterator[int]:
        rows, generator = len(self.dataset), Generator().manual_seed(self.seed + self.epoch)
        order = shuffled(rows, generator) if self.shuffle else np.arange(rows)
        return _rows(np.resize(order, len(self) * self.num_replicas)[self.rank :: self.num_replicas])

    def __len__(self) -> int:
        return self.num_samples


class BatchSampler(Sampler):
    """Lists of `batch_size` rows from another sampler, for a loader's `batch_sampler`."""

    def __init__(self, sampler: Iterable[Any], batch_size: int, drop_last: bool) -> None:
        require_sizes("BatchSampler", batch_size=batch_size)
        self.sampler, self.batch_size, self.drop_last = sampler, batch_size, drop_last

    def __iter__(self) -> Iterator[list[Any]]:
        return batched(self.sampler, self.batch_size, self.drop_last)

    def __len__(self) -> int:
        rows = len(self.sampler)  # type: ignore[arg-type]
        return rows // self.batch_size if self.drop_last else -(-rows // self.batch_size)
