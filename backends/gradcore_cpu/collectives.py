"""Sums and gathers of NumPy arrays over the ranks of an mpi4py communicator."""

from __future__ import annotations

from typing import Any

from mpi4py import MPI

from gradcore.core.backend import Backend, HostArray


class Collectives:
    """See `gradcore.distributed.world.Collectives`."""

    def __init__(self, backend: Backend, communicator: Any) -> None:
        self._communicator = communicator

    def all_reduce(self, source: HostArray, result: HostArray) -> None:
        # MPI wants all ranks to reduce in place or none, and one may be replaying while another runs eagerly.
        if source is not result:
            result[...] = source
        self._communicator.Allreduce(MPI.IN_PLACE, result)

    def reduce_scatter(self, source: HostArray, result: HostArray) -> None:
        self._communicator.Reduce_scatter_block(source, result)

    def all_gather(self, source: HostArray, result: HostArray) -> None:
        self._communicator.Allgather(source, result)
