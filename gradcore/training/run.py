"""A run, from a data source and a few options to a trained folder, and from that folder to predictions.

The data goes one way. The `Problem` of its kind reads, splits and encodes it, a `Trainer` fits a model to it, and the
`RunFolder` writes the result. The split comes before the encoding, which learns from the training rows alone.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, fields
from importlib import import_module
from typing import Any

from gradcore import nn, optim
from gradcore.core.backend import HostArray
from gradcore.core.checks import require_choice
from gradcore.core.devices import DeviceLike, backend_for
from gradcore.core.errors import ArgumentError, DataError, needing_memory
from gradcore.core.random import Generator
from gradcore.core.tape import op_by_op
from gradcore.distributed import World
from gradcore.training.examples import Rows
from gradcore.training.problem import Columns, Data, Problem
from gradcore.training.run_folder import Folder, RunFolder
from gradcore.training.settings import (
    DataOptions,
    LoopSettings,
    TrainingRecipe,
    applies,
    named_schedule,
    overridden,
    require_stated_decay,
    require_used,
)
from gradcore.training.trainer import Trainer

#: Hears of what was decided, a line at a time.
Note = Callable[[str], object]

#: In the order that they are asked. Each is imported only then, since tables need pandas.
_KINDS = {"images": ("images", "ImageProblem"), "table": ("tables", "TableProblem")}
_OPTIMIZERS: dict[str, Callable[..., optim.Optimizer]] = {
    "adamw": optim.AdamW,
    "adam": optim.Adam,
    "sgdw": optim.SGDW,
    "sgd": optim.SGD,
    "rmsprop": optim.RMSprop,
    "adagrad": optim.Adagrad,
}
_REGRESSION_LOSSES: dict[str, Callable[[], nn.Module]] = {"mse": nn.MSELoss, "huber": nn.HuberLoss, "l1": nn.L1Loss}
_LESS_DATA = "Give it fewer rows or images at a time, or smaller images."


def _problem_class(kind: str) -> type[Problem]:
    module, name = _KINDS[kind]
    return getattr(import_module(f"gradcore.training.{module}.problem"), name)  # type: ignore[no-any-return]


def _optimizer(recipe: TrainingRecipe, model: nn.Module) -> optim.Optimizer:
    require_choice("Training", "optimizer", recipe.optimizer, *_OPTIMIZERS)
    settings: dict[str, Any] = {"lr": recipe.lr, "weight_decay": recipe.weight_decay}
    if applies("fully_decoupled", recipe):
        settings["fully_decoupled"] = recipe.fully_decoupled or recipe.normalized_decay
    if applies("momentum", recipe):
        settings["momentum"] = recipe.momentum
    return _OPTIMIZERS[recipe.optimizer](model.parameters(), **settings)


def _loss(recipe: TrainingRecipe, rows: Rows) -> nn.Module:
    if rows.targets.dtype.kind != "f":
        require_choice("Predicting classes", "loss", recipe.loss, "cross-entropy")
        return nn.CrossEntropyLoss(label_smoothing=recipe.label_smoothing)
    require_choice("Predicting a quantity", "loss", recipe.loss, *_REGRESSION_LOSSES)
    if recipe.label_smoothing or recipe.balance_classes:
        raise ArgumentError("--label-smoothing and --balance-classes are for classes, and this target is a quantity.")
    return _REGRESSION_LOSSES[recipe.loss]()


@dataclass(frozen=True)
class RunPlan:
    """Data that has been read, and the recipe for it."""

    source: str
    kind: str
    options: DataOptions
    recipe: TrainingRecipe
    data: Data

    @classmethod
    def read(cls, source: str, given: Mapping[str, Any], folder: Folder, note: Note) -> RunPlan:
        """`given` overrules the data's defaults. Work that is resumed keeps its options and its preprocessing."""
        if unknown := given.keys() - {field.name for field in (*fields(TrainingRecipe), *fields(DataOptions))}:
            raise ArgumentError(f"There is no option {min(unknown)!r}. The options are those of gradcore train.")
        stored, learned = folder.resumed(), None
        if stored is not None:
            if "problem" not in stored:
                raise DataError(f"{folder.path} was written by Trainer.fit. Resume it from the same Python code.")
            folder.require_same(stored, {"settings": given})
            given, kind = {**given, **stored["settings"]}, stored["kind"]
            learned = _problem_class(kind).from_state(stored["problem"])
        elif not (kind := next((kind for kind in _KINDS if _problem_class(kind).accepts(source)), None)):
            raise DataError(f"{source} is a folder, and holds no images. For a table, name its file.")
        options = overridden(DataOptions(), given)
        with needing_memory(f"reading {source}", _LESS_DATA):
            data = _problem_class(kind).read(source, options, learned)
        plan = cls(source, kind, options, overridden(data.recipe, given), data)
        if stored is not None:
            folder.require_same(stored, {"data": data.fingerprint})
        for line in data.notes:
            note(line)
        return plan

    def description(self) -> dict[str, Any]:
        return {
            "source": self.source,
            "data": self.data.fingerprint,
            "settings": asdict(self.options) | asdict(self.recipe),
            "kind": self.kind,
            "problem": self.data.problem.state(),
        }

    def overruled(self) -> dict[str, Any]:
        """The options that differ from this data's defaults."""
        usual = asdict(DataOptions()) | asdict(self.data.recipe)
        settings = asdict(self.options) | asdict(self.recipe)
        return {name: v for name, v in settings.items() if v != usual[name] and applies(name, self.recipe)}

    def trainer(self, seed: int, device: DeviceLike, **others: Any) -> Trainer:
        recipe = self.recipe
        with Generator().manual_seed(seed).use(), op_by_op():
            model = self.data.problem.build_model(recipe).to(device)
        restarts = {"restart_period": recipe.restart_period, "restart_mult": recipe.restart_mult}
        return Trainer(
            model,
            _loss(recipe, self.data.train),
            _optimizer(recipe, model),
            schedule=named_schedule(recipe.schedule, recipe.epochs, normalized=recipe.normalized_decay, **restarts),
            metrics=self.data.problem.metrics,
            seed=seed,
            # A command is run again and again, and from the second time its kernels come from the cache.
            compile=True,
            **{field.name: getattr(recipe, field.name) for field in fields(LoopSettings)},
            **others,
        )

    def fit(self, trainer: Trainer, folder: RunFolder, description: Mapping[str, Any]) -> dict[str, Any]:
        """Train, and score the weights that training ends with."""
        data = self.data
        trainer._fit(
            data.train, data.validation, "balanced" if self.recipe.balance_classes else None, folder, description
        )
        last = trainer.best_epoch if self.recipe.restore_best and trainer.best_epoch else len(trainer.history)
        record = trainer.history[last - 1]
        return {
            "compiled": trainer.compiled,
            "epochs": len(trainer.history),
            "best_epoch": trainer.best_epoch,
            "validation": {name[4:]: value for name, value in record.items() if name.startswith("val_")},
            "test": data.test and trainer.evaluate(data.test.inputs, data.test.targets),
        }


