"""Losses that pull vectors together or push them apart."""

from __future__ import annotations

from gradcore import ops
from gradcore.core.checks import require_positive
from gradcore.core.errors import ShapeError
from gradcore.core.tensor import Tensor
from gradcore.nn.functional.distances import pairwise_distance
from gradcore.nn.functional.losses.common import reduce_loss
from gradcore.ops.operands import require_floating, require_tensor


def _require_alike(name: str, *vectors: Tensor) -> None:
    require_floating(name, *vectors)
    shapes = [x.shape for x in vectors]
    if len(set(shapes)) > 1 or not shapes[0]:
        listed = " and ".join(map(str, shapes))
        raise ShapeError(f"{name} got {listed}, and a loss never broadcasts. Give each the shape (batch, features).")


def cosine_embedding_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0.0, *, reduction: str = "mean"
) -> Tensor:
    """1 − cos for pairs whose target is 1, and max(0, cos − margin) for those whose target is −1."""
    name = "cosine_embedding_loss"
    _require_alike(name, input1, input2)
    require_tensor(name, target)
    if target.shape != input1.shape[:-1]:
        raise ShapeError(
            f"{name} got pairs {input1.shape} and targets {target.shape}. Give one per pair: {input1.shape[:-1]}."
        )
    first, second = (ops.sum(x * x, -1) + 1e-12 for x in (input1, input2))
    cosine = ops.sum(input1 * input2, -1) / ops.sqrt(first * second)
    apart = ops.where(target == -1, ops.clamp(cosine - margin, min=0), 0.0)
    return reduce_loss(name, ops.where(target == 1, 1 - cosine, apart), reduction)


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
    name = "triplet_margin_loss"
    _require_alike(name, anchor, positive, negative)
    require_positive(name, "margin", margin)
    near, far = pairwise_distance(anchor, positive, p, eps), pairwise_distance(anchor, negative, p, eps)
    if swap:
        far = ops.minimum(far, pairwise_distance(positive, negative, p, eps))
    return reduce_loss(name, ops.clamp(near - far + margin, min=0), reduction)
