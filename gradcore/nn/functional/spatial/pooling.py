"""Pooling."""

from __future__ import annotations

from collections.abc import Sequence
from math import inf, prod
from typing import Any

from gradcore import ops
from gradcore.core import dtypes
from gradcore.core.errors import ArgumentError, DTypeError, ShapeError
from gradcore.core.layout import Shape
from gradcore.core.tensor import Tensor
from gradcore.nn.functional.spatial import pool_ops
from gradcore.nn.functional.spatial.geometry import Sizes, Slide, batched, per_axis, plan_slides, require_spatial
from gradcore.ops.index import checked_index
from gradcore.ops.operands import require_floating, require_tensor

OutputSize = int | Sequence[int | None] | None
Ratios = float | Sequence[float]
#: `kernel_size`, `stride`, `padding` and perhaps `dilation`, as the user gave them.
Window = tuple[Sizes | None, ...]


def checked_window(
    owner: str, rank: int, kernel_size: Sizes, stride: Sizes | None, padding: Sizes, dilation: Sizes = 1
) -> tuple[Shape, Shape, Shape, Shape]:
    """A pool's sizes, steps, padding and dilations, for each axis."""
    sizes = per_axis(owner, "kernel_size", kernel_size, rank)
    steps = sizes if stride in (None, (), []) else per_axis(owner, "stride", stride, rank)
    pads = per_axis(owner, "padding", padding, rank, least=0)
    if any(2 * pad > size for pad, size in zip(pads, sizes, strict=True)):
        raise ArgumentError(f"{owner} needs padding of at most half the kernel_size {sizes}, not {pads}.")
    return sizes, steps, pads, per_axis(owner, "dilation", dilation, rank)


def _slides(name: str, rank: int, input: Tensor, ceil_mode: bool, *window: Sizes | None) -> tuple[Slide, ...]:
    require_spatial(name, input, rank)
    if input.dtype is dtypes.bool_:
        raise DTypeError(f"{name} does not take boolean tensors. Convert with .float().")
    sizes, steps, pads, dilations = checked_window(name, rank, *window)  # type: ignore[arg-type]
    return plan_slides(name, input._form.sizes[-rank:], sizes, steps, dilations, [(n, n) for n in pads], ceil_mode)


# The largest in each window


def _largest(input: Tensor, slides: tuple[Slide, ...], return_indices: bool) -> Any:
    values = batched(lambda x: pool_ops.max_pool(x, slides=slides), input, len(slides))
    if not return_indices:
        return values
    return values, batched(lambda x: pool_ops.max_pool_indices(x, slides=slides), input, len(slides))


def window_largest(rank: int, input: Tensor, window: Window, ceil_mode: bool, return_indices: bool) -> Any:
    return _largest(input, _slides(f"max_pool{rank}d", rank, input, ceil_mode, *window), return_indices)


def max_pool1d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The largest value in each window of a signal. Among equals, the first takes the gradient."""
    return window_largest(1, input, (kernel_size, stride, padding, dilation), ceil_mode, return_indices)


def max_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The largest value in each window of an image. Among equals, the first takes the gradient."""
    return window_largest(2, input, (kernel_size, stride, padding, dilation), ceil_mode, return_indices)


