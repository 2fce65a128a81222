"""Starting values follow PyTorch's distributions. The numbers themselves differ."""

import numpy as np
import pytest

import gradcore
from gradcore import nn

FILLS = [
    ("constant_", {"val": 0.3}),
    ("zeros_", {}),
    ("ones_", {}),
    ("eye_", {}),
    ("uniform_", {"a": -1, "b": 3}),
    ("normal_", {"mean": 2, "std": 0.5}),
    ("trunc_normal_", {"mean": 1, "std": 2, "a": 0, "b": 5}),
    ("xavier_uniform_", {"gain": 2}),
    ("xavier_normal_", {}),
    ("kaiming_uniform_", {"a": 0.5}),
    ("kaiming_normal_", {"mode": "fan_out", "nonlinearity": "tanh"}),
    ("dirac_", {"groups": 2}),
    ("sparse_", {"sparsity": 0.3}),
    ("orthogonal_", {"gain": 3}),
]


def assert_same_distribution(ours, theirs):
    ours, theirs = ours.detach().numpy(), theirs.detach().numpy()
    levels = [0.02, 0.25, 0.5, 0.75, 0.98]
    np.testing.assert_allclose(np.quantile(ours, levels), np.quantile(theirs, levels), atol=0.08 * theirs.std())
    assert ours.std() == pytest.approx(theirs.std(), rel=0.02)


def test_every_initializer_has_a_row():
    assert {name for name, _ in FILLS} == set(nn.init.__all__) - {"calculate_gain"}


@pytest.mark.parametrize(("name", "options"), FILLS)
def test_initializer_follows_pytorch(torch, device, name, options):
    shape = {"eye_": (30, 40), "sparse_": (300, 100)}.get(name, (50, 100, 3, 2))
    weight = nn.Parameter(gradcore.empty(shape, device=device))
    torch.manual_seed(0)
    assert getattr(nn.init, name)(weight, **options) is weight
    assert weight.is_leaf
    assert_same_distribution(weight, getattr(torch.nn.init, name)(torch.empty(shape), **options))


@pytest.mark.parametrize(
    "build",
    [
        lambda nn: nn.Linear(300, 100).weight,
        lambda nn: nn.Linear(3, 30000).bias,
        lambda nn: nn.Embedding(300, 99).weight,
        lambda nn: nn.ConvTranspose2d(100, 20, 4).weight,
        lambda nn: nn.Bilinear(50, 20, 30).weight,
        lambda nn: nn.MultiheadAttention(100, 2).in_proj_weight,
        lambda nn: nn.Transformer(30, 2, 1, 1, 1000).decoder.layers[0].linear1.weight,
    ],
)
def test_layers_start_as_pytorchs(torch, build):
    torch.manual_seed(0)
    assert_same_distribution(build(nn), build(torch.nn))


@pytest.mark.parametrize("shape", [(3, 7), (7, 3)])
def test_orthogonal(shape):
    weight = nn.init.orthogonal_(gradcore.empty(shape), gain=2).numpy()
    np.testing.assert_allclose(np.linalg.svd(weight, compute_uv=False), 2, rtol=1e-5)


@pytest.mark.parametrize("name", ["linear", "conv2d", "sigmoid", "tanh", "relu", "leaky_relu", "selu"])
def test_gain(torch, name):
    assert nn.init.calculate_gain(name, 0.2) == pytest.approx(torch.nn.init.calculate_gain(name, 0.2))
