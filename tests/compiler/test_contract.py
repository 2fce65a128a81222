"""What `gradcore.compile` promises about effects, results and errors."""

import dataclasses
from typing import NamedTuple

import numpy as np
import pytest

import gradcore
from gradcore import nn, optim, tensor
from gradcore_cpu.executable import CpuExecutable

pytestmark = pytest.mark.usefixtures("compiler")


def training_step(model, optimizer):
    def step(x, y):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    return step


def test_each_call_is_one_step_and_captured_memory_stays_owned(target):
    w = target.tensor(3.0)
    step = target.prepare(lambda: w.mul_(2))
    assert step().item() == 6
    _ = [gradcore.ones(1, device=target.device) for _ in range(50)]
    assert (step().item(), w.item()) == (12, 12)


def test_a_rebound_variable_is_followed():
    w = tensor(3.0)

    @gradcore.compile
    def step():
        nonlocal w
        w = 2 * w

    step()
    assert w.item() == 6
    step()
    assert w.item() == 12


def test_state_that_starts_as_none_is_followed():
    class Running(nn.Module):
        total = None

        def forward(self, x):
            self.total = x if self.total is None else self.total + x
            return self.total

    step = gradcore.compile(Running())
    assert [step(tensor(1.0)).item() for _ in range(4)] == [1, 2, 3, 4]


def test_results_are_the_callers_own(target):
    double = target.prepare(lambda x: x * 2)
    first, second = double(target.tensor(1.0)), double(target.tensor(5.0))
    assert (first.item(), second.item(), double(first).item()) == (2, 10, 4)


def test_gradients_flow_through_a_compiled_function():
    w = tensor([3.0], requires_grad=True)
    gradcore.compile(lambda: (w * w).sum())().backward()
    assert w.grad.tolist() == [6]


def test_nested_arguments_and_results():
    class Pair(NamedTuple):
        a: object
        b: object

    @dataclasses.dataclass(frozen=True)
    class Box:
        value: object

    step = gradcore.compile(
        lambda batch, *, box: {"pair": Pair(batch["x"][0] + box.value, "text"), "box": Box(-box.value)}
    )
    for n in (1.0, 2.0):
        result = step({"x": [tensor(n)]}, box=Box(tensor(10 * n)))
        assert (result["pair"].a.item(), result["pair"].b, result["box"].value.item()) == (11 * n, "text", -10 * n)
    assert step.recordings == 1


def test_dropout_masks_differ_by_call_and_match_eager(target):
    def masks(prepare, device):
        gradcore.manual_seed(7)
        step = prepare(nn.Dropout(0.5))
        return [step(gradcore.ones(64, device=device)).tolist() for _ in range(3)]

    drawn = masks(target.prepare, target.device)
    assert len(set(map(tuple, drawn))) == 3
    assert drawn == masks(lambda module: module, "cpu")


def test_gradients_accumulate_across_calls_and_are_visible():
    w = tensor([1.0, 2.0], requires_grad=True)
    step = gradcore.compile(lambda x: (w * x).sum().backward())
    for expected in (3, 6, 9):
        step(tensor(3.0))
        assert w.grad.tolist() == [expected] * 2
    w.grad = None
    step(tensor(3.0))
    assert (w.grad.tolist(), step.recordings) == ([3, 3], 2)


def test_an_argument_gets_its_gradient():
    step = gradcore.compile(lambda x: (x * x).sum().backward())
    for value in (1.0, 2.0):
        x = tensor([value], requires_grad=True)
        step(x)
        assert x.grad.item() == 2 * value
        step(x)
        assert x.grad.item() == 4 * value
    assert step.recordings == 2


def test_a_compiled_write_invalidates_a_pending_backward():
    w = tensor([2.0], requires_grad=True)
    pending = (w * w).sum()
    gradcore.compile(gradcore.no_grad()(lambda: w.fill_(7)))()
    with pytest.raises(gradcore.AutogradError, match="changed in place"):
        pending.backward()


def test_a_constant_made_inside_starts_afresh():
    step = gradcore.compile(lambda x: tensor([1.0, 2.0]).add_(x))
    assert [step(tensor(1.0)).tolist() for _ in range(2)] == [[2, 3]] * 2


@pytest.mark.parametrize("read", [lambda x: x.item(), bool, float, lambda x: x.tolist(), lambda x: x.numpy()])
def test_a_value_can_be_read_inside(read):
    w = tensor([1.0])
    assert gradcore.compile(lambda: read(w.add_(1)))() == read(tensor([2.0]))
    assert w.item() == 2


@pytest.mark.parametrize("label", [4, -1])
def test_a_bad_label_raises_and_holds_back_the_update(target, label):
    model = nn.Linear(2, 3).to(target.device)
    optimizer = optim.AdamW(model.parameters())
    step = target.prepare(training_step(model, optimizer))
    x = gradcore.ones(2, 2, device=target.device)
    step(x, target.tensor([0, 2]))
    before = model.weight.tolist()
    with pytest.raises(IndexError, match=f"label {label} is out of range. It must be from 0 to 2"):
        step(x, target.tensor([0, label])).item()
    assert (model.weight.tolist(), optimizer.state[model.weight]["step"].item()) == (before, 1)
    step(x, target.tensor([0, 1]))
    assert model.weight.tolist() != before


