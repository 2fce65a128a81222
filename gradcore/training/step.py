"""The training step. It gathers its batch on the device, and adds up its loss there, so it never waits for a GPU.

Every batch has the same shape, so one program serves a whole run. A short last batch is filled up with rows from the
start of the epoch, at weight zero. They add nothing to the loss, and they give BatchNorm a whole batch.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gradcore.core import dtypes
from gradcore.core.backend import HostArray
from gradcore.core.op import evaluate, from_array, op, update_each
from gradcore.core.primitives import Array, Namespace
from gradcore.core.steps import Update
from gradcore.core.tensor import Tensor
from gradcore.data.gather import borrowed
from gradcore.distributed import DataParallel
from gradcore.ops import zeros
from gradcore.training.evaluation import Compilable
from gradcore.training.examples import Examples, Objective
from gradcore.training.settings import TrainerSettings


@op(public=False)
def _fetch(xp: Namespace, piece: Array, order: Array, weights: Array, scales: Array, *columns: Array) -> Any:
    at = xp.full((1,), piece, dtype=xp.int64)
    rows, weight, scale = (xp.take(plan, at, axis=0)[0, ...] for plan in (order, weights, scales))
    return weight, scale, *[xp.take(column, rows, axis=0) for column in columns]


def _count_loss(xp: Namespace, total: Array, finite: Array, loss: Array) -> tuple[Array, Array]:
    total = total + xp.astype(loss, xp.float64)
    return total, finite + xp.astype(xp.abs(total) < math.inf, xp.int64)


_tally = Update("the epoch's loss", _count_loss, writes=(0, 1))


class Stepper:
    """An epoch is `batches` steps. In each, every rank runs its share of the batch in `accumulate` pieces."""

    def __init__(
        self,
        parallel: DataParallel,
        objective: Objective,
        examples: Examples,
        settings: TrainerSettings,
        compiled: bool,
    ) -> None:
        self._parallel, self._objective, self._examples = parallel, objective, examples
        self._clip_norm, self._columns = settings.clip_norm, list(map(borrowed, [examples.targets, *examples.inputs]))
        self._batch_size, self.batches = min(settings.batch_size, len(examples)), settings.batches(len(examples))
        self._pieces, self._ranks = min(settings.accumulate, self._batch_size), parallel.world.size
        self._uniform = np.ptp(examples.weights) == 0 and np.ptp(examples.masses) == 0
        self._piece = Compilable(self._run_piece, compiled)
        #: For each piece's slots: the position in the epoch's order, and whether it is more than filling.
        self._slots, self._real = self._lay_out(parallel.world.rank)

        like, shape = next(parallel.model.parameters()), self._slots.shape
        self._backend, make = like._backend, functools.partial(zeros, device=like.device)
        #: For each piece: its rows, their weights, and the factor that turns their sum into a part of the batch's mean.
        self._plan = make(shape, dtype=dtypes.int64), make(shape, dtype=like.dtype), make(shape[0], dtype=like.dtype)
        #: The epoch's loss so far, and the batches after which that was still finite.
        self._total, self._finite = make(1, dtype=dtypes.float64), make(1, dtype=dtypes.int64)
        self.begun = False

    @property
    def compiled(self) -> bool:
        return self._piece.compiled

    def _lay_out(self, rank: int) -> tuple[HostArray, HostArray]:
        # However a batch is divided, no piece is a lone row.
        width = max(-(-self._batch_size // (self._pieces * self._ranks)), min(self._batch_size, 2))
        within = np.arange(self._pieces * width) + rank * self._pieces * width
        slots = np.arange(self.batches)[:, None] * self._batch_size + within
        real = (within < self._batch_size) & (slots < len(self._examples))
        return (slots % len(self._examples)).reshape(-1, width), real.reshape(-1, width)

    def begin_epoch(self, order: HostArray, batch: int, total: float) -> None:
        """Visit the rows in `order`, from a given batch and with a given `total` so far."""
        rows, examples = order[self._slots], self._examples
        self._put(self._plan[0], rows)
        if not self.begun or not self._uniform:
            masses = np.add.reduceat(examples.masses[order], np.arange(0, len(order), self._batch_size))
            self._put(self._plan[1], examples.weights[rows] * self._real)
            self._put(self._plan[2], np.repeat(self._ranks / np.where(masses > 0, masses, 1), self._pieces))
        self._put(self._total, total)
        self._put(self._finite, batch)
        self.begun = True

    def _put(self, tensor: Tensor, values: Any) -> None:
        tensor._write(from_array(self._backend.from_host(np.asarray(values, tensor.dtype.numpy)), self._backend))

    def run(self, start: int, stop: int, after_step: Callable[[], object] | None) -> None:
        """Train on the epoch's batches from `start` up to `stop`, without waiting for the device."""
        for batch in range(start, stop):
            loss = None
            for piece in range(batch * self._pieces, (batch + 1) * self._pieces):
                loss = self._piece.run(piece, loss)
            if after_step is not None:
                after_step()

    def total(self) -> float:
        """The weighted sum of the losses in this epoch, averaged over the ranks."""
        return float(self._total.item())

    def finite_batches(self) -> int:
        return int(self._finite.item())

    def _run_piece(self, piece: int, earlier: Tensor | None) -> Tensor | None:
        """Add a piece's loss to that of the batch's `earlier` ones. The last piece takes the step, and gives None."""
        parallel = self._parallel
        weights, scale, targets, *inputs = evaluate(_fetch, piece, *self._plan, *self._columns)
        if earlier is None and parallel.optimizer is not None:
            parallel.optimizer.zero_grad()
        outputs = parallel(*inputs)
        if not self._objective.by_row:
            counted = max(int(self._real[piece].sum()), 1)
            outputs, targets = outputs[:counted], targets[:counted]
        loss = self._objective.total(outputs, targets, weights)
        loss.backward(scale)
        if earlier is not None:
            loss = earlier + loss.detach()
        if (piece + 1) % self._pieces:
            return loss.detach()
        # The scale has already weighted this rank's rows, so the ranks count alike.
        update_each(_tally, [(self._total, self._finite, parallel.step(loss, 1.0, self._clip_norm))])
        return None
