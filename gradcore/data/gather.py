"""Taking batches from tensors on their own device, in as little Python as possible."""

from __future__ import annotations

from collections.abc import Sequence

from gradcore.core.backend import Backend, HostArray
from gradcore.core.layout import dense
from gradcore.core.primitives import Array, Namespace
from gradcore.core.storage import holding
from gradcore.core.tensor import Tensor, over


class Gather:
    """The rows of some tensors in a given order, which must be in range. Batches are copies, in no arena."""

    def __init__(self, tensors: Sequence[Tensor], order: HostArray) -> None:
        orders = {backend: backend.from_host(order) for backend in {tensor._backend for tensor in tensors}}
        self._columns = [(t._backend, row_major(t), orders[t._backend]) for t in tensors]

    def __call__(self, start: int, stop: int) -> list[Tensor]:
        return [
            over(holding(backend.evaluate(_rows, (column._read(), order[start:stop]), {})), backend)
            for backend, column, order in self._columns
        ]


def _rows(xp: Namespace, x: Array, positions: Array) -> Array:
    return xp.take(x, positions, axis=0)


def row_major(tensor: Tensor) -> Tensor:
    """The tensor, or a row-major copy. NumPy's `take` would copy the whole of any other array for every batch."""
    array, backend = tensor._read(), tensor._backend
    if backend.views_alias and backend.strides(array) == dense(tensor.shape).strides:
        return tensor
    return over(holding(backend.copy(array)), backend)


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
