"""Activation functions.

A function that is given `inplace=True` writes its result over its input.
"""

from __future__ import annotations

import math

from gradcore import ops
from gradcore.core import dtypes
from gradcore.core.checks import require_choice, require_positive, require_range
from gradcore.core.errors import ArgumentError, ShapeError, warn
from gradcore.core.op import Op, op
from gradcore.core.primitives import Array, Namespace
from gradcore.core.tensor import Tensor
from gradcore.ops.autocasting import autocast_lowers, autocast_widens_on_gpus
from gradcore.ops.create import DTypeLike
from gradcore.ops.elementwise.math import complementary_error, logistic
from gradcore.ops.inplace import honouring_inplace, in_place
from gradcore.ops.operands import require_floating, require_tensor

GELU_FORMS = ("none", "tanh")
SELU_SCALE, SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


def _clip(xp: Namespace, x: Array, low: float, high: float) -> Array:
    return xp.minimum(xp.maximum(x, low), high)


def log_one_plus_exp(xp: Namespace, x: Array) -> Array:
    """log(1 + eˣ), without overflow."""
    return xp.maximum(x, 0.0) + xp.log1p(xp.exp(-xp.abs(x)))


@honouring_inplace
def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """max(x, 0)."""
    return ops.relu(input)


_hardtanh = Op(
    lambda xp, x, *, low, high: _clip(xp, x, low, high),
    lambda xp, grad, out, low, high: xp.keep((out > low) & (out < high), grad),
    name="hardtanh",
)


def require_bounds(name: str, min_val: float, max_val: float) -> None:
    if not min_val <= max_val:
        raise ArgumentError(f"{name} needs min_val at or below max_val, and got {min_val} and {max_val}.")


