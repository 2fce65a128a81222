"""A function's derivative at a point, as a linear map. `func` and `autograd.functional` are both made of this."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any

from gradcore.autograd.gradients import gradients
from gradcore.autograd.mapping import vmap
from gradcore.core.context import changed, context
from gradcore.core.errors import AutogradError, DTypeError, ShapeError, warn
from gradcore.core.history import Edge, GradNode, edge_of
from gradcore.core.tape import tapes
from gradcore.core.tensor import Tensor
from gradcore.ops.create import arange, ones_like


class _Start(GradNode):
    """Where one differentiation ends. Each has its own, so that nested ones cannot be confused."""

    __slots__ = ()

    def backward(self, grad: Tensor) -> Sequence[Tensor]:
        return [grad] * len(self.edges)


def started(x: Tensor, edge: Edge | None) -> Tensor:
    x = x.detach()
    x._node, x._requires_grad = _Start("an argument", [] if edge is None else [edge]), True
    tapes.on[x._backend].track(x._node, _Start)
    return x


def _history(outputs: Sequence[Tensor], starts: Sequence[Tensor]) -> Iterator[GradNode | None]:
    """The nodes behind `outputs` that were made since `starts`, and None for each edge that leads further."""
    earliest = min([x._node.order for x in starts if x._node is not None])
    waiting, reached = list(map(edge_of, outputs)), set()
    while waiting:
        if (edge := waiting.pop()) is not None and edge not in reached:
            reached.add(edge)
            if isinstance(edge, GradNode) and edge.order >= earliest:
                waiting += edge.edges
                yield edge
            else:
                yield None


class Linearized:
    """Runs `function` on a list of tensors. It returns a list of tensors too, and something that comes along.

    With `tracks`, what comes of it has a history wherever something from outside has, so that transforms nest.
    """

    def __init__(
        self, name: str, function: Callable[[list[Tensor]], tuple[list[Any], Any]], primals: Sequence[Any], tracks: bool
    ) -> None:
        if not primals:
            raise DTypeError(f"{name} has no tensor to differentiate by.")
        for x in primals:
            if not isinstance(x, Tensor) or not x.dtype.is_floating_point:
                found = f"{x.dtype.name} ones" if isinstance(x, Tensor) else type(x).__name__
                repair = "Convert with .float()." if isinstance(x, Tensor) else "Wrap it with gradcore.asarray."
                raise DTypeError(f"{name} differentiates by floating-point tensors, not {found}. {repair}")
        self.name = name
        self.inputs = [started(x, edge_of(x) if tracks else None) for x in primals]
        self._tracks = tracks
        with changed(context, grad_enabled=True, met_no_grad=False, differentiating=name):
            outputs, self.extra = function(list(map(alias, self.inputs)))
            self._end_at(outputs)

    def _end_at(self, outputs: list[Any]) -> None:
        for y in outputs:
            if not isinstance(y, Tensor):
                raise DTypeError(f"{self.name} needs a function that returns tensors, not {type(y).__name__}.")
        self.outputs: list[Tensor] = outputs
        self._met_no_grad = context.met_no_grad
        self._is_nested = self._tracks and None in _history(outputs, self.inputs)

    def check_for_no_grad(self) -> None:
        """PyTorch's tangents pass through a `no_grad` block, and ours cannot."""
        if self._met_no_grad:
            repair = f"Put no_grad() around the call of {self.name} instead, or use detach() for a constant."
            if not all(y.requires_grad for y in self.outputs if y.is_floating_point()):
                raise AutogradError(f"{self.name} cannot follow no_grad(), and an output would get zeros. {repair}")
            warn(f"{self.name} takes what was computed under no_grad() for a constant, unlike PyTorch's. {repair}")

    def released(self, x: Any) -> Any:
        """A value that the function gave, without a history that only this differentiation needed."""
        if isinstance(x, Tensor) and x.requires_grad and not (self._tracks and None in _history([x], self.inputs)):
            return x.detach()
        return x

    def has_only_library_ops(self) -> bool:
        """Whether the way back runs no user's code."""
        nodes = filter(None, _history(self.outputs, self.inputs))
        return not any(node._hooks or node.is_users for node in nodes)

    def values(self) -> list[Tensor]:
        return list(self.outputs) if self._is_nested else [y.detach() for y in self.outputs]

    def _makes_graph(self, vectors: Sequence[Tensor | None]) -> bool:
        return context.grad_enabled and (self._is_nested or any(x is not None and x.requires_grad for x in vectors))

    def _require_alike(self, role: str, vectors: Sequence[Any], tensors: Sequence[Tensor]) -> None:
        for vector, x in zip(vectors, tensors, strict=True):
            if not isinstance(vector, Tensor):
                raise DTypeError(f"{self.name} takes tensors as {role}s, not {type(vector).__name__}.")
            if vector.shape != x.shape:
                raise ShapeError(f"{self.name} got a {role} of shape {vector.shape} for a tensor of shape {x.shape}.")

    def pull(self, cotangents: Sequence[Tensor] | None, retain_graph: bool = True) -> list[Tensor | None]:
        """For each input, the product of vectors like the outputs with the Jacobian; None where that is zero."""
        if cotangents is not None:
            self._require_alike("cotangent", cotangents, self.outputs)
        given: Sequence[Tensor | None] = cotangents or [None] * len(self.outputs)
        seeds = [(y, vector) for y, vector in zip(self.outputs, given, strict=True) if y.requires_grad]
        create_graph = self._makes_graph(given)
        return gradients(seeds, self.inputs, retain_graph or create_graph, create_graph)

    def transposed(self) -> Callable[[Sequence[Tensor]], list[Tensor | None]]:
        """Forward mode: the function that gives, for each output, the Jacobian times vectors like the inputs.

        `pull` is linear in its vectors, so its own way back is that product. Its values are never needed, and so the
        tape never computes them.
        """
        places = [at for at, y in enumerate(self.outputs) if y.requires_grad]
        vectors = [started(ones_like(self.outputs[at]), None) for at in places]
        with changed(context, transposing=True, differentiating=None):
            seeds = [(self.outputs[at], vector) for at, vector in zip(places, vectors, strict=True)]
            pulled = gradients(seeds, self.inputs, True, True)

        def push(tangents: Sequence[Tensor]) -> list[Tensor | None]:
            self._require_alike("tangent", tangents, self.inputs)
            seeds = [(x, t) for x, t in zip(pulled, tangents, strict=True) if x is not None and x.requires_grad]
            found = gradients(seeds, vectors, True, self._makes_graph(tangents)) if seeds else []
            return list(map(dict(zip(places, found, strict=False)).get, range(len(self.outputs))))

        return push

    def jacobian(self, forward_mode: bool = False, chunk_size: int | None = None) -> list[list[Tensor]]:
        """For each output, and in that for each input, the derivatives: in the two's shapes, one after the other."""
        sources, ends = (self.inputs, self.outputs) if forward_mode else (self.outputs, self.inputs)
        product = self.transposed() if forward_mode else self.pull
        spans = list(pairwise(accumulate([x.numel() for x in sources], initial=0)))
        numbers = arange(spans[-1][1], device=sources[0].device)

        def for_one_element(number: Tensor) -> list[Tensor]:
            basis = [
                (numbers[start:stop] == number).to(x).reshape(x.shape)
                for x, (start, stop) in zip(sources, spans, strict=True)
            ]
            return or_zeros(product(basis), ends)

        stacks = vmap(for_one_element, 0, -1 if forward_mode else 0, "same", chunk_size=chunk_size)(numbers)

        def block(output: int, input: int) -> Tensor:
            found: Tensor = (
                stacks[output][..., slice(*spans[input])] if forward_mode else stacks[input][slice(*spans[output])]
            )
            return found.clone().reshape((*self.outputs[output].shape, *self.inputs[input].shape))

        return [[block(output, input) for input in range(len(self.inputs))] for output in range(len(self.outputs))]


def alias(x: Tensor) -> Tensor:
    """Another object for the same tensor, so that `x` keeps its node if this one is changed in place."""
    twin = x.detach()
    twin._node, twin._requires_grad = x._node, True
    return twin


def or_zeros(found: Sequence[Tensor | None], like: Sequence[Tensor]) -> list[Tensor]:
    return [x.new_zeros(x.shape) if each is None else each for each, x in zip(found, like, strict=True)]
