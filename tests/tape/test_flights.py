"""A step that is left running changes nothing that a program can see."""

import copy
import os
import pickle
import signal
import subprocess
import sys
import weakref
from unittest import mock

import numpy as np
import pytest

import gradcore
from gradcore import nn, optim
from gradcore_cpu.flight import CpuFlight
from tests.tape.watching import on_a_new_thread

pytestmark = pytest.mark.usefixtures("compiler")


@pytest.fixture(autouse=True)
def _threads():
    before = gradcore.get_num_threads()
    yield
    gradcore.set_num_threads(before)


class Run:
    """Steps that last long enough for Python to get well ahead of them."""

    def __init__(self, threads, keeps_output=True):
        self.keeps_output = keeps_output
        gradcore.manual_seed(0)
        gradcore.set_num_threads(threads)
        self.model = nn.Sequential(nn.Linear(128, 256), nn.BatchNorm1d(256), nn.ReLU(), nn.Linear(256, 128))
        self.optimizer = optim.AdamW(self.model.parameters(), lr=0.01)
        self.x, self.labels = gradcore.tensor(gradcore.randn(256, 128).numpy()), gradcore.tensor(np.arange(256) % 128)
        self.weight = self.model[0].weight

    def step(self, labels=None):
        self.optimizer.zero_grad()
        output = self.model(self.x)
        self.loss = nn.functional.cross_entropy(output, self.labels if labels is None else labels)
        self.output = output if self.keeps_output else None
        del output
        self.loss.backward()
        self.optimizer.step()


def is_in_flight():
    return CpuFlight.current is not None and CpuFlight.current.memory is not None


def written_through_numpy(run):
    run.x.numpy()[:] *= 0.5
    return run.weight


def written_at_once(run):
    run.x.copy_(gradcore.from_numpy(np.ones((256, 128), "float32")) * run.x)
    return run.weight


def in_a_child(run):
    reading, writing = os.pipe()
    if not (child := os.fork()):
        os.write(writing, run.weight[-1].detach().numpy().tobytes())
        os._exit(0)
    values = np.frombuffer(os.read(reading, 512), "float32")
    os.waitpid(child, 0)
    list(map(os.close, (reading, writing)))
    return values


LOOKS = {
    "the loss": lambda run: run.loss.item(),
    "the output": lambda run: run.output,
    "a weight": lambda run: run.weight.tolist(),
    "a view of a weight": lambda run: run.weight.detach().T[-1].tolist(),
    "a gradient": lambda run: run.weight.grad.tolist(),
    "a moment": lambda run: run.optimizer.state[run.weight]["exp_avg"].tolist(),
    "a running mean": lambda run: run.model[1].running_mean.tolist(),
    "a short tape on a result": lambda run: (run.output.argmax(1) == run.labels).sum().item(),
    "a short tape on a weight": lambda run: run.weight[-1, :8].detach().max().item(),
    "a short write to a weight": lambda run: run.weight.data[-1].mul_(0.5).tolist(),
    "a short write to the input": lambda run: run.x[-1].mul_(0.5).tolist(),
    "an evaluation": lambda run: run.model(run.x).detach(),
    "a sort": lambda run: run.weight.detach().flatten().argsort(),
    "a copy": lambda run: copy.deepcopy(run.model)[0].weight,
    "a pickle": lambda run: pickle.loads(pickle.dumps(run.weight)),
    "another thread": lambda run: on_a_new_thread(lambda: (run.weight.detach() * 2).tolist()),
    "a write through numpy": written_through_numpy,
    "a write of shared memory": written_at_once,
    "a forked child": pytest.param(
        in_a_child, marks=[pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")]
    ),
}


def observed(threads, look):
    run, seen, flights = Run(threads), [], 0
    for _ in range(8):
        run.step()
        flights += is_in_flight()
        found = look(run)
        seen.append(np.array(found.tolist() if isinstance(found, gradcore.Tensor) else found))
    return seen, flights


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("look", LOOKS.values(), ids=LOOKS)
def test_what_follows_a_step_sees_the_same_bits_as_on_one_thread(look):
    (expected, _), (found, flights) = observed(1, look), observed(2, look)
    assert flights >= 2
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("threads", [2, 3, 5])
@pytest.mark.parametrize("scoped", [False, True], ids=["no arena", "an arena"])
def test_steps_that_nobody_waits_for_give_the_same_bits(threads, scoped):
    def trained(threads):
        run, arena, flights = Run(threads, keeps_output=False), gradcore.Arena(8 << 20), 0
        for _ in range(12):
            with arena.scope() if scoped else gradcore.enable_grad():
                run.step()
                flights += is_in_flight()
            with arena.scope():
                arena.empty(1 << 18)._storage.array.fill(np.nan)
        return run.weight.tolist(), flights

    (expected, _), (found, flights) = trained(1), trained(threads)
    assert flights >= 2
    assert found == expected


def test_an_input_is_read_before_its_arena_gives_its_bytes_to_the_next():
    def trained(threads):
        run, arena, rng = Run(threads), gradcore.Arena(), np.random.default_rng(0)
        for batch in rng.standard_normal((12, 256, 128), "float32"):
            start = arena.get_pos()
            with arena.use():
                run.x = gradcore.tensor(batch)
            run.step()
            arena.pop_to(start)
        return run.weight.tolist()

    assert trained(2) == trained(1)


def test_no_step_runs_on_after_a_signals_handler_has_raised():
    def stop(number, frame):
        raise TimeoutError

    run, start, before = Run(2), CpuFlight.start, signal.signal(signal.SIGTERM, stop)
    try:
        for _ in range(6):
            run.step()
        signalled = mock.patch.object(
            CpuFlight, "start", lambda *args: (start(*args), signal.raise_signal(signal.SIGTERM))
        )
        with signalled, pytest.raises(TimeoutError):
            run.step()
    finally:
        signal.signal(signal.SIGTERM, before)
    assert not is_in_flight()


def test_the_loss_does_not_wait_for_the_update():
    run = Run(2)
    for _ in range(6):
        run.step()
        run.loss.item()
    assert is_in_flight()
    run.weight.tolist()
    assert not is_in_flight()


def test_a_bad_index_is_raised_by_its_own_step():
    run = Run(2)
    for _ in range(6):
        run.step(run.labels + 0)
    assert is_in_flight()
    before = run.weight.tolist()
    with pytest.raises(IndexError, match=r"test_flights\.py"):
        run.step(run.labels + 1)
    assert run.weight.tolist() == before
    run.step()
    assert run.weight.tolist() != before


def test_a_flight_keeps_its_arrays_only_until_it_lands():
    run = Run(2)
    for _ in range(6):
        run.step()
    array, bias = weakref.ref(run.x._storage.array), run.model[0].bias
    del run
    assert array() is not None
    bias.tolist()
    assert array() is None


@pytest.mark.slow
def test_a_process_may_end_in_the_middle_of_a_step():
    script = """
import atexit
atexit.register(lambda: print(run.step(), is_in_flight()))
from tests.tape.test_flights import Run, is_in_flight
run = Run(2)
for _ in range(6):
    run.step()
assert is_in_flight()
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True, timeout=120) == "None False\n"
