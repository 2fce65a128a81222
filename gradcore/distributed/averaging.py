"""Weighing each rank's part of a batch, so that the ranks' sum is what one process would compute."""

from __future__ import annotations

from typing import Any

from gradcore.core.op import Op, op
from gradcore.core.primitives import Array, Namespace
from gradcore.distributed.buckets import Collective, joined, split

#: More than the relative error of a weighted mean in float64.
_ROUNDING = 1e-14


def weighted(xp: Namespace, x: Array, share: Array) -> Array:
    """`x * share`. A rank with no rows adds exactly nothing, although its means are NaN."""
    return xp.where(share == 0, xp.zeros((), dtype=x.dtype), x * xp.astype(share, x.dtype))


@op(public=False)
def tally(xp: Namespace, weight: Any, loss: Array, *, first: bool, all_reduce: Collective) -> tuple[Array, ...]:
    """This rank's share of the total weight, its say in the model's statistics, and the ranks' weighted loss."""
    weight = xp.full((), weight, dtype=xp.float64) if isinstance(weight, float) else xp.astype(weight, xp.float64)
    flat = joined(xp, weight, weighted(xp, xp.astype(loss, xp.float64), weight), length=2, dtype="float64")
    total, losses = split(xp, xp.external(all_reduce, flat, flat.shape), shapes=[(), ()])
    # Where no rank has any weight, the gradients are zero, the loss is NaN and the statistics are the first rank's.
    share = xp.where(weight == 0, weight, weight / total)
    say = xp.where(total == 0, xp.full((), float(first), dtype=xp.float64), share)
    return share, say, xp.astype(losses / total, loss.dtype)


@op(public=False)
def agreed(xp: Namespace, say: Array, *own: Array, first: bool, all_reduce: Collective) -> tuple[Array, ...]:
    """The ranks' average of floating-point arrays, or the first rank's integers. Equal values stay as they are."""
    dtype, size, shapes = own[0].dtype, sum(x.size for x in own), [x.shape for x in own]

    def summed(flat: Array) -> Array:
        return xp.external(all_reduce, flat, flat.shape)

    def of_the_first(flat: Array) -> Array:
        return summed(xp.where(xp.full((), first, dtype=xp.bool), flat, xp.zeros((), dtype=flat.dtype)))

    if dtype not in (xp.float32, xp.float64):
        result = of_the_first(joined(xp, *own, length=size, dtype="int64"))
    else:
        flat = joined(xp, *own, length=size, dtype="float64")
        result = summed(weighted(xp, flat, say))
        if dtype == xp.float64:  # There is no wider type whose rounding would go unseen.
            firsts = of_the_first(flat)
            result = xp.where(xp.abs(result - firsts) < _ROUNDING * xp.abs(firsts), firsts, result)
    return tuple(split(xp, xp.astype(result, dtype), shapes=shapes))


share_of = Op(weighted)
