"""Members, hooks and containers."""

import pytest

import gradcore
from gradcore import nn


def test_buffers():
    module = nn.Module()
    module.register_buffer("saved", gradcore.ones(1))
    module.register_buffer("cached", gradcore.ones(1), persistent=False)
    module.register_buffer("later", None)
    module.plain = gradcore.ones(1)
    assert list(module.state_dict()) == ["saved"]
    module.later = gradcore.zeros(1)
    del module.saved
    assert list(module.state_dict()) == ["later"]
    module.double()
    assert (module.cached.dtype, module.plain.dtype) == (gradcore.float64, gradcore.float32)
    assert not list(module.parameters())


def test_shared_layer_is_listed_once_and_called_twice():
    layer = nn.Linear(1, 1, bias=False)
    model = nn.Sequential(layer, layer).apply(lambda module: module is layer and nn.init.constant_(layer.weight, 3))
    assert list(model.children()) == [layer]
    assert list(dict(model.named_parameters())) == ["0.weight"]
    assert list(model.state_dict()) == ["0.weight", "1.weight"]
    assert model.get_parameter("1.weight") is model.state_dict(prefix="a.", keep_vars=True)["a.0.weight"]
    assert model(gradcore.ones(1)).item() == 9


def test_freezing_and_clearing_gradients():
    model = nn.Sequential(nn.Linear(1, 1), nn.Linear(1, 1))
    model.get_submodule("0").requires_grad_(False)
    model(gradcore.ones(1)).backward()
    assert (model[0].bias.grad, model[1].bias.grad.item()) == (None, 1)
    model.zero_grad(set_to_none=False)
    assert model[1].bias.grad.item() == 0
    model.zero_grad()
    assert model[1].bias.grad is None


def test_hooks_change_inputs_and_outputs_until_removed(target):
    model, x = nn.Sequential(nn.Identity()), target.tensor(1.0)
    run = target.prepare(model)
    assert run(x).item() == 1
    before = model[0].register_forward_pre_hook(lambda module, args: args[0] + 1)
    with model[0].register_forward_hook(lambda module, args, output: output * 10):
        assert run(x).item() == 20
    before.remove()
    assert run(x).item() == 1


def test_hooks_run_in_order_and_may_see_keywords():
    layer, seen = nn.Identity(), []
    layer.register_forward_hook(lambda module, args, kwargs, output: seen.append(kwargs), with_kwargs=True)
    layer.register_forward_hook(lambda module, args, output: seen.append(output), prepend=True)
    layer.register_forward_pre_hook(lambda module, args, kwargs: (args, {"input": 5}), with_kwargs=True)
    assert layer(input=4) == 5
    assert seen == [5, {"input": 5}]


def test_summary_leaves_the_model_as_it_was():
    model = nn.Sequential(nn.Linear(8, 128), nn.BatchNorm1d(128).requires_grad_(False))
    assert model.summary(gradcore.ones(4, 8)).splitlines() == [
        "layer    type         output    parameters",
        "(model)  Sequential   (4, 128)       1,408",
        "0        Linear       (4, 128)       1,152",
        "1        BatchNorm1d  (4, 128)         256",
        "1,408 parameters, 1,152 trainable; 257 in buffers",
    ]
    assert (model[1].training, model[1].num_batches_tracked.item()) == (True, 0)


def test_repr_is_pytorchs(torch):
    def build(nn):
        return nn.Sequential(nn.Linear(2, 3), nn.Sequential(nn.GELU(), nn.Flatten()), nn.Embedding(4, 2, 0))

    assert repr(build(nn)) == repr(build(torch.nn))


EDITS = {
    "slice": lambda layers, new: layers[1:],
    "append": lambda layers, new: layers.append(new),
    "extend": lambda layers, new: layers.extend([new, new]),
    "insert": lambda layers, new: (layers.insert(1, new), layers)[1],
    "pop": lambda layers, new: (layers.pop(0), layers)[1],
    "delete": lambda layers, new: (layers.__delitem__(slice(2)), layers)[1],
    "replace": lambda layers, new: (layers.__setitem__(-2, new), layers)[1],
    "add": lambda layers, new: layers + layers[:1],
}


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("build", [lambda nn, items: nn.Sequential(*items), lambda nn, items: nn.ModuleList(items)])
def test_lists_are_edited_as_pytorchs(torch, build, edit):
    def edited(nn):
        layers = EDITS[edit](build(nn, [nn.Linear(1, n) for n in (1, 2, 3)]), nn.Linear(1, 9))
        return len(layers), [layer.out_features for layer in layers], list(layers.state_dict())

    assert edited(nn) == edited(torch.nn)


def test_module_dict():
    layers = nn.ModuleDict({"b": nn.ReLU(), "a": nn.Tanh()})
    layers["c"] = last = nn.Linear(1, 1)
    del layers["b"]
    assert (list(layers), "b" in layers, layers.c) == (["a", "c"], False, last)
    assert list(layers.state_dict()) == ["c.weight", "c.bias"]


def test_pretrained_embedding_is_frozen_and_padding_starts_at_zero():
    layer = nn.Embedding.from_pretrained(gradcore.tensor([[1.0], [2.0]]))
    assert (layer(gradcore.tensor([1])).tolist(), layer.weight.requires_grad) == ([[2]], False)
    assert nn.Embedding(3, 2, padding_idx=-1).weight[2].tolist() == [0, 0]
