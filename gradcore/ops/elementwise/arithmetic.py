"""Arithmetic between tensors and numbers, and powers."""

from __future__ import annotations

from typing import Any

from gradcore.core import dtypes
from gradcore.core.errors import ArgumentError, DTypeError, OutOfRangeError
from gradcore.core.op import Op, op
from gradcore.core.primitives import Array, Namespace
from gradcore.core.tensor import Tensor
from gradcore.ops.autocasting import autocast_widens_on_gpus
from gradcore.ops.conversion import to
from gradcore.ops.create import promoted_tensors
from gradcore.ops.elementwise.logic import where
from gradcore.ops.elementwise.piecewise import flat
from gradcore.ops.inplace import in_place
from gradcore.ops.operands import Operand, as_number, as_operand, dtype_of, is_at_hand, numeric, promoted, reflected

_DIVISION_BY_ZERO = "An integer was divided by zero. Convert with .float() to get infinity or NaN."

_add = Op(lambda xp, a, b: a + b, lambda xp, grad: grad, lambda xp, grad: grad, name="add")
_add_at_once = Op(_add.forward, name="add", defers=False)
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
_truncated_quotient = Op(lambda xp, a, b: xp.trunc(a / b), flat, flat, name="div")
_fmod = Op(
    lambda xp, a, b: xp.where(a < 0, -xp.remainder(-a, xp.abs(b)), xp.remainder(a, xp.abs(b))),
    lambda xp, grad: grad,
    lambda xp, grad, a, b: -grad * xp.trunc(a / b),
    name="fmod",
)
_lerp = Op(
    lambda xp, a, b, weight: xp.where(weight < 0.5, a + weight * (b - a), b - (1 - weight) * (b - a)),
    lambda xp, grad, weight: grad * (1 - weight),
    lambda xp, grad, weight: grad * weight,
    lambda xp, grad, a, b: grad * (b - a),
    name="lerp",
)
_neg = Op(lambda xp, x: -x, lambda xp, grad: -grad, name="neg")
_either = Op(lambda xp, a, b: a | b, name="add")
_both = Op(lambda xp, a, b: a & b, name="mul")


def times(name: str, x: Tensor, factor: Operand) -> Tensor:
    """`x * factor`, for a factor such as `alpha`, which never changes the dtype."""
    factor = as_operand(name, factor)
    if isinstance(factor, Tensor):
        return mul(x, to(factor, dtype=x.dtype))
    if not x.dtype.is_floating_point and factor % 1:
        raise ArgumentError(f"{name} cannot scale {x.dtype.name} values by {factor}. Convert them with .float().")
    return x if factor == 1 else mul(x, as_number(name, factor, x.dtype))


def _is_position(x: Tensor, offset: Operand) -> bool:
    """Whether both are integers that are at hand, as in `data[i : i + length]`. A tape for each would cost more."""
    return type(offset) is int and not x.shape and is_at_hand(x)


def add(input: Operand, other: Any, _scaled: Tensor | None = None, *, alpha: float = 1) -> Tensor:
    """`input + alpha * other`. As in older scripts, `alpha` may come before `other`."""
    if _scaled is not None:
        alpha, other = other, _scaled
    if type(alpha) is not int or alpha != 1:
        other = times("add", promoted_tensors("add", input, other)[1], alpha)
    operands = promoted("add", input, other)
    if _is_position(*operands):
        return _add_at_once(*operands)
    return (_either if dtype_of(operands) is dtypes.bool_ else _add)(*operands)


def sub(input: Operand, other: Any, _scaled: Tensor | None = None, *, alpha: float = 1) -> Tensor:
    """`input - alpha * other`. As in older scripts, `alpha` may come before `other`."""
    if _scaled is not None:
        alpha, other = other, _scaled
    if type(alpha) is not int or alpha != 1:
        other = times("sub", promoted_tensors("sub", input, other)[1], alpha)
    return _sub(*numeric("sub", input, other))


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
    return _truncated_quotient(a, b) if a.dtype.is_floating_point else (a - fmod(a, b)) // b


@op()
def _division(xp: Namespace, divisor: Array) -> Array:
    xp.check_index(xp.astype(divisor == 0, xp.int32), 0, 1, _DIVISION_BY_ZERO)
    return xp.copy(divisor)


def _divisible(name: str, input: Operand, other: Operand) -> list[Operand]:
    """A dividend and a divisor, which among integers may not be zero."""
    a, b = numeric(name, input, other)
    if dtype_of((a, b)).is_floating_point:
        return [a, b]
    if not isinstance(b, Tensor) and b == 0:
        raise OutOfRangeError(_DIVISION_BY_ZERO)
    return [a, _division(b) if isinstance(b, Tensor) else b]


def floor_divide(input: Operand, other: Operand) -> Tensor:
    """`input // other`. An integer divisor of 0 raises, here and in the remainders."""
    return _floor_divide(*_divisible("floor_divide", input, other))


def remainder(input: Operand, other: Operand) -> Tensor:
    """`input % other`, which has the sign of `other`."""
    return _remainder(*_divisible("remainder", input, other))


