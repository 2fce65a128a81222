"""Faults in layers and losses that other libraries have shipped, on every device, eagerly and compiled."""

import math

import numpy as np
import pytest

import gradcore
import gradcore.nn.functional as F
from gradcore import nn, optim


def value_and_gradient(target, loss_fn, scores, labels):
    @target.prepare
    def run(x, y):
        loss = loss_fn(x, y)
        loss.sum().backward()
        return loss, x.grad

    return [result.detach().numpy() for result in run(target.tensor(scores, requires_grad=True), target.tensor(labels))]


def test_running_statistics_are_saved_but_never_stepped(target, tmp_path):
    trained, fresh = (nn.BatchNorm1d(1).to(target.device).eval() for _ in range(2))
    trained.running_mean.fill_(5)
    trained.running_var.fill_(4)
    optimizer = optim.AdamW(trained.parameters(), weight_decay=0.5)
    x = target.tensor([[7.0]])

    @target.prepare
    def step():
        trained(x).sum().backward()
        optimizer.step()

    gradcore.save(trained.state_dict(), tmp_path / "model")
    step()
    assert (trained.running_mean.item(), trained.running_var.item()) == (5, 4)
    with pytest.raises(gradcore.StateError, match="running_mean is missing"):
        fresh.load_state_dict(dict(trained.named_parameters()))
    predict = target.prepare(fresh)
    assert predict(x).item() == pytest.approx(7, abs=1e-4)
    fresh.load_state_dict(gradcore.load(tmp_path / "model"))
    assert predict(x).item() == pytest.approx(1, abs=1e-4)


def test_batch_of_one_row_raises_before_any_change_and_works_in_eval(target):
    layer = nn.BatchNorm1d(2).to(target.device)
    run, row = target.prepare(layer), target.tensor([[3.0, 4.0]])
    with pytest.raises(gradcore.ShapeError, match="drop_last"):
        run(row)
    assert [buffer.tolist() for buffer in layer.buffers()] == [[0, 0], [1, 1], 0]
    layer.eval()
    np.testing.assert_allclose(run(row).detach().numpy(), [[3, 4]], rtol=1e-4)


def test_variance_does_not_cancel_in_float32(target):
    batch_norm = nn.BatchNorm1d(1, momentum=1.0).to(target.device)

    @target.prepare
    def normalized(x):
        return batch_norm(x[:, None]), F.layer_norm(x, (3,)), F.group_norm(x[None], 1)

    for result in normalized(target.tensor([10000.0, 10001.0, 10002.0])):
        np.testing.assert_allclose(result.detach().numpy().ravel(), [-1.2247, 0, 1.2247], atol=1e-4)
    assert batch_norm.running_var.item() == 1


ELEMENTWISE = [nn.MSELoss, nn.L1Loss, nn.HuberLoss, nn.SmoothL1Loss, nn.BCELoss, nn.BCEWithLogitsLoss, nn.KLDivLoss]


@pytest.mark.parametrize("loss", [*ELEMENTWISE, nn.HingeLoss])
def test_target_is_never_broadcast(target, loss):
    column = target.tensor([[0.1], [0.2], [0.3]])
    with pytest.raises(gradcore.ShapeError, match=r"\(3, 1\) and targets \(3,\).*unsqueeze\(1\)"):
        target.prepare(loss())(column, column[:, 0])
    with pytest.raises(gradcore.ShapeError, match=r"\(3,\) and targets \(3, 1\).*\.squeeze\(1\)"):
        target.prepare(loss())(column[:, 0], column)


@pytest.mark.parametrize(
    "loss", [F.mse_loss, F.l1_loss, F.huber_loss, F.binary_cross_entropy, F.binary_cross_entropy_with_logits]
)
def test_sample_weights_never_multiply_the_losses(target, loss):
    column = target.tensor([[0.1], [0.2], [0.3]])
    with pytest.raises(gradcore.ShapeError, match=r"\(3, 1\) and weights? \(3,\)"):
        target.prepare(loss)(column, column, weight=column[:, 0])
    with pytest.raises(gradcore.ShapeError, match=r"\(3,\) and weights? \(3, 1\)"):
        target.prepare(loss)(column[:, 0], column[:, 0], weight=column)


def test_cross_entropy_of_large_and_masked_logits(target):
    logits = [[1e8, 1e8], [1000.0, 0.0], [-math.inf, 3.0]]
    losses, grad = value_and_gradient(target, nn.CrossEntropyLoss(reduction="none"), logits, [0, 1, 1])
    np.testing.assert_allclose(losses, [math.log(2), 1000, 0], rtol=1e-6)
    np.testing.assert_allclose(grad, [[-0.5, 0.5], [1, -1], [0, 0]], atol=1e-6)


