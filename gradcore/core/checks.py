"""Checks of the dimensions, sizes and settings that users give. Those of tensors are in `ops/operands.py`."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from functools import lru_cache
from numbers import Real
from typing import Any

import numpy as np

from gradcore.core.errors import ArgumentError, DTypeError, OutOfRangeError, ShapeError
from gradcore.core.layout import Shape

Dims = int | Sequence[int] | None


# Dimensions and shapes


def checked_axis(name: str, dim: int, ndim: int) -> int:
    """A user's dimension, counted from the front. As in PyTorch, a 0-d tensor answers to 0 and -1."""
    if type(dim) is int and -ndim <= dim < ndim:
        return dim % ndim
    if isinstance(dim, bool) or not hasattr(dim, "__index__"):
        raise DTypeError(f"{name} takes an integer dimension, not {dim!r}.")
    count = max(ndim, 1)
    if not -count <= dim < count:
        raise OutOfRangeError(f"{name} got dim={dim} for a tensor of {ndim} dimensions. Use {-count} to {count - 1}.")
    return operator.index(dim) % count


def checked_axes(name: str, dim: Dims, ndim: int, empty_is_all: bool = True) -> Shape:
    """The sorted axes that a user's `dim` names. None names them all, and for most of PyTorch's ops so does `()`."""
    if dim is None:
        return tuple(range(ndim))
    if type(dim) is int and -ndim <= dim < ndim:
        return (dim % ndim,)
    dims = dim if isinstance(dim, tuple | list) else (dim,)
    axes = [checked_axis(name, d, ndim) for d in dims]
    if len(set(axes)) < len(axes):
        raise ArgumentError(f"{name} got dim={dim}, which names a dimension twice.")
    return tuple(sorted(axes)) if ndim and (axes or not empty_is_all) else tuple(range(ndim))


def integers(name: str, values: Sequence[Any]) -> Shape:
    """Integers that a user gave either one by one or as a single sequence."""
    if len(values) == 1 and isinstance(values[0], tuple | list):
        values = values[0]
    for value in values:
        if not hasattr(value, "__index__"):
            raise DTypeError(f"{name} takes integers, not {tuple(values)!r}.")
    return tuple(map(operator.index, values))


def checked_shape(name: str, sizes: Sequence[Any]) -> Shape:
    shape = integers(name, sizes)
    if any(n < 0 for n in shape):
        raise ShapeError(f"{name} got the shape {shape}. No size can be negative.")
    return shape


@lru_cache(maxsize=1024)
def broadcast_shapes(name: str, *shapes: Shape) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        listed = " and ".join(map(str, shapes))
        raise ShapeError(
            f"{name} cannot broadcast {listed}. From the right, sizes must be equal or 1; reshape one operand."
        ) from None


# Settings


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


def require_positive(owner: str, name: str, value: Any, *, finite: bool = True) -> None:
    number = _number(value)
    if not number > 0 or (finite and number == math.inf):
        raise ArgumentError(f"{owner} needs {name} to be a {'finite ' * finite}number above 0, not {value!r}.")


def require_fraction(owner: str, name: str, value: Any) -> None:
    # `dropout=False` is a common way to say 0.
    if not (0 <= _number(value) <= 1 or isinstance(value, bool)):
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


def refuse_overrides(kind: type, *names: str) -> None:
    """For a subclass that defines a method which PyTorch would call, and gradcore never does."""
    for name in names:
        if name in vars(kind):
            raise DTypeError(f"{kind.__name__} defines {name}, which PyTorch calls and gradcore does not support.")


def refuse_options(owner: str, **options: object) -> None:
    """For PyTorch's arguments that only work at their defaults of None or False."""
    for name, value in options.items():
        if value is not None and value is not False:
            raise ArgumentError(f"{owner} does not support {name}={value!r}. Leave it out.")
