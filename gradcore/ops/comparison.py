"""Comparisons and choices."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, overload

from gradcore.core import dtypes
from gradcore.core.errors import ShapeError
from gradcore.core.op import Op
from gradcore.core.tensor import Tensor, method
from gradcore.ops.conversion import cast, to
from gradcore.ops.creation import full
from gradcore.ops.operands import (
    Operand,
    as_number,
    as_operand,
    broadcast_shapes,
    promoted,
    require_mask,
    require_tensor,
)


def _comparison(name: str, symbol: str) -> Callable[[Tensor, Operand], Tensor]:
    relation = getattr(operator, name)
    formula = Op(lambda xp, a, b: relation(a, b), name=name)

    def compare(input: Tensor, other: Operand) -> Tensor:
        # The standard does not order booleans, and a number may lie outside a narrow dtype.
        if isinstance(input, Tensor) and type(other) is int and not input.dtype.is_floating_point:
            input = cast(input, dtypes.int64)
        elif isinstance(input, Tensor) and input.dtype is dtypes.bool_:
            input = cast(input, dtypes.uint8)
        return formula(*promoted(name, input, other))

    def as_operator(self: Tensor, other: Any) -> Any:
        return NotImplemented if other is None or isinstance(other, str) else compare(self, other)

    compare.__name__, compare.__doc__ = name, f"`input {symbol} other`, element by element."
    method(f"__{name}__")(as_operator)
    return method()(compare)


eq = _comparison("eq", "==")
ne = _comparison("ne", "!=")
lt = _comparison("lt", "<")
le = _comparison("le", "<=")
gt = _comparison("gt", ">")
ge = _comparison("ge", ">=")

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
    require_mask("where", condition)
    if not isinstance(input, Tensor) and not isinstance(other, Tensor):
        input = full((), input, device=condition.device)
    operands = promoted("where", input, other)
    broadcast_shapes("where", condition.shape, *(x.shape for x in operands if isinstance(x, Tensor)))
    return _where(condition, *operands)


@method("where")
def _where_method(self: Tensor, condition: Tensor, other: Operand) -> Tensor:
    return where(condition, self, other)


@method()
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
