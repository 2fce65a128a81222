"""Comparisons, choices, logical and bitwise operators, and tests for special values."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any, overload

from gradcore.core import dtypes
from gradcore.core.checks import broadcast_shapes
from gradcore.core.errors import DTypeError, ShapeError
from gradcore.core.op import Op, op
from gradcore.core.primitives import Array, Namespace
from gradcore.core.tensor import Tensor
from gradcore.ops.conversion import cast, clone, to
from gradcore.ops.create import full, promoted_tensors
from gradcore.ops.inplace import in_place
from gradcore.ops.operands import (
    Operand,
    as_floating,
    as_number,
    as_operand,
    dtype_of,
    promoted,
    reflected,
    require_mask,
    require_tensor,
)


def _comparison(name: str, symbol: str) -> Callable[[Tensor, Operand], Tensor]:
    relation = getattr(operator, name)
    formula = Op(lambda xp, a, b: relation(a, b), name=name)

    def compare(input: Tensor, other: Operand) -> Tensor:
        a, b = promoted(name, input, other)
        if dtype_of((a, b)) is dtypes.bool_:  # The standard does not order booleans.
            a, b = (cast(x, dtypes.uint8) if isinstance(x, Tensor) else int(x) for x in (a, b))
        elif dtype_of((a, b)).is_half:  # So that x.half() == 0.1 can be true.
            a, b = promoted_tensors(name, a, b)
        return formula(a, b)

    compare.__name__, compare.__doc__ = name, f"`input {symbol} other`, element by element."
    return compare


eq = _comparison("eq", "==")
ne = _comparison("ne", "!=")
lt = _comparison("lt", "<")
le = _comparison("le", "<=")
gt = _comparison("gt", ">")
ge = _comparison("ge", ">=")
not_equal, less, less_equal, greater, greater_equal = ne, lt, le, gt, ge

_where = Op(
    lambda xp, condition, a, b: xp.where(condition, a, b),
    None,
    lambda xp, grad, condition: xp.where(condition, grad, 0.0),
    lambda xp, grad, condition: xp.where(condition, 0.0, grad),
    name="where",
)


@overload
def where(condition: Tensor) -> tuple[Tensor, ...]: ...
@overload
def where(condition: Tensor, input: Operand, other: Operand) -> Tensor: ...
def where(condition: Tensor, input: Any = None, other: Any = None) -> Any:
    """`input` where `condition` holds, and `other` elsewhere. Without those, `nonzero(condition, as_tuple=True)`."""
    if input is None and other is None:
        require_tensor("where", condition)
        return condition.nonzero(as_tuple=True)
    if getattr(condition, "dtype", None) is dtypes.uint8:
        condition = cast(condition, dtypes.bool_)
    require_mask("where", condition)
    if not isinstance(input, Tensor) and not isinstance(other, Tensor):
        input = full((), input, device=condition.device)
    operands = promoted("where", input, other)
    broadcast_shapes("where", condition.shape, *(x.shape for x in operands if isinstance(x, Tensor)))
    return _where(condition, *operands)


def _where_method(self: Tensor, condition: Tensor, other: Operand) -> Tensor:
    """This tensor where `condition` holds, and `other` elsewhere."""
    return where(condition, self, other)


def masked_fill(input: Tensor, mask: Tensor, value: Operand) -> Tensor:
    """`input`, with `value` where `mask` holds. The dtype stays the same."""
    require_tensor("masked_fill", input)
    require_mask("masked_fill", mask)
    broadcast_shapes("masked_fill", input.shape, mask.shape)
    value = as_operand("masked_fill", value)
    if not isinstance(value, Tensor):
        return _where(mask, as_number("masked_fill", value, input.dtype), input)
    if value.shape:
        raise ShapeError(f"masked_fill takes one value, not shape {value.shape}. Use gradcore.where.")
    return _where(mask, to(value, input), input)


# Whether tensors hold the same values


def isclose(input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tensor:
    """Whether `|input - other| <= atol + rtol * |other|`, element by element."""
    require_tensor("isclose", input, other)
    a, b = promoted("isclose", input.detach(), other.detach())
    x, y = (a, b) if a.is_floating_point() else (a.double(), b.double())
    distance = (x - y).abs()
    close: Tensor = (a == b) | (distance.isfinite() & (distance <= atol + rtol * y.abs()))
    return close | (a.isnan() & b.isnan()) if equal_nan else close


def allclose(input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> bool:
    """Whether `isclose` holds everywhere."""
    return bool(isclose(input, other, rtol, atol, equal_nan).all())


def equal(input: Tensor, other: Tensor) -> bool:
    """Whether two tensors have the same shape and values."""
    require_tensor("equal", input, other)
    return input.shape == other.shape and bool((input == other).all())


def isin(elements: Operand, test_elements: Operand, *, assume_unique: bool = False, invert: bool = False) -> Tensor:
    """Whether each of `elements` is among `test_elements`."""
    if not isinstance(elements, Tensor) or not isinstance(test_elements, Tensor):
        elements, test_elements = promoted_tensors("isin", elements, test_elements)
    found = (elements.unsqueeze(-1) == test_elements.flatten()).any(-1)
    return ~found if invert else found


# Logical and bitwise operators, and special values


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
    return bitwise, logical


bitwise_and, logical_and = _connective("and")
bitwise_or, logical_or = _connective("or")
bitwise_xor, logical_xor = _connective("xor")


@op()
def _shift(xp: Namespace, x: Array, places: Array, *, left: bool) -> Array:
    # C leaves a shift by the whole width undefined. As in PyTorch, every bit then falls off.
    within = (places >= 0) & (places < xp.iinfo(x.dtype).bits)
    places, nothing = xp.where(within, places, 0), xp.zeros_like(x)
    if left:
        return xp.where(within, x * 2**places, nothing)
    return xp.where(within, x >> places, -xp.astype(x < 0, x.dtype))


def _shifted(name: str, x: Operand, places: Operand, left: bool) -> Tensor:
    x, places = promoted_tensors(name, x, places)
    if x.dtype.category != 1:
        raise DTypeError(f"{name} takes integers, not {x.dtype.name}. Convert with .long().")
    return _shift(x, places, left=left)


def bitwise_left_shift(input: Operand, other: Operand) -> Tensor:
    """`input << other`."""
    return _shifted("bitwise_left_shift", input, other, left=True)


def bitwise_right_shift(input: Operand, other: Operand) -> Tensor:
    """`input >> other`, which keeps the sign."""
    return _shifted("bitwise_right_shift", input, other, left=False)


def bitwise_not(input: Tensor) -> Tensor:
    """The opposite of booleans, or of integers' bits."""
    return _invert(*_whole("bitwise_not", input))


