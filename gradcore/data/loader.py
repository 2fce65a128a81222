"""Batches from a data set."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from gradcore.core.checks import require_count, require_sizes
from gradcore.core.devices import DeviceLike, backend_for
from gradcore.core.errors import ArgumentError, StateError
from gradcore.core.random import Generator
from gradcore.core.tensor import Tensor
from gradcore.core.trees import map_leaves
from gradcore.data.collate import default_collate, default_convert
from gradcore.data.datasets import Dataset, IterableDataset, Subset, TensorDataset
from gradcore.data.gather import Resident, row_numbers
from gradcore.data.samplers import BatchSampler, RandomSampler, SequentialSampler, batched, shuffled
from gradcore.data.workers import Worker, hire, in_turns

#: A sampler of unknown length is taken for endless after this many rows, or this many times its data set's.
_MANY_ROWS, _MANY_PASSES = 1 << 20, 16


class Span(NamedTuple):
    """The rows of a batch. Batches that share an `order` have it moved to the device only once."""

    order: Any
    start: int
    stop: int

    @classmethod
    def of(cls, keys: Iterable[Any]) -> Span:
        keys = list(keys)
        return cls(keys, 0, len(keys))

    def listed(self) -> list[Any]:
        part = self.order[self.start : self.stop]
        return part.tolist() if isinstance(part, np.ndarray) else part  # type: ignore[no-any-return]


class _Pass:
    """The batches that one loop has still to be given."""

    def __init__(self, spans: Iterator[Span]) -> None:
        self._spans, self.ended = spans, False

    def __iter__(self) -> _Pass:
        return self

    def __next__(self) -> Span:
        span = next(self._spans, None)
        if span is None:
            self.ended = True
            raise StopIteration
        return span

    def state(self, most: int) -> dict[str, Any]:
        """This has to read ahead, and keeps what it reads for the loop."""
        ahead, ends = [], [0]
        for span in self._spans:
            ahead.append(span)
            ends.append(ends[-1] + span.stop - span.start)
            if ends[-1] > most:
                self._spans = itertools.chain(ahead, self._spans)
                raise StateError(f"A DataLoader cannot save its position in a sampler that goes on past {most:,} rows.")
        self._spans = iter(ahead)
        order = np.concatenate([row_numbers(()), *(row_numbers(order[start:stop]) for order, start, stop in ahead)])
        return {"order": order, "position": 0, "ends": np.array(ends)}


class _Batches:
    """Unlike a generator, it goes on after a batch has raised."""

    def __init__(self, loader: DataLoader, parts: Iterator[Any], make: Callable[[Any], Any]) -> None:
        self._loader, self._parts, self._make = loader, parts, make

    def __iter__(self) -> _Batches:
        return self

    def __next__(self) -> Any:
        return self._make(next(self._parts))

    def __len__(self) -> int:
        return len(self._loader)


class DataLoader:
    """Iterates over batches, which come on `device`. Each is read from the sampler and the data set when it is due.

    A `TensorDataset`, or a `Subset` of one, is gathered a whole batch at a time, as copies. Any other data set, or one
    with a `collate_fn`, is read a row at a time, or by its `__getitems__`. A `batch_sampler` gives the rows of each
    batch, and with `batch_size=None` samples come one by one.

    No process is started. Where `num_workers` would change the batches, which is for an `IterableDataset` or with a
    `worker_init_fn`, the workers take turns in this one. The other options for workers and pinning change nothing.

    A `TensorDataset` that lies elsewhere is copied to `device` if there is room: again whenever its tensors change,
    and for each pass if they wrap arrays. Without room, each batch is uploaded.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = False,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Iterable[Any]] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], object] | None = None,
        multiprocessing_context: object = None,
        generator: Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
        device: DeviceLike = None,
    ) -> None:
        if shuffle and sampler is not None:
            raise ArgumentError("DataLoader takes shuffle=True or a sampler, not both.")
        if batch_sampler is not None and (batch_size != 1 or shuffle or sampler is not None or drop_last):
            raise ArgumentError("A batch_sampler takes the place of batch_size, shuffle, sampler and drop_last.")
        if isinstance(dataset, IterableDataset) and (shuffle or sampler is not None or batch_sampler is not None):
            raise ArgumentError("An IterableDataset sets its own order, so DataLoader cannot shuffle or sample it.")
        if batch_size is not None:
            require_sizes("DataLoader", batch_size=batch_size)
        elif drop_last:
            raise ArgumentError("DataLoader makes no batches with batch_size=None, so it cannot drop the last.")
        require_count("DataLoader", "num_workers", num_workers, 0)
        self.dataset, self.batch_size = dataset, None if batch_size is None else int(batch_size)
        self.shuffle, self._sampler, self._batch_sampler = bool(shuffle), sampler, batch_sampler
        self.num_workers, self.worker_init_fn, self.pin_memory = int(num_workers), worker_init_fn, pin_memory
        self.persistent_workers = persistent_workers
        self._workers: list[Worker] = []
        self.drop_last, self.generator, self.collate_fn = drop_last, generator, collate_fn
        self._device = None if device is None else backend_for(device).device
        self._resident = Resident(self._device)
        self._pass: _Pass | None = None
        self._resuming = False

    def __class_getitem__(cls, item: object) -> type:
        return cls

    @property
    def sampler(self) -> Any:
        """The sampler that it was given, or one that visits the rows as it does. None for an `IterableDataset`."""
        if self._sampler is not None or isinstance(self.dataset, IterableDataset):
            return self._sampler
        return (
            RandomSampler(self.dataset, generator=self.generator) if self.shuffle else SequentialSampler(self.dataset)
        )

    @sampler.setter
    def sampler(self, sampler: Iterable[Any] | None) -> None:
        self._sampler = sampler

    @property
    def batch_sampler(self) -> Any:
        """The batch sampler that it was given, or one over `sampler`."""
        if self._batch_sampler is not None or self.batch_size is None or self.sampler is None:
            return self._batch_sampler
        return BatchSampler(self.sampler, self.batch_size, self.drop_last)

    @batch_sampler.setter
    def batch_sampler(self, sampler: Iterable[Iterable[Any]] | None) -> None:
        self._batch_sampler = sampler

    def __len__(self) -> int:
        if self._batch_sampler is not None:
            return len(self._batch_sampler)  # type: ignore[arg-type]
        rows = len(self.dataset if self._sampler is None else self._sampler)  # type: ignore[arg-type]
        return rows // self._size if self.drop_last else -(-rows // self._size)

    @property
    def _size(self) -> int:
        return self.batch_size or 1

    def __iter__(self) -> Iterator[Any]:
        if isinstance(self.dataset, IterableDataset):
            if self.num_workers:
                return _Batches(self, in_turns(self._hire(), self._streamed), lambda batch: batch)
            return _Batches(self, batched(iter(self.dataset), self._size, self.drop_last), self._collated)
        if self.num_workers and self.worker_init_fn is not None:
            workers = itertools.cycle(self._hire())
            return _Batches(self, self._begin_pass(), lambda span: next(workers).do(self._read, span.listed()))
        return _Batches(self, self._begin_pass(), lambda span: self._fetch(self._in_source(span)))

    def _hire(self) -> list[Worker]:
        if not (self.persistent_workers and self._workers):
            self._workers = hire(self.num_workers, self.dataset, self.worker_init_fn, self.generator)
        return self._workers

    def _streamed(self, dataset: Any) -> Iterator[Any]:
        return map(self._collated, batched(iter(dataset), self._size, self.drop_last))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_pass": None, "_resident": Resident(self._device), "_workers": []}

    def state_dict(self) -> dict[str, Any]:
        """The rows that remain in the present pass, and the states of the loader's and the sampler's `generator`.

        It reads the sampler to its end, and raises if that has none. Without a generator, shuffles come from the
        global one, so for later epochs save `get_rng_state()` too.
        """
        if isinstance(self.dataset, IterableDataset):
            raise StateError("A DataLoader cannot save its position in an IterableDataset.")
        rows, samplers_own = len(self.dataset), self._samplers_generator()
        most = max(_MANY_ROWS, _MANY_PASSES * rows, operator.length_hint(self._sampler))
        return {
            "rows": rows,
            "pass": None if self._pass is None or self._pass.ended else self._pass.state(most),
            "generator": None if self.generator is None else self.generator.get_state(),
            **({} if samplers_own is None else {"sampler": samplers_own.get_state()}),
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Have the next loop over this loader give exactly the rows that remained."""
        if not isinstance(state_dict, Mapping) or state_dict.keys() - {"sampler"} != {"rows", "pass", "generator"}:
            raise StateError('A DataLoader\'s state has the keys "rows", "pass" and "generator".')
        if state_dict["rows"] != len(self.dataset):
            raise StateError(f"The state is for {state_dict['rows']} rows, and this data set has {len(self.dataset)}.")
        if state_dict["generator"] is not None:
            self.generator = self.generator or Generator()
            self.generator.set_state(state_dict["generator"])
        if "sampler" in state_dict and (samplers_own := self._samplers_generator()) is not None:
            samplers_own.set_state(state_dict["sampler"])
        saved, self._resuming = state_dict["pass"], True
        if saved is None:
            self._pass = None
        elif self._batch_sampler is None:
            self._pass = _Pass(self._spans(saved["order"][saved["position"] :]))
        else:
            self._pass = _Pass(Span(saved["order"], *ends) for ends in itertools.pairwise(saved["ends"].tolist()))

    def _samplers_generator(self) -> Generator | None:
        found = getattr(getattr(self._batch_sampler, "sampler", self._sampler), "generator", None)
        return found if isinstance(found, Generator) else None

    def _begin_pass(self) -> _Pass:
        if self._pass is None or not self._resuming:
            self._pass = _Pass(self._chosen())
        self._resuming = False
        self._resident.begin_pass()
        return self._pass

    def _chosen(self) -> Iterator[Span]:
        if self._batch_sampler is not None:
            yield from map(Span.of, self._batch_sampler)
        elif self._sampler is not None:
            yield from map(Span.of, batched(self._sampler, self._size, self.drop_last))
        else:
            rows = len(self.dataset)
            yield from self._spans(shuffled(rows, self.generator) if self.shuffle else np.arange(rows))

    def _spans(self, order: Any) -> Iterator[Span]:
        rows, size = len(order), self._size
        for start in range(0, rows - size + 1 if self.drop_last else rows, size):
            yield Span(order, start, min(start + size, rows))

    def _layers(self) -> list[Any]:
        """The data set, and then what lies under each plain `Subset`. The last is the source of the samples."""
        layers = [self.dataset]
        while type(layers[-1]).__getitem__ is Subset.__getitem__ and not hasattr(layers[-1], "__getitems__"):
            layers.append(layers[-1].dataset)
        return layers

    def _in_source(self, span: Span) -> Span:
        for subset in self._layers()[:-1]:
            span = Span.of(subset._keys(span.listed()))
        return span

    def _fetch(self, span: Span) -> Any:
        source = self._layers()[-1]
        if self.collate_fn is None and self.batch_size is not None and _are_numbers(span):
            if _is_gathered(source):
                return self._resident.batch(source.tensors, *span)
            if isinstance(source, Dataset) and (batch := source._whole_batch(span.listed())) is not None:
                return self._placed(batch)
        return self._read(source, span.listed())

    def _read(self, dataset: Any, keys: list[Any]) -> Any:
        at_once = hasattr(dataset, "__getitems__") and self.batch_size is not None
        return self._collated(dataset.__getitems__(keys) if at_once else [dataset[key] for key in keys])

    def _collated(self, samples: list[Any]) -> Any:
        if self.batch_size is None:
            return self._placed((self.collate_fn or default_convert)(samples[0]))
        return self._placed((self.collate_fn or default_collate)(samples))

    def _placed(self, batch: Any) -> Any:
        if self._device is None:
            return batch
        return map_leaves(batch, lambda leaf: leaf.to(self._device) if isinstance(leaf, Tensor) else leaf)


def _is_gathered(source: Any) -> bool:
    if type(source).__getitem__ is not TensorDataset.__getitem__ or hasattr(source, "__getitems__"):
        return False
    return all(isinstance(t, Tensor) and not t.requires_grad for t in source.tensors)


def _are_numbers(span: Span) -> bool:
    """A sampler may also give a list or a slice of rows as one sample."""
    if isinstance(span.order, np.ndarray) or not span.order:
        return True
    return not isinstance(span.order[0], slice | list) and not getattr(span.order[0], "ndim", 0)
