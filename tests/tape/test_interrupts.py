"""Ctrl-C at any moment leaves whole steps only, and no mode switched."""

import itertools
import signal
import sys
from contextlib import nullcontext
from unittest import mock

import pytest

import gradcore
from gradcore import nn, optim
from gradcore.core.devices import backend_for
from gradcore.core.tape import tapes
from tests.tape.watching import compiling, on_a_new_thread


@pytest.fixture(autouse=True)
def _pythons_own_handler():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def interrupted(function, moment):
    """Call `function`, with a real SIGINT as the nth call inside it starts or returns from C. Say if there was one.

    Those are where Python looks for signals.
    """
    moments, sent, unraisable = itertools.count(), [], []

    def count(frame, event, argument):
        if event in ("call", "c_return") and next(moments) == moment:
            sent.append(f"{frame.f_code.co_qualname}, line {frame.f_lineno}")
            signal.raise_signal(signal.SIGINT)

    # Python cannot raise out of a finalizer, or a generator that is being dropped.
    with mock.patch.object(sys, "unraisablehook", lambda lost: unraisable.append(lost.exc_type)):
        try:
            sys.setprofile(count)
            try:
                function()
            finally:
                sys.setprofile(None)
        except KeyboardInterrupt:
            return sent[0]
    assert unraisable == [KeyboardInterrupt] * len(sent), f"Ctrl-C was lost in {sent}"
    return sent[0] if sent else None


class Counter:
    """A model in which every weight, and the optimizer's state for it, says how many steps were taken."""

    def __init__(self, prepare, scope=nullcontext):
        self.params = [nn.Parameter(gradcore.zeros(shape, dtype=gradcore.float64)) for shape in (2, (2, 2), 1)]
        groups = [{"params": self.params[:2]}, {"params": self.params[2:]}]
        self.optimizer = optim.Adam(groups, lr=1, betas=(0.0, 0.0), eps=0)
        self.scope, self.update = scope, prepare(self.update)

    def update(self):
        self.optimizer.zero_grad()
        a, b, c = self.params
        (-(a.sum() + b.t().sum() + c[0])).backward()
        self.optimizer.step()

    def step(self):
        with self.scope():
            self.update()

    def counts(self):
        steps = [self.optimizer.state.get(p, {}).get("step", 0) for p in self.params]
        return {*map(float, steps), *(x for p in self.params for x in p.detach().flatten().tolist())}


def check_whole_steps(counter, moment):
    (before,) = counter.counts()
    where = interrupted(counter.step, moment)
    try:
        assert gradcore.is_grad_enabled(), where
    finally:
        gradcore.set_grad_enabled(True)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler, where
    assert counter.counts() in ({before}, {before + 1}), where
    (before,) = counter.counts()
    counter.step()
    assert counter.counts() == {before + 1}, where
    return where


def each_moment(check, stride=1):
    tried = sum(1 for _ in itertools.takewhile(check, itertools.count(0, stride)))
    assert tried * stride > 20


def test_a_compiled_step_is_whole(prepare, programs):
    counter = Counter(prepare)
    for _ in range(5):
        counter.step()
    assert programs.launches
    each_moment(lambda moment: check_whole_steps(counter, moment))


@pytest.mark.parametrize("stride", [5, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize("first", [True, False], ids=["the first", "a later one"])
def test_a_step_that_runs_op_by_op_is_whole(first, stride):
    def check(moment):
        counter = Counter(lambda step: step)
        if not first:
            counter.step()
        return check_whole_steps(counter, moment)

    with compiling("0"):
        each_moment(check, stride)


def test_a_step_on_shared_memory_is_whole():
    counter = Counter(lambda step: step)
    arrays = [p.detach().numpy() for p in counter.params]
    with compiling("0"):
        counter.step()
        each_moment(lambda moment: check_whole_steps(counter, moment), 3)
    assert {x for array in arrays for x in array.flat} == counter.counts()


@pytest.mark.slow
def test_a_step_that_is_being_compiled_is_whole(compiler):
    def check(moment):
        counter = Counter(gradcore.compile)
        # A new shape makes a new tape.
        counter.params[2].data = gradcore.zeros(1, *[1] * (moment // 1009 % 20), dtype=gradcore.float64)
        return moment < 20 * 1009 and check_whole_steps(counter, moment)

    each_moment(check, 1009)


def test_earlier_ops_are_not_lost():
    def check(moment):
        x = gradcore.tensor([1.0, 2.0])
        doubled = x.add_(1) * 2
        where = interrupted(lambda: (x[1:].mul_(3).sum() + doubled).tolist(), moment)
        assert doubled.tolist() == [4, 6], where
        assert x.tolist() in ([2, 3], [2, 9]), where
        return where

    with compiling("0"):
        check(-1)
        each_moment(check)


def test_the_tape_is_not_left_locked():
    def is_free(lock):
        return lock.acquire(blocking=False) and lock.release() is None

    def check(moment):
        where = interrupted(lambda: (gradcore.ones(2).add_(1) * 2).tolist(), moment)
        assert on_a_new_thread(is_free, tapes.on[backend_for("cpu")].lock), where
        return where

    with compiling("0"):
        check(-1)
        each_moment(check)


def test_compile_does_not_stay_switched_on(programs):
    step, x = gradcore.compile(lambda x: x * 2), gradcore.tensor([1.0])
    step(x)

    def check(moment):
        where = interrupted(lambda: step(x), moment)
        gradcore.manual_seed(0)
        launches = programs.launches
        assert (x + 1).item() == 2
        assert programs.launches == launches, where
        return where

    each_moment(check)
