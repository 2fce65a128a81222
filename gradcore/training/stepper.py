"""The training step. It takes and returns no tensors: it finds its batch on the device, and adds up its loss there.

Every batch has the same shape, so one recording serves a whole run. A short last batch is filled up with rows from the
start of the epoch, at weight zero. They add nothing to the loss, and they give BatchNorm a whole batch.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gradcore.core import dtypes
from gradcore.core.autograd import evaluate
from gradcore.core.backend import HostArray
from gradcore.core.op import wrap
from gradcore.core.primitives import Array, Namespace
from gradcore.nn import Module
from gradcore.nn.utils import clip_grad_norm_
from gradcore.ops import zeros
from gradcore.optim import Optimizer
from gradcore.training.inference import Compilable
from gradcore.training.objective import Examples, Objective
from gradcore.training.settings import Settings


def _fetch(xp: Namespace, cursor: Array, order: Array, weights: Array, scales: Array, *columns: Array) -> Any:
    rows, weight, scale = (xp.take(plan, cursor, axis=0)[0, ...] for plan in (order, weights, scales))
    return weight, scale, *[xp.take(column, rows, axis=0) for column in columns]


def _tally(xp: Namespace, cursor: Array, total: Array, finite: Array, loss: Array) -> Any:
    total = total + xp.astype(loss, xp.float64)
    return cursor + 1, total, finite + xp.astype(xp.abs(total) < math.inf, xp.int64)


class Stepper:
    """An epoch is `batches` steps, and a step is `accumulate` pieces."""

    def __init__(
        self,
        model: Module,
        objective: Objective,
        optimizer: Optimizer,
        examples: Examples,
        settings: Settings,
        compiled: bool,
    ) -> None:
        self._model, self._objective, self._optimizer, self._examples = model, objective, optimizer, examples
        self._clip_norm, self._columns = settings.clip_norm, [examples.targets, *examples.inputs]
        self._batch_size, self.batches = min(settings.batch_size, len(examples)), settings.batches(len(examples))
        self._pieces = min(settings.accumulate, self._batch_size)
        self._uniform = np.ptp(examples.weights) == 0 and np.ptp(examples.masses) == 0
        self._piece = Compilable(self._run_piece, compiled, demanded=bool(settings.compile))

        like, shape = next(model.parameters()), (self.batches * self._pieces, -(-self._batch_size // self._pieces))
        self._backend = like._backend
        self._plan = [
            zeros(shape, dtype=dtypes.int64, device=like.device),
            zeros(shape, dtype=like.dtype, device=like.device),
            zeros(shape[:1], dtype=like.dtype, device=like.device),
        ]
        #: The next piece, the epoch's loss so far, and the pieces after which that was still finite.
        self._counters = [zeros(1, dtype=d, device=like.device) for d in (dtypes.int64, dtypes.float64, dtypes.int64)]
        #: For each piece's slots: the position in the epoch's order, and whether it is more than filling.
        self._slots, self._real = self._lay_out(shape)
        self.begun = False

    @property
    def compiled(self) -> bool:
        return self._piece.compiled

    def _lay_out(self, shape: tuple[int, int]) -> tuple[HostArray, HostArray]:
        within = np.arange(self._pieces * shape[1])
        slots = np.arange(self.batches)[:, None] * self._batch_size + within
        real = (within < self._batch_size) & (slots < len(self._examples))
        return (slots % len(self._examples)).reshape(shape), real.reshape(shape)

    def begin_epoch(self, order: HostArray, batch: int, total: float) -> None:
        """Visit the rows in `order`, from a given batch and with a given loss so far."""
        rows, examples = order[self._slots], self._examples
        values = [rows]
        if not self.begun or not self._uniform:
            masses = np.add.reduceat(examples.masses[order], np.arange(0, len(order), self._batch_size))
            scales = np.repeat(1 / np.where(masses > 0, masses, 1), self._pieces)
            values += [examples.weights[rows] * self._real, scales]
        self.begun, first = True, batch * self._pieces
        counts = [np.array([value]) for value in (first, total, first)]
        for tensor, value in (*zip(self._plan, values, strict=False), *zip(self._counters, counts, strict=True)):
            tensor._write(self._backend.from_host(value.astype(tensor.dtype.numpy, copy=False)))

    def run(self, start: int, stop: int, after_step: Callable[[], object] | None) -> None:
        """Train on the epoch's batches from `start` up to `stop`, without waiting for the device."""
        piece, pieces, by_row = self._piece, self._pieces, self._objective.by_row
        for batch in range(start, stop):
            if pieces == 1 and by_row:
                piece.run()
            else:
                for n in range(pieces):
                    counted = None if by_row else max(int(self._real[batch * pieces + n].sum()), 1)
                    piece.run(n == 0, n == pieces - 1, counted)
            if after_step is not None:
                after_step()

    def total(self) -> float:
        """The weighted sum of the losses in this epoch."""
        return float(self._counters[1].item())

    def finite_batches(self) -> int:
        return int(self._counters[2].item()) // self._pieces

    def _run_piece(self, first: bool = True, last: bool = True, counted: int | None = None) -> None:
        backend, counters = self._backend, self._counters
        fetched = evaluate(backend, _fetch, [t._read() for t in (counters[0], *self._plan, *self._columns)], {})
        weights, scale, targets, *inputs = (wrap(array, backend) for array in fetched)
        if first:
            self._optimizer.zero_grad()
        outputs = self._model(*inputs)
        if counted is not None:
            outputs, targets = outputs[:counted], targets[:counted]
        loss = self._objective.total(outputs, targets, weights)
        loss.backward(scale)
        tallies = evaluate(backend, _tally, [t._read() for t in (*counters, loss)], {})
        for counter, value in zip(counters, tallies, strict=True):
            counter._write(value)
        if last:
            if self._clip_norm is not None:
                clip_grad_norm_(self._optimizer._parameters(), self._clip_norm)
            self._optimizer.step()
