"""Batches from a data set."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from gradcore.compiler.trees import map_leaves
from gradcore.core.backend import HostArray
from gradcore.core.context import changed, refuse_while_recording
from gradcore.core.devices import DeviceLike, backend_for
from gradcore.core.errors import ArgumentError
from gradcore.core.random import Generator, next_key, random_bits
from gradcore.core.tensor import Tensor
from gradcore.data.datasets import TensorDataset
from gradcore.ops.creation import asarray, tensor
from gradcore.ops.indexing import take_rows


def shuffled(count: int, generator: Generator | None = None) -> HostArray:
    """A random order of `count` rows, from one draw. The bits of a draw never repeat, so there are no ties."""
    return np.argsort(random_bits(np, next_key(generator), (count,)))


def default_collate(batch: list[Any]) -> Any:
    """Stack samples into tensors, keeping their tuples, lists and dicts."""
    first = batch[0]
    if isinstance(first, Mapping):
        return {key: default_collate([sample[key] for sample in batch]) for key in first}
    if isinstance(first, tuple | list):
        return [default_collate(list(column)) for column in zip(*batch, strict=True)]
    if isinstance(first, str):
        return batch
    return tensor(np.stack([np.asarray(sample) for sample in batch]))


class DataLoader:
    """Iterates over batches. A TensorDataset is put on `device` once, and whole batches are gathered there."""

    def __init__(
        self,
        dataset: Any,
        batch_size: int = 1,
        shuffle: bool | None = False,
        *,
        drop_last: bool = False,
        generator: Generator | None = None,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        device: DeviceLike = None,
        num_workers: int = 0,
        pin_memory: bool = False,
    ) -> None:
        if isinstance(batch_size, bool) or not hasattr(batch_size, "__index__") or batch_size < 1:
            raise ArgumentError(f"DataLoader needs a positive integer batch_size, not {batch_size!r}.")
        self.dataset, self.batch_size, self.shuffle = dataset, int(batch_size), bool(shuffle)
        self.drop_last, self.generator, self.collate_fn = drop_last, generator, collate_fn
        self._device = None if device is None else backend_for(device).device
        self._resident: list[Tensor] | None = None
        if type(dataset).__getitem__ is TensorDataset.__getitem__ and collate_fn is None:
            with changed(arena=None):
                self._resident = [column.to(self._device) for column in dataset.tensors]

    def __len__(self) -> int:
        rows = len(self.dataset)
        return rows // self.batch_size if self.drop_last else -(-rows // self.batch_size)

    def __iter__(self) -> Iterator[Any]:
        refuse_while_recording("iterate over a DataLoader", "Pass each batch as an argument.")
        order = shuffled(len(self.dataset), self.generator) if self.shuffle else np.arange(len(self.dataset))
        starts = range(0, len(self) * self.batch_size, self.batch_size)
        if self._resident is None:
            return (self._collated(order[start : start + self.batch_size]) for start in starts)
        with changed(arena=None):
            orders = {device: asarray(order, device=device) for device in {t.device for t in self._resident}}
        columns = [(column, orders[column.device]) for column in self._resident]
        return (
            [take_rows(column, rows[start : start + self.batch_size]) for column, rows in columns] for start in starts
        )

    def _collated(self, rows: HostArray) -> Any:
        batch = (self.collate_fn or default_collate)([self.dataset[row] for row in rows.tolist()])
        return map_leaves(batch, lambda leaf: leaf.to(self._device) if isinstance(leaf, Tensor) else leaf)
