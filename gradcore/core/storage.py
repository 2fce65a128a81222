"""The memory that a tensor and its views share."""

from __future__ import annotations

import threading
import weakref
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple

from gradcore.core import dtypes
from gradcore.core.context import vmaps_begun
from gradcore.core.errors import ArenaError, GradcoreError
from gradcore.core.form import Box, Form, apart
from gradcore.core.layout import Shape
from gradcore.core.primitives import Array
from gradcore.core.views import read_through

if TYPE_CHECKING:
    from gradcore.core.arena import Arena
    from gradcore.core.backend import Backend, Flight
    from gradcore.core.tape import Tape


class Failure:
    """An error that stopped a tape. It belongs to the tape's thread, even if another one was running the tape."""

    def __init__(self, error: BaseException, thread: int) -> None:
        self.summary, self._thread = f"{type(error).__name__}: {error}", thread
        self._error: BaseException | None = error

    def deliver(self) -> None:
        """Raise the error, if this is its thread and it has not been raised yet."""
        if self._error is not None and threading.get_ident() == self._thread:
            error, self._error = self._error, None
            raise error from None


class Storage:
    # Every op makes one, so what most storages never change has its default in the class, and not a slot.
    __slots__ = (
        "__dict__",
        "__weakref__",
        "array",
        "arriving",
        "born",
        "flight",
        "home",
        "slot",
        "stale",
        "tape",
        "version",
        "windows",
    )

    def __init__(self, array: Array = None, tape: Tape | None = None, slot: int | None = None) -> None:
        #: Row-major, unless it is foreign. None until the tape has run, and once the values are lost.
        self.array = array
        #: The tape that is waiting to read or write it. No other tape may until that one has run.
        self.tape = tape
        #: Where that tape has the whole of it.
        self.slot = slot
        #: Bounds on the slices of it that that tape has as arrays of their own.
        self.windows: Box | None = None
        #: That tape makes it or writes to it, so `array` is out of date.
        self.stale = tape is not None
        #: The last program that used it and was left running, and whether that one writes it.
        self.flight: Flight | None = None
        self.arriving = False
        #: Counts in-place writes, so that backward can tell when a saved value has changed.
        self.version = 0
        #: Its device, once a tape there has found it permanent and unshared, and so need not look again.
        self.home: object = None
        #: How many vmaps had begun when it was made.
        self.born = vmaps_begun[0]

    #: Counts the writes that `version` leaves out, which went through `.data`.
    hidden_writes = 0
    #: It has been a tape's input before, so waiting tapes are not what keeps it alive.
    lasting = False
    #: What stopped the tape before this was computed.
    failure: Failure | None = None
    #: The vmaps whose samples each have values of their own here. See core/batched.py.
    levels: tuple[Any, ...] = ()

    arena: Arena | None = None
    #: A parameter, buffer, gradient or optimizer state, which no rewind may free.
    permanent = False
    #: Lies above a position that its arena may be rewound to.
    temporary = False

    #: The memory is a user's own array, or was handed out in a way that cannot be followed.
    foreign = False
    #: What keeps alive each array that was handed out over this memory.
    loans: tuple[weakref.ref[object], ...] = ()

    def lend(self, loan: object | None) -> None:
        """Count the memory as shared while `loan` lives, or for good without one."""
        self.home = None
        if loan is None:
            self.foreign = True
        else:
            self.loans = (*[earlier for earlier in self.loans if earlier() is not None], weakref.ref(loan))

    def is_shared(self) -> bool:
        """Whether code outside gradcore can read or change the memory at any moment."""
        self.loans = tuple([loan for loan in self.loans if loan() is not None])
        return self.foreign or bool(self.loans)

    def has_room_for(self, form: Form) -> bool:
        """Whether its tape has only slices of it, and can take `form` as one more that overlaps none of them."""
        if self.windows is None or self.slot is not None or self.permanent:
            return False
        return form.window is not None and apart(self.windows, form.box)

    def settle(self) -> None:
        """Run every op that is waiting to read or write it."""
        if (tape := self.tape) is not None:
            tape.run()
        if self.flight is not None:
            self.flight.land()

    def await_flight(self) -> None:
        """Wait until its tape can read it, and write it if it means to."""
        if self.flight is not None and self.stale:
            self.flight.land()
        elif self.flight is not None and self.arriving:
            self.flight.wait_for(self.array)

    def confirm(self) -> None:
        """Raise now if an op before it is going to fail. Call this before it replaces something that must last."""
        if self.array is None and (tape := self.tape) is not None and tape.may_fail:
            tape.run()

    def values(self) -> Array:
        """The array, once every op that was asked to write it has run."""
        if self.stale and (tape := self.tape) is not None:
            tape.run()
        if self.array is None:
            raise self.gone()
        if self.flight is not None and self.arriving:
            self.flight.wait_for(self.array)
        return self.array

    def gone(self) -> GradcoreError:
        if self.failure is not None:
            self.failure.deliver()
            return GradcoreError(f"This tensor has no value, because an op before it failed: {self.failure.summary}")
        return ArenaError(
            "This tensor's arena has been rewound, so its memory is gone. "
            "Read it inside the scope, with item() or numpy(), or make it outside."
        )


def holding(array: Array) -> Storage:
    return Storage(array)


class Mark(NamedTuple):
    """A later mark of the same tensor is equal to this one unless gradcore has written to it or rebound it."""

    memory: tuple[weakref.ref[Storage], Form]
    writes: int


class Elements:
    """Some elements of a storage: as much of a tensor as the tape needs to know."""

    __slots__ = ("_form", "_is_data", "_storage")

    _storage: Storage
    _form: Form
    #: It came from `.data`, whose writes autograd does not notice.
    _is_data: bool

    def _read(self) -> Array:
        """The values as they are now, in an array that is only for reading."""
        form, array = self._form, self._storage.values()
        return read_through(form.backend.xp, array, form.views) if form.views else array

    def _mark(self) -> Mark:
        storage = self._storage
        return Mark((weakref.ref(storage), self._form), storage.version + storage.hidden_writes)


def new_storage(backend: Backend, shape: Shape, dtype: dtypes.dtype, arena: Arena | None) -> Storage:
    """Uninitialised memory: on an arena's stack, or else in a pooled block of its own."""
    nbytes = prod(shape) * dtype.itemsize
    block, offset = (backend.allocate(nbytes), 0) if arena is None else arena.carve(nbytes)
    storage = holding(backend.place(block, offset, shape, dtype))
    if arena is not None:
        arena.admit(storage)
    return storage


def permanent_storage(backend: Backend, shape: Shape, dtype: dtypes.dtype, arena: Arena | None) -> Storage:
    """Uninitialised memory for a gradient or optimizer state, which outlives any scope."""
    storage = new_storage(backend, shape, dtype, None) if arena is None else arena.keep(shape, dtype)
    storage.permanent = True
    return storage
