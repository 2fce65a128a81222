"""Losses that pull vectors together or push them apart."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from gradcore import ops
from gradcore.core import dtypes
from gradcore.core.checks import require_positive
from gradcore.core.errors import ShapeError
from gradcore.core.tensor import Tensor
from gradcore.nn.functional.distances import pairwise_distance
from gradcore.nn.functional.losses.common import fitted, older_reductions, reduce_loss
from gradcore.ops.autocasting import autocast_widens
from gradcore.ops.operands import require_floating, require_tensor

Distance = Callable[[Tensor, Tensor], Tensor]


def _require_same_rank(name: str, *tensors: Tensor) -> None:
    """Sizes of 1 broadcast, as when many share one anchor. A missing dimension is more often a mistake."""
    require_tensor(name, *tensors)
    if len({x.ndim for x in tensors}) > 1:
        listed = " and ".join(str(x.shape) for x in tensors)
        raise ShapeError(f"{name} got {listed}. Give each the same number of dimensions.")


@autocast_widens
@older_reductions
def cosine_embedding_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0.0, *, reduction: str = "mean"
) -> Tensor:
    """1 − cos for pairs whose target is 1, and max(0, cos − margin) for those whose target is −1."""
    name = "cosine_embedding_loss"
    _require_same_rank(name, input1, input2)
    require_tensor(name, target)
    if not input1.ndim or target.shape not in (input1.shape[:-1], input2.shape[:-1], (1,) * (input1.ndim - 1)):
        raise ShapeError(
            f"{name} got pairs {input1.shape} and targets {target.shape}. Give one per pair: {input1.shape[:-1]}."
        )
    first, second = (ops.sum(x * x, -1) + 1e-12 for x in (input1, input2))
    cosine = ops.sum(input1 * input2, -1) / ops.sqrt(first * second)
    signs = target.char() if target.dtype is dtypes.uint8 else target.to(cosine.dtype)  # To PyTorch, 255 is −1.
    apart = ops.where(signs == -1, ops.clamp(cosine - margin, min=0), 0.0)
    return reduce_loss(name, ops.where(target == 1, 1 - cosine, apart), reduction)


def _triplet_loss(
    name: str,
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    distance: Distance,
    margin: float,
    swap: bool,
    reduction: str,
) -> Tensor:
    _require_same_rank(name, anchor, positive, negative)
    require_positive(name, "margin", margin)
    near, far = distance(anchor, positive), distance(anchor, negative)
    if swap:
        far = ops.minimum(far, distance(positive, negative))
    return reduce_loss(name, ops.clamp(near - far + margin, min=0), reduction)


@autocast_widens
@older_reductions
def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2.0,
    eps: float = 1e-6,
    swap: bool = False,
    *,
    reduction: str = "mean",
) -> Tensor:
    """max(0, d(anchor, positive) − d(anchor, negative) + margin). With `swap`, the positive may stand as the anchor."""
    distance = partial(pairwise_distance, p=p, eps=eps)
    return _triplet_loss("triplet_margin_loss", anchor, positive, negative, distance, margin, swap, reduction)


@autocast_widens
def triplet_margin_with_distance_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    *,
    distance_function: Distance | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    """triplet_margin_loss with any distance, by default `pairwise_distance`."""
    name, distance = "triplet_margin_with_distance_loss", distance_function or pairwise_distance
    return _triplet_loss(name, anchor, positive, negative, distance, margin, swap, reduction)


@autocast_widens
@older_reductions
def margin_ranking_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0.0, *, reduction: str = "mean"
) -> Tensor:
    """max(0, margin − t·(x₁ − x₂)), where t is 1 if x₁ should be the larger, and −1 if x₂ should."""
    _require_same_rank("margin_ranking_loss", input1, input2, target)
    return reduce_loss("margin_ranking_loss", ops.clamp(-target * (input1 - input2) + float(margin), min=0), reduction)


@autocast_widens
@older_reductions
def hinge_embedding_loss(input: Tensor, target: Tensor, margin: float = 1.0, *, reduction: str = "mean") -> Tensor:
    """For distances x: x where the target is 1, and max(0, margin − x) where it is −1."""
    require_floating("hinge_embedding_loss", input)
    target = fitted("hinge_embedding_loss", "targets", target, input)
    losses = ops.where(target != -1, input, 0.0) + ops.where(target != 1, ops.clamp(margin - input, min=0), 0.0)
    return reduce_loss("hinge_embedding_loss", losses, reduction)