def train_run(
    source: str, given: Mapping[str, Any], folder: RunFolder, device: DeviceLike, note: Note, world: World, shard: bool
) -> dict[str, Any]:
    """The report of `gradcore train`."""
    started, backend = time.perf_counter(), backend_for(device)
    if folder.resumed() is not None:
        note(f"Resuming the run in {folder.path}.")
    else:
        require_stated_decay(given)
        if folder.resume:
            note(f"There is no run in {folder.path} yet, so this one starts from the beginning.")
    plan = RunPlan.read(source, given, folder, note)
    require_used(given, [plan.recipe])
    trainer = plan.trainer(plan.options.seed, device, world=world, shard=shard)
    outcome = plan.fit(trainer, folder, plan.description())
    held_out = "test" if outcome["test"] else "validation"
    return {
        "run": str(folder.path),
        "device": str(backend.device),
        "ranks": world.size,
        "rows": plan.data.rows,
        "seconds": round(time.perf_counter() - started, 3),
        "held_out": held_out,
        "metrics": {name: value for name, value in outcome[held_out].items() if name != "loss"},
        **outcome,
    }


def predict_with_run(
    folder: RunFolder, source: str, options: DataOptions, device: DeviceLike, probabilities: bool, note: Note
) -> tuple[Columns, HostArray | None]:
    """The columns to write, and the line that each row belongs in."""
    stored = folder.description()
    if "problem" not in stored:
        raise DataError(f"{folder.path} was written by Trainer.fit. Load its model.safetensors with gradcore.load.")
    problem = _problem_class(stored["kind"]).from_state(stored["problem"])
    recipe = overridden(TrainingRecipe(), stored["settings"])
    with Generator().use():
        model = problem.build_model(recipe)
    model.load_state_dict(folder.weights())
    trainer = Trainer(model, batch_size=recipe.batch_size, accumulate=recipe.accumulate, device=device)
    with needing_memory(f"reading {source}", _LESS_DATA):
        queries = problem.read_queries(source, options)
    for line in queries.notes:
        note(line)
    predictions = problem.decode(trainer.predict(queries.inputs), probabilities)
    names = {f"{name} (input)" if name in predictions else name: values for name, values in queries.names.items()}
    return {**names, **predictions}, queries.places
