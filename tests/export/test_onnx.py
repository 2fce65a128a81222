import functools
import io
import math
import sys

import numpy as np
import pytest

import gradcore
import gradcore.nn.functional as F
from gradcore import ArgumentError, ExportError, nn
from tests.export.runtimes import assert_close, in_onnxruntime, normal, operators, results, session

pytestmark = pytest.mark.usefixtures("onnx")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def assert_follows(model, path, example, others, axes, **options):
    gradcore.onnx.export(model, normal(*example), path, dynamic_axes={"input": axes}, **options)
    model = model.eval() if isinstance(model, nn.Module) else model
    for shape in others:
        assert_close(in_onnxruntime(path, normal(*shape)), results(model, normal(*shape)))


def small_cnn():
    first = [nn.Conv2d(2, 4, 3, stride=2, padding=1), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2, ceil_mode=True)]
    return nn.Sequential(*first, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(), nn.Linear(4, 3))


def test_layers_are_onnx_operators_at_any_size_of_image(path):
    assert_follows(small_cnn(), path, (1, 2, 8, 8), [(3, 2, 21, 10), (1, 2, 3, 90)], {0: "n", 2: "h", 3: "w"})
    expected = ["Conv", "BatchNormalization", "Relu", "MaxPool", "GlobalAveragePool", "Reshape", "Gemm", "Identity"]
    assert operators(path) == expected
    assert [x.shape for x in (*session(path).get_inputs(), *session(path).get_outputs())] == [
        ["n", 2, "h", "w"],
        ["n", 3],
    ]


@pytest.mark.parametrize("k", [1, 3])
def test_topk_follows_the_length_of_a_long_row_and_ranks_nan_first(k, path):
    assert_follows(lambda x: x.topk(k).values, path, (2, 300), [(3, 5), (1, 777)], {0: "batch", 1: "length"})
    x = normal(1, 300)
    x[0, 7] = math.nan
    assert_close(in_onnxruntime(path, x), results(lambda x: x.topk(k).values, x))


@pytest.mark.parametrize("kind", ["LSTM", *(pytest.param(x, marks=pytest.mark.slow) for x in ("GRU", "RNN"))])
def test_a_recurrent_layer_is_one_node_for_any_length(kind, path):
    layer = getattr(nn, kind)(3, 4, 2, batch_first=True, bidirectional=True)
    assert_follows(layer, path, (1, 5, 3), [(6, 1, 3), (2, 77, 3)], {0: "batch", 1: "time"})
    assert operators(path).count(kind) == 4


TABLE = gradcore.tensor(normal(200, 4))


def filled(x):
    out = gradcore.empty(len(x), x.shape[1] + 1, 4)
    out[:, 0], out[:, 1:] = 7, x
    out[:, ::2, 1] *= 2
    return out


@functools.cache
def cached_mask(length):
    return gradcore.ones(length, length).tril()


