"""Taking batches from tensors on their own device, in as little Python as possible."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from gradcore.core import devices
from gradcore.core.arena import outside_arenas
from gradcore.core.backend import Backend, HostArray
from gradcore.core.errors import DTypeError
from gradcore.core.layout import dense
from gradcore.core.primitives import Array, Namespace, out_of_range
from gradcore.core.storage import Mark, holding
from gradcore.core.tensor import Tensor, over


class Gather:
    """The rows of some tensors in a given order, which must be in range. Batches are copies, in no arena."""

    def __init__(self, tensors: Sequence[Tensor], order: HostArray | None = None) -> None:
        self._columns = [(t._backend, t, _is_strided(t)) for t in tensors]
        self._backends = {t._backend for t in tensors}
        if order is not None:
            self.follow(order)

    def follow(self, order: HostArray) -> None:
        self._orders = {backend: backend.from_host(order) for backend in self._backends}

    def __call__(self, start: int, stop: int) -> list[Tensor]:
        batch = []
        for backend, column, strided in self._columns:
            positions = self._orders[backend][start:stop]
            rows = backend.evaluate(_indexed if strided else _taken, (column._read(), positions), {})
            batch.append(over(holding(backend.settle(rows, None) if strided else rows), backend))
        return batch


def _taken(xp: Namespace, x: Array, positions: Array) -> Array:
    return xp.take(x, positions, axis=0)


def _indexed(xp: Namespace, x: Array, positions: Array) -> Array:
    return x[positions]


def _is_strided(tensor: Tensor) -> bool:
    """NumPy's `take` would copy the whole of such an array for every batch."""
    backend = tensor._backend
    return backend.views_alias and backend.strides(tensor._read()) != dense(tensor.shape).strides


def row_major(tensor: Tensor) -> Tensor:
    """The tensor, or a row-major copy."""
    backend = tensor._backend
    if backend.views_alias and not _is_strided(tensor):
        return tensor
    return over(holding(backend.copy(tensor._read())), backend)


class Resident:
    """Batches of tensors that may change at any time. If they fit on `device`, they are gathered from copies there."""

    def __init__(self, device: devices.device | None) -> None:
        self._device = device
        self._marks: list[Mark] = []
        self._sources: Sequence[Tensor] = ()
        self._order: object = None

    def begin_pass(self) -> None:
        """Writes to an array that a tensor wraps leave no mark, so such a tensor is copied for every pass."""
        if any(tensor._storage.is_shared() for tensor in self._sources):
            self._marks = []

    def batch(self, tensors: Sequence[Tensor], order: Any, start: int, stop: int) -> list[Tensor]:
        marks = [tensor._mark() for tensor in tensors]
        if marks != self._marks:
            self._marks, self._gather = [], Gather(())  # The old copies make room.
            self._gather = Gather(self._placed(tensors))
            self._marks, self._sources, self._order, self._rows = marks, tensors, None, min(map(len, tensors))
        if self._order is not order:
            self._gather.follow(in_range(row_numbers(order), self._rows))
            self._order = order
        batch = self._gather(start, stop)
        return batch if self._device is None else [column.to(self._device) for column in batch]

    def _placed(self, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        if self._device is None or not devices.backend_for(self._device).has_room(sum(t._form.nbytes for t in tensors)):
            return tensors
        with outside_arenas():
            return [tensor.to(self._device) for tensor in tensors]


def row_numbers(indices: Any) -> HostArray:
    numbers = np.asarray(indices)
    if numbers.size and (numbers.ndim != 1 or numbers.dtype.kind not in "iu"):
        raise DTypeError(f"Rows are picked by a list of integers, not by {numbers.dtype} of shape {numbers.shape}.")
    return numbers.astype(np.int64, copy=False)


def in_range(order: HostArray, rows: int) -> HostArray:
    if len(order) and order.min() >= 0 and order.max() < rows:
        return order
    outside = order[(order < -rows) | (order >= rows)]
    if len(outside):
        raise out_of_range("Row", outside[0], -rows, rows)
    return np.where(order < 0, order + rows, order)


def borrowed(tensor: Tensor) -> Tensor:
    """The same values for a tape to read in place, by a caller who runs it before anyone can change them."""
    return over(holding(row_major(tensor)._read()), tensor._backend)


def held(rows: HostArray, backend: Backend) -> Tensor:
    """Rows that a compiled step can gather from, whether or not its device has room for them."""
    return over(holding(backend.hold(rows)), backend)


def selected(tensor: Tensor, rows: HostArray) -> Tensor:
    """A copy of some rows, which may be most of a data set."""
    backend = tensor._backend
    if backend.has_room(len(rows) * tensor[:1].numel() * tensor.dtype.itemsize):
        return Gather([tensor], rows)(0, len(rows))[0]
    return held(tensor._host()[rows], backend)
