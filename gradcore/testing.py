"""Comparing results in tests."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gradcore.core.errors import ArgumentError
from gradcore.ops import Tensor, tensor

__all__ = ["assert_close"]

#: PyTorch's `rtol` and `atol` for each floating-point dtype. Other dtypes must be equal.
_TOLERANCES = {"float16": (1e-3, 1e-5), "bfloat16": (1.6e-2, 1e-5), "float32": (1.3e-6, 1e-5), "float64": (1e-7, 1e-7)}


def _pairs(actual: Any, expected: Any, where: str = "") -> list[tuple[Tensor, Tensor, str]]:
    if isinstance(actual, Mapping) and isinstance(expected, Mapping):
        if actual.keys() != expected.keys():
            raise AssertionError(f"The keys{where} differ: {list(actual)} and {list(expected)}.")
        keys: Any = actual
    elif isinstance(actual, Sequence) and isinstance(expected, Sequence) and not isinstance(actual, str):
        if len(actual) != len(expected):
            raise AssertionError(f"The lengths{where} differ: {len(actual)} and {len(expected)}.")
        keys = range(len(actual))
    else:
        a, b = (tensor(x, dtype=float if isinstance(x, int | float) else None) for x in (actual, expected))  # type: ignore[arg-type]
        return [(a, b, where)]
    return [pair for key in keys for pair in _pairs(actual[key], expected[key], f"{where or ' at '}[{key!r}]")]


def assert_close(
    actual: Any,
    expected: Any,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    check_device: bool = True,
    check_dtype: bool = True,
    msg: str | None = None,
) -> None:
    """Raise `AssertionError` unless `|actual - expected| <= atol + rtol * |expected|`, by default as suits the dtype.

    It takes tensors, arrays and numbers, and sequences and dicts of them.
    """
    if (rtol is None) != (atol is None):
        raise ArgumentError("assert_close takes both rtol and atol, or neither.")
    for a, b, where in _pairs(actual, expected):
        for trait in ("shape", *["dtype"] * check_dtype, *["device"] * check_device):
            if getattr(a, trait) != getattr(b, trait):
                raise AssertionError(msg or f"The {trait}s{where} differ: {getattr(a, trait)} and {getattr(b, trait)}.")
        relative, absolute = map(max, *(_TOLERANCES.get(x.dtype.name, (0, 0)) for x in (a, b)))
        if rtol is not None and atol is not None:
            relative, absolute = rtol, atol
        ours, theirs = ((x.double() if x.is_floating_point() else x).numpy() for x in (a, b))
        close = np.isclose(ours, theirs, relative, absolute, equal_nan) if relative or absolute else ours == theirs
        if not np.all(close := close | (equal_nan & (ours != ours) & (theirs != theirs))):
            most = np.abs(np.subtract(ours[~close], theirs[~close], dtype=np.float64)).max()
            raise AssertionError(msg or f"{np.sum(~close)} of {a.numel()} elements{where} differ, by up to {most:.3g}.")
