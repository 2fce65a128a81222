"""Ops: a formula on arrays with its gradients, callable on tensors. `apply` is the one door to the tape.

shortcuts.c follows `Op.__call__`, `apply` and the making of an `OpNode`. Change both together.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

from gradcore.core import batched
from gradcore.core.backend import Backend
from gradcore.core.context import context
from gradcore.core.errors import AutogradError
from gradcore.core.form import form_of
from gradcore.core.history import Edge, GradNode, ResultNode, edge_of, node_order
from gradcore.core.layout import Shape
from gradcore.core.mapped import after_summing, all_with_sharing, levels_to_sum, without_sharing
from gradcore.core.plans import ByFormulas, ByPullback, Plan
from gradcore.core.primitives import Array, Formula
from gradcore.core.pullback import ops_by_name
from gradcore.core.steps import Operation, Step, Update
from gradcore.core.tape import Placed, Tape, tapes
from gradcore.core.tensor import Tensor, showing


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

    With several `outputs`, `grad` and `out` are tuples, and an output that was not used has None for its gradient.
    """

    public = True
    #: Whether its gradients come from differentiating `forward`, in place of formulas.
    derived = False
    #: Whether it is a product of its first two inputs, to which the others only add. Its second derivatives are then
    #: its own formulas again, which for a convolution is much less work than transposing them.
    bilinear = False
    #: How many of its first inputs it is linear in, taken together.
    linear_inputs = 0

    def __init__(
        self,
        forward: Formula,
        *gradients: Formula | None,
        name: str = "",
        keeps: Sequence[str] = (),
        outputs: int = 1,
        **traits: bool,
    ) -> None:
        self.name = name or forward.__name__.strip("_")
        self.forward = forward
        self.inputs = _parameters(forward)[1 : forward.__code__.co_argcount]
        self.keeps, self.outputs = tuple(keeps), outputs
        self.gradients: list[Gradient] = []
        self.differentiable = traits.get("derived", False)
        vars(self).update(traits)
        ops_by_name.setdefault((self.name, len(self.inputs)), self)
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
        if options:
            _read_settings(options)
        for x in inputs:
            if isinstance(x, Tensor):
                return apply(self, inputs, options, x._form.backend)
        raise TypeError(f"{self.name} needs a tensor.")

    def results(self, *inputs: Any, **options: Any) -> list[Any]:
        """A tensor for each of the outputs, and then one without history, or None, for each of `keeps`."""
        _read_settings(options)
        tape = tapes.on[next(x._form.backend for x in inputs if isinstance(x, Tensor))]
        tracks = self.differentiable and context.grad_enabled
        edges = [edge_of(x) if tracks and isinstance(x, Tensor) else None for x in inputs]
        return _apply_jointly(self, inputs, options, edges, tape)

    def plan(self, tracked: tuple[bool, ...], shapes: tuple[Shape, ...], sloped: tuple[bool, ...]) -> Plan:
        """The way back to the `tracked` inputs. `sloped` says which of `keeps` are floating-point."""
        return _by_pullback(self, tracked) if self.derived else _by_formulas(self, tracked, shapes, sloped)

    def node(
        self, inputs: Sequence[Any], options: Mapping[str, Any], edges: list[Edge | None], made: Made
    ) -> GradNode | None:
        """What the backward pass does about one call, or None if no gradient comes of it."""
        step = made[1]
        plan = None if step is None else step.way_back
        if plan is None:
            plan = self.plan(
                tuple([edge is not None for edge in edges]),
                tuple([getattr(x, "shape", ()) for x in inputs]),
                tuple([form is not None and form.dtype.is_floating_point for form in made[3][self.outputs :]]),
            )
            if step is not None:
                step.way_back = plan
        return OpNode(plan, inputs, options, edges, made) if plan.targets else None


_by_formulas, _by_pullback = lru_cache(maxsize=2048)(ByFormulas), lru_cache(maxsize=2048)(ByPullback)


def op(*, keeps: Sequence[str] = (), outputs: int = 1, **traits: bool) -> Callable[[Formula], Op]:
    """Make an Op of the decorated formula."""
    return lambda forward: Op(forward, name="", keeps=keeps, outputs=outputs, **traits)


#: A call's tape, its step there unless it ran at once, and the storages and forms of its results.
Made: TypeAlias = tuple[Tape, Step | None, list[Any], Sequence[Any]]


