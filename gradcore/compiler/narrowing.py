"""Giving a product its operands in bfloat16, where they were only widened from it. Its sums stay in float32."""

from __future__ import annotations

from collections.abc import Sequence

from gradcore.compiler.graph import Node, Ref
from gradcore.core.layout import Layout


class _Twins(dict[Node, Node | None]):
    """For a float32 node, one with the same elements in bfloat16, or None if they may not fit."""

    def __missing__(self, node: Node) -> Node | None:
        twin = Node(node.op, "bfloat16", node.shape, detail=node.detail)
        twin.born, twin.order = node.born, node.order + 0.5
        self[node] = twin if self._complete(twin, node) else None
        return self[node]

    def _complete(self, twin: Node, node: Node) -> bool:
        if node.op == "assemble":  # Such as a padded image.
            for store in node.after:
                if store.after or store.target is None or (piece := self[store]) is None:
                    return False
                piece.target = store.target._replace(node=twin)
                twin.after.append(piece)
            return True
        if node.op in ("astype", "store") and (source := self.narrow(node.inputs[0])):
            twin.inputs = [source]
            return True
        return node.op == "const" and node.detail == 0

    def narrow(self, ref: Ref) -> Ref | None:
        if ref.node.dtype != "float32":
            return ref if ref.node.dtype == "bfloat16" else None
        if (twin := self[ref.node]) is None:
            return None
        if twin.op == "astype" and (source := twin.inputs[0]).node.op != "const":
            # Such a twin is only a copy, so its source will do.
            if source.is_whole:
                return ref._replace(node=source.node)
            if layout := _through(source.layout, ref.layout):
                return Ref(source.node, layout)
        return ref._replace(node=twin)


def _through(source: Layout, view: Layout) -> Layout | None:
    """Where `view` of a dense copy of `source` finds its elements in the original, if it only rearranges the axes."""
    order = sorted([axis for axis, stride in enumerate(view.strides) if stride], key=lambda axis: -view.strides[axis])
    in_order = view.permute(order)
    if not in_order.is_dense or in_order.size != source.size or not (found := source.reshape(in_order.shape)):
        return None
    strides = dict(zip(order, found.strides, strict=True))
    return Layout(view.shape, tuple([strides.get(axis, 0) for axis in range(len(view.shape))]), source.offset)


def narrow_products(nodes: Sequence[Node]) -> None:
    twins = _Twins()
    for node in nodes:
        if node.op == "contract":
            a, b = map(twins.narrow, node.inputs)
            if a and b:
                node.inputs = [a, b]
