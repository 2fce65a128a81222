"""Weighing each rank's part of a batch, so that the ranks' sum is what one process would compute."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gradcore.core.op import Op, op
from gradcore.core.primitives import Array, Namespace
from gradcore.core.steps import Update
from gradcore.distributed.buckets import Collective, joined, split


def weighted(xp: Namespace, x: Array, share: Array) -> Array:
    """`x * share`. A rank with no rows adds exactly nothing, although its means are NaN."""
    return xp.where(share == 0, xp.zeros((), dtype=x.dtype), x * xp.astype(share, x.dtype))


@op(public=False)
def tally(
    xp: Namespace, weight: Any, *means: Array, reached: Sequence[bool], ranks: int, all_reduce: Collective
) -> tuple[Array, ...]:
    """This rank's share of the total weight, and the weighted averages of `means`, in one small call.

    `reached` says which parameters have gradients here. The ranks must agree, or their weights would drift apart.
    """
    weight = xp.full((), weight, dtype=xp.float64) if isinstance(weight, float) else xp.astype(weight, xp.float64)
    # Equal marks, and no others, have a mean square that is the square of their mean.
    mark = float(hash(tuple(reached)) % (1 << 20))
    values = [weight, *(xp.full((), m, dtype=xp.float64) for m in (mark, mark * mark))]
    values += [weighted(xp, xp.astype(mean, xp.float64), weight) for mean in means]
    flat = joined(xp, *values, length=3 + sum(mean.size for mean in means), dtype="float64")
    shapes = [value.shape for value in values]
    total, marks, squares, *sums = split(xp, xp.external(all_reduce, flat, flat.shape), shapes=shapes)
    disagree = xp.astype(xp.reshape(squares * ranks != marks * marks, (1,)), xp.int64)
    xp.check_index(disagree, 0, 1, "Every rank must compute gradients for the same parameters: the count of mismatches")
    # Where no rank has any weight, the gradients are zero and the averages are NaN.
    share = xp.where(weight == 0, weight, weight / total)
    return share, *[xp.astype(value / total, mean.dtype) for value, mean in zip(sums, means, strict=True)]


share_of = Op(weighted)
set_unless_nan = Update("averaging", lambda xp, old, new: xp.where(xp.isnan(new), old, new))
