"""Losses over classes, which lie along dimension 1."""

from __future__ import annotations

from math import prod

from gradcore import ops
from gradcore.core import dtypes
from gradcore.core.checks import require_choice, require_fraction
from gradcore.core.errors import ArgumentError, DTypeError, ShapeError
from gradcore.core.layout import Shape
from gradcore.core.op import Op, op
from gradcore.core.primitives import Array, Namespace
from gradcore.core.tensor import Tensor
from gradcore.nn.functional.channels import per_channel
from gradcore.nn.functional.losses.common import REDUCTIONS, older_reductions, reduce_loss
from gradcore.ops.autocasting import autocast_widens
from gradcore.ops.conversion import cast
from gradcore.ops.index import checked_index
from gradcore.ops.linalg import linear
from gradcore.ops.operands import require_floating, require_tensor


def _is_label(xp: Namespace, labels: Array, classes: int) -> Array:
    # As wide as a float32, so that the comparison vectorises beside the scores.
    every = per_channel(xp, xp.arange(classes, dtype=xp.int32), labels.ndim + 1)
    return xp.astype(labels, xp.int32)[:, None, ...] == every


def _chosen(xp: Namespace, scores: Array, labels: Array) -> Array:
    """The score of each label."""
    rows, classes = scores.shape[:2]
    if scores.ndim > 2:
        return xp.sum(xp.keep(_is_label(xp, labels, classes), scores), axis=1)
    return xp.take(xp.reshape(scores, (-1,)), xp.arange(rows, dtype=xp.int64) * classes + labels, axis=0)


def _read_labels(
    xp: Namespace, target: Array, weight: Array | None, scores: Array, ignored: int
) -> tuple[Array, Array, Array]:
    """The labels with 0 for the ignored ones, which of them count, and how much each counts."""
    counted = target != ignored
    labels = xp.where(counted, target, 0)
    xp.check_index(target, 0, scores.shape[1], "The class label", ignored)
    if weight is None:
        return labels, counted, xp.astype(counted, scores.dtype)
    shares = xp.reshape(xp.take(weight, xp.reshape(labels, (-1,)), axis=0), labels.shape)
    return labels, counted, xp.keep(counted, shares)


def _reduced(xp: Namespace, losses: Array, shares: Array, reduction: str) -> Array:
    if reduction == "none":
        return losses
    return xp.sum(losses) / xp.sum(shares) if reduction == "mean" else xp.sum(losses)


def _per_row(xp: Namespace, grad: Array, counted: Array, shares: Array, reduction: str) -> Array:
    """The gradient through `_reduced`. It is zero for an ignored row, even when the mean is 0/0."""
    return xp.where(counted, grad / xp.sum(shares) if reduction == "mean" else grad, 0.0)


@op(keeps=["labels", "counted", "shares", "exponentials", "total"])
def _cross_entropy(
    xp: Namespace, logits: Array, target: Array, weight: Array | None, *, ignored: int, smoothing: float, reduction: str
) -> tuple[Array, ...]:
    labels, counted, shares = _read_labels(xp, target, weight, logits, ignored)
    # Both terms are shifted, so that a large logit cannot swallow the logarithm.
    peak = xp.max(logits, axis=1, keepdims=True)
    exponentials = xp.exp(logits - peak)
    total = xp.sum(exponentials, axis=1)
    log_total = xp.log(total)
    losses = (log_total - (_chosen(xp, logits, labels) - peak[:, 0, ...])) * shares
    if smoothing:
        surprises = log_total[:, None, ...] - (logits - peak)
        surprises = surprises if weight is None else surprises * per_channel(xp, weight, logits.ndim)
        losses = (1 - smoothing) * losses + smoothing / logits.shape[1] * xp.sum(surprises, axis=1)
    return _reduced(xp, xp.keep(counted, losses), shares, reduction), labels, counted, shares, exponentials, total


