"""A loader's workers, taking turns in the calling process.

Each has what a forked one would have to itself: its data set's attributes, and the random streams.
"""

from __future__ import annotations

import copy
import random
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gradcore.core.context import changed
from gradcore.core.random import Generator
from gradcore.data.splits import draw_seed

_ENDED = object()


class WorkerInfo(NamedTuple):
    id: int
    num_workers: int
    seed: int
    dataset: Any


class _Turn(threading.local):
    info: WorkerInfo | None = None


_turn = _Turn()


def get_worker_info() -> WorkerInfo | None:
    """On a worker's turn, its `id`, `seed` and `dataset`, and `num_workers`. Otherwise None."""
    return _turn.info


def _swap(streams: tuple[Any, Any]) -> tuple[Any, Any]:
    """Give Python and NumPy these states, and return those that they had."""
    before = random.getstate(), np.random.get_state()
    random.setstate(streams[0])
    np.random.set_state(streams[1])
    return before


class Worker:
    def __init__(self, info: WorkerInfo) -> None:
        self._info, self._generator = info, Generator().manual_seed(info.seed)
        self._streams = random.Random(info.seed).getstate(), np.random.RandomState(info.seed % 2**32).get_state()

    def do(self, work: Callable[..., Any], *args: Any) -> Any:
        """`work(dataset, *args)`, on this worker's turn."""
        callers = _swap(self._streams)
        try:
            with changed(_turn, info=self._info), self._generator.use():
                return work(self._info.dataset, *args)
        finally:
            self._streams = _swap(callers)


def hire(
    count: int, dataset: Any, prepare: Callable[[int], object] | None, generator: Generator | None
) -> list[Worker]:
    first_seed = draw_seed(generator) >> 2
    workers = [Worker(WorkerInfo(n, count, first_seed + n, copy.copy(dataset))) for n in range(count)]
    for number, worker in enumerate(workers):
        if prepare is not None:
            worker.do(lambda dataset, number: prepare(number), number)
    return workers


def in_turns(workers: list[Worker], begin: Callable[[Any], Iterator[Any]]) -> Iterator[Any]:
    """A batch from each worker's stream in turn, until all have ended."""
    streams = {worker: worker.do(begin) for worker in workers}
    while streams:
        for worker, stream in list(streams.items()):
            if (batch := worker.do(lambda dataset, stream: next(stream, _ENDED), stream)) is _ENDED:
                del streams[worker]
            else:
                yield batch
