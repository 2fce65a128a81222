"""The formulas of pooling. Gradients gather from the windows that cover each input, so they need no scatter."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import reduce
from math import inf, prod

from gradcore.core.layout import Shape
from gradcore.core.op import op
from gradcore.core.primitives import Array, Formula, Namespace
from gradcore.nn.functional.spatial.geometry import Slide, channels_first, channels_last, padded, windows

#: Up to this many taps, one elementwise pass for each beats a reduction over such short axes.
_MOST_UNROLLED = 9
_REDUCTIONS = {"add": "sum", "maximum": "max", "minimum": "min"}


def _taps(xp: Namespace, x: Array, slides: Sequence[Slide], fill: float = 0) -> Array:
    """Channels-last `x` as (*taps, batch, *stops, channels)."""
    view = windows(xp, x, slides, fill)
    return xp.permute_dims(view, (*range(x.ndim, view.ndim), *range(x.ndim)))


def _fold(xp: Namespace, combine: str, rank: int, term: Formula, *arrays: Array) -> Array:
    """Combine `term(*arrays)` over the first `rank` axes, which the arrays all have in full."""
    sizes = arrays[0].shape[:rank]
    if prod(sizes) > _MOST_UNROLLED:
        return getattr(xp, _REDUCTIONS[combine])(term(*arrays), axis=tuple(range(rank)))
    terms = (term(*[x[(*tap, ...)] for x in arrays]) for tap in itertools.product(*map(range, sizes)))
    return reduce(getattr(xp, combine), terms)


def _counting(xp: Namespace, stop: int, axis: int, ndim: int) -> Array:
    """0, 1, 2… along one of `ndim` axes."""
    return xp.reshape(xp.arange(stop, dtype=xp.int32), (1,) * axis + (stop,) + (1,) * (ndim - axis - 1))


def _reach(slide: Slide) -> int:
    """How many windows can cover one input."""
    return -(-slide.span // slide.step)


def _place(offsets: Sequence[Array], slides: Sequence[Slide]) -> Array:
    """One number for an input's offsets from the start of a window."""
    place = offsets[0]
    for offset, slide in zip(offsets[1:], slides[1:], strict=True):
        place = place * (_reach(slide) * slide.step) + offset
    return place


