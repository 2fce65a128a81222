"""Data sets: anything with a length and rows."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from gradcore.core.errors import ArgumentError, OutOfRangeError, ShapeError
from gradcore.core.tensor import Tensor
from gradcore.data.gather import in_range, row_numbers
from gradcore.ops import asarray


class Dataset:
    """The base for a data set of your own: define `__getitem__` and `__len__`. `a + b` concatenates."""

    def __class_getitem__(cls, item: object) -> type:
        return cls

    def __getitem__(self, index: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __getitem__.")

    def _whole_batch(self, rows: list[int]) -> Any:
        """What `default_collate` would make of these rows, if there is a quicker way to it, and otherwise None."""

    def __add__(self, other: Dataset) -> Dataset:
        return ConcatDataset([self, other])


class IterableDataset(Dataset):
    """The base for a stream of samples: define `__iter__`. It cannot be shuffled, sampled or resumed."""

    def __iter__(self) -> Iterator[Any]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__.")

    def __add__(self, other: Dataset) -> Dataset:
        return ChainDataset([self, other])


class ChainDataset(IterableDataset):
    """Streams, one after another."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = list(datasets)

    def __iter__(self) -> Iterator[Any]:
        return itertools.chain.from_iterable(self.datasets)

    def __len__(self) -> int:
        return sum(map(len, self.datasets))


class TensorDataset(Dataset):
    """Tensors or arrays whose rows belong together. Arrays are wrapped without a copy."""

    def __init__(self, *tensors: Any) -> None:
        if not tensors:
            raise ArgumentError("TensorDataset needs at least one tensor.")
        self.tensors: tuple[Tensor, ...] = tuple(map(asarray, tensors))
        if len({tensor.shape[:1] for tensor in self.tensors}) > 1 or not self.tensors[0].shape:
            shapes = ", ".join(str(tensor.shape) for tensor in self.tensors)
            raise ShapeError(f"TensorDataset needs the same number of rows in each tensor, and got {shapes}.")

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple(tensor[index] for tensor in self.tensors)

    def __len__(self) -> int:
        return len(self.tensors[0])


class StackDataset(Dataset):
    """Data sets of one length, side by side. A sample is a tuple, or a dict if they are given by name."""

    def __init__(self, *datasets: Any, **named: Any) -> None:
        if bool(datasets) == bool(named):
            raise ArgumentError("StackDataset takes data sets either by position or by name.")
        self.datasets: Any = datasets or named
        lengths = {len(dataset) for dataset in datasets or named.values()}
        if len(lengths) > 1:
            raise ShapeError(f"StackDataset needs data sets of one length, and got {sorted(lengths)}.")
        self._length = lengths.pop()

    def __getitem__(self, index: Any) -> Any:
        if isinstance(self.datasets, dict):
            return {name: dataset[index] for name, dataset in self.datasets.items()}
        return tuple(dataset[index] for dataset in self.datasets)

    def __len__(self) -> int:
        return self._length


class Subset(Dataset):
    """The rows of a data set at `indices`."""

    def __init__(self, dataset: Any, indices: Any) -> None:
        self.dataset, self.indices = dataset, indices

    def __getitem__(self, index: Any) -> Any:
        return self.dataset[self._keys(index) if isinstance(index, list) else self.indices[index]]

    def _keys(self, positions: list[Any]) -> list[Any]:
        indices = self.indices._host() if isinstance(self.indices, Tensor) else self.indices
        try:
            return list(map(indices.__getitem__, positions))
        except IndexError:
            in_range(row_numbers(positions), len(indices))  # It names the row.
            raise

    def __len__(self) -> int:
        return len(self.indices)


class ConcatDataset(Dataset):
    """Data sets, one after another."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = list(datasets)
        if not self.datasets:
            raise ArgumentError("ConcatDataset needs at least one data set.")
        self.cumulative_sizes = list(itertools.accumulate(map(len, self.datasets)))

    def __getitem__(self, index: int) -> Any:
        if not -len(self) <= index < len(self):
            raise OutOfRangeError(f"Row {index} is out of range for a ConcatDataset of {len(self)} rows.")
        index = int(index) % len(self)
        part = bisect.bisect_right(self.cumulative_sizes, index)
        return self.datasets[part][index - (self.cumulative_sizes[part - 1] if part else 0)]

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]
