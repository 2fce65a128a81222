"""`Trainer`: fit, evaluate and predict for any module."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from gradcore.core.arena import outside_arenas
from gradcore.core.backend import HostArray
from gradcore.core.devices import DeviceLike
from gradcore.core.errors import ArgumentError, DataError, DTypeError, StateError
from gradcore.core.grad_mode import enable_grad
from gradcore.core.random import Generator
from gradcore.core.tape import op_by_op
from gradcore.core.tensor import Tensor
from gradcore.data.splits import draw_seed, split_rows
from gradcore.distributed import DataParallel, World
from gradcore.nn import Module
from gradcore.optim import AdamW, Optimizer
from gradcore.training import environment
from gradcore.training.environment import can_compile, limited_blas
from gradcore.training.evaluation import Metrics, Predictor, Probe, Scorer, probe
from gradcore.training.examples import Examples, Inputs, Rows, placed_inputs, require_finite
from gradcore.training.fitting import DivergenceError, Fit, Position, Record
from gradcore.training.objective import ClassWeight, Loss, Objective
from gradcore.training.problem import fingerprint
from gradcore.training.run_folder import RunFolder
from gradcore.training.settings import LoopSettings, Schedule, TrainerSettings, named_schedule
from gradcore.training.state import Learner, modes_of, set_modes, training
from gradcore.training.step import Stepper

Callback = Callable[["Trainer", Record], object]


class Trainer:
    """Trains a module that returns one tensor, with an output for each row, on arrays that it keeps on its device.

    | Argument | Meaning |
    |---|---|
    | `loss` | A module or function of `(outputs, targets)`. By default cross-entropy for labels, else squared error. |
    | `optimizer` | By default `AdamW(model.parameters())`. |
    | `schedule` | A name from docs/training.md, or a function from the optimizer and the run's steps to a scheduler. |
    | `accumulate` | The pieces that each batch is run in. |
    | `clip_norm` | The largest norm of the whole gradient. |
    | `shuffle` | Whether each epoch has a new order. |
    | `metrics` | A function from outputs and targets, as NumPy arrays, to a dict of scores. |
    | `monitor` | The score that picks the best epoch, with or without `val_` before it. |
    | `maximize` | Whether more of that score is better. Needed for a score of your own. |
    | `patience`, `min_delta` | Stop after this many epochs without an improvement of more than this. |
    | `restore_best` | With validation rows, end with all that was trained as it was in the best epoch. |
    | `average` | Score and keep a running mean of the weights, which spans this share of the steps so far. |
    | `callbacks` | Functions of `(trainer, record)`, called after each epoch. A true result stops training. |
    | `seed` | Decides the split, the orders and dropout. By default it is drawn from the global generator. |
    | `device` | Moves the model there. |
    | `compile` | True, False, or None to compile if that repays it. |
    | `progress` | Show a bar, if stderr is a terminal. |
    | `world`, `shard` | The ranks to train on, and whether they divide the optimizer's state. |

    A loss with `reduction="sum"` is refused. The attributes `model` and `optimizer` are those that it trains with, and
    `compiled` says whether the latest fit ran compiled. Each method leaves the model in the modes that it had.
    """

    def __init__(
        self,
        model: Module,
        loss: Loss | None = None,
        optimizer: Optimizer | None = None,
        *,
        epochs: int = LoopSettings.epochs,
        batch_size: int = LoopSettings.batch_size,
        schedule: str | Schedule = "constant",
        accumulate: int = LoopSettings.accumulate,
        clip_norm: float | None = LoopSettings.clip_norm,
        shuffle: bool = True,
        metrics: Metrics | None = None,
        monitor: str = LoopSettings.monitor,
        maximize: bool | None = None,
        patience: int | None = LoopSettings.patience,
        min_delta: float = 0.0,
        restore_best: bool = LoopSettings.restore_best,
        average: float = LoopSettings.average,
        callbacks: Sequence[Callback] = (),
        seed: int | None = None,
        device: DeviceLike = None,
        compile: bool | None = None,
        progress: bool = True,
        world: World | None = None,
        shard: bool = False,
    ) -> None:
        _require_kinds(model, loss, optimizer, schedule, metrics, callbacks)
        self._settings = TrainerSettings(
            epochs=epochs,
            batch_size=batch_size,
            accumulate=accumulate,
            shuffle=shuffle,
            clip_norm=clip_norm,
            monitor=monitor.removeprefix("val_"),
            maximize=maximize,
            patience=patience,
            min_delta=min_delta,
            restore_best=restore_best,
            average=average,
            compile=compile,
        )
        self._schedule_name = schedule if isinstance(schedule, str) else "a function"
        self._schedule = named_schedule(schedule, epochs) if isinstance(schedule, str) else schedule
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
        """A dict for each epoch of the latest fit: `epoch`, `loss`, `val_` scores, its last `lr`, `seconds` so far."""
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
        `class_weight` is "balanced", or a dict from labels to weights.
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
        """A dict of the mean loss and the scores, in evaluation mode."""
        with self._looking_at(inputs) as (parts, seen):
            objective = Objective(self._loss, seen.outputs, targets)
            return self._scorer(objective, objective.examples(parts, targets, sample_weight), seen, 1, World())()

    def predict(self, inputs: Inputs) -> HostArray:
        """The model's outputs in evaluation mode, as a NumPy array. Rows run in chunks of bounded memory."""
        with self._looking_at(inputs) as (parts, seen):
            return self._predictor(parts, seen, 1, World())()

    @contextmanager
    def _looking_at(self, inputs: Inputs) -> Iterator[tuple[list[Tensor], Probe]]:
        with op_by_op(), outside_arenas(), enable_grad(), np.errstate(all="ignore"):
            parts = placed_inputs(inputs, next(self.model.parameters()))
            yield parts, probe(self.model, parts, self._always_compiles(parts[0]))

    def _always_compiles(self, like: Tensor) -> bool:
        return bool(self._settings.compile) and like._backend.compiles_each_op and can_compile(like)

    def _predictor(self, inputs: list[Tensor], seen: Probe, passes: int, world: World) -> Predictor:
        settings = self._settings
        repays = settings.compile is not False and seen.repays_inference(passes, len(inputs[0]))
        repays = repays or self._always_compiles(seen.outputs)
        # What fits in training fits without gradients.
        piece = -(-settings.batch_size // (settings.accumulate * world.size))
        return Predictor(self.model, inputs, seen, piece, repays and can_compile(seen.outputs), world)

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
        settings, world, stored = self._settings, self._world, None if folder is None else folder.resumed()
        seed = world.broadcast(draw_seed(self._seeds))
        seed = stored["seed"] if stored and self._seeds is None else seed
        with self._looking_at(rows.inputs) as (inputs, seen), ExitStack() as stack:
            objective = Objective(self._loss, seen.outputs, rows.targets)
            examples, held_out = _divided(objective, replace(rows, inputs=inputs), validation, class_weight, seed, seen)
            steps = settings.epochs * settings.batches(len(examples))
            batch_size = min(settings.batch_size, len(examples))
            if folder is not None and description is None:
                description = self._describe(examples, held_out, seed)

            if isinstance(validation, float):  # A small class's share is not quite what it was before the split.
                examples = objective.with_class_weights(examples, class_weight)
            held_out = held_out and objective.with_class_weights(held_out, class_weight)

            # Whatever can be refused is, before the folder is touched.
            if world.size > 1 and len(set(world.gather(_fingerprint(examples, held_out)))) > 1:
                raise DataError("The ranks were given different rows. Give every rank all of them, in the same order.")
            if min(settings.accumulate * world.size, batch_size) > 1:
                objective.require_divisible(examples)
            if held_out is not None:
                probe(self.model, held_out.inputs, self._always_compiles(inputs[0]))
            if held_out is None or settings.monitor == "loss":
                settings.require_monitored(["loss"])
            else:
                with Generator().manual_seed(0).use():
                    settings.require_monitored(self._scorer(objective, held_out, seen, 0, world)())
            stack.enter_context(_keeping_groups(self.optimizer))
            learner = Learner(self.model, objective.loss, self.optimizer)
            parallel = DataParallel(learner, self.optimizer, shard=self._shard, world=world)
            scheduler, state = self._schedule(self.optimizer, steps), None
            if folder is not None:
                stack.enter_context(folder.claimed({"seed": seed, **(description or {})}))
                state = folder.checkpoint()

            before, wanted = {} if state is None else state["environment"], settings.compile
            if wanted is None:
                wanted = before.get("compiled") or seen.repays_training(steps, batch_size)
            now = environment.chosen(seen, batch_size, wanted, world.size, before)
            # Without a compiler, the step is still offered to it, for the warning that says why it runs eagerly.
            wanted = now["compiled"] or (wanted and not can_compile(seen.outputs))
            passes = settings.epochs if now["compiled"] else 0
            stack.enter_context(limited_blas(now["threads"]))
            stack.enter_context(training(self.model))
            self._position = Position()
            fit = Fit(
                learner=learner,
                parallel=parallel,
                scheduler=scheduler,
                stepper=Stepper(learner, parallel, objective, examples, settings, wanted, self._schedule),
                examples=examples,
                scorer=None if held_out is None else self._scorer(objective, held_out, seen, passes, world),
                settings=settings,
                seed=seed,
                folder=folder,
                environment=now,
                after_epoch=lambda record: self._call_back(record, learner, parallel),
                position=self._position,
            )
            if state is not None:
                fit.load(state)
            try:
                fit.run(self._progress)
            except DivergenceError:
                # Only now, since a model may well know what to do with NaN.
                require_finite("inputs", inputs)
                require_finite("validation inputs", [] if held_out is None else held_out.inputs)
                raise
            self.compiled = fit.stepper.compiled if fit.stepper.begun else before["compiled"]

    def _call_back(self, record: Record, learner: Learner, parallel: DataParallel) -> bool:
        if not self._callbacks:
            return False
        modes = modes_of(self.model)
        wishes = [callback(self, record) for callback in self._callbacks]
        if self.model is not learner.model or self.optimizer is not learner.optimizer:
            raise StateError("A callback cannot replace the model or the optimizer. Stop, and fit with a new Trainer.")
        if not self.model.training:
            set_modes(modes)
        parallel._follow_first_rank()
        return any(wishes)

    def _describe(self, examples: Examples, held_out: Examples | None, seed: int) -> dict[str, Any]:
        settings = {name: value for name, value in asdict(self._settings).items() if name != "compile"}
        numbers = [
            {k: v for k, v in g.items() if isinstance(v, int | float | tuple)} for g in self.optimizer.param_groups
        ]
        layers = [("the loss", self._loss), *((f"layer {name}", layer) for name, layer in self.model.named_modules())]
        return {
            "data": _fingerprint(examples, held_out),
            "model": {
                "layers": [type(module).__name__ for module in self.model.modules()],
                "shapes": {name: t.shape for name, t in self.model.state_dict().items() if isinstance(t, Tensor)},
            },
            "settings": {
                **settings,
                "seed": seed,
                "loss": getattr(self._loss, "__name__", type(self._loss).__name__),
                "schedule": self._schedule_name,
                "optimizer": type(self.optimizer).__name__,
                **{f"{name} of group {n}": value for n, group in enumerate(numbers) for name, value in group.items()},
                **{key: value for layer in layers for key, value in _layer_settings(*layer).items()},
            },
        }


def _fingerprint(examples: Examples, held_out: Examples | None) -> str:
    parts = [examples] if held_out is None else [examples, held_out]
    arrays = [t._host() for part in parts for t in (*part.inputs, part.targets)]
    return fingerprint(*arrays, *(part.loss_weights for part in parts))


def _require_kinds(
    model: object, loss: object, optimizer: object, schedule: object, metrics: object, callbacks: object
) -> None:
    """Other libraries take names or classes for these."""
    if not isinstance(model, Module) or not list(model.parameters()):
        raise DTypeError(f"A Trainer takes an nn.Module that has parameters, not this {type(model).__name__}.")
    if not isinstance(schedule, str) and not callable(schedule):
        raise DTypeError("schedule is a name, or a function from the optimizer and the steps to a scheduler.")
    if loss is not None and (isinstance(loss, type) or not callable(loss)):
        raise DTypeError(f"loss is a function, or a module such as nn.MSELoss(), not {loss!r}.")
    if optimizer is not None and not isinstance(optimizer, Optimizer):
        raise DTypeError(f"optimizer is one such as optim.AdamW(model.parameters()), not {optimizer!r}.")
    if metrics is not None and not callable(metrics):
        raise DTypeError(f"metrics is a function from outputs and targets to a dict of scores, not {metrics!r}.")
    if not isinstance(callbacks, Sequence) or not all(map(callable, callbacks)):
        raise DTypeError(f"callbacks is a list of functions of the trainer and an epoch's record, not {callbacks!r}.")


def _layer_settings(name: str, layer: object) -> dict[str, Any]:
    """Such as a dropout's share. Only for gradcore's own layers, since the numbers on another may be its state."""
    own = vars(layer) if isinstance(layer, Module) and type(layer).__module__.startswith("gradcore.") else {}
    public = {key: value for key, value in own.items() if not key.startswith("_") and key != "training"}
    return {f"{key} of {name}": value for key, value in public.items() if isinstance(value, int | float | str)}


def _divided(
    objective: Objective, rows: Rows, validation: Rows | float | None, class_weight: ClassWeight, seed: int, seen: Probe
) -> tuple[Examples, Examples | None]:
    """The rows to train on, with their class weights, and those to validate on, without."""
    plain = objective.examples(rows.inputs, rows.targets, rows.weights)
    examples = objective.with_class_weights(plain, class_weight)
    if validation is None:
        return examples, None
    if isinstance(validation, Rows):
        inputs = placed_inputs(validation.inputs, seen.outputs)
        return examples, objective.examples(inputs, validation.targets, validation.weights)
    kept, aside = split_rows(len(examples), validation, seed - 1, objective.strata(examples))
    return examples.select(kept), plain.select(aside)


@contextmanager
def _keeping_groups(optimizer: Optimizer) -> Iterator[None]:
    """A schedule ends with its fit, so that the next one does not start from a rate of zero."""
    before = [dict(group) for group in optimizer.param_groups]
    try:
        yield
    finally:
        for group, settings in zip(optimizer.param_groups, before, strict=False):
            group.clear()
            group.update(settings)
