"""Running exported files as their users would."""

import ctypes
import shutil
import subprocess

import numpy as np

import gradcore
from tests import needs

STRICT = ["-std=c99", "-pedantic-errors", "-Wall", "-Wextra", "-Werror"]


def session(path):
    needs.module("onnx")
    runtime = needs.module("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return runtime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])


def in_onnxruntime(path, *arrays):
    opened = session(path)
    return opened.run(None, {x.name: array for x, array in zip(opened.get_inputs(), arrays, strict=True)})


def operators(path):
    return [node.op_type for node in needs.module("onnx").load(path).graph.node]


def tool(name):
    needs.compiler()
    kind = {"clang": "cross", "arm-none-eabi-gcc": "microcontroller"}.get(name, "compiler")
    return shutil.which(name) or needs.missing(kind, f"{name} is not installed")


def library(path, compiler="gcc", level="-O0"):
    built = path.with_suffix(f".{compiler}.so")
    command = [tool(compiler), *STRICT, level, "-shared", "-fPIC", path, "-o", built, "-lm"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr[:3000]
    return ctypes.CDLL(str(built))


def in_c(function, arrays, like):
    arrays, found = [np.array(x, order="C") for x in arrays], [np.empty(x.shape, x.dtype) for x in like]
    function(*[ctypes.c_void_p(x.ctypes.data) for x in (*arrays, *found)])
    return found


def flattened(value):
    if isinstance(value, tuple | list | dict):
        return [x for part in (value.values() if isinstance(value, dict) else value) for x in flattened(part)]
    return [] if value is None else [value]


def results(model, *arrays):
    with gradcore.no_grad():
        return [x.detach().numpy() for x in flattened(model(*map(gradcore.tensor, arrays)))]


def assert_close(found, expected, tolerance=2e-5):
    for ours, true in zip(found, expected, strict=True):
        assert (ours.shape, ours.dtype) == (true.shape, true.dtype)
        if true.dtype.kind == "f":
            scale = max(1, np.abs(true[np.isfinite(true)]).max(initial=0))
            np.testing.assert_allclose(ours, true, rtol=tolerance, atol=tolerance * scale)
        else:
            np.testing.assert_array_equal(ours, true)


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)
