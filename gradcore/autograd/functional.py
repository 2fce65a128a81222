"""Jacobians, Hessians and their products with vectors, at one point. Inputs and outputs are tensors or tuples of them.

With `create_graph` the results can be differentiated. With `strict`, an output and an input that have nothing to do
with each other raise, and do not give zeros. A Jacobian's rows are batched: all with `vectorize`, and otherwise some
at a time, unless that would show a batch to a hook or a Function.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from gradcore.autograd.gradients import gradients
from gradcore.autograd.linear import Linearized, or_zeros
from gradcore.core.checks import require_choice
from gradcore.core.context import changed, context
from gradcore.core.errors import ArgumentError, AutogradError, ShapeError
from gradcore.core.tensor import Tensor
from gradcore.core.trees import tupled_like, untupled
from gradcore.ops.create import eye, ones_like
from gradcore.ops.movement import stack

__all__ = ["hessian", "hvp", "jacobian", "jvp", "vhp", "vjp"]

Func = Callable[..., Any]
Tensors = Tensor | tuple[Tensor, ...]
#: Those who leave `vectorize` off may count on the memory of a single pass.
_ROWS_AT_ONCE = 32


def _linearized(name: str, func: Func, inputs: Tensors, create_graph: bool) -> Linearized:
    """Its `extra` is what `func` returned."""

    def on_list(tensors: list[Tensor]) -> tuple[list[Any], Any]:
        returned = func(*tensors)
        return untupled(returned), returned

    return Linearized(name, on_list, untupled(inputs), create_graph)


def _vectors(name: str, v: Tensors | None, like: Sequence[Tensor]) -> list[Tensor]:
    if v is None and (len(like) > 1 or like[0].numel() != 1):
        raise ArgumentError(f"{name} needs v, unless that would be a single number.")
    vectors = [ones_like(like[0])] if v is None else untupled(v)
    if len(vectors) != len(like):
        raise ArgumentError(f"{name} got {len(vectors)} tensors in v, and needs {len(like)}.")
    return vectors


def _filled(name: str, found: Sequence[Tensor | None], like: Sequence[Tensor], strict: bool) -> list[Tensor]:
    if strict and any(x is None for x in found):
        raise AutogradError(f"{name} got strict=True, and an output does not depend on an input. Pass strict=False.")
    return or_zeros(found, like)


def _product(
    name: str, func: Func, inputs: Tensors, v: Tensors | None, create_graph: bool, strict: bool, forward_mode: bool
) -> tuple[Any, Any]:
    with changed(context, grad_enabled=create_graph):
        call = _linearized(name, func, inputs, create_graph)
        if forward_mode:
            found = _filled(name, call.transposed()(_vectors(name, v, call.inputs)), call.outputs, strict)
        else:
            found = _filled(name, call.pull(_vectors(name, v, call.outputs)), call.inputs, strict)
        return tupled_like(call.extra, call.values()), tupled_like(call.extra if forward_mode else inputs, found)


def vjp(
    func: Func, inputs: Tensors, v: Tensors | None = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """`func(*inputs)`, and `v` times the Jacobian."""
    return _product("vjp", func, inputs, v, create_graph, strict, forward_mode=False)


def jvp(
    func: Func, inputs: Tensors, v: Tensors | None = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """`func(*inputs)`, and the Jacobian times `v`."""
    return _product("jvp", func, inputs, v, create_graph, strict, forward_mode=True)


def _row_by_row(call: Linearized, strict: bool) -> list[list[Tensor]]:
    """The Jacobian by one backward pass for each element, which suits a `backward` that vmap cannot run."""
    blocks = []
    for y in call.outputs:
        rows = []
        for vector in eye(y.numel(), dtype=y.dtype, device=y.device):
            seeds = [(y, vector.reshape(y.shape))] if y.requires_grad else []
            found = gradients(seeds, call.inputs, True, context.grad_enabled)
            rows.append(_filled(call.name, found, call.inputs, strict))
        columns = [[row[at] for row in rows] or [x.new_zeros(0)] for at, x in enumerate(call.inputs)]
        blocks.append([stack(each).reshape((*y.shape, *x.shape)) for each, x in zip(columns, call.inputs, strict=True)])
    return blocks


def _jacobian(
    name: str, func: Func, inputs: Tensors, create_graph: bool, strict: bool, vectorize: bool, strategy: str
) -> Any:
    require_choice(name, "strategy", strategy, "reverse-mode", "forward-mode")
    with changed(context, grad_enabled=create_graph):
        call = _linearized(name, func, inputs, create_graph)
        if strict or not (vectorize or strategy == "forward-mode" or call.has_only_library_ops()):
            blocks = _row_by_row(call, strict)
        else:
            blocks = call.jacobian(strategy == "forward-mode", None if vectorize else _ROWS_AT_ONCE)
        return tupled_like(call.extra, [tupled_like(inputs, row) for row in blocks])


def jacobian(
    func: Func,
    inputs: Tensors,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    strategy: str = "reverse-mode",
) -> Any:
    """For each output and each input, the derivatives, in the output's shape followed by the input's."""
    return _jacobian("jacobian", func, inputs, create_graph, strict, vectorize, strategy)


def _gradient_of(name: str, func: Func, inputs: Tensors, strict: bool, values: list[Tensor]) -> Func:
    """The function that gives the gradient of `func`, and leaves its value in `values`."""

    def gradient(*tensors: Tensor) -> Any:
        call = _linearized(name, func, tensors, True)
        if isinstance(call.extra, tuple) or call.extra.numel() != 1:
            raise ShapeError(f"{name} needs a function that returns one tensor of one element. Use jacobian.")
        values.append(call.extra)
        return tupled_like(inputs, _filled(name, call.pull(None), call.inputs, strict))

    return gradient


def hessian(
    func: Func,
    inputs: Tensors,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    outer_jacobian_strategy: str = "reverse-mode",
) -> Any:
    """For each pair of inputs, the second derivatives of a function that gives one number."""
    gradient = _gradient_of("hessian", func, inputs, strict, [])
    return _jacobian("hessian", gradient, inputs, create_graph, strict, vectorize, outer_jacobian_strategy)


def _hessian_product(
    name: str, func: Func, inputs: Tensors, v: Tensors | None, create_graph: bool, strict: bool
) -> tuple[Any, Any]:
    values: list[Tensor] = []
    gradient = _gradient_of(name, func, inputs, strict, values)
    _, product = _product(name, gradient, inputs, v, create_graph, strict, forward_mode=name == "hvp")
    return values[0] if create_graph else values[0].detach(), product


def vhp(
    func: Func, inputs: Tensors, v: Tensors | None = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """`func(*inputs)`, which is one number, and `v` times the Hessian."""
    return _hessian_product("vhp", func, inputs, v, create_graph, strict)


def hvp(
    func: Func, inputs: Tensors, v: Tensors | None = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """`func(*inputs)`, and the Hessian times `v`. For a smooth function `vhp` gives the same, with less work."""
    return _hessian_product("hvp", func, inputs, v, create_graph, strict)
