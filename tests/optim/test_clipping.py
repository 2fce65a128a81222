import math

import numpy as np
import pytest

import gradcore
from gradcore.nn.utils import clip_grad_norm_, clip_grad_value_

GRADS = [[[3.0, -4.0], [0.0, 0.0]], [-12.0], []]


def clipped(target, clip):
    """What `clip(parameters)` returns, and the gradients after it. The last parameter has none."""
    params = [target.tensor(np.ones(np.shape(g), "float32"), requires_grad=True) for g in [*GRADS, [0]]]

    @target.prepare
    def step(*grads):
        sum((p * g).sum() for p, g in zip(params, grads, strict=False)).backward()
        return clip(params)

    returned = step(*(target.tensor(g, dtype=gradcore.float32) for g in GRADS))
    assert params.pop().grad is None
    return returned, np.concatenate([p.grad.numpy().ravel() for p in params])


@pytest.mark.parametrize(("order", "norm"), [(2, 13), (1, 19), ("inf", 12), (3, 1819 ** (1 / 3))])
def test_the_joint_norm_is_clipped(target, order, norm):
    found, grads = clipped(target, lambda params: clip_grad_norm_(iter(params), 2, order))
    assert found.item() == pytest.approx(norm)
    np.testing.assert_allclose(grads, np.array([3, -4, 0, 0, -12]) * 2 / norm, rtol=1e-6)


def test_small_gradients_keep_their_bits(target):
    assert clipped(target, lambda params: clip_grad_norm_(params, 14))[1].tolist() == [3, -4, 0, 0, -12]


def test_values_are_clamped(target):
    assert clipped(target, lambda params: clip_grad_value_(params, 3.5))[1].tolist() == [3, -3.5, 0, 0, -3.5]


@pytest.mark.parametrize("grad", [[3.0, 4.0], [0.0, 0.0], [math.nan, 1.0], [math.inf, 1.0]])
@pytest.mark.parametrize("name", ["clip_grad_norm_", "clip_grad_value_"])
def test_agrees_with_pytorch(grad, name, torch):
    def result(lib):
        p = lib.ones(2, requires_grad=True)
        p.grad = lib.tensor(grad)
        norm = getattr(lib.nn.utils, name)(p, 0.5)
        return [*p.grad.tolist(), 0 if norm is None else norm.item()]

    np.testing.assert_allclose(result(gradcore), result(torch), rtol=1e-7)


def test_mistakes_are_named_before_any_change():
    p = gradcore.ones(2, requires_grad=True)
    p.grad = gradcore.tensor([math.inf, 1.0])
    with pytest.raises(gradcore.AutogradError, match="norm of inf"):
        clip_grad_norm_(p, 1, error_if_nonfinite=True)
    with pytest.raises(gradcore.ArgumentError, match=r"max_norm .* not -1"):
        clip_grad_norm_(p, -1)
    with pytest.raises(gradcore.DTypeError, match=r"model.parameters\(\)"):
        clip_grad_value_(gradcore.nn.Linear(1, 1), 1)
    assert p.grad.tolist() == [math.inf, 1]


@pytest.mark.parametrize("name", ["clip_grad_norm_", "clip_grad_value_"])
def test_a_generator_that_is_used_up_warns(name):
    parameters = gradcore.nn.Linear(1, 1).parameters()
    gradcore.optim.SGD(parameters)
    with pytest.warns(UserWarning, match="empty generator"):
        getattr(gradcore.nn.utils, name)(parameters, 1.0)
