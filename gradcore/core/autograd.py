"""The backward pass."""

from __future__ import annotations

import heapq
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from gradcore.core.context import context
from gradcore.core.errors import ArgumentError, AutogradError, ShapeError
from gradcore.core.form import Form
from gradcore.core.history import Edge, GradNode, Piece, edge_of
from gradcore.core.op import Op, apply
from gradcore.core.parts import Parts, add
from gradcore.core.steps import Step, Update
from gradcore.core.tape import Tape, end_step, mixed_devices, tapes
from gradcore.core.tensor import Tensor, showing

_ones = Op(lambda xp, *, shape, dtype: xp.ones(shape, dtype=getattr(xp, dtype)), name="backward")
_converted = Op(lambda xp, x, *, dtype: xp.astype(x, getattr(xp, dtype)), name="backward")
_store = Update("backward", lambda xp, buffer, grad: grad, reads_targets=False, initialises=True)
_accumulate = Update("backward", lambda xp, earlier, grad: earlier + grad)


def propagate(
    seeds: Sequence[tuple[Edge, Tensor]],
    retain_graph: bool = False,
    wanted: Collection[Edge] = (),
    through: Collection[GradNode] | None = None,
    visited: list[GradNode] | None = None,
) -> dict[Edge, Tensor]:
    """The gradients of the leaves that `seeds` reach, and of the results of the `wanted` nodes.

    With `through`, only those nodes are run. The nodes that were run are added to `visited`.
    """
    grads: dict[Edge, Tensor | Parts] = {}
    # Nodes are numbered as they are made, so the latest one has all of its gradient already.
    ready: list[tuple[int, GradNode]] = []

    def send(edge: Edge, grad: Tensor | Piece | Parts) -> None:
        earlier = grads.get(edge)
        if earlier is None and isinstance(edge, GradNode):
            heapq.heappush(ready, (-edge.order, edge))
        if earlier is None and not isinstance(grad, Piece):
            grads[edge] = grad
        elif isinstance(earlier, Tensor) and isinstance(grad, Tensor):
            grads[edge] = add(earlier, grad)
        else:
            grads[edge] = parts = earlier if isinstance(earlier, Parts) else Parts(tuple(grad.shape), earlier)
            parts.add(grad)

    for edge, grad in seeds:
        send(edge, grad)
        if visited is None:
            tapes.on[grad._backend].opaque = True
    context.backward_passes += 1
    while ready:
        node = heapq.heappop(ready)[1]
        received: Any = grads.pop(node)
        if node._hooks or node in wanted or not node.takes_parts:
            received = _total(received)
        for hook in node._hooks:
            received = hook(received)
        if node in wanted:
            grads[node] = received
        if through is not None and node not in through:
            continue
        if node.takes_parts and isinstance(received, Tensor):
            received = Parts(tuple(received.shape), received)
        for target, grad in zip(node.edges, node.backward(received), strict=True):
            if target is not None and grad is not None:
                send(target, grad)
        if not retain_graph:
            node.release()
        if visited is not None:
            visited.append(node)
    return {edge: _total(grad) for edge, grad in grads.items()}


def _total(grad: Tensor | Parts) -> Tensor:
    return grad.total() if isinstance(grad, Parts) else grad


def seed(output: Tensor, gradient: Tensor | None) -> tuple[Edge, Tensor]:
    """Where a backward pass from `output` starts, and with what."""
    edge, backend = edge_of(output), output._backend
    if edge is None:
        raise AutogradError(
            "This tensor does not require gradients. Compute it outside no_grad(), from a tensor that does."
        )
    if not output._storage.stale:
        output._storage.values()
    dtype = output.dtype.name
    if gradient is None:
        if output.numel() != 1:
            raise AutogradError(f"backward() needs one number, not shape {output.shape}. Reduce it, or pass gradient=.")
        return edge, apply(_ones, (), {"shape": tuple(output.shape), "dtype": dtype}, backend)
    if gradient.shape != output.shape:
        raise ShapeError(f"backward() got a gradient of shape {gradient.shape} for a tensor of shape {output.shape}.")
    if gradient._backend is not backend:
        raise mixed_devices("backward", backend, gradient._backend)
    return edge, _converted(gradient, dtype=dtype)


