"""The user's Python runs at every step, in a plain loop and under `compile`."""

import random

import numpy as np
import pytest

import gradcore
from gradcore import nn, optim, tensor


@pytest.mark.parametrize("source", ["random", "np.random", "a NumPy scalar", "an array", "an iterator"])
def test_a_draw_is_new_at_each_call(prepare, programs, source):
    def draws():
        python, numpy, batches = random.Random(0), np.random.RandomState(0), iter(range(100))
        return {
            "random": python.random,
            "np.random": numpy.rand,
            "a NumPy scalar": lambda: numpy.rand(1)[0],
            "an array": lambda: tensor(numpy.rand(1).astype("float32")),
            "an iterator": lambda: tensor([float(next(batches))]),
        }[source]

    def step(x):
        x = x + draw()
        for _ in range(4):
            x = x * 2 - x
        return x

    draw, again, step = draws(), draws(), prepare(step)
    assert [step(tensor([1.0])).item() for _ in range(8)] == pytest.approx([1 + float(again()) for _ in range(8)])
    assert len(programs.built) <= 1
    assert programs.launches >= 5


def test_a_counter_decides_when_to_step(prepare, programs):
    w, state = nn.Parameter(tensor([0.0])), {"n": 0}
    optimizer = optim.SGD([w], lr=1)

    @prepare
    def step(x):
        (w * x).sum().backward()
        state["n"] += 1
        if state["n"] % 4 == 0:
            optimizer.step()
            optimizer.zero_grad()

    for n in range(1, 25):
        step(tensor([float(n)]))
        assert w.item() == -sum(range(n - n % 4 + 1))
    assert programs.launches


def test_running_totals_count_every_call(prepare):
    correct = total = 0

    @prepare
    def step(x, y):
        nonlocal correct, total
        correct += (x.argmax(1) == y).sum()
        total += len(x)

    for _ in range(100):
        step(gradcore.eye(3), gradcore.arange(3))
    assert (correct.item(), total) == (300, 300)


def test_a_list_gains_an_item_at_each_call(prepare):
    w, losses = nn.Parameter(tensor([1.0])), []
    optimizer = optim.SGD([w], lr=0.25)

    @prepare
    def step():
        optimizer.zero_grad()
        loss = (w * w).sum()
        loss.backward()
        optimizer.step()
        losses.append(loss)

    for _ in range(5):
        step()
    assert [loss.item() for loss in losses] == [0.25**n for n in range(5)]


@pytest.mark.parametrize("way", ["super()", "a helper", "type(self)", "a NumPy array"])
def test_a_setting_has_its_present_value(prepare, way):
    class Base(nn.Module):
        factor = 0.0

        def setting(self):
            return self.factor

    def helper():
        return Base.factor

    class Scale(Base):
        def forward(self, x):
            ways = {"super()": super().setting(), "a helper": helper(), "type(self)": type(self).factor}
            return x * ways.get(way, array[0])

    array, step = np.zeros(1), prepare(Scale())
    for n in range(6):
        Base.factor = array[0] = n + 0.5
        assert step(tensor([2.0])).item() == 2 * n + 1


def test_an_average_over_many_entries_moves_at_each_call(prepare):
    values = {f"layer{n}": gradcore.full((2,), float(n)) for n in range(265)}
    ema = {name: gradcore.zeros(2) for name in values}

    @prepare
    def step():
        for name, value in values.items():
            ema[name] = 0.5 * ema[name] + 0.5 * value

    for _ in range(10):
        step()
    assert [x.tolist() for x in ema.values()] == [[n * (1 - 2**-10)] * 2 for n in range(265)]


@pytest.mark.parametrize("error", [KeyError, IndexError], ids=["the user's", "an op's"])
def test_a_rebound_buffer_survives_a_later_error(prepare, error, tmp_path):
    class Centre(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("mean", gradcore.zeros(2))

        def forward(self, x, fails=False):
            self.mean = 0.5 * self.mean + 0.5 * x.mean(0)
            if fails and error is KeyError:
                raise KeyError
            return (x - self.mean)[gradcore.arange(2) + 5 * fails]

    model, x = Centre(), gradcore.ones(4, 2)
    step = prepare(model)
    for _ in range(4):
        step(x).tolist()
    with pytest.raises(error):
        step(x, fails=True).tolist()
    gradcore.save(model.state_dict(), tmp_path / "model.safetensors")
    assert gradcore.load(tmp_path / "model.safetensors")["mean"].tolist() == [1 - 2**-5] * 2
    assert step(x).tolist() == [[2**-6] * 2] * 2


def test_full_takes_a_tensor_that_has_no_value_yet(prepare, programs):
    step = prepare(lambda x: (gradcore.full((3,), x.sum()) * 2 + 1).cumsum(0) * 2 - x.mean() * 2 + x[0] * 2)
    for n in range(6):
        assert step(gradcore.full((2,), float(n))).tolist() == [(8 * n + 2) * k for k in (1, 2, 3)]
    assert programs.launches >= 3


def test_a_long_topk_leaves_the_rest_compiled(prepare, programs):
    def chain(x):
        for _ in range(5):
            x = x * 2 - 1
        return x

    step, rng = prepare(lambda x: chain(chain(x).topk(3).values)), np.random.default_rng(0)
    for _ in range(6):
        x, before = rng.permutation(50_000) + rng.integers(9.0) * 1.0, programs.launches
        assert step(tensor(x)).tolist() == chain(chain(np.sort(x)[:-4:-1])).tolist()
    assert programs.launches > before


def test_a_scheduler_and_a_branch_on_a_value_work_inside(prepare, programs):
    w = nn.Parameter(tensor([8.0]))
    optimizer = optim.SGD([w], lr=0.25)
    schedule = optim.lr_scheduler.StepLR(optimizer, 3, 0.5)

    @prepare
    def step():
        optimizer.zero_grad()
        (w * w if w > 1 else w * 3).sum().backward()
        optimizer.step()
        schedule.step()

    expected = 8
    for n in range(12):
        step()
        expected -= 0.25 * 0.5 ** (n // 3) * (2 * expected if expected > 1 else 3)
        assert w.item() == expected
    assert len(programs.built) <= 3


NUMBERS = [1, 1.0, True, 0, 0.0, -0.0, False, 2, 2.0, -3, 2**24 + 1, 2**53 + 1, float("inf"), float("nan")]
USES = {
    "add": lambda lib, x, n: x + n,
    "divide": lambda lib, x, n: x.double() / n,
    "full": lambda lib, x, n: lib.full((2,), n),
    "where": lambda lib, x, n: lib.where(x > 1, x, n),
    "compare": lambda lib, x, n: x == n,
    "pad": lambda lib, x, n: lib.nn.functional.pad(x.double(), (1, 0), value=n),
    "fill": lambda lib, x, n: x.double().fill_(n),
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_numbers_that_python_calls_equal_are_not_confused(prepare, use, torch):
    for n in NUMBERS:
        step = prepare(lambda x, n: use(gradcore, x, n))
        ours, theirs = step(tensor([1, 2**24]), n).numpy(), use(torch, torch.tensor([1, 2**24]), n).numpy()
        assert (n, ours.dtype, str(ours.tolist())) == (n, theirs.dtype, str(theirs.tolist()))