def _gather(xp: Namespace, slides: Sequence[Slide], share: Callable[..., Array], *per_window: Array) -> Array:
    """For each input, the total of `share(offsets, *per_window)` over the windows that may cover it."""
    rank, batch, channels = len(slides), per_window[0].shape[0], per_window[0].shape[-1]
    # Each padded axis is cut into strides. The windows that cover a stride start in it or in the few before it.
    strides = [-(-(slide.before + slide.length) // slide.step) for slide in slides]
    paths = [Slide(s.stops, _reach(s), 1, 1, _reach(s) - 1, count) for s, count in zip(slides, strides, strict=True)]
    reaches, ndim = tuple(path.size for path in paths), 3 * rank + 2
    covering = [_taps(xp, x, paths)[(..., *[slice(None), None] * rank, slice(None))] for x in per_window]
    offsets = []
    for axis, slide in enumerate(slides):
        earlier = reaches[axis] - 1 - _counting(xp, reaches[axis], axis, ndim)
        offset = earlier * slide.step + _counting(xp, slide.step, rank + 2 + 2 * axis, ndim)
        offsets.append(xp.broadcast_to(offset, (*reaches, *offset.shape[rank:])))
    total = _fold(xp, "add", rank, lambda *xs: share(xs[:rank], *xs[rank:]), *offsets, *covering)
    cut = [n for count, slide in zip(strides, slides, strict=True) for n in (count, slide.step)]
    lengths = [count * slide.step for count, slide in zip(strides, slides, strict=True)]
    total = xp.reshape(xp.broadcast_to(total, (batch, *cut, channels)), (batch, *lengths, channels))
    margins = [(-s.before, s.before + s.length - length) for s, length in zip(slides, lengths, strict=True)]
    return channels_first(xp, padded(xp, total, margins))


def _largest(xp: Namespace, x: Array, slides: Sequence[Slide]) -> tuple[Array, Array]:
    """Each window's largest value, and, with the channels last, its `_place` there."""
    least = xp.iinfo(x.dtype).min if xp.isdtype(x.dtype, "integral") else -inf
    rank, taps = len(slides), _taps(xp, channels_last(xp, x), slides, least)
    largest = _fold(xp, "maximum", rank, lambda tap: tap, taps)
    offsets = [_counting(xp, slide.size, axis, taps.ndim) * slide.dilation for axis, slide in enumerate(slides)]
    place, nowhere = _place(offsets, slides), prod(_reach(slide) * slide.step for slide in slides)
    for axis, slide in enumerate(slides):
        if any(slide.margins):  # Padding must not win a tie with an input of -inf.
            at = _counting(xp, slide.stops, rank + 1 + axis, taps.ndim) * slide.step + offsets[axis] - slide.before
            place = xp.where((at >= 0) & (at < slide.length), place, nowhere)

    def precedence(tap: Array, place: Array) -> Array:
        # As in PyTorch, the last NaN wins, or else the first of the largest.
        return xp.where(xp.isnan(tap), -place, xp.where(tap == largest, place, nowhere))

    winner = xp.abs(_fold(xp, "minimum", rank, precedence, taps, place))
    # A window of one tap would otherwise be a view of the input.
    return channels_first(xp, xp.copy(largest) if prod(taps.shape[:rank]) == 1 else largest), winner


@op(keeps=["winner"])
def max_pool(xp: Namespace, x: Array, *, slides: Sequence[Slide]) -> tuple[Array, Array]:
    return _largest(xp, x, slides)


@max_pool.gradient("x")
def _(xp: Namespace, grad: Array, winner: Array, slides: Sequence[Slide]) -> Array:
    def share(offsets: Sequence[Array], grad: Array, winner: Array) -> Array:
        return xp.keep(winner == _place(offsets, slides), grad)

    return _gather(xp, slides, share, channels_last(xp, grad), winner)


@op()
def max_pool_indices(xp: Namespace, x: Array, *, slides: Sequence[Slide]) -> Array:
    """Where each window's largest value lies among its channel's flattened positions."""
    place, index, stride = xp.astype(_largest(xp, x, slides)[1], xp.int64), 0, 1
    for axis, slide in reversed(list(enumerate(slides, 1))):
        width = _reach(slide) * slide.step
        start = xp.astype(_counting(xp, slide.stops, axis, x.ndim), xp.int64) * slide.step - slide.before
        index, place, stride = index + (start + place % width) * stride, place // width, stride * slide.length
    return channels_first(xp, index)


@op()
def unpool(xp: Namespace, x: Array, index: Array, *, length: int) -> Array:
    """A vector of zeros with `x` at `index`. Overlapping windows may name a place twice, and the last then wins."""
    writer = xp.scatter(index, xp.arange(x.shape[0], dtype=xp.int64) + 1, length, "maximum")
    return xp.take(xp.concat([xp.zeros((1,), dtype=x.dtype), x]), writer, axis=0)


unpool.gradient("x")(lambda xp, grad, index: xp.take(grad, index, axis=0))


def _divided(xp: Namespace, x: Array, slides: Sequence[Slide], count_padding: bool, divisor: int | None) -> Array:
    """Each window's channels-last value over its number of elements."""
    if divisor is not None or not any(any(slide.margins) for slide in slides):
        return x / float(divisor or prod(slide.size for slide in slides))
    count = 1
    for axis, slide in enumerate(slides, 1):
        start = _counting(xp, slide.stops, axis, x.ndim) * slide.step - slide.before
        margin = slide.before if count_padding else 0
        count = count * (xp.minimum(start + slide.size, slide.length + margin) - xp.maximum(start, -margin))
    return x / xp.astype(count, x.dtype)


@op()
def avg_pool(xp: Namespace, x: Array, *, slides: Sequence[Slide], count_padding: bool, divisor: int | None) -> Array:
    total = _fold(xp, "add", len(slides), lambda tap: tap, _taps(xp, channels_last(xp, x), slides))
    return channels_first(xp, _divided(xp, total, slides, count_padding, divisor))


@avg_pool.gradient("x")
def _(xp: Namespace, grad: Array, slides: Sequence[Slide], count_padding: bool, divisor: int | None) -> Array:
    def share(offsets: Sequence[Array], grad: Array) -> Array:
        for offset, slide in zip(offsets, slides, strict=True):
            grad = xp.keep(offset < slide.size, grad) if slide.size % slide.step else grad
        return grad

    return _gather(xp, slides, share, _divided(xp, channels_last(xp, grad), slides, count_padding, divisor))


def _bins(xp: Namespace, length: int, bins: int, axis: int, like: Array) -> tuple[Array, Array]:
    """Which positions (along `axis + 1`) each bin (along `axis`) holds, and how many."""
    number, position = _counting(xp, bins, axis, like.ndim), _counting(xp, length, axis + 1, like.ndim)
    number, position = xp.astype(number, xp.int64), xp.astype(position, xp.int64)
    start, stop = number * length // bins, ((number + 1) * length + bins - 1) // bins
    return (start <= position) & (position < stop), xp.astype(stop - start, like.dtype)


@op()
def average_bins(xp: Namespace, x: Array, *, axis: int, bins: int) -> Array:
    """Average one axis over nearly equal bins, which overlap where they do not divide it."""
    x = xp.expand_dims(x, axis=axis)
    holds, counts = _bins(xp, x.shape[axis + 1], bins, axis, x)
    return xp.sum(xp.keep(holds, x / counts), axis=axis + 1)


@average_bins.gradient("x")
def _(xp: Namespace, grad: Array, x_shape: Shape, axis: int, bins: int) -> Array:
    grad = xp.expand_dims(grad, axis=axis + 1)
    holds, counts = _bins(xp, x_shape[axis], bins, axis, grad)
    return xp.sum(xp.keep(holds, grad / counts), axis=axis)
