"""Putting tensors together."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import accumulate, pairwise
from typing import Any

from gradcore.core import dtypes
from gradcore.core.dimensions import checked_axis
from gradcore.core.errors import ArgumentError, DTypeError, ShapeError
from gradcore.core.history import Edge, Node, seen
from gradcore.core.op import Made, Op
from gradcore.core.tensor import Tensor
from gradcore.core.views import Index
from gradcore.ops.conversion import cast
from gradcore.ops.operands import numpy_names, require_tensor
from gradcore.ops.shapes import reshape, unsqueeze


class _CatNode(Node):
    __slots__ = ("axis", "sizes")

    def __init__(self, edges: Sequence[Edge | None], axis: int, sizes: Sequence[int]) -> None:
        super().__init__("cat", edges)
        self.axis, self.sizes = axis, sizes

    def backward(self, grad: Tensor) -> Sequence[Tensor | None]:
        whole, spans = tuple(map(range, grad.shape[: self.axis])), pairwise(accumulate(self.sizes, initial=0))
        return [seen(grad, Index((*whole, range(*span) or range(0)))) for span in spans]


class _Cat(Op):
    def node(self, inputs: Sequence[Any], options: Mapping[str, Any], edges: list[Edge | None], made: Made) -> Node:
        return _CatNode(edges, options["axis"], [x.shape[options["axis"]] for x in inputs])


_cat = _Cat(lambda xp, *parts, axis: xp.concat(parts, axis=axis), name="cat", differentiable=True)


def _listed(name: str, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    if not isinstance(tensors, list | tuple):
        raise DTypeError(f"{name} takes a list or tuple of tensors, not {type(tensors).__name__}: {name}([a, b]).")
    if not tensors:
        raise ArgumentError(f"{name} needs at least one tensor.")
    require_tensor(name, *tensors)
    return tensors


@numpy_names
def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Join tensors along a dimension that they have."""
    dtype = reduce(dtypes.promote_types, [x.dtype for x in _listed("cat", tensors)])
    # Scripts start a growing result from tensor([]), which PyTorch lets join any shape.
    parts = [cast(x, dtype) for x in [x for x in tensors if x.shape != (0,)] or tensors]
    first = parts[0].shape
    axis = checked_axis("cat", dim, len(first))
    for x in parts:
        if not x.shape:
            raise ShapeError("cat cannot join 0-d tensors. Use stack.")
        if x.ndim != len(first) or x.shape[:axis] + x.shape[axis + 1 :] != first[:axis] + first[axis + 1 :]:
            raise ShapeError(f"cat got shapes {first} and {x.shape}, which may differ only in dimension {dim}.")
    return _cat(*parts, axis=axis)


concat = concatenate = cat


@numpy_names
def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Join tensors of one shape along a new dimension."""
    for x in _listed("stack", tensors):
        if x.shape != tensors[0].shape:
            raise ShapeError(f"stack needs tensors of one shape, and got {tensors[0].shape} and {x.shape}.")
    axis = checked_axis("stack", dim, tensors[0].ndim + 1)
    return cat([unsqueeze(x, axis) for x in tensors], axis)


def hstack(tensors: Sequence[Tensor]) -> Tensor:
    """Join matrices side by side, or vectors end to end."""
    parts = [x if x.shape else reshape(x, 1) for x in _listed("hstack", tensors)]
    return cat(parts, min(parts[0].ndim - 1, 1))


def vstack(tensors: Sequence[Tensor]) -> Tensor:
    """Join matrices top to bottom. A vector is one row."""
    return cat([x if x.ndim > 1 else reshape(x, 1, x.numel()) for x in _listed("vstack", tensors)])
