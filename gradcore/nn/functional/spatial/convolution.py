"""Convolution, as a matrix product over sliding windows. Groups are the product's batch."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from math import gcd
from typing import NamedTuple

from gradcore.core.checks import require_sizes
from gradcore.core.errors import ArgumentError, ShapeError
from gradcore.core.layout import Shape
from gradcore.core.op import op
from gradcore.core.primitives import Array, Namespace
from gradcore.core.tensor import Tensor
from gradcore.nn.functional.spatial.geometry import (
    Margins,
    Sizes,
    Slide,
    batched,
    channels_first,
    channels_last,
    padded,
    per_axis,
    plan_slides,
    require_spatial,
    windows,
)
from gradcore.ops.operands import require_floating


def _grouped(xp: Namespace, x: Array, groups: int) -> Array:
    """(batch, channels, *positions) as (batch, *positions, groups, channels in each)."""
    x = channels_last(xp, x)
    return xp.reshape(x, (*x.shape[:-1], groups, x.shape[-1] // groups))


def _filters(xp: Namespace, weight: Array, groups: int) -> Array:
    """(outputs, inputs, *taps) as (groups, *taps, inputs, outputs in each)."""
    weight = xp.reshape(weight, (groups, weight.shape[0] // groups, *weight.shape[1:]))
    return xp.permute_dims(weight, (0, *range(3, weight.ndim), 2, 1))


def _correlate(xp: Namespace, x: Array, filters: Array, slides: Sequence[Slide]) -> Array:
    """Grouped `x` against `_filters`, as (batch, *stops, channels)."""
    group = len(slides) + 1
    patches = windows(xp, x, slides)
    patches = xp.permute_dims(patches, (group, *range(group), *range(group + 2, patches.ndim), group + 1))
    product = xp.permute_dims(xp.contract(patches, filters, 1, group), (*range(1, group + 1), 0, group + 1))
    return xp.reshape(product, (*product.shape[:-2], product.shape[-2] * product.shape[-1]))


@op()
def _convolution(
    xp: Namespace, x: Array, weight: Array, bias: Array | None, *, slides: Sequence[Slide], groups: int
) -> Array:
    output = _correlate(xp, _grouped(xp, x, groups), _filters(xp, weight, groups), slides)
    return channels_first(xp, output if bias is None else output + bias)


_convolution.gradient("bias")(lambda xp, grad: xp.sum(grad, axis=(0, *range(2, grad.ndim))))


@_convolution.gradient("weight")
def _(xp: Namespace, grad: Array, x: Array, weight_shape: Shape, slides: Sequence[Slide], groups: int) -> Array:
    group = len(slides) + 1
    patches = windows(xp, _grouped(xp, x, groups), slides)
    patches = xp.permute_dims(patches, (group, *range(group + 2, patches.ndim), group + 1, *range(group)))
    grad = xp.permute_dims(_grouped(xp, grad, groups), (group, *range(group), group + 1))
    filters = xp.contract(patches, grad, 1, group)
    return xp.reshape(xp.permute_dims(filters, (0, group + 1, group, *range(1, group))), weight_shape)


class _Phase(NamedTuple):
    """The inputs along one axis that lie a whole number of strides apart. They all meet the same taps."""

    #: Those taps, from last to first.
    taps: slice
    #: The path over the output's gradient that gives theirs.
    slide: Slide


def _phases(slide: Slide) -> list[_Phase | None]:
    """One for each position within a stride; None where no tap ever lands."""
    common, stops = gcd(slide.step, slide.dilation), -(-slide.length // slide.step)
    phases: list[_Phase | None] = []
    for position in range(slide.before, slide.before + slide.step):
        taps = [tap for tap in range(slide.size) if (tap * slide.dilation - position) % slide.step == 0]
        if taps:
            before = (taps[-1] * slide.dilation - position) // slide.step
            path = Slide(slide.stops, len(taps), 1, slide.dilation // common, before, stops)
            phases.append(_Phase(slice(taps[-1], None, -slide.step // common), path))
        else:
            phases.append(None)
    return phases


def _interleaved(xp: Namespace, parts: Sequence[Array], slides: Sequence[Slide]) -> Array:
    """One array from the channels-last part for each combination of phases."""
    rank, (batch, *stops, channels) = len(slides), parts[0].shape
    stacked = xp.reshape(xp.stack(parts), (*[slide.step for slide in slides], *parts[0].shape))
    paired = [axis for n in range(rank) for axis in (rank + 1 + n, n)]
    lengths = [count * slide.step for count, slide in zip(stops, slides, strict=True)]
    whole = xp.reshape(xp.permute_dims(stacked, (rank, *paired, 2 * rank + 1)), (batch, *lengths, channels))
    return whole[(slice(None), *[slice(slide.length) for slide in slides], ...)]


@_convolution.gradient("x")
def _(xp: Namespace, grad: Array, weight: Array, x_shape: Shape, slides: Sequence[Slide], groups: int) -> Array:
    # A convolution with the flipped kernel. Doing it phase by phase spends nothing on the zeros between strides.
    phases = [_phases(slide) for slide in slides]
    margins: list[Margins] = [
        (max([0, *(p.slide.margins[0] for p in axis if p)]), max([0, *(p.slide.margins[1] for p in axis if p)]))
        for axis in phases
    ]
    grad, filters = padded(xp, _grouped(xp, grad, groups), margins), _filters(xp, weight, groups).mT

    def part(chosen: Sequence[_Phase]) -> Array:
        paths = [
            phase.slide._replace(length=before + phase.slide.length + after, before=phase.slide.before - before)
            for phase, (before, after) in zip(chosen, margins, strict=True)
        ]
        return _correlate(xp, grad, filters[(slice(None), *[phase.taps for phase in chosen], ...)], paths)

    shape = (x_shape[0], *[-(-slide.length // slide.step) for slide in slides], x_shape[1])
    parts = [
        xp.zeros(shape, dtype=grad.dtype) if None in chosen else part([phase for phase in chosen if phase])
        for chosen in itertools.product(*phases)
    ]
    return channels_first(xp, parts[0] if len(parts) == 1 else _interleaved(xp, parts, slides))


def margins_for(owner: str, padding: Sizes | str, sizes: Shape, steps: Shape, dilations: Shape) -> list[Margins]:
    """What a convolution's `padding` argument adds to each axis."""
    if not isinstance(padding, str):
        return [(n, n) for n in per_axis(owner, "padding", padding, len(sizes), least=0)]
    if padding == "valid":
        return [(0, 0)] * len(sizes)
    if padding != "same":
        raise ArgumentError(f"{owner} needs padding to be 'same', 'valid' or integers, not {padding!r}.")
    if max(steps) > 1:
        raise ArgumentError(f"{owner} cannot use padding='same' with stride {steps}. Give the padding as integers.")
    totals = [dilation * (size - 1) for size, dilation in zip(sizes, dilations, strict=True)]
    return [(total // 2, total - total // 2) for total in totals]


def convolve(
    rank: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    padding: Sizes | str,
    dilation: Sizes,
    groups: int,
) -> Tensor:
    name = f"conv{rank}d"
    require_spatial(name, input, rank)
    require_floating(name, input, weight, bias)
    require_sizes(name, groups=groups)
    given, filters = input._form.sizes, weight._form.sizes
    if len(filters) != rank + 2 or 0 in filters or filters[0] % groups:
        raise ShapeError(
            f"{name} needs a weight of (out_channels, in_channels / groups) and {rank} kernel sizes, with out_channels "
            f"a multiple of groups={groups}, not {weight.shape}."
        )
    if given[-rank - 1] != filters[1] * groups:
        raise ShapeError(
            f"{name} got an input {input.shape} with {input.shape[-rank - 1]} channels, but its weight {weight.shape} "
            f"in {groups} group(s) takes {weight.shape[1] * groups}. Channels come before positions; permute if not."
        )
    if bias is not None and bias.shape != filters[:1]:
        raise ShapeError(f"{name} got a bias {bias.shape} for a weight {weight.shape}; it needs {weight.shape[:1]}.")
    sizes = filters[2:]
    steps, dilations = per_axis(name, "stride", stride, rank), per_axis(name, "dilation", dilation, rank)
    margins = margins_for(name, padding, sizes, steps, dilations)
    slides = plan_slides(name, given[-rank:], sizes, steps, dilations, margins)
    return batched(lambda x: _convolution(x, weight, bias, slides=slides, groups=int(groups)), input, rank)


def conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """Correlate (batch, channels, length) with a weight (out_channels, channels / groups, size)."""
    return convolve(1, input, weight, bias, stride, padding, dilation, groups)


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """Correlate (batch, channels, height, width) with a weight (out_channels, channels / groups, height, width)."""
    return convolve(2, input, weight, bias, stride, padding, dilation, groups)
