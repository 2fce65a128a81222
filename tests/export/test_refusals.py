"""What neither format can hold."""

import inspect
import itertools

import pytest

import gradcore
from gradcore import ArgumentError, ExportError, nn
from tests.export.runtimes import normal


@pytest.fixture(params=["onnx", "c"])
def export(request, tmp_path):
    if request.param == "onnx":
        request.getfixturevalue("onnx")
    write = gradcore.onnx.export if request.param == "onnx" else gradcore.export_c
    return lambda model, args=None, path=tmp_path / "model": write(model, normal(3, 3) if args is None else args, path)


STATE = gradcore.zeros(3, 3)
REFUSED = {
    "A branch on a tensor": lambda x: x if x.sum() > 0 else -x,
    r"item\(\)": lambda x: x * x.max().item(),
    "Indexing by a mask or a 0-d tensor": lambda x: x[x > 0],
    r"nonzero\(\)": lambda x: x.nonzero(),
    r"numpy\(\)": lambda x: gradcore.tensor(x.numpy()),
    "inv": lambda x: gradcore.linalg.inv(x),
    "normal_draw": lambda x: x + gradcore.randn_like(x),
    "write": lambda x: STATE.add_(x) * 2,
}


@pytest.mark.parametrize("name", REFUSED)
def test_the_op_and_the_line_are_named_and_nothing_is_lost(name, export, tmp_path):
    (tmp_path / "model").write_text("the last export")
    line = inspect.getsourcelines(REFUSED[name])[1]
    with pytest.raises(ExportError, match=rf"^{name}, at line {line} of .*test_refusals\.py, "):
        export(REFUSED[name])
    assert [path.read_text() for path in tmp_path.iterdir()] == ["the last export"]
    assert (STATE + 1).sum().item() == 9


def test_the_model_is_left_as_it_was(export):
    class Model(nn.Sequential):
        def forward(self, x):
            self.seen = super().forward(x.mul_(2))
            # These values do not depend on the input.
            return self.seen @ gradcore.linalg.inv(self[0].weight) if self[0].bias.sum() < 99 else x

    model, x = Model(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Dropout().eval()), gradcore.ones(3, 3)
    export(model, x)
    assert [module.training for module in model.modules()] == [True, True, True, False]
    assert (model[1].num_batches_tracked.item(), x.sum().item(), hasattr(model, "seen")) == (0, 9, False)
    model(x).sum().backward()
    assert model[0].weight.grad is not None


def test_a_file_that_differs_is_not_written(export, tmp_path, compiler):
    calls = itertools.count()
    with pytest.raises(ExportError, match="does not give the model's results"):
        export(lambda x: x + next(calls))
    assert not any(tmp_path.iterdir())


def test_mistakes_in_the_call(export, tmp_path):
    with pytest.raises(ArgumentError, match="no folder"):
        export(nn.ReLU(), path=tmp_path / "absent" / "model")
    with pytest.raises(ArgumentError, match="needs an example"):
        export(nn.ReLU(), ())
    with pytest.raises(ExportError, match="returns a value of type int"):
        export(len)
    with pytest.raises(ExportError, match="LazyLinear has no weights yet"):
        export(nn.LazyLinear(2))
    with pytest.raises(gradcore.ShapeError):
        export(nn.Linear(4, 2))
