"""Flat stretches of permanent memory, each of which crosses the network in one call."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from math import prod

from gradcore.core.arena import permanent_storage
from gradcore.core.autograd import evaluate
from gradcore.core.context import context
from gradcore.core.layout import Shape
from gradcore.core.primitives import Array, Namespace
from gradcore.core.storage import Storage
from gradcore.core.tensor import Tensor, over

#: The elements in a bucket, unless one parameter has more. It bounds a compiled step's scratch memory.
MOST_ELEMENTS = 1 << 24

Collective = Callable[[Array, Array], None]


def joined(xp: Namespace, *arrays: Array, length: int, dtype: str) -> Array:
    """Arrays end to end, then zeros up to `length`."""
    native = getattr(xp, dtype)
    flat = [xp.astype(xp.reshape(array, (-1,)), native) for array in arrays if 0 not in array.shape]
    padding = length - sum(array.shape[0] for array in flat)
    return xp.concat([*flat, xp.zeros((padding,), dtype=native)] if padding or not flat else flat)


def split(xp: Namespace, flat: Array, *, shapes: Sequence[Shape]) -> list[Array]:
    """Undo `joined`, with views."""
    ends = itertools.accumulate(map(prod, shapes))
    return [xp.reshape(flat[end - prod(shape) : end], shape) for shape, end in zip(shapes, ends, strict=True)]


class Flat:
    """`parts` lie end to end in `length` elements, on the device and in the arena of `like`."""

    def __init__(self, like: Tensor, shapes: Sequence[Shape], length: int) -> None:
        self._backend, self._dtype, self._shapes, self.length = like._backend, like.dtype, shapes, length
        self._whole = over(permanent_storage(like._backend, (length,), like.dtype, like._storage.arena), like._backend)
        self._whole.zero_()
        if (arena := like._storage.arena) is not None:
            arena.note_export(self._whole._storage)  # The parts can outlive the whole.
        # Each part is a storage of its own, so that a recording writes one without touching the others.
        self.parts = []
        for array in self._backend.evaluate(split, (self._whole._read(),), {"shapes": shapes}):
            storage = Storage(array)
            storage.arena, storage.permanent = like._storage.arena, True
            self.parts.append(over(storage, self._backend))

    def send(self, collective: Collective, to: Flat) -> list[Array]:
        """The values that a collective gives for the parts of `to`, whose memory it may use for them."""
        if context.recorder is None:
            self._backend.evaluate(lambda xp: collective(self._whole._read(), to._whole._read()), (), {})
            return [part._read() for part in to.parts]

        def exchange(xp: Namespace, *parts: Array) -> list[Array]:
            source = joined(xp, *parts, length=self.length, dtype=self._dtype.name)
            return split(xp, xp.external(collective, source, (to.length,)), shapes=to._shapes)

        return list(evaluate(self._backend, exchange, [part._read() for part in self.parts], {}))

    def fill(self, values: Sequence[Array]) -> None:
        """Keep what `send` gave."""
        for part, value in zip(self.parts, values, strict=True):
            if value is not part._array:
                part._write(value)


class Bucket:
    """Parameters of one dtype, whose gradients are the parts of a `Flat` that divides evenly among the ranks."""

    def __init__(self, parameters: list[Tensor], ranks: int) -> None:
        self.parameters = parameters
        length = -(-sum(p.numel() for p in parameters) // ranks) * ranks
        self.grads = Flat(parameters[0], [p.shape for p in parameters], length)


def buckets_of(parameters: Sequence[Tensor], ranks: int) -> list[Bucket]:
    runs: list[list[Tensor]] = []
    filled = 0
    for p in sorted(parameters, key=lambda p: p.dtype.name):
        if not runs or runs[-1][0].dtype is not p.dtype or filled + p.numel() > MOST_ELEMENTS:
            runs.append([])
            filled = 0
        runs[-1].append(p)
        filled += p.numel()
    return [Bucket(run, ranks) for run in runs]
