"""In place of `cupy.cuda.nccl`. The mock GPUs' memory is the host's, so MPI can move it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tests.cuda.mock import machine
from tests.cuda.mock.native import Violation

NCCL_INT64, NCCL_FLOAT32, NCCL_FLOAT64, NCCL_SUM = 4, 7, 8, 0
_ELEMENTS = {NCCL_INT64: "int64", NCCL_FLOAT32: "float32", NCCL_FLOAT64: "float64"}


def _everyone() -> Any:
    from mpi4py import MPI

    return MPI.COMM_WORLD


def get_unique_id() -> bytes:
    return b"made by rank %d" % _everyone().rank


class NcclCommunicator:
    def __init__(self, ndev: int, commId: bytes, rank: int) -> None:
        self._ranks, self._device = _everyone().Dup(), machine.current.device
        if (ndev, commId, rank) != (self._ranks.size, b"made by rank 0", self._ranks.rank):
            raise Violation(f"Rank {self._ranks.rank} joined {commId!r} as {rank} of {ndev}.")

    def _queue(
        self, collective: Callable[..., None], datatype: int, op: int, stream: int, *ends: tuple[int, int]
    ) -> None:
        if machine.current.device != self._device or op != NCCL_SUM:
            raise Violation(f"A collective with the op {op} was queued on device {machine.current.device}.")

        def work() -> None:
            source, result = (machine.view(address, _ELEMENTS[datatype], (count,)) for address, count in ends)
            collective(source.copy(), result)

        machine.submit(stream, work, "collectives")

    def allReduce(self, sendbuf: int, recvbuf: int, count: int, datatype: int, op: int, stream: int) -> None:
        self._queue(self._ranks.Allreduce, datatype, op, stream, (sendbuf, count), (recvbuf, count))

    def reduceScatter(self, sendbuf: int, recvbuf: int, recvcount: int, datatype: int, op: int, stream: int) -> None:
        whole = recvcount * self._ranks.size
        self._queue(self._ranks.Reduce_scatter_block, datatype, op, stream, (sendbuf, whole), (recvbuf, recvcount))

    def allGather(self, sendbuf: int, recvbuf: int, count: int, datatype: int, stream: int) -> None:
        whole = count * self._ranks.size
        self._queue(self._ranks.Allgather, datatype, NCCL_SUM, stream, (sendbuf, count), (recvbuf, whole))
