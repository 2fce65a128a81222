"""Sums and gathers of NumPy arrays over the ranks of an mpi4py communicator."""

from __future__ import annotations

from typing import Any

from gradcore.core.backend import HostArray


class MpiCollectives:
    """Each method reads one dense array and fills another."""

    def __init__(self, communicator: Any) -> None:
        self._communicator = communicator

    def all_reduce(self, source: HostArray, result: HostArray) -> None:
        self._communicator.Allreduce(source, result)

    def reduce_scatter(self, source: HostArray, result: HostArray) -> None:
        self._communicator.Reduce_scatter_block(source, result)

    def all_gather(self, source: HostArray, result: HostArray) -> None:
        self._communicator.Allgather(source, result)
