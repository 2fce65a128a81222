"""Getting host data to a GPU through pinned memory, so that the host need not wait for it."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from gradcore.core.backend import HostArray
from gradcore.core.errors import OutOfMemoryError
from gradcore.core.primitives import Array
from gradcore_cuda.gpu import Gpu

#: CuPy stages each upload in a pool of pinned buffers, which never shrinks. About twice this much is in flight at most.
_WINDOW_BYTES = 64 << 20


class Uploads:
    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._staged = 0
        #: An event after the uploads of the last full window.
        self._window_end: Any = None

    def copy(self, array: HostArray) -> Array:
        cupy = self._gpu.cupy
        with self._gpu.active():
            if array.nbytes > _WINDOW_BYTES:
                uploaded = cupy.ndarray(array.shape, array.dtype)
                uploaded.set(array)
                return uploaded
            self._staged += array.nbytes
            if self._staged > _WINDOW_BYTES:
                if self._window_end is not None:
                    self._window_end.synchronize()
                self._staged, self._window_end = array.nbytes, self._gpu.stream.record()
            # CuPy would fill a 0-d array, which takes a kernel, and takes -0.0 for 0.
            return cupy.array(array, order="C", ndmin=1).reshape(array.shape)

    def pin(self, array: HostArray) -> Array:
        """A copy that stays in the host's memory. Pinned memory has the same address on the GPU, so kernels read it."""
        cuda = self._gpu.cupy.cuda
        with self._gpu.active():
            try:
                pinned = cuda.PinnedMemory(array.nbytes)
            except RuntimeError as error:
                raise OutOfMemoryError(
                    f"{array.nbytes:,} bytes of data fit neither on cuda:{self._gpu.index} nor in pinned memory "
                    f"({error}). Use fewer rows, or a loop over a DataLoader, which uploads a batch at a time."
                ) from None
        buffer = memoryview((ctypes.c_char * array.nbytes).from_address(pinned.ptr))
        np.ndarray(array.shape, array.dtype, buffer)[...] = array
        memory = cuda.UnownedMemory(pinned.ptr, array.nbytes, pinned, self._gpu.index)
        return self._gpu.cupy.ndarray(array.shape, array.dtype, cuda.MemoryPointer(memory, 0))