@honouring_inplace
def hardtanh(input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Tensor:
    """x, held between `min_val` and `max_val`."""
    require_tensor("hardtanh", input)
    require_bounds("hardtanh", min_val, max_val)
    if not input.dtype.is_floating_point:
        return ops.clamp(input, int(min_val), int(max_val))
    return _hardtanh(input, low=float(min_val), high=float(max_val))


@honouring_inplace
def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """x, held between 0 and 6."""
    require_tensor("relu6", input)
    return hardtanh(input, 0.0, 6.0)


_leaky_relu = Op(
    lambda xp, x, slope: xp.maximum(x, 0.0) + xp.minimum(x, 0.0) * slope,
    lambda xp, grad, x, slope: xp.where(x > 0, grad, grad * slope),
    lambda xp, grad, x: grad * xp.minimum(x, 0.0),
    name="leaky_relu",
)


@honouring_inplace
def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """x above zero, and `negative_slope` · x below."""
    require_floating("leaky_relu", input)
    return _leaky_relu(input, float(negative_slope))


@autocast_lowers
def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """leaky_relu with a tensor of slopes: one in all, or one for each channel in dimension 1."""
    require_floating("prelu", input, weight)
    if weight.numel() == 1:
        return _leaky_relu(input, ops.reshape(weight, ()))
    if weight.shape != input.shape[1:2]:
        raise ShapeError(f"prelu got slopes {weight.shape} for an input {input.shape}. Give one, or one per channel.")
    return _leaky_relu(input, ops.reshape(weight, (-1, *[1] * (input.ndim - 2))))


@honouring_inplace
def rrelu(
    input: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False, inplace: bool = False
) -> Tensor:
    """leaky_relu with a slope for each element that is drawn from `lower` to `upper` in training, and else midway."""
    require_floating("rrelu", input)
    if not lower <= upper:
        raise ArgumentError(f"rrelu needs lower at or below upper, and got {lower} and {upper}.")
    return _leaky_relu(input, lower + (upper - lower) * ops.rand_like(input) if training else (lower + upper) / 2)


_elu = Op(
    lambda xp, x, *, alpha, rate: xp.maximum(x, 0.0) + alpha * xp.expm1(xp.minimum(x, 0.0) * rate),
    lambda xp, grad, x, alpha, rate: grad * xp.where(x > 0, 1.0, alpha * rate * xp.exp(xp.minimum(x, 0.0) * rate)),
    name="elu",
)


@honouring_inplace
def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """x above zero, and α(eˣ − 1) below."""
    require_floating("elu", input)
    return _elu(input, alpha=float(alpha), rate=1.0)


@honouring_inplace
def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """x above zero, and α(exp(x/α) − 1) below, whose slope has no jump (Barron, 2017)."""
    require_floating("celu", input)
    require_positive("celu", "the size of alpha", abs(alpha))
    return _elu(input, alpha=float(alpha), rate=1 / alpha)


@honouring_inplace
def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """elu, scaled to keep a mean of 0 and a variance of 1 (Klambauer et al., 2017)."""
    require_floating("selu", input)
    return SELU_SCALE * _elu(input, alpha=SELU_ALPHA, rate=1.0)


@op(keeps=["gate"])
def _silu(xp: Namespace, x: Array) -> tuple[Array, Array]:
    gate = logistic(xp, x)
    return x * gate, gate


_silu.gradient("x")(lambda xp, grad, x, gate: grad * gate * (1.0 + x * (1.0 - gate)))


@honouring_inplace
def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """x · sigmoid(x), also called Swish."""
    require_floating("silu", input)
    return _silu(input)


def _normal_distribution(xp: Namespace, x: Array) -> Array:
    return 0.5 * complementary_error(xp, x * -math.sqrt(0.5))


def _normal_density(xp: Namespace, x: Array) -> Array:
    return xp.exp(-0.5 * x * x) * math.tau**-0.5


# An op of its own, so that a second derivative does not go through the fitted polynomial.
_normal_cdf = Op(
    lambda xp, x: xp.pointwise(_normal_distribution, x), lambda xp, grad, x: grad * _normal_density(xp, x), name="gelu"
)


@op(keeps=["gate"])
def _gelu(xp: Namespace, x: Array) -> tuple[Array, Array]:
    gate = _normal_cdf.within(xp, x)
    return x * gate, gate


_gelu.gradient("x")(lambda xp, grad, x, gate: grad * (gate + x * _normal_density(xp, x)))

_LINEAR_TERM = math.sqrt(2 / math.pi)
_CUBIC_TERM = 0.044715 * _LINEAR_TERM


@op(keeps=["gate"])
def _gelu_tanh(xp: Namespace, x: Array) -> tuple[Array, Array]:
    gate = 0.5 + 0.5 * xp.tanh(x * (_LINEAR_TERM + _CUBIC_TERM * x * x))
    return x * gate, gate


@_gelu_tanh.gradient("x")
def _(xp: Namespace, grad: Array, x: Array, gate: Array) -> Array:
    return grad * gate * (1.0 + x * (1.0 - gate) * (2 * _LINEAR_TERM + 6 * _CUBIC_TERM * x * x))


def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """x · Φ(x), with the normal distribution's Φ or its "tanh" approximation (Hendrycks & Gimpel, 2016)."""
    require_floating("gelu", input)
    require_choice("gelu", "approximate", approximate, *GELU_FORMS)
    return _gelu(input) if approximate == "none" else _gelu_tanh(input)


_hardsigmoid = Op(
    lambda xp, x: _clip(xp, x + 3.0, 0.0, 6.0) / 6.0,
    lambda xp, grad, x: xp.keep(xp.abs(x) < 3, grad / 6.0),
    name="hardsigmoid",
)
_hardswish = Op(
    lambda xp, x: x * _clip(xp, x + 3.0, 0.0, 6.0) / 6.0,
    lambda xp, grad, x: xp.keep(x > -3, grad * xp.where(x < 3, x / 3.0 + 0.5, 1.0)),
    name="hardswish",
)


@honouring_inplace
def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """x/6 + ½, held between 0 and 1."""
    require_floating("hardsigmoid", input)
    return _hardsigmoid(input)


@honouring_inplace
def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    """x · hardsigmoid(x)."""
    require_floating("hardswish", input)
    return _hardswish(input)


_softplus = Op(
    lambda xp, x, *, beta, threshold: xp.where(x * beta > threshold, x, log_one_plus_exp(xp, x * beta) / beta),
    lambda xp, grad, x, beta, threshold: xp.where(x * beta > threshold, grad, grad * logistic(xp, x * beta)),
    name="softplus",
)


@autocast_widens_on_gpus
def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """log(1 + exp(βx)) / β, and x itself once βx passes `threshold`."""
    require_floating("softplus", input)
    require_positive("softplus", "the size of beta", abs(beta))
    return _softplus(input, beta=float(beta), threshold=float(threshold))


def logsigmoid(input: Tensor) -> Tensor:
    """log(sigmoid(x)), accurate far below zero."""
    require_floating("logsigmoid", input)
    return _softplus(input, beta=-1.0, threshold=math.inf)


@honouring_inplace
def mish(input: Tensor, inplace: bool = False) -> Tensor:
    """x · tanh(softplus(x)) (Misra, 2019)."""
    require_floating("mish", input)
    return input * ops.tanh(softplus(input))


def softsign(input: Tensor) -> Tensor:
    """x / (1 + |x|)."""
    require_tensor("softsign", input)
    return input / (1 + input.abs())


def tanhshrink(input: Tensor) -> Tensor:
    """x − tanh(x)."""
    require_tensor("tanhshrink", input)
    return input - ops.tanh(input)


def hardshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """x, or 0 where it is within `lambd` of 0."""
    require_floating("hardshrink", input)
    return ops.where(input.abs() <= lambd, 0.0, input)


def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """x, moved by up to `lambd` towards 0."""
    require_floating("softshrink", input)
    require_range("softshrink", "lambd", lambd)
    return ops.where(input.abs() <= lambd, 0.0, input - lambd * input.detach().sign())


@honouring_inplace
def threshold(input: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    """x above `threshold`, and `value` elsewhere."""
    require_tensor("threshold", input)
    return input.masked_fill(input <= (threshold if input.is_floating_point() else int(threshold)), value)


def glu(input: Tensor, dim: int = -1) -> Tensor:
    """The first half along `dim`, times the sigmoid of the second (Dauphin et al., 2017)."""
    require_floating("glu", input)
    if input.size(dim) % 2:
        raise ShapeError(f"glu cannot halve dimension {dim} of {input.shape}. Its size must be even.")
    values, gates = ops.chunk(input, 2, dim)
    return values * ops.sigmoid(gates)


def _class_dim(name: str, input: Tensor, dim: int | None) -> int:
    require_tensor(name, input)
    if dim is None:
        dim = 0 if input.ndim in (0, 1, 3) else 1
        if input.ndim > 2:
            warn(f"{name} got no dim for {input.shape}, and takes dim={dim} as PyTorch does. Pass dim.")
    return dim


@autocast_widens_on_gpus
def softmax(input: Tensor, dim: int | None = None, *, dtype: DTypeLike = None) -> Tensor:
    """Exponentials that sum to 1 along `dim`, which for a vector or a matrix defaults to the last."""
    return ops.softmax(input, _class_dim("softmax", input, dim), dtype=dtype)


@autocast_widens_on_gpus
def log_softmax(input: Tensor, dim: int | None = None, *, dtype: DTypeLike = None) -> Tensor:
    """The logarithm of softmax, computed without overflow."""
    return ops.log_softmax(input, _class_dim("log_softmax", input, dim), dtype=dtype)


@autocast_widens_on_gpus
def softmin(input: Tensor, dim: int | None = None, *, dtype: DTypeLike = None) -> Tensor:
    """softmax(−x)."""
    dim = _class_dim("softmin", input, dim)
    return ops.softmax(-input, dim, dtype=dtype)


def gumbel_softmax(logits: Tensor, tau: float = 1, hard: bool = False, eps: float = 1e-10, dim: int = -1) -> Tensor:
    """A draw of a class, relaxed at the temperature `tau` so that it has a gradient (Jang et al., 2017).

    With `hard` it is one-hot, and has the gradient of the relaxed draw. `eps` has no effect, as in PyTorch.
    """
    require_floating("gumbel_softmax", logits)
    uniform = ops.rand_like(logits, dtype=dtypes.promote_types(logits.dtype, dtypes.float32)).clamp(min=1e-30)
    soft = ops.softmax((logits - (-uniform.log()).log().to(logits.dtype)) / tau, dim)
    if not hard:
        return soft
    return ops.zeros_like(soft).scatter(dim, soft.argmax(dim, keepdim=True), 1.0) + (soft - soft.detach())


relu_, leaky_relu_, rrelu_, hardtanh_ = in_place(relu), in_place(leaky_relu), in_place(rrelu), in_place(hardtanh)
elu_, celu_, selu_, threshold_ = in_place(elu), in_place(celu), in_place(selu), in_place(threshold)
