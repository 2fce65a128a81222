"""Logical and bitwise operators, and tests for special values."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

from gradcore.core import dtypes
from gradcore.core.errors import DTypeError
from gradcore.core.op import Op, op
from gradcore.core.primitives import Array, Namespace
from gradcore.core.tensor import Tensor, method
from gradcore.ops.conversion import cast, clone
from gradcore.ops.operands import Operand, as_floating, dtype_of, promoted, require_tensor

_invert = Op(lambda xp, x: ~x, name="bitwise_not")
_isnan = Op(lambda xp, x: xp.isnan(x), name="isnan")
_isinf = Op(lambda xp, x: xp.isinf(x), name="isinf")
_isfinite = Op(lambda xp, x: xp.isfinite(x), name="isfinite")


def _whole(name: str, *values: Operand) -> list[Operand]:
    operands = promoted(name, *values)
    if dtype_of(operands).is_floating_point:
        raise DTypeError(f"{name} takes booleans or integers, not {dtype_of(operands).name}. Convert with .bool().")
    return operands


def _truth(name: str, x: Tensor) -> Tensor:
    require_tensor(name, x)
    return cast(x, dtypes.bool_)


def _connective(word: str) -> tuple[Callable[[Tensor, Operand], Tensor], Callable[[Tensor, Tensor], Tensor]]:
    """The bitwise and the logical form of "and", "or" or "xor"."""
    combine, bitwise_name, logical_name = getattr(operator, f"__{word}__"), f"bitwise_{word}", f"logical_{word}"
    formula = Op(lambda xp, a, b: combine(a, b), name=bitwise_name)

    def bitwise(input: Tensor, other: Operand) -> Tensor:
        return formula(*_whole(bitwise_name, input, other))

    def logical(input: Tensor, other: Tensor) -> Tensor:
        return formula(*promoted(logical_name, _truth(logical_name, input), _truth(logical_name, other)))

    bitwise.__name__, bitwise.__doc__ = bitwise_name, f'"{word}" of the bits of booleans or integers.'
    logical.__name__, logical.__doc__ = logical_name, f'"{word}", where whatever is not zero is true.'
    return method(bitwise_name, f"__{word}__", f"__r{word}__")(bitwise), method()(logical)


bitwise_and, logical_and = _connective("and")
bitwise_or, logical_or = _connective("or")
bitwise_xor, logical_xor = _connective("xor")


@method("bitwise_not", "__invert__")
def bitwise_not(input: Tensor) -> Tensor:
    """The opposite of booleans, or of integers' bits."""
    return _invert(*_whole("bitwise_not", input))


@method()
def logical_not(input: Tensor) -> Tensor:
    """Whether each element is zero."""
    return _invert(_truth("logical_not", input))


@method()
def isnan(input: Tensor) -> Tensor:
    """Whether each element is NaN."""
    return _isnan(as_floating("isnan", input))


@method()
def isinf(input: Tensor) -> Tensor:
    """Whether each element is infinite."""
    return _isinf(as_floating("isinf", input))


@method()
def isfinite(input: Tensor) -> Tensor:
    """Whether each element is neither NaN nor infinite."""
    return _isfinite(as_floating("isfinite", input))


@op()
def _nan_to_num(xp: Namespace, x: Array, *, nan: float, high: float | None, low: float | None) -> Array:
    largest = float(xp.finfo(x.dtype).max)
    above = xp.where(x == math.inf, largest if high is None else float(high), x)
    return xp.where(xp.isnan(x), nan, xp.where(x == -math.inf, -largest if low is None else float(low), above))


_nan_to_num.gradient("x")(lambda xp, grad, x: xp.keep(xp.isfinite(x), grad))


@method()
def nan_to_num(input: Tensor, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None) -> Tensor:
    """Replace NaN and the infinities; by default with zero and the dtype's limits."""
    require_tensor("nan_to_num", input)
    if not input.dtype.is_floating_point:
        return clone(input)
    return _nan_to_num(input, nan=float(nan), high=posinf, low=neginf)
