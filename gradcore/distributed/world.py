"""A group of ranks, and what they tell each other."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from typing import Any, Protocol, TypeVar

from gradcore.core import devices
from gradcore.core.backend import Backend
from gradcore.core.checks import require_count
from gradcore.core.errors import ArgumentError, DeviceError, GradcoreError, StateError
from gradcore.core.primitives import Array
from gradcore.core.tape import run_tapes, tapes

T = TypeVar("T")

#: What a rank can be waiting in, for the others to join it.
_MEETINGS = ("a training step", "a broadcast", "a gather or barrier", "its exit")
STEP, BROADCAST, GATHER, EXIT = range(len(_MEETINGS))


class Collectives(Protocol):
    """`Collectives(backend, communicator)` in each backend's `collectives` module. Both arrays are dense."""

    def all_reduce(self, source: Array, result: Array) -> None:
        """The sum over the ranks. `result` may be `source`."""

    def reduce_scatter(self, source: Array, result: Array) -> None:
        """This rank's equal part of the sum."""

    def all_gather(self, source: Array, result: Array) -> None:
        """Every rank's array, end to end."""


class World:
    """The ranks of an mpi4py communicator, or without one, this process alone. `init()` gives the whole job's.

    `rank` is this one's number among `size`, and `local_rank` its number on its own machine. Every rank must call
    `broadcast`, `gather`, `barrier` and `on_first`, in the same order. Their values travel pickled.
    """

    rank: int
    size: int
    #: This rank's number among those on its machine.
    local_rank: int

    def __init__(self, communicator: Any = None) -> None:
        self._communicator = communicator
        self._collectives: dict[Backend, Collectives] = {}
        self.rank, self.size, self.local_rank = 0, 1, 0
        if communicator is not None:
            self.rank, self.size = communicator.rank, communicator.size
            self._machine = communicator.Split_type(import_module("mpi4py.MPI").COMM_TYPE_SHARED, self.rank)
            self.local_rank = self._machine.rank
            # The communicator's own methods cannot send a value of over 2 GiB with every MPI.
            self._pickling = import_module("mpi4py.util.pkl5").Intracomm(communicator)

    def __repr__(self) -> str:
        return f"World(rank={self.rank}, size={self.size})"

    def __reduce__(self) -> tuple[Any, ...]:
        if self.size > 1:
            raise ArgumentError("A world of several ranks cannot be copied or pickled. Call distributed.init() again.")
        return World, ()

    def device(self, kind: devices.device | str) -> devices.device:
        """This rank's device: "cuda" becomes the GPU of its local rank. One that has a number stays as it is."""
        wanted = devices.device(kind)
        count = 0 if self.size == 1 or wanted.index is not None else devices.package(wanted.type).count()
        # With one, the launcher has already hidden the other ranks' devices.
        return devices.device(wanted.type, self.local_rank % count) if count > 1 else wanted

    def share(self, count: int, least: int = 1) -> slice:
        """This rank's part of `count` rows. Parts are as even as can be; the last ranks get none, not under `least`."""
        require_count("share", "count", count, least=0)
        require_count("share", "least", least)
        each, extra = divmod(count, max(1, min(self.size, count // least)))
        start, stop = (min(rank * each + min(rank, extra), count) for rank in (self.rank, self.rank + 1))
        return slice(start, stop)

    def broadcast(self, value: T) -> T:
        """Rank 0's value, which must be picklable."""
        self._meet(BROADCAST)
        return value if self.size == 1 else self._pickling.bcast(value)

    def gather(self, value: T) -> list[T]:
        """Every rank's value, in the order of the ranks. Every rank gets the list."""
        return self._gather(GATHER, value)

    def _gather(self, purpose: int, value: T) -> list[T]:
        self._meet(purpose)
        return [value] if self.size == 1 else list(self._pickling.allgather(value))

    def barrier(self) -> None:
        """Wait until every rank is here."""
        self.gather(None)

    def on_first(self, function: Callable[[], T]) -> T:
        """Call `function` on rank 0 alone. Every rank gets its result, or its `GradcoreError` or `OSError`."""
        outcome: Any = None
        try:
            outcome = function() if self.rank == 0 else None, None
        except (GradcoreError, OSError) as error:
            self.broadcast((None, error))
            raise
        result, failure = self.broadcast(outcome)
        if failure is not None:
            raise failure
        return outcome[0] if self.rank == 0 else result  # type: ignore[no-any-return]

    def _meet(self, purpose: int) -> None:
        """Begin an exchange. Ranks that have come for different ones raise, where MPI would leave them waiting."""
        if self.size == 1:
            return
        if any(tape.position.acts for tape in tapes.on.values()):
            run_tapes()  # Collectives that are still waiting come first on every rank.
        purposes = bytearray(self.size)
        self._communicator.Allgather(bytes([purpose]), purposes)
        if purposes.count(purpose) < self.size:
            places = (f"rank {purposes.index(kind)} has reached {_MEETINGS[kind]}" for kind in dict.fromkeys(purposes))
            raise StateError(
                f"The ranks have parted: {', and '.join(places)}. Every rank must make the same calls, in order."
            )

    def _collectives_on(self, backend: Backend) -> Collectives:
        if backend not in self._collectives:
            if backend.device.type not in devices.kinds():
                raise DeviceError(f'Ranks cannot exchange arrays on {backend.device}. Use "cpu" or "cuda".')
            module = import_module(f"{devices.package(backend.device.type).__name__}.collectives")
            self._collectives[backend] = module.Collectives(backend, self._communicator)
        return self._collectives[backend]
