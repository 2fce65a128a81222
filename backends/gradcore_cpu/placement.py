"""Steering NumPy's results into an arena, without a formula ever passing `out=`."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from gradcore.core.arena import Arena
from gradcore.core.layout import Shape
from gradcore.core.primitives import Array, Formula, Namespace


class _Evaluation(threading.local):
    arena: Arena | None = None


_evaluation = _Evaluation()


def carve(arena: Arena, shape: Shape, dtype: np.dtype[Any]) -> Array:
    block, offset = arena.carve(prod(shape) * dtype.itemsize)
    return np.ndarray(shape, dtype, block, offset)


@lru_cache(maxsize=4096)
def _result_of(ufunc: np.ufunc, shapes: tuple[Shape, ...], dtypes: tuple[Any, ...]) -> tuple[Shape, np.dtype[Any]]:
    dtype = ufunc.resolve_dtypes((*dtypes, None))[-1]
    if ufunc is np.matmul:
        a, b = shapes
        return (*np.broadcast_shapes(a[:-2], b[:-2]), a[-2], b[-1]), dtype
    return np.broadcast_shapes(*shapes), dtype


class ArenaArray(np.ndarray[Any, np.dtype[Any]]):
    """An array whose elementwise results and products are carved from the arena in use."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        arena, plain = _evaluation.arena, [x.view(np.ndarray) if type(x) is ArenaArray else x for x in inputs]
        if method != "__call__" or options or arena is None:
            if "out" in options:
                options["out"] = tuple(np.asarray(out) for out in options["out"])
            return _placed(getattr(ufunc, method)(*plain, **options))
        shapes = tuple([getattr(x, "shape", ()) for x in plain])
        dtypes: Any = tuple([np.dtype(bool) if type(x) is bool else getattr(x, "dtype", type(x)) for x in plain])
        return ufunc(*plain, out=carve(arena, *_result_of(ufunc, shapes, dtypes))).view(ArenaArray)


def _placed(value: Any) -> Any:
    return value.view(ArenaArray) if type(value) is np.ndarray else value


def _plain(value: Any) -> Any:
    return value.view(np.ndarray) if type(value) is ArenaArray else value


def evaluate_placed(
    xp: Namespace, formula: Formula, args: Sequence[Any], options: Mapping[str, Any], arena: Arena
) -> Any:
    try:
        _evaluation.arena = arena
        result = formula(xp, *map(_placed, args), **options)
    finally:
        _evaluation.arena = None
    return tuple(map(_plain, result)) if isinstance(result, tuple) else _plain(result)
