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


def _moments(g: Array, m: Array, v: Array, beta1: float, beta2: float) -> tuple[Array, Array]:
    return beta1 * m + (1 - beta1) * g, beta2 * v + (1 - beta2) * g * g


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
    m, v = _moments(g, m, v, beta1, beta2)
    state = (m, v) if peak is None else (m, v, xp.maximum(peak, v))
    # The corrections are taken in float64, where a beta close to 1 keeps its digits.
    t = xp.astype(step, xp.float64)
    step_size = xp.astype(lr / (1 - beta1**t), w.dtype)
    unbias = xp.astype(1 / xp.sqrt(1 - beta2**t), w.dtype)
    return w - step_size * m / (xp.sqrt(state[-1]) * unbias + eps), *state


def nadam(
    xp: Namespace,
    w: Array,
    g: Array,
    product: Array,
    m: Array,
    v: Array,
    *,
    step: Array,
    lr: float,
    beta1: float,
    beta2: float,
    eps: float,
    momentum_decay: float,
    l2: float = 0.0,
    decay: float = 0.0,
) -> tuple[Array, ...]:
    """Adam with Nesterov's momentum, which warms up (Dozat, 2016). `product` is that of the momenta so far."""
    g, w, t = _penalized(g, w, l2), _decayed(w, decay), xp.astype(step, xp.float64)
    m, v = _moments(g, m, v, beta1, beta2)
    now, coming = (beta1 * (1 - 0.5 * 0.96 ** (n * momentum_decay)) for n in (t, t + 1))
    product = product * now
    on_g = xp.astype(lr * (1 - now) / (1 - product), w.dtype)
    on_m = xp.astype(lr * coming / (1 - product * coming), w.dtype)
    unbias = xp.astype(1 / xp.sqrt(1 - beta2**t), w.dtype)
    return w - (on_g * g + on_m * m) / (xp.sqrt(v) * unbias + eps), product, m, v


def radam(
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
    l2: float = 0.0,
    decay: float = 0.0,
) -> tuple[Array, ...]:
    """Adam that trusts `v` only as far as the number of gradients behind it, ρ, allows (Liu et al., 2020)."""
    g, w, t = _penalized(g, w, l2), _decayed(w, decay), xp.astype(step, xp.float64)
    m, v = _moments(g, m, v, beta1, beta2)
    limit = 2 / (1 - beta2) - 1
    rho = limit - 2 * t * beta2**t / (1 - beta2**t)
    trust = xp.sqrt(xp.abs((rho - 4) * (rho - 2) * limit / ((limit - 4) * (limit - 2) * rho)) * (1 - beta2**t))
    scale = xp.where(rho > 5, xp.astype(trust, w.dtype) / (xp.sqrt(v) + eps), 1.0)
    return w - xp.astype(lr / (1 - beta1**t), w.dtype) * m * scale, m, v


def adamax(
    xp: Namespace,
    w: Array,
    g: Array,
    m: Array,
    peak: Array,
    *,
    step: Array,
    lr: float,
    beta1: float,
    beta2: float,
    eps: float,
    l2: float = 0.0,
) -> tuple[Array, ...]:
    """Adam that divides by a fading maximum of the gradient's size (Kingma & Ba, 2015)."""
    g = _penalized(g, w, l2)
    m, peak = beta1 * m + (1 - beta1) * g, xp.maximum(beta2 * peak, xp.abs(g) + eps)
    return w - xp.astype(lr / (1 - beta1 ** xp.astype(step, xp.float64)), w.dtype) * m / peak, m, peak


def sparse_adam(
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
) -> tuple[Array, ...]:
    """Adam on only the rows that have a gradient, with ε added before the correction."""
    used, t = xp.any(g != 0, axis=tuple(range(1, g.ndim)), keepdims=True), xp.astype(step, xp.float64)
    m, v = (xp.where(used, new, old) for new, old in zip(_moments(g, m, v, beta1, beta2), (m, v), strict=True))
    step_size = xp.astype(lr * xp.sqrt(1 - beta2**t) / (1 - beta1**t), w.dtype)
    return xp.where(used, w - step_size * m / (xp.sqrt(v) + eps), w), m, v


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


