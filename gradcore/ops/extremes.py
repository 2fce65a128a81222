"""Largest and smallest elements, and their positions."""

from __future__ import annotations

from typing import Any, NamedTuple

from gradcore.core import dtypes
from gradcore.core.dimensions import checked_axis
from gradcore.core.layout import Shape
from gradcore.core.op import Op, op
from gradcore.core.primitives import Array, Namespace
from gradcore.core.tensor import Tensor, method
from gradcore.ops.conversion import cast, clone
from gradcore.ops.operands import Dims, checked_axes, numpy_names, require_tensor
from gradcore.ops.piecewise import maximum, minimum
from gradcore.ops.reductions import require_elements, spread
from gradcore.ops.shapes import reshape


class Found(NamedTuple):
    """Elements chosen along a dimension, and where they were."""

    values: Tensor
    indices: Tensor


def positions_along(xp: Namespace, shape: Shape, axis: int) -> Array:
    """Each element's position along one axis, ready to broadcast to `shape`."""
    return xp.reshape(xp.arange(shape[axis], dtype=xp.int64), (shape[axis], *[1] * (len(shape) - axis - 1)))


def orderable(name: str, x: Tensor) -> Tensor:
    """The standard does not order booleans."""
    require_tensor(name, x)
    return cast(x, dtypes.uint8) if x.dtype is dtypes.bool_ else x


_position = Op(lambda xp, x, *, kind, axis, keepdim: getattr(xp, kind)(x, axis=axis, keepdims=keepdim), name="argmax")


@op()
def _extreme(xp: Namespace, x: Array, winner: Array | None, *, kind: str, axes: Shape, keepdim: bool) -> Array:
    return getattr(xp, kind)(x, axis=axes, keepdims=keepdim)


@_extreme.gradient("x")
def _to_the_winners(xp: Namespace, grad: Array, x: Array, winner: Array | None, out: Array, axes: Shape) -> Array:
    grad = spread(xp, grad, x.shape, axes)
    if winner is not None:
        return xp.where(positions_along(xp, x.shape, axes[0]) == spread(xp, winner, x.shape, axes), grad, 0.0)
    ties = xp.astype((x == spread(xp, out, x.shape, axes)) | xp.isnan(x), x.dtype)
    return grad * ties / xp.sum(ties, axis=axes, keepdims=True)


def _values(kind: str, x: Tensor, dim: Dims, keepdim: bool, winner: Tensor | None = None) -> Tensor:
    numbers = orderable(kind, x)
    axes = checked_axes(kind, dim, x.ndim)
    require_elements(kind, x, axes)
    return cast(_extreme(numbers, winner, kind=kind, axes=axes, keepdim=keepdim), x.dtype) if axes else clone(x)


def _positions(kind: str, x: Tensor, dim: int | None, keepdim: bool) -> Tensor:
    x = orderable(kind, x)
    axis = 0 if dim is None else checked_axis(kind, dim, x.ndim)
    if dim is None or not x.shape:
        position = _positions(kind, reshape(x, x.numel()), 0, False)
        return reshape(position, (1,) * x.ndim) if keepdim else position
    require_elements(kind, x, (axis,))
    return _position(x, kind=kind, axis=axis, keepdim=keepdim)


def _found(kind: str, x: Tensor, dim: int | None, keepdim: bool) -> Tensor | Found:
    if dim is None:
        return _values(kind, x, None, keepdim)
    winner = _positions(f"arg{kind}", x, dim, keepdim)
    return Found(_values(kind, x, dim, keepdim, winner), winner)


@method()
@numpy_names
def amax(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The largest values over `dim`. Ties share the gradient."""
    return _values("max", input, dim, keepdim)


@method()
@numpy_names
def amin(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The smallest values over `dim`. Ties share the gradient."""
    return _values("min", input, dim, keepdim)


@method()
@numpy_names
def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The position of the first largest value along `dim`, or in the flattened tensor."""
    return _positions("argmax", input, dim, keepdim)


@method()
@numpy_names
def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The position of the first smallest value along `dim`, or in the flattened tensor."""
    return _positions("argmin", input, dim, keepdim)


@method()
@numpy_names
def max(input: Tensor, dim: int | Tensor | None = None, keepdim: bool = False) -> Any:
    """The largest element; with `dim`, the `(values, indices)` along it; with a second tensor, `maximum`."""
    return maximum(input, dim) if isinstance(dim, Tensor) else _found("max", input, dim, keepdim)


@method()
@numpy_names
def min(input: Tensor, dim: int | Tensor | None = None, keepdim: bool = False) -> Any:
    """The smallest element; with `dim`, the `(values, indices)` along it; with a second tensor, `minimum`."""
    return minimum(input, dim) if isinstance(dim, Tensor) else _found("min", input, dim, keepdim)
