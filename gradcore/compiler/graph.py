"""A tape's graph: values that are computed once and never change."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from math import prod
from typing import Any, NamedTuple

from gradcore.core.layout import Layout, Shape

#: Values that cost nothing to have at any position, so they are never stored.
FREE = frozenset({"const", "iota"})
#: Values with a kernel of their own.
STANDALONE = frozenset({"contract", "scatter", "scan", "check", "external", "recur"})
#: Memory that is filled by the caller or by `store` nodes.
MEMORY = frozenset({"buffer", "assemble"})
#: Loop work that leaves its result in memory only.
SINKS = frozenset({"reduce", "store"})

#: Each call gives a greater number.
now = itertools.count().__next__


class Ref(NamedTuple):
    """A node's value seen through a layout. Views are layouts, so they cost nothing."""

    node: Node
    layout: Layout

    @property
    def is_whole(self) -> bool:
        """Whether it reads every element, in the node's own order."""
        layout = self.layout
        return layout.offset == 0 and layout.is_dense and layout.size == self.node.size


class Node:
    """A dense, row-major value. The inputs of loop work all have the shape of its index space."""

    __slots__ = (
        "after",
        "born",
        "detail",
        "dtype",
        "inputs",
        "is_elementwise",
        "op",
        "order",
        "shape",
        "size",
        "target",
    )

    def __init__(self, op: str, dtype: str, shape: Shape, inputs: Sequence[Ref] = (), detail: Any = None) -> None:
        self.op, self.dtype, self.shape, self.inputs, self.detail = op, dtype, shape, list(inputs), detail
        self.size = prod(shape)
        self.is_elementwise = not (op in FREE or op in STANDALONE or op in MEMORY or op in SINKS)
        #: Where a store or reduction writes, over its index space.
        self.target: Ref | None = None
        #: Nodes that must run first, though their values are not used.
        self.after: list[Node] = []
        #: Its place in the program, and the one that it first had, which tells what step of the tape it comes from.
        self.born = now()
        self.order: float = self.born

    @property
    def in_loop(self) -> bool:
        return self.is_elementwise or self.op in SINKS

    @property
    def space(self) -> Shape:
        return self.inputs[0].layout.shape

    def reads_in_step(self, position: int) -> bool:
        """Whether an input is elementwise work that this node can take straight from the same loop."""
        ref = self.inputs[position]
        return self.in_loop and ref.node.is_elementwise and ref.is_whole and (self.op, position) != ("gather", 0)

    def place_last(self) -> None:
        self.order = now()


def needed_for(roots: Iterable[Node]) -> list[Node]:
    """The nodes that `roots` depend on, in program order. The rest is dead work."""
    found, stack = set(roots), list(roots)
    while stack:
        node = stack.pop()
        for earlier in (*(ref.node for ref in node.inputs), *node.after):
            if earlier not in found:
                found.add(earlier)
                stack.append(earlier)
    return sorted(found, key=lambda node: node.order)
