"""Printing a loop's body as statements that are both C and CUDA C.

A backend defines `INLINE`, `bits_of`, `float_of` and the functions in `TUNED`, then includes `PRELUDE`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from gradcore.compiler.program import Instruction, Loop
from gradcore.core.layout import Shape

PRELUDE = Path(__file__).with_name("scalars.h").read_text()

#: Printed as `exp_float32`, `exp_float64` and so on, for a backend to vectorise.
TUNED = ("exp", "expm1", "log", "log1p", "tanh")

#: These are only loaded, stored and converted.
HALVES = ("float16", "bfloat16")

_LIBRARY = {name: name for name in (*TUNED, "sqrt", "sin", "cos", "tan", "atan", "floor", "ceil", "trunc", "pow")}
_LIBRARY |= {"round": "rint", "abs": "fabs"}
_ANY_TYPE = {
    "add": "{0} + {1}",
    "subtract": "{0} - {1}",
    "multiply": "{0} * {1}",
    "divide": "{0} / {1}",
    "negative": "-{0}",
    "equal": "{0} == {1}",
    "not_equal": "{0} != {1}",
    "less": "{0} < {1}",
    "less_equal": "{0} <= {1}",
    "greater": "{0} > {1}",
    "greater_equal": "{0} >= {1}",
    "bitwise_and": "{0} & {1}",
    "bitwise_or": "{0} | {1}",
    "bitwise_xor": "{0} ^ {1}",
    "bitwise_invert": "~{0}",
    "bitwise_right_shift": "{0} >> {1}",
    "where": "{0} ? {1} : {2}",
    "astype": "{0}",
}
_FLOAT = {
    # A NaN on either side wins.
    "maximum": "(({0} > {1}) | ({0} != {0})) ? {0} : {1}",
    "minimum": "(({0} < {1}) | ({0} != {0})) ? {0} : {1}",
    "floor_divide": "floor_divide_float({0}, {1})",
    "remainder": "remainder_float({0}, {1})",
}
_INTEGER = {
    "maximum": "{0} > {1} ? {0} : {1}",
    "minimum": "{0} < {1} ? {0} : {1}",
    "floor_divide": "floor_divide_int({0}, {1})",
    "remainder": "remainder_int({0}, {1})",
    "pow": "pow_int({0}, {1})",
    "abs": "{0} < 0 ? -{0} : {0}",
    **dict.fromkeys(("floor", "ceil", "trunc", "round"), "{0}"),
}
_BOOLEAN = {"bitwise_invert": "!{0}", "astype": "{0} != 0", "add": "{0} | {1}"}

ELEMENTWISE = frozenset({*_ANY_TYPE, *_LIBRARY, *_FLOAT, *_INTEGER})


def memory_type(dtype: str) -> str:
    return "uint8" if dtype == "bool" else dtype


def register_type(dtype: str) -> str:
    """Booleans are as wide as a float32 in registers, so that masks vectorise beside their data."""
    return "int32" if dtype == "bool" else dtype


def literal(value: float, dtype: str) -> str:
    if dtype in HALVES:
        return hex(np.asarray(value, dtype).view(np.uint16).item())
    if not dtype.startswith("float"):
        return f"({int(value) + 1}LL - 1)" if value == -(2**63) else f"{int(value)}LL"
    if math.isfinite(value):
        return repr(float(value))
    return "NOT_A_NUMBER" if math.isnan(value) else "INFINITE" if value > 0 else "-INFINITE"


def identity(combine: str, dtype: str) -> str:
    """What a reduction starts from."""
    if combine in ("add", "multiply"):
        return literal(combine == "multiply", dtype)
    if dtype.startswith("float"):
        return literal(math.inf if combine == "minimum" else -math.inf, dtype)
    low, high = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return literal(high if combine == "minimum" else low, dtype)


def expression(op: str, dtype: str, operands: Sequence[str]) -> str:
    """One elementwise op whose result has `dtype`, on operands that are plain names."""
    floating = dtype.startswith("float")
    for table in (_BOOLEAN if dtype == "bool" else {}, _FLOAT if floating else _INTEGER, _ANY_TYPE):
        if op in table:
            return table[op].format(*operands)
    name = _LIBRARY[op] + (f"_{dtype}" if op in TUNED else "f" if dtype == "float32" else "")
    return f"{name}({', '.join(operands)})"


def _conversion(value: str, source: str, target: str) -> str:
    if source == target:
        return value
    value = f"from_{source}({value})" if source in HALVES else value
    return f"to_{target}({value})" if target in HALVES else expression("astype", target, [value])


def offset(strides: Shape, indices: Sequence[str]) -> str:
    terms = [i if stride == 1 else f"{i} * {stride}" for i, stride in zip(indices, strides, strict=True) if stride]
    return " + ".join(terms) or "0"


def statement(loop: Loop, position: int, indices: Sequence[str]) -> str:
    """An instruction other than `reduce`, at the point `indices`. Access n is the pointer `pn`, value n is `vn`."""
    op, dtype, args, detail = loop.body[position]
    operands = [f"v{arg}" for arg in args]
    if op == "store":
        return f"p{detail}[{offset(loop.accesses[detail].layout.strides, indices)}] = {operands[0]};"
    if op == "const":
        value = literal(detail, dtype)
    elif op == "named":
        value = detail
    elif op == "position":
        value = f"{offset(loop.positions[detail].strides, indices)} + {loop.positions[detail].offset}"
    elif op == "load":
        value = f"p{detail}[{offset(loop.accesses[detail].layout.strides, indices)}]"
    elif op == "gather":
        slot, stride, rows = detail
        row = f"clamp_index({operands[0]}, {rows})"
        value = f"p{slot}[{offset(loop.accesses[slot].layout.strides, indices)} + {row} * {stride}]"
    elif op == "astype":
        value = _conversion(operands[0], loop.body[args[0]].dtype, dtype)
    else:
        value = expression(op, dtype, operands)
    return f"const {register_type(dtype)} v{position} = {value};"


def statements(loop: Loop, indices: Sequence[str], wanted: Callable[[int], bool] = lambda position: True) -> list[str]:
    return [statement(loop, n, indices) for n, step in enumerate(loop.body) if step.op != "reduce" and wanted(n)]


def invariant(loop: Loop, axis: int) -> set[int]:
    """The instructions whose values do not change along an axis."""
    steady: set[int] = set()

    def moves(step: Instruction) -> bool:
        if step.op == "position":
            return bool(loop.positions[step.detail].strides[axis])
        if step.op in ("load", "gather"):
            return bool(loop.accesses[step.detail if step.op == "load" else step.detail[0]].layout.strides[axis])
        return step.op in ("store", "reduce")

    for position, step in enumerate(loop.body):
        if not moves(step) and steady.issuperset(step.args):
            steady.add(position)
    return steady
