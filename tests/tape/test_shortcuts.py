"""shortcuts.c records the very steps that the Python does."""

import gc
import sys
import sysconfig
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest import mock

import pytest

import gradcore
from gradcore import nn, optim
from gradcore.core.devices import backend_for
from gradcore.core.shortcuts import DEFINITIONS, shortcuts, take_shortcuts
from gradcore.core.tape import tapes
from tests.tape.programs import Run, assert_same_observations, write_program
from tests.tape.watching import compiling, on_a_new_thread


@pytest.fixture(autouse=True)
def _built(compiler):
    if sys.platform != "linux" or not Path(sysconfig.get_path("include"), "Python.h").exists():
        pytest.skip("they need Linux, and Python's headers")
    take_shortcuts()
    assert shortcuts().keys() == {name for _, name in DEFINITIONS}


@contextmanager
def in_python():
    with ExitStack() as stack:
        for (owner, name), definition in DEFINITIONS.items():
            stack.enter_context(mock.patch.object(owner, name, definition))
        yield


def trainer():
    model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(inplace=True), nn.Dropout(), nn.Linear(8, 3))
    optimizer, x, y = optim.AdamW(model.parameters()), gradcore.randn(16, 4), gradcore.tensor([0, 1] * 8)

    def step():
        optimizer.zero_grad()
        loss = 0.5 * nn.functional.cross_entropy(model(x).T.T, y)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss.item()

    return step


@pytest.mark.parametrize("seed", [*range(20), *[pytest.param(n, marks=pytest.mark.slow) for n in range(20, 200)]])
def test_a_random_program_finds_the_steps_that_python_recorded(seed):
    program = write_program(5000 + seed, length=25)

    def both_ways():
        tape = tapes.on[backend_for("cpu")]
        with in_python():
            for _ in range(2):  # The second time, backward passes are replayed.
                expected = Run(program, gradcore).repeat(4).observations()
        known = tape._trie.new_steps
        found = Run(program, gradcore).repeat(4).observations()
        assert tape._trie.new_steps == known
        assert_same_observations(found, expected)

    with compiling("0"):
        on_a_new_thread(both_ways)


def test_training_gives_the_same_bits():
    def losses():
        gradcore.manual_seed(0)
        step = trainer()
        return [step() for _ in range(10)]

    with in_python():
        expected = losses()
    assert losses() == expected


def test_a_known_step_leaves_the_python_unused():
    step, called = trainer(), set()
    for _ in range(5):
        step()
    sys.setprofile(lambda frame, event, _: event == "call" and called.add(frame.f_code.co_qualname))
    try:
        step()
    finally:
        sys.setprofile(None)
    assert "Tape.run" in called
    assert not called & {"Tape.record", "Tape.write", "Tape._locate", "Tape.pending", "Op.__call__"}


def test_steps_leak_no_object_and_no_reference():
    step, shared = trainer(), [gradcore.float32, tapes.on[backend_for("cpu")], gradcore.Tensor]

    def counts():
        for _ in range(200):
            step()
        gc.collect()
        return sys.getallocatedblocks(), list(map(sys.getrefcount, shared))

    counts()
    (blocks, references), (later_blocks, later_references) = counts(), counts()
    assert later_references == references
    assert later_blocks - blocks < 100


def test_a_device_that_does_not_defer_keeps_no_operand():
    array = pytest.importorskip("array_api_strict").ones(3)
    x = gradcore.asarray(array)
    (x * x).add_(x)
    assert tapes.on[x._backend].intake == (0, 0)
