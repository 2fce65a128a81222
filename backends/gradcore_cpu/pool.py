"""Aligned blocks that are reused once the last array in them is dropped."""

from __future__ import annotations

import ctypes
import weakref
from collections import defaultdict
from math import prod
from typing import Any

import numpy as np

from gradcore.core.backend import HostArray
from gradcore.core.errors import OutOfMemoryError
from gradcore.core.layout import Shape

ALIGNMENT = 64
#: Past this many idle bytes, blocks go back to the system.
_MOST_IDLE = 64 << 20


#: Where an ndarray keeps its data pointer: first after the object's header, in NumPy's stable C interface.
DATA_FIELD = object.__basicsize__


def address(array: HostArray) -> int:
    return ctypes.c_size_t.from_address(id(array) + DATA_FIELD).value


def _size_class(nbytes: int) -> int:
    """Round up by at most an eighth, so that similar requests share blocks."""
    step = max(ALIGNMENT, 1 << max(nbytes.bit_length() - 4, 0))
    return -(-max(nbytes, 1) // step) * step


class Pool:
    def __init__(self) -> None:
        self._idle: dict[int, list[memoryview]] = defaultdict(list)
        self._idle_bytes = 0

    def allocate(self, nbytes: int) -> HostArray:
        size = _size_class(nbytes)
        try:
            memory = self._idle[size].pop()
            self._idle_bytes -= size
        except IndexError:
            memory = aligned_memory(size).data
        # Views name this array as their base, so it dies with the last of them.
        block = np.frombuffer(memory, np.uint8)
        weakref.finalize(block, self._take_back, memory).atexit = False
        return block

    def empty(self, shape: Shape, dtype: np.dtype[Any]) -> HostArray:
        return np.ndarray(shape, dtype, self.allocate(prod(shape) * dtype.itemsize))

    def _take_back(self, memory: memoryview) -> None:
        if self._idle_bytes + len(memory) <= _MOST_IDLE:
            self._idle_bytes += len(memory)
            self._idle[len(memory)].append(memory)


def aligned_memory(size: int) -> HostArray:
    try:
        raw = np.empty(size + ALIGNMENT, np.uint8)
    except (MemoryError, ValueError):
        raise OutOfMemoryError(f"The system cannot supply {size:,} bytes.") from None
    start = -address(raw) % ALIGNMENT
    return raw[start : start + size]
