"""The backward pass."""

from __future__ import annotations

import functools
import heapq
import inspect
import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np

from gradcore.core.arena import arena_on
from gradcore.core.backend import Backend, CannotCompile
from gradcore.core.context import context
from gradcore.core.errors import ArgumentError, AutogradError, ShapeError
from gradcore.core.primitives import Array, Formula, Namespace
from gradcore.core.tensor import Tensor, mixed_devices

Edge: TypeAlias = "Node | Tensor"
F = TypeVar("F", bound=Callable[..., Any])

_order = itertools.count()


def evaluate(backend: Backend, formula: Formula, args: Sequence[Any], options: Mapping[str, Any]) -> Any:
    """Run a formula on a device, in the arena that is in use, or record it."""
    recorder = context.recorder
    if recorder is not None:
        return formula(recorder.namespace(backend), *args, **options)
    return backend.evaluate(formula, args, options, arena_on(backend))


class Node:
    """One step of the forward pass. `edges` says where each input's gradient goes."""

    __slots__ = ("_hooks", "backend", "edges", "name", "order", "recorded")

    def __init__(self, name: str, backend: Backend, edges: Sequence[Edge | None]) -> None:
        self.name, self.backend, self.edges = name, backend, edges
        self.order = next(_order)
        self._hooks: Sequence[Callable[[Array], Array]] = ()
        self.recorded = context.recorder is not None

    def backward(self, grad: Array) -> Sequence[Array | None]:
        """The gradient for each edge."""
        raise NotImplementedError

    def release(self) -> None:
        """Drop the arrays saved for `backward`."""

    def released(self) -> AutogradError:
        return AutogradError(
            f"The values saved by {self.name} were freed by an earlier backward(). "
            "Pass retain_graph=True to that call, or detach() what is carried between steps."
        )

    def __repr__(self) -> str:
        return f"<gradient of {self.name}>"


class Severed(Node):
    """Stands for the history that a compiled function's result has lost."""

    __slots__ = ()

    def __init__(self, backend: Backend) -> None:
        super().__init__("a compiled function", backend, ())

    def backward(self, grad: Array) -> Sequence[Array | None]:
        raise AutogradError(
            "backward() cannot pass through a compiled function's result. Compile the whole step, with backward() "
            "inside it; or, if no gradient should reach that function, call it under no_grad()."
        )


def _add(xp: Namespace, a: Array, b: Array) -> Array:
    return a + b


@np.errstate(all="ignore")
def propagate(
    seeds: Sequence[tuple[Edge, Array]],
    retain_graph: bool = False,
    wanted: Collection[Edge] = (),
    through: Collection[Node] | None = None,
) -> dict[Edge, Array]:
    """The gradients of the leaves that `seeds` reach, and of the results of the `wanted` nodes.

    With `through`, only those nodes are run.
    """
    grads: dict[Edge, Array] = {}
    # Nodes are numbered as they are made, so the latest one has all of its gradient already.
    ready: list[tuple[int, Node]] = []

    def send(edge: Edge, grad: Array) -> None:
        if edge in grads:
            backend = edge.backend if isinstance(edge, Node) else edge._backend
            grad = evaluate(backend, _add, (grads[edge], grad), {})
        elif isinstance(edge, Node):
            heapq.heappush(ready, (-edge.order, edge))
        grads[edge] = grad

    for edge, grad in seeds:
        send(edge, grad)
    recording = context.recorder is not None
    context.backward_passes += 1
    while ready:
        node = heapq.heappop(ready)[1]
        for hook in node._hooks:
            grads[node] = hook(grads[node])
        received = grads[node] if node in wanted else grads.pop(node)
        if through is not None and node not in through:
            continue
        if recording and not node.recorded:
            raise CannotCompile("its backward pass reaches a tensor that was computed outside it")
        for target, grad in zip(node.edges, node.backward(received), strict=True):
            if target is not None and grad is not None:
                send(target, grad)
        if not retain_graph:
            node.release()
    return grads


def seed(output: Tensor, edge: Edge | None, gradient: Tensor | None) -> tuple[Edge, Array]:
    """Where a backward pass from `output` starts, and with what."""
    if edge is None:
        raise AutogradError(
            "This tensor does not require gradients. Compute it outside no_grad(), from a tensor that does; "
            "if it came from a compiled function, move backward() inside that function."
        )
    value = output._read()
    if gradient is None:
        if output.numel() != 1:
            raise AutogradError(f"backward() needs one number, not shape {output.shape}. Reduce it, or pass gradient=.")
        return edge, evaluate(output._backend, lambda xp, x: xp.ones(x.shape, dtype=x.dtype), (value,), {})
    if gradient.shape != output.shape:
        raise ShapeError(f"backward() got a gradient of shape {gradient.shape} for a tensor of shape {output.shape}.")
    if gradient._backend is not output._backend:
        raise mixed_devices("backward", output._backend, gradient._backend)
    return edge, evaluate(output._backend, lambda xp, g, x: xp.astype(g, x.dtype), (gradient._read(), value), {})


@np.errstate(all="ignore")
def accumulate(leaf: Tensor, grad: Array) -> None:
    earlier = leaf.grad
    leaf._store_grad(grad if earlier is None else evaluate(leaf._backend, _add, (earlier._read(), grad), {}))


def refuse_create_graph(create_graph: bool) -> None:
    if create_graph:
        raise ArgumentError("create_graph=True is not supported: gradcore computes first derivatives only.")


def is_grad_enabled() -> bool:
    """Whether ops are being tracked for backward."""
    return context.grad_enabled


class _GradMode:
    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled
        self._before: list[bool] = []

    def __enter__(self) -> None:
        self._before.append(context.grad_enabled)
        context.grad_enabled = self._enabled

    def __exit__(self, *exception: object) -> None:
        context.grad_enabled = self._before.pop()

    def __call__(self, function: F) -> F:
        @functools.wraps(function)
        def in_mode(*args: Any, **kwargs: Any) -> Any:
            with _GradMode(self._enabled):
                return function(*args, **kwargs)

        @functools.wraps(function)
        def resumed_in_mode(*args: Any, **kwargs: Any) -> Any:
            resume, sent = self(function(*args, **kwargs).send), None
            while True:
                try:
                    value = resume(sent)
                except StopIteration as stop:
                    return stop.value
                sent = yield value

        return cast(F, resumed_in_mode if inspect.isgeneratorfunction(function) else in_mode)


def no_grad() -> _GradMode:
    """Stop tracking gradients in a `with` block or a decorated function."""
    return _GradMode(False)


def enable_grad() -> _GradMode:
    """Track gradients again inside `no_grad`."""
    return _GradMode(True)


def inference_mode(mode: bool = True) -> _GradMode:
    """The same as `no_grad`."""
    return _GradMode(not mode and context.grad_enabled)


class set_grad_enabled(_GradMode):
    """Switch tracking at once: for good, or until the end of a `with` block."""

    def __init__(self, mode: bool) -> None:
        super().__init__(bool(mode))
        super().__enter__()

    def __enter__(self) -> None:
        pass

    def __call__(self, function: F) -> F:
        self.__exit__()
        return _GradMode(self._enabled)(function)
