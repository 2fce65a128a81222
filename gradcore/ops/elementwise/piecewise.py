"""Functions with kinks and steps, such as `relu`, `clamp` and `round`. At a kink the gradient is PyTorch's."""

from __future__ import annotations

from collections.abc import Callable

from gradcore.core import dtypes
from gradcore.core.errors import ArgumentError
from gradcore.core.op import Op, op
from gradcore.core.primitives import Array, Formula, Namespace
from gradcore.core.tensor import Tensor
from gradcore.ops.conversion import clone
from gradcore.ops.inplace import in_place
from gradcore.ops.operands import Operand, dtype_of, numeric, promoted, require_floating


def signum(xp: Namespace, x: Array) -> Array:
    """-1, 0 or 1; 0 for NaN."""
    return xp.astype(x > 0, x.dtype) - xp.astype(x < 0, x.dtype)


def flat(xp: Namespace, grad: Array) -> Array:
    """The gradient of a step function."""
    return xp.zeros_like(grad)


def _share(xp: Namespace, grad: Array, loses: Array, ties: Array) -> Array:
    return xp.where(loses, 0.0, xp.where(ties, grad / 2, grad))


_relu = Op(lambda xp, x: xp.maximum(x, 0), lambda xp, grad, out: xp.keep(out != 0, grad), name="relu")
_abs = Op(lambda xp, x: xp.abs(x), lambda xp, grad, x: grad * signum(xp, x), name="abs")
_sign = Op(signum, flat, name="sign")
_frac = Op(lambda xp, x: x - xp.trunc(x), lambda xp, grad: grad, name="frac")
_round = Op(
    lambda xp, x, *, scale, coarse: xp.round(x / scale) * scale if coarse else xp.round(x * scale) / scale,
    flat,
    name="round",
)
_maximum = Op(
    lambda xp, a, b, *, boolean: a | b if boolean else xp.maximum(a, b),
    lambda xp, grad, a, b: _share(xp, grad, a < b, a == b),
    lambda xp, grad, a, b: _share(xp, grad, a > b, a == b),
    name="maximum",
)
_minimum = Op(
    lambda xp, a, b, *, boolean: a & b if boolean else xp.minimum(a, b),
    lambda xp, grad, a, b: _share(xp, grad, a > b, a == b),
    lambda xp, grad, a, b: _share(xp, grad, a < b, a == b),
    name="minimum",
)


@op()
def _clamp(xp: Namespace, x: Array, low: Array | None, high: Array | None) -> Array:
    x = x if low is None else xp.maximum(x, low)
    return x if high is None else xp.minimum(x, high)


@_clamp.gradient("x")
def _inside(xp: Namespace, grad: Array, x: Array, low: Array | None, high: Array | None) -> Array:
    inside = x <= high if low is None else x >= low if high is None else (x >= low) & (x <= high)
    return xp.where(inside, grad, 0.0)


@_clamp.gradient("low")
def _below(xp: Namespace, grad: Array, x: Array, low: Array, high: Array | None) -> Array:
    return xp.where(x < low if high is None else (x < low) & (low < high), grad, 0.0)


@_clamp.gradient("high")
def _above(xp: Namespace, grad: Array, x: Array, low: Array | None, high: Array) -> Array:
    return xp.where(x > high if low is None else (x > high) | (high < low), grad, 0.0)


def relu(input: Tensor) -> Tensor:
    """max(x, 0)."""
    return _relu(*numeric("relu", input))


def abs(input: Tensor) -> Tensor:
    """The absolute value."""
    return _abs(*numeric("abs", input))


def sign(input: Tensor) -> Tensor:
    """-1, 0 or 1."""
    return _sign(*numeric("sign", input))


def maximum(input: Tensor, other: Operand) -> Tensor:
    """The larger of each pair. A NaN wins, and a tie shares the gradient."""
    operands = promoted("maximum", input, other)
    return _maximum(*operands, boolean=dtype_of(operands) is dtypes.bool_)


def minimum(input: Tensor, other: Operand) -> Tensor:
    """The smaller of each pair. A NaN wins, and a tie shares the gradient."""
    operands = promoted("minimum", input, other)
    return _minimum(*operands, boolean=dtype_of(operands) is dtypes.bool_)


def clamp(input: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """`input`, raised to `min` and then lowered to `max`."""
    if min is None and max is None:
        raise ArgumentError("clamp needs min, max or both.")
    input, *bounds = numeric("clamp", input, *(bound for bound in (min, max) if bound is not None))
    return _clamp(input, None if min is None else bounds[0], None if max is None else bounds[-1])


clip = clamp


def clamp_min(input: Tensor, min: Operand) -> Tensor:
    """`input`, raised to `min`."""
    return clamp(input, min=min)


def clamp_max(input: Tensor, max: Operand) -> Tensor:
    """`input`, lowered to `max`."""
    return clamp(input, max=max)


def _to_whole(name: str, doc: str, forward: Formula) -> Callable[[Tensor], Tensor]:
    formula = Op(forward, flat, name=name)

    def function(input: Tensor) -> Tensor:
        (input,) = numeric(name, input)
        return formula(input) if input.dtype.is_floating_point else clone(input)

    function.__name__, function.__doc__ = name, doc
    return function


floor = _to_whole("floor", "Round down.", lambda xp, x: xp.floor(x))
ceil = _to_whole("ceil", "Round up.", lambda xp, x: xp.ceil(x))
trunc = _to_whole("trunc", "Round towards zero.", lambda xp, x: xp.trunc(x))


def round(input: Tensor, *, decimals: int = 0) -> Tensor:
    """Round to `decimals` places; halves go to the even neighbour."""
    (input,) = numeric("round", input)
    if not input.dtype.is_floating_point and decimals == 0:
        return clone(input)
    require_floating("round", input)
    return _round(input, scale=10.0 ** max(decimals, -decimals), coarse=decimals < 0)


def frac(input: Tensor) -> Tensor:
    """`input - trunc(input)`."""
    require_floating("frac", input)
    return _frac(input)


class PiecewiseMethods:
    __slots__ = ()

    relu = relu
    abs = __abs__ = abs
    sign = sign
    maximum = maximum
    minimum = minimum
    clamp = clip = clamp
    clamp_min = clamp_min
    clamp_max = clamp_max
    floor = floor
    ceil = ceil
    trunc = trunc
    round = round
    frac = frac

    relu_ = in_place(relu)
    abs_ = in_place(abs)
    sign_ = in_place(sign)
    clamp_ = clip_ = in_place(clamp)
    clamp_min_ = in_place(clamp_min)
    clamp_max_ = in_place(clamp_max)
    floor_ = in_place(floor)
    ceil_ = in_place(ceil)
    round_ = in_place(round)
