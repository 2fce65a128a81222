"""How a window slides over a signal, an image or a volume: the part that convolution and pooling share.

Formulas here work channels-last, on (batch, *positions, channels), where neighbours in memory are independent.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from gradcore.core.errors import ArgumentError, ShapeError
from gradcore.core.layout import Shape
from gradcore.core.primitives import Array, Namespace
from gradcore.core.tensor import Tensor
from gradcore.ops.movement import reshape, unsqueeze
from gradcore.ops.operands import require_tensor

Sizes = int | Sequence[int]
#: How many elements to add before and after an axis. A negative number removes them.
Margins = tuple[int, int]

_POSITIONS = {1: "length", 2: "height, width", 3: "depth, height, width"}


class Slide(NamedTuple):
    """A window's path along an axis of `length` elements: it starts `before` the first, and makes `stops` stops."""

    length: int
    size: int
    step: int
    dilation: int
    before: int
    stops: int

    @property
    def span(self) -> int:
        return self.dilation * (self.size - 1) + 1

    @property
    def margins(self) -> Margins:
        return self.before, max(0, (self.stops - 1) * self.step + self.span - self.before - self.length)


def per_axis(owner: str, name: str, value: Sizes, rank: int, least: int = 1) -> Shape:
    """An argument given once for all axes, or once for each."""
    values = tuple(value) if isinstance(value, tuple | list) else (value,)
    whole = all(hasattr(n, "__index__") and not isinstance(n, bool) for n in values)
    if len(values) not in (1, rank) or not whole or min(values) < least:
        count = "an integer" if rank == 1 else f"one integer or {rank}, each"
        raise ArgumentError(f"{owner} needs {name} to be {count} of at least {least}, not {value!r}.")
    return tuple(map(int, values)) * (rank // len(values))


def plan_slides(
    owner: str,
    lengths: Shape,
    sizes: Shape,
    steps: Shape,
    dilations: Shape,
    pads: Sequence[Margins],
    ceil: bool = False,
) -> tuple[Slide, ...]:
    """With `ceil`, a last window may hang over the end, as long as it starts before the padding there."""
    slides = []
    for length, size, step, dilation, (before, after) in zip(lengths, sizes, steps, dilations, pads, strict=True):
        slack = before + length + after - dilation * (size - 1) - 1
        stops = slack // step + 1
        if ceil and slack % step and stops * step < before + length:
            stops += 1
        if stops < 1:
            raise ShapeError(
                f"{owner} cannot fit a kernel of {sizes} with dilation {dilations} in an input of {lengths}. "
                "Use a larger input, more padding or a smaller kernel."
            )
        slides.append(Slide(length, size, step, dilation, before, stops))
    return tuple(slides)


def require_spatial(owner: str, input: Tensor, rank: int) -> None:
    require_tensor(owner, input)
    if input.ndim - rank not in (1, 2) or 0 in input._form.sizes[-rank - 1 :]:
        each = f"channels, {_POSITIONS[rank]}"
        raise ShapeError(f"{owner} takes (batch, {each}) or ({each}), empty only in the batch, not {input.shape}.")


def batched(function: Callable[[Tensor], Tensor], input: Tensor, rank: int) -> Tensor:
    """Apply a function of batches to a batch, or to one sample."""
    if input.ndim == rank + 2:
        return function(input)
    output = function(unsqueeze(input, 0))
    return reshape(output, output.shape[1:])


def channels_last(xp: Namespace, x: Array) -> Array:
    return xp.permute_dims(x, (0, *range(2, x.ndim), 1))


def channels_first(xp: Namespace, x: Array) -> Array:
    return xp.permute_dims(x, (0, x.ndim - 1, *range(1, x.ndim - 1)))


def padded(xp: Namespace, x: Array, margins: Sequence[Margins], value: float = 0, first: int = 1) -> Array:
    """`x` with margins of `value` on the axes from `first` on."""
    shape, source, target = list(x.shape), [slice(None)] * first, [slice(None)] * first
    for axis, (before, after) in enumerate(margins, first):
        shape[axis] += before + after
        start = min(max(-before, 0), x.shape[axis])
        kept = max(x.shape[axis] + min(after, 0) - start, 0)
        at = min(max(before, 0), shape[axis])
        source.append(slice(start, start + kept))
        target.append(slice(at, at + kept))
    x = x[(*source, ...)]
    if tuple(shape) == x.shape:
        return x
    return xp.update(xp.full(tuple(shape), value, dtype=x.dtype), (*target, ...), x)


def windows(xp: Namespace, x: Array, slides: Sequence[Slide], fill: float = 0) -> Array:
    """(batch, *positions, ...) as (batch, *stops, ..., *taps), with `fill` beyond the edges."""
    x = padded(xp, x, [slide.margins for slide in slides], fill)
    for axis, slide in enumerate(slides, 1):
        x = xp.windows(x, axis, slide.size, slide.step, slide.dilation)
    return x[(slice(None), *[slice(slide.stops) for slide in slides], ...)]
