"""`out=` and the hints about memory."""

import pickle

import pytest

import gradcore as g


@pytest.mark.parametrize(
    "call",
    [
        lambda lib, x: lib.add(x, 1, out=x),
        lambda lib, x: lib.mul(x[0], 2, out=x[1]),
        lambda lib, x: lib.cat([x, x], out=x.new_empty(0)),
        lambda lib, x: lib.exp(x * 0, out=x.double()),
        lambda lib, x: lib.arange(3, out=x.new_empty(0)),
        lambda lib, x: lib.sum(x > 1, 0, out=x.new_empty(3)),
        lambda lib, x: lib.max(x, 1, out=(x.new_empty(0), x.long().new_empty(0))).indices,
        lambda lib, x: lib.linalg.inv(lib.eye(2) * 2, out=x[:, :2]),
        lambda lib, x: lib.special.expit(x * 0, out=x),
        lambda lib, x: lib.zeros_like(x, memory_format=lib.preserve_format, layout=lib.strided, pin_memory=False),
        lambda lib, x: x.view(1, 2, 3, 1).to(memory_format=lib.channels_last).new_ones(2, layout=lib.strided),
    ],
)
def test_agrees_with_pytorch(call, torch):
    def outcome(lib):
        x = lib.arange(6.0).view(2, 3).clone()
        result = call(lib, x)
        return result.tolist(), str(result.dtype).split(".")[1], result is x, x.tolist()

    assert outcome(g) == outcome(torch)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: g.exp(x, out=x.long()), "cannot hold"),
        (lambda x: g.exp(g.ones(2, requires_grad=True), out=x), "no_grad"),
        (lambda x: g.sort(x + 1, out=x), "gives 2 tensors, and got 1"),
        (lambda x: g.exp(x, out=[0, 0]), "takes tensors"),
        (lambda x: g.ones(2, memory_format="channels_last"), "such as gradcore.channels_last"),
        (lambda x: g.ones(2, layout="sparse"), "only dense"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(call, message):
    with pytest.raises(g.GradcoreError, match=message):
        call(x := g.zeros(2))
    assert x.tolist() == [0, 0]


def test_functions_and_formats_pickle_as_themselves():
    for thing in (g.tanh, g.linalg.solve, g.channels_last):
        assert pickle.loads(pickle.dumps(thing)) is thing
