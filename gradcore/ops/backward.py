"""Starting a backward pass, and watching the gradients that it computes."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any

from gradcore.core.autograd import Edge, Node, accumulate, evaluate, propagate, refuse_create_graph, seed
from gradcore.core.backend import Backend
from gradcore.core.context import announce_change, changed, context, refuse_while_recording
from gradcore.core.errors import AutogradError
from gradcore.core.op import edge_of, wrap
from gradcore.core.primitives import Array
from gradcore.core.tensor import Tensor, method

Hook = Callable[[Array], Array]


def as_gradient(grad: Array, backend: Backend) -> Tensor:
    """A gradient for the user's code. It is a copy, since one array may be on its way to several inputs."""
    return wrap(evaluate(backend, lambda xp, x: xp.copy(x), (grad,), {}), backend)


def hooked(leaf: Tensor, grad: Array) -> Array:
    """A leaf's gradient, after its hooks."""
    if context.recorder is not None and leaf._storage.array is not None:
        context.recorder.watcher.value("a tensor's hooks", lambda: getattr(leaf, "_hooks", None), announced=True)
    for hook in getattr(leaf, "_hooks", ()):
        grad = hook(grad)
    return grad


def run_backward(seeds: Sequence[tuple[Edge, Array]], retain_graph: bool | None, create_graph: bool) -> None:
    refuse_create_graph(create_graph)
    for leaf, grad in propagate(seeds, bool(retain_graph)).items():
        assert isinstance(leaf, Tensor)
        if leaf._requires_grad:
            accumulate(leaf, hooked(leaf, grad))


@method()
def backward(
    self: Tensor, gradient: Tensor | None = None, retain_graph: bool | None = None, create_graph: bool = False
) -> None:
    """Add this tensor's gradient to the `grad` of every leaf that it was computed from."""
    run_backward([seed(self, edge_of(self), gradient)], retain_graph, create_graph)


class _Hooks(tuple[Hook, ...]):
    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of a tensor has no hooks, as in PyTorch."""
        return tuple, ()


class HookHandle:
    """Keeps a hook on a node or a leaf until `remove()`."""

    def __init__(self, name: str, x: Tensor, hook: Hook) -> None:
        edge = edge_of(x)
        if edge is None:
            raise AutogradError(f"{name} needs a tensor that requires gradients.")
        if not isinstance(edge, Node):
            refuse_while_recording("put a hook on a leaf", "Register it before the call.")
        self._edge, self._hook = edge, hook
        self._set(*getattr(edge, "_hooks", ()), hook)

    def remove(self) -> None:
        self._set(*[hook for hook in getattr(self._edge, "_hooks", ()) if hook is not self._hook])

    def _set(self, *hooks: Hook) -> None:
        self._edge._hooks = _Hooks(hooks)  # type: ignore[union-attr]
        announce_change()


@method()
def register_hook(self: Tensor, hook: Callable[[Tensor], Tensor | None]) -> HookHandle:
    """Call `hook(grad)` whenever this tensor's gradient is computed. What it returns, if anything, replaces that."""
    backend, shape, dtype = self._backend, self.shape, self.dtype

    def on_arrays(grad: Array) -> Array:
        given = as_gradient(grad, backend)
        with changed(grad_enabled=False):
            returned = hook(given)
        result = given if returned is None else returned
        if not isinstance(result, Tensor) or (result.shape, result.dtype, result._backend) != (shape, dtype, backend):
            raise AutogradError(f"A hook must return None, or a {dtype.name} tensor {shape} on {backend.device}.")
        return result._read()

    return HookHandle("register_hook", self, on_arrays)


@method()
def retain_grad(self: Tensor) -> None:
    """Have `backward` fill in this tensor's `grad`, although it is not a leaf."""
    reference, edge = weakref.ref(self), edge_of(self)

    def retain(grad: Array) -> Array:
        if (x := reference()) is not None:
            accumulate(x, grad)
        return grad

    retain.retains = reference  # type: ignore[attr-defined]
    retained = any(getattr(hook, "retains", None) is reference for hook in getattr(edge, "_hooks", ()))
    if edge is not self and not retained:
        HookHandle("retain_grad", self, retain)


@method()
def detach_(self: Tensor) -> Tensor:
    """Drop this tensor's history, making it a leaf that requires no gradient."""
    self._node = self._base = self._base_node = None
    self._requires_grad, self._severed = False, None
    announce_change()
    return self
