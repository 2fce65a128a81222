"""Giving each rank its own rows of every batch. Rank 0 decides what a batch is, so the ranks cannot disagree."""

from __future__ import annotations

import copy
import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from numbers import Number
from typing import Any

from gradcore.core import devices
from gradcore.core.errors import ArgumentError, DTypeError, ShapeError, StateError
from gradcore.core.random import current_generator
from gradcore.core.tensor import Tensor
from gradcore.data.datasets import IterableDataset
from gradcore.data.loader import DataLoader, Span
from gradcore.distributed.streams import RankStream
from gradcore.distributed.world import World
from gradcore.ops import asarray

Place = tuple[Any, ...]
_USE_A_LOADER = "A DataLoader over a data set with __getitem__ can be divided whatever its collate_fn gives."


def shared_batches(loader: Iterable[Any], world: World, least: int, device: devices.device) -> Iterator[Any]:
    plain = getattr(type(loader), "__iter__", None) is DataLoader.__iter__
    if plain and isinstance(loader, DataLoader) and not isinstance(loader.dataset, IterableDataset):
        return _collated_apart(loader, world, least)
    return _cut(loader, world, least, device)


def _from_first(items: Iterable[Any], world: World) -> Iterator[Any]:
    """Rank 0's items, which only it reads. What it draws meanwhile counts as drawn on every rank."""
    remaining = iter(items)

    def following() -> tuple[list[Any], dict[str, int]]:
        return list(itertools.islice(remaining, 1)), current_generator().get_state()

    while True:
        found, state = world.on_first(following)
        current_generator().set_state(state)
        if not found:
            return
        yield found[0]


def _collated_apart(loader: DataLoader, world: World, least: int) -> Iterator[Any]:
    """Each rank reads and collates only its own samples."""
    if len(sizes := set(world.gather(len(loader.dataset) if hasattr(loader.dataset, "__len__") else 0))) > 1:
        raise StateError(f"The ranks' data sets have {sorted(sizes)} rows. Give every rank all the data.")
    spans = loader._begin_pass()
    for keys in _from_first((loader._in_source(span).listed() for span in spans), world):
        with RankStream(current_generator(), world.rank).use():
            if own := keys[world.share(len(keys), least)]:
                batch = loader._fetch(Span.of(own))
            else:
                batch = _without_rows(*(loader._fetch(Span.of(keys[:1] * count)) for count in (1, 2)))
        yield batch


def _without_rows(once: Any, twice: Any) -> Any:
    """Few collate functions take no samples. The rows are whatever grows when a sample is collated twice."""
    if _is_array(once):
        return once[tuple(slice(None if a == b else 0) for a, b in zip(once.shape, twice.shape, strict=True))]
    if _is_constant(once):
        return once
    if isinstance(once, list | tuple) and len(once) != len(twice):
        return once[:0]
    if (fields := _fields(twice)) is None:
        raise DTypeError(
            f"A batch has too few rows for this rank to get any, and a {type(once).__name__} cannot be emptied. "
            "Give the DataLoader drop_last=True."
        )
    return _rebuilt(once, lambda name, part: _without_rows(part, fields[name]))


def _cut(batches: Iterable[Any], world: World, least: int, device: devices.device) -> Iterator[Any]:
    """Each rank cuts its rows out of the whole batch."""
    cutter = _Cutter()
    for batch in _from_first(_packed_each(batches), world):
        batch = _leafwise(batch, lambda x: x.unpacked(device) if isinstance(x, _Parcel) else x)
        rows = _count_rows(batch)
        yield cutter.cut(batch, rows, world.share(rows, least), ())


class _Parcel:
    """A tensor's values, on their way to a rank that has another GPU."""

    def __init__(self, tensor: Tensor) -> None:
        if tensor.requires_grad:
            raise ArgumentError(f"Gradients cannot flow back through a batch that was sent to a rank. {_USE_A_LOADER}")
        self._values, self._on_cpu = tensor._host().copy(), tensor.device.type == "cpu"

    def unpacked(self, device: devices.device) -> Tensor:
        return asarray(self._values, device=None if self._on_cpu else device)


def _packed_each(batches: Iterable[Any]) -> Iterator[Any]:
    for batch in batches:
        yield _leafwise(batch, lambda x: _Parcel(x) if isinstance(x, Tensor) else x)


class _Cutter:
    def __init__(self) -> None:
        #: For each list inside the batches so far: whether its items were rows, and not columns.
        self._holds_rows: dict[Place, bool] = {}

    def cut(self, value: Any, rows: int, share: slice, path: Place) -> Any:
        if _is_constant(value):
            return value
        if _is_array(value) and len(value) == rows:
            return value[share]
        if _is_list(value) and self._is_column(value, rows, path):
            return value[share]
        if _is_array(value) or _fields(value) is None:
            what = f"an array of shape {value.shape}" if _is_array(value) else f"a {type(value).__name__}"
            raise ShapeError(f"A batch of {rows} rows holds {what}, which cannot be cut into rows. {_USE_A_LOADER}")
        return _rebuilt(value, lambda name, part: self.cut(part, rows, share, (*path, name)))

    def _is_column(self, items: Any, rows: int, path: Place) -> bool:
        if not path:
            return all(map(_is_constant, items))
        if len(items) != rows or not all(_has_rows(item, rows) for item in items):
            self._holds_rows[path] = len(items) == rows
        elif path not in self._holds_rows:
            raise ShapeError(
                f"A batch of {rows} rows holds a list of {rows} items of that length, which may be rows or columns. "
                f"Make columns a dict. {_USE_A_LOADER}"
            )
        return self._holds_rows[path]


def _has_rows(value: Any, rows: int) -> bool:
    """Whether it could be a column of so many rows, or a group of them."""
    if _is_array(value) or (_is_list(value) and len(value) == rows):
        return len(value) == rows
    fields = _fields(value)
    return bool(fields and all(_has_rows(part, rows) for part in fields.values()))


def _count_rows(batch: Any) -> int:
    """The length of the outermost array, or of the outermost list that cannot be a group of columns."""
    level = [batch]
    while level:
        for value in filter(_is_array, level):
            return len(value)
        for value in filter(_is_list, level):
            ragged = value is not batch and len({len(item) for item in value if _is_array(item) or _is_list(item)}) > 1
            if ragged or all(map(_is_constant, value)):
                return len(value)
        level = [part for value in level for part in (_fields(value) or {}).values()]
    raise DTypeError(f"A batch must hold an array or a list with an item for each row. {_USE_A_LOADER}")


def _is_array(value: Any) -> bool:
    return bool(getattr(value, "ndim", 0))


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple) and not hasattr(value, "_fields")


def _is_constant(value: Any) -> bool:
    return isinstance(value, Number | str | bytes | None) or getattr(value, "ndim", None) == 0


def _fields(value: Any) -> dict[Any, Any] | None:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


def _rebuilt(value: Any, function: Callable[[Any, Any], Any]) -> Any:
    """A container of the same kind, with `function(name, part)` for each part."""
    parts = {name: function(name, part) for name, part in (_fields(value) or {}).items()}
    if isinstance(value, list | tuple):
        return type(value)(parts.values()) if _is_list(value) else type(value)(*parts.values())
    rebuilt = copy.copy(value)
    for name, part in parts.items():
        if isinstance(value, Mapping):
            rebuilt[name] = part
        else:
            object.__setattr__(rebuilt, name, part)
    return rebuilt


def _leafwise(value: Any, function: Callable[[Any], Any]) -> Any:
    return function(value) if _fields(value) is None else _rebuilt(value, lambda _, part: _leafwise(part, function))
