"""Half precision is a way to store values. Every formula computes in float32, and its results are rounded once."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from gradcore.core.primitives import Array, Formula, Namespace
from gradcore.core.steps import Operation

#: NumPy's codes for its dtypes, which are quicker to come by than their names.
_HALF_CODES = {"e": "float16", "E": "bfloat16"}
_FLOAT_CODES = {*_HALF_CODES, "f", "d"}


def _code(x: Any) -> Any:
    return getattr(getattr(x, "dtype", None), "char", None)


def formula_for(
    operation: Operation,
    arguments: Sequence[Any],
    options: Mapping[str, Any],
    widen: Callable[[Array], Array] | None = None,
) -> Formula:
    """The operation's formula, made fit for any half-precision values among these arguments or its results."""
    if _HALF_CODES.keys().isdisjoint(map(_code, arguments)) and options.get("dtype") not in _HALF_CODES.values():
        return operation.forward
    return partial(_in_float32, operation, widen)


def _in_float32(
    operation: Operation, widen: Callable[[Array], Array] | None, xp: Namespace, /, *arguments: Any, **options: Any
) -> Any:
    """Results take the dtype of the first floating-point array, unless the formula or its `dtype` option says."""
    if operation.converts or options.get("dtype") in ("float32", "float64"):
        narrow = None
    elif options.get("dtype") in _HALF_CODES.values():
        narrow, options["dtype"] = options["dtype"], "float32"
    else:
        codes = [_code(x) for x in arguments if not getattr(x, "weak", False)]
        narrow = _HALF_CODES.get(next(code for code in codes if code in _FLOAT_CODES))
    wide = list(arguments)
    for at in range(operation.selects, len(wide)):  # A table that rows are picked from is not converted whole.
        if _code(x := wide[at]) in _HALF_CODES:
            wide[at] = widen(x) if widen else xp.astype(x, xp.float32)
    value = operation.forward(xp, *wide, **options)
    if narrow is None or operation.writes:  # A write rounds to its own target.
        return value
    values = value if isinstance(value, tuple) else (value,)
    # What is kept for the gradient keeps its digits too.
    shown = len(values) - len(getattr(operation, "keeps", ()))
    rounded = [xp.astype(x, getattr(xp, narrow)) if _code(x) == "f" else x for x in values[:shown]]
    return (*rounded, *values[shown:]) if isinstance(value, tuple) else rounded[0]