class _Pass(NamedTuple):
    """A backward pass that lay wholly on one tape. From the same place in the trie, it is the same again."""

    last: Step
    #: The steps of the nodes that it released.
    released: frozenset[Step | int]
    #: For each slot that holds gradients: the marks of their leaves, and their forms.
    gradients: dict[int, list[tuple[int, Form]]]


def backward(output: Tensor, gradient: Tensor | None, retain_graph: bool) -> None:
    """Add the gradient of `output` to the `grad` of every leaf that it was computed from."""
    tape = tapes.on[output._form.backend]
    given = None if gradient is None else seed(output, gradient)
    mark = tape.marks.get(edge_of(output))
    if isinstance(mark, Step) and not tape.opaque and (given is None or given[1]._storage.tape is tape):
        key = backward, mark, output._form, retain_graph, given is None
        grads = _replayed(tape, key) or _walked_and_kept(tape, key, output, given, retain_graph)
    else:
        grads = list(propagate([given or seed(output, None)], retain_graph).items())
    accumulate(grads)
    # A loop that neither reads a value nor has an optimizer would otherwise never give the same tape twice.
    tape.backward_passes += 1
    if tape.backward_passes > 1:
        end_step()


def _replayed(tape: Tape, key: Any) -> list[tuple[Any, Tensor]] | None:
    with tape.lock:
        known: _Pass | None = tape.position.next.get(key)
        if known is None or tape.opaque:
            return None
        edges, grads = list(tape.marks), []
        for leaves in known.gradients.values():
            for mark, _ in leaves:
                if not isinstance(edges[mark], Tensor):
                    return None
        tape.position = known.last
        for slot, leaves in known.gradients.items():
            storage = tape.pending(slot)
            for mark, form in leaves:
                grads.append((edges[mark], showing(storage, form)))
        for node, step in tape.marks.items():
            if step in known.released:
                node.release()
        return grads


def _walked_and_kept(
    tape: Tape, key: Any, output: Tensor, given: tuple[Edge, Tensor] | None, retain_graph: bool
) -> list[tuple[Any, Tensor]]:
    with tape.lock:
        start, marks, intake, was_opaque = tape.position, tape.marks, tape.intake, tape.opaque
        tape.note((key,))
        tape.opaque = True
    visited: list[GradNode] = []
    grads = propagate([given or seed(output, None)], retain_graph, visited=visited)
    with tape.lock:
        steps = [marks.get(node) for node in visited]
        if marks is not tape.marks or was_opaque or intake != tape.intake or not all(type(s) is Step for s in steps):
            return list(grads.items())
        gradients: dict[Any, list[tuple[Any, Form]]] = {}
        for leaf, grad in grads.items():
            gradients.setdefault(grad._storage.slot, []).append((marks[leaf], grad._form))
        if None not in gradients:
            tape.opaque = False
            start.next[key] = _Pass(tape.position, frozenset(() if retain_graph else steps), gradients)  # type: ignore[arg-type]
    order = {leaf: n for n, (leaf, _) in enumerate(place for places in gradients.values() for place in places)}
    # In the order of a replay, so that the steps after this are the same ones too.
    return sorted(grads.items(), key=lambda item: order[marks[item[0]]])


def hooked(leaf: Tensor, grad: Tensor) -> Tensor:
    for hook in leaf._hooks:
        grad = hook(grad)
    return grad


def accumulate(grads: Sequence[tuple[Any, Tensor]]) -> None:
    """Pass gradients through their leaves' hooks, and add them to those leaves' `grad`."""
    store_gradients([(x, hooked(x, grad) if x._hooks else grad) for x, grad in grads if x._requires_grad])


def store_gradients(grads: Sequence[tuple[Tensor, Tensor]]) -> None:
    while grads:
        backend = grads[0][0]._form.backend
        owners, first, more, elsewhere = [], [], [], []
        for owner, grad in grads:
            if owner._form.backend is not backend:
                elsewhere.append((owner, grad))
            elif owner._grad is None:
                owners.append(owner)
                first.append((owner._unseen_grad_buffer(), grad))
            else:
                more.append((owner._grad, grad))
        if more:
            tapes.on[backend].write(_accumulate, more)
        if first:
            tapes.on[backend].write(_store, first)
            for n, owner in enumerate(owners):
                owner._grad = first[n][0]
        grads = elsewhere


def refuse_create_graph(create_graph: bool) -> None:
    if create_graph:
        raise ArgumentError("create_graph=True is not supported: gradcore computes first derivatives only.")
