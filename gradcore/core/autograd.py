"""The backward pass."""

from __future__ import annotations

import heapq
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from gradcore.core.backend import mixed_devices
from gradcore.core.context import changed, context
from gradcore.core.errors import ArgumentError, AutogradError, DTypeError, ShapeError
from gradcore.core.form import Form
from gradcore.core.history import Edge, GradNode, Piece, edge_of
from gradcore.core.op import Op, OpNode, apply
from gradcore.core.parts import Parts, add
from gradcore.core.steps import Step, Update
from gradcore.core.tape import Tape, end_step, run_tapes, tapes
from gradcore.core.tensor import Tensor, showing

_ones = Op(lambda xp, *, shape, dtype: xp.ones(shape, dtype=getattr(xp, dtype)), name="backward")
_converted = Op(
    lambda xp, x, *, source, target: xp.astype(x, getattr(xp, target)),
    lambda xp, grad, source: xp.astype(grad, getattr(xp, source)),
    name="backward",
    converts=True,
)
_has_nan = Op(lambda xp, grad: xp.any(xp.isnan(grad)), name="detect_anomaly")
_store = Update("backward", lambda xp, buffer, grad: grad, reads_targets=False, initialises=True)
_accumulate = Update("backward", lambda xp, earlier, grad: earlier + grad)


def propagate(
    seeds: Sequence[tuple[Edge, Tensor]],
    retain_graph: bool = False,
    wanted: Collection[Edge] = (),
    through: Collection[GradNode] | None = None,
    visited: list[GradNode] | None = None,
    create_graph: bool = False,
) -> dict[Edge, Tensor]:
    """The gradients of the leaves that `seeds` reach, and of the results of the `wanted` nodes.

    With `through`, only those nodes are run. The nodes that were run are added to `visited`.
    """
    grads: dict[Edge, Any] = {}
    # Nodes are numbered as they are made, so the latest one has all of its gradient already.
    ready: list[tuple[int, GradNode]] = []
    turn: set[Step] = set()

    def send(edge: Edge, grad: Any) -> None:
        earlier = grads.get(edge)
        if earlier is None and isinstance(edge, GradNode):
            heapq.heappush(ready, (-edge.order, edge))
        if earlier is None and not isinstance(grad, Piece):
            grads[edge] = grad
        elif isinstance(earlier, Tensor) and isinstance(grad, Tensor):
            grads[edge] = add(earlier, grad)
        elif isinstance(earlier, dict):
            earlier.update({at: add(earlier[at], x) if at in earlier else x for at, x in grad.items()})
        else:
            grads[edge] = parts = earlier if isinstance(earlier, Parts) else Parts(tuple(grad.shape), earlier)
            parts.add(grad)

    def run(node: GradNode, received: Any) -> None:
        if type(node) is OpNode and node.step is not None:
            if node.step in turn:  # Reads cut a loop into equal tapes. Cut alike, its gradient repeats at any length.
                run_tapes()
                turn.clear()
            turn.add(node.step)
        if node.takes_parts and isinstance(received, Tensor):
            received = Parts(tuple(received.shape), received)
        edges = node.edges
        if through is not None:
            edges = [edge if edge in through or edge in wanted else None for edge in edges]
        if create_graph:
            found = node.backward_with_graph(received, [edge is not None for edge in edges])
        else:
            found = node.backward(received)
        for edge, grad in zip(edges, found, strict=True):
            if edge is not None and grad is not None:
                if watchful and isinstance(grad, Tensor):
                    _refuse_nan(node, grad)
                send(edge, grad)
        if not retain_graph:
            node.release()
        if visited is not None:
            visited.append(node)

    context.backward_passes += 1
    watchful = context.detects_anomalies
    with changed(context, grad_enabled=create_graph):
        for edge, grad in seeds:
            send(edge, grad)
            if visited is None and not retain_graph:  # No step shows which nodes it releases.
                tapes.on[grad._backend].opaque = True
        while ready:
            node = heapq.heappop(ready)[1]
            received = grads.pop(node)
            if node._hooks or node in wanted or not node.takes_parts:
                received = _total(received)
            for hook in node._hooks:
                received = hook(received)
            if node in wanted:
                grads[node] = received
            if through is None or node in through:
                run(node, received)
        return {edge: _total(grad) for edge, grad in grads.items()}


def leading_to(targets: Collection[Edge], starts: Iterable[Edge]) -> set[GradNode]:
    """The nodes that a gradient passes through on its way from `starts` to `targets`."""
    # Nothing leads to a node that was made after it, so the history of the targets is never walked.
    earliest = min([target.order if isinstance(target, GradNode) else -1 for target in targets], default=0)
    reached: dict[int, GradNode] = {}
    waiting: list[Edge | None] = list(starts)
    while waiting:
        if isinstance(node := waiting.pop(), GradNode) and node.order > earliest and node.order not in reached:
            reached[node.order] = node
            waiting += node.edges
    leading: set[GradNode] = set()
    ends: set[Edge | None] = set(targets)
    for order in sorted(reached):
        if not ends.isdisjoint((node := reached[order]).edges):
            leading.add(node)
            ends.add(node)
    return leading


