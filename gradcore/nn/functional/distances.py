"""Lengths, angles and distances of vectors."""

from __future__ import annotations

import numpy as np

from gradcore import ops
from gradcore.core.checks import Dims, broadcast_shapes
from gradcore.core.tensor import Tensor
from gradcore.ops.autocasting import autocast_promotes, autocast_widens_on_gpus
from gradcore.ops.operands import require_floating, require_ndim, require_tensor


def normalize(input: Tensor, p: float = 2.0, dim: Dims = 1, eps: float = 1e-12) -> Tensor:
    """Divide by the p-norm along `dim`, or by `eps` if that is larger."""
    require_floating("normalize", input)
    return input / ops.clamp(ops.norm(input, p, dim, keepdim=True), min=eps)


def _direction(x: Tensor, dim: int, eps: float) -> Tensor:
    """Unlike in `normalize`, PyTorch hides the floor on the length from the gradient."""
    length = ops.norm(x, 2, dim, keepdim=True)
    return x / (length + ops.clamp(eps - length.detach(), min=0))


@autocast_widens_on_gpus
@autocast_promotes
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between vectors along `dim`. The two broadcast."""
    require_floating("cosine_similarity", x1, x2)
    shape = broadcast_shapes("cosine_similarity", x1.shape, x2.shape)
    return ops.sum(_direction(x1.expand(shape), dim, eps) * _direction(x2.expand(shape), dim, eps), dim)


def pairwise_distance(x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False) -> Tensor:
    """The p-norm of x1 − x2 + eps along the last dimension."""
    require_tensor("pairwise_distance", x1, x2)
    return ops.norm(x1 - x2 + eps, p, -1, keepdim)


@autocast_widens_on_gpus
def pdist(input: Tensor, p: float = 2.0) -> Tensor:
    """The p-norm distance of each pair of rows, in the order of a matrix's upper triangle."""
    require_floating("pdist", input)
    require_ndim("pdist", input, 2)
    first, second = (ops.tensor(rows, device=input.device) for rows in np.triu_indices(len(input), 1))
    if not input.shape[1]:
        return ops.sum(input[first], -1)
    return ops.norm(input[first] - input[second], p, -1)
