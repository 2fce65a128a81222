"""Starting a backward pass, and watching the gradients that it computes."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable

from gradcore.core import autograd
from gradcore.core.context import context
from gradcore.core.errors import AutogradError
from gradcore.core.history import Edge, GradNode, edge_of, set_hooks
from gradcore.core.tensor import Tensor

Hook = Callable[[Tensor], Tensor]


def backward(
    self: Tensor,
    gradient: Tensor | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Tensor | Iterable[Tensor] | None = None,
) -> None:
    """Add this tensor's gradient to the `grad` of every leaf that it was computed from, or of only `inputs`.

    A tensor of several elements needs `gradient`. With `create_graph`, the gradients can be differentiated in turn.
    """
    if create_graph or inputs is not None:
        chosen = None if inputs is None else [inputs] if isinstance(inputs, Tensor) else list(inputs)
        autograd.backward_in_full([(self, gradient)], retain_graph, create_graph, chosen)
    else:
        autograd.backward(self, gradient, bool(retain_graph))


def _tracked_edge(name: str, x: Tensor) -> Edge:
    edge = edge_of(x)
    if edge is None:
        raise AutogradError(f"{name} needs a tensor that requires gradients.")
    return edge


class GradientHook:
    """Keeps a hook on a node or a leaf until `remove()`."""

    def __init__(self, x: Tensor, hook: Hook) -> None:
        self._edge, self._hook = _tracked_edge("register_hook", x), hook
        # A retained gradient is what the other hooks have made of it.
        last = () if self._edge is x else x._hooks
        set_hooks(x, self._edge, (*[other for other in self._edge._hooks if other not in last], hook, *last))

    def remove(self) -> None:
        self._edge._hooks = tuple([hook for hook in self._edge._hooks if hook is not self._hook])


def register_hook(self: Tensor, hook: Callable[[Tensor], Tensor | None]) -> GradientHook:
    """Call `hook(grad)` whenever this tensor's gradient is computed. What it returns, if anything, replaces that.

    It returns a handle with `remove()`.
    """
    backend, shape, dtype = self._backend, self.shape, self.dtype

    def checked(grad: Tensor) -> Tensor:
        given = grad.clone()  # One gradient may be on its way to several inputs, and the hook may change it.
        returned = hook(given)
        result = given if returned is None else returned
        if not isinstance(result, Tensor) or (result.shape, result.dtype, result._backend) != (shape, dtype, backend):
            raise AutogradError(f"A hook must return None, or a {dtype.name} tensor {shape} on {backend.device}.")
        return result.clone()

    return GradientHook(self, checked)


def retain_grad(self: Tensor) -> None:
    """Have `backward` fill in this tensor's `grad`, although it is not a leaf."""
    reference, edge = weakref.ref(self), _tracked_edge("retain_grad", self)

    def retain(grad: Tensor) -> Tensor:
        if (x := reference()) is not None and context.grad_enabled:
            autograd.store_with_history(x, grad)
        elif x is not None:
            autograd.store_gradients([(x, grad)])
        return grad

    if edge is not self and not self._hooks:
        self._hooks = (retain,)
        set_hooks(self, edge, (*edge._hooks, retain))


def detach_(self: Tensor) -> Tensor:
    """Drop this tensor's history, making it a leaf that requires no gradient."""
    if not self.is_leaf:
        self._hooks = ()
    self._node = self._base = self._base_node = None
    self._requires_grad = False
    return self


def grad_fn(self: Tensor) -> GradNode | None:
    """The step that made this tensor, or None for a leaf."""
    edge = edge_of(self)
    return edge if isinstance(edge, GradNode) else None


class BackwardMethods:
    __slots__ = ()

    grad_fn = property(grad_fn)
    backward = backward
    register_hook = register_hook
    retain_grad = retain_grad
    detach_ = detach_
