"""The array API's elementwise functions in ONNX's operators."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from gradcore.core.primitives import Formula, Namespace
from gradcore.export.onnx.graph import Value

_COMPARISONS = {
    "equal": "Equal",
    "less": "Less",
    "greater": "Greater",
    "less_equal": "LessOrEqual",
    "greater_equal": "GreaterOrEqual",
}
_OPERATORS = {
    **_COMPARISONS,
    **{name: name.title() for name in ("abs", "add", "atan", "ceil", "cos", "exp", "floor", "log", "pow", "round")},
    **{name: name.title() for name in ("sin", "sqrt", "tan", "tanh", "where")},
    **{name: name[:3].title() for name in ("subtract", "multiply", "divide", "negative", "maximum", "minimum")},
    **{f"bitwise_{name}": f"Bitwise{name.title()}" for name in ("and", "or", "xor")},
    "bitwise_invert": "BitwiseNot",
    "isnan": "IsNaN",
    "remainder": "Mod",
}
_LOGIC = {
    **{f"{kind}_{name}": name.title() for kind in ("bitwise", "logical") for name in ("and", "or", "xor")},
    "bitwise_invert": "Not",
    "logical_not": "Not",
    "not_equal": "Xor",
}


def working_dtype(dtype: Any) -> Any:
    if dtype.itemsize >= 4:
        return dtype
    return np.dtype(np.int32 if dtype.kind in "biu" else np.float32)


def _node(xp: Namespace, op: str, *inputs: Value, dtype: Any = None, **attributes: Any) -> Value:
    shape = np.broadcast_shapes(*[x.shape for x in inputs])
    result: Value = xp.node(op, *inputs, shape=shape, dtype=dtype or inputs[-1].dtype, **attributes)
    return result


def _expm1(xp: Namespace, x: Value) -> Any:
    half = xp.tanh(x / 2)
    return xp.where(xp.abs(x) < 0.5, 2 * half / (1 - half), xp.exp(x) - 1)


def _log1p(xp: Namespace, x: Value) -> Any:
    # The quotient makes up for the rounding of 1 + x (Goldberg, 1991).
    total = 1 + x
    return xp.where((total == 1) | (total == np.inf), x, xp.log(total) * (x / (total - 1)))


def _remainder(xp: Namespace, a: Value, b: Value) -> Any:
    rest = _node(xp, "Mod", a, b, fmod=1)
    return xp.where((rest != 0) & ((rest < 0) ^ (b < 0)), rest + b, rest)


def _wide_atan(xp: Namespace, x: Value) -> Any:
    """One step of Newton's method from the float32 result, for runtimes that have only that."""
    x = xp.minimum(xp.maximum(x, -1e30), 1e30)
    angle = xp.astype(xp.atan(xp.astype(x, np.float32)), x.dtype)
    sine, cosine = xp.sin(angle), xp.cos(angle)
    return angle - (sine - x * cosine) / (cosine + x * sine)


def _nonzero(xp: Namespace, divisor: Value) -> Any:
    """Dividing an integer by zero would kill the runtime's process."""
    is_safe = divisor.node.array is not None and divisor.node.array.all()
    return divisor if is_safe else xp.where(divisor == 0, 1, divisor)


def _whole_quotient(xp: Namespace, a: Value, b: Value) -> Any:
    b = _nonzero(xp, b)
    return _node(xp, "Div", a - _node(xp, "Mod", a, b), b)


_FOR_ALL: dict[str, Formula] = {
    "not_equal": lambda xp, a, b: ~(a == b),
    "isinf": lambda xp, x: xp.abs(x) == np.inf,
    "isfinite": lambda xp, x: xp.abs(x) < np.inf,
}
_FOR_FLOATS: dict[str, Formula] = {
    "expm1": _expm1,
    "log1p": _log1p,
    "trunc": lambda xp, x: xp.where(x < 0, xp.ceil(x), xp.floor(x)),
    "remainder": _remainder,
    "floor_divide": lambda xp, a, b: xp.where(b == 0, a / b, xp.round((a - a % b) / b)),
}
_FOR_DOUBLES: dict[str, Formula] = {"atan": _wide_atan, "tan": lambda xp, x: xp.sin(x) / xp.cos(x)}
_FOR_INTEGERS: dict[str, Formula] = {
    **dict.fromkeys(("floor", "ceil", "round", "trunc"), lambda xp, x: x),
    "isnan": lambda xp, x: x != x,
    "floor_divide": _whole_quotient,
    "remainder": lambda xp, a, b: _node(xp, "Mod", a, _nonzero(xp, b)),
    "bitwise_left_shift": lambda xp, a, b: a * 2**b,
    "bitwise_right_shift": lambda xp, a, b: a // 2**b,
}


def apply(xp: Namespace, name: str, operands: Sequence[Any]) -> Value:
    conditions = [xp.asarray(x, np.bool_) for x in operands[: name == "where"]]
    values = operands[len(conditions) :]
    dtype = np.result_type(*[x.dtype if isinstance(x, Value) else x for x in values])
    if name in _LOGIC and (dtype.kind == "b" or name.startswith("logical")):
        return _node(xp, _LOGIC[name], *[xp.asarray(x, np.bool_) for x in values])
    if name == "divide" and dtype.kind in "biu":
        dtype = np.dtype(np.float64)
    working = working_dtype(dtype)
    inputs = [*conditions, *[xp.asarray(x, working) for x in values]]
    is_test = name in _COMPARISONS or name in _FOR_ALL or name == "isnan"
    formulas = _FOR_ALL | (_FOR_FLOATS if working.kind == "f" else _FOR_INTEGERS)
    formulas |= _FOR_DOUBLES if working == np.float64 else {}
    if name in formulas:
        result = formulas[name](xp, *inputs)
    else:
        xp.require_opset(18 if name.startswith("bitwise") else 0)
        result = _node(xp, _OPERATORS[name], *inputs, dtype=np.bool_ if is_test else None)
    return result if is_test else xp.astype(result, dtype)  # type: ignore[no-any-return]
