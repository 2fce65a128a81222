"""Ops that users write on tensors, with a gradient of their own."""

from __future__ import annotations

import functools
import inspect
import weakref
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

from gradcore.core.batched import Level, levels_among
from gradcore.core.context import changed, context
from gradcore.core.errors import AutogradError, DTypeError, ShapeError
from gradcore.core.history import Edge, GradNode, ResultNode, edge_of
from gradcore.core.mapped import all_with_sharing, enter, leave, spread
from gradcore.core.tensor import Tensor
from gradcore.core.trees import tupled_like, untupled
from gradcore.ops.create import zeros
from gradcore.ops.inplace import assign
from gradcore.ops.operands import require_tensor
from gradcore.ops.reduce import sum_to_size


class FunctionCtx:
    """What `forward` hands to `backward`. Other values than tensors may be set on it as attributes.

    `needs_input_grad` says for each argument whether its gradient is wanted.
    """

    def __init__(self, name: str, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self._name = name
        self._saved: list[tuple[Tensor | None, int]] = []
        self._saved_for_forward: list[tuple[Tensor | None, int]] = []
        self._constant: tuple[Tensor, ...] = ()
        self._dirty: tuple[Tensor, ...] = ()
        self._materialize = True
        #: While `backward` or `jvp` runs: the saved tensors that it is to see.
        self._shown: Callable[[], tuple[Any, ...]] | None = None

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keep tensors for `saved_tensors`, which refuses any that has since been changed in place."""
        self._saved = _with_versions("save_for_backward", tensors)

    def save_for_forward(self, *tensors: Tensor | None) -> None:
        """Keep tensors for the `saved_tensors` of `jvp`."""
        self._saved_for_forward = _with_versions("save_for_forward", tensors)

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        """What `save_for_backward` was given."""
        return self._unchanged(self._saved) if self._shown is None else self._shown()

    def _unchanged(self, saved: Sequence[tuple[Tensor | None, int]]) -> tuple[Any, ...]:
        for x, version in saved:
            if x is not None and x._storage.version != version:
                raise AutogradError(
                    f"A tensor of shape {x.shape} that {self._name} saved for backward was then changed in place. "
                    "Change a clone(), or call backward() before the change."
                )
        return tuple([x for x, _ in saved])

    def mark_dirty(self, *arguments: Tensor) -> None:
        """Say that `forward` changes these arguments in place. It must return them too."""
        self._dirty = arguments

    def mark_non_differentiable(self, *outputs: Tensor) -> None:
        """Give these outputs no history."""
        self._constant = outputs

    def set_materialize_grads(self, value: bool) -> None:
        """With False, an output that got no gradient shows None to `backward` instead of zeros."""
        self._materialize = value


def _with_versions(name: str, tensors: Sequence[Tensor | None]) -> list[tuple[Tensor | None, int]]:
    require_tensor(name, *[x for x in tensors if x is not None])
    return [(x, 0 if x is None else x._storage.version) for x in tensors]


def _pattern(x: Any) -> dict[str, Any] | None:
    """All that a gradient must know of a tensor, without keeping its memory alive."""
    return {"size": x.shape, "dtype": x.dtype, "device": x.device} if isinstance(x, Tensor) else None


def _with_history(x: Tensor, node: GradNode) -> Tensor:
    x = x.detach()
    x._node, x._requires_grad = node, True
    return x


class _DeadEnd(GradNode):
    """Behind a gradient that a Function computed where autograd could not follow."""

    __slots__ = ("values",)

    def __init__(self, name: str, edges: Sequence[Edge | None], values: Tensor) -> None:
        super().__init__(name, edges)
        self.values = values

    def backward(self, grad: Tensor) -> Sequence[None]:
        if self.values._storage.levels or self.values.any():  # Zeros are what a step function's gradient should be.
            raise AutogradError(
                f"{self.name}.backward cannot be differentiated: it is once_differentiable, or leaves autograd. Write "
                "it with tensor ops, or as another Function. For forward mode, a static method jvp will do."
            )
        return [None] * len(self.edges)


class _FunctionNode(GradNode):
    """One call. It gets the gradients of its outputs by position."""

    __slots__ = ("ctx", "function", "inputs", "outputs", "results", "saved_outputs")
    is_users = True

    ctx: FunctionCtx | None
    function: type[Function]
    inputs: list[Any]
    outputs: list[Any]
    results: dict[int, weakref.ref[ResultNode]]
    #: The position among the outputs of each saved tensor that is one, by its id.
    saved_outputs: dict[int, int]

    def edge_of_result(self, position: int) -> ResultNode:
        node = self.results[position]() if position in self.results else None
        if node is None:
            node = ResultNode(self, position)
            self.results[position] = weakref.ref(node)
        return node

    def _call(self, method: Callable[..., Any], *arguments: Any, forward_mode: bool = False) -> list[Any]:
        """Run `backward` or `jvp`, which sees a saved output with that output's history."""
        if (ctx := self.ctx) is None:
            raise self.released()

        def shown() -> tuple[Any, ...]:
            tensors = ctx._unchanged(ctx._saved_for_forward if forward_mode else ctx._saved)
            places = [self.saved_outputs.get(id(x)) for x in tensors]
            pairs = zip(tensors, places, strict=True)
            return tuple([x if at is None else _with_history(x, self.edge_of_result(at)) for x, at in pairs])

        attributes = {
            name: _with_history(x, self.edge_of_result(self.saved_outputs[id(x)]))
            for name, x in vars(ctx).items()
            if id(x) in self.saved_outputs
        }
        with changed(ctx, _shown=shown, **attributes), changed(context, differentiating=None):
            return untupled(method(ctx, *arguments))

    def backward(self, grad: dict[int, Tensor]) -> Sequence[Tensor | None]:
        materialize = self.ctx is not None and self.ctx._materialize
        given = [
            grad[position].clone() if position in grad else zeros(**like) if like and materialize else None
            for position, like in enumerate(self.outputs)
        ]
        grads, count = self._call(self.function.backward, *given), len(self.edges)
        if len(grads) < count or any(extra is not None for extra in grads[count:]):
            raise AutogradError(
                f"{self.name}.backward returned {len(grads)} gradients for {count} arguments. "
                "Return one for each, with None for those that need none."
            )
        return [self._fitted(position, grads[position]) for position in range(count)]

    def backward_with_graph(self, grad: dict[int, Tensor], needed: Sequence[bool]) -> Sequence[Tensor | None]:
        if context.transposing and self.function.jvp is not Function.jvp:
            return self._transpose_of_jvp(grad)
        # Given a history, the gradients that come in show whether autograd could follow them to those that go out.
        grad = {at: x if x.requires_grad else _with_history(x, GradNode(self.name, ())) for at, x in grad.items()}
        sources = [*self.edges, *map(edge_of, grad.values())]
        return [
            x if x is None or x.requires_grad else _with_history(x, _DeadEnd(self.name, sources, x))
            for x in self.backward(grad)
        ]

    def _transpose_of_jvp(self, grad: dict[int, Tensor]) -> Sequence[Tensor | None]:
        """Gradients whose values nobody will read, and whose own backward pass is the Function's `jvp`."""
        call = _Tangents(self, grad)
        return [
            None if edge is None else _with_history(zeros(**like), ResultNode(call, position))
            for position, (edge, like) in enumerate(zip(self.edges, self.inputs, strict=True))
        ]

    def _fitted(self, position: int, grad: Tensor | None) -> Tensor | None:
        if grad is None or self.edges[position] is None:
            return None
        name, like = f"{self.name}.backward", self.inputs[position]
        require_tensor(name, grad)
        try:
            return sum_to_size(grad, like["size"]).to(like["device"], like["dtype"]).clone()
        except ShapeError:
            raise ShapeError(
                f"{name} returned a gradient of shape {grad.shape} for argument {position}, of shape {like['size']}."
            ) from None

    def release(self) -> None:
        if self.ctx is not None and self.ctx._saved:
            self.ctx = None


class _Tangents(GradNode):
    __slots__ = ("call", "positions")

    def __init__(self, call: _FunctionNode, grad: dict[int, Tensor]) -> None:
        super().__init__(call.name, list(map(edge_of, grad.values())))
        self.call, self.positions = call, list(grad)

    def backward(self, grad: dict[int, Tensor]) -> Sequence[Tensor | None]:
        call = self.call
        given = [grad[at].clone() if at in grad else like and zeros(**like) for at, like in enumerate(call.inputs)]
        tangents = call._call(call.function.jvp, *given, forward_mode=True)
        if len(tangents) != len(call.outputs):
            raise AutogradError(f"{self.name}.jvp returned {len(tangents)} tangents for {len(call.outputs)} outputs.")
        return [tangents[position] for position in self.positions]


def once_differentiable(fn: Callable[..., Any]) -> Callable[..., Any]:
    """For a Function's `backward` that must not be tracked. A second derivative through it then raises."""

    @functools.wraps(fn)
    def untracked(*args: Any) -> Any:
        with changed(context, grad_enabled=False):
            returned = fn(*args)
        return tupled_like(returned, [x.detach() if isinstance(x, Tensor) else x for x in untupled(returned)])

    return untracked


class Function:
    """Subclass this with static methods `forward(ctx, *args)` and `backward(ctx, *grads)`, and call `apply`.

    With a static `setup_context(ctx, inputs, output)`, `forward` takes no `ctx`. A `backward` that is written with
    tensor ops gives higher derivatives too, if all that it reads are arguments and outputs. Forward mode uses `jvp` if
    there is one, and `vmap` runs the methods on samples unless there is a `vmap`.

    ```python
    import gradcore

    class Cube(gradcore.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x**3

        @staticmethod
        def backward(ctx, grad):
            return grad * 3 * ctx.saved_tensors[0] ** 2

    assert gradcore.autograd.gradcheck(Cube.apply, gradcore.randn(3).double().requires_grad_())
    ```
    """

    @staticmethod
    def forward(*args: Any, **kwargs: Any) -> Any:
        """Compute a tensor, or a tuple of outputs. Nothing here is tracked."""
        raise AutogradError("A Function needs a static method forward(ctx, *args).")

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        """Save what `backward` needs, if `forward` is to take no `ctx`."""

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Any) -> Any:
        """From a gradient for each output, return one, or None, for each argument."""
        raise AutogradError(f"{ctx._name} needs a static method backward(ctx, *grads).")

    @staticmethod
    def jvp(ctx: Any, *grad_inputs: Any) -> Any:
        """From a tangent for each argument, return one for each output."""
        raise AutogradError(f"{ctx._name} has no static method jvp(ctx, *tangents).")

    @staticmethod
    def vmap(info: Any, in_dims: tuple[int | None, ...], *args: Any) -> Any:
        """From arguments with `info.batch_size` samples along `in_dims`, return the outputs and their dimensions."""
        raise AutogradError("This Function has no static method vmap(info, in_dims, *args).")

    def __call__(self, *args: Any) -> Any:
        raise AutogradError(f"A Function is not called through an instance. Use {type(self).__name__}.apply(...).")

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        """Run `forward`, and have the backward pass run `backward`. Keywords need a `setup_context`."""
        if cls.setup_context is not Function.setup_context:
            bound = inspect.signature(cls.forward).bind(*args, **kwargs)
            bound.apply_defaults()
            args, kwargs = bound.args, bound.kwargs
        if kwargs:
            raise DTypeError(f"{cls.__name__}.apply got {', '.join(kwargs)} by keyword. Pass it by position.")
        if cls.vmap is not Function.vmap and (levels := levels_among(args)):
            return cls._by_its_own_vmap(args, levels[-1])
        edges: list[Edge | None] = [
            edge_of(x) if context.grad_enabled and isinstance(x, Tensor) else None for x in args
        ]
        ctx = FunctionCtx(cls.__name__, tuple([edge is not None for edge in edges]))
        with changed(context, grad_enabled=False):
            if cls.setup_context is Function.setup_context:
                returned = cls.forward(ctx, *args)
            else:
                returned = cls.forward(*args)
                cls.setup_context(ctx, args, returned)
        if not any(ctx.needs_input_grad):
            return returned
        outputs = untupled(returned)
        levels = levels_among([*args, *outputs])
        call = _FunctionNode(cls.__name__, all_with_sharing(edges, args, levels))
        call.function, call.ctx, call.results, call.saved_outputs = cls, ctx, {}, {}
        call.inputs, call.outputs = list(map(_pattern, args)), list(map(_pattern, outputs))
        for position, x in enumerate(outputs):
            if isinstance(x, Tensor):
                outputs[position] = _output(call, ctx, position, x, args)
        return tupled_like(returned, outputs)

    @classmethod
    def _by_its_own_vmap(cls, args: Sequence[Any], level: Level) -> Any:
        dims = tuple([0 if isinstance(x, Tensor) and level in x._storage.levels else None for x in args])
        batches = [x if dim is None else leave(x, 0, level) for x, dim in zip(args, dims, strict=True)]
        info = SimpleNamespace(batch_size=level.size, randomness=level.randomness)
        returned, out_dims = cls.vmap(info, dims, *batches)
        outputs = untupled(returned)
        pairs = zip(outputs, out_dims if isinstance(out_dims, tuple) else [out_dims] * len(outputs), strict=True)
        return tupled_like(returned, [x if dim is None else enter(x, dim % x.ndim, level) for x, dim in pairs])