#: Each reads the length of its input, (batch, length, 4), as an int.
SIZE_READERS = {
    "view": lambda x: x.view(x.size(0) * x.size(1), 2, 2).transpose(1, 2).reshape(len(x), -1),
    "mean": lambda x: x.sum(1) / x.shape[1] + x.var((0, 1)),
    "root": lambda x: x / math.sqrt(x.shape[1]) + x.shape[1] ** 0.5 + math.log(x.shape[1] + 1),
    "positions": lambda x: x + TABLE[: x.shape[1]] + gradcore.arange(x.shape[1])[:, None],
    "last": lambda x: x[:, x.shape[1] - 1] + x[:, -1] + x.flip(1)[:, 0],
    "halves": lambda x: (x[:, : x.shape[1] // 2], x[:, x.shape[1] // 2 :], x[:, : int(0.3 * x.shape[1])]),
    "crop": lambda x: (x[:, -100:], x[:, :6], x * min(x.shape[1], 9)),
    "pad to a multiple": lambda x: F.pad(x, (0, 0, 0, -x.shape[1] % 16)).unflatten(1, (-1, 16)),
    "made in python": lambda x: x * gradcore.tensor(x.shape[1]) + gradcore.tensor(np.arange(x.shape[1]))[:, None],
    "large": lambda x: x + x.shape[1] ** 2,
    "filled": filled,
    "nearest": lambda x: F.interpolate(x.mT[..., ::2], size=x.shape[1]),
    "causal": lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True),
    "resized": lambda x: F.interpolate(x.mT, scale_factor=2, mode="linear"),
    "gathered": lambda x: x.gather(1, x.argsort(1)).roll(1, 1).cumsum(1),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", SIZE_READERS)
def test_a_size_that_was_read_is_not_frozen(name, path):
    others = [(3, 1, 4)] * (name != "mean") + [(1, 13, 4), (6, 33, 4), (2, 150, 4)]
    assert_follows(SIZE_READERS[name], path, (2, 8, 4), others, {0: "batch", 1: "length"})


def test_axes_that_must_agree_need_not_share_a_name(path):
    def model(x, past, mask):
        return gradcore.cat([past, x]) * mask

    names = ["x", "past", "mask"]
    example = normal(1), normal(3), normal(4)
    gradcore.onnx.export(model, example, path, input_names=names, dynamic_axes={name: [0] for name in names})
    other = normal(6), normal(9), normal(15)
    assert_close(in_onnxruntime(path, *other), results(model, *other))


def test_an_example_whose_indices_do_not_suit_other_sizes(path):
    def last(x, lengths):
        return x[gradcore.arange(len(x)), lengths - 1]

    axes = {"input": {0: "batch", 1: "time"}, "input_1": {0: "batch"}}
    gradcore.onnx.export(last, (normal(2, 5), np.array([5, 4])), path, dynamic_axes=axes)
    other = normal(3, 9), np.array([9, 1, 4])
    assert_close(in_onnxruntime(path, *other), results(last, *other))


def looping(x):
    return sum(x[n] * n for n in range(len(x)))


FROZEN = {
    "A Python loop over an axis": looping,
    "does other work than at other sizes, from add, at line": lambda x: x.exp() if len(x) > 500 else x + 1,
    "With rows=10 the model does other work": lambda x: x * 2 if len(x) == 10 else x,
    "With rows=1 the model does other work": lambda x: x + 1 if len(x) > 1 else x * 3,
    "mul, at line .* has a number that changes": lambda x: x * (2 if len(x) > 100 else 3),
    "has a table of values that changes": lambda x: x * gradcore.tensor(np.hanning(len(x))).float()[:, None],
    "takes no other size .*'rows'.* ShapeError": lambda x: x.view(3, 4),
}


@pytest.mark.parametrize("message", FROZEN)
def test_a_size_that_cannot_be_followed_is_refused(message, path):
    with pytest.raises(ExportError, match=message):
        gradcore.onnx.export(FROZEN[message], gradcore.zeros(6, 2), path, dynamic_axes={"input": {0: "rows"}})
    assert not any(path.parent.iterdir())


def test_pytorchs_arguments(path, onnx):
    def model(x, pair, *, scale, shift):
        return {"sum": (x + pair[0] + pair[1]) * scale + shift, "same": x, "nothing": None}

    x, buffer = gradcore.randn(2, 3), io.BytesIO()
    options = {"input_names": ["a", "b"], "output_names": ["total"], "do_constant_folding": True, "verbose": False}
    gradcore.onnx.export(model, (x, [x, x], {"scale": 2.0, "shift": x}), f=buffer, opset_version=17, **options)
    path.write_bytes(buffer.getvalue())
    assert [x.name for x in session(path).get_inputs()] == ["a", "b", "input_2", "input_3"]
    assert [x.name for x in session(path).get_outputs()] == ["total", "output_1"]
    assert onnx.load(path).opset_import[0].version == 17
    a, b, c, d = normal(4, 2, 3)
    assert_close(in_onnxruntime(path, a, b, c, d), [(a + b + c) * 2 + d, a])
    gradcore.onnx.export(nn.ReLU(), (x,), path, dynamic_shapes={"input": {0: "n"}})
    assert session(path).get_outputs()[0].shape == ["n", 3]


@pytest.mark.parametrize("opset", [13, 17, 20, 22])
def test_opsets(opset, path):
    layer = nn.TransformerEncoderLayer(4, 2, 8, activation="gelu", batch_first=True)
    assert_follows(layer, path, (2, 3, 4), [(5, 3, 4)], [0], opset_version=opset)


def test_an_opset_that_is_too_old(path):
    with pytest.warns(gradcore.GradcoreWarning, match="opset 13"):
        gradcore.onnx.export(nn.ReLU(), normal(2), path, opset_version=11)
    with pytest.raises(ExportError, match=r"bitwise_and, at line .* opset_version=18"):
        gradcore.onnx.export(lambda x: x & 3, np.arange(4), path, opset_version=17)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dynamic_axes": {"x": [0]}}, "names 'x', which is none of"),
        ({"dynamic_axes": {"input": [2]}}, "2 cannot be a dynamic axis"),
        ({"dynamic_axes": {"input": {0: "n", 1: "n"}}}, "'n' is 2 long in one place and 3"),
        ({"input_names": ["a", "b"]}, "has 2 names"),
        ({"input_names": ["a"], "output_names": ["a"]}, "different names"),
        ({"export_params": False}, "always stores the weights"),
        ({"custom_opsets": {}}, "does not support custom_opsets"),
    ],
)
def test_bad_arguments(options, message, path):
    with pytest.raises(ArgumentError, match=message):
        gradcore.onnx.export(nn.ReLU(), normal(2, 3), path, **options)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-11), ("float16", 2e-3)])
def test_other_precisions(dtype, tolerance, path):
    model, x = small_cnn().to(getattr(gradcore, dtype)).eval(), normal(2, 2, 9, 9).astype(dtype)
    gradcore.onnx.export(model, x, path)
    assert_close(in_onnxruntime(path, -x), results(model, -x), tolerance)


def test_a_model_that_differentiates_or_maps(path):
    network = nn.Sequential(nn.Linear(2, 4), nn.SiLU(), nn.Linear(4, 1))

    def model(x):
        with gradcore.enable_grad():
            (slope,) = gradcore.autograd.grad(network(y := x.clone().requires_grad_()).sum(), y)
        return slope, gradcore.vmap(gradcore.dot)(x, x)

    assert_follows(model, path, (4, 2), [(9, 2)], [0])


def test_a_mask_that_the_model_cached_still_has_values(path):
    cached_mask.cache_clear()
    gradcore.onnx.export(lambda x: cached_mask(len(x)) @ x, normal(3, 2), path)
    assert cached_mask(3).tolist() == [[1, 0, 0], [1, 1, 0], [1, 1, 1]]


def test_without_the_packages(path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    gradcore.onnx.export(nn.ReLU(), normal(2), path, dynamic_axes={"input": [0]})
    assert operators(path) == ["Relu", "Identity"]
    with pytest.warns(gradcore.GradcoreWarning, match="Install onnxruntime"):
        gradcore.onnx.export(lambda x: -x if len(x) > 99 else x, normal(2), path, dynamic_axes={"input": [0]})
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ExportError, match=r"gradcore\[onnx\]"):
        gradcore.onnx.export(nn.ReLU(), normal(2), path)
