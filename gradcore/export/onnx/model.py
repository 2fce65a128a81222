"""Exporting a model: its names and axes, its graph, and the check."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from gradcore.core.errors import ArgumentError, ExportError, warn
from gradcore.export.onnx import file
from gradcore.export.onnx.axes import Explorer, Point, TrialSizes, telling_sizes
from gradcore.export.onnx.file import Endpoint
from gradcore.export.onnx.graph import Value
from gradcore.export.onnx.translation import translate
from gradcore.export.subject import Subject, difference

Axes = Mapping[int, Any] | Sequence[int]


def _names(kind: str, given: Sequence[str] | None, count: int) -> list[str]:
    names = list(given or ())
    if isinstance(given, str) or not all(isinstance(name, str) and name for name in names):
        raise ArgumentError(f"{kind}_names must be a list of names, not {given!r}.")
    if len(names) > count:
        raise ArgumentError(f"{kind}_names has {len(names)} names, but the model's {kind}s are {count} tensor(s).")
    return [*names, *[f"{kind}_{n}" if n else kind for n in range(len(names), count)]]


def _free_axes(name: str, value: Value, given: Axes) -> dict[int, str]:
    if not isinstance(given, Mapping | list | tuple):
        raise ArgumentError(f"The dynamic axes of {name!r} must be like {{0: 'batch'}} or [0], not {given!r}.")
    axes = {}
    for axis in given:
        if not isinstance(axis, int) or not -value.ndim <= axis < value.ndim:
            raise ArgumentError(f"{name!r} has {value.ndim} dimension(s), so {axis!r} cannot be a dynamic axis of it.")
        label = given[axis] if isinstance(given, Mapping) else None
        axes[axis % value.ndim] = label if isinstance(label, str) and label else f"{name}_{axis % value.ndim}"
    return axes


def _first_fault(data: bytes, subject: Subject, trials: Sequence[TrialSizes]) -> tuple[TrialSizes, str] | None:
    """Run the file beside the model, if there is a runtime."""
    if file.runtime_name() is None:
        # At a size of 1, which broadcasts, most models take another way to the same result.
        for trial in [trial for trial in trials if trial.parting and 1 not in trial.point][:1]:
            warn(
                f"With {trial.label} the model does other work than the file, from {trial.parting}. "
                "Install onnxruntime and export again, to check that the results are the same."
            )
        subject.results(subject.examples)  # A hook that keeps what it last saw gets real values.
        return None
    run = file.loaded(data)
    for trial in trials:
        inputs, expected = subject.trial(trial.shapes)
        try:
            if fault := difference(run(inputs), expected):
                return trial, fault
        except file.Refused as refusal:
            return trial, str(refusal)
    return None


def _error(trial: TrialSizes, fault: str) -> ExportError:
    if trial.parting:
        return ExportError(
            f"With {trial.label} the model does other work than at other sizes, from {trial.parting}, and one file "
            f"cannot do both: {fault}. Take out the branch on the size, or leave that axis out of dynamic_axes."
        )
    return ExportError(
        f"The file does not give the model's results with {trial.label}, so it was not written: {fault}. "
        "Does the model give the same results each time that it is called?"
    )


def exported(
    subject: Subject,
    input_names: Sequence[str] | None,
    output_names: Sequence[str] | None,
    dynamic_axes: Mapping[str, Axes],
    dynamic_inputs: Sequence[Axes],
    opset: int,
) -> bytes:
    """The checked file. `dynamic_inputs` gives free axes by the position of an input, and `dynamic_axes` by name."""
    file.library()
    example = translate(recording := subject.record(), opset)
    inputs = _names("input", input_names, len(example.inputs))
    outputs = _names("output", output_names, len(example.outputs))
    values = dict(zip([*inputs, *outputs], [*example.inputs, *example.outputs], strict=True))
    if len(values) < len(inputs) + len(outputs):
        raise ArgumentError(f"The inputs and outputs need different names, not {[*inputs, *outputs]}.")
    if unknown := [name for name in dynamic_axes if name not in values]:
        raise ArgumentError(
            f"dynamic_axes names {unknown[0]!r}, which is none of {list(values)}. Give it in input_names."
        )
    given = dict(zip(inputs, dynamic_inputs, strict=False)) | dict(dynamic_axes)
    axes = {name: _free_axes(name, value, given.get(name, {})) for name, value in values.items()}
    explorer = Explorer(subject, example, [axes[name] for name in inputs], opset)

    def attempt(like: Point | None) -> tuple[bytes, tuple[TrialSizes, str] | None]:
        graph, trials, varying = explorer.explore(telling_sizes(recording), like)
        given = [
            Endpoint(name, {axis: label or f"{name}_{axis}" for axis, label in found.items()} | axes[name])
            for name, found in zip(outputs, varying, strict=True)
        ]
        data = file.serialized(graph, [Endpoint(name, axes[name]) for name in inputs], given, opset)
        return data, _first_fault(data, subject, trials)

    data, failure = attempt(None)
    if failure and failure[0].parting:
        # The usual work may be a short cut, as for sizes that divide evenly, and the other may serve every size.
        with suppress(ExportError):
            data, again = attempt(failure[0].point)
            failure = again and failure
    if failure:
        raise _error(*failure)
    return data