def logical_not(input: Tensor) -> Tensor:
    """Whether each element is zero."""
    return _invert(_truth("logical_not", input))


def isnan(input: Tensor) -> Tensor:
    """Whether each element is NaN."""
    return _isnan(as_floating("isnan", input))


def isinf(input: Tensor) -> Tensor:
    """Whether each element is infinite."""
    return _isinf(as_floating("isinf", input))


def isposinf(input: Tensor) -> Tensor:
    """Whether each element is +∞."""
    return eq(as_floating("isposinf", input), math.inf)


def isneginf(input: Tensor) -> Tensor:
    """Whether each element is -∞."""
    return eq(as_floating("isneginf", input), -math.inf)


def isfinite(input: Tensor) -> Tensor:
    """Whether each element is neither NaN nor infinite."""
    return _isfinite(as_floating("isfinite", input))


@op()
def _nan_to_num(xp: Namespace, x: Array, *, nan: float, high: float, low: float) -> Array:
    return xp.where(xp.isnan(x), nan, xp.where(x == -math.inf, low, xp.where(x == math.inf, high, x)))


_nan_to_num.gradient("x")(lambda xp, grad, x: xp.keep(xp.isfinite(x), grad))


def nan_to_num(input: Tensor, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None) -> Tensor:
    """Replace NaN and the infinities; by default with zero and the dtype's limits."""
    require_tensor("nan_to_num", input)
    if not input.dtype.is_floating_point:
        return clone(input)
    largest = dtypes.float_limits(input.dtype).max
    high, low = largest if posinf is None else posinf, -largest if neginf is None else neginf
    return _nan_to_num(input, nan=float(nan or 0), high=float(high), low=float(low))


def _operator(compare: Callable[[Tensor, Operand], Tensor]) -> Callable[[Tensor, Any], Tensor]:
    def as_operator(self: Tensor, other: Any) -> Any:
        return NotImplemented if other is None or isinstance(other, str) else compare(self, other)

    return as_operator


class LogicMethods:
    __slots__ = ()

    eq = eq
    ne = not_equal = ne
    lt = less = lt
    le = less_equal = le
    gt = greater = gt
    ge = greater_equal = ge
    where = _where_method
    masked_fill = masked_fill
    isclose = isclose
    allclose = allclose
    equal = equal
    bitwise_and = __and__ = __rand__ = bitwise_and
    logical_and = logical_and
    bitwise_or = __or__ = __ror__ = bitwise_or
    logical_or = logical_or
    bitwise_xor = __xor__ = __rxor__ = bitwise_xor
    logical_xor = logical_xor
    bitwise_not = __invert__ = bitwise_not
    bitwise_left_shift = __lshift__ = bitwise_left_shift
    bitwise_right_shift = __rshift__ = bitwise_right_shift
    logical_not = logical_not
    isnan = isnan
    isinf = isinf
    isposinf = isposinf
    isneginf = isneginf
    isfinite = isfinite
    nan_to_num = nan_to_num

    masked_fill_ = in_place(masked_fill)
    bitwise_and_ = __iand__ = in_place(bitwise_and)
    bitwise_or_ = __ior__ = in_place(bitwise_or)
    bitwise_xor_ = __ixor__ = in_place(bitwise_xor)
    nan_to_num_ = in_place(nan_to_num)
    bitwise_not_ = in_place(bitwise_not)
    bitwise_left_shift_ = __ilshift__ = in_place(bitwise_left_shift)
    bitwise_right_shift_ = __irshift__ = in_place(bitwise_right_shift)
    logical_and_ = in_place(logical_and)
    logical_or_ = in_place(logical_or)
    logical_xor_ = in_place(logical_xor)
    logical_not_ = in_place(logical_not)
    eq_ = in_place(eq)
    ne_ = not_equal_ = in_place(ne)
    lt_ = less_ = in_place(lt)
    le_ = less_equal_ = in_place(le)
    gt_ = greater_ = in_place(gt)
    ge_ = greater_equal_ = in_place(ge)

    __eq__ = _operator(eq)  # type: ignore[assignment]
    __ne__ = _operator(ne)  # type: ignore[assignment]
    __lt__ = _operator(lt)
    __le__ = _operator(le)
    __gt__ = _operator(gt)
    __ge__ = _operator(ge)
    __rlshift__ = reflected(bitwise_left_shift)
    __rrshift__ = reflected(bitwise_right_shift)
