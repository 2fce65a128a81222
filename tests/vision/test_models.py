import itertools

import numpy as np
import pytest

import gradcore
from gradcore import models, nn
from gradcore.core.errors import ArgumentError
from gradcore.models.shake import Shake
from tests import needs


@pytest.mark.parametrize(
    ("width", "count"),
    [(32, 2_923_162), (64, 11_653_978), pytest.param(96, 26_192_922, marks=pytest.mark.slow)],
)
def test_shake_shake_has_the_papers_size(width, count):
    assert sum(p.numel() for p in models.shake_shake(26, width).parameters()) == count


def test_shake_shake_starts_with_the_papers_variance():
    weight = models.shake_shake(8, 16).stage3[0].branch1[0].weight.detach().numpy()
    assert weight.shape == (64, 32, 3, 3)
    assert weight.var() == pytest.approx(2 / (9 * 64), rel=0.05)


@pytest.mark.parametrize(("depth", "width"), [(2, 8), (25, 8), (8, 7), (8, 0)])
def test_impossible_shake_shakes_are_refused(depth, width):
    with pytest.raises(ArgumentError, match="width"):
        models.shake_shake(depth, width)


def fix_coefficients(lib, model):
    """Make every block mix by one α for each image, and pass gradients by another."""
    values = itertools.cycle([[0.2, 0.9], [0.7, 0.4]])
    for module in model.modules():
        if hasattr(type(module), "draw"):
            alphas = itertools.cycle([lib.tensor(np.reshape(next(values), (2, 1, 1, 1))) for _ in range(2)])
            object.__setattr__(module, "draw", lambda like, alphas=alphas: next(alphas))


@pytest.mark.parametrize(
    ("depth", "width", "size", "compiled"),
    [(8, 4, 9, False), (26, 32, 32, False), pytest.param(26, 32, 32, True, marks=pytest.mark.slow)],
)
@pytest.mark.parametrize("training", [False, True])
def test_shake_shake_matches_its_pytorch_twin(depth, width, size, compiled, training, torch):
    from benchmarks import torch_shake_shake as twin

    ours, theirs = models.shake_shake(depth, width).double(), twin.shake_shake(depth, width).double()
    rng = np.random.default_rng(0)
    for value in ours.state_dict().values():
        if value.ndim == 1:  # Statistics and scales of 0 and 1 would hide a mix-up.
            value.copy_(gradcore.tensor(rng.uniform(0.5, 1.0, value.shape)))
    theirs.load_state_dict({name: torch.tensor(value.numpy()) for name, value in ours.state_dict().items()})
    images, weights = rng.normal(size=(2, 3, size, size)), rng.normal(size=(2, 10))

    def results(lib, model, prepare):
        def step(x, weights):
            outputs = model(x)
            (outputs * weights).sum().backward()
            return outputs

        fix_coefficients(lib, model.train(training))
        outputs = prepare(step)(lib.tensor(images), lib.tensor(weights))
        return {"outputs": outputs, **dict(model.named_buffers()), **{n: p.grad for n, p in model.named_parameters()}}

    if compiled:
        needs.compiler()
    actual = results(gradcore, ours, gradcore.compile if compiled else lambda step: step)
    expected = results(torch, theirs, lambda step: step)
    assert actual.keys() == expected.keys()
    for name, value in expected.items():
        value = value.detach().numpy()
        np.testing.assert_allclose(actual[name].detach().numpy(), value, atol=1e-9 * abs(value).max(), err_msg=name)


def test_the_backward_alpha_is_independent_and_new_at_each_step(target):
    shake, images = Shake(), 4000
    a, b = (nn.Parameter(target.tensor(np.full((images, 1, 1, 2), value, np.float32))) for value in (1, 0))

    @target.prepare
    def step():
        a.grad = b.grad = None
        mixed = shake(a, b)
        mixed.sum().backward()
        return mixed

    draws = []
    for _ in range(3):
        forward, backward = step().detach().numpy(), a.grad.numpy().copy()
        np.testing.assert_allclose(b.grad.numpy(), 1 - backward)
        for alpha in (forward.reshape(images, 2), backward.reshape(images, 2)):
            np.testing.assert_array_equal(alpha[:, 0], alpha[:, 1])
            np.testing.assert_allclose(np.sort(alpha[:, 0]), np.linspace(0, 1, images), atol=0.04)
            draws.append(alpha[:, 0])
    # Independent draws correlate by about 1/√4000 = 0.016.
    np.testing.assert_allclose(np.corrcoef(draws), np.eye(6), atol=0.07)
    assert not target.compiled or step.recordings == 1


def test_mlp_has_the_layers_asked_for():
    def kinds(model):
        return [type(layer).__name__ for layer in model]

    assert kinds(models.mlp(3, 2, ())) == ["Linear"]
    model = models.mlp(3, 2, (5,), batch_norm=True, dropout=0.1)
    assert kinds(model) == ["Linear", "BatchNorm1d", "ReLU", "Dropout", "Linear"]
    assert model(gradcore.ones(4, 3)).shape == (4, 2)


@pytest.mark.parametrize("size", [(1, 1), (5, 28), (33, 10)])
def test_cnn_takes_any_size(size):
    assert models.cnn(7, 2, size, (4, 4, 4))(gradcore.randn(3, 2, *size)).shape == (3, 7)


@pytest.mark.parametrize(("size", "stages"), [(28, 2), (32, 2), (33, 3), (64, 3), (224, 5)])
def test_cnn_pools_larger_images_further(size, stages):
    assert sum(isinstance(layer, nn.Conv2d) for layer in models.cnn(image_size=size)) == stages


@pytest.mark.slow
def test_a_compiled_shake_shake_holds_little_more_than_its_saved_activations(compiler):
    model, images, arena = models.shake_shake(14, 16), gradcore.randn(64, 3, 16, 16), gradcore.Arena()

    @gradcore.compile
    def step():
        model(images).sum().backward()

    with arena.scope():
        step()
    # Each block keeps its input, and three maps for each branch. A stage's maps are half the size of the last one's.
    saved = 2 * 7 * (1 + 1 / 2 + 1 / 4) * 64 * 16 * 16 * 16 * 4
    assert saved / 2 < arena.peak < 1.3 * saved
