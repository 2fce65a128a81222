"""Putting work on a GPU's one stream."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from gradcore.core.errors import DeviceError, OutOfMemoryError
from gradcore.core.interrupts import reentrant_lock
from gradcore_cuda.installation import find, refuse_forked

#: What CuPy aligns its own blocks to. It covers cuBLAS's workspaces and any vector load.
ALIGNMENT = 512


class Gpu:
    """One device. All work on it goes to its default stream.

    CuPy and PyTorch use that stream unless told otherwise, so shared arrays and pooled memory are in order already.
    """

    def __init__(self, index: int) -> None:
        self.cupy, count = find()
        if index >= count:
            raise DeviceError(f"There is no cuda:{index}. This machine has {count}: use cuda:0 to cuda:{count - 1}.")
        self.index = index
        self.stream = self.cupy.cuda.Stream.null
        #: Held while a step is launched or captured, since steps share a cuBLAS handle.
        self.lock = reentrant_lock()
        #: False once capturing a graph has failed.
        self.captures = True

    @cached_property
    def capture_stream(self) -> Any:
        """The default stream cannot be captured. Nothing ever runs on this one."""
        return self.cupy.cuda.Stream(non_blocking=True)

    @contextmanager
    def active(self) -> Iterator[Any]:
        """Make the device and its stream current. Gives the stream that the caller had there."""
        refuse_forked()
        cuda = self.cupy.cuda
        with cuda.Device(self.index):
            # Not `with self.stream`, which on leaving would forget a stream that the caller chose with use().
            theirs = cuda.get_current_stream()
            self.stream.use()
            try:
                yield theirs
            except cuda.memory.OutOfMemoryError as error:
                raise OutOfMemoryError(
                    f"cuda:{self.index} is full: {error} Use a smaller batch or model, or drop unused tensors."
                ) from None
            finally:
                theirs.use()

    def allocate(self, nbytes: int) -> Any:
        # From the pool itself: an arena that grows is the current allocator at the time.
        with self.active():
            return self.cupy.get_default_memory_pool().malloc(max(nbytes, 1))

    def free_bytes(self) -> int:
        with self.active():
            pool, unclaimed = self.cupy.get_default_memory_pool(), self.cupy.cuda.runtime.memGetInfo()[0]
            if limit := pool.get_limit():
                unclaimed = min(unclaimed, limit - pool.total_bytes())
            return int(max(unclaimed + pool.free_bytes(), 0))

    def capability(self) -> int:
        return int(self.cupy.cuda.Device(self.index).compute_capability)

    def describe(self) -> str:
        properties = self.cupy.cuda.runtime.getDeviceProperties(self.index)
        return f"{properties['name'].decode()}, {properties['totalGlobalMem'] / 2**30:.0f} GiB, sm_{self.capability()}"
