"""Arenas: memory carved in order from pooled blocks, and given back all at once.

docs/arenas.md has the guarantees.
"""

from __future__ import annotations

import bisect
import gc
import weakref
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from math import prod
from typing import Any

from gradcore.core import dtypes
from gradcore.core.backend import Backend, Block
from gradcore.core.checks import checked_shape
from gradcore.core.devices import DeviceLike, backend_for, device
from gradcore.core.errors import ArenaError, ArgumentError, OutOfMemoryError
from gradcore.core.layout import Shape
from gradcore.core.primitives import Array
from gradcore.core.storage import Storage, holding, new_storage
from gradcore.core.tape import tapes
from gradcore.core.tensor import Tensor, over


@dataclass
class _KeptBytes:
    """The bytes of one gradient or piece of state. They are vacant once nothing holds the array."""

    offset: int
    nbytes: int
    array: weakref.ref[Array]
    #: An export can show these bytes for longer than the array lives.
    exported: bool = False


@dataclass
class _Span:
    """One block. The stack grows up from its start; gradients and optimizer state grow down from its end."""

    block: Block
    start: int
    size: int
    #: The size, rounded down to the alignment.
    end: int
    #: The bytes that the stack holds in earlier spans.
    below: int = 0
    #: From the end downwards.
    slots: list[_KeptBytes] = field(default_factory=list)
    kept_bytes: int = 0

    @property
    def limit(self) -> int:
        """How far the stack may grow."""
        return self.slots[-1].offset if self.slots else self.end

    def gap(self, nbytes: int, floor: int) -> int | None:
        """An offset for a new slot: between others, or else under them all and not under `floor`."""
        if self.end - self.limit - self.kept_bytes >= nbytes:
            ceiling = self.end
            for slot in self.slots:
                if ceiling - nbytes >= slot.offset + slot.nbytes:
                    return ceiling - nbytes
                ceiling = slot.offset
        return self.limit - nbytes if self.limit - nbytes >= floor else None


