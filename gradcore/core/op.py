"""Ops: a formula on arrays with its gradients, callable on tensors."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gradcore.core.arena import arena_on
from gradcore.core.autograd import Edge, Node, evaluate
from gradcore.core.backend import Backend
from gradcore.core.context import context
from gradcore.core.errors import AutogradError
from gradcore.core.layout import Shape
from gradcore.core.primitives import Array, Formula, Namespace
from gradcore.core.storage import Storage
from gradcore.core.tensor import Tensor, mixed_devices, over, symbolic
from gradcore.core.views import View, sum_to_shape


def _parameters(function: Formula) -> tuple[str, ...]:
    code = function.__code__
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]


class Gradient(NamedTuple):
    #: The positions of the inputs that the formula gives gradients for.
    inputs: tuple[int, ...]
    formula: Formula
    #: What the formula takes after `xp` and `grad`.
    needs: tuple[str, ...]


class Op:
    """A formula `forward(xp, *inputs, **options)`. An input is an array, a Python number or None.

    A gradient is a formula `(xp, grad, ...)` whose other parameters name what must be saved for it: an input, an
    option, `out`, `<input>_shape`, or an intermediate in `keeps`, which `forward` then returns after its result.
    It may have the broadcast shape. `forward` must return new memory, not a view of an input.
    """

    def __init__(self, forward: Formula, *gradients: Formula | None, name: str = "", keeps: Sequence[str] = ()) -> None:
        self.name = name or forward.__name__.strip("_")
        self.forward = forward
        self.inputs = _parameters(forward)[1 : forward.__code__.co_argcount]
        self.keeps = tuple(keeps)
        self.gradients: list[Gradient] = []
        for input_name, formula in zip(self.inputs, gradients, strict=False):
            if formula is not None:
                self.gradient(input_name)(formula)

    def gradient(self, *inputs: str) -> Callable[[Formula], Formula]:
        """Register the gradient of one input, or of several that share work and are returned as a tuple."""

        def register(formula: Formula) -> Formula:
            positions = tuple(self.inputs.index(name) for name in inputs)
            self.gradients.append(Gradient(positions, formula, _parameters(formula)[2:]))
            return formula

        return register

    @np.errstate(all="ignore")
    def __call__(self, *inputs: Any, **options: Any) -> Tensor:
        backend, arrays = unwrap(self.name, inputs)
        value = evaluate(backend, self.forward, arrays, options)
        value, *kept = value if self.keeps else (value,)
        for array in arrays:
            if value is array:
                value = evaluate(backend, _copy, (value,), {})
        result = wrap(value, backend)
        if context.grad_enabled and self.gradients and result.dtype.is_floating_point:
            edges = [edge_of(x) if isinstance(x, Tensor) else None for x in inputs]
            gradients = [g for g in self.gradients if any(edges[i] is not None for i in g.inputs)]
            if gradients:
                node = OpNode(self, gradients, backend, edges)
                node.save(inputs, arrays, options, result, kept)
                result._node, result._requires_grad = node, True
        return result


def op(*, keeps: Sequence[str] = ()) -> Callable[[Formula], Op]:
    """Make an Op of the decorated formula."""
    return lambda forward: Op(forward, keeps=keeps)


def _copy(xp: Namespace, x: Array) -> Array:
    return xp.copy(x)


def unwrap(name: str, inputs: Sequence[Any]) -> tuple[Backend, list[Array]]:
    """The one device of some inputs, and the inputs with arrays in place of tensors."""
    backend, arrays = None, []
    for x in inputs:
        if isinstance(x, Tensor):
            if backend is not x._backend:
                if backend is not None:
                    raise mixed_devices(name, backend, x._backend)
                backend = x._backend
            x = x._read()
        arrays.append(x)
    assert backend is not None
    return backend, arrays


def wrap(value: Array, backend: Backend) -> Tensor:
    """A tensor for a formula's new result, in the arena that is in use."""
    if context.recorder is not None:
        return symbolic(value, backend)
    arena = arena_on(backend)
    storage = Storage(backend.settle(value, arena))
    if arena is not None:
        arena.admit(storage)
    return over(storage, backend)


