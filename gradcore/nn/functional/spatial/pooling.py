"""Max, average and adaptive average pooling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gradcore.core.checks import require_sizes
from gradcore.core.errors import ArgumentError
from gradcore.core.layout import Shape
from gradcore.core.tensor import Tensor
from gradcore.nn.functional.spatial import pool_ops
from gradcore.nn.functional.spatial.geometry import Sizes, Slide, batched, per_axis, plan_slides, require_spatial

OutputSize = int | Sequence[int | None] | None


def checked_window(
    owner: str, rank: int, kernel_size: Sizes, stride: Sizes | None, padding: Sizes, dilation: Sizes = 1
) -> tuple[Shape, Shape, Shape, Shape]:
    """A pool's sizes, steps, padding and dilations, for each axis."""
    sizes = per_axis(owner, "kernel_size", kernel_size, rank)
    steps = sizes if stride is None else per_axis(owner, "stride", stride, rank)
    pads = per_axis(owner, "padding", padding, rank, least=0)
    if any(2 * pad > size for pad, size in zip(pads, sizes, strict=True)):
        raise ArgumentError(f"{owner} needs padding of at most half the kernel_size {sizes}, not {pads}.")
    return sizes, steps, pads, per_axis(owner, "dilation", dilation, rank)


def refuse_indices(owner: str, return_indices: bool) -> None:
    if return_indices:
        raise ArgumentError(f"{owner} does not support return_indices=True.")


def _slides(name: str, rank: int, input: Tensor, ceil_mode: bool, *window: Sizes | None) -> tuple[Slide, ...]:
    require_spatial(name, input, rank)
    sizes, steps, pads, dilations = checked_window(name, rank, *window)  # type: ignore[arg-type]
    return plan_slides(name, input._form.sizes[-rank:], sizes, steps, dilations, [(n, n) for n in pads], ceil_mode)


def max_pool1d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Tensor:
    """The largest value in each window of a signal. Among equals, the first takes the gradient."""
    refuse_indices("max_pool1d", return_indices)
    slides = _slides("max_pool1d", 1, input, ceil_mode, kernel_size, stride, padding, dilation)
    return batched(lambda x: pool_ops.max_pool(x, slides=slides), input, 1)


def max_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Tensor:
    """The largest value in each window of an image. Among equals, the first takes the gradient."""
    refuse_indices("max_pool2d", return_indices)
    slides = _slides("max_pool2d", 2, input, ceil_mode, kernel_size, stride, padding, dilation)
    return batched(lambda x: pool_ops.max_pool(x, slides=slides), input, 2)


def _average(input: Tensor, slides: Sequence[Slide], count_padding: bool = True, divisor: int | None = None) -> Tensor:
    options = {"slides": tuple(slides), "count_padding": count_padding, "divisor": divisor}
    return batched(lambda x: pool_ops.avg_pool(x, **options), input, len(slides))


def avg_pool1d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """The mean of each window of a signal."""
    return _average(input, _slides("avg_pool1d", 1, input, ceil_mode, kernel_size, stride, padding), count_include_pad)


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
    if divisor_override is not None:
        require_sizes("avg_pool2d", divisor_override=divisor_override)
    slides = _slides("avg_pool2d", 2, input, ceil_mode, kernel_size, stride, padding)
    return _average(input, slides, count_include_pad, divisor_override)


def _adaptive_average(rank: int, input: Tensor, output_size: OutputSize) -> Tensor:
    name = f"adaptive_avg_pool{rank}d"
    require_spatial(name, input, rank)
    lengths = input.shape[-rank:]
    wanted: list[Any] = list(output_size) if isinstance(output_size, tuple | list) else [output_size] * rank
    if len(wanted) == rank:
        wanted = [length if n is None else n for n, length in zip(wanted, lengths, strict=True)]
    axes = list(zip(lengths, per_axis(name, "output_size", wanted, rank), strict=True))
    if not any(length % bins for length, bins in axes):
        return _average(input, [Slide(length, length // bins, length // bins, 1, 0, bins) for length, bins in axes])
    for axis, (_, bins) in enumerate(axes, input.ndim - rank):
        input = pool_ops.average_bins(input, axis=axis, bins=bins)
    return input


def adaptive_avg_pool1d(input: Tensor, output_size: OutputSize) -> Tensor:
    """Average a signal of any length down to `output_size`."""
    return _adaptive_average(1, input, output_size)


def adaptive_avg_pool2d(input: Tensor, output_size: OutputSize) -> Tensor:
    """Average an image of any size down to `output_size`, in which None keeps an axis as it is."""
    return _adaptive_average(2, input, output_size)
