"""Recurrent cells, and the one op that runs any of them along a sequence."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from gradcore.core.layout import Shape
from gradcore.core.op import op
from gradcore.core.primitives import Array, Formula, Namespace
from gradcore.ops.elementwise.math import logistic

Arrays = Sequence[Array]

#: The elements from which the input products of all the steps no longer stay in a cache.
_MOST_CACHED = 1 << 17


class Cell(NamedTuple):
    """One step of a recurrent layer, between its matrix products.

    `step(xp, fed, echoed, *state)` takes what the input and the hidden state bring to each gate. It gives the next
    state, and the values that its gradient needs. `gradient(xp, grads, kept, *state)` gives the gradients of `fed`, of
    `echoed`, and of each part of the state that `step` used itself.
    """

    gates: int
    step: Formula
    gradient: Formula


def _tanh_step(xp: Namespace, fed: Arrays, echoed: Arrays, h: Array) -> tuple[Arrays, Arrays]:
    h = xp.tanh(fed[0] + echoed[0])
    return [h], [h]


def _tanh_gradient(xp: Namespace, grads: Arrays, kept: Arrays, h: Array) -> tuple[Arrays, ...]:
    for_gates = [grads[0] * (1 - kept[0] * kept[0])]
    return for_gates, for_gates, [None]


def _relu_step(xp: Namespace, fed: Arrays, echoed: Arrays, h: Array) -> tuple[Arrays, Arrays]:
    h = xp.maximum(fed[0] + echoed[0], 0.0)
    return [h], [h]


def _relu_gradient(xp: Namespace, grads: Arrays, kept: Arrays, h: Array) -> tuple[Arrays, ...]:
    for_gates = [xp.keep(kept[0] > 0, grads[0])]
    return for_gates, for_gates, [None]


def _lstm_step(xp: Namespace, fed: Arrays, echoed: Arrays, h: Array, c: Array) -> tuple[Arrays, Arrays]:
    """Hochreiter and Schmidhuber (1997), with the forget gate of Gers et al. (2000)."""
    i, f, g, o = (a + b for a, b in zip(fed, echoed, strict=True))
    i, f, g, o = logistic(xp, i), logistic(xp, f), xp.tanh(g), logistic(xp, o)
    c = f * c + i * g
    squashed = xp.tanh(c)
    return [o * squashed, c], [i, f, g, o, squashed]


def _lstm_gradient(xp: Namespace, grads: Arrays, kept: Arrays, h: Array, c: Array) -> tuple[Arrays, ...]:
    (for_h, for_c), (i, f, g, o, squashed) = grads, kept
    for_c = for_c + for_h * o * (1 - squashed * squashed)
    for_gates = [
        for_c * g * i * (1 - i),
        for_c * c * f * (1 - f),
        for_c * i * (1 - g * g),
        for_h * squashed * o * (1 - o),
    ]
    return for_gates, for_gates, [None, for_c * f]


def _gru_step(xp: Namespace, fed: Arrays, echoed: Arrays, h: Array) -> tuple[Arrays, Arrays]:
    """Cho et al. (2014), with the reset gate applied after the product."""
    reset, update = logistic(xp, fed[0] + echoed[0]), logistic(xp, fed[1] + echoed[1])
    new = xp.tanh(fed[2] + reset * echoed[2])
    return [new + update * (h - new)], [reset, update, new, echoed[2]]


def _gru_gradient(xp: Namespace, grads: Arrays, kept: Arrays, h: Array) -> tuple[Arrays, ...]:
    (grad,), (reset, update, new, echo) = grads, kept
    for_new = grad * (1 - update) * (1 - new * new)
    for_gates = [for_new * echo * reset * (1 - reset), grad * (h - new) * update * (1 - update)]
    return [*for_gates, for_new], [*for_gates, for_new * reset], [grad * update]


CELLS = {
    "RNN_TANH": Cell(1, _tanh_step, _tanh_gradient),
    "RNN_RELU": Cell(1, _relu_step, _relu_gradient),
    "LSTM": Cell(4, _lstm_step, _lstm_gradient),
    "GRU": Cell(3, _gru_step, _gru_gradient),
}


def _columns(x: Array, width: int) -> list[Array]:
    return [x[..., start : start + width] for start in range(0, x.shape[-1], width)]


def _by_gate(product: Array, bias: Array | None, width: int) -> list[Array]:
    """Split before adding, so that all of a step's arithmetic has one shape and fuses into one loop."""
    parts = _columns(product, width)
    return parts if bias is None else [a + b for a, b in zip(parts, _columns(bias, width), strict=True)]


def _joined(xp: Namespace, parts: Arrays) -> Array:
    return parts[0] if len(parts) == 1 else xp.concat(parts, axis=1)


def _rows(xp: Namespace, x: Array) -> Array:
    return xp.reshape(x, (x.shape[0] * x.shape[1], x.shape[2]))


def _times(xp: Namespace, x: Array, matrix: Array) -> Array:
    """One tall product for all the steps."""
    return xp.reshape(_rows(xp, x) @ matrix, (*x.shape[:2], matrix.shape[1]))


def _by_step(xp: Namespace, x: Array, batch_first: bool) -> Array:
    """As (time, batch, features). A cell's input is one step."""
    if x.ndim < 3:
        return xp.reshape(x, (1, prod(x.shape[:-1]), x.shape[-1]))
    return xp.permute_dims(x, (1, 0, 2)) if batch_first else x


def _state(xp: Namespace, given: Array | None, shape: Shape, like: Array) -> Array:
    return xp.zeros(shape, dtype=like.dtype) if given is None else xp.reshape(given, shape)


