"""Checks and type promotion shared by the ops."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from gradcore.core import dtypes
from gradcore.core.dtypes import Scalar
from gradcore.core.errors import ArgumentError, DTypeError, ShapeError
from gradcore.core.layout import Shape
from gradcore.core.tensor import Tensor, checked_axis
from gradcore.ops.conversion import cast

Operand = Tensor | Scalar
Dims = int | Sequence[int] | None


def require_tensor(name: str, *values: object) -> None:
    for value in values:
        if not isinstance(value, Tensor):
            raise DTypeError(f"{name} takes tensors, not {type(value).__name__}. Wrap it with gradcore.asarray.")


def require_floating(name: str, *tensors: Tensor | None) -> None:
    """All of one floating-point dtype, as layers and matrix products need. None is passed over."""
    first = tensors[0]
    for x in tensors:
        if x is not None:
            require_tensor(name, x)
            if not x.dtype.is_floating_point:
                raise DTypeError(f"{name} takes floating-point tensors, not {x.dtype.name}. Convert with .float().")
            if first is not None and x.dtype is not first.dtype:
                raise DTypeError(
                    f"{name} got {first.dtype.name} and {x.dtype.name} tensors. Convert with .float() or .double()."
                )


def as_floating(name: str, x: Tensor) -> Tensor:
    require_tensor(name, x)
    return x if x.dtype.is_floating_point else cast(x, dtypes.get_default_dtype())


def as_operand(name: str, value: Any) -> Operand:
    if isinstance(value, np.generic):
        value = value.item()
    if not isinstance(value, Tensor | int | float):
        raise DTypeError(f"{name} takes tensors and numbers, not {type(value).__name__}. Use gradcore.asarray.")
    return value


def as_number(name: str, value: Scalar, dtype: dtypes.dtype) -> Scalar:
    """A Python number of the kind that `dtype` holds."""
    if dtype.category != 1:
        return float(value) if dtype.is_floating_point else bool(value)
    limits = np.iinfo(dtype.numpy)
    if not limits.min <= value <= limits.max:
        raise ArgumentError(f"{name} got {value}, which {dtype.name} cannot hold. Convert the tensor to a wider dtype.")
    return int(value)


def result_type(operands: Sequence[Operand]) -> dtypes.dtype:
    """PyTorch's rule: within a category, tensors with dimensions outrank 0-d tensors, which outrank numbers."""
    ranked = [
        (x.dtype.category, 2 if x.shape else 1, x.dtype)
        if isinstance(x, Tensor)
        else (dtypes.of_scalar(x).category, 0, dtypes.of_scalar(x))
        for x in operands
    ]
    best = max(entry[:2] for entry in ranked)
    return reduce(dtypes.promote_types, [entry[2] for entry in ranked if entry[:2] == best])


def broadcast_shapes(name: str, *shapes: Shape) -> Shape:
    if len(set(shapes)) == 1:
        return shapes[0]
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        listed = " and ".join(map(str, shapes))
        raise ShapeError(
            f"{name} cannot broadcast {listed}. From the right, sizes must be equal or 1; reshape one operand."
        ) from None


def promoted(name: str, *values: Any, floating: bool = False) -> list[Any]:
    """Operands that broadcast together, converted to one dtype. Python numbers stay numbers."""
    operands = [as_operand(name, value) for value in values]
    shapes = [x.shape for x in operands if isinstance(x, Tensor)]
    if not shapes:
        require_tensor(name, *values)
    broadcast_shapes(name, *shapes)
    dtype = result_type(operands)
    if floating and not dtype.is_floating_point:
        dtype = dtypes.get_default_dtype()
    return [cast(x, dtype) if isinstance(x, Tensor) else as_number(name, x, dtype) for x in operands]


def checked_axes(name: str, dim: Dims, ndim: int) -> Shape:
    """The sorted axes that a user's `dim` names; None or nothing names them all."""
    dims = dim if isinstance(dim, tuple | list) else () if dim is None else (dim,)
    axes = [checked_axis(name, d, ndim) for d in dims]
    if len(set(axes)) < len(axes):
        raise ArgumentError(f"{name} got dim={dim}, which names a dimension twice.")
    return tuple(sorted(axes)) if axes and ndim else tuple(range(ndim))
