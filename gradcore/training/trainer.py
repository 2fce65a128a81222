"""`Trainer`: fit, evaluate and predict for any module."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from typing import Any

import numpy as np

from gradcore.core.backend import HostArray
from gradcore.core.context import changed, refuse_while_recording
from gradcore.core.devices import DeviceLike
from gradcore.core.errors import ArgumentError, DTypeError
from gradcore.core.random import Generator
from gradcore.core.tensor import Tensor
from gradcore.data.splits import draw_seed, split_rows
from gradcore.distributed import DataParallel, World
from gradcore.nn import Module
from gradcore.optim import AdamW, Optimizer
from gradcore.optim.groups import plain
from gradcore.training import schedules
from gradcore.training.fitting import Fit, Position, Record
from gradcore.training.folder import RunFolder
from gradcore.training.inference import Predictor, Probe, can_compile, in_mode, probe
from gradcore.training.objective import ClassWeight, Examples, Loss, Objective
from gradcore.training.problem import fingerprint
from gradcore.training.rows import Inputs, Rows, placed_inputs
from gradcore.training.scoring import Metrics, Scorer
from gradcore.training.settings import Settings
from gradcore.training.stepper import Stepper
from gradcore.training.threads import blas_threads, limited_blas

Callback = Callable[["Trainer", Record], object]


class Trainer:
    """Trains a model on arrays, which it keeps on the model's device. docs/training.md explains each argument."""

    def __init__(
        self,
        model: Module,
        loss: Loss | None = None,
        optimizer: Optimizer | None = None,
        *,
        epochs: int = 10,
        batch_size: int = 128,
        schedule: str | schedules.Schedule = "constant",
        accumulate: int = 1,
        clip_norm: float | None = None,
        shuffle: bool = True,
        metrics: Metrics | None = None,
        monitor: str = "loss",
        patience: int | None = None,
        min_delta: float = 0.0,
        restore_best: bool = True,
        callbacks: Sequence[Callback] = (),
        seed: int | None = None,
        device: DeviceLike = None,
        compile: bool | None = None,
        progress: bool = True,
        world: World | None = None,
        shard: bool = False,
    ) -> None:
        if not isinstance(model, Module) or not list(model.parameters()):
            raise DTypeError(f"A Trainer takes an nn.Module that has parameters, not this {type(model).__name__}.")
        if not isinstance(schedule, str) and not callable(schedule):
            raise DTypeError("schedule is a name, or a function from the optimizer and the steps to a scheduler.")
        self._settings = Settings(
            epochs=epochs,
            batch_size=batch_size,
            accumulate=accumulate,
            shuffle=shuffle,
            clip_norm=clip_norm,
            monitor=monitor,
            patience=patience,
            min_delta=min_delta,
            restore_best=restore_best,
            compile=compile,
        )
        self._schedule_name = schedule if isinstance(schedule, str) else "a function"
        self._schedule = schedules.named(schedule, epochs) if isinstance(schedule, str) else schedule
        self.model = model if device is None else model.to(device)
        self.optimizer = AdamW(model.parameters()) if optimizer is None else optimizer
        if not set(map(id, model.parameters())) & set(map(id, self.optimizer._parameters())):
            raise ArgumentError(
                "The optimizer holds none of this model's parameters. Build it from model.parameters()."
            )
        self._loss, self._metrics, self._callbacks, self._progress = loss, metrics, list(callbacks), progress
        self._seeds = None if seed is None else Generator().manual_seed(seed)
        self._world, self._shard, self._position = world or World(), shard, Position()
        #: Whether the latest fit ran compiled.
        self.compiled = False

    @property
    def history(self) -> list[Record]:
        """A record for each epoch of the latest fit."""
        return self._position.history

    @property
    def best_epoch(self) -> int | None:
        """The epoch, counted from 1, with the best monitored score."""
        return self._position.best_epoch

    def fit(
        self,
        inputs: Inputs,
        targets: Any,
        *,
        validation: float | tuple[Any, ...] | None = None,
        sample_weight: Any = None,
        class_weight: ClassWeight = None,
        out: str | os.PathLike[str] | None = None,
        resume: bool = False,
        overwrite: bool = False,
    ) -> list[Record]:
        """Train from the present weights, and return the history.

        `validation` is a share of the rows to set aside, or `(inputs, targets)` with optional weights.
        `out` is a run folder, which `resume` goes on with after a crash.
        """
        if out is None and resume:
            raise ArgumentError("resume=True needs the run folder, as out.")
        if isinstance(validation, tuple | list) and len(validation) in (2, 3):
            held_out: Rows | float | None = Rows(*validation)
        elif validation is None or isinstance(validation, float):
            held_out = validation
        else:
            raise ArgumentError("validation is a share of the rows, such as 0.1, or the pair (inputs, targets).")
        folder = None if out is None else RunFolder(out, resume=resume, overwrite=overwrite, world=self._world)
        self._fit(Rows(inputs, targets, sample_weight), held_out, class_weight, folder)
        return self.history

    def evaluate(self, inputs: Inputs, targets: Any, *, sample_weight: Any = None) -> dict[str, float]:
        """The mean loss and the metrics, in evaluation mode."""
        with self._looking_at(inputs) as (parts, seen):
            objective = Objective(self._loss, seen.outputs, targets)
            return self._scorer(objective, objective.examples(parts, targets, sample_weight), seen, 1, World())()

    def predict(self, inputs: Inputs) -> HostArray:
        """The model's outputs in evaluation mode, as a NumPy array."""
        with self._looking_at(inputs) as (parts, seen):
            return self._predictor(parts, seen, 1, World())()

    @contextmanager
    def _looking_at(self, inputs: Inputs) -> Iterator[tuple[list[Tensor], Probe]]:
        refuse_while_recording("use a Trainer", "It compiles its own step.")
        with changed(arena=None, grad_enabled=True), np.errstate(all="ignore"):
            parts = placed_inputs(inputs, next(self.model.parameters()))
            yield parts, probe(self.model, parts)

    def _predictor(self, inputs: list[Tensor], seen: Probe, passes: int, world: World) -> Predictor:
        repays = self._settings.compile is not False and seen.repays_inference(passes, len(inputs[0]))
        return Predictor(self.model, inputs, seen, repays and can_compile(seen.outputs), world)

    def _scorer(self, objective: Objective, examples: Examples, seen: Probe, passes: int, world: World) -> Scorer:
        return Scorer(self._predictor(examples.inputs, seen, passes, world), objective, examples, self._metrics)

    def _fit(
        self,
        rows: Rows,
        validation: Rows | float | None,
        class_weight: ClassWeight = None,
        folder: RunFolder | None = None,
        description: Mapping[str, Any] | None = None,
    ) -> None:
        """`description` tells this run from any other. By default it is worked out from the arguments."""
        settings, stored = self._settings, None if folder is None else folder.resumed()
        seed = self._world.broadcast(draw_seed(self._seeds))
        seed = stored["seed"] if stored and self._seeds is None else seed
        with self._looking_at(rows.inputs) as (inputs, seen), ExitStack() as stack:
            objective = Objective(self._loss, seen.outputs, rows.targets)
            examples, held_out = objective.examples(inputs, rows.targets, rows.weights, class_weight), None
            if isinstance(validation, Rows):
                parts = placed_inputs(validation.inputs, seen.outputs)
                held_out = objective.examples(parts, validation.targets, validation.weights)
            elif validation is not None:
                unweighted = objective.examples(inputs, rows.targets, rows.weights)
                kept, aside = split_rows(len(examples), validation, seed - 1, objective.strata(examples))
                examples, held_out = examples.select(kept), unweighted.select(aside)

            state = None
            if folder is not None:
                description = description or self._describe(examples, held_out, seed)
                stack.enter_context(folder.claimed({"seed": seed, **description}))
                state = folder.checkpoint()
            steps, batch_size = (
                settings.epochs * settings.batches(len(examples)),
                min(settings.batch_size, len(examples)),
            )
            before = {} if state is None else state["environment"]
            wanted = seen.repays_training(steps, batch_size) if settings.compile is None else settings.compile
            wanted = wanted and before.get("compiled", True)
            compiled = wanted and can_compile(seen.outputs)
            threads = before.get("threads") or (1 if compiled else blas_threads(seen.parameters * batch_size))
            stack.enter_context(limited_blas(threads))
            stack.enter_context(in_mode(self.model, True))
            stack.enter_context(_keeping_groups(self.optimizer))

            self._position = Position()
            parallel = DataParallel(self.model, self.optimizer, shard=self._shard, world=self._world)
            fit = Fit(
                parallel=parallel,
                optimizer=self.optimizer,
                scheduler=self._schedule(self.optimizer, steps),
                stepper=Stepper(parallel, objective, examples, settings, wanted),
                examples=examples,
                scorer=None
                if held_out is None
                else self._scorer(objective, held_out, seen, settings.epochs, self._world),
                settings=settings,
                seed=seed,
                folder=folder,
                environment={"device": str(seen.outputs.device), "compiled": compiled, "threads": threads},
                after_epoch=lambda record: any([callback(self, record) for callback in self._callbacks]),  # noqa: C419
                position=self._position,
            )
            if state is not None:
                fit.load(state)
            was_finished = self._position.finished
            fit.run(self._progress)
            self.compiled = before["compiled"] if was_finished else fit.stepper.compiled

    def _describe(self, examples: Examples, held_out: Examples | None, seed: int) -> dict[str, Any]:
        parts = [part for part in (examples, held_out) if part is not None]
        arrays = [t.numpy() for part in parts for t in (*part.inputs, part.targets)]
        settings = {name: value for name, value in asdict(self._settings).items() if name != "compile"}
        numbers = [{k: v for k, v in g.items() if isinstance(v, int | float | tuple)} for g in self.optimizer._groups()]
        return {
            "data": fingerprint(*arrays, *(part.weights for part in parts)),
            "model": {
                "layers": [type(module).__name__ for module in self.model.modules()],
                "shapes": {name: tensor.shape for name, tensor in self.model.state_dict().items()},
            },
            "settings": {
                **settings,
                "seed": seed,
                "loss": getattr(self._loss, "__name__", type(self._loss).__name__),
                "schedule": self._schedule_name,
                "optimizer": type(self.optimizer).__name__,
                **{f"{name} of group {n}": value for n, group in enumerate(numbers) for name, value in group.items()},
            },
        }


@contextmanager
def _keeping_groups(optimizer: Optimizer) -> Iterator[None]:
    """A schedule ends with its fit, so that the next one does not start from a rate of zero."""
    before = [plain(group) for group in optimizer.param_groups]
    try:
        yield
    finally:
        for group, settings in zip(optimizer.param_groups, before, strict=False):
            group.clear()
            group.update(settings)
