"""Losses. None of them broadcasts its target."""

from __future__ import annotations

from gradcore import ops
from gradcore.core import dtypes
from gradcore.core.errors import ArgumentError, DTypeError, ShapeError
from gradcore.core.op import op
from gradcore.core.primitives import Array, Namespace
from gradcore.core.tensor import Tensor
from gradcore.nn.checks import require_positive
from gradcore.ops.operands import promoted, require_floating, require_tensor


def require_reduction(name: str, reduction: str) -> None:
    if reduction not in ("mean", "sum", "none"):
        raise ArgumentError(f'{name} takes reduction="mean", "sum" or "none", not {reduction!r}.')


def reduce_loss(name: str, losses: Tensor, reduction: str) -> Tensor:
    require_reduction(name, reduction)
    return losses if reduction == "none" else ops.mean(losses) if reduction == "mean" else ops.sum(losses)


def matched(name: str, input: Tensor, target: Tensor) -> list[Tensor]:
    """Predictions and targets of one shape, in one floating-point dtype."""
    require_floating(name, input)
    require_tensor(name, target)
    if input.shape != target.shape:
        repair = "Give them the same shape."
        if input.shape == (*target.shape, 1):
            repair = f"Reshape the targets with y.unsqueeze({target.ndim})."
        elif target.shape == (*input.shape, 1):
            repair = f"Reshape the targets with y.squeeze({input.ndim})."
        raise ShapeError(
            f"{name} got predictions {input.shape} and targets {target.shape}, and a loss never broadcasts. {repair}"
        )
    return [input, target] if input.dtype is target.dtype else promoted(name, input, target)


def mse_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """The squared error."""
    error = ops.sub(*matched("mse_loss", input, target))
    return reduce_loss("mse_loss", error * error, reduction)


@op(keeps=["slope"])
def _huber_loss(xp: Namespace, x: Array, target: Array, *, delta: float) -> tuple[Array, Array]:
    error = x - target
    slope = xp.minimum(xp.maximum(error, -delta), delta)
    return slope * (error - 0.5 * slope), slope


_huber_loss.gradient("x")(lambda xp, grad, slope: grad * slope)
_huber_loss.gradient("target")(lambda xp, grad, slope: -grad * slope)


def huber_loss(input: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0) -> Tensor:
    """Half the squared error up to `delta`, and linear beyond."""
    require_positive("huber_loss", "delta", delta)
    return reduce_loss("huber_loss", _huber_loss(*matched("huber_loss", input, target), delta=float(delta)), reduction)


@op(keeps=["exponentials", "total"])
def _cross_entropy(xp: Namespace, logits: Array, labels: Array, *, ignored: int) -> tuple[Array, Array, Array]:
    xp.check_index(xp.where(labels == ignored, 0, labels), 0, logits.shape[1], "The class label")
    # Both terms are shifted, so that a large logit cannot swallow the logarithm.
    shifted = logits - xp.max(logits, axis=1, keepdims=True)
    exponentials = xp.exp(shifted)
    total = xp.sum(exponentials, axis=1)
    chosen = xp.sum(xp.where(_is_label(xp, labels, logits.shape[1]), shifted, 0.0), axis=1)
    return xp.where(labels == ignored, 0.0, xp.log(total) - chosen), exponentials, total


@_cross_entropy.gradient("logits")
def _(xp: Namespace, grad: Array, labels: Array, exponentials: Array, total: Array, ignored: int) -> Array:
    one_hot = xp.astype(_is_label(xp, labels, exponentials.shape[1]), grad.dtype)
    return (exponentials / total[:, None] - one_hot) * xp.where(labels == ignored, 0.0, grad)[:, None]


def _is_label(xp: Namespace, labels: Array, classes: int) -> Array:
    return labels[:, None] == xp.arange(classes, dtype=xp.int64)


def cross_entropy(input: Tensor, target: Tensor, *, ignore_index: int = -100, reduction: str = "mean") -> Tensor:
    """The negative log-likelihood of class indices under the softmax of logits."""
    require_floating("cross_entropy", input)
    if target.dtype.category != 1:
        raise DTypeError(f"cross_entropy takes integer labels, not {target.dtype.name}. Convert with .long().")
    if input.ndim != 2 or target.shape != input.shape[:1]:
        raise ShapeError(f"cross_entropy got logits {input.shape} and labels {target.shape}; it needs (N, C) and (N,).")
    labels = target.to(dtypes.int64)
    losses = _cross_entropy(input, labels, ignored=ignore_index)
    if reduction == "mean":
        return ops.sum(losses) / ops.sum(labels != ignore_index, dtype=input.dtype)
    return reduce_loss("cross_entropy", losses, reduction)
