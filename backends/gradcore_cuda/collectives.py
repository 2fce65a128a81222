"""Sums and gathers of CuPy arrays over the ranks of an mpi4py communicator, by NCCL."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from gradcore.core.errors import DeviceError
from gradcore.core.primitives import Array
from gradcore_cuda.backend import CudaBackend


class Collectives:
    """See `gradcore.distributed.world.Collectives`. Each method only queues work, on the current stream."""

    def __init__(self, backend: CudaBackend, communicator: Any) -> None:
        self._cuda = backend.cupy.cuda
        try:
            self._nccl = import_module("cupy.cuda.nccl")
            identity = self._nccl.get_unique_id() if communicator.rank == 0 else None
        except (ImportError, AttributeError, RuntimeError) as error:
            raise DeviceError(
                f"Training on several GPUs needs NCCL, which CuPy could not load ({error}). "
                "Run pip install nvidia-nccl-cu13, or nvidia-nccl-cu12 for CUDA 12."
            ) from None
        identity = communicator.bcast(identity)
        with backend.gpu.active():
            self._ranks = self._nccl.NcclCommunicator(communicator.size, identity, communicator.rank)

    def _queue(self, collective: Any, source: Array, result: Array, count: int, *op: int) -> None:
        element = getattr(self._nccl, f"NCCL_{source.dtype.name.upper()}")
        collective(source.data.ptr, result.data.ptr, count, element, *op, self._cuda.get_current_stream().ptr)

    def all_reduce(self, source: Array, result: Array) -> None:
        self._queue(self._ranks.allReduce, source, result, source.size, self._nccl.NCCL_SUM)

    def reduce_scatter(self, source: Array, result: Array) -> None:
        self._queue(self._ranks.reduceScatter, source, result, result.size, self._nccl.NCCL_SUM)

    def all_gather(self, source: Array, result: Array) -> None:
        self._queue(self._ranks.allGather, source, result, source.size)