def _refuse_nan(node: GradNode, grad: Tensor) -> None:
    if not grad._storage.levels and _has_nan(grad):
        raise AutogradError(f"The gradient of {node.name} has NaN in it, for an input of shape {grad.shape}.")


def _total(grad: Tensor | Parts) -> Tensor:
    return grad.total() if isinstance(grad, Parts) else grad


def seed(output: Tensor, gradient: Tensor | None, create_graph: bool = False) -> tuple[Edge, Tensor]:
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
    if not isinstance(gradient, Tensor):
        raise DTypeError(f"backward() takes a tensor as its gradient, not {type(gradient).__name__}.")
    if gradient.shape != output.shape:
        raise ShapeError(f"backward() got a gradient of shape {gradient.shape} for a tensor of shape {output.shape}.")
    if gradient._backend is not backend:
        raise mixed_devices("backward", backend, gradient._backend)
    return edge, _converted(gradient if create_graph else gradient.detach(), source=gradient.dtype.name, target=dtype)


class _WholePass(NamedTuple):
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
    as_usual = not (tape.opaque or context.detects_anomalies)
    if isinstance(mark, Step) and as_usual and (given is None or given[1]._storage.tape is tape):
        key = backward, mark, output._form, retain_graph, given is None
        grads = _replayed(tape, key) or _walked_and_kept(tape, key, output, given, retain_graph)
    else:
        grads = list(propagate([given or seed(output, None)], retain_graph).items())
    accumulate(grads)
    _end_pass(tape)


def backward_in_full(
    outputs: Sequence[tuple[Tensor, Tensor | None]],
    retain_graph: bool | None,
    create_graph: bool,
    inputs: Sequence[Tensor] | None,
) -> None:
    """`backward` from several outputs with their gradients, perhaps making a graph, or to only some `inputs`."""
    with changed(context, grad_enabled=create_graph):
        seeds = [seed(output, gradient, create_graph) for output, gradient in outputs]
    owners = {} if inputs is None else dict(zip(input_edges("backward", inputs), inputs, strict=True))
    through = None if inputs is None else leading_to(owners, [edge for edge, _ in seeds])
    retain_graph = create_graph if retain_graph is None else retain_graph
    grads: list[tuple[Any, Tensor]] = []
    for edge, grad in propagate(seeds, retain_graph, owners, through, create_graph=create_graph).items():
        x: Any = owners.get(edge, edge)
        if not x.is_leaf:
            if not x._hooks:  # Or else `retain_grad` has stored it.
                grads.append((x, grad))
        elif x._requires_grad and (not owners or x in owners):
            grads.append((x, hooked(x, grad, create_graph)))
    if create_graph:
        for owner, grad in grads:
            store_with_history(owner, grad)
    else:
        store_gradients(grads)
        for output, _ in outputs[:1]:
            _end_pass(tapes.on[output._backend])


def input_edges(name: str, inputs: Sequence[Tensor]) -> list[Edge]:
    if not inputs:
        raise ArgumentError(f"{name} got an empty list of inputs.")
    edges = []
    for position, x in enumerate(inputs):
        if not isinstance(x, Tensor):
            raise DTypeError(f"Input {position} of {name} must be a tensor, not {type(x).__name__}.")
        if (edge := edge_of(x)) is None:
            raise AutogradError(f"Input {position} of {name} does not require gradients. Call requires_grad_() first.")
        edges.append(edge)
    return edges


def _end_pass(tape: Tape) -> None:
    # A loop that neither reads a value nor has an optimizer would otherwise never give the same tape twice.
    tape.backward_passes += 1
    if tape.backward_passes > 1:
        end_step()


def _replayed(tape: Tape, key: Any) -> list[tuple[Any, Tensor]] | None:
    with tape.lock:
        known: _WholePass | None = tape.position.next.get(key)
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
            start.next[key] = _WholePass(tape.position, frozenset(() if retain_graph else steps), gradients)  # type: ignore[arg-type]
        order = {leaf: n for n, (leaf, _) in enumerate(place for places in gradients.values() for place in places)}
        # In the order of a replay, so that the steps after this are the same ones too.
        return sorted(grads.items(), key=lambda item: order[marks[item[0]]])


def hooked(leaf: Tensor, grad: Tensor, create_graph: bool = False) -> Tensor:
    for hook in leaf._hooks:
        with changed(context, grad_enabled=create_graph):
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


def store_with_history(owner: Tensor, grad: Tensor) -> None:
    """`store_gradients` in a backward pass that makes a graph, where no tensor is written in place."""
    if grad._storage.levels:
        raise AutogradError("Under vmap, backward() would give one grad the values of each sample. Use func.grad.")
    with changed(context, grad_enabled=True):
        total = (grad if owner._grad is None else add(owner._grad, grad)).clone()
    total._outlive_scope()
    owner._grad = total
