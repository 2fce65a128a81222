"""Flat stretches of permanent memory, each of which crosses the network in one call."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from math import prod
from typing import NamedTuple

from gradcore.core.layout import Shape
from gradcore.core.op import evaluate, op
from gradcore.core.primitives import Array, Namespace
from gradcore.core.tensor import Tensor

#: The elements in a bucket, unless one parameter has more. It bounds a step's scratch memory.
MOST_ELEMENTS = 1 << 24

Collective = Callable[[Array, Array], None]


def joined(xp: Namespace, *arrays: Array, length: int, dtype: str) -> Array:
    """Arrays end to end, then zeros up to `length`."""
    native = getattr(xp, dtype)
    flat = [xp.astype(xp.reshape(array, (-1,)), native) for array in arrays if 0 not in array.shape]
    padding = length - sum(array.shape[0] for array in flat)
    return xp.concat([*flat, xp.zeros((padding,), dtype=native)] if padding or not flat else flat)


def split(xp: Namespace, flat: Array, *, shapes: Sequence[Shape]) -> list[Array]:
    """Undo `joined`, with views."""
    ends = itertools.accumulate(map(prod, shapes))
    return [xp.reshape(flat[end - prod(shape) : end], shape) for shape, end in zip(shapes, ends, strict=True)]


@op(public=False)
def _exchange(
    xp: Namespace, *parts: Array, collective: Collective, dtype: str, lengths: tuple[int, int], shapes: Sequence[Shape]
) -> tuple[Array, ...]:
    source = joined(xp, *parts, length=lengths[0], dtype=dtype)
    return tuple(split(xp, xp.external(collective, source, (lengths[1],)), shapes=shapes))


class Flat(NamedTuple):
    """Tensors of these shapes end to end, then zeros up to `length` elements."""

    shapes: tuple[Shape, ...]
    length: int

    def send(self, collective: Collective, parts: Sequence[Tensor], to: Flat, like: Tensor) -> list[Tensor]:
        """What a collective gives for `parts`, cut up as `to` says."""
        # A rank may have no part of a bucket, and an op still needs an operand and a result.
        options = {"dtype": like.dtype.name, "lengths": (self.length, to.length), "shapes": to.shapes or ((0,),)}
        return evaluate(_exchange, *(parts or [like.new_zeros(0)]), collective=collective, **options)[: len(to.shapes)]


class Bucket:
    """Parameters of one dtype, whose gradients lie in a `Flat` that divides evenly among the ranks."""

    def __init__(self, parameters: list[Tensor], ranks: int) -> None:
        self.parameters = parameters
        length = -(-sum(p.numel() for p in parameters) // ranks) * ranks
        self.flat = Flat(tuple([tuple(p.shape) for p in parameters]), length)


def buckets_of(parameters: Sequence[Tensor], ranks: int) -> list[Bucket]:
    runs: list[list[Tensor]] = []
    filled = 0
    for p in sorted(parameters, key=lambda p: p.dtype.name):
        if not runs or runs[-1][0].dtype is not p.dtype or filled + p.numel() > MOST_ELEMENTS:
            runs.append([])
            filled = 0
        runs[-1].append(p)
        filled += p.numel()
    return [Bucket(run, ranks) for run in runs]