def test_a_wild_index_raises_even_when_its_result_is_unused():
    table = gradcore.ones(3, 2)
    with pytest.raises(IndexError, match=str(1 << 40)):
        gradcore.compile(lambda index: (table[index], None)[1])(tensor([0, 1 << 40]))


def test_overlapping_arguments_give_eager_results():
    def shift(a, b):
        a.add_(1)
        return b * 1

    step, x = gradcore.compile(shift), gradcore.zeros(4)
    assert step(x, x).tolist() == [1] * 4
    assert step(x[:3], gradcore.zeros(3)).tolist() == [0] * 3
    assert step(x[:3], x[1:]).tolist() == [3, 3, 1]


def test_a_read_only_array_is_never_written():
    frozen = np.zeros(3, "float32")
    frozen.flags.writeable = False
    with pytest.raises(gradcore.ArgumentError, match="read-only"):
        gradcore.compile(lambda x: x.add_(1))(gradcore.asarray(frozen))


def test_compiled_functions_nest_and_work_as_methods():
    class Scale:
        def __init__(self, factor):
            self.factor = factor

        @gradcore.compile
        def apply(self, x):
            return x * self.factor

    double, triple = Scale(2), Scale(3)
    outer = gradcore.compile(lambda x: double.apply(x) + triple.apply(x))
    assert (double.apply(tensor(1.0)).item(), triple.apply(tensor(1.0)).item(), outer(tensor(1.0)).item()) == (2, 3, 5)
    triple.factor = 4
    assert outer(tensor(1.0)).item() == 6


def test_external_calls_run_in_order_at_every_call():
    seen = []

    def note(source, result):
        seen.append(source.tolist())
        if source[0] > 5:
            raise KeyError("too large")
        result[...] = source.sum()

    external = gradcore.core.op.Op(lambda xp, x: xp.external(note, x, (1,)))
    step = gradcore.compile(lambda x: [external(x + 1), external(x)][1] * 2)
    assert [step(tensor([n, 2.0])).item() for n in (0, 1)] == [4, 6]
    assert seen == [[1, 3], [0, 2], [2, 3], [1, 2]]
    with pytest.raises(KeyError):
        step(tensor([9.0, 0.0]))


def test_source_holds_no_user_text():
    class Evil(nn.Module):
        def forward(self, x, note):
            return x * 2

    step = gradcore.compile(Evil())
    step(tensor([1.0]), "*/ system(evil)")
    assert "kernel0" in step.source("cpu")
    assert "evil" not in step.source("cpu").lower()


def test_compiling_can_be_turned_off(monkeypatch):
    monkeypatch.setenv("GRADCORE_COMPILE", "0")
    step = gradcore.compile(lambda x: x * x.item())
    assert (step(tensor(3.0)).item(), step.recordings) == (9, 0)


def test_check_mode_takes_one_step_and_catches_wrong_code(monkeypatch, compiler):
    def weights():
        gradcore.manual_seed(0)
        model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(0.2), nn.Linear(8, 3))
        step = gradcore.compile(training_step(model, optim.AdamW(model.parameters())))
        for _ in range(3):
            step(gradcore.randn(16, 4), gradcore.arange(16) * 0)
        return model[3].weight.tolist()

    expected = weights()
    monkeypatch.setenv("GRADCORE_COMPILE", "check")
    assert weights() == expected
    launch = CpuExecutable.__call__
    monkeypatch.setattr(CpuExecutable, "__call__", lambda *args: [result + 1 for result in launch(*args)])
    with pytest.raises(gradcore.CompileError, match="differs from running op by op"):
        gradcore.compile(lambda x: x + 1)(tensor([0.0]))


@pytest.mark.parametrize("place", ["attribute", "hook", "cell", "list"])
def test_a_stored_tensor_is_replaced_at_each_call(place):
    layer, features, items, latest = gradcore.nn.ReLU(), {}, [None], None
    if place == "hook":
        layer.register_forward_hook(lambda module, inputs, output: features.update(relu=output))

    @gradcore.compile
    def function(x):
        nonlocal latest
        out = layer(x)
        if place == "attribute":
            layer.last = out
        elif place == "cell":
            latest = out
        elif place == "list":
            items[0] = out

    kept = []
    for n in range(8):
        function(gradcore.full((1 + n % 2,), float(n)))
        stored = {"attribute": vars(layer).get("last"), "hook": features.get("relu"), "cell": latest, "list": items[0]}
        kept.append(stored[place])
    assert [tensor.tolist() for tensor in kept] == [[n] * (1 + n % 2) for n in range(8)]
    assert function.recordings <= 3
