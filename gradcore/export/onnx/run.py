"""A run as ONNX: its pipeline, between nodes that read the columns and nodes that name the classes."""

from __future__ import annotations

import json
import re
from typing import Any

import numpy as np

from gradcore.core.errors import ExportError
from gradcore.data.tables.features import Date, Number
from gradcore.export import texts
from gradcore.export.onnx import file
from gradcore.export.onnx.axes import Explorer
from gradcore.export.onnx.file import Endpoint
from gradcore.export.onnx.graph import Graph, Value
from gradcore.export.onnx.namespace import Nodes
from gradcore.export.onnx.translation import translate
from gradcore.export.pipeline import Pipeline, Sample, TablePipeline
from gradcore.export.subject import Subject

_ROWS, _TEXT = 3, np.dtype(object)
#: The library's own networks do not branch on their number of rows, so a few sizes show all.
_OTHER_ROWS = (7, 4099)
_FREE = {0: "rows"}
#: The first with StringSplit and RegexFullMatch.
_OPSET_FOR_DATES = 20
_PATTERNS = {"4": r"\d{4}", "2": r"\d{1,2}", "f": r"(\.\d*)?", "|": "(", "z2[:]2": r"(Z|[+-]\d{1,2}:\d{1,2})"}


def _codes(xp: Nodes, column: Value, spellings: dict[str, int]) -> Value:
    padded = {form.format(text): code for form in (" {}", "{} ", "{}") for text, code in spellings.items()}
    table: dict[str, Any] = {"keys_strings": list(padded), "values_int64s": list(padded.values()), "default_int64": 0}
    return xp.node("LabelEncoder", column, dtype=np.int64, **table)


def _pattern(layout: str) -> str:
    pattern = re.sub(r"z2\[:\]2|\[.*?\]|.", lambda found: _PATTERNS.get(found[0], found[0]), layout)
    return pattern + ")?" * layout.count("|")


def _fields(xp: Nodes, column: Value, date: Date, gaps: list[str]) -> Any:
    def matches(x: Value, pattern: str) -> Value:
        return xp.node("RegexFullMatch", x, dtype=np.bool_, pattern=pattern)

    def or_zero(wanted: Value, x: Value) -> Value:
        return xp.node("Where", wanted, x, xp.constant(np.array("0", object)), dtype=_TEXT)

    is_date = matches(column, f" *({'|'.join(map(_pattern, texts.layouts(date)))}) *")
    is_gap = matches(column, f"(?i) *({'|'.join(map(re.escape, gaps))}) *")
    pieces = or_zero(is_date, column)
    for mark in "-/. T:+Z":
        pieces, _ = xp.add_node(
            "StringSplit", [pieces], [((_ROWS, 1, 1), _TEXT), ((_ROWS, 1), np.int64)], delimiter=mark
        )
        pieces = xp.node("Flatten", pieces, shape=(_ROWS, 1), axis=1)
    # The numbers lie among empty pieces. Each is counted to its place.
    is_number = matches(pieces, r"\d+")
    numbers = xp.astype(or_zero(is_number, pieces), np.float64)
    places = xp.cumulative_sum(is_number, axis=1, dtype=np.int64) - 1
    wanted = xp.arange(texts.FIELDS, dtype=np.int64)
    has_fraction = xp.astype(matches(column, r".*:\d+\.\d+(Z|[+-]).*"), np.int64)[:, None]
    wanted = xp.where(wanted < 6, wanted, wanted + has_fraction)
    fields = xp.sum(xp.keep(places[:, None, :] == wanted[:, :, None], numbers[:, None, :]), axis=2)
    fields = xp.where(matches(column, r".*:.*-.*")[:, None] & (wanted >= 6), -fields, fields)
    return xp.where(is_gap[:, None], np.nan, xp.where(is_date[:, None], fields, -1.0))


def _columns(xp: Nodes, pipeline: TablePipeline) -> tuple[list[Value], list[Value]]:
    """The file's inputs, and the pipeline's."""
    columns = {
        x.name: xp.node("Input", shape=(_ROWS,), dtype=np.float64 if isinstance(x, Number) else _TEXT)
        for x in pipeline.features
    }
    kinds = [
        [columns[x.name] for x in pipeline.numbers],
        [_fields(xp, columns[x.name], x, texts.missing_dates(pipeline.missing)) for x in pipeline.dates],
        [_codes(xp, columns[x.name], texts.spellings(x, pipeline.missing)) for x in pipeline.categories],
    ]
    return list(columns.values()), [xp.stack(kind, axis=1) for kind in kinds if kind]


def exported(pipeline: Pipeline) -> tuple[bytes, list[str]]:
    """The checked file, and lines that describe it."""
    file.library()
    table = pipeline if isinstance(pipeline, TablePipeline) else None
    opset = _OPSET_FOR_DATES if table and table.dates else file.USUAL_OPSET
    subject = Subject(pipeline, pipeline.example(_ROWS))
    example = translate(subject.record(), opset)
    core = Explorer(subject, example, [_FREE] * len(example.inputs), opset).explore(_OTHER_ROWS).graph
    before, after = Nodes(opset), Nodes(opset)
    inputs, notes = core.inputs, {"image": "pixels from 0 to 255, as (rows, channels, height, width)"}
    if table:
        (inputs, read), notes = _columns(before, table), {x.name: texts.described(x) for x in table.features}
        for value, source in zip(core.inputs, read, strict=True):
            value.node.op, value.node.inputs = "Identity", [source]
        # A runtime's error names the node.
        guards = {table.date_guard(n): f"{x.name} must be {texts.described(x)}" for n, x in enumerate(table.dates)}
        for node in core.nodes:
            if node.op == "Gather" and node.inputs[0] is not None:
                node.name = guards.get(node.inputs[0].node.name, "")
    remaining, outputs, properties = iter(core.outputs), dict[str, tuple[Value, str]](), {}
    for suffix, name, classes in pipeline.targets:
        if classes is None:
            outputs[f"prediction{suffix}"] = next(remaining), name
        else:
            labels = after.take(after.constant(np.array(classes, object)), next(remaining))
            outputs[f"prediction{suffix}"] = labels, name
            outputs[f"probabilities{suffix}"] = next(remaining), f"in the order of the metadata classes{suffix}"
            properties[f"classes{suffix}"] = json.dumps(list(classes), ensure_ascii=False)
    graph = Graph.of(inputs, [value for value, _ in outputs.values()], [*before.nodes, *core.nodes, *after.nodes])
    taken = [Endpoint(f"{name} (input)" if name in outputs else name, _FREE, note) for name, note in notes.items()]
    given = [Endpoint(name, _FREE, note) for name, (_, note) in outputs.items()]
    data = file.serialized(graph, taken, given, opset, properties)

    def predict(sample: Sample) -> list[Any]:
        try:
            return file.loaded(data)([sample[name] for name in notes])
        except file.Refused as refusal:
            raise ExportError(f"The file was not written, since {refusal}") from None

    if file.runtime_name():
        pipeline.check(predict)
    kinds = {x: "string" if x.dtype == _TEXT else x.dtype.name for x in (*graph.inputs, *graph.outputs)}
    return data, [
        f"{heading} {port.name!r}: {kinds[x]} [{', '.join(['rows', *map(str, x.shape[1:])])}], {port.note}"
        for heading, values, ports in (("Input", graph.inputs, taken), ("Output", graph.outputs, given))
        for x, port in zip(values, ports, strict=True)
    ]
