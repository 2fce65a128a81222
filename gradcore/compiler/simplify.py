"""Rewrites that save memory traffic before loops are fused."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from gradcore.compiler.graph import FREE, Node, Ref, needed_for
from gradcore.compiler.program import Buffer
from gradcore.core.layout import dense

_CHEAP = frozenset({"add", "subtract", "multiply", "negative", "astype", "greater", "less", "equal", "not_equal"})
_MOST_STEPS = 3

Uses = dict[Node, list[tuple[Node, int]]]


def uses_of(nodes: Sequence[Node]) -> Uses:
    """For each node, who reads it and as which input."""
    uses: Uses = defaultdict(list)
    for node in nodes:
        for position, ref in enumerate(node.inputs):
            uses[ref.node].append((node, position))
    return uses


def place_outputs(
    writes: Sequence[Node], checks: Sequence[Node], externals: Sequence[Node]
) -> tuple[list[Node], dict[Node, Buffer]]:
    """Order each write after all that reads the old value, or drop it where the value can be computed in place.

    Returns the live nodes, and the buffers of those that are computed in place.
    """
    for write in writes:
        source = write.inputs[0]
        if source.node.op == "buffer":
            # Through a copy, so that no write waits on another, even when two tensors swap values.
            copy = Node("astype", write.dtype, source.layout.shape, [source])
            copy.born = write.born
            write.inputs = [Ref(copy, dense(copy.shape))]
        write.place_last()
    uses = uses_of(needed_for([*writes, *checks, *externals]))
    roots, homes = [*checks, *externals], {}
    for write in writes:
        assert write.target is not None
        source, readers = write.inputs[0], [reader for reader, _ in uses[write.target.node]]
        movable = source.node.op not in FREE and source.node not in homes and source.is_whole
        if movable and not readers and not write.after and write.target.is_whole:
            homes[source.node] = write.target.node.detail
            roots.append(source.node)
        else:
            write.after += [*readers, *checks] if readers else []
            roots.append(write)
    return needed_for(roots), homes


def recompute_cheap_values(nodes: list[Node], homes: dict[Node, Buffer]) -> list[Node]:
    """Give each reader its own copy of a shared value that is one cheap step from something stored anyway.

    A normalised activation is then recomputed by the backward pass, not kept beside its input.
    """
    uses = uses_of(nodes)
    ordered = {earlier for node in nodes for earlier in node.after}
    stored: set[Node] = set()
    # How many cheap steps each recomputed value is from memory.
    cheap: dict[Node, int] = {}
    for node in nodes:
        in_step = all(reader.reads_in_step(position) for reader, position in uses[node])
        if not node.is_elementwise or node in homes or not in_step:
            stored.add(node)
            continue
        large = {ref.node for ref in node.inputs if ref.node.op not in FREE and not ref.layout.repeats}
        steps = max((0 if source in stored else cheap.get(source, _MOST_STEPS) for source in large), default=0)
        if node.op in _CHEAP and node not in ordered and len(large) == 1 and steps < _MOST_STEPS:
            cheap[node] = steps + 1
        elif len({reader for reader, _ in uses[node]}) > 1:
            stored.add(node)
    result: list[Node] = []

    def add_with_copies(node: Node) -> None:
        for position, ref in enumerate(node.inputs):
            if ref.node in cheap:
                copy = Node(ref.node.op, ref.node.dtype, ref.node.shape, ref.node.inputs)
                copy.born = ref.node.born
                add_with_copies(copy)
                node.inputs[position] = Ref(copy, ref.layout)
        result.append(node)

    for node in nodes:
        if node not in cheap:
            add_with_copies(node)
    return result