@_cross_entropy.gradient("logits")
def _(
    xp: Namespace,
    grad: Array,
    weight: Array | None,
    labels: Array,
    counted: Array,
    shares: Array,
    exponentials: Array,
    total: Array,
    smoothing: float,
    reduction: str,
) -> Array:
    """The softmax, scaled to the target distribution's mass, less that distribution."""
    classes = exponentials.shape[1]
    grad = _per_row(xp, grad, counted, shares, reduction)
    mass = grad * shares * (1 - smoothing)
    wanted = xp.keep(_is_label(xp, labels, classes), mass[:, None, ...])
    if smoothing:
        even = grad * (smoothing / classes)
        mass = mass + even * (float(classes) if weight is None else xp.sum(weight))
        wanted = wanted + even[:, None, ...] * (1.0 if weight is None else per_channel(xp, weight, exponentials.ndim))
    return exponentials * (mass / total)[:, None, ...] - wanted


@op(keeps=["labels", "counted", "shares"])
def _nll_loss(
    xp: Namespace, scores: Array, target: Array, weight: Array | None, *, ignored: int, reduction: str
) -> tuple[Array, ...]:
    labels, counted, shares = _read_labels(xp, target, weight, scores, ignored)
    losses = xp.keep(counted, -_chosen(xp, scores, labels) * shares)
    return _reduced(xp, losses, shares, reduction), labels, counted, shares


@_nll_loss.gradient("scores")
def _(
    xp: Namespace, grad: Array, labels: Array, counted: Array, shares: Array, scores_shape: Shape, reduction: str
) -> Array:
    grad = _per_row(xp, grad, counted, shares, reduction) * -shares
    return xp.keep(_is_label(xp, labels, scores_shape[1]), grad[:, None, ...])


def _require_classes(
    name: str, input: Tensor, target: Tensor, weight: Tensor | None, ignore_index: int, reduction: str
) -> None:
    if not hasattr(ignore_index, "__index__"):
        raise ArgumentError(f"{name} needs an integer for ignore_index, not {ignore_index!r}. The default is -100.")
    require_choice(name, "reduction", reduction, *REDUCTIONS)
    require_floating(name, input, weight)
    require_tensor(name, target)
    classes = input._form.sizes[1:2] or input.shape
    if classes in ((), (0,)):
        raise ShapeError(f"{name} takes scores of shape (batch, classes, ...) or (classes,), not {input.shape}.")
    if weight is not None and weight.shape != classes:
        raise ShapeError(f"{name} got weights {weight.shape} for scores {input.shape}. Give one per class: {classes}.")


def _with_labels(
    loss: Op, input: Tensor, target: Tensor, weight: Tensor | None, reduction: str, **options: float
) -> Tensor:
    name = loss.name
    sizes = input._form.sizes
    expected = () if len(sizes) == 1 else (sizes[0], *sizes[2:])
    if target.shape != expected:
        repair = "Reshape the labels."
        if target.shape == input.shape:
            repair = "For one-hot rows, use argmax(1), or give cross_entropy their .float()."
        elif target.shape == input.shape[:-1]:
            repair = "Classes belong in dimension 1: flatten with scores.flatten(0, -2) and labels.flatten()."
        raise ShapeError(f"{name} got scores {input.shape} and labels {target.shape}, and needs {expected}. {repair}")
    if target.dtype.category != 1:
        raise DTypeError(f"{name} takes integer labels, not {target.dtype.name}. Convert with .long().")
    if weight is not None and weight.requires_grad:
        raise ArgumentError(f"{name} gives no gradient for its class weights. Pass weight.detach().")
    labels = cast(target, dtypes.int64)
    if expected:
        return loss(input, labels, weight, reduction=reduction, **options)
    return ops.reshape(loss(input[None], labels[None], weight, reduction=reduction, **options), ())


def _with_probabilities(input: Tensor, target: Tensor, weight: Tensor | None, smoothing: float) -> Tensor:
    dim = min(input.ndim - 1, 1)
    if smoothing:
        target = target * (1 - smoothing) + smoothing / input.shape[dim]
    if weight is not None:
        target = target * ops.reshape(weight, (-1, *[1] * (input.ndim - 2)))
    return -ops.sum(ops.log_softmax(input, dim) * target, dim)