def adadelta(
    xp: Namespace,
    w: Array,
    g: Array,
    v: Array,
    moves: Array,
    *,
    lr: float,
    rho: float,
    eps: float,
    step: Array = None,
    l2: float = 0.0,
) -> tuple[Array, ...]:
    """Scale each step by the size of recent `moves` over that of recent gradients (Zeiler, 2012)."""
    g = _penalized(g, w, l2)
    v = rho * v + (1 - rho) * g * g
    move = xp.sqrt(moves + eps) / xp.sqrt(v + eps) * g
    return w - lr * move, v, rho * moves + (1 - rho) * move * move


def adafactor(
    xp: Namespace,
    w: Array,
    g: Array,
    *squares: Array,
    step: Array,
    lr: float,
    beta2_decay: float,
    least_size: float,
    clip: float,
    eps: float | None = None,
    decay: float = 0.0,
) -> tuple[Array, ...]:
    """Steps in proportion to the weights' size, with a matrix's mean `squares` kept by row and by column only (Shazeer
    & Stern, 2018). A vector keeps its own.
    """

    def mean(x: Array, axis: int | None = None) -> Array:
        count = math.prod(x.shape) if axis is None else x.shape[axis]
        return xp.sum(x, axis=axis, keepdims=axis is not None) / max(count, 1)

    t, eps = xp.astype(step, xp.float64), float(xp.finfo(w.dtype).eps) if eps is None else eps
    latest = (g * g,) if len(squares) == 1 else (mean(g * g, -1), mean(g * g, -2))
    share = xp.astype(t**beta2_decay, w.dtype)
    squares = tuple([old + share * (new - old) for old, new in zip(squares, latest, strict=True)])
    v = squares[0] if len(squares) == 1 else squares[0] * squares[1] / xp.maximum(mean(squares[0], -2), eps)
    direction = g / xp.sqrt(xp.maximum(v, eps * eps))
    size = xp.maximum(xp.sqrt(mean(w * w)), least_size) * xp.astype(xp.minimum(1 / xp.sqrt(t), lr), w.dtype)
    excess = xp.maximum(xp.sqrt(mean(direction * direction)) / clip, 1.0)
    return _decayed(w, decay) - size / excess * direction, *squares


def asgd(
    xp: Namespace,
    w: Array,
    g: Array,
    eta: Array,
    mu: Array,
    average: Array,
    *,
    step: Array,
    lr: float,
    lambd: float,
    alpha: float,
    t0: float,
    l2: float = 0.0,
) -> tuple[Array, ...]:
    """Gradient descent at a falling rate `eta`, with the `average` of the weights from step `t0` on (Polyak & Juditsky,
    1992). `mu` is the next weights' share in it.
    """
    g, t = _penalized(g, w, l2), xp.astype(step, xp.float64)
    w = w * xp.astype(1 - lambd * eta, w.dtype) - xp.astype(eta, w.dtype) * g
    average = xp.where(mu == 1, w, average + (w - average) * xp.astype(mu, w.dtype))
    return w, lr / (1 + lambd * lr * t) ** alpha, 1 / xp.maximum(t - t0, 1.0), average


def rprop(
    xp: Namespace,
    w: Array,
    g: Array,
    before: Array,
    size: Array,
    *,
    shrink: float,
    grow: float,
    least: float,
    most: float,
    step: Array = None,
) -> tuple[Array, ...]:
    """Steps of a `size` that grows while the gradient keeps its sign (Riedmiller & Braun, 1993)."""
    turned = g * before < 0
    size = xp.where(turned, size * shrink, xp.where(g * before > 0, size * grow, size))
    size = xp.minimum(xp.maximum(size, least), most)
    g = xp.where(turned, 0.0, g)
    return xp.where(g > 0, w - size, xp.where(g < 0, w + size, w)), g, size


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
