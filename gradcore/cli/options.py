"""The options that commands share. Each is a field of `Recipe` or `DataOptions`, and is passed on only if given."""

from __future__ import annotations

import inspect
import shlex
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

import typer

from gradcore.core.errors import ArgumentError

F = TypeVar("F", bound=Callable[..., None])


def listed(kind: Callable[[str], Any]) -> Callable[[str], tuple[Any, ...]]:
    """Reads values with commas between them."""
    return lambda text: tuple(kind(item.strip()) for item in text.split(","))


class Option(NamedTuple):
    type: Any
    help: str
    metavar: str | None = None
    #: From what was typed to the field's value.
    convert: Callable[[Any], Any] = lambda value: value


READING = {
    "sep": Option(str, "The character between a table's cells.", "CHAR"),
    "decimal": Option(str, "A table's decimal mark: a point or a comma.", "CHAR"),
    "encoding": Option(str, "A table's text encoding, such as cp1252.", "NAME"),
    "dates": Option(str, "How to read 01/02/2024: day-first or month-first.", "ORDER"),
    "missing": Option(list[str], "A text that stands for a missing value. May be repeated.", "TEXT", tuple),
    "header": Option(bool, "Without a header, the columns are numbered from 1."),
}
DATA = {
    "target": Option(list[str], "The column to predict. May be repeated.", "COL", tuple),
    "task": Option(str, "regression or classification.", "TASK"),
    "drop": Option(list[str], "A column to leave out. May be repeated.", "COL", tuple),
    "categorical": Option(list[str], "A column to read as categories. May be repeated.", "COL", tuple),
    "numeric": Option(list[str], "A column to read as numbers. May be repeated.", "COL", tuple),
    **READING,
    "augment": Option(bool, "Mirror and shift training images at random."),
    "validation": Option(float, "The share of rows to set aside for validation.", "SHARE"),
    "seed": Option(int, "Decides the split, the first weights, the order of rows and dropout. By default 0.", "N"),
}
RECIPE = {
    "model": Option(str, "mlp; for tables also ensemble; for images cnn or shake-shake-26-2x32d.", "NAME"),
    "hidden": Option(str, "The widths of the layers.", "128,64", listed(int)),
    "dropout": Option(float, "The share of units to drop in training.", "SHARE"),
    "loss": Option(str, "mse, huber or l1 for a quantity; cross-entropy for classes.", "NAME"),
    "label_smoothing": Option(float, "The share of each label to spread over all classes.", "SHARE"),
    "balance_classes": Option(bool, "Weigh each class by the inverse of its frequency."),
    "optimizer": Option(str, "adamw, adam, sgdw, sgd, rmsprop or adagrad.", "NAME"),
    "lr": Option(float, "The learning rate, at the schedule's peak.", "RATE"),
    "momentum": Option(float, "The momentum of sgd and sgdw.", "X"),
    "weight_decay": Option(float, "Decoupled for adamw and sgdw; an L2 penalty for the others.", "X"),
    "fully_decoupled": Option(bool, "The decay follows the schedule, but not the size of the rate."),
    "normalized_decay": Option(bool, "Fully decoupled, and divided by the root of the steps in a period."),
    "clip_norm": Option(float, "The largest norm of the gradient. 0 does not clip.", "X", lambda x: x or None),
    "schedule": Option(str, "constant, step, cosine, restarts or one-cycle.", "NAME"),
    "restart_period": Option(int, "The epochs before the first restart.", "N"),
    "restart_mult": Option(int, "How many times as long each period is as the last.", "N"),
    "epochs": Option(int, "The passes over the training rows.", "N"),
    "batch_size": Option(int, "The rows in a step, over all ranks together.", "N"),
    "accumulate": Option(int, "Run each batch in this many pieces, to save memory.", "N"),
    "monitor": Option(str, "The validation score that picks the best epoch: loss, or a metric.", "NAME"),
    "patience": Option(
        int, "Stop after this many epochs with no better score. 0 never does.", "N", lambda n: n or None
    ),
    "restore_best": Option(bool, "End with the best epoch's weights, not the last one's."),
}
AXES = {
    name: Option(str, f"{RECIPE[name].help} Takes a list.", "A,B,...", listed(kind))
    for name, kind in {"optimizer": str, "schedule": str, "lr": float, "weight_decay": float}.items()
}


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def taking(options: Mapping[str, Option]) -> Callable[[F], F]:
    """Show typer a command's `**typed` as these options."""

    def declare(name: str, option: Option) -> inspect.Parameter:
        flags = f"{_flag(name)}/{_flag('no_' + name)}" if option.type is bool else _flag(name)
        default = typer.Option(None, flags, help=option.help, metavar=option.metavar, show_default=False)
        return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=option.type | None)

    def decorate(command: F) -> F:
        *own, _ = inspect.signature(command, eval_str=True).parameters.values()
        signature = inspect.Signature([*own, *map(declare, options, options.values())])
        command.__signature__ = signature  # type: ignore[attr-defined]
        command.__annotations__ = {name: parameter.annotation for name, parameter in signature.parameters.items()}
        return command

    return decorate


def given(options: Mapping[str, Option], typed: Mapping[str, Any]) -> dict[str, Any]:
    values = {}
    for name, value in typed.items():
        if value is not None and value != []:
            try:
                values[name] = options[name].convert(value)
            except ValueError:
                raise ArgumentError(f"{_flag(name)} takes numbers with commas between them, not {value!r}.") from None
    return values


def command_line(words: list[str], values: Mapping[str, Any]) -> str:
    """A line for the shell that gives fields these values."""
    words = list(words)
    for name, value in values.items():
        if isinstance(value, bool):
            words.append(_flag(name if value else f"no_{name}"))
        elif name in DATA and isinstance(value, tuple):
            words += [word for item in value for word in (_flag(name), item)]
        else:
            words += [_flag(name), ",".join(map(str, value)) if isinstance(value, tuple) else str(value or 0)]
    return shlex.join(words)
