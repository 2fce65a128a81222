"""What the losses share: checking shapes, and reducing to one number.

The common losses reduce inside their own formula, so that each is one step of the autograd graph.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from math import prod
from typing import Any, TypeVar, cast

from gradcore import ops
from gradcore.core.checks import require_choice
from gradcore.core.context import runs_a_script
from gradcore.core.errors import ShapeError, warn
from gradcore.core.primitives import Array, Namespace
from gradcore.core.tensor import Tensor
from gradcore.ops.operands import promoted, require_floating, require_tensor

REDUCTIONS = ("mean", "sum", "none")

Loss = TypeVar("Loss", bound=Callable[..., Any])


def older_reductions(loss: Loss) -> Loss:
    """Accept `size_average=` and `reduce=`, which PyTorch had before `reduction=`."""

    @functools.wraps(loss)
    def translated(*args: Any, size_average: bool | None = None, reduce: bool | None = None, **options: Any) -> Any:
        if size_average is not None or reduce is not None:
            options["reduction"] = (
                "none" if reduce not in (None, True) else "mean" if size_average in (None, True) else "sum"
            )
        return loss(*args, **options)

    return cast(Loss, translated)


def reduced(xp: Namespace, losses: Array, reduction: str) -> Array:
    if reduction == "none":
        return losses
    return xp.sum(losses) / float(prod(losses.shape)) if reduction == "mean" else xp.sum(losses)


def chained(grad: Array, slopes: Array, reduction: str) -> Array:
    """The gradient through `reduced`, of losses that have these slopes."""
    return slopes * (grad / float(prod(slopes.shape)) if reduction == "mean" else grad)


def reduce_loss(name: str, losses: Tensor, reduction: str) -> Tensor:
    """`reduced`, for a loss that is composed of tensor operations."""
    require_choice(name, "reduction", reduction, *REDUCTIONS)
    return losses if reduction == "none" else ops.mean(losses) if reduction == "mean" else ops.sum(losses)


def require_shape(name: str, input: Tensor, other: Tensor, role: str = "targets") -> None:
    require_tensor(name, other)
    if input.shape != other.shape:
        repair = "Give them the same shape."
        if input.shape == (*other.shape, 1):
            repair = f"Reshape the {role} with .unsqueeze({other.ndim})."
        elif other.shape == (*input.shape, 1):
            repair = f"Reshape the {role} with .squeeze({input.ndim})."
        raise ShapeError(
            f"{name} got predictions {input.shape} and {role} {other.shape}, and a loss never broadcasts. {repair}"
        )


def _broadcast(name: str, input: Tensor, target: Tensor) -> tuple[Tensor, ...]:
    """Leading dimensions of 1 are harmless. Any other broadcast pairs each prediction with other rows' targets."""
    short, long = sorted((tuple(input.shape), tuple(target.shape)), key=len)
    if (1,) * (len(long) - len(short)) + short != long:
        if not runs_a_script.is_set():
            require_shape(name, input, target)
        warn(f"{name} broadcasts predictions {input.shape} against targets {target.shape}, which is rarely meant.")
    return ops.broadcast_tensors(input, target)


def matched(name: str, input: Tensor, target: Tensor, reduction: str) -> list[Tensor]:
    """Predictions and targets of one shape, in one floating-point dtype."""
    require_choice(name, "reduction", reduction, *REDUCTIONS)
    require_floating(name, input)
    require_tensor(name, target)
    if input.shape != target.shape:
        input, target = _broadcast(name, input, target)
    return [input, target] if input.dtype is target.dtype else promoted(name, input, target)


def fitted(name: str, role: str, values: Tensor, input: Tensor) -> Tensor:
    """Weights or signs may repeat over the predictions, but not make more losses than there are predictions."""
    require_tensor(name, values)
    pairs = zip(reversed(values.shape), reversed(input.shape), strict=False)
    if values.ndim > input.ndim or any(size not in (1, wanted) for size, wanted in pairs):
        raise ShapeError(
            f"{name} got predictions {input.shape} and {role} {values.shape}. "
            f"Give {role} the predictions' shape, or that of their last dimensions."
        )
    return values.to(input.dtype)
