"""Causal attention at lengths that it takes in blocks, which are too long for the table's finite differences."""

import numpy as np
import pytest

import gradcore


@pytest.mark.parametrize(("queries", "keys"), [(128, 128), (203, 203), (300, 150), (130, 260)])
def test_long_causal_attention_has_pytorchs_values_and_gradients(queries, keys, torch):
    random = np.random.default_rng(0)
    arrays = [random.normal(size=shape) for shape in ((2, 2, queries, 4), (2, 1, keys, 4), (2, 1, keys, 3))]

    def results(lib):
        inputs = [lib.tensor(array, requires_grad=True) for array in arrays]
        out = lib.nn.functional.scaled_dot_product_attention(*inputs, is_causal=True, enable_gqa=True)
        out.sin().sum().backward()
        return [out.detach().numpy(), *(x.grad.numpy() for x in inputs)]

    for ours, theirs in zip(results(gradcore), results(torch), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-12)
