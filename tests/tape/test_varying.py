"""Loops whose tapes vary, in length or in how their data is prepared, still come to run as a few programs."""

import numpy as np
import pytest

import gradcore
from gradcore import nn, optim
from gradcore.nn import functional as F
from gradcore_cpu import toolchain
from tests.tape.watching import compiling, on_a_new_thread


def assert_as_op_by_op(loop):
    found = on_a_new_thread(loop)
    with compiling("0"):
        np.testing.assert_allclose(found, on_a_new_thread(loop), rtol=1e-4, atol=1e-6)


def tagging(lengths):
    gradcore.manual_seed(0)
    reader, head = nn.GRU(3, 21), nn.Linear(21, 5)
    optimizer, losses = optim.SGD([*reader.parameters(), *head.parameters()], lr=0.1), []
    for length in lengths:
        optimizer.zero_grad()
        loss = F.cross_entropy(head(reader(gradcore.randn(length, 3))[0]), gradcore.arange(length) % 5)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def test_lengths_that_take_turns_share_their_kernels(programs, monkeypatch):
    built, load = [], toolchain.load_kernels
    monkeypatch.setattr(toolchain, "load_kernels", lambda *args: built.append(len(programs.built)) or load(*args))
    assert_as_op_by_op(lambda: tagging([*range(17, 37)] * 5))
    assert [x.sizes_vary for x in programs.built] == [True] * 20
    assert len(set(built)) <= 3


def test_a_last_short_batch_and_a_later_size_get_kernels_of_their_own(programs):
    on_a_new_thread(tagging, ([8] * 9 + [5]) * 4 + [9] * 4)
    assert [x.sizes_vary for x in programs.built] == [False] * 3


def test_a_seed_gives_the_same_bits_whatever_kind_of_program_is_left_over(programs):
    def after_varying():
        tagging([*range(17, 25)] * 4)
        return tagging([20] * 6), programs.built[-1].sizes_vary

    assert on_a_new_thread(after_varying) == (on_a_new_thread(tagging, [20] * 6), False)


def test_a_program_compiles_only_the_kernels_that_are_new(programs, monkeypatch):
    def scaled(x):
        return (x * 1.5).cos().sin().sum(0)

    sources, load = [], toolchain.load_kernels
    x, y = gradcore.ones(7, 13), gradcore.ones(11, 3)
    expected = gradcore.compile(scaled)(x)
    monkeypatch.setattr(toolchain, "load_kernels", lambda by, source: sources.append(source) or load(by, source))
    again, other = gradcore.compile(lambda: (scaled(x), y.atan().atan().sum(1)))()
    assert gradcore.equal(again, expected)
    assert other.tolist() == pytest.approx([3 * np.arctan(np.pi / 4)] * 11)
    assert [source.count("int kernel") for source in sources] == [1]


def test_a_model_is_compiled_behind_an_input_that_is_written_differently_each_time(programs):
    def names():
        gradcore.manual_seed(0)
        model, losses = nn.Sequential(nn.Linear(50, 8), nn.Tanh(), nn.Linear(8, 2)), []
        optimizer = optim.SGD(model.parameters(), lr=0.1)
        for letters in np.random.default_rng(0).integers(50, size=(30, 4)).tolist():
            line = gradcore.zeros(4, 50)
            for place, letter in enumerate(letters):
                line[place][letter] = 1
            optimizer.zero_grad()
            (loss := model(line).square().mean()).backward()
            optimizer.step()
            losses.append(loss.item())
        return losses

    assert_as_op_by_op(names)
    assert len(programs.built) == 1
    assert programs.launches >= 20


def test_a_seed_gives_the_same_bits_whatever_preparations_have_been_compiled(programs):
    def train():
        gradcore.manual_seed(0)
        model, losses = nn.Sequential(nn.Linear(50, 8), nn.Tanh(), nn.Linear(8, 2)), []
        optimizer, before = optim.SGD(model.parameters(), lr=0.1), programs.launches
        for letter in np.random.default_rng(0).integers(8, size=100).tolist():
            line = gradcore.randn(4, 50)
            line[0][letter] = 1
            optimizer.zero_grad()
            (loss := model(line).square().mean()).backward()
            optimizer.step()
            losses.append(loss.item())
        return losses, programs.launches - before, len(programs.built)

    first, second, third = on_a_new_thread(lambda: [train() for _ in range(3)])
    assert first == second == third


def test_the_gradient_of_a_loop_with_reads_repeats_at_any_length(programs):
    launches = []

    def episodes():
        gradcore.manual_seed(0)
        cell, gradients = nn.RNNCell(2, 6), []
        for length in range(10, 16):
            state, total = None, 0
            for _ in range(length):
                state = cell(gradcore.randn(1, 2), state)
                total = total + state.sum()
                state[0, 0].item()
            cell.zero_grad()
            before = programs.launches
            total.backward()
            gradients.append(cell.weight_hh.grad.numpy().copy())
            launches.append(programs.launches - before)
        return gradients

    assert_as_op_by_op(episodes)
    assert launches[5] >= 12
    assert len(programs.built) <= 8


@pytest.mark.parametrize("join", [gradcore.cat, gradcore.stack])
def test_many_samples_are_joined_at_once_and_keep_what_they_must(join):
    samples = [gradcore.tensor([float(n)]) for n in range(20)]
    batch = join(samples)
    assert not batch._storage.stale
    samples[3].add_(10)
    assert (batch.flatten()[3].item(), join(samples).flatten()[3].item()) == (3, 13)
    (join([x.requires_grad_() for x in samples]) * 2).sum().backward()
    assert [x.grad.item() for x in samples] == [2] * 20
