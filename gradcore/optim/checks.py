"""Checks that only optimizers need."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypedDict

from gradcore.core.checks import require_range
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
        raise ArgumentError(f"{owner} does not support differentiable=True: its step is never tracked.")


def require_nonnegative(owner: str, group: Mapping[str, Any], *names: str) -> None:
    for name in names:
        require_range(owner, name, group[name])
