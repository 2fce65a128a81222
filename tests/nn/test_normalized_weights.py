"""Weight normalization, spectral normalization and parametrizations, in the hooked form and the newer one."""

import copy
import operator
import pickle

import numpy as np
import pytest

import gradcore
from gradcore import nn
from gradcore.nn.utils import parametrizations, parametrize

FORMS = ["weight_norm", "spectral_norm", "parametrizations.weight_norm", "parametrizations.spectral_norm"]
each_form = pytest.mark.parametrize("form", FORMS)
INPUT = np.random.default_rng(0).normal(size=(2, 3, 5))


def normalized(lib, form, kind="Conv1d"):
    return operator.attrgetter(form)(lib.nn.utils)(getattr(lib.nn, kind)(3, 4, 2).double())


def trained(lib, layer):
    """Each step calls the layer twice, as one of a GAN's does."""
    optimizer, x = lib.optim.SGD(layer.parameters(), 0.1), lib.tensor(INPUT)
    for _ in range(4):
        optimizer.zero_grad()
        (layer(x).sin().mean() + layer(2 * x).square().mean()).backward()
        optimizer.step()
    return {"output": layer.eval()(x).detach(), **layer.state_dict()}


@each_form
@pytest.mark.parametrize("kind", ["Conv1d", "ConvTranspose1d"])
def test_training_follows_pytorch(form, kind, torch):
    theirs, ours = normalized(torch, form, kind), normalized(gradcore, form, kind)
    ours.load_state_dict(theirs.state_dict())
    expected, actual = trained(torch, theirs), trained(gradcore, ours)
    assert list(actual) == list(expected)
    for key in expected:
        np.testing.assert_allclose(actual[key].numpy(), expected[key].numpy(), rtol=1e-9, atol=1e-12, err_msg=key)


@each_form
def test_removal_keeps_the_function(form):
    layer, x = normalized(gradcore, form), gradcore.tensor(INPUT)
    before = trained(gradcore, layer)["output"]
    if "." in form:
        parametrize.remove_parametrizations(layer, "weight")
    else:
        getattr(nn.utils, f"remove_{form}")(layer)
    assert type(layer) is nn.Conv1d
    assert sorted(layer.state_dict()) == ["bias", "weight"]
    np.testing.assert_allclose(layer(x).detach().numpy(), before.numpy())


@pytest.mark.parametrize("form", FORMS[2:])
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda layer: pickle.loads(pickle.dumps(layer))])
def test_a_copy_is_on_its_own(form, duplicate):
    layer, x = normalized(gradcore, form).eval(), gradcore.tensor(INPUT)
    before, other = layer(x).tolist(), duplicate(layer)
    assert other(x).tolist() == before
    assert trained(gradcore, other.train())["output"].tolist() != before
    assert layer(x).tolist() == before


def test_the_newer_weight_norm_loads_the_older_keys():
    older, newer = normalized(gradcore, FORMS[0]), normalized(gradcore, FORMS[2])
    newer.load_state_dict(older.state_dict())
    assert newer.weight.tolist() == older.weight.tolist()


def test_the_largest_singular_value_becomes_one():
    layer = parametrizations.spectral_norm(nn.Linear(4, 3), n_power_iterations=50)
    assert np.linalg.norm(layer.weight.detach().numpy(), 2) == pytest.approx(1, rel=1e-4)


def test_a_parametrization_that_changes_the_shape_is_refused_and_leaves_the_layer():
    layer = nn.Linear(4, 3)
    before = layer.weight.tolist()
    with pytest.raises(gradcore.ShapeError, match="unsafe=True"):
        parametrize.register_parametrization(layer, "weight", nn.Flatten(0))
    assert (type(layer), layer.weight.tolist()) == (nn.Linear, before)


@each_form
def test_a_missing_weight_is_named(form):
    with pytest.raises(gradcore.ArgumentError, match="no tensor 'weight' in this ReLU"):
        operator.attrgetter(form)(nn.utils)(nn.ReLU())
