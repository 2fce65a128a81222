"""Grouping nodes into kernels, and putting the kernels in order.

A value that only one loop reads is computed in that loop. Then loops over the same space merge when one feeds the
other or both read the same data, unless something outside would have to run between them.
"""

from __future__ import annotations

import heapq
import itertools
from collections import defaultdict
from collections.abc import Iterator
from math import prod

from gradcore.compiler.graph import FREE, Node, Ref
from gradcore.compiler.simplify import Uses, uses_of
from gradcore.core.layout import Layout, Shape

#: Bounds compile time, register pressure and a GPU launch's arguments.
_MOST_NODES = 160
#: Loops this short cost more to start than to run, so they merge with any that feed the same reader.
_SMALL = 1024
#: From this size, a product's result is not kept waiting only to be combined in a later loop.
_LARGE = 1 << 14


def _cuts(shape: Shape) -> frozenset[int]:
    """Where a flat index breaks into axes."""
    return frozenset(prod(shape[axis:]) for axis in range(len(shape) + 1))


def _nested(cuts: frozenset[int]) -> bool:
    return all(outer % inner == 0 for inner, outer in itertools.pairwise(sorted(cuts)))


class Group:
    """The nodes of one kernel, or a single node that needs none."""

    def __init__(self, node: Node, number: int) -> None:
        self.nodes = [node]
        self.is_loop = node.in_loop
        self.cuts = _cuts(node.space if self.is_loop else ())
        self.size = max(self.cuts)
        #: Which elements its reductions combine, in a form that does not depend on the shape.
        self.reduction: Layout | None = node.target.layout.merged() if node.target and node.op == "reduce" else None
        self.bit = 1 << number
        #: Groups that must run before it, each with whether they could share its loop instead.
        self.needs: dict[Group, bool] = {}
        self.followers: list[Group] = []
        #: The bits of everything that must run before it, directly or not.
        self.ancestors = 0
        self.merged_into: Group | None = None

    @property
    def shape(self) -> Shape:
        """The coarsest index space that all its nodes' spaces reshape to."""
        return tuple(outer // inner for outer, inner in itertools.pairwise(sorted(self.cuts, reverse=True)))

    def current(self) -> Group:
        group = self
        while group.merged_into is not None:
            group = group.merged_into
        return group


def _edges(node: Node) -> Iterator[tuple[Node, bool]]:
    """What must come before a node, and whether an earlier statement of the same loop is early enough."""
    for position, ref in enumerate(node.inputs):
        if ref.node.op not in FREE and ref.node.op != "buffer":
            yield ref.node, node.reads_in_step(position)
    for earlier in node.after:
        yield earlier, _reads_where_written(earlier, node)


def _reads_where_written(reader: Node, write: Node) -> bool:
    if write.target is None or not reader.in_loop or reader.op in ("gather", "store"):
        return False
    buffer, written = write.target.node, write.target.layout.merged()
    return all(ref.layout.merged() == written for ref in reader.inputs if ref.node is buffer)


def _phases(nodes: list[Node]) -> dict[Node, int]:
    """How many matrix products come before each node."""
    return dict(zip(nodes, itertools.accumulate(node.op in ("contract", "recur") for node in nodes), strict=True))


def _frees_a_product(node: Node) -> bool:
    """Whether it folds a large product into another value, as a weight's gradient does at each time step."""
    large = [ref.node for ref in node.inputs if ref.node.size >= _LARGE and ref.node.op != "buffer"]
    return len(large) > 1 and any(operand.op == "contract" for operand in large)


def _inline(nodes: list[Node], uses: Uses, kept: set[Node]) -> dict[Node, Group]:
    groups: dict[Node, Group] = {}
    numbers, phase = itertools.count(), _phases(nodes)
    for node in reversed(nodes):
        if node.op in FREE or node.op == "buffer":
            continue
        readers = {groups[reader] for reader, _ in uses[node]}
        if len(readers) == 1 and node not in kept and all(r.reads_in_step(position) for r, position in uses[node]):
            group = readers.pop()
            cuts = group.cuts | _cuts(node.space)
            hoards = phase[node] + 2 < phase[group.nodes[0]] and _frees_a_product(node)
            # A write that waits for other work is left to merging, which checks the order.
            if _nested(cuts) and len(group.nodes) < _MOST_NODES and not (group.nodes[0].after or hoards):
                group.nodes.append(node)
                group.cuts, groups[node] = cuts, group
                continue
        groups[node] = Group(node, next(numbers))
    return groups


def _can_merge(a: Group, b: Group) -> bool:
    if a is b or not (a.is_loop and b.is_loop) or a.size != b.size or len(a.nodes) + len(b.nodes) > _MOST_NODES:
        return False
    if not _nested(a.cuts | b.cuts) or (a.reduction and b.reduction and a.reduction != b.reduction):
        return False
    for first, second in ((a, b), (b, a)):
        for need, shareable in second.needs.items():
            need = need.current()
            if (not shareable) if need is first else (need is not second and need.ancestors & first.bit):
                return False
    return True


def _merge(a: Group, b: Group) -> None:
    a.nodes += b.nodes
    a.cuts, a.reduction, b.merged_into = a.cuts | b.cuts, a.reduction or b.reduction, a
    needs, a.needs = [*a.needs.items(), *b.needs.items()], {}
    for need, shareable in needs:
        if (need := need.current()) is not a:
            a.needs[need] = shareable and a.needs.get(need, True)
    a.bit |= b.bit
    a.ancestors = (a.ancestors | b.ancestors) & ~a.bit
    a.followers += b.followers
    stale = list(a.followers)
    while stale:
        group = stale.pop().current()
        if group is not a and a.ancestors & ~group.ancestors:
            group.ancestors |= a.ancestors
            stale += group.followers


def _candidates(nodes: list[Node], group_of: dict[Node, Group]) -> Iterator[tuple[Group, Group]]:
    # Work is not pulled across a matrix product: its result would hold memory for all that time.
    phase = _phases(nodes)
    last_reader: dict[tuple[Node, Layout], Node] = {}
    for node in nodes:
        if not node.in_loop:
            continue
        group = group_of[node]
        is_output = node.target is not None and node.target.node.op == "buffer"
        for position, ref in enumerate(node.inputs):
            if node.reads_in_step(position) and (is_output or phase[group_of[ref.node].nodes[0]] == phase[node]):
                yield group_of[ref.node], group
            if _is_worth_sharing(ref):
                sibling = last_reader.get((ref.node, ref.layout.merged()))
                if sibling is not None and phase[sibling] == phase[node]:
                    yield group_of[sibling], group
                last_reader[ref.node, ref.layout.merged()] = node
    for group in dict.fromkeys(group_of.values()):
        by_size: dict[int, list[Group]] = defaultdict(list)
        for need in list(group.needs):
            if need.is_loop and need.size <= _SMALL and not need.reduction:
                by_size[need.size].append(need)
        for alike in by_size.values():
            yield from itertools.pairwise(alike)


def _is_worth_sharing(ref: Ref) -> bool:
    return ref.node.op not in FREE and ref.layout.size > 1 and not ref.layout.repeats


def _in_order(groups: list[Group], position: dict[Node, int]) -> list[Group]:
    """A valid order that stays as close to the program's as it can."""
    waiting = {group: {need.current() for need in group.needs} - {group} for group in groups}
    # A write to state runs as soon as it can, which frees its value.
    due = {
        group: max((position[n] for n in group.nodes if not (n.target and n.target.node.op == "buffer")), default=-1)
        for group in groups
    }
    # A group is due as soon as anything that needs it, or later work would run, and hold memory, while both wait.
    for group in sorted(groups, key=due.__getitem__):
        urgent = [group] if due[group] >= 0 else []
        while urgent:
            late = [need for need in waiting[urgent.pop()] if due[need] > due[group]]
            due |= dict.fromkeys(late, due[group])
            urgent += late

    def priority(group: Group) -> tuple[int, int]:
        return due[group], position[group.nodes[0]]

    followers = defaultdict(list)
    for group, needs in waiting.items():
        for need in needs:
            followers[need].append(group)
    ready = sorted((priority(group), group) for group in groups if not waiting[group])
    ordered = []
    while ready:
        ordered.append(done := heapq.heappop(ready)[1])
        for group in followers[done]:
            waiting[group].remove(done)
            if not waiting[group]:
                heapq.heappush(ready, (priority(group), group))
    assert len(ordered) == len(groups), "fusion made a cycle"
    return ordered


def fuse(nodes: list[Node], kept: set[Node]) -> list[Group]:
    """Kernels in running order, each with its nodes in program order. `kept` nodes must reach memory."""
    group_of = _inline(nodes, uses_of(nodes), kept)
    position = {node: n for n, node in enumerate(nodes)}
    for node, group in reversed(group_of.items()):
        for earlier, shareable in _edges(node):
            if (need := group_of[earlier]) is not group:
                group.needs[need] = shareable and group.needs.get(need, True)
    groups = _in_order(list(dict.fromkeys(group_of.values())), position)
    for group in groups:
        for need in group.needs:
            group.ancestors |= need.ancestors | need.bit
            need.followers.append(group)
    for first, second in _candidates(nodes, group_of):
        if _can_merge(first := first.current(), second := second.current()):
            _merge(first, second)
    groups = [group for group in groups if group.merged_into is None]
    for group in groups:
        group.nodes.sort(key=position.__getitem__)
    return _in_order(groups, position)
