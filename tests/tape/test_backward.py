"""A backward pass is remembered by its place on the tape, and must never be used for another graph."""

import itertools

import numpy as np
import pytest

import gradcore
from gradcore import tensor


def forward(a, b):
    hidden = a * b
    return hidden, (hidden.sin() * a).sum()


def ordinary(lib, a, b):
    forward(a, b)[1].backward()


def swapped_leaves(lib, a, b):
    forward(b, a)[1].backward()


def one_leaf_twice(lib, a, b):
    forward(a, a)[1].backward()


def two_leaves_on_one_memory(lib, a, b):
    twin = a.detach().requires_grad_()
    forward(a, twin)[1].backward()
    return twin.grad


def frozen_before(lib, a, b):
    forward(a, b.requires_grad_(False))[1].backward()


def frozen_between(lib, a, b):
    _, loss = forward(a, b)
    b.requires_grad_(False)
    loss.backward()


def thawed_between(lib, a, b):
    _, loss = forward(a, b.requires_grad_(False))
    b.requires_grad_(True)
    loss.backward()


def detached_between(lib, a, b):
    (((a * b).detach()).sin() * a).sum().backward()


def detached_in_place(lib, a, b):
    ((a * b).detach_().sin() * a).sum().backward()


def partly_under_no_grad(lib, a, b):
    with lib.no_grad():
        hidden = a * b
    (hidden.sin() * a).sum().backward()


def an_operand_with_history(lib, a, b):
    earlier = b.exp()
    earlier.tolist()
    forward(a, earlier)[1].backward()


def retained(lib, a, b):
    _, loss = forward(a, b)
    loss.backward(retain_graph=True)
    loss.backward()


def released(lib, a, b):
    _, loss = forward(a, b)
    loss.backward()
    with pytest.raises(RuntimeError, match="retain_graph"):
        loss.backward()


def a_hook_on_a_result(lib, a, b):
    hidden, loss = forward(a, b)
    hidden.register_hook(lambda grad: grad * 3)
    loss.backward()


def a_removed_hook(lib, a, b):
    hidden, loss = forward(a, b)
    hidden.register_hook(lambda grad: grad * 3).remove()
    loss.backward()


def a_hook_on_a_leaf(lib, a, b):
    b.register_hook(lambda grad: grad * 3)
    forward(a, b)[1].backward()


def a_hook_that_reads(lib, a, b):
    hidden, loss = forward(a, b)
    hidden.register_hook(lambda grad: grad / grad.abs().max().item())
    loss.backward()


def a_retained_gradient(lib, a, b):
    hidden, loss = forward(a, b)
    hidden.retain_grad()
    loss.backward()
    return hidden.grad


def a_given_gradient(lib, a, b):
    forward(a, b)[1].backward(lib.tensor(3.0, dtype=lib.float64))


def an_earlier_gradient(lib, a, b):
    b.grad = lib.ones(3, dtype=lib.float64)
    forward(a, b)[1].backward()


def only_grad(lib, a, b):
    return lib.autograd.grad(forward(a, b)[1], [b])[0]


def grad_and_then_backward(lib, a, b):
    hidden, loss = forward(a, b)
    (found,) = lib.autograd.grad(loss, [hidden], retain_graph=True)
    loss.backward()
    return found


def changed_in_place(lib, a, b):
    _, loss = forward(a, b)
    b.detach().mul_(2)
    with pytest.raises(RuntimeError, match=r"in ?place"):
        loss.backward()
    a.grad = b.grad = None


def changed_through_data(lib, a, b):
    _, loss = forward(a, b)
    b.data.mul_(2)
    loss.backward()


def a_custom_function(lib, a, b):
    class Product(lib.autograd.Function):
        @staticmethod
        def forward(ctx, a, b):
            return a * b

        @staticmethod
        def backward(ctx, grad):
            return grad * 5, grad * 7

    (Product.apply(a, b).sin() * a).sum().backward()


GRAPHS = [
    *(ordinary, swapped_leaves, one_leaf_twice, two_leaves_on_one_memory, frozen_before, frozen_between),
    *(thawed_between, detached_between, detached_in_place, partly_under_no_grad, an_operand_with_history, retained),
    *(released, a_hook_on_a_result, a_removed_hook, a_hook_on_a_leaf, a_hook_that_reads, a_retained_gradient),
    *(a_given_gradient, an_earlier_gradient, only_grad, grad_and_then_backward, changed_in_place),
    *(changed_through_data, a_custom_function),
]


def gradients(lib, graph, seed):
    a, b = (lib.tensor(values, requires_grad=True) for values in np.random.default_rng(seed).normal(size=(2, 3)))
    a.tolist(), b.tolist()
    extra = graph(lib, a, b)
    return np.array([[np.nan] * 3 if x is None else x.tolist() for x in (a.grad, b.grad, extra)])


@pytest.mark.parametrize("mode", ["0", pytest.param("1", marks=pytest.mark.slow)])
@pytest.mark.parametrize("graph", GRAPHS, ids=lambda graph: graph.__name__)
def test_graphs_with_the_same_arithmetic_keep_their_own_gradients(graph, mode, torch, monkeypatch):
    monkeypatch.setenv("GRADCORE_COMPILE", mode)
    for seed, each in enumerate([graph, ordinary, graph, ordinary, *[graph] * 3, *[ordinary] * 3, graph]):
        ours, theirs = (gradients(lib, each, seed) for lib in (gradcore, torch))
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-11, err_msg=f"{each.__name__} in round {seed}")


def test_each_of_several_losses_has_its_own_pass():
    for which in itertools.islice(itertools.cycle(range(3)), 12):
        w = tensor([2.0], requires_grad=True)
        losses = [(w * w).sum(), (w * 3).sum(), w[0]]
        losses[which].backward()
        assert w.grad.item() == [4, 3, 1][which]


def test_leaves_that_get_one_gradient_do_not_share_it(prepare):
    step = prepare(lambda a, b: (a + b).sum().backward())
    for _ in range(4):
        a, b = gradcore.zeros(2, requires_grad=True), gradcore.zeros(2, requires_grad=True)
        step(a, b)
        a.grad.mul_(5)
        assert (a.grad.tolist(), b.grad.tolist()) == ([5, 5], [1, 1])


def test_a_change_to_a_saved_slice_is_noticed_on_a_known_tape():
    w = tensor([1.0, 2.0], requires_grad=True)
    for changes_the_saved_one in (False, False, False, True):
        saved, other = tensor([3.0, 4.0, 5.0]), tensor([3.0, 4.0, 5.0])
        loss = (w * saved[1:]).sum()
        (saved if changes_the_saved_one else other).zero_()
        if not changes_the_saved_one:
            loss.backward()
            assert w.grad.tolist() == [4, 5]
            w.grad = None
    with pytest.raises(gradcore.AutogradError, match="changed in place"):
        loss.backward()


def test_a_pass_that_a_hook_stopped_can_be_run_again():
    def refuse(grad):
        raise KeyError

    for _ in range(3):
        w = tensor([3.0], requires_grad=True)
        hidden = w * w
        handle, loss = hidden.register_hook(refuse), hidden.sum()
        with pytest.raises(KeyError):
            loss.backward(retain_graph=True)
        assert (w.grad, gradcore.is_grad_enabled()) == (None, True)
        handle.remove()
        loss.backward()
        assert w.grad.item() == 6
