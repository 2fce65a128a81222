"""Validation of the arguments of layers and losses."""

from __future__ import annotations

from gradcore.core.errors import ArgumentError


def require_sizes(owner: str, **sizes: object) -> None:
    for name, size in sizes.items():
        if isinstance(size, bool) or not hasattr(size, "__index__") or size.__index__() < 1:
            raise ArgumentError(f"{owner} needs a positive integer for {name}, not {size!r}.")


def require_fraction(owner: str, name: str, value: float) -> None:
    if not 0 <= value <= 1:
        raise ArgumentError(f"{owner} needs {name} between 0 and 1, not {value!r}.")


def require_positive(owner: str, name: str, value: float) -> None:
    if not value > 0:
        raise ArgumentError(f"{owner} needs {name} above 0, not {value!r}.")
