"""Norms, under their names in `torch.linalg`."""

from __future__ import annotations

from gradcore import ops
from gradcore.core.checks import Dims, checked_axes
from gradcore.core.errors import ArgumentError
from gradcore.core.tensor import Tensor
from gradcore.ops.operands import numpy_names, require_tensor

__all__ = ["norm", "vector_norm"]


@numpy_names
def vector_norm(x: Tensor, ord: float = 2, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The norm of the elements over `dim`, taken as one vector."""
    return ops.norm(x, ord, dim, keepdim)


@numpy_names
def norm(input: Tensor, ord: float | str | None = None, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Any norm of vectors, or the Frobenius norm of matrices."""
    require_tensor("linalg.norm", input)
    if ord not in (None, "fro") and len(checked_axes("linalg.norm", dim, input.ndim)) > 1:
        raise ArgumentError(f"linalg.norm has no matrix norm of ord={ord!r}. Name one dim, or use vector_norm.")
    return ops.norm(input, ord, dim, keepdim)
