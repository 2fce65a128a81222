"""Arenas: memory carved in order from pooled blocks, and given back all at once."""

from __future__ import annotations

import gc
import weakref
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from math import prod
from typing import TYPE_CHECKING, Any

from gradcore.core import dtypes
from gradcore.core.backend import Backend, Block
from gradcore.core.context import changed, context
from gradcore.core.devices import DeviceLike, backend_for, device
from gradcore.core.errors import ArenaError, ArgumentError, OutOfMemoryError
from gradcore.core.layout import Shape
from gradcore.core.storage import Storage

if TYPE_CHECKING:
    from gradcore.core.tensor import Tensor


@dataclass
class _Span:
    """One block. The stack grows up from its start; gradients and optimizer state grow down from its end."""

    block: Block
    start: int
    size: int
    limit: int
    kept: list[weakref.ref[Storage]] = field(default_factory=list)


class Arena:
    """Memory for tensors on one device. `size` is the bytes in a block, or the cap when `growable` is False."""

    def __init__(self, size: int = 1 << 20, *, device: DeviceLike = None, growable: bool = True) -> None:
        if not isinstance(size, int) or size <= 0:
            raise ArgumentError(f"An arena's size is a positive number of bytes, not {size!r}.")
        self._backend = backend_for(device)
        self._block_size = size
        self._growable = growable
        self._spans: list[_Span] = []
        self._current = 0
        self._position = 0
        self._kept_bytes = 0
        self._peak = 0
        self._rewinds = False
        self._exported_up_to = 0
        self._tenants: list[tuple[int, weakref.ref[Storage]]] = []
        self._grow(size)

    @property
    def device(self) -> device:
        return self._backend.device

    @property
    def peak(self) -> int:
        """The most bytes that were in use at once."""
        return self._peak

    @property
    def capacity(self) -> int:
        """The bytes in the arena's blocks."""
        return sum(span.size for span in self._spans)

    def empty(self, shape: int | Sequence[int], dtype: dtypes.dtype | None = None) -> Tensor:
        """An aligned, uninitialised tensor."""
        from gradcore.core.tensor import checked_shape, over

        dtype = dtypes.checked(dtype or dtypes.get_default_dtype())
        return over(new_storage(self._backend, checked_shape("empty", (shape,)), dtype, self), self._backend)

    def zeros(self, shape: int | Sequence[int], dtype: dtypes.dtype | None = None) -> Tensor:
        """An aligned tensor of zeros."""
        return self.empty(shape, dtype).zero_()

    def use(self) -> AbstractContextManager[None]:
        """Place every tensor that the block makes on this device in the arena."""
        return changed(arena=self)

    def scope(self) -> AbstractContextManager[None]:
        """Use the arena for a block, then rewind to where it stood."""
        return _Scope(self)

    def get_pos(self) -> int:
        """A position to give to `pop_to`. What is made from now on is temporary."""
        self._rewinds = True
        return self._position

    def pop_to(self, pos: int) -> None:
        """Free everything made since `pos`, and keep the blocks."""
        if not isinstance(pos, int) or not 0 <= pos <= self._position:
            raise ArenaError(f"Cannot rewind to {pos!r}: the arena is at {self._position}. Take one from get_pos().")
        first = len(self._tenants)
        while first and self._tenants[first - 1][0] > pos:
            first -= 1
        if first < len(self._tenants) and self._holds_permanent(first):
            gc.collect()  # A dropped model may linger in a reference cycle.
            if self._holds_permanent(first):
                raise ArenaError(
                    "Cannot rewind over a live parameter or buffer. "
                    "Build the model outside the scope, or in an arena of its own."
                )
        for _, tenant in self._tenants[first:]:
            if (storage := tenant()) is not None:
                storage.array = None
        del self._tenants[first:]
        self._move_to(pos)

    def __repr__(self) -> str:
        return f"Arena(device={str(self.device)!r}, peak={self.peak}, capacity={self.capacity})"

    def __reduce__(self) -> tuple[Any, ...]:
        raise ArenaError("An arena cannot be copied or pickled. Copy the tensors in it.")

    # For backends

    def carve(self, nbytes: int) -> tuple[Block, int]:
        """Take bytes from the top of the stack: their block, and their offset in it."""
        nbytes = self._aligned(nbytes)
        index, position = self._current, self._position
        while position + nbytes > self._spans[index].start + self._spans[index].limit:
            index += 1
            if index == len(self._spans):
                self._grow(nbytes)
            position = self._spans[index].start
        self._current, self._position = index, position + nbytes
        self._peak = max(self._peak, self._position + self._kept_bytes)
        return self._spans[index].block, position - self._spans[index].start

    def borrow(self, nbytes: int) -> tuple[Block, int]:
        """Scratch bytes above the stack, good until something else is carved."""
        before = self._current, self._position
        place = self.carve(nbytes)
        self._current, self._position = before
        return place

    def blocks(self) -> list[Block]:
        return [span.block for span in self._spans]

    def admit(self, storage: Storage) -> None:
        """Tie a storage that was just carved to the position that frees it."""
        storage.arena, storage.temporary = self, self._rewinds
        self._tenants.append((self._position, weakref.ref(storage)))

    def note_export(self, storage: Storage) -> None:
        """A user holds this storage's array, so its bytes must never be handed out again."""
        ends = (end for end, tenant in self._tenants if tenant() is storage)
        self._exported_up_to = max(self._exported_up_to, next(ends, 0))

    def keep(self, shape: Shape, dtype: dtypes.dtype) -> Storage:
        """A storage that rewinds leave alone."""
        nbytes = self._aligned(prod(shape) * dtype.itemsize)
        for span in self._spans[self._current :]:
            if span.limit - nbytes >= max(self._position - span.start, 0):
                break
        else:
            span = self._grow(nbytes)
        span.limit -= nbytes
        self._kept_bytes += nbytes
        self._peak = max(self._peak, self._position + self._kept_bytes)
        storage = Storage(self._backend.place(span.block, span.limit, shape, dtype))
        storage.arena = self
        span.kept.append(weakref.ref(storage))
        return storage

    def _aligned(self, nbytes: int) -> int:
        return -(-max(nbytes, 1) // self._backend.alignment) * self._backend.alignment

    def _grow(self, nbytes: int) -> _Span:
        if self._spans and not self._growable:
            raise OutOfMemoryError(
                f"The arena is capped at {self._block_size:,} bytes, with {self._position + self._kept_bytes:,} in "
                f"use, and cannot fit {nbytes:,} more. Give it a larger size, or growable=True."
            )
        size = max(nbytes, self._block_size)
        span = _Span(self._backend.allocate(size), self.capacity, size, self._usable(size))
        self._spans.append(span)
        return span

    def _usable(self, size: int) -> int:
        return size - size % self._backend.alignment

    def _holds_permanent(self, first: int) -> bool:
        return any((storage := tenant()) and storage.permanent for _, tenant in self._tenants[first:])

    def _move_to(self, position: int) -> None:
        while self._spans[self._current].start > position:
            self._current -= 1
        self._position = position
        stale = position < self._exported_up_to
        self._exported_up_to = min(self._exported_up_to, position)
        for span in self._spans[self._current :]:
            vacated = bool(span.kept) and not any(kept() for kept in span.kept)
            if vacated:
                self._kept_bytes -= self._usable(span.size) - span.limit
                span.limit, span.kept = self._usable(span.size), []
            if vacated or stale:
                # An exported array may still show these bytes. It keeps the old block, as do the live tensors.
                span.block = self._backend.allocate(span.size)


class _Scope:
    """A class, because a generator's `with` costs a tenth of a small compiled step."""

    def __init__(self, arena: Arena) -> None:
        self._arena = arena

    def __enter__(self) -> None:
        self._position, self._outer = self._arena.get_pos(), context.arena
        context.arena = self._arena

    def __exit__(self, *exception: object) -> None:
        context.arena = self._outer
        self._arena.pop_to(self._position)


def arena_on(backend: Backend) -> Arena | None:
    """The arena in use, if it is on this device."""
    arena = context.arena
    return arena if arena is not None and arena._backend is backend else None


def new_storage(backend: Backend, shape: Shape, dtype: dtypes.dtype, arena: Arena | None) -> Storage:
    """Uninitialised memory: on an arena's stack, or else in a pooled block of its own."""
    nbytes = prod(shape) * dtype.itemsize
    block, offset = (backend.allocate(nbytes), 0) if arena is None else arena.carve(nbytes)
    storage = Storage(backend.place(block, offset, shape, dtype))
    if arena is not None:
        arena.admit(storage)
    return storage


def permanent_storage(backend: Backend, shape: Shape, dtype: dtypes.dtype, arena: Arena | None) -> Storage:
    """Uninitialised memory for a gradient or optimizer state, which outlives any scope."""
    storage = new_storage(backend, shape, dtype, None) if arena is None else arena.keep(shape, dtype)
    storage.permanent = True
    return storage
