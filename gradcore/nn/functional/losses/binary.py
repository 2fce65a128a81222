"""Losses that judge each element on its own: as a probability, a logit or a margin."""

from __future__ import annotations

import numpy as np

from gradcore import ops
from gradcore.core.checks import require_choice
from gradcore.core.op import Op, op
from gradcore.core.primitives import Array, Namespace
from gradcore.core.tensor import Tensor
from gradcore.nn.functional.activations import log_one_plus_exp, logsigmoid
from gradcore.nn.functional.losses.common import (
    REDUCTIONS,
    chained,
    fitted,
    matched,
    older_reductions,
    reduce_loss,
    reduced,
)
from gradcore.ops.autocasting import autocast_widens
from gradcore.ops.elementwise.math import logistic
from gradcore.ops.operands import check_all, require_tensor

KL_REDUCTIONS = ("batchmean", *REDUCTIONS)
#: Bounds the gradient of a certain mistake. PyTorch rounds it to float32 in every dtype.
_FLOOR = float(np.float32(1e-12))


def _scaled(values: Array, weight: Array | None) -> Array:
    return values if weight is None else values * weight


def _fitted(name: str, role: str, weight: Tensor | None, input: Tensor) -> Tensor | None:
    return None if weight is None else fitted(name, role, weight, input)


def _check_probabilities(xp: Namespace, p: Array, message: str) -> None:
    check_all(xp, (p >= 0) & (p <= 1), message)


@op(keeps=["losses"])
def _binary_cross_entropy(
    xp: Namespace, p: Array, target: Array, weight: Array, *, reduction: str
) -> tuple[Array, Array]:
    _check_probabilities(
        xp, p, "binary_cross_entropy got NaN, or a value outside 0 to 1. For logits, apply sigmoid first."
    )
    _check_probabilities(xp, target, "binary_cross_entropy got a target that is NaN, or outside 0 to 1.")
    # Floored, so that a certain mistake costs 100 and not infinity.
    log_yes, log_no = xp.maximum(xp.log(p), -100.0), xp.maximum(xp.log1p(-p), -100.0)
    losses = (target - 1.0) * log_no - target * log_yes
    return reduced(xp, _scaled(losses, weight), reduction), losses


@_binary_cross_entropy.gradient("p")
def _(xp: Namespace, grad: Array, p: Array, target: Array, weight: Array, reduction: str) -> Array:
    return chained(grad, _scaled((p - target) / xp.maximum(p * (1.0 - p), _FLOOR), weight), reduction)


@_binary_cross_entropy.gradient("target")
def _(xp: Namespace, grad: Array, p: Array, weight: Array, reduction: str) -> Array:
    return chained(grad, _scaled(xp.log1p(-p) - xp.log(p), weight), reduction)


_binary_cross_entropy.gradient("weight")(lambda xp, grad, losses, reduction: chained(grad, losses, reduction))


@autocast_widens
@older_reductions
def binary_cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor | None = None, *, reduction: str = "mean"
) -> Tensor:
    """−t·log p − (1 − t)·log(1 − p), with each logarithm at least −100. NaN, or a p outside 0 to 1, raises."""
    name = "binary_cross_entropy"
    input, target = matched(name, input, target, reduction)
    return _binary_cross_entropy(input, target, _fitted(name, "weight", weight, input), reduction=reduction)


@op()
def _binary_cross_entropy_with_logits(
    xp: Namespace, x: Array, target: Array, pos_weight: Array, *, reduction: str
) -> Array:
    tail = xp.log1p(xp.exp(-xp.abs(x)))
    if_yes, if_no = tail - xp.minimum(x, 0.0), tail + xp.maximum(x, 0.0)
    return reduced(xp, _scaled(target, pos_weight) * if_yes + (1.0 - target) * if_no, reduction)


@_binary_cross_entropy_with_logits.gradient("x")
def _(xp: Namespace, grad: Array, x: Array, target: Array, pos_weight: Array, reduction: str) -> Array:
    if pos_weight is None:
        return chained(grad, logistic(xp, x) - target, reduction)
    yes = target * pos_weight
    return chained(grad, (yes + 1.0 - target) * logistic(xp, x) - yes, reduction)


