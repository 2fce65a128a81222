"""`xp.recur` on symbols. Its step is expanded once, into a graph of its own that becomes the body of a `Repeat`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from gradcore.compiler.graph import Node, Ref
from gradcore.compiler.program import Buffer, Kind
from gradcore.compiler.symbols import Symbol, constant, in_memory, store, whole
from gradcore.core.layout import Layout, dense
from gradcore.core.primitives import Formula, Namespace, Recurred


class Port(NamedTuple):
    """The outer memory that one of the body's buffers stands for: where it starts, and how far it moves each round."""

    node: Node
    offset: int
    advance: int


class Body(NamedTuple):
    """The `detail` of a "recur" node."""

    rounds: int
    ports: dict[Buffer, Port]
    #: The stores of the next state.
    carried: list[Node]
    #: The stores of the outputs, by the outer node that collects each. Those that nobody reads are dropped.
    outputs: dict[Node, Node]


def recur(
    xp: Namespace,
    step: Formula,
    initial: Sequence[Symbol],
    sequences: Sequence[Any],
    shared: Sequence[Any],
    reverse: bool,
    totals: int,
) -> Recurred:
    rounds = sequences[0].shape[0]
    first, direction = (rounds - 1, -1) if reverse else (0, 1)
    body = Body(rounds, {}, [], {})
    loop = Node("recur", initial[0].node.dtype, (), detail=body)

    def inside(port: Port, layout: Layout, kind: Kind = "argument") -> Symbol:
        buffer = Buffer(kind, port.node.dtype, layout.shape)
        body.ports[buffer] = port
        return Symbol(Node("buffer", buffer.dtype, buffer.shape, detail=buffer), layout)

    def given(x: Symbol | None, by_rows: bool) -> Symbol | None:
        if x is None:
            return None
        loop.inputs.append((x := in_memory(x)).ref)
        if by_rows:
            return inside(Port(x.node, 0, direction * x.layout.strides[0]), x.layout.index((first,)))
        return inside(Port(x.node, 0, 0), x.layout, "shared")

    def row_of(stack: Node, row: int, kind: Kind) -> Symbol:
        layout = dense(stack.shape[1:])
        return inside(Port(stack, row * layout.size, direction * layout.size), layout, kind)

    # A history has a row for the state before each round, and one more. So a round never overwrites what it reads.
    histories = [Node("assemble", x.node.dtype, (rounds + 1, *x.shape)) for x in initial]
    start = first + reverse
    loop.after = [store(x, Ref(h, dense(h.shape).index((start,)))) for x, h in zip(initial, histories, strict=True)]
    state, outputs = step(
        xp,
        [row_of(history, start, "argument") for history in histories],
        [given(x, by_rows=True) for x in sequences],
        *[given(x, by_rows=False) for x in shared],
    )
    for x, history in zip(state, histories, strict=True):
        body.carried.append(store(x, row_of(history, start + direction, "result").ref))
    for x in outputs[: len(outputs) - totals]:
        stack = Node("assemble", x.node.dtype, (rounds, *x.shape))
        body.outputs[stack] = store(x, row_of(stack, first, "result").ref)
    for x in outputs[len(outputs) - totals :]:
        total = Node("assemble", x.node.dtype, x.shape)
        loop.after.append(store(constant(0, x.dtype), whole(total).ref))
        so_far = inside(Port(total, 0, 0), dense(x.shape))
        body.outputs[total] = store(so_far + x, so_far.ref)
    loop.place_last()
    for stack in (*histories, *body.outputs):
        stack.after = [loop]
        stack.place_last()
    earlier, later = ([whole(history)[part] for history in histories] for part in (slice(rounds), slice(1, None)))
    return Recurred(*((later, earlier) if reverse else (earlier, later)), list(map(whole, body.outputs)))
