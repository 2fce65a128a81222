"""Programs whose Python matters give the same numbers compiled as eagerly. Each takes `prepare`, and yields tensors."""

import collections
import os
import pickle
import signal
import threading
import types
import warnings

import numpy as np
import pytest

import gradcore
from gradcore import nn, optim, tensor

pytestmark = pytest.mark.usefixtures("compiler")

FACTOR = 1.0
INPUTS = [tensor([1.0, 2.0]) * scale for scale in (1, 10, 100)]


def with_each_factor(function):
    global FACTOR
    for FACTOR in (1.0, 5.0):  # noqa: B007
        yield function(INPUTS[0])


def a_flag_for_the_first_call(prepare):
    average, first = gradcore.zeros(2), True

    def step(x):
        nonlocal first
        if first:
            average.copy_(x)
            first = False
        return average.lerp_(x, 0.1) * 1

    yield from map(prepare(step), INPUTS)


def a_counter_that_is_consulted(prepare):
    layer = nn.Identity()
    layer.steps = 0

    def step(x):
        layer.steps += 1
        return x * min(layer.steps, 2)

    yield from map(prepare(step), INPUTS)


def a_global_and_a_cell_in_a_custom_gradient(prepare):
    class Reverse(gradcore.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x * 1

        @staticmethod
        def backward(ctx, grad):
            return -FACTOR * strength * grad

    w, strength = nn.Parameter(gradcore.ones(2)), 1.0
    step = prepare(lambda x: gradcore.autograd.grad(Reverse.apply(w * x).sum(), w)[0])
    yield from with_each_factor(step)
    strength = 3.0
    yield step(INPUTS[0])


def a_global_behind_super(prepare):
    class Base(nn.Module):
        def forward(self, x):
            return x * FACTOR

    class Derived(Base):
        def forward(self, x):
            return super().forward(x) + 1

    yield from with_each_factor(prepare(Derived()))


def attributes_of_classes_and_tensors(prepare):
    class Settings:
        shift = 0.0

    class Layer(nn.Module):
        scale = 1.0

        def forward(self, x, settings):
            return x * self.scale * w.mask + settings.shift

    layer, w = Layer(), gradcore.ones(2)
    w.mask = gradcore.ones(2)
    step = prepare(lambda x: layer(x, Settings))
    for owner, name, value in [(Layer, "scale", 2.0), (Settings, "shift", 3.0), (w, "mask", tensor([0.0, 1.0]))]:
        yield step(INPUTS[0])
        setattr(owner, name, value)
    yield step(INPUTS[0])


def other_containers(prepare):
    queue, table, options = collections.deque([1.0], maxlen=1), collections.UserDict(a=1.0), types.SimpleNamespace()
    step = prepare(lambda x: x * queue[0] * table["a"] * getattr(options, "scale", 1.0))
    for change in (lambda: queue.append(2.0), lambda: table.update(a=3.0), lambda: setattr(options, "scale", 5.0)):
        yield step(INPUTS[0])
        change()
    yield step(INPUTS[0])


def a_list_that_a_hook_refills(prepare):
    layer, features = nn.ReLU(), []
    layer.register_forward_hook(lambda module, inputs, output: features.append(output))
    step = prepare(lambda x: (features.clear(), layer(x))[1])
    for x in INPUTS:
        step(x)
        yield features[0]


def the_schedulers_last_rate(prepare):
    optimizer = optim.SGD([nn.Parameter(gradcore.ones(1))], lr=0.1)
    schedule = optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    step = prepare(lambda x: x * schedule.get_last_lr()[0])
    for x in INPUTS:
        yield step(x)
        optimizer.step()
        schedule.step()


def data_swapped_and_put_back(prepare):
    w = nn.Parameter(gradcore.ones(2))

    def step(x):
        old = w.data
        w.data = w.data + x
        moved = w.data - old
        w.data = old
        return moved + w

    yield from map(prepare(step), INPUTS)


def a_compiled_modules_attribute(prepare):
    layer = prepare(nn.LeakyReLU(0.1)).eval()
    yield layer(-INPUTS[0])
    layer.negative_slope = 0.5
    yield layer(-INPUTS[0])


def a_dict_argument_that_changes(prepare):
    step, state = prepare(lambda x, state: state.update(total=state["total"] + x)), {"total": gradcore.zeros(2)}
    for x in INPUTS:
        step(x, state)
        yield state["total"]


def a_wrapped_array_that_changes(prepare):
    yield from map(prepare(lambda x: gradcore.from_numpy(np.zeros(2, "float32")).add_(x)), INPUTS)
    yield from map(prepare(lambda x: gradcore.Tensor([0, 0]).add_(x)), INPUTS)


def assert_same(program):
    eager, compiled = ([t.tolist() for t in program(prepare)] for prepare in (lambda f: f, gradcore.compile))
    np.testing.assert_allclose(compiled, eager, rtol=1e-6)


@pytest.mark.parametrize(
    "program",
    [
        a_flag_for_the_first_call,
        a_counter_that_is_consulted,
        a_global_and_a_cell_in_a_custom_gradient,
        a_global_behind_super,
        attributes_of_classes_and_tensors,
        other_containers,
        a_list_that_a_hook_refills,
        the_schedulers_last_rate,
        data_swapped_and_put_back,
        a_compiled_modules_attribute,
    ],
)
def test_it_is_followed(program):
    assert_same(program)


@pytest.mark.parametrize("program", [a_dict_argument_that_changes, a_wrapped_array_that_changes])
def test_it_runs_eagerly_and_says_so(program):
    with pytest.warns(gradcore.GradcoreWarning, match="runs eagerly, because it changes"):
        assert_same(program)


@pytest.mark.parametrize("mode", ["0", "1"])
def test_a_gradient_is_never_dropped_in_silence(mode, monkeypatch):
    monkeypatch.setenv("GRADCORE_COMPILE", mode)
    encoder, head = gradcore.compile(nn.Linear(2, 2)), nn.Linear(2, 1)
    features = encoder(INPUTS[0])
    assert not features.requires_grad and features.grad_fn is None
    with pytest.raises(gradcore.AutogradError, match="whole step"):
        head(features).sum().backward()
    assert head.weight.grad is None
    head(features.detach()).sum().backward()
    assert head.weight.grad.tolist() == [features.tolist()]


def test_a_steps_loss_can_be_added_up_without_a_history():
    w = nn.Parameter(gradcore.ones(2))

    @gradcore.compile
    def step(x):
        (loss := (w * x).sum()).backward()
        return loss

    assert not sum(map(step, INPUTS)).requires_grad


@gradcore.compile
def doubled(x):
    return x * 2


def test_a_decorated_function_is_pickled_by_name():
    assert pickle.loads(pickle.dumps(doubled)) is doubled


def test_a_child_can_call_what_another_thread_was_calling_at_the_fork():
    inside, release = threading.Event(), threading.Event()
    step = gradcore.compile(lambda x, wait: (inside.set(), wait and release.wait(), x * 2)[2])
    thread = threading.Thread(target=step, args=(INPUTS[0], True))
    thread.start()
    inside.wait()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()
    if not child:
        try:
            signal.alarm(60)
            os._exit(step(INPUTS[0], False).tolist() != [2, 4])
        finally:
            os._exit(2)
    release.set()
    thread.join()
    assert os.waitpid(child, 0)[1] == 0
