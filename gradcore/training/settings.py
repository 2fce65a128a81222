"""Every setting of a fit and of a run, with its default and its check.

An annotated field is a flag of `gradcore train`: the annotation has its help, and the word that stands for its value.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Annotated, Any, TypeAlias, TypeVar

from gradcore.core.checks import require_count, require_positive, require_range
from gradcore.core.errors import ArgumentError
from gradcore.data.tables.format import Format
from gradcore.optim import Optimizer, lr_scheduler, normalized_weight_decay
from gradcore.optim.lr_scheduler import LRScheduler
from gradcore.training.metrics import HIGHER_IS_BETTER

#: Makes a scheduler from the optimizer and the number of steps in the whole run.
Schedule: TypeAlias = Callable[[Optimizer, int], LRScheduler | None]
T = TypeVar("T", "TrainingRecipe", "DataOptions")

_SCHEDULES = ("constant", "step", "cosine", "restarts", "one-cycle")
#: The models for images that start from trained weights.
PRETRAINED = ("resnet18", "resnet34", "resnet50")
#: The options that mean something only where another has certain values.
_NEEDS = {
    "weights": ("model", PRETRAINED),
    "momentum": ("optimizer", ("sgd", "sgdw")),
    "beta2": ("optimizer", ("adamw", "adam")),
    "fully_decoupled": ("optimizer", ("adamw", "sgdw")),
    "restart_period": ("schedule", ("restarts",)),
    "restart_mult": ("schedule", ("restarts",)),
}


@dataclass(frozen=True, kw_only=True)
class DataOptions(Format):
    """How to read and split the data. None leaves it to the data."""

    target: Annotated[tuple[str, ...], "The column to predict, of a table or of images' labels.", "COL"] = ()
    task: Annotated[str | None, "regression or classification.", "TASK"] = None
    drop: Annotated[tuple[str, ...], "A column to leave out.", "COL"] = ()
    categorical: Annotated[tuple[str, ...], "A column to read as categories.", "COL"] = ()
    numeric: Annotated[tuple[str, ...], "A column to read as numbers.", "COL"] = ()
    augment: Annotated[bool | None, "Mirror and shift training images at random."] = None
    image_size: Annotated[str | None, "The size that images are fitted to: a side, or WIDTHxHEIGHT.", "PIXELS"] = None
    folds: Annotated[int | None, "The folds of a table, each with a network that is blind to it.", "N"] = None
    group: Annotated[str | None, "A column, such as a customer, whose rows stay in one fold.", "COL"] = None
    time: Annotated[str | None, "The column that tells which rows are the latest. '' for none.", "COL"] = None
    validation: Annotated[float | None, "The share of rows to set aside for validation.", "SHARE"] = None
    test: Annotated[str | None, "Labelled data to score the finished model on.", "FILE"] = None
    seed: Annotated[int, "Decides the split, the first weights, the order of rows and dropout. By default 0.", "N"] = 0


@dataclass(frozen=True, kw_only=True)
class ModelRecipe:
    """What a run builds the model, the loss, the optimizer and the schedule from."""

    model: Annotated[str, "mlp; tables: ensemble; images: cnn, resnet18, shake-shake-26-2x32d.", "NAME"] = "mlp"
    weights: Annotated[str | None, "A ResNet's first weights: a Hugging Face name, folder or file.", "SOURCE"] = None
    hidden: Annotated[tuple[int, ...], "The widths of the layers.", "128,64"] = (128, 64)
    dropout: Annotated[float, "The share of units to drop in training.", "SHARE"] = 0.0
    loss: Annotated[str, "mse, huber or l1 for a quantity; cross-entropy for classes.", "NAME"] = "mse"
    label_smoothing: Annotated[float, "The share of each label to spread over all classes.", "SHARE"] = 0.0
    balance_classes: Annotated[bool, "Weigh each class by the inverse of its frequency."] = False

    optimizer: Annotated[str, "adamw, adam, sgdw, sgd, rmsprop or adagrad.", "NAME"] = "adamw"
    lr: Annotated[float, "The learning rate, at the schedule's peak.", "RATE"] = 1e-3
    momentum: Annotated[float, "The momentum of sgd and sgdw.", "X"] = 0.9
    beta2: Annotated[float, "How long adamw and adam remember the gradient's size.", "X"] = 0.999
    weight_decay: Annotated[float, "Decoupled for adamw and sgdw; an L2 penalty for the others.", "X"] = 0.01
    fully_decoupled: Annotated[bool, "The decay follows the schedule, but not the size of the rate."] = False
    normalized_decay: Annotated[bool, "Fully decoupled, and divided by the root of the steps in a period."] = False

    schedule: Annotated[str, "constant, step, cosine, restarts or one-cycle.", "NAME"] = "cosine"
    restart_period: Annotated[int, "The epochs before the first restart.", "N"] = 10
    restart_mult: Annotated[int, "How many times as long each period is as the last.", "N"] = 2


@dataclass(frozen=True, kw_only=True)
class LoopSettings:
    """What is both an argument of `Trainer` and a flag."""

    epochs: Annotated[int, "The passes over the training rows.", "N"] = 10
    batch_size: Annotated[int, "The rows in a step, over all ranks together.", "N"] = 128
    accumulate: Annotated[int, "Run each batch in this many pieces, to save memory.", "N"] = 1
    clip_norm: Annotated[float | None, "The largest norm of the gradient. 0 does not clip.", "X"] = None
    monitor: Annotated[str, "The validation score that picks the best epoch: loss, or a metric.", "NAME"] = "loss"
    patience: Annotated[int | None, "Stop after this many epochs with no better score. 0 never does.", "N"] = None
    restore_best: Annotated[bool, "End with the best epoch's weights, not the last one's."] = True
    average: Annotated[float, "Score and keep the weights' mean over this share of the steps so far.", "SHARE"] = 0.0

    def __post_init__(self) -> None:
        for name in ("epochs", "batch_size", "accumulate", *["patience"] * (self.patience is not None)):
            require_count("Training", name, getattr(self, name))
        require_range("Training", "average", self.average, below=1)
        if self.clip_norm is not None:
            require_positive("Training", "clip_norm", self.clip_norm)

    def batches(self, rows: int) -> int:
        return -(-rows // self.batch_size)


@dataclass(frozen=True, kw_only=True)
class TrainingRecipe(LoopSettings, ModelRecipe):
    """The model and the way to train it, as plain values. A kind of data supplies the defaults that suit it."""


@dataclass(frozen=True, kw_only=True)
class TrainerSettings(LoopSettings):
    """With the arguments of `Trainer` that have no flag."""

    shuffle: bool
    maximize: bool | None
    min_delta: float
    compile: bool | None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("Training", "min_delta", self.min_delta)

    def require_monitored(self, scores: Collection[str]) -> None:
        if self.monitor not in scores:
            raise ArgumentError(f"There is no {self.monitor!r} to monitor. The scores are {', '.join(scores)}.")
        if self.maximize is None and self.monitor not in HIGHER_IS_BETTER:
            raise ArgumentError(f"Say whether more {self.monitor!r} is better, with maximize=True or maximize=False.")

    def badness(self, scores: Mapping[str, float]) -> float:
        """The monitored score, signed so that less is better."""
        maximize = HIGHER_IS_BETTER[self.monitor] if self.maximize is None else self.maximize
        return -scores[self.monitor] if maximize else scores[self.monitor]


def applies(option: str, recipe: TrainingRecipe) -> bool:
    return option not in _NEEDS or getattr(recipe, _NEEDS[option][0]) in _NEEDS[option][1]


def require_used(given: Mapping[str, Any], recipes: Sequence[TrainingRecipe]) -> None:
    """Refuse an option that would change nothing."""
    for option, (other, values) in _NEEDS.items():
        if given.get(option, False) is not False and not any(applies(option, recipe) for recipe in recipes):
            raise ArgumentError(f"--{option.replace('_', '-')} is for --{other} {' or '.join(values)}. Leave it out.")


def require_stated_decay(given: Mapping[str, Any]) -> None:
    if (given.get("fully_decoupled") or given.get("normalized_decay")) and "weight_decay" not in given:
        raise ArgumentError(
            "--fully-decoupled and --normalized-decay change what the decay means, so they need a --weight-decay. "
            "The paper uses --normalized-decay --weight-decay 0.025."
        )


def overridden(defaults: T, options: Mapping[str, Any]) -> T:
    """Those of the options that are fields of `defaults`. JSON has turned tuples into lists."""
    own = {field.name for field in fields(defaults)}
    changes: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in options.items() if k in own}
    return replace(defaults, **changes)


def recipe_for(usual: TrainingRecipe, given: Mapping[str, Any]) -> TrainingRecipe:
    """Whoever lays down the course of a run does not expect it to be cut short."""
    if given.keys() & {"epochs", "schedule", "restore_best"}:
        usual = replace(usual, patience=None)
    return overridden(usual, given)


def named_schedule(
    name: str,
    epochs: int,
    *,
    restart_period: int = ModelRecipe.restart_period,
    restart_mult: int = ModelRecipe.restart_mult,
    normalized: bool = False,
) -> Schedule:
    """With `normalized`, each group's `weight_decay` is divided by the root of the steps in a period."""
    if name not in _SCHEDULES:
        raise ArgumentError(f"There is no schedule {name!r}. Use {', '.join(_SCHEDULES)}.")

    def make(optimizer: Optimizer, steps: int) -> LRScheduler | None:
        if name == "restarts":
            norms = [group["weight_decay"] for group in optimizer.param_groups] if normalized else None
            period = restart_period * (steps // epochs)
            return lr_scheduler.CosineAnnealingWarmRestarts(optimizer, period, restart_mult, normalized_decay=norms)
        for group in optimizer.param_groups if normalized else ():
            group["weight_decay"] = normalized_weight_decay(group["weight_decay"], steps)
        if name == "step":
            return lr_scheduler.MultiStepLR(optimizer, [max(steps * tenths // 10, 1) for tenths in (3, 6, 8)])
        if name == "one-cycle":
            peaks = [group["lr"] for group in optimizer.param_groups]
            return lr_scheduler.OneCycleLR(optimizer, peaks, steps, cycle_momentum=False)
        return lr_scheduler.CosineAnnealingLR(optimizer, steps) if name == "cosine" else None

    return make
