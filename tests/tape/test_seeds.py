"""When a tape is compiled decides how it rounds, and that depends on nothing before `manual_seed`."""

import pytest

import gradcore
from gradcore import nn, optim
from tests.tape.watching import on_a_new_thread


def bits(prepare, rows=(16,) * 8):
    gradcore.manual_seed(3)
    model = nn.Sequential(nn.Linear(8, 32), nn.GELU(), nn.Dropout(0.1), nn.Linear(32, 1))
    optimizer = optim.AdamW(model.parameters(), lr=0.1)

    @prepare
    def step(x):
        optimizer.zero_grad()
        loss = model(x).square().mean()
        loss.backward()
        optimizer.step()
        return loss

    return [step(gradcore.randn(n, 8)).item() for n in rows], model[0].weight.tolist()


def test_the_same_seed_gives_the_same_bits_again(prepare, programs):
    first = on_a_new_thread(bits, prepare)
    assert programs.launches
    assert [bits(prepare), bits(prepare), bits(prepare)] == [first] * 3


def test_other_work_in_between_changes_no_bit(programs):
    first = bits(lambda step: step)
    bits(gradcore.compile)
    bits(lambda step: step, rows=range(1, 20))
    unread = gradcore.randn(4).exp()
    assert bits(lambda step: step) == first
    assert unread.min() > 0


def test_a_waiting_draw_belongs_to_the_seed_that_it_was_made_under():
    draws = []
    for seed in (1, 2, 1):
        gradcore.manual_seed(seed)
        draws.append(gradcore.rand(4))
    first, second, third = (draw.tolist() for draw in draws)
    assert first == third != second


@pytest.mark.slow
def test_heavy_steps_that_are_compiled_alone_round_the_same_way_again(programs):
    def weights():
        gradcore.manual_seed(0)
        model = nn.Linear(1024, 1024)
        optimizer = optim.AdamW(model.parameters())
        for rows in range(1, 25):
            optimizer.zero_grad()
            model(gradcore.randn(rows, 1024)).square().mean().backward()
            optimizer.step()
        return model.weight.detach().numpy().tobytes()

    first = weights()
    assert programs.launches
    assert (weights() == first, weights() == first) == (True, True)