def _output(call: _FunctionNode, ctx: FunctionCtx, position: int, x: Tensor, args: Sequence[Any]) -> Tensor:
    """What `forward` returned at `position`, with its history."""
    tensors = [argument for argument in args if isinstance(argument, Tensor)]
    # An output that showed an argument's memory could later change it, unseen by autograd.
    is_shared = any(x._storage is argument._storage for argument in tensors)
    result = spread(x.detach(), levels_among(tensors))
    result = result.clone() if is_shared or result._storage is not x._storage else result
    if not x.dtype.is_floating_point or any(x is constant for constant in ctx._constant):
        return result
    result = _with_history(result, call.edge_of_result(position))
    is_dirty = any(x is argument for argument in ctx._dirty)
    if is_dirty or not any(x is argument for argument in tensors):
        values = result.detach() if is_dirty else x
        for saved in (ctx._saved, ctx._saved_for_forward):
            for at in [at for at, (kept, _) in enumerate(saved) if kept is x]:
                saved[at] = (values, values._storage.version) if is_dirty else saved[at]
                call.saved_outputs[id(values)] = position
        if not is_dirty and any(x is kept for kept in vars(ctx).values()):
            call.saved_outputs[id(x)] = position
    return assign(f"{call.name}.forward", x, result) if is_dirty else result
