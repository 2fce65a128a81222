"""All of a model's parameters as one vector."""

from __future__ import annotations

from collections.abc import Iterable

from gradcore import ops
from gradcore.core.errors import ShapeError
from gradcore.core.tensor import Tensor
from gradcore.ops.operands import require_tensor


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """The parameters, flattened and joined."""
    return ops.cat([ops.flatten(p) for p in parameters])


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Make each parameter show its part of a vector such as `parameters_to_vector` gives."""
    require_tensor("vector_to_parameters", vec)
    parameters, start = list(parameters), 0
    if (count := sum(p.numel() for p in parameters)) > len(vec):
        raise ShapeError(f"vector_to_parameters got a vector {vec.shape} for parameters of {count} elements.")
    for p in parameters:
        p.data = vec.detach()[start : start + p.numel()].view_as(p)
        start += p.numel()