def _where_active(xp: Namespace, active: Array | None, new: Arrays, old: Arrays) -> Arrays:
    return new if active is None else [xp.where(active, a, b) for a, b in zip(new, old, strict=True)]


@op(outputs=3, keeps=["earlier_h", "earlier_c", "kept", "unprojected"])
def recurrence(
    xp: Namespace,
    x: Array,
    h: Array | None,
    c: Array | None,
    active: Array | None,
    w_ih: Array,
    w_hh: Array,
    b_ih: Array | None,
    b_hh: Array | None,
    w_hr: Array | None,
    *,
    mode: str,
    reverse: bool,
    batch_first: bool,
) -> tuple[Array, ...]:
    """The last h, the last c, and each step's h, for one layer in one direction.

    With an `x` of three dimensions, a state is (1, batch, size). With fewer it is a cell, whose state is shaped like
    its input. A state of None is zeros. Where `active`, of (time, batch, 1), is False, the state stands still.
    """
    cell, steps = CELLS[mode], _by_step(xp, x, batch_first)
    (length, batch, features), width = steps.shape, w_hh.shape[0] // cell.gates
    # From few features, a step's input product is quicker to compute where it is needed than to store and fetch.
    ahead = 2 * features > width or length * batch * w_ih.shape[0] < _MOST_CACHED

    def step(xp: Namespace, state: Arrays, rows: Arrays, *weights: Array) -> tuple[Arrays, Arrays]:
        (given, active), (w_ih, w_hh, b_ih, b_hh, w_hr) = rows, weights
        fed = _by_gate(given if ahead else given @ w_ih.mT, b_ih, width)
        (h, *rest), kept = cell.step(xp, fed, _by_gate(state[0] @ w_hh.mT, b_hh, width), *state)
        if w_hr is None:
            return _where_active(xp, active, [h, *rest], state), [_joined(xp, kept)]
        return _where_active(xp, active, [h @ w_hr.mT, *rest], state), [_joined(xp, kept), h]

    initial = [_state(xp, h, (batch, w_hh.shape[1]), x)] + [_state(xp, c, (batch, width), x)] * (mode == "LSTM")
    sequences = [_times(xp, steps, w_ih.mT) if ahead else steps, active]
    before, after, outputs = xp.recur(step, initial, sequences, [w_ih, w_hh, b_ih, b_hh, w_hr], reverse)
    leading = (1, batch) if x.ndim == 3 else x.shape[:-1]
    last = [xp.copy(xp.reshape(states[0 if reverse else -1, ...], (*leading, states.shape[2]))) for states in after]
    output = xp.copy(_by_step(xp, after[0], batch_first)) if x.ndim == 3 else None
    return *_pair(last), output, *_pair(before), *_pair(outputs)


def _pair(parts: Arrays) -> tuple[Array, Array | None]:
    return parts[0], parts[1] if len(parts) > 1 else None


@recurrence.gradient("x", "h", "c", "w_ih", "w_hh", "b_ih", "b_hh", "w_hr")
def _(
    xp: Namespace,
    grad: Arrays,
    x: Array,
    active: Array | None,
    w_ih: Array,
    w_hh: Array,
    w_hr: Array | None,
    earlier_h: Array,
    earlier_c: Array | None,
    kept: Array,
    unprojected: Array | None,
    mode: str,
    reverse: bool,
    batch_first: bool,
) -> tuple[Array, ...]:
    cell = CELLS[mode]
    width = w_hh.shape[0] // cell.gates

    def step(xp: Namespace, grads: Arrays, rows: Arrays, w_hh: Array, w_hr: Array) -> tuple[Arrays, Arrays]:
        kept, for_output, active, *state = rows
        arrived = [grads[0] if for_output is None else grads[0] + for_output, *grads[1:]]
        for_h, *rest = arrived if active is None else [xp.keep(active, each) for each in arrived]
        grads = [for_h if w_hr is None else for_h @ w_hr, *rest]
        for_fed, for_echoed, (direct, *rest) = cell.gradient(xp, grads, _columns(kept, width), *state)
        outputs = [_joined(xp, for_fed)] + ([] if for_echoed is for_fed else [_joined(xp, for_echoed)])
        echo = outputs[-1] @ w_hh
        earlier = _where_active(xp, active, [echo if direct is None else echo + direct, *rest], arrived)
        return earlier, outputs if w_hr is None else [for_h, *outputs]

    states = [earlier_h] if earlier_c is None else [earlier_h, earlier_c]
    last = [_state(xp, given, each.shape[1:], x) for given, each in zip(grad, states, strict=False)]
    sequences = [kept, None if grad[2] is None else _by_step(xp, grad[2], batch_first), active, *states]
    _, after, outputs = xp.recur(step, last, sequences, [w_hh, w_hr], not reverse)
    leading = (1, kept.shape[1]) if x.ndim == 3 else x.shape[:-1]
    first = [xp.reshape(grads[-1 if reverse else 0, ...], (*leading, grads.shape[2])) for grads in after]
    for_fed, for_echoed = outputs[w_hr is not None], outputs[-1]
    for_b_ih = xp.sum(_rows(xp, for_fed), axis=0)
    return (
        xp.reshape(_by_step(xp, _times(xp, for_fed, w_ih), batch_first), x.shape),
        *_pair(first),
        _rows(xp, for_fed).mT @ _rows(xp, _by_step(xp, x, batch_first)),
        _rows(xp, for_echoed).mT @ _rows(xp, earlier_h),
        for_b_ih,
        for_b_ih if for_echoed is for_fed else xp.sum(_rows(xp, for_echoed), axis=0),
        None if w_hr is None else _rows(xp, outputs[0]).mT @ _rows(xp, unprojected),
    )
