"""The way back through one op: what must be saved, and the one formula that gives its inputs' gradients."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from gradcore.core.errors import AutogradError
from gradcore.core.layer import Unsupported, below, listed
from gradcore.core.layout import Shape
from gradcore.core.primitives import Array, Namespace
from gradcore.core.pullback import Pullback, pull_back
from gradcore.core.steps import Operation
from gradcore.core.views import sum_to_shape

if TYPE_CHECKING:
    from gradcore.core.op import Op


class Plan(Operation):
    """Its formula takes a gradient for each of the op's outputs, then the saved inputs, then the saved results."""

    #: The inputs that get a gradient, in the order of the formula's results.
    targets: Sequence[int]
    saved_inputs: Sequence[int]
    saved_results: list[int] | tuple[()] = ()
    #: Whether it reads an intermediate that has a slope. To be differentiated, it must then start from the inputs.
    recomputes = False
    #: The inputs that are saved only for that.
    spare_inputs: Sequence[int] = ()
    #: The spare inputs, and then the saved ones.
    held_inputs: list[int]
    #: The formula as an op, for a backward pass that makes a graph.
    as_op: Op | None = None

    def __init__(self, op: Op, shapes: tuple[Shape, ...] = (), sloped: tuple[bool, ...] = ()) -> None:
        self.op, self.name, self.converts = op, f"the gradient of {op.name}", op.converts
        self.shapes, self.sloped = shapes, sloped
        self._narrowed: dict[tuple[bool, ...], Plan] = {}

    def narrowed(self, needed: tuple[bool, ...]) -> Plan:
        """The plan for only some of the inputs."""
        if needed not in self._narrowed:
            self._narrowed[needed] = self.op.plan(needed, self.shapes, self.sloped)
        return self._narrowed[needed]


class ByFormulas(Plan):
    """From the gradient formulas that were written beside the op."""

    def __init__(self, op: Op, tracked: tuple[bool, ...], shapes: tuple[Shape, ...], sloped: tuple[bool, ...]) -> None:
        """`sloped` says which of the op's `keeps` are floating-point."""
        super().__init__(op, shapes, sloped)
        self.gradients = [g for g in op.gradients if any(any(tracked[at : at + 1]) for at in g.inputs)]
        self.targets = [at for g in self.gradients for at in g.inputs if any(tracked[at : at + 1])]
        needs, results = {name for g in self.gradients for name in g.needs}, (*["out"] * op.outputs, *op.keeps)
        self.saved_inputs = [at for at, name in enumerate(op.inputs) if name in needs]
        self.saved_results = [at for at, name in enumerate(results) if name in needs]
        self.names = [op.inputs[at] for at in self.saved_inputs] + [results[at] for at in self.saved_results]
        self.known = {f"{name}_shape": tuple(shape) for name, shape in zip(op.inputs, shapes, strict=False)}
        if any(has_slope and name in needs for name, has_slope in zip(op.keeps, sloped, strict=False)):
            self.recomputes = True
            self.spare_inputs = [at for at in range(len(shapes)) if at not in self.saved_inputs]
        self.held_inputs = [*self.spare_inputs, *self.saved_inputs]

    def forward(self, xp: Namespace, /, *operands: Any, **options: Any) -> tuple[Array, ...]:
        count = self.op.outputs
        grad, saved = operands[0] if count == 1 else operands[:count], operands[count:]
        known, grads = self.known | options | dict(zip(self.names, saved, strict=True)), []
        if count > 1:
            known["out"] = saved[len(self.saved_inputs) :][:count]
        for inputs, formula, needs in self.gradients:
            if self.op.bilinear and isinstance(xp, Pullback) and inputs in ((0,), (1,)):
                values = self._of_a_factor(xp, inputs[0], grad, known, options)
            else:
                values = formula(xp, grad, *[known[name] for name in needs])
            for position, value in zip(inputs, values if len(inputs) > 1 else (values,), strict=True):
                if position in self.targets:
                    shape = tuple(self.shapes[position])
                    grads.append(value if value.shape == shape else sum_to_shape(xp, value, shape))
        return tuple(grads)

    def _of_a_factor(self, xp: Pullback, at: int, grad: Any, known: dict[str, Any], options: dict[str, Any]) -> Array:
        """The gradient of one factor of a product, with the op's own formulas as its two transposes."""
        op, inner, other = self.op, xp.inner, known[self.op.inputs[1 - at]]

        def gradient(of: int, **more: Array) -> Array:
            _, formula, needs = next(g for g in op.gradients if g.inputs == (of,))
            return formula(inner, grad.array, *[below((known | more)[name]) for name in needs])

        def product(factor: Array) -> Array:
            factors = (other.array, factor) if at else (factor, other.array)
            return op.forward(inner, *factors, *[None] * (len(self.shapes) - 2), **options)

        return xp.linear(gradient(at), (grad, product), (other, lambda x: gradient(1 - at, **{op.inputs[at]: x})))

    def from_inputs(self, xp: Namespace, /, *operands: Any, **options: Any) -> tuple[Array, ...]:
        """`forward`, given the gradients, every input and the saved outputs. It computes the intermediates again."""
        count, end = self.op.outputs, self.op.outputs + len(self.shapes)
        inputs, outputs = operands[count:end], operands[end:]
        results = listed(self.op.forward(xp, *inputs, **options))
        saved = [outputs[at] if at < count else results[at] for at in self.saved_results]
        return self.forward(xp, *operands[:count], *[inputs[at] for at in self.saved_inputs], *saved, **options)


class ByPullback(Plan):
    """From differentiating the op's own formula, which is mostly another op's gradient."""

    def __init__(self, op: Op, tracked: tuple[bool, ...]) -> None:
        super().__init__(op)
        self.targets = [at for at, wanted in enumerate(tracked) if wanted]
        self.saved_inputs = self.held_inputs = list(range(len(tracked)))

    def forward(self, xp: Namespace, /, *operands: Any, **options: Any) -> tuple[Array, ...]:
        grads, inputs = operands[: self.op.outputs], operands[self.op.outputs :]
        try:
            return pull_back(xp, partial(self.op.forward, **options), inputs, self.targets, grads)
        except Unsupported as lack:
            raise AutogradError(
                f"There is no derivative of {self.op.name}, which uses {lack}. "
                "Compose it from other ops, or detach() what need not be differentiated."
            ) from None
