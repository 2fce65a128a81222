"""Filling a tensor with starting values.

Each function that ends in `_` fills its tensor in place, unseen by autograd, and returns it.
"""

from __future__ import annotations

import math
from statistics import NormalDist

import numpy as np

from gradcore import ops
from gradcore.core import dtypes
from gradcore.core.checks import require_choice, require_fraction, require_positive
from gradcore.core.errors import ArgumentError, ShapeError
from gradcore.core.grad_mode import no_grad
from gradcore.core.random import Generator
from gradcore.core.tensor import Tensor
from gradcore.nn.parameter import require_sized
from gradcore.ops.operands import require_floating, require_ndim, require_tensor

__all__ = [
    "calculate_gain",
    "constant_",
    "dirac_",
    "eye_",
    "kaiming_normal_",
    "kaiming_uniform_",
    "normal_",
    "ones_",
    "orthogonal_",
    "sparse_",
    "trunc_normal_",
    "uniform_",
    "xavier_normal_",
    "xavier_uniform_",
    "zeros_",
]

_LINEAR = ("linear", "conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d")
_GAINS = dict.fromkeys(_LINEAR, 1.0) | {"sigmoid": 1.0, "tanh": 5 / 3, "relu": math.sqrt(2), "selu": 3 / 4}


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor on the weights' deviation that makes up for a nonlinearity. `param` is leaky_relu's slope.

    It knows "relu", "leaky_relu", "tanh", "sigmoid", "selu", "linear" and the convolutions.
    """
    require_choice("calculate_gain", "nonlinearity", nonlinearity, *_GAINS, "leaky_relu")
    if nonlinearity == "leaky_relu":
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    return _GAINS[nonlinearity]


@no_grad()
def constant_(tensor: Tensor, val: float) -> Tensor:
    """Fill with `val`."""
    require_sized("constant_", tensor)
    return tensor.fill_(val)


def zeros_(tensor: Tensor) -> Tensor:
    """Fill with zeros."""
    return constant_(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    """Fill with ones."""
    return constant_(tensor, 1)


@no_grad()
def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Draw uniformly between `a` and `b`."""
    require_sized("uniform_", tensor)
    return tensor.uniform_(a, b, generator=generator)


@no_grad()
def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Draw from a normal distribution."""
    require_sized("normal_", tensor)
    return tensor.normal_(mean, std, generator=generator)


def within_fan_in(fan_in: int, *tensors: Tensor | None) -> None:
    """How linear and convolutional layers start: uniform within ±1/√fan_in."""
    bound = fan_in**-0.5 if fan_in else 0.0
    for tensor in tensors:
        if tensor is not None:
            uniform_(tensor, -bound, bound)


def _fans(name: str, tensor: Tensor) -> tuple[int, int]:
    """How many inputs feed each output, and how many outputs each input feeds."""
    require_sized(name, tensor)
    require_floating(name, tensor)
    if tensor.ndim < 2 or not tensor.numel():
        raise ShapeError(
            f"{name} needs a weight with elements in two or more dimensions, not shape {tensor.shape}. "
            "Fill a bias with zeros_."
        )
    window = math.prod(tensor.shape[2:])
    return tensor.shape[1] * window, tensor.shape[0] * window


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    """Private in PyTorch too, and yet copied into many a layer's `reset_parameters`."""
    return _fans("_calculate_fan_in_and_fan_out", tensor)


def _calculate_correct_fan(tensor: Tensor, mode: str) -> int:
    require_choice("_calculate_correct_fan", "mode", mode, "fan_in", "fan_out")
    return _calculate_fan_in_and_fan_out(tensor)[mode == "fan_out"]


def _xavier_deviation(name: str, tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / sum(_fans(name, tensor)))


def xavier_uniform_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Draw uniformly, with variance gain² · 2 / (fan_in + fan_out) (Glorot & Bengio, 2010)."""
    bound = math.sqrt(3) * _xavier_deviation("xavier_uniform_", tensor, gain)
    return uniform_(tensor, -bound, bound, generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Draw normally, with variance gain² · 2 / (fan_in + fan_out)."""
    return normal_(tensor, 0.0, _xavier_deviation("xavier_normal_", tensor, gain), generator)


