"""float16 and bfloat16 store two bytes, and compute in float32."""

import numpy as np
import pytest

import gradcore
from gradcore import nn, optim
from gradcore.core import dtypes
from tests import devices

each_half = pytest.mark.parametrize("half", [dtypes.float16, dtypes.bfloat16], ids=str)


@pytest.fixture(params=devices.marked([name for name in devices.TARGETS if name != "strict"]))
def target(request):
    with devices.opened(request.param) as opened:
        yield opened


def values(x):
    return x.detach().float().numpy()


@each_half
def test_every_value_widens_exactly_and_every_tie_rounds_to_even(half, target):
    stride = 1 if target.device.type == "cpu" else 37
    every = np.arange(0, 1 << 16, stride, dtype=np.uint16).view(half.numpy)
    with np.errstate(all="ignore"):
        exact = every.astype(np.float32)
        next_up = (every.view(np.uint16) + 1).view(half.numpy).astype(np.float32)
        ties = exact / 2 + next_up / 2
        near = np.concatenate([ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), [65519, 65520, 3.4e38]])
        near = near.astype(np.float32)
        expected = near.astype(half.numpy).astype(np.float32)
    convert = target.prepare(lambda x, y: (x.float(), y.to(half)))
    widened, narrowed = convert(gradcore.asarray(every).to(target.device), target.tensor(near))
    np.testing.assert_array_equal(widened.numpy(), exact)
    np.testing.assert_array_equal(narrowed.numpy().astype(np.float32), expected)


@each_half
def test_sums_and_updates_are_taken_in_float32(half, target):
    weight = nn.Parameter(gradcore.full((3,), 0.5, dtype=half, device=target.device))
    optimizer = optim.Adam([weight], lr=0.25)  # Its eps is 0 in float16.

    def step():
        ones = gradcore.ones(4096, 3, dtype=half, device=target.device)
        total = (ones * weight)[:, :2].sum(0)  # In half precision, it would stop growing long before.
        (total.sum() / 4096).backward()
        optimizer.step()
        return total

    total = target.prepare(step)()
    assert total.dtype is weight.grad.dtype is optimizer.state[weight]["exp_avg"].dtype is half
    assert (total.tolist(), weight.grad.tolist(), weight.tolist()) == ([2048] * 2, [1, 1, 0], [0.25, 0.25, 0.5])


def model_and_gradients(lib, name, device="cpu", prepare=lambda function: function):
    rng, half, F = np.random.default_rng(0), getattr(dtypes if lib is gradcore else lib, name), lib.nn.functional
    shapes = (7, 8), (8, 8), (8,), (4, 2, 3, 3)
    weights = [lib.tensor(rng.normal(size=shape) / 2, device=device).to(half).requires_grad_() for shape in shapes]
    tokens = lib.tensor(rng.integers(7, size=(2, 6)), device=device)

    def step(table, matrix, bias, filters):
        x = F.layer_norm(F.embedding(tokens, table), (8,), bias)
        x = x + F.scaled_dot_product_attention(x, F.gelu(F.linear(x, matrix, bias)), x, is_causal=True)
        x[:, 0] = 1.5
        logits = F.max_pool2d(F.conv2d(x[None], filters), 2).flatten(2)[0]
        loss = F.cross_entropy(lib.cat([logits, logits.softmax(1)], 1), tokens[0, :4])
        loss.backward()
        return [x, loss, *(weight.grad for weight in weights)]

    return prepare(step)(*weights)


def assert_within_rounding(found, expected, half):
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.dtype is half
        limit = 4 * float(dtypes.float_limits(half).eps) * abs(values(theirs)).max()
        np.testing.assert_allclose(values(ours), values(theirs), rtol=0, atol=limit)


@each_half
def test_a_model_agrees_with_pytorch(half, torch):
    assert_within_rounding(model_and_gradients(gradcore, half.name), model_and_gradients(torch, half.name), half)


@pytest.mark.slow
@each_half
def test_every_backend_agrees(half, target):
    found = model_and_gradients(gradcore, half.name, target.device, target.prepare)
    assert_within_rounding(found, model_and_gradients(gradcore, half.name), half)


def test_promotion():
    half, brain = (gradcore.ones(2, dtype=dtype) for dtype in (dtypes.float16, dtypes.bfloat16))
    assert (half + brain).dtype is (brain * gradcore.ones(2)).dtype is gradcore.float32
    assert (brain * gradcore.ones(())).dtype is (brain + gradcore.arange(2)).dtype is (brain / 3).dtype is brain.dtype


@each_half
def test_numpy_shares_the_two_bytes(half):
    x = gradcore.zeros(4, dtype=half)
    array = x.numpy()[1:]
    x += 2
    assert array.nbytes == 6
    assert array.tolist() == [2, 2, 2]
