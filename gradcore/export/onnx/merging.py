"""One graph from several of one structure, which were recorded at different sizes.

A constant that differs among them is computed from the inputs' sizes. A view that never changes anything is dropped.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from gradcore.core.backend import HostArray
from gradcore.core.errors import ExportError
from gradcore.core.primitives import Formula
from gradcore.export.onnx.graph import Choice, Graph, OnnxNode, Value
from gradcore.export.onnx.namespace import PAST_THE_END, Nodes
from gradcore.export.onnx.sizes import SizeFormulas

#: A constant with more elements than this is a table, and not a few numbers that were worked out from sizes.
_MOST_NUMBERS = 32
#: Weights are stored as these nodes would arrange them.
_ARRANGEMENTS: dict[str, Formula] = {
    "Transpose": lambda x, perm: x.transpose(perm),
    "Gather": lambda x, index, axis: x.take(index, axis, mode="wrap"),
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "Unsqueeze": lambda x, axes: np.expand_dims(x, axes.tolist()),
}


def _are_equal(arrays: Sequence[Any]) -> bool:
    first = arrays[0]
    return all(x is first or (x.shape == first.shape and x.tobytes() == first.tobytes()) for x in arrays)


def _cannot_follow(node: OnnxNode, what: str) -> ExportError:
    return ExportError(
        f"{node.origin}, has {what} with the size of a dynamic axis, in a way that the file cannot follow. Work it out "
        "with tensors, such as from gradcore.arange(size), or leave that axis out of dynamic_axes."
    )


class Merger:
    def __init__(self, graphs: Sequence[Graph], opset: int) -> None:
        self._xp = Nodes(opset)
        self.sizes = SizeFormulas(self._xp)
        first = graphs[0]
        self._merged: dict[Value, Value] = {}
        self._alike: dict[Value | None, list[Value]] = {}
        self._uses = Counter(x for node in first.nodes for x in node.inputs)
        for nodes in zip(*(graph.nodes for graph in graphs), strict=True):
            for values in zip(*(node.outputs for node in nodes), strict=True):
                self._alike[values[0]] = list(values)
            if nodes[0].op != "Constant":
                self._xp.origin = nodes[0].origin
                for old, new in zip(nodes[0].outputs, self._merge(nodes), strict=True):
                    self._merged[old] = new
                    self.sizes.observe(new, [x.shape for x in self._alike[old]])
        inputs, outputs = ([self._merged[x] for x in values] for values in (first.inputs, first.outputs))
        self.graph = Graph.of(inputs, outputs, self._xp.nodes)

    def _merge(self, nodes: Sequence[OnnxNode]) -> list[Value]:
        xp, node = self._xp, nodes[0]
        if node.op in ("Reshape", "Expand", "Slice"):
            before, after = ([x.shape for x in self._alike[value]] for value in (node.inputs[0], node.outputs[0]))
            numbers = [np.array([x.node.array for x in self._alike[value]]) for value in node.inputs[1:]]
            if before == after and (node.op != "Slice" or (numbers[3] == 1).all()):
                return [self._input(node, node.inputs[0])]
            numbers = _relative(node.op, np.array(before, np.int64), numbers)
            inputs: list[Any] = [self._input(node, node.inputs[0]), *[self._numbers(node, each) for each in numbers]]
        else:
            inputs = [x if x is None else self._input(node, x) for x in node.inputs]
        shared = (choice for choice in node.choices if all(choice in other.choices for other in nodes))
        if (choice := next(shared, None) if node.choices else Choice(node.op, node.attributes)) is None:
            raise _cannot_follow(node, "a window that changes")
        if node.op in _ARRANGEMENTS and all(x.node.array is not None for x in inputs):
            is_alone = self._uses[node.inputs[0]] == 1 and node.outputs[0].size <= sum(x.size for x in inputs)
            if is_alone:
                value = xp.constant(
                    np.asarray(_ARRANGEMENTS[node.op](*[x.node.array for x in inputs], **node.attributes))
                )
                value.node.name = inputs[0].node.name
                return [value]
        return xp.add_node(choice.op, inputs, [(x.shape, x.dtype) for x in node.outputs], **choice.attributes)

    def _input(self, reader: OnnxNode, value: Any) -> Value:
        if value not in self._merged:
            self._merged[value] = self._constant(reader, [x.node.array for x in self._alike[value]], value.node.name)
        return self._merged[value]

    def _constant(self, reader: OnnxNode, arrays: Sequence[Any], name: str) -> Value:
        xp, first = self._xp, arrays[0]
        if _are_equal(arrays):
            value = xp.constant(first)
            value.node.name = name
            return value
        shapes = np.array([x.shape for x in arrays], np.int64)
        if (shapes == first.shape).all() and first.size <= _MOST_NUMBERS:
            numbers = self._numbers(reader, np.array([x.ravel() for x in arrays]))
            return numbers if first.ndim == 1 else xp.reshape(numbers, first.shape)
        if all(x.size and (x == x.flat[0]).all() for x in arrays):
            fill = self._numbers(reader, np.array([x.ravel()[:1] for x in arrays]))
            return xp.node("Expand", fill, self._numbers(reader, shapes), shape=first.shape)
        if all(x.ndim == 1 and np.array_equal(x, np.arange(len(x))) for x in arrays):
            count = xp.reshape(self._numbers(reader, shapes), ())
            return xp.astype(xp.node("Range", xp.integers(0), count, xp.integers(1), shape=first.shape), first.dtype)
        raise _cannot_follow(reader, "a table of values that changes")

    def _numbers(self, reader: OnnxNode, rows: HostArray) -> Value:
        """A vector that is each of `rows` at its size."""
        if _are_equal(list(rows)):
            return self._xp.constant(rows[0])
        parts = [self.sizes.express(column) for column in rows.T]
        if any(part is None for part in parts):
            raise _cannot_follow(reader, "a number that changes")
        return self._xp.concat([self._xp.asarray(part, rows.dtype) for part in parts])


def _relative(op: str, shapes: HostArray, numbers: list[HostArray]) -> list[HostArray]:
    """A view's numbers, with ONNX's own ways to refer to its operand's sizes wherever those make them constant."""

    def varies(rows: HostArray) -> HostArray:
        return np.asarray((rows != rows[0]).any(axis=0))

    if op == "Slice":
        starts, ends, axes, steps = numbers
        lengths = shapes[:, axes[0]]
        cuts = ~((starts == 0) & (ends == lengths) & (steps == 1)).all(axis=0)
        ends = np.where((ends == lengths).all(axis=0), PAST_THE_END, ends)
        starts, ends = (np.where(varies(x) & ~varies(x - lengths), x - lengths, x) for x in (starts, ends))
        return [x[:, cuts] for x in (starts, ends, axes, steps)]
    (target,) = numbers
    common = min(shapes.shape[1], target.shape[1])
    own = slice(common) if op == "Reshape" else slice(target.shape[1] - common, None)
    kept = varies(target[:, own]) & (target[:, own] == shapes[:, :common]).all(axis=0)
    target[:, own] = np.where(kept, 0 if op == "Reshape" else 1, target[:, own])
    if op == "Reshape" and varies(target).sum() == 1:
        target[:, varies(target)] = -1
    return [target]
