"""Moving values between channels and positions."""

from __future__ import annotations

from math import prod

from gradcore import ops
from gradcore.core.checks import require_sizes
from gradcore.core.errors import ShapeError
from gradcore.core.layout import Shape
from gradcore.core.tensor import Tensor
from gradcore.nn.functional.spatial.geometry import Sizes, Slide, per_axis, plan_slides, require_spatial
from gradcore.nn.functional.spatial.padding import pad
from gradcore.ops.operands import require_tensor


def _reordered(input: Tensor, split: Shape, order: Shape, shape: Shape) -> Tensor:
    """A copy of `input`, whose last dimensions are taken as `split` and put in `order`."""
    lead = range(len(split) - len(order))
    return input.reshape(split).permute(*lead, *[len(lead) + axis for axis in order]).clone().reshape(shape)


def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """(..., C·r², H, W) as (..., C, H·r, W·r) (Shi et al., 2016)."""
    require_tensor("pixel_shuffle", input)
    require_sizes("pixel_shuffle", upscale_factor=upscale_factor)
    r = upscale_factor
    if input.ndim < 3 or input.shape[-3] % (r * r):
        raise ShapeError(
            f"pixel_shuffle takes (..., a multiple of {r * r} channels, height, width), not {input.shape}."
        )
    *lead, channels, height, width = input.shape
    channels //= r * r
    split = (*lead, channels, r, r, height, width)
    return _reordered(input, split, (2, 0, 3, 1), (*lead, channels, height * r, width * r))


def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """(..., C, H·r, W·r) as (..., C·r², H, W): the inverse of `pixel_shuffle`."""
    require_tensor("pixel_unshuffle", input)
    require_sizes("pixel_unshuffle", downscale_factor=downscale_factor)
    r = downscale_factor
    if input.ndim < 3 or input.shape[-2] % r or input.shape[-1] % r:
        raise ShapeError(
            f"pixel_unshuffle takes (..., channels, height, width), both multiples of {r}, not {input.shape}."
        )
    *lead, channels, height, width = input.shape
    split = (*lead, channels, height // r, r, width // r, r)
    return _reordered(input, split, (1, 3, 0, 2), (*lead, channels * r * r, height // r, width // r))


def channel_shuffle(input: Tensor, groups: int) -> Tensor:
    """Interleave the channels of equal groups (Zhang et al., 2018)."""
    require_tensor("channel_shuffle", input)
    require_sizes("channel_shuffle", groups=groups)
    if input.ndim < 3 or input.shape[1] % groups:
        raise ShapeError(f"channel_shuffle takes (batch, a multiple of {groups} channels, ...), not {input.shape}.")
    split = (len(input), groups, input.shape[1] // groups, prod(input.shape[2:]))
    return _reordered(input, split, (1, 0, 2), input.shape)


def _slides(
    name: str, lengths: Shape, kernel_size: Sizes, dilation: Sizes, padding: Sizes, stride: Sizes
) -> tuple[Slide, ...]:
    sizes, steps = per_axis(name, "kernel_size", kernel_size, 2), per_axis(name, "stride", stride, 2)
    margins = [(n, n) for n in per_axis(name, "padding", padding, 2, least=0)]
    return plan_slides(name, lengths, sizes, steps, per_axis(name, "dilation", dilation, 2), margins)


def _patches(framed: Tensor, down: Slide, across: Slide) -> Tensor:
    """A view of padded images as (..., *taps, *stops)."""
    view = framed.unfold(-2, down.span, down.step).unfold(-2, across.span, across.step)
    return view[..., :: down.dilation, :: across.dilation].movedim((-2, -1), (-4, -3))


def unfold(input: Tensor, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1) -> Tensor:
    """Each window of an image as a column: (batch, channels × kernel area, windows)."""
    require_spatial("unfold", input, 2)
    down, across = _slides("unfold", input.shape[-2:], kernel_size, dilation, padding, stride)
    patches = _patches(pad(input, (across.before, across.before, down.before, down.before)), down, across)
    return patches.clone().flatten(-2).flatten(-4, -2)


def fold(
    input: Tensor, output_size: Sizes, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
) -> Tensor:
    """Add up columns such as `unfold` gives, each at its window's place in an image of `output_size`."""
    require_tensor("fold", input)
    down, across = _slides(
        "fold", per_axis("fold", "output_size", output_size, 2), kernel_size, dilation, padding, stride
    )
    area, windows = down.size * across.size, down.stops * across.stops
    if input.ndim not in (2, 3) or input.shape[-2] % area or input.shape[-1] != windows:
        raise ShapeError(f"fold takes (batch, a multiple of {area}, {windows}) with these settings, not {input.shape}.")
    frame = (down.length + 2 * down.before, across.length + 2 * across.before)
    places = _patches(ops.arange(prod(frame), device=input.device).reshape(frame), down, across).flatten()
    columns = input.unflatten(-2, (input.shape[-2] // area, area)).flatten(-2)
    framed = input.new_zeros((*columns.shape[:-1], prod(frame))).index_add(-1, places, columns).unflatten(-1, frame)
    return pad(framed, (-across.before, -across.before, -down.before, -down.before))
