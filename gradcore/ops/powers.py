"""Raising to a power."""

from __future__ import annotations

from gradcore.core.errors import ArgumentError
from gradcore.core.op import Op
from gradcore.core.primitives import Array, Namespace
from gradcore.core.tensor import Tensor, method
from gradcore.ops.arithmetic import reflect
from gradcore.ops.creation import promoted_tensors
from gradcore.ops.operands import Operand, numeric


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


@method("pow", "__pow__")
def pow(input: Operand, exponent: Operand) -> Tensor:
    """`input ** exponent`."""
    base, power = numeric("pow", input, exponent)
    if isinstance(power, Tensor):
        return (_power if power.dtype.is_floating_point else _whole_power)(*promoted_tensors("pow", base, power))
    if power < 0 and not base.dtype.is_floating_point:
        raise ArgumentError(f"pow cannot raise {base.dtype.name} to the negative power {power}. Convert with .float().")
    return _fixed_power(base, exponent=power)


@method()
def square(input: Tensor) -> Tensor:
    """`input * input`."""
    return pow(input, 2)


reflect("__rpow__", pow)
