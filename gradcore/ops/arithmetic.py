"""Arithmetic between tensors and numbers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from gradcore.core import dtypes
from gradcore.core.errors import ArgumentError
from gradcore.core.op import Op
from gradcore.core.tensor import Tensor, method
from gradcore.ops.comparison import where
from gradcore.ops.creation import promoted_tensors
from gradcore.ops.operands import Operand, dtype_of, numeric, promoted
from gradcore.ops.piecewise import flat, trunc

_add = Op(lambda xp, a, b: a + b, lambda xp, grad: grad, lambda xp, grad: grad, name="add")
_sub = Op(lambda xp, a, b: a - b, lambda xp, grad: grad, lambda xp, grad: -grad, name="sub")
_mul = Op(lambda xp, a, b: a * b, lambda xp, grad, b: grad * b, lambda xp, grad, a: grad * a, name="mul")
_div = Op(lambda xp, a, b: a / b, lambda xp, grad, b: grad / b, lambda xp, grad, a, b: -grad * (a / b / b), name="div")
_floor_divide = Op(lambda xp, a, b: xp.floor_divide(a, b), flat, flat, name="floor_divide")
_remainder = Op(
    lambda xp, a, b: xp.remainder(a, b),
    lambda xp, grad: grad,
    lambda xp, grad, a, b: -grad * xp.floor_divide(a, b),
    name="remainder",
)
_neg = Op(lambda xp, x: -x, lambda xp, grad: -grad, name="neg")
_either = Op(lambda xp, a, b: a | b, name="add")
_both = Op(lambda xp, a, b: a & b, name="mul")


def _times(x: Operand, alpha: Operand) -> Operand:
    # A tensor's value cannot be read while recording.
    return x if not isinstance(alpha, Tensor) and alpha == 1 else x * alpha


@method("add", "__add__")
def add(input: Operand, other: Operand, *, alpha: float = 1) -> Tensor:
    """`input + alpha * other`."""
    operands = promoted("add", input, _times(other, alpha))
    return (_either if dtype_of(operands) is dtypes.bool_ else _add)(*operands)


@method("sub", "subtract", "__sub__")
def sub(input: Operand, other: Operand, *, alpha: float = 1) -> Tensor:
    """`input - alpha * other`."""
    return _sub(*numeric("sub", input, _times(other, alpha)))


@method("mul", "multiply", "__mul__")
def mul(input: Operand, other: Operand) -> Tensor:
    """`input * other`."""
    operands = promoted("mul", input, other)
    return (_both if dtype_of(operands) is dtypes.bool_ else _mul)(*operands)


@method("div", "divide", "__truediv__")
def div(input: Operand, other: Operand, *, rounding_mode: str | None = None) -> Tensor:
    """`input / other` in floating point, or rounded to a whole number by "floor" or "trunc"."""
    if rounding_mode is None:
        return _div(*promoted("div", input, other, floating=True))
    if rounding_mode == "floor":
        return floor_divide(input, other)
    if rounding_mode != "trunc":
        raise ArgumentError(f'div takes rounding_mode=None, "floor" or "trunc", not {rounding_mode!r}.')
    a, b = promoted_tensors("div", input, other)
    return trunc(a / b) if a.dtype.is_floating_point else (a - fmod(a, b)) // b


@method("floor_divide", "__floordiv__")
def floor_divide(input: Operand, other: Operand) -> Tensor:
    """`input // other`."""
    return _floor_divide(*numeric("floor_divide", input, other))


@method("remainder", "__mod__")
def remainder(input: Operand, other: Operand) -> Tensor:
    """`input % other`, which has the sign of `other`."""
    return _remainder(*numeric("remainder", input, other))


@method()
def fmod(input: Tensor, other: Operand) -> Tensor:
    """The remainder that has the sign of `input`."""
    a, b = promoted_tensors("fmod", input, other)
    if a.dtype.is_floating_point:
        return where(a < 0, -(-a % b.abs()), a % b.abs())
    rest = a % b  # The least integer has no negation. Floats would lose digits this way.
    return where((rest != 0) & ((a < 0) != (b < 0)), rest - b, rest)


@method()
def addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: float = 1) -> Tensor:
    """`input + value * tensor1 * tensor2`."""
    return add(input, mul(mul(tensor1, value), tensor2))


@method()
def addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: float = 1) -> Tensor:
    """`input + value * tensor1 / tensor2`."""
    return add(input, div(mul(tensor1, value), tensor2))


@method()
def lerp(input: Tensor, end: Tensor, weight: Operand) -> Tensor:
    """`input + weight * (end - input)`, exact at both ends."""
    gap = sub(end, input)
    if isinstance(weight, Tensor):
        return where(weight < 0.5, input + weight * gap, end - (1 - weight) * gap)
    return input + weight * gap if weight < 0.5 else end - (1 - weight) * gap


@method("neg", "__neg__")
def neg(input: Tensor) -> Tensor:
    """`-input`."""
    return _neg(*numeric("neg", input))


subtract, multiply, divide = sub, mul, div


def reflect(name: str, function: Callable[[Any, Any], Tensor]) -> None:
    """Attach the operator that Python calls when the tensor is on the right."""
    method(name)(lambda self, other: function(other, self))


# These commute, and with the tensor first they take the short way through `promoted`.
method("__radd__")(add)
method("__rmul__")(mul)
reflect("__rsub__", sub)
reflect("__rtruediv__", div)
reflect("__rfloordiv__", floor_divide)
reflect("__rmod__", remainder)
method("__pos__")(lambda self: self)