def fmod(input: Tensor, other: Operand) -> Tensor:
    """The remainder that has the sign of `input`."""
    a, b = promoted_tensors("fmod", input, other)
    if a.dtype.is_floating_point:
        return _fmod(a, b)
    rest = a % b  # The least integer has no negation. Floats would lose digits this way.
    return where((rest != 0) & ((a < 0) != (b < 0)), rest - b, rest)


def addcmul(input: Tensor, tensor1: Any, tensor2: Tensor, _last: Tensor | None = None, *, value: float = 1) -> Tensor:
    """`input + value * tensor1 * tensor2`. As in older scripts, `value` may come before `tensor1`."""
    if _last is not None:
        value, tensor1, tensor2 = tensor1, tensor2, _last
    input, tensor1, tensor2 = promoted_tensors("addcmul", input, tensor1, tensor2)
    return add(input, mul(times("addcmul", tensor1, value), tensor2))


def addcdiv(input: Tensor, tensor1: Any, tensor2: Tensor, _last: Tensor | None = None, *, value: float = 1) -> Tensor:
    """`input + value * tensor1 / tensor2`. As in older scripts, `value` may come before `tensor1`."""
    if _last is not None:
        value, tensor1, tensor2 = tensor1, tensor2, _last
    input, tensor1, tensor2 = promoted_tensors("addcdiv", input, tensor1, tensor2, floating=True)
    return add(input, div(times("addcdiv", tensor1, value), tensor2))


def lerp(input: Tensor, end: Tensor, weight: Operand) -> Tensor:
    """`input + weight * (end - input)`, exact at both ends."""
    if isinstance(weight, Tensor):
        return _lerp(*promoted_tensors("lerp", input, end, weight, floating=True))
    gap = sub(end, input)
    return input + weight * gap if weight < 0.5 else end - (1 - weight) * gap


def neg(input: Tensor) -> Tensor:
    """`-input`."""
    return _neg(*numeric("neg", input))


def positive(input: Tensor) -> Tensor:
    """`+input`, which is `input` itself."""
    numeric("positive", input)
    return input


def rsub(input: Tensor, other: Operand, *, alpha: float = 1) -> Tensor:
    """`other - alpha * input`."""
    return sub(other, input, alpha=alpha)


def true_divide(input: Operand, other: Operand) -> Tensor:
    """`input / other`, in floating point."""
    return div(input, other)


subtract, multiply, divide, negative = sub, mul, div, neg


@op(defers=False)
def _gcd(xp: Namespace, a: Array, b: Array) -> Array:
    """Euclid's algorithm, whose number of rounds depends on the values."""
    a, b = xp.abs(a) + 0 * b, xp.abs(b) + 0 * a
    while xp.any(b != 0):
        a, b = xp.where(b != 0, b, a), a % xp.maximum(b, 1)
    return a


def gcd(input: Tensor, other: Tensor) -> Tensor:
    """The greatest common divisor of integers."""
    a, b = promoted_tensors("gcd", input, other)
    if a.dtype.category != 1:
        raise DTypeError(f"gcd and lcm take integers, not {a.dtype.name}. Convert with .long().")
    return _gcd(a, b)


def lcm(input: Tensor, other: Tensor) -> Tensor:
    """The least common multiple of integers."""
    return mul(input // gcd(input, other).clamp_min(1), other).abs()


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


@autocast_widens_on_gpus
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


def float_power(input: Operand, exponent: Operand) -> Tensor:
    """`input ** exponent`, in float64."""
    return pow(*[to(x, dtype=dtypes.float64) if isinstance(x, Tensor) else float(x) for x in (input, exponent)])


def ldexp(input: Tensor, other: Tensor) -> Tensor:
    """`input * 2 ** other`."""
    input, other = promoted_tensors("ldexp", input, other, floating=True)
    return mul(input, other.exp2())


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
    neg = negative = __neg__ = neg
    positive = positive
    true_divide = true_divide
    gcd = gcd
    lcm = lcm
    float_power = float_power
    ldexp = ldexp
    pow = __pow__ = pow
    square = square

    add_ = __iadd__ = in_place(add)
    sub_ = subtract_ = __isub__ = in_place(sub)
    mul_ = multiply_ = __imul__ = in_place(mul)
    div_ = divide_ = __itruediv__ = in_place(div)
    floor_divide_ = __ifloordiv__ = in_place(floor_divide)
    remainder_ = __imod__ = in_place(remainder)
    addcmul_ = in_place(addcmul)
    addcdiv_ = in_place(addcdiv)
    lerp_ = in_place(lerp)
    neg_ = negative_ = in_place(neg)
    fmod_ = in_place(fmod)
    true_divide_ = in_place(true_divide)
    gcd_ = in_place(gcd)
    lcm_ = in_place(lcm)
    float_power_ = in_place(float_power)
    ldexp_ = in_place(ldexp)
    pow_ = __ipow__ = in_place(pow)
    square_ = in_place(square)

    # These commute, and with the tensor first they take the short way through `promoted`.
    __radd__ = add
    __rmul__ = mul
    __rsub__ = reflected(sub)
    __rtruediv__ = __rdiv__ = reflected(div)
    __rfloordiv__ = reflected(floor_divide)
    __rmod__ = reflected(remainder)
    __rpow__ = reflected(pow)
