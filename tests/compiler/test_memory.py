"""A program allocates only its results, and its temporaries share space."""

import tracemalloc

import pytest

import gradcore
from examples.california_housing import build_model
from gradcore import nn, optim

pytestmark = pytest.mark.usefixtures("compiler")


def training(model, rows):
    optimizer, x, y = optim.AdamW(model.parameters()), gradcore.randn(rows, 8), gradcore.randn(rows, 1)

    @gradcore.compile
    def step(x, y):
        optimizer.zero_grad()
        loss = nn.functional.huber_loss(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    return lambda: step(x, y)


def test_a_compiled_step_allocates_only_its_results():
    step = training(build_model(), 4096)
    step(), step()
    tracemalloc.start()
    step()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * 4096  # The smallest activation, one value for each row, would take this much.


def test_temporaries_share_space_by_lifetime():
    w, arena = gradcore.ones(64, 64), gradcore.Arena()

    @gradcore.compile
    def chain(x):
        for _ in range(20):
            x = (x @ w).tanh()
        return x

    x = gradcore.ones(64, 64)
    with arena.scope():
        result = chain(x)
    assert 0 < arena.peak <= 2 * 64 * 64 * 4
    assert result.shape == (64, 64)


def test_dead_work_is_dropped_and_kernels_do_not_grow_with_depth():
    def kernels(depth):
        model = nn.Sequential(*(layer for _ in range(depth) for layer in (nn.Linear(8, 8), nn.ReLU())), nn.Linear(8, 1))
        step = gradcore.compile(lambda x: [x.exp(), model(x).sum().backward()][1])
        step(gradcore.ones(4, 8))
        assert "= exp_float32(" not in step.source("cpu")
        return step.source("cpu").count("int kernel")

    assert kernels(3) == kernels(12)
