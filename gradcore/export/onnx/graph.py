"""An ONNX graph for inputs of known sizes, before it has names."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from gradcore.core.backend import HostArray
from gradcore.core.layer import Wrapped
from gradcore.core.layout import Shape


class Value(Wrapped):
    """One of a node's outputs."""

    __hash__ = object.__hash__

    def __init__(self, xp: Any, node: OnnxNode, shape: Sequence[int], dtype: Any) -> None:
        self.xp, self.node, self.dtype = xp, node, dtype
        self.shape: Shape = tuple(shape)


class Choice(NamedTuple):
    op: str
    attributes: Mapping[str, Any]


@dataclass(eq=False)
class OnnxNode:
    """Beside ONNX's operators there are "Input", and "Constant" with its `array`."""

    op: str
    inputs: Sequence[Value | None]
    attributes: Mapping[str, Any]
    #: The model's op and the user's line.
    origin: str
    outputs: list[Value] = field(default_factory=list)
    array: HostArray | None = None
    name: str = ""
    #: Ways to write it that all agree at these sizes. Other sizes may rule some out.
    choices: Sequence[Choice] = ()


@dataclass(eq=False)
class Graph:
    inputs: list[Value]
    outputs: list[Value]
    #: In order, with only those that the outputs need.
    nodes: list[OnnxNode]

    @classmethod
    def of(cls, inputs: list[Value], outputs: list[Value], nodes: Sequence[OnnxNode]) -> Graph:
        needed = {x.node for x in (*inputs, *outputs)}
        for node in reversed(nodes):
            if node in needed:
                needed.update(x.node for x in node.inputs if x is not None)
        return cls(inputs, outputs, [node for node in nodes if node in needed])

    @cached_property
    def structure(self) -> tuple[Hashable, ...]:
        """For each node, all but its sizes and constants."""
        numbers = {x: n for n, x in enumerate(x for node in self.nodes for x in node.outputs)}
        return tuple(
            (
                node.op,
                repr(node.attributes),
                *[None if x is None else numbers[x] for x in node.inputs],
                # An empty slice does not say where it was taken.
                *[(x.ndim, x.dtype, 0 in x.shape) for x in node.outputs],
            )
            for node in self.nodes
        )

    def parting_from(self, other: Graph) -> str:
        """The origin of the first node that two graphs do not share."""
        pairs = enumerate(zip(self.structure, other.structure, strict=False))
        at = next((n for n, (ours, theirs) in pairs if ours != theirs), min(len(self.nodes), len(other.nodes)) - 1)
        longer = max(self, other, key=lambda graph: len(graph.nodes))
        return next((node.origin for node in longer.nodes[at:] if node.op != "Constant"), longer.nodes[at].origin)
