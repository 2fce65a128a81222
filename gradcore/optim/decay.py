"""Weight decay: how much there is at each step, and which parameters get it."""

from __future__ import annotations

import math
from typing import Any

from gradcore.core.checks import require_positive, require_range
from gradcore.core.errors import ArgumentError, DTypeError
from gradcore.nn.module import Module
from gradcore.optim.groups import Group


class _Unstated(float):
    """A default, as opposed to the same number given on purpose."""


DEFAULT_DECAY = _Unstated(0.01)


def with_reference_lr(owner: str, group: dict[str, Any]) -> dict[str, Any]:
    """A new group of AdamW or SGDW, which remembers the rate at which a schedule's multiplier is 1."""
    if isinstance(group["weight_decay"], _Unstated):
        if group["fully_decoupled"]:
            raise ArgumentError(
                f"{owner} with fully_decoupled=True needs an explicit weight_decay: the default would shrink the "
                "weights by 1% at every step. Try optim.normalized_weight_decay(0.025, steps)."
            )
        group["weight_decay"] = float(group["weight_decay"])
    if group["reference_lr"] is None:
        require_range(owner, "lr", group["lr"])
        group["reference_lr"] = float(group["lr"])
    return group


def check_decoupling(owner: str, group: Group) -> None:
    if group.get("fully_decoupled"):
        require_positive(owner, "reference_lr, which is the first lr unless it is given,", group.get("reference_lr"))


def decay_per_step(group: Group) -> float:
    """The fraction that decoupled decay takes from the weights in one step."""
    multiplier = group["lr"] / group["reference_lr"] if group.get("fully_decoupled") else group["lr"]
    return float(multiplier * group["weight_decay"])


def normalized_weight_decay(norm: float, steps: float) -> float:
    """`norm / sqrt(steps)`: the fully decoupled decay for a run, or a cosine period, of that many batches.

    Loshchilov & Hutter (2019) use norms of 0.025 to 0.05.
    """
    require_range("normalized_weight_decay", "norm", norm)
    require_positive("normalized_weight_decay", "steps", steps)
    return norm / math.sqrt(steps)


def decay_groups(model: Module, weight_decay: float) -> list[dict[str, Any]]:
    """Two groups for an optimizer: weights with `weight_decay`, then biases and norm parameters with none.

    Every parameter of under two dimensions is spared too, so a model's own norm layers and gains are covered.
    """
    if not hasattr(model, "named_parameters"):
        raise DTypeError(f"decay_groups takes the model itself, not a {type(model).__name__}.")
    require_range("decay_groups", "weight_decay", weight_decay)
    spared = {
        id(p)
        for module in model.modules()
        for name, p in module.named_parameters(recurse=False)
        if p.ndim < 2 or name == "bias" or hasattr(module, "normalized_shape")
    }
    return [
        {"params": [p for p in model.parameters() if id(p) not in spared], "weight_decay": weight_decay},
        {"params": [p for p in model.parameters() if id(p) in spared], "weight_decay": 0.0},
    ]
