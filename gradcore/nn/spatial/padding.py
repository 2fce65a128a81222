"""Padding layers.

`padding` is one amount for all sides, or (before, after) for the last dimension, then for the one before it, and so on.
"""

from __future__ import annotations

from typing import ClassVar

from gradcore.core.checks import integers
from gradcore.core.tensor import Tensor
from gradcore.nn.functional.spatial.geometry import Sizes
from gradcore.nn.functional.spatial.padding import pad
from gradcore.nn.module import Module


class _Pad(Module):
    _rank: ClassVar[int]
    _mode: ClassVar[str] = "constant"
    value: float | None = None

    def __init__(self, padding: Sizes) -> None:
        super().__init__()
        amounts = integers(type(self).__name__, (padding,))
        self.padding = amounts * (2 * self._rank) if len(amounts) == 1 else amounts

    def forward(self, input: Tensor) -> Tensor:
        return pad(input, self.padding, self._mode, self.value)

    def extra_repr(self) -> str:
        return str(self.padding) if self.value is None else self._settings("padding", "value")


class _ConstantPad(_Pad):
    def __init__(self, padding: Sizes, value: float) -> None:
        super().__init__(padding)
        self.value = value


class ZeroPad1d(_Pad):
    """Pad the last dimension with zeros."""

    _rank = 1


class ZeroPad2d(_Pad):
    """Pad the last two dimensions with zeros."""

    _rank = 2


class ZeroPad3d(_Pad):
    """Pad the last three dimensions with zeros."""

    _rank = 3


class ConstantPad1d(_ConstantPad):
    """Pad the last dimension with `value`."""

    _rank = 1


class ConstantPad2d(_ConstantPad):
    """Pad the last two dimensions with `value`."""

    _rank = 2


class ConstantPad3d(_ConstantPad):
    """Pad the last three dimensions with `value`."""

    _rank = 3


class ReflectionPad1d(_Pad):
    """Pad the last dimension with a mirror image, which does not repeat the edge."""

    _rank, _mode = 1, "reflect"


class ReflectionPad2d(_Pad):
    """Pad the last two dimensions with a mirror image, which does not repeat the edge."""

    _rank, _mode = 2, "reflect"


class ReflectionPad3d(_Pad):
    """Pad the last three dimensions with a mirror image, which does not repeat the edge."""

    _rank, _mode = 3, "reflect"


class ReplicationPad1d(_Pad):
    """Pad the last dimension with copies of the edge."""

    _rank, _mode = 1, "replicate"


class ReplicationPad2d(_Pad):
    """Pad the last two dimensions with copies of the edge."""

    _rank, _mode = 2, "replicate"


class ReplicationPad3d(_Pad):
    """Pad the last three dimensions with copies of the edge."""

    _rank, _mode = 3, "replicate"


class CircularPad1d(_Pad):
    """Pad the last dimension with the values from the other end."""

    _rank, _mode = 1, "circular"


class CircularPad2d(_Pad):
    """Pad the last two dimensions with the values from the other end."""

    _rank, _mode = 2, "circular"


class CircularPad3d(_Pad):
    """Pad the last three dimensions with the values from the other end."""

    _rank, _mode = 3, "circular"
