"""The masks of attention layers, in training and in evaluation, where PyTorch takes other paths."""

import numpy as np
import pytest

import gradcore
from gradcore import nn

SOURCE, TARGET = (np.random.default_rng(length).normal(size=(2, length, 4)) for length in (5, 3))
PADDED_AFTER, PADDED_BEFORE = np.arange(5) >= [[5], [3]], np.arange(5) < [[1], [3]]
LATER = np.triu(np.ones((3, 5), bool), 1)


def assert_same_outputs(torch, build, inputs, options, training=True):
    theirs, ours = (build(lib.nn).double().train(training) for lib in (torch, gradcore))
    ours.load_state_dict(theirs.state_dict())
    results = []
    for lib, module in ((gradcore, ours), (torch, theirs)):
        given = {name: lib.tensor(x) if isinstance(x, np.ndarray) else x for name, x in options.items()}
        with lib.no_grad():
            results.append([x.numpy() for x in module(*map(lib.tensor, inputs), **given) if x is not None])
    for actual, expected in zip(*results, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-12, strict=True)


@pytest.mark.parametrize("extra_keys", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {"key_padding_mask": PADDED_AFTER, "attn_mask": LATER, "average_attn_weights": False},
        {"key_padding_mask": PADDED_BEFORE, "need_weights": False},
        {"attn_mask": np.random.default_rng(0).normal(size=(4, 3, 5))},
        {"attn_mask": LATER, "is_causal": True, "need_weights": False},
    ],
    ids=["both", "padding", "added by head", "causal"],
)
def test_attention_has_pytorchs_masks(torch, options, extra_keys):
    def build(nn):
        return nn.MultiheadAttention(4, 2, add_bias_kv=extra_keys, add_zero_attn=extra_keys, batch_first=True)

    assert_same_outputs(torch, build, (TARGET, SOURCE, SOURCE), options)


@pytest.mark.filterwarnings("ignore::UserWarning:torch")
@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("norm_first", [False, True])
@pytest.mark.parametrize("padding", [PADDED_AFTER, PADDED_BEFORE], ids=["after", "before"])
def test_a_transformer_treats_padding_as_pytorchs_does(torch, padding, norm_first, training):
    def build(nn):
        return nn.Transformer(4, 2, 2, 1, 6, 0.0, batch_first=True, norm_first=norm_first)

    options = {"src_key_padding_mask": padding, "tgt_mask": LATER[:, :3]}
    assert_same_outputs(torch, build, (SOURCE, TARGET), options, training)


def test_a_mask_for_the_other_layout_is_explained():
    x = gradcore.tensor(SOURCE).float()
    with pytest.raises(gradcore.ShapeError, match=r"shape \(5, 2\), not \(2, 5\). Is batch_first"):
        nn.MultiheadAttention(4, 2)(x, x, x, key_padding_mask=gradcore.tensor(PADDED_AFTER))