def _read_settings(options: dict[str, Any]) -> None:
    """As in PyTorch, a tensor of one element serves as a number. A step's key must hold the number."""
    for name, value in options.items():
        if isinstance(value, Tensor):
            options[name] = value.item()


def apply(op: Op, inputs: Sequence[Any], options: Mapping[str, Any], backend: Backend) -> Tensor:
    """Put an op on the tape of a device, and give a tensor for its result."""
    tape = tapes.on[backend]
    edges: list[Edge | None] = []
    if op.differentiable and context.grad_enabled:
        tracked = False
        for x in inputs:
            edge = None
            if isinstance(x, Tensor):
                if x._base is not None:
                    edge = edge_of(x)
                    tracked = tracked or edge is not None
                elif x._requires_grad:
                    edge, tracked = x._node or x, True
            edges.append(edge)
        if not tracked:
            edges = []
    step, storages, forms = tape.record(op, inputs, options, edges)
    result = showing(storages[0], forms[0])
    if edges and result.dtype.is_floating_point:
        if step is None:
            edges = all_with_sharing(edges, inputs, result._storage.levels)
        node = op.node(inputs, options, edges, (tape, step, storages, forms))
        if node is not None:
            result._node, result._requires_grad = node, True
            if tape.position is step:
                tape.marks[node] = step
    return result


def _apply_jointly(
    op: Op,
    inputs: Sequence[Any],
    options: Mapping[str, Any],
    edges: list[Edge | None],
    tape: Tape,
    summed: Sequence[batched.Levels] = (),
    placed: Sequence[Any] = (),
) -> list[Any]:
    """`apply`, for all of an op's results. Under `vmap`, each may be `summed` over some levels' samples.

    `placed` is the inputs again, with where the tape already has some of them.
    """
    is_tracked = any(edge is not None for edge in edges)
    if any(summed):
        step, storages, forms = batched.record(tape, op, inputs, options, summed)
    else:
        step, storages, forms = tape.record(op, placed or inputs, options, edges if is_tracked else ())
    results = [form and showing(storage, form) for storage, form in zip(storages, forms, strict=True)]
    if not is_tracked:
        return results
    if step is None:
        edges = all_with_sharing(edges, inputs, batched.levels_among(inputs))
    node: Any = op.node(inputs, options, edges, (tape, step, storages, forms))
    if node is not None:
        if tape.position is step:
            tape.marks[node] = step
        if op.outputs > 1:
            node.results = {}
        for position, x in enumerate(results[: op.outputs]):
            if x is not None and x.dtype.is_floating_point:
                edge = node if op.outputs == 1 else node.edge_of_result(position, tape)
                x._node = after_summing(edge, summed[position]) if summed and summed[position] else edge
                x._requires_grad = True
    return results


def from_array(array: Array, backend: Backend) -> Tensor:
    """A tensor for a new array that nobody else holds, in the arena that is in use."""
    tape = tapes.on[backend]
    array = backend.settle(array, tape.arena)
    return showing(tape.adopt(array), form_of(backend, array.shape, backend.dtype_of(array)))