def max_pool3d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The largest value in each window of a volume. Among equals, the first takes the gradient."""
    return window_largest(3, input, (kernel_size, stride, padding, dilation), ceil_mode, return_indices)


def unpool(
    rank: int,
    input: Tensor,
    indices: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None,
    padding: Sizes,
    output_size: Sequence[int] | None,
) -> Tensor:
    name = f"max_unpool{rank}d"
    require_spatial(name, input, rank)
    require_tensor(name, indices)
    if indices.shape != input.shape:
        raise ShapeError(f"{name} got values {input.shape} and indices {indices.shape}. Give it the pool's own pair.")
    sizes, steps, pads, _ = checked_window(name, rank, kernel_size, stride, padding)
    axes = zip(input.shape[-rank:], sizes, steps, pads, strict=True)
    lengths = usual = tuple((n - 1) * step + size - 2 * pad for n, size, step, pad in axes)
    if output_size is not None:
        lengths = tuple(output_size)[-rank:]
        if len(lengths) != rank or any(abs(a - b) >= step for a, b, step in zip(lengths, usual, steps, strict=True)):
            raise ShapeError(f"{name} needs an output_size within a stride {steps} of {usual}, not {output_size}.")
    planes, area = prod(input.shape[:-rank]), prod(lengths)
    places = checked_index(indices, area, f"{name}'s index").reshape(planes, prod(input.shape[-rank:]))
    places = places + ops.arange(planes, device=input.device)[:, None] * area
    flat = pool_ops.unpool(input.flatten(), places.flatten(), length=planes * area)
    return flat.reshape(*input.shape[:-rank], *lengths)


def max_unpool1d(
    input: Tensor,
    indices: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """Put the values that `max_pool1d` found back at their indices, among zeros."""
    return unpool(1, input, indices, kernel_size, stride, padding, output_size)


def max_unpool2d(
    input: Tensor,
    indices: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """Put the values that `max_pool2d` found back at their indices, among zeros."""
    return unpool(2, input, indices, kernel_size, stride, padding, output_size)


def max_unpool3d(
    input: Tensor,
    indices: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """Put the values that `max_pool3d` found back at their indices, among zeros."""
    return unpool(3, input, indices, kernel_size, stride, padding, output_size)


# Means and norms of each window


def _average(input: Tensor, slides: Sequence[Slide], count_padding: bool = True, divisor: int | None = None) -> Tensor:
    if input.dtype is dtypes.int64:
        return _average(input.double(), slides, count_padding, divisor).long()
    require_floating(f"avg_pool{len(slides)}d", input)
    if divisor is not None and not (hasattr(divisor, "__index__") and divisor):
        raise ArgumentError(
            f"avg_pool{len(slides)}d needs an integer other than 0 for divisor_override, not {divisor}."
        )
    options = {"slides": tuple(slides), "count_padding": count_padding, "divisor": divisor}
    return batched(lambda x: pool_ops.avg_pool(x, **options), input, len(slides))


def window_average(
    rank: int, input: Tensor, window: Window, ceil_mode: bool, count_padding: bool, divisor: int | None = None
) -> Tensor:
    return _average(input, _slides(f"avg_pool{rank}d", rank, input, ceil_mode, *window), count_padding, divisor)


def avg_pool1d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """The mean of each window of a signal."""
    return window_average(1, input, (kernel_size, stride, padding), ceil_mode, count_include_pad)


def avg_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """The mean of each window of an image, or its sum over `divisor_override`."""
    return window_average(2, input, (kernel_size, stride, padding), ceil_mode, count_include_pad, divisor_override)


def avg_pool3d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """The mean of each window of a volume, or its sum over `divisor_override`."""
    return window_average(3, input, (kernel_size, stride, padding), ceil_mode, count_include_pad, divisor_override)


def power_pool(rank: int, input: Tensor, p: float, kernel_size: Sizes, stride: Sizes | None, ceil_mode: bool) -> Tensor:
    name = f"lp_pool{rank}d"
    slides = _slides(name, rank, input, ceil_mode, kernel_size, stride, 0)
    if p == 0:
        raise ArgumentError(f"{name} needs a norm_type other than 0.")
    if abs(p) == inf:
        largest: Tensor = _largest(input.abs() if p > 0 else -input.abs(), slides, False)
        return largest if p > 0 else -largest
    mean = _average(input**p, slides)
    # The root is infinitely steep at 0, where relu stops the gradient.
    return (mean.sign() * mean.abs().relu() * prod(slide.size for slide in slides)) ** (1 / p)


def lp_pool1d(
    input: Tensor, norm_type: float, kernel_size: Sizes, stride: Sizes | None = None, ceil_mode: bool = False
) -> Tensor:
    """(Σ xᵖ)^(1/p) over each window of a signal, where p is `norm_type`."""
    return power_pool(1, input, norm_type, kernel_size, stride, ceil_mode)


def lp_pool2d(
    input: Tensor, norm_type: float, kernel_size: Sizes, stride: Sizes | None = None, ceil_mode: bool = False
) -> Tensor:
    """(Σ xᵖ)^(1/p) over each window of an image, where p is `norm_type`."""
    return power_pool(2, input, norm_type, kernel_size, stride, ceil_mode)


def lp_pool3d(
    input: Tensor, norm_type: float, kernel_size: Sizes, stride: Sizes | None = None, ceil_mode: bool = False
) -> Tensor:
    """(Σ xᵖ)^(1/p) over each window of a volume, where p is `norm_type`."""
    return power_pool(3, input, norm_type, kernel_size, stride, ceil_mode)


# Windows that are fitted to a size of output


def _bins(name: str, rank: int, input: Tensor, output_size: OutputSize) -> list[tuple[int, int]]:
    """Each axis's length, and its number of bins."""
    require_spatial(name, input, rank)
    require_floating(name, input)
    lengths = input.shape[-rank:]
    wanted: list[Any] = list(output_size) if isinstance(output_size, tuple | list) else [output_size] * rank
    if len(wanted) == rank:
        wanted = [length if n is None else n for n, length in zip(wanted, lengths, strict=True)]
    return list(zip(lengths, per_axis(name, "output_size", wanted, rank), strict=True))


