"""Convolution, as a matrix product over sliding windows. Groups are the product's batch."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from math import gcd
from typing import NamedTuple

from gradcore.core import dtypes
from gradcore.core.checks import require_sizes
from gradcore.core.errors import ArgumentError, ShapeError
from gradcore.core.layout import Shape
from gradcore.core.op import Op
from gradcore.core.primitives import Array, Formula, Namespace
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
from gradcore.ops.autocasting import autocast_lowers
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


def _filter_gradient(
    xp: Namespace, x: Array, grad: Array, weight_shape: Shape, slides: Sequence[Slide], groups: int
) -> Array:
    """From a convolution's input, and its output's gradient."""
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


def _spread_apart(xp: Namespace, x: Array, filters: Array, slides: Sequence[Slide]) -> Array:
    """`_spread`, where the windows lie side by side. Each is then one row of a single product."""
    rank = len(slides)
    rows = xp.permute_dims(x, (rank + 1, *range(rank + 1), rank + 2))
    product = xp.contract(rows, xp.permute_dims(filters, (0, rank + 2, *range(1, rank + 2))), 1, 1)
    paired = [axis for n in range(rank) for axis in (2 + n, 2 + rank + n)]
    lengths = [slide.stops * slide.size for slide in slides]
    shape = (x.shape[0], *lengths, filters.shape[0] * filters.shape[-2])
    whole = xp.reshape(xp.permute_dims(product, (1, *paired, 0, 2 * rank + 2)), shape)
    return padded(xp, whole, [(-s.before, s.before + s.length - n) for s, n in zip(slides, lengths, strict=True)])


def _spread(xp: Namespace, x: Array, filters: Array, slides: Sequence[Slide]) -> Array:
    """The transpose of `_correlate`: each stop's value, spread over its window, as (batch, *positions, channels)."""
    if all(slide.span == slide.size and (slide.step == slide.size or slide.stops == 1) for slide in slides):
        return _spread_apart(xp, x, filters, slides)
    # A convolution with the flipped kernel. Doing it phase by phase spends nothing on the zeros between strides.
    phases = [_phases(slide) for slide in slides]
    margins: list[Margins] = [
        (max([0, *(p.slide.margins[0] for p in axis if p)]), max([0, *(p.slide.margins[1] for p in axis if p)]))
        for axis in phases
    ]
    x, filters = padded(xp, x, margins), filters.mT

    def part(chosen: Sequence[_Phase]) -> Array:
        paths = [
            phase.slide._replace(length=before + phase.slide.length + after, before=phase.slide.before - before)
            for phase, (before, after) in zip(chosen, margins, strict=True)
        ]
        return _correlate(xp, x, filters[(slice(None), *[phase.taps for phase in chosen], ...)], paths)

    shape = (x.shape[0], *[-(-slide.length // slide.step) for slide in slides], filters.shape[0] * filters.shape[-1])
    parts = [
        xp.zeros(shape, dtype=x.dtype) if None in chosen else part([phase for phase in chosen if phase])
        for chosen in itertools.product(*phases)
    ]
    return parts[0] if len(parts) == 1 else _interleaved(xp, parts, slides)


def _filtered(
    xp: Namespace, how: Formula, x: Array, weight: Array, bias: Array | None, slides: Sequence[Slide], groups: int
) -> Array:
    """`_correlate` or `_spread`, with the channels first."""
    output = how(xp, _grouped(xp, x, groups), _filters(xp, weight, groups), slides)
    return channels_first(xp, output if bias is None else output + bias)


# Each of these two is the other's gradient.
_convolution = Op(
    lambda xp, x, weight, bias, *, slides, groups: _filtered(xp, _correlate, x, weight, bias, slides, groups),
    lambda xp, grad, weight, slides, groups: _filtered(xp, _spread, grad, weight, None, slides, groups),
    lambda xp, grad, x, weight_shape, slides, groups: _filter_gradient(xp, x, grad, weight_shape, slides, groups),
    lambda xp, grad: xp.sum(grad, axis=(0, *range(2, grad.ndim))),
    name="convolution",
)
_transposed = Op(
    lambda xp, x, weight, bias, *, slides, groups: _filtered(xp, _spread, x, weight, bias, slides, groups),
    lambda xp, grad, weight, slides, groups: _filtered(xp, _correlate, grad, weight, None, slides, groups),
    lambda xp, grad, x, weight_shape, slides, groups: _filter_gradient(xp, grad, x, weight_shape, slides, groups),
    lambda xp, grad: xp.sum(grad, axis=(0, *range(2, grad.ndim))),
    name="conv_transpose",
)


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


def _require_operands(
    name: str, rank: int, input: Tensor, weight: Tensor, bias: Tensor | None, groups: int, transposed: bool
) -> None:
    require_spatial(name, input, rank)
    if input.dtype is not dtypes.int64 or any(x is not None and x.dtype is not input.dtype for x in (weight, bias)):
        require_floating(name, input, weight, bias)
    require_sizes(name, groups=groups)
    filters = weight._form.sizes
    if len(filters) != rank + 2 or 0 in filters or filters[0] % groups:
        first, second = ("in_channels", "out_channels") if transposed else ("out_channels", "in_channels")
        raise ShapeError(
            f"{name} needs a weight of ({first}, {second} / groups) and {rank} kernel sizes, with {first} "
            f"a multiple of groups={groups}, not {weight.shape}."
        )
    takes, gives = (filters[0], filters[1] * groups) if transposed else (filters[1] * groups, filters[0])
    if input._form.sizes[-rank - 1] != takes:
        raise ShapeError(
            f"{name} got an input {input.shape} with {input.shape[-rank - 1]} channels, but its weight {weight.shape} "
            f"in {groups} group(s) takes {takes}. Channels come before positions; permute if not."
        )
    if bias is not None and bias.shape != (gives,):
        raise ShapeError(f"{name} got a bias {bias.shape} for a weight {weight.shape}; it needs {(gives,)}.")


@autocast_lowers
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
    _require_operands(name, rank, input, weight, bias, groups, transposed=False)
    sizes = weight._form.sizes[2:]
    steps, dilations = per_axis(name, "stride", stride, rank), per_axis(name, "dilation", dilation, rank)
    margins = margins_for(name, padding, sizes, steps, dilations)
    slides = plan_slides(name, input._form.sizes[-rank:], sizes, steps, dilations, margins)
    return batched(lambda x: _convolution(x, weight, bias, slides=slides, groups=int(groups)), input, rank)


@autocast_lowers
def convolve_transposed(
    rank: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    padding: Sizes,
    output_padding: Sizes,
    groups: int,
    dilation: Sizes,
) -> Tensor:
    name = f"conv_transpose{rank}d"
    _require_operands(name, rank, input, weight, bias, groups, transposed=True)
    steps, dilations = per_axis(name, "stride", stride, rank), per_axis(name, "dilation", dilation, rank)
    pads = per_axis(name, "padding", padding, rank, least=0)
    extras = per_axis(name, "output_padding", output_padding, rank, least=0)
    axes, slides = (input._form.sizes[-rank:], weight._form.sizes[2:], steps, dilations, pads, extras), []
    for stops, size, step, gap, pad, extra in zip(*axes, strict=True):
        if extra >= max(step, gap):
            raise ArgumentError(
                f"{name} needs output_padding below stride {steps} or dilation {dilations}, not {extras}."
            )
        length = (stops - 1) * step + gap * (size - 1) + 1 - 2 * pad + extra
        if length < 1:
            raise ShapeError(f"{name} has nothing left of an input {input.shape} once padding {pads} is cut away.")
        slides.append(Slide(length, size, step, gap, pad, stops))
    return batched(lambda x: _transposed(x, weight, bias, slides=tuple(slides), groups=int(groups)), input, rank)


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


def conv3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """`conv2d` for (batch, channels, depth, height, width)."""
    return convolve(3, input, weight, bias, stride, padding, dilation, groups)


def conv_transpose1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """The transpose of `conv1d`, with a weight (channels, out_channels / groups, ...). A stride enlarges."""
    return convolve_transposed(1, input, weight, bias, stride, padding, output_padding, groups, dilation)


def conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """The transpose of `conv2d`, with a weight (channels, out_channels / groups, ...). A stride enlarges."""
    return convolve_transposed(2, input, weight, bias, stride, padding, output_padding, groups, dilation)


def conv_transpose3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """The transpose of `conv3d`, with a weight (channels, out_channels / groups, ...). A stride enlarges."""
    return convolve_transposed(3, input, weight, bias, stride, padding, output_padding, groups, dilation)
