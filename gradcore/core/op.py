"""Ops: a formula on arrays with its gradients, callable on tensors. `apply` is the one door to the tape."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

from gradcore.core.backend import Backend
from gradcore.core.context import context
from gradcore.core.errors import AutogradError
from gradcore.core.form import form_of
from gradcore.core.history import Edge, GradNode, edge_of, node_order
from gradcore.core.layout import Shape
from gradcore.core.primitives import Array, Formula, Namespace
from gradcore.core.steps import Operation, Step, Update
from gradcore.core.tape import Placed, Tape, tapes
from gradcore.core.tensor import Tensor, showing
from gradcore.core.views import sum_to_shape


def _parameters(function: Formula) -> tuple[str, ...]:
    code = function.__code__
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]


class Gradient(NamedTuple):
    #: The positions of the inputs that the formula gives gradients for.
    inputs: tuple[int, ...]
    formula: Formula
    #: What the formula takes after `xp` and `grad`.
    needs: tuple[str, ...]


class Op(Operation):
    """A formula `forward(xp, *inputs, **options)`. An input is an array, a Python number or None.

    Options are hashable and shape the formula, which may branch on them. Inputs may differ from one run of a
    program to the next, so it may not branch on those, except to ask whether they are None.

    A gradient is a formula `(xp, grad, ...)` whose other parameters name what must be saved for it: an input, an
    option, `out`, `<input>_shape`, or an intermediate in `keeps`, which `forward` then returns after its result.
    It may have the broadcast shape. `forward` must return new memory, not a view of an input.
    """

    public = True

    def __init__(
        self, forward: Formula, *gradients: Formula | None, name: str = "", keeps: Sequence[str] = (), **traits: bool
    ) -> None:
        self.name = name or forward.__name__.strip("_")
        self.forward = forward
        self.inputs = _parameters(forward)[1 : forward.__code__.co_argcount]
        self.keeps = tuple(keeps)
        self.gradients: list[Gradient] = []
        self.differentiable = False
        vars(self).update(traits)
        for input_name, formula in zip(self.inputs, gradients, strict=False):
            if formula is not None:
                self.gradient(input_name)(formula)

    def gradient(self, *inputs: str) -> Callable[[Formula], Formula]:
        """Register the gradient of one input, or of several that share work and are returned as a tuple."""

        def register(formula: Formula) -> Formula:
            positions = tuple(self.inputs.index(name) for name in inputs)
            self.gradients.append(Gradient(positions, formula, _parameters(formula)[2:]))
            self.differentiable = True
            return formula

        return register

    def __call__(self, *inputs: Any, **options: Any) -> Tensor:
        for x in inputs:
            if isinstance(x, Tensor):
                return apply(self, inputs, options, x._form.backend)
        raise TypeError(f"{self.name} needs a tensor.")

    def node(
        self, inputs: Sequence[Any], options: Mapping[str, Any], edges: list[Edge | None], made: Made
    ) -> GradNode | None:
        """What the backward pass does about one call, or None if no gradient comes of it."""
        step = made[1]
        plan = None if step is None else step.way_back
        if plan is None:
            tracked = tuple([edge is not None for edge in edges])
            plan = _way_back(self, tracked, tuple([getattr(x, "shape", ()) for x in inputs]))
            if step is not None:
                step.way_back = plan
        return OpNode(plan, inputs, options, edges, made) if plan.targets else None


def op(*, keeps: Sequence[str] = (), **traits: bool) -> Callable[[Formula], Op]:
    """Make an Op of the decorated formula."""
    return lambda forward: Op(forward, name="", keeps=keeps, **traits)


#: A call's tape, its step there unless it ran at once, and the storages and forms of its results.
Made: TypeAlias = tuple[Tape, Step | None, list[Any], Sequence[Any]]


def apply(op: Op, inputs: Sequence[Any], options: Mapping[str, Any], backend: Backend) -> Tensor:
    """Put an op on the tape of a device, and give a tensor for its result."""
    tape = tapes.on[backend]
    edges: list[Edge | None] = []
    if op.differentiable and context.grad_enabled:
        tracked = False
        for x in inputs:
            edge = None
            if isinstance(x, Tensor) and (x._requires_grad or x._base is not None):
                edge = (x._node or x) if x._base is None else edge_of(x)
                tracked = tracked or edge is not None
            edges.append(edge)
        if not tracked:
            edges = []
    step, storages, forms = tape.record(op, inputs, options, edges)
    result = showing(storages[0], forms[0])
    if edges and result.dtype.is_floating_point:
        node = op.node(inputs, options, edges, (tape, step, storages, forms))
        if node is not None:
            result._node, result._requires_grad = node, True
            if tape.position is step:
                tape.marks[node] = step
    return result


def from_array(array: Array, backend: Backend) -> Tensor:
    """A tensor for a new array that nobody else holds, in the arena that is in use."""
    tape = tapes.on[backend]
    array = backend.settle(array, tape.arena)
    return showing(tape.adopt(array), form_of(backend, array.shape, backend.dtype_of(array)))


class _WayBack(Operation):
    """The gradients that an op owes to the inputs that want them, as one formula."""

    def __init__(self, op: Op, tracked: tuple[bool, ...], shapes: tuple[Shape, ...]) -> None:
        self.op, self.name, self.shapes = op, f"the gradient of {op.name}", shapes
        self.gradients = [g for g in op.gradients if any(tracked[position] for position in g.inputs)]
        #: The inputs that get a gradient, in the order of the formula's results.
        self.targets = [position for g in self.gradients for position in g.inputs if tracked[position]]
        needs, results = {name for g in self.gradients for name in g.needs}, ("out", *op.keeps)
        self.saved_inputs = [position for position, name in enumerate(op.inputs) if name in needs]
        self.saved_results = [position for position, name in enumerate(results) if name in needs]
        self.names = [op.inputs[at] for at in self.saved_inputs] + [results[at] for at in self.saved_results]
        self.known = {f"{name}_shape": tuple(shape) for name, shape in zip(op.inputs, shapes, strict=False)}

    def forward(self, xp: Namespace, grad: Array, /, *saved: Any, **options: Any) -> tuple[Array, ...]:
        known, grads = self.known | options | dict(zip(self.names, saved, strict=True)), []
        for inputs, formula, needs in self.gradients:
            values = formula(xp, grad, *[known[name] for name in needs])
            for position, value in zip(inputs, values if len(inputs) > 1 else (values,), strict=True):
                if position in self.targets:
                    shape = tuple(self.shapes[position])
                    grads.append(value if value.shape == shape else sum_to_shape(xp, value, shape))
        return tuple(grads)


_way_back = lru_cache(maxsize=2048)(_WayBack)


class OpNode(GradNode):
    __slots__ = ("marks", "options", "plan", "saved", "step")

    def __init__(
        self, plan: _WayBack, inputs: Sequence[Any], options: Mapping[str, Any], edges: list[Edge | None], made: Made
    ) -> None:
        tape, self.step, storages, forms = made
        self.name, self.edges, self.order, self._hooks = plan.op.name, edges, next(node_order), ()
        self.plan, self.options = plan, options
        self.marks = tape.marks if tape.position is self.step else None
        # Storages and not tensors, which can be given other memory, and would keep their own history alive.
        saved: list[Any] = []
        for at in plan.saved_inputs:
            x = inputs[at]
            saved.append((x._storage, x._form, x._storage.version) if isinstance(x, Tensor) else x)
        for at in plan.saved_results:
            saved.append(storages[at] and (storages[at], forms[at], 0))
        self.saved: list[Any] | None = saved

    def backward(self, grad: Tensor) -> Sequence[Tensor | None]:
        if self.saved is None:
            raise self.released()
        plan, operands = self.plan, [self._restored(value) for value in self.saved]
        tape = tapes.on[grad._form.backend]
        if self.marks is tape.marks and self.step is not None:
            for n, at in enumerate(plan.saved_inputs):
                operands[n] = Placed(operands[n], self.step.operands[at], self.marks)
        _, storages, forms = tape.record(plan, [grad, *operands], self.options)
        grads: list[Tensor | None] = [None] * len(self.edges)
        for position, storage, form in zip(plan.targets, storages, forms, strict=True):
            grads[position] = showing(storage, form)
        return grads

    def _restored(self, saved: Any) -> Any:
        if type(saved) is not tuple:
            return saved
        storage, form, version = saved
        if storage.version != version:
            raise AutogradError(
                f"A tensor of shape {form.whole.shape} that the gradient of {self.name} needs was changed in place "
                "after the forward pass. Change a clone(), or call backward() before the change or optimizer step."
            )
        return showing(storage, form)

    def release(self) -> None:
        if self.saved and tuple in map(type, self.saved):
            self.saved = None


def evaluate(operation: Operation, *operands: Any, **options: Any) -> list[Any]:
    """A tensor, or None, for each result of an operation that autograd does not follow."""
    backend = next(x._form.backend for x in operands if isinstance(x, Tensor))
    _, storages, forms = tapes.on[backend].record(operation, operands, options)
    return [storage and showing(storage, form) for storage, form in zip(storages, forms, strict=True)]


def update_each(update: Update, rows: Sequence[Sequence[Any]], *shared: Any, **options: Any) -> None:
    """Write in place on each row of operands. The first of every row is a tensor, and all are on one device."""
    if rows:
        tapes.on[rows[0][0]._form.backend].write(update, rows, shared, options)
