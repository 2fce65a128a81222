"""Finding CuPy and a GPU, and putting work on that GPU's one stream."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from gradcore.core.errors import DeviceError, OutOfMemoryError

#: What CuPy aligns its own blocks to. It covers cuBLAS's workspaces and any vector load.
ALIGNMENT = 512
TOOLKIT_REMEDY = 'run pip install "cupy-cuda13x[ctk]", or "cupy-cuda12x[ctk]" for CUDA 12'

_started_in: int | None = None


def _refuse_forked() -> None:
    if _started_in not in (None, os.getpid()):
        raise DeviceError(
            "CUDA was started before this process was forked, and cannot be used in it. "
            'Start workers with multiprocessing\'s "spawn" method.'
        )


def find() -> tuple[Any, int]:
    """CuPy and the number of GPUs, or an error that says which of the two is missing."""
    global _started_in
    _refuse_forked()
    try:
        import cupy
    except ImportError as error:
        problem = "is not installed" if error.name == "cupy" else f"failed to load ({str(error).strip()})"
        raise DeviceError(
            f'The device "cuda" needs CuPy, which {problem}. Run pip install "gradcore[cuda13]", '
            'or "gradcore[cuda12]" if nvidia-smi shows CUDA 12; or use the device "cpu".'
        ) from None
    try:
        count, problem = cupy.cuda.runtime.getDeviceCount(), "the driver lists none"
    except RuntimeError as error:
        count, problem = 0, str(error)
    if not count:
        raise DeviceError(
            f"CuPy is installed, but finds no GPU ({problem}). "
            'Check the driver with nvidia-smi, and CUDA_VISIBLE_DEVICES; or use the device "cpu".'
        )
    _started_in = os.getpid()
    return cupy, count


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
        self.lock = threading.RLock()
        #: False once capturing a graph has failed.
        self.captures = True

    @cached_property
    def capture_stream(self) -> Any:
        """The default stream cannot be captured. Nothing ever runs on this one."""
        return self.cupy.cuda.Stream(non_blocking=True)

    @contextmanager
    def active(self) -> Iterator[Any]:
        """Make the device and its stream current. Gives the stream that the caller had there."""
        _refuse_forked()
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
            return int(self.cupy.cuda.runtime.memGetInfo()[0] + self.cupy.get_default_memory_pool().free_bytes())

    def capability(self) -> int:
        return int(self.cupy.cuda.Device(self.index).compute_capability)

    def describe(self) -> str:
        properties = self.cupy.cuda.runtime.getDeviceProperties(self.index)
        return f"{properties['name'].decode()}, {properties['totalGlobalMem'] / 2**30:.0f} GiB, sm_{self.capability()}"
