"""Backward passes to chosen inputs, without the walk where the tape has seen them before.

From the same place in the trie a pass is the same steps again, so the tape jumps to their end. The graph that the
pass made, if it made one, is built again from what those steps say.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from gradcore.core.context import context
from gradcore.core.form import Form
from gradcore.core.history import Edge, GradNode, ResultNode, ViewNode, edge_of, node_order
from gradcore.core.op import OpNode
from gradcore.core.steps import Operand, Step
from gradcore.core.storage import Storage
from gradcore.core.tape import Tape, tapes
from gradcore.core.tensor import Tensor, showing

Mark = Step | int


class _Borrowed(NamedTuple):
    """A value that an earlier node has saved."""

    node: Step
    position: int


class _KnownNode(NamedTuple):
    kind: type[Any]
    step: Step
    name: str
    edges: list[Mark | None]
    #: A view's form, a result's position, or where an op finds each value that it saves.
    detail: Any


class _KnownPass(NamedTuple):
    last: Step
    nodes: list[_KnownNode]
    released: list[Step]
    #: For each wanted edge, None or its gradient: where that is, and the mark of its history.
    gradients: list[tuple[Operand, Mark | None] | None]


def gradients_of(
    seeds: Sequence[tuple[Edge, Tensor]],
    wanted: Sequence[Edge],
    retain_graph: bool,
    settings: Hashable,
    walk: Callable[[list[GradNode] | None], list[Tensor | None]],
) -> list[Tensor | None]:
    """What `walk` gives: a gradient or None for each wanted edge. It lists the nodes that it runs, if given a list."""
    tape = tapes.on[seeds[0][1]._form.backend] if seeds else None
    if tape is None or context.detects_anomalies:
        return walk(None)
    with tape.lock:
        start, marks, intake = tape.position, tape.marks, tape.intake
        starts = [
            marks.get(edge) if grad._storage.tape is tape and grad._storage.array is None else None
            for edge, grad in seeds
        ]
        can_keep = not tape.opaque and None not in starts and _lies_on(tape, wanted)
        if can_keep:
            key = gradients_of, tuple(starts), tuple(map(marks.get, wanted)), len(marks), retain_graph, settings
            if (known := start.next.get(key)) is not None:
                return _replayed(tape, known, seeds)
            tape.note((key,))
            tape.opaque, earlier = True, len(marks)
    if not can_keep:
        return walk(None)
    visited: list[GradNode] = []
    grads = walk(visited)
    with tape.lock:
        steps: list[Any] = [marks.get(node) for node in visited]
        if marks is tape.marks and intake == tape.intake and all(type(step) is Step for step in steps):
            own_slots = {*range(start.next_slot, tape.position.next_slot), *[x._storage.slot for _, x in seeds]}
            nodes = _described(list(marks.items())[earlier:], visited, marks, own_slots)
            places = [None if x is None else (Operand(x._storage.slot, x._form), marks.get(edge_of(x))) for x in grads]
            if nodes is not None and all(place[0].where in own_slots for place in places if place):
                start.next[key] = _KnownPass(tape.position, nodes, [] if retain_graph else steps, places)
                tape.opaque = False
    return grads


def _lies_on(tape: Tape, wanted: Sequence[Edge]) -> bool:
    """Whether no node that the steps do not show could be on the way to a wanted edge."""
    earliest = min([edge.order if isinstance(edge, GradNode) else -1 for edge in wanted])
    foreign = [edge for edge, mark in tape.marks.items() if type(mark) is int and isinstance(edge, GradNode)]
    return all(node.order <= earliest and not node._hooks for node in foreign)


def _described(
    made: Sequence[tuple[Any, Any]], visited: Sequence[GradNode], marks: dict[Any, Any], own_slots: set[Any]
) -> list[_KnownNode] | None:
    """The nodes that a pass `made`, or None if one cannot be made again. Its seeds and results are in `own_slots`."""
    saved: dict[Operand, _Borrowed] = {}
    for node in visited:
        if isinstance(node, OpNode) and (step := node.step) is not None:
            places = [step.operands[at] for at in node.plan.held_inputs]
            places += [Operand(step.first_slot + at, step.outline.results[at]) for at in node.plan.saved_results]
            saved |= {place: _Borrowed(step, position) for position, place in enumerate(places)}
    nodes = []
    for node, step in made:
        detail: Any
        if type(node) is ViewNode:
            detail = node.form
        elif type(node) is ResultNode:
            detail = node.position
        elif type(node) is OpNode and not node.plan.saved_results:
            places = [step.operands[at] for at in node.plan.held_inputs]
            detail = [place if place.kind is None else saved.get(place, place) for place in places]
            unsaved = [x for x in detail if type(x) is Operand and x.kind is not None]
            if not all(type(x.kind) is Form and x.where in own_slots for x in unsaved):
                return None
        else:
            return None
        nodes.append(_KnownNode(type(node), step, node.name, [marks.get(edge) for edge in node.edges], detail))
    return nodes


def _replayed(tape: Tape, known: _KnownPass, seeds: Sequence[tuple[Edge, Tensor]]) -> list[Tensor | None]:
    marks = tape.marks
    edges: dict[Any, Any] = dict(zip(marks.values(), marks, strict=True))
    storages: dict[Any, Storage] = {grad._storage.slot: grad._storage for _, grad in seeds}

    def storage_at(slot: int) -> Storage:
        return storages.get(slot) or storages.setdefault(slot, tape.pending(slot))

    for kind, step, name, sources, detail in known.nodes:
        node = edges[step] = object.__new__(kind)
        node.name, node.edges, node.order, node._hooks = name, list(map(edges.get, sources)), next(node_order), ()
        if kind is OpNode:
            node.step, node.plan, node.options, node.marks, node.results = step, step.way_back, step.options, marks, {}
            node.saved = [
                edges[a].saved[b] if type(b) is int else a if b is None else (storage_at(a), b, 0) for a, b in detail
            ]
            if context.keeper is not None:
                context.keeper.note(node)
        elif kind is ViewNode:
            node.form = detail
        else:
            node.position = detail
            node.edges[0].results[detail] = weakref.ref(node)
        marks[node] = step
    for step in known.released:
        edges[step].release()
    tape.position = known.last

    def gradient(place: Operand, history: Mark | None) -> Tensor:
        x = showing(storage_at(place.where), place.kind)
        x._node, x._requires_grad = edges.get(history), history is not None
        return x

    return [found and gradient(*found) for found in known.gradients]