class Arena:
    """Memory for tensors on one device. `size` is the bytes in a block, or the cap when `growable` is False."""

    def __init__(self, size: int = 1 << 20, *, device: DeviceLike = None, growable: bool = True) -> None:
        if not isinstance(size, int) or size <= 0:
            raise ArgumentError(f"An arena's size is a positive number of bytes, not {size!r}.")
        self._backend = backend_for(device)
        self._block_size = size
        self.growable = growable
        self._spans: list[_Span] = []
        self._current = 0
        self._position = 0
        self._kept_bytes = 0
        self._peak = 0
        #: Whether a position has been taken, so that what is made now is temporary.
        self.rewinds = False
        self._exported_up_to = 0
        self._tenants: list[tuple[int, weakref.ref[Storage]]] = []
        #: Gains an entry when a slot's array dies, so that other steps need not search the slots.
        self._vacated: list[object] = []
        self._grow(size)

    @property
    def device(self) -> device:
        """Where the memory is."""
        return self._backend.device

    @property
    def peak(self) -> int:
        """The most bytes that were in use at once."""
        tapes.on[self._backend].run()
        return self._peak

    @property
    def capacity(self) -> int:
        """The bytes in the arena's blocks."""
        return sum(span.size for span in self._spans)

    def empty(self, shape: int | Sequence[int], dtype: dtypes.dtype | None = None) -> Tensor:
        """An aligned, uninitialised tensor."""
        dtype = dtypes.checked(dtype or dtypes.get_default_dtype())
        tapes.on[self._backend].run()
        return over(new_storage(self._backend, checked_shape("empty", (shape,)), dtype, self), self._backend)

    def zeros(self, shape: int | Sequence[int], dtype: dtypes.dtype | None = None) -> Tensor:
        """An aligned tensor of zeros."""
        return self.empty(shape, dtype).zero_()

    def use(self) -> AbstractContextManager[None]:
        """Place every tensor that the block makes on this device in the arena."""
        return Placement(self._backend, self)

    def scope(self) -> AbstractContextManager[None]:
        """Use the arena for a block, then rewind to where it stood."""
        return _Scope(self._backend, self)

    def get_pos(self) -> int:
        """A position to give to `pop_to`. What is made from now on is temporary."""
        tapes.on[self._backend].run()
        self.rewinds = True
        return self._position

    def pop_to(self, pos: int) -> None:
        """Free everything made since `pos`, and keep the blocks."""
        tapes.on[self._backend].run()
        if not isinstance(pos, int) or not 0 <= pos <= self._position:
            raise ArenaError(f"Cannot rewind to {pos!r}: the arena is at {self._position}. Take one from get_pos().")
        first = len(self._tenants)
        while first and self._tenants[first - 1][0] > pos:
            first -= 1
        if first < len(self._tenants) and self._holds_permanent(first):
            gc.collect()  # A dropped model may linger in a reference cycle.
            if self._holds_permanent(first):
                raise ArenaError(
                    "Cannot rewind over a live parameter or buffer: it was made in the scope. Build the model outside."
                )
        for _, tenant in self._tenants[first:]:
            if (storage := tenant()) is not None and storage.arena is self:
                if storage.tape is not None:
                    storage.tape.run()
                storage.array = None
        del self._tenants[first:]
        self._move_to(pos)

    def __repr__(self) -> str:
        return f"Arena(device={str(self.device)!r}, peak={self.peak}, capacity={self.capacity})"

    def __reduce__(self) -> tuple[Any, ...]:
        raise ArenaError("An arena cannot be copied or pickled. Copy the tensors in it.")

    # For backends

    def carve(self, nbytes: int) -> tuple[Block, int]:
        """Take bytes from the top of the stack: their block, and their offset in it. Internal."""
        nbytes = self._aligned(nbytes)
        self._clear_the_way()
        while (index := self._span_for(nbytes)) is None:
            self._make_room(nbytes)
        span = self._spans[index]
        if index != self._current:
            stacked = self._stacked()
            for entered in self._spans[self._current + 1 : index + 1]:
                entered.below = stacked
            self._current, self._position = index, span.start
        offset = self._position - span.start
        self._position += nbytes
        self._peak = max(self._peak, self._in_use())
        return span.block, offset

    def borrow(self, nbytes: int) -> tuple[Block, int]:
        """Scratch bytes above the stack, good until something else is carved. Internal."""
        before = self._current, self._position
        place = self.carve(nbytes)
        self._current, self._position = before
        return place

    def blocks(self) -> list[Block]:
        """The memory that it holds. Internal."""
        return [span.block for span in self._spans]

    def admit(self, storage: Storage) -> None:
        """Tie a storage that was just carved to the position that frees it. Internal."""
        storage.arena, storage.temporary = self, self.rewinds
        self._tenants.append((self._position, weakref.ref(storage)))

    def note_export(self, storage: Storage) -> None:
        """A user holds this storage's array, so its bytes must never be handed out again. Internal."""
        ends = (end for end, tenant in self._tenants if tenant() is storage)
        self._exported_up_to = max(self._exported_up_to, next(ends, 0))
        for span in self._spans:
            for slot in span.slots:
                slot.exported |= slot.array() is storage.array

    def keep(self, shape: Shape, dtype: dtypes.dtype) -> Storage:
        """A storage that rewinds leave alone. Internal."""
        nbytes = self._aligned(prod(shape) * dtype.itemsize)
        self._clear_the_way()
        while (gap := self._gap_for(nbytes)) is None:
            self._make_room(nbytes)
        span, offset = gap
        storage = holding(self._backend.place(span.block, offset, shape, dtype))
        storage.arena = self
        slot = _KeptBytes(offset, nbytes, weakref.ref(storage.array, self._vacated.append))
        bisect.insort(span.slots, slot, key=lambda slot: -slot.offset)
        span.kept_bytes += nbytes
        self._kept_bytes += nbytes
        self._peak = max(self._peak, self._in_use())
        return storage

    def _clear_the_way(self) -> None:
        self._backend.land()  # A flight may be using bytes above the stack, or be all that holds a slot.
        if self._vacated:
            self._free_slots()

    def _stacked(self) -> int:
        span = self._spans[self._current]
        return span.below + self._position - span.start

    def _in_use(self) -> int:
        return self._stacked() + self._kept_bytes

    def _span_for(self, nbytes: int) -> int | None:
        """The first span, from the stack's top on, in which the stack can grow by this much."""
        for index in range(self._current, len(self._spans)):
            span = self._spans[index]
            if max(self._position - span.start, 0) + nbytes <= span.limit:
                return index
        return None

    def _gap_for(self, nbytes: int) -> tuple[_Span, int] | None:
        for span in self._spans:
            if (offset := span.gap(nbytes, floor=max(self._position - span.start, 0))) is not None:
                return span, offset
        return None

    def _make_room(self, nbytes: int) -> None:
        """Free some slots, or else add a block that holds `nbytes`."""
        before = self._kept_bytes
        if not self.growable:
            gc.collect()  # A dropped optimizer may linger in a reference cycle.
        for span in self._spans:
            if any(slot.exported and slot.array() is None for slot in span.slots):
                self._renew(span)
        self._free_slots()
        if self._kept_bytes == before:
            self._grow(nbytes)

    def _free_slots(self) -> None:
        self._vacated.clear()
        for span in self._spans:
            span.slots = [slot for slot in span.slots if slot.exported or slot.array() is not None]
            span.kept_bytes = sum(slot.nbytes for slot in span.slots)
        self._kept_bytes = sum(span.kept_bytes for span in self._spans)

    def _renew(self, span: _Span) -> None:
        """Leave the old block to the exported arrays that may still show it, and to the live tensors."""
        span.block = self._backend.allocate(span.size)
        for slot in span.slots:
            slot.exported = False

    def _aligned(self, nbytes: int) -> int:
        return -(-max(nbytes, 1) // self._backend.alignment) * self._backend.alignment

    def _grow(self, nbytes: int) -> None:
        if self._spans and not self.growable:
            raise OutOfMemoryError(
                f"The arena is capped at {self._block_size:,} bytes, with {self._in_use():,} in "
                f"use, and cannot fit {nbytes:,} more. Give it a larger size, or growable=True."
            )
        size = max(nbytes, self._block_size)
        end = size - size % self._backend.alignment
        self._spans.append(_Span(self._backend.allocate(size), self.capacity, size, end))

    def _holds_permanent(self, first: int) -> bool:
        return any((s := tenant()) and s.permanent and s.arena is self for _, tenant in self._tenants[first:])

    def _move_to(self, position: int) -> None:
        while self._spans[self._current].start > position:
            self._current -= 1
        self._position = position
        if position < self._exported_up_to:
            self._exported_up_to = position
            for span in self._spans[self._current :]:
                self._renew(span)
            self._free_slots()


class Placement:
    """A block in which a device's new tensors go to `arena`, or with None to memory of their own."""

    def __init__(self, backend: Backend, arena: Arena | None) -> None:
        self._backend, self._arena = backend, arena

    def __enter__(self) -> None:
        self._tape = tape = tapes.on[self._backend]
        self._outer = tape.arena
        if self._arena is not self._outer:
            tape.run()
            tape.arena = self._arena

    def __exit__(self, *exception: object) -> None:
        try:
            if self._arena is not self._outer:
                self._tape.run()
        finally:
            self._tape.arena = self._outer


class _Scope(Placement):
    _arena: Arena

    def __enter__(self) -> None:
        self._nested = self._arena.rewinds
        self._position = self._arena.get_pos()
        super().__enter__()

    def __exit__(self, *exception: object) -> None:
        try:
            super().__exit__()
        finally:
            self._arena.rewinds = self._nested
            self._arena.pop_to(self._position)


@contextmanager
def outside_arenas() -> Iterator[None]:
    """A block whose tensors have memory of their own, whatever arenas the thread is using."""
    with ExitStack() as stack:
        for backend in list(tapes.on):
            stack.enter_context(Placement(backend, None))
        yield


def arena_on(backend: Backend) -> Arena | None:
    """The arena that this thread is using on a device."""
    return tapes.on[backend].arena