class OpNode(Node):
    __slots__ = ("gradients", "op", "saved", "shapes", "versions")

    saved: dict[str, Any] | None
    shapes: list[Shape]
    #: The storages behind saved arrays, each with the version that it must still have, if any.
    versions: list[tuple[Storage, int | None]]

    def __init__(self, op: Op, gradients: list[Gradient], backend: Backend, edges: Sequence[Edge | None]) -> None:
        super().__init__(op.name, backend, edges)
        self.op, self.gradients = op, gradients

    def save(
        self, inputs: Sequence[Any], arrays: Sequence[Array], options: Mapping[str, Any], out: Tensor, kept: list[Array]
    ) -> None:
        op, self.saved, self.versions = self.op, {}, []
        self.shapes = [getattr(x, "shape", ()) for x in inputs]
        for name in {name for gradient in self.gradients for name in gradient.needs}:
            if name in options:
                self.saved[name] = options[name]
            elif name in op.keeps:
                self.saved[name] = kept[op.keeps.index(name)]
                self.versions.append((out._storage, None))
            elif name == "out":
                self.saved[name] = out._read()
                self.versions.append((out._storage, out._storage.version))
            elif name in op.inputs:
                position = op.inputs.index(name)
                self.saved[name] = arrays[position]
                if isinstance(inputs[position], Tensor):
                    self.versions.append((inputs[position]._storage, inputs[position]._storage.version))
            else:
                self.saved[name] = self.shapes[op.inputs.index(name.removesuffix("_shape"))]

    def backward(self, grad: Array) -> Sequence[Array | None]:
        if self.saved is None:
            raise self.released()
        for storage, version in self.versions:
            if storage.array is None and storage.arena is not None:
                raise storage.gone()
            if version is not None and storage.version != version:
                raise AutogradError(
                    f"A tensor of shape {storage.shape} that the gradient of {self.name} needs was changed in place "
                    "after the forward pass. Change a clone(), or call backward() before the change or optimizer step."
                )
        grads: list[Array | None] = [None] * len(self.edges)
        for inputs, formula, needs in self.gradients:
            values = evaluate(self.backend, formula, [grad, *[self.saved[name] for name in needs]], {})
            for position, value in zip(inputs, values if len(inputs) > 1 else (values,), strict=True):
                if self.edges[position] is not None:
                    shape = self.shapes[position]
                    fits = value.shape == shape
                    grads[position] = value if fits else evaluate(self.backend, sum_to_shape, (value, shape), {})
        return grads

    def release(self) -> None:
        if self.versions:
            self.saved, self.versions = None, []


class ViewNode(Node):
    __slots__ = ("shape", "view")

    def __init__(self, view: View, shape: Shape, backend: Backend, edge: Edge) -> None:
        super().__init__(type(view).__name__.lower(), backend, [edge])
        self.view, self.shape = view, shape

    def backward(self, grad: Array) -> Sequence[Array | None]:
        return [evaluate(self.backend, self.view.gradient, (grad, self.shape), {})]


def edge_of(x: Tensor) -> Edge | None:
    """Where a tensor's gradient goes: to the node that made it, to the tensor if it is a leaf, or nowhere."""
    base = x._base
    if base is not None and base._node is not x._base_node:
        # The base has been changed in place, so the view's history starts again from there.
        edge, layout = edge_of(base), base._layout()
        for view in x._views[len(base._views) :]:
            edge = None if edge is None else ViewNode(view, layout.shape, x._backend, edge)
            layout = view.layout(layout)
        x._node, x._base_node = edge if isinstance(edge, Node) else None, base._node
        x._requires_grad = x._node is not None
    return x._node or (x if x._requires_grad else x._severed)


def view_of(x: Tensor, view: View) -> Tensor:
    """A tensor that shows `x`'s memory through `view`."""
    backend, recorder = x._backend, context.recorder
    xp = backend.xp if recorder is None else recorder.namespace(backend)
    array = view.read(xp, x._read())
    result = object.__new__(Tensor)
    result._set(x._storage, backend, array.shape, x.dtype)
    result._views = (*x._views, view)
    result._array = array if recorder is None and backend.views_alias else None
    if recorder is not None:
        recorder.created(result)
    if context.grad_enabled and x.dtype.is_floating_point:
        edge = edge_of(x)
        result._base = x if x._base is None else x._base
        result._base_node = result._base._node
        if edge is not None:
            result._node, result._requires_grad = ViewNode(view, x.shape, backend, edge), True
    return result
