"""Recurrent cells, and the one op that runs any of them along a sequence."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from gradcore import ops
from gradcore.core.op import op
from gradcore.core.primitives import Array, Formula, Namespace
from gradcore.core.tensor import Tensor
from gradcore.ops.elementwise.math import logistic

Arrays = Sequence[Array]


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


def _where_active(xp: Namespace, active: Array | None, new: Arrays, old: Arrays) -> Arrays:
    return new if active is None else [xp.where(active, a, b) for a, b in zip(new, old, strict=True)]


@op(keeps=["earlier_h", "earlier_c", "kept", "unprojected"])
def _recurrence(
    xp: Namespace,
    x: Array,
    h: Array,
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
) -> tuple[Array, ...]:
    """Every step's h, and then the last c, in one flat array: an op has one result."""
    cell = CELLS[mode]
    width = w_hh.shape[0] // cell.gates

    def step(xp: Namespace, state: Arrays, rows: Arrays, *weights: Array) -> tuple[Arrays, Arrays]:
        (product, active), (w_hh, b_ih, b_hh, w_hr) = rows, weights
        fed, echoed = _by_gate(product, b_ih, width), _by_gate(state[0] @ w_hh.mT, b_hh, width)
        (h, *rest), kept = cell.step(xp, fed, echoed, *state)
        if w_hr is None:
            return _where_active(xp, active, [h, *rest], state), [_joined(xp, kept)]
        return _where_active(xp, active, [h @ w_hr.mT, *rest], state), [_joined(xp, kept), h]

    sequences = [_times(xp, x, w_ih.mT), active]
    before, after, outputs = xp.recur(step, [h] if c is None else [h, c], sequences, [w_hh, b_ih, b_hh, w_hr], reverse)
    results = [after[0], *(states[0 if reverse else -1, ...] for states in after[1:])]
    flat = xp.concat([xp.reshape(result, (prod(result.shape),)) for result in results])
    return flat, before[0], None if c is None else before[1], outputs[0], None if w_hr is None else outputs[1]


@_recurrence.gradient("x", "h", "c", "w_ih", "w_hh", "b_ih", "b_hh", "w_hr")
def _(
    xp: Namespace,
    grad: Array,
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
) -> tuple[Array, ...]:
    cell = CELLS[mode]
    width = w_hh.shape[0] // cell.gates

    def step(xp: Namespace, grads: Arrays, rows: Arrays, w_hh: Array, w_hr: Array) -> tuple[Arrays, Arrays]:
        for_output, kept, active, *state = rows
        arrived = [grads[0] + for_output, *grads[1:]]
        for_h, *rest = arrived if active is None else [xp.keep(active, each) for each in arrived]
        grads = [for_h if w_hr is None else for_h @ w_hr, *rest]
        for_fed, for_echoed, (direct, *rest) = cell.gradient(xp, grads, _columns(kept, width), *state)
        outputs = [_joined(xp, for_fed)] + ([] if for_echoed is for_fed else [_joined(xp, for_echoed)])
        echo = outputs[-1] @ w_hh
        earlier = _where_active(xp, active, [echo if direct is None else echo + direct, *rest], arrived)
        return earlier, outputs if w_hr is None else [for_h, *outputs]

    count, states = prod(earlier_h.shape), [earlier_h] if earlier_c is None else [earlier_h, earlier_c]
    last = [xp.zeros(earlier_h.shape[1:], dtype=grad.dtype)]
    last += [xp.reshape(grad[count:], cells.shape[1:]) for cells in states[1:]]
    sequences = [xp.reshape(grad[:count], earlier_h.shape), kept, active, *states]
    _, after, outputs = xp.recur(step, last, sequences, [w_hh, w_hr], not reverse)
    first = [grads[-1 if reverse else 0, ...] for grads in after]
    for_fed, for_echoed = outputs[w_hr is not None], outputs[-1]
    for_b_ih = xp.sum(_rows(xp, for_fed), axis=0)
    return (
        _times(xp, for_fed, w_ih),
        first[0],
        None if earlier_c is None else first[1],
        _rows(xp, for_fed).mT @ _rows(xp, x),
        _rows(xp, for_echoed).mT @ _rows(xp, earlier_h),
        for_b_ih,
        for_b_ih if for_echoed is for_fed else xp.sum(_rows(xp, for_echoed), axis=0),
        None if w_hr is None else _rows(xp, outputs[0]).mT @ _rows(xp, unprojected),
    )


def run_cell(
    mode: str,
    input: Tensor,
    state: Sequence[Tensor],
    weights: Sequence[Tensor | None],
    active: Tensor | None = None,
    reverse: bool = False,
) -> tuple[Tensor, list[Tensor]]:
    """Each step's output for an input of (time, batch, features), and the last state. All are views of one tensor.

    `weights` are w_ih, w_hh, b_ih, b_hh and w_hr. Where `active`, of (time, batch, 1), is False, the state is kept.
    """
    h, c = state if len(state) == 2 else (state[0], None)
    flat = _recurrence(input, h, c, active, *weights, mode=mode, reverse=reverse)
    shape = input.shape[0], *h.shape
    output = ops.reshape(flat if c is None else flat[: prod(shape)], shape)
    last = output[0 if reverse else -1]
    return output, [last] if c is None else [last, ops.reshape(flat[prod(shape) :], c.shape)]
