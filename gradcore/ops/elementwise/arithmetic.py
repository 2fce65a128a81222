"""Arithmetic between tensors and numbers, and powers."""

from __future__ import annotations

from collections.abc import Callable

from gradcore.core import dtypes
from gradcore.core.errors import ArgumentError
from gradcore.core.op import Op
from gradcore.core.primitives import Array, Namespace
from gradcore.core.tensor import Tensor
from gradcore.ops.create import promoted_tensors
from gradcore.ops.elementwise.logic import where
from gradcore.ops.elementwise.piecewise import flat, trunc
from gradcore.ops.inplace import in_place
from gradcore.ops.operands import Operand, dtype_of, numeric, promoted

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
    # Comparing a tensor would run the tape.
    return x if not isinstance(alpha, Tensor) and alpha == 1 else x * alpha


def add(input: Operand, other: Operand, *, alpha: float = 1) -> Tensor:
    """`input + alpha * other`."""
    operands = promoted("add", input, _times(other, alpha))
    return (_either if dtype_of(operands) is dtypes.bool_ else _add)(*operands)


def sub(input: Operand, other: Operand, *, alpha: float = 1) -> Tensor:
    """`input - alpha * other`."""
    return _sub(*numeric("sub", input, _times(other, alpha)))


def mul(input: Operand, other: Operand) -> Tensor:
    """`input * other`."""
    operands = promoted("mul", input, other)
    return (_both if dtype_of(operands) is dtypes.bool_ else _mul)(*operands)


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


def floor_divide(input: Operand, other: Operand) -> Tensor:
    """`input // other`."""
    return _floor_divide(*numeric("floor_divide", input, other))


def remainder(input: Operand, other: Operand) -> Tensor:
    """`input % other`, which has the sign of `other`."""
    return _remainder(*numeric("remainder", input, other))


def fmod(input: Tensor, other: Operand) -> Tensor:
    """The remainder that has the sign of `input`."""
    a, b = promoted_tensors("fmod", input, other)
    if a.dtype.is_floating_point:
        return where(a < 0, -(-a % b.abs()), a % b.abs())
    rest = a % b  # The least integer has no negation. Floats would lose digits this way.
    return where((rest != 0) & ((a < 0) != (b < 0)), rest - b, rest)


def addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: float = 1) -> Tensor:
    """`input + value * tensor1 * tensor2`."""
    return add(input, mul(mul(tensor1, value), tensor2))


def addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: float = 1) -> Tensor:
    """`input + value * tensor1 / tensor2`."""
    return add(input, div(mul(tensor1, value), tensor2))


def lerp(input: Tensor, end: Tensor, weight: Operand) -> Tensor:
    """`input + weight * (end - input)`, exact at both ends."""
    gap = sub(end, input)
    if isinstance(weight, Tensor):
        return where(weight < 0.5, input + weight * gap, end - (1 - weight) * gap)
    return input + weight * gap if weight < 0.5 else end - (1 - weight) * gap


def neg(input: Tensor) -> Tensor:
    """`-input`."""
    return _neg(*numeric("neg", input))


subtract, multiply, divide = sub, mul, div


# Powers


def raised(xp: Namespace, x: Array, exponent: float) -> Array:
    """`x ** exponent`. The usual exponents avoid the general power function, which is many times slower."""
    if exponent in (-0.5, -1, -2, -3):
        return 1 / raised(xp, x, -exponent)
    if exponent in (2, 3, 4):
        return x * raised(xp, x, exponent - 1)
    return x if exponent == 1 else xp.sqrt(x) if exponent == 0.5 else x**exponent


_fixed_power = Op(
    lambda xp, x, *, exponent: raised(xp, x, exponent),
    lambda xp, grad, x, exponent: grad * (exponent * raised(xp, x, exponent - 1)) if exponent else xp.zeros_like(x),
    name="pow",
)
_power = Op(
    lambda xp, a, b: a**b,
    lambda xp, grad, a, b: xp.where(b == 0, 0.0, grad * b * a ** (b - 1)),
    lambda xp, grad, a, b, out: grad * xp.where((a == 0) & (b >= 0), 0.0, out * xp.log(a)),
    name="pow",
)
# A negative exponent gives the whole part of the fraction, which is zero unless the base is 1 or -1.
_whole_power = Op(lambda xp, a, b: xp.where((b < 0) & (xp.abs(a) != 1), 0, a ** xp.abs(b)), name="pow")


def pow(input: Operand, exponent: Operand) -> Tensor:
    """`input ** exponent`."""
    base, power = numeric("pow", input, exponent)
    if isinstance(power, Tensor):
        return (_power if power.dtype.is_floating_point else _whole_power)(*promoted_tensors("pow", base, power))
    if power < 0 and not base.dtype.is_floating_point:
        raise ArgumentError(f"pow cannot raise {base.dtype.name} to the negative power {power}. Convert with .float().")
    return _fixed_power(base, exponent=power)


def square(input: Tensor) -> Tensor:
    """`input * input`."""
    return pow(input, 2)


def _reflected(function: Callable[[Operand, Operand], Tensor]) -> Callable[[Tensor, Operand], Tensor]:
    """The operator that Python calls when the tensor is on the right."""
    return lambda self, other: function(other, self)


class ArithmeticMethods:
    __slots__ = ()

    add = __add__ = add
    sub = subtract = __sub__ = sub
    mul = multiply = __mul__ = mul
    div = divide = __truediv__ = div
    floor_divide = __floordiv__ = floor_divide
    remainder = __mod__ = remainder
    fmod = fmod
    addcmul = addcmul
    addcdiv = addcdiv
    lerp = lerp
    neg = __neg__ = neg
    pow = __pow__ = pow
    square = square

    add_ = __iadd__ = in_place(add)
    sub_ = __isub__ = in_place(sub)
    mul_ = __imul__ = in_place(mul)
    div_ = __itruediv__ = in_place(div)
    floor_divide_ = __ifloordiv__ = in_place(floor_divide)
    remainder_ = __imod__ = in_place(remainder)
    addcmul_ = in_place(addcmul)
    addcdiv_ = in_place(addcdiv)
    lerp_ = in_place(lerp)
    neg_ = in_place(neg)
    pow_ = __ipow__ = in_place(pow)
    square_ = in_place(square)

    # These commute, and with the tensor first they take the short way through `promoted`.
    __radd__ = add
    __rmul__ = mul
    __rsub__ = _reflected(sub)
    __rtruediv__ = _reflected(div)
    __rfloordiv__ = _reflected(floor_divide)
    __rmod__ = _reflected(remainder)
    __rpow__ = _reflected(pow)
