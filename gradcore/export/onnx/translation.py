"""From a recording to a graph."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

from gradcore.core.errors import ExportError
from gradcore.core.layer import Unsupported
from gradcore.core.op import Op
from gradcore.core.precision import formula_for
from gradcore.core.steps import Operation, Step
from gradcore.export.onnx.graph import Graph, Value
from gradcore.export.onnx.namespace import Nodes
from gradcore.export.onnx.operators import RULES
from gradcore.export.recording import Recording


def _by_rule(operation: Op) -> Operation:
    def forward(xp: Nodes, *arguments: Any, **options: Any) -> Any:
        is_single = arguments[0].dtype == np.float32
        found = RULES[operation.name](xp, *arguments, **options) if is_single else None
        return operation.forward(xp, *arguments, **options) if found is None else found

    ruled = copy.copy(operation)
    ruled.forward = forward
    ruled.keeps = ()
    return ruled


def translate(recording: Recording, opset: int) -> Graph:
    xp = Nodes(opset)
    inputs = [xp.node("Input", shape=form.sizes, dtype=form.dtype.numpy) for form in recording.inputs]
    wanted = [slot for slot, _ in recording.outputs]
    read = {slot for step in recording.steps_for(wanted) for slot in step.slots_read()}

    def given(slot: int) -> Value:
        if slot not in recording.constants:
            return inputs[~slot]
        value = xp.constant(recording.constants[slot])
        value.node.name = recording.names.get(slot, "")
        return value

    def run(step: Step, arguments: list[Any]) -> Any:
        operation = step.operation
        # A rule gives none of what is kept for a gradient, which a model that differentiates itself will read.
        if isinstance(operation, Op) and operation.public and operation.name in RULES:
            is_plain = read.isdisjoint(range(step.first_slot + operation.outputs, step.next_slot))
            operation = _by_rule(operation) if is_plain else operation
        try:
            found = formula_for(operation, arguments, step.options)(xp, *arguments, **step.options)
        except Unsupported as lack:
            raise ExportError(f"{xp.origin}, cannot be written as ONNX: it needs {lack}.") from None
        if operation.writes:
            return found
        results = zip(found if isinstance(found, tuple) else (found,), step.outline.results, strict=False)
        return tuple([None if x is None else xp.asarray(x, form and form.dtype.numpy) for x, form in results])

    def begin(step: Step) -> None:
        xp.origin = recording.origins[step]

    outputs = [xp.node("Identity", x) for x in recording.replay(wanted, xp, given, run, begin)]
    return Graph.of(inputs, outputs, xp.nodes)
