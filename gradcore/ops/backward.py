"""Starting a backward pass from a tensor."""

from __future__ import annotations

from gradcore.core.autograd import accumulate, propagate, refuse_create_graph, seed
from gradcore.core.op import edge_of
from gradcore.core.tensor import Tensor, method


@method()
def backward(
    self: Tensor, gradient: Tensor | None = None, retain_graph: bool | None = None, create_graph: bool = False
) -> None:
    """Add this tensor's gradient to the `grad` of every leaf that it was computed from."""
    refuse_create_graph(create_graph)
    for leaf, grad in propagate([seed(self, edge_of(self), gradient)], bool(retain_graph)).items():
        assert isinstance(leaf, Tensor)
        if leaf._requires_grad:
            accumulate(leaf, grad)
