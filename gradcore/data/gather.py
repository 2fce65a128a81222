"""Taking batches from tensors on their own device, in as little Python as possible."""

from __future__ import annotations

from collections.abc import Sequence

from gradcore.core.backend import Backend, HostArray
from gradcore.core.layout import dense
from gradcore.core.primitives import Array, Namespace
from gradcore.core.storage import Storage
from gradcore.core.tensor import Tensor, over


class Gather:
    """The rows of some tensors in a given order, which must be in range. Batches are copies, in no arena."""

    def __init__(self, tensors: Sequence[Tensor], order: HostArray) -> None:
        orders = {backend: backend.from_host(order) for backend in {tensor._backend for tensor in tensors}}
        self._columns = [(t._backend, row_major(t)._read(), orders[t._backend]) for t in tensors]

    def __call__(self, start: int, stop: int) -> list[Tensor]:
        return [
            over(Storage(backend.evaluate(_rows, (array, order[start:stop]), {})), backend)
            for backend, array, order in self._columns
        ]


def _rows(xp: Namespace, x: Array, positions: Array) -> Array:
    return xp.take(x, positions, axis=0)


def row_major(tensor: Tensor) -> Tensor:
    """The tensor, or a row-major copy. NumPy's `take` would copy the whole of any other array for every batch."""
    array, backend = tensor._read(), tensor._backend
    if tensor._array is not None and backend.strides(array) == dense(tensor.shape).strides:
        return tensor
    return over(Storage(backend.settle(backend.evaluate(lambda xp: xp.copy(array), (), {}), None)), backend)


def held(rows: HostArray, backend: Backend) -> Tensor:
    """Rows that a compiled step can gather from, whether or not its device has room for them."""
    return over(Storage(backend.hold(rows)), backend)


def selected(tensor: Tensor, rows: HostArray) -> Tensor:
    """A copy of some rows, which may be most of a data set."""
    backend = tensor._backend
    if backend.has_room(len(rows) * tensor[:1].numel() * tensor.dtype.itemsize):
        return Gather([tensor], rows)(0, len(rows))[0]
    return held(tensor.numpy()[rows], backend)
