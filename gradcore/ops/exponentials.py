"""Softmax and its relatives, each shifted by the largest value so that nothing overflows."""

from __future__ import annotations

from gradcore.core import dtypes
from gradcore.core.dimensions import checked_axis
from gradcore.core.layout import Shape
from gradcore.core.op import Op, op
from gradcore.core.primitives import Array, Namespace
from gradcore.core.tensor import Tensor, method
from gradcore.ops.conversion import cast, clone
from gradcore.ops.creation import promoted_tensors
from gradcore.ops.operands import Dims, as_floating, checked_axes, numpy_names, require_floating, require_tensor
from gradcore.ops.reductions import count_over, spread, sum


@op()
def _softmax(xp: Namespace, x: Array, *, axes: Shape) -> Array:
    weights = xp.exp(x - xp.max(x, axis=axes, keepdims=True))
    return weights * (1 / xp.sum(weights, axis=axes, keepdims=True))


@op()
def _log_softmax(xp: Namespace, x: Array, *, axes: Shape) -> Array:
    shifted = x - xp.max(x, axis=axes, keepdims=True)
    return shifted - xp.log(xp.sum(xp.exp(shifted), axis=axes, keepdims=True))


@op()
def _logsumexp(xp: Namespace, x: Array, *, axes: Shape, keepdim: bool) -> Array:
    largest = xp.max(x, axis=axes, keepdims=keepdim)
    shift = xp.where(xp.isinf(largest), 0.0, largest)
    return shift + xp.log(xp.sum(xp.exp(x - spread(xp, shift, x.shape, axes)), axis=axes, keepdims=keepdim))


_softmax.gradient("x")(lambda xp, grad, out, axes: out * (grad - xp.sum(grad * out, axis=axes, keepdims=True)))
_log_softmax.gradient("x")(lambda xp, grad, out, axes: grad - xp.exp(out) * xp.sum(grad, axis=axes, keepdims=True))
_logsumexp.gradient("x")(
    lambda xp, grad, x, out, axes: spread(xp, grad, x.shape, axes) * xp.exp(x - spread(xp, out, x.shape, axes))
)
_logaddexp = Op(
    lambda xp, a, b: xp.maximum(a, b) + xp.log1p(xp.exp(xp.where(a == b, 0.0, -xp.abs(a - b)))),
    lambda xp, grad, a, b: grad / (1 + xp.exp(b - a)),
    lambda xp, grad, a, b: grad / (1 + xp.exp(a - b)),
    name="logaddexp",
)


def _normalized(formula: Op, x: Tensor, dim: int, dtype: dtypes.dtype | None) -> Tensor:
    require_tensor(formula.name, x)
    x = cast(x, dtype or x.dtype)
    require_floating(formula.name, x)
    axis = checked_axis(formula.name, dim, x.ndim)
    return formula(x, axes=(axis,) if x.shape else ()) if x.numel() else clone(x)


@method()
@numpy_names
def softmax(input: Tensor, dim: int, dtype: dtypes.dtype | None = None) -> Tensor:
    """`exp(input)`, scaled to add up to 1 along `dim`."""
    return _normalized(_softmax, input, dim, dtype)


@method()
@numpy_names
def log_softmax(input: Tensor, dim: int, dtype: dtypes.dtype | None = None) -> Tensor:
    """The logarithm of `softmax`."""
    return _normalized(_log_softmax, input, dim, dtype)


@method()
@numpy_names
def logsumexp(input: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    """`log(sum(exp(input)))` over `dim`."""
    input = as_floating("logsumexp", input)
    axes = checked_axes("logsumexp", dim, input.ndim)
    return _logsumexp(input, axes=axes, keepdim=keepdim) if count_over(input, axes) else sum(input, dim, keepdim).log()


@method()
def logaddexp(input: Tensor, other: Tensor) -> Tensor:
    """`log(exp(input) + exp(other))`."""
    return _logaddexp(*promoted_tensors("logaddexp", input, other, floating=True))
