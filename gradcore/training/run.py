"""A run, from a data source and a few options to a trained folder.

The data goes one way. The `Problem` of its kind reads, divides and encodes it, a `Trainer` fits a model to it, and the
`RunFolder` writes the result.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

from gradcore import nn, optim
from gradcore.core.checks import require_choice
from gradcore.core.devices import DeviceLike, backend_for
from gradcore.core.errors import ArgumentError, DataError, needing_memory
from gradcore.core.random import Generator
from gradcore.core.tape import op_by_op
from gradcore.distributed import World
from gradcore.training.examples import Rows
from gradcore.training.problem import KINDS, LESS_DATA, Data, Note, problem_class
from gradcore.training.review import Review
from gradcore.training.run_folder import Folder, RunFolder
from gradcore.training.settings import (
    DataOptions,
    LoopSettings,
    TrainingRecipe,
    applies,
    named_schedule,
    overridden,
    recipe_for,
    require_stated_decay,
    require_used,
)
from gradcore.training.trainer import Trainer

_OPTIMIZERS: dict[str, Callable[..., optim.Optimizer]] = {
    "adamw": optim.AdamW,
    "adam": optim.Adam,
    "sgdw": optim.SGDW,
    "sgd": optim.SGD,
    "rmsprop": optim.RMSprop,
    "adagrad": optim.Adagrad,
}
_REGRESSION_LOSSES: dict[str, Callable[[], nn.Module]] = {"mse": nn.MSELoss, "huber": nn.HuberLoss, "l1": nn.L1Loss}


def _optimizer(recipe: TrainingRecipe, parameters: Iterable[Any]) -> optim.Optimizer:
    require_choice("Training", "optimizer", recipe.optimizer, *_OPTIMIZERS)
    settings: dict[str, Any] = {"lr": recipe.lr, "weight_decay": recipe.weight_decay}
    if applies("fully_decoupled", recipe):
        settings["fully_decoupled"] = recipe.fully_decoupled or recipe.normalized_decay
    if applies("beta2", recipe):
        settings["betas"] = 0.9, recipe.beta2
    if applies("momentum", recipe):
        settings["momentum"] = recipe.momentum
    return _OPTIMIZERS[recipe.optimizer](parameters, **settings)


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
            if stored["kind"] == "estimator":
                raise DataError(f"{folder.path} was saved by an estimator. It predicts, but cannot be trained further.")
            folder.require_same(stored, {"settings": given})
            test = {"test": given["test"]} if "test" in given else {}
            given, kind = {**given, **stored["settings"], **test}, stored["kind"]
            learned = problem_class(kind).from_state(stored["problem"])
        elif not (kind := next((kind for kind in KINDS if problem_class(kind).accepts(source)), None)):
            raise DataError(f"{source} is a folder, and holds no images. For a table, name its file.")
        options = overridden(DataOptions(), given)
        with needing_memory(f"reading {source}", LESS_DATA):
            data = problem_class(kind).read(source, options, learned, given.get("model"))
        if stored is not None:
            folder.require_same(stored, {"data": data.fingerprint})
        if options.test is not None:
            if data.test is not None:
                raise ArgumentError(
                    f"{source} comes with its own test set. Score {options.test} with gradcore evaluate."
                )
            notes = list(data.notes)
            with needing_memory(f"reading {options.test}", LESS_DATA):
                rows = data.problem.read_labelled(
                    options.test, DataOptions(), lambda line: notes.append(f"Test: {line}")
                )
            data = replace(data, test=rows, notes=notes)
        for line in data.notes:
            note(line)
        return cls(source, kind, options, recipe_for(data.recipe, given), data)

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

    def trainer(self, seed: int, device: DeviceLike, *, has_checkpoint: bool = False, **others: Any) -> Trainer:
        recipe = self.recipe
        with Generator().manual_seed(seed).use(), op_by_op():
            model = self.data.problem.build_model(recipe)
            self.data.problem.prepare(model, self.data.train)
            model.to(device)
            if not has_checkpoint:
                self.data.problem.load_pretrained(model, recipe, self.data.train)
        restarts = {"restart_period": recipe.restart_period, "restart_mult": recipe.restart_mult}
        return Trainer(
            model,
            _loss(recipe, self.data.train),
            _optimizer(recipe, model.parameters()),
            schedule=named_schedule(recipe.schedule, recipe.epochs, normalized=recipe.normalized_decay, **restarts),
            metrics=self.data.problem.metrics,
            seed=seed,
            # A command is run again and again, and from the second time its kernels come from the cache.
            compile=True,
            **{field.name: getattr(recipe, field.name) for field in fields(LoopSettings)},
            **others,
        )

    def fit(self, trainer: Trainer, folder: RunFolder, description: Mapping[str, Any]) -> dict[str, Any]:
        """Train, calibrate, and score the weights that this ends with."""
        data, recipe = self.data, self.recipe
        trainer._fit(data.train, data.validation, "balanced" if recipe.balance_classes else None, folder, description)
        # Other losses, and weights on classes, ask for something else than the mean or the true shares.
        is_proper = recipe.loss in ("mse", "cross-entropy") and not recipe.balance_classes
        if is_proper and data.problem.calibrate(trainer.model, trainer.predict, data.validation):
            folder.publish(trainer.model.state_dict(), trainer.history)
        scored = data.scored or data.validation
        return {
            "compiled": trainer.compiled,
            "epochs": len(trainer.history),
            "best_epoch": trainer.best_epoch,
            "validation": trainer.evaluate(scored.inputs, scored.targets),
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
    trainer = plan.trainer(plan.options.seed, device, has_checkpoint=folder.has_checkpoint(), world=world, shard=shard)
    with folder.keeping_claim():
        outcome = plan.fit(trainer, folder, plan.description())
        seconds, data = round(time.perf_counter() - started, 3), plan.data
        review = Review(data, trainer)
        folder.keep_intervals(data.problem.intervals(trainer.model, review.rows, review.outputs))
        folder.keep_report(lambda: review.page(source, plan.overruled()))
    return {
        "run": str(folder.path),
        "device": str(backend.device),
        "ranks": world.size,
        "rows": data.rows,
        "seconds": seconds,
        "scored_on": data.scored_on,
        "held_out": "test" if data.test else "validation",
        **review.assessments["test" if data.test else data.scored_on]._asdict(),
        **outcome,
    }
