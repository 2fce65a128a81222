"""Adding up a gradient that comes in slices, at a cost that does not grow with their number times its size."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from gradcore.core.history import Edge, GradNode, Piece, edge_of, rebase, seen
from gradcore.core.layout import Shape
from gradcore.core.mapped import with_sharing
from gradcore.core.op import Op
from gradcore.core.primitives import Array, Formula, Namespace
from gradcore.core.tape import tapes
from gradcore.core.tensor import Tensor
from gradcore.core.views import Expand, Index, Reshape, View, sum_to_shape, write_through


class Band(NamedTuple):
    """A slice that is whole along every axis but one, where it has no gaps."""

    axis: int
    start: int
    stop: int

    def meets(self, other: Band | None) -> bool:
        return other is None or self.axis != other.axis or (self.start < other.stop and other.start < self.stop)


def band_of(view: View, shape: Shape) -> Band | None:
    if not isinstance(view, Index):
        return None
    narrowed = [(axis, pick) for axis, pick in enumerate(view.picks) if pick != range(shape[axis])]
    if len(narrowed) != 1:
        return None
    axis, pick = narrowed[0]
    if isinstance(pick, int):
        return Band(axis, pick % shape[axis], pick % shape[axis] + 1)
    return Band(axis, pick.start, pick.stop) if pick.step == 1 and pick else None


def _banded(xp: Namespace, *grads: Array, bands: Sequence[Band], shape: Shape) -> Array:
    """Gradients side by side in their bands, which are in order, and zeros between them."""
    axis, reached, parts = bands[0].axis, 0, []

    def extent(length: int) -> Shape:
        return (*shape[:axis], length, *shape[axis + 1 :])

    for grad, (_, start, stop) in zip(grads, bands, strict=True):
        if start > reached:
            parts.append(xp.zeros(extent(start - reached), dtype=grad.dtype))
        parts.append(xp.reshape(grad, extent(stop - start)))
        reached = stop
    if reached < shape[axis]:
        parts.append(xp.zeros(extent(shape[axis] - reached), dtype=grads[0].dtype))
    return xp.concat(parts, axis=axis)


def _blanked(xp: Namespace, grad: Array, *, axis: int, places: frozenset[int]) -> Array:
    parts, start = [], 0
    for stop in range(1, grad.shape[axis] + 1):
        if stop == grad.shape[axis] or (stop in places) != (start in places):
            part = grad[(*[slice(None)] * axis, slice(start, stop), ...)]
            parts.append(xp.zeros(part.shape, dtype=grad.dtype) if start in places else part)
            start = stop
    return xp.concat(parts, axis=axis)


def _linear(name: str, formula: Formula) -> Op:
    return Op(formula, name=name, public=False, derived=True)


add = Op(lambda xp, a, b: a + b, lambda xp, grad: grad, lambda xp, grad: grad, name="adding gradients", public=False)
_in_bands = _linear("the gradient of slices", _banded)
_without_places = _linear("the gradient of in-place changes", _blanked)
_unbroadcast = _linear("the gradient of expand", lambda xp, grad, *, shape: sum_to_shape(xp, grad, shape))
_in_slice = _linear("the gradient of a slice", lambda xp, grad, *, view, shape: view.gradient(xp, grad, shape))
_without_part = _linear(
    "the gradient of an in-place change",
    lambda xp, grad, *, views: write_through(xp, grad, xp.zeros((), dtype=grad.dtype), [view for _, view in views]),
)


class Parts:
    """A gradient: a whole tensor that counts as zero at some places along one axis, plus the gradients of bands."""

    def __init__(self, shape: Shape, whole: Tensor | None = None) -> None:
        self.shape, self.whole = shape, whole
        self.blank_axis = 0
        self.blanks: set[int] = set()
        self.bands: dict[Band, Tensor] = {}

    def add(self, grad: Tensor | Piece | Parts) -> None:
        if isinstance(grad, Parts):
            grad = grad.total()
        elif isinstance(grad, Piece):
            view, grad, shape = grad
            if band := band_of(view, shape):
                earlier = self.bands.get(band)
                self.bands[band] = grad if earlier is None else add(earlier, _shaped(grad, earlier.shape))
                return
            grad = (
                _unbroadcast(grad, shape=shape) if isinstance(view, Expand) else _in_slice(grad, view=view, shape=shape)
            )
        self._zero_blanks()
        self.whole = grad if self.whole is None else add(self.whole, grad)

    def total(self) -> Tensor:
        self._zero_blanks()
        waiting = sorted(self.bands)
        while waiting:
            layer, overlapping = waiting[:1], waiting[:0]
            for band in waiting[1:]:
                (overlapping if band.meets(layer[-1]) else layer).append(band)
            self.add(_in_bands(*[self.bands.pop(band) for band in layer], bands=tuple(layer), shape=self.shape))
            waiting = overlapping
        assert self.whole is not None
        return self.whole

    def take(self, band: Band, view: Index, shape: Shape) -> Tensor:
        """The gradient of one band, which is zero from now on."""
        places = range(band.start, band.stop)
        own = self.bands.pop(band, None)
        if any(map(band.meets, self.bands)):
            self.total()
        if self.blank_axis != band.axis or not self.blanks.isdisjoint(places):
            self._zero_blanks()
        own = None if own is None else _shaped(own, shape)
        if self.whole is None:
            return own if own is not None else _without_part(seen(self.total(), view), views=())
        self.blank_axis = band.axis
        self.blanks.update(places)
        return seen(self.whole, view) if own is None else add(seen(self.whole, view), own)

    def _zero_blanks(self) -> None:
        if self.blanks:
            self.whole = _without_places(self.whole, axis=self.blank_axis, places=frozenset(self.blanks))
            self.blanks = set()


def _shaped(grad: Tensor, shape: Shape) -> Tensor:
    return grad if grad.shape == shape else seen(grad, Reshape(tuple(shape)))


class OverwriteNode(GradNode):
    """Part of a tensor was given new values. The edges are the tensor's old history and the values'."""

    __slots__ = ("shape", "views")
    takes_parts = True

    def __init__(self, base: Tensor, target: Tensor, edges: Sequence[Edge | None]) -> None:
        super().__init__("an in-place change", edges)
        self.views, self.shape = target._form.views[len(base._form.views) :], target.shape
        tapes.on[base._backend].track(self, (base._form, target._form))

    def backward(self, grad: Parts) -> Sequence[Tensor | Piece | Parts | None]:
        if len(self.views) == 1 and isinstance(view := self.views[0], Index) and (band := band_of(view, grad.shape)):
            taken = grad.take(band, view, self.shape)
            if grad.whole is None and not grad.bands and self.edges[0] is not None:
                return [Piece(view, _without_part(taken, views=()), grad.shape), taken]
            return [grad, taken]
        taken = whole = grad.total()
        for each in self.views:
            taken = seen(taken, each)
        # With their types, because views of different kinds can be equal as tuples.
        views = tuple([(type(each), each) for each in self.views])
        return [_without_part(whole, views=views) if self.edges[0] is not None else None, taken]


def overwrite(base: Tensor, target: Tensor, value: Tensor) -> None:
    """Give `target`, which is `base` or a view of it, the values and the history of `value`, which has its shape."""
    before = [(edge_of(x), x._storage.levels) for x in (base, value)]
    target._write(value)
    if target.dtype.is_floating_point:
        edges = [with_sharing(edge, own, base._storage.levels) for edge, own in before]
        rebase(base, OverwriteNode(base, target, edges))
    edge_of(target)
