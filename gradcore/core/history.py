"""A tensor's history: the graph that the backward pass walks, and the part that views play in it."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from gradcore.core.context import context
from gradcore.core.errors import AutogradError
from gradcore.core.form import Form, viewed
from gradcore.core.layout import Shape
from gradcore.core.tape import tapes
from gradcore.core.tensor import Tensor, showing
from gradcore.core.views import Diagonal, Expand, Index, Permute, Reshape, View, Windows

Edge: TypeAlias = "GradNode | Tensor"

node_order = itertools.count()


class GradNode:
    """One step of the forward pass. `edges` says where each input's gradient goes; with none, a history starts here."""

    __slots__ = ("_hooks", "edges", "name", "order")
    #: Whether `backward` can take a gradient that is still in parts.
    takes_parts = False
    #: Whether `backward` runs a user's code.
    is_users = False

    def __init__(self, name: str, edges: Sequence[Edge | None]) -> None:
        self.name, self.edges = name, edges
        self.order = next(node_order)
        self._hooks: Sequence[Callable[[Tensor], Tensor]] = ()

    def backward(self, grad: Any) -> Sequence[Any]:
        """The gradient for each edge. Nobody may write to these tensors, nor to `grad`."""
        return ()

    def backward_with_graph(self, grad: Any, needed: Sequence[bool]) -> Sequence[Any]:
        """`backward`, with history, for the `needed` edges at least. Tensor ops give that by themselves."""
        return self.backward(grad)

    def release(self) -> None:
        """Drop the values saved for `backward`."""

    def released(self) -> AutogradError:
        return AutogradError(
            f"The values saved by {self.name} were freed by an earlier backward(). "
            "Pass retain_graph=True to that call, or detach() what is carried between steps."
        )

    def __repr__(self) -> str:
        return f"<gradient of {self.name}>"


#: The `_base_node` of a view that was made under `no_grad`, and so cannot pass history on to the tensor it shows.
MADE_WITHOUT_GRAD = GradNode("a view", ())


class Piece(NamedTuple):
    """A gradient for a tensor of `shape` that comes from one view of it."""

    view: Index | Expand | Diagonal | Windows
    grad: Tensor
    shape: Shape


class ViewNode(GradNode):
    __slots__ = ("form",)

    def __init__(self, form: Form, edge: Edge) -> None:
        """The last of `form`'s views."""
        self.name, self.edges, self.order, self._hooks = "a view", (edge,), next(node_order), ()
        self.form = form
        tapes.on[form.backend].track(self, form)

    def backward(self, grad: Tensor) -> Sequence[Tensor | Piece]:
        assert self.form.base is not None
        view, shape = self.form.views[-1], tuple(self.form.base.shape)
        if not isinstance(view, Permute | Reshape):
            return [Piece(view, grad, shape)]
        return [seen(grad, view.inverse() if isinstance(view, Permute) else Reshape(shape))]


class ResultNode(GradNode):
    """One of a call's several results. The call's own node gets their gradients together, by position."""

    __slots__ = ("__weakref__", "position")

    def __init__(self, call: GradNode, position: int) -> None:
        super().__init__(call.name, [call])
        self.position = position

    def backward(self, grad: Tensor) -> Sequence[dict[int, Tensor]]:
        return [{self.position: grad}]


def seen(grad: Tensor, view: View) -> Tensor:
    """A gradient through `view`. It has a history only in a backward pass that makes a graph."""
    return view_of(grad, view) if grad._requires_grad else showing(grad._storage, viewed(grad._form, view))


def view_of(x: Tensor, view: View) -> Tensor:
    """A tensor that shows `x`'s memory through `view`."""
    result = showing(x._storage, viewed(x._form, view))
    result._is_data = x._is_data
    if x.dtype.is_floating_point and context.grad_enabled:
        edge = edge_of(x)
        result._base = base = x if x._base is None else x._base
        result._base_node = base._node
        if edge is not None:
            result._node, result._requires_grad = ViewNode(result._form, edge), True
    elif x.dtype.is_floating_point:
        result._base_node = MADE_WITHOUT_GRAD
    return result


def set_hooks(x: Tensor, edge: Edge, hooks: Sequence[Callable[[Tensor], Tensor]]) -> None:
    """Say what the gradient passes through at the edge of `x`."""
    if isinstance(edge, GradNode):
        # No known backward pass has them, and the node may be on another thread's tape.
        (x._storage.tape or tapes.on[x._backend]).opaque = tapes.on[x._backend].opaque = True
    edge._hooks = tuple(hooks)


def rebase(x: Tensor, node: GradNode | None) -> None:
    """Give a tensor another history. A retained gradient is that of its latest values, so its hook moves too."""
    if x._hooks:
        if x._node is not None:
            x._node._hooks = tuple([hook for hook in x._node._hooks if hook not in x._hooks])
        if x._node is None or node is None:
            x._hooks = ()
        else:
            set_hooks(x, node, (*node._hooks, *x._hooks))
    x._node, x._requires_grad = node, node is not None


def edge_of(x: Tensor) -> Edge | None:
    """Where a tensor's gradient goes: to the node that made it, to the tensor if it is a leaf, or nowhere."""
    base = x._base
    if base is not None and base._node is not x._base_node:
        if base._base is not None:  # It has been reshaped in place, and so has become a view of what it was.
            x._base = base._base
            return edge_of(x)
        # The base has been changed in place, so the view's history starts again from there.
        edge, form = edge_of(base), base._form
        for view in x._form.views[len(form.views) :]:
            form = viewed(form, view)
            edge = None if edge is None else ViewNode(form, edge)
        rebase(x, edge if isinstance(edge, GradNode) else None)
        x._base_node = base._node
    return x._node or (x if x._requires_grad else None)
