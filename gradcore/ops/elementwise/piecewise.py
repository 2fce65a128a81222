"""Functions with kinks and steps, such as `relu`, `clamp` and `round`. At a kink the gradient is PyTorch's."""

from __future__ import annotations

from collections.abc import Callable

from gradcore.core import dtypes
from gradcore.core.errors import ArgumentError
from gradcore.core.op import Op, op
from gradcore.core.primitives import Array, Formula, Namespace
from gradcore.core.tensor import Tensor
from gradcore.ops.conversion import cast, clone
from gradcore.ops.create import promoted_tensors
from gradcore.ops.inplace import in_place
from gradcore.ops.operands import Operand, as_floating, dtype_of, numeric, promoted, require_floating, require_tensor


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
    require_tensor("sign", input)
    return clone(input) if input.dtype is dtypes.bool_ else _sign(input)


absolute, sgn = abs, sign


def _is_negative(xp: Namespace, x: Array) -> Array:
    return (x < 0) | (1 / x < 0)  # The second shows the sign of a zero.


_signbit = Op(_is_negative, name="signbit")
_copysign = Op(
    lambda xp, x, other: xp.where(_is_negative(xp, other), -xp.abs(x), xp.abs(x)),
    lambda xp, grad, x, other: xp.where(_is_negative(xp, other), -grad, grad) * signum(xp, x),
    flat,
    name="copysign",
)


def signbit(input: Tensor) -> Tensor:
    """Whether each element is negative, as -0.0 is."""
    return _signbit(as_floating("signbit", input))


def copysign(input: Tensor, other: Operand) -> Tensor:
    """The size of `input`, with the sign of `other`."""
    return _copysign(*promoted_tensors("copysign", input, other, floating=True))


def heaviside(input: Tensor, values: Tensor) -> Tensor:
    """0 below zero, 1 above it, and `values` at it."""
    input, values = promoted_tensors("heaviside", input, values)
    return values.detach().where(input == 0, cast(input > 0, input.dtype))


def maximum(input: Tensor, other: Operand) -> Tensor:
    """The larger of each pair. A NaN wins, and a tie shares the gradient."""
    operands = promoted("maximum", input, other)
    return _maximum(*operands, boolean=dtype_of(operands) is dtypes.bool_)


def minimum(input: Tensor, other: Operand) -> Tensor:
    """The smaller of each pair. A NaN wins, and a tie shares the gradient."""
    operands = promoted("minimum", input, other)
    return _minimum(*operands, boolean=dtype_of(operands) is dtypes.bool_)


def fmax(input: Tensor, other: Tensor) -> Tensor:
    """The larger of each pair. A NaN loses."""
    input, other = promoted_tensors("fmax", input, other)
    return input.where((input >= other) | other.isnan(), other)


def fmin(input: Tensor, other: Tensor) -> Tensor:
    """The smaller of each pair. A NaN loses."""
    input, other = promoted_tensors("fmin", input, other)
    return input.where((input <= other) | other.isnan(), other)


def clamp(input: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """`input`, raised to `min` and then lowered to `max`."""
    if min is None and max is None:
        raise ArgumentError("clamp needs min, max or both.")
    input, *bounds = promoted("clamp", input, *(bound for bound in (min, max) if bound is not None))
    if input.dtype is dtypes.bool_:
        return cast(clamp(cast(input, dtypes.uint8), min, max), dtypes.bool_)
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
fix = trunc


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
    abs = absolute = __abs__ = abs
    sign = sgn = sign
    copysign = copysign
    heaviside = heaviside
    clamp = clip = clamp
    clamp_min = clamp_min
    clamp_max = clamp_max
    floor = floor
    ceil = ceil
    trunc = fix = trunc
    round = round
    frac = frac
    signbit = signbit
    maximum = maximum
    minimum = minimum
    fmax = fmax
    fmin = fmin

    relu_ = in_place(relu)
    abs_ = absolute_ = in_place(abs)
    sign_ = sgn_ = in_place(sign)
    copysign_ = in_place(copysign)
    heaviside_ = in_place(heaviside)
    clamp_ = clip_ = in_place(clamp)
    clamp_min_ = in_place(clamp_min)
    clamp_max_ = in_place(clamp_max)
    floor_ = in_place(floor)
    ceil_ = in_place(ceil)
    trunc_ = fix_ = in_place(trunc)
    round_ = in_place(round)
    frac_ = in_place(frac)
