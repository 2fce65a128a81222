"""Arithmetic between tensors and numbers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from gradcore.core import dtypes
from gradcore.core.op import Op
from gradcore.core.tensor import Tensor, method
from gradcore.ops.operands import Operand, dtype_of, numeric, promoted

_add = Op(lambda xp, a, b: a + b, lambda xp, grad: grad, lambda xp, grad: grad, name="add")
_sub = Op(lambda xp, a, b: a - b, lambda xp, grad: grad, lambda xp, grad: -grad, name="sub")
_mul = Op(lambda xp, a, b: a * b, lambda xp, grad, b: grad * b, lambda xp, grad, a: grad * a, name="mul")
_div = Op(lambda xp, a, b: a / b, lambda xp, grad, b: grad / b, lambda xp, grad, a, b: -grad * (a / b / b), name="div")
_neg = Op(lambda xp, x: -x, lambda xp, grad: -grad, name="neg")
_either = Op(lambda xp, a, b: a | b, name="add")
_both = Op(lambda xp, a, b: a & b, name="mul")


@method("add", "__add__")
def add(input: Operand, other: Operand, *, alpha: float = 1) -> Tensor:
    """`input + alpha * other`."""
    operands = promoted("add", input, other if alpha == 1 else other * alpha)
    return (_either if dtype_of(operands) is dtypes.bool_ else _add)(*operands)


@method("sub", "__sub__")
def sub(input: Operand, other: Operand, *, alpha: float = 1) -> Tensor:
    """`input - alpha * other`."""
    return _sub(*numeric("sub", input, other if alpha == 1 else other * alpha))


@method("mul", "__mul__")
def mul(input: Operand, other: Operand) -> Tensor:
    """`input * other`."""
    operands = promoted("mul", input, other)
    return (_both if dtype_of(operands) is dtypes.bool_ else _mul)(*operands)


@method("div", "__truediv__")
def div(input: Operand, other: Operand) -> Tensor:
    """`input / other`, in floating point."""
    return _div(*promoted("div", input, other, floating=True))


@method("neg", "__neg__")
def neg(input: Tensor) -> Tensor:
    """`-input`."""
    return _neg(*numeric("neg", input))


def reflect(name: str, function: Callable[[Any, Any], Tensor]) -> None:
    """Attach the operator that Python calls when the tensor is on the right."""
    method(name)(lambda self, other: function(other, self))


reflect("__radd__", add)
reflect("__rsub__", sub)
reflect("__rmul__", mul)
reflect("__rtruediv__", div)
