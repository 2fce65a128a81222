"""A tensor that has no value yet may be handed to another thread, or inherited by a child process."""

import itertools
import multiprocessing
import os
import queue
import sys
import threading
import time
from unittest import mock

import numpy as np
import pytest

import gradcore
from gradcore import nn, optim, tensor
from gradcore_cpu.backend import CpuBackend
from tests.tape.watching import compiling, on_a_new_thread


@pytest.fixture(autouse=True)
def _frequent_switches():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(before)


def together(*functions):
    """Each function's result, from a thread of its own."""
    results, errors, start = {}, [], threading.Barrier(len(functions))

    def work(n):
        start.wait()
        try:
            results[n] = functions[n]()
        except BaseException as error:
            errors.append(error)

    threads = [threading.Thread(target=work, args=(n,), daemon=True) for n in range(len(functions))]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(60)
    if errors:
        raise errors[0]
    assert len(results) == len(functions), "a thread is stuck"
    return [results[n] for n in range(len(functions))]


def test_a_result_outlives_its_thread():
    written = tensor([1.0])
    computed = on_a_new_thread(lambda: written.add_(1) * 2)
    assert ((computed + written).item(), written.item()) == (6, 2)


def test_a_write_waits_for_another_threads_read():
    x = tensor([1.0, 2.0])
    whole, part = x * 2, x[1:] * 2
    on_a_new_thread(lambda: x.zero_().tolist())
    assert (whole.tolist(), part.tolist(), x.tolist()) == ([2, 4], [4], [0, 0])


def test_a_write_waits_for_the_reads_of_two_other_threads():
    x = tensor([1.0])
    first, second = (on_a_new_thread(lambda n=n: x * n) for n in (2, 3))
    assert (x.zero_().item(), first.item(), second.item()) == (0, 2, 3)


def test_backward_may_run_on_another_thread():
    for _ in range(4):
        w = tensor([3.0], requires_grad=True)
        on_a_new_thread((w * w).sum().backward)
        assert w.grad.item() == 6


def test_a_hook_may_come_from_another_thread():
    for hooked in (False, False, False, True):
        w = tensor([3.0], requires_grad=True)
        hidden = w * w
        loss = hidden.sum()
        if hooked:
            on_a_new_thread(hidden.register_hook, lambda grad: grad * 5)
        loss.backward()
        assert w.grad.item() == (30 if hooked else 6)


@pytest.mark.slow
def test_another_thread_may_read_at_any_moment_of_a_step():
    """Each moment is tried on a tape that has seen nothing."""

    def step(moment):
        w, moments, read = nn.Parameter(tensor([1.0, 2.0])), itertools.count(), []
        optimizer = optim.SGD([w], lr=1)

        def read_at_the_moment(frame, event, argument):
            if event == "call" and next(moments) == moment:
                read.append(threading.Thread(target=lambda: (w.detach() * 1).tolist()))
                read[0].start()
                read[0].join(0.005)  # It may have to wait for this thread.

        sys.setprofile(read_at_the_moment)
        try:
            (w * w).sum().backward()
            optimizer.step()
        finally:
            sys.setprofile(None)
        for thread in read:
            thread.join()
        assert (w.tolist(), w.grad.tolist()) == ([-1, -2], [2, 4])
        return read

    assert sum(1 for _ in itertools.takewhile(lambda moment: on_a_new_thread(step, moment), itertools.count())) > 100


def test_a_queue_of_results_arrives_whole():
    batches = queue.Queue(4)

    def produce():
        for n in range(300):
            batches.put((gradcore.full((3,), float(n)) * 2).add_(1)[1:])

    _, sums = together(produce, lambda: [batches.get(timeout=30).sum().item() for _ in range(300)])
    assert sums == [4 * n + 2 for n in range(300)]


def test_threads_can_predict_with_one_model(prepare):
    model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2)).double()
    xs = [gradcore.randn(3, 4).double() for _ in range(4)]
    expected, predict = [model(x).tolist() for x in xs], prepare(gradcore.no_grad()(model))
    results = together(*[lambda x=x: [predict(x).tolist() for _ in range(150)] for x in xs])
    np.testing.assert_allclose(results, [[rows] * 150 for rows in expected], atol=1e-11)


def test_threads_can_train_their_own_models_on_one_data_set():
    data = tensor(np.random.default_rng(0).normal(size=(64, 3)))

    def train():
        w = nn.Parameter(gradcore.ones(3, dtype=gradcore.float64))
        optimizer = optim.SGD([w], lr=0.01)
        for n in range(100):
            optimizer.zero_grad()
            (data[n % 60 :][:4] @ w - 1).square().sum().backward()
            optimizer.step()
        return w.tolist()

    np.testing.assert_allclose(together(train, train, train), [train()] * 3, atol=1e-11)


