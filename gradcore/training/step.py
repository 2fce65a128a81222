"""The training step. It gathers its batch on the device, and adds up its loss there, so it never waits for a GPU.

Where nothing can tell, a short last batch is filled up with other rows at weight zero, so that one program serves a
whole run.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gradcore import nn
from gradcore.core import dtypes
from gradcore.core.backend import HostArray
from gradcore.core.encore import Encore
from gradcore.core.errors import needing_memory
from gradcore.core.op import evaluate, from_array, op, update_each
from gradcore.core.primitives import Array, Namespace
from gradcore.core.steps import Update
from gradcore.core.tensor import Tensor
from gradcore.data.gather import borrowed
from gradcore.distributed import DataParallel
from gradcore.ops import zeros
from gradcore.optim.stepping import RuleOptimizer
from gradcore.training.averaging import Average
from gradcore.training.compiling import Compilable
from gradcore.training.examples import Examples
from gradcore.training.objective import Objective, is_built_in
from gradcore.training.settings import Schedule, TrainerSettings
from gradcore.training.state import Learner


@op(public=False)
def _fetch(
    xp: Namespace, piece: Array, order: Array, weights: Array, scales: Array, *columns: Array, width: int
) -> Any:
    at = xp.full((1,), piece, dtype=xp.int64)
    rows, weight, scale = (xp.take(plan, at, axis=0)[0, ...] for plan in (order, weights, scales))
    return weight[:width], scale, *[xp.take(column, rows[:width], axis=0) for column in columns]


def _count_loss(xp: Namespace, total: Array, finite: Array, loss: Array) -> tuple[Array, Array]:
    total = total + xp.astype(loss, xp.float64)
    return total, finite + xp.astype(xp.abs(total) < math.inf, xp.int64)


_tally = Update("the epoch's loss", _count_loss, writes=(0, 1))


class Stepper:
    """An epoch is `batches` steps. In each, every rank runs its share of the batch in `accumulate` pieces."""

    def __init__(
        self,
        learner: Learner,
        parallel: DataParallel,
        objective: Objective,
        examples: Examples,
        settings: TrainerSettings,
        compiled: bool,
        schedule: Schedule,
    ) -> None:
        self._learner, self._parallel, self._objective, self._examples = learner, parallel, objective, examples
        self._clip_norm, self._columns = settings.clip_norm, list(map(borrowed, [examples.targets, *examples.inputs]))
        self._batch_size, self.batches = min(settings.batch_size, len(examples)), settings.batches(len(examples))
        self._pieces, self._ranks = min(settings.accumulate, self._batch_size), parallel.world.size
        self.piece = Compilable(self._run_or_repeat, compiled)
        #: For each piece's slots: the position in the epoch's order, and whether it is more than filling.
        self._slots, self._real = self._lay_out(parallel.world.rank)
        self._counts = self._real.sum(axis=1)
        #: For each batch: its rows on this rank, and on all.
        self._own_rows = self._counts.reshape(self.batches, -1).sum(axis=1)
        self._all_rows = np.minimum(len(examples) - np.arange(self.batches) * self._batch_size, self._batch_size)

        like, shape = next(parallel.model.parameters()), self._slots.shape
        self._backend, make = like._backend, functools.partial(zeros, device=like.device)
        #: For each piece: its rows, their weights, and the factor that turns their sum into a part of the batch's mean.
        self._plan = make(shape, dtype=dtypes.int64), make(shape, dtype=like.dtype), make(shape[0], dtype=like.dtype)
        #: The epoch's loss so far, and the batches after which that was still finite.
        self._total, self._finite = make(1, dtype=dtypes.float64), make(1, dtype=dtypes.int64)
        self._uploaded = [np.empty(0)] * len(self._plan)
        self._encore, self._schedule = Encore(self._backend), schedule
        self.average = Average(learner.optimizer._parameters(), settings.average) if settings.average else None
        self.begun = False

    @property
    def compiled(self) -> bool:
        return self.piece.compiled

    def _lay_out(self, rank: int) -> tuple[HostArray, HostArray]:
        # However a batch is divided, no piece is a lone row.
        width = max(-(-self._batch_size // (self._pieces * self._ranks)), min(self._batch_size, 2))
        within = np.arange(self._pieces * width) + rank * self._pieces * width
        slots = np.arange(self.batches)[:, None] * self._batch_size + within
        real = (within < self._batch_size) & (slots < len(self._examples))
        return (slots % len(self._examples)).reshape(-1, width), real.reshape(-1, width)

    def begin_epoch(self, order: HostArray, batch: int, total: float) -> None:
        """Visit the rows in `order`, from a given batch and with a given `total` so far."""
        rows, weights, masses = (
            order[self._slots],
            self._examples.loss_weights,
            self._objective.masses(self._examples.values),
        )
        #: What the epoch's total is divided by.
        self.mass = float((weights * masses).sum())
        # Weights are measured against the mean of all rows. Against a batch's own, a rare class would lose its weight.
        divisors = np.add.reduceat(masses[order], np.arange(0, len(order), self._batch_size))
        divisors *= self.mass / (masses.sum() or 1)
        scales = self._all_rows / np.maximum(self._own_rows, 1) / np.where(divisors > 0, divisors, 1)
        for n, values in enumerate((rows, weights[rows] * self._real, np.repeat(scales, self._pieces))):
            if not np.array_equal(values, self._uploaded[n]):
                self._put(self._plan[n], values)
                self._uploaded[n] = values
        self._look_at_model()
        self._put(self._total, total)
        self._put(self._finite, batch)
        self.begun = True

    def _look_at_model(self) -> None:
        """Once an epoch, since a callback may have changed it."""
        learner, width = self._learner, self._slots.shape[1]
        layers = list(learner.model.modules())
        normalizes = any(isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d) and layer.training for layer in layers)
        self._plain = self._objective.is_plain
        if self._plain and not normalizes and all(map(is_built_in, layers)):
            self._widths = [width] * len(self._counts)
        else:  # BatchNorm cannot train on a lone row.
            self._widths = [width if count == 1 and normalizes else count for count in self._counts.tolist()]
        parts = *layers, learner.optimizer, self._schedule
        hooked = any(p._hooks for p in learner.parameters())
        #: Whether none of the user's Python is in a step, which is then not worth running each time.
        self._own = self._plain and self._pieces == self._ranks == 1 and not hooked and all(map(is_built_in, parts))
        self._encore.rehearse()
        optimized = set(learner.optimizer._parameters())
        self._unoptimized = [p for p in learner.parameters() if p.requires_grad and p not in optimized]

    def _put(self, tensor: Tensor, values: Any) -> None:
        tensor._write(from_array(self._backend.from_host(np.asarray(values, tensor.dtype.numpy)), self._backend))

    def run(self, start: int, stop: int, after_step: Callable[[], object] | None) -> None:
        """Train on the epoch's batches from `start` up to `stop`, without waiting for the device."""
        rows = self._slots.shape[1]
        with needing_memory(f"a training step on {rows} rows", "Use a smaller batch or model, or raise accumulate."):
            for batch in range(start, stop):
                loss = None
                for piece in range(batch * self._pieces, (batch + 1) * self._pieces):
                    loss = self.piece.run(piece, loss)
                if after_step is not None:
                    after_step()

    def total(self) -> float:
        """The weighted sum of the losses in this epoch, averaged over the ranks."""
        return float(self._total.item())

    def finite_batches(self) -> int:
        return int(self._finite.item())

    def _run_or_repeat(self, piece: int, earlier: Tensor | None) -> Tensor | None:
        optimizer = self._learner.optimizer
        if not (self._own and isinstance(optimizer, RuleOptimizer)):
            return self._run_piece(piece, earlier)
        self._encore.run(lambda: self._run_piece(piece, None), [piece, self._widths[piece], *optimizer._settings()])
        return None

    def _run_piece(self, piece: int, earlier: Tensor | None) -> Tensor | None:
        """Add a piece's loss to that of the batch's `earlier` ones. The last piece takes the step, and gives None."""
        if not piece % self._pieces:
            self._learner.optimizer.zero_grad()
            for p in self._unoptimized:
                p.grad = None
        loss = earlier
        if self._widths[piece]:
            loss = self._backward(piece) if earlier is None else earlier + self._backward(piece)
        if (piece + 1) % self._pieces:
            return loss
        rows = 1.0
        if self._ranks > 1:
            # The ranks are averaged by their rows, which the scale has allowed for, and so must the loss.
            rows, everyones = (float(counts[piece // self._pieces]) for counts in (self._own_rows, self._all_rows))
            loss = None if loss is None else loss * (everyones / (max(rows, 1) * self._ranks))
        update_each(_tally, [(self._total, self._finite, self._parallel.step(loss, rows, self._clip_norm))])
        if self.average is not None:
            self.average.follow()
        return None

    def _backward(self, piece: int) -> Tensor:
        width = self._widths[piece]
        weights, scale, targets, *inputs = evaluate(_fetch, piece, *self._plan, *self._columns, width=width)
        outputs = self._parallel(*inputs)
        if width == 1 and outputs.shape[:1] != (1,):
            outputs = outputs.unsqueeze(0)  # The model's squeeze() has taken the rows' dimension too.
        if not self._plain and (count := int(self._counts[piece])) < width:
            outputs, targets, weights = outputs[:count], targets[:count], weights[:count]
        loss = self._objective.total(outputs, targets, weights)
        loss.backward(scale)
        return loss.detach()
