"""The options that commands share, made from the fields of the settings. Each is passed on only if given."""

from __future__ import annotations

import inspect
import shlex
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar, get_args, get_type_hints

import typer

from gradcore.core.errors import ArgumentError
from gradcore.data.tables.format import Format
from gradcore.training.settings import DataOptions, TrainingRecipe
from gradcore.training.sweep import Cell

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


def _option(name: str, hint: Any) -> Option:
    kind, help, *rest = get_args(hint)
    metavar = rest[0] if rest else None
    if kind == tuple[str, ...]:
        return Option(list[str], f"{help} May be repeated.", metavar, tuple)
    if kind == tuple[int, ...]:
        return Option(str, help, metavar, listed(int))
    if name in ("clip_norm", "patience"):
        return Option(kind, help, metavar, lambda value: value or None)
    return Option(bool if kind == bool | None else kind, help, metavar)


def _declared(settings: type) -> dict[str, Option]:
    return {name: _option(name, hint) for name, hint in get_type_hints(settings, include_extras=True).items()}


READING = _declared(Format)
DATA = {name: option for name, option in _declared(DataOptions).items() if name not in READING} | READING
RECIPE = _declared(TrainingRecipe)
AXES = {
    name: Option(str, f"{RECIPE[name].help} Takes a list.", "A,B,...", listed(RECIPE[name].type))
    for name in Cell._fields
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
            words += [
                _flag(name),
                ",".join(map(str, value)) if isinstance(value, tuple) else str(0 if value is None else value),
            ]
    return shlex.join(words)