def test_threads_can_take_gradients_of_one_model():
    w = tensor([1.0, 2.0], requires_grad=True)

    def gradients(n):
        return {tuple(gradcore.autograd.grad((w * w * n).sum() + w[0], [w])[0].tolist()) for _ in range(150)}

    assert together(*[lambda n=n: gradients(n) for n in range(3)]) == [{(2 * n + 1, 4 * n)} for n in range(3)]


def test_no_write_under_a_lock_is_lost():
    total, lock = gradcore.zeros(2), threading.Lock()

    def count():
        for _ in range(300):
            with lock:
                total.add_(1)

    together(count, count, count)
    assert total.tolist() == [900, 900]


def test_threads_can_fill_their_own_rows_of_one_tensor():
    table = gradcore.zeros(3, 2)

    def fill(row):
        for _ in range(300):
            table[row].add_(row + 1)

    together(*[lambda row=row: fill(row) for row in range(3)])
    assert table.tolist() == [[300] * 2, [600] * 2, [900] * 2]


def test_a_watching_thread_does_not_disturb_training():
    w, done = nn.Parameter(gradcore.zeros(3)), threading.Event()

    def train():
        optimizer = optim.SGD([w], lr=1)
        try:
            for _ in range(500):
                optimizer.zero_grad()
                (w * 2 + w[0] - w.mean().detach() - w[0]).sum().backward()
                optimizer.step()
        finally:
            done.set()

    def watch():
        while not done.is_set():
            (w.detach() * 1).tolist()

    together(train, watch)
    assert w.tolist() == [-1000] * 3


def test_threads_that_need_each_others_results_do_not_deadlock():
    latest = [gradcore.zeros(1), gradcore.zeros(1)]

    def work(own):
        for _ in range(500):
            latest[own] = latest[own] + 1 + latest[1 - own] * 0

    together(lambda: work(0), lambda: work(1))
    assert [x.item() for x in latest] == [500, 500]


def test_a_failure_reaches_the_thread_that_caused_it():
    shared, index = tensor([1.0]), tensor([5])
    bad = shared[index * 1]
    assert on_a_new_thread(lambda: (shared * 2).item()) == 2
    with pytest.raises(gradcore.GradcoreError, match="out of range"):
        bad.tolist()


# Forks


def in_a_child(function):
    if not hasattr(os, "fork"):
        pytest.skip("there is no fork")
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    child = context.Process(target=lambda: theirs.send(function()))
    child.start()
    theirs.close()
    try:
        assert ours.poll(60), "the child is stuck"
        return ours.recv()
    finally:
        child.kill()
        child.join()


forks = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded:DeprecationWarning")


@forks
def test_a_child_inherits_the_waiting_tape_and_has_its_own_copy():
    written = tensor([1.0]).add_(1)
    computed, elsewhere = written * 2, on_a_new_thread(lambda: tensor([3.0]) * 2)
    assert in_a_child(lambda: [x.item() for x in (written.add_(10), computed, elsewhere)]) == [12, 4, 6]
    assert [x.item() for x in (written, computed, elsewhere)] == [2, 4, 6]


@forks
def test_a_child_goes_on_with_a_compiled_step(programs):
    w = nn.Parameter(gradcore.ones(256, 256))
    optimizer = optim.SGD([w], lr=1)

    def steps(count):
        for _ in range(count):
            optimizer.zero_grad()
            (gradcore.ones(256, 256) @ w / 256).sum().backward()
            optimizer.step()
        return w[0, 0].item(), programs.launches

    _, launches = steps(5)
    assert launches
    assert in_a_child(lambda: steps(3))[0] == steps(3)[0] == -7


@forks
def test_a_fork_while_other_threads_compute_finds_their_tensors_whole():
    pairs, done = [gradcore.zeros(2), gradcore.zeros(2)], threading.Event()

    def compute(own):
        while not done.is_set():
            pairs[own].add_(1 + pairs[1 - own].sum() * 0)

    def fork():
        try:
            return [in_a_child(lambda: [(x[0] - x[1]).item() for x in pairs]) for _ in range(8)]
        finally:
            done.set()

    with compiling("0"):
        assert together(fork, lambda: compute(0), lambda: compute(1))[0] == [[0, 0]] * 8


@forks
def test_a_tape_that_is_made_during_a_fork_is_not_left_locked():
    made, is_made = [], threading.Event()

    def newcomer():
        made.append(tensor([1.0]) * 2)
        with made[0]._storage.tape.lock:
            is_made.set()
            time.sleep(0.2)

    def land(self):
        if thread.ident is None:
            thread.start()
            is_made.wait(60)

    thread, _ = threading.Thread(target=newcomer), tensor([1.0]).add_(1).item()
    with mock.patch.object(CpuBackend, "land", land):
        assert in_a_child(lambda: made[0].item()) == 2
    thread.join()


def test_a_lost_tensor_is_refused_in_every_thread():
    with gradcore.Arena().scope():
        lost = gradcore.ones(3) * 2
    for call in (lambda function: function(), on_a_new_thread):
        with pytest.raises(gradcore.ArenaError):
            call(lambda: lost + 1)
