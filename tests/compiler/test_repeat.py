"""A loop over time is one row of the program, on every device."""

import os
from unittest import mock

import numpy as np
import pytest

import gradcore
from gradcore import func
from gradcore.nn.recurrent import GRU, LSTM, RNN
from gradcore.nn.utils.rnn import pack_padded_sequence


def training(layer, lengths=None):
    def step(x):
        layer.zero_grad()
        output, state = layer(x if lengths is None else pack_padded_sequence(x, lengths, enforce_sorted=False))
        (output.data if lengths else output).square().sum().add(state[-1].sin().sum()).backward()
        return [state[-1].detach(), *(p.grad.clone() for p in layer.parameters())]

    return step


def assert_compiles_right(step, x):
    with mock.patch.dict(os.environ, GRADCORE_COMPILE="0"):
        expected = [result.numpy() for result in step(x)]
    compiled = gradcore.compile(step)
    for actual, wanted in zip(compiled(x), expected, strict=True):
        np.testing.assert_allclose(actual.numpy(), wanted, rtol=1e-4, atol=2e-5 * abs(wanted).max())
    return compiled


@pytest.mark.usefixtures("compiler")
def test_the_program_does_not_grow_with_the_length():
    step = gradcore.compile(training(LSTM(3, 4)))

    def listings(length):
        step(gradcore.randn(length, 2, 3))
        return [step.source(device) for device in ("cpu", "cuda")]

    for short, long in zip(listings(5), listings(40), strict=True):
        assert short.count("repeat 5 times") == long.count("repeat 40 times") == 2
        assert long.count("\n") < 1.1 * short.count("\n")


@pytest.mark.slow
@pytest.mark.usefixtures("compiler")
@pytest.mark.parametrize(
    ("build", "batch", "lengths"),
    [
        (lambda: LSTM(5, 64), 96, None),
        (lambda: LSTM(40, 21, proj_size=7, bidirectional=True), 39, [1, 6, 3] * 13),
        (lambda: GRU(5, 310, dtype=gradcore.float64), 24, None),
        (lambda: RNN(5, 33, 2, "relu"), 1, None),
    ],
    ids=["split by rows", "split, with masks", "split by columns", "one row"],
)
def test_any_number_of_threads_gives_the_same_bits(build, batch, lengths):
    layer, before = build(), gradcore.get_num_threads()
    x = gradcore.randn(6, batch, layer.input_size, dtype=layer.weight_ih_l0.dtype)
    try:
        gradcore.set_num_threads(1)
        step = assert_compiles_right(training(layer, lengths), x)
        alone = step(x)
        gradcore.set_num_threads(3)
        assert all(map(gradcore.equal, step(x), alone))
    finally:
        gradcore.set_num_threads(before)


def test_a_gpu_repeats_its_launches(gpu):
    step = assert_compiles_right(
        training(GRU(3, 4, bidirectional=True, device=gpu)), x := gradcore.randn(3, 2, 3, device=gpu)
    )
    launched, _, from_graph = step(x * 2), step(x), step(x * 2)
    assert all(map(gradcore.equal, launched, from_graph))


def penalised(layer):
    """A step on the size of a gradient, which takes second derivatives."""

    def step(x):
        x = x.detach().requires_grad_()
        (slope,) = gradcore.autograd.grad(layer(x)[0].square().sum(), x, create_graph=True)
        return gradcore.autograd.grad(slope.square().sum(), [x, *layer.parameters()])

    return step


def per_sample(layer):
    def loss(weights, x):
        return func.functional_call(layer, weights, (x,))[0].square().sum()

    weights = {name: weight.detach() for name, weight in layer.named_parameters()}
    return lambda x: list(func.vmap(func.grad(loss), (None, 1))(weights, x).values())


@pytest.mark.slow
@pytest.mark.usefixtures("compiler")
@pytest.mark.parametrize("transformed", [penalised, per_sample])
def test_second_derivatives_and_vmap_keep_the_loop(transformed):
    step = assert_compiles_right(transformed(LSTM(3, 4, proj_size=2)), gradcore.randn(30, 24, 3))
    assert "repeat 30 times" in step.source("cpu")
    short = gradcore.compile(transformed(LSTM(3, 4, proj_size=2)))
    short(gradcore.randn(10, 24, 3))
    assert step.source("cuda").count("\n") < 1.1 * short.source("cuda").count("\n")


def test_a_gpu_takes_second_derivatives(gpu):
    layer, x = GRU(3, 4), gradcore.randn(3, 2, 3)
    expected = penalised(layer)(x)
    for actual, wanted in zip(gradcore.compile(penalised(layer.to(gpu)))(x.to(gpu)), expected, strict=True):
        np.testing.assert_allclose(actual.cpu().numpy(), wanted.numpy(), rtol=1e-4, atol=1e-5)