def _even_slides(axes: Sequence[tuple[int, int]]) -> tuple[Slide, ...] | None:
    if any(length % bins for length, bins in axes):
        return None
    return tuple(Slide(length, length // bins, length // bins, 1, 0, bins) for length, bins in axes)


def adaptive_average(rank: int, input: Tensor, output_size: OutputSize) -> Tensor:
    axes = _bins(f"adaptive_avg_pool{rank}d", rank, input, output_size)
    if slides := _even_slides(axes):
        return _average(input, slides)
    for axis, (_, bins) in enumerate(axes, input.ndim - rank):
        input = pool_ops.average_bins(input, axis=axis, bins=bins)
    return input


def adaptive_avg_pool1d(input: Tensor, output_size: OutputSize) -> Tensor:
    """Average a signal of any length down to `output_size`."""
    return adaptive_average(1, input, output_size)


def adaptive_avg_pool2d(input: Tensor, output_size: OutputSize) -> Tensor:
    """Average an image of any size down to `output_size`, in which None keeps an axis as it is."""
    return adaptive_average(2, input, output_size)


def adaptive_avg_pool3d(input: Tensor, output_size: OutputSize) -> Tensor:
    """Average a volume of any size down to `output_size`."""
    return adaptive_average(3, input, output_size)


def _largest_among(input: Tensor, positions: Sequence[Tensor], return_indices: bool) -> Any:
    """Max pooling over uneven windows. Each axis gives its positions as (..., windows, taps)."""
    rank, planes = len(positions), input.shape[: -len(positions)]
    places: Any = 0
    for axis, along in enumerate(positions):
        windows, taps = ([n if other == axis else 1 for other in range(rank)] for n in along.shape[-2:])
        places = places * input.shape[axis - rank] + along.reshape(*along.shape[:-2], *windows, *taps)
    places = places.flatten(-rank)
    places = places.expand(*planes, *places.shape[-rank - 1 :])
    values, taps = input.flatten(-rank).gather(-1, places.flatten(len(planes))).reshape(places.shape).max(-1)
    return (values, places.gather(-1, taps[..., None]).squeeze(-1)) if return_indices else values


def adaptive_largest(rank: int, input: Tensor, output_size: OutputSize, return_indices: bool) -> Any:
    axes = _bins(f"adaptive_max_pool{rank}d", rank, input, output_size)
    if slides := _even_slides(axes):
        return _largest(input, slides, return_indices)
    positions = []
    for length, bins in axes:
        number = ops.arange(bins, device=input.device)[:, None]
        # A bin that is shorter than the longest repeats its last position.
        taps = ops.arange(-(-length // bins) + 1, device=input.device)
        positions.append(ops.minimum(number * length // bins + taps, ((number + 1) * length - 1) // bins))
    return _largest_among(input, positions, return_indices)


def adaptive_max_pool1d(input: Tensor, output_size: OutputSize, return_indices: bool = False) -> Any:
    """The largest value in each of `output_size` nearly equal parts of a signal."""
    return adaptive_largest(1, input, output_size, return_indices)


def adaptive_max_pool2d(input: Tensor, output_size: OutputSize, return_indices: bool = False) -> Any:
    """The largest value in each of `output_size` nearly equal parts of an image."""
    return adaptive_largest(2, input, output_size, return_indices)


def adaptive_max_pool3d(input: Tensor, output_size: OutputSize, return_indices: bool = False) -> Any:
    """The largest value in each of `output_size` nearly equal parts of a volume."""
    return adaptive_largest(3, input, output_size, return_indices)


def fractional_largest(
    rank: int,
    input: Tensor,
    kernel_size: Sizes,
    output_size: Sizes | None,
    output_ratio: Ratios | None,
    return_indices: bool,
    draws: Tensor | None,
) -> Any:
    name = f"fractional_max_pool{rank}d"
    require_spatial(name, input, rank)
    planes, lengths = input.shape[:-rank], input.shape[-rank:]
    if output_size is None:
        if output_ratio is None:
            raise ArgumentError(f"{name} needs output_size or output_ratio.")
        ratios = output_ratio if isinstance(output_ratio, Sequence) else [output_ratio] * rank
        output_size = [int(length * ratio) for length, ratio in zip(lengths, ratios, strict=False)]
    sizes, counts = per_axis(name, "kernel_size", kernel_size, rank), per_axis(name, "output_size", output_size, rank)
    if draws is None:
        draws = ops.rand(*planes, rank, dtype=input.dtype, device=input.device)
    draws = draws.detach().flatten(0, -2)[: prod(planes)].reshape(*planes, rank)
    draws = draws.flip(-1) if rank == 2 else draws  # PyTorch has the width's first for images, and last for volumes.
    positions = []
    for axis, (length, size, count) in enumerate(zip(lengths, sizes, counts, strict=True)):
        if count + size - 1 > length:
            raise ShapeError(f"{name} cannot fit {counts} windows of {sizes} in an input of {lengths}.")
        number, shift = ops.arange(count, device=input.device), draws[..., axis, None]
        step = (length - size) / max(count - 1, 1)
        starts = ops.where(number < count - 1, ((number + shift) * step).long() - (shift * step).long(), length - size)
        positions.append(starts[..., None] + ops.arange(size, device=input.device))
    return _largest_among(input, positions, return_indices)


def fractional_max_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    output_size: Sizes | None = None,
    output_ratio: Ratios | None = None,
    return_indices: bool = False,
    _random_samples: Tensor | None = None,
) -> Any:
    """Max pooling of an image at random steps, down to a size or by a ratio (Graham, 2014)."""
    return fractional_largest(2, input, kernel_size, output_size, output_ratio, return_indices, _random_samples)


def fractional_max_pool3d(
    input: Tensor,
    kernel_size: Sizes,
    output_size: Sizes | None = None,
    output_ratio: Ratios | None = None,
    return_indices: bool = False,
    _random_samples: Tensor | None = None,
) -> Any:
    """Max pooling of a volume at random steps, down to a size or by a ratio (Graham, 2014)."""
    return fractional_largest(3, input, kernel_size, output_size, output_ratio, return_indices, _random_samples)
