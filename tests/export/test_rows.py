"""Every row of the tables, and the examples' models, on other inputs than they were exported with."""

import importlib

import numpy as np
import pytest

import gradcore
from gradcore import models, nn
from tests.cases import PICKING_VIEWS, all_cases, batches, naming
from tests.export.runtimes import assert_close, flattened, in_c, in_onnxruntime, library, normal, results
from tests.tables import modules, recurrent, spatial

pytestmark = pytest.mark.slow

LAYERS = [case for table in (modules, spatial, recurrent) for case in table.CASES if case.module]
#: Layers stop drawing in eval mode.
ROWS = [x for x in all_cases() if x.inputs and x.name not in PICKING_VIEWS and (x.module or not x.random)]


def built(case):
    function, module = case.build(gradcore, "float32")
    return function if module is None else module.eval()


def together(cases):
    """One function for several rows, with their inputs for two calls."""
    functions = list(map(built, cases))

    def function(*tensors):
        remaining = iter(tensors)
        return [flattened(f(*[next(remaining) for _ in case.inputs])) for f, case in zip(functions, cases, strict=True)]

    return function, *([x for case in cases for x in case.arrays("float32", call)] for call in (0, 1))


def assert_rows_agree(cases, function, arrays, found):
    remaining = iter(found)
    for case, expected in zip(cases, function(*map(gradcore.tensor, arrays)), strict=True):
        with naming(case):
            assert_close([next(remaining) for _ in expected], [x.detach().numpy() for x in expected])


@pytest.mark.parametrize("cases", batches(ROWS, 120))
def test_rows_in_onnxruntime(cases, onnx, tmp_path):
    function, example, other = together(cases)
    gradcore.onnx.export(function, tuple(example), tmp_path / "rows.onnx")
    assert_rows_agree(cases, function, other, in_onnxruntime(tmp_path / "rows.onnx", *other))


@pytest.mark.parametrize("cases", batches(ROWS, 120))
def test_rows_in_c(cases, tmp_path):
    function, example, other = together(cases)
    gradcore.export_c(function, tuple(example), tmp_path / "rows.c")
    for compiler in ("gcc", "clang"):
        found = in_c(library(tmp_path / "rows.c", compiler).net, other, results(function, *other))
        assert_rows_agree(cases, function, other, found)


def with_batch(case, axis, size):
    """The row's inputs with another batch size, or None if the layer takes no such."""
    arrays = case.arrays("float32", call=1)
    if any(x.ndim <= axis for x in arrays):
        return None
    arrays = [x.take(range(size), axis, mode="wrap") for x in arrays]
    arrays = [x + normal(*x.shape) / 9 if x.dtype.kind == "f" else x for x in arrays]
    try:
        results(built(case), *arrays)
    except gradcore.GradcoreError:
        return None
    return arrays


def test_layers_at_other_batch_sizes(onnx, tmp_path):
    tried = 0
    for case in LAYERS:
        axis = next((axis for axis in (0, 1) if with_batch(case, axis, 9) and with_batch(case, axis, 6)), None)
        # A packed sequence's lengths, and a bag's offsets, belong to one batch.
        if axis is not None and "packed" not in case.name and "Bag" not in case.name:
            with naming(case):
                module, names = built(case), [f"x{n}" for n in range(len(case.inputs))]
                axes = {name: {axis: "batch"} for name in names}
                example, other = with_batch(case, axis, 6), with_batch(case, axis, 9)
                gradcore.onnx.export(module, tuple(example), tmp_path / "m.onnx", input_names=names, dynamic_axes=axes)
                assert_close(in_onnxruntime(tmp_path / "m.onnx", *other), results(module, *other))
                tried += 1
    assert tried > 0.8 * len(LAYERS)


def example(name):
    return importlib.import_module(f"examples.{name}")


def tokens(*shape):
    return np.random.default_rng(shape).integers(20, size=shape)


EXAMPLES = {
    "housing": (lambda: example("california_housing").build_model(), normal, (8,)),
    "autoencoder": (lambda: example("autoencoder").Autoencoder(), normal, (28, 28)),
    "heat": (lambda: example("heat_equation").network(), normal, (2,)),
    "gpt": (lambda: example("char_gpt").GPT(20, 16, layers=2, heads=1, dropout=0.1), tokens, (11,)),
    "cnn": (lambda: models.cnn(10, 1, (12, 12), widths=(4, 8)), normal, (1, 12, 12)),
    "shake-shake": (lambda: models.shake_shake(8, 4), normal, (3, 12, 12)),
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_examples(name, onnx, tmp_path):
    build, make, shape = EXAMPLES[name]
    model = build()
    if any(isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d) for module in model.modules()):
        results(model, make(8, *shape))
    gradcore.onnx.export(model, make(1, *shape), tmp_path / "m.onnx", dynamic_axes={"input": [0]})
    gradcore.export_c(model, make(2, *shape), tmp_path / "m.c")
    expected = results(model.eval(), other := make(5, *shape))
    assert_close(in_onnxruntime(tmp_path / "m.onnx", other), expected)
    for compiler in ("gcc", "clang"):
        assert_close(in_c(library(tmp_path / "m.c", compiler).net, [other[3:]], [expected[0][3:]]), [expected[0][3:]])
