"""The state of a machine with two GPUs, whose memory is the host's and whose work is done as soon as it is queued."""

from __future__ import annotations

import ctypes
import functools
import itertools
import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from types import SimpleNamespace
from typing import Any, NamedTuple, NoReturn, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tests.cuda.mock.native import EVERY_DEVICE, Violation, library

T = TypeVar("T")
Work = Callable[[], None]

DEVICES = 2
MEMORY = 16 << 30
#: Fresh memory reads as NaN or -1, up to this much of each block.
_MOST_POISONED = 16 << 20


@functools.cache
def _libc() -> ctypes.CDLL:
    """Not loaded on import, which happens on Windows too."""
    libc = ctypes.CDLL(None)
    libc.aligned_alloc.argtypes, libc.aligned_alloc.restype = [ctypes.c_size_t] * 2, ctypes.c_void_p
    libc.free.argtypes = [ctypes.c_void_p]
    return libc


class Status(IntEnum):
    """The runtime's errors that a program may handle."""

    INVALID_VALUE = 1
    MEMORY_ALLOCATION = 2
    INVALID_CONFIGURATION = 9
    INVALID_DEVICE = 101
    INVALID_HANDLE = 400
    ILLEGAL_STATE = 401
    CAPTURE_UNSUPPORTED = 900
    CAPTURE_INVALIDATED = 901
    CAPTURE_IMPLICIT = 906


def refuse(status: Status) -> NoReturn:
    from cupy_backends.cuda.api.runtime import CUDARuntimeError

    raise CUDARuntimeError(status.value)


@dataclass
class Log:
    """What tests can see."""

    #: "uploads", "downloads", "copies", "fills", "waits", "kernels", "products", "collectives", "captures", "graphs"
    #: and "compilations". Work inside a graph counts only as the graph.
    counts: Counter[str] = field(default_factory=Counter)
    #: Each kernel launched or captured, with its number of blocks.
    launches: list[tuple[str, int]] = field(default_factory=list)
    #: Pairs of streams, of which the first was made to wait for the second.
    orderings: list[tuple[int, int]] = field(default_factory=list)

    def clear(self) -> None:
        for record in vars(self).values():
            record.clear()


log = Log()


class _Thread(threading.local):
    device = 0
    capturing: Stream | None = None
    watches_pool = False


current = _Thread()

# Handles

_objects: dict[int, object] = {}
_handles = itertools.count(16)


def new_handle(thing: object) -> int:
    _objects[handle := next(_handles)] = thing
    return handle


def find(kind: type[T], handle: int) -> T:
    found = _objects.get(handle)
    if not isinstance(found, kind):
        raise Violation(f"{handle} is not the handle of a live {kind.__name__}.")
    return found


def destroy(kind: type[T], handle: int) -> T:
    found = find(kind, handle)
    del _objects[handle]
    return found


# Memory


class Allocation(NamedTuple):
    nbytes: int
    device: int


allocations: dict[int, Allocation] = {}
#: The bytes that each device has, and that can be pinned. Tests may lower them.
capacity = dict.fromkeys([*range(DEVICES), EVERY_DEVICE], MEMORY)


def used(device: int) -> int:
    return sum(allocation.nbytes for allocation in list(allocations.values()) if allocation.device == device)


def lend(address: int, nbytes: int, device: int) -> None:
    """Let a device's kernels touch this memory."""
    ctypes.memset(address, 0xFF, min(nbytes, _MOST_POISONED))
    library().add_allocation(address, nbytes, device)


def allocate(nbytes: int, device: int) -> int:
    if used(device) + nbytes > capacity[device]:
        refuse(Status.MEMORY_ALLOCATION)
    address: int = _libc().aligned_alloc(512, (nbytes // 512 + 1) * 512)
    allocations[address] = Allocation(nbytes, device)
    lend(address, nbytes, device)
    return address


def free(address: int) -> None:
    if address not in allocations:
        raise Violation(f"{address:#x} was freed, but is not a live allocation.")
    library().remove_allocations(address, allocations.pop(address).nbytes)
    _libc().free(address)


def owner(address: int) -> int | None:
    """A device, `EVERY_DEVICE` for pinned memory, or None for any other."""
    return next((n for n in (EVERY_DEVICE, *range(DEVICES)) if library().is_allocated(address, 1, n)), None)


def require_live(address: int, nbytes: int, device: int) -> None:
    if nbytes and not library().is_allocated(address, nbytes, device):
        raise Violation(f"{nbytes} bytes at {address:#x} are outside any live allocation of device {device}.")


def view(address: int, dtype: DTypeLike, shape: tuple[int, ...], strides: tuple[int, ...] = ()) -> NDArray[Any]:
    """The current device's memory as an array. `strides` count elements, and default to row-major."""
    kind = np.dtype(dtype)
    steps = tuple(stride * kind.itemsize for stride in strides) or None
    interface = {"shape": shape, "typestr": kind.str, "data": (address, False), "strides": steps, "version": 3}
    array = np.asarray(SimpleNamespace(__array_interface__=interface)) if all(shape) else np.empty(shape, kind)
    low, high = np.lib.array_utils.byte_bounds(array)
    require_live(low, (high - low) * bool(array.size), current.device)
    return array


# Streams


@dataclass(eq=False)
class Stream:
    device: int
    #: Whether it keeps in order with the default stream.
    blocking: bool = True
    #: During a capture, the work so far.
    captured: list[Work] | None = None
    invalidated: bool = False


def stream_of(handle: int) -> Stream:
    """0 and 1 both name the current device's default stream."""
    return Stream(current.device) if handle in (0, 1) else find(Stream, handle)


def refuse_during_capture(status: Status = Status.CAPTURE_UNSUPPORTED) -> None:
    """Stricter than a driver's relaxed mode, which lets the capturing thread wait for other streams."""
    if current.capturing is not None:
        current.capturing.invalidated = True
        refuse(status)


def submit(handle: int, work: Work, kind: str) -> None:
    stream = stream_of(handle)
    if stream.device != current.device:
        refuse(Status.INVALID_HANDLE)
    if stream.captured is not None:
        if stream.invalidated:
            refuse(Status.CAPTURE_INVALIDATED)
        stream.captured.append(work)
        return
    if handle in (0, 1) and current.capturing is not None and current.capturing.blocking:
        refuse_during_capture(Status.CAPTURE_IMPLICIT)
    log.counts[kind] += 1
    work()