def _kaiming_deviation(name: str, tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    require_choice(name, "mode", mode, "fan_in", "fan_out")
    fan_in, fan_out = _fans(name, tensor)
    return calculate_gain(nonlinearity, a) / math.sqrt(fan_in if mode == "fan_in" else fan_out)


def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """Draw uniformly, with variance gain² / fan (He et al., 2015). `a` is leaky_relu's slope."""
    bound = math.sqrt(3) * _kaiming_deviation("kaiming_uniform_", tensor, a, mode, nonlinearity)
    return uniform_(tensor, -bound, bound, generator)


def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """Draw normally, with variance gain² / fan. `a` is leaky_relu's slope."""
    return normal_(tensor, 0.0, _kaiming_deviation("kaiming_normal_", tensor, a, mode, nonlinearity), generator)


@no_grad()
def trunc_normal_(
    tensor: Tensor,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: Generator | None = None,
) -> Tensor:
    """Draw from the part of a normal distribution that lies between the values `a` and `b`."""
    require_floating("trunc_normal_", tensor)
    require_positive("trunc_normal_", "std", std)
    normal = NormalDist(mean, std)
    low, high = max(normal.cdf(a), 2.0**-52), min(normal.cdf(b), 1 - 2.0**-52)
    if not low < high:
        raise ArgumentError(f"trunc_normal_ finds no values from a={a} to b={b} with mean={mean} and std={std}.")
    quantiles = low + (high - low) * ops.rand(tensor.shape, generator=generator, dtype=dtypes.float64).numpy()
    return tensor.copy_(ops.tensor(np.vectorize(normal.inv_cdf, otypes="d")(quantiles).clip(a, b)))


@no_grad()
def orthogonal_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Draw orthonormal rows, or columns if they are fewer, times `gain` (Saxe et al., 2013)."""
    shape = (len(tensor), _fans("orthogonal_", tensor)[0])
    q, r = np.linalg.qr(ops.randn(max(shape), min(shape), generator=generator, dtype=dtypes.float64).numpy())
    q *= gain * np.sign(np.diagonal(r))  # QR's own choice of signs is not uniform.
    return tensor.copy_(ops.tensor((q if q.shape == shape else q.T).reshape(tensor.shape)))


@no_grad()
def eye_(tensor: Tensor) -> Tensor:
    """Fill a matrix with ones on its diagonal and zeros elsewhere."""
    require_tensor("eye_", tensor)
    if tensor.ndim != 2:
        raise ShapeError(f"eye_ fills a matrix, not shape {tensor.shape}.")
    return tensor.copy_(ops.tensor(np.eye(tensor.shape[0], tensor.shape[1])))


@no_grad()
def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """Fill a convolution's weight so that it passes as many channels through unchanged as it can."""
    require_tensor("dirac_", tensor)
    if tensor.ndim not in (3, 4, 5) or len(tensor) % groups:
        raise ShapeError(f"dirac_ fills a convolution's weight of {groups} group(s), not shape {tensor.shape}.")
    identity = np.tile(np.eye(len(tensor) // groups, tensor.shape[1]), (groups, 1))
    tensor.zero_()[(..., *[size // 2 for size in tensor.shape[2:]])].copy_(ops.tensor(identity))
    return tensor


@no_grad()
def sparse_(tensor: Tensor, sparsity: float, std: float = 0.01, generator: Generator | None = None) -> Tensor:
    """Draw a matrix normally, with zeros in a share `sparsity` of each column (Martens, 2010)."""
    require_ndim("sparse_", tensor, 2)
    require_fraction("sparse_", "sparsity", sparsity)
    order = ops.rand(tensor.shape, generator=generator, device=tensor.device).argsort(0)
    return normal_(tensor, 0.0, std, generator).masked_fill_(order < math.ceil(sparsity * len(tensor)), 0.0)
