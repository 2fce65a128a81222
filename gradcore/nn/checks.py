"""Validation of the arguments of layers and losses."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Real

import numpy as np

from gradcore.core.errors import ArgumentError


def _is_number(value: object) -> bool:
    return hasattr(value, "__float__")


def require_sizes(owner: str, **sizes: object) -> None:
    for name, size in sizes.items():
        if isinstance(size, bool) or not hasattr(size, "__index__") or size.__index__() < 1:
            raise ArgumentError(f"{owner} needs a positive integer for {name}, not {size!r}.")


def require_numbers(layer: object, **settings: object) -> None:
    """Each is a plain number or None. A tensor here is most often the input, given to the class by mistake."""
    owner = type(layer).__name__
    for name, value in settings.items():
        if not isinstance(value, Real | np.bool_ | None):
            raise ArgumentError(
                f"{owner} cannot take a {type(value).__name__} for {name}. "
                f"Make the layer from its settings, then call it on the input: {owner}(...)(x)."
            )


def require_fraction(owner: str, name: str, value: float) -> None:
    if not (_is_number(value) and 0 <= value <= 1):
        raise ArgumentError(f"{owner} needs {name} between 0 and 1, not {value!r}.")


def require_positive(owner: str, name: str, value: float) -> None:
    if not (_is_number(value) and value > 0):
        raise ArgumentError(f"{owner} needs {name} above 0, not {value!r}.")


def require_non_negative(owner: str, name: str, value: float) -> None:
    if not (_is_number(value) and value >= 0):
        raise ArgumentError(f"{owner} needs {name} of 0 or more, not {value!r}.")


def require_choice(owner: str, name: str, value: object, choices: Sequence[str]) -> None:
    if value not in choices:
        listed = ", ".join(f'"{choice}"' for choice in choices[:-1])
        raise ArgumentError(f'{owner} takes {name}={listed} or "{choices[-1]}", not {value!r}.')


def refuse_options(owner: str, **options: object) -> None:
    """For PyTorch's arguments that only work at their defaults of None or False."""
    for name, value in options.items():
        if value is not None and value is not False:
            raise ArgumentError(f"{owner} does not support {name}={value!r}. Leave it out.")
