"""Update rules: pure functions of arrays, with no device, loop or buffer in them.

Each takes the weights `w`, the gradient `g` and its state, and returns the new weights and state. `step` counts a
parameter's updates from 1. The same function runs eagerly on any array-API library, and is recorded to make the
fused kernels.
"""

from __future__ import annotations

from gradcore.core.primitives import Array, Namespace


def adam(
    xp: Namespace,
    w: Array,
    g: Array,
    m: Array,
    v: Array,
    *,
    step: Array,
    lr: float,
    beta1: float,
    beta2: float,
    eps: float,
    decay: float,
) -> tuple[Array, Array, Array]:
    """Adam (Kingma & Ba, 2015), with the weights shrunk by the fraction `decay` (Loshchilov & Hutter, 2019)."""
    w = w * (1 - decay)
    m = beta1 * m + (1 - beta1) * g
    v = beta2 * v + (1 - beta2) * g * g
    # The corrections are taken in float64, where a beta close to 1 keeps its digits.
    t = xp.astype(step, xp.float64)
    step_size = xp.astype(lr / (1 - beta1**t), w.dtype)
    unbias = xp.astype(1 / xp.sqrt(1 - beta2**t), w.dtype)
    return w - step_size * m / (xp.sqrt(v) * unbias + eps), m, v
