"""Backward passes from several tensors, and to chosen ones."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Any

from gradcore.core.autograd import accumulate, hooked, propagate, refuse_create_graph, seed
from gradcore.core.errors import ArgumentError, AutogradError
from gradcore.core.history import Edge, GradNode, edge_of
from gradcore.core.tensor import Tensor
from gradcore.ops.operands import require_tensor

Tensors = Tensor | Iterable[Tensor]
Gradients = Tensor | Iterable[Tensor | None] | None


def listed(values: Any) -> list[Any]:
    return [values] if isinstance(values, Tensor) else list(values)


def _seeds(name: str, outputs: Tensors, gradients: Gradients) -> list[tuple[Edge, Tensor]]:
    tensors = listed(outputs)
    require_tensor(name, *tensors)
    given = [None] * len(tensors) if gradients is None else listed(gradients)
    if len(given) != len(tensors):
        raise ArgumentError(
            f"{name} got {len(given)} gradients for {len(tensors)} outputs. Give one, or None, for each."
        )
    return [seed(x, gradient) for x, gradient in zip(tensors, given, strict=True)]


def backward(
    tensors: Tensors, grad_tensors: Gradients = None, retain_graph: bool | None = None, create_graph: bool = False
) -> None:
    """`Tensor.backward` for several tensors, in one pass."""
    refuse_create_graph(create_graph)
    accumulate(list(propagate(_seeds("backward", tensors, grad_tensors), bool(retain_graph)).items()))


def _leading_to(targets: Collection[Edge], starts: Iterable[Edge]) -> set[GradNode]:
    """The nodes that a gradient passes through on its way from `starts` to `targets`."""
    reached: set[GradNode] = set()
    waiting: list[Edge | None] = list(starts)
    while waiting:
        if isinstance(node := waiting.pop(), GradNode) and node not in reached:
            reached.add(node)
            waiting += node.edges
    leading: set[GradNode] = set()
    for node in sorted(reached, key=lambda node: node.order):
        if any(edge in targets or edge in leading for edge in node.edges):
            leading.add(node)
    return leading


def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Gradients = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    allow_unused: bool = False,
    materialize_grads: bool = False,
) -> tuple[Any, ...]:
    """The gradient of `outputs` for each of `inputs`. No leaf's `grad` changes.

    An input that the outputs do not depend on gives None with `allow_unused`, and zeros with `materialize_grads`.
    """
    refuse_create_graph(create_graph)
    seeds, tensors = _seeds("grad", outputs, grad_outputs), listed(inputs)
    require_tensor("grad", *tensors)
    edges = []
    for position, x in enumerate(tensors):
        if (edge := edge_of(x)) is None:
            raise AutogradError(f"Input {position} of grad does not require gradients. Call requires_grad_() first.")
        edges.append(edge)
    wanted, starts = set(edges), {edge for edge, _ in seeds}
    through = _leading_to(wanted, starts)
    used = starts.union(*(node.edges for node in through))
    for position, edge in enumerate(edges):
        if edge not in used and not allow_unused and not materialize_grads:
            raise AutogradError(f"The outputs do not depend on input {position} of grad. Pass allow_unused=True.")
    found = propagate(seeds, bool(retain_graph), wanted, through)

    def result(x: Tensor, edge: Edge) -> Tensor | None:
        if edge not in found:
            return x.new_zeros(x.shape) if materialize_grads else None
        return (hooked(x, found[edge]) if edge is x else found[edge]).clone()

    return tuple(map(result, tensors, edges))


def Variable(data: Tensor, requires_grad: bool = False) -> Tensor:
    """What older PyTorch scripts wrap their inputs in: a new leaf on the same memory."""
    require_tensor("Variable", data)
    return data.detach().requires_grad_(requires_grad)