def test_ignored_labels(target):
    loss_fn, logits = nn.CrossEntropyLoss(ignore_index=255), [[0.0] * 3] * 2
    loss, grad = value_and_gradient(target, loss_fn, logits, [1, 255])
    assert loss == pytest.approx(math.log(3))
    np.testing.assert_allclose(grad, [[1 / 3, -2 / 3, 1 / 3], [0, 0, 0]], rtol=1e-6)
    loss, grad = value_and_gradient(target, loss_fn, logits, [255, 255])
    assert np.isnan(loss)
    np.testing.assert_array_equal(grad, 0)


@pytest.mark.parametrize("label", [3, 4, -1, 2**32 + 1])
@pytest.mark.parametrize(
    "use",
    [F.cross_entropy, F.nll_loss, lambda x, y: F.embedding(y, x.T), lambda x, y: F.one_hot(y, 3)],
    ids=["cross_entropy", "nll_loss", "embedding", "one_hot"],
)
def test_bad_label_raises(target, use, label):
    with pytest.raises(gradcore.OutOfRangeError, match=f"{label} is out of range. It must be from 0 to 2"):
        target.prepare(use)(target.tensor([[0.0] * 3] * 2), target.tensor([0, label])).numpy()


@pytest.mark.parametrize("bad", [1.001, -1e-6, math.inf])
def test_logits_are_refused_as_probabilities(target, bad):
    with pytest.raises(gradcore.OutOfRangeError, match="sigmoid"):
        target.prepare(F.binary_cross_entropy)(target.tensor([0.5, bad]), target.tensor([0.0, 1.0])).numpy()


def test_embedding_adds_the_gradients_of_a_repeated_index(target):
    _, grad = value_and_gradient(target, lambda weight, index: F.embedding(index, weight), [[1.0]] * 3, [2, 2, 0, 2])
    assert grad.tolist() == [[1], [0], [3]]


def test_dropout_draws_new_masks_that_the_seed_repeats(target):
    layer, ones = nn.Dropout(0.5), target.tensor([1.0] * 64)
    run, masks = target.prepare(layer), []
    for _ in range(2):
        gradcore.manual_seed(3)
        masks.append([tuple(run(ones).tolist()) for _ in range(3)])
    assert masks[0] == masks[1]
    assert len(set(masks[0])) == 3
    assert set(masks[0][0]) == {0, 2}
    layer.eval()
    assert run(ones).tolist() == [1] * 64


def test_dropout_drops_its_share():
    ones = gradcore.ones(200, 100, 2, 2)
    assert (F.dropout(ones, 0.3) == 0).float().mean().item() == pytest.approx(0.3, abs=0.01)
    assert not F.dropout(ones, 1.0).any()
    channels = F.dropout2d(ones, 0.75).mean((2, 3)).numpy()
    assert set(channels.flat) == {0, 4}
    assert channels.mean() == pytest.approx(1, abs=0.05)
    attended = F.scaled_dot_product_attention(*[gradcore.ones(100, 50, 1)] * 3, dropout_p=0.4).numpy()
    assert attended.mean() == pytest.approx(1, abs=0.01)
    assert attended.std() == pytest.approx(math.sqrt(0.4 / 0.6 / 50), rel=0.05)


@pytest.mark.parametrize(("dtype", "lowest", "tolerance"), [("float32", -12, 2e-5), ("float64", -36, 1e-12)])
def test_gelu_keeps_its_digits_far_below_zero(target, dtype, lowest, tolerance):
    x = np.linspace(lowest, 8, 501).astype(dtype)
    expected = [value * math.erfc(-value / math.sqrt(2)) / 2 for value in x.tolist()]
    np.testing.assert_allclose(target.prepare(F.gelu)(target.tensor(x)).numpy(), expected, rtol=tolerance)


def test_a_linear_layer_may_have_no_inputs():
    layer = nn.Linear(0, 3)
    output = layer(gradcore.ones(2, 0))
    output.sum().backward()
    assert (output.tolist(), layer.bias.grad.tolist(), layer.weight.grad.shape) == ([[0] * 3] * 2, [2] * 3, (3, 0))


def test_older_spellings_of_a_modules_methods():
    layer, seen = nn.Linear(2, 1), []
    layer.register_backward_hook(lambda module, grad_input, grad_output: seen.append(grad_output[0].item()))
    (3 * layer(gradcore.ones(2))).backward()
    assert seen == [3]
    assert list(layer.state_dict(None, "net.")) == ["net.weight", "net.bias"]
    assert str(layer.load_state_dict(layer.state_dict())) == "<All keys matched successfully>"


def test_a_bilinear_form_of_integers_keeps_their_dtype():
    x = gradcore.ones(2, dtype=gradcore.int32)
    form = nn.functional.bilinear(x, x, x.expand(1, 2, 2))
    assert (form.dtype, form.tolist()) == (gradcore.int32, [4])
