"""The running mean of the weights."""

import copy

import numpy as np
import pytest

import gradcore
from gradcore import nn, optim
from gradcore.training import Trainer


@pytest.mark.parametrize("compiled", [False, True])
def test_the_mean_is_kept_and_leaves_training_as_it_was(compiled, request):
    if compiled:
        request.getfixturevalue("compiler")
    x, y = gradcore.randn(16, 3), gradcore.randn(16, 1)
    first, steps = nn.Linear(3, 1), []

    def fitted(**options):
        model = copy.deepcopy(first)
        optimizer = optim.SGD(model.parameters(), lr=0.2)
        Trainer(model, None, optimizer, epochs=8, seed=0, compile=compiled, **options).fit(x, y)
        return model.weight.detach().numpy()

    last = fitted(callbacks=[lambda trainer, _: steps.append(trainer.model.weight.detach().numpy().copy())])
    mean = 0
    for count, weight in enumerate(steps):
        mean = mean + (weight - mean) / (1 + 0.5 * count)
    np.testing.assert_allclose(fitted(average=0.5), mean, rtol=1e-5, atol=1e-7)
    assert not np.allclose(mean, last, rtol=1e-3)
