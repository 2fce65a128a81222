"""Ops that users write on tensors, with a gradient of their own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gradcore.core.context import changed, context
from gradcore.core.errors import AutogradError, ShapeError
from gradcore.core.history import Edge, GradNode, edge_of
from gradcore.core.tensor import Tensor
from gradcore.ops.create import zeros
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
        self._constant: tuple[Tensor, ...] = ()
        self._materialize = True

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keep tensors for `saved_tensors`, which refuses any that has since been changed in place."""
        require_tensor("save_for_backward", *[x for x in tensors if x is not None])
        self._saved = [(x, 0 if x is None else x._storage.version) for x in tensors]

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        """What `save_for_backward` was given."""
        for x, version in self._saved:
            if x is not None and x._storage.version != version:
                raise AutogradError(
                    f"A tensor of shape {x.shape} that {self._name} saved for backward was then changed in place. "
                    "Change a clone(), or call backward() before the change."
                )
        return tuple([x for x, _ in self._saved])

    def mark_non_differentiable(self, *outputs: Tensor) -> None:
        """Give these outputs no history."""
        self._constant = outputs

    def set_materialize_grads(self, value: bool) -> None:
        """With False, an output that got no gradient shows None to `backward` instead of zeros."""
        self._materialize = value


def _pattern(x: Any) -> dict[str, Any] | None:
    """All that a gradient must know of a tensor, without keeping its memory alive."""
    return {"size": x.shape, "dtype": x.dtype, "device": x.device} if isinstance(x, Tensor) else None


class _FunctionNode(GradNode):
    """One call. Its outputs' nodes, which are later and so run earlier, leave their gradients in `received`."""

    __slots__ = ("ctx", "function", "inputs", "outputs", "received")

    ctx: FunctionCtx | None
    function: type[Function]
    inputs: list[Any]
    outputs: list[Any]
    received: dict[int, Tensor]

    def backward(self, grad: Tensor) -> Sequence[Tensor | None]:
        ctx, received, self.received = self.ctx, self.received, {}
        if ctx is None:
            raise self.released()
        given = [
            zeros(**like) if position not in received and like and ctx._materialize else received.get(position)
            for position, like in enumerate(self.outputs)
        ]
        with changed(context, grad_enabled=False):
            returned = self.function.backward(ctx, *given)
            grads, count = list(returned) if isinstance(returned, tuple) else [returned], len(self.edges)
            if len(grads) < count or any(extra is not None for extra in grads[count:]):
                raise AutogradError(
                    f"{self.name}.backward returned {len(grads)} gradients for {count} arguments. "
                    "Return one for each, with None for those that need none."
                )
            return [self._fitted(position, grads[position]) for position in range(count)]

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


class _OutputNode(GradNode):
    __slots__ = ("call", "position")

    def __init__(self, call: _FunctionNode, position: int) -> None:
        super().__init__(call.name, [call])
        self.call, self.position = call, position

    def backward(self, grad: Tensor) -> Sequence[Tensor | None]:
        self.call.received[self.position] = grad.clone()
        # The call only has to be woken, and once.
        return [grad if len(self.call.received) == 1 else None]


class Function:
    """Subclass this with static methods `forward(ctx, *args)` and `backward(ctx, *grads)`, and call `apply`.

    With a static `setup_context(ctx, inputs, output)`, `forward` takes no `ctx`. `forward` must leave its arguments
    unchanged.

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

    def __call__(self, *args: Any) -> Any:
        raise AutogradError(f"A Function is not called through an instance. Use {type(self).__name__}.apply(...).")

    @classmethod
    def apply(cls, *args: Any) -> Any:
        """Run `forward`, and have the backward pass run `backward`."""
        edges: list[Edge | None] = [
            edge_of(x) if context.grad_enabled and isinstance(x, Tensor) else None for x in args
        ]
        ctx = FunctionCtx(cls.__name__, tuple([edge is not None for edge in edges]))
        versions = {x._storage: x._storage.version for x, edge in zip(args, edges, strict=True) if edge is not None}
        with changed(context, grad_enabled=False):
            if cls.setup_context is Function.setup_context:
                returned = cls.forward(ctx, *args)
            else:
                returned = cls.forward(*args)
                cls.setup_context(ctx, args, returned)
        if not versions:
            return returned
        if any(storage.version != version for storage, version in versions.items()):
            raise AutogradError(f"{cls.__name__}.forward changed an argument in place. Change a clone() of it.")
        outputs = list(returned) if isinstance(returned, tuple) else [returned]
        call = _FunctionNode(cls.__name__, edges)
        call.function, call.ctx, call.received = cls, ctx, {}
        call.inputs, call.outputs = list(map(_pattern, args)), list(map(_pattern, outputs))
        for position, x in enumerate(outputs):
            if isinstance(x, Tensor):
                # An output that showed an argument's memory could later change it, unseen by autograd.
                result = outputs[position] = x.detach().clone() if x._storage in versions else x.detach()
                if x.dtype.is_floating_point and not any(x is constant for constant in ctx._constant):
                    result._node, result._requires_grad = _OutputNode(call, position), True
        return tuple(outputs) if isinstance(returned, tuple) else outputs[0]
