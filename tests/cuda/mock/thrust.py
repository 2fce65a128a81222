"""Thrust's sorts, which CuPy ships as machine code. Each is stable, and runs along the last axis."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from tests.cuda.mock import machine


def sort(dtype: DTypeLike, data: int, keys: int, shape: Sequence[int]) -> None:
    machine.refuse_during_capture()
    machine.view(data, dtype, tuple(shape)).sort(stable=True)


def argsort(dtype: DTypeLike, order: int, data: int, keys: int, shape: Sequence[int]) -> None:
    machine.view(order, "int64", tuple(shape))[...] = np.argsort(machine.view(data, dtype, tuple(shape)), stable=True)
    sort(dtype, data, keys, shape)
