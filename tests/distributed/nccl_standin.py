"""A stand-in for `cupy.cuda.nccl`. The stand-in GPUs' memory is the host's, so MPI can move it."""

import ctypes

import numpy as np

from tests.cuda.standin import machine

NCCL_INT64, NCCL_FLOAT32, NCCL_FLOAT64, NCCL_SUM = 4, 7, 8, 0
_ELEMENTS = {NCCL_INT64: ctypes.c_int64, NCCL_FLOAT32: ctypes.c_float, NCCL_FLOAT64: ctypes.c_double}


def _everyone():
    from mpi4py import MPI

    return MPI.COMM_WORLD


def get_unique_id():
    return b"made by rank %d" % _everyone().rank


class NcclCommunicator:
    def __init__(self, ndev, commId, rank):
        self._ranks, self._device = _everyone().Dup(), machine.current.device
        assert (ndev, commId, rank) == (self._ranks.size, b"made by rank 0", self._ranks.rank)

    def _queue(self, collective, datatype, stream, *buffers):
        assert machine.current.device == self._device
        assert stream == machine.get_current_stream().ptr
        source, result = (np.ctypeslib.as_array((_ELEMENTS[datatype] * n).from_address(at)) for at, n in buffers)
        machine.get_current_stream().submit(lambda: collective(source.copy(), result), "collectives")

    def allReduce(self, sendbuf, recvbuf, count, datatype, op, stream):
        assert op == NCCL_SUM
        self._queue(self._ranks.Allreduce, datatype, stream, (sendbuf, count), (recvbuf, count))

    def reduceScatter(self, sendbuf, recvbuf, recvcount, datatype, op, stream):
        assert op == NCCL_SUM
        whole = recvcount * self._ranks.size
        self._queue(self._ranks.Reduce_scatter_block, datatype, stream, (sendbuf, whole), (recvbuf, recvcount))

    def allGather(self, sendbuf, recvbuf, count, datatype, stream):
        self._queue(self._ranks.Allgather, datatype, stream, (sendbuf, count), (recvbuf, count * self._ranks.size))
