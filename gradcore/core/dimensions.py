"""Checking the dimensions and sizes that users give."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from gradcore.core.errors import DTypeError, OutOfRangeError, ShapeError
from gradcore.core.layout import Shape


def checked_axis(name: str, dim: int, ndim: int) -> int:
    """A user's dimension, counted from the front. As in PyTorch, a 0-d tensor answers to 0 and -1."""
    if isinstance(dim, bool) or not hasattr(dim, "__index__"):
        raise DTypeError(f"{name} takes an integer dimension, not {dim!r}.")
    count = max(ndim, 1)
    if not -count <= dim < count:
        raise OutOfRangeError(f"{name} got dim={dim} for a tensor of {ndim} dimensions. Use {-count} to {count - 1}.")
    return operator.index(dim) % count


def integers(name: str, values: Sequence[Any]) -> Shape:
    """Integers that a user gave either one by one or as a single sequence."""
    if len(values) == 1 and isinstance(values[0], tuple | list):
        values = values[0]
    if not all(hasattr(value, "__index__") for value in values):
        raise DTypeError(f"{name} takes integers, not {tuple(values)!r}.")
    return tuple([operator.index(value) for value in values])


def checked_shape(name: str, sizes: Sequence[Any]) -> Shape:
    shape = integers(name, sizes)
    if any(n < 0 for n in shape):
        raise ShapeError(f"{name} got the shape {shape}. No size can be negative.")
    return shape