class OpNode(GradNode):
    __slots__ = ("marks", "options", "plan", "results", "saved", "step")

    #: Of an op with several outputs: their nodes, which keep this one alive and not the reverse.
    results: dict[int, weakref.ref[ResultNode]]

    def __init__(
        self, plan: Plan, inputs: Sequence[Any], options: Mapping[str, Any], edges: list[Edge | None], made: Made
    ) -> None:
        tape, self.step, storages, forms = made
        self.name, self.order, self._hooks = plan.op.name, next(node_order), ()
        self.plan, self.options, self.edges = plan, options, edges
        self.marks = tape.marks if tape.position is self.step else None
        # Storages and not tensors, which can be given other memory, and would keep their own history alive.
        saved: list[Any] = []
        for at in plan.held_inputs:
            x = inputs[at]
            saved.append((storage := x._storage, x._form, storage.version) if isinstance(x, Tensor) else x)
        for at in plan.saved_results:
            saved.append(forms[at] and (storages[at], forms[at], 0))
        self.saved: list[Any] | None = saved
        if context.keeper is not None:
            context.keeper.note(self)

    def edge_of_result(self, position: int, tape: Tape) -> GradNode:
        if self.plan.op.outputs == 1:
            return self
        node = self.results[position]() if position in self.results else None
        if node is None:
            node = ResultNode(self, position)
            self.results[position] = weakref.ref(node)
            tape.track(node, (ResultNode, position))
        return node

    def _received(self, grad: Any) -> tuple[list[Any], Tape]:
        """A gradient, or None, for each output; and their tape."""
        if self.saved is None:
            raise self.released()
        if type(grad) is not dict:
            return [grad], tapes.on[grad._form.backend]
        return list(map(grad.get, range(self.plan.op.outputs))), tapes.on[next(iter(grad.values()))._form.backend]

    def backward(self, grad: Any) -> Sequence[Tensor | None]:
        (received, tape), plan = self._received(grad), self.plan
        saved = [self._restored(value) for value in self.saved[len(plan.spare_inputs) :]]  # type: ignore[index]
        if self.marks is tape.marks and self.step is not None:
            for n, at in enumerate(plan.saved_inputs):
                saved[n] = Placed(saved[n], self.step.operands[at], self.marks)
        if self.step is None and (summed := self._summed(plan)):
            _, storages, forms = batched.record(tape, plan, received + saved, self.options, summed)
        else:
            step, storages, forms = tape.record(plan, received + saved, self.options)
            if step is not None:
                step.gradient_of = self.step
        grads: list[Tensor | None] = [None] * len(self.edges)
        for position, storage, form in zip(plan.targets, storages, forms, strict=True):
            grads[position] = showing(storage, form)
        return grads

    def backward_with_graph(self, grad: Any, needed: Sequence[bool]) -> Sequence[Tensor | None]:
        """The way back is one more op, on the gradient and on the saved values with the history that they had."""
        (operands, tape), whole = self._received(grad), self.plan
        plan = whole.narrowed(tuple(needed))
        grads: list[Tensor | None] = [None] * len(self.edges)
        if not plan.targets:
            return grads
        assert self.saved is not None
        inputs = dict(zip(whole.held_inputs, self.saved, strict=False))
        results = dict(zip(whole.saved_results, self.saved[len(inputs) :], strict=True))
        edges = [None if x is None else edge_of(x) for x in operands]
        # The transpose of a linear map does not depend on what the map was applied to. Forward mode is full of those.
        idle = plan.op.linear_inputs if max(plan.targets) < plan.op.linear_inputs else 0
        placed, places = list(operands), self.step.operands if self.step and self.marks is tape.marks else None
        for at in range(len(self.edges)) if plan.recomputes else plan.saved_inputs:
            operands.append(x := self._restored(inputs[at]))
            placed.append(x if places is None else Placed(x, places[at], self.marks))
            edges.append(None if at < idle else without_sharing(self.edges[at]))
        for at in plan.saved_results:
            if at < plan.op.outputs or not plan.recomputes:
                operands.append(x := self._restored(results[at]))
                placed.append(x)
                has_history = at < plan.op.outputs and x is not None and x.dtype.is_floating_point
                edges.append(self.edge_of_result(at, tape) if has_history else None)
        found = _apply_jointly(_as_op(plan), operands, self.options, edges, tape, self._summed(plan), placed)
        for position, x in zip(plan.targets, found, strict=True):
            grads[position] = x
        return grads

    def _summed(self, plan: Plan) -> Sequence[batched.Levels]:
        """For each gradient, the levels of `vmap` to add it up over; or nothing if there are none at all."""
        if self.step is not None:
            return ()
        summed = [levels_to_sum(self.edges[at]) for at in plan.targets]
        return summed if any(summed) else ()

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
        for value in self.saved or ():
            if type(value) is tuple:
                self.saved = None
                return


def _as_op(plan: Plan) -> Op:
    if plan.as_op is None:
        formula = plan.from_inputs if isinstance(plan, ByFormulas) and plan.recomputes else plan.forward
        traits = {"derived": True, "public": False, "converts": plan.converts}
        plan.as_op = Op(formula, name=plan.name, keeps=(), outputs=len(plan.targets), **traits)
        plan.as_op.linear_inputs = plan.op.outputs
    return plan.as_op


def evaluate(operation: Operation, *operands: Any, **options: Any) -> list[Any]:
    """A tensor, or None, for each result of an operation that autograd does not follow."""
    backend = next(x._form.backend for x in operands if isinstance(x, Tensor))
    _, storages, forms = tapes.on[backend].record(operation, operands, options)
    return [storage and showing(storage, form) for storage, form in zip(storages, forms, strict=True)]


def update_each(update: Update, rows: Sequence[Sequence[Any]], *shared: Any, **options: Any) -> None:
    """Write in place on each row of operands. The first of every row is a tensor, and all are on one device."""
    if rows:
        tapes.on[rows[0][0]._form.backend].write(update, rows, shared, options)
