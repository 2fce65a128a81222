"""The way into `vmap` and out of it, and what its levels mean to the backward pass.

There is one graph, over tensors of one sample's shape. A backward pass inside a level gives each sample its own
gradients. A pass from outside adds up those of whatever the samples shared.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from gradcore.core.batched import Level, Levels, in_order, real_parts, sample_parts
from gradcore.core.context import context
from gradcore.core.form import viewed
from gradcore.core.history import Edge, GradNode, Piece, edge_of, view_of
from gradcore.core.tensor import Tensor, showing
from gradcore.core.views import Expand, Permute


class _Undo(GradNode):
    __slots__ = ("undo",)

    def __init__(self, edge: Edge, undo: Callable[[Tensor], Tensor]) -> None:
        super().__init__("vmap", [edge])
        self.undo = undo

    def backward(self, grad: Tensor) -> Sequence[Tensor]:
        return [self.undo(grad)]


def _regrouped(x: Tensor, source: int, destination: int, levels: Levels, undo: Callable[[Tensor], Tensor]) -> Tensor:
    """The memory of `x`, with one of its real axes moved, and the first ones given to `levels`."""
    real, whole = real_parts(x)
    if source != destination:
        axes = [axis for axis in range(len(whole.shape)) if axis != source]
        whole = viewed(whole, Permute((*axes[:destination], source, *axes[destination:])))
    result = showing(*sample_parts(real, whole, levels))
    if levels:
        result._storage.born = 0  # It must go on showing that memory, whatever is written to it.
    if context.grad_enabled and (edge := edge_of(x)) is not None:
        result._node, result._requires_grad = _Undo(edge, undo), True
    return result


def enter(x: Tensor, axis: int, level: Level) -> Tensor:
    """One sample of `x`, which has them along `axis`."""
    before = x._storage.levels
    levels = in_order([*before, level])
    return _regrouped(x, len(before) + axis, levels.index(level), levels, lambda grad: leave(grad, axis, level))


def leave(x: Tensor, axis: int, level: Level) -> Tensor:
    """All the samples of `x`, along `axis`."""
    before = x._storage.levels
    if level not in before:
        order = (*range(1, axis + 1), 0, *range(axis + 1, x.ndim + 1))
        return view_of(view_of(x, Expand((level.size, *x.shape))), Permute(order))
    levels = tuple([other for other in before if other is not level])
    return _regrouped(x, before.index(level), len(levels) + axis, levels, lambda grad: enter(grad, axis, level))


def spread(x: Tensor, levels: Sequence[Level]) -> Tensor:
    """`x`, as what each sample of `levels` has."""
    for level in levels:
        if level not in x._storage.levels:
            x = enter(leave(x, 0, level), 0, level)
    return x


def outside(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """A function that treats all elements alike, applied to every sample at once."""
    if not (levels := x._storage.levels):
        return function(x)
    return enter(outside(function, leave(x, 0, levels[-1])), 0, levels[-1])


class Shared(GradNode):
    """Stands before the edge of an input that all the samples of some levels have in common."""

    __slots__ = ("levels",)

    def __init__(self, edge: Edge, levels: Levels) -> None:
        super().__init__("vmap", [edge])
        self.levels = levels

    def backward(self, grad: Tensor) -> Sequence[Tensor | Piece]:
        shape = tuple(grad.shape)
        for level in levels_to_sum(self):
            if level in grad._storage.levels:  # An op's own gradient may have summed it already.
                grad = leave(grad, 0, level)
        return [grad if grad.shape == shape else Piece(Expand(tuple(grad.shape)), grad, shape)]


def levels_to_sum(edge: Edge | None) -> Levels:
    return tuple([level for level in edge.levels if not level.open]) if isinstance(edge, Shared) else ()


def with_sharing(edge: Edge | None, own: Levels, levels: Levels) -> Edge | None:
    """The edge of an input that has its `own` levels, as seen from a result that has `levels`."""
    lacking = tuple([level for level in levels if level not in own])
    return Shared(edge, lacking) if lacking and edge is not None else edge


def without_sharing(edge: Edge | None) -> Edge | None:
    return edge.edges[0] if isinstance(edge, Shared) else edge


def all_with_sharing(edges: Sequence[Edge | None], inputs: Sequence[Any], levels: Levels) -> list[Edge | None]:
    pairs = zip(edges, inputs, strict=True)
    return [None if edge is None else with_sharing(edge, x._storage.levels, levels) for edge, x in pairs]


def after_summing(edge: Edge, levels: Levels) -> GradNode:
    """The node of a total over `levels`, whose gradient goes to each of their samples."""
    return _Undo(edge, lambda grad: spread(grad, levels))
