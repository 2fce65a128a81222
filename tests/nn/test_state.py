"""Saving, loading, copying and moving modules."""

import copy
import pickle

import numpy as np
import pytest

import gradcore
from gradcore import nn
from tests import needs

TOKENS = np.arange(12).reshape(2, 6) % 5


def build(nn=nn):
    """Each kind of state: a tied weight, statistics, an integer count, a missing bias and nested names."""
    model = nn.Sequential(
        nn.Embedding(5, 4),
        nn.BatchNorm1d(6),
        nn.Sequential(nn.LayerNorm(4), nn.PReLU(), nn.RMSNorm(4), nn.GroupNorm(2, 6)),
        nn.Linear(4, 5, bias=False),
    )
    model[3].weight = model[0].weight
    return model


def trained(lib):
    model = build(lib.nn)
    optimizer = lib.optim.AdamW(model.parameters(), lr=0.1)
    for _ in range(2):
        model(lib.tensor(TOKENS)).square().mean().backward()
        optimizer.step()
    return model


def predictions(lib, model, device="cpu"):
    return model.eval()(lib.tensor(TOKENS, device=device)).detach().numpy()


def values(model):
    return {key: value.tolist() for key, value in model.state_dict().items()}


def test_names_and_their_order_are_pytorchs(torch):
    def names(model):
        listings = (model.state_dict().items(), model.named_parameters(), model.named_buffers())
        return [[(key, tuple(x.shape), x.detach().numpy().dtype) for key, x in found] for found in listings]

    assert names(build()) == names(build(torch.nn))
    assert list(dict(build().named_modules())) == list(dict(build(torch.nn).named_modules()))


def test_state_goes_to_pytorch_and_comes_back(torch, tmp_path):
    files = needs.module("safetensors.torch")
    ours, theirs = trained(gradcore), build(torch.nn)
    gradcore.save(ours.state_dict(), tmp_path / "ours")
    theirs.load_state_dict(files.load_file(tmp_path / "ours"))
    np.testing.assert_allclose(predictions(torch, theirs), predictions(gradcore, ours), atol=1e-5)
    assert values(theirs) == values(ours)

    theirs = trained(torch)
    files.save_model(theirs, tmp_path / "theirs")  # It writes the tied weight once.
    ours.load_state_dict(gradcore.load(tmp_path / "theirs"))
    assert values(ours) == values(theirs)


def test_pytorchs_own_state_dict_loads(torch):
    ours, theirs = build(), trained(torch)
    ours.load_state_dict(theirs.state_dict())
    assert values(ours) == values(theirs)


def test_refusal_names_every_fault_and_changes_nothing():
    model, state = build(), trained(gradcore).state_dict()
    before = values(model)
    del state["1.bias"], state["1.running_var"]
    state |= {"extra": gradcore.ones(1), "1.weight": gradcore.ones(1), "2.0.bias": "text"}
    with pytest.raises(gradcore.StateError) as refusal:
        model.load_state_dict(state)
    for fault in ("1.bias is missing", "1.running_var is missing", "extra is not in", "2.0.bias is not a tensor"):
        assert fault in str(refusal.value)
    assert "1.weight has shape (1,), and the module's has (6,)" in str(refusal.value)
    with pytest.raises(gradcore.StateError, match="has shape"):
        model.load_state_dict(state, strict=False)
    assert values(model) == before


def test_loose_loading_reports_what_it_skipped():
    layer = nn.Linear(1, 1)
    assert layer.load_state_dict({"bias": gradcore.ones(1), "x": 3}, strict=False) == (["weight"], ["x"])
    assert layer.bias.item() == 1


def test_loading_values_that_share_the_modules_memory():
    layer = nn.LayerNorm(1)
    layer.load_state_dict({"weight": layer.bias, "bias": layer.weight})
    assert values(layer) == {"weight": [0], "bias": [1]}


def test_different_values_for_a_tied_weight_warn():
    model = build()
    with pytest.warns(gradcore.GradcoreWarning, match="0.weight and 3.weight"):
        model.load_state_dict(model.state_dict() | {"0.weight": gradcore.zeros(5, 4)})


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_copy_is_equal_separate_and_still_tied(duplicate):
    model = trained(gradcore)
    model[1].eval().weight.requires_grad = False
    twin, before = duplicate(model), values(model)
    assert values(twin) == before
    assert twin[3].weight is twin[0].weight
    assert (twin.training, twin[1].training, twin[1].weight.requires_grad) == (True, False, False)
    twin.load_state_dict(build().state_dict())
    twin.train()(gradcore.tensor(TOKENS)).sum().backward()
    assert values(model) == before


def test_to_moves_parameters_gradients_and_buffers_in_place(device):
    model = trained(gradcore)
    weight, expected, grad = model[0].weight, predictions(gradcore, model), model[0].weight.grad.tolist()
    assert model.to(device, gradcore.float64) is model
    assert model[0].weight is model[3].weight is weight
    assert (weight.grad.device, weight.grad.dtype, weight.grad.tolist()) == (device, gradcore.float64, grad)
    assert {value.device for value in model.state_dict().values()} == {device}
    assert (model[1].running_var.dtype, model[1].num_batches_tracked.dtype) == (gradcore.float64, gradcore.int64)
    np.testing.assert_allclose(predictions(gradcore, model, device), expected, atol=1e-5)
    np.testing.assert_allclose(predictions(gradcore, copy.deepcopy(model).float().cpu()), expected, atol=1e-5)


def test_weights_from_before_batches_were_counted_load():
    old = {key: x + 1 for key, x in nn.Sequential(nn.BatchNorm1d(2)).state_dict().items() if "tracked" not in key}
    model = nn.Sequential(nn.BatchNorm1d(2))
    model(gradcore.randn(3, 2))
    assert model.load_state_dict(old) == ([], [])
    assert (model[0].running_var.tolist(), model[0].num_batches_tracked.item(), len(old)) == ([2, 2], 1, 4)
