"""When a compiled function records again, and when it must not."""

import argparse
import functools

import pytest

import gradcore
from gradcore import nn, optim, tensor
from gradcore.compiler.function import MOST_RECORDINGS

pytestmark = pytest.mark.usefixtures("compiler")

SCALE = 2.0
ONE = tensor([1.0])


def scaled(x):
    return x * SCALE


def test_shapes_dtypes_strides_and_plain_arguments():
    step = gradcore.compile(lambda x, k: x * k)
    square = gradcore.arange(4.0).view(2, 2)
    calls = [(ONE, 2), (square, 2), (square.T, 2), (ONE.double(), 2), (ONE, 3), (ONE.long(), 2), (ONE.long(), 2.0)]
    for x, k in calls * 2:
        result = step(x, k)
        assert (result.tolist(), result.dtype) == ((x * k).tolist(), (x * k).dtype)
    assert step.recordings == len(calls)


def test_slices_of_one_array_share_a_recording():
    data, step = gradcore.arange(12.0), gradcore.compile(lambda x: x.sum())
    assert ([step(data[n : n + 4]).item() for n in (0, 4, 8)], step.recordings) == ([6, 22, 38], 1)


def test_a_global_read_by_a_helper(monkeypatch):
    step = gradcore.compile(lambda x: scaled(x))
    assert step(ONE).item() == 2
    monkeypatch.setitem(globals(), "SCALE", 3.0)
    assert step(ONE).item() == 3


def test_closures_and_what_they_hold():
    class Settings:
        factor, unrelated = 1.0, 0

        @property
        def doubled(self):
            return self.factor * 2

    k, table, items, args, settings = 1.0, {"k": 1.0}, [1.0], argparse.Namespace(k=1.0), Settings()
    step = gradcore.compile(lambda x: x * k * table["k"] * items[0] * args.k * settings.doubled)
    results = [step(ONE).item()]
    k = 2.0
    results.append(step(ONE).item())
    for change in (
        table.update,
        lambda k: items.insert(0, k),
        vars(args).update,
        lambda k: setattr(settings, "factor", k),
    ):
        change(k=2.0)
        results.append(step(ONE).item())
    assert results == [2, 4, 8, 16, 32, 64]
    settings.unrelated, k = 1, float("2")
    assert (step(ONE).item(), step.recordings) == (64, 6)


def test_partial_functions():
    factors = [2.0]
    step = gradcore.compile(functools.partial(lambda factors, x: x * factors[0], factors))
    assert step(ONE).item() == 2
    factors[0] = 3.0
    assert step(ONE).item() == 3


def test_python_side_effects_happen_once():
    count, log = 0, []

    @gradcore.compile
    def step(x):
        nonlocal count
        count += 1
        log.append(x + 1)
        return x * 2

    for _ in range(3):
        step(ONE)
    assert (count, [x.item() for x in log], step.recordings) == (1, [2], 1)


def test_module_mode_attributes_and_members():
    model = nn.Sequential(nn.Dropout(1.0))
    step = gradcore.compile(lambda x: model(x))
    for _ in range(2):
        model.train()
        assert step(ONE).item() == 0
        model.eval()
        assert step(ONE).item() == 1
    assert step.recordings == 2
    model.train()[0].p = 0.0
    assert step(ONE).item() == 1
    model.add_module("more", nn.Dropout(1.0))
    assert step(ONE).item() == 0


def test_functions_that_set_the_mode_themselves():
    model = nn.Dropout(1.0)
    train, evaluate = gradcore.compile(lambda x: model.train()(x)), gradcore.compile(lambda x: model.eval()(x))
    for _ in range(4):
        assert (train(ONE).item(), model.training, evaluate(ONE).item(), model.training) == (0, True, 1, False)
    assert (train.recordings, evaluate.recordings) == (2, 1)


@pytest.fixture
def job():
    model = nn.Linear(1, 1)
    optimizer = optim.AdamW([model.weight], lr=0.1, weight_decay=0)

    @gradcore.compile
    def step(x):
        model.zero_grad()
        model(x).sum().backward()
        optimizer.step()

    def moves():
        before = model.weight.item(), model.bias.item()
        step(ONE)
        return pytest.approx((before[0] - model.weight.item(), before[1] - model.bias.item()), abs=1e-6)

    assert moves() == (0.1, 0)
    return model, optimizer, step, moves


def test_hyperparameters_and_loaded_state_never_record_again(job):
    model, optimizer, step, moves = job
    optimizer.param_groups[0]["lr"] = 0.05
    assert moves() == (0.05, 0)
    optimizer.param_groups[0].update(lr=0.0)
    assert moves() == (0, 0)
    model.load_state_dict(model.state_dict())
    optimizer.load_state_dict(optimizer.state_dict())
    assert (moves(), step.recordings) == ((0, 0), 1)


def test_group_membership_and_requires_grad(job):
    model, optimizer, _, moves = job
    optimizer.add_param_group({"params": [model.bias], "lr": 0.2})
    assert moves() == (0.1, 0.2)
    model.weight.requires_grad = False
    assert moves() == (0, 0.2)


def test_a_parameter_with_new_storage(job):
    model, _, _, moves = job
    model.weight.data = tensor([[5.0]])
    assert (moves(), model.weight.item()) == ((0.1, 0), pytest.approx(4.9))


def test_cleared_optimizer_state(job):
    model, optimizer, _, moves = job
    optimizer.state.clear()
    assert (moves(), optimizer.state[model.weight]["step"].item()) == ((0.1, 0), 1)


def test_grad_mode():
    step = gradcore.compile(lambda x: x + gradcore.is_grad_enabled())
    with gradcore.no_grad():
        assert step(ONE).item() == 1
    assert step(ONE).item() == 2


def test_a_function_under_a_decorator_of_the_library_is_watched_and_the_decorator_is_not():
    class Scaler:
        factor = 2

        @gradcore.no_grad()
        def scale(self, x):
            return x * self.factor

    scaler = Scaler()
    for function in (scaler.scale, lambda x: scaler.scale(x), gradcore.no_grad()(lambda x: x * scaler.factor)):
        step = gradcore.compile(function)
        for factor in (2, 2, 3, 3, 2):
            scaler.factor = factor
            assert step(ONE).item() == factor
        assert step.recordings == 2


def test_the_bound_names_what_keeps_changing():
    counter = "0"
    step = gradcore.compile(lambda x: x + bool(counter))
    for n in range(MOST_RECORDINGS):
        counter = str(n)
        step(ONE)
    counter = ""
    with pytest.warns(gradcore.GradcoreWarning, match="the variable counter keeps changing"):
        assert step(ONE).item() == 1
    assert step.recordings == MOST_RECORDINGS
