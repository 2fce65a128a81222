"""Batches from a data set."""

from __future__ import annotations

import copy
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gradcore.compiler.trees import map_leaves
from gradcore.core import dtypes
from gradcore.core.checks import require_sizes
from gradcore.core.devices import DeviceLike, backend_for
from gradcore.core.errors import ArgumentError, ShapeError, StateError
from gradcore.core.random import Generator
from gradcore.core.tensor import Tensor
from gradcore.data.datasets import IterableDataset, Subset, TensorDataset
from gradcore.data.gather import Resident, row_numbers
from gradcore.data.samplers import batched, shuffled
from gradcore.ops import asarray, stack, tensor

#: A sampler of unknown length is taken for endless after this many rows, or this many times its data set's.
_MANY_ROWS, _MANY_PASSES = 1 << 20, 16


def default_collate(batch: Sequence[Any]) -> Any:
    """Stack samples into tensors, keeping their lists, named tuples and dicts. Tuples become lists; text stays."""
    first = batch[0]
    if isinstance(first, str | bytes):
        return batch
    if isinstance(first, Mapping):
        collated = copy.copy(first) if isinstance(first, MutableMapping) else {}
        collated.update({key: default_collate([sample[key] for sample in batch]) for key in first})
        return collated
    if isinstance(first, Sequence):
        if len(lengths := {len(sample) for sample in batch}) > 1:
            raise ShapeError(f"Cannot stack samples of the lengths {sorted(lengths)}. Pad them in a collate_fn.")
        columns = [default_collate(column) for column in zip(*batch, strict=True)]
        return type(first)(*columns) if hasattr(first, "_fields") else columns
    if isinstance(first, int | float):
        return tensor(list(batch), dtype=dtypes.float64 if isinstance(first, float) else None)
    return stack([asarray(sample) for sample in batch])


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
    batch. `num_workers` and `pin_memory` are accepted and unused.

    A `TensorDataset` that lies elsewhere is copied to `device` if there is room: again whenever its tensors change,
    and for each pass if they wrap arrays. Without room, each batch is uploaded.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int = 1,
        shuffle: bool | None = False,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Iterable[Any]] | None = None,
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
        if batch_sampler is not None and (batch_size != 1 or shuffle or sampler is not None or drop_last):
            raise ArgumentError("A batch_sampler takes the place of batch_size, shuffle, sampler and drop_last.")
        if isinstance(dataset, IterableDataset) and (shuffle or sampler is not None or batch_sampler is not None):
            raise ArgumentError("An IterableDataset sets its own order, so DataLoader cannot shuffle or sample it.")
        require_sizes("DataLoader", batch_size=batch_size)
        self.dataset, self.batch_size = dataset, int(batch_size)
        self.shuffle, self.sampler, self.batch_sampler = bool(shuffle), sampler, batch_sampler
        self.drop_last, self.generator, self.collate_fn = drop_last, generator, collate_fn
        self._device = None if device is None else backend_for(device).device
        self._resident = Resident(self._device)
        self._pass: _Pass | None = None
        self._resuming = False

    def __len__(self) -> int:
        if self.batch_sampler is not None:
            return len(self.batch_sampler)  # type: ignore[arg-type]
        rows = len(self.dataset if self.sampler is None else self.sampler)  # type: ignore[arg-type]
        return rows // self.batch_size if self.drop_last else -(-rows // self.batch_size)

    def __iter__(self) -> Iterator[Any]:
        if isinstance(self.dataset, IterableDataset):
            return _Batches(self, batched(iter(self.dataset), self.batch_size, self.drop_last), self._collated)
        return _Batches(self, self._begin_pass(), lambda span: self._fetch(self._in_source(span)))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_pass": None, "_resident": Resident(self._device)}

    def state_dict(self) -> dict[str, Any]:
        """The rows that remain in the present pass, and the states of the loader's and the sampler's `generator`.

        It reads the sampler to its end, and raises if that has none. Without a generator, shuffles come from the
        global one, so for later epochs save `get_rng_state()` too.
        """
        if isinstance(self.dataset, IterableDataset):
            raise StateError("A DataLoader cannot save its position in an IterableDataset.")
        rows, samplers_own = len(self.dataset), self._samplers_generator()
        most = max(_MANY_ROWS, _MANY_PASSES * rows, operator.length_hint(self.sampler))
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
        elif self.batch_sampler is None:
            self._pass = _Pass(self._spans(saved["order"][saved["position"] :]))
        else:
            self._pass = _Pass(Span(saved["order"], *ends) for ends in itertools.pairwise(saved["ends"].tolist()))

    def _samplers_generator(self) -> Generator | None:
        found = getattr(getattr(self.batch_sampler, "sampler", self.sampler), "generator", None)
        return found if isinstance(found, Generator) else None

    def _begin_pass(self) -> _Pass:
        if self._pass is None or not self._resuming:
            self._pass = _Pass(self._chosen())
        self._resuming = False
        self._resident.begin_pass()
        return self._pass

    def _chosen(self) -> Iterator[Span]:
        if self.batch_sampler is not None:
            yield from map(Span.of, self.batch_sampler)
        elif self.sampler is not None:
            yield from map(Span.of, batched(self.sampler, self.batch_size, self.drop_last))
        else:
            rows = len(self.dataset)
            yield from self._spans(shuffled(rows, self.generator) if self.shuffle else np.arange(rows))

    def _spans(self, order: Any) -> Iterator[Span]:
        rows, size = len(order), self.batch_size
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
        if hasattr(source, "__getitems__"):
            return self._collated(source.__getitems__(span.listed()))
        plain = type(source).__getitem__ is TensorDataset.__getitem__ and self.collate_fn is None
        if plain and _are_numbers(span) and all(isinstance(t, Tensor) and not t.requires_grad for t in source.tensors):
            return self._resident.batch(source.tensors, *span)
        return self._collated([source[key] for key in span.listed()])

    def _collated(self, samples: list[Any]) -> Any:
        batch = (self.collate_fn or default_collate)(samples)
        return map_leaves(batch, lambda leaf: leaf.to(self._device) if isinstance(leaf, Tensor) else leaf)


def _are_numbers(span: Span) -> bool:
    """A sampler may also give a list or a slice of rows as one sample."""
    if isinstance(span.order, np.ndarray) or not span.order:
        return True
    return not isinstance(span.order[0], slice | list) and not getattr(span.order[0], "ndim", 0)
