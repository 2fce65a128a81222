"""Resizing. Each axis is resampled on its own, from a table of the inputs that each output reads."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from functools import lru_cache, reduce
from typing import Any

import numpy as np

from gradcore import ops
from gradcore.core import dtypes
from gradcore.core.arena import outside_arenas
from gradcore.core.backend import HostArray
from gradcore.core.checks import require_choice, require_positive
from gradcore.core.devices import device
from gradcore.core.errors import ArgumentError, ShapeError
from gradcore.core.layout import Shape
from gradcore.core.op import Op, op
from gradcore.core.primitives import Array, Namespace
from gradcore.core.tensor import Tensor
from gradcore.nn.functional.spatial.geometry import Sizes, channels_first, channels_last, per_axis, require_spatial
from gradcore.nn.functional.spatial.pooling import adaptive_average
from gradcore.ops.autocasting import autocast_widens_on_gpus
from gradcore.ops.operands import require_floating, require_tensor

Factors = float | Sequence[float]

#: The modes that blend neighbours, each with the number of axes that it is for.
_BLENDING = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}
MODES = ("nearest", "nearest-exact", "area", *_BLENDING)
#: Up to this many taps, one elementwise pass for each beats a reduction.
_MOST_UNROLLED = 8


@op()
def _enlarge(xp: Namespace, x: Array, *, factors: Shape) -> Array:
    """Repeat each position a whole number of times, which needs no table."""
    x = channels_last(xp, x)
    batch, *lengths, channels = x.shape
    spaced = x[(slice(None), *[slice(None), None] * len(factors), ...)]
    paired = [n for pair in zip(lengths, factors, strict=True) for n in pair]
    repeated = xp.copy(xp.broadcast_to(spaced, (batch, *paired, channels)))
    return channels_first(xp, xp.reshape(repeated, (batch, *map(operator.mul, lengths, factors), channels)))


@_enlarge.gradient("x")
def _(xp: Namespace, grad: Array, x_shape: Shape, factors: Shape) -> Array:
    batch, channels, *lengths = x_shape
    paired = [n for pair in zip(lengths, factors, strict=True) for n in pair]
    grad = xp.reshape(channels_last(xp, grad), (batch, *paired, channels))
    return channels_first(xp, xp.sum(grad, axis=tuple(range(2, grad.ndim - 1, 2))))


def _blend(xp: Namespace, x: Array, sources: Array, weights: Array, axis: int) -> Array:
    """Along one spatial axis, output j is the sum over k of `weights[k, j] * x[sources[k, j]]`."""
    x, (taps, count) = channels_last(xp, x), sources.shape
    weights = xp.reshape(weights, (taps, count, *[1] * (x.ndim - axis - 1)))
    if taps <= _MOST_UNROLLED:
        terms = (xp.take(x, sources[tap, ...], axis=axis) * weights[tap, ...] for tap in range(taps))
        return channels_first(xp, reduce(operator.add, terms))
    taken = xp.take(x, xp.reshape(sources, (-1,)), axis=axis)
    taken = xp.reshape(taken, (*x.shape[:axis], taps, count, *x.shape[axis + 1 :]))
    return channels_first(xp, xp.sum(taken * weights, axis=axis))


# The gradient reads from the transposed table, and so needs no scatter.
_resample = Op(
    lambda xp, x, sources, weights, readers, shares, *, axis: _blend(xp, x, sources, weights, axis),
    lambda xp, grad, readers, shares, axis: _blend(xp, grad, readers, shares, axis),
    name="interpolate",
)


def cubic_weight(distance: Any, a: float, near: Any) -> Any:
    """The kernel of Keys (1981), at distances up to 2. `near` is 1 for those up to 1, and 0 for the others."""
    inner = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    outer = (((distance - 5) * distance + 8) * distance - 4) * a
    return near * inner + (1 - near) * outer


def _taps(
    mode: str, length: int, count: int, step: float, corners: bool, antialias: bool, real: Any
) -> tuple[HostArray, HostArray]:
    """The inputs that each output reads, and their weights, as (taps, outputs). Outputs lie `step` inputs apart.

    Positions are rounded to the dtype `real` as PyTorch rounds them, which decides the nearest one at a tie.
    """
    at, cubic = np.arange(count, dtype=real), mode == "bicubic"
    if mode not in _BLENDING:
        at = at + 0.5 if mode == "nearest-exact" else at
        nearest = (at.astype(np.float32) * np.float32(step)).astype(np.int64)
        return np.minimum(nearest, length - 1)[None], np.ones((1, count))
    if antialias:
        # The filter widens with the step, and its part that lies inside the image is scaled to a sum of 1.
        centre, width = (at + 0.5) * real(step), max(step, 1.0)
        reach = width * (1 + cubic)
        sources = (centre - reach + 0.5).astype(np.int64).clip(0) + np.arange(2 * math.ceil(reach) + 1)[:, None]
        distance = abs(sources + 0.5 - centre) / width
        weights = cubic_weight(distance.clip(max=2), -0.5, distance < 1) if cubic else (1 - distance).clip(0)
        weights = weights * (sources < length)
        return sources.clip(max=length - 1), weights / np.where(weights.any(0), weights.sum(0), 1)
    centre = at * real(step) if corners else (at + 0.5) * real(step) - 0.5
    centre = centre if cubic else centre.clip(0)
    offsets = np.array([-1, 0, 1, 2] if cubic else [0, 1])[:, None]
    below = np.minimum(np.floor(centre), length - 1)
    distance = abs(offsets - (centre - below).clip(0, 1))
    weights = cubic_weight(distance, -0.75, distance <= 1) if cubic else 1 - distance
    return (below.astype(np.int64) + offsets).clip(0, length - 1), weights


def _transposed(sources: HostArray, weights: HostArray, length: int) -> tuple[HostArray, HostArray]:
    """For each input, the outputs that read it and with what weight. Short lists are filled up with weights of 0."""
    taps, outputs = np.nonzero(weights)
    order = np.argsort(sources[taps, outputs], stable=True)
    taps, outputs = taps[order], outputs[order]
    inputs = sources[taps, outputs]
    rank = np.arange(len(inputs)) - np.searchsorted(inputs, inputs)
    shape = (rank.max(initial=0) + 1, length)
    readers, shares = np.zeros(shape, np.int64), np.zeros(shape)
    readers[rank, inputs], shares[rank, inputs] = outputs, weights[taps, outputs]
    return readers, shares


@lru_cache(maxsize=256)
def _tables(where: device, dtype: dtypes.dtype, mode: str, length: int, *settings: Any) -> tuple[Tensor, ...]:
    real = np.float64 if dtype is dtypes.float64 else np.float32
    sources, weights = _taps(mode, length, *settings, real)  # type: ignore[call-arg]
    tables = (sources, weights, *_transposed(sources, weights, length))
    with outside_arenas():
        return tuple(ops.tensor(x, device=where, dtype=dtype if x.dtype.kind == "f" else None) for x in tables)


def _blend_bytes(input: Tensor, axis: int, mode: str, *settings: Any) -> Tensor:
    """In fixed point, with weights of 16 bits, as PyTorch and Pillow resize images."""
    sources, weights = _taps(mode, *settings, np.float64)  # type: ignore[call-arg]
    bits = next((n for n in range(22) if int(weights.max() * (2 << n) + 0.5) >= 1 << 15), 22)
    whole = np.trunc(weights * (1 << bits) + np.copysign(0.5, weights)).astype(np.int64)
    tables = (ops.tensor(x, device=input.device) for x in (sources, whole))
    total = _resample(input.long(), *tables, None, None, axis=axis)
    return ((total + (1 << bits - 1)) // (1 << bits)).clamp(0, 255).byte()


def _target(lengths: Shape, size: Sizes | None, scale_factor: Factors | None) -> tuple[Shape, list[float] | None]:
    if (size is None) == (scale_factor is None):
        raise ArgumentError("interpolate needs either size or scale_factor, and not both.")
    given = scale_factor if size is None else size
    if isinstance(given, Sequence) and len(given) != len(lengths):
        raise ShapeError(
            f"interpolate got {given} for the {len(lengths)} spatial dimension(s) {lengths}. "
            "Its input is (batch, channels, ...), so add a missing batch with unsqueeze(0)."
        )
    if size is not None:
        return per_axis("interpolate", "size", size, len(lengths)), None
    factors: list[Any] = list(scale_factor) if isinstance(scale_factor, Sequence) else [scale_factor] * len(lengths)
    for factor in factors:
        require_positive("interpolate", "scale_factor", factor)
    factors = [float(factor) for factor in factors]
    counts = tuple(math.floor(length * factor) for length, factor in zip(lengths, factors, strict=True))
    if 0 in counts:
        raise ShapeError(f"interpolate would leave nothing of {lengths} at scale_factor={scale_factor}.")
    return counts, factors


@autocast_widens_on_gpus
def interpolate(
    input: Tensor,
    size: Sizes | None = None,
    scale_factor: Factors | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resize a batch of signals, images or volumes, to `size` or by `scale_factor`.

    `mode` is "nearest", "nearest-exact", "area", "linear", "bilinear", "bicubic" or "trilinear". The last four take
    `align_corners`, which makes the centres of the outermost pixels coincide, in place of their edges. `antialias`
    smooths a bilinear or bicubic reduction as Pillow does.
    """
    name = "interpolate"
    require_tensor(name, input)
    require_choice(name, "mode", mode, *MODES)
    rank, lengths = input.ndim - 2, input._form.sizes[2:]
    if rank not in ((_BLENDING[mode],) if mode in _BLENDING else (1, 2, 3)):
        wanted = _BLENDING.get(mode, "1 to 3")
        raise ShapeError(
            f"{name} in {mode!r} mode takes (batch, channels) and {wanted} more dimensions, not {input.shape}."
        )
    require_spatial(name, input, rank)
    if align_corners is not None and mode not in _BLENDING:
        raise ArgumentError(f"{name} takes align_corners only in a mode that blends, not in {mode!r}.")
    if antialias and _BLENDING.get(mode) != 2:
        raise ArgumentError(f"{name} takes antialias only in 'bilinear' or 'bicubic' mode, not in {mode!r}.")
    counts, factors = _target(lengths, size, scale_factor)
    if mode == "area":
        return adaptive_average(rank, input, counts)
    if factors is None or recompute_scale_factor:
        factors = [count / length for count, length in zip(counts, lengths, strict=True)]
    # PyTorch drops what rounding took from the factor, for an axis that keeps its length or in a small doubled image.
    is_small_image = mode == "nearest" and rank == 2 and sum(counts) <= 128
    whole = (1, 2) if is_small_image else (1,) if "linear" in mode and not antialias else ()
    factors = [n / m if n / m in whole else factor for n, m, factor in zip(counts, lengths, factors, strict=True)]
    if mode not in _BLENDING and all(factor.is_integer() for factor in factors):
        return _enlarge(input, factors=tuple(map(int, factors)))
    is_bytes = input.dtype is dtypes.uint8
    if not is_bytes:
        require_floating(name, input)
    for axis in range(rank, 0, -1):
        length, count = lengths[axis - 1], counts[axis - 1]
        step = (length - 1) / max(count - 1, 1) * (count > 1) if align_corners else 1 / factors[axis - 1]
        settings = mode, length, count, step, bool(align_corners), antialias
        if is_bytes:
            input = _blend_bytes(input, axis, *settings)
        else:
            input = _resample(input, *_tables(input.device, input.dtype, *settings), axis=axis)
    return input


def upsample(
    input: Tensor,
    size: Sizes | None = None,
    scale_factor: Factors | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
) -> Tensor:
    """An older name for `interpolate`."""
    return interpolate(input, size, scale_factor, mode, align_corners)


def upsample_nearest(input: Tensor, size: Sizes | None = None, scale_factor: Factors | None = None) -> Tensor:
    """`interpolate` in "nearest" mode."""
    return interpolate(input, size, scale_factor)


def upsample_bilinear(input: Tensor, size: Sizes | None = None, scale_factor: Factors | None = None) -> Tensor:
    """`interpolate` in "bilinear" mode, with `align_corners`."""
    return interpolate(input, size, scale_factor, "bilinear", align_corners=True)
