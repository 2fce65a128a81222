"""Backward passes from several tensors, and to chosen ones."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

from gradcore.autograd.mapping import vmap
from gradcore.core.autograd import backward_in_full, hooked, input_edges, leading_to, propagate, seed
from gradcore.core.context import changed, context
from gradcore.core.errors import ArgumentError, AutogradError
from gradcore.core.history import GradNode
from gradcore.core.known_passes import gradients_of
from gradcore.core.tensor import Tensor
from gradcore.ops.operands import require_tensor

Tensors = Tensor | Iterable[Tensor]
Gradients = Tensor | Iterable[Tensor | None] | None


def listed(values: Any) -> list[Any]:
    return [values] if isinstance(values, Tensor) else list(values)


def _paired(name: str, outputs: Tensors, gradients: Gradients) -> list[tuple[Tensor, Tensor | None]]:
    tensors = listed(outputs)
    require_tensor(name, *tensors)
    given = [None] * len(tensors) if gradients is None else listed(gradients)
    if len(given) != len(tensors):
        raise ArgumentError(
            f"{name} got {len(given)} gradients for {len(tensors)} outputs. Give one, or None, for each."
        )
    return list(zip(tensors, given, strict=True))


def backward(
    tensors: Tensors,
    grad_tensors: Gradients = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    inputs: Tensors | None = None,
) -> None:
    """`Tensor.backward` for several tensors, in one pass."""
    chosen = None if inputs is None else listed(inputs)
    backward_in_full(_paired("backward", tensors, grad_tensors), retain_graph, create_graph, chosen)


def gradients(
    outputs: Sequence[tuple[Tensor, Tensor | None]],
    inputs: Sequence[Tensor],
    retain_graph: bool,
    create_graph: bool,
    allow_unused: bool = True,
) -> list[Tensor | None]:
    """The gradient of each input, or None if it gets none, from outputs with their gradients."""
    with changed(context, grad_enabled=create_graph):
        seeds = [seed(output, gradient, create_graph) for output, gradient in outputs]
        edges = input_edges("grad", inputs)

        def walk(visited: list[GradNode] | None) -> list[Tensor | None]:
            wanted, starts = set(edges), {edge for edge, _ in seeds}
            through = leading_to(wanted, starts)
            used = wanted if allow_unused else starts.union(*[node.edges for node in through])
            for at, edge in enumerate(edges):
                if edge not in used:
                    raise AutogradError(f"The outputs do not depend on input {at} of grad. Pass allow_unused=True.")
            return list(map(propagate(seeds, retain_graph, wanted, through, visited, create_graph).get, edges))

        found = gradients_of(seeds, edges, retain_graph, (create_graph, allow_unused), walk)
        return [
            None if each is None else (hooked(x, each, create_graph) if edge is x else each).clone()
            for x, edge, each in zip(inputs, edges, found, strict=True)
        ]


def grad(
    outputs: Tensors,
    inputs: Tensors | Mapping[str, Tensor],
    grad_outputs: Gradients = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> Any:
    """A tuple with the gradient of `outputs` for each of `inputs`, or for a dict a dict. No leaf's `grad` changes.

    With `create_graph` the gradients can be differentiated in turn, and `retain_graph` is True unless it is given.
    An input that the outputs do not depend on gives None with `allow_unused`, and zeros with `materialize_grads`.
    With `is_grads_batched`, `grad_outputs` and the results have one more dimension in front, which one pass serves.
    """
    if not only_inputs:
        raise ArgumentError("grad does not take only_inputs=False. Call backward() to fill in the leaves' grad.")
    if materialize_grads and allow_unused is False:
        raise ArgumentError("grad got materialize_grads=True, which needs allow_unused to be True or left out.")
    tensors = listed(inputs.values() if isinstance(inputs, Mapping) else inputs)
    pairs = _paired("grad", outputs, grad_outputs)
    retain = create_graph if retain_graph is None else retain_graph

    def found(*given: Tensor | None) -> dict[int, Tensor]:
        seeds = [(output, gradient) for (output, _), gradient in zip(pairs, given, strict=True)]
        grads = gradients(seeds, tensors, retain, create_graph, bool(allow_unused or materialize_grads))
        if materialize_grads:
            zeros = [x.new_zeros(x.shape, requires_grad=create_graph) for x in tensors]
            grads = [zero if each is None else each for each, zero in zip(grads, zeros, strict=True)]
        return {position: each for position, each in enumerate(grads) if each is not None}

    with changed(context, grad_enabled=create_graph):
        by_position = (vmap(found) if is_grads_batched else found)(*[gradient for _, gradient in pairs])
    results = tuple(map(by_position.get, range(len(tensors))))
    return dict(zip(inputs, results, strict=True)) if isinstance(inputs, Mapping) else results


def detect_anomaly(check_nan: bool = True) -> AbstractContextManager[None]:
    """A block in which a backward pass raises at the first gradient that has NaN, and names its op. It is slow."""
    return changed(context, detects_anomalies=check_nan)


class set_detect_anomaly:
    """Switch `detect_anomaly` at once: for good, or until the end of a `with` block."""

    def __init__(self, mode: bool, check_nan: bool = True) -> None:
        self._before, context.detects_anomalies = context.detects_anomalies, bool(mode and check_nan)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        context.detects_anomalies = self._before


class _VariableType(type):
    def __call__(cls, data: Tensor, requires_grad: bool = False, volatile: bool = False) -> Tensor:
        require_tensor("Variable", data)
        return data.detach().requires_grad_(requires_grad)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor)


class Variable(metaclass=_VariableType):
    """What older PyTorch scripts wrap their inputs in. `Variable(data, requires_grad=False)` gives a new leaf on the
    same memory, and every tensor counts as an instance."""
