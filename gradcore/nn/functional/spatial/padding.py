"""Padding."""

from __future__ import annotations

from collections.abc import Sequence

from gradcore.core.checks import integers
from gradcore.core.errors import ArgumentError, ShapeError
from gradcore.core.op import op
from gradcore.core.primitives import Array, Namespace
from gradcore.core.tensor import Tensor
from gradcore.nn.functional.spatial.geometry import Margins, padded
from gradcore.ops.operands import as_number, as_operand, require_tensor

MODES = ("constant", "reflect", "replicate", "circular")


@op()
def _pad_constant(xp: Namespace, x: Array, value: Array, *, margins: Sequence[Margins]) -> Array:
    result = padded(xp, x, margins, value, first=x.ndim - len(margins))
    only_cropped = max((max(pair) for pair in margins), default=0) <= 0
    return xp.copy(result) if only_cropped else result


@_pad_constant.gradient("x")
def _(xp: Namespace, grad: Array, margins: Sequence[Margins]) -> Array:
    return padded(xp, grad, [(-before, -after) for before, after in margins], first=grad.ndim - len(margins))


def _part(x: Array, axis: int, start: int, count: int) -> Array:
    return x[(*[slice(None)] * axis, slice(start, start + count), ...)]


def _sources(mode: str, length: int, margins: Margins) -> list[tuple[int, int]]:
    """The start and length of the run of the input that each margin repeats."""
    before, after = margins
    if mode == "reflect":
        return [(1, before), (length - 1 - after, after)]
    return [(length - before, before), (0, after)] if mode == "circular" else [(0, 1), (length - 1, 1)]


@op()
def _pad_with_copies(xp: Namespace, x: Array, *, axis: int, margins: Margins, mode: str) -> Array:
    pieces = [x]
    for side, (start, count) in enumerate(_sources(mode, x.shape[axis], margins)):
        if margins[side]:
            run = _part(x, axis, start, count)
            run = xp.flip(run, axis=axis) if mode == "reflect" else run
            pieces.insert(2 * side, xp.broadcast_to(run, (*x.shape[:axis], margins[side], *x.shape[axis + 1 :])))
    return xp.concat(pieces, axis=axis)


@_pad_with_copies.gradient("x")
def _(xp: Namespace, grad: Array, axis: int, margins: Margins, mode: str) -> Array:
    length = grad.shape[axis] - sum(margins)
    total = _part(grad, axis, margins[0], length)
    for side, (start, count) in enumerate(_sources(mode, length, margins)):
        if margins[side]:
            run = _part(grad, axis, side * (margins[0] + length), margins[side])
            run = xp.flip(run, axis=axis) if mode == "reflect" else run
            run = xp.sum(run, axis=axis, keepdims=True) if mode == "replicate" else run
            total = total + padded(xp, run, [(start, length - start - count)], first=axis)
    return total


def pad(input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
    """Widen the last dimensions by `pad`: (before, after) for the last, then for the one before it, and so on.

    `mode` is "constant", "reflect", "replicate" or "circular". A negative amount crops.
    """
    require_tensor("pad", input)
    amounts = integers("pad", (pad,))
    if len(amounts) % 2 or len(amounts) > 2 * input.ndim:
        raise ArgumentError(f"pad needs two amounts for each dimension of {input.shape} to pad, not {amounts}.")
    if mode not in MODES or (value and mode != "constant"):
        raise ArgumentError(f"pad takes a mode from {MODES}, and a value only with the first; not {mode!r}, {value}.")
    margins = tuple(zip(amounts[::2], amounts[1::2], strict=True))[::-1]
    crops = [(min(before, 0), min(after, 0)) for before, after in margins]
    axes = range(input.ndim - len(margins), input.ndim)
    if any(input.shape[axis] + sum(crop) < 0 for axis, crop in zip(axes, crops, strict=True)):
        raise ShapeError(f"pad cannot crop {input.shape} by {amounts}: that is more than there is.")
    if mode == "constant" or not any(amounts):
        fill = as_number("pad", as_operand("pad", 0 if value is None else value), input.dtype)  # type: ignore[arg-type]
        return _pad_constant(input, fill, margins=margins)
    cropped = min(amounts) < 0
    if cropped and mode == "circular":  # This mode wraps what is left, and the others copy from the whole.
        input, cropped = _pad_constant(input, 0, margins=tuple(crops)), False
    for axis, (before, after) in zip(axes, margins, strict=True):
        length, widest = input.shape[axis], max(before, after)
        if widest <= 0:
            continue
        if not length or (mode != "replicate" and widest > length - (mode == "reflect")):
            raise ShapeError(f"pad cannot fill {widest} places in {mode!r} mode from a dimension of {length}.")
        input = _pad_with_copies(input, axis=axis, margins=(max(before, 0), max(after, 0)), mode=mode)
    return _pad_constant(input, 0, margins=tuple(crops)) if cropped else input