@_binary_cross_entropy_with_logits.gradient("target")
def _(xp: Namespace, grad: Array, x: Array, pos_weight: Array, reduction: str) -> Array:
    return chained(grad, -x if pos_weight is None else (pos_weight - 1.0) * log_one_plus_exp(xp, -x) - x, reduction)


@_binary_cross_entropy_with_logits.gradient("pos_weight")
def _(xp: Namespace, grad: Array, x: Array, target: Array, reduction: str) -> Array:
    return chained(grad, target * log_one_plus_exp(xp, -x), reduction)


@autocast_widens
@older_reductions
def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """binary_cross_entropy of sigmoid(x), accurate for any x. `pos_weight` scales the term of the positives."""
    name = "binary_cross_entropy_with_logits"
    input, target = matched(name, input, target, reduction)
    weight, pos_weight = _fitted(name, "weight", weight, input), _fitted(name, "pos_weight", pos_weight, input)
    if weight is None:
        return _binary_cross_entropy_with_logits(input, target, pos_weight, reduction=reduction)
    losses = _binary_cross_entropy_with_logits(input, target, pos_weight, reduction="none")
    return reduce_loss(name, losses * weight, reduction)


_relative_entropy = Op(
    lambda xp, x, target: xp.keep(target != 0, target * xp.log(target)) - target * x,
    lambda xp, grad, target: -grad * target,
    # At a target of 0 there is no slope, and the quotient gives PyTorch's NaN.
    lambda xp, grad, x, target: grad * (xp.log(target) + target / target - x),
    name="kl_div",
)


@autocast_widens
@older_reductions
def kl_div(input: Tensor, target: Tensor, *, reduction: str = "mean", log_target: bool = False) -> Tensor:
    """t·(log t − x), for log-probabilities x. "batchmean" gives the divergence per row; "mean" is per element."""
    require_choice("kl_div", "reduction", reduction, *KL_REDUCTIONS)
    input, target = matched("kl_div", input, target, "none")
    losses = ops.exp(target) * (target - input) if log_target else _relative_entropy(input, target)
    if reduction == "batchmean":
        return ops.sum(losses) / (len(input) if input.ndim else 1)
    return reduce_loss("kl_div", losses, reduction)


@op()
def _shortfall(xp: Namespace, x: Array, target: Array) -> Array:
    # A label of 0 would teach nothing, and say nothing of it.
    what = "hinge_loss needs targets of −1 and 1, so convert 0/1 labels with 2 * y - 1."
    check_all(xp, target != 0, what)
    return xp.maximum(1.0 - x * target, 0.0)


_shortfall.gradient("x")(lambda xp, grad, out, target: xp.keep(out > 0, -grad * target))
_shortfall.gradient("target")(lambda xp, grad, out, x: xp.keep(out > 0, -grad * x))


@autocast_widens
def hinge_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """max(0, 1 − x·t), for targets of −1 and 1. A target of 0 raises."""
    return reduce_loss("hinge_loss", _shortfall(*matched("hinge_loss", input, target, reduction)), reduction)


@autocast_widens
@older_reductions
def soft_margin_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """log(1 + exp(−x·t)), for targets of −1 and 1."""
    require_tensor("soft_margin_loss", input, target)
    target = fitted("soft_margin_loss", "targets", target, input)
    return reduce_loss("soft_margin_loss", -logsigmoid(input * target), reduction)


@autocast_widens
@older_reductions
def multilabel_soft_margin_loss(
    input: Tensor, target: Tensor, weight: Tensor | None = None, *, reduction: str = "mean"
) -> Tensor:
    """The mean of binary_cross_entropy_with_logits over the classes, which lie along the last dimension."""
    name = "multilabel_soft_margin_loss"
    losses = _binary_cross_entropy_with_logits(*matched(name, input, target, reduction), None, reduction="none")
    return reduce_loss(name, _scaled(losses, weight).mean(-1), reduction)
