"""What the tables' rows do not show of the recurrent layers: training through time, dropout and refusals."""

import numpy as np
import pytest

import gradcore
from gradcore import ArgumentError, DTypeError, ShapeError, nn
from gradcore.nn.utils import rnn


def truncated_training(lib, kind, dtype="float32"):
    """The losses of a model whose state goes on from batch to batch."""
    rng, dtype = np.random.default_rng(0), getattr(lib, dtype)
    layer = getattr(lib.nn, kind)(3, 5, 2, batch_first=True).to(dtype)
    layer.load_state_dict(
        {name: lib.tensor(rng.normal(size=tuple(x.shape)) / 3) for name, x in layer.named_parameters()}
    )
    optimizer, state, losses = lib.optim.SGD(layer.parameters(), lr=0.5), None, []
    for x in lib.tensor(rng.normal(size=(2, 24, 3))).to(dtype).split(4, dim=1):
        output, state = layer(x, state)
        loss = (output[..., :3] - x).square().mean()
        optimizer.zero_grad()
        loss.backward()
        lib.nn.utils.clip_grad_norm_(layer.parameters(), 0.25)
        optimizer.step()
        for part in state if kind == "LSTM" else [state]:
            part.detach_()
        losses.append(loss.item())
    return losses


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_training_through_time_follows_pytorch(kind, torch):
    np.testing.assert_allclose(truncated_training(gradcore, kind), truncated_training(torch, kind), rtol=1e-5)


@pytest.mark.usefixtures("eagerly")
@pytest.mark.parametrize("half", ["float16", "bfloat16"])
def test_half_precision_follows_float32(half):
    limit = 2 * gradcore.finfo(getattr(gradcore, half)).eps
    np.testing.assert_allclose(truncated_training(gradcore, "LSTM", half), truncated_training(gradcore, "LSTM"), limit)


def test_dropout_is_between_layers_and_only_in_training():
    layer, (x, y) = nn.GRU(3, 4, 2, dropout=1.0), gradcore.randn(2, 5, 2, 3)
    (output, state), (other_output, other_state) = layer(x), layer(y)
    assert output.equal(other_output)
    assert output.count_nonzero() == output.numel()
    assert not state[0].equal(other_state[0])
    assert not layer.eval()(x)[0].equal(layer(y)[0])
    with pytest.warns(gradcore.GradcoreWarning, match="no effect"):
        nn.GRU(3, 4, dropout=0.5)


def test_padding_reaches_no_result_and_no_gradient():
    layer, x = nn.LSTM(2, 3, bidirectional=True), gradcore.randn(4, 2, 2)
    x[2:, 0] = gradcore.nan
    _, (h, _) = layer(rnn.pack_padded_sequence(x, [2, 4], enforce_sorted=False))
    _, (alone, _) = layer(x[:2, 0])
    found, expected = ([y, *gradcore.autograd.grad(y.sum(), list(layer.parameters()))] for y in (h[:, 0], alone))
    gradcore.testing.assert_close(found, expected)


ones = gradcore.ones
REFUSALS = {
    "must end in input_size, 3": (ShapeError, lambda: nn.GRU(3, 4)(ones(5, 2, 4))),
    r"it needs \(2, 5, 4\)": (ShapeError, lambda: nn.GRU(3, 4, 2, batch_first=True)(ones(5, 2, 3), ones(5, 2, 4))),
    "a pair of tensors": (DTypeError, lambda: nn.LSTM(3, 4)(ones(5, 2, 3), ones(1, 2, 4))),
    "one tensor": (DTypeError, lambda: nn.GRUCell(3, 4)(ones(2, 3), (ones(2, 4), ones(2, 4)))),
    "float64 and float32": (DTypeError, lambda: nn.RNN(3, 4)(ones(5, 2, 3).double())),
    "length 0": (ShapeError, lambda: nn.RNN(3, 4)(ones(0, 2, 3))),
    "Only an LSTM": (ArgumentError, lambda: nn.GRU(3, 4, proj_size=2)),
    "enforce_sorted=False": (ShapeError, lambda: rnn.pack_padded_sequence(ones(3, 2), [1, 3])),
    "Check batch_first": (ShapeError, lambda: rnn.pack_padded_sequence(ones(2, 3), [2, 1])),
    "from 1 to the padded length": (ShapeError, lambda: rnn.pack_padded_sequence(ones(3, 2), [3, 0])),
    "total_length=2": (ShapeError, lambda: rnn.pad_packed_sequence(rnn.pack_sequence([ones(3)]), total_length=2)),
    "must not rise": (ShapeError, lambda: rnn.unpack_sequence(rnn.PackedSequence(ones(3), gradcore.tensor([1, 2])))),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_a_refusal_names_its_cause(message):
    kind, call = REFUSALS[message]
    with pytest.raises(kind, match=message):
        call()
