"""Update rules: pure functions of arrays, with no device, loop or buffer in them.

Each takes the weights `w`, the gradient `g` and its state, and returns the new weights and state. `step` counts a
parameter's updates from 1. The same function runs on any array-API library, and is lowered to make the fused kernels.

`l2` is a penalty that joins the gradient. `decay` is the fraction by which the weights shrink, apart from the gradient
(Loshchilov & Hutter, 2019).
"""

from __future__ import annotations

import math

from gradcore.core.primitives import Array, Namespace


def _is_off(term: float) -> bool:
    """Whether a term can be left out. In generated code a hyperparameter is an input, and may be anything."""
    return isinstance(term, int | float) and term == 0


def _penalized(g: Array, w: Array, l2: float) -> Array:
    return g if _is_off(l2) else g + l2 * w


def _decayed(w: Array, decay: float) -> Array:
    return w if _is_off(decay) else w * (1 - decay)


def sgd(
    xp: Namespace,
    w: Array,
    g: Array,
    b: Array = None,
    *,
    lr: float,
    step: Array = None,
    momentum: float = 0.0,
    dampening: float = 0.0,
    nesterov: bool = False,
    l2: float = 0.0,
    decay: float = 0.0,
) -> tuple[Array, ...]:
    """Gradient descent, with momentum if there is a buffer `b` (Sutskever et al., 2013)."""
    g, w = _penalized(g, w, l2), _decayed(w, decay)
    if b is None:
        return (w - lr * g,)
    # The first gradient enters whole.
    b = momentum * b + (g if _is_off(dampening) else g * (1 - dampening * xp.astype(step > 1, g.dtype)))
    return w - lr * (g + momentum * b if nesterov else b), b


def adam(
    xp: Namespace,
    w: Array,
    g: Array,
    m: Array,
    v: Array,
    peak: Array = None,
    *,
    step: Array,
    lr: float,
    beta1: float,
    beta2: float,
    eps: float,
    l2: float = 0.0,
    decay: float = 0.0,
) -> tuple[Array, ...]:
    """Adam (Kingma & Ba, 2015). Given `peak`, the largest `v` so far, it is AMSGrad (Reddi et al., 2018)."""
    g, w = _penalized(g, w, l2), _decayed(w, decay)
    m = beta1 * m + (1 - beta1) * g
    v = beta2 * v + (1 - beta2) * g * g
    state = (m, v) if peak is None else (m, v, xp.maximum(peak, v))
    # The corrections are taken in float64, where a beta close to 1 keeps its digits.
    t = xp.astype(step, xp.float64)
    step_size = xp.astype(lr / (1 - beta1**t), w.dtype)
    unbias = xp.astype(1 / xp.sqrt(1 - beta2**t), w.dtype)
    return w - step_size * m / (xp.sqrt(state[-1]) * unbias + eps), *state


def rmsprop(
    xp: Namespace,
    w: Array,
    g: Array,
    v: Array,
    *optional: Array,
    lr: float,
    alpha: float,
    eps: float,
    step: Array = None,
    momentum: float = 0.0,
    centered: bool = False,
    l2: float = 0.0,
) -> tuple[Array, ...]:
    """Divide by the root of a running mean square (Tieleman & Hinton, 2012; Graves, 2013).

    `optional` is the running mean if `centered`, and then the momentum buffer if there is one.
    """
    g = _penalized(g, w, l2)
    v = variance = alpha * v + (1 - alpha) * g * g
    state = [v]
    if centered:
        mean = alpha * optional[0] + (1 - alpha) * g
        # Rounding takes the difference below zero when the gradient barely varies.
        variance = xp.maximum(v - mean * mean, 0.0)
        state.append(mean)
    direction = g / (xp.sqrt(variance) + eps)
    if len(optional) > centered:
        direction = momentum * optional[-1] + direction
        state.append(direction)
    return w - lr * direction, *state


def adagrad(
    xp: Namespace,
    w: Array,
    g: Array,
    total: Array,
    *,
    step: Array,
    lr: float,
    eps: float,
    lr_decay: float = 0.0,
    l2: float = 0.0,
) -> tuple[Array, Array]:
    """Scale each step by the root of all squared gradients so far (Duchi et al., 2011)."""
    g = _penalized(g, w, l2)
    total = total + g * g
    step_size = xp.astype(lr / (1 + (xp.astype(step, xp.float64) - 1) * lr_decay), w.dtype)
    return w - step_size * g / (xp.sqrt(total) + eps), total


def muon(
    xp: Namespace,
    w: Array,
    g: Array,
    b: Array,
    *,
    lr: float,
    momentum: float,
    eps: float,
    linear: float,
    cubic: float,
    quintic: float,
    iterations: int,
    nesterov: bool = True,
    match_rms: bool = False,
    decay: float = 0.0,
) -> tuple[Array, Array]:
    """Momentum whose singular values Newton-Schulz iterations bring near 1 (Jordan et al., 2024)."""
    b = momentum * b + (1 - momentum) * g
    x = momentum * b + (1 - momentum) * g if nesterov else b
    rows, columns = w.shape
    x = x / xp.maximum(xp.sqrt(xp.sum(x * x)), eps)
    x = x.mT if rows > columns else x
    for _ in range(iterations):
        gram = x @ x.mT
        x = linear * x + (cubic * gram + quintic * (gram @ gram)) @ x
    x = x.mT if rows > columns else x
    scale = 0.2 * math.sqrt(max(rows, columns)) if match_rms else math.sqrt(max(1, rows / max(columns, 1)))
    return _decayed(w, decay) - (lr * scale) * x, b
