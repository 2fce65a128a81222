"""`compile` takes what PyTorch's does."""

import copy

import pytest

import gradcore
from gradcore import nn


def test_it_takes_pytorchs_hints():
    assert type(gradcore.compile(mode="max-autotune", fullgraph=True)(abs)) is gradcore.CompiledFunction
    assert gradcore.compile(abs, disable=True) is abs
    with pytest.raises(gradcore.ArgumentError, match="'mod'"):
        gradcore.compile(abs, mod="default")


def test_a_compiled_module_passes_for_one():
    model, other = nn.Linear(2, 2), nn.Linear(2, 2)
    compiled = gradcore.compile(model)
    assert isinstance(compiled, nn.Module)
    assert compiled._orig_mod is model
    assert type(copy.deepcopy(compiled)) is gradcore.CompiledFunction
    compiled.load_state_dict({f"_orig_mod.{key}": value for key, value in other.state_dict().items()})
    assert gradcore.equal(model.weight, other.weight)
