"""Batches from a data set."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gradcore.compiler.trees import map_leaves
from gradcore.core.arena import outside_arenas
from gradcore.core.backend import HostArray
from gradcore.core.checks import require_sizes
from gradcore.core.devices import DeviceLike, backend_for
from gradcore.core.errors import ArgumentError, DTypeError, ShapeError, StateError
from gradcore.core.primitives import out_of_range
from gradcore.core.random import Generator
from gradcore.core.tensor import Tensor
from gradcore.data.datasets import IterableDataset, Subset, TensorDataset
from gradcore.data.gather import Gather
from gradcore.data.samplers import shuffled
from gradcore.ops import asarray, stack, tensor


def default_collate(batch: list[Any]) -> Any:
    """Stack samples into tensors, keeping their lists, named tuples and dicts. Tuples become lists; text stays."""
    first = batch[0]
    if isinstance(first, str | bytes):
        return batch
    if isinstance(first, Mapping):
        return {key: default_collate([sample[key] for sample in batch]) for key in first}
    if isinstance(first, tuple | list):
        if len(lengths := {len(sample) for sample in batch}) > 1:
            raise ShapeError(f"Cannot stack samples of the lengths {sorted(lengths)}. Pad them in a collate_fn.")
        columns = [default_collate(list(column)) for column in zip(*batch, strict=True)]
        return type(first)(*columns) if hasattr(first, "_fields") else columns
    if isinstance(first, int | float):
        return tensor(np.array(batch))
    return stack([asarray(sample) for sample in batch])


@dataclass
class _Epoch:
    """One pass over the data: its rows in order, and how many of them have been handed out."""

    order: HostArray
    position: int = 0


class DataLoader:
    """Iterates over batches, which come on `device`.

    A `TensorDataset`, or a `Subset` of one, is moved there once, and whole batches are gathered there, as copies. If a
    GPU has no room for it, it stays on the host and each batch is uploaded. Any other data set, or one with a
    `collate_fn`, is read a row at a time. `num_workers` and `pin_memory` are accepted and unused.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int = 1,
        shuffle: bool | None = False,
        sampler: Iterable[int] | None = None,
        *,
        drop_last: bool = False,
        generator: Generator | None = None,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        device: DeviceLike = None,
        num_workers: int = 0,
        pin_memory: bool = False,
    ) -> None:
        if shuffle and sampler is not None:
            raise ArgumentError("DataLoader takes shuffle=True or a sampler, not both.")
        if isinstance(dataset, IterableDataset) and (shuffle or sampler is not None):
            raise ArgumentError("An IterableDataset sets its own order, so DataLoader cannot shuffle or sample it.")
        require_sizes("DataLoader", batch_size=batch_size)
        self.dataset, self.batch_size = dataset, int(batch_size)
        self.shuffle, self.sampler, self.drop_last = bool(shuffle), sampler, drop_last
        self.generator, self.collate_fn = generator, collate_fn
        self._device = None if device is None else backend_for(device).device
        self._pass: _Epoch | None = None
        self._resuming = False
        self._subsets: list[Subset] = []
        while type(dataset).__getitem__ is Subset.__getitem__:
            self._subsets.append(dataset)
            dataset = dataset.dataset
        self._resident: list[Tensor] = []
        plain = type(dataset).__getitem__ is TensorDataset.__getitem__ and collate_fn is None
        if plain and not any(column.requires_grad for column in dataset.tensors):
            nbytes = sum(column.numel() * column.dtype.itemsize for column in dataset.tensors)
            home = self._device if backend_for(device).has_room(nbytes) else None
            with outside_arenas():
                self._resident = [column.to(home) for column in dataset.tensors]

    def __len__(self) -> int:
        rows = len(self.dataset if self.sampler is None else self.sampler)  # type: ignore[arg-type]
        return rows // self.batch_size if self.drop_last else -(-rows // self.batch_size)

    def __iter__(self) -> Iterator[Any]:
        if isinstance(self.dataset, IterableDataset):
            return self._streamed()
        if self._pass is None or not self._resuming:
            self._pass = _Epoch(self._order())
        self._resuming = False
        return self._batches(self._pass)

    def state_dict(self) -> dict[str, Any]:
        """The order and position of the present pass, and the state of the loader's `generator`.

        A loader without one shuffles with the global generator, so for later epochs save `get_rng_state()` too.
        """
        if isinstance(self.dataset, IterableDataset):
            raise StateError("A DataLoader cannot save its position in an IterableDataset.")
        return {
            "rows": len(self.dataset),
            "pass": None if self._pass is None else dict(vars(self._pass)),
            "generator": None if self.generator is None else self.generator.get_state(),
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Have the next loop over this loader give exactly the rows that remained."""
        if not isinstance(state_dict, Mapping) or state_dict.keys() != {"rows", "pass", "generator"}:
            raise StateError('A DataLoader\'s state has the keys "rows", "pass" and "generator".')
        if state_dict["rows"] != len(self.dataset):
            raise StateError(f"The state is for {state_dict['rows']} rows, and this data set has {len(self.dataset)}.")
        if state_dict["generator"] is not None:
            self.generator = self.generator or Generator()
            self.generator.set_state(state_dict["generator"])
        self._pass, self._resuming = None if state_dict["pass"] is None else _Epoch(**state_dict["pass"]), True

    def _order(self) -> HostArray:
        if self.sampler is not None:
            return _row_numbers(list(self.sampler))
        return shuffled(len(self.dataset), self.generator) if self.shuffle else np.arange(len(self.dataset))

    def _batches(self, current: _Epoch) -> Iterator[Any]:
        rows, size = len(current.order), self.batch_size
        fetch: Callable[[int, int], Any]
        if self._resident:
            fetch = gather = Gather(self._resident, self._resident_rows(current.order))
            if self._device is not None and any(column.device != self._device for column in self._resident):

                def fetch(start: int, stop: int) -> Any:
                    return [column.to(self._device) for column in gather(start, stop)]

        else:

            def fetch(start: int, stop: int) -> Any:
                return self._collated([self.dataset[row] for row in current.order[start:stop].tolist()])

        for start in range(current.position, rows - size + 1 if self.drop_last else rows, size):
            stop = min(start + size, rows)
            batch, current.position = fetch(start, stop), stop
            yield batch
        if self._pass is current:
            self._pass = None

    def _resident_rows(self, order: HostArray) -> HostArray:
        for subset in self._subsets:
            order = _row_numbers(subset.indices)[_in_range(order, len(subset))]
        return _in_range(order, len(self._resident[0]))

    def _streamed(self) -> Iterator[Any]:
        samples = iter(self.dataset)
        while batch := list(itertools.islice(samples, self.batch_size)):
            if len(batch) == self.batch_size or not self.drop_last:
                yield self._collated(batch)

    def _collated(self, samples: list[Any]) -> Any:
        batch = (self.collate_fn or default_collate)(samples)
        return map_leaves(batch, lambda leaf: leaf.to(self._device) if isinstance(leaf, Tensor) else leaf)


def _row_numbers(indices: Any) -> HostArray:
    numbers = np.asarray(indices)
    if numbers.size and (numbers.ndim != 1 or numbers.dtype.kind not in "iu"):
        raise DTypeError(f"Rows are picked by a list of integers, not by {numbers.dtype} of shape {numbers.shape}.")
    return numbers.astype(np.int64, copy=False)


def _in_range(order: HostArray, rows: int) -> HostArray:
    outside = order[(order < -rows) | (order >= rows)]
    if len(outside):
        raise out_of_range("Row", outside[0], -rows, rows)
    return np.where(order < 0, order + rows, order)