@autocast_widens
@older_reductions
def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """The negative log-likelihood of labels, or of class probabilities, under the softmax of logits.

    Classes lie along dimension 1, and `weight` has a value for each. With labels, the mean divides by the total weight
    of those that are not ignored; with none left, the loss is NaN and the gradient zero. Any other label out of range
    raises. With probabilities, the mean divides by the number of rows.
    """
    _require_classes("cross_entropy", input, target, weight, ignore_index, reduction)
    require_fraction("cross_entropy", "label_smoothing", label_smoothing)
    smoothing = float(label_smoothing)
    if target.shape != input.shape or not target.dtype.is_floating_point:
        return _with_labels(_cross_entropy, input, target, weight, reduction, ignored=ignore_index, smoothing=smoothing)
    if ignore_index >= 0:
        raise ArgumentError(f"cross_entropy got ignore_index={ignore_index} with probabilities. It needs labels.")
    return reduce_loss("cross_entropy", _with_probabilities(input, target, weight, smoothing), reduction)


@autocast_widens
@older_reductions
def nll_loss(
    input: Tensor, target: Tensor, weight: Tensor | None = None, *, ignore_index: int = -100, reduction: str = "mean"
) -> Tensor:
    """The negative of each label's log-probability. The mean divides by the total weight of the labels."""
    _require_classes("nll_loss", input, target, weight, ignore_index, reduction)
    return _with_labels(_nll_loss, input, target, weight, reduction, ignored=ignore_index)


def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = None,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    options: object = None,
) -> Tensor:
    """cross_entropy of the logits that a weight (classes, ..., features) gives. `options` is a speed hint."""
    require_tensor("linear_cross_entropy", input, linear_weight)  # `linear` checks the dtypes, after any autocast.
    logits = linear(input, linear_weight.flatten(0, -2), None if linear_bias is None else linear_bias.flatten())
    logits, ignored = logits.unflatten(-1, linear_weight.shape[:-1]), -100 if ignore_index is None else ignore_index
    return cross_entropy(
        logits, target, weight, ignore_index=ignored, reduction=reduction, label_smoothing=label_smoothing
    )


def _as_rows(name: str, input: Tensor, target: Tensor, labels: Shape) -> Tensor:
    """Scores as (batch, classes), for a target that has `labels` after the batch."""
    require_floating(name, input)
    require_tensor(name, target)
    rows = input.reshape(1, -1) if input.ndim < 2 else input
    if rows.ndim > 2 or target.numel() != len(rows) * prod(labels) or target.ndim > 1 + len(labels):
        raise ShapeError(
            f"{name} takes scores (batch, classes) and labels {(len(rows), *labels)}, "
            f"not {input.shape} and {target.shape}."
        )
    return rows


@autocast_widens
@older_reductions
def multi_margin_loss(
    input: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    *,
    reduction: str = "mean",
) -> Tensor:
    """max(0, margin − x[label] + x[i])ᵖ, summed over the other classes i and divided by the number of classes."""
    name = "multi_margin_loss"
    require_choice(name, "p", p, 1, 2)
    rows = _as_rows(name, input, target, ())
    labels = checked_index(target.reshape(len(rows), 1), rows.shape[1], "The class label")
    shortfalls = (margin - rows.gather(1, labels) + rows).relu() ** p
    losses = shortfalls.masked_fill(labels == ops.arange(rows.shape[1], device=rows.device), 0).mean(1)
    losses = losses if weight is None else losses * weight[labels[:, 0]]
    return reduce_loss(name, losses.reshape(target.shape), reduction)


@autocast_widens
@older_reductions
def multilabel_margin_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """max(0, 1 − x[j] + x[i]), summed over the labels j and the other classes i, and divided by the number of classes.

    Each row of `target` lists its labels, up to the first −1.
    """
    name = "multilabel_margin_loss"
    rows = _as_rows(name, input, target, input.shape[-1:])
    listed = (target.reshape(rows.shape) < 0).cumsum(1) == 0
    labels = checked_index(ops.where(listed, target.reshape(rows.shape), 0), rows.shape[1], "The class label")
    is_other = ops.zeros_like(labels).scatter_add(1, labels, listed.long()) == 0
    shortfalls = (1 - rows.gather(1, labels)[:, :, None] + rows[:, None]).relu()
    losses = ops.where(listed[:, :, None] & is_other[:, None], shortfalls, 0.0).sum((1, 2)) / rows.shape[1]
    return reduce_loss(name, losses.reshape(input.shape[:-1]), reduction)
