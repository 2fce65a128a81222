"""A graph as the bytes of an ONNX file, and those bytes as a function."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module, util
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from gradcore.core.backend import HostArray
from gradcore.core.errors import ExportError
from gradcore.export.onnx.graph import Graph, Value

OLDEST_OPSET, USUAL_OPSET, NEWEST_OPSET = 13, 18, 23
_ML_DOMAIN, _ML_OPSET = "ai.onnx.ml", 2
_MOST_BYTES = (1 << 31) - (1 << 22)
#: Equal constants up to this size are stored once.
_MOST_COMPARED_BYTES = 256


class Endpoint(NamedTuple):
    """An input or output."""

    name: str
    #: The axes that are free.
    axes: Mapping[int, str]
    note: str = ""


class Refused(Exception):
    """The runtime failed on some inputs."""


def library() -> ModuleType:
    try:
        return import_module("onnx")
    except ImportError:
        raise ExportError(
            'Writing ONNX needs the onnx package. Install it with: pip install "gradcore[onnx]"'
        ) from None


def _names(graph: Graph, inputs: Sequence[Endpoint], outputs: Sequence[Endpoint]) -> dict[Value, str]:
    names = {x: port.name for x, port in zip([*graph.inputs, *graph.outputs], [*inputs, *outputs], strict=True)}
    taken, numbers, small = set(names.values()), itertools.count(), dict[Any, str]()
    for node in graph.nodes:
        for value in node.outputs:
            if value not in names:
                name = node.name if node.op == "Constant" else ""
                while not name or name in taken:
                    name = f"{node.op}_{next(numbers)}"
                taken.add(name)
                if node.array is not None and node.array.nbytes <= _MOST_COMPARED_BYTES and not node.name:
                    name = small.setdefault((value.dtype, value.shape, repr(node.array.tolist())), name)
                names[value] = name
    return names


def serialized(
    graph: Graph, inputs: Sequence[Endpoint], outputs: Sequence[Endpoint], opset: int, notes: Mapping[str, str] = {}
) -> bytes:
    onnx = library()
    helper, names = onnx.helper, _names(graph, inputs, outputs)
    if (size := sum(node.array.nbytes for node in graph.nodes if node.array is not None)) > _MOST_BYTES:
        raise ExportError(f"The model has {size / 2**30:.1f} GiB of weights, and one ONNX file holds 2 GiB.")

    def described(value: Value, port: Endpoint) -> Any:
        shape = [port.axes.get(axis, n) for axis, n in enumerate(value.shape)]
        return helper.make_tensor_value_info(port.name, helper.np_dtype_to_tensor_dtype(value.dtype), shape, port.note)

    nodes, weights = [], {}
    for node in graph.nodes:
        made = [names[x] for x in node.outputs]
        if node.array is not None:
            weights[made[0]] = node.array
        elif node.op != "Input":
            attributes = {
                key: helper.np_dtype_to_tensor_dtype(value) if isinstance(value, np.dtype) else value
                for key, value in node.attributes.items()
            }
            read = ["" if x is None else names[x] for x in node.inputs]
            while not read[-1]:
                read.pop()
            domain = _ML_DOMAIN if node.op == "LabelEncoder" else None
            nodes.append(helper.make_node(node.op, read, made, node.name or made[0], domain=domain, **attributes))
    opsets = [helper.make_opsetid("", opset)]
    opsets += [helper.make_opsetid(_ML_DOMAIN, _ML_OPSET)] * any(node.domain for node in nodes)
    ports = list(map(described, graph.inputs, inputs)), list(map(described, graph.outputs, outputs))
    model = helper.make_model(
        helper.make_graph(nodes, "model", *ports),
        opset_imports=opsets,
        ir_version=helper.find_min_ir_version_for(opsets),
        producer_name="gradcore",
        producer_version=import_module("gradcore").__version__,
    )
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    helper.set_model_props(model, dict(notes))
    data: bytes = model.SerializeToString()
    try:
        onnx.checker.check_model(data)
    except onnx.checker.ValidationError as error:
        raise ExportError(f"The model cannot be written as valid ONNX: {error}") from None
    return data


def runtime_name() -> str | None:
    """The runtime that files are checked in, if it is installed."""
    if util.find_spec("onnxruntime") is None:
        return None
    return f"onnxruntime {import_module('onnxruntime').__version__}"


def loaded(data: bytes) -> Callable[[Sequence[HostArray]], list[HostArray]]:
    runtime = import_module("onnxruntime")
    options = runtime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    try:
        session = runtime.InferenceSession(data, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # Its errors have no base of their own.
        raise ExportError(f"onnxruntime cannot load the file, so it was not written: {error}") from None

    def run(arrays: Sequence[HostArray]) -> list[HostArray]:
        try:
            return list(session.run(None, {x.name: a for x, a in zip(session.get_inputs(), arrays, strict=True)}))
        except Exception as error:
            raise Refused(f"onnxruntime fails with {str(error).strip()}") from None

    return run
