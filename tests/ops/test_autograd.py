"""Custom functions, gradients as values, hooks and gradcheck."""

import copy

import numpy as np
import pytest

import gradcore
from gradcore import AutogradError
from gradcore.autograd import Function, backward, grad, gradcheck


def leaf(*values, **options):
    return gradcore.tensor(values, dtype=gradcore.float64, requires_grad=True, **options)


class Cube(Function):
    @staticmethod
    def forward(ctx, x, scale):
        ctx.save_for_backward(x)
        ctx.scale = scale
        return scale * x**3

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        return grad * ctx.scale * 3 * x**2, None


class Several(Function):
    @staticmethod
    def forward(a, b):
        return a * b, a + b, a.argmax(), a.sign()

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*inputs)
        ctx.mark_non_differentiable(output[3])

    @staticmethod
    def backward(ctx, of_product, of_sum, *others):
        a, b = ctx.saved_tensors
        return of_product * b + of_sum, of_product * a + of_sum if ctx.needs_input_grad[1] else None


def function_of(forward, backward):
    return type("Custom", (Function,), {"forward": staticmethod(forward), "backward": staticmethod(backward)}).apply


def test_a_function_gives_its_own_gradient(target):
    @target.prepare
    def run(x):
        product, total, position, sign = Several.apply(Cube.apply(x, 2.0), x[0])
        assert not position.requires_grad and not sign.requires_grad
        return grad(product.sum() + total[1], x)[0]

    for _ in range(2):
        assert run(leaf(1.0, 2.0, device=target.device)).tolist() == [8 + 16 + 1, 24 + 24]


def test_an_unused_output_gets_zeros():
    assert gradcheck(lambda a, b: Several.apply(a, b)[1], (leaf(1.0, -2.0), leaf(0.5)))


def test_a_backward_that_writes_to_its_gradient_harms_no_other():
    reverse = function_of(lambda ctx, x: x.view_as(x), lambda ctx, grad: grad.neg_())
    x, y = leaf(1.0), leaf(1.0)
    (y * 1 + reverse(x)).backward()
    assert (x.grad.item(), y.grad.item()) == (-1, 1)


@pytest.mark.parametrize(
    ("forward", "gradient", "message"),
    [
        (lambda ctx, x: x * 2, lambda ctx, g: (g, g), "returned 2 gradients for 1 arguments"),
        (lambda ctx, x: x * 2, lambda ctx, g: g[:1], r"shape \(1,\) for argument 0, of shape \(2,\)"),
        (lambda ctx, x: x * 2, lambda ctx, g: g.numpy(), "Custom.backward takes tensors"),
    ],
)
def test_mistakes_in_a_function_are_named(forward, gradient, message):
    with pytest.raises(gradcore.GradcoreError, match=message):
        function_of(forward, gradient)(leaf(1.0, 2.0) * 1).sum().backward()


def test_a_function_frees_what_it_saved():
    y = Cube.apply(leaf(2.0), 1.0)
    y.backward(retain_graph=True)
    y.backward()
    with pytest.raises(AutogradError, match="retain_graph"):
        y.backward()


@pytest.mark.parametrize("cube", [lambda x: x**3, lambda x: Cube.apply(x, 1.0)], ids=["op", "function"])
@pytest.mark.parametrize(
    "change", [lambda x: x.detach()[0].fill_(7), lambda x: x.detach().__setitem__([0], 7)], ids=["view", "index"]
)
def test_a_change_after_the_forward_pass_never_gives_a_wrong_gradient(cube, change):
    x = leaf(2.0)
    y = cube(x)
    change(x)
    with pytest.raises(AutogradError, match="changed in place"):
        y.backward()


def test_a_change_to_the_source_array_does_not_reach_a_tensor():
    source = np.array([2.0])
    x = gradcore.tensor(source, requires_grad=True)
    y = x * x
    source[0] = 7
    y.backward()
    assert x.grad.item() == 4


@pytest.mark.parametrize("index", [[2, 2, 0, 2], [2, -1, -3, -1]])
def test_repeated_indices_add_their_gradients(target, index):
    @target.prepare
    def run(x, index):
        picks = x[index], x.gather(0, index % 3), x.index_select(0, index % 3)
        return [grad(picked.sum(), x)[0] for picked in picks]

    found = run(leaf(5.0, 6.0, 7.0, device=target.device), target.tensor(index))
    assert [gradient.tolist() for gradient in found] == [[1, 0, 3]] * 3


def test_grad_leaves_the_rest_of_the_graph_alone():
    x = leaf(3.0)
    hidden = x * x
    (outer,) = grad(hidden * hidden, hidden)
    assert outer.item() == 18 and x.grad is None
    hidden.backward(outer)
    assert x.grad.item() == 108


def test_grad_of_unused_inputs():
    x, unused = leaf(3.0), leaf(1.0, 1.0)
    y = x * x
    with pytest.raises(AutogradError, match=r"input 1.*allow_unused"):
        grad(y, [x, unused])
    assert grad(y, [x, unused], allow_unused=True, retain_graph=True)[1] is None
    assert grad(y, unused, materialize_grads=True)[0].tolist() == [0, 0]


def test_backward_from_several_tensors():
    x = leaf(1.0, 2.0)
    shared = x * x
    backward([shared, shared.sum()], [gradcore.tensor([1.0, 10.0]), None])
    assert x.grad.tolist() == [4, 44]


def test_gradcheck_finds_a_wrong_gradient_and_restores_its_inputs(device):
    x = leaf(0.5, -2.0, device=device)
    assert gradcheck(Cube.apply, (x, 2.0))
    wrong = function_of(lambda ctx, x: x.flip(0), lambda ctx, grad: grad)
    assert not gradcheck(wrong, x, raise_exception=False)
    assert not gradcheck(lambda x: x.detach() * 2, x, raise_exception=False)
    with pytest.raises(AutogradError, match="input 0 is wrong in 4 of 4"):
        gradcheck(wrong, x)
    assert x.tolist() == [0.5, -2] and x.grad is None


def test_retain_grad_may_follow_the_forward_pass():
    x = leaf(3.0)
    hidden = x * 2
    loss = hidden * hidden
    for tensor in (x, hidden, hidden):
        tensor.retain_grad()
    loss.backward()
    assert (hidden.grad.item(), x.grad.item()) == (12, 24)


def test_hooks_change_gradients_until_removed(target):
    weight = leaf(3.0, device=target.device)

    @target.prepare
    def run():
        weight.grad = None
        hidden = weight * 2
        hidden.register_hook(lambda grad: grad + 1)
        hidden.backward()

    found = []
    for change in (list, lambda: found.append(weight.register_hook(gradcore.neg)), lambda: found.pop(1).remove()):
        change()
        run()
        found.append(weight.grad.item())
    assert found == [4, -4, 4]


def test_a_copy_has_no_hooks():
    x = leaf(1.0)
    x.register_hook(lambda grad: grad * 0)
    duplicate = copy.deepcopy(x)
    duplicate.backward()
    assert duplicate.grad.item() == 1
