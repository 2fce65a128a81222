"""Validation of hyperparameters."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, TypedDict

from gradcore.core.errors import ArgumentError, DTypeError


class Hints(TypedDict, total=False):
    """PyTorch's choices of implementation. There is one here, which is fused when that pays and can be captured."""

    foreach: bool | None
    fused: bool | None
    capturable: bool
    differentiable: bool


def accept_hints(owner: str, hints: Mapping[str, Any]) -> None:
    if unknown := sorted(hints.keys() - Hints.__optional_keys__):
        raise DTypeError(f"{owner} takes no argument named {unknown[0]!r}. See help(optim.{owner}).")
    if hints.get("differentiable"):
        raise ArgumentError(f"{owner} does not support differentiable=True: gradcore computes first derivatives only.")


def _number(value: Any) -> float:
    """NaN, which is in no range, for whatever is not a number."""
    if type(value) is float:
        return value
    return math.nan if isinstance(value, str | bool) or not hasattr(value, "__float__") else float(value)


def require_range(owner: str, name: str, value: Any, below: float = math.inf) -> None:
    """`0 <= value < below`."""
    if not 0 <= _number(value) < below:
        limit = "finite" if below == math.inf else f"below {below}"
        raise ArgumentError(f"{owner} needs {name} to be a number, at least 0 and {limit}, not {value!r}.")


def require_nonnegative(owner: str, group: Mapping[str, Any], *names: str) -> None:
    for name in names:
        require_range(owner, name, group[name])


def require_positive(owner: str, name: str, value: Any) -> None:
    if not 0 < _number(value) < math.inf:
        raise ArgumentError(f"{owner} needs {name} to be a finite number above 0, not {value!r}.")


def require_fraction(owner: str, name: str, value: Any) -> None:
    if not 0 <= _number(value) <= 1:
        raise ArgumentError(f"{owner} needs {name} to be a number from 0 to 1, not {value!r}.")


def require_count(owner: str, name: str, value: Any, least: int = 1) -> None:
    if not (_number(value) >= least and _number(value).is_integer()):
        raise ArgumentError(f"{owner} needs {name} to be a whole number, at least {least}, not {value!r}.")


def require_choice(owner: str, name: str, value: Any, *choices: object) -> None:
    if value not in choices:
        raise ArgumentError(f"{owner} needs {name} to be {' or '.join(map(repr, choices))}, not {value!r}.")


def require_length(owner: str, name: str, value: Any, length: int) -> None:
    if not isinstance(value, tuple | list) or len(value) != length:
        raise ArgumentError(f"{owner} needs {name} to be a tuple or list of length {length}, not {value!r}.")
